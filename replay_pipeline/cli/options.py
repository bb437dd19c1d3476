"""The arguments and options that several commands take."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from replay_pipeline.cli import completion
from replay_pipeline.cli.option_groups import OptionGroup
from replay_pipeline.cli.terminal import Format
from replay_pipeline.errors import UsageError
from replay_pipeline.options import ReadOptions, Selection, require_writable

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Destination:
    """Where rows go: to a file, or in a format to standard output."""

    style: Format = Format.TABLE
    output: Path | None = None

    @property
    def is_for_reading(self) -> bool:
        """Whether a person reads the rows, so that a command may shorten or rearrange them."""
        return self.style is Format.TABLE and not self.output

    def emit(self, table: "pa.Table") -> None:
        from replay_pipeline.cli.printing import emit

        emit(table, self.style, self.output)


def _log_steps(wanted: bool) -> None:
    logger = logging.getLogger("replay_pipeline")
    if wanted and not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)


def writable(file: Path | None) -> Path | None:
    """Check the output path before the work starts."""
    if file and file.suffix.lower() not in (".csv", ".json", ".parquet", ".xlsx"):
        raise UsageError(
            f"-o {file}: its extension does not say which format to write.", "End it in .csv, .json, .parquet or .xlsx."
        )
    if file:
        require_writable(file)
    return file


def parse_conditions(conditions: list[str] | None) -> dict[str, str]:
    where: dict[str, str] = {}
    for condition in conditions or ():
        column, equals, value = condition.partition("=")
        if not equals or where.setdefault(column, value) != value:
            raise UsageError(f"{condition!r} is not a valid condition.", "Write COLUMN=VALUE, once for each column.")
    return where


def _limit_memory(limit: str | None) -> None:
    if limit:
        from replay_pipeline import duck

        os.environ[duck.MEMORY_LIMIT] = limit
        duck.memory_limit()


Source = Annotated[str, Argument(metavar="SOURCE", autocompletion=completion.sources, help="A source's name.")]
Asset = Annotated[str, Argument(metavar="ASSET", autocompletion=completion.assets, help="A source's or model's name.")]
Key = Annotated[
    str, Argument(metavar="KEY", help="A partition: 2026-01-10, 2026-01-10-12:03 if shorter than a day, or latest.")
]
Conditions = Annotated[list[str] | None, Argument(metavar="[COLUMN=VALUE]...", help="Which rows.")]
Versions = Annotated[tuple[int, int] | None, Option(metavar="A B", help="Compare two versions.")]

Formatted = Annotated[Format, Option("--format", help="How to print the rows.")]
_OUTPUT_HELP = "Write the rows to a .csv, .json, .parquet or .xlsx file."
Output = Annotated[Path | None, Option("-o", "--output", metavar="FILE", callback=writable, help=_OUTPUT_HELP)]
ShortOutput = Annotated[Path | None, Option("-o", metavar="FILE", callback=writable, help=_OUTPUT_HELP)]
RecordedCode = Annotated[
    bool, Option("--recorded-code", help="Allow the Python that the store recorded to be run. Trust the store first.")
]
MemoryLimit = Annotated[
    str | None,
    Option(
        metavar="SIZE",
        callback=_limit_memory,
        help="Spill to disk to stay within this, such as 2GB. A model that needs more runs alone.",
    ),
]

Start = Annotated[str | None, Option("--from", metavar="KEY", help="The first partition.")]
End = Annotated[str | None, Option("--to", metavar="KEY", help="The last partition. Default: the newest closed one.")]
Calendar = Annotated[
    str | None,
    Option(
        metavar="NAME",
        autocompletion=completion.calendars,
        help="The calendar. Default: base for a key or a range, and else all.",
    ),
]
Select = Annotated[
    list[str] | None,
    Option(
        metavar="ASSET",
        autocompletion=completion.selectors,
        help="Only this asset, or those of `+x`, `x+` or `stg_*`. Repeat for more.",
    ),
]
Everything = Annotated[bool, Option("--all", help="Every published partition of every asset.")]
Workers = Annotated[int | None, Option(min=1, metavar="N", help="How many partitions to compute in parallel.")]
Scheduler = Annotated[str | None, Option(metavar="URL", help="Compute on this Dask cluster: tcp://HOST:PORT.")]
AllowGaps = Annotated[bool, Option("--allow-gaps", help="Publish even where input is missing. This is recorded.")]
Reason = Annotated[str, Option(metavar="TEXT", help="The reason, which is kept in the record.")]
NoExport = Annotated[bool, Option("--no-export", help="Do not update the exports afterwards.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would happen, and store nothing.")]

At = Annotated[str | None, Option(metavar="T", help="The cutoff. A bare date is the end of that day.")]
Tenant = Annotated[list[str] | None, Option(metavar="NAME", help="Only this tenant's rows. Repeat for more.")]
AllTenants = Annotated[bool, Option("--all-tenants", help="Every tenant in the project's scope.")]
ReceivedBy = Annotated[str | None, Option(metavar="T", help="Only what the store held at this time.")]
Partition = Annotated[str | None, Option(metavar="KEY", help="Use a published partition's cutoff and pin.")]
Version = Annotated[int | None, Option(metavar="N", help="Read this version instead of the newest.")]
Of = Annotated[
    str | None,
    Option(
        metavar="ASSET", autocompletion=completion.assets, help="The asset that --version refers to, such as a model."
    ),
]
Verbose = Annotated[
    bool, Option("-v", "--verbose", callback=_log_steps, help="Log each step, and how long each model took.")
]

Out = Annotated[Destination, OptionGroup(style=Formatted, output=Output)]
Range = Annotated[Selection, OptionGroup(start=Start, end=End, select=Select, calendar=Calendar)]
RangeOrAll = Annotated[Selection, OptionGroup(start=Start, end=End, select=Select, calendar=Calendar, all=Everything)]
TENANTS = {"tenant": Tenant, "all_tenants": AllTenants}
PINNED = {"received_by": ReceivedBy, "partition": Partition, "calendar": Calendar, "version": Version, "of": Of}
AsOf = Annotated[ReadOptions, OptionGroup(at=At, **TENANTS, **PINNED)]
