"""Parse the cells that the first pass could not cast, such as `1.234,5` or `3 Jan 2026`.

Each distinct text is parsed once. If one cannot be, the file is refused at the first record that has it.
"""

import json
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TypeVar
from zoneinfo import ZoneInfo

import duckdb

from replay_pipeline import duck
from replay_pipeline.intake.reading import dates, numbers
from replay_pipeline.intake.reading.raw import IN_SETTINGS, RawTable, ReadError, Scratch, excerpt, not_together
from replay_pipeline.intake.reading.staging import RECORD, ROWS, StagedColumn, StagedTable
from replay_pipeline.intake.reading.totals import is_label
from replay_pipeline.project.columns import is_number
from replay_pipeline.project.sources import ReadSettings

T = TypeVar("T")
_Found = tuple[int, str] | None  # the first record with some kind of value, and that value
_PARTS = "reading_parts"
_VALUES = "reading_values"
_TWO_READINGS = "has two readings: its mark may set off decimals or thousands"
_MARK_REMEDY = f'Set decimal_mark = "." or decimal_mark = "," {IN_SETTINGS}.'


class FallbackParser:
    def __init__(
        self, scratch: Scratch, cells: RawTable, staged: StagedTable, settings: ReadSettings, zone: ZoneInfo
    ) -> None:
        self._zone = zone
        self._scratch = scratch
        self._db = scratch.db
        self._cells = cells
        self._staged = staged
        self._settings = settings

    def resolve(self, every: Sequence[StagedColumn]) -> None:
        columns = self._staged.unfinished
        for column in columns:
            self._refuse_unfit(column)
        hints = {
            column: numbers.find_mark_hints(self._db, self._by_part(column))
            for column in columns
            if is_number(column.declared)
        }
        if not self._settings.decimal_mark and any(each.mark == "," for own in hints.values() for each in own.values()):
            self._refuse_unclear([each for each in every if is_number(each.declared)])
        for column in columns:
            if column in hints:
                self._number(column, self._mark(column, hints))
            elif column.is_time:
                self._time(column)
            else:
                query = f"SELECT *, NULL::BOOLEAN AS value FROM {self._distinct(column)}"
                self._apply(
                    column, query, lambda _: ("is not a boolean", "Write true or false, t or f, yes or no, 1 or 0.")
                )

    def _distinct(self, column: StagedColumn) -> str:
        return f"""(SELECT {column.rest} AS cell, min({RECORD}) AS record
            FROM {ROWS} WHERE {column.rest} IS NOT NULL GROUP BY 1)"""

    def _by_part(self, column: StagedColumn) -> str:
        return f"""(SELECT {self._cells.part} AS part, {column.rest} AS cell, min({RECORD}) AS record
            FROM {ROWS} WHERE {column.rest} IS NOT NULL GROUP BY ALL)"""

    def _error(
        self, column: StagedColumn, found: tuple[int, str], problem: str, remedy: str, **fixed_by: object
    ) -> ReadError:
        cell = found[1].removesuffix("e0") if column.cell.typed != "false" else found[1]
        problem = f"{excerpt(cell)} in the column {column.name!r} {problem}."
        error = ReadError(self._cells.place(found[0]), problem, remedy, column.name, fixed_by or None)
        error.cell = found[0], cell
        return error

    def _refuse_unfit(self, column: StagedColumn) -> None:
        if column.cell.unfit:
            query = f"SELECT min(({RECORD}, {column.unfit})) FROM {ROWS} WHERE {column.unfit} IS NOT NULL"
            if found := duck.row(self._db, query)[0]:
                remedy = "Correct the file, or take the column out of the declared ones."
                problem = f"the column {column.name!r} holds {found[1]}."
                raise ReadError(self._cells.place(found[0]), problem, remedy, column.name)

    def _refuse_unclear(self, columns: Sequence[StagedColumn]) -> None:
        for column in columns:
            if cell := self._cells.unclear_with_commas(column.cell):
                problem = f"{excerpt(cell)} in the column {column.name!r} {_TWO_READINGS}."
                raise ReadError("the query's result", problem, _MARK_REMEDY, column.name, {"decimal_mark": ","})

    def _apply(self, column: StagedColumn, query: str, explain: Callable[[str], tuple[str, str]]) -> None:
        self._scratch.create("TABLE", _VALUES, query)
        if found := duck.row(self._db, f"SELECT min((record, cell)) FROM {_VALUES} WHERE value IS NULL")[0]:
            problem, remedy = explain(found[1])
            if not re.search(r"\d", found[1]) and len(found[1]) < 30 and not is_label(found[1]):
                remedy += f" If it means that the value is missing, add null = [{json.dumps(found[1])}] {IN_SETTINGS}."
            raise self._error(column, found, problem, remedy)
        kind = f", {column.kind} = kind" if column.is_time else ""
        duck.rows(self._db, f"UPDATE {ROWS} SET {column.value} = value{kind} FROM {_VALUES} WHERE {column.rest} = cell")

    def _mark(self, column: StagedColumn, hints: dict[StagedColumn, dict[int, numbers.MarkHints]]) -> str:
        by_file = ({each: own[part] for each, own in hints.items() if part in own} for part in hints[column])
        return _agreed({self._mark_in_file(column, each) for each in by_file}, self._settings.decimal_mark or ".")

    def _mark_in_file(self, column: StagedColumn, hints: dict[StagedColumn, numbers.MarkHints]) -> str:
        own = hints[column]
        in_file = {each.mark for each in hints.values() if each.mark}
        if mark := self._settings.decimal_mark or own.mark or (min(in_file) if len(in_file) == 1 else None):
            return mark
        if self._cells.point_is_usual and not in_file:
            doubt = None if column.declared == "integer" else own.open_comma
        else:
            doubt = min(filter(None, (own.open_point, own.open_comma)), default=None)
        if doubt:
            likelier = "." if self._cells.point_is_usual else ","
            raise self._error(column, doubt, _TWO_READINGS, _MARK_REMEDY, decimal_mark=likelier)
        return "."

    def _number(self, column: StagedColumn, mark: str) -> None:
        def explain(cell: str) -> tuple[str, str]:
            if re.fullmatch(numbers.number_pattern(mark), cell) or re.fullmatch(numbers.SCIENTIFIC, cell):
                remedy = "Correct the file, or declare a type that holds the value."
                if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell):
                    other = "," if mark == "." else "."
                    remedy += f' If its mark is a thousands separator, set decimal_mark = "{other}" {IN_SETTINGS}.'
                return f"cannot be held exactly as {column.declared}", remedy
            if any(re.fullmatch(numbers.number_pattern(each), cell) for each in ".,"):
                return f"is not a number where the decimal mark is {mark!r}", f"Use one mark throughout. {_MARK_REMEDY}"
            return "is not a number", "Correct the file, or declare the column as text."

        self._apply(column, numbers.parse_numbers(self._distinct(column), column.declared, mark), explain)

    def _time(self, column: StagedColumn) -> None:
        patterns = self._settings.formats.get(column.name, [])

        def explain(cell: str) -> tuple[str, str]:
            if (unit := dates.epoch_unit(cell)) and unit not in patterns:
                return "looks like a Unix time", f"Set {_formats(column, *patterns, unit)} {IN_SETTINGS}."
            if column.declared == "date" and (unit or re.search(r"\d:\d\d", cell)):
                return "is not a bare date", "Correct the file, or declare the column as timestamp."
            if column.declared == "timestamp_ntz" and re.search(r"(?i):\d\d.*(z|utc|gmt|[+-]\d\d(:?\d\d)?)$", cell):
                return "has a zone, which timestamp_ntz would lose", "Declare the column as timestamp."
            if not patterns and re.fullmatch(r"\d{5}(\.\d+)?(e0)?", cell):
                return "looks like a spreadsheet's day number", "Format the column as dates, and save the file again."
            if patterns:
                other = dates.pattern_for(cell, day_first=patterns[0].find("d") < patterns[0].find("m"))
                listed = _formats(
                    column, *patterns, other if "%y" in other.lower() and other not in patterns else "..."
                )
                return (
                    f"is not a {column.declared} of the form {' or '.join(map(repr, patterns))}",
                    f"Correct the file, or list its pattern too {IN_SETTINGS}: {listed}.",
                )
            return (
                f"is not a valid {column.declared} of the years 1 to 9999",
                f"Correct the file, or give its strptime pattern {IN_SETTINGS}: {_formats(column, '...')}.",
            )

        if not patterns:
            self._scratch.create("TABLE", _PARTS, dates.parts_of(self._distinct(column)))
            query = dates.parse_times(_PARTS, column.declared, self._day_first(column), column.rounds_up)
            self._apply(column, query, explain)
            return
        try:
            for pattern in patterns:
                self._check_pattern(pattern)
            query = dates.parse_times_by_patterns(self._distinct(column), column.declared, patterns, column.rounds_up)
            self._apply(column, query, explain)
        except duckdb.InvalidInputException as error:
            shown = " or ".join(map(repr, patterns))
            problem = f"the pattern {shown} for {column.name!r} cannot be used: {duck.reason(error)}."
            raise ReadError("", problem, f"Correct formats {IN_SETTINGS}.", column.name) from None

    def _check_pattern(self, pattern: str) -> None:
        if pattern not in dates.EPOCHS and not re.search("%-?[YyGcx]", pattern):
            raise duckdb.InvalidInputException("it has no year")
        named = re.search(r"(?<![%\w])(?!GMT)[A-Z]{1,3}T\b", re.sub("%.", " ", pattern))
        own = {datetime(2020, month, 1, tzinfo=self._zone).tzname() for month in (1, 7)}
        if named and named[0] not in own and not self._settings.timezone:
            problem = (
                f"it spells out the zone {named[0]}, and its times would be read in {self._zone.key}. Set timezone"
            )
            raise duckdb.InvalidInputException(problem)

    def _day_first(self, column: StagedColumn) -> bool:
        by_file = duck.rows(
            self._db,
            f"""SELECT min((record, cell)) FILTER (layout <> 'year first' AND a > 12 AND a <= 31 AND b <= 12),
                min((record, cell)) FILTER (layout <> 'year first' AND b > 12 AND b <= 31 AND a <= 12),
                min((record, cell)) FILTER (layout = 'either' AND a <> b AND a <= 12 AND b <= 12),
                min((record, cell)) FILTER (layout = 'short year')
            FROM (SELECT * EXCLUDE (record, part) FROM {_PARTS}) JOIN {self._by_part(column)} USING (cell)
            GROUP BY part""",
        )
        return _agreed({self._day_first_in_file(column, *each) for each in by_file if any(each)}, False)

    def _day_first_in_file(
        self, column: StagedColumn, day_first: _Found, month_first: _Found, either: _Found, short: _Found
    ) -> bool:
        if day_first and month_first:
            earlier, later = sorted((day_first, month_first))
            problem = f"has day and month in the other order than {excerpt(earlier[1])} above it"
            raise self._error(column, later, problem, "Write all of the column's dates in one order.")
        if doubt := short or (either if not day_first and not month_first else None):
            orders = [True] if day_first else [False] if month_first else [True, False]
            patterns = list(dict.fromkeys(dates.pattern_for(doubt[1], order) for order in orders))
            problem = "has a year of two digits" if short else "has two readings: day first and month first"
            remedy = f"Add {' or '.join(_formats(column, each) for each in patterns)} {IN_SETTINGS}."
            raise self._error(
                column, doubt, problem, remedy, formats=self._settings.formats | {column.name: patterns[:1]}
            )
        return bool(day_first)


def _agreed(readings: set[T], otherwise: T) -> T:
    """Each file's own values decide how it is read, so files can be read together only if they decide alike."""
    if len(readings) > 1:
        raise not_together()
    return readings.pop() if readings else otherwise


def _formats(column: StagedColumn, *patterns: str) -> str:
    key = column.name if re.fullmatch(r"[A-Za-z0-9_-]+", column.name) else json.dumps(column.name, ensure_ascii=False)
    return f"formats = {{ {key} = {json.dumps(patterns if patterns[1:] else patterns[0], ensure_ascii=False)} }}"
