"""Which PostgreSQL type holds a column exactly, and each value as text that the server reads back unchanged."""

from collections.abc import Mapping

from duckdb.sqltypes import DuckDBPyType

from replay_pipeline import duck
from replay_pipeline.exports.table import Versions, with_rows
from replay_pipeline.json_values import for_json

_ZONED, _WALL = "timestamp with time zone", "timestamp without time zone"
# DuckDB's type id -> PostgreSQL's own spelling of the type.
_TYPES = {
    **dict.fromkeys(("tinyint", "utinyint", "smallint"), "smallint"),
    **dict.fromkeys(("usmallint", "integer"), "integer"),
    **dict.fromkeys(("uinteger", "bigint"), "bigint"),
    **dict.fromkeys(("timestamp", "timestamp_ns"), _WALL),
    **dict.fromkeys(("list", "struct", "map"), "jsonb"),
    **{each: each for each in ("boolean", "date", "interval", _ZONED)},
    "ubigint": "numeric(20,0)",
    "float": "real",
    "double": "double precision",
    "varchar": "text",
    "blob": "bytea",
    "time": "time without time zone",
}
# In each, a type holds every value of those before it.
_WIDENINGS = (("smallint", "integer", "bigint"), ("smallint", "real", "double precision"), ("date", _WALL))
_NUMBERS = ("smallint", "integer", "bigint", "real", "double precision", "numeric")


def table_columns(versions: Versions) -> dict[str, str]:
    """The columns of all partitions, lined up by name whatever its case."""
    names, types = dict[str, str](), dict[str, set[str]]()
    for name, kind in dict.fromkeys(column for each in with_rows(versions) for column in each.columns.items()):
        types.setdefault(names.setdefault(name.lower(), name), set()).update(_own_type(DuckDBPyType(kind)))
    return {name: _common(own) for name, own in types.items()}


def _own_type(kind: DuckDBPyType) -> list[str]:
    if kind.id == "decimal":
        return [str(kind).replace("DECIMAL", "numeric").replace(" ", "")]
    return [] if kind.id == "null" else [_TYPES[kind.id]]


def _common(types: set[str]) -> str:
    """
    >>> _common({"integer", "bigint"}), _common({"bigint", "real"}), _common({"date", "integer"}), _common(set())
    ('bigint', 'numeric', 'text', 'text')
    """
    if len(types) <= 1:
        return next(iter(types), "text")
    for order in _WIDENINGS:
        if types <= set(order):
            return max(types, key=order.index)
    return "numeric" if all(each.startswith(_NUMBERS) for each in types) else "text"


def as_text(columns: Mapping[str, str], targets: Mapping[str, str]) -> list[str]:
    """For each of the table's columns, the DuckDB expression over a partition that has `columns`."""
    own = {name.lower(): (name, DuckDBPyType(kind)) for name, kind in columns.items()}
    return [
        f"({_text(*own[name.lower()], target) if name.lower() in own else 'NULL'})::VARCHAR"
        for name, target in targets.items()
    ]


def _text(column: str, kind: DuckDBPyType, target: str) -> str:
    value = duck.name(column)

    def unless(condition: str, problem: str, text: str) -> str:
        message = f"column {column} has {problem}, which PostgreSQL cannot hold."
        return f"CASE WHEN {condition} THEN error({duck.text(message)}) ELSE {text} END"

    match kind.id:
        case "varchar":
            return unless(f"contains({value}, chr(0))", "a NUL character", value)
        case "float" | "double":
            return f"CASE WHEN isnan({value}) THEN 'NaN' ELSE {value}::DOUBLE::VARCHAR END"
        case "blob":
            return rf"'\x' || hex({value})"
        case "timestamp_ns" if target != "text":
            return unless(f"epoch_ns({value}) % 1000 <> 0", "a time with nanoseconds", f"{value}::VARCHAR")
        case "timestamp with time zone":
            return f"coalesce(make_timestamp(epoch_us({value}))::VARCHAR || '+00', {value}::VARCHAR)"
        case "interval":
            parts = (f"{unit}({value}) || ' {unit}s '" for unit in ("year", "month", "day", "hour", "minute"))
            return f"{' || '.join(parts)} || microsecond({value}) || ' microseconds'"
        case "list" | "struct" | "map":
            text = f"to_json({for_json(value, kind)})::VARCHAR"
            return unless(rf"contains(replace({text}, '\\', ''), '\u0000')", "a NUL character", text)
    return value
