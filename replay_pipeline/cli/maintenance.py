"""Commands that delete."""

from typing import Annotated

import typer

from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import Command, exit_with, open_project
from replay_pipeline.cli.terminal import print_stderr
from replay_pipeline.options import RunOptions


def erase(
    context: typer.Context,
    source: o.Source,
    conditions: Annotated[
        list[str], typer.Argument(metavar="COLUMN=VALUE...", help="Whom. Repeat a column for more values.")
    ],
    reason: o.Reason,
    *,
    tenant: o.Tenant = None,
    all_tenants: o.AllTenants = False,
    columns: Annotated[str | None, typer.Option(metavar="A,B", help="Keep the rows, and set these to NULL.")] = None,
    drop_unreproducible: Annotated[
        bool, typer.Option("--drop-unreproducible", help="Give up the rows of versions that cannot be computed again.")
    ] = False,
    dry_run: o.DryRun = False,
    workers: o.Workers = None,
    recorded_code: o.RecordedCode = False,
    memory_limit: o.MemoryLimit = None,
    out: o.Out,
) -> None:
    """Take the matching identities out of all history, every published version, the warehouse and the exports.

    This cannot be undone, and later deliveries lose them too. It ends with a search of all that the product writes,
    Dagster's storage included. The exit status is 1 if a copy remains, or a place cannot be searched.

    `replay erase customers email=ann@example.com --reason "request 4411" --dry-run`
    """
    from replay_pipeline.api import erasing, tables
    from replay_pipeline.cli.reports import emit_ranges, report_exported

    nulled = None if columns is None else [each.strip() for each in columns.split(",")]
    how = erasing.EraseOptions(reason, nulled, dry_run, drop_unreproducible, tenant, all_tenants)
    with open_project(context) as project:
        report = erasing.erase(project, source, erasing.conditions(conditions), how, RunOptions(workers=workers))
    table = tables.of_erasure(report)
    if not out.is_for_reading:
        out.emit(tables.with_calendar(table, project.config))
    elif len(table):
        rows = sorted(table.to_pylist(), key=lambda row: row["version"])
        emit_ranges(row | {"note": row["error"]} for row in rows)
    status = report_exported(report.exported)
    print_stderr("\n".join(report.notes))
    exit_with(max(status, not report.succeeded))


def compact(
    context: typer.Context,
    *,
    dry_run: o.DryRun = False,
    workers: o.Workers = None,
    recorded_code: o.RecordedCode = False,
    memory_limit: o.MemoryLimit = None,
    out: o.Out,
) -> None:
    """Merge small files, drop the rows that `keep` lets go, and delete what nothing names. No digest changes.

    Other commands may run meanwhile. The exit status is 1 if rows had to be kept, since they could not be reproduced.
    """
    from replay_pipeline.api import maintenance, tables

    with open_project(context) as project:
        results = maintenance.compact(project, RunOptions(workers=workers), dry_run=dry_run)
    if results or not out.is_for_reading:
        out.emit(tables.of_compacted(results))
    if dry_run or not results:
        print_stderr("This was a dry run: nothing was changed." if dry_run else "There is nothing to compact.")
    exit_with(any(each.action == "kept" for each in results))


COMMANDS: list[Command] = [erase, compact]
