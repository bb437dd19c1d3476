"""Commands that publish and rerun partitions, and show what is published."""

from typing import Annotated

import typer

from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import Command, finish, project, tell

NOTHING_PUBLISHED = "Nothing is published in this range, so nothing was compared. `replay backfill` publishes."


def backfill(
    context: typer.Context,
    start: o.Start = None,
    end: o.End = None,
    select: o.Select = None,
    no_ingest: Annotated[bool, typer.Option("--no-ingest", help="Use the history as it stands.")] = False,
    direct: Annotated[bool, typer.Option("--direct", help="Do the same work with no Dagster run.")] = False,
    allow_gaps: o.AllowGaps = False,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    memory_limit: o.MemoryLimit = None,
    style: o.Formatted = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Ingest, then publish what is missing and rerun what is there, as one Dagster run.

    `replay backfill --from 2026-01-01 --to 2026-01-31 --select daily_totals`
    """
    from replay_pipeline.cli.reports import report_ingested, report_outcomes
    from replay_pipeline.project.dagster_cadence import dagster_fault

    with project(context) as verbs:
        sources = [] if no_ingest else verbs.sources_for(start, end, select)
        if not direct and (fault := dagster_fault(verbs.config.calendar)):
            tell(f"{fault[0]} So this is done with no Dagster run.")
            direct = True
        if direct:
            with verbs.together():
                ingested = verbs.ingest(sources)
                outcomes = verbs.backfill(
                    start, end, select, allow_gaps=allow_gaps, workers=workers, scheduler=scheduler
                )
        else:
            from replay_pipeline.orchestration import launch

            ingested, outcomes = launch.backfill(
                verbs,
                start,
                end,
                select,
                ingest=not no_ingest,
                allow_gaps=allow_gaps,
                workers=workers,
                scheduler=scheduler,
            )
    refusals = report_ingested(ingested, sources)
    finish(max(refusals, report_outcomes(outcomes, style, output, "No partition in this range is closed yet.")))


def verify(
    context: typer.Context,
    start: o.Start = None,
    end: o.End = None,
    select: o.Select = None,
    pinned: Annotated[bool, typer.Option("--pinned", help="Use the recorded pin and SQL, not today's.")] = False,
    no_record: Annotated[bool, typer.Option("--no-record", help="Write nothing to the store.")] = False,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    memory_limit: o.MemoryLimit = None,
    style: o.Formatted = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Rerun what is published and compare, without ingesting or a Dagster run.

    `replay verify --from 2026-01-01 --format json`
    """
    from replay_pipeline.cli.reports import report_outcomes

    with project(context) as verbs:
        outcomes = verbs.verify(
            start, end, select, pinned=pinned, record=not no_record, workers=workers, scheduler=scheduler
        )
    finish(report_outcomes(outcomes, style, output, NOTHING_PUBLISHED))


def status(
    context: typer.Context,
    start: o.Start = None,
    end: o.End = None,
    select: o.Select = None,
    style: o.Formatted = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Show what is published, missing, touched by backdating or last seen to mismatch. Computes nothing."""
    from replay_pipeline.cli.printing import emit
    from replay_pipeline.cli.reports import emit_ranges
    from replay_pipeline.store.refusals import problem_of

    with project(context) as verbs, verbs.together():
        table, refusals, blobs = verbs.status(start, end, select), verbs.refusals(), verbs.store().blobs
    if output or style is not o.Format.TABLE:
        emit(table, style, output)
    else:
        emit_ranges(table.to_pylist())
    for source, refusal in refusals:
        tell(f"{source}: {refusal.origin.path} was refused, which leaves a gap: {problem_of(blobs, refusal)}")


def show(
    context: typer.Context,
    asset: o.Asset,
    key: o.Key,
    version: o.Version = None,
    tenant: o.Tenant = None,
    style: o.Formatted = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Print a published partition.

    `replay show daily_totals 2026-01-10 --version 1`
    """
    from replay_pipeline.cli.printing import emit

    with project(context) as verbs:
        table = verbs.show(asset, key, version=version, tenant=tenant)
    emit(table, style, output)


COMMANDS: list[Command] = [backfill, verify, status, show]
