"""Accept a SELECT, unless it uses the clock, randomness or a file.

This goes by the parse tree, because DuckDB's own volatility flags mark `+` and miss `age()`.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NoReturn

import duckdb

from replay_pipeline import duck
from replay_pipeline.errors import ProjectError, suggest
from replay_pipeline.project.parameters import TIME_PARAMETERS
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.tree import Tree

Refuse = Callable[[Tree, str, str], NoReturn]

_CLOCK_KEYWORDS = {"current_timestamp", "current_date", "current_time", "localtimestamp", "localtime"}
CLOCK = _CLOCK_KEYWORDS | {
    *("now", "today", "ago", "get_current_time", "get_current_timestamp", "transaction_timestamp"),
    *("current_localtime", "current_localtimestamp", "pg_conf_load_time", "pg_postmaster_start_time"),
}
RANDOM = {"random", "setseed", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "reservoir_quantile"}
SURROUNDINGS = {
    *("nextval", "currval", "setval", "txid_current", "current_transaction_id", "current_connection_id"),
    *("current_query", "current_query_id", "current_setting", "getvariable", "getenv", "version", "stats"),
    *("vector_type", "write_log", "sleep_ms", "pg_sleep", "get_block_size", "pg_get_viewdef", "pg_get_constraintdef"),
}
_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "repeat", "json_each", "json_tree"}
_QUERY_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
USE_AS_OF = "Use $as_of, the partition's cutoff, or $window_start, $window_end or $partition_date."
_USE_A_SOURCE = "Declare the data as a source in replay.toml, and select from that."


@dataclass(frozen=True)
class Select:
    """An accepted SELECT.

    `reads` maps each table, as `name`, `previous.name` or `past.name` in lower case, to where it is first named.
    `words` holds every name that could be a column; it is None where columns can be read without naming them.
    `names` holds those that are spelled out, in either case, and `macros` the project's macros that it calls.
    If it `is_order_free`, no plan and no order of rows can change its result.
    """

    body: str
    reads: dict[str, str]
    parameters: frozenset[str]
    words: frozenset[str] | None
    names: frozenset[str] = frozenset()
    macros: frozenset[str] = frozenset()
    tree: Tree = field(default_factory=dict, compare=False, repr=False)
    is_order_free: bool = False

    def wanted(self, column: str) -> bool:
        return self.words is None or column.lower() in self.words


def parse(
    db: duck.Connection,
    sql: str,
    shown: str,
    *,
    reproducible: bool = True,
    known: Collection[str] = TIME_PARAMETERS,
    macros: Collection[str] = (),
) -> Select:
    """Raises ProjectError. Unless it must be `reproducible`, a query may use the clock and randomness.

    `known` are the parameters that it may have. Calls of `macros` pass, since they are judged once written out.
    """
    encoded = sql.encode()

    def place(offset: int | None) -> str:
        if offset is None or offset > len(encoded):
            return shown
        before = encoded[:offset].decode(errors="ignore")
        return f"{shown}, line {before.count(chr(10)) + 1}, column {len(before.rpartition(chr(10))[2]) + 1}"

    def refuse(node: Tree, problem: str, remedy: str) -> NoReturn:
        raise ProjectError(f"{place(_location(node))}: {problem}", remedy)

    statement = _statement(db, sql, place)
    reads: dict[str, str] = {}
    parameters, names, called = set(), set[str](), set()
    for node, ctes in t.scoped_nodes(statement):
        if (function := (node.get("function") or node).get("function_name", "").lower()) in macros:
            called.add(function)
            continue
        _check_reach(node, refuse)
        names.update(name.lower() for name in node.get("column_names", ()))
        if reproducible:
            _check_reproducible(node, refuse)
        if node.get("class") == "PARAMETER":
            if (name := node["identifier"]).lower() not in known:
                refuse(node, f"there is no parameter ${name}.", suggest(f"${name}", [f"${each}" for each in known]))
            parameters.add(name.lower())
        elif node.get("type") == "BASE_TABLE":
            table = t.table_name(node)
            if table not in ctes:
                reads.setdefault(table, place(_location(node)))
    body = bytearray(encoded)
    for offset, _ in duckdb.tokenize(sql):
        if body[offset : offset + 1] == b";":
            body[offset] = ord(" ")
    words = t.spelled_words(statement)
    return Select(body.decode(), reads, frozenset(parameters), words, frozenset(names), frozenset(called), statement)


def _statement(db: duck.Connection, sql: str, place: Callable[[int | None], str]) -> Tree:
    try:
        parsed = t.parsed(db, sql)
    except RecursionError:
        raise ProjectError(f"{place(None)}: it is nested too deeply.", "Split it into several models.") from None
    if parsed.get("error_type") == "parser":
        offset = int(parsed["position"]) if "position" in parsed else None
        raise ProjectError(f"{place(offset)}: {parsed['error_message']}.", "Correct the SQL; the dialect is DuckDB's.")
    if len(parsed.get("statements", ())) != 1:
        pivot = " A PIVOT must list its values, as in ON region IN ('east', 'west')." if "pivot" in sql.lower() else ""
        raise ProjectError(f"{place(None)}: this must be exactly one SELECT.", f"Remove any other statement.{pivot}")
    statement: Tree = parsed["statements"][0]["node"]
    return statement


def _location(tree: Tree) -> int | None:
    offsets = (node.get("query_location") for node, _ in t.scoped_nodes(tree))
    return next((offset for offset in offsets if offset is not None and offset < 2**63), None)


def _check_reproducible(node: Tree, refuse: Refuse) -> None:
    function = node.get("function_name", "").lower()
    names = [name.lower() for name in node.get("column_names", ())]
    # In `current_date.year()` the keyword is parsed as the function's schema.
    alone = names[0] if len(names) == 1 else node.get("schema", "").lower()
    if clock := function if function in CLOCK else alone if alone in _CLOCK_KEYWORDS else None:
        refuse(node, f"{clock} reads the worker's clock, so a rerun would differ.", USE_AS_OF)
    is_method = node.get("schema", "").lower() not in ("", "main", "system", "pg_catalog")
    if function == "age" and len(node.get("arguments", ())) + is_method < 2:
        refuse(node, "age with one argument counts from the worker's clock.", "Write age($as_of, ...).")
    if node.get("type_name", "").lower() in ("timetz", "time with time zone"):
        refuse(node, "a TIMETZ takes the zone's offset from the worker's clock.", "Use TIME or TIMESTAMPTZ.")
    if function in RANDOM or node.get("sample"):
        remedy = "Derive it from the data, as in md5(id::VARCHAR || $partition_date)."
        refuse(node, f"{function or 'a SAMPLE'} is random, so a rerun would differ.", remedy)
    if function in SURROUNDINGS or node.get("type") == "SHOW_REF":
        refuse(
            node, f"{function or 'DESCRIBE, SHOW or SUMMARIZE'} reads the engine's state, not the data.", "Remove it."
        )


def _check_reach(node: Tree, refuse: Refuse) -> None:
    kind = node.get("type") if isinstance(node.get("type"), str) else ""
    if kind == "TABLE_FUNCTION" and (name := node["function"].get("function_name", "")).lower() not in _TABLE_FUNCTIONS:
        refuse(node, f"{name} reads a file or something else outside the project's history.", _USE_A_SOURCE)
    if kind == "BASE_TABLE" and any(mark in node["table_name"] for mark in "./\\"):
        refuse(node, f"{node['table_name']!r} is a file, which has no history.", _USE_A_SOURCE)
    if kind and kind.endswith("_NODE") and kind not in _QUERY_NODES:
        refuse(node, "this changes data, and only a SELECT is allowed.", "Remove that statement.")
