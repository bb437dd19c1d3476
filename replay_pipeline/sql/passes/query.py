"""What every pass starts from."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime

from duckdb.sqltypes import DuckDBPyType

from replay_pipeline import duck
from replay_pipeline.lazy import unshared_property
from replay_pipeline.project.parameters import TIME_PARAMETERS
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.guard import Select
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.timeline.versions import empty

Columns = tuple[tuple[str, str], ...]
# An input under the name `in_order` has this column too, which numbers its rows in their fixed order.
TIE = "_tie"
PARAMETER_TYPES = {name: "DATE" if name == "partition_date" else "TIMESTAMPTZ" for name in TIME_PARAMETERS}
_EXAMPLES = {"DATE": date(2000, 1, 1), "TIMESTAMPTZ": datetime(2000, 1, 1, tzinfo=UTC)}


def in_order(table: str) -> str:
    return f"{table.replace('.', ' ')} in order".lower()


@dataclass(frozen=True)
class Query:
    """A model's SELECT, and its inputs' columns, which are None where only running that model would tell.

    No pass sees rows, so a rerun is computed by the same SQL as its original. For a probe that reverses the inputs,
    the order of groups `is_reversed` too.
    """

    db: duck.Connection
    select: Select
    declared: Mapping[str, str]
    inputs: Mapping[InputRef, Columns | None]
    is_reversed: bool = False

    @unshared_property
    def tree(self) -> t.Tree:
        """With each CTE written out where it is used. Raises NotUnderstood."""
        return t.inlined(self.select.tree)

    @unshared_property
    def output(self) -> list[tuple[str, DuckDBPyType]]:
        """Raises NotUnderstood."""
        reads_earlier = any(read.lookback for read in self.inputs)
        return self.columns_of(self.select.tree if reads_earlier else self.select.body)

    def columns_of(self, query: t.Tree | str) -> list[tuple[str, DuckDBPyType]]:
        """Of a query on the same inputs. Raises NotUnderstood."""
        values = {name: _EXAMPLES[PARAMETER_TYPES[name]] for name in self.select.parameters}
        try:
            relation = self.db.sql(self.on_empty_inputs(query), params=values or None)
            return list(zip(relation.columns, relation.types, strict=True))
        except duck.Error:
            raise t.NotUnderstood("SQL that no longer binds once it is rewritten") from None

    def on_empty_inputs(self, query: t.Tree | str) -> str:
        """Raises NotUnderstood."""
        tables = {}
        for read, columns in self.inputs.items():
            if not columns:
                raise t.NotUnderstood("an input whose columns are not declared")
            tables[str(read)] = empty(dict(columns))
            tables[in_order(str(read))] = empty(dict(columns) | {TIE: "BIGINT"})

        def unqualified(node: t.Tree) -> t.Tree | None:
            is_earlier = node.get("type") == "BASE_TABLE" and "." in t.table_name(node)
            return t.renamed_table(node, t.table_name(node)) if is_earlier else None

        return with_tables(
            tables, query if isinstance(query, str) else t.to_sql(self.db, t.replaced(query, unqualified))
        )


def with_tables(tables: Mapping[str, str], query: str) -> str:
    """A query, with queries in the place of the tables that it names."""
    named = ", ".join(f"{duck.name(name)} AS NOT MATERIALIZED ({each})" for name, each in tables.items())
    return f"{f'WITH {named} ' if named else ''}FROM ({query}\n)"
