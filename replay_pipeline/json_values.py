"""How a value is spelled in JSON, by `--format json` and in exports."""

from typing import cast

from duckdb.sqltypes import DuckDBPyType

from replay_pipeline import duck


def for_json(value: str, kind: DuckDBPyType, depth: int = 0) -> str:
    """The value in a type whose JSON is the one that the docs promise."""
    item = f"_item{depth}"
    if kind.id.startswith("timestamp"):
        zoned = kind.id == "timestamp with time zone"
        wall = f"make_timestamp(epoch_us({value}))" if zoned else value
        return f"coalesce(replace({wall}::VARCHAR, ' ', 'T') || '{'Z' if zoned else ''}', {value}::VARCHAR)"
    if kind.id in ("float", "double"):
        return f"CASE WHEN isfinite({value}) THEN to_json({value}::DOUBLE) ELSE to_json({value}::VARCHAR) END"
    if kind.id == "decimal":
        return rf"regexp_replace({value}::VARCHAR, '^(-?)\.', '\10.')"
    if kind.id not in ("list", "struct", "map"):
        return value
    children = cast(dict[str, DuckDBPyType], dict(kind.children))
    if kind.id == "list":
        return f"list_transform({value}, lambda {item}: {for_json(item, children['child'], depth + 1)})"
    if kind.id == "map":
        entry = f"({item}.key::VARCHAR, {for_json(f'{item}.value', children['value'], depth + 1)})"
        return f"map_from_entries(list_transform(map_entries({value}), lambda {item}: {entry}))"
    fields = (
        f"{duck.name(name)} := {for_json(f'struct_extract({value}, {duck.text(name)})', child, depth + 1)}"
        for name, child in children.items()
    )
    return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({', '.join(fields)}) END"
