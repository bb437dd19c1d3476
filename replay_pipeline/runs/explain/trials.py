"""Compute an asset at many points of a route at once.

The engine computes all the cutoffs of a run in one pass. Here each point is given to it as a cutoff, with a label that
lies just after the partition's own, while the models see the partition's real times at all of them.
"""

import uuid
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from replay_pipeline import duck
from replay_pipeline.compute.ahead import Ahead
from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import Computed, Recipe, Snapshot, computed_inputs
from replay_pipeline.compute.results import Result, SeriesResult
from replay_pipeline.compute.series_finder import FEWEST_PARTITIONS
from replay_pipeline.compute.snapshots import Snapshots
from replay_pipeline.errors import BuildError
from replay_pipeline.models.joins import JoinModel
from replay_pipeline.models.model import Bulk
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.times import MICROSECOND
from replay_pipeline.runs.explain.route import Pair, Route
from replay_pipeline.runs.explain.tracks import Track, TrackSeries
from replay_pipeline.sql.sandbox import Rows
from replay_pipeline.timeline.arrays import to_arrow
from replay_pipeline.timeline.as_of import RowVersions
from replay_pipeline.traversal import inputs_first

Hashes = NDArray[np.uint64]


class Point(NamedTuple):
    """After a step of a leg. With `hashes`, the step has reached only these identities, and those of earlier points."""

    step: int
    hashes: Hashes | None = None


@dataclass(frozen=True)
class _AtPoint(Snapshot):
    track: Track = field(kw_only=True)


class Leg:
    """A part of a route in which the definitions stay as they are. Its step 0 is the state after `start` changes.

    `tracks` has each source that it reads, and whether a join does.
    """

    def __init__(self, evaluation: Evaluation, route: Route, start: int, steps: int, held: ExitStack) -> None:
        self._evaluation, self._route, self._start, self._steps = evaluation, route, start, steps
        evaluator = evaluation.evaluator
        self.db = held.enter_context(evaluator.snapshots.cursor())
        self._track_of = cache(partial(Track, evaluator.store, evaluator.snapshots, self.db, held=held))
        self._by_pair: dict[Pair, Track] = {}
        recipe = self._recipe(0, evaluation.partition.cutoff)
        joins = (each for each in _models(recipe) if isinstance(each.model, JoinModel))
        joined = {each.track for join in joins for _, each in join.inputs if isinstance(each, _AtPoint)}
        self.tracks = {track: track in joined for track in self._by_pair.values()}

    def results(self, points: Sequence[Point]) -> Generator[Result | BuildError, None, None]:
        """In the order of the points. Each can be read until the iterator ends."""
        partition, known = self._evaluation.partition, dict[object, tuple[object, Rows]]()
        with ExitStack() as held:
            snapshots = _Trial(self._evaluation, self.db, points, self._steps, held)
            evaluator = self._evaluation.evaluator.reading(snapshots)
            for point, label in zip(points, snapshots.labels, strict=False):
                ahead = Ahead()
                evaluation = Evaluation(evaluator, partition, held, ahead=ahead)
                recipe = self._recipe(point.step, label)
                for place, each in enumerate(_models(recipe)):
                    if not evaluation.is_computed_once(each):
                        with suppress(BuildError):
                            state = [snapshots.state(evaluation, each, read) for _, read in each.inputs]
                            if (before := known.get((place, each.model))) and before[0] == state:
                                ahead.put(each, before[1])
                            known[place, each.model] = state, evaluation.rows(each)
                try:
                    yield evaluation.result(recipe)
                except BuildError as error:
                    yield error
                evaluation.release()

    def _recipe(self, step: int, label: datetime) -> Recipe:
        def swap(pair: Pair) -> Snapshot:
            if pair not in self._by_pair:
                states = (self._route.snapshot(pair, self._start + each) for each in range(self._steps + 1))
                self._by_pair[pair] = self._track_of((*states,))
            track = self._by_pair[pair]
            return _AtPoint(**vars(replace(track.states[0], cutoff=label)), track=track)

        return self._route.recipe(self._start + step, swap)


