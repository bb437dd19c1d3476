"""What a shell offers for an argument. Typer keeps the names that begin with what was typed."""

import os
from pathlib import Path

import typer


def assets(context: typer.Context) -> list[str]:
    from replay_pipeline.models import asset_names

    return asset_names.assets(_folder(context))


def selectors(context: typer.Context, incomplete: str) -> list[str]:
    return [f"+{name}" if incomplete.startswith("+") else name for name in assets(context)]


def sources(context: typer.Context) -> list[str]:
    return _declared(context, "sources")


def exports(context: typer.Context) -> list[str]:
    return _declared(context, "exports")


def calendars(context: typer.Context) -> list[str]:
    return ["base", *_declared(context, "calendars")]


def _declared(context: typer.Context, table: str) -> list[str]:
    from replay_pipeline.models import asset_names

    return asset_names.declared(_folder(context), table)


def _folder(context: typer.Context) -> Path:
    """The shell has not yet expanded a `~`."""
    given = Path(os.path.expanduser(context.find_root().params.get("folder") or "."))
    return given.parent if given.is_file() else given
