"""Immutable files, the history's commit log and the ledger. docs/store.md specifies the format."""

import getpass
import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, unquote

from pydantic import TypeAdapter

from replay_pipeline.errors import DamageError, ProjectError, StoreError, UsageError
from replay_pipeline.project.loading import Config
from replay_pipeline.project.s3 import is_s3, valid_store
from replay_pipeline.store.blobs import Blobs
from replay_pipeline.store.cache import Cache
from replay_pipeline.store.files import Files, LocalFiles, Overlay
from replay_pipeline.store.history import History, SourceLog, commit_adapter
from replay_pipeline.store.ledger import Ledger, ledger_adapter
from replay_pipeline.store.log import Log
from replay_pipeline.store.s3 import S3Files
from replay_pipeline.store.terms import Terms

FORMAT = 1
_MARKER = "store.json"
_SOURCE = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_KEY = re.compile(r"\d{4}-\d\d-\d\d(-\d\d:\d\d([+-]\d{4})?)?")


class Store:
    """One command's view of a store. Logs are read when first used, and again only by a refresh or a lost race."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.blobs = Blobs(files)
        self._sources: dict[str, SourceLog] = {}
        self._histories: dict[str, History] = {}
        self._ledgers: dict[str, Ledger] = {}
        self._created = False
        self.id = self._read_id()

    @classmethod
    def of(cls, config: Config) -> "Store":
        return cls.at(config.settings.project.store, config.root)

    @classmethod
    def at(cls, location: str, root: Path) -> "Store":
        """`location` is a folder, relative to `root`, or an s3 URL, whose cache is then in `root`."""
        try:
            valid_store(location)
        except ValueError as error:
            raise ProjectError(f"store: {error}") from None
        if is_s3(location):
            return cls(S3Files(location, Cache(root)))
        return cls(LocalFiles((root / os.path.expanduser(location)).resolve()))

    @contextmanager
    def scratch(self) -> Iterator["Store"]:
        """This store, with writes that are thrown away afterwards."""
        with tempfile.TemporaryDirectory(prefix="replay-") as folder:
            yield Store(Overlay(self.files, Path(folder)))

    def create(self) -> str:
        """Make the store unless it exists, and return its id. Every writer calls this first."""
        if self.id is None or not self._created:
            marker = json.dumps({"format": FORMAT, "id": str(uuid.uuid4())}).encode() + b"\n"
            if self.id or not self.files.create(_MARKER, marker):
                self.files.confirm(_MARKER)
            self.id, self._created = self._read_id(), True
        assert self.id is not None
        return self.id

    @cached_property
    def terms(self) -> Log[Terms]:
        return self.unread_terms().opened()

    def log(self, source: str) -> SourceLog:
        if source not in self._sources:
            self._sources[source] = self.unread_log(source).opened()
        return self._sources[source]

    def history(self, source: str, pin: int | None = None) -> History:
        commits = self.log(source).entries
        pin = len(commits) if pin is None else pin
        if pin > len(commits):
            self.log(source).refresh()  # another process may have published since this one read the log
        if pin > len(commits):
            raise DamageError(
                f"The log of {source} ends at commit {len(commits)}, but a partition was published from commit {pin}.",
                f"Restore history/{source} from a backup.",
            )
        known = self._histories.get(source)
        if known is None or known.pin != pin:
            known = self._histories[source] = History(commits[:pin])
        return known

    def check_in_background(self, source: str) -> None:
        """Begin the checksums of a source's present history, which is about to be read."""
        with suppress(DamageError):  # it is raised again for whatever needs this source
            self.blobs.check_in_background([file for _, file in self.history(source).version_files])

    def sources(self) -> list[str]:
        return sorted(filter(_SOURCE.fullmatch, self.files.list("history")))

    def ledger(self, key: str) -> Ledger:
        if key not in self._ledgers:
            self._ledgers.setdefault(key, self.unread_ledger(key).opened())
        return self._ledgers[key]

    def read_ahead(self, keys: Iterable[str] | None = None) -> None:
        """Open a remote store's ledgers side by side, by default all, before they are used one by one."""

        def attempt(key: str) -> None:
            with suppress(DamageError):  # it is raised again for whatever needs this ledger
                self.ledger(key)

        if self.files.remote:
            wanted = self.partitions() if keys is None else keys
            self.files.each(attempt, [key for key in wanted if key not in self._ledgers])

    def partitions(self) -> list[str]:
        """The keys that may have a ledger."""
        return sorted(filter(_KEY.fullmatch, map(unquote, self.files.list("ledger"))))

    def unread_terms(self) -> Log[Terms]:
        return Log(self.files, "terms", TypeAdapter(Terms))

    def unread_log(self, source: str) -> SourceLog:
        return SourceLog(self.files, f"history/{source}/log", commit_adapter())

    def unread_ledger(self, key: str) -> Ledger:
        return Ledger(self.files, f"ledger/{quote(key)}", ledger_adapter())

    def _read_id(self) -> str | None:
        used = {"history", "ledger"} & set(self.files.list(""))
        content = self.files.read(_MARKER)
        if content is None and not used:
            return None
        try:
            marker = json.loads(content or b"")
            if marker["format"] <= FORMAT:
                return str(marker["id"])
        except (ValueError, KeyError, TypeError):
            raise StoreError(
                f"The store at {self.files.location} has no readable {_MARKER}.", "Restore that file from a backup."
            ) from None
        raise StoreError(
            f"The store at {self.files.location} has format {marker['format']}; this release reads up to {FORMAT}.",
            "Upgrade replay-pipeline.",
        )


def author() -> str:
    """Who to record for a commit."""
    try:
        return os.environ.get("REPLAY_AUTHOR") or getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


def stated(reason: str) -> str:
    """The reason to record for a commit. A proposed next step has "..." in its place."""
    if not reason.strip().strip("."):
        raise UsageError("The reason is empty.", "Say why, in --reason or the run config. It is kept in the record.")
    return reason.strip()
