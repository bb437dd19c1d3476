"""DuckDB's parse tree of a SELECT, the ways to walk it, and the way back to SQL."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from replay_pipeline import duck

Tree = dict[str, Any]
_MOST_NODES, _MOST_TEMPLATES = 100_000, 4096
_templates: dict[str, Tree] = {}
_SILENT = {"query_location", "query_location_length", "named_param_map"}
_SETS = {"exclude_list", "qualified_exclude_list", "rename_list", "replace_list"}


class NotUnderstood(Exception):
    """Its text names the construct, as in "GROUP BY"."""


def inlined(select: Tree) -> Tree:
    """With each CTE written out where it is used. Raises NotUnderstood."""
    budget = iter(range(_MOST_NODES))

    def written_out(node: Any, ctes: Mapping[str, Tree]) -> Any:
        if not isinstance(node, dict):
            return [written_out(each, ctes) for each in node] if isinstance(node, list) else node
        if node.get("type") in ("RECURSIVE_CTE_NODE", "CTE_NODE") or next(budget, None) is None:
            raise NotUnderstood("a recursive CTE" if "cte_name" in node else "its size")
        if node.get("type") == "BASE_TABLE" and (cte := ctes.get(table_name(node))):
            given, declared = node["column_name_alias"], cte["aliases"]
            reference = subquery(written_out(cte["query_node"], cte["scope"]), node["alias"] or node["table_name"])
            return reference | {"column_name_alias": [*given, *declared[len(given) :]], "sample": node["sample"]}
        for cte in node.get("cte_map", {}).get("map", ()):
            ctes = {**ctes, cte["key"].lower(): cte["value"] | {"scope": ctes}}
        return {key: {"map": []} if key == "cte_map" else written_out(each, ctes) for key, each in node.items()}

    try:
        tree: Tree = written_out(select, {})
    except RecursionError:
        raise NotUnderstood("its depth") from None
    return tree


def to_sql(db: duck.Connection, select: Tree, normal: Callable[[Tree], Tree] = lambda tree: tree) -> str:
    """Raises NotUnderstood unless the SQL parses to the same tree again, once both are made `normal`."""
    document = json.dumps({"error": False, "statements": [{"node": select, "named_param_map": []}]})
    try:
        written = f"SELECT json_deserialize_sql({duck.text(document)}) AS sql"
        sql, again = duck.row(db, f"SELECT sql, json_serialize_sql(sql) FROM ({written})")
        if essence(normal(json.loads(again)["statements"][0]["node"])) == essence(normal(select)):
            return str(sql)
    except (duck.Error, KeyError, RecursionError):
        pass
    raise NotUnderstood("SQL that DuckDB cannot write out again")


def expression_sql(db: duck.Connection, expression: Tree, normal: Callable[[Tree], Tree] = lambda tree: tree) -> str:
    select = filled(db, "SELECT 1") | {"select_list": [expression | {"alias": ""}]}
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


def scoped_nodes(tree: Any, ctes: frozenset[str] = frozenset()) -> Iterator[tuple[Tree, frozenset[str]]]:
    """Every node, with the names of the CTEs that it can see. A CTE sees those before it, and itself if recursive."""
    stack = [(tree, ctes)]
    while stack:
        node, ctes = stack.pop()
        if isinstance(node, list):
            stack += [(item, ctes) for item in reversed(node)]
        elif isinstance(node, dict):
            for cte in node.get("cte_map", {}).get("map", ()):
                yield from scoped_nodes(cte["value"], ctes)
                ctes |= {cte["key"].lower()}
            yield node, ctes
            own = {node["cte_name"].lower()} if node.get("type") == "RECURSIVE_CTE_NODE" else set()
            own |= {f"recurring.{name}" for name in own}
            children = [(key, child) for key, child in node.items() if child and key != "cte_map"]
            stack += [(child, ctes if key == "left" else ctes | own) for key, child in reversed(children)]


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


def renamed_table(reference: Tree, name: str) -> Tree:
    """The query still knows it by its former name."""
    own = {"table_name": name, "schema_name": "", "qualified_name": {"path": [name]}}
    return reference | own | {"alias": reference["alias"] or reference["table_name"]}


def called(call: Tree, function: str) -> Tree:
    """The same call of another function."""
    return call | {"function_name": function, "schema": "", "catalog": "", "qualified_name": {"path": [function]}}


def call(db: duck.Connection, function: str, *arguments: Tree) -> Tree:
    return expression(db, f"{function}(1)") | {"arguments": [{"name": "", "expression": each} for each in arguments]}


def table_name(reference: Tree) -> str:
    """As `name`, `previous.name` or `past.name`, in lower case."""
    return ".".join(reference["qualified_name"]["path"]).lower()


def spelled_words(select: Tree) -> frozenset[str] | None:
    """Every name that could be a column, in lower case. None if a star, a position or a whole row reads others."""
    words, tables, rows = set[str](), set[str](), set[str]()
    for node in nodes(select):
        is_table = node.get("type") == "BASE_TABLE"
        unnamed = node.get("class") in ("STAR", "POSITIONAL_REFERENCE") or node.get("ref_type") == "NATURAL"
        if unnamed or node.get("type") == "PIVOT" or (is_table and node.get("column_name_alias")):
            return None
        if is_table:
            tables |= {node["table_name"].lower(), node["alias"].lower()}
        # In `amount.round()` the column is parsed as the function's schema.
        path = node.get("qualified_name", {}).get("path", ()) if "function_name" in node else ()
        words |= {word.lower() for word in (*node.get("column_names", ()), *node.get("using_columns", ()), *path[:-1])}
        rows |= {name.lower() for name in (*node.get("column_names", ())[-1:], node.get("schema", ""))}
    return None if (tables - {""}) & rows else frozenset(words)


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


def filled(db: duck.Connection, sql: str, **holes: Tree | None) -> Tree:
    """A SELECT with an expression in the place of each column that is named after a hole."""

    def fill(node: Tree) -> Tree | None:
        hole = holes.get(".".join(node.get("column_names", ())))
        return hole and hole | {"alias": node["alias"]}

    if not (template := _templates.get(sql)):
        template = serialized(db, sql)
        _templates.update({sql: template} if len(_templates) < _MOST_TEMPLATES else {})
    tree: Tree = replaced(template, fill)
    return tree


def expression(db: duck.Connection, sql: str, **holes: Tree | None) -> Tree:
    found: Tree = filled(db, f"SELECT {sql}\n", **holes)["select_list"][0]
    return found


def serialized(db: duck.Connection, sql: str) -> Tree:
    """The tree as DuckDB gives it, with its CTEs."""
    select: Tree = parsed(db, sql)["statements"][0]["node"]
    return select


def parsed(db: duck.Connection, sql: str) -> Tree:
    """DuckDB's whole answer: the `statements`, or an error."""
    document: Tree = json.loads(duck.row(db, f"SELECT json_serialize_sql({duck.text(sql)})")[0])
    return document


def essence(tree: Any) -> Any:
    """Without what says nothing: places in the text, empty fields, and the order of a set."""
    if not isinstance(tree, dict):
        return [essence(each) for each in tree] if isinstance(tree, list) else tree
    kept = {
        key: essence(each) if isinstance(each, (dict, list)) else each
        for key, each in tree.items()
        if key not in _SILENT and each not in (None, "", [])
    }
    for key in _SETS.intersection(kept):
        kept[key] = sorted(kept[key], key=str)
    # Each time that VALUES is written out and parsed again, it gets one more SELECT * around it.
    inner = kept.get("subquery", {}).get("node", {}).get("from_table", {})
    return inner if inner.get("type") == "EXPRESSION_LIST" and kept.get("alias") == inner.get("alias") else kept
