"""xlsx workbooks. Calamine parses the cells; sheet_xml.py adds what it leaves out."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import ParseError

from replay_pipeline.errors import suggest
from replay_pipeline.intake.reading import limits
from replay_pipeline.intake.reading.decoding import empty_file
from replay_pipeline.intake.reading.delimited import csv_scan, write_csv
from replay_pipeline.intake.reading.headers import HeaderMatcher, check_width
from replay_pipeline.intake.reading.raw import IN_SETTINGS, RawColumn, RawTable, ReadError, Scratch, excerpt, none_of
from replay_pipeline.intake.reading.sheet_xml import SheetNotes, Workbook
from replay_pipeline.project.settings import ReadSettings

# On its way to DuckDB, each cell's text follows one letter that says what the cell was.
_TEXT, _TYPED, _ROUNDED, _ERROR, _UNCOMPUTED = "stref"


@dataclass(frozen=True)
class Sheet:
    name: str
    rows: list[tuple[int, list[str]]]  # those that are not empty: the row's number, and its lettered cells

    def top(self) -> list[list[str]]:
        return [[cell[1:].strip() for cell in cells] for _, cells in islice(self.rows, limits.TITLE_LINES + 1)]


def sheets(file: Path, only: str | None) -> Iterator[Sheet]:
    """The worksheets that hold anything."""
    from python_calamine import CalamineWorkbook

    with _parsing(), zipfile.ZipFile(file) as archive, file.open("rb") as raw:
        workbook = Workbook(archive)
        if only is not None and only not in workbook.sheets:
            raise ReadError(
                "", f"there is no sheet {only!r}.", f"Correct sheet {IN_SETTINGS}. {suggest(only, workbook.sheets)}"
            )
        parsed = CalamineWorkbook.from_filelike(raw)
        for name in workbook.sheets if only is None else [only]:
            notes = workbook.notes(name)
            grid = parsed.get_sheet_by_name(name).to_python(skip_empty_area=False)
            if rows := _lettered(grid, notes):
                yield Sheet(name, rows)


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
        raise ReadError("", f"it cannot be read as an xlsx workbook: {str(error)[:200]}.", remedy) from None


def _lettered(grid: Sequence[Sequence[object]], notes: SheetNotes) -> list[tuple[int, list[str]]]:
    rows = []
    for number in range(1, max([len(grid), *notes.faults]) + 1):
        values = grid[number - 1] if number <= len(grid) else []
        cells = [_letter(value, (number, index) in notes.timed) for index, value in enumerate(values)]
        for index, error in notes.faults.get(number, {}).items():
            cells += [_TEXT] * (index + 1 - len(cells))
            cells[index] = _ERROR + error if error else _UNCOMPUTED
        if any(cell.rstrip() != _TEXT for cell in cells):
            rows.append((number, cells))
    return rows


def _letter(value: object, timed: bool) -> str:
    if isinstance(value, str):
        return _TEXT + value
    if isinstance(value, bool):
        return _TYPED + str(value).lower()
    if isinstance(value, int | float):
        if abs(value) >= 2**53:
            return f"{_ROUNDED}{float(value)!r}"
        return _TYPED + repr(value).removesuffix(".0")
    if timed and isinstance(value, date) and not isinstance(value, datetime):
        return f"{_TYPED}{value} 00:00:00"
    return f"{_TYPED}{value}"


def workbook_cells(scratch: Scratch, file: Path, settings: ReadSettings) -> RawTable:
    sheet, at = _choose(sheets(file, settings.sheet), HeaderMatcher(settings))
    data = sheet.rows[at + 1 :]
    width = max(len(cells) for _, cells in sheet.rows)
    check_width(width, "")
    headers = sheet.top()[at]
    source = write_csv(scratch, (cells + [_TEXT] * (width - len(cells)) for _, cells in data))

    def cell(index: int, declared: str) -> RawColumn:
        letter, text = f"c{index}[1]", f"c{index}[2:]"
        missing = settings.null + ["#N/A"] * (declared != "text")
        unfit = f"""CASE WHEN {letter} = '{_UNCOMPUTED}' THEN 'a formula that was saved without its result'
            WHEN {letter} = '{_ERROR}' AND {none_of(text, missing)} THEN 'the error ' || {text}
            WHEN {letter} = '{_ROUNDED}' AND {declared != "float"}
                THEN 'a number too long for a spreadsheet to keep its digits (save it as text)' END"""
        return RawColumn(text, typed=f"{letter} <> '{_TEXT}'", unfit=unfit)

    return RawTable(
        headers=headers + [""] * (width - len(headers)),
        relation=csv_scan(source, width),
        cell=cell,
        place=lambda record: f"row {data[record - 1][0]}",
        header_place=f"row {sheet.rows[at][0]}",
        padded=True,
        point_is_usual=False,
    )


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
        raise ReadError(
            "",
            f"several sheets have the declared columns: {', '.join(map(excerpt, fitting))}.",
            f'Name the one to read {IN_SETTINGS}: sheet = "{fitting[0]}".',
        )
    return max(candidates, key=lambda each: (matcher.fits(each[2]), len(matcher.found(each[2]))))[:2]