class _Trial(Snapshots):
    """The sources at some points. What other partitions had comes from the run's own snapshots."""

    def __init__(
        self, evaluation: Evaluation, db: duck.Connection, points: Sequence[Point], steps: int, held: ExitStack
    ) -> None:
        self._partition, self._outer = evaluation.partition, evaluation.evaluator.snapshots
        super().__init__(db, evaluation.evaluator.store, (), plain=False)
        self._own_db, self._points, self._held = db, points, held
        self.labels = [
            self._partition.cutoff + (n + 1) * MICROSECOND for n in range(max(len(points), FEWEST_PARTITIONS))
        ]
        self._numbers = {label: number for number, label in enumerate(self.labels)}
        order = [2 * point.step + (point.hashes is None) for point in points]
        firsts = np.searchsorted(order, 2 * np.arange(1, steps + 1) + 1).tolist()
        self._whole = [0, *(first if first < len(points) else len(self.labels) for first in firsts)]
        self._plan = self._planned()
        self._series: dict[Track, TrackSeries] = {}

    def partitions_at(self, cutoffs: Sequence[datetime], *, with_windows: bool) -> list[Partition]:
        return [self._partition] * len(cutoffs)

    @contextmanager
    def series(self, recipe: Snapshot) -> Iterator[Any]:
        if not isinstance(recipe, _AtPoint):
            with self._outer.series(recipe) as series:
                yield series
            return
        if (track := recipe.track) not in self._series:
            spans = track.spans(self._plan, self._whole, len(self.labels))
            self._series[track] = TrackSeries(track, spans, self.labels)
            self._held.callback(self._series[track].close)
        yield self._series[track]

    def bulk(self, compute: Bulk, recipes: Mapping[str, Snapshot]) -> pa.Table:
        versions = {name: self._versions_at(each) for name, each in recipes.items() if isinstance(each, _AtPoint)}
        return compute(self._own_db, versions, [self._partition.cutoff])

    def state(self, evaluation: Evaluation, reader: Computed, read: Recipe) -> object:
        """It stays the same from one point to the next only if what a model gets of an input does."""
        if isinstance(read, _AtPoint) and isinstance(reader.model, JoinModel):
            point = self._points[number := self._numbers[read.cutoff]]
            is_partial = point.hashes is not None and point.step in read.track.steps
            return read.track.states[point.step].position, number if is_partial else None
        if not isinstance(read, _AtPoint | Computed):
            return read
        result = evaluation.result(read)
        if isinstance(read, _AtPoint) and isinstance(result, SeriesResult):  # a digest does not show a source's order
            return result.series.turnover(self.labels[0], result.cutoff)
        return result.digest.value

    def _versions_at(self, recipe: _AtPoint) -> RowVersions:
        point = self._points[number := self._numbers[recipe.cutoff]]
        if point.hashes is None or point.step not in recipe.track.steps:
            return recipe.track.versions(point.step)
        reached = f"SELECT _hash FROM {self._plan} WHERE _step = {point.step} AND _number <= {number}"
        return recipe.track.versions(point.step, reached)

    def _planned(self) -> str:
        """A table of the point at which a step reaches each identity, for those that are singled out."""
        parts = [np.empty(0, np.uint64) if each.hashes is None else each.hashes for each in self._points]
        sizes = list(map(len, parts))
        columns = {
            "_hash": np.concatenate(parts),
            "_step": np.repeat([each.step for each in self._points], sizes),
            "_number": np.repeat(np.arange(len(parts)), sizes),
        }
        table = pa.Table.from_arrays([to_arrow(each) for each in columns.values()], names=list(columns))
        with duck.registered(self._own_db, {"_steps": table}):
            self._own_db.execute(f"CREATE TABLE {(name := f'trial_{uuid.uuid4().hex}')} AS FROM _steps")
        self._held.callback(self._own_db.execute, f"DROP TABLE {name}")
        return name


def _models(recipe: Recipe) -> list[Computed]:
    return list(inputs_first(recipe, computed_inputs)) if isinstance(recipe, Computed) else []
