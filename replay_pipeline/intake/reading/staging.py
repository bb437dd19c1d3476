"""The one pass over a file's cells, which types every plain value and sets the others aside as text."""

import re
from dataclasses import dataclass

from replay_pipeline import duck
from replay_pipeline.intake.reading.cells import Cell, Cells, Scratch, trimmed
from replay_pipeline.intake.reading.columnar import INSTANTS
from replay_pipeline.intake.reading.dates import iso_kind, iso_value, native_time, shadows_iso
from replay_pipeline.intake.reading.numbers import HINTS_AT_COMMA, as_scientific, is_number, plain_number
from replay_pipeline.project.columns import sql_type
from replay_pipeline.project.settings import Shape

ROWS = "reading_rows"
MISSING = ("NA", "N/A", "#N/A", "NULL", "n/a", "null")
BOOLEANS = {"true": ("true", "yes", "1"), "false": ("false", "no", "0")}


@dataclass(frozen=True)
class Column:
    """A declared column that the file has. In ROWS it goes by position, so that any name is safe, `rowid` too."""

    name: str
    declared: str
    position: int
    cell: Cell

    @property
    def value(self) -> str:
        return f"value{self.position}"

    @property
    def kind(self) -> str:
        return f"kind{self.position}"

    @property
    def rest(self) -> str:
        """The text of the cells that are neither plain nor missing."""
        return f"rest{self.position}"

    @property
    def unfit(self) -> str:
        return f"unfit{self.position}"

    @property
    def is_time(self) -> bool:
        return self.declared in ("date", "timestamp")


@dataclass(frozen=True)
class Staged:
    rows: int
    record: str  # SQL for a row's record number
    unfinished: list[Column]  # those with cells set aside
    filled: list[int]  # the positions of the columns that have values but no header


def stage(scratch: Scratch, cells: Cells, columns: list[Column], shape: Shape) -> Staged:
    """Fill ROWS. Where a point was taken as the decimal mark and then a value hints otherwise, do it again without."""
    point = shape.decimal_mark == "." or (shape.decimal_mark is None and cells.point_is_usual)
    staged = _stage(scratch, cells, columns, shape, point)
    hints = [
        f"regexp_matches({each.rest}, '{HINTS_AT_COMMA}')" for each in staged.unfinished if is_number(each.declared)
    ]
    hinted = f"FROM {ROWS} WHERE {' OR '.join(hints)} LIMIT 1"
    if point and shape.decimal_mark is None and hints and duck.rows(scratch.db, hinted):
        return _stage(scratch, cells, columns, shape, point=False)
    return staged


def _stage(scratch: Scratch, cells: Cells, columns: list[Column], shape: Shape, point: bool) -> Staged:
    nameless = [index for index, header in enumerate(cells.headers) if not header.strip()]
    first, second, third = [], [], []
    for index in nameless:
        first.append(f"trim({cells.cell(index, 'text').value}) <> '' AS filled{index}")
        third.append(f"filled{index}")
    for column in columns:
        cell, text = column.cell, f"cell{column.position}"
        first.append(f"{_without_nulls(cell, shape.null)} AS {text}")
        kind, value = _plain(column, text, shape, cells.padded, point)
        second += [f"{kind} AS {column.kind}"] * column.is_time + [f"{value} AS {column.value}"]
        third += [column.value, f"{_rest(column, text, shape)} AS {column.rest}"]
        third += [column.kind] * column.is_time + [f"{cell.unfit} AS {column.unfit}"] * bool(cell.unfit)
    kinds = [each for each in second if re.search(r" AS kind\d+$", each)]
    values = [each for each in second if each not in kinds]
    query = f"FROM {cells.relation}"
    for layer in (first, kinds, values):
        query = f"FROM (SELECT *, {', '.join(layer)} {query})" if layer else query
    scratch.create("TABLE", ROWS, f"SELECT {', '.join(third)} {query}")
    counts = [f"count({each.rest})" + f" + count({each.unfit})" * bool(each.cell.unfit) for each in columns]
    counts += [f"bool_or(filled{index})" for index in nameless]
    rows, lowest, *found = duck.row(scratch.db, f"SELECT count(*), min(rowid), {', '.join(counts)} FROM {ROWS}")
    return Staged(
        rows=rows,
        record=f"(rowid - {lowest or 0} + 1)",  # inside a transaction, row ids do not begin at 0
        unfinished=[column for column, count in zip(columns, found, strict=False) if count],
        filled=[index for index, filled in zip(nameless, found[len(columns) :], strict=True) if filled],
    )


def _without_nulls(cell: Cell, nulls: list[str]) -> str:
    return f"CASE WHEN {_none_of(f'({cell.value})::VARCHAR', nulls)} THEN {cell.value} END" if nulls else cell.value


def _none_of(text: str, spellings: list[str]) -> str:
    return f"{text} NOT IN ({', '.join(map(duck.text, spellings))})"


def _plain(column: Column, text: str, shape: Shape, padded: bool, point: bool) -> tuple[str, str]:
    """SQL for the kind of a time, and for the value where it takes no judgement."""
    cell, declared = column.cell, column.declared
    if declared == "text":
        text = trimmed(text) if padded else text
        return (
            "",
            f"CASE WHEN {_none_of(text, shape.null)} THEN nullif({text}, '') END"
            if shape.null
            else f"nullif({text}, '')",
        )
    if cell.type != "VARCHAR":
        if column.is_time:
            return native_time(text, cell.type, declared, zoned=cell.type in INSTANTS)
        return "", f"{text}::{sql_type(declared)}"
    if column.is_time:
        kind = iso_kind(text)
        if shadows_iso(shape.formats.get(column.name, "")):
            kind = f"CASE WHEN {cell.typed} THEN {kind} END"
        return kind, iso_value(text, column.kind, declared)
    if declared == "boolean":
        cases = " ".join(f"WHEN lower({trimmed(text)}) IN {words} THEN {value}" for value, words in BOOLEANS.items())
        return "", f"CASE {cases} END"
    return "", plain_number(text, declared, point)


def _rest(column: Column, text: str, shape: Shape) -> str:
    if column.declared == "text":
        return "NULL::VARCHAR"
    text = rest = trimmed(f"{text}::VARCHAR")
    if is_number(column.declared) and column.cell.typed != "false":
        rest = f"if({column.cell.typed}, {as_scientific(text)}, {text})"
    return f"CASE WHEN {column.value} IS NULL THEN CASE WHEN {_none_of(text, ['', *MISSING, *shape.null])} THEN {rest} END END"
