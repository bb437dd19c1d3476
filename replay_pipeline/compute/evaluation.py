"""Turn recipes into results, one partition at a time, on as many threads as there are workers."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import assert_never

import numpy as np
import pyarrow as pa

from replay_pipeline.compute.ahead import Ahead
from replay_pipeline.compute.earlier import EarlierTables
from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Snapshot, Stored
from replay_pipeline.compute.results import Result, SeriesResult, TableResult, Wanted
from replay_pipeline.compute.series_finder import SeriesFinder
from replay_pipeline.compute.snapshots import Snapshots
from replay_pipeline.digest import Digest
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.lazy import unshared_property
from replay_pipeline.models.conditions import AS_IT_IS, Conditions
from replay_pipeline.models.model import Bulk, SqlModel
from replay_pipeline.project.calendar import Partition
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.one_answer import OneAnswer
from replay_pipeline.sql.plan import Plan, Rules
from replay_pipeline.sql.sandbox import Rows, Sandbox, parameters
from replay_pipeline.store import StoreView, outputs
from replay_pipeline.store.storage import ChangeRef, Dropped, GivenUp, WholeFile
from replay_pipeline.timeline.arrays import to_arrow


class Evaluator:
    """What the partitions of a run share. `reproduce` computes a model's dropped rows again."""

    def __init__(
        self,
        store: StoreView,
        snapshots: Snapshots,
        new_sandbox: Callable[[], Sandbox],
        reproduce: Callable[[str, Dropped], pa.Table],
        timeouts: Mapping[str, timedelta],
    ) -> None:
        self.store = store
        self.snapshots = snapshots
        self.reproduce = reproduce
        self.timeouts = timeouts
        self.earlier = EarlierTables()
        self.written: dict[object, ChangeRef] = {}
        self._new_sandbox = new_sandbox
        self._local = threading.local()

    @property
    def sandbox(self) -> Sandbox:
        """The calling thread's own."""
        if not hasattr(self._local, "sandbox"):
            self._local.sandbox = self._new_sandbox()
        sandbox: Sandbox = self._local.sandbox
        return sandbox

    def reading(self, snapshots: Snapshots) -> "Evaluator":
        """One that has these snapshots, and shares all else."""
        other = copy(self)
        other.snapshots = snapshots
        return other

    @contextmanager
    def partition(
        self, partition: Partition, conditions: Conditions = AS_IT_IS, ahead: Ahead | None = None
    ) -> Iterator["Evaluation"]:
        with ExitStack() as held:
            evaluation = Evaluation(self, partition, held, conditions, ahead)
            held.callback(evaluation.release)
            yield evaluation

    def stored(self, recipe: Stored) -> Rows:
        asset, columns = recipe.asset, dict(recipe.columns)
        match storage := recipe.storage:
            case WholeFile():
                table = outputs.decode(self.sandbox.db, self.store.blobs.read_cached(storage.file), columns)
            case ChangeRef():
                table = self.snapshots.fetch(f"FROM ({self.store.changed_rows(asset, columns, storage)}) ORDER BY ALL")
            case Dropped():
                table = self.reproduce(asset, storage)
            case GivenUp():
                problem = f"The rows of {asset} for {storage.partition} were given up in an erasure."
                raise BuildError(problem, "`replay restate` publishes new ones.")
            case _:
                assert_never(storage)
        return Rows(table, columns)


