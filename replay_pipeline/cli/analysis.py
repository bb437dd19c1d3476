"""Commands that analyse models and histories, and publish nothing."""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import Command, exit_with, open_project, open_project_reading
from replay_pipeline.cli.option_groups import OptionGroup
from replay_pipeline.cli.terminal import print_stderr, printable, worth_a_line
from replay_pipeline.errors import UsageError
from replay_pipeline.options import JoinOptions, ReadOptions
from replay_pipeline.wording import count

_EXAMPLES = 10
Decisions = Annotated[Path, typer.Argument(metavar="DECISIONS", help="A file with one decision in each row.")]
On = Annotated[
    str | None,
    typer.Option(
        metavar="COLS",
        help="Columns to join on, with commas. THEIRS=OURS pairs the decisions' name with the source's. "
        "Without it, the join is on time alone.",
    ),
]
DecidedAt = Annotated[str, typer.Option(metavar="COL", help="The column with each decision's time.")]
Prefix = Annotated[
    str | None, typer.Option("--as", metavar="NAME", help="The prefix of the added columns, instead of the source.")
]
Columns = Annotated[str | None, typer.Option(metavar="A,B", help="Add only these columns of the source.")]
MaxAge = Annotated[str | None, typer.Option(metavar="D", help="A fact whose event time is older than this is stale.")]
Aggregates = Annotated[
    list[str] | None,
    typer.Option(metavar="F:COLUMN:D", help="A window aggregate, such as sum:amount:7d. Repeat for more."),
]
OnRetraction = Annotated[
    str, typer.Option(metavar="fallback|missing", help="If a fact is retracted: use an older one, or none.")
]
Read = Annotated[
    list[str] | None,
    typer.Option(metavar="SETTING", help="A read setting in TOML, as for a source: formats, encoding, sheet."),
]
_FACTS = {"on": On, "at": DecidedAt, "as_": Prefix, "columns": Columns, "max_age": MaxAge}


def probe(
    context: typer.Context,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Any program.")] = None,
    written: Annotated[
        Path | None, typer.Option("--output", metavar="PATH", help="The file or folder that the program writes.")
    ] = None,
    *,
    selection: o.Range,
    tenant: o.Tenant = None,
    out: Annotated[o.Destination, OptionGroup(style=o.Formatted, output=o.ShortOutput)],
) -> None:
    """Find out whether models, or any other program, are nondeterministic. Publishes nothing.

    Models are built under other clocks, host zones, hash seeds and row orders. A program is run now and under shifted
    clocks, and needs no project.

    `replay probe --from 2026-01-10 --to 2026-01-12`

    `replay probe --output out/report.csv -- python nightly.py`
    """
    from replay_pipeline.api import queries, tables

    if bool(command) != bool(written) or (command and (selection.start or selection.end or selection.select)):
        raise UsageError("Give either a range of partitions, or --output PATH -- COMMAND.")
    if command and written:
        from replay_pipeline.analysis.probe.command import probe_command

        table = tables.of_findings(findings := [probe_command(written, command)])
    else:
        with open_project(context) as project:
            findings = queries.probe(project, selection, tenant)
        table = tables.with_calendar(tables.of_findings(findings), project.config)
    if not out.is_for_reading:
        out.emit(table)
    else:
        shown = worth_a_line(findings, lambda each: each.status == "stable" and not each.explanation)
        for finding in shown:
            factors = ", ".join(factor.replace("_", " ") for factor in finding.depends_on)
            verdict = f"{finding.asset}: {finding.status}{f', depends on {factors}' if factors else ''}"
            print(printable("\n  ".join([verdict, *finding.explanation, *(f"  {row}" for row in finding.sample)])))
        if len(shown) < len(findings):
            print(f"{count(len(findings) - len(shown), 'other model' if shown else 'model')}: stable")
    exit_with(0 if all(finding.status == "stable" for finding in findings) else 1)


def join(
    context: typer.Context,
    source: o.Source,
    decisions: Decisions,
    *,
    how: Annotated[JoinOptions, OptionGroup(**_FACTS, agg=Aggregates, on_retraction=OnRetraction)],
    read: Read = None,
    options: Annotated[ReadOptions, OptionGroup(**o.TENANTS, **o.PINNED)],
    memory_limit: o.MemoryLimit = None,
    out: o.Out,
) -> None:
    """Give each decision the fact that was known at its own time.

    `replay join payments loans.csv --on account --at decided_at --agg sum:amount:7d -o training.parquet`
    """
    with open_project_reading(context, source, pinned=bool(options.received_by or options.partition)) as project:
        from replay_pipeline.api import queries

        out.emit(queries.join(project, source, decisions, replace(how, read=_settings(read)), options))


def leakage(
    context: typer.Context,
    source: o.Source,
    decisions: Decisions,
    *,
    how: Annotated[JoinOptions, OptionGroup(**_FACTS)],
    summary: Annotated[bool, typer.Option("--summary", help="Print the totals as rows, not the decisions.")] = False,
    read: Read = None,
    options: Annotated[ReadOptions, OptionGroup(**o.TENANTS)],
    out: o.Out,
) -> None:
    """Show the decisions that a join on today's data would answer differently, and why.

    `replay leakage payments loans.csv --on account --at decided_at`
    """
    with open_project_reading(context, source) as project:
        from replay_pipeline.api import queries

        found = queries.leakage(project, source, decisions, replace(how, read=_settings(read)), options)
        if summary or not out.is_for_reading:
            out.emit(found.summary if summary else found.table)
            print_stderr(found.verdict)
            return
        print(printable(found.verdict))
        if len(found.table):
            print(f"\nThe first {_EXAMPLES} (-o FILE writes them all):" if len(found.table) > _EXAMPLES else "")
            out.emit(found.table.slice(0, _EXAMPLES))


def _settings(lines: list[str] | None) -> dict[str, object]:
    try:
        return tomllib.loads("\n".join(lines or ()))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"--read: {error}.", """Write a line of TOML, as in --read 'encoding = "cp1252"'.""") from None


COMMANDS: list[Command] = [join, leakage, probe]
