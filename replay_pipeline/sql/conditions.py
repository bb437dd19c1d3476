"""A user's COLUMN=VALUE, as SQL."""

import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation

from replay_pipeline import duck
from replay_pipeline.errors import UsageError, suggest
from replay_pipeline.timeline.versions import INSTANT

_TYPE_NAMES = {"BIGINT": "integer", "DOUBLE": "float", INSTANT: "timestamp", "TIMESTAMP": "timestamp_ntz"}
_EXACT = re.compile(r"\w*INT|U?INTEGER|DECIMAL\(.*\)")


def equals(db: duck.Connection, columns: Mapping[str, str], column: str, value: object) -> str:
    if column not in columns:
        raise UsageError(f"There is no column {column!r}.", suggest(column, columns))
    if value in (None, ""):
        return f"{duck.name(column)} IS NULL"
    kind, text = columns[column], str(value)
    literal = f"TRY_CAST({duck.text(text)} AS {kind})"
    (held,) = duck.row(db, f"SELECT {literal}::VARCHAR")
    if held is None:
        raise UsageError(f"{value!r} is not a value of {column}, which is {_TYPE_NAMES.get(kind, kind.lower())}.")
    if kind == INSTANT and re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return f"{duck.name(column)}::DATE = DATE '{text}'"
    # A cast to a number rounds, and 1.5 must not find the rows with 2.
    with suppress(InvalidOperation):
        if _EXACT.fullmatch(kind) and Decimal(text) != Decimal(held):
            return "false"
    return f"{duck.name(column)} = {literal}"
