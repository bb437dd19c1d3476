"""Rows as a table, CSV, JSON, Parquet or a workbook. They stay in DuckDB until they are text.

Parquet is written without version 2's encodings, which save little here, and which fewer programs can read.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from replay_pipeline import duck
from replay_pipeline.cli.terminal import Format, print_stderr, terminal_width
from replay_pipeline.errors import UsageError
from replay_pipeline.json_values import for_json

_FORMULA = r"^\s*[=+\-@\t\r]"
_NUMBER = r"[+\-]?\d+([.,]\d+)?"
# Every row is padded to its column's widest cell. The last column is not, nor a wide one in a table that is fitted.
_WIDEST, _WIDEST_LAST = 200, 1000
Columns = dict[str, DuckDBPyType]


def emit(table: pa.Table, style: Format, file: Path | None = None, *, piped_width: int | None = None) -> None:
    """A table fits the terminal. Without one it fits `piped_width`, or else has one line for each row."""
    with duck.shared() as db, duck.registered(db, {"_rows": table}):
        relation = db.sql("FROM _rows")
        columns = dict(zip(relation.columns, relation.types, strict=True))
        if file is not None:
            with tempfile.TemporaryDirectory(prefix=".replay-", dir=file.parent) as scratch:
                os.replace(_write(db, columns, file.suffix.lower()[1:], Path(scratch)), file)
        elif style is Format.TABLE:
            _print_table(db, columns, terminal_width() or piped_width)
        else:
            with tempfile.TemporaryDirectory(prefix="replay-") as scratch:
                sys.stdout.flush()
                with _write(db, columns, style.value, Path(scratch)).open("rb") as written:
                    shutil.copyfileobj(written, sys.stdout.buffer)
    sys.stdout.flush()


def _write(db: duck.Connection, columns: Columns, kind: str, folder: Path) -> Path:
    file = folder / f"rows.{kind}"
    if kind == "xlsx":
        from replay_pipeline.cli.workbook import write_workbook

        write_workbook(db, columns, {name: _text(duck.name(name), each) for name, each in columns.items()}, file)
        return file
    selected, options = "*", "FORMAT parquet, DICTIONARY_SIZE_LIMIT 2048"
    if kind == "json":
        selected = ", ".join(
            f"{for_json(duck.name(name), each)} AS {duck.name(name)}" for name, each in columns.items()
        )
        options = "FORMAT json, ARRAY true"
    elif kind == "csv":
        cells = {name: _text(duck.name(name), each) for name, each in columns.items()}
        selected = ", ".join(
            f"{_defused(cell) if columns[name].id in ('varchar', 'blob') else cell} "
            f"AS {duck.name(duck.row(db, f'SELECT {_defused(duck.text(name))}')[0])}"
            for name, cell in cells.items()
        )
        options = "FORMAT csv, HEADER true"
    try:
        db.execute(f"COPY (SELECT {selected} FROM _rows) TO {duck.text(str(file))} ({options})")
    except duck.OutOfMemoryException:
        raise  # the connection gives the remedy
    except duck.Error as error:
        raise UsageError(f"The rows cannot be written as {kind}: {duck.reason(error)}") from None
    return file


def _defused(text: str) -> str:
    """A spreadsheet runs a cell that begins like a formula, so such text gets an apostrophe before it."""
    risky = f"regexp_matches({text}, '{_FORMULA}') AND NOT regexp_full_match({text}, '{_NUMBER}')"
    return f"CASE WHEN {risky} THEN '''' || {text} ELSE {text} END"


def _print_table(db: duck.Connection, columns: Columns, room: int | None) -> None:
    def printable(text: str) -> str:
        return rf"regexp_replace(replace({text}, chr(10), '\n'), '[\x00-\x1f\x7f-\x9f]', '?', 'g')"

    cells = [printable(f"coalesce({_text(duck.name(name), kind, brief=True)}, '')") for name, kind in columns.items()]
    heads = [printable(duck.text(name)) for name in columns]
    lengths = (f"greatest(length({head}), max(length({cell})))" for head, cell in zip(heads, cells, strict=True))
    longest = duck.row(db, f"SELECT {', '.join(lengths)} FROM _rows")
    widths = [
        *(min(length, _WIDEST_LAST if room else _WIDEST) for length in longest[:-1]),
        min(longest[-1], _WIDEST_LAST),
    ]
    numeric = ("int", "float", "double", "decimal")
    numbers = [kind.id.endswith(numeric) or "integer" in kind.id for kind in columns.values()]
    heads, cells = (
        [
            text if length == width else _cut(text, width)
            for text, length, width in zip(texts, longest, widths, strict=True)
        ]
        for texts in (heads, cells)
    )
    # A character beyond ASCII may take two places.
    is_wide = " OR ".join(f"strlen({text}) > length({text})" for text in (*heads, *cells))
    if room and (
        sum(widths) + 2 * (len(widths) - 1) > room or duck.rows(db, f"SELECT 1 FROM _rows WHERE {is_wide} LIMIT 1")
    ):
        _print_fitted(db, heads, cells, numbers, room)
    else:
        _print_plain(db, heads, cells, numbers, widths)
    if widths != list(longest):
        sys.stdout.flush()
        print_stderr("Long cells are cut. --format csv or --format json prints them in full.")


def _print_plain(
    db: duck.Connection, heads: list[str], cells: list[str], numbers: list[bool], widths: list[int]
) -> None:
    def line(texts: list[str]) -> str:
        padded = (
            f"{'lpad' if is_number else 'rpad'}({text}, {width}, ' ')"
            for is_number, text, width in zip(numbers, texts, widths, strict=True)
        )
        return f"rtrim(concat_ws('  ', {', '.join(padded)})) || chr(10)"

    sys.stdout.write(duck.row(db, f"SELECT {line(heads)}")[0])
    sys.stdout.write("  ".join("-" * width for width in widths) + "\n")
    for batch in db.sql(f"SELECT {line(cells)} FROM _rows").to_arrow_reader(10_000):
        sys.stdout.write("".join(batch.column(0).to_pylist()))


def _print_fitted(db: duck.Connection, heads: list[str], cells: list[str], numbers: list[bool], room: int) -> None:
    from replay_pipeline.cli.fitting import Column, Layout

    def batches() -> Iterator[list[list[str]]]:
        selected = ", ".join(f"{cell} AS _cell{at}" for at, cell in enumerate(cells))
        for batch in db.sql(f"SELECT {selected} FROM _rows").to_arrow_reader(10_000):
            yield [each.to_pylist() for each in batch.columns]

    names = duck.row(db, f"SELECT {', '.join(heads)}")
    columns = [Column(name, is_number).holding([name]) for name, is_number in zip(names, numbers, strict=True)]
    for batch in batches():
        columns = [each.holding(texts) for each, texts in zip(columns, batch, strict=True)]
    layout = Layout(columns, room)
    sys.stdout.writelines(f"{line}\n" for line in layout.head())
    for batch in batches():
        sys.stdout.write("".join(f"{line}\n" for row in zip(*batch, strict=True) for line in layout.row(row)))


def _cut(text: str, width: int) -> str:
    """Text of at most this width. What had to be cut ends by saying how long it is."""
    mark = f"format('... ({{:,}} characters)', length({text}))"
    return f"CASE WHEN length({text}) > {width} THEN left({text}, {width} - length({mark})) || {mark} ELSE {text} END"


def _text(value: str, kind: DuckDBPyType, brief: bool = False) -> str:
    if kind.id == "list" and brief and str(kind) == "VARCHAR[]":
        return f"array_to_string({value}, ', ')"
    if kind.id in ("list", "struct", "map"):
        return f"to_json({for_json(value, kind)})::VARCHAR"
    return f"({value if kind.id in ('float', 'double') else for_json(value, kind)})::VARCHAR"
