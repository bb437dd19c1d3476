"""Workbooks. A library parses the cells; sheet_xml.py and other_workbooks.py add what it leaves out."""

import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import ParseError

from replay_pipeline.errors import suggest
from replay_pipeline.intake.reading import limits
from replay_pipeline.intake.reading.decoding import empty_file
from replay_pipeline.intake.reading.delimited import Dialect, write_csv
from replay_pipeline.intake.reading.headers import HeaderMatcher, by_position, check_width, first_filled
from replay_pipeline.intake.reading.other_workbooks import LegacyWorkbook, open_document_notes
from replay_pipeline.intake.reading.raw import (
    IN_SETTINGS,
    RawColumn,
    RawTable,
    ReadError,
    Scratch,
    TextScan,
    excerpt,
    matches,
    none_of,
    trimmed,
)
from replay_pipeline.intake.reading.sheet_xml import SheetNotes, Workbook
from replay_pipeline.intake.reading.written_numbers import FRACTION
from replay_pipeline.project.sources import ReadSettings

# On its way to DuckDB, each cell's text follows one letter that says what the cell was.
_TEXT, _TYPED, _NUMBER, _ROUNDED, _ERROR, _UNCOMPUTED = "stnref"
_DIGITS = 15
_TOO_LARGE = 10**_DIGITS
_TOO_LONG = "a number too long for a spreadsheet to keep its digits (save it as text)"
_NO_RESULT = "a formula that was saved without its result (open the workbook and save it again)"
_Read = Callable[[str], tuple[Sequence[Sequence[object]], SheetNotes]]


@dataclass(frozen=True)
class Sheet:
    name: str
    rows: list[tuple[int, list[str]]]  # those that are not empty: the row's number, and its lettered cells
    merged: Sequence[tuple[range, range]] = ()

    def top(self) -> list[list[str]]:
        return [[cell[1:].strip() for cell in cells] for _, cells in islice(self.rows, limits.TITLE_LINES + 1)]

    def data(self, first: int) -> list[tuple[int, list[str]]]:
        """The rows from an index on. Among them, a merged cell has its value in each cell that it covers."""
        rows = self.rows[first:]
        by_number = dict(rows)
        for numbers, columns in self.merged:
            if len(origin := by_number.get(numbers[0], [])) > columns[0]:
                for cells in filter(None, map(by_number.get, range(numbers[0], min(numbers.stop, rows[-1][0] + 1)))):
                    cells += [_TEXT] * (columns.stop - len(cells))
                    cells[columns[0] : columns.stop] = [origin[columns[0]]] * len(columns)
        return rows


def sheets(file: Path, suffix: str, only: str | None) -> Iterator[Sheet]:
    """The worksheets that hold anything."""
    with _parsing(), _opened(file, suffix) as (names, read):
        if only is not None and only not in names:
            raise ReadError("", f"there is no sheet {only!r}.", f"Correct sheet {IN_SETTINGS}. {suggest(only, names)}")
        for name in names if only is None else [only]:
            grid, notes = read(name)
            if rows := _lettered(grid, notes):
                yield Sheet(name, rows, notes.merged)


@contextmanager
def _opened(file: Path, suffix: str) -> Iterator[tuple[Collection[str], _Read]]:
    if suffix == ".xls" and not zipfile.is_zipfile(file):
        legacy = LegacyWorkbook(file)
        yield legacy.sheets, legacy.read
        return
    from python_calamine import CalamineWorkbook

    with zipfile.ZipFile(file) as archive, file.open("rb") as raw:
        notes: Callable[[str], SheetNotes]
        if suffix == ".ods":
            names: Collection[str] = (found := open_document_notes(archive))
            notes = found.__getitem__
        else:
            names, notes = (workbook := Workbook(archive)).sheets, workbook.notes
        parsed = CalamineWorkbook.from_filelike(raw)

        def read(name: str) -> tuple[Sequence[Sequence[object]], SheetNotes]:
            own = notes(name)  # first, since it refuses a sheet that is too large to lay out
            return parsed.get_sheet_by_name(name).to_python(skip_empty_area=False), own

        yield names, read


@contextmanager
def _parsing() -> Iterator[None]:
    from python_calamine import CalamineError

    damage = (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        ParseError,
        LookupError,
        ValueError,
        EOFError,
        RuntimeError,
    )
    try:
        yield
    except BaseException as error:
        if not isinstance(error, (*damage, OverflowError)) and type(error).__name__ != "PanicException":
            raise
        remedy = "Open it and save it as .xlsx again, without a password."
        raise ReadError("", f"it cannot be read as a workbook: {str(error)[:200]}.", remedy) from None


def _lettered(grid: Sequence[Sequence[object]], notes: SheetNotes) -> list[tuple[int, list[str]]]:
    rows = []
    for number in range(1, max([len(grid), *notes.faults]) + 1):
        values = grid[number - 1] if number <= len(grid) else []
        cells = list(map(_letter, values))
        for index in notes.timed.get(number, ()):
            if index < len(values) and type(values[index]) is date:
                cells[index] += " 00:00:00"
        for index, error in notes.faults.get(number, {}).items():
            cells += [_TEXT] * (index + 1 - len(cells))
            cells[index] = _ERROR + error if error else _UNCOMPUTED
        if any(cell.rstrip() != _TEXT for cell in cells):
            rows.append((number, cells))
    return rows


