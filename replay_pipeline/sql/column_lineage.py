"""Which columns of its inputs each column of a query is computed from.

A column comes from all that its expression names, also in a CASE, a FILTER or an OVER. What only chooses or groups the
rows, in WHERE, ON or GROUP BY, does not count. Where the SQL is not understood, a column has no lineage.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from replay_pipeline.sql import aggregates as a
from replay_pipeline.sql import clauses as c
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.relational.names import Column, as_table, find, merged, shared, starred
from replay_pipeline.sql.tree import NotUnderstood, Tree

_ONE_COLUMN = ("range", "generate_series", "unnest")
_MAKING_LISTS = ("list_value", "range", "generate_series", "split", "str_split", "string_split", "string_to_array")
_SCHEMAS = ("main", "system", "pg_catalog")
# DuckDB's trees have more forms than are known here.
UNREADABLE = (NotUnderstood, LookupError, RecursionError)


class Origin(NamedTuple):
    read: InputRef
    column: str

    def __str__(self) -> str:
        return f"{self.read}.{self.column}"


Origins = frozenset[Origin] | None


def column_lineage(
    select: Tree, inputs: Mapping[InputRef, Mapping[str, str]], output: Sequence[str], *, is_ordered: bool = True
) -> dict[str, list[Origin]]:
    """The origins of each column in `output` that is understood. `inputs` has the columns of each, with their types.

    Unless `output` `is_ordered` as the query's columns are, one that has no name of its own cannot be found.

    >>> from replay_pipeline import duck
    >>> with duck.connect() as db:
    ...     select = t.serialized(db, "SELECT sum(net) AS total FROM (SELECT price - fee AS net FROM sales)")
    >>> sales = {"id": "VARCHAR", "price": "BIGINT", "fee": "BIGINT"}
    >>> print(*column_lineage(select, {InputRef("sales"): sales}, ["total"])["total"])
    sales.fee sales.price
    """
    tracer = Tracer(inputs)
    try:
        columns = tracer.query(select, Scope(tracer.tables))
    except UNREADABLE:
        return {}
    if len(columns) != len(output):
        return {}
    if is_ordered:
        paired = dict(zip(output, columns, strict=True))
    else:
        paired = {name: each for name in output for each in columns if each.name == name.lower()}
    if any(each.name not in ("", name.lower()) for name, each in paired.items()):
        return {}
    found = {name: tracer.origins(each) for name, each in paired.items()}
    return {name: sorted(origins, key=str) for name, origins in found.items() if origins is not None}


@dataclass(frozen=True)
class Scope:
    """What a name can mean. A CTE that is not understood is None in `tables`."""

    tables: Mapping[str, list[Column] | None]
    columns: list[Column] = field(default_factory=list)
    aliases: Sequence[Column] = ()
    parameters: frozenset[str] = frozenset()
    outer: "Scope | None" = None

    def inner(self, columns: list[Column]) -> "Scope":
        return Scope(self.tables, columns, outer=self)

    def meant(self, parts: list[str]) -> list[Column] | None:
        """The columns that a dotted name stands for: one, a whole row, or none for a lambda's parameter."""
        first = parts[0].lower()
        row = [each for each in self.columns if each.table == first]
        found = find(self.columns, parts)
        if first in self.parameters:
            return None if row else []
        if found or (row and len(parts) == 1):
            return [found[0]] if found else row
        if _may_be_generated(parts[-1]) and not all(each.name for each in self.columns):
            return None
        aliased = [each for each in self.aliases if each.name == first]
        outside = self.outer.meant(parts) if self.outer else None
        if aliased:
            return aliased if len(aliased) == 1 and outside is None else None
        return outside


