"""Read many small files of one layout in one scan. Planning a statement costs far more than such a file's rows."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePath

from replay_pipeline import duck
from replay_pipeline.intake.reading import limits
from replay_pipeline.intake.reading.columnar import check_pages, parquet_cells
from replay_pipeline.intake.reading.delimited import csv_scan, duckdb_misreads, find_header, scanned_cells
from replay_pipeline.intake.reading.headers import HeaderMatcher
from replay_pipeline.intake.reading.incoming_view import ReadRequest, build_incoming
from replay_pipeline.intake.reading.json import json_lines_together
from replay_pipeline.intake.reading.raw import RawTable, ReadError, Scratch
from replay_pipeline.intake.reading.reader import ReadResult, raising_input_errors
from replay_pipeline.intake.reading.unpacking import is_delimited


def layout(file: Path, shown: str) -> Hashable | None:
    """What files must have in common to be read together. None for one that cannot be."""
    suffix = PurePath(shown.lower()).suffix
    try:
        if suffix == ".parquet":
            import pyarrow.parquet as pq

            return suffix, str(pq.read_metadata(file).schema).partition("\n")[2]
        with file.open("rb") as raw:
            first = raw.readline(limits.LINE_BYTES)
    except (OSError, ValueError):
        return None
    if suffix in (".jsonl", ".ndjson"):
        return (suffix,) if first.startswith(b"{") else None
    return (suffix, first) if is_delimited(suffix) else None


@contextmanager
def read_together(db: duck.Connection, files: Sequence[Path], request: ReadRequest) -> Iterator[list[ReadResult]]:
    """Make the table `parts`, like `incoming` but with each file's index as `_part`, and its own record numbers.

    Raises InputError unless every value is plain, so that none is read by what another file holds.
    """
    with Scratch(db) as scratch, raising_input_errors(request.path):
        cells = replace(_cells(scratch, files, request), passed_on=["_part"])
        _, undeclared = build_incoming(scratch, cells, request, list(request.settings.columns), plain_only=True)
        db.execute("""
            CREATE OR REPLACE TABLE parts AS SELECT * REPLACE (row_number() OVER (PARTITION BY _part
                ORDER BY _record) AS _record)
            FROM incoming ORDER BY _part, _record
        """)
        counts = dict(duck.rows(db, "SELECT _part, count(*) FROM parts GROUP BY 1"))
        yield [ReadResult(counts.get(n, 0), undeclared, cells.place, cells.headers) for n in range(len(files))]


def _cells(scratch: Scratch, files: Sequence[Path], request: ReadRequest) -> RawTable:
    settings, suffix, matcher = request.settings, PurePath(request.path.lower()).suffix, HeaderMatcher(request.settings)
    if suffix == ".parquet":
        for file in files[1:]:
            check_pages(file)
        cells = parquet_cells(scratch, files[0], request.zone)
        names = ", ".join(f"c{index}" for index in range(len(cells.headers)))
        if {"file_index", "_part"} & set(map(str.lower, cells.headers)):
            raise _apart()
        return replace(
            cells, relation=f"(SELECT *, file_index::BIGINT AS _part FROM {duck.parquet(files)}) AS cells({names})"
        )
    if not is_delimited(suffix):
        return json_lines_together(scratch, files, settings, matcher)
    header = find_header(files[0], suffix, settings, matcher)
    is_irregular = any(duckdb_misreads(file, header.separator, settings.escape) for file in files)
    if header.last_line != 1 or settings.encoding != "utf-8" or is_irregular:
        raise _apart()
    scan = csv_scan(files, len(header.cells), header.separator, True, settings.escape)
    return scanned_cells(f"(SELECT *, file_index::BIGINT AS _part FROM {scan})", header, str)


def _apart() -> ReadError:
    return ReadError("", "it cannot be read together with others.", "Read it alone.")
