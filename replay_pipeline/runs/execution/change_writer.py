"""Store large outputs as change files: one for each model and batch of partitions, or fewer if nothing changed.

A file refers to an earlier version and is never merged with it. A chain that gets too long is ended by a whole copy.
"""

from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from replay_pipeline import duck
from replay_pipeline.compute.results import Result, SeriesResult
from replay_pipeline.errors import DamageError, StoreError
from replay_pipeline.models.model import Model
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.times import format_time
from replay_pipeline.runs.audit.read_back import misstored
from replay_pipeline.runs.execution.change_steps import ChangeSteps
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.store import change_files
from replay_pipeline.store.format import CHANGE_FILES
from replay_pipeline.store.ledger import AssetVersion, ModelVersion
from replay_pipeline.store.parquet import put_rows
from replay_pipeline.store.storage import ChangeRef

# Below both, a file of changes is hardly smaller than the rows, and slower to read.
FEWEST_ROWS, _FEWEST_BYTES = 200, 1_000_000
# From this many on, writing a file for each partition of a small series costs more than computing them all.
_MANY_PARTITIONS = 32
# Reading a version costs its chain's rows, and this many for each file. A chain ends at this many times its rows.
_ROWS_PER_FILE, _LONGEST_CHAIN = 100, 4
_PARQUET = "FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2"
Places = dict[str, dict[tuple[str, int], ChangeRef]]  # by partition, and then by asset and version


def is_large(model: Model, result: Result, *, is_read_later: bool = False) -> bool:
    """Whether a model's rows go into change files. A collation would sort them in a way that no file records."""
    is_one_of_many = isinstance(result, SeriesResult) and len(result.series.cutoffs) >= _MANY_PARTITIONS
    fewest = 1 if is_one_of_many and not is_read_later else FEWEST_ROWS
    if result.digest.rows < fewest and result.size < _FEWEST_BYTES:
        return False
    return "collate" not in model.text.lower() and change_files.can_hold(result.columns)


class _Parent(NamedTuple):
    key: str
    version: ModelVersion
    ref: ChangeRef


@dataclass
class _OpenFile:
    """`last` is the version at the end of its chain, and `result` has those rows if this run computed them."""

    columns: dict[str, str]
    steps: ChangeSteps
    parent: _Parent | None
    last: AssetVersion | None = None
    result: Result | None = None
    step: int = -1
    weight: int = 0
    restarts: list[int] = field(default_factory=list)
    added: list[tuple[str, AssetVersion, int, int, object]] = field(default_factory=list)  # step, weight and identity

    @property
    def is_empty(self) -> bool:
        return self.step == (self.parent.ref.step if self.parent else -1)


