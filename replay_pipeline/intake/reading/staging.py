"""The first pass over a file: cast every plain value, and keep the others as text for `fallback.py`."""

from dataclasses import dataclass
from itertools import compress
from typing import TypeVar

import duckdb

from replay_pipeline import duck
from replay_pipeline.intake.reading.columnar import INSTANTS
from replay_pipeline.intake.reading.dates import iso_kind, iso_value, native_time, shadows_iso
from replay_pipeline.intake.reading.numbers import HINTS_AT_COMMA, as_scientific, plain_number
from replay_pipeline.intake.reading.raw import RawColumn, RawTable, Scratch, none_of, trimmed
from replay_pipeline.project.columns import TIME_TYPES, is_number, sql_type
from replay_pipeline.project.sources import ReadSettings

T = TypeVar("T")
ROWS = "reading_rows"
RECORD = "(rowid + 1)"
_NOT_PLAIN = "not plain"
MISSING = ("NA", "N/A", "#N/A", "NULL", "n/a", "null")
BOOLEANS = {"true": ("true", "t", "yes", "y", "1"), "false": ("false", "f", "no", "n", "0")}


@dataclass(frozen=True)
class StagedColumn:
    """A declared column that the file has. In ROWS it goes by position, so that any name is safe, `rowid` too."""

    name: str
    declared: str
    position: int
    cell: RawColumn
    rounds_up: bool = False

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
        return self.declared in TIME_TYPES


@dataclass(frozen=True)
class StagedTable:
    rows: int
    unfinished: list[StagedColumn]  # those with cells left for the fallback parser
    filled: list[int]  # the positions of the columns that have values but no header


def stage(scratch: Scratch, cells: RawTable, columns: list[StagedColumn], settings: ReadSettings) -> StagedTable:
    """Fill ROWS. The first attempt assumes every value is plain, which is quicker, and stops at one that is not."""
    point = settings.decimal_mark == "." or (settings.decimal_mark is None and cells.point_is_usual)
    try:
        return _stage(scratch, cells, columns, settings, point, plain_only=True)
    except duckdb.InvalidInputException as error:
        if duck.reason(error) != _NOT_PLAIN:
            raise
    staged = _stage(scratch, cells, columns, settings, point, plain_only=False)
    numbers = [column for column in staged.unfinished if is_number(column.declared)]
    if point and settings.decimal_mark is None and numbers:
        hinted = " OR ".join(f"regexp_matches({column.rest}, '{HINTS_AT_COMMA}')" for column in numbers)
        if duck.rows(scratch.db, f"FROM {ROWS} WHERE {hinted} LIMIT 1"):  # 1.234 may not be plain after all
            return _stage(scratch, cells, columns, settings, point=False, plain_only=False)
    return staged


def _stage(
    scratch: Scratch,
    cells: RawTable,
    columns: list[StagedColumn],
    settings: ReadSettings,
    point: bool,
    plain_only: bool,
) -> StagedTable:
    nameless = [index for index, header in enumerate(cells.headers) if not header.strip()]
    kept = [f"trim({cells.cell(index, 'text').value}) <> '' AS filled{index}" for index in nameless]
    if cells.has_parts:
        kept.append("_part")
    texts, kinds = [], []
    for column in columns:
        cell = column.cell
        text = _without_nulls(cell, settings.null)
        if not text.isidentifier():
            texts.append(f"{text} AS cell{column.position}")
            text = f"cell{column.position}"
        kind, value = _plain(column, text, settings, cells, point)
        if kind:
            kinds.append(f"{kind} AS {column.kind}")
            kept.append(column.kind)
        if plain_only:
            kept.append(f"{_or_stop(column, text, value)} AS {column.value}")
        else:
            kept += [f"{value} AS {column.value}", f"{_rest(column, text, settings)} AS {column.rest}"]
            kept.append(f"{cell.unfit or 'NULL::VARCHAR'} AS {column.unfit}")
    source = cells.relation
    for layer in filter(None, (texts, kinds)):
        source = f"(SELECT *, {', '.join(layer)} FROM {source})"
    rows = scratch.create("TABLE", ROWS, f"SELECT {', '.join(kept)} FROM {source}")
    checked = [] if plain_only else columns
    return StagedTable(
        rows=rows,
        unfinished=_those_with(
            scratch, {column: f"coalesce({column.rest}, {column.unfit}) <> ''" for column in checked}
        ),
        filled=_those_with(scratch, {index: f"filled{index}" for index in nameless}),
    )


def _those_with(scratch: Scratch, conditions: dict[T, str]) -> list[T]:
    if not conditions:
        return []
    met = duck.row(scratch.db, f"SELECT {', '.join(f'bool_or({each})' for each in conditions.values())} FROM {ROWS}")
    return list(compress(conditions, met))


def _or_stop(column: StagedColumn, text: str, value: str) -> str:
    stop = f"error('{_NOT_PLAIN}')"
    if column.cell.type == "VARCHAR" and column.declared != "text":
        value = f"coalesce({value}, CASE WHEN {text} NOT IN ('', 'NA') THEN {stop} END)"
    elif column.is_time:
        value = f"coalesce({value}, CASE WHEN {text} IS NOT NULL THEN {stop} END)"
    return f"CASE WHEN ({column.cell.unfit}) IS NULL THEN {value} ELSE {stop} END" if column.cell.unfit else value


def _without_nulls(cell: RawColumn, nulls: list[str]) -> str:
    return f"CASE WHEN {none_of(f'({cell.value})::VARCHAR', nulls)} THEN {cell.value} END" if nulls else cell.value


def _plain(column: StagedColumn, text: str, settings: ReadSettings, cells: RawTable, point: bool) -> tuple[str, str]:
    """SQL for the kind of a time, and for the value if it is plain: unambiguous, and exact when cast."""
    cell, declared = column.cell, column.declared
    if declared == "text":
        text = trimmed(text) if cells.padded else text
        value = f"nullif({text}, '')" if cells.is_for_people else text
        return "", f"CASE WHEN {none_of(text, settings.null)} THEN {value} END" if settings.null else value
    if cell.type != "VARCHAR":
        if column.is_time:
            return native_time(text, cell.type, declared, cell.type in INSTANTS, column.rounds_up)
        return "", f"{text}::{sql_type(declared)}"
    if column.is_time:
        kind = iso_kind(text, declared)
        if shadows_iso(settings.formats.get(column.name, ())):
            kind = f"CASE WHEN {cell.typed} THEN {kind} END"
        return kind, iso_value(text, column.kind, declared, column.rounds_up)
    if declared == "boolean":
        cases = " ".join(f"WHEN lower({trimmed(text)}) IN {words} THEN {value}" for value, words in BOOLEANS.items())
        return "", f"CASE {cases} END"
    if point or cell.typed == "false":
        return "", plain_number(text, declared, point)
    return "", f"if({cell.typed}, {plain_number(text, declared, True)}, {plain_number(text, declared, False)})"


def _rest(column: StagedColumn, text: str, settings: ReadSettings) -> str:
    if column.declared == "text":
        return "NULL::VARCHAR"
    text = rest = trimmed(f"{text}::VARCHAR")
    if is_number(column.declared) and column.cell.typed != "false":
        rest = f"if({column.cell.typed}, {as_scientific(text)}, {text})"
    present = none_of(text, ["", *MISSING, *settings.null])
    return f"CASE WHEN {column.value} IS NULL THEN CASE WHEN {present} THEN {rest} END END"
