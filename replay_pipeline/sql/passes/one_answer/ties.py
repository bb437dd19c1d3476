"""Close every order that a query leaves open, by one rule.

Where an order matters, each table in the FROM gets a hidden column that sorts its rows. For an input, that is its fixed
order. A subquery sorts by its ORDER BY, and then as its own rows do: by its tables from left to right, by its groups'
keys, by all columns after DISTINCT, or by the branches of UNION ALL.
"""

from functools import reduce
from itertools import count
from typing import Any, NamedTuple

from replay_pipeline import duck
from replay_pipeline.sql import aggregates as a
from replay_pipeline.sql import clauses as c
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.passes.one_answer import calls, keys
from replay_pipeline.sql.passes.query import TIE, in_order
from replay_pipeline.sql.tree import NotUnderstood, Tree

_ENCODED = "create_sort_key(x, 'ASC NULLS LAST', NULL::VARCHAR, 'ASC NULLS LAST')"
_NULL_LAST = r"coalesce(x, '\xFF'::BLOB)"


class _Hidden(NamedTuple):
    table: str
    column: str


class TieBreaker:
    """With `is_reversed`, groups and distinct rows come in the opposite order."""

    def __init__(self, db: duck.Connection, *, is_reversed: bool = False) -> None:
        self._db = db
        self._is_reversed = is_reversed
        self._numbers = count(1)
        self._encoded: set[str | None] = set()

    def query(self, node: Tree, hidden: str | None = None) -> Tree:
        """With `hidden`, it gets a last column of that name, which sorts its rows. Raises NotUnderstood."""
        is_select = node["type"] == "SELECT_NODE"
        is_set = not is_select or bool(c.modifier(node, "DISTINCT") and not c.distinct_on(node))
        if hidden and c.is_by_all(node):
            if c.orders(node)[0]["type"] == "DESCENDING" or "FIRST" in c.orders(node)[0]["null_order"]:
                raise NotUnderstood("ORDER BY ALL in another direction")
            return self._by_all_columns(node, hidden)
        if is_set and not c.is_by_all(node) and (c.modifier(node, "LIMIT") or (hidden and c.orders(node))):
            return self._select(self._ordering_afterwards(node), hidden)
        if is_set and hidden and (is_select or not (node["setop_all"] and "UNION" in node["setop_type"])):
            return self._by_all_columns(node, hidden)
        return self._select(node, hidden) if is_select else self._branches(node, hidden)

    def _new_name(self) -> str:
        return f"{TIE}{next(self._numbers)}"

    def _over(self, select_list: str, source: Tree, **holes: Tree) -> Tree:
        return t.filled(self._db, f"SELECT {select_list}", **holes) | {"from_table": source}

    def _by_all_columns(self, node: Tree, hidden: str) -> Tree:
        rows = self._new_name()
        key = self._turned(t.column(rows))
        return self._over(f"*, key AS {hidden}", t.subquery(self.query(node), rows), key=key)

    def _turned(self, value: Tree) -> Tree:
        return t.expression(self._db, "create_sort_key(x, 'DESC NULLS FIRST')", x=value) if self._is_reversed else value

    def _sortable(self, hidden: str, orders: list[Tree], key: list[Tree]) -> Tree:
        """The hidden column, which sorts as the orders and then the key do.

        Sort keys are joined end to end. One inside another would be escaped, and double in length at each level.
        """
        is_encoded = [c.bare_name(each) in self._encoded for each in key]
        self._encoded |= {hidden} if orders or any(is_encoded) else set()
        if not orders and (len(key) < 2 or not any(is_encoded)):
            value = key[0] if len(key) == 1 else t.call(self._db, "row", *key) if key else t.expression(self._db, "0")
            return value | {"alias": hidden}
        parts = [keys.sort_key(self._db, orders)] if orders else []
        for each, is_key in zip(key, is_encoded, strict=True):
            parts += [t.expression(self._db, _NULL_LAST if is_key else _ENCODED, x=each)]
        joined = reduce(lambda one, other: t.expression(self._db, "x || y", x=one, y=other), parts)
        return joined | {"alias": hidden}

    def _ordering_afterwards(self, node: Tree) -> Tree:
        """DISTINCT, UNION and the like, with their ORDER BY and LIMIT in a query around them."""
        inner, outer = (
            [m for m in node["modifiers"] if (m["type"] == "DISTINCT_MODIFIER") is is_inner]
            for is_inner in (True, False)
        )
        around = self._over("*", t.subquery(node | {"modifiers": inner}, self._new_name())) | {"modifiers": outer}
        orders = [
            each | {"expression": keys.as_output(node, each["expression"])} if inner else each
            for each in c.orders(node)
        ]
        return _with_orders(around, orders) if orders else around

    def _branches(self, node: Tree, hidden: str | None) -> Tree:
        branches = []
        for place, branch in enumerate(c.branches(node)):
            own = hidden and self._new_name()
            branch = self.query(branch, own)
            if hidden and own:
                key = self._sortable(hidden, [c.ascending(t.expression(self._db, f"{place} + 0"))], [t.column(own)])
                branch = self._over(f"* EXCLUDE ({own}), key AS {hidden}", t.subquery(branch, own + "_rows"), key=key)
            branches.append(branch)
        return node | {"children": branches, "left": None, "right": None}

    def _select(self, node: Tree, hidden: str | None) -> Tree:
        node = node | {key: self._in_subqueries(each) for key, each in node.items() if key != "from_table"}
        asking = [each for each in a.own_nodes(a.expressions_of(node)) if calls.needs_order(each)]
        picks = bool(c.modifier(node, "LIMIT") or c.distinct_on(node)) and not c.is_by_all(node)
        orders_output = bool(hidden or picks or any(each["class"] == "WINDOW" for each in asking))
        node = keys.with_groups_listed(node) if orders_output else node
        is_grouped = a.is_grouped(node)
        is_asked = any(map(a.is_aggregate, asking)) or (orders_output and not is_grouped)
        source, columns = self._source(node["from_table"], is_asked)
        node = _hiding(node | {"from_table": source}, columns)
        of_input = [t.column(each.column) for each in columns]
        of_output = [*map(self._turned, keys.of_groups(self._db, node))] if is_grouped and orders_output else of_input

        def close(call: Tree) -> Tree | None:
            if call.get("class") == "SUBQUERY":
                return call | {"child": t.replaced(call.get("child"), close)}
            if not (a.is_aggregate(call) or call.get("class") == "WINDOW"):
                return None
            inside = {key: t.replaced(each, close) for key, each in call.items()}
            return calls.closed(self._db, inside, of_input if a.is_aggregate(call) else of_output)

        node |= {key: t.replaced(node[key], close) for key in ("select_list", "having", "qualify", "modifiers")}
        key = [*of_output, *keys.of_unnested(self._db, node)] if hidden or picks else []
        items = [self._sortable(hidden, keys.orders_of(node), key)] if hidden else []
        if picks and key:
            node = _with_orders(node, [*c.orders(node), *(c.ascending(self._not_an_alias(each)) for each in key)])
        return node | {"select_list": [*node["select_list"], *items]}

    def _not_an_alias(self, expression: Tree) -> Tree:
        """In ORDER BY, a bare name would mean the output's column before the input's."""
        name = c.bare_name(expression)
        return t.expression(self._db, "coalesce(x)", x=expression) if name and not name.startswith(TIE) else expression

    def _in_subqueries(self, tree: Any) -> Any:
        def rewritten(node: Tree) -> Tree | None:
            if node.get("class") != "SUBQUERY":
                return None
            inner = node["subquery"] | {"node": self.query(node["subquery"]["node"])}
            return node | {"subquery": inner, "child": self._in_subqueries(node.get("child"))}

        return t.replaced(tree, rewritten)

    def _source(self, node: Tree, is_asked: bool) -> tuple[Tree, list[_Hidden]]:
        kind, name, alias = node["type"], self._new_name(), t.alias_of(node)
        if kind == "JOIN":
            return self._join(node, is_asked)
        if kind == "SUBQUERY":
            inner = self.query(node["subquery"]["node"], name if is_asked else None)
            return node | {"subquery": node["subquery"] | {"node": inner}}, [_Hidden(alias, name)] * is_asked
        if kind == "PIVOT":
            raise NotUnderstood("PIVOT")
        node = self._in_subqueries(node)
        if kind == "EMPTY" or not is_asked:
            return node, []
        if kind == "BASE_TABLE":
            own, node = TIE, t.renamed_table(node, in_order(t.table_name(node)))
        elif kind == "EXPRESSION_LIST":
            own = f"col{len(node['values'][0])}"
            rows = [[*row, t.expression(self._db, str(place))] for place, row in enumerate(node["values"])]
            node = t.subquery(self._over("*", node | {"values": rows}), alias)
        elif kind == "TABLE_FUNCTION" and (function := a.name_of(node["function"])).startswith("json_"):
            alias = alias or function  # these cannot run WITH ORDINALITY
            return t.subquery(self._over(f"*, rowid AS {name}", node), alias), [_Hidden(alias, name)]
        elif kind == "TABLE_FUNCTION" and node["with_ordinality"] == "WITHOUT_ORDINALITY":
            own, alias = "ordinality", alias or a.name_of(node["function"])
            node = node | {"with_ordinality": "WITH_ORDINALITY"}
        else:
            raise NotUnderstood("the order of a table function's rows")
        return t.subquery(self._over(f"* RENAME ({own} AS {name})", node), alias), [_Hidden(alias, name)]

    def _join(self, node: Tree, is_asked: bool) -> tuple[Tree, list[_Hidden]]:
        if node["ref_type"] not in ("REGULAR", "CROSS", "NATURAL", "ASOF"):
            raise NotUnderstood(f"a {node['ref_type']} JOIN")
        shows_right = node["join_type"] not in ("SEMI", "ANTI")
        right = self._without_equals(node) if node["ref_type"] == "ASOF" and shows_right else node["right"]
        (left, before), (right, after) = (
            self._source(node["left"], is_asked),
            self._source(right, is_asked and shows_right),
        )
        joined = node | {"left": left, "right": right, "condition": self._in_subqueries(node["condition"])}
        return joined, [*before, *after]

    def _without_equals(self, join: Tree) -> Tree:
        """Of the rows that an ASOF JOIN cannot tell apart, it gets only the last."""
        right, compared = join["right"], [*map(t.column, join["using_columns"])]
        if join["join_type"] not in ("INNER", "LEFT") or not (alias := t.alias_of(right)):
            raise NotUnderstood("this kind of ASOF JOIN")
        for condition in c.conjuncts(join["condition"]):
            sides = [condition.get("left", {}), condition.get("right", {})]
            own = [side for side in sides if _tables_named(side) == {alias}]
            if condition["class"] != "COMPARISON" or len(own) != 1 or None in _tables_named(sides):
                raise NotUnderstood("an ASOF JOIN whose condition does not name each column's table")
            compared += own
        later = t.expression(self._db, "lead(true) OVER ()") | {"partitions": compared}
        return t.subquery(self._over("*", right) | {"qualify": t.expression(self._db, "x IS NULL", x=later)}, alias)