class ChangeWriter:
    """A model's partitions are added in order, by one thread at a time. `flush` tells where their rows are.

    `written` has the place of each series' rows at each cutoff. Another calendar's version of them takes the same.
    """

    def __init__(self, state: RunState, db: duck.Connection, written: dict[object, ChangeRef]) -> None:
        self._written = written
        self._state = state
        self._store = state.store
        self._db = db
        self._cursors: dict[str, duck.Connection] = {}
        self._open: dict[str, _OpenFile] = {}
        self._places: Places = {}
        self._last: dict[str, tuple[str, AssetVersion, Result | None]] = {}

    def add(self, partition: Partition, asset: str, version: AssetVersion, result: Result, *, anew: bool) -> None:
        """A version that is stored `anew` continues only a chain that this writer made, so the old files can go."""
        if not anew and (ref := self._written.get(_identity(result))):
            self._places.setdefault(partition.key, {})[asset, version.version] = ref
            return
        if asset in self._open and not _has_columns(version, self._open[asset].columns):
            self._close(asset)
        if asset not in self._open:
            parent = self._own_parent(asset, version) if anew else self._neighbour(partition, asset, version)
            self._open[asset] = self._opened(asset, version.columns, parent)
        file = self._open[asset]
        room = min(version.rows, max(0, _LONGEST_CHAIN * version.rows - file.weight))
        if (count := self._add_changes(asset, file, result, room)) is None:
            file.restarts.append(file.step + 1)
            file.weight, count = 0, file.steps.add_whole(file.step + 1, result)
        if count:
            file.step, file.weight = file.step + 1, file.weight + count
        file.last, file.result = version, result
        file.added.append((partition.key, version, file.step, file.weight, _identity(result)))

    def interrupt(self) -> None:
        for each in list(self._cursors.values()):
            each.interrupt()

    def flush(self, pool: Executor) -> Places:
        """The models' files are written side by side, the largest first."""
        largest = sorted(self._open, key=lambda asset: -self._open[asset].weight)
        list(pool.map(self._close, largest))
        places, self._places = self._places, {}
        return places

    def _neighbour(self, partition: Partition, asset: str, version: AssetVersion) -> _Parent | None:
        """A published version whose rows are likely to be much the same: a neighbour's, or the one being restated."""
        after = (each for each in self._state.config.calendar.following(partition) if each.start > partition.start)
        for neighbour in filter(None, (self._state.before(partition), partition, next(after, None))):
            with suppress(DamageError):
                found = (ledger := self._store.ledger(neighbour.key)).latest().get(asset)
                if parent := _as_parent(neighbour.key, found, version):
                    self._store.check_files(asset, parent.version)
                    ledger.confirm()
                    return parent
        return None

    def _own_parent(self, asset: str, version: AssetVersion) -> _Parent | None:
        if asset not in self._last:
            return None
        key, written, _ = self._last[asset]
        found = self._store.ledger(key).versions(asset)[written.version - 1]
        return _as_parent(key, found, version) if found.storage == written.storage else None

    def _opened(self, asset: str, columns: dict[str, str], parent: _Parent | None) -> _OpenFile:
        if asset not in self._cursors:
            self._cursors[asset] = self._db.cursor()
        file = _OpenFile(columns, ChangeSteps(self._cursors[asset], columns), parent)
        if parent:
            file.last, file.step, file.weight = parent.version, parent.ref.step, parent.ref.weight + _ROWS_PER_FILE
            _, last, result = self._last.get(asset, (None, None, None))
            if last and (last.storage, last.cutoff) == (parent.ref, parent.version.cutoff):
                file.result = result
        return file

    def _add_changes(self, asset: str, file: _OpenFile, result: Result, room: int) -> int | None:
        """Add how the rows differ from the last version's, as the next step, and return the count.

        Adds nothing and returns None if there is no last version, or there are more than `room` changes.
        """
        if file.last is None:
            return None
        if (turnover := result.since(file.last.cutoff, file.last.digest, file.result)) is not None:
            if 0 < turnover.size <= room:
                file.steps.add(file.step + 1, turnover)
            return turnover.size if turnover.size <= room else None
        with self._last_rows(asset, file) as old:
            count = file.steps.add_difference(file.step + 1, result, old)
        if count <= room:
            return count
        file.steps.discard(file.step + 1)
        return None

    def _last_rows(self, asset: str, file: _OpenFile) -> AbstractContextManager[str]:
        """The series of an earlier batch's result may be closed by now."""
        if file.parent and file.is_empty:
            return nullcontext(self._store.changed_rows(asset, file.columns, file.parent.ref))
        assert file.result
        return file.result.query(self._cursors[asset])

    def _close(self, asset: str) -> None:
        file = self._open.pop(asset)
        name, removes = ("", False) if file.is_empty else self._write(asset, file)
        file.steps.close()
        written = []
        for key, version, step, weight, _ in file.added:
            ref = _ref(file, name, step, weight, removes)
            self._places.setdefault(key, {})[asset, version.version] = ref
            written.append(version.model_copy(update={"storage": ref}))
            self._last[asset] = key, written[-1], file.result
        parent = file.parent.version if file.parent else None
        for place in misstored(self._store, self._cursors[asset], asset, written, parent):
            raise StoreError(
                f"The rows of {asset} at the cutoff {format_time(written[place].cutoff)} do not read back to their "
                "digest from their change file.",
                "Nothing was published from it. This is a fault in replay-pipeline or in the disk.",
            )
        self._written |= {own: self._places[key][asset, each.version] for key, each, _, _, own in file.added if own}

    def _write(self, asset: str, file: _OpenFile) -> tuple[str, bool]:
        before = partial(self._store.changed_rows, asset, file.columns, file.parent.ref) if file.parent else None
        rows, removes = file.steps.finish(before, file.restarts)
        # The first column is usually a key, and sorting by it is enough to compress well.
        order = duck.names(["_step", "_removed", next(iter(file.columns))])
        self._store.require(CHANGE_FILES)
        query = f"FROM ({rows}) ORDER BY {order}"
        return put_rows(self._store.blobs, "outputs", self._cursors[asset], query, _PARQUET), removes


def _identity(result: Result) -> object:
    return (result.series, result.cutoff) if isinstance(result, SeriesResult) else None


def _ref(file: _OpenFile, name: str, step: int, weight: int, removes: bool) -> ChangeRef:
    parent, restarts = file.parent, [each for each in file.restarts if each <= step]
    if parent and step == parent.ref.step:
        return parent.ref
    if restarts or not parent:
        return ChangeRef(file=name, step=step, start=restarts[-1], weight=weight, removes=removes)
    return ChangeRef(
        file=name,
        step=step,
        parent=(parent.key, parent.version.version),
        parent_edition=len(parent.version.former) or None,
        weight=weight,
        removes=removes or parent.ref.removes,
    )


def _as_parent(key: str, found: AssetVersion | None, version: AssetVersion) -> _Parent | None:
    if isinstance(found, ModelVersion) and isinstance(found.storage, ChangeRef):
        return _Parent(key, found, found.storage) if _has_columns(found, version.columns) else None
    return None


def _has_columns(version: AssetVersion, columns: dict[str, str]) -> bool:
    return [*version.columns.items()] == [*columns.items()]
