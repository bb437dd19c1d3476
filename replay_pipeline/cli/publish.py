"""Commands that publish and rerun partitions, and show what is published."""

from dataclasses import replace
from typing import Annotated

import typer

from replay_pipeline.cli import completion
from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import Command, exit_with, open_project
from replay_pipeline.cli.option_groups import OptionGroup
from replay_pipeline.cli.terminal import print_stderr, worth_a_line
from replay_pipeline.options import RunOptions

NOTHING_PUBLISHED = "Nothing is published in this range, so nothing was compared. Run `replay backfill` to publish."


def backfill(
    context: typer.Context,
    *,
    selection: o.Range,
    no_ingest: Annotated[bool, typer.Option("--no-ingest", help="Do not ingest first.")] = False,
    no_export: o.NoExport = False,
    direct: Annotated[
        bool, typer.Option("--direct", help="Ingest and publish without a Dagster run or exports.")
    ] = False,
    options: Annotated[RunOptions, OptionGroup(allow_gaps=o.AllowGaps, workers=o.Workers, scheduler=o.Scheduler)],
    recorded_code: o.RecordedCode = False,
    memory_limit: o.MemoryLimit = None,
    out: o.Out,
) -> None:
    """Ingest, publish the missing partitions and rerun the published ones, then export, as one Dagster run.

    `replay backfill --from 2026-01-01 --to 2026-01-31 --select daily_totals`
    """
    from replay_pipeline.cli.reports import report_exported, report_ingested, report_outcomes

    if direct:
        from replay_pipeline.api.commands import backfill as run
    else:
        from replay_pipeline.orchestration.launch import backfill as run

    with open_project(context) as project:
        result = run(project, selection, options, with_ingest=not no_ingest, with_export=not (no_export or direct))
    refusals = report_ingested(result.ingested, result.sources)
    findings = report_outcomes(project.config, result.outcomes, out, "No partition in this range is closed yet.")
    exit_with(max(refusals, findings, report_exported(result.exported)))


def verify(
    context: typer.Context,
    *,
    selection: o.Range,
    plain: Annotated[bool, typer.Option("--plain", help="Compute each partition alone, with no shortcut.")] = False,
    dbt: Annotated[
        bool, typer.Option("--dbt", help="Compare with `dbt build` instead, by default on the newest partition.")
    ] = False,
    pinned: Annotated[bool, typer.Option("--pinned", help="Use the recorded pin and SQL, not today's.")] = False,
    recorded_env: Annotated[
        bool, typer.Option("--recorded-env", help="With --pinned: use the recorded libraries and Python. It needs uv.")
    ] = False,
    no_record: Annotated[bool, typer.Option("--no-record", help="Write nothing to the store.")] = False,
    options: Annotated[RunOptions, OptionGroup(workers=o.Workers, scheduler=o.Scheduler)],
    recorded_code: o.RecordedCode = False,
    memory_limit: o.MemoryLimit = None,
    out: o.Out,
) -> None:
    """Rerun what is published and compare, without ingesting or a Dagster run.

    To look for damage in the store, use `fsck`. To validate the project, use `check`, and for unit tests, `test`.

    `replay verify --from 2026-01-01 --format json`
    """
    from replay_pipeline.api import commands
    from replay_pipeline.cli.reports import report_outcomes

    with open_project(context) as project:
        outcomes = commands.verify(
            project,
            selection,
            replace(options, record=not no_record, plain=plain),
            pinned=pinned,
            recorded_env=recorded_env,
            with_dbt=dbt,
        )
    status = report_outcomes(project.config, outcomes, out, NOTHING_PUBLISHED)
    # A model that has no rows, here or in dbt, is skipped, and that is no fault.
    exit_with(
        0 if dbt and all(each.passed or (each.status, each.rows) == ("skipped", 0) for each in outcomes) else status
    )


def export(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", autocompletion=completion.exports, help="An export. Without one, all."),
    ] = None,
    *,
    recorded_code: o.RecordedCode = False,
    memory_limit: o.MemoryLimit = None,
    out: o.Out,
) -> None:
    """Copy what is published to PostgreSQL or Parquet. Only the partitions that changed are written.

    `replay export finance`
    """
    from replay_pipeline.api import commands, tables
    from replay_pipeline.cli.reports import report_exported

    with open_project(context) as project:
        results = commands.export(project, name)
    if not out.is_for_reading:
        out.emit(tables.with_calendar(tables.of_exported(results), project.config))
    elif shown := worth_a_line(results, lambda each: not each.error):
        out.emit(tables.with_calendar(tables.of_exported(shown), project.config).drop_columns("error"))
    if not results:
        print_stderr("There are no exports. Add [exports.NAME] to replay.toml, with select and to.")
    exit_with(report_exported(results))


def status(context: typer.Context, selection: o.Range, out: o.Out) -> None:
    """Show what is published, missing, backdated, not exported or last seen to mismatch. Computes nothing."""
    from replay_pipeline.api import queries, tables
    from replay_pipeline.cli.reports import emit_ranges

    with open_project(context) as project, project.sharing_store():
        table, refusals = queries.status(project, selection), queries.refusals(project)
    if out.is_for_reading:
        emit_ranges(table.to_pylist())
    else:
        out.emit(tables.with_calendar(table, project.config))
    for source, path, problem in refusals:
        print_stderr(f"{source}: {path} was refused, which leaves a gap: {problem}")


def show(
    context: typer.Context,
    asset: o.Asset,
    key: o.Key,
    *,
    calendar: o.Calendar = None,
    version: o.Version = None,
    tenant: o.Tenant = None,
    recorded_code: o.RecordedCode = False,
    out: o.Out,
) -> None:
    """Print a published partition.

    `replay show daily_totals 2026-01-10 --version 1`
    """
    from replay_pipeline.api import queries

    with open_project(context) as project:
        table = queries.show(project, asset, key, version, tenant, calendar)
    out.emit(table)


COMMANDS: list[Command] = [backfill, verify, export, status, show]
