"""One spelling for every value, as a SQL expression. None of them rests on how an engine prints a float or a time.

Each evidence folder has a copy of this file in its check.py, so it imports nothing but DuckDB.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, cast

from duckdb.sqltypes import DuckDBPyType

_INTEGERS = [sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")]
_NAN = 0x7FF8000000000000
_FLOAT = f"CASE WHEN isnan(@) THEN {_NAN} WHEN @ = 0 THEN 0 ELSE @::DOUBLE::BIT::BIGINT END"
_MICROSECONDS = "coalesce(epoch_us(@)::VARCHAR, @::VARCHAR)"
_INTERVAL = (
    "(year(@) * 12 + month(@)) || '/' || day(@) || '/' || ((hour(@) * 60 + minute(@)) * 60000000 + microsecond(@))"
)

# DuckDB's type id -> the logical type, and the spelling of the value @.
_SCALARS = {
    **dict.fromkeys(_INTEGERS, ("integer", "@")),
    "null": ("null", "NULL"),
    "boolean": ("boolean", "@::TINYINT"),
    "float": ("float", _FLOAT),
    "double": ("float", _FLOAT),
    "blob": ("bytes", "'x' || lower(hex(@))"),
    "date": ("date", "@ - DATE '1970-01-01'"),
    "time": ("time", "epoch_us(@)"),
    "timestamp": ("walltime", _MICROSECONDS),
    "timestamp_ns": ("walltime_ns", "coalesce(epoch_ns(@)::VARCHAR, @::VARCHAR)"),
    "timestamp with time zone": ("timestamp", _MICROSECONDS),
    "interval": ("interval", _INTERVAL),
}


def encode_row(columns: Mapping[str, DuckDBPyType]) -> tuple[list[Any], str]:
    """The logical schema of a row, and the expression that spells it."""
    return _fields({name: (quoted(name), kind) for name, kind in columns.items()}, 0)


def digest_from(schema: list[Any], rows: int, total: int) -> str:
    """`total` is the sum of the rows' hashes."""
    summary = json.dumps([schema, rows, f"{total % 2**128:032x}"], separators=(",", ":"))
    return f"v1:{hashlib.sha256(summary.encode()).hexdigest()}"


def quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def _fields(fields: Mapping[str, tuple[str, DuckDBPyType]], depth: int) -> tuple[list[Any], str]:
    encoded = {name: _encode(*fields[name], depth) for name in sorted(fields)}
    spellings = ", ',', ".join(parts for _, parts in encoded.values())
    return [[name, logical] for name, (logical, _) in encoded.items()], f"concat({spellings})"


def _encode(value: str, kind: DuckDBPyType, depth: int) -> tuple[Any, str]:
    """The logical type, and arguments for `concat`, which skips a NULL. So a text is copied only once."""
    logical: Any
    item = f"_item{depth}"
    if kind.id == "varchar":
        return "text", f"coalesce(strlen({value}) || ':', '~'), {value}"
    if kind.id in _SCALARS:
        logical, template = _SCALARS[kind.id]
        spelling = template.replace("@", value)
    elif kind.id == "decimal":
        digits = cast(dict[str, int], dict(kind.children))
        logical = ["decimal", digits["scale"]]
        spelling = f"replace({value}::VARCHAR, '.', '')::{'BIGINT' if digits['precision'] <= 18 else 'HUGEINT'}"
    else:
        children = cast(dict[str, DuckDBPyType], dict(kind.children))
        if kind.id == "struct":
            fields = {name: (f"struct_extract({value}, {literal(name)})", each) for name, each in children.items()}
            schema, inner = _fields(fields, depth + 1)
            logical = ["struct", schema]
        elif kind.id == "map":
            schema, entry = _fields({name: (f"{item}.{name}", each) for name, each in children.items()}, depth + 1)
            logical = ["map", schema]
            inner = f"array_to_string(list_sort(list_transform(map_entries({value}), lambda {item}: {entry})), ',')"
        else:
            element, each = _encode(item, children["child"], depth + 1)
            logical = ["list", element]
            inner = f"array_to_string(list_transform({value}, lambda {item}: concat({each})), ',')"
        spelling = f"CASE WHEN {value} IS NOT NULL THEN concat('[', {inner}, ']') END"
    return logical, f"coalesce(({spelling})::VARCHAR, '~')"
