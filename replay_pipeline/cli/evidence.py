"""The command that writes what a reviewer needs to reproduce a published result."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import open_project
from replay_pipeline.cli.terminal import printable
from replay_pipeline.wording import count


def evidence(
    context: typer.Context,
    asset: o.Asset,
    key: o.Key,
    *,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="A new folder, or a new .zip file.")],
    version: o.Version = None,
    calendar: o.Calendar = None,
    tenant: o.Tenant = None,
    recorded_code: o.RecordedCode = False,
) -> None:
    """Write a folder in which a reviewer can recompute a published result, with only Python and DuckDB.

    To check a result yourself, use `verify --pinned`.

    `replay evidence daily_totals 2026-01-10 -o audit.zip`
    """
    from replay_pipeline.api import evidence as api

    with open_project(context) as project:
        written = api.evidence(project, asset, key, output, version=version, tenant=tenant, calendar=calendar)
    folder = Path() if written.is_archive else written.path
    page, script = (shlex.quote(str(folder / name)) for name in ("index.html", "check.py"))
    lines = [
        f"Wrote {written.path}: {written.title}, with {count(written.rows, 'row')}. Its check passes.",
        *(f"  {file}: {', '.join(names) or 'only the number of rows'}" for file, names in written.columns.items()),
        f"The reviewer {'unpacks it, ' if written.is_archive else ''}opens {page} and runs: python {script}",
        f"Send the folder's checksum separately: {written.checksum}",
    ]
    print(printable("\n".join(lines)))
