"""Turn recipes into rows and digests, one partition at a time, on as many threads as there are workers."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.compute.deltas import HashedRows
from replay_pipeline.compute.earlier import EarlierTables
from replay_pipeline.compute.inputs import InputRef
from replay_pipeline.compute.models import Bulk, SqlModel
from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Snapshot, Stored
from replay_pipeline.compute.restrictions import Changed, InWindow
from replay_pipeline.compute.sandbox import Rows, Sandbox, open_sandbox, parameters
from replay_pipeline.compute.series_finder import ROW_ERRORS, SeriesFinder
from replay_pipeline.compute.snapshots import Snapshots
from replay_pipeline.compute.sql.windows import Window
from replay_pipeline.digest import Digest
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.times import microseconds
from replay_pipeline.store import Store, outputs
from replay_pipeline.store.change_files import can_hold
from replay_pipeline.store.ledger import Dropped
from replay_pipeline.timeline.arrays import first_rows, to_arrow
from replay_pipeline.timeline.as_of import known_at
from replay_pipeline.timeline.series import Series

# Below this, a digest from a delta is no faster than one from all rows.
_MANY_ROWS = 5000
Wanted = Callable[[str], bool] | None


@contextmanager
def open_evaluator(
    store: Store,
    zone: str,
    cutoffs: Iterable[datetime],
    workers: int = 1,
    *,
    partitions: Sequence[Partition] = (),
    since: datetime | None = None,
) -> Iterator["Evaluator"]:
    """`since` is the cutoff before the `partitions` of a run that may publish."""
    with ExitStack() as resources:
        db = resources.enter_context(duck.connect(zone, share=0.35))
        db.execute("SET GLOBAL parquet_metadata_cache = true")  # a stored file never changes
        db.execute("SET streaming_buffer_size = '16MB'")  # with less, one thread does most of a streamed query
        db.execute("SET GLOBAL enable_external_file_cache = false")  # the system caches the files already
        snapshots = Snapshots(db, store, cutoffs, partitions, since)
        evaluator = Evaluator(store, snapshots, lambda: resources.enter_context(open_sandbox(zone, 0.25 / workers)))
        evaluator.restore = store.restorer and store.restorer(store, resources)
        yield evaluator


class Evaluator:
    def __init__(self, store: Store, snapshots: Snapshots, new_sandbox: Callable[[], Sandbox]) -> None:
        self.store = store
        self.snapshots = snapshots
        self.earlier = EarlierTables()
        self.restore: Callable[[str, Dropped], pa.Table] | None = None
        self.last_digested: dict[object, tuple[HashedRows, Digest]] = {}
        self._new_sandbox = new_sandbox
        self._local = threading.local()

    @property
    def sandbox(self) -> Sandbox:
        """The calling thread's own."""
        if not hasattr(self._local, "sandbox"):
            self._local.sandbox = self._new_sandbox()
        sandbox: Sandbox = self._local.sandbox
        return sandbox

    @contextmanager
    def partition(self, partition: Partition, shuffle: int | None = None) -> Iterator["Evaluation"]:
        with ExitStack() as held:
            yield Evaluation(self, partition, held, shuffle)


