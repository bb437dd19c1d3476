"""Infer a source's read settings and column types from a file, for `replay init --from`."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from replay_pipeline import duck
from replay_pipeline.intake.reading import dates, numbers
from replay_pipeline.intake.reading.columnar import INSTANTS
from replay_pipeline.intake.reading.decoding import empty_file, open_text
from replay_pipeline.intake.reading.delimited import even_rows
from replay_pipeline.intake.reading.headers import HeaderMatcher
from replay_pipeline.intake.reading.incoming_view import ReadRequest
from replay_pipeline.intake.reading.json import json_cells
from replay_pipeline.intake.reading.raw import (
    RawTable,
    ReadError,
    Scratch,
    excerpt,
    first_accepted,
    matches,
    none_of,
    trimmed,
)
from replay_pipeline.intake.reading.reader import file_cells, raising_input_errors, read_cells
from replay_pipeline.intake.reading.reshaping import guarded, reshaped
from replay_pipeline.intake.reading.staging import MISSING
from replay_pipeline.intake.reading.unpacking import JSON_SUFFIXES, WORKBOOK_SUFFIXES, unpack
from replay_pipeline.intake.reading.workbook import sheets
from replay_pipeline.project.columns import decimal_digits, exact_key, header_key, is_reserved
from replay_pipeline.project.sources import ReadSettings

_UTC = ZoneInfo("UTC")
_NUMBER = f"{numbers.number_pattern('.')}|{numbers.number_pattern(',')}"
_PADDED_OR_PHONE = r"-?0\d.*|\+\d+|-?\d{19,}"
_SURELY_EXACT = r"0|-?[1-9]\d{0,14}|-?\d{1,15}\.\d{1,30}"
# The first that all of a column's values match is tried first. Text is what remains.
_CANDIDATES = {
    "boolean": "(?i:true|false|yes|no)|t|f",
    "integer": r"-?\d+",
    "float": _NUMBER,
    "date": r"[^:]*",
    "timestamp": ".*",
}
_TIME_NAME = re.compile(r"(^|_)(at|ts|time|timestamp|epoch|date)(_(ms|us|ns))?$")
_COLUMNS_AT_ONCE = 64
_STORED_TYPES = {"BOOLEAN": "boolean", "DATE": "date", "DOUBLE": "float", "FLOAT": "float", "VARCHAR": "text"}


@dataclass(frozen=True)
class InferredSettings:
    proposal: dict[str, Any]  # settings with which `ReadSettings(**proposal)` reads the file; only the needed ones
    warnings: list[str]  # what the proposal leaves out, or reads as text
    headers: dict[str, str]  # of each column
    rivals: dict[str, list[Any]]  # where the file has several readings, the values that a setting may have


@dataclass(frozen=True)
class OpenTable:
    """A file's columns before any is declared, and the settings that found them."""

    scratch: Scratch
    cells: RawTable
    names: dict[str, str]
    settings: dict[str, Any]
    warnings: list[str]
    rivals: dict[str, list[Any]]

    def strings(self) -> list[tuple[str, ...]]:
        """The paths of the values that JSON or Parquet stores as strings."""
        stored = zip(self.cells.headers, self.cells.stored_types, strict=False)
        return [*self.cells.strings(), *((header,) for header, found in stored if _stored_type(found) == "text")]

    def texts(self, limit: int) -> list[list[str | None]]:
        """The first rows."""
        values = (
            f"nullif(trim({self.cells.cell(index, 'text').value}), '')" for index in range(len(self.cells.headers))
        )
        return [
            row
            for (row,) in duck.rows(
                self.scratch.db, f"SELECT [{', '.join(values)}] FROM {self.cells.relation} LIMIT {limit}"
            )
        ]


