"""The rows of an input that a query's WHERE can keep, where it compares them with the partition's times.

A window only leaves out rows that the query would drop itself. The query still judges those that it gets.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from replay_pipeline import duck
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.clauses import conjuncts
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.query import Query
from replay_pipeline.sql.sandbox import Parameters
from replay_pipeline.sql.tree import NotUnderstood, Tree
from replay_pipeline.timeline.versions import empty

_SCALAR = {"COLUMN_REF", "CONSTANT", "PARAMETER", "CAST", "TYPE", "FUNCTION"}
_SCALAR |= {"COMPARISON", "BETWEEN", "OPERATOR", "CONJUNCTION", "CASE"}
_COMPARISONS = re.compile(r"COMPARE_(EQUAL|BETWEEN|(LESS|GREATER)THAN(OREQUALTO)?)")
# Comparing these with a time or a number cannot fail for some rows alone, as it can for text.
_ORDERED = re.compile(r"date|timestamp.*|u?(tiny|small|big)int|u?integer|float|double|decimal")
_PARAMETER = "_window_parameter_"


@dataclass(frozen=True)
class Window:
    """A row is inside if it meets the `filters` and its `keys` meet the `bounds`, or if one of those raises for it.

    `keys` and `filters` are SQL over the input's columns alone, so they are worked out once for all partitions.
    """

    keys: tuple[str, ...]
    filters: tuple[str, ...]
    bounds: tuple[str, ...]
    plain_keys: frozenset[str] = frozenset()

    def keyed(self, relation: str) -> str:
        """The rows that pass the filters, with `_key0` and so on, and `_raised`."""
        computed = [each for each in (*self.keys, *self.filters) if each not in self.plain_keys]
        tried = {each: f"_tried{place}" for place, each in enumerate(computed)}
        values = {each: f"{tried[each]}.v" if each in tried else each for each in (*self.keys, *self.filters)}
        keys = ", ".join(f"{values[key]} AS _key{place}" for place, key in enumerate(self.keys))
        raised = " OR ".join(f"{name} IS NULL" for name in tried.values()) or "false"
        inner = "".join(f", TRY({{v: {each}}}) AS {name}" for each, name in tried.items())
        rest = f"* EXCLUDE ({', '.join(tried.values())})" if tried else "*"
        passes = " AND ".join(values[each] for each in self.filters) or "true"
        rows = f"SELECT *{inner} FROM {relation}"
        return f"SELECT {rest}, {keys}, {raised} AS _raised FROM ({rows}) WHERE _raised OR {passes}"

    def condition(self, parameters: Parameters, *, any_raised: bool = True) -> str:
        """On the rows of `keyed`. Without `any_raised` it is a plain range, by which DuckDB can skip row groups."""
        inside = " AND ".join(self.bounds)
        for name, value in parameters.items():
            literal = duck.instant(value) if isinstance(value, datetime) else f"DATE '{value}'"
            inside = inside.replace(f"{_PARAMETER}{name}", f"({literal})")
        return f"({inside}{' OR _raised' if any_raised else ''})"


def windows(query: Query) -> dict[InputRef, Window]:
    found = {}
    for read, columns in query.inputs.items() if query.select.parameters else ():
        with suppress(NotUnderstood, RecursionError):
            if columns is not None and not read.lookback:
                found[read] = _window_of(query.db, query.tree, str(read).lower(), dict(columns))
    return {read: window for read, window in found.items() if window}


def _window_of(db: duck.Connection, tree: Tree, table: str, columns: Mapping[str, str]) -> Window | None:
    """For the input that the query calls `table`, in lower case. Each condition is used if it binds by itself."""
    references = [node for node in t.nodes(tree) if node.get("type") == "BASE_TABLE" and t.table_name(node) == table]
    if len(references) != 1 or any(name.lower().startswith(("_key", "_tried", "_raised")) for name in columns):
        return None
    selects = (node for node in t.nodes(tree) if node.get("type") == "SELECT_NODE")
    traced = next(filter(None, (_trace(select, references[0], columns) for select in selects)), None)
    keys: dict[str, bool] = {}
    filters, bounds = [], []
    for condition in traced.conditions if traced else ():
        with suppress(NotUnderstood, duck.Error):
            if "PARAMETER" not in t.classes(condition):
                filters.append(f"({t.expression_sql(db, condition)})::BOOLEAN")
                if _type_of(db, filters[-1], columns) is None:
                    filters.pop()
            elif side := _key_side(condition):
                key = f"({t.expression_sql(db, condition[side])})"
                if _ORDERED.fullmatch(_type_of(db, key, columns) or ""):
                    place = [*keys, key].index(key)
                    bounds.append(_bound(db, condition | {side: t.column(f"_key{place}")}))
                    keys[key] = condition[side]["class"] == "COLUMN_REF"
    plain = frozenset(key for key, is_column in keys.items() if is_column)
    return Window(tuple(keys), tuple(dict.fromkeys(filters)), tuple(bounds), plain) if bounds else None


def _key_side(condition: Tree) -> str | None:
    """The side of a comparison that has the columns, where the other sides have only parameters and constants."""
    if not _COMPARISONS.fullmatch(condition["type"]):
        return None
    sides = [
        side for side in ("left", "right", "input", "lower", "upper") if "COLUMN_REF" in t.classes(condition.get(side))
    ]
    return sides[0] if len(sides) == 1 and "PARAMETER" not in t.classes(condition[sides[0]]) else None


def _bound(db: duck.Connection, condition: Tree) -> str:
    if _PARAMETER in str(condition):
        raise NotUnderstood(_PARAMETER)

    def named(node: Tree) -> Tree | None:
        return t.column(_PARAMETER + node["identifier"].lower()) if node.get("class") == "PARAMETER" else None

    return t.expression_sql(db, t.replaced(condition, named))


def _type_of(db: duck.Connection, expression: str, columns: Mapping[str, str]) -> str | None:
    """None unless it gives one value for each row, and TRY can catch what it raises."""
    with suppress(duck.Error):
        return str(db.sql(f"SELECT TRY({expression}) FROM ({empty(columns)}) WHERE {expression} IS NULL").types[0].id)
    return None


@dataclass(frozen=True)
class _Traced:
    """A relation that the input flows into. `columns` and `conditions` are expressions over the input's own columns.

    While it `is_open`, dropping a row of the input only drops the relation's rows that were made from it. The input
    is `leftmost` if its columns come first in a `*`. `names` are those of all the relation's columns, where known.
    """

    alias: str
    columns: dict[str, Tree]
    conditions: tuple[Tree, ...] = ()
    is_open: bool = True
    leftmost: bool = True
    names: frozenset[str] | None = None

    def resolved(self, expression: Tree) -> Tree | None:
        """The expression over the input's columns, if that is all that it reads."""
        inside = list(t.nodes(expression))
        if not t.classes(expression) <= _SCALAR or any(
            node.get("schema") for node in inside if "function_name" in node
        ):
            return None
        if not all(self._lookup(node) for node in inside if node.get("class") == "COLUMN_REF"):
            return None
        found: Tree = t.replaced(expression, self._lookup)
        return found | {"alias": ""} if "COLUMN_REF" in t.classes(found) else None

    def _lookup(self, node: Tree) -> Tree | None:
        if node.get("class") != "COLUMN_REF":
            return None
        *qualifiers, name = map(str.lower, node["column_names"])
        found = self.columns.get(name) if qualifiers in ([], [self.alias]) else None
        return found and found | {"alias": node["alias"]}


