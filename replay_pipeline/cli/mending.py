"""Commands that explain a mismatch or damage, and mend it."""

from typing import Annotated

import typer

from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import Command, finish, project, tell
from replay_pipeline.cli.building import NOTHING_PUBLISHED
from replay_pipeline.wording import count, listing


def log(
    context: typer.Context, asset: o.Asset, key: o.Key, style: o.Formatted = o.Format.TABLE, output: o.Output = None
) -> None:
    """Print each version's digest, pin, definition, time, author and reason, and the reruns since.

    `replay log daily_totals 2026-01-10`
    """
    from replay_pipeline.cli.printing import emit
    from replay_pipeline.cli.reports import print_log

    with project(context) as verbs:
        table = verbs.log(asset, key)
    if output or style is not o.Format.TABLE:
        emit(table, style, output)
    else:
        print_log(table.to_pylist())


def diff(
    context: typer.Context,
    asset: o.Asset,
    key: o.Key,
    versions: Annotated[tuple[int, int] | None, typer.Option(metavar="A B", help="Compare two versions.")] = None,
    tenant: o.Tenant = None,
    style: o.Formatted = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Print the rows added, removed and changed between a published partition and a rerun, or two versions.

    A rerun that differs is a finding, with exit status 1.

    `replay diff daily_totals 2026-01-10 --versions 1 2`
    """
    from replay_pipeline.cli.printing import emit

    with project(context) as verbs:
        found = verbs.diff(asset, key, versions=versions, tenant=tenant)
    emit(found.table, style, output)
    tell(found.summary)
    finish(1 if found and not versions else 0)


def restate(
    context: typer.Context,
    reason: o.Reason,
    start: o.Start = None,
    end: o.End = None,
    select: o.Select = None,
    everything: o.Everything = False,
    keep_inputs: Annotated[bool, typer.Option("--keep-inputs", help="Run today's code on the recorded pins.")] = False,
    dry_run: o.DryRun = False,
    allow_gaps: o.AllowGaps = False,
    workers: o.Workers = None,
    memory_limit: o.MemoryLimit = None,
    style: o.Formatted = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Publish a new version of each partition that differs, and of what depends on it. Earlier versions stay.

    `replay restate --from 2026-01-08 --to 2026-01-10 --reason "late invoice 4411" --dry-run`
    """
    from replay_pipeline.cli.reports import report_outcomes

    with project(context) as verbs:
        outcomes = verbs.restate(
            start,
            end,
            select,
            reason=reason,
            all=everything,
            keep_inputs=keep_inputs,
            dry_run=dry_run,
            allow_gaps=allow_gaps,
            workers=workers,
        )
    status = report_outcomes(outcomes, style, output, NOTHING_PUBLISHED)
    if dry_run:
        tell("This was a dry run: nothing was stored.")
    finish(status)


def acknowledge(
    context: typer.Context,
    reason: o.Reason,
    start: o.Start = None,
    end: o.End = None,
    select: o.Select = None,
    everything: o.Everything = False,
    workers: o.Workers = None,
    style: o.Formatted = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Accept the present mismatches without publishing. Any other digest is a mismatch again.

    `replay acknowledge --to 2025-12-31 --reason "the year's books are closed"`
    """
    from replay_pipeline.cli.reports import report_outcomes

    with project(context) as verbs:
        outcomes = verbs.acknowledge(start, end, select, reason=reason, all=everything, workers=workers)
    finish(report_outcomes(outcomes, style, output, NOTHING_PUBLISHED))


def fsck(context: typer.Context, style: o.Formatted = o.Format.TABLE, output: o.Output = None) -> None:
    """Check every stored file against its checksum and every record against its chain."""
    from replay_pipeline.api import tables
    from replay_pipeline.cli.printing import emit

    with project(context) as verbs:
        found = verbs.fsck()
    if output or style is not o.Format.TABLE:
        emit(tables.of_inspection(found), style, output)
    else:
        for damage in found.damage:
            touched = f"{listing(damage.assets) or 'the ledger'} for {listing(damage.partitions, most=40)}"
            print(f"{damage.problem}\n  It touches {touched if damage.partitions else 'no published partition'}.")
    verdict = f"{len(found.damage):,} damaged. Restore them from a backup" if found.damage else "no damage"
    tell(f"Checked {count(found.records, 'record')} and {count(found.files, 'file')}: {verdict}.")
    finish(1 if found.damage else 0)


COMMANDS: list[Command] = [log, diff, restate, acknowledge, fsck]