def _letter(value: object) -> str:
    if type(value) is float or type(value) is int:
        return f"{_ROUNDED}{value:.16e}" if abs(value) >= _TOO_LARGE else _NUMBER + repr(value).removesuffix(".0")
    if type(value) is str:
        return _TEXT + value
    return _TYPED + (str(value).lower() if type(value) is bool else str(value))


def workbook_cells(
    scratch: Scratch, file: Path, suffix: str, settings: ReadSettings, matcher: HeaderMatcher | None
) -> RawTable:
    found = sheets(file, suffix, settings.sheet)
    sheet, at = _choose(found, matcher) if matcher and settings.header else _the_only(list(found))
    return sheet_cells(scratch, sheet, at, settings, exactly=matcher is not None)


def sheet_cells(scratch: Scratch, sheet: Sheet, at: int, settings: ReadSettings, *, exactly: bool = False) -> RawTable:
    """`at` is the header's index. A sheet without a header must have the declared columns `exactly`, or any."""
    data = sheet.data(at + 1 if settings.header else 0)
    width = max(len(cells) for _, cells in sheet.rows)
    check_width(width, "")
    header_place = f"row {sheet.rows[at][0]}"
    if settings.header:
        headers = sheet.top()[at]
    else:
        filled = max(index for _, cells in data for index, cell in enumerate(cells, 1) if cell != _TEXT)
        headers = by_position(settings, filled, header_place, exactly=exactly)
    source = write_csv(scratch, (cells + [_TEXT] * (width - len(cells)) for _, cells in data))

    def text_of(index: int, declared: str) -> str:
        """A sheet has 15 digits. Those after them are noise from its arithmetic, which only a float keeps."""
        text = f"c{index}[2:]"
        rounded = f"CASE WHEN strlen(c{index}) > {_DIGITS} AND c{index}[1] = '{_NUMBER}'"
        return text if declared == "float" else f"{rounded} THEN printf('%.{_DIGITS}g', {text}::DOUBLE) ELSE {text} END"

    def cell(index: int, declared: str) -> RawColumn:
        letter, text = f"c{index}[1]", text_of(index, declared)
        missing = settings.null if declared == "text" else [*settings.null, "#N/A"]
        unfit = f"""CASE WHEN {letter} = '{_UNCOMPUTED}' THEN '{_NO_RESULT}'
            WHEN {letter} = '{_ERROR}' AND {none_of(text, missing)} THEN 'the error ' || {text}
            WHEN {letter} = '{_ROUNDED}' AND {declared != "float"} THEN '{_TOO_LONG}' END"""
        return RawColumn(text, typed=f"{letter} <> '{_TEXT}'", unfit=unfit)

    def for_query(index: int) -> str:
        letter, text = f"c{index}[1]", text_of(index, "text")
        return f"""CASE {letter} WHEN '{_UNCOMPUTED}' THEN error('a cell holds {_NO_RESULT}')
            WHEN '{_NUMBER}' THEN replace({text}, '.', '{settings.decimal_mark or "."}')
            ELSE nullif({trimmed(f"c{index}[2:]")}, '') END"""

    def unfit_result(column: str, declared: str) -> str | None:
        rounded = matches(column, r"-?\d\.\d{16}e\+\d+")
        return None if declared == "float" else f"CASE WHEN {rounded} THEN '{_TOO_LONG}' END"

    def fractions(typed: bool) -> set[str]:
        letter = _NUMBER if typed else _TEXT
        found = {cell[1:].strip() for _, cells in data for cell in cells if cell[0] == letter}
        return set(filter(re.compile(FRACTION).fullmatch, found))

    return RawTable(
        headers=headers + [""] * (width - len(headers)),
        relation=Dialect(width).scan([source]),
        text=TextScan(source, Dialect(width), Dialect(width).numbered),
        cell=cell,
        place=lambda record: f"row {data[record - 1][0]}",
        header_place=header_place,
        padded=True,
        is_for_people=True,
        point_is_usual=False,
        for_query=for_query,
        has_typed_numbers=True,
        fractions=fractions,
        unfit_result=unfit_result,
    )


def several_sheets(problem: str, names: Sequence[str]) -> ReadError:
    remedy = f'Name the one to read {IN_SETTINGS}: sheet = "{names[0]}".'
    return ReadError("", f"{problem}: {', '.join(map(excerpt, names))}.", remedy)


def _the_only(found: list[Sheet]) -> tuple[Sheet, int]:
    if not found:
        raise empty_file()
    if found[1:]:
        raise several_sheets("it has several sheets", [sheet.name for sheet in found])
    return found[0], first_filled(found[0].top()) or 0


def _choose(found: Iterator[Sheet], matcher: HeaderMatcher) -> tuple[Sheet, int]:
    """The sheet, and its header's index."""
    candidates = []
    for sheet in found:
        top = sheet.top()
        if (at := matcher.header_among(top)) is not None:
            candidates.append((sheet, at, top[at]))
    if not candidates:
        raise empty_file()
    fitting = [sheet.name for sheet, _, headers in candidates if matcher.fits(headers)]
    if len(fitting) > 1:
        raise several_sheets("several sheets have the declared columns", fitting)
    return max(candidates, key=lambda each: (matcher.fits(each[2]), len(matcher.found(each[2]))))[:2]
