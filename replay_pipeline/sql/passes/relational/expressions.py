"""Resolve the names in one SELECT's expressions as DuckDB does: a column of the FROM first, and else an alias."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from replay_pipeline.sql import aggregates as a
from replay_pipeline.sql import clauses as c
from replay_pipeline.sql import relations as r
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.passes.query import TIE
from replay_pipeline.sql.passes.relational.names import Column, find
from replay_pipeline.sql.passes.relational.steps import Steps
from replay_pipeline.sql.tree import NotUnderstood, Tree

_REFUSED = {"STAR": "COLUMNS, or * inside an expression", "DEFAULT": "DEFAULT"}
_NAMING_FIELDS = ("struct_pack", "struct_insert", "struct_update")
_RESOLVED = "RESOLVED"


def resolved_already(stored: str) -> Tree:
    """A column that a `*` stands for."""
    return {"class": _RESOLVED, "type": _RESOLVED, "alias": "", "stored": stored}


class Resolver:
    """For the ungrouped rows. `step` grows by a join for each subquery, and `windows` collects those calls."""

    def __init__(
        self,
        steps: Steps,
        step: r.Step,
        columns: list[Column],
        subquery: "Callable[[Tree, Resolver], Tree]",
        aliases: Mapping[str, Tree],
        outer: "Resolver | None" = None,
    ) -> None:
        self.steps = steps
        self.step = step
        self.columns = columns
        self.subquery = subquery
        self.aliases = aliases
        self.outer = outer
        self.windows: dict[str, Tree] = {}
        self._named: dict[str, str] = {}
        self._expanding: set[str] = set()

    def __call__(self, tree: Tree, bound: frozenset[str] = frozenset()) -> Tree:
        """`bound` are the parameters of the lambdas around it. Raises NotUnderstood."""
        found: Tree = t.replaced(c.unnamed(tree), lambda node: self._node(node, bound))
        return found

    def _node(self, node: Tree, bound: frozenset[str]) -> Tree | None:
        found = self._replacement(node, bound)
        return found and found | {"alias": node["alias"]}

    def _replacement(self, node: Tree, bound: frozenset[str]) -> Tree | None:
        match kind := node.get("class"):
            case "RESOLVED":
                return t.column(node["stored"])
            case "COLUMN_REF":
                return self._lambdas_own(node, bound) or self._name(node["column_names"])
            case "PARAMETER":
                return t.column(f"_{node['identifier'].lower()}")
            case "POSITIONAL_REFERENCE" if len({each.table for each in self.columns}) == 1:
                return t.column(self.columns[node["index"] - 1].stored)
            case "LAMBDA" if node["syntax_type"] == "LAMBDA_KEYWORD":
                own = bound.union(filter(None, map(c.bare_name, t.nodes(node["lhs"]))))
                return node | {"expr": self(node["expr"], own)}
            case "SUBQUERY" if not bound:
                return self.subquery(node, self)
            case "WINDOW":
                return self.collected(self.windows, self.inside(node, bound))
            case "FUNCTION":
                return self._function(node, bound)
            case "STAR" | "DEFAULT" | "SUBQUERY" | "POSITIONAL_REFERENCE":
                raise NotUnderstood(_REFUSED.get(kind, "a subquery in a lambda, or a column by its position"))
        return None

    def inside(self, call: Tree, bound: frozenset[str] = frozenset()) -> Tree:
        own = {key: t.replaced(each, lambda node: self._node(node, bound)) for key, each in call.items()}
        return c.unnamed(own)

    def collected(self, calls: dict[str, Tree], call: Tree) -> Tree:
        name = self._named.setdefault(str(t.essence(call)), self.steps.name())
        calls[name] = call
        return t.column(name)

    def _function(self, call: Tree, bound: frozenset[str]) -> Tree:
        if a.is_aggregate(call) or a.name_of(call) == "alias":
            raise NotUnderstood(f"{a.name_of(call)} in this place")
        *path, function = call["qualified_name"]["path"]
        arguments = call["arguments"]
        if path and path[0].lower() not in ("main", "system", "pg_catalog"):  # in `amount.round()`, that is a column
            arguments = [{"name": "", "expression": t.column("") | {"column_names": path}}, *arguments]
            call = t.called(call, function)
        if a.name_of(call) in _NAMING_FIELDS:
            first = a.name_of(call) != "struct_pack"
            arguments = [*arguments[:first], *map(_with_field_name, arguments[first:])]
        return self.inside(call | {"arguments": arguments}, bound)

    def _lambdas_own(self, node: Tree, bound: frozenset[str]) -> Tree | None:
        first = node["column_names"][0].lower()
        if first in bound and len(node["column_names"]) > 1 and any(each.table == first for each in self.columns):
            raise NotUnderstood(f"a table and a lambda's parameter that are both named {first}")
        return node if first in bound else None

    def _name(self, parts: list[str]) -> Tree:
        if found := find(self.columns, parts):
            return t.column("") | {"column_names": [found[0].stored, *found[1]]}
        if len(parts) == 1 and (row := [each for each in self.columns if each.table == parts[0].lower()]):
            return self._whole_row(parts[0].lower(), row)
        return self._alias(parts)

    def _whole_row(self, table: str, row: list[Column]) -> Tree:
        """Only this product's own order of rows reads one, for which the fields' names do not matter."""
        if not table.startswith(TIE):
            raise NotUnderstood("a whole row as a value")
        return t.call(self.steps.db, "row", *(t.column(each.stored) for each in row))

    def _alias(self, parts: list[str]) -> Tree:
        name = parts[0].lower()
        if len(parts) == 1 and name in self.aliases and name not in self._expanding:
            self._expanding.add(name)
            try:
                return self(self.aliases[name])
            finally:
                self._expanding.remove(name)
        if self.outer:
            return self.outer(t.column("") | {"column_names": parts})
        raise NotUnderstood(f"the name {'.'.join(parts)}")


class GroupResolver(Resolver):
    """For the groups. Its expressions are made of the `keys` and of aggregates, which `calls` collects.

    A subquery's join waits in `joins` until the aggregate is made, since its calls are not all known before.
    """

    def __init__(self, rows: Resolver, keys: list[Tree]) -> None:
        rows.step, self.keys = rows.steps.extended(rows.step, keys, anew=True)
        super().__init__(rows.steps, Groups(), rows.columns, rows.subquery, rows.aliases)
        self.rows = rows
        self.calls: dict[str, Tree] = {}
        self.groupings: dict[str, Tree] = {}
        self._by_expression = {str(t.essence(tree)): name for tree, name in zip(keys, self.keys, strict=True)}

    def _replacement(self, node: Tree, bound: frozenset[str]) -> Tree | None:
        if a.is_aggregate(node):
            if bound or len(node["qualified_name"]["path"]) > 1 or node["export_state"]:
                raise NotUnderstood("an aggregate in a lambda, or as a method")
            return self.collected(self.calls, self.rows.inside(node))
        if node.get("type") == "GROUPING_FUNCTION":
            return self.collected(self.groupings, self.inside(node))
        if key := self._key(node, bound):
            return t.column(key)
        if node.get("class") == "COLUMN_REF":
            return self._lambdas_own(node, bound) or self._alias(node["column_names"])
        if node.get("class") in (_RESOLVED, "POSITIONAL_REFERENCE"):
            raise NotUnderstood("a column that is not grouped")
        return super()._replacement(node, bound)

    def _key(self, node: Tree, bound: frozenset[str]) -> str | None:
        kinds = t.classes(node) if "class" in node else set()
        if kinds & {"COLUMN_REF", _RESOLVED, "POSITIONAL_REFERENCE"} and not kinds & {"SUBQUERY", "WINDOW"}:
            before = self.rows.step, dict(self.rows.windows)
            with suppress(NotUnderstood):  # as when it holds an aggregate
                return self._by_expression.get(str(t.essence(self.rows(node, bound))))
            self.rows.step, self.rows.windows = before
        return None


class Groups(r.Step):
    """It stands for an aggregate that is still to be made."""


def _with_field_name(argument: Tree) -> Tree:
    """A field that has no name takes its column's."""
    name = argument["name"] or argument["expression"].get("column_names", [""])[-1]
    return {"name": name, "expression": argument["expression"] | {"alias": name}}
