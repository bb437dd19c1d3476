"""DuckDB's aggregates, by what their result depends on beside the values. A test holds these lists to its catalog."""

from collections.abc import Iterator
from typing import Any

from replay_pipeline.sql.tree import Tree

COUNTS = {"count", "count_star"}
SUMS = {"sum", "fsum", "kahan_sum", "sumkahan"}
AVERAGES = {"avg", "mean", "favg"}
# Applied to the results for parts of a group, each of these gives the result for the whole group.
OF_ITS_PARTS = {"min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor"}
ORDER_FREE = {
    *(*COUNTS, *OF_ITS_PARTS, "count_if", "countif", "regr_count", "approx_count_distinct", "bitstring_agg"),
    *("median", "mad", "quantile", "quantile_cont", "quantile_disc", "histogram", "histogram_exact"),
}
# Rounding or approximating makes the order matter to these, and any fixed one will do.
ROUNDING = {
    *("stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp", "sem", "product", "entropy"),
    *("corr", "covar_pop", "covar_samp", "skewness", "kurtosis", "kurtosis_pop", "approx_quantile", "approx_top_k"),
    *(f"regr_{each}" for each in ("avgx", "avgy", "intercept", "r2", "slope", "sxx", "sxy", "syy")),
}
IN_ORDER = {
    *("first", "last", "any_value", "arbitrary", "mode", "list", "array_agg", "string_agg", "group_concat", "listagg"),
    *(f"arg_{end}{nulls}" for end in ("min", "max") for nulls in ("", "_null", "_nulls_last")),
    *("argmin", "argmax", "min_by", "max_by"),
}
# Most are macros, which take no ORDER BY.
UNORDERABLE = {
    *("geomean", "geometric_mean", "weighted_avg", "wavg", "json_group_array", "json_group_object", "lttb"),
    *("json_group_structure", "variant_group_array", "variant_group_object", "combine_aggr", "decimal_average"),
    *("reservoir_quantile", "sum_no_overflow"),
}
UNNESTING = {"unnest", "unlist", "generate_subscripts", "regexp_split_to_table"}
AGGREGATES = SUMS | AVERAGES | ORDER_FREE | ROUNDING | IN_ORDER | UNORDERABLE


def name_of(node: Tree) -> str:
    return str(node.get("function_name", "")).lower()


def is_aggregate(node: Tree) -> bool:
    """With OVER, it is a window instead."""
    return node.get("class") == "FUNCTION" and name_of(node) in AGGREGATES


def is_unnest(node: Tree) -> bool:
    return node.get("class") == "FUNCTION" and name_of(node) in UNNESTING


def arguments(call: Tree) -> list[Tree]:
    return [each["expression"] for each in call["arguments"]]


def own_nodes(tree: Any) -> Iterator[Tree]:
    """Those of some expressions, without what is inside their subqueries."""
    stack = [tree]
    while stack:
        if isinstance(node := stack.pop(), dict):
            yield node
            stack += (each for key, each in reversed(node.items()) if key != "subquery")
        elif isinstance(node, list):
            stack += reversed(node)


def expressions_of(select: Tree) -> list[Any]:
    """What is computed after a SELECT's WHERE and GROUP BY."""
    return [select[clause] for clause in ("select_list", "having", "qualify", "modifiers")]


def is_grouped(select: Tree) -> bool:
    return bool(select["group_sets"] or select["having"] or any(map(is_aggregate, own_nodes(expressions_of(select)))))


def sees_whole_partition(window: Tree) -> bool:
    """Without an ORDER BY, all rows are the current row's peers."""
    ends = {window["start"], window["end"]} - {"UNBOUNDED_PRECEDING", "UNBOUNDED_FOLLOWING"}
    is_whole = not ends or (ends == {"CURRENT_ROW_RANGE"} and not window["orders"])
    return is_whole and window["exclude_clause"] == "NO_OTHER"
