"""DuckDB's parse tree of a SELECT, with each CTE written out where it is used, and the way back to SQL."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from replay_pipeline import duck

Tree = dict[str, Any]
_MOST_NODES = 100_000


class NotUnderstood(Exception):
    """Its text names the construct, as in "GROUP BY"."""


def parse(db: duck.Connection, sql: str) -> Tree:
    """Raises NotUnderstood."""
    budget = iter(range(_MOST_NODES))

    def inlined(node: Any, ctes: Mapping[str, Tree]) -> Any:
        if not isinstance(node, dict):
            return [inlined(each, ctes) for each in node] if isinstance(node, list) else node
        if node.get("type") in ("RECURSIVE_CTE_NODE", "CTE_NODE") or next(budget, None) is None:
            raise NotUnderstood("a recursive CTE" if "cte_name" in node else "its size")
        if node.get("type") == "BASE_TABLE" and (cte := ctes.get(table_name(node))):
            given, declared = node["column_name_alias"], cte["aliases"]
            reference = subquery(inlined(cte["query_node"], cte["scope"]), node["alias"] or node["table_name"])
            return reference | {"column_name_alias": [*given, *declared[len(given) :]], "sample": node["sample"]}
        for cte in node.get("cte_map", {}).get("map", ()):
            ctes = {**ctes, cte["key"].lower(): cte["value"] | {"scope": ctes}}
        return {key: {"map": []} if key == "cte_map" else inlined(each, ctes) for key, each in node.items()}

    try:
        tree: Tree = inlined(serialized(db, sql), {})
    except RecursionError:
        raise NotUnderstood("its depth") from None
    return tree


def to_sql(db: duck.Connection, select: Tree, normal: Callable[[Tree], Tree] = lambda tree: tree) -> str:
    """Raises NotUnderstood unless the SQL parses to the same tree again, once both are made `normal`."""
    document = json.dumps({"error": False, "statements": [{"node": select, "named_param_map": []}]})
    try:
        sql: str = duck.row(db, f"SELECT json_deserialize_sql({duck.text(document)})")[0]
        if essence(normal(serialized(db, sql))) == essence(normal(select)):
            return sql
    except (duck.Error, KeyError, RecursionError):
        pass
    raise NotUnderstood("SQL that DuckDB cannot write out again")


def expression_sql(db: duck.Connection, expression: Tree, normal: Callable[[Tree], Tree] = lambda tree: tree) -> str:
    select = serialized(db, "SELECT 1") | {"select_list": [expression | {"alias": ""}]}
    return to_sql(db, select, normal).removeprefix("SELECT ")


def nodes(tree: Any) -> Iterator[Tree]:
    """Each node before those inside it."""
    stack = [tree]
    while stack:
        if isinstance(node := stack.pop(), dict):
            yield node
            stack += reversed(node.values())
        elif isinstance(node, list):
            stack += reversed(node)


def replaced(tree: Any, replacement: Callable[[Tree], Tree | None]) -> Any:
    """A copy, in which a node that has a replacement is not entered."""
    if isinstance(tree, dict):
        return replacement(tree) or {key: replaced(each, replacement) for key, each in tree.items()}
    return [replaced(each, replacement) for each in tree] if isinstance(tree, list) else tree


def classes(tree: Any) -> set[str]:
    """The kinds of expression in it, such as PARAMETER or COLUMN_REF."""
    return {node["class"] for node in nodes(tree) if "class" in node}


def column(name: str) -> Tree:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": [name]}


def subquery(select: Tree, alias: str) -> Tree:
    return {"type": "SUBQUERY", "alias": alias, "sample": None, "subquery": {"node": select, "named_param_map": []}}


def table_name(reference: Tree) -> str:
    """As `name`, `previous.name` or `past.name`, in lower case."""
    return ".".join(reference["qualified_name"]["path"]).lower()


def alias_of(reference: Tree) -> str:
    return str(reference.get("alias") or reference.get("table_name", "")).lower()


def is_plain_star(expression: Tree) -> bool:
    """`*`, perhaps with EXCLUDE, REPLACE or RENAME, and not COLUMNS(...)."""
    return expression.get("class") == "STAR" and not expression["columns"] and not expression["expr"]


def reads_whole_rows(tree: Tree) -> bool:
    """Whether a table's name may stand for its row, as in `to_json(orders)`."""
    tables = {alias_of(node) for node in nodes(tree) if "column_name_alias" in node}
    named = {node["column_names"][-1].lower() for node in nodes(tree) if node.get("class") == "COLUMN_REF"}
    # In `orders.to_json()` the table is parsed as the function's schema.
    named |= {node["schema"].lower() for node in nodes(tree) if "function_name" in node}
    return any(name in tables or name.startswith("unnamed_subquery") for name in named if name)


def combining_clause(select: Tree) -> str | None:
    """The clause by which a row may depend on several rows of the FROM. A bare aggregate shows only on binding."""
    modifiers = {each["type"] for each in select["modifiers"]} - {"ORDER_MODIFIER"}
    clauses = {
        "GROUP BY": select["group_sets"] or select["having"] or select["aggregate_handling"] != "STANDARD_HANDLING",
        "DISTINCT": "DISTINCT_MODIFIER" in modifiers,
        "LIMIT": modifiers or select["sample"],
        "a window function": select["qualify"] or "WINDOW" in classes([select["select_list"], select["modifiers"]]),
    }
    return next((name for name, present in clauses.items() if present), None)


def filled(db: duck.Connection, sql: str, **holes: Tree) -> Tree:
    """A SELECT with an expression in the place of each column that is named after a hole."""

    def fill(node: Tree) -> Tree | None:
        hole = holes.get(".".join(node.get("column_names", ())))
        return hole and hole | {"alias": node["alias"]}

    tree: Tree = replaced(serialized(db, sql), fill)
    return tree


def expression(db: duck.Connection, sql: str, **holes: Tree) -> Tree:
    found: Tree = filled(db, f"SELECT {sql}\n", **holes)["select_list"][0]
    return found


def serialized(db: duck.Connection, sql: str) -> Tree:
    """The tree as DuckDB gives it, with its CTEs."""
    (document,) = duck.row(db, f"SELECT json_serialize_sql({duck.text(sql)})")
    select: Tree = json.loads(document)["statements"][0]["node"]
    return select


def essence(tree: Any) -> Any:
    """Without what says nothing: places in the text, empty fields, and the order of a set."""
    if not isinstance(tree, dict):
        return [essence(each) for each in tree] if isinstance(tree, list) else tree
    kept = {key: each for key, each in tree.items() if each not in (None, "", [])}
    kept = {key: each for key, each in kept.items() if not key.startswith(("query_location", "named_param_map"))}
    return {key: sorted(each) if key == "exclude_list" else essence(each) for key, each in kept.items()}
