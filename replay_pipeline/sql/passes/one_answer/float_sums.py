"""Sums and averages of floats that no order of rows can change.

Each float is cut into two integers, which add up exactly. Only joining the two sums rounds. A float that they cannot
hold, because it is above 4e12, below 1e-9 or not finite, is added apart, in ascending order. In a
window that moves, listing those would take quadratic time, so there two more pairs reach from 2e-31 to 2e34.

An average of exact numbers is their sum over their count. DuckDB's own depends on which other aggregates there are.
"""

import json
from itertools import count
from typing import NamedTuple

from replay_pipeline import duck
from replay_pipeline.project.parameters import with_parameters
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.aggregates import AVERAGES, SUMS, arguments, is_aggregate, name_of, sees_whole_partition
from replay_pipeline.sql.clauses import unnamed
from replay_pipeline.sql.passes.one_answer.calls import by_own_values, filter_field
from replay_pipeline.sql.passes.query import PARAMETER_TYPES, Query
from replay_pipeline.sql.tree import NotUnderstood, Tree

_MARK = "float sum "
_MOST_DECIMALS = 18


class _Band(NamedTuple):
    """The floats from 2 ** `low` up to 2 ** `high`. Each is a whole number of units of 2 ** (`high` - 124)."""

    low: int
    high: int

    @property
    def holds(self) -> str:
        return f"(abs(x) >= {2.0**self.low:.17e} AND abs(x) < {2.0**self.high:.17e})"


_ORDINARY, _TINY, _HUGE = _Band(-30, 42), _Band(-102, -30), _Band(42, 114)


def with_exact_sums(query: Query, tree: Tree) -> Tree:
    """Raises NotUnderstood."""
    if not any(map(_is_sum, t.nodes(tree))):
        return tree
    kinds, numbers = _types_added(query, tree), count()

    def exact(node: Tree) -> Tree | None:
        if not _is_sum(node):
            return None
        kind = kinds.get(next(numbers), {"id": ""})
        call = {key: t.replaced(each, exact) for key, each in node.items()}
        if kind["id"] in ("DOUBLE", "FLOAT"):
            call = _exact(query.db, call)
        elif name_of(call) in AVERAGES and kind["id"].endswith(("INT", "INTEGER", "DECIMAL")):
            call = _sum_over_count(query.db, call, kind.get("type_info", {}).get("scale", 0))
        return call | {"alias": node["alias"]}

    found: Tree = t.replaced(tree, exact)
    return found


def _is_sum(node: Tree) -> bool:
    return name_of(node) in SUMS | AVERAGES and (is_aggregate(node) or node.get("class") == "WINDOW")


def _types_added(query: Query, tree: Tree) -> dict[int, Tree]:
    """By the number of each sum. Only DuckDB's bound plan has them, so each sum gets a mark."""
    numbers = count()

    def marked(node: Tree) -> Tree | None:
        if not _is_sum(node):
            return None
        mark, field = t.expression(query.db, f"'{_MARK}{next(numbers)}' = ''"), filter_field(node)
        call = {key: t.replaced(each, marked) for key, each in node.items()}
        return call | {field: t.expression(query.db, "coalesce(a, b)", a=call[field] or mark, b=mark)}

    values = {name: f"(NULL::{kind})" for name, kind in PARAMETER_TYPES.items()}
    sql, _ = with_parameters(query.on_empty_inputs(t.replaced(tree, marked)), values)
    (text,) = duck.row(query.db, f"SELECT json_serialize_plan({duck.text(sql)}, optimize := false, skip_null := true)")
    if (plan := json.loads(text))["error"]:
        raise NotUnderstood("a sum whose type is not known")
    found: dict[int, Tree] = {}
    for call in t.nodes(plan):
        if call.get("expression_class") in ("BOUND_AGGREGATE", "BOUND_WINDOW"):
            texts = (each.get("value") for each in t.nodes([call.get("filter"), call.get("filters")]))
            marks = {int(each.removeprefix(_MARK)) for each in texts if str(each).startswith(_MARK) and each}
            found |= dict.fromkeys(marks, call["arguments"][0]) if marks else {}
    return found


def _sum_over_count(db: duck.Connection, call: Tree, scale: int) -> Tree:
    """A decimal is made an integer first, so that only the division rounds."""
    parts = {"total": unnamed(t.called(call, "sum")), "n": unnamed(t.called(call, "count"))}
    unit = 10**scale if scale <= _MOST_DECIMALS else 1
    total = "replace(total::VARCHAR, '.', '')::HUGEINT" if unit > 1 else "total"
    return t.expression(db, f"{total}::DOUBLE / (n::HUGEINT * {unit})::DOUBLE", **parts)


def _exact(db: duck.Connection, call: Tree) -> Tree:
    if len(call["arguments"]) != 1 or call.get("export_state"):
        raise NotUnderstood(f"{name_of(call)} as a method")
    if call["distinct"] or t.classes(call["arguments"]) & {"SUBQUERY", "STAR"}:
        return by_own_values(call)
    field, value = filter_field(call), t.expression(db, "x::DOUBLE", x=unnamed(arguments(call)[0]))
    unordered = {"arg_orders": []} if call["class"] == "WINDOW" else {"order_bys": call["order_bys"] | {"orders": []}}

    def part(function: str, argument: str, condition: str | None = None) -> Tree:
        own = call[field]
        if condition:
            own = t.expression(db, f"CASE WHEN own THEN {condition} END" if own else condition, x=value, own=own)
        given = [{"name": "", "expression": t.expression(db, argument, x=value)}]
        return unnamed(t.called(call, function)) | unordered | {"arguments": given, field: own}

    is_moving = call["class"] == "WINDOW" and not sees_whole_partition(call)
    bands, parts, terms = [_ORDINARY, _TINY, _HUGE] if is_moving else [_ORDINARY], {"n": part("count", "x")}, []
    for place, band in enumerate(bands):
        scaled = f"(CASE WHEN {band.holds} THEN x * {2.0 ** (62 - band.high):.17e} WHEN x IS NOT NULL THEN 0 END)"
        parts[f"high{place}"] = part("sum", f"trunc({scaled})::BIGINT")
        parts[f"low{place}"] = part("sum", f"(({scaled} - trunc({scaled})) * {2.0**62:.17e})::BIGINT")
        units = 2.0 ** (band.high - 62), 2.0 ** (band.high - 124)
        terms += [f"(high{place}::DOUBLE * {units[0]:.17e} + low{place}::DOUBLE * {units[1]:.17e})"]
    others = f"NOT ({' OR '.join(band.holds for band in bands)} OR x = 0)"
    if is_moving:
        parts["endless"], others = part("sum", "x", "NOT isfinite(x)"), f"{others} AND isfinite(x)"
        terms += ["coalesce(endless, 0)"]
    total = " + ".join([*terms, "coalesce(list_sum(list_sort(others)), 0)"])
    parts["others"] = part("list", "x", others)
    return t.expression(db, total if name_of(call) in SUMS else f"({total}) / n", **parts)
