"""What a run computes before a partition's turn: series, the sample, and models that need no earlier partition."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

from replay_pipeline.compute.ahead import Ahead
from replay_pipeline.compute.evaluation import Evaluation, Evaluator
from replay_pipeline.compute.recipes import Recipe
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.models.model import SqlModel
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.execution.pool import DaemonPool
from replay_pipeline.runs.planning.planner import EarlyPlanner, Planner
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.sql.sandbox import Sandbox

Expected = Callable[[Planner, str], Recipe | None]


class Foresight:
    """`busy` is told which sandboxes are at work, so that they can be interrupted."""

    def __init__(
        self, state: RunState, evaluator: Evaluator, assets: Sequence[str], threads: int, busy: dict[object, Sandbox]
    ) -> None:
        self.pool = DaemonPool(threads)
        self._state = state
        self._evaluator = evaluator
        self._assets = assets
        self._threads = threads
        self._busy = busy
        self._started: dict[Partition, Future[Ahead]] = {}
        self._sampled: dict[Partition, Ahead] = {}
        self._places = {partition: place for place, partition in enumerate(state.partitions)}
        graph, waiting = state.graph, set[str]()
        for name in graph.order:
            waiting.update([name] if graph.earlier(name) or waiting.intersection(graph.inputs(name)) else ())
        self._independent = [name for name in assets if name in graph.models and name not in waiting]

    def prepare(self, expected: Expected) -> Counter[str]:
        """Before anything is published. Returns the seconds that each asset's series took."""
        seconds = self._make_series(expected)
        self._check_windows(expected)
        return seconds

    def _make_series(self, expected: Expected) -> Counter[str]:
        """Side by side, where partitions would all wait for the same one."""
        graph, depths, seconds = self._state.graph, dict[str, int](), Counter[str]()
        for name in graph.order:
            inputs, model = graph.inputs(name), graph.models.get(name)
            is_sql = isinstance(model, SqlModel) and not graph.earlier(name)
            if (not model or model.is_constant or is_sql) and all(each in depths for each in inputs):
                depths[name] = 1 + max((depths[each] for each in inputs), default=0)
        names = sorted((name for name in self._assets if name in depths), key=depths.__getitem__)
        waiting, threads = iter(names), self._threads if len(names) > self._threads else 0

        def make(partition: Partition) -> None:
            with suppress(DamageError), self._evaluating(partition, Ahead()) as (evaluation, planner):
                for name in waiting:
                    with _timed(seconds, name):
                        if recipe := expected(planner, name):
                            evaluation.is_computed_once(recipe)

        list(self.pool.map(make, [*self._state.partitions[:1]] * threads))
        return seconds

    def _check_windows(self, expected: Expected) -> None:
        """Compute the sample's partitions, as far as a model might get a window."""
        graph, cutoffs = self._state.graph, self._evaluator.snapshots.sample.cutoffs
        timed = [
            name
            for name in self._assets
            if isinstance(own := graph.models.get(name), SqlModel) and own.select.parameters
        ]
        needed = {*graph.with_ancestors(timed)}
        assets = [name for name in self._assets if name in needed and name in graph.models]
        sampled = [each for each in self._places if assets and each.cutoff in cutoffs]
        found = self.pool.map(lambda each: self._computed(each, assets, expected), sampled)
        self._sampled = dict(zip(sampled, found, strict=True))
        self._state.past.clear()

    def ahead_of(self, partition: Partition, expected: Expected | None) -> Ahead:
        """`expected` is for a run that takes its partitions in order. It then starts on the next ones too."""
        if not expected:
            return self._sampled.pop(partition, Ahead())
        place = self._places[partition]
        for each in self._state.partitions[place : place + self._threads + 1]:
            if each not in self._started:
                self._started[each] = self.pool.submit(self._computed, each, self._independent, expected)
        return self._started.pop(partition).result()

    def _computed(self, partition: Partition, assets: Sequence[str], expected: Expected) -> Ahead:
        ahead = self._sampled.pop(partition, Ahead())
        with suppress(DamageError), self._evaluating(partition, ahead) as (evaluation, planner):
            for name in assets:
                with _timed(ahead.seconds, name):
                    if recipe := expected(planner, name):
                        evaluation.result(recipe)
            evaluation.hand_over(ahead)
        return ahead

    @contextmanager
    def _evaluating(self, partition: Partition, ahead: Ahead) -> Iterator[tuple[Evaluation, Planner]]:
        with self._evaluator.partition(partition, ahead=ahead) as evaluation:
            self._busy[evaluation] = evaluation.sandbox
            try:
                yield evaluation, EarlyPlanner(self._state, partition, evaluation)
            finally:
                del self._busy[evaluation]


@contextmanager
def _timed(seconds: dict[str, Any], asset: str) -> Iterator[None]:
    """What goes wrong is told in the partition's turn."""
    started = time.perf_counter()
    with suppress(BuildError, DamageError):
        yield
    seconds[asset] = seconds.get(asset, 0) + time.perf_counter() - started
