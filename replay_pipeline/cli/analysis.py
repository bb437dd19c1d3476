"""Commands that analyse models and histories, and publish nothing."""

from pathlib import Path
from typing import Annotated

import typer

from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import Command, finish, printable, project
from replay_pipeline.errors import UsageError


def probe(
    context: typer.Context,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Any program.")] = None,
    written: Annotated[
        Path | None, typer.Option("--output", metavar="PATH", help="The file or folder that the program writes.")
    ] = None,
    start: o.Start = None,
    end: o.End = None,
    select: o.Select = None,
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
            findings = verbs.probe(start, end, select)
    if output or style is not o.Format.TABLE:
        emit(tables.of_findings(findings), style, output)
    else:
        for finding in findings:
            factors = ", ".join(factor.replace("_", " ") for factor in finding.depends_on)
            verdict = f"{finding.asset}: {finding.status}{f', depends on {factors}' if factors else ''}"
            print(printable("\n  ".join([verdict, *finding.explanation, *(f"  {row}" for row in finding.sample)])))
    finish(0 if all(finding.status == "stable" for finding in findings) else 1)


COMMANDS: list[Command] = [probe]
