"""Compute again the rows that `keep` let go, as they were recorded, and check them against their digest."""

import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from replay_pipeline.compute.evaluation import Evaluator, open_evaluator
from replay_pipeline.compute.graph import Graph
from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Stored, computed_inputs
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.project.calendar import Calendar, Partition
from replay_pipeline.runs.changes import moved_libraries, upgrades
from replay_pipeline.runs.planning import Planner
from replay_pipeline.runs.state import RunState
from replay_pipeline.store import Store
from replay_pipeline.store.ledger import Dropped, LineageNode
from replay_pipeline.traversal import inputs_first

_Wanted = tuple[str, Dropped]


class Restoring:
    """It opens nothing until it is first asked. What other versions may read is kept in temporary files."""

    def __init__(self, graph: Callable[[], Graph], store: Store, resources: ExitStack) -> None:
        self._graph = graph
        self._store = store
        self._resources = resources
        self._lock = threading.RLock()
        self._files: dict[_Wanted, Path] = {}

    def __call__(self, asset: str, dropped: Dropped) -> pa.Table:
        with self._lock:
            wanted = asset, dropped
            for earlier in inputs_first(wanted, self._needs, self._files):
                if earlier != wanted:
                    self._keep(earlier, self._computed(*earlier))
            if wanted in self._files:
                return pa.ipc.open_file(pa.memory_map(str(self._files[wanted]))).read_all()
            table = self._computed(*wanted)
            if self._state.graph.may_be_read_later(asset):
                self._keep(wanted, table)
            return table

    @cached_property
    def _state(self) -> RunState:
        state = RunState(self._graph(), self._store, [])
        self._resources.enter_context(state.processes)
        return state

    @cached_property
    def _evaluator(self) -> Evaluator:
        histories = map(self._store.history, self._store.sources())
        cutoffs = {cutoff for history in histories for cutoff in history.cutoffs.values()}
        evaluator = self._resources.enter_context(
            open_evaluator(self._store, self._state.config.calendar.zone.key, cutoffs)
        )
        evaluator.restore = self
        return evaluator

    @cached_property
    def _folder(self) -> Path:
        return Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="replay-")))

    def _keep(self, wanted: _Wanted, table: pa.Table) -> None:
        file = self._folder / str(len(self._files))
        with pa.ipc.new_file(str(file), table.schema) as writer:
            writer.write_table(table)
        self._files[wanted] = file

    def _planned(self, asset: str, dropped: Dropped) -> tuple[Partition, Recipe]:
        if dropped.given_up:
            raise BuildError(
                f"The rows of {asset} for {dropped.partition} were given up in an erasure.",
                "`replay restate` publishes new ones.",
            )
        partition = recorded_partition(self._state, dropped.partition)
        version = self._state.version(dropped.partition, asset, dropped.version)
        return partition, Planner(self._state, partition).recorded(LineageNode(asset, version))

    def _needs(self, wanted: _Wanted) -> list[_Wanted]:
        """The dropped versions of earlier partitions that it reads. They come first, since a chain may be long."""
        recipe = self._planned(*wanted)[1]
        models = inputs_first(recipe, computed_inputs) if isinstance(recipe, Computed) else ()
        parts = (
            part.recipe
            for each in models
            for _, read in each.inputs
            if isinstance(read, Earlier)
            for part in read.parts()
        )
        return [
            (each.asset, each.location)
            for each in parts
            if isinstance(each, Stored) and isinstance(each.location, Dropped)
        ]

    def _computed(self, asset: str, dropped: Dropped) -> pa.Table:
        (partition, recipe), version = (
            self._planned(asset, dropped),
            self._state.version(dropped.partition, asset, dropped.version),
        )
        with self._evaluator.partition(partition) as evaluation:
            if isinstance(recipe, Computed) and evaluation.digest(recipe).value == version.digest:
                table = evaluation.rows(recipe).table.select(list(version.columns))
                evaluation.release()
                return table
        problem = (
            f"The rows of {asset} for {dropped.partition} were not kept, and computing them no longer gives "
            "their digest."
        )
        remedy = (
            "After an edit to Python, add --recorded-code. Else go back to the libraries in `replay log`, or restate."
        )
        raise DamageError(" ".join([problem, *upgrades(moved_libraries(version).values())]), remedy)


def recorded_partition(state: RunState, key: str) -> Partition:
    """Also one that lies outside the project's start and end."""
    if found := state.config.calendar.among([key], None, None):
        return state.store.as_recorded(found[0])
    whole = state.config.settings.project.model_copy(update={"start": key, "end": None})
    return state.store.as_recorded(Calendar(whole).first)