@contextmanager
def open_table(file: Path, given: Mapping[str, Any], shown: str) -> Iterator[OpenTable]:
    """`given` are settings to read it with, such as `encoding` and `query`."""
    warnings: list[str] = []
    rivals: dict[str, list[Any]] = {}
    settings = {name: value for name, value in given.items() if name != "query"}
    with duck.shared() as db, Scratch(db) as scratch, raising_input_errors(str(file)):
        plain, suffix = unpack(scratch, file, shown, settings.get("encoding", "utf-8"))
        headers = _headers(scratch, plain, suffix, settings, rivals)
        if query := given.get("query"):
            own = ReadSettings(columns=dict.fromkeys(column_names(headers, []).values(), "text"), **settings)
            request = ReadRequest(own, _UTC, query=guarded(db, query, "the query"), path=shown)
            cells = _first_readable(db, reshaped(scratch, file_cells(scratch, plain, suffix, request), request))
            headers = cells.headers
        if not (names := column_names(headers, warnings)):
            raise ReadError("", "it has no named columns.", "Give it a header.")
        # A header matches with or without spaces, and one keeps ${NAME} from being expanded.
        aliases = {
            name: [header.replace("${", "$ {")]
            for header, name in names.items()
            if header_key(name) != header_key(header)
        }
        settings |= {"headers": aliases} if aliases else {}
        if not query:
            as_text = ReadSettings(columns=dict.fromkeys(names.values(), "text"), **settings)
            cells = _first_readable(db, file_cells(scratch, plain, suffix, ReadRequest(as_text, _UTC)))
        yield OpenTable(scratch, cells, names, settings, warnings, rivals)


def infer_settings(
    file: Path, given: Mapping[str, Any] | None = None, shown: str | None = None, strings: Collection[str] = ()
) -> InferredSettings:
    """Propose settings for the file, and check them by reading it in UTC. A column that may hold codes stays text.

    `strings` are headers whose values the format stores as strings, which a query's result no longer tells.
    """
    given = given or {}
    with open_table(file, given, shown or file.name) as table:
        if "query" not in given:
            strings = {*strings, *(path[0] for path in table.strings() if not path[1:])}
        settings, warnings = table.settings, table.warnings
        as_text = ReadSettings(columns=dict.fromkeys(table.names.values(), "text"), **settings)
        types, doubtful = _types(table.scratch.db, table.cells, as_text, settings, strings)
        if given.get("query") and table.cells.has_typed_numbers:
            settings.setdefault("decimal_mark", ".")
        # A column that does not fit has its neighbours read again, so those are kept few.
        for start in range(0, len(doubtful), _COLUMNS_AT_ONCE):
            while columns := {
                name: types[name][0] for name in doubtful[start : start + _COLUMNS_AT_ONCE] if name in types
            }:
                own = {
                    name: {key: each for key, each in settings.get(name, {}).items() if key in columns}
                    for name in ("headers", "formats")
                }
                trial = ReadSettings.model_validate(settings | own | {"columns": columns, "keep_totals": True})
                try:
                    read_cells(table.scratch, [table.cells], ReadRequest(trial, _UTC))
                    break
                except ReadError as error:
                    if "decimal_mark" in (error.fixed_by or ()):
                        table.rivals["decimal_mark"] = [".", ","]
                    _relax(error, types, settings, warnings)
    if formats := settings.pop("formats", None):
        settings["formats"] = {
            name: each if isinstance(each, str) or each[1:] else each[0] for name, each in formats.items()
        }
    proposal = {"columns": {name: left[0] for name, left in types.items()}, **settings}
    headers = {name: header for header, name in table.names.items()}
    return InferredSettings(proposal, warnings, headers, table.rivals)


def _first_readable(db: duck.Connection, attempts: Iterable[RawTable]) -> RawTable:
    def scanned(cells: RawTable) -> RawTable:
        duck.rows(db, f"SELECT count(*) FROM {cells.relation}")
        return cells

    return first_accepted(attempts, scanned)


