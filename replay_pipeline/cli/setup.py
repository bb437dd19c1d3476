"""Commands that start, check and serve a project."""

from pathlib import Path
from typing import Annotated

import typer

from replay_pipeline.cli.app import Command, exit_with, open_project
from replay_pipeline.cli.options import Out
from replay_pipeline.cli.terminal import ORDINARY_WIDTH, Format, print_stderr, printable
from replay_pipeline.errors import UsageError


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write it.")] = Path("replay-demo"),
) -> None:
    """Write the example project, and run its story through Dagster.

    A folder that the demo wrote before is emptied first. Any other must be empty.
    """
    from rich.console import Console

    from replay_pipeline.demo import run

    run(folder, Console(highlight=False))


def _keep_extra_arguments(context: typer.Context, value: str) -> str:
    """Typer would refuse them by quoting them, and one may be a URL with a password."""
    context.allow_extra_args = True
    return value


def init(
    context: typer.Context,
    # DIR and --from are text, since a Path would alter a URL.
    folder: Annotated[str, typer.Argument(metavar="DIR", callback=_keep_extra_arguments, help="Where to write it.")],
    sample: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="FILE|URL",
            help="Draft a source from a file, a Delta table or a database, or a project from a dbt_project.yml.",
        ),
    ] = None,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="The table or view of that database.")] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="The encoding of that file's text.")] = "utf-8",
) -> None:
    """Write a new project. A draft asks about each setting that its samples do not prove.

    `replay init shop --from exports/orders_2026-01-10.csv`

    `replay init shop --from "$DATABASE_URL" --table sales.orders`
    """
    from replay_pipeline.intake import scaffold

    if context.args:
        raise UsageError("init takes one folder, and was given more.", "Give one file or URL, after --from.")
    typer.echo(printable("\n\n".join(scaffold.init(folder, sample, encoding, table))))


def check(context: typer.Context, out: Out) -> None:
    """Validate the project file and the models. Builds nothing.

    For unit tests, use `test`. To rerun what is published, use `verify`, and to look for damage in the store, `fsck`.
    """
    from replay_pipeline.api import queries
    from replay_pipeline.cli.printing import emit

    with open_project(context) as project:
        assets = queries.check(project, checks_apart=out.is_for_reading)
    if out.is_for_reading:
        filled = [name for name, cells in assets.to_pydict().items() if any(each not in (None, []) for each in cells)]
        emit(assets.select(filled or ["asset"]), Format.TABLE, piped_width=ORDINARY_WIDTH)
    else:
        out.emit(assets)
    for row in assets.to_pylist():
        if row["files"] == 0:
            print_stderr(f"{row['asset']}: no file matches {project.config.sources[row['asset']].path} yet.")
        if row.get("stands_in_for"):
            print_stderr(f"{row['asset']} is a stand-in for {row['stands_in_for']}.")
    print_stderr("The project file and the models are valid.")


def schema(context: typer.Context) -> None:
    """Write the JSON Schema of replay.toml into the project, so that editors complete and check that file.

    `init` writes it too. Run this again after an upgrade.
    """
    from replay_pipeline.project.loading import PROJECT_FILE, root_of
    from replay_pipeline.project.schema import LINK, SCHEMA_FILE, write_schema

    is_linked = write_schema(root_of(context.obj))
    print_stderr(
        f"Wrote {SCHEMA_FILE}." + ("" if is_linked else f" Make this the first line of {PROJECT_FILE}:\n{LINK}")
    )


def ui(
    context: typer.Context, port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The port.")] = 3000
) -> None:
    """Start the Dagster UI and daemon for this project, on loopback, with persistent run history."""
    from replay_pipeline.orchestration.ui import serve

    with open_project(context) as project:
        project.graph()
    exit_with(serve(project.config, port))


COMMANDS: list[Command] = [demo, init, check, schema, ui]
