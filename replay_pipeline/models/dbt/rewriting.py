"""From the SQL that dbt compiled to SQL over assets. Only names are replaced, so the text keeps its lines."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from duckdb.sqltypes import DuckDBPyType

from replay_pipeline import duck
from replay_pipeline.models.dbt.manifest import Relation
from replay_pipeline.models.dbt.setup import Setup
from replay_pipeline.project.dbt_profile import may_change_rows
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.guard import CLOCK, RANDOM
from replay_pipeline.sql.macros.statements import Token, statements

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
_MAKES_ROWS = ("range", "generate_series", "unnest")
_WRITE = re.compile(
    r"""(?ix)\b(?: insert\s+(?:or\s+\w+\s+)?into | update | delete\s+from | merge\s+into | truncate(?:\s+table)?
    | create\s+(?:or\s+replace\s+)?(?:table|view) | (?:alter|drop)\s+(?:table|view)(?:\s+if\s+exists)?
    | rename\s+to | copy )
    \s+ (?:(?:"[^"]*"|\w+)\.)* ("[^"]*"|\w+)(?![\w."])
    (?!\s+(?:to\b|add\s+(?:constraint|primary|foreign|unique)|alter\s+(?:column\s+)?\S+\s+set\s+not\s+null))"""
)
_SETTING = re.compile(
    r"(?i)(?:set|pragma)\s+(?:global\s+|session\s+|local\s+)?(?!variable\b)(\w+)(?=.*(=|\bto\b|\bzone\b))"
)
Edit = tuple[int, int, str]


def over_assets(
    db: duck.Connection,
    sql: str,
    setup: Setup,
    assets: Mapping[Relation, str],
    selects: Mapping[str, str],
) -> str:
    """An asset is read through an outer CTE if `selects` turns it into dbt's table, or if a CTE has its name too."""
    tokens, nodes = [token for each in statements(sql) for token in each], _nodes(db, sql)
    ctes = {cte["key"].lower() for node in nodes for cte in node.get("cte_map", {}).get("map", ())}
    starts, encoded = {token.start: place for place, token in enumerate(tokens)}, sql.encode()
    known = {relation[1:]: name for relation, name in assets.items()} | dict(assets)
    edits, hidden = list(_clock_edits(tokens)) if setup.settings.clock == "cutoff" else [], dict[str, str]()
    edits += _division_edits(sql, tokens) if setup.divides_integers else ()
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
        read = hidden.setdefault(name, f"_dbt_{name}") if name.lower() in ctes or name in selects else name
        alias = f" AS {last.text}" if not node["alias"] and read.lower() != last.name else ""
        edits.append((first.start, last.end, duck.name(read) + alias))
    for start, end, text in sorted(set(edits), reverse=True):
        sql = sql[:start] + text + sql[end:]
    outer = ", ".join(
        f"{duck.name(read)} AS (SELECT {selects.get(name, '*')} FROM {duck.name(name)})"
        for name, read in hidden.items()
    )
    return f"WITH {outer} {selected_from(sql)}" if hidden else sql


def selected_from(sql: str, columns: str = "*", names: Sequence[str] = ()) -> str:
    """As a subquery, whose columns DuckDB tells apart as it does a table's."""
    renamed = f" AS _dbt({duck.names(list(names))})" if names else ""
    return f"SELECT {columns} FROM ({sql.rstrip().rstrip(';')}\n){renamed}"


def casts(types: Mapping[str, str]) -> str:
    """A select list. A type may end in a collation."""
    return f"* REPLACE ({', '.join(f'{duck.name(name)}::{kind} AS {duck.name(name)}' for name, kind in types.items())})"


def named_as(sql: str, columns: Sequence[str]) -> str:
    """With the names of dbt's table, if one is a numbered repeat or was made from a clock that is now the cutoff."""
    folded = {name.lower() for name in columns}
    stems = {found[1] for name in folded if (found := re.fullmatch(r"(.+)[_:]\d+", name))}
    clocks = {word for name in folded for word in re.findall(r"\w+", name)} & _AS_CALL.keys()
    return selected_from(sql, names=columns) if stems & folded or clocks else sql


def written_tables(sql: str) -> set[str]:
    """Those whose rows or columns a hook changes, without their schemas.

    >>> written_tables('update "a"."B c" set n = 1; copy d to \'f\'; alter table e add primary key (n)')
    {'b c'}
    """
    return {name.strip('"').lower() for name in _WRITE.findall(sql)}


def settings_made(sql: str) -> list[str]:
    """The statements that set what a query's result depends on. For a time zone, only its name.

    >>> settings_made("set threads = 1; SET TimeZone TO 'UTC'; set calendar = 'x'")
    ['UTC', "set calendar = 'x'"]
    """
    made = filter(None, (_SETTING.match(" ".join(token.text for token in each)) for each in statements(sql)))
    found = (each.string for each in made if may_change_rows(each[1]))
    return [re.sub(r"(?i).*time\s*zone.*?['\"](.*)['\"]\W*", r"\1", each) for each in found]


def type_name(db: duck.Connection, written: str) -> str | None:
    """DuckDB's own spelling of a type."""
    with suppress(duck.Error):
        return str(db.sql(f"SELECT CAST(NULL AS {DuckDBPyType(written)})").types[0])
    return None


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
    calls = (node["function"].get("function_name", "") for node in nodes if node.get("type") == "TABLE_FUNCTION")
    tables |= {name.lower() for name in calls if name.lower() not in _MAKES_ROWS}
    return any(not name.startswith(_CATALOG) and ".information_schema." not in name for name in tables - ctes)


def reads_the_clock(db: duck.Connection, query: str) -> bool:
    """Or chance."""
    nodes = _nodes(db, query)
    calls = {node.get("function_name", "").lower() for node in nodes}
    bare = {"".join(node.get("column_names", ())).lower() for node in nodes}
    return bool((calls | bare) & CLOCK or calls & RANDOM)


def _nodes(db: duck.Connection, sql: str) -> list[t.Tree]:
    """None if it is no SELECT."""
    with suppress(KeyError, IndexError, RecursionError):
        return list(t.nodes(t.serialized(db, sql)))
    return []


def _division_edits(sql: str, tokens: Sequence[Token]) -> Iterator[Edit]:
    """With the setting `integer_division`, DuckDB reads `/` as `//`."""
    for token in tokens:
        if token.text[0] == "/" and "/" not in sql[token.start - 1 : token.start] + sql[token.start + 1 :][:1]:
            yield token.start, token.start + 1, "//"


def _clock_edits(tokens: Sequence[Token]) -> Iterator[Edit]:
    """A keyword that the query gives to some other value as its name is left, to be refused."""
    triples = zip(tokens, tokens[1:], tokens[2:], strict=False)
    aliases = {name.name for value, link, name in triples if link.word == "AS" and value.name != name.name}
    for place, token in enumerate(tokens):
        word, after = token.text.lower(), [each.text for each in tokens[place + 1 : place + 3]]
        if place and tokens[place - 1].word in (".", "AS"):
            continue
        if after == ["(", ")"] and word in _AS_CALL:
            yield token.start, tokens[place + 2].end, f"({_AS_CALL[word]})"
        elif word in _AS_KEYWORD and word not in aliases:
            yield token.start, token.end, f"({_AS_KEYWORD[word]})"
