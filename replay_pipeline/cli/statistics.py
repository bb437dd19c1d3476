"""Commands that sum up a source's history, or the whole project."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import Command, open_project
from replay_pipeline.cli.option_groups import OptionGroup
from replay_pipeline.cli.terminal import print_stderr, printable
from replay_pipeline.options import ReadOptions
from replay_pipeline.wording import count, figure, percent, roughly

if TYPE_CHECKING:
    from replay_pipeline.analysis.revisions import Revisions


def revisions(
    context: typer.Context,
    source: o.Source,
    options: Annotated[ReadOptions, OptionGroup(**o.TENANTS, received_by=o.ReceivedBy, calendar=o.Calendar)],
    out: o.Out,
) -> None:
    """Measure how late a source's rows arrive, how much they change, and which cutoff_offset would catch them.

    `replay revisions orders`
    """
    from replay_pipeline.api import queries

    with open_project(context) as project:
        found = queries.revisions(project, source, options)
    if not out.is_for_reading:
        out.emit(found.table())
    else:
        print(printable("\n\n".join(_paragraphs(source, found))))


def report(
    context: typer.Context,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The page.")] = Path("report.html"),
    tenant: o.Tenant = None,
    hindsight: Annotated[
        bool, typer.Option("--hindsight", help="Also compute the models on the final data, and plot both results.")
    ] = False,
) -> None:
    """Write one HTML page on the whole project. It works offline, and can be mailed.

    `replay report -o march.html`
    """
    from replay_pipeline.api import queries

    with open_project(context) as project:
        print_stderr(f"Wrote {queries.report(project, output, tenant, hindsight=hindsight)}")


def _paragraphs(source: str, found: "Revisions") -> Iterator[str]:
    from replay_pipeline.analysis.revisions import Quantiles
    from replay_pipeline.project.times import format_duration

    if found.rows:
        yield (
            f"{source}: {count(found.rows, 'row')}, of which {found.revised_rows:,} "
            f"({percent(found.revised_rows / found.rows)}) revised. "
            f"{count(found.revisions, 'revision')}, {count(found.retractions, 'retraction')}."
        )
    measures: list[tuple[str, Quantiles | None, Callable[[float], str]]]
    measures = [("arrival lag", found.lag, roughly), ("time to settle", found.settling, roughly)]
    for column in found.columns:
        measures += [
            (f"change in {column.name}", column.size, figure),
            ("  of its old value", column.relative, percent),
        ]
    lines = [[name, f"{each.size:,}", *map(as_text, each[1:])] for name, each, as_text in measures if each]
    if lines:
        yield _aligned([["", "count", "median", "95%", "99%", "max"], *lines])
    if changed := [f"{column.name} {column.revisions:,}" for column in found.columns if column.revisions]:
        yield f"Revisions by column: {', '.join(changed)}."
    if offsets := found.offsets:
        yield (
            f"{percent(offsets.caught / offsets.rows)} of {count(offsets.rows, 'first arrival')} came by the cutoff of "
            "the partition that holds their event time.\n"
            f'  cutoff_offset = "{format_duration(offsets.p95)}"  # would have caught 95%\n'
            f'  cutoff_offset = "{format_duration(offsets.p99)}"  # would have caught 99%'
        )
    if found.notes:
        yield "\n".join(found.notes)


def _aligned(lines: Sequence[Sequence[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines)


COMMANDS: list[Command] = [revisions, report]
