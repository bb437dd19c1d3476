"""The store as one command reads it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote, unquote

from pydantic import TypeAdapter

from replay_pipeline.errors import DamageError, ProjectError
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import CALENDAR, calendar_of
from replay_pipeline.project.loading import Config
from replay_pipeline.project.s3 import is_s3, valid_store
from replay_pipeline.store import change_files, checkpoints
from replay_pipeline.store.blobs import Blobs
from replay_pipeline.store.cache import Cache
from replay_pipeline.store.files import LOG_ENTRY, Files, LocalFiles
from replay_pipeline.store.format import FORMAT, RENAMES, Marker
from replay_pipeline.store.heads import Heads, HeadsEntry
from replay_pipeline.store.history import History, SourceLog, commit_adapter
from replay_pipeline.store.ledger import AssetVersion, Ledger, ModelVersion
from replay_pipeline.store.log import Head, Log
from replay_pipeline.store.maintenance import MAINTENANCE, Erasure, Finish, Maintenance
from replay_pipeline.store.renames import Rename, SourceNames
from replay_pipeline.store.s3 import S3Files
from replay_pipeline.store.storage import ChangeRef, Pin
from replay_pipeline.store.terms import LockedSettings

L = TypeVar("L", bound=Log[Any])
_SOURCE = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_KEY = re.compile(rf"({CALENDAR}\.)?" r"\d{4}-\d\d-\d\d(-\d\d:\d\d([+-]\d{4})?)?")


class StoreView:
    """Logs are read when first used, and again only by a refresh. It takes no lock, so it can write nothing.

    `declared` has the project's sources, each with its `renamed_from`.
    """

    def __init__(self, files: Files, declared: Mapping[str, str | None] | None = None) -> None:
        self.files = files
        self._declared = declared or {}
        self._earlier: dict[str, Any] = {}  # by folder
        self.reopen()

    def reopen(self) -> None:
        """Forget all that was read. Only the heads and ledgers go on from the entries that they had."""
        for name in "heads", "locked_settings", "maintenance", "names":
            vars(self).pop(name, None)
        self.blobs = Blobs(self.files, self.begin_writing, lambda: self.maintenance.relocations)
        self._sources: dict[str, SourceLog] = {}
        self._histories: dict[str, History] = {}
        self._ledgers: dict[str, Ledger] = {}
        self._marker = Marker.read(self.files)
        self._whole_chains: dict[str, set[object]] = {}

    def begin_writing(self) -> None:
        raise TypeError("Only a Store writes.")

    @property
    def id(self) -> str | None:
        """None where there is no store yet."""
        return self._marker.id if self._marker else None

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls.at(config.settings.project.store, config.root, config.renames)

    @classmethod
    def at(cls, location: str, root: Path, declared: Mapping[str, str | None] | None = None) -> Self:
        """`location` is a folder, relative to `root`, or an s3 URL, whose cache is then in `root`."""
        try:
            valid_store(location)
        except ValueError as error:
            raise ProjectError(f"store: {error}") from None
        if is_s3(location):
            return cls(S3Files(location, Cache(root)), declared)
        return cls(LocalFiles((root / os.path.expanduser(location)).resolve()), declared)

    def is_outdated(self, *, by_erasure: bool = False) -> bool:
        if "maintenance" not in vars(self):  # nothing has been read
            return False
        news = self.maintenance.news()
        return any(not by_erasure or (not isinstance(each, Finish) and each.replaced) for each in news)

    @cached_property
    def maintenance(self) -> Maintenance:
        """It is read before any other log, and never refreshed, so that all else is at least as new."""
        return self.unread_maintenance().opened()

    def unread_maintenance(self) -> Maintenance:
        return Maintenance(self.files, self.heads.by_folder.get(MAINTENANCE))

    @property
    def has_heads(self) -> bool:
        """Whether the store's format keeps them."""
        return self._marker is not None and self._marker.format >= FORMAT

    @cached_property
    def heads(self) -> Heads:
        heads = Heads(self.files)
        return self._opened(heads, () if heads.folder in self._earlier else checkpoints.copies_for(self.files, heads))

    def _opened(self, log: L, copies: Sequence[bytes] = ()) -> L:
        self._earlier[log.folder] = log.opened(copies, self._earlier.get(log.folder))
        return log

    def inspect_heads(self) -> list[tuple[str, int, HeadsEntry | DamageError]]:
        """Open the heads in spite of any damage to them, for a check of the whole store."""
        self.heads = Heads(self.files)
        return list(self.heads.inspect())

    def as_recorded(self, partition: Partition) -> Partition:
        try:
            return self.ledger(partition.key).as_recorded(partition)
        except DamageError:  # it is raised again for whatever needs this ledger
            return partition

    @cached_property
    def locked_settings(self) -> Log[LockedSettings]:
        return self.unread_locked_settings().opened()

    @cached_property
    def names(self) -> SourceNames:
        log = self.unread_renames().opened() if self._marker and RENAMES in self._marker.features else None
        return SourceNames(log, self._declared, self._has_log)

    def _has_log(self, source: str) -> bool:
        folder = _log_folder(source)
        return folder in self.heads.by_folder or any(map(LOG_ENTRY.fullmatch, self.files.list(folder)))

    def erasures(self, source: str) -> list[Erasure]:
        names = self.names.all(source)
        return [each for each in self.maintenance.entries if isinstance(each, Erasure) and each.source in names]

    def folder(self, source: str) -> str:
        return f"history/{self.names.first(source)}"

    def log(self, source: str) -> SourceLog:
        source = self.names.first(source)
        if source not in self._sources:
            log = self.unread_log(source)
            self._sources[source] = log.opened(checkpoints.copies_for(self.files, log))
        return self._sources[source]

    def history(self, source: str, pin: int | None = None) -> History:
        commits = self.log(source).entries
        pin = len(commits) if pin is None else pin
        if pin > len(commits):
            self.log(source).refresh()  # another process may have published since this one read the log
        if pin > len(commits):
            raise DamageError(
                f"The log of {source} ends at commit {len(commits)}, but a partition was published from commit {pin}.",
                f"Restore {self.folder(source)} from a backup.",
            )
        known = self._histories.get(source)
        if known is None or known.pin != pin:
            known = self._histories[source] = History(commits[:pin])
        return known

    def pin(self, source: str, position: int, columns: dict[str, str], tenants: list[str] | None) -> Pin:
        if position > len(self.log(source).entries):
            self.history(source, position)
        checksum = self.log(source).checksums[position - 1] if position else None
        return Pin(position=position, sha256=checksum, columns=columns, tenants=tenants)

    def check_pin(self, source: str, position: int, checksum: str | None) -> None:
        """Raises DamageError unless the log still has the entry that was pinned. Format 1 recorded no checksum."""
        if checksum and position > len(self.log(source).entries):
            self.history(source, position)
        if checksum and self.log(source).checksums[position - 1] != checksum:
            raise DamageError(
                f"Commit {position} in the log of {source} is not the one that a partition was published from.",
                f"Restore {self.folder(source)} from a backup.",
            )

    def parent_of(self, asset: str, ref: ChangeRef) -> ChangeRef | None:
        """The step that a change file continues."""
        if ref.parent is None:
            return None
        key, number = ref.parent
        if key not in self._ledgers and self.files.remote:
            self.read_ahead()
        for ledger in (self.ledger(key), None):
            versions = (ledger or self.unread_ledger(key).opened()).versions(asset)
            found = versions[number - 1] if number <= len(versions) else None
            editions = [*found.former, found.storage] if isinstance(found, ModelVersion) else []
            if isinstance(parent := next(iter(editions[ref.parent_edition or 0 :]), None), ChangeRef):
                return parent
        problem = f"The ledger of {key} lacks version {number} of {asset}, which later rows are stored as changes from."
        raise DamageError(problem, f"Restore ledger/{key} from a backup.")

    def changed_rows(self, asset: str, columns: dict[str, str], ref: ChangeRef) -> str:
        """The query for a version's rows, from its change files."""
        return change_files.version_query(columns, ref, partial(self.parent_of, asset), self.blobs.paths)

    def check_files(self, asset: str, version: AssetVersion) -> None:
        """Raises DamageError unless all files that a version needs are whole."""
        for file in version.files:
            self.blobs.check(file)
        if isinstance(version.storage, ChangeRef):
            whole = self._whole_chains.setdefault(asset, set())
            chain = list(change_files.ancestry(version.storage, partial(self.parent_of, asset), whole))
            for each in chain:
                self.blobs.check(each.file)
            whole.update(each.node for each in chain)

    def check_in_background(self, source: str) -> None:
        """Begin the checksums of a source's present history, which is about to be read."""
        with suppress(DamageError):  # it is raised again for whatever needs this source
            files = (file for _, file in self.history(source).version_files)
            self.blobs.check_in_background(self.maintenance.relocations.files(files))

    def sources(self) -> list[str]:
        """Each under its first name."""
        return sorted(filter(_SOURCE.fullmatch, self._folders_in("history")))

    def ledger(self, key: str) -> Ledger:
        if key not in self._ledgers:
            self._ledgers.setdefault(key, self._opened(self.unread_ledger(key)))
        return self._ledgers[key]

    def read_ahead(self, keys: Iterable[str] | None = None) -> None:
        """Open ledgers, by default all, before they are used one by one: from their checkpoint, or side by side."""
        wanted = [key for key in (self.partitions() if keys is None else keys) if key not in self._ledgers]
        unread = sum(_ledger_folder(key) not in self._earlier for key in wanted)
        copies = checkpoints.read(self.files, checkpoints.LEDGERS) if unread >= checkpoints.FEWEST else {}

        def attempt(key: str) -> None:
            with suppress(DamageError):  # it is raised again for whatever needs this ledger
                ledger = self.unread_ledger(key)
                self._ledgers.setdefault(key, self._opened(ledger, copies.pop(ledger.folder, ())))

        if copies or self.files.remote:
            self.files.each(attempt, wanted)

    def current_ledgers(self) -> dict[str, Ledger]:
        """Every partition's ledger by key, with all that has been committed until now."""
        keys = self.partitions()
        self.files.each(Ledger.refresh, list(self._ledgers.values()))
        self.read_ahead(keys)
        return {key: self.ledger(key) for key in keys}

    def partitions(self, calendar: str | None = None) -> list[str]:
        """The keys that may have a ledger, of one calendar or of all."""
        keys = filter(_KEY.fullmatch, map(unquote, self._folders_in("ledger")))
        return sorted(key for key in keys if calendar in (None, calendar_of(key)))

    def unread_locked_settings(self) -> Log[LockedSettings]:
        return Log(self.files, "terms", TypeAdapter(LockedSettings), self.heads.by_folder.get("terms"))

    def unread_renames(self) -> Log[Rename]:
        return Log(self.files, RENAMES, TypeAdapter(Rename), self.heads.by_folder.get(RENAMES))

    def unread_log(self, source: str) -> SourceLog:
        """`source` is its first name."""
        folder = _log_folder(source)
        return SourceLog(self.files, folder, commit_adapter(), self._head(folder))

    def unread_ledger(self, key: str) -> Ledger:
        folder = _ledger_folder(key)
        return Ledger(self.files, folder, self._head(folder), self.names.former)

    def _head(self, folder: str) -> Head | None:
        _ = self.maintenance
        return self.heads.by_folder.get(folder)

    def _folders_in(self, parent: str) -> set[str]:
        """Those that are there, and those that should be."""
        recorded = (folder.split("/") for folder in list(self.heads.by_folder))
        return {*(parts[1] for parts in recorded if parts[0] == parent), *self.files.list(parent)}


def _log_folder(source: str) -> str:
    return f"history/{source}/log"


def _ledger_folder(key: str) -> str:
    return f"ledger/{quote(key)}"
