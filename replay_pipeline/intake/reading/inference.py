"""Infer a source's read settings and column types from a file, for `replay init --from`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from replay_pipeline import duck
from replay_pipeline.intake.reading import dates, numbers
from replay_pipeline.intake.reading.columnar import parquet_cells
from replay_pipeline.intake.reading.decoding import empty_file, unpack
from replay_pipeline.intake.reading.delimited import top_rows
from replay_pipeline.intake.reading.headers import HeaderMatcher
from replay_pipeline.intake.reading.incoming_view import ReadRequest
from replay_pipeline.intake.reading.json import json_cells
from replay_pipeline.intake.reading.raw import RawTable, ReadError, Scratch, excerpt, matches, none_of, trimmed
from replay_pipeline.intake.reading.reader import (
    JSON_SUFFIXES,
    file_cells,
    first_accepted,
    raising_input_errors,
    read_cells,
)
from replay_pipeline.intake.reading.staging import MISSING
from replay_pipeline.intake.reading.workbook import sheets
from replay_pipeline.project.columns import decimal_digits, header_key
from replay_pipeline.project.settings import ReadSettings

_UTC = ZoneInfo("UTC")
_NUMBER = f"{numbers.number_pattern('.')}|{numbers.number_pattern(',')}"
_PADDED_OR_PHONE = r"-?0\d.*|\+\d+|-?\d{19,}"
# The first that all of a column's values match is tried first. Text is what remains.
_CANDIDATES = {
    "boolean": "(?i)true|false|yes|no",
    "integer": r"-?\d+",
    "float": _NUMBER,
    "date": r"[^:]*",
    "timestamp": ".*",
}
_STORED_TYPES = {"BOOLEAN": "boolean", "DATE": "date", "DOUBLE": "float", "FLOAT": "float", "VARCHAR": "text"}


@dataclass(frozen=True)
class InferredSettings:
    proposal: dict[str, Any]  # settings with which `ReadSettings(**proposal)` reads the file; only the needed ones
    warnings: list[str]  # where the proposal chose one of two readings, or left something out


def infer_settings(file: Path, encoding: str = "utf-8") -> InferredSettings:
    """Propose settings for the file, and check them by reading it in UTC. A column that may hold codes stays text."""
    warnings: list[str] = []
    settings: dict[str, Any] = {} if encoding == "utf-8" else {"encoding": encoding}
    with duck.connect() as db, Scratch(db) as scratch, raising_input_errors(str(file)):
        plain, suffix = unpack(scratch, file, file.name)
        names = _names(_headers(scratch, plain, suffix, settings, warnings), warnings)
        if not names:
            raise ReadError("", "it has no named columns.", "Give it a header.")
        aliases = {name: [header] for header, name in names.items() if header_key(name) != header_key(header)}
        settings |= {"headers": aliases} if aliases else {}
        as_text = ReadSettings(columns=dict.fromkeys(names.values(), "text"), **settings)
        cells, types = first_accepted(
            file_cells(scratch, plain, suffix, as_text, _UTC), lambda cells: (cells, _types(db, cells, as_text))
        )
        while True:
            proposal = {"columns": {name: left[0] for name, left in types.items()}, **settings}
            try:
                read_cells(scratch, [cells], ReadRequest(ReadSettings(**proposal), _UTC))
                return InferredSettings(proposal, warnings)
            except ReadError as error:
                _relax(error, types, settings, warnings)


def _relax(error: ReadError, types: dict[str, list[str]], settings: dict[str, Any], warnings: list[str]) -> None:
    """Change the proposal to get past an error: apply its settings, try the column's next type, or drop the column."""
    name = error.column
    if error.fixed_by:
        settings |= error.fixed_by
        warnings.append(f"{error.problem} One reading is proposed; check {' and '.join(error.fixed_by)}.")
        return
    if not name or sum(map(len, types.values())) == 1:
        raise error
    del types[name][0]
    settings.get("formats", {}).pop(name, None)
    if not types[name]:
        del types[name]
        settings.get("headers", {}).pop(name, None)
        warnings.append(f"The column {name!r} is left out: {error.problem}")
    elif types[name] == ["text"]:
        warnings.append(f"The column {name!r} is proposed as text: {error.problem}")


