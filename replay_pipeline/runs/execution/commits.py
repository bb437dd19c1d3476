"""Commit a batch of decisions: seal their cutoffs, add one ledger entry for each, and record the logs' lengths."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import NamedTuple

from replay_pipeline.errors import DamageError, Outdated, StoreError
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import BASE
from replay_pipeline.runs.execution.decisions import Decision
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.store.format import CALENDARS, ONE_ANSWER, PUSHDOWN
from replay_pipeline.store.history import Seal, reaches
from replay_pipeline.store.ledger import AssetVersion, LedgerEntry, ModelVersion, SourceVersion
from replay_pipeline.store.locked_settings import lock_settings
from replay_pipeline.store.storage import WholeFile


@dataclass(frozen=True)
class Built:
    """A partition whose work is done. `positions`, `checks` and `findings` are as in its ledger entry."""

    partition: Partition
    decision: Decision
    outcomes: dict[str, Outcome]
    positions: dict[str, int] = field(default_factory=dict)
    checks: dict[str, list[str]] = field(default_factory=dict)
    findings: dict[str, dict[str, int]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)


class _SealKey(NamedTuple):
    source: str
    tenants: tuple[str, ...]
    joins: tuple[tuple[str, str], ...]


class Committer:
    """With `in_order`, each partition may be built on the one before it."""

    def __init__(self, state: RunState, pool: Executor, options: RunOptions, *, in_order: bool) -> None:
        self._state = state
        self._store = state.store
        self._pool = pool
        self._options = options
        self._in_order = in_order
        self._unwritable: str | None = None

    def commit(self, batch: list[Built]) -> list[Built]:
        """The partitions that are done. Where they are only reruns, their verdicts stand without a record."""
        outcomes = [each for built in batch for each in built.outcomes.values()]
        # What went wrong may be a file that has moved.
        if self._store.is_outdated(by_erasure=all(each.passed for each in outcomes)):
            raise Outdated
        if not self._options.record:
            return batch
        try:
            if any(each.decision.versions or each.decision.kind == "acknowledge" for each in batch):
                self._store.begin_writing()
            if not self._unwritable:
                committed = self._append_all(batch) if self._seal(batch) else []
                self._store.record_heads()
                return committed
        except StoreError as error:
            if not self._options.record_if_possible:
                raise
            self._unwritable = error.problem
        for outcome in outcomes:
            outcome.unrecorded = self._unwritable
        return batch

    def _seal(self, batch: list[Built]) -> bool:
        """Close the cutoffs about to be published. False if a commit since the pin reaches them: compute again."""
        seals: dict[_SealKey, list[Partition]] = {}
        for built in batch:
            for key in _seal_keys(built.decision):
                seals.setdefault(key, []).append(built.partition)
        for source in {key.source for key in seals}:
            self._store.log(source).refresh()
        if [key for key, sealed in seals.items() if not self._is_current(key.source, sealed)]:
            return False
        if versions := [each for built in batch for each in built.decision.versions.values()]:
            self._store.create()
            if any(isinstance(each, ModelVersion) and each.pushdown for each in versions):
                self._store.require(PUSHDOWN)
            if any(isinstance(each, ModelVersion) and each.one_answer for each in versions):
                self._store.require(ONE_ANSWER)
            if self._state.config.calendar.name != BASE or any(map(_reads_a_calendar, versions)):
                self._store.require(CALENDARS)
            lock_settings(self._store, self._state.config)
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
        if any(reaches(commit, highest) for commit in self._store.log(source).entries[self._state.pin(source) :]):
            self._state.repin(source)
            return False
        return True

    def _append_all(self, batch: list[Built]) -> list[Built]:
        if not self._in_order:
            return [built for built, won in zip(batch, self._pool.map(self._append, batch), strict=True) if won]
        for place, built in enumerate(batch):
            before, versions = self._state.before(built.partition), built.decision.versions.values()
            reads = (read for each in versions if isinstance(each, ModelVersion) for read in each.earlier.values())
            for key in filter(None, {read.last or (before.key if before else None) for read in reads}):
                self._store.ledger(key).confirm()
            if not self._pool.submit(self._append, built).result():
                # The later partitions were built on a version that is not the published one.
                for later in batch[place + 1 :]:
                    self._store.ledger(later.partition.key).refresh()
                return batch[:place]
        return batch

    def _append(self, built: Built) -> bool:
        """False if another writer published or acknowledged something first: the partition is then built again."""
        decision, partition = built.decision, built.partition
        while decision.actions:
            seen = len((ledger := self._store.ledger(partition.key)).entries)
            entry = LedgerEntry(
                **decision.entry_fields(ledger),
                at=ledger.stamp(),
                author=self._options.author,
                positions=built.positions,
                checks=built.checks or None,
                findings=built.findings or None,
                window=(partition.start, partition.end) if decision.versions else None,
            )
            if ledger.append(entry):
                self._read_back(built, seen + 1)
                return True
            if any(each.versions or each.kind in ("acknowledge", "erase") for each in ledger.entries[seen:]):
                return False
        return True

    def _read_back(self, built: Built, position: int) -> None:
        """A first build has no original to compare with, so it is compared with what the store now holds."""
        if not (versions := built.decision.versions):
            return
        try:
            stored = self._store.ledger(built.partition.key).read_back(position).versions
            for version in stored.values():
                if isinstance(version.storage, WholeFile):
                    self._store.blobs.read(version.storage.file)
            fault = None if stored == versions else "What was stored reads back as something else."
        except DamageError as error:
            fault = error.problem
        if fault:
            for outcome in map(built.outcomes.__getitem__, versions):
                outcome.status, outcome.causes, outcome.explanation = "mismatch", ["storage_damaged"], [fault]


def _reads_a_calendar(version: AssetVersion) -> bool:
    return isinstance(version, ModelVersion) and any(InputRef.parse(name).calendar for name in version.earlier)


def _seal_keys(decision: Decision) -> Iterator[_SealKey]:
    """For each source whose snapshot is about to be published, or that a join is about to be published from."""
    found: dict[tuple[str, tuple[str, ...]], dict[str, str]] = {}
    for asset, version in decision.versions.items():
        join = {asset: version.definition} if isinstance(version, ModelVersion) and version.is_join else {}
        for source, pin in version.own_pins(asset).items() if join or isinstance(version, SourceVersion) else ():
            found.setdefault((source, tuple(pin.tenants or ())), {}).update(join)
    return (_SealKey(source, tenants, tuple(joins.items())) for (source, tenants), joins in found.items())
