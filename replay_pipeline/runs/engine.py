"""Draft partitions side by side, seal their cutoffs, and commit them batch by batch."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from replay_pipeline import duck
from replay_pipeline.compute.evaluation import Evaluator, open_evaluator
from replay_pipeline.compute.graph import Graph
from replay_pipeline.errors import DamageError, StoreError
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.books import Books
from replay_pipeline.runs.drafts import Draft, Drafter, Options
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.store import Store
from replay_pipeline.store.history import Seal, reaches
from replay_pipeline.store.ledger import LedgerEntry
from replay_pipeline.store.terms import fix_terms

_BATCH = 64
_ATTEMPTS = 100
Work = Callable[[Drafter], None]


def execute(
    graph: Graph, store: Store, partitions: Sequence[Partition], assets: list[str], work: Work, options: Options
) -> list[Outcome]:
    """Let `work` draft each partition, and commit the drafts. `assets` are those that the run is about.

    Nothing is computed on the calling thread. Ctrl-C lands there, and inside DuckDB it would pass for a model's error.
    """
    graph.prepare()
    # One more than there are cores, since a worker also waits for the disk.
    workers = 1 if builds_in_order(graph) else options.workers or min((os.cpu_count() or 1) + 1, 8)
    zone, cutoffs = graph.config.settings.project.timezone, [partition.cutoff for partition in partitions]
    with open_evaluator(store, zone, cutoffs, workers) as evaluator:
        pool = ThreadPoolExecutor(workers, thread_name_prefix="replay")
        run = _Run(Books(graph, store, partitions), evaluator, pool, assets, work, options)
        try:
            return run.over(partitions)
        finally:
            run.stop()


def builds_in_order(graph: Graph) -> bool:
    """Whether a model reads earlier partitions."""
    return any(map(graph.earlier, graph.models))


class _Run:
    def __init__(
        self,
        books: Books,
        evaluator: Evaluator,
        pool: ThreadPoolExecutor,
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
        self._busy: dict[str, duck.Connection] = {}

    def stop(self) -> None:
        """After Ctrl-C or an error, drafts that nobody will commit must not hold the command up."""
        self._pool.shutdown(wait=False, cancel_futures=True)
        while busy := list(self._busy.values()):
            for db in busy:
                db.interrupt()
            time.sleep(0.01)
        self._pool.shutdown()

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
                committed = self._commit_all(drafts) if self._seal(drafts) else []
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
            for outcome in sorted(done[partition.key].outcomes.values(), key=lambda each: order[each.asset])
        ]

    def _draft(self, partition: Partition) -> Draft:
        try:
            with self._evaluator.partition(partition) as evaluation:
                self._busy[partition.key] = evaluation.sandbox.db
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

    def _seal(self, drafts: list[Draft]) -> bool:
        """Close the cutoffs about to be published. False if a commit since the pin reaches them: compute again."""
        seals: dict[tuple[str, tuple[str, ...]], list[Partition]] = {}
        for draft in drafts:
            for source, version in draft.versions.items():
                if version.pin:
                    seals.setdefault((source, tuple(version.pin.tenants or ())), []).append(draft.partition)
        for source, _ in seals:
            self._store.log(source).refresh()
        if [source for (source, _), sealed in seals.items() if not self._is_current(source, sealed)]:
            return False
        if any(draft.versions for draft in drafts):
            self._store.create()
            fix_terms(self._store.terms, self._books.config)
        for (source, tenants), sealed in seals.items():
            log, cutoffs = self._store.log(source), {partition.key: partition.cutoff for partition in sealed}
            while self._is_current(source, sealed):
                if log.append(Seal(at=log.stamp(), cutoffs=cutoffs, tenants=list(tenants) or None)):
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
        if not draft.versions and not draft.reruns:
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
