"""From the SQL that dbt compiled to SQL over assets. Only names are replaced, so the text keeps its lines."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from replay_pipeline import duck
from replay_pipeline.compute.dbt.manifest import Relation
from replay_pipeline.compute.macros.statements import Token, statements
from replay_pipeline.compute.sql import tree as t
from replay_pipeline.guard import CLOCK

_DAY, _WALL = "CAST($as_of AS DATE)", "CAST($as_of AS TIMESTAMP)"
_AS_KEYWORD = {
    "current_timestamp": "$as_of",
    "current_date": _DAY,
    "localtimestamp": _WALL,
    "localtime": f"{_WALL}::TIME",
}
_AS_CALL = _AS_KEYWORD | dict.fromkeys(("now", "get_current_timestamp", "transaction_timestamp"), "$as_of")
_AS_CALL |= {"today": _DAY, "current_localtimestamp": _WALL, "current_localtime": _AS_KEYWORD["localtime"]}
_CATALOG = ("information_schema.", "pg_catalog.", "duckdb_", "pragma_", "sqlite_master")
Edit = tuple[int, int, str]


def over_assets(db: duck.Connection, sql: str, assets: Mapping[Relation, str], *, clock_is_cutoff: bool) -> str:
    """An asset whose name a CTE has too is read through an outer CTE, since dbt's full name was not hidden by it."""
    tokens, nodes = [token for each in statements(sql) for token in each], _nodes(db, sql)
    ctes = {cte["key"].lower() for node in nodes for cte in node.get("cte_map", {}).get("map", ())}
    starts, encoded = {token.start: place for place, token in enumerate(tokens)}, sql.encode()
    known = {relation[1:]: name for relation, name in assets.items()} | dict(assets)
    edits, hidden = list(_clock_edits(tokens)) if clock_is_cutoff else [], dict[str, str]()
    for node in nodes:
        is_table = node.get("type") == "BASE_TABLE"
        path = tuple(map(str.lower, node["qualified_name"]["path"] if is_table else node.get("column_names", [])[:-1]))
        place = starts.get(len(encoded[: node["query_location"]].decode())) if path in known else None
        if place is None:
            continue
        first, last, name = tokens[place], tokens[place + 2 * len(path) - 2], known[path]
        if not is_table:
            edits.append((first.start, last.start, ""))
            continue
        read = hidden.setdefault(name, f"_dbt_{name}") if name.lower() in ctes else name
        alias = f" AS {last.text}" if not node["alias"] and read.lower() != last.name else ""
        edits.append((first.start, last.end, duck.name(read) + alias))
    for start, end, text in sorted(set(edits), reverse=True):
        sql = sql[:start] + text + sql[end:]
    outer = ", ".join(f"{duck.name(read)} AS (SELECT * FROM {duck.name(name)})" for name, read in hidden.items())
    return f"WITH {outer} SELECT * FROM ({sql.rstrip().rstrip(';')}\n)" if hidden else sql


def words(sql: str) -> list[str]:
    """Without comments and white space."""
    return [token.text for each in statements(sql) for token in each]


def reads_rows(db: duck.Connection, query: str) -> bool:
    """Whether a statement's result depends on a table's rows, and not only on its columns."""
    if [word.upper() for word in words(query)][-2:] == ["LIMIT", "0"]:
        return False
    described = {"type": "EMPTY"}
    tree = t.replaced(_nodes(db, query)[:1], lambda node: described if node.get("show_type") == "DESCRIBE" else None)
    nodes = list(t.nodes(tree))
    ctes = {cte["key"].lower() for node in nodes for cte in node.get("cte_map", {}).get("map", ())}
    tables = {t.table_name(node).removeprefix("system.") for node in nodes if node.get("type") == "BASE_TABLE"}
    return any(not name.startswith(_CATALOG) and ".information_schema." not in name for name in tables - ctes)


def reads_the_clock(db: duck.Connection, query: str) -> bool:
    names = (node.get("function_name") or "".join(node.get("column_names", ())) for node in _nodes(db, query))
    return any(name.lower() in CLOCK for name in names)


def _nodes(db: duck.Connection, sql: str) -> list[t.Tree]:
    """None if it is no SELECT."""
    with suppress(KeyError, IndexError, RecursionError):
        return list(t.nodes(t.serialized(db, sql)))
    return []


def _clock_edits(tokens: Sequence[Token]) -> Iterator[Edit]:
    for place, token in enumerate(tokens):
        word, after = token.text.lower(), [each.text for each in tokens[place + 1 : place + 3]]
        if place and tokens[place - 1].word in (".", "AS"):
            continue
        if after == ["(", ")"] and word in _AS_CALL:
            yield token.start, tokens[place + 2].end, f"({_AS_CALL[word]})"
        elif word in _AS_KEYWORD:
            yield token.start, token.end, f"({_AS_KEYWORD[word]})"
