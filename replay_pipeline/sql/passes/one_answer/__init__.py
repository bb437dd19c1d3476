"""Rewrite a SELECT so that its rows follow from its inputs alone, whatever the plan, the threads and the memory.

The user's SQL stays as it is, but for the orders that it leaves open and its float sums. Published digests depend on
these rules, so a change to what they compute needs a new member of `Rules`.
"""

import re
from dataclasses import dataclass, replace

from replay_pipeline.sql import tree as t
from replay_pipeline.sql.aggregates import AGGREGATES, name_of
from replay_pipeline.sql.guard import Select
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.one_answer.float_sums import with_exact_sums
from replay_pipeline.sql.passes.one_answer.ties import TieBreaker
from replay_pipeline.sql.passes.query import TIE, Query, in_order
from replay_pipeline.sql.tree import NotUnderstood, Tree

_OWN_NAME = re.compile(rf"(?<!\w){TIE}\d*(?!\w)", re.IGNORECASE)


@dataclass(frozen=True)
class OneAnswer:
    """`select` reads the inputs `ordered` also under the name `in_order`. `tree` has no CTE.

    Unless it `is_rewritten`, the SQL had one answer already.
    """

    select: Select
    tree: Tree
    ordered: frozenset[InputRef] = frozenset()
    is_rewritten: bool = False


def one_answer(query: Query, *, only_ties: bool = False) -> OneAnswer:
    """With `only_ties`, DuckDB adds the floats."""
    if "COLLATE" in t.classes(query.tree):
        raise NotUnderstood("COLLATE")  # which of two equal texts stands for both?
    named = _with_names(query, query.tree)
    tree = TieBreaker(query.db, is_reversed=query.is_reversed).query(named)
    is_typed = all(query.inputs.values())
    if t.essence(tree := with_exact_sums(query, tree) if is_typed and not only_ties else tree) == t.essence(named):
        return OneAnswer(replace(query.select, is_order_free=True), query.tree)
    if _OWN_NAME.search(f"{query.select.body} {query.inputs}"):
        raise NotUnderstood(f"the name {TIE}")
    if is_typed and query.columns_of(tree) != query.output:
        raise NotUnderstood("the names of its columns")
    tables = {t.table_name(node) for node in t.nodes(tree) if node.get("type") == "BASE_TABLE"}
    select = replace(query.select, body=t.to_sql(query.db, tree), tree=tree, is_order_free=True)
    return OneAnswer(select, tree, frozenset(read for read in query.inputs if in_order(str(read)) in tables), True)


def _with_names(query: Query, tree: Tree) -> Tree:
    """A column without an alias is named after its SQL, which may be about to change."""

    def may_change(node: Tree) -> bool:
        return node.get("class") in ("WINDOW", "SUBQUERY") or name_of(node) in AGGREGATES

    def named(item: Tree) -> Tree:
        if (
            item["alias"]
            or "STAR" in {each.get("class") for each in t.nodes(item)}
            or not any(map(may_change, t.nodes(item)))
        ):
            return item
        return item | {"alias": t.expression_sql(query.db, item)}

    def in_select(node: Tree) -> Tree | None:
        if node.get("type") != "SELECT_NODE":
            return None
        own = node | {"select_list": [*map(named, node["select_list"])]}
        return {key: t.replaced(each, in_select) for key, each in own.items()}

    found: Tree = t.replaced(tree, in_select)
    return found