class Tracer:
    """A `Column` is stored under the place of its origins, which are None where they are not known."""

    def __init__(self, inputs: Mapping[InputRef, Mapping[str, str]]) -> None:
        self._inputs = inputs
        self._origins: list[Origins] = []
        self.tables = {
            str(read).lower(): [self._column(name.lower(), frozenset([Origin(read, name)])) for name in columns]
            for read, columns in inputs.items()
        }

    def origins(self, column: Column) -> Origins:
        return self._origins[int(column.stored)]

    def query(self, query: Tree, scope: Scope) -> list[Column]:
        for cte in query["cte_map"]["map"]:
            scope = replace(scope, tables={**scope.tables, cte["key"].lower(): self._cte(cte["value"], scope)})
        match query["type"]:
            case "SELECT_NODE":
                return self._select(query, scope.inner(self._from(query["from_table"], scope)))
            case "SET_OPERATION_NODE":
                return self._combined(query["setop_type"], [self.query(each, scope) for each in query["children"]])
            case "RECURSIVE_CTE_NODE":
                return self._recursive(query, scope)
        raise NotUnderstood("this kind of query")

    def _column(self, name: str, origins: Origins) -> Column:
        self._origins.append(origins)
        return Column(name, str(len(self._origins) - 1))

    def _of(self, columns: Iterable[Column]) -> Origins:
        return _union(map(self.origins, columns))

    def _cte(self, cte: Tree, scope: Scope) -> list[Column] | None:
        try:
            return as_table(self.query(cte["query_node"], scope), {"column_name_alias": cte["aliases"]})
        except NotUnderstood:
            return None

    def _recursive(self, query: Tree, scope: Scope) -> list[Column]:
        if query.get("key_targets"):
            raise NotUnderstood("USING KEY")
        columns = as_table(self.query(query["left"], scope), {"column_name_alias": query["aliases"]})
        while True:
            step = self.query(
                query["right"], replace(scope, tables={**scope.tables, query["cte_name"].lower(): columns})
            )
            grown = self._combined("UNION", [columns, step])
            if [*map(self.origins, grown)] == [*map(self.origins, columns)]:
                return columns
            columns = grown

    def _combined(self, operation: str, branches: list[list[Column]]) -> list[Column]:
        if operation == "EXCEPT":
            return branches[0]
        if operation == "UNION_BY_NAME":
            named: dict[str, list[Column]] = {}
            for column in (each for branch in branches for each in branch):
                named.setdefault(column.name, []).append(column)
            if "" in named:
                raise NotUnderstood("a column without a name")
            return [self._column(name, self._of(columns)) for name, columns in named.items()]
        if len(set(map(len, branches))) > 1:
            raise NotUnderstood("the number of columns")
        return [self._column(each[0].name, self._of(each)) for each in zip(*branches, strict=True)]

    def _from(self, table: Tree, scope: Scope) -> list[Column]:
        match table["type"]:
            case "EMPTY":
                return []
            case "BASE_TABLE" if columns := scope.tables.get(t.table_name(table)):
                return as_table(columns, table)
            case "SUBQUERY":
                return as_table(self.query(table["subquery"]["node"], scope), table)
            case "EXPRESSION_LIST":
                values = enumerate(zip(*table["values"], strict=True))
                return as_table([self._column(f"col{n}", self._value([*each], scope)) for n, each in values], table)
            case "TABLE_FUNCTION" if (name := a.name_of(call := table["function"])) in _ONE_COLUMN:
                if name == "unnest" and len(call["arguments"]) > 1:
                    raise NotUnderstood("unnest with options")
                columns = [self._column(t.alias_of(table) or name, self._value(call["arguments"], scope))]
                if table["with_ordinality"] == "WITH_ORDINALITY":
                    columns.append(self._column("ordinality", frozenset()))
                return as_table(columns, table | {"alias": table["alias"] or name})
            case "JOIN":
                return self._join(table, scope)
        raise NotUnderstood("this kind of table")

    def _join(self, join: Tree, scope: Scope) -> list[Column]:
        left = self._from(join["left"], scope)
        if join["join_type"] in ("SEMI", "ANTI"):
            return left
        right = self._from(join["right"], scope.inner(left))
        columns = [*left, *right]
        for pair in shared(left, right, join):
            sides = {"RIGHT": pair[1:], "FULL": pair}.get(join["join_type"], pair[:1])
            columns = merged(columns, pair, self._column("", self._of(sides)).stored)
        return columns

    def _select(self, select: Tree, scope: Scope) -> list[Column]:
        columns: list[Column] = []
        aliases: list[Column] = []
        scope = replace(scope, aliases=aliases)
        for item in select["select_list"]:
            if t.is_plain_star(item):
                for name, each in starred(scope.columns, item):
                    origins = self.origins(each) if isinstance(each, Column) else self._value(each, scope)
                    columns.append(self._column(name, origins))
                continue
            columns.append(self._column(c.output_name(item), self._value(item, scope)))
            if a.is_unnest(item) and self._may_unpack_struct(item, columns[-1]):
                raise NotUnderstood("unnest of a struct")
            if item["alias"]:
                aliases.append(columns[-1])
        return columns

    def _may_unpack_struct(self, unnest: Tree, column: Column) -> bool:
        """That makes a column of each field."""
        origins = self.origins(column)
        unnested, *options = a.arguments(unnest)
        if origins is None or options:
            return True
        if a.name_of(unnested) in _MAKING_LISTS:
            return False
        kinds = [self._inputs[each.read][each.column] for each in origins]
        is_list = bool(kinds) and all(kind.endswith("]") for kind in kinds)
        return not (unnested["class"] == "COLUMN_REF" and is_list) or any("STRUCT" in kind for kind in kinds)

    def _value(self, expression: Any, scope: Scope) -> Origins:
        """Raises NotUnderstood if it may stand for several columns."""
        return _union([*self._parts(expression, scope)])

    def _parts(self, expression: Any, scope: Scope) -> Iterator[Origins]:
        waiting = [expression]
        while waiting:
            if isinstance(node := waiting.pop(), list):
                waiting += node
                continue
            match node.get("class") if isinstance(node, dict) else "CONSTANT":
                case "CONSTANT":
                    continue
                case "COLUMN_REF":
                    yield self._named(node["column_names"], scope)
                case "STAR":
                    raise NotUnderstood("COLUMNS, or * inside an expression")
                case "POSITIONAL_REFERENCE":
                    yield None
                case "SUBQUERY":
                    yield self._subquery(node, scope)
                    waiting.append(node["child"])
                case "LAMBDA" if node["syntax_type"] == "LAMBDA_KEYWORD":
                    own = scope.parameters.union(filter(None, map(c.bare_name, t.nodes(node["lhs"]))))
                    yield self._value(node["expr"], replace(scope, parameters=own))
                case kind:
                    path = node["qualified_name"]["path"][:-1] if kind in ("FUNCTION", "WINDOW") else ()
                    if path and path[0].lower() not in _SCHEMAS:  # in `amount.round()`, that is a column
                        yield self._named(path, scope)
                    waiting += (each for each in node.values() if each and isinstance(each, dict | list))

    def _named(self, parts: list[str], scope: Scope) -> Origins:
        try:
            columns = scope.meant(parts)
        except NotUnderstood:
            return None
        return None if columns is None else self._of(columns)

    def _subquery(self, subquery: Tree, scope: Scope) -> Origins:
        if subquery["subquery_type"] in ("EXISTS", "NOT_EXISTS"):
            return frozenset()
        try:
            return self._of(self.query(subquery["subquery"]["node"], scope))
        except NotUnderstood:
            return None


def _union(parts: Iterable[Origins]) -> Origins:
    found = frozenset[Origin]()
    for part in parts:
        if part is None:
            return None
        found |= part
    return found


def _may_be_generated(name: str) -> bool:
    """As DuckDB names an expression without an alias, or the second column of one name."""
    return not name.isidentifier() or bool(re.search(r"_\d+$", name))
