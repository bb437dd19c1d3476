"""Compute a query for all partitions at once. Each step takes rows with spans, and gives rows with spans.

The theory is that of Dignös et al., "Snapshot Semantics for Temporal Multiset Relations", PVLDB 2019.
"""

from collections.abc import Mapping, Sequence

from replay_pipeline import duck
from replay_pipeline.compute.one_pass.groups import aggregate, window
from replay_pipeline.compute.one_pass.joins import inner_join, outer_join
from replay_pipeline.compute.one_pass.scratch import FROM, TO, Kept, NotWorthIt, Scratch, listed
from replay_pipeline.compute.one_pass.times import Times
from replay_pipeline.project.calendar import Partition
from replay_pipeline.sql import relations as r
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.output import Output
from replay_pipeline.sql.passes.query import TIE
from replay_pipeline.sql.passes.relational import Relational
from replay_pipeline.timeline.series import Series


class OnePass:
    """Its methods raise NotWorthIt, and whatever a row of any partition makes DuckDB raise."""

    def __init__(self, scratch: Scratch, inputs: Mapping[InputRef, Series], partitions: Sequence[Partition]) -> None:
        self._scratch = scratch
        self._inputs = inputs
        self._times = Times(scratch, partitions)
        self._made: dict[tuple[r.Step, r.Names], str] = {}

    def query(self, relational: Relational, output: Output) -> str:
        """For the model's rows. Unless it is row-wise, that reads the scratch's tables."""
        rows = self._rows(relational.step, frozenset(relational.columns))
        pairs = zip(relational.columns, output.types, strict=True)
        named = ", ".join(f"{own} AS {duck.name(name)}" for own, name in pairs)
        if self._scratch.types(f"SELECT {named} FROM ({rows})") != output.types:
            raise NotWorthIt("its columns would have other types")
        query = f"SELECT {', '.join(output.expressions)}, {listed()} FROM (SELECT {named}, {listed()} FROM ({rows}))"
        if relational.is_row_wise:
            return query
        # No step sees a name of the user's, which might be one of its own.
        merged = self._scratch.merged(
            f"FROM ({query}) AS _({', '.join(f'_column{n}' for n in range(len(output.types)))})"
        )
        return f"FROM {merged.name} AS _({duck.names(output.columns)})"

    def _rows(self, step: r.Step, needed: r.Names) -> str:
        """A query for exactly these columns, and the span."""
        if (step, needed) not in self._made:
            self._made[step, needed] = f"SELECT {listed(needed)} FROM ({self._at_least(step, needed)})"
        return self._made[step, needed]

    def _side(self, step: r.Step, needed: r.Names) -> Kept:
        """Without the columns that nothing needs, fewer of its rows change."""
        return self._scratch.merged(self._rows(step, needed & step.provides))

    def _at_least(self, step: r.Step, needed: r.Names) -> str:
        scratch = self._scratch
        match step:
            case r.Scan():
                series, own = self._inputs[step.read], {name: step.columns[name] for name in sorted(needed)}
                table = series.numbered(TIE) if TIE in own.values() and TIE not in series.columns else series.relation
                values = "".join(f"{duck.name(each)} AS {name}, " for name, each in own.items())
                return f"SELECT {values}{listed()} FROM {table}"
            case r.Constant():
                spans = f"0 AS {FROM}, {scratch.partitions} AS {TO}"
                return f"SELECT *, {spans} FROM ({step.sql}) AS _({', '.join(step.columns)})"
            case r.Filter():
                return self._filtered(self._rows(step.below, (needed | r.columns_of(step.conditions)) - r.TIMES), step)
            case r.Extend():
                made = {name: each for name, each in step.columns.items() if name in needed | step.unnesting}
                read = r.columns_of(made.values())
                rows = self._rows(step.below, (needed | read) - step.adds - r.TIMES)
                values = "".join(f"{each.sql} AS {name}, " for name, each in made.items())
                return f"SELECT {values}* FROM ({self._times.for_each_partition(rows) if read & r.TIMES else rows})"
            case r.Join():
                sides = [self._side(each, needed | r.columns_of(step.conditions)) for each in step.sides]
                return inner_join(scratch, sides, step.conditions, needed)
            case r.OuterJoin():
                read = r.columns_of(step.conditions)
                right = self._side(step.right, read if step.kind == "mark" else needed | read)
                return outer_join(scratch, step, self._side(step.left, needed | read), right, needed)
            case r.Aggregate():
                calls = {name: each for name, each in step.calls.items() if name in needed}
                rows = self._rows(step.below, r.columns_of(each.whole for each in calls.values()) | {*step.keys})
                return aggregate(scratch, scratch.keep(rows), step.keys, calls)
            case r.Window():
                if not (made := {name: each for name, each in step.calls.items() if name in needed or step.only}):
                    return self._rows(step.below, needed)
                rows = self._rows(step.below, (needed | r.columns_of(made.values()) | {*step.keys}) - step.adds)
                return window(scratch, scratch.keep(rows), step, made, needed)
            case r.Union():
                return " UNION ALL ".join(self._branch(step, place, needed) for place in range(len(step.branches)))
        raise AssertionError(step)

    def _branch(self, union: r.Union, place: int, needed: r.Names) -> str:
        own = {name: union.columns[name][place] for name in sorted(needed)}
        values = "".join(f"{each.sql} AS {name}, " for name, each in own.items())
        return f"SELECT {values}{listed()} FROM ({self._rows(union.branches[place], r.columns_of(own.values()))})"

    def _filtered(self, rows: str, step: r.Filter) -> str:
        """Only a condition on a time parameter that is no bound needs a copy of each row for each partition."""
        own = [each for each in step.conditions if isinstance(each, r.Expression)]
        timed = [each.sql for each in own if each.columns & r.TIMES]
        rows = f"FROM ({rows}) WHERE {' AND '.join(each.sql for each in own if each.sql not in timed) or 'true'}"
        for bound in (each for each in step.conditions if isinstance(each, r.Bound)):
            if within := self._times.within(rows, bound):
                rows = within
            else:
                timed += [f"{bound.value.sql} {bound.operator} {bound.limit}"]
        return f"FROM ({self._times.for_each_partition(rows)}) WHERE {' AND '.join(timed)}" if timed else rows