def _trace(select: Tree, reference: Tree, columns: Mapping[str, str]) -> _Traced | None:
    source = _trace_from(select["from_table"], reference, columns) if select["type"] == "SELECT_NODE" else None
    if source is None or not source.is_open:
        return source
    own = filter(None, map(source.resolved, conjuncts(select["where_clause"])))
    conditions = (*source.conditions, *own)
    if t.combining_clause(select):
        return _Traced("", {}, conditions, is_open=False)
    output, names = _output(select, source)
    return _Traced("", output, conditions, names=names)


def _trace_from(source: Tree, reference: Tree, columns: Mapping[str, str]) -> _Traced | None:
    found = None
    if source is reference:
        own = {name.lower(): t.column(name) for name in columns}
        found = _Traced(t.alias_of(source), own, names=frozenset(own))
    elif source["type"] == "SUBQUERY" and (inner := _trace(source["subquery"]["node"], reference, columns)):
        found = replace(inner, alias=t.alias_of(source))
    elif source["type"] == "JOIN":
        for side, kinds in (("left", ("INNER", "LEFT", "SEMI", "ANTI")), ("right", ("INNER", "RIGHT"))):
            if inner := _trace_from(source[side], reference, columns):
                keeps = (
                    source["join_type"] in kinds and source["ref_type"] in ("REGULAR", "CROSS") and not source["alias"]
                )
                # A bare name that any USING or NATURAL join shares means that join's column, whoever else has one.
                joins = [node for node in t.nodes(source) if node.get("type") == "JOIN"]
                keeps = keeps and all(join["ref_type"] != "NATURAL" for join in joins)
                shared = {name.lower() for join in joins for name in join["using_columns"]}
                own = {name: each for name, each in inner.columns.items() if name not in shared}
                leftmost = inner.leftmost and side == "left"
                found = _Traced(inner.alias, own, inner.conditions, inner.is_open and keeps, leftmost)
    return replace(found, is_open=False) if found and source.get("column_name_alias") else found


def _output(select: Tree, source: _Traced) -> tuple[dict[str, Tree], frozenset[str] | None]:
    """A SELECT's columns that are expressions over the input, and the names of all where those are known.

    Of two columns with one name, DuckDB renames the second. So nothing is certain after a repeated or unknown name.
    """
    output: dict[str, Tree] = {}
    taken: set[str] = set()
    for item in select["select_list"]:
        found, names = _item(item, source)
        if taken & (names or found.keys()):
            return output, None
        output |= found
        if names is None:
            return output, None
        taken |= names
    return output, frozenset(taken)


def _item(item: Tree, source: _Traced) -> tuple[dict[str, Tree], frozenset[str] | None]:
    """The same for one entry of the select list."""
    if not t.is_plain_star(item):
        if "STAR" in t.classes(item) or any(node.get("function_name") == "unnest" for node in t.nodes(item)):
            return {}, None
        name, found = (item["alias"] or item.get("column_names", [""])[-1]).lower(), source.resolved(item)
        return ({name: found} if name and found else {}), (frozenset([name]) if name else None)
    relation = item["relation_name"].lower()
    if item["qualified_exclude_list"] or not (relation == source.alias if relation else source.leftmost):
        return {}, None
    excluded = set(map(str.lower, item["exclude_list"]))
    renamed = {each["key"]["column"].lower(): each["value"].lower() for each in item["rename_list"]}
    replacements = {each["key"].lower(): source.resolved(each["value"]) for each in item["replace_list"]}
    names = [renamed.get(name, name) for name in (source.names or frozenset()) - excluded]
    if renamed and (source.names is None or len(set(names)) < len(names)):
        return {}, None
    kept = ((name, replacements.get(name, each)) for name, each in source.columns.items() if name not in excluded)
    return {renamed.get(name, name): each for name, each in kept if each}, source.names and frozenset(names)
