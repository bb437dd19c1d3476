"""Commands that explain a mismatch or damage, and repair it."""

from typing import Annotated

import typer

from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import Command, exit_with, open_project
from replay_pipeline.cli.explain import explain
from replay_pipeline.cli.option_groups import OptionGroup
from replay_pipeline.cli.publish import NOTHING_PUBLISHED
from replay_pipeline.cli.terminal import print_stderr
from replay_pipeline.options import RunOptions
from replay_pipeline.wording import count, format_list


def log(context: typer.Context, asset: o.Asset, key: o.Key, *, calendar: o.Calendar = None, out: o.Out) -> None:
    """Print each version's digest, pin, definition, time, author and reason, and the reruns since.

    For the versions of a source's rows, use `history`. For the files that arrived, use `deliveries`.

    `replay log daily_totals 2026-01-10`
    """
    from replay_pipeline.api import queries
    from replay_pipeline.cli.reports import print_log

    with open_project(context) as project:
        table = queries.log(project, asset, key, calendar)
    if not out.is_for_reading:
        out.emit(table)
    else:
        print_log(table.to_pylist())


def diff(
    context: typer.Context,
    asset: o.Asset,
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help="A partition. Without one, a range.")] = None,
    *,
    start: o.Start = None,
    end: o.End = None,
    calendar: o.Calendar = None,
    versions: o.Versions = None,
    tenant: o.Tenant = None,
    recorded_code: o.RecordedCode = False,
    out: o.Out,
) -> None:
    """Print the rows added, removed and changed between a published partition and a rerun, or two versions.

    A rerun that differs is a finding, with exit status 1. For a range, each row has its `_partition`.
    For the edits and deliveries that made the difference, use `explain`.

    `replay diff daily_totals 2026-01-10 --versions 1 2`
    """
    from replay_pipeline.api import queries

    with open_project(context) as project:
        found = queries.diff(project, asset, queries.key_or_range(key, start, end, calendar), versions, tenant)
    out.emit(found.table)
    print_stderr(found.summary)
    exit_with(1 if found and not versions else 0)


def restate(
    context: typer.Context,
    reason: o.Reason,
    *,
    selection: o.RangeOrAll,
    keep_inputs: Annotated[bool, typer.Option("--keep-inputs", help="Run today's code on the recorded pins.")] = False,
    dry_run: o.DryRun = False,
    no_export: o.NoExport = False,
    options: Annotated[RunOptions, OptionGroup(allow_gaps=o.AllowGaps, workers=o.Workers)],
    recorded_code: o.RecordedCode = False,
    memory_limit: o.MemoryLimit = None,
    out: o.Out,
) -> None:
    """Publish a new version of each partition that differs, and of what depends on it, then export.

    Earlier versions stay.

    `replay restate --from 2026-01-08 --to 2026-01-10 --reason "late invoice 4411" --dry-run`
    """
    from replay_pipeline.api import commands
    from replay_pipeline.cli.reports import report_exported, report_outcomes

    with open_project(context) as project:
        outcomes = commands.restate(
            project, selection, options, reason=reason, keep_inputs=keep_inputs, dry_run=dry_run
        )
        exported = [] if dry_run or no_export else commands.export_after(project, outcomes)
    status = report_outcomes(project.config, outcomes, out, NOTHING_PUBLISHED)
    if dry_run:
        print_stderr("This was a dry run: nothing was stored.")
    exit_with(max(status, report_exported(exported)))


def acknowledge(
    context: typer.Context,
    reason: o.Reason,
    *,
    selection: o.RangeOrAll,
    options: Annotated[RunOptions, OptionGroup(workers=o.Workers)],
    recorded_code: o.RecordedCode = False,
    out: o.Out,
) -> None:
    """Accept the present mismatches without publishing, and retire removed models.

    If a later rerun gives a different digest from the accepted one, that is a new mismatch.

    `replay acknowledge --to 2025-12-31 --reason "the year's books are closed"`
    """
    from replay_pipeline.api import commands
    from replay_pipeline.cli.reports import report_outcomes

    with open_project(context) as project:
        outcomes = commands.acknowledge(project, selection, options, reason=reason)
    exit_with(report_outcomes(project.config, outcomes, out, NOTHING_PUBLISHED))


def fsck(
    context: typer.Context,
    *,
    repair: Annotated[
        bool, typer.Option("--repair", help="Compute again the models' rows that are lost or wrong, as recorded.")
    ] = False,
    recorded_code: o.RecordedCode = False,
    out: o.Out,
) -> None:
    """Check every file against its checksum, every record against its chain, and stored rows against their digest.

    To rerun what is published, use `verify`. To validate the project, use `check`, and for unit tests, `test`.
    """
    from replay_pipeline.api import maintenance, queries, tables

    with open_project(context) as project:
        found = maintenance.repair(project) if repair else queries.fsck(project)
    if not out.is_for_reading:
        out.emit(tables.of_inspection(found))
    else:
        for damage in found.damage:
            touched = f"{format_list(damage.assets) or 'the ledger'} for {format_list(damage.partitions, most=40)}"
            print(f"{damage.problem}\n  It touches {touched if damage.partitions else 'no published partition'}.")
    if found.repaired:
        print_stderr(f"Repaired {count(found.repaired, 'version')}.")
    verdict = f"{len(found.damage):,} damaged" if found.damage else "no damage"
    print_stderr(f"Checked {count(found.records, 'record')} and {count(found.files, 'file')}: {verdict}.")
    for remedy in dict.fromkeys(each.remedy for each in found.damage if each.remedy):
        print_stderr(remedy)
    exit_with(1 if found.damage else 0)


COMMANDS: list[Command] = [explain, log, diff, restate, acknowledge, fsck]
