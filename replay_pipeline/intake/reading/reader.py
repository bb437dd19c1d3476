"""The entry point for reading: choose the format, and turn every failure into an InputError."""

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
from replay_pipeline.intake.reading.columnar import arrow_cells, parquet_cells
from replay_pipeline.intake.reading.decoding import unpack
from replay_pipeline.intake.reading.delimited import delimited_cells
from replay_pipeline.intake.reading.headers import HeaderMatcher
from replay_pipeline.intake.reading.incoming_view import ReadRequest, build_incoming
from replay_pipeline.intake.reading.json import json_cells
from replay_pipeline.intake.reading.raw import RawTable, ReadError, Scratch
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
class ReadResult:
    rows: int
    undeclared: tuple[str, ...]
    place: Callable[[int], str]  # where a record is in the file. It may read the file again, so keep it for errors
    headers: Sequence[str]


@contextmanager
def read_input(
    db: duck.Connection,
    data: "Path | pa.Table | pa.RecordBatchReader",
    shown: str,
    settings: ReadSettings,
    zone: ZoneInfo,
    *,
    time_column: str | None = None,
    event_time: str | None = None,
    decision_columns: Collection[str] = (),
) -> Iterator[ReadResult]:
    """Create the view `incoming`, with the declared columns, `_record`, and `_stated_at` if there is a `time_column`.

    `shown` names the input in messages, and a file's format is chosen by its suffix. `time_column` holds an
    availability or a decision time. In it and in `decision_columns`, a bare date means the end of its day.

    Record numbers are row ids, so `db` must keep insertion order, as it does by default, and be in no transaction.
    """
    with Scratch(db) as scratch:
        with raising_input_errors(shown):
            if isinstance(data, Path):
                attempts = file_cells(scratch, *unpack(scratch, data, shown), settings, zone)
            else:
                attempts = [arrow_cells(scratch, data, zone)]
            reading = read_cells(
                scratch, attempts, ReadRequest(settings, zone, time_column, event_time, decision_columns)
            )
        yield reading


def file_cells(scratch: Scratch, file: Path, suffix: str, settings: ReadSettings, zone: ZoneInfo) -> Iterable[RawTable]:
    """The ways to scan the file, quickest first."""
    if suffix == ".parquet":
        return [parquet_cells(scratch, file, zone)]
    if suffix in JSON_SUFFIXES:
        return [json_cells(scratch, file, suffix, settings.encoding, HeaderMatcher(settings))]
    if suffix == ".xlsx":
        return [workbook_cells(scratch, file, settings)]
    return delimited_cells(scratch, file, suffix, settings)


def first_accepted(attempts: Iterable[RawTable], scan: Callable[[RawTable], T]) -> T:
    for cells in attempts:
        try:
            return scan(cells)
        except _REJECTIONS as error:
            rejection = error
    raise rejection


def read_cells(scratch: Scratch, attempts: Iterable[RawTable], request: ReadRequest) -> ReadResult:
    def scan(cells: RawTable) -> ReadResult:
        try:
            return ReadResult(
                *build_incoming(scratch, cells, request, list(request.settings.columns)), cells.place, cells.headers
            )
        except ReadError as error:
            error.earliest = _earliest(scratch, cells, request)
            raise

    return first_accepted(attempts, scan)


def _earliest(scratch: Scratch, cells: RawTable, request: ReadRequest) -> datetime | None:
    if request.time_column:
        with suppress(ReadError, *_REJECTIONS):
            build_incoming(scratch, cells, request, [request.time_column])
            lowest, complete = duck.row(
                scratch.db, "SELECT epoch_us(min(_stated_at)), count(_stated_at) = count(*) FROM incoming"
            )
            if complete and lowest is not None:
                return EPOCH + timedelta(microseconds=lowest)
    return None


@contextmanager
def raising_input_errors(shown: str) -> Iterator[None]:
    try:
        yield
    except ReadError as error:
        raise InputError(shown, error.place, error.problem, error.remedy, error.earliest) from None
    except OSError as error:
        problem = f"it cannot be read: {error.strerror or error}."
        raise InputError(shown, "", problem, "Check the file, its permissions and the free disk space.") from None
    except _REJECTIONS as error:
        reason = duck.reason(error)[:300].rstrip(".") if isinstance(error, duckdb.Error) else "it is damaged"
        remedy = "Check that it is whole, and of the format that its name says."
        raise InputError(shown, "", f"it cannot be read: {reason}.", remedy) from None
