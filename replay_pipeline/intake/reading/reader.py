"""The entry point for reading: choose the format, and turn every failure into an InputError."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from replay_pipeline import duck
from replay_pipeline.errors import InputError
from replay_pipeline.intake.reading.columnar import arrow_cells, parquet_cells
from replay_pipeline.intake.reading.delimited import delimited_cells, find_header
from replay_pipeline.intake.reading.headers import HeaderMatcher
from replay_pipeline.intake.reading.incoming_view import ReadRequest, build_incoming
from replay_pipeline.intake.reading.json import json_cells
from replay_pipeline.intake.reading.query_input import sheet_for_query, text_for_query
from replay_pipeline.intake.reading.raw import REJECTIONS, RawTable, ReadError, Scratch, first_accepted
from replay_pipeline.intake.reading.reshaping import reshaped
from replay_pipeline.intake.reading.unpacking import JSON_SUFFIXES, WORKBOOK_SUFFIXES, unpack
from replay_pipeline.intake.reading.workbook import workbook_cells
from replay_pipeline.project.sources import ReadSettings
from replay_pipeline.project.times import from_microseconds
from replay_pipeline.sql.guard import Select

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class ReadResult:
    rows: int
    undeclared: tuple[str, ...]
    place: Callable[[int], str]  # where a record is in the file. It may read the file again, so keep it for errors
    headers: Sequence[str]
    records: str | None = None  # the array of a JSON document that held the rows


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
    rounds_up: bool = False,
    query: Select | None = None,
) -> AbstractContextManager[ReadResult]:
    """Create the view `incoming`, with the declared columns, `_record`, and `_stated_at` if there is a `time_column`.

    `shown` names the input in messages, and a file's format is chosen by its suffix. `time_column` holds an
    availability, which `rounds_up` to a microsecond, or a decision time. In it and in `decision_columns`, a bare date
    means the end of its day. A `query` reshapes the input before it is typed.

    Record numbers are row ids, so `db` must keep insertion order, as it does by default, and be in no transaction.
    """
    request = ReadRequest(settings, zone, time_column, event_time, decision_columns, rounds_up, query, shown)
    return read_request(db, data, request, shown)


@contextmanager
def read_request(
    db: duck.Connection, data: "Path | pa.Table | pa.RecordBatchReader", request: ReadRequest, shown: str
) -> Iterator[ReadResult]:
    with Scratch(db) as scratch:
        with raising_input_errors(shown):
            reading = read_cells(scratch, input_cells(scratch, data, request), request)
        yield reading


def input_cells(
    scratch: Scratch, data: "Path | pa.Table | pa.RecordBatchReader", request: ReadRequest
) -> Iterable[RawTable]:
    """The ways to scan the input, or the result of its query, quickest first."""
    if isinstance(data, Path):
        attempts = file_cells(scratch, *unpack(scratch, data, request.path, request.settings.encoding), request)
    else:
        attempts = [arrow_cells(scratch, data, request.zone)]
    return reshaped(scratch, attempts, request) if request.query else attempts


def file_cells(scratch: Scratch, file: Path, suffix: str, request: ReadRequest) -> Iterable[RawTable]:
    settings = request.settings
    matcher = None if request.query else HeaderMatcher(settings)
    if suffix == ".parquet":
        return [parquet_cells(scratch, file, request.zone)]
    if suffix in JSON_SUFFIXES:
        return [json_cells(scratch, file, suffix, settings, matcher, request.query)]
    if request.query:
        return (sheet_for_query if suffix in WORKBOOK_SUFFIXES else text_for_query)(scratch, file, suffix, request)
    if suffix in WORKBOOK_SUFFIXES:
        return [workbook_cells(scratch, file, suffix, settings, matcher)]
    return delimited_cells(scratch, file, find_header(file, suffix, settings, matcher), settings)


def read_cells(scratch: Scratch, attempts: Iterable[RawTable], request: ReadRequest) -> ReadResult:
    def scan(cells: RawTable) -> ReadResult:
        try:
            rows, undeclared = build_incoming(scratch, cells, request, list(request.settings.columns))
            return ReadResult(rows, undeclared, cells.place, cells.headers, cells.records)
        except ReadError as error:
            error.times = _times(scratch, cells, request)
            raise

    return first_accepted(attempts, scan)


def _times(scratch: Scratch, cells: RawTable, request: ReadRequest) -> tuple[datetime, datetime] | None:
    if request.time_column:
        with suppress(ReadError, *REJECTIONS):
            build_incoming(scratch, cells, request, [request.time_column])
            return stated_times(scratch.db, "incoming")
    return None


def stated_times(db: duck.Connection, table: str) -> tuple[datetime, datetime] | None:
    """The first and last `_stated_at`, if every row has one."""
    query = f"SELECT epoch_us(min(_stated_at)), epoch_us(max(_stated_at)), count(_stated_at) = count(*) FROM {table}"
    first, last, complete = duck.row(db, query)
    return (from_microseconds(first), from_microseconds(last)) if complete and first is not None else None


@contextmanager
def raising_input_errors(shown: str) -> Iterator[None]:
    try:
        yield
    except ReadError as error:
        raise InputError(shown, error.place, error.problem, error.remedy).spanning(error.times) from None
    except OSError as error:
        problem = f"it cannot be read: {error.strerror or error}."
        raise InputError(shown, "", problem, "Check the file, its permissions and the free disk space.") from None
    except REJECTIONS as error:
        if duck.out_of_memory(error):
            raise
        reason = duck.reason(error)[:300].rstrip(".") if isinstance(error, duck.Error) else "it is damaged"
        remedy = "Check that it is whole, and of the format that its name says."
        raise InputError(shown, "", f"it cannot be read: {reason}.", remedy) from None