def _headers(scratch: Scratch, file: Path, suffix: str, settings: dict[str, Any], warnings: list[str]) -> Sequence[str]:
    encoding = settings.get("encoding", "utf-8")
    if suffix == ".parquet":
        return parquet_cells(scratch, file, _UTC).headers
    if suffix in JSON_SUFFIXES:
        return json_cells(scratch, file, suffix, encoding, None).headers
    if suffix == ".xlsx":
        found = sorted(sheets(file, None), key=lambda sheet: -len(sheet.rows))
        if len(found) > 1:
            settings["sheet"] = found[0].name
            warnings.append(f"The workbook has {len(found)} sheets. The longest is proposed; check sheet.")
        return _first_full_row(found[0].top() if found else [])
    readings: dict[str, list[list[str]]] = {}
    for rows in top_rows(file, suffix, encoding, None):
        for row in rows:
            readings.setdefault(row.separator, []).append([cell.strip() for cell in row.cells])
    return _first_full_row(max(readings.values(), key=_evenness, default=[]))


def _evenness(rows: list[list[str]]) -> tuple[int, int]:
    """The right separator gives the most rows of one width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _first_full_row(rows: list[list[str]]) -> list[str]:
    """Titles fill fewer cells than the table's rows do."""
    if not rows:
        raise empty_file()
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(filled)[len(filled) * 3 // 4]
    return next(row for row, count in zip(rows, filled, strict=True) if count >= usual - (usual + 1) // 4)


def _names(headers: Sequence[str], warnings: list[str]) -> dict[str, str]:
    """
    >>> _names(["eventId", "Größe (cm)", "%", ""], [])
    {'eventId': 'event_id', 'Größe (cm)': 'grosse_cm', '%': 'column_3'}
    """
    keys = Counter(map(header_key, headers))
    names: dict[str, str] = {}
    for position, header in enumerate(headers, 1):
        key = header_key(header)
        if key and keys[key] > 1:
            warnings.append(f"The header {excerpt(header)} is left out: it cannot be told from another.")
        elif key:
            words = unicodedata.normalize("NFKD", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", header).casefold())
            name = re.sub(r"[^a-z0-9]+", "_", words.encode("ascii", "ignore").decode()).strip("_")
            name = f"column_{name or position}" if not name[:1].isalpha() else name
            while header_key(name) != key and header_key(name) in {*keys, *map(header_key, names.values())}:
                name += f"_{position}"
            names[header] = name
    return names


def _types(db: duck.Connection, cells: RawTable, as_text: ReadSettings) -> dict[str, list[str]]:
    """For each column, the types to try, in order."""
    types, tests = {}, {}
    for name, position in HeaderMatcher(as_text).positions(cells.headers, as_text.columns, cells.header_place).items():
        if cells.stored_types and (stored := _stored_type(cells.stored_types[position])) != "text":
            types[name] = [stored, "text"]
            continue
        types[name] = ["text"]
        text = trimmed(cells.cell(position, "text").value)
        present = f"FILTER ({none_of(text, ['', *MISSING])})"
        is_time = f"regexp_matches({text}, {duck.text(dates.DATE_PATTERN)})"
        guards = {"integer": f"NOT {matches(text, _PADDED_OR_PHONE)}", "date": is_time, "timestamp": is_time}
        guards["float"] = guards["integer"]
        for declared, pattern in _CANDIDATES.items():
            if not cells.stored_types or declared in ("date", "timestamp"):
                tests[name, declared] = f"bool_and({matches(text, pattern)} AND {guards.get(declared, True)}) {present}"
    _, *passed = duck.row(db, f"SELECT {', '.join(['count(*)', *tests.values()])} FROM {cells.relation}")
    for (name, declared), fits in zip(tests, passed, strict=True):
        if fits:
            types[name].insert(-1, declared)
    return types


def _stored_type(found: str) -> str:
    if decimal_digits(found.lower()):
        return found.lower()
    if re.fullmatch(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?", found):
        return "integer"
    return "timestamp" if found.startswith("TIMESTAMP") else _STORED_TYPES.get(found, "text")
