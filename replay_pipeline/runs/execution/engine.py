"""Do a command's work on partitions side by side, and commit what it decides, batch by batch."""

import logging
import math
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from replay_pipeline import clock
from replay_pipeline.compute.evaluation import Evaluation, Evaluator
from replay_pipeline.compute.recipes import EventTime
from replay_pipeline.compute.results import Result
from replay_pipeline.errors import DamageError, StoreError
from replay_pipeline.models.graph import Graph
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.execution.builder import PartitionBuilder
from replay_pipeline.runs.execution.change_writer import ChangeWriter
from replay_pipeline.runs.execution.commits import Built, Committer
from replay_pipeline.runs.execution.decisions import Amend, Decision, Publish
from replay_pipeline.runs.execution.first_probe import FirstProbe
from replay_pipeline.runs.execution.foresight import Expected, Foresight
from replay_pipeline.runs.execution.pool import DaemonPool
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.planning.evaluators import run_evaluator
from replay_pipeline.runs.planning.planner import Planner
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.sandbox import Sandbox

_log = logging.getLogger(__name__)
# A batch ends after a few seconds. If it costs a file for each large model, it may go on for the fewest partitions.
_BATCH, _FEWEST, _QUICK_SECONDS, _LONGEST_SECONDS = 384, 64, 4, 30
_ATTEMPTS = 100
_GRACE_SECONDS = 3


@dataclass(frozen=True)
class Work:
    """`decide` is called for each partition, and again if another writer got there first.

    Where a partition's ledger is damaged, the `assets` fail. Without them, the run does. `hindsight` is the planner's.
    `expected` says which recipe it will want for an asset, so that some can be computed side by side.
    """

    decide: Callable[[PartitionBuilder], Decision]
    assets: Sequence[str] | None = None
    in_order: bool = False
    expected: Expected | None = None
    hindsight: Mapping[str, EventTime] = field(default_factory=dict)


def execute(workspace: Workspace, partitions: Sequence[Partition], work: Work, options: RunOptions) -> list[Outcome]:
    """Nothing is computed on this thread. Ctrl-C lands here, and inside DuckDB it would pass for a model's error."""
    graph, store = workspace.graph, workspace.store
    assert all(partition.calendar == workspace.config.calendar.name for partition in partitions)
    graph.prepare(work.assets)
    store.read_ahead(partition.key for partition in partitions)
    partitions = [store.as_recorded(partition) for partition in partitions]
    work = replace(work, in_order=work.in_order or builds_in_order(graph))
    # One more than there are cores, since a worker also waits for the disk.
    workers = options.workers or min((os.cpu_count() or 1) + 1, 8)
    state = RunState(workspace, partitions)
    with run_evaluator(workspace, partitions, workers, options.plain) as evaluator:
        run = _Run(state, evaluator, workers, work, options)
        try:
            return run.over(partitions)
        finally:
            run.stop()


def builds_in_order(graph: Graph) -> bool:
    """Whether a model reads other partitions."""
    return any(map(graph.earlier, graph.order))


