"""Add steps to a relation, from expressions whose names are resolved."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any, Literal

from replay_pipeline import duck
from replay_pipeline.sql import aggregates as a
from replay_pipeline.sql import clauses as c
from replay_pipeline.sql import relations as r
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.passes.one_answer.keys import sort_key
from replay_pipeline.sql.tree import NotUnderstood, Tree

Operator = Literal["<", "<=", ">", ">="]
_OPERATORS: dict[str, tuple[Operator, ...]] = {
    "COMPARE_LESSTHAN": ("<",),
    "COMPARE_LESSTHANOREQUALTO": ("<=",),
    "COMPARE_GREATERTHAN": (">",),
    "COMPARE_GREATERTHANOREQUALTO": (">=",),
    "COMPARE_EQUAL": (">=", "<="),
}
_MIRRORED: dict[Operator, Operator] = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_COLUMN = "_column"


def columns_in(tree: Any) -> r.Names:
    names = (node["column_names"][0] for node in t.nodes(tree) if node.get("class") == "COLUMN_REF")
    return frozenset(name for name in names if name.startswith(_COLUMN) or name in r.TIMES)


def stored_name(tree: Tree) -> str | None:
    """If it is a column and no more."""
    name = c.bare_name(tree)
    return name if name and name.startswith(_COLUMN) else None


class Steps:
    """For one model. `ties` are the columns that only break ties."""

    def __init__(self, db: duck.Connection) -> None:
        self.db = db
        self.ties: set[str] = set()
        self._numbers = count(1)

    def name(self) -> str:
        return f"{_COLUMN}{next(self._numbers)}"

    def written(self, tree: Tree) -> r.Expression:
        return r.Expression(stored_name(tree) or f"({t.expression_sql(self.db, tree)})", columns_in(tree))

    def extended(self, step: r.Step, trees: Sequence[Tree], *, anew: bool = False) -> tuple[r.Step, list[str]]:
        """With a column for each expression. One that is a column already stays that, unless all are made `anew`."""
        own: dict[r.Expression, str] = {}
        names, unnesting = [], set()
        for tree in trees:
            if anew or not (name := stored_name(tree)):
                name = own.setdefault(self.written(tree), self.name())
                unnesting |= {name} if any(map(a.is_unnest, t.nodes(tree))) else set()
            names.append(name)
        columns = {name: expression for expression, name in own.items()}
        return r.Extend(step, columns, frozenset(unnesting)) if columns else step, names

    def conditions(self, tree: Tree) -> Iterator[r.Condition]:
        for each in c.conjuncts(tree):
            if each["class"] == "BETWEEN" and columns_in(each) & r.TIMES:
                holes = {key: each[key] for key in ("input", "lower", "upper")}
                yield from self.conditions(t.expression(self.db, "input >= lower AND input <= upper", **holes))
            elif bounds := self._bounds(each):
                yield from bounds
            else:
                yield self.written(each)

    def outer_join(
        self, kind: Literal["left", "full", "single", "mark"], left: r.Step, right: r.Step, on: Sequence[Tree]
    ) -> r.OuterJoin:
        between = []
        for condition in (each for tree in on for each in self.conditions(tree)):
            if kind != "full" and condition.columns - r.TIMES <= right.provides:
                right = r.where(right, [condition])
            elif isinstance(condition, r.Bound) or condition.columns & r.TIMES:
                raise NotUnderstood("a time parameter in the condition of an outer join")
            else:
                between.append(condition)
        return r.OuterJoin(kind, left, right, between, self.name())

    def aggregate(self, step: r.Step, keys: Sequence[str], calls: Mapping[str, Tree]) -> r.Aggregate:
        """A call's constants stay in it, since some must be constant. All else is computed below."""
        values = [each for call in calls.values() for each in _values_of(call) if columns_in(each)]
        step, names = self.extended(step, values)
        moved, written = {id(each): t.column(name) for each, name in zip(values, names, strict=True)}, {}
        for name, own in calls.items():
            call = t.replaced(own, lambda node: moved.get(id(node)))
            first, condition = (
                self.written(each).sql if each else "true"
                for each in (next(iter(a.arguments(call)), None), call["filter"])
            )
            function = a.name_of(call) if len(call["arguments"]) < 2 else ""  # `max(x, 2)` is no maximum
            written[name] = r.Call(function, self.written(call), first, condition, call["distinct"])
        return r.Aggregate(step, [*dict.fromkeys(keys)], written)

    def windows(self, step: r.Step, calls: Mapping[str, Tree], only: str | None = None) -> r.Step:
        groups: dict[object, dict[str, Tree]] = {}
        for name, call in calls.items():
            shape = str(t.essence([call["partitions"], call["orders"]])), _is_plain_aggregate(call)
            groups.setdefault(shape, {})[name] = call
        for own in groups.values():
            is_aggregate = _is_plain_aggregate(next(iter(own.values())))
            step = self._joined_with_groups(step, own) if is_aggregate else self._window(step, own, only)
        return step

    def first_rows(self, step: r.Step, keys: list[Tree], orders: list[Tree], start: int, end: int | None) -> r.Step:
        """In each group of rows with the same keys, those after the number `start`, up to `end`."""
        # By one value, DuckDB keeps only the first rows of each group, and sorts none.
        orders = [c.ascending(sort_key(self.db, orders))] if orders else []
        call, number = (
            t.expression(self.db, "row_number() OVER ()") | {"partitions": keys, "orders": orders},
            self.name(),
        )
        only = [f"{number} > {start}"] * bool(start) + [f"{number} <= {end}"] * (end is not None)
        return self.windows(step, {number: call}, " AND ".join(only) or "true")

    def _window(self, step: r.Step, calls: Mapping[str, Tree], only: str | None) -> r.Window:
        first = next(iter(calls.values()))
        values = [each for call in calls.values() for each in _values_of(call) if columns_in(each)]
        step, names = self.extended(step, values)
        moved = {id(each): t.column(name) for each, name in zip(values, names, strict=True)}
        keys = [moved[id(each)]["column_names"][0] for each in first["partitions"] if id(each) in moved]
        own = {name: t.replaced(call, lambda node: moved.get(id(node))) for name, call in calls.items()}
        order = [name for each in next(iter(own.values()))["orders"] for name in columns_in(each)]
        ties = set[str]()
        while order and order[-1] in self.ties:
            ties.add(order.pop())
        ties -= {*order, *keys, *columns_in([call["arguments"] for call in own.values()])}
        written = {name: self.written(call | {"partitions": [t.column(r.SEGMENT)]}) for name, call in own.items()}
        return r.Window(step, [*dict.fromkeys(keys)], frozenset(order), frozenset(ties), written, only)

    def _joined_with_groups(self, step: r.Step, windows: Mapping[str, Tree]) -> r.Step:
        template, calls = t.expression(self.db, "f()"), {}
        for name, window in windows.items():
            own = {"arguments": window["arguments"], "distinct": window["distinct"], "filter": window["filter_expr"]}
            ordered = {"order_bys": template["order_bys"] | {"orders": window["arg_orders"]}}
            function = "count_star" if not window["arguments"] else a.name_of(window)
            calls[name] = t.called(template, function) | own | ordered
        step, keys = self.extended(step, next(iter(windows.values()))["partitions"])
        copied, copies = self.extended(step, [*map(t.column, keys)], anew=True)
        same = [
            r.Expression(f"{key} IS NOT DISTINCT FROM {copy}", frozenset([key, copy]))
            for key, copy in zip(keys, copies, strict=True)
        ]
        return r.Join([step, self.aggregate(copied, copies, calls)], same)

    def _bounds(self, condition: Tree) -> list[r.Bound]:
        for value, limit in ("left", "right"), ("right", "left"):
            own, times = (columns_in(condition.get(side)) for side in (value, limit))
            if own and times and times <= r.TIMES and not own & r.TIMES:
                operators = _OPERATORS.get(condition["type"], ())
                sides = self.written(condition[value]), self.written(condition[limit]).sql
                return [r.Bound(sides[0], each if value == "left" else _MIRRORED[each], sides[1]) for each in operators]
        return []


def _is_plain_aggregate(window: Tree) -> bool:
    return window["type"] == "WINDOW_AGGREGATE" and a.sees_whole_partition(window)


def _values_of(call: Tree) -> list[Tree]:
    """The expressions that a call computes for each row that it gets."""
    orders = [*call.get("order_bys", {}).get("orders", ()), *call.get("orders", ()), *call.get("arg_orders", ())]
    others = (call.get(key) for key in ("filter", "filter_expr", "start_expr", "end_expr"))
    return [
        *a.arguments(call),
        *call.get("partitions", ()),
        *(each["expression"] for each in orders),
        *filter(None, others),
    ]
