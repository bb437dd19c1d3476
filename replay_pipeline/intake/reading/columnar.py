"""Parquet files and Arrow tables, whose columns have types of their own."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from replay_pipeline import duck
from replay_pipeline.intake.reading.headers import check_width
from replay_pipeline.intake.reading.raw import RawColumn, RawTable, ReadError, Scratch
from replay_pipeline.project.columns import TIME_TYPES, decimal_digits, holds_all, sql_type

if TYPE_CHECKING:
    import pyarrow as pa

_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER")
_TIMES = ("DATE", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS")
INSTANTS = ("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS")


def parquet_cells(scratch: Scratch, file: Path, zone: ZoneInfo) -> RawTable:
    """The schema's tree tells what a scan hides: it renames duplicate columns, and reads wide decimals as floats."""
    schema = duck.rows(scratch.db, f"SELECT name, num_children, precision FROM parquet_schema({duck.path(file)})")
    _check_pages(file)
    headers: list[str] = []
    too_wide, below = [], 0
    for name, children, precision in schema[1:]:
        if below:
            below -= 1
        else:
            too_wide += [len(headers)] if (precision or 0) > 38 else []
            headers.append(name)
        below += children or 0
    return typed_cells(scratch, duck.parquet([file]), headers, zone, too_wide)


def parquet_layout(file: Path) -> str | None:
    """Its schema, unless it cannot be read with other files."""
    import pyarrow.parquet as pq

    try:
        schema = pq.read_metadata(file).schema
    except (OSError, ValueError):
        return None
    names = {each.path.partition(".")[0].lower() for each in schema}
    return None if names & {"file_index", "_part"} else str(schema).partition("\n")[2]


def parquet_together(scratch: Scratch, files: Sequence[Path], zone: ZoneInfo) -> RawTable:
    for file in files[1:]:
        _check_pages(file)
    cells = parquet_cells(scratch, files[0], zone)
    names = ", ".join(f"c{index}" for index in range(len(cells.headers)))
    scan = f"(SELECT *, file_index::BIGINT AS _part FROM {duck.parquet(files)})"
    return replace(cells, relation=f"{scan} AS cells({names})")


def arrow_cells(scratch: Scratch, data: "pa.Table | pa.RecordBatchReader", zone: ZoneInfo) -> RawTable:
    table = data.read_all() if hasattr(type(data), "read_all") else data
    scratch.db.register("reading_arrow", table.rename_columns([f"c{index}" for index in range(table.num_columns)]))
    scratch.callback(scratch.db.unregister, "reading_arrow")
    return typed_cells(scratch, "reading_arrow", table.column_names, zone)


def _check_pages(file: Path) -> None:
    """DuckDB checks no page's checksum, and reads some damaged pages as NULLs."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        parquet = pq.ParquetFile(file, page_checksum_verification=True)
    except (OSError, pa.ArrowException):
        return  # a schema that only DuckDB reads
    try:
        with parquet, suppress(pa.ArrowNotImplementedError):
            deque(parquet.iter_batches(), maxlen=0)
        pa.default_memory_pool().release_unused()
    except (OSError, pa.ArrowInvalid) as error:
        said = str(error).partition("\n")[0]
        raise ReadError("", f"the Parquet file is damaged ({said}).", "Export or copy it again.") from None


def typed_cells(
    scratch: Scratch, scan: str, headers: Sequence[str], zone: ZoneInfo, too_wide: Sequence[int] = ()
) -> RawTable:
    check_width(len(headers), "")
    relation = f"{scan} AS cells({', '.join(f'c{index}' for index in range(len(headers)))})"
    types = [str(each) for each in scratch.db.sql(f"FROM {relation}").types]

    def cell(index: int, declared: str) -> RawColumn:
        if index in too_wide and declared != "float":
            return _unfit(f"c{index}", "a decimal of over 38 digits")
        return _cell(f"c{index}", types[index], declared, zone)

    return RawTable(
        headers=headers,
        relation=relation,
        cell=cell,
        place=lambda record: f"row {record}",
        stored_types=types,
        for_query=lambda index: _refused_if_read(cell(index, "text")) if index in too_wide else f"c{index}",
    )


def _refused_if_read(cell: RawColumn) -> str:
    return f"error('the column holds ' || {cell.unfit})::VARCHAR"


def _cell(column: str, found: str, declared: str, zone: ZoneInfo) -> RawColumn:
    """The column as it is where its type suits the declared one; else as text, which the exact parsers judge."""
    if _suits(found, declared):
        return RawColumn(column, found)
    if found.endswith("]") or found.startswith(("STRUCT", "MAP", "UNION")):
        return _unfit(column, "a nested value")
    if found == "BLOB":
        text = f"try(decode({column}))"
        return RawColumn(
            text, unfit=f"CASE WHEN {column} IS NOT NULL AND {text} IS NULL THEN 'bytes that are not UTF-8' END"
        )
    if found in ("FLOAT", "DOUBLE"):  # integers beside NULLs arrive as floats, and 42.0 is the key 42
        whole = f"printf('%.0f', {column})"
        return RawColumn(f"CASE WHEN {column} = trunc({column}) THEN {whole} ELSE {column}::VARCHAR END", typed="true")
    if found in INSTANTS and declared == "date":
        utc = f"{column}::VARCHAR"
        local = f"timezone({duck.text(zone.key)}, {column}::TIMESTAMPTZ)::VARCHAR"
        return RawColumn(
            f"CASE WHEN {utc} LIKE '% 00:00:00+00' OR {utc} LIKE '%.%' THEN {utc} ELSE {local} END", typed="true"
        )
    return RawColumn(f"{column}::VARCHAR", typed=str(found != "VARCHAR" and not found.startswith("ENUM")).lower())


def _unfit(column: str, content: str) -> RawColumn:
    return RawColumn("NULL::VARCHAR", unfit=f"CASE WHEN {column} IS NOT NULL THEN '{content}' END")


def _suits(found: str, declared: str) -> bool:
    if declared in TIME_TYPES:
        return found in _TIMES or (found in INSTANTS and declared == "timestamp")
    if found in _INTEGERS:
        return holds_all(declared, "integer")
    if decimal_digits(found.lower()):
        return holds_all(declared, found.lower())
    return found == sql_type(declared) or (found, declared) == ("FLOAT", "float")
