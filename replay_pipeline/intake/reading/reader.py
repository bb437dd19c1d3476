"""The way in: choose the format, and let nothing but InputError out."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from zoneinfo import ZoneInfo

import duckdb

from replay_pipeline import duck
from replay_pipeline.errors import InputError
from replay_pipeline.intake.reading.cells import Cells, Refusal, Scratch
from replay_pipeline.intake.reading.columnar import arrow_cells, parquet_cells
from replay_pipeline.intake.reading.delimited import delimited_cells
from replay_pipeline.intake.reading.headers import Wanted
from replay_pipeline.intake.reading.incoming import Request, build_incoming
from replay_pipeline.intake.reading.json import json_cells
from replay_pipeline.intake.reading.unpacking import unpack
from replay_pipeline.intake.reading.workbook import workbook_cells
from replay_pipeline.project.settings import ReadSettings
from replay_pipeline.project.times import EPOCH

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
# DuckDB's messages quote the faulty bytes, and then fail to decode themselves.
_REJECTIONS = (duckdb.Error, UnicodeDecodeError)


@dataclass(frozen=True)
class Reading:
    rows: int
    undeclared: tuple[str, ...]
    place: Callable[[int], str]  # where a record is in the file. It may read the file again, so keep it for errors
    headers: Sequence[str]


@contextmanager
def read_file(
    db: duck.Connection,
    file: Path,
    shown: str,
    shape: ReadSettings,
    zone: ZoneInfo,
    *,
    moment: str | None = None,
    event_time: str | None = None,
    decided: Collection[str] = (),
) -> Iterator[Reading]:
    """Offer the file's rows as the view `incoming`: the declared columns, `_record`, and `_stated_at` for `moment`.

    `shown` names the file in messages, and its suffix chooses the format. `moment` is the column that holds an
    availability or a decision time, where a bare date is the end of its day; so it is in the `decided` columns.

    Record numbers are row ids, so `db` must keep insertion order, as it does by default, and be in no transaction.
    """
    with Scratch(db) as scratch:
        with refusing(shown):
            attempts = file_cells(scratch, *unpack(scratch, file, shown), shape, zone)
            reading = read_cells(scratch, attempts, Request(shape, zone, moment, event_time, decided))
        yield reading


@contextmanager
def read_arrow(
    db: duck.Connection,
    data: "pa.Table | pa.RecordBatchReader",
    shown: str,
    shape: ReadSettings,
    zone: ZoneInfo,
    *,
    moment: str | None = None,
    event_time: str | None = None,
    decided: Collection[str] = (),
) -> Iterator[Reading]:
    """As `read_file`, for a query's result or a DataFrame."""
    with Scratch(db) as scratch:
        with refusing(shown):
            reading = read_cells(
                scratch, [arrow_cells(scratch, data, zone)], Request(shape, zone, moment, event_time, decided)
            )
        yield reading


def file_cells(scratch: Scratch, file: Path, suffix: str, shape: ReadSettings, zone: ZoneInfo) -> Iterable[Cells]:
    """The ways to scan the file, quickest first."""
    if suffix == ".parquet":
        return [parquet_cells(scratch, file, zone)]
    if suffix in JSON_SUFFIXES:
        return [json_cells(scratch, file, suffix, shape.encoding, Wanted(shape))]
    if suffix == ".xlsx":
        return [workbook_cells(scratch, file, shape)]
    return delimited_cells(scratch, file, suffix, shape)


def first_accepted(attempts: Iterable[Cells], scan: Callable[[Cells], T]) -> T:
    for cells in attempts:
        try:
            return scan(cells)
        except _REJECTIONS as error:
            rejection = error
    raise rejection


def read_cells(scratch: Scratch, attempts: Iterable[Cells], request: Request) -> Reading:
    def scan(cells: Cells) -> Reading:
        try:
            return Reading(
                *build_incoming(scratch, cells, request, list(request.shape.columns)), cells.place, cells.headers
            )
        except Refusal as refusal:
            refusal.earliest = _earliest(scratch, cells, request)
            raise

    return first_accepted(attempts, scan)


def _earliest(scratch: Scratch, cells: Cells, request: Request) -> datetime | None:
    if request.moment:
        with suppress(Refusal, *_REJECTIONS):
            build_incoming(scratch, cells, request, [request.moment])
            lowest, complete = duck.row(
                scratch.db, "SELECT epoch_us(min(_stated_at)), count(_stated_at) = count(*) FROM incoming"
            )
            if complete and lowest is not None:
                return EPOCH + timedelta(microseconds=lowest)
    return None


@contextmanager
def refusing(shown: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise InputError(shown, refusal.place, refusal.problem, refusal.remedy, refusal.earliest) from None
    except OSError as error:
        problem = f"it cannot be read: {error.strerror or error}."
        raise InputError(shown, "", problem, "Check the file, its permissions and the free disk space.") from None
    except _REJECTIONS as error:
        reason = duck.reason(error)[:300].rstrip(".") if isinstance(error, duckdb.Error) else "it is damaged"
        remedy = "Check that it is whole, and of the format that its name says."
        raise InputError(shown, "", f"it cannot be read: {reason}.", remedy) from None
