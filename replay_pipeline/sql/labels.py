"""Which columns of a query label its rows: those that it groups by, and its inputs' labels that it passes on.

An aggregate is no label, even where a later query groups by it. Where the SQL is not understood,
a column is no label.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from replay_pipeline.sql import aggregates as a
from replay_pipeline.sql import clauses as c
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.column_lineage import UNREADABLE, Origin, Origins, Scope, Tracer
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.relational.names import Column, as_table, starred
from replay_pipeline.sql.tree import NotUnderstood, Tree

Role = Literal["label", "aggregate"]
_MARKS: dict[Role | None, Origins] = {
    "label": (_LABEL := frozenset([Origin(InputRef(""), "label")])),
    "aggregate": (_AGGREGATE := frozenset([Origin(InputRef(""), "aggregate")])),
}
Inputs = Mapping[InputRef, Mapping[str, Role | None]]
_PASSING_ON = ("COLUMN_REF", "OPERATOR_CAST", "OPERATOR_COALESCE")


def roles_of(select: Tree, inputs: Inputs, output: Sequence[str]) -> dict[str, Role]:
    """The labels and the aggregates among the `output` columns. `inputs` has each column that is known.

    >>> from replay_pipeline import duck
    >>> with duck.connect() as db:
    ...     select = t.serialized(db, "FROM (SELECT store, sum(price) AS total FROM sales GROUP BY ALL)")
    >>> roles_of(select, {}, ["store", "total"])
    {'store': 'label', 'total': 'aggregate'}
    """
    tracer = _LabelTracer(inputs)
    try:
        columns = tracer.query(select, Scope(tracer.tables))
    except UNREADABLE:
        return {}
    paired = [*zip(output, columns, strict=False)]
    if len(columns) != len(output) or any(each.name not in ("", name.lower()) for name, each in paired):
        paired = [(name, each) for name in output for each in columns if each.name == name.lower()]
    return {
        name: role for name, each in paired for role, mark in _MARKS.items() if role and tracer.origins(each) == mark
    }


class _LabelTracer(Tracer):
    """A label has `_LABEL` for its origins, an aggregate `_AGGREGATE`, a constant none, and all else None.

    So a column that a UNION or a FULL JOIN makes of several is a label if each of them is a label or a constant.
    """

    def __init__(self, inputs: Inputs) -> None:
        super().__init__({})
        self._unknown = self._column("", None)  # it stands for any number of columns
        self.tables = {
            str(read).lower(): [self._column(name.lower(), _MARKS.get(role)) for name, role in columns.items()]
            for read, columns in inputs.items()
        }

    def _from(self, table: Tree, scope: Scope) -> list[Column]:
        try:
            return super()._from(table, scope)
        except NotUnderstood:
            groups = [self._column(name.lower(), _LABEL) for name in table.get("groups", ())]  # of a PIVOT
            return as_table([*groups, self._unknown], {"alias": t.alias_of(table)})

    def _value(self, expression: Any, scope: Scope) -> Origins:
        kinds = (node for node in a.own_nodes(expression) if node.get("class", "CONSTANT") not in ("CONSTANT", "TYPE"))
        return super()._value(expression, scope) if all(each["type"] in _PASSING_ON for each in kinds) else None

    def _select(self, select: Tree, scope: Scope) -> list[Column]:
        keys = [*select["group_expressions"], *c.distinct_on(select)]
        names, places = {*map(c.bare_name, keys)}, {*map(c.position, keys)}
        grouped = [self._resolved(each, scope) for each in keys if c.position(each) is None]
        is_by_all = select["aggregate_handling"] != "STANDARD_HANDLING"
        # In GROUP BY, an input's column goes before an alias. In DISTINCT ON, it is the other way round.
        names -= {each.name for each in scope.columns} - {*map(c.bare_name, c.distinct_on(select))}
        columns, aliases, aggregated = list[Column](), list[Column](), set[str]()
        scope = replace(scope, aliases=aliases)
        for item in select["select_list"]:
            for name, each in starred(scope.columns, item) if t.is_plain_star(item) else [(c.output_name(item), item)]:
                if isinstance(each, Column):
                    is_one, is_plain = each.stored != self._unknown.stored, True
                    origins, resolved = self.origins(each), {"column": each.stored}
                else:
                    is_one = all(node.get("class") != "STAR" for node in a.own_nodes(each))
                    is_plain = not _is_aggregated(each, aggregated)
                    origins, resolved = self._value(each, scope), self._resolved(each, scope)
                if not is_one:
                    places = set()
                    columns.append(self._unknown)
                    continue
                is_key = name in names or len(columns) in places or resolved in grouped
                if not is_plain:
                    origins = _AGGREGATE
                    if all(name != other.name for other in scope.columns):
                        aggregated.add(name)
                elif origins != _AGGREGATE and (is_key or (is_by_all and origins != frozenset())):
                    origins = _LABEL
                columns.append(self._column(name, origins))
            if item["alias"]:
                aliases.append(columns[-1])
        return columns

    def _resolved(self, expression: Tree, scope: Scope) -> Any:
        """The same for two spellings of an expression, such as `year(t)` and `YEAR(sales.t)`."""

        def column(node: Tree) -> Tree | None:
            if node.get("class") != "COLUMN_REF":
                return None
            parts = [part.lower() for part in node["column_names"]]
            own = [each for each in scope.columns if parts in ([each.name], [each.table, each.name])]
            return {"column": own[0].stored if own else ".".join(parts)}

        return t.essence(t.replaced(c.unnamed(expression), column))


def _is_aggregated(expression: Tree, aliases: Collection[str]) -> bool:
    """Whether it is computed from several rows, also through the `aliases` of others that are."""
    return any(
        a.is_aggregate(node) or node.get("class") in ("WINDOW", "SUBQUERY") or c.bare_name(node) in aliases
        for node in a.own_nodes(expression)
    )