def _relax(error: ReadError, types: dict[str, list[str]], settings: dict[str, Any], warnings: list[str]) -> None:
    """Change the proposal to get past an error: apply its settings, try the column's next type, or drop the column."""
    name = error.column
    if error.fixed_by:
        formats = settings.get("formats", {}) | error.fixed_by.get("formats", {})
        settings |= error.fixed_by | ({"formats": formats} if formats else {})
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


def _headers(
    scratch: Scratch, file: Path, suffix: str, settings: dict[str, Any], rivals: dict[str, list[Any]]
) -> Sequence[str]:
    def any_columns() -> ReadSettings:
        return ReadSettings(columns={"any": "text"}, **{name: settings[name] for name in settings.keys() - {"formats"}})

    if suffix == ".parquet":
        return next(iter(file_cells(scratch, file, suffix, ReadRequest(any_columns(), _UTC)))).headers
    if suffix in JSON_SUFFIXES:
        try:
            headers = json_cells(scratch, file, suffix, any_columns(), None).headers
        except ReadError as error:
            if not error.fixed_by:
                raise
            settings |= error.fixed_by
            with open_text(file, any_columns().encoding, newline=None) as text:
                rivals["records"] = _arrays(json.load(text))
            headers = json_cells(scratch, file, suffix, any_columns(), None).headers
        return _distinct(headers)
    if suffix in WORKBOOK_SUFFIXES:
        found = sorted(sheets(file, suffix, settings.get("sheet")), key=lambda sheet: -len(sheet.rows))
        if len(found) > 1:
            settings["sheet"] = found[0].name
            rivals["sheet"] = [sheet.name for sheet in found]
        rows = found[0].top() if found else []
    else:
        rows = [[cell.strip() for cell in row.cells] for row in even_rows(file, suffix, any_columns())]
    header = _first_full_row(rows)
    return header if settings.get("header", True) else [f"column_{number}" for number in range(1, len(header) + 1)]


def _arrays(document: dict[str, Any], prefix: str = "") -> list[str]:
    """The paths of a document's arrays of objects.

    >>> _arrays({"data": {"open": [{}], "tags": [1]}, "closed": [{}]})
    ['data.open', 'closed']
    """
    paths = []
    for key, value in document.items():
        if isinstance(value, dict):
            paths += _arrays(value, f"{prefix}{key}.")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            paths.append(prefix + key)
    return paths


def _distinct(keys: Sequence[str]) -> list[str]:
    """The case of a JSON key may vary from record to record."""
    first: dict[str, str] = {}
    return [key for key in keys if first.setdefault(exact_key(key), key) == key]


