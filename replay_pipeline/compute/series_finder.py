"""Which recipes of a partition are series: snapshots, and SQL with one answer whose inputs are all series.

Over several cutoffs, that takes one pass. Over a single one it is the plain way: the SQL itself, on whole inputs.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from replay_pipeline import duck
from replay_pipeline.compute.one_pass import OnePass
from replay_pipeline.compute.one_pass.scratch import FROM, TO, NotWorthIt, Scratch
from replay_pipeline.compute.recipes import Computed, Recipe, Snapshot, computed_inputs
from replay_pipeline.compute.results import ROW_ERRORS
from replay_pipeline.compute.sample import digest_of
from replay_pipeline.compute.snapshots import Snapshots
from replay_pipeline.errors import BuildError
from replay_pipeline.models.model import SqlModel
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.one_answer import OneAnswer
from replay_pipeline.sql.passes.output import Output
from replay_pipeline.sql.passes.query import TIE, in_order, with_tables
from replay_pipeline.sql.passes.relational import Relational
from replay_pipeline.sql.sandbox import Parameters, Rows, Sandbox, parameters
from replay_pipeline.timeline.series import DerivedSeries, Series
from replay_pipeline.traversal import inputs_first

_log = logging.getLogger(__name__)
# For fewer, a pass that joins or groups costs more than the partitions do one at a time.
FEWEST_PARTITIONS = 8
# Where partitions read different histories, each history would need a pass of its own.
_MOST_PASSES = 6
# A step that makes many more rows than the inputs have is no quicker than single partitions, and needs more memory.
_MOST_ROWS, _MOST_FOR_EACH_READ = 4_000_000, 12


class SeriesFinder:
    """`rows_of` computes a recipe in another way."""

    def __init__(
        self,
        snapshots: Snapshots,
        held: ExitStack,
        sandbox: Sandbox,
        times: Parameters,
        is_allowed: Callable[[SqlModel], bool],
        rows_of: Callable[[Recipe], Rows],
    ) -> None:
        self._snapshots = snapshots
        self._held = held
        self._sandbox = sandbox
        self._times = times
        self._is_allowed = is_allowed
        self._rows_of = rows_of
        self._sources: dict[Snapshot, Series] = {}
        self._models: dict[Computed, tuple[Series, datetime] | None] = {}

    def find(self, recipe: Recipe) -> tuple[Series, datetime] | None:
        """With the recipe's cutoff in it. None also where some row makes a model raise: each partition then computes
        that by itself, and only those that see the row fail."""
        if isinstance(recipe, Computed):
            for each in () if recipe in self._models else inputs_first(recipe, self._models_read, self._models):
                self._models[each] = self._of_model(each) if self._may_be_series(each) else None
            return self._models[recipe]
        if not isinstance(recipe, Snapshot):
            return None
        if recipe not in self._sources:
            self._sources[recipe] = self._held.enter_context(self._snapshots.series(recipe))
        return self._sources[recipe], recipe.cutoff

    def _models_read(self, recipe: Computed) -> list[Computed]:
        return computed_inputs(recipe) if self._may_be_series(recipe) else []

    def _may_be_series(self, recipe: Computed) -> bool:
        is_sql = isinstance(recipe.model, SqlModel) and self._is_allowed(recipe.model)
        return is_sql and all(isinstance(each, Snapshot | Computed) for _, each in recipe.inputs)

    def _of_model(self, recipe: Computed) -> tuple[Series, datetime] | None:
        constants = {
            read: each for read, each in recipe.inputs if isinstance(each, Computed) and each.model.is_constant
        }
        found = {read: self.find(each) for read, each in recipe.inputs if read not in constants}
        changing = {read: each for read, each in found.items() if each}
        if len(changing) < len(found) or len({(*series.cutoffs, cutoff) for series, cutoff in changing.values()}) != 1:
            return None
        (base, cutoff), inputs = next(iter(changing.values())), {read: each[0] for read, each in changing.items()}
        try:
            for read, each in constants.items():
                inputs[read] = base.once(each.model, partial(self._constant, base, each))
        except BuildError:
            return None
        model = recipe.model
        assert isinstance(model, SqlModel)
        plan = model.plan(self._sandbox.db, {read: (*inputs[read].columns.items(),) for read, _ in recipe.inputs})
        if not ((answer := plan.answer_by(recipe.rules)) and plan.output):
            return None
        making = _Making(self._snapshots, model, answer, plan.output, plan.relational, inputs, base)

        def make() -> Series | None:
            with self._snapshots.turn():
                return making.plainly(self._times) if len(base.cutoffs) == 1 else making.in_one_pass()

        # Partitions with other windows may share a cutoff: on other calendars, or with an offset in business days.
        windows = [self._times[name] for name in making.window_parameters]
        times: list[object] = [*windows] if len(base.cutoffs) == 1 or not windows else [self._snapshots.runs]
        series = base.once((model, *times, *(each.relation for each in inputs.values())), make)
        return (series, cutoff) if series else None

    def _constant(self, base: Series, recipe: Computed) -> Series:
        rows = self._rows_of(recipe)
        with duck.registered(base.db, {"_constant": rows.table}):
            values = ", ".join(f"{duck.name(name)}::{kind} AS {duck.name(name)}" for name, kind in rows.columns.items())
            return DerivedSeries(
                base, f"SELECT {values}, 0 AS {FROM}, {len(base.cutoffs)} AS {TO} FROM _constant", rows.columns
            )


@dataclass(frozen=True)
class _Making:
    """The series of one model. The `base` is one of its inputs, and keeps it."""

    snapshots: Snapshots
    model: SqlModel
    answer: OneAnswer
    output: Output
    relational: Relational | None
    inputs: Mapping[InputRef, Series]
    base: Series

    @property
    def window_parameters(self) -> list[str]:
        return sorted(self.answer.select.parameters - {"as_of"})

    def plainly(self, times: Parameters) -> Series | None:
        query = f"SELECT *, 0 AS {FROM}, 1 AS {TO} FROM ({self._plain_query(self.base.cutoffs[0])})"
        with suppress(*ROW_ERRORS):
            return self._series(query, self._bound(times))
        return None

    def in_one_pass(self) -> Series | None:
        snapshots, cutoffs, name = self.snapshots, self.base.cutoffs, self.model.name
        partitions = snapshots.partitions_at(cutoffs, with_windows=bool(self.window_parameters))
        if not self.relational or name in snapshots.sample.faults:
            return None
        most_rows = _MOST_ROWS
        if not self.relational.is_row_wise:
            snapshots.passes[self.model] += 1
            if len(partitions) < FEWEST_PARTITIONS or snapshots.passes[self.model] > _MOST_PASSES:
                return None
            most_rows = max(_MOST_ROWS, _MOST_FOR_EACH_READ * sum(each.size for each in self.inputs.values()))
        try:
            with closing(Scratch(self.base.db, len(cutoffs), most_rows)) as scratch:
                series = self._series(OnePass(scratch, self.inputs, partitions).query(self.relational, self.output))
        except (*ROW_ERRORS, NotWorthIt, RecursionError) as error:
            # DuckDB's own message may quote a row.
            reason = error if isinstance(error, NotWorthIt) else type(error).__name__
            _log.info("%s is computed for each partition, since one pass gave up: %s", name, reason)
            return None
        times = {each.cutoff: parameters(each) for each in partitions}
        if all(self._agrees(series, each, times.get(each, {})) for each in snapshots.sample.cutoffs if each in series):
            return series
        series.close()
        return None

    def _agrees(self, series: Series, cutoff: datetime, times: Parameters) -> bool:
        """Its inputs have been checked at the same cutoff."""
        try:
            plain = digest_of(self.base.db, self._plain_query(cutoff), self._bound(times))
        except ROW_ERRORS:  # each partition will tell whether it raises too
            return False
        return self.snapshots.sample.agrees(self.model.name, cutoff, series.digest(cutoff), plain)

    def _series(self, query: str, values: Parameters | None = None) -> Series:
        is_view = bool(self.relational and self.relational.is_row_wise)
        return DerivedSeries(self.base, query, self.output.columns, values, may_be_view=is_view)

    def _bound(self, times: Parameters) -> Parameters:
        return {name: times[name] for name in self.answer.select.parameters}

    def _plain_query(self, cutoff: datetime) -> str:
        tables = {str(read): series.at(cutoff) for read, series in self.inputs.items()}
        for read in self.answer.ordered:
            tables[in_order(str(read))] = (series := self.inputs[read]).at(cutoff, series.numbered(TIE), [TIE])
        return f"SELECT {', '.join(self.output.expressions)} FROM ({with_tables(tables, self.answer.select.body)})"