def _tables_named(tree: Any) -> set[str | None]:
    names = (node["column_names"] for node in t.nodes(tree) if node.get("class") == "COLUMN_REF")
    return {each[0].lower() if len(each) > 1 else None for each in names}


def _with_orders(select: Tree, orders: list[Tree]) -> Tree:
    found = c.modifier(select, "DISTINCT"), {"type": "ORDER_MODIFIER", "orders": orders}, c.modifier(select, "LIMIT")
    return select | {"modifiers": [*filter(None, found)]}


def _names(tree: Any) -> set[str]:
    return {c.bare_name(node) or node.get("schema", "").lower() for node in t.nodes(tree)}


def _aliases(source: Tree) -> set[str]:
    return _aliases(source["left"]) | _aliases(source["right"]) if source["type"] == "JOIN" else {t.alias_of(source)}


def _names_across(source: Tree) -> set[str]:
    """Those by which a join's condition, or a lateral table, might read a table of the same FROM."""
    if source["type"] != "JOIN":
        return set()
    lateral = _names(source["right"]) & _aliases(source["left"])
    return lateral | _names(source["condition"]) | _names_across(source["left"]) | _names_across(source["right"])


def _hiding(select: Tree, columns: list[_Hidden]) -> Tree:
    """No `*` shows the hidden columns. Raises NotUnderstood if anything else might."""
    if not columns:
        return select
    items, tables = select["select_list"], {each.table for each in columns if not each.table.startswith(TIE)}
    rest = [each["replace_list"] if t.is_plain_star(each) else each for each in items]
    rest += [select[key] for key in ("where_clause", "group_expressions", "having", "qualify")]
    kinds = {node.get("class") for node in a.own_nodes([rest, [] if c.is_by_all(select) else select["modifiers"]])}
    if "STAR" in kinds or ("POSITIONAL_REFERENCE" in kinds and len(columns) > 1):
        raise NotUnderstood("COLUMNS, or * inside an expression")
    named = _names([rest, select["modifiers"]]) | _names_across(select["from_table"])
    if whole := sorted(name for name in named if name in tables - {""} or name.startswith("unnamed_subquery")):
        raise NotUnderstood(f"a table and a value that are both named {whole[0]}")

    def excluding(star: Tree) -> Tree:
        own = (each.column for each in columns if star["relation_name"].lower() in ("", each.table))
        return star | {"exclude_list": [*star["exclude_list"], *own]}

    return select | {"select_list": [excluding(each) if t.is_plain_star(each) else each for each in items]}