def _first_full_row(rows: list[list[str]]) -> list[str]:
    """Titles fill fewer cells than the table's rows do."""
    if not rows:
        raise empty_file()
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(filled)[len(filled) * 3 // 4]
    return next(row for row, count in zip(rows, filled, strict=True) if count >= usual - (usual + 1) // 4)


def column_names(headers: Sequence[str], warnings: list[str]) -> dict[str, str]:
    r"""Each header is its column's name, unless no column can have that name.

    >>> column_names(["Größe (cm)", "日付", "_id", "_file", "two\nlines", ""], [])
    {'Größe (cm)': 'Größe (cm)', '日付': '日付', '_id': '_id', '_file': 'file', 'two\nlines': 'two lines'}
    """
    exact = Counter(map(exact_key, headers))
    names: dict[str, str] = {}
    for position, header in enumerate(headers, 1):
        if header_key(header) and exact[exact_key(header)] > 1:
            warnings.append(f"The header {excerpt(header)} is left out: it cannot be told from another.")
        elif header_key(header):
            name = re.sub(r"[\x00-\x1f\x7f]+", " ", header).replace("${", "$ {").strip() or f"column_{position}"
            name = name[1:] if is_reserved(name) else name
            while exact_key(name) != exact_key(header) and exact_key(name) in exact:
                name += f"_{position}"
            names[header] = name
    return names


def _types(
    db: duck.Connection, cells: RawTable, as_text: ReadSettings, settings: dict[str, Any], strings: Collection[str]
) -> tuple[dict[str, list[str]], list[str]]:
    """For each column, the types to try, in order, and the columns whose first type may yet fail.

    All columns are stacked into one, since planning tests for each would take longer than running them.
    """
    positions = HeaderMatcher(as_text).positions(cells.headers, as_text.columns, cells.header_place)
    raw = {name: cells.cell(position, "text") for name, position in positions.items()}
    stored = {
        name: _stored_type(cells.stored_types[at]) if cells.stored_types else "text" for name, at in positions.items()
    }
    texts = [
        name for name in positions if stored[name] == "text" or (stored[name] == "integer" and _is_named_as_time(name))
    ]
    # A stored string is no number, boolean or missing value, whatever it looks like. It may be a time.
    stored_strings = [place for place, name in enumerate(texts) if cells.headers[positions[name]] in strings]
    is_time, is_plain = (
        f"regexp_matches(cell, {duck.text(dates.DATE_PATTERN)})",
        f"NOT {matches('cell', _PADDED_OR_PHONE)}",
    )
    guards = {"integer": is_plain, "float": is_plain, "date": is_time, "timestamp": is_time}
    tests = [
        f"bool_and({matches('cell', pattern)} AND {guards.get(kind, True)})" for kind, pattern in _CANDIDATES.items()
    ]
    stacked = (
        f"SELECT unnest(range({len(texts)})) AS place, "
        f"unnest([{', '.join(raw[name].value for name in texts)}]::VARCHAR[]) AS cell"
    )
    query = f"""
        SELECT place, min(cell), max(cell), bool_and({matches("cell", _SURELY_EXACT)}), {", ".join(tests)}
        FROM (SELECT place, {trimmed("cell")} AS cell FROM (SELECT DISTINCT * FROM ({stacked} FROM {cells.relation})))
        WHERE {none_of("cell", ["", *MISSING])} OR (cell IS NOT NULL AND place IN {stored_strings})
        GROUP BY place
    """
    types = {name: list(dict.fromkeys([stored[name], "text"])) for name in positions}
    sure = {name for name in positions if not raw[name].unfit and stored[name] == "text"}
    for place, lowest, highest, is_exact, *passed in sorted(duck.rows(db, query)):
        name = texts[place]
        fitting = [kind for kind, fits in zip(_CANDIDATES, passed, strict=True) if fits]
        if lowest == highest and lowest in ("t", "f"):  # one letter alone is no evidence
            fitting.remove("boolean")
        if place in stored_strings:
            fitting = [kind for kind in fitting if kind in ("date", "timestamp")]
        units = (
            {dates.epoch_unit(lowest), dates.epoch_unit(highest)} if passed[1] and _is_named_as_time(name) else {None}
        )
        if len(units) == 1 and None not in units:
            settings.setdefault("formats", {})[name] = units.pop()
            fitting.insert(0, "timestamp")
        types[name] = list(dict.fromkeys([*fitting, *types[name]]))
        if fitting and not (is_exact and cells.point_is_usual and fitting[0] in ("integer", "float")):
            sure.discard(name)
    return types, [name for name in positions if name not in sure]


def in_words(name: str) -> str:
    """
    >>> in_words("updatedAt"), in_words("_Order ID")
    ('updated_at', 'order_id')
    """
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)).strip("_").casefold()


def _is_named_as_time(name: str) -> bool:
    return bool(_TIME_NAME.search(in_words(name)))


def _stored_type(found: str) -> str:
    if decimal_digits(found.lower()):
        return found.lower()
    if re.fullmatch(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?", found):
        return "integer"
    if found.startswith("TIMESTAMP"):
        return "timestamp" if found in INSTANTS else "timestamp_ntz"
    return _STORED_TYPES.get(found, "text")
