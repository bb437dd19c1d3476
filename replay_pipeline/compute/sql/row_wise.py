"""Queries that make each row from one row of one input, whatever the partition.

Such a query commutes with the as-of rule: it can run once over all versions, and each row keeps its interval.
"""

from replay_pipeline import duck
from replay_pipeline.compute.sql import tree as t
from replay_pipeline.compute.sql.tree import NotUnderstood, Tree

INPUT = "_input"
CARRIED = ["_known_from", "_known_to"]
_OTHER_SOURCES = {"JOIN": "a join", "PIVOT": "PIVOT", "EMPTY": "a SELECT without an input"}
_OTHER_EXPRESSIONS = {
    "PARAMETER": "a time parameter",
    "SUBQUERY": "a subquery",
    "POSITIONAL_REFERENCE": "a column by position",
    "COLLATE": "COLLATE",
    "STAR": "COLUMNS or * inside an expression",
}


def carrying_intervals(db: duck.Connection, tree: Tree) -> str:
    """The query over the table `_input`, which also passes its interval's columns on. Raises NotUnderstood.

    If the query aggregates, the result does not bind, since those columns are not grouped.
    """
    rewritten = _carrying(tree)
    if t.reads_whole_rows(tree):
        raise NotUnderstood("a whole row as a value")
    if any(name in str(tree).lower() for name in CARRIED):
        raise NotUnderstood(f"the name {' or '.join(CARRIED)}")
    return t.to_sql(db, rewritten)


def _carrying(select: Tree) -> Tree:
    if select["type"] != "SELECT_NODE":
        raise NotUnderstood("UNION, EXCEPT or INTERSECT")
    if clause := t.combining_clause(select):
        raise NotUnderstood(clause)
    source = _carrying_source(select["from_table"])
    items = select["select_list"]
    expressions = [item["replace_list"] if t.is_plain_star(item) else item for item in items]
    for kind in sorted(t.classes([expressions, select["where_clause"]]) & _OTHER_EXPRESSIONS.keys()):
        raise NotUnderstood(_OTHER_EXPRESSIONS[kind])
    if not t.classes(select["modifiers"]) <= {"COLUMN_REF", "CONSTANT", "STAR"}:
        raise NotUnderstood("ORDER BY an expression")  # it may aggregate, or raise
    items = [
        item | {"exclude_list": [*item["exclude_list"], *CARRIED]} if t.is_plain_star(item) else item for item in items
    ]
    # A model's rows are sorted afterwards, so its own ORDER BY does nothing.
    return select | {"select_list": [*items, *map(t.column, CARRIED)], "from_table": source, "modifiers": []}


def _carrying_source(source: Tree) -> Tree:
    if source["type"] == "SUBQUERY":
        return source | {"subquery": source["subquery"] | {"node": _carrying(source["subquery"]["node"])}}
    if source["type"] != "BASE_TABLE":
        raise NotUnderstood(_OTHER_SOURCES.get(source["type"], "a table function or VALUES"))
    if "." in t.table_name(source):
        raise NotUnderstood("an earlier partition")
    alias = source["alias"] or source["table_name"]
    return source | {"alias": alias, "table_name": INPUT, "qualified_name": {"path": [INPUT]}}
