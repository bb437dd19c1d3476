"""The time parameters, for rows with spans."""

from collections.abc import Sequence

from replay_pipeline import duck
from replay_pipeline.compute.one_pass.scratch import FROM, TO, Scratch
from replay_pipeline.lazy import unshared_property
from replay_pipeline.project.calendar import Partition
from replay_pipeline.sql.passes.query import PARAMETER_TYPES
from replay_pipeline.sql.relations import Bound
from replay_pipeline.sql.sandbox import parameters


class Times:
    def __init__(self, scratch: Scratch, partitions: Sequence[Partition]) -> None:
        self._scratch = scratch
        self._partitions = partitions

    @unshared_property
    def _table(self) -> str:
        records = (
            {"_at": number} | {f"_{name}": value for name, value in parameters(each).items()}
            for number, each in enumerate(self._partitions)
        )
        kinds = {"_at": "INTEGER"} | {f"_{name}": kind for name, kind in PARAMETER_TYPES.items()}
        return self._scratch.table(duck.values(records, kinds))

    def for_each_partition(self, rows: str) -> str:
        """A copy of each row for each partition in its span, with that one's parameters."""
        copies = f"SELECT *, unnest(range({FROM}, {TO}))::INTEGER AS _at FROM ({rows})"
        spans = f"_at AS {FROM}, _at + 1 AS {TO}"
        return f"SELECT * EXCLUDE (_at) REPLACE ({spans}) FROM ({copies}) JOIN {self._table} USING (_at)"

    def within(self, rows: str, bound: Bound) -> str | None:
        """The rows with their spans cut to where the bound holds. None unless its limit only ever rises.

        A binary search finds how many partitions have a limit below the row's value.
        """
        (kind,) = self._scratch.types(f"SELECT {bound.value.sql} FROM ({rows})").values()
        limits = f"SELECT _at, coalesce({bound.limit}, NULL::{kind}) AS _limit FROM {self._table}"
        falls = f"SELECT 1 FROM ({limits}) QUALIFY _limit IS NULL OR _limit < lag(_limit) OVER (ORDER BY _at)"
        if duck.rows(self._scratch.db, falls):
            return None
        above = ">" if bound.operator in (">", "<=") else ">="
        search = f"""
            SELECT *, {bound.value.sql} AS _value, 0 AS _below
            FROM ({rows}), (SELECT list(_limit ORDER BY _at) AS _limits FROM ({limits}))
        """
        for step in (1 << level for level in reversed(range(len(self._partitions).bit_length()))):
            further = f"_below + CASE WHEN _value {above} _limits[_below + {step}] THEN {step} ELSE 0 END"
            search = f"SELECT * REPLACE ({further} AS _below) FROM ({search})"
        cut = f"least({TO}, _place) AS {TO}" if ">" in bound.operator else f"greatest({FROM}, _place) AS {FROM}"
        # No filter is pushed through unnest. Otherwise DuckDB would write the whole search out in one expression.
        place = "unnest(CASE WHEN _value IS NOT NULL THEN [_below] END) AS _place"
        found = f"SELECT * EXCLUDE (_value, _below, _limits), {place} FROM ({search})"
        return f"FROM (SELECT * EXCLUDE (_place) REPLACE ({cut}) FROM ({found})) WHERE {FROM} < {TO}"