class Evaluation:
    """One computation of one partition. It remembers its own results and failures, and nothing from any other.

    `held` keeps open the series that it uses.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        partition: Partition,
        held: ExitStack,
        conditions: Conditions = AS_IT_IS,
        ahead: Ahead | None = None,
    ) -> None:
        self._ahead = ahead or Ahead()
        self.partition = partition
        self.sandbox = evaluator.sandbox
        self.evaluator = evaluator
        self.conditions = conditions
        self._held = held
        self._times = parameters(partition)
        self._sample = evaluator.snapshots.sample
        self._finder = SeriesFinder(
            evaluator.snapshots, held, self.sandbox, self._times, self._may_be_series, self.rows
        )
        self._tables: dict[Recipe, TableResult | BuildError | DamageError] = {}
        self._results: dict[Recipe, Result] = {}

    def afresh(self) -> "Evaluation":
        """For computing the same recipes again, with nothing taken over."""
        return Evaluation(self.evaluator, self.partition, self._held, self.conditions)

    def release(self) -> None:
        """Let go of the rows now. Cycles of references would keep them until the next garbage collection."""
        self._tables.clear()
        self._results.clear()

    def hand_over(self, ahead: Ahead) -> None:
        for recipe, found in self._tables.items():
            if isinstance(recipe, Computed):
                ahead.put(recipe, found.computed if isinstance(found, TableResult) else found)

    def result(self, recipe: Recipe) -> Result:
        """Raises BuildError or DamageError."""
        if recipe not in self._results:
            self._results[recipe] = self._as_series(recipe) or self._computed(recipe)
        return self._results[recipe]

    def digest(self, recipe: Recipe) -> Digest:
        return self.result(recipe).digest

    def rows(self, recipe: Recipe) -> Rows:
        return self.result(recipe).rows

    def columns(self, recipe: Recipe) -> dict[str, str]:
        return self.result(recipe).columns if isinstance(recipe, Computed) else dict(recipe.columns)

    def digest_under(self, recipe: Computed, conditions: Conditions) -> str:
        """Of this model alone under other conditions, on the same inputs. Raises BuildError."""
        with self.sandbox.contained():
            return self.sandbox.digest(recipe.model.run(Inputs(self, recipe, conditions))).value

    def is_computed_once(self, recipe: Recipe) -> bool:
        """Whether one pass serves all partitions. Computing such a model is cheaper than reading its stored rows."""
        return self._finder.find(recipe) is not None

    def plan(self, recipe: Computed) -> Plan | None:
        return self.plan_of(recipe.model, recipe.inputs) if isinstance(recipe.model, SqlModel) else None

    def plan_of(self, model: SqlModel, inputs: Sequence[tuple[InputRef, Recipe]]) -> Plan:
        columns = {read: (*(self.columns(each) | read.labels).items(),) for read, each in inputs}
        return model.plan(self.sandbox.db, columns, is_reversed=self.conditions.shuffle == 0)

    def _has_window_to_check(self, recipe: Computed) -> bool:
        """Whether this is a partition of the sample, and the recipe gets only some of an input's rows here."""
        if self.partition.cutoff not in self._sample.cutoffs or self.is_computed_once(recipe):
            return False
        plan = self.plan(recipe)
        return bool(plan and plan.windows and plan.answer_by(recipe.rules))

    def is_plain(self, recipe: Recipe) -> bool:
        return self.evaluator.snapshots.is_plain or recipe.asset in self._sample.faults

    def _may_be_series(self, model: SqlModel) -> bool:
        """One pass has no row order to vary, and no time of its own for each partition."""
        return self.conditions.shuffle is None and model.name not in self.evaluator.timeouts

    def _as_series(self, recipe: Recipe) -> Result | None:
        found = self._finder.find(recipe)
        return found and SeriesResult(found[0].columns, self.sandbox, self._times, *found)

    def _computed(self, recipe: Recipe) -> TableResult:
        """Inputs first, by a stack of its own: a chain of models may be longer than Python's."""
        stack = [(recipe, self._tables_read(recipe))]
        while recipe not in self._tables:
            current, inputs = stack[-1]
            while inputs and isinstance(self._tables.get(inputs[-1]), TableResult):
                inputs.pop()
            if inputs and inputs[-1] not in self._tables:
                stack.append((inputs[-1], self._tables_read(inputs[-1])))
            else:
                self._tables[current] = self._tables[inputs[-1]] if inputs else self._attempt(current)
                stack.pop()
        if isinstance(found := self._tables[recipe], TableResult):
            return found
        raise found.with_traceback(None)

    def _tables_read(self, recipe: Recipe) -> list[Recipe]:
        """The last comes first. Series are left to the model, which may want only some of their rows and columns."""
        inputs = (each for _, each in reversed(recipe.inputs)) if isinstance(recipe, Computed) else ()
        return [each for each in inputs if not (isinstance(each, Snapshot) or self.is_computed_once(each))]

    def _attempt(self, recipe: Recipe) -> TableResult | BuildError | DamageError:
        try:
            with self.sandbox.contained():
                rows = (isinstance(recipe, Computed) and self._ahead.take(recipe)) or self._compute(recipe)
                if isinstance(rows, Exception):
                    raise rows
                return TableResult(rows.columns, self.sandbox, self._times, rows)
        except BuildError as error:
            error.asset = error.asset or recipe.asset
            return error
        except DamageError as error:
            return error

    def _run(self, recipe: Computed) -> Rows:
        inputs = Inputs(self, recipe, self.conditions, is_plain=self.is_plain(recipe))
        rows = recipe.model.run(inputs)
        if inputs.is_plain or not self._has_window_to_check(recipe):
            return rows
        plain = recipe.model.run(replace(inputs, is_plain=True))
        digests = map(self.sandbox.digest, (rows, plain))
        return rows if self._sample.agrees(recipe.asset, self.partition.cutoff, *digests) else plain

    def _compute(self, recipe: Recipe) -> Rows:
        match recipe:
            case Computed():
                return self._run(recipe)
            case Earlier():
                table = self.evaluator.earlier.table(recipe, self.sandbox, lambda part: self._compute(part).table)
                return Rows(table, dict(recipe.columns))
            case Stored():
                return self.evaluator.stored(recipe)
            case Snapshot():
                return self.rows(recipe)
        assert_never(recipe)


