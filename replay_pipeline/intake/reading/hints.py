"""For a file that was refused because of its shape, the `query` that would read it."""

import re
from collections.abc import Sequence

from replay_pipeline.intake.reading import queries
from replay_pipeline.intake.reading.headers import HeaderMatcher
from replay_pipeline.intake.reading.raw import RawTable, ReadError
from replay_pipeline.project.columns import header_key, is_number
from replay_pipeline.project.sources import ReadSettings


def query_hint(error: ReadError, cells: RawTable, settings: ReadSettings, path: str) -> str | None:
    if not settings.header:
        return None
    if error.missing:
        return _for_missing(error.missing, cells, settings, path)
    if not error.cell:
        return None
    (record, text), declared = error.cell, settings.columns[error.column]
    header = header_of(error.column, cells.headers, settings)
    if declared == "boolean":
        marked = "IS NOT NULL" if re.search(r"\d", text) else "IN ('D', 'd', 'DELETE', 'delete')"
        if marked == "IS NOT NULL" or text.upper() in ("C", "I", "U", "D", "R", "INSERT", "UPDATE", "DELETE"):
            return advice("it marks deleted rows", queries.replacing({header: f"{queries.name(header)} {marked}"}))
    is_bad_number = re.search(r"^#|\d{2}|\d[.,]\d|^\d|^[+-]?(nan|inf(inity)?)$", text, re.IGNORECASE)
    if record == 1 and cells.padded and re.search("[A-Za-z%°€$]", text) and not is_bad_number:
        return advice("this row holds units", queries.WITHOUT_UNITS)
    return None


def advice(condition: str, query: str) -> str:
    return f"If {condition}, add:\n{queries.as_setting(query)}"


def header_of(column: str, headers: Sequence[str], settings: ReadSettings) -> str:
    owners = HeaderMatcher(settings).owners(headers)
    return headers[owners.index(column)] if column in owners else column


def _for_missing(missing: Sequence[str], cells: RawTable, settings: ReadSettings, path: str) -> str | None:
    paths = cells.nested()
    if (events := queries.ChangeEvents(paths)) and (values := _from_events(events, cells, settings)):
        return advice("these are change events", events.checked_rows(values))
    labels = re.findall("([^/=]+)=[^/]*/", path)
    found = {header_key(label): queries.from_path(label) for label in labels}
    for each in sorted(paths, key=len, reverse=True):
        found |= dict.fromkeys((header_key("".join(each)), header_key(each[-1])), queries.nested(each))
    if all(header_key(column) in found for column in missing):
        where = "nested" if paths else "in the folder's name"
        return advice(f"it is {where}", queries.select({each: found[header_key(each)] for each in missing}, star=True))
    owners = HeaderMatcher(settings).owners(cells.headers)
    kept = [
        header for header, owner in zip(cells.headers, owners, strict=True) if owner or not re.search(r"\d", header)
    ]
    if len(missing) == 2 and any(owners) and len(kept) < len(owners):
        label, value = sorted(missing, key=lambda column: is_number(settings.columns[column]))
        return advice(f"it has a column for each {label}", queries.unpivot([*filter(None, kept)], label, value))
    if len(missing) == 1 and path.count("/") > 1:
        return advice("it is the folder's name", queries.select({missing[0]: "split_part($path, '/', -2)"}, star=True))
    return None


def _from_events(events: queries.ChangeEvents, cells: RawTable, settings: ReadSettings) -> dict[str, str] | None:
    """A declared column that is not in the row is taken by its type: the deletion or the time."""
    known = {header_key(field): value for field, value in events.source.items()}
    known |= {header_key(header): queries.nested(("event", header)) for header in cells.headers}
    known |= {header_key(field): value for field, value in events.values.items()}
    if settings.columns.get("ts_ms") == "timestamp":
        known[header_key("ts_ms")] = events.time
    spare = {"boolean": events.deleted, "timestamp": events.time}
    values = {
        column: known.get(header_key(column)) or spare.pop(declared, None) or ""
        for column, declared in settings.columns.items()
    }
    return values if all(values.values()) else None
