"""Open an evaluator on a workspace. To it, a dropped version is the recorded recipe, with a digest to meet."""

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.compute.evaluation import Evaluator
from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Stored, computed_inputs
from replay_pipeline.compute.snapshots import SHARE, Snapshots
from replay_pipeline.errors import DamageError
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import calendar_of
from replay_pipeline.runs.libraries import moved_libraries, upgrades
from replay_pipeline.runs.planning.planner import Planner
from replay_pipeline.runs.planning.state import RunState, recorded_partition
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.sandbox import open_sandbox
from replay_pipeline.store.ledger import LineageNode
from replay_pipeline.store.storage import Dropped
from replay_pipeline.traversal import inputs_first

_Wanted = tuple[str, Dropped]


@contextmanager
def open_evaluator(
    workspace: Workspace,
    cutoffs: Iterable[datetime] = (),
    workers: int = 1,
    *,
    plain: bool = False,
    reproduce: Callable[[str, Dropped], pa.Table] | None = None,
) -> Iterator[Evaluator]:
    """It works out each source's rows once for all these cutoffs. A `plain` one takes no shortcut."""
    store, settings, zone = workspace.store, workspace.config.settings, workspace.config.calendar.zone.key
    timeouts = {name: each.timeout for name, each in settings.models.items() if each.timeout}
    with ExitStack() as held:
        db = held.enter_context(duck.connect(zone, share=SHARE))
        db.execute("SET GLOBAL parquet_metadata_cache = true")  # a stored file never changes
        db.execute("SET GLOBAL enable_external_file_cache = false")  # the system caches the files already
        yield Evaluator(
            store,
            Snapshots(db, store, cutoffs, plain),
            lambda: held.enter_context(open_sandbox(zone, 0.25 / workers)),
            reproduce or _Reproducer(workspace, held),
            timeouts,
        )


@contextmanager
def run_evaluator(
    workspace: Workspace, partitions: Sequence[Partition], workers: int, plain: bool
) -> Iterator[Evaluator]:
    """It works out most SQL once for all the partitions, and for those that the workspace is `sharing` with."""
    cutoffs, shared, zone = {each.cutoff for each in partitions}, workspace.shared, workspace.config.calendar.zone
    with ExitStack() as held:
        if plain or not shared or not cutoffs <= shared.cutoffs.get(zone, set()):
            evaluator = held.enter_context(open_evaluator(workspace, cutoffs, workers, plain=plain))
        else:
            if zone not in shared.evaluators:
                opened = open_evaluator(workspace, shared.cutoffs[zone], workers)
                shared.evaluators[zone] = shared.held.enter_context(opened)
            evaluator = shared.evaluators[zone]
        evaluator.snapshots.begin(partitions)
        yield evaluator


class _Reproducer:
    """It opens nothing until it is first asked. What other versions may read is kept in temporary files."""

    def __init__(self, workspace: Workspace, held: ExitStack) -> None:
        self._workspace = workspace
        self._held = held
        self._lock = threading.RLock()
        self._files: dict[_Wanted, Path] = {}
        self._state, self._evaluator = cache(self._state_on), cache(self._evaluator_on)

    def __call__(self, asset: str, dropped: Dropped) -> pa.Table:
        with self._lock:
            wanted = asset, dropped
            for earlier in inputs_first(wanted, self._needs, self._files):
                if earlier != wanted:
                    self._keep(earlier, self._computed(*earlier))
            if wanted in self._files:
                return pa.ipc.open_file(pa.memory_map(str(self._files[wanted]))).read_all()
            table = self._computed(*wanted)
            if self._state(calendar_of(dropped.partition)).graph.may_be_read_later(asset):
                self._keep(wanted, table)
            return table

    def _state_on(self, calendar: str) -> RunState:
        return RunState(self._workspace.on(calendar), [])

    def _evaluator_on(self, calendar: str) -> Evaluator:
        store = self._workspace.store
        cutoffs = {cutoff for source in store.sources() for cutoff in store.history(source).cutoffs.values()}
        return self._held.enter_context(open_evaluator(self._workspace.on(calendar), cutoffs, reproduce=self))

    @cached_property
    def _folder(self) -> Path:
        return Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="replay-")))

    def _keep(self, wanted: _Wanted, table: pa.Table) -> None:
        file = self._folder / str(len(self._files))
        with pa.ipc.new_file(str(file), table.schema) as writer:
            writer.write_table(table)
        self._files[wanted] = file

    def _planned(self, asset: str, dropped: Dropped) -> tuple[Partition, Recipe]:
        partition = recorded_partition(self._workspace, dropped.partition)
        version = (state := self._state(partition.calendar)).version(dropped.partition, asset, dropped.version)
        return partition, Planner(state, partition).recorded(LineageNode(asset, version))

    def _needs(self, wanted: _Wanted) -> list[_Wanted]:
        """The dropped versions of earlier partitions that it reads. They come first, since a chain may be long."""
        recipe = self._planned(*wanted)[1]
        models = inputs_first(recipe, computed_inputs) if isinstance(recipe, Computed) else ()
        earlier = (read for each in models for _, read in each.inputs if isinstance(read, Earlier))
        stored = (part.recipe for each in earlier for part in each.parts() if isinstance(part.recipe, Stored))
        return [(each.asset, each.storage) for each in stored if isinstance(each.storage, Dropped)]

    def _computed(self, asset: str, dropped: Dropped) -> pa.Table:
        partition, recipe = self._planned(asset, dropped)
        version = self._state(partition.calendar).version(dropped.partition, asset, dropped.version)
        with self._evaluator(partition.calendar).partition(partition) as evaluation:
            if isinstance(recipe, Computed) and evaluation.digest(recipe).value == version.digest:
                return evaluation.rows(recipe).table.select(list(version.columns))
        problem = (
            f"The rows of {asset} for {dropped.partition} were not kept, and computing them no longer gives "
            "their digest."
        )
        remedy = (
            "After an edit to Python, add --recorded-code. Else go back to the libraries in `replay log`, or restate."
        )
        raise DamageError(" ".join([problem, *upgrades(moved_libraries(version).values())]), remedy)
