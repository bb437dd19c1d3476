"""The clauses of one SELECT after its FROM, in the order in which they apply."""

from dataclasses import replace

from replay_pipeline.sql import aggregates as a
from replay_pipeline.sql import clauses as c
from replay_pipeline.sql import relations as r
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.passes.query import TIE
from replay_pipeline.sql.passes.relational.expressions import GroupResolver, Groups, Resolver, resolved_already
from replay_pipeline.sql.passes.relational.names import Column, Table, find, starred
from replay_pipeline.sql.passes.relational.steps import Steps, columns_in
from replay_pipeline.sql.tree import NotUnderstood, Tree

Item = tuple[str, Tree]


def items_of(select: Tree, columns: list[Column]) -> list[Item]:
    found = []
    for item in select["select_list"]:
        if t.is_plain_star(item):
            own = starred(columns, item)
            found += [(name, resolved_already(each.stored) if isinstance(each, Column) else each) for name, each in own]
        else:
            found.append((c.output_name(item), item))
    return found


def aliases_of(items: list[Item]) -> dict[str, Tree]:
    """A name that two columns have is left out, and so is not understood."""
    names = [name for name, _ in items]
    return {name: tree for name, tree in items if name and names.count(name) == 1}


def filter_rows(rows: Resolver, conditions: list[Tree]) -> None:
    """Those with a subquery come last, so that its join has fewer rows."""
    for each in sorted(conditions, key=lambda each: "SUBQUERY" in t.classes(each)):
        condition = rows(each)
        rows.step = r.where(rows.step, rows.steps.conditions(condition))


def output(select: Tree, rows: Resolver, items: list[Item]) -> Table:
    """`rows` has applied the WHERE."""
    steps, groups = rows.steps, _groups(select, rows, items)
    last = rows if groups is None else GroupResolver(rows, groups)
    picks = bool(c.modifier(select, "LIMIT") or c.distinct_on(select))
    values = [last(tree) for _, tree in items]
    having, qualify = ([last(select[clause])] if select[clause] else [] for clause in ("having", "qualify"))
    orders = _orders(select, last, items, values) if picks else _without_effect(select)
    on = [_sorted_by(each, last, items, values) for each in c.distinct_on(select)]
    step = _with_groups(last.step, _aggregate(select, last)) if isinstance(last, GroupResolver) else last.step
    step = r.where(step, (each for tree in having for each in steps.conditions(tree)))
    step = r.where(steps.windows(step, last.windows), (each for tree in qualify for each in steps.conditions(tree)))
    step, names = steps.extended(step, [*values, *on, *(each["expression"] for each in orders)])
    columns = [Column(name, stored) for (name, _), stored in zip(items, names, strict=False)]
    steps.ties.update(each.stored for each in columns if each.name.startswith(TIE))
    keys = [*map(t.column, names[len(values) :])]
    orders = [each | {"expression": key} for each, key in zip(orders, keys[len(on) :], strict=True)]
    if on:
        step = steps.first_rows(step, keys[: len(on)], orders, 0, 1)
    elif c.modifier(select, "DISTINCT"):
        step = steps.aggregate(step, [each.stored for each in columns], {})
    return Table(limited(steps, step, select, orders), columns)


def limited(steps: Steps, step: r.Step, query: Tree, orders: list[Tree]) -> r.Step:
    if not (limit := c.modifier(query, "LIMIT")):
        return step
    if limit["limit_type"] != "ROW_COUNT":
        raise NotUnderstood("LIMIT in percent")
    start = _number(limit["offset"]) if limit["offset"] else 0
    return steps.first_rows(step, [], orders, start, start + _number(limit["limit"]) if limit["limit"] else None)


def _number(expression: Tree) -> int:
    if (place := c.position(expression)) is None:
        raise NotUnderstood("a LIMIT that is not a number")
    return place + 1


