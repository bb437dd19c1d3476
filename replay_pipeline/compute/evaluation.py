"""Turn recipes into rows and digests, one partition at a time, on as many threads as there are workers."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.compute.inputs import InputRef
from replay_pipeline.compute.models import Bulk
from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Snapshot, Stored
from replay_pipeline.compute.sandbox import Rows, Sandbox, open_sandbox
from replay_pipeline.compute.snapshots import Snapshots
from replay_pipeline.digest import Digest
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.project.calendar import Partition
from replay_pipeline.store import Store, outputs
from replay_pipeline.timeline.arrays import first_rows, repeated, to_arrow
from replay_pipeline.timeline.series import SnapshotSeries

Wanted = Callable[[str], bool] | None


@contextmanager
def open_evaluator(store: Store, zone: str, cutoffs: Iterable[datetime], workers: int = 1) -> Iterator["Evaluator"]:
    with ExitStack() as resources:
        snapshots = Snapshots(resources.enter_context(duck.connect(zone, share=0.35)), store, cutoffs)
        yield Evaluator(store, snapshots, lambda: resources.enter_context(open_sandbox(zone, 0.25 / workers)))


class Evaluator:
    def __init__(self, store: Store, snapshots: Snapshots, new_sandbox: Callable[[], Sandbox]) -> None:
        self.store = store
        self.snapshots = snapshots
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

    With `shuffle`, a seed, every model gets its inputs in another row order.
    """

    def __init__(self, evaluator: Evaluator, partition: Partition, held: ExitStack, shuffle: int | None) -> None:
        self.partition = partition
        self.sandbox = evaluator.sandbox
        self.evaluator = evaluator
        self.shuffle = shuffle
        self._held = held
        self._series: dict[Snapshot, SnapshotSeries] = {}
        self._rows: dict[Recipe, Rows | BuildError | DamageError] = {}
        self._digests: dict[Recipe, Digest] = {}

    def afresh(self) -> "Evaluation":
        return Evaluation(self.evaluator, self.partition, self._held, self.shuffle)

    def digest(self, recipe: Recipe) -> Digest:
        if isinstance(recipe, Snapshot):
            return self.series(recipe).digest(recipe.cutoff)
        if recipe not in self._digests:
            self._digests[recipe] = self.sandbox.digest(self.rows(recipe))
        return self._digests[recipe]

    def columns(self, recipe: Recipe) -> dict[str, str]:
        return self.rows(recipe).columns if isinstance(recipe, Computed) else dict(recipe.columns)

    def table(self, recipe: Recipe, wanted: Wanted = None) -> pa.Table:
        if not isinstance(recipe, Snapshot):
            return self.rows(recipe).table
        columns = [name for name, _ in recipe.columns]
        # A table without columns would have no rows to count.
        chosen = [name for name in columns if wanted is None or wanted(name)] or columns[:1]
        return self.series(recipe).rows(recipe.cutoff, chosen)

    def head(self, recipe: Recipe, limit: int) -> pa.Table:
        if isinstance(recipe, Snapshot):
            return self.series(recipe).head(recipe.cutoff, limit)
        return first_rows(self.table(recipe), limit)

    def rows(self, recipe: Recipe) -> Rows:
        """Inputs first, by a stack of its own: a chain of models may be longer than Python's."""
        stack = [(recipe, _models_read(recipe))]
        while recipe not in self._rows:
            current, inputs = stack[-1]
            while inputs and isinstance(self._rows.get(inputs[-1]), Rows):
                inputs.pop()
            if inputs and inputs[-1] not in self._rows:
                stack.append((inputs[-1], _models_read(inputs[-1])))
            else:
                self._rows[current] = self._rows[inputs[-1]] if inputs else self._attempt(current)
                stack.pop()
        if isinstance(found := self._rows[recipe], Rows):
            return found
        raise found.with_traceback(None)

    def series(self, recipe: Snapshot) -> SnapshotSeries:
        if recipe not in self._series:
            self._series[recipe] = self._held.enter_context(self.evaluator.snapshots.series(recipe))
        return self._series[recipe]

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
        match recipe:
            case Computed():
                return recipe.model.run(_Inputs(self, dict(recipe.inputs), self.partition, self.sandbox))
            case Stored():
                content = self.evaluator.store.blobs.read_cached(recipe.file)
                return Rows(outputs.decode(self.sandbox.db, content, dict(recipe.columns)), dict(recipe.columns))
            case Earlier():
                return Rows(self._earlier(recipe), dict(recipe.columns))
            case Snapshot():
                return Rows(self.table(recipe), dict(recipe.columns))

    def _earlier(self, recipe: Earlier) -> pa.Table:
        """Parts that were published with other columns are lined up by name."""
        template = self.sandbox.empty(dict(recipe.columns) | ({"_partition": "VARCHAR"} if recipe.labelled else {}))
        parts = []
        for key, part in recipe.parts:
            table = self.table(part) if isinstance(part, Snapshot) else self._compute(part).table
            if not len(table) and template.num_columns > recipe.labelled:
                continue  # an empty frame's types are whatever pandas made up
            table = table.cast(pa.schema(_plain(field, template.schema) for field in table.schema))
            parts.append(table.append_column("_partition", repeated(key, len(table))) if recipe.labelled else table)
        try:
            return pa.concat_tables([template, *parts], promote_options="permissive").combine_chunks()
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise BuildError(
                f"the earlier partitions of {recipe.asset} were published with other types: {error}.",
                "Restate them with today's definition.",
            ) from None


def _models_read(recipe: Recipe) -> list[Recipe]:
    """The last comes first. Snapshots are left to the model, which may want only some of their columns."""
    inputs = recipe.inputs if isinstance(recipe, Computed) else ()
    return [each for _, each in reversed(inputs) if not isinstance(each, Snapshot)]


def _plain(field: pa.Field, template: pa.Schema) -> pa.Field:
    if pa.types.is_dictionary(field.type):
        return field.with_type(pa.string())
    if pa.types.is_timestamp(field.type) and field.type.tz:
        known = template.field(field.name).type if field.name in template.names else field.type
        return field.with_type(pa.timestamp("us", getattr(known, "tz", None) or "UTC"))
    return field


@dataclass
class _Inputs:
    evaluation: Evaluation
    recipes: dict[InputRef, Recipe]
    partition: Partition
    sandbox: Sandbox

    def table(self, read: InputRef, wanted: Wanted = None) -> pa.Table:
        table = self.evaluation.table(self.recipes[read], wanted)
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