@dataclass
class Inputs:
    """What a model is given for one partition. `patience` is its timeout, if it has none of its own."""

    evaluation: Evaluation
    recipe: Computed
    conditions: Conditions
    patience: timedelta | None = None
    is_plain: bool = False

    @property
    def partition(self) -> Partition:
        return self.evaluation.partition

    @property
    def sandbox(self) -> Sandbox:
        return self.evaluation.sandbox

    @property
    def timeout(self) -> timedelta | None:
        return self.evaluation.evaluator.timeouts.get(self.recipe.asset, self.patience)

    @property
    def one_answer(self) -> OneAnswer | None:
        return self._plan.answer_by(self.recipe.rules) if self._plan else None

    def table(self, read: InputRef, wanted: Wanted = None) -> pa.Table:
        result = self.evaluation.result(dict(self.recipe.inputs)[read])
        plan, rules = self._plan, self.recipe.rules
        # Without one answer, which rows and columns it gets is part of the rules.
        if plan and (not self.is_plain if self.one_answer else rules >= Rules.PUSHDOWN):
            table = result.table(plan.uses, plan.windows.get(read))
        else:
            table = result.table(wanted)
        return shuffled(table, self.conditions.shuffle)

    def for_all_cutoffs(self, compute: Bulk) -> pa.Table:
        snapshots = {each.asset: each for _, each in self.recipe.inputs if isinstance(each, Snapshot)}
        return self.evaluation.evaluator.snapshots.bulk(compute, snapshots)

    @unshared_property
    def _plan(self) -> Plan | None:
        return self.evaluation.plan(self.recipe)


def shuffled(table: pa.Table, seed: int | None) -> pa.Table:
    """Seed 0 reverses the rows, which moves both the first and the last whatever their number."""
    if seed is None or not table.num_columns:
        return table
    order = np.random.default_rng(seed).permutation(len(table)) if seed else np.arange(len(table))[::-1].copy()
    return table.take(to_arrow(order))
