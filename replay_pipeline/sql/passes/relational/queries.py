"""Queries, the tables in their FROM, and the subqueries in their expressions."""

from contextlib import suppress
from typing import Literal

from replay_pipeline import duck
from replay_pipeline.sql import aggregates as a
from replay_pipeline.sql import clauses as c
from replay_pipeline.sql import relations as r
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.passes.query import TIE, Query, in_order
from replay_pipeline.sql.passes.relational import names, selects
from replay_pipeline.sql.passes.relational.expressions import GroupResolver, Resolver
from replay_pipeline.sql.passes.relational.names import Column, Table
from replay_pipeline.sql.passes.relational.steps import Steps, columns_in
from replay_pipeline.sql.tree import NotUnderstood, Tree

# For no rows, these give 0. All other aggregates give NULL.
_ZERO_FOR_NONE = {*a.COUNTS, "regr_count", "approx_count_distinct", "entropy"}


class Translator:
    """For one model. Its methods raise NotUnderstood."""

    def __init__(self, query: Query) -> None:
        self._db = query.db
        self._steps = Steps(query.db)
        self._inputs = {
            str(read).lower(): (read, [name for name, _ in each or ()]) for read, each in query.inputs.items()
        }
        self._inputs |= {in_order(name): (read, [*own, TIE]) for name, (read, own) in self._inputs.items()}

    def query(self, node: Tree) -> Table:
        if _is_constant(node):
            return self._constant(node)
        if node["type"] != "SELECT_NODE":
            return self._set_operation(node)
        rows, items = self._rows(node)
        selects.filter_rows(rows, [*c.conjuncts(node["where_clause"])])
        return selects.output(node, rows, items)

    def _rows(self, select: Tree) -> tuple[Resolver, list[selects.Item]]:
        step, columns = self._source(select["from_table"])
        items = selects.items_of(select, columns)
        return Resolver(self._steps, step, columns, self._subquery, selects.aliases_of(items)), items

    def _constant(self, query: Tree) -> Table:
        try:
            own = self._db.sql(sql := t.to_sql(self._db, query)).columns
        except duck.Error:
            raise NotUnderstood("a table that is made from the columns of another") from None
        columns = [Column(name.lower(), self._steps.name()) for name in own]
        return Table(r.Constant(sql, [each.stored for each in columns]), columns)

    def _source(self, node: Tree) -> Table:
        match node["type"]:
            case "JOIN":
                return self._join(node)
            case "EMPTY":
                return Table(r.Constant("SELECT 1", [self._steps.name()]), [])
            case "SUBQUERY":
                step, columns = self.query(node["subquery"]["node"])
            case "BASE_TABLE":
                read, own = self._inputs[t.table_name(node)]
                stored = {self._steps.name(): name for name in own}
                step, columns = r.Scan(read, stored), [Column(name.lower(), each) for each, name in stored.items()]
            case _ if _is_constant(node):
                step, columns = self._constant(t.serialized(self._db, "SELECT *") | {"from_table": node})
            case _:
                raise NotUnderstood("a table function that reads an input or a time parameter")
        return Table(step, names.as_table(columns, node))

    def _join(self, node: Tree) -> Table:
        if node["ref_type"] not in ("REGULAR", "CROSS", "NATURAL") or node["alias"]:
            raise NotUnderstood("a join with an alias" if node["alias"] else f"an {node['ref_type']} JOIN")
        if "SUBQUERY" in t.classes(node["condition"]):
            raise NotUnderstood("a subquery in the condition of a join")
        steps, kind, left, right = (
            self._steps,
            node["join_type"],
            self._source(node["left"]),
            self._source(node["right"]),
        )
        columns, pairs = [*left.columns, *right.columns], list(names.shared(left.columns, right.columns, node))
        on = [t.expression(self._db, f"{own.stored} = {other.stored}") for own, other in pairs]
        on += map(Resolver(steps, left.step, columns, self._subquery, {}), c.conjuncts(node["condition"]))
        step: r.Step
        if kind in ("SEMI", "ANTI"):
            step = steps.outer_join("mark", left.step, right.step, on)
            condition = r.Expression(f"{step.found} = {kind == 'SEMI'}", frozenset([step.found]))
            return Table(r.Filter(step, [condition]), left.columns)
        if kind == "INNER":
            step = r.where(_product(left.step, right.step), (each for tree in on for each in steps.conditions(tree)))
        else:
            kept, other = (right, left) if kind == "RIGHT" else (left, right)
            step = steps.outer_join("left" if kind in ("LEFT", "RIGHT") else "full", kept.step, other.step, on)
        for own, other_side in pairs:
            stored = other_side.stored if kind == "RIGHT" else own.stored
            if kind not in ("INNER", "LEFT", "RIGHT"):
                either = t.expression(self._db, f"coalesce({own.stored}, {other_side.stored})")
                step, (stored,) = steps.extended(step, [either])
            columns = names.merged(columns, (own, other_side), stored)
        return Table(step, columns)

    def _set_operation(self, node: Tree) -> Table:
        steps, kind, tables = self._steps, node["setop_type"], [*map(self.query, c.branches(node))]
        if kind == "UNION_BY_NAME":
            by_name = [{each.name: each.stored for each in table.columns} for table in tables]
            if any("" in own or len(own) < len(table.columns) for own, table in zip(by_name, tables, strict=True)):
                raise NotUnderstood("UNION BY NAME of a column without a name")
            lined_up = [
                (name, [own.get(name) for own in by_name]) for name in {name: 0 for own in by_name for name in own}
            ]
        elif len({len(table.columns) for table in tables}) > 1:
            raise NotUnderstood("a value that becomes several columns")
        else:
            lined_up = [
                (own[0].name, [each.stored for each in own])
                for own in zip(*(table.columns for table in tables), strict=True)
            ]
        columns = [Column(name, steps.name()) for name, _ in lined_up]
        sources = {
            column.stored: [r.Expression.of(each) if each else r.Expression("NULL") for each in own]
            for column, (_, own) in zip(columns, lined_up, strict=True)
        }
        side = steps.name()
        step: r.Step = r.Union(
            [each.step for each in tables], sources | {side: [r.Expression(str(at)) for at in range(len(tables))]}
        )
        if "UNION" not in kind:
            step = self._counted(node, step, [*sources], side, len(tables))
        elif not node["setop_all"]:
            step = steps.aggregate(step, [*sources], {})
        # With any other ORDER BY, a LIMIT has been moved into a query of its own.
        orders = [order | {"expression": t.column(each)} for order in c.orders(node) for each in sources]
        return Table(selects.limited(steps, step, node, orders), columns)

    def _counted(self, node: Tree, union: r.Step, keys: list[str], side: str, branches: int) -> r.Step:
        """INTERSECT and EXCEPT go by how many copies of a row each branch has."""
        counts = {
            self._steps.name(): t.expression(self._db, f"count(*) FILTER ({side} = {at})") for at in range(branches)
        }
        step, (first, *others) = self._steps.aggregate(union, keys, counts), counts
        own = first if node["setop_all"] else f"least({first}, 1)"
        copies = (
            f"least({own}, {', '.join(others)})" if node["setop_type"] == "INTERSECT" else " - ".join([own, *others])
        )
        return self._steps.extended(step, [t.expression(self._db, f"unnest(range({copies}))")])[0]

    def _subquery(self, node: Tree, outer: Resolver) -> Tree:
        """Join it to the outer rows, and return the expression for its value."""
        inner, kind = node["subquery"]["node"], node["subquery_type"]
        if kind == "ANY":
            return self._among(node, outer)
        with suppress(NotUnderstood):  # as when it names a column of the outer query
            table = self.query(inner)
            if kind == "SCALAR":
                return self._joined(outer, "single", table.step, []) and t.column(table.columns[0].stored)
            return self._joined(outer, "mark", self._if_any(table.step), [])
        rows, items, on = self._correlated(inner, outer)
        if not a.is_grouped(inner):
            if any(map(a.is_unnest, t.nodes(inner["select_list"]))):
                raise NotUnderstood("unnest in a correlated subquery")
            if kind != "SCALAR":
                return self._joined(outer, "mark", rows.step, on)
            value = rows(items[0][1])
            if rows.windows:
                raise NotUnderstood("a window in a correlated subquery")
            step, (name,) = self._steps.extended(rows.step, [value], anew=True)
            return self._joined(outer, "single", step, on) and t.column(name)
        if kind != "SCALAR":
            raise NotUnderstood("EXISTS of a correlated aggregate")
        return self._correlated_aggregate(rows, items[0][1], on, outer)

    def _joined(self, outer: Resolver, kind: Literal["single", "mark"], step: r.Step, on: list[Tree]) -> Tree:
        outer.step = join = self._steps.outer_join(kind, outer.step, step, on)
        return t.column(join.found)

    def _if_any(self, step: r.Step) -> r.Step:
        """One row, while there is any."""
        extended, keys = self._steps.extended(step, [t.expression(self._db, "true")])
        return self._steps.aggregate(extended, keys, {})

    def _among(self, node: Tree, outer: Resolver) -> Tree:
        """IN is NULL, and not false, where a NULL on either side might have been equal."""
        step, columns = self.query(node["subquery"]["node"])
        if node["comparison_type"] != "COMPARE_EQUAL" or len(columns) != 1:
            raise NotUnderstood("ANY, ALL, or IN with several columns")
        holes = {"x": outer(node["child"]), "y": t.column(columns[0].stored)}
        if not columns_in(holes["x"]).isdisjoint(outer.windows):
            raise NotUnderstood("a window function before IN")
        nulls = r.where(step, self._steps.conditions(t.expression(self._db, "y IS NULL", **holes)))
        holes |= {
            "found": self._joined(outer, "mark", step, [t.expression(self._db, "x = y", **holes)]),
            "has_null": self._joined(outer, "mark", self._if_any(nulls), []),
            "has_any": self._joined(outer, "mark", self._if_any(step), []),
        }
        unknown = "has_null OR (x IS NULL AND has_any)"
        return t.expression(self._db, f"CASE WHEN found THEN true WHEN {unknown} THEN NULL ELSE false END", **holes)

    def _correlated(self, select: Tree, outer: Resolver) -> tuple[Resolver, list[selects.Item], list[Tree]]:
        """Its rows and its columns, and the conditions of its WHERE that name the outer query's columns."""
        clauses = ("modifiers", "group_sets", "having", "qualify")
        if (
            select["type"] != "SELECT_NODE"
            or any(map(select.get, clauses))
            or select["aggregate_handling"] != "STANDARD_HANDLING"
        ):
            raise NotUnderstood("a correlated subquery with more than a WHERE")
        (rows, items), on = self._rows(select), []
        for condition in c.conjuncts(select["where_clause"]):
            rows.outer = None if "SUBQUERY" in t.classes(condition) else outer
            if columns_in(resolved := rows(condition)) - r.TIMES <= rows.step.provides:
                rows.step = r.where(rows.step, self._steps.conditions(resolved))
            else:
                on.append(resolved)
        rows.outer = None
        return rows, items, on

    def _correlated_aggregate(self, rows: Resolver, item: Tree, on: list[Tree], outer: Resolver) -> Tree:
        """It is grouped by what it compares with the outer row."""
        sides = []
        for condition in on:
            own = [side for side in ("left", "right") if columns_in(condition.get(side)) & rows.step.provides]
            if (
                condition["type"] != "COMPARE_EQUAL"
                or len(own) != 1
                or columns_in(condition[own[0]]) - rows.step.provides
            ):
                raise NotUnderstood("an aggregate in a subquery that is correlated by more than equality")
            sides += own
        groups = GroupResolver(rows, [each[side] for each, side in zip(on, sides, strict=True)])
        value = groups(item)
        if groups.windows or "SUBQUERY" in t.classes(item) or any(map(a.is_unnest, t.nodes(value))):
            raise NotUnderstood("a window, a subquery or unnest in a correlated aggregate")
        on = [each | {side: t.column(key)} for each, side, key in zip(on, sides, groups.keys, strict=True)]
        self._joined(outer, "single", self._steps.aggregate(rows.step, groups.keys, groups.calls), on)
        zeros = {name for name, call in groups.calls.items() if a.name_of(call) in _ZERO_FOR_NONE}

        def for_no_rows(node: Tree) -> Tree | None:
            is_zero = c.bare_name(node) in zeros
            return t.expression(self._db, "coalesce(x, 0)", x=node) | {"alias": node["alias"]} if is_zero else None

        found: Tree = t.replaced(value, for_no_rows)
        return found


def _is_constant(node: Tree) -> bool:
    return not any(each.get("type") in ("BASE_TABLE", "VALUE_PARAMETER") for each in t.nodes(node))


def _product(*sides: r.Step) -> r.Join:
    """One join of all tables, so that DuckDB may order them."""
    joins = [each if isinstance(each, r.Join) else r.Join([each]) for each in sides]
    return r.Join([side for each in joins for side in each.sides], [on for each in joins for on in each.conditions])