class Evaluation:
    """One computation of one partition. It remembers its own results and failures, and nothing from any other.

    `held` keeps open the series that it uses. With `shuffle`, a seed, every model gets its inputs in another row order.
    """

    def __init__(self, evaluator: Evaluator, partition: Partition, held: ExitStack, shuffle: int | None) -> None:
        self.partition = partition
        self.sandbox = evaluator.sandbox
        self.evaluator = evaluator
        self.shuffle = shuffle
        self._held = held
        self._finder = SeriesFinder(evaluator.snapshots, held, self.sandbox, derives=shuffle is None)
        self._rows: dict[Recipe, Rows | BuildError | DamageError] = {}
        self._digests: dict[Recipe, Digest] = {}
        self._hashed: dict[Recipe, HashedRows] = {}
        self._continued: dict[Recipe, tuple[Series, Digest]] = {}

    def afresh(self) -> "Evaluation":
        return Evaluation(self.evaluator, self.partition, self._held, self.shuffle)

    def release(self) -> None:
        """Let go of the rows now. Cycles of references would keep them until the next garbage collection."""
        self._rows.clear()
        self._hashed.clear()

    def series(self, recipe: Recipe) -> Series | None:
        """A snapshot, or a row-wise model over one, at all the run's cutoffs."""
        return self._finder.find(recipe, sound=recipe in self._continued)

    def continue_from(self, recipe: Recipe, start: Digest) -> None:
        """Work out the recipe's digests from `start`, its digest before the run, and the rows that came or went."""
        since = self.evaluator.snapshots.since
        series = self._finder.find(recipe, Changed(since)) if since else None
        if since and series and series.digest_since(start, since, since):
            self._continued[recipe] = series, start

    def continues(self, recipe: Recipe) -> bool:
        return recipe in self._continued

    def changes(self, recipe: Recipe) -> Series | None:
        """A series that has at least the rows which come or go during the run."""
        return self._continued[recipe][0] if recipe in self._continued else self.series(recipe)

    def digest(self, recipe: Recipe, cutoff: datetime | None = None) -> Digest:
        """Only a recipe that has a series can be asked about another `cutoff`."""
        if series := self.changes(recipe):
            cutoff, since = cutoff or self._cutoff(recipe), self.evaluator.snapshots.since
            continued = (
                since and recipe in self._continued and series.digest_since(self._continued[recipe][1], since, cutoff)
            )
            return continued or series.digest(cutoff)
        if recipe not in self._digests:
            self._digests[recipe] = self._digest_of_rows(recipe)
        return self._digests[recipe]

    def hashed(self, recipe: Recipe) -> HashedRows:
        """Only for columns that a change file can hold. The first call must come from the evaluation's own thread."""
        if recipe not in self._hashed:
            table = self.rows(recipe).table
            self._hashed[recipe] = HashedRows(table, self.sandbox.hashes(table, table.column_names))
        return self._hashed[recipe]

    def _digest_of_rows(self, recipe: Recipe) -> Digest:
        """A row that this run has just digested for another partition, and that is exactly the same, has its hash."""
        rows = self.rows(recipe)
        if len(rows.table) < _MANY_ROWS or not can_hold(rows.columns):
            return self.sandbox.digest(rows)
        key, hashed = (recipe.asset, *rows.columns.items()), self.hashed(recipe)
        last = self.evaluator.last_digested.get(key)
        if last and (delta := hashed.since(last[0])).size < len(rows.table):
            digest = self.sandbox.digest_after(last[1], delta, rows.columns)
        else:
            digest = self.sandbox.digest(rows)
        self.evaluator.last_digested[key] = hashed, digest
        return digest

    def columns(self, recipe: Recipe) -> dict[str, str]:
        if not isinstance(recipe, Computed):
            return dict(recipe.columns)
        return series.columns if (series := self.changes(recipe)) else self.rows(recipe).columns

    def table(self, recipe: Recipe, wanted: Wanted = None, window: Window | None = None) -> pa.Table:
        """The rows in their fixed order, perhaps without the columns that are not wanted."""
        if window:
            with suppress(*ROW_ERRORS):  # a bound raised, and so will the model if it gets that far
                return self._inside(recipe, self._chosen(recipe, wanted), window)
        if series := self.series(recipe):
            return series.rows(self._cutoff(recipe), self._chosen(recipe, wanted))
        return self.rows(recipe).table

    def head(self, recipe: Recipe, limit: int) -> pa.Table:
        """Some of the rows. Of a recipe that continues, they are among those that arrived last."""
        if series := self.changes(recipe):
            found = series.head(self._cutoff(recipe), limit)
            whole = series if len(found) >= min(limit, self.digest(recipe).rows) else self.series(recipe)
            return found if whole is series or not whole else whole.head(self._cutoff(recipe), limit)
        return first_rows(self.table(recipe), limit)

    def rows(self, recipe: Recipe) -> Rows:
        """Inputs first, by a stack of its own: a chain of models may be longer than Python's."""
        stack = [(recipe, self._models_read(recipe))]
        while recipe not in self._rows:
            current, inputs = stack[-1]
            while inputs and isinstance(self._rows.get(inputs[-1]), Rows):
                inputs.pop()
            if inputs and inputs[-1] not in self._rows:
                stack.append((inputs[-1], self._models_read(inputs[-1])))
            else:
                self._rows[current] = self._rows[inputs[-1]] if inputs else self._attempt(current)
                stack.pop()
        if isinstance(found := self._rows[recipe], Rows):
            return found
        raise found.with_traceback(None)

    def _models_read(self, recipe: Recipe) -> list[Recipe]:
        """The last comes first. Series are left to the model, which may want only some of their rows and columns."""
        if not isinstance(recipe, Computed) or self.changes(recipe):
            return []
        return [each for _, each in reversed(recipe.inputs) if not (isinstance(each, Snapshot) or self.changes(each))]

    def _attempt(self, recipe: Recipe) -> Rows | BuildError | DamageError:
        try:
            with self.sandbox.contained():
                return self._compute(recipe)
        except BuildError as error:
            error.asset = error.asset or recipe.asset
            return error
        except DamageError as error:
            return error

    def _compute(self, recipe: Recipe) -> Rows:
        if series := self.series(recipe):
            return Rows(series.rows(self._cutoff(recipe), list(series.columns)), series.columns)
        if isinstance(recipe, Computed):
            return recipe.model.run(_Inputs(self, recipe, dict(recipe.inputs), self.partition, self.sandbox))
        if isinstance(recipe, Earlier):
            return Rows(
                self.evaluator.earlier.table(recipe, self.sandbox, lambda part: self._compute(part).table),
                dict(recipe.columns),
            )
        assert isinstance(recipe, Stored)
        store, columns = self.evaluator.store, dict(recipe.columns)
        if isinstance(recipe.location, Dropped):
            assert self.evaluator.restore
            return Rows(self.evaluator.restore(recipe.asset, recipe.location), columns)
        if isinstance(recipe.location, str):
            return Rows(outputs.decode(self.sandbox.db, store.blobs.read_cached(recipe.location), columns), columns)
        query = f"FROM ({store.changed_rows(recipe.asset, columns, recipe.location)}) ORDER BY ALL"
        return Rows(self.evaluator.snapshots.fetch(query), columns)

    def _cutoff(self, recipe: Recipe) -> datetime:
        return recipe.cutoff if isinstance(recipe, Snapshot) else self._finder.snapshot_below(recipe).cutoff

    def _chosen(self, recipe: Recipe, wanted: Wanted) -> list[str]:
        """A table without columns would have no rows to count."""
        columns = list(self.columns(recipe))
        return [name for name in columns if wanted is None or wanted(name)] or columns[:1]

    def _inside(self, recipe: Recipe, columns: list[str], window: Window) -> pa.Table:
        """Each of the three ways to the rows inside a window gives the same table."""
        series, values = None, parameters(self.partition)
        if recipe in self._continued and not self._finder.is_open(recipe):
            series = self._finder.find(recipe, InWindow(self._finder.models_over_snapshot(recipe), window))
        if not (series := series or self.series(recipe)):
            with duck.registered(self.sandbox.db, {"_rows": self.rows(recipe).table}):
                query = f"SELECT {duck.names(columns)} FROM ({window.keyed('_rows')}) WHERE {window.condition(values)}"
                return self.sandbox.db.sql(query).to_arrow_table().combine_chunks()
        index = series.index(window.keyed, window.keys + window.filters)
        known = known_at(microseconds(self._cutoff(recipe)))
        inside = f"{window.condition(values, any_raised=index.any_raised)} AND {known}"
        return series.in_order(index, columns, inside)


@dataclass
class _Inputs:
    evaluation: Evaluation
    recipe: Computed
    recipes: dict[InputRef, Recipe]
    partition: Partition
    sandbox: Sandbox

    def table(self, read: InputRef, wanted: Wanted = None) -> pa.Table:
        recipe, model, window = self.recipes[read], self.recipe.model, None
        if self.recipe.pushdown and isinstance(model, SqlModel):
            wanted = model.wanted(self.sandbox.db)
            window = (
                None if read.lookback else model.plan.window(self.sandbox.db, read, self.evaluation.columns(recipe))
            )
        table = self.evaluation.table(recipe, wanted, window)
        if self.evaluation.shuffle is None or not table.num_columns:
            return table
        # Seed 0 reverses the rows, which moves both the first and the last whatever their number.
        seed, count = self.evaluation.shuffle, len(table)
        return table.take(
            to_arrow(np.random.default_rng(seed).permutation(count) if seed else np.arange(count)[::-1].copy())
        )

    def for_all_cutoffs(self, compute: Bulk) -> pa.Table:
        snapshots = {recipe.asset: recipe for recipe in self.recipes.values() if isinstance(recipe, Snapshot)}
        return self.evaluation.evaluator.snapshots.bulk(compute, snapshots)
