"""Commands that analyse models and histories, and publish nothing."""

import tomllib
from pathlib import Path
from typing import Annotated

import typer

from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import Command, finish, printable, project, project_reading, tell
from replay_pipeline.errors import UsageError

_EXAMPLES = 10
Decisions = Annotated[Path, typer.Argument(metavar="DECISIONS", help="A file with one decision in each row.")]
On = Annotated[
    str, typer.Option(metavar="COLS", help="The entity's columns, with commas. THEIRS=OURS pairs two names.")
]
DecidedAt = Annotated[str, typer.Option(metavar="COL", help="The column with each decision's time.")]
MaxAge = Annotated[str | None, typer.Option(metavar="D", help="A fact whose event time is older than this is stale.")]
Read = Annotated[
    list[str] | None,
    typer.Option(metavar="SETTING", help="How to read the file, as a source's line of TOML: formats, encoding, sheet."),
]


def probe(
    context: typer.Context,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Any program.")] = None,
    written: Annotated[
        Path | None, typer.Option("--output", metavar="PATH", help="The file or folder that the program writes.")
    ] = None,
    start: o.Start = None,
    end: o.End = None,
    select: o.Select = None,
    tenant: o.Tenant = None,
    style: o.Formatted = o.Format.TABLE,
    output: o.ShortOutput = None,
) -> None:
    """Find out whether models, or any other program, depend on the clock and the like. Publishes nothing.

    Models are built under other clocks, host zones, hash seeds and row orders. A program is run now and under shifted
    clocks, and needs no project.

    `replay probe --from 2026-01-10 --to 2026-01-12`

    `replay probe --output out/report.csv -- python nightly.py`
    """
    from replay_pipeline.api import tables
    from replay_pipeline.cli.printing import emit

    if bool(command) != bool(written) or (command and (start or end or select)):
        raise UsageError("Give either a range of partitions, or --output PATH -- COMMAND.")
    if command and written:
        from replay_pipeline.analysis.probe_command import probe_command

        findings = [probe_command(written, command)]
    else:
        with project(context) as verbs:
            findings = verbs.probe(start, end, select, tenant=tenant)
    if output or style is not o.Format.TABLE:
        emit(tables.of_findings(findings), style, output)
    else:
        for finding in findings:
            factors = ", ".join(factor.replace("_", " ") for factor in finding.depends_on)
            verdict = f"{finding.asset}: {finding.status}{f', depends on {factors}' if factors else ''}"
            print(printable("\n  ".join([verdict, *finding.explanation, *(f"  {row}" for row in finding.sample)])))
    finish(0 if all(finding.status == "stable" for finding in findings) else 1)


def join(
    context: typer.Context,
    source: o.Source,
    decisions: Decisions,
    on: On,
    at: DecidedAt,
    max_age: MaxAge = None,
    agg: Annotated[
        list[str] | None, typer.Option(metavar="F:COLUMN:D", help="A window aggregate, such as sum:amount:7d. Repeats.")
    ] = None,
    on_retraction: Annotated[
        str, typer.Option(metavar="fallback|missing", help="Whether an older fact stands in for a retracted one.")
    ] = "fallback",
    read: Read = None,
    tenant: o.Tenant = None,
    all_tenants: o.AllTenants = False,
    received_by: o.ReceivedBy = None,
    partition: o.Partition = None,
    version: o.Version = None,
    of: o.Of = None,
    memory_limit: o.MemoryLimit = None,
    style: o.Formatted = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Give each decision the fact that was known at its own time.

    `replay join payments loans.csv --on account --at decided_at --agg sum:amount:7d -o training.parquet`
    """
    with project_reading(context, source, pinned=bool(received_by or partition)) as verbs:
        from replay_pipeline.cli.printing import emit

        table = verbs.join(
            source,
            decisions,
            on=on,
            at=at,
            max_age=max_age,
            agg=agg,
            on_retraction=on_retraction,
            read=_settings(read),
            tenant=tenant,
            all_tenants=all_tenants,
            received_by=received_by,
            partition=partition,
            version=version,
            of=of,
        )
        emit(table, style, output)


def leakage(
    context: typer.Context,
    source: o.Source,
    decisions: Decisions,
    on: On,
    at: DecidedAt,
    max_age: MaxAge = None,
    summary: Annotated[bool, typer.Option("--summary", help="Print the totals as rows, not the decisions.")] = False,
    read: Read = None,
    tenant: o.Tenant = None,
    all_tenants: o.AllTenants = False,
    style: o.Formatted = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Show the decisions that a join on today's data would answer differently, and why.

    `replay leakage payments loans.csv --on account --at decided_at`
    """
    with project_reading(context, source) as verbs:
        from replay_pipeline.cli.printing import emit

        found = verbs.leakage(
            source,
            decisions,
            on=on,
            at=at,
            max_age=max_age,
            read=_settings(read),
            tenant=tenant,
            all_tenants=all_tenants,
        )
        if summary or output or style is not o.Format.TABLE:
            emit(found.summary if summary else found.table, style, output)
            tell(found.verdict)
            return
        print(printable(found.verdict))
        if len(found.table):
            print(f"\nThe first {_EXAMPLES} (-o FILE writes them all):" if len(found.table) > _EXAMPLES else "")
            emit(found.table.slice(0, _EXAMPLES), style)


def _settings(lines: list[str] | None) -> dict[str, object]:
    try:
        return tomllib.loads("\n".join(lines or ()))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"--read: {error}.", """Write a line of TOML, as in --read 'encoding = "cp1252"'.""") from None


COMMANDS: list[Command] = [join, leakage, probe]