def _without_effect(select: Tree) -> list[Tree]:
    """An ORDER BY that picks no rows is left out, unless it makes some."""
    if any(map(a.is_unnest, a.own_nodes(select["modifiers"]))):
        raise NotUnderstood("unnest in ORDER BY")
    return []


def _orders(select: Tree, last: Resolver, items: list[Item], values: list[Tree]) -> list[Tree]:
    if c.is_by_all(select):
        return [c.orders(select)[0] | {"expression": each} for each in values]
    return [each | {"expression": _sorted_by(each["expression"], last, items, values)} for each in c.orders(select)]


def _sorted_by(expression: Tree, last: Resolver, items: list[Item], values: list[Tree]) -> Tree:
    if (place := c.position(expression)) is not None:
        return values[place]
    if expression["class"] == "POSITIONAL_REFERENCE":
        return values[int(expression["index"]) - 1]
    name = c.bare_name(expression)
    if (
        len(named := {str(t.essence(each)): each for (own, _), each in zip(items, values, strict=True) if own == name})
        > 1
    ):
        raise NotUnderstood(f"two columns named {name}")
    return next(iter(named.values()), None) or last(expression)


def _groups(select: Tree, rows: Resolver, items: list[Item]) -> list[Tree] | None:
    """The keys, or None if it does not group."""
    listed = [each if (at := c.position(each)) is None else items[at][1] for each in select["group_expressions"]]
    if select["aggregate_handling"] != "STANDARD_HANDLING":
        listed = [tree for _, tree in items if not _is_computed_from_groups(tree, rows, frozenset())]
    if any(a.is_unnest(node) or node.get("class") == "SUBQUERY" for node in t.nodes(listed)):
        raise NotUnderstood("GROUP BY a subquery or unnest")
    keys = [*map(rows, listed)]
    distinct = {str(t.essence(each)) for each in keys if columns_in(each) - r.TIMES}
    if len(select["group_sets"]) > 1 and len(distinct) < len(keys):
        raise NotUnderstood("GROUPING SETS with a constant or a repeated key")
    if select["aggregate_handling"] != "STANDARD_HANDLING":
        keys = [each for each in keys if columns_in(each) - r.TIMES]
    return keys if keys or a.is_grouped(select) else None


def _is_computed_from_groups(tree: Tree, rows: Resolver, seen: frozenset[str]) -> bool:
    for node in a.own_nodes(tree):
        name = c.bare_name(node)
        is_alias = name and name not in seen and name in rows.aliases and not find(rows.columns, [name])
        if a.is_aggregate(node) or node.get("class") == "WINDOW":
            return True
        if name and is_alias and _is_computed_from_groups(rows.aliases[name], rows, seen | {name}):
            return True
    return False


def _aggregate(select: Tree, groups: GroupResolver) -> r.Step:
    """GROUPING SETS are a union of aggregates."""
    steps, keys = groups.steps, groups.keys
    whole = steps.aggregate(groups.rows.step, keys, groups.calls)
    if len(select["group_sets"]) <= 1 and not groups.groupings:
        return whole
    sets = [[*dict.fromkeys(keys[place] for place in each)] for each in select["group_sets"]] or [keys]
    columns = {key: [r.Expression.of(key) if key in each else r.Expression("NULL") for each in sets] for key in keys}
    columns |= {name: [r.Expression.of(name)] * len(sets) for name in groups.calls}
    for name, call in groups.groupings.items():
        bits = ("".join("0" if c.bare_name(key) in each else "1" for key in call["children"]) for each in sets)
        columns[name] = [r.Expression(f"{int(each or '0', 2)}::BIGINT") for each in bits]
    return r.Union([replace(whole, keys=each) for each in sets], columns)


def _with_groups(step: r.Step, aggregate: r.Step) -> r.Step:
    """Put the aggregate below the joins of the subqueries that read its groups."""
    if isinstance(step, Groups):
        return aggregate
    assert isinstance(step, r.OuterJoin)
    return replace(step, left=_with_groups(step.left, aggregate))
