"""Check every record against its chain, every file against its checksum, and stored rows against their digest."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from graphlib import TopologicalSorter
from typing import assert_never

from replay_pipeline import duck
from replay_pipeline.errors import BuildError, DamageError, StoreError
from replay_pipeline.runs.audit.read_back import misstored
from replay_pipeline.runs.audit.status import unfinished_erasure
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.query import Columns
from replay_pipeline.sql.sandbox import Rows, Sandbox, open_sandbox
from replay_pipeline.store import StoreView, checkpoints, outputs
from replay_pipeline.store.baselines import BaselineLog, unread_baseline_logs
from replay_pipeline.store.change_files import ancestry
from replay_pipeline.store.history import Change, Refusal
from replay_pipeline.store.ledger import AssetVersion, LedgerEntry, ModelBuild, ModelVersion, SourceVersion
from replay_pipeline.store.maintenance import MAINTENANCE
from replay_pipeline.store.pins import LogOutline, pin_faults
from replay_pipeline.store.storage import ChangeRef, Dropped, GivenUp, WholeFile

_BATCH = 64
_RESTORE = "Restore the damaged files from a backup."
_RESTORE_OR_REPAIR = "Restore damaged outputs from a backup, or run `replay fsck --repair` to compute them again."
_REPAIR = "No backup helps where rows were written wrongly. Run `replay fsck --repair`, and then `replay verify`."
_WholeFile = tuple[str, Columns]


@dataclass
class Damage:
    """`partitions` and `assets` are the published ones that rest on the file. Some problems say their own remedy."""

    file: str
    problem: str
    remedy: str | None
    partitions: list[str] = field(default_factory=list)
    assets: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Inspection:
    """`without_rows` has the partition, model and number of each version whose stored rows are lost or wrong."""

    records: int
    files: int
    damage: list[Damage]
    without_rows: set[tuple[str, str, int]]
    repaired: int = 0


def fsck(store: StoreView) -> Inspection:
    """An unfinished erasure counts as damage."""
    with open_sandbox("UTC") as sandbox:
        while (found := _Inspector(store, sandbox).inspect()).damage and store.is_outdated():
            store.reopen()
    return found


class _Inspector:
    def __init__(self, store: StoreView, sandbox: Sandbox) -> None:
        self._store = store
        self._sandbox, self._digesting = sandbox, threading.Lock()
        self._digests: dict[_WholeFile, str | None] = {}
        self._without_rows: set[tuple[str, str, int]] = set()
        self._records = 0
        self._files: set[str] = set()
        self._damage: dict[str, Damage] = {}
        self._wrong: dict[str, Damage] = {}  # whole files, which harm no version but those that they hold
        self._chains: dict[str, dict[object, set[str]]] = {}
        self._logs: dict[str, LogOutline | None] = {}
        self._published: set[tuple[str, str, int]] = set()
        self._chained: dict[str, list[tuple[str, ModelVersion]]] = {}  # by asset, those whose chains are whole
        # A history's damaged files and records, each with the test of whether it bears on a cutoff.
        self._in_history: dict[str, list[tuple[str, Callable[[datetime], bool]]]] = {}

    def inspect(self) -> Inspection:
        # Heads first, then ledgers: whatever each rests on was written before it, also by a run that is going on.
        for name, _, entry in self._store.inspect_heads():
            self._count(name, entry)
        maintenance = self._store.maintenance = self._store.unread_maintenance()
        for name, _, record in maintenance.inspect():
            self._count(name, record)
        if warning := unfinished_erasure(self._store):
            self._report(MAINTENANCE, warning, None)
        if sum(self._count(name, each) for name, _, each in self._store.unread_renames().inspect()):
            return Inspection(self._records, len(self._files), list(self._damage.values()), set())  # no name is sure
        before = self._records
        keys, each = self._store.partitions(), self._store.files.each
        ledgers = each(self._store.unread_ledger, keys)
        for name, _, terms in self._store.unread_locked_settings().inspect():
            self._count(name, terms)
        has_terms = self._records > before
        for source in self._store.sources():
            self._history(source)
            for name in self._store.names.all(source):
                self._logs[name], self._in_history[name] = self._logs[source], self._in_history[source]
        for start in range(0, len(keys), _BATCH):
            batch = each(lambda ledger: list(ledger.inspect()), ledgers[start : start + _BATCH])
            entries = (entry for records in batch for _, _, entry in records if isinstance(entry, LedgerEntry))
            versions = [version for entry in entries for version in entry.versions.values()]
            whole = (_whole_file(version) for version in versions if isinstance(version.storage, WholeFile))
            each(self._read_whole, [file for file in dict.fromkeys(whole) if file not in self._digests])
            self._store.blobs.check_ahead({file for version in versions for file in version.files} - self._files)
            for key, records in zip(keys[start : start + _BATCH], batch, strict=True):
                self._ledger(key, records)
        self._compare_chains()
        for log in unread_baseline_logs(self._store.files):
            self._originals(log)
        for name, problem in checkpoints.faults(self._store.files, self._damage):
            self._report(name, problem, None)
        if self._published and self._store.has_heads and not self._store.files.list("heads"):
            self._report(
                "heads", "The record of how far the logs have reached is missing. The next ingest writes it anew.", None
            )
        if self._published and not has_terms:
            self._report("terms", "The record of the terms that partitions were published under is missing.")
        damage = [*self._damage.values(), *self._wrong.values()]
        return Inspection(self._records, len(self._files), damage, self._without_rows)

    def _history(self, source: str) -> None:
        found = self._in_history[source] = []
        log = self._store.unread_log(source)
        records = list(log.inspect())
        self._logs[source] = (
            None if "" in log.checksums else LogOutline.of(log.checksums, (each[2] for each in records))
        )
        named = (each for _, _, each in records if isinstance(each, Change | Refusal))
        now = self._store.maintenance.relocations.files
        self._store.blobs.check_ahead(now(file for each in named for file in each.files))
        for name, _, commit in records:
            if self._count(name, commit):
                found.append((name, lambda _: True))
            elif isinstance(commit, Change):
                found += [(file, partial(_bears_on, commit)) for file in now(commit.files) if self._is_damaged(file)]
            elif isinstance(commit, Refusal):
                for file in now(commit.files):
                    self._is_damaged(file)

    def _ledger(self, key: str, records: list[tuple[str, int, LedgerEntry | DamageError]]) -> None:
        resting: dict[tuple[str, int], set[str]] = {}
        today = self._store.names.today
        for name, _, entry in records:
            self._count(name, entry)
            if isinstance(entry, DamageError):
                self._damage[name].partitions.append(key)
                continue
            self._published.update((key, asset, version.version) for asset, version in entry.versions.items())
            builds: dict[str, SourceVersion | ModelBuild] = {**entry.versions, **entry.rebuilds}
            inputs = {name: each.inputs if isinstance(each, ModelBuild) else {} for name, each in builds.items()}
            order = {
                name: [today(each) if read.pin else each for each, read in own.items()] for name, own in inputs.items()
            }
            for asset in TopologicalSorter(order).static_order():
                if version := builds.get(asset):
                    inherited = (
                        resting.get((today(each) if read.pin else each, read.version), set())
                        for each, read in inputs[asset].items()
                    )
                    files = resting[asset, version.version] = set(self._under(key, asset, version)).union(*inherited)
                    if isinstance(version, ModelVersion):
                        self._judge_rows(key, asset, version)
                    for damage in (self._damage[file] for file in files if asset in entry.versions):
                        damage.partitions += [key] if key not in damage.partitions[-1:] else []
                        damage.assets += [asset] if asset not in damage.assets else []

    def _read_whole(self, whole: _WholeFile) -> None:
        """One read serves both the checksum and the digest."""
        file, columns = whole[0], dict(whole[1])
        self._files.add(file)
        self._digests[whole] = None
        try:
            try:
                content = self._store.blobs.read(file)
            except StoreError:
                self._store.blobs.check(file)  # a local file that cannot be opened is damage
                raise
        except DamageError as error:
            self._report(file, error.problem, _RESTORE_OR_REPAIR)
            return
        with self._digesting, suppress(BuildError), duck.contained():
            rows = Rows(outputs.decode(self._sandbox.db, content, columns), columns)
            self._digests[whole] = self._sandbox.digest(rows).value

    def _judge_rows(self, key: str, asset: str, version: ModelVersion) -> None:
        match storage := version.storage:
            case ChangeRef() if not self._in_chain(asset, storage):
                self._chained.setdefault(asset, []).append((key, version))
            case WholeFile() if storage.file not in self._damage:
                if self._digests[_whole_file(version)] != version.digest:
                    self._miswritten(key, asset, version)
            case ChangeRef() | WholeFile():
                self._without_rows.add((key, asset, version.version))
            case Dropped() | GivenUp():
                pass
            case _:
                assert_never(storage)

    def _compare_chains(self) -> None:
        with duck.connect() as db:
            for asset, versions in self._chained.items():
                try:
                    with duck.contained():
                        unlike = list(misstored(self._store, db, asset, [each for _, each in versions]))
                except (BuildError, DamageError) as error:
                    self._report(f"outputs of {asset}", f"The rows of {asset} cannot be read: {error.problem}", _REPAIR)
                    self._without_rows.update((key, asset, each.version) for key, each in versions)
                    continue
                for key, version in map(versions.__getitem__, unlike):
                    self._miswritten(key, asset, version)

    def _miswritten(self, key: str, asset: str, version: ModelVersion) -> None:
        file = version.files[0]
        damage = self._wrong.setdefault(file, Damage(file, f"The rows in {file} do not give their digest.", _REPAIR))
        damage.partitions = sorted({*damage.partitions, key})
        damage.assets += [asset] if asset not in damage.assets else []
        self._without_rows.add((key, asset, version.version))

    def _originals(self, log: BaselineLog) -> None:
        damaged, owner = [], None
        for name, _, entry in log.inspect():
            self._count(name, entry)
            if isinstance(entry, DamageError):
                damaged.append(name)
            else:
                owner = "/".join(entry.asset), entry.partition or "(no partition)"
                damaged += filter(self._is_damaged, self._store.maintenance.relocations.files([entry.file or ""]))
        asset, key = owner or ("an asset of rerun_checks", "(unknown)")
        for damage in (self._damage[file] for file in damaged):
            damage.partitions += [key] if key not in damage.partitions else []
            damage.assets += [asset] if asset not in damage.assets else []

    def _under(self, partition: str, asset: str, version: SourceVersion | ModelBuild) -> Iterator[str]:
        """The damaged files that a version names, or reads through its pins."""
        yield from filter(self._is_damaged, version.files)
        for source, problem in pin_faults(partition, asset, version, self._logs):
            yield self._report(f"history/{source}/log", problem)
        if isinstance(version, SourceVersion):
            yield from (file for file, bears_on in self._in_history.get(asset, ()) if bears_on(version.cutoff))
            return
        if isinstance(version, ModelVersion) and isinstance(version.storage, ChangeRef):
            yield from self._in_chain(asset, version.storage)
        for name, earlier in version.earlier.items():
            read = InputRef.parse(name).asset
            ends = dict.fromkeys(filter(None, (earlier.first, earlier.last)), 1)
            for key, number in ends.items() | earlier.versions.items():
                if not self._exists(key, read, number):
                    problem = f"The ledger of {key} lacks version {number} of {read}, which was built on."
                    yield self._report(f"ledger/{key}", problem)

    def _in_chain(self, asset: str, ref: ChangeRef) -> set[str]:
        """The damaged files among a change file and those that it continues."""
        chain: list[ChangeRef] = []
        parent_of, known = partial(self._store.parent_of, asset), self._chains.setdefault(asset, {})
        try:
            chain.extend(ancestry(ref, parent_of, known))
            parent = parent_of(chain[-1] if chain else ref)
            damaged = known[parent.node] if parent else set()
        except DamageError as error:
            key = (chain[-1] if chain else ref).parent or ("",)
            damaged = {self._report(f"ledger/{key[0]}", error.problem)}
        for each in reversed(chain):
            if self._is_damaged(each.file):
                self._damage[each.file].remedy, damaged = _RESTORE_OR_REPAIR, damaged | {each.file}
            known[each.node] = damaged
        return known[ref.node]

    def _exists(self, key: str, asset: str, number: int) -> bool:
        """A version that was not met yet may have been committed since its ledger was listed."""
        if (key, asset, number) in self._published:
            return True
        try:
            return len(self._store.ledger(key).versions(asset)) >= number
        except DamageError:
            return True  # that is reported by itself

    def _report(self, name: str, problem: str, remedy: str | None = _RESTORE) -> str:
        self._damage.setdefault(name, Damage(name, problem, remedy))
        return name

    def _count(self, name: str, entry: object) -> bool:
        """Count a record, and say whether it is damaged."""
        self._records += 1
        if isinstance(entry, DamageError):
            self._report(name, entry.problem)
        return isinstance(entry, DamageError)

    def _is_damaged(self, file: str) -> bool:
        if file not in self._files:
            self._files.add(file)
            try:
                self._store.blobs.check(file)
            except DamageError as error:
                self._report(file, error.problem)
        return file in self._damage


def _whole_file(version: AssetVersion) -> _WholeFile:
    return version.files[0], tuple(version.columns.items())


def _bears_on(commit: Change, cutoff: datetime) -> bool:
    return commit.earliest is None or commit.earliest <= cutoff
