"""Close the order that one aggregate or window function leaves open."""

from replay_pipeline import duck
from replay_pipeline.sql import aggregates as a
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.clauses import ascending, position, unnamed
from replay_pipeline.sql.tree import NotUnderstood, Tree

_BY_PEERS = {"rank", "dense_rank", "rank_dense", "percent_rank", "cume_dist"}
_BY_PLACE = {"row_number", "ntile", "lag", "lead"}
_VALUES = {"first_value", "last_value", "nth_value", "first", "last"}
_LISTS = {"list", "array_agg", "string_agg", "group_concat", "listagg"}
_DEVIATIONS = {"stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp"}
# Up to so many rows, it is cheap enough to list a frame for each row, or to sort it.
_LISTED_ROWS, _SORTED_ROWS = 100, 10


def filter_field(call: Tree) -> str:
    return "filter_expr" if call["class"] == "WINDOW" else "filter"


def needs_order(node: Tree) -> bool:
    """Whether a call's result may depend on the order of the rows that it gets."""
    if a.is_aggregate(node):
        return a.name_of(node) in a.IN_ORDER and not node["distinct"]
    if node.get("class") != "WINDOW" or ((name := a.name_of(node)) in _BY_PEERS and not node["arg_orders"]):
        return False
    return name in _BY_PLACE | _VALUES or (name in a.IN_ORDER and not node["distinct"]) or _counts_rows(node)


def closed(db: duck.Connection, call: Tree, key: list[Tree]) -> Tree:
    """`key` tells apart the rows that it gets. Raises NotUnderstood."""
    name, ties = a.name_of(call), [*map(ascending, key)]
    if name in a.UNORDERABLE or name == "fill":
        raise NotUnderstood(name)
    if name in _DEVIATIONS and _has_short_frame(call) and not call["distinct"]:
        values = _closed_window(unnamed(t.called(call, "list")), ties)
        return t.expression(db, f"list_aggregate(x::DOUBLE[], '{name}')", x=values) | {"alias": call["alias"]}
    if name in a.IN_ORDER and call["distinct"] and call.get("orders"):
        raise NotUnderstood(f"{name} of DISTINCT values in an ordered window")
    if name in a.ROUNDING or (name in a.IN_ORDER and call["distinct"]):
        call = by_own_values(call)
    if not needs_order(call):
        return call
    return _closed_window(call, ties) if call["class"] == "WINDOW" else _also_ordered_by(call, ties)


def by_own_values(call: Tree) -> Tree:
    _require_linear(call)
    values = [unnamed(each) for each in a.arguments(call) if t.classes(each) & {"COLUMN_REF", "POSITIONAL_REFERENCE"}]
    if "STAR" in t.classes(call["arguments"]) or not call["arguments"]:
        raise NotUnderstood(f"{a.name_of(call)} of COLUMNS, or as a method")
    return _also_ordered_by(call, [*map(ascending, values)])


def _closed_window(call: Tree, ties: list[Tree]) -> Tree:
    """Ties go into the window's own ORDER BY where that leaves each frame as it is, and else into the call's."""
    name, orders = a.name_of(call), [*call["orders"], *ties]
    is_first_of_all = name in ("first_value", "first") and call["start"] == "UNBOUNDED_PRECEDING"
    is_first_of_all &= call["end"] == "CURRENT_ROW_RANGE" and not call["ignore_nulls"]
    has_no_frame = name in _BY_PLACE or (is_first_of_all and call["exclude_clause"] == "NO_OTHER")
    keeps_frame = _counts_rows(call) or (has_no_frame and not call["arg_orders"])
    if name in _VALUES and a.sees_whole_partition(call):
        call, keeps_frame = call | {"start": "UNBOUNDED_PRECEDING", "end": "UNBOUNDED_FOLLOWING"}, True
    if keeps_frame and call["exclude_clause"] in ("GROUP", "TIES"):
        raise NotUnderstood(f"ROWS with EXCLUDE {call['exclude_clause']}")
    takes_order = name in _BY_PLACE | _VALUES | a.IN_ORDER and not call["distinct"]
    # DuckDB gives a frame's rows to an aggregate in order, but `mode` keeps counts from one frame to the next.
    if takes_order and (call["arg_orders"] or not keeps_frame or name == "mode"):
        if name not in _BY_PLACE | _VALUES | _LISTS and not call["arg_orders"]:
            _require_linear(call)
        call = _also_ordered_by(call, orders)
    return call | {"orders": orders} if keeps_frame else call


def _require_linear(call: Tree) -> None:
    """With an ORDER BY in an aggregate, DuckDB sorts each row's frame anew."""
    if call["class"] == "WINDOW" and not (a.sees_whole_partition(call) or _has_short_frame(call, _SORTED_ROWS)):
        raise NotUnderstood(f"{a.name_of(call)} over a long frame that moves")


def _has_short_frame(call: Tree, most: int = _LISTED_ROWS) -> bool:
    if call["class"] != "WINDOW" or not all(call[end].endswith("ROWS") for end in ("start", "end")):
        return False
    places = [position(call[end]) for end in ("start_expr", "end_expr") if call[end]]
    return None not in places and sum(filter(None, places)) < most


def _counts_rows(window: Tree) -> bool:
    return "ROWS" in window["start"] + window["end"]


def _also_ordered_by(call: Tree, orders: list[Tree]) -> Tree:
    if call["class"] == "WINDOW":
        return call | {"arg_orders": [*call["arg_orders"], *orders]}
    return call | {"order_bys": call["order_bys"] | {"orders": [*call["order_bys"]["orders"], *orders]}}
