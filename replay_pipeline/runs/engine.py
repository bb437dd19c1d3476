"""Draft partitions side by side, seal their cutoffs, and commit them batch by batch."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from replay_pipeline.compute.evaluation import Evaluator, open_evaluator
from replay_pipeline.compute.graph import Graph
from replay_pipeline.compute.joins import JoinModel
from replay_pipeline.compute.sandbox import Sandbox
from replay_pipeline.errors import DamageError, StoreError
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.books import Books
from replay_pipeline.runs.drafts import Draft, Drafter, Options
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.pool import DaemonPool
from replay_pipeline.store import Store
from replay_pipeline.store.history import Seal, reaches
from replay_pipeline.store.ledger import LedgerEntry
from replay_pipeline.store.terms import fix_terms

_BATCH = 64
_ATTEMPTS = 100
_GRACE_SECONDS = 3
Work = Callable[[Drafter], None]


def execute(
    graph: Graph, store: Store, partitions: Sequence[Partition], assets: list[str], work: Work, options: Options
) -> list[Outcome]:
    """Let `work` draft each partition, and commit the drafts. `assets` are those that the run is about.

    Nothing is computed on the calling thread. Ctrl-C lands there, and inside DuckDB it would pass for a model's error.
    """
    graph.prepare()
    store.read_ahead(partition.key for partition in partitions)
    partitions = [store.as_recorded(partition) for partition in partitions]
    # One more than there are cores, since a worker also waits for the disk.
    workers = 1 if builds_in_order(graph) else options.workers or min((os.cpu_count() or 1) + 1, 8)
    zone, cutoffs = graph.config.settings.project.timezone, [partition.cutoff for partition in partitions]
    books = Books(graph, store, partitions)
    with open_evaluator(store, zone, cutoffs, workers) as evaluator, books.processes:
        run = _Run(books, evaluator, DaemonPool(workers), assets, work, options)
        try:
            return run.over(partitions)
        finally:
            run.stop()


def builds_in_order(graph: Graph) -> bool:
    """Whether a model reads earlier partitions."""
    return any(map(graph.earlier, graph.models))


class _SealKey(NamedTuple):
    source: str
    tenants: tuple[str, ...]
    joins: tuple[tuple[str, str], ...]


def _seal_keys(draft: Draft) -> Iterator[_SealKey]:
    """For each source whose snapshot is about to be published, or that a join is about to be published from."""
    found: dict[tuple[str, tuple[str, ...]], dict[str, str]] = {}
    for asset, version in draft.versions.items():
        join = (
            {asset: version.definition} if version.definition and version.definition.endswith(JoinModel.suffix) else {}
        )
        for source, pin in version.own_pins(asset).items() if version.pin or join else ():
            found.setdefault((source, tuple(pin.tenants or ())), {}).update(join)
    return (_SealKey(source, tenants, tuple(joins.items())) for (source, tenants), joins in found.items())


class _Run:
    def __init__(
        self,
        books: Books,
        evaluator: Evaluator,
        pool: DaemonPool,
        assets: list[str],
        work: Work,
        options: Options,
    ) -> None:
        self._books = books
        self._store = books.store
        self._evaluator = evaluator
        self._pool = pool
        self._assets = assets
        self._work = work
        self._options = options
        self._in_order = builds_in_order(books.graph)
        self._busy: dict[str, Sandbox] = {}
        self._unwritable: str | None = None

    def stop(self) -> None:
        """After Ctrl-C or an error, drafts that nobody will commit must not hold the command up.

        SQL is interrupted. Python cannot be, and is left behind if it does not end soon.
        """
        self._pool.shutdown()
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._pool.busy and time.monotonic() < deadline:
            for sandbox in list(self._busy.values()):
                sandbox.interrupt()
            if self._busy:
                self._evaluator.snapshots.interrupt()
            time.sleep(0.002)

    def over(self, partitions: Sequence[Partition]) -> list[Outcome]:
        done: dict[str, Draft] = {}
        for start in range(0, len(partitions), _BATCH):
            batch, attempts = list(partitions[start : start + _BATCH]), 0
            while batch:
                self._books.catch_up(batch)
                drafts = []
                for draft in self._pool.map(self._draft, batch):
                    drafts.append(draft)
                    if self._options.progress:
                        self._options.progress(len(done) + len(drafts), len(partitions))
                self._books.pending.clear()
                committed = self._record(drafts)
                done |= {draft.partition.key: draft for draft in committed}
                batch = [partition for partition in batch if partition.key not in done]
                attempts = 0 if committed else attempts + 1
                if attempts > _ATTEMPTS:
                    raise StoreError(
                        f"Other writers kept changing the history or the ledger of {batch[0].key}.",
                        "What was committed so far stands. Run the command again.",
                    )
        order = {name: place for place, name in enumerate(self._books.graph.order)}
        return [
            outcome
            for partition in partitions
            for outcome in sorted(
                done[partition.key].outcomes.values(), key=lambda each: order.get(each.asset, len(order))
            )
        ]

    def _draft(self, partition: Partition) -> Draft:
        try:
            with self._evaluator.partition(partition) as evaluation:
                self._busy[partition.key] = evaluation.sandbox
                drafter = Drafter(self._books, evaluation, self._options)
                self._work(drafter)
        except DamageError as error:
            draft = Draft(partition)
            for asset in self._assets:
                draft.report(asset, "failed", str(error)).causes = ["storage_damaged"]
            return draft
        finally:
            self._busy.pop(partition.key, None)
        drafter.draft.positions = self._books.positions
        if self._in_order:
            self._books.pending[partition.key] = drafter.draft.versions
        return drafter.draft

    def _record(self, drafts: list[Draft]) -> list[Draft]:
        """The drafts that are done. Where they are only reruns, their verdicts stand without a record."""
        if not self._options.record:
            return drafts
        try:
            if not self._unwritable:
                committed = self._commit_all(drafts) if self._seal(drafts) else []
                self._store.record_heads()
                return committed
        except StoreError as error:
            if not self._options.record_if_possible:
                raise
            self._unwritable = error.problem
        for outcome in (each for draft in drafts for each in draft.outcomes.values()):
            outcome.unrecorded = self._unwritable
        return drafts

    def _seal(self, drafts: list[Draft]) -> bool:
        """Close the cutoffs about to be published. False if a commit since the pin reaches them: compute again."""
        seals: dict[_SealKey, list[Partition]] = {}
        for draft in drafts:
            for key in _seal_keys(draft):
                seals.setdefault(key, []).append(draft.partition)
        for source in {key.source for key in seals}:
            self._store.log(source).refresh()
        if [key for key, sealed in seals.items() if not self._is_current(key.source, sealed)]:
            return False
        if any(draft.versions for draft in drafts):
            self._store.create()
            fix_terms(self._store.terms, self._books.config)
        for (source, tenants, joins), sealed in seals.items():
            log, cutoffs = self._store.log(source), {partition.key: partition.cutoff for partition in sealed}
            while self._is_current(source, sealed):
                if log.append(Seal(at=log.stamp(), cutoffs=cutoffs, tenants=list(tenants) or None, joins=dict(joins))):
                    break
            else:
                return False
        return True

    def _is_current(self, source: str, partitions: Iterable[Partition]) -> bool:
        highest = max(partition.cutoff for partition in partitions)
        if any(reaches(commit, highest) for commit in self._store.log(source).entries[self._books.pin(source) :]):
            self._books.repin(source)
            return False
        return True

    def _commit_all(self, drafts: list[Draft]) -> list[Draft]:
        if not self._in_order:
            return [draft for draft, won in zip(drafts, self._pool.map(self._commit, drafts), strict=True) if won]
        for place, draft in enumerate(drafts):
            before = self._books.before(draft.partition)
            if before and any(version.earlier for version in draft.versions.values()):
                self._store.ledger(before.key).confirm()
            if not self._pool.submit(self._commit, draft).result():
                # The later drafts were built on a version that is not the published one.
                for later in drafts[place + 1 :]:
                    self._store.ledger(later.partition.key).refresh()
                return drafts[:place]
        return drafts

    def _commit(self, draft: Draft) -> bool:
        """False if another writer published or acknowledged something first: the partition is then drafted again."""
        if not (draft.versions or draft.reruns or draft.retired):
            return True
        ledger = self._store.ledger(draft.partition.key)
        while True:
            seen = len(ledger.entries)
            entry = LedgerEntry(
                at=ledger.stamp(),
                kind=draft.kind,
                author=self._options.author,
                reason=draft.reason,
                versions=draft.versions,
                reruns=draft.reruns,
                positions=draft.positions,
                rebuilds=draft.rebuilds,
                retired=draft.retired,
                window=(draft.partition.start, draft.partition.end) if draft.versions else None,
            )
            if ledger.append(entry):
                self._read_back(draft, seen + 1)
                return True
            if any(each.versions or each.kind == "acknowledge" for each in ledger.entries[seen:]):
                return False

    def _read_back(self, draft: Draft, position: int) -> None:
        """A first build has no original to compare with, so it is compared with what the store now holds."""
        try:
            stored = self._store.ledger(draft.partition.key).read_back(position).versions if draft.versions else {}
            for file in filter(None, (version.file for version in stored.values())):
                self._store.blobs.read(file)
            fault = None if stored == draft.versions else "What was stored reads back as something else."
        except DamageError as error:
            fault = error.problem
        if fault:
            for outcome in map(draft.outcomes.__getitem__, draft.versions):
                outcome.status, outcome.causes, outcome.explanation = "mismatch", ["storage_damaged"], [fault]
