"""The expressions by which the rows of one SELECT are ordered, in a form that may stand in its select list."""

from replay_pipeline import duck
from replay_pipeline.sql import aggregates as a
from replay_pipeline.sql import clauses as c
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.passes.query import TIE
from replay_pipeline.sql.tree import NotUnderstood, Tree

# Unlike ORDER BY, a sort key takes 48 hours as less than one day. For each type, one of these two is always NULL.
_AS_SORTED = (
    "CASE WHEN typeof(x) = 'INTERVAL' THEN normalized_interval(x::VARCHAR::INTERVAL) END",
    "CASE WHEN typeof(x) <> 'INTERVAL' THEN x END",
)


def with_groups_listed(select: Tree) -> Tree:
    """GROUP BY ALL would also group by the columns of an added expression."""
    if select["aggregate_handling"] == "STANDARD_HANDLING":
        return select
    groups, computed = [], set[str | None]()
    for item in select["select_list"]:
        inside = list(a.own_nodes(item))
        if any(a.is_aggregate(node) or node.get("class") == "WINDOW" for node in inside):
            computed.add(c.output_name(item))
        elif t.classes(item) & {"STAR", "SUBQUERY"} or computed.intersection(map(c.bare_name, inside)):
            raise NotUnderstood("GROUP BY ALL with *, a subquery or the name of an aggregate")
        elif "COLUMN_REF" in t.classes(item):
            groups.append(c.unnamed(item))
    sets = [[*range(len(groups))]] if groups else []
    return select | {"aggregate_handling": "STANDARD_HANDLING", "group_expressions": groups, "group_sets": sets}


def of_groups(db: duck.Connection, select: Tree) -> list[Tree]:
    """A subtotal comes after a group whose key is NULL."""
    found = [each if (at := c.position(each)) is None else _item(select, at) for each in select["group_expressions"]]
    levels = [t.expression(db, "grouping(x)", x=each) for each in found] if len(select["group_sets"]) > 1 else []
    return [*(each for each in found if "COLUMN_REF" in t.classes(each)), *levels]


def of_unnested(db: duck.Connection, select: Tree) -> list[Tree]:
    """They tell apart the rows that `unnest` makes of one."""
    calls = [node for node in a.own_nodes(select["select_list"]) if a.is_unnest(node)]
    if any(len(each["arguments"]) > 1 and a.name_of(each) != "generate_subscripts" for each in calls):
        raise NotUnderstood("the order of the rows that a split or a recursive unnest makes")
    return [t.expression(db, "generate_subscripts(x, 1)", x=c.unnamed(a.arguments(each)[0])) for each in calls]


def orders_of(select: Tree) -> list[Tree]:
    return [each | {"expression": ordered_by(select, each["expression"])} for each in c.orders(select)]


def sort_key(db: duck.Connection, orders: list[Tree]) -> Tree:
    """A BLOB that sorts as the orders do."""
    arguments = []
    for order in orders:
        direction = "DESC" if order["type"] == "DESCENDING" else "ASC"
        nulls = "FIRST" if "FIRST" in order["null_order"] else "LAST"
        how = t.expression(db, f"'{direction} NULLS {nulls}'")
        arguments += [part for each in _AS_SORTED for part in (t.expression(db, each, x=order["expression"]), how)]
    return t.call(db, "create_sort_key", *arguments)


def ordered_by(select: Tree, expression: Tree) -> Tree:
    """In ORDER BY, a number or a bare name means a column of the output."""
    if (place := c.position(expression)) is not None:
        return _item(select, place)
    if expression["class"] == "POSITIONAL_REFERENCE":
        return _item(select, expression["index"] - 1)
    items, name = select["select_list"], c.bare_name(expression)
    if "STAR" in t.classes(expression) or (
        name and any(each.get("replace_list") or each.get("rename_list") for each in items)
    ):
        raise NotUnderstood("ORDER BY the columns of a *")
    named = [each for each in items if name and c.output_name(each) == name]
    if len(named) > 1 or (named and named[0]["alias"] and _passes_unknown_columns(select, named[0])):
        raise NotUnderstood(f"ORDER BY a name that two columns may have, {name}")
    return c.unnamed(named[0]) if named else expression


def as_output(select: Tree, expression: Tree) -> Tree:
    """An expression in the ORDER BY of a SELECT DISTINCT, for a query that reads its rows."""
    if c.position(expression) is not None or c.bare_name(expression) or expression["class"] == "STAR":
        return expression
    for item in select["select_list"]:
        if t.essence(c.unnamed(item)) == t.essence(expression) and c.output_name(item):
            return t.column(c.output_name(item))
    raise NotUnderstood("DISTINCT with ORDER BY another expression")


def _passes_unknown_columns(select: Tree, item: Tree) -> bool:
    """DuckDB takes the last of the columns that have a name."""
    later = select["select_list"][select["select_list"].index(item) + 1 :]
    return any(each["class"] == "STAR" for each in later)


def _item(select: Tree, place: int) -> Tree:
    items = select["select_list"]
    if "STAR" not in {node.get("class") for node in a.own_nodes(items[: place + 1])}:
        return c.unnamed(items[place])
    if len(items) == 1 and t.is_plain_star(items[0]) and select["from_table"]["type"] != "JOIN":
        own = [name for name in items[0]["exclude_list"] if not name.startswith(TIE)]
        if not (own or items[0]["qualified_exclude_list"] or items[0]["replace_list"]):
            return {"class": "POSITIONAL_REFERENCE", "type": "POSITIONAL_REFERENCE", "alias": "", "index": place + 1}
    raise NotUnderstood("a column by its number, after a *")