class _Run:
    def __init__(self, state: RunState, evaluator: Evaluator, workers: int, work: Work, options: RunOptions) -> None:
        self._state = state
        self._evaluator = evaluator
        self._work = work
        self._options = options
        self._pool, self._writing = DaemonPool(1 if work.in_order else workers), DaemonPool(workers)
        self._writer = ChangeWriter(state, evaluator.snapshots.cursor(), evaluator.written)
        self._committer = Committer(state, self._pool, options, in_order=work.in_order)
        self._probe = FirstProbe(state, options)
        self._ahead = 1 if work.in_order else 2 * workers
        self._busy: dict[object, Sandbox] = {}
        self._foresight = Foresight(state, evaluator, work.assets or (), workers, self._busy)
        self._expected = work.expected if work.in_order and workers > 1 else None

    def stop(self) -> None:
        """After Ctrl-C or an error, work that nobody will commit must not hold the command up."""
        for pool in (pools := (self._pool, self._writing, self._foresight.pool)):
            pool.shutdown()
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(pool.busy for pool in pools) and time.monotonic() < deadline:
            for sandbox in list(self._busy.values()):
                sandbox.interrupt()
            if self._busy:
                self._evaluator.snapshots.interrupt()
            self._writer.interrupt()
            clock.pause(0.002)

    def over(self, partitions: Sequence[Partition]) -> list[Outcome]:
        done: dict[str, Built] = {}
        sample = self._evaluator.snapshots.sample
        early = self._foresight.prepare(self._work.expected) if self._work.expected else Counter[str]()
        size = min(_BATCH, _FEWEST) if self._work.in_order else _BATCH
        for start in range(0, len(partitions), size):
            batch, attempts = list(partitions[start : start + size]), 0
            while batch:
                self._state.catch_up(batch)
                faults = len(sample.faults)
                built = self._build_all(batch, len(done), len(partitions))
                self._state.uncommitted.clear()
                if len(sample.faults) > faults:  # some of the batch may have come from that shortcut
                    self._state.past.clear()
                    continue
                _log.info("Recording %s to %s", batch[0].key, built[-1].partition.key)
                committed = self._committer.commit(built)
                if len(committed) < len(built):
                    self._state.past.clear()
                done |= {each.partition.key: each for each in committed}
                if self._options.committed:
                    self._options.committed([outcome for each in committed for outcome in each.outcomes.values()])
                batch = [partition for partition in batch if partition.key not in done]
                attempts = 0 if committed else attempts + 1
                if attempts > _ATTEMPTS:
                    raise StoreError(
                        f"Other writers kept changing the history or the ledger of {batch[0].key}.",
                        "What was committed so far stands. Run the command again.",
                    )
        seconds = sum((Counter(each.seconds) for each in done.values()), early)
        for asset, total in seconds.most_common():
            _log.info("%s took %.2f s in all", asset, total)
        order = {name: place for place, name in enumerate(self._state.graph.order)}

        def in_order(built: Built) -> list[Outcome]:
            return sorted(built.outcomes.values(), key=lambda each: order.get(each.asset, len(order)))

        outcomes = [outcome for partition in partitions for outcome in in_order(done[partition.key])]
        for asset, fault in sample.faults.items():
            if not outcomes:
                _log.warning("For %s, %s", asset, fault)
                continue
            own = next((each for each in outcomes if each.asset == asset), outcomes[0])
            own.caution = " ".join(
                filter(None, [own.caution, fault if own.asset == asset else f"For {asset}, {fault}"])
            )
        return outcomes

    def _build_all(self, batch: list[Partition], done: int, total: int) -> list[Built]:
        """All of the batch, or its beginning if that is slow or the next partition must read it from the store.

        Workers run only a little ahead of the writer, since a partition's rows stay in memory until that has seen them.
        """
        found: list[Built] = []
        waiting, running, unstored = iter(batch), deque[Future[Built]](), 0
        began = math.inf
        with ExitStack() as held:
            while True:
                is_small = unstored and len(found) + len(running) < _FEWEST
                is_long = time.monotonic() - began > (_LONGEST_SECONDS if is_small else _QUICK_SECONDS)
                for partition in islice(waiting, 0 if is_long else self._ahead - len(running)):
                    running.append(self._pool.submit(self._build, partition, held.enter_context(ExitStack())))
                if not running:
                    break
                built = running.popleft().result()
                began = min(began, time.monotonic())
                # Only a batch's first step may have to compare all rows, which is worth a thread for each model.
                own = built.decision.unstored
                assets = () if unstored else {action.asset for action, _ in own}
                parts = [[each for each in own if each[0].asset == asset] for asset in assets] or [own]
                list(self._writing.map(partial(self._add_changes, built.partition), filter(None, parts)))
                unstored += len(own)
                found.append(replace(built, decision=built.decision.without_rows()))
                if self._options.progress:
                    self._options.progress(done + len(found), total)
                if self._work.in_order and self._must_commit(built.decision):
                    break
            places = self._writer.flush(self._writing)
        assert sum(map(len, places.values())) == unstored  # or a version would be committed as dropped
        return [replace(each, decision=each.decision.stored_at(places.get(each.partition.key, {}))) for each in found]

    def _must_commit(self, decision: Decision) -> bool:
        """Whether the next partition could not read what this one leaves."""
        is_read = (self._state.graph.may_be_read_later(action.asset) for action, _ in decision.unstored)
        return any(isinstance(each, Amend) for each in decision.actions) or any(is_read)

    def _add_changes(self, partition: Partition, unstored: list[tuple[Publish | Amend, Result]]) -> None:
        for action, rows in unstored:
            self._writer.add(partition, action.asset, action.version, rows, anew=isinstance(action, Amend))

    def _build(self, partition: Partition, held: ExitStack) -> Built:
        """If the writer needs its rows, their series stay `held` until the batch is written."""
        ahead = self._foresight.ahead_of(partition, self._expected)
        state, evaluation = self._state, Evaluation(self._evaluator, partition, held, ahead=ahead)
        self._busy[partition.key] = evaluation.sandbox
        try:
            planner = Planner(state, partition, evaluation, self._work.hindsight)
            builder = PartitionBuilder(state, planner, evaluation, self._probe, self._options)
            builder.seconds |= ahead.seconds
            decision = self._work.decide(builder)
        except DamageError as error:
            if self._work.assets is None:
                raise
            failed = Outcome("", partition.key, partition.cutoff, "failed", None, None, ["storage_damaged"], str(error))
            return Built(partition, Decision(), {asset: replace(failed, asset=asset) for asset in self._work.assets})
        finally:
            self._busy.pop(partition.key, None)
            evaluation.release()
        if self._work.in_order:
            state.uncommitted[partition.key] = decision.versions
        if not decision.unstored:
            held.close()
        positions, checks = state.positions | planner.restatements, builder.newly_passed(decision)
        return Built(
            partition, decision, builder.outcomes, positions, checks, builder.new_findings(decision), builder.seconds
        )
