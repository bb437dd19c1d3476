"""The deliveries that are waiting to be ingested, and whether the history already has each."""

import hashlib
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from replay_pipeline import clock, duck
from replay_pipeline.errors import InputError, UsageError
from replay_pipeline.intake.availability import time_from_path
from replay_pipeline.intake.reading import ReadResult, read_request
from replay_pipeline.intake.reading.incoming_view import ReadRequest
from replay_pipeline.intake.reading.reshaping import guarded
from replay_pipeline.intake.s3_objects import download, listed_objects, named_object
from replay_pipeline.project.listing import is_listed, list_source, listed_files, stored_path
from replay_pipeline.project.loading import PROJECT_FILE, Config, expand_env
from replay_pipeline.project.s3 import is_s3
from replay_pipeline.project.sources import Source
from replay_pipeline.sql.guard import Select
from replay_pipeline.store.blobs import Blobs
from replay_pipeline.store.bucket import Listed
from replay_pipeline.store.checksums import file_checksum
from replay_pipeline.store.history import Delivery, History, Origin, Refusal, is_ahead
from replay_pipeline.store.refusals import problem_of
from replay_pipeline.timeline.gaps import is_mended

if TYPE_CHECKING:
    import pyarrow as pa

PendingStatus = Literal["new", "unchanged", "revoked"]


@dataclass
class PendingDelivery(ABC):
    """A file, object, git commit or query result that may become a delivery.

    Its `origin` is complete once it has been read.
    """

    config: Config
    name: str
    origin: Origin
    listed: bool = True
    overrides: dict[str, Any] = field(default_factory=dict, kw_only=True)  # of the source's settings
    note: str | None = field(default=None, kw_only=True)
    reminder: str | None = field(default=None, kw_only=True)  # a note for when it is stored already
    lost: int | None = field(default=None, kw_only=True)  # the position of its delivery, if its commit has gone
    is_first_read: bool = field(default=True, kw_only=True)
    is_poll: bool = field(default=True, kw_only=True)  # whether it shows the source as it is, and is no old copy
    is_accepted: bool = field(default=False, kw_only=True)  # whether it may retract more than max_vanish
    query: Select | None = field(default=None, kw_only=True, repr=False)  # the source's, if it is parsed already
    is_screened: bool = field(default=False, kw_only=True)  # whether what was erased has been taken out of its rows

    @property
    def shown(self) -> str:
        return self.origin.shown

    @property
    def handle(self) -> str:
        """How a user names it to `--accept`."""
        return self.origin.commit[:10] if self.origin.commit else self.origin.path

    @property
    def withdrawal(self) -> str | None:
        """The command that withdraws it, if it can never be delivered again."""
        return None

    @property
    def source(self) -> Source:
        declared = self.config.sources[self.name]
        return declared.model_copy(update=self.overrides) if self.overrides else declared

    @property
    def corrects_the_past(self) -> bool:
        """Whether it is read for a reread, so that even how its empty text is stored may change."""
        return not self.is_first_read

    @property
    def has_keys(self) -> bool:
        """Whether reading it also makes the table of the identities that are present."""
        return False

    @abstractmethod
    def read(self, db: duck.Connection) -> AbstractContextManager[ReadResult]:
        """Type the rows into the table `incoming`, or raise InputError."""

    def as_file(self) -> AbstractContextManager[Path | None]:
        """The file that `read` would read, if it has one. Raises InputError."""
        return nullcontext()

    def check_unchanged(self) -> None:  # noqa: B027
        """Refuse a file that changed after its checksum was taken, since the rows must match the checksum."""

    def replaces(self, earlier: Origin) -> bool:
        """Whether this dump takes the place of another of the same time, with no conflict."""
        return self.source.available.rule == "always" and earlier.path == self.origin.path

    def supersedes(self, earlier: Origin) -> bool:
        """Whether this table with no time was saved under a new name, and the other's file has gone."""
        source = self.source
        is_other = source.available.rule == "always" and source.path and earlier.path != self.origin.path
        return bool(is_other) and earlier.path not in listed_paths(self.config, self.name)

    def fields(self, db: duck.Connection, received: datetime) -> dict[str, Any]:
        """More fields for its log entry, from the rows in `incoming`."""
        return {}

    def is_idle(self, history: History, fields: Mapping[str, Any]) -> bool:
        """Whether there is no point in a log entry for it, given that it adds no version."""
        return False

    def is_overtaken(self, history: History) -> bool:
        """Whether its rows may be older than those of a delivery that was stored since they were read."""
        return False

    def status(self, history: History) -> PendingStatus:
        seen = history.by_path.get(self.origin.path, [])
        kept = [commit for commit in seen if commit.position not in history.revoked]
        if kept and isinstance(kept[-1], Delivery) and self._is(kept[-1].origin):
            return "new" if kept[-1].position in history.superseded else "unchanged"
        if any(commit.position in history.barred and self._is(commit.origin) for commit in seen):
            return "revoked"
        return "new"

    def was_refused(self, blobs: Blobs, history: History, earliest: datetime | None, problem: str) -> bool:
        """Whether the same refusal is already recorded and its gap is still open."""
        seen = history.by_path.get(self.origin.path, [])
        last = next((commit for commit in reversed(seen) if commit.origin.commit == self.origin.commit), None)
        if not isinstance(last, Refusal) or last.position in history.revoked or not self._is(last.origin):
            return False
        if is_mended(self.config, self.name, history, last):
            return False
        if self.config.sources[self.name].available.rule == "receipt":
            return not is_ahead(last, clock.now()) or bool(history.ahead(clock.now()))
        # A file that cannot be read at all may give a different error each time, so its text is not compared.
        return last.earliest == earliest and (not self.origin.sha256 or problem_of(blobs, last) == problem)

    def _is(self, other: Origin) -> bool:
        mine = self.origin
        remembered = other.time_given and not mine.time_given
        return mine.sha256 == other.sha256 and (mine.time in (None, other.time) or remembered)

    def request(self, db: duck.Connection) -> ReadRequest:
        source, settings = self.source, self.config.settings
        times = source.available_column, source.event_time, settings.decision_times(self.name)
        query = self.query or file_query(db, self.name, source)
        return ReadRequest(source, settings.zone_of(source), *times, True, query, self.origin.path, source.valid_to)

    def _read_input(self, db: duck.Connection, data: "Path | pa.Table") -> AbstractContextManager[ReadResult]:
        return read_request(db, data, self.request(db), self.shown)


def file_query(db: duck.Connection, name: str, source: Source) -> Select | None:
    """The query that reshapes the source's files, if it has one. Raises ProjectError."""
    if source.url or source.query is None:
        return None
    setting = f"sources.{name}.query"
    return guarded(db, expand_env(source.query, setting), f"{PROJECT_FILE}: {setting}")


@dataclass
class PendingFile(PendingDelivery):
    error: InputError | None = None
    fingerprint: tuple[int, ...] = ()
    location: str = ""

    @property
    def file(self) -> Path:
        """Most files prove to be unchanged, and never need one."""
        return Path(self.location)

    @contextmanager
    def read(self, db: duck.Connection) -> Iterator[ReadResult]:
        with self.as_file() as file, self._read_input(db, file) as reading:
            self.check_unchanged()
            yield reading

    @contextmanager
    def as_file(self) -> Iterator[Path]:
        if self.error:
            raise self.error
        yield self.file

    def check_unchanged(self) -> None:
        if not self.file.exists() or _fingerprint(self.file) != self.fingerprint:
            raise _changed(self.shown)

    def replaces(self, earlier: Origin) -> bool:
        """It also does if it is that one plus more bytes, which means that the other was read half copied."""
        has_grown = (
            earlier.path == self.origin.path and earlier.size < self.origin.size and begins_with(self.file, earlier)
        )
        return super().replaces(earlier) or has_grown


def begins_with(file: Path, origin: Origin) -> bool:
    prefix, left = hashlib.sha256(), origin.size
    with suppress(FileNotFoundError), file.open("rb") as opened:
        while left and (block := opened.read(min(left, 1 << 20))):
            prefix.update(block)
            left -= len(block)
    return prefix.hexdigest() == origin.sha256


@dataclass
class PendingObject(PendingFile):
    """An object on S3. It is downloaded only if its rows are needed, or no earlier delivery has its ETag."""

    copy: tempfile.TemporaryDirectory[str] | None = None

    def status(self, history: History) -> PendingStatus:
        if not self.origin.sha256:
            mine, seen = self.origin, (commit.origin for commit in history.by_path.get(self.origin.path, []))
            known = [each for each in seen if each.sha256 and (each.etag, each.size) == (mine.etag, mine.size)]
            if mine.etag and known:
                self.origin = mine.model_copy(update={"sha256": known[-1].sha256})
            elif mine.path in history.by_path:
                self.fetch()
        if (status := super().status(history)) != "new":
            self.discard()
        return status

    @contextmanager
    def as_file(self) -> Iterator[Path]:
        try:
            self.fetch()
            with super().as_file() as file:
                yield file
        finally:
            self.discard()

    def fetch(self) -> None:
        if self.copy:
            return
        self.copy = tempfile.TemporaryDirectory(prefix="replay-")
        self.location = os.path.join(self.copy.name, "object")
        try:
            sha256, etag = download(self.origin.path, self.file)
            # The object was replaced after the listing, so the manifest that was read then may be out of date too.
            if etag and self.origin.etag and etag != self.origin.etag:
                raise _changed(self.shown)
        except InputError as error:
            self.error = error
            return
        self.fingerprint = _fingerprint(self.file)
        self.origin = self.origin.model_copy(update={"sha256": sha256, "size": self.fingerprint[0]})

    def discard(self) -> None:
        if self.copy:
            self.copy.cleanup()
        self.copy = None


@dataclass
class UnreadableFolder(PendingDelivery):
    """A folder whose files cannot be listed. It is always refused, since nobody knows what it holds."""

    error: InputError = field(kw_only=True)

    @property
    def shown(self) -> str:
        return self.error.file

    def read(self, db: duck.Connection) -> AbstractContextManager[ReadResult]:
        raise self.error

    def status(self, history: History) -> PendingStatus:
        """A revoked folder stays revoked until a file from it has been delivered again."""
        seen, inside = history.by_path.get(self.origin.path), f"{self.origin.path}/".removeprefix("./")
        if not seen or seen[-1].position not in history.barred:
            return "new"
        since = (each for each in history.deliveries if each.position > seen[-1].position)
        return "new" if any(each.origin.path.startswith(inside) for each in since) else "revoked"


def listed_paths(config: Config, name: str) -> list[str]:
    return list(listed_objects(config, name)) if is_s3(config.sources[name].path) else listed_files(config, name)


def pending_files(
    config: Config, name: str, history: History, files: Sequence[Path], available_at: datetime | None
) -> list[PendingDelivery]:
    """The given files, or else all that match the source's path. Dumps are sorted by time, logs by path."""
    paths = {stored_path(config, file, name): file for file in files}
    for path, file in paths.items():
        if not is_s3(path) and not _may_be_file(file):
            raise UsageError(f"There is no file {file}.", "Give its path from the working folder.")
    time_of = time_from_path(config, name)
    listed, unreadable = _list_paths(config, name, sorted(paths))
    deliveries: list[PendingDelivery] = []
    for path, found in listed.items():
        pending = undated(config, name, path) if found is None else undated_object(config, name, path, found)
        pending.listed = not files or is_listed(config, name, path)
        pending.is_poll = not (files and available_at)
        # Without file names, --available-at applies only to new files, not to those delivered before.
        given = available_at if available_at and (files or pending.status(history) == "new") else None
        last = history.by_path.get(path, [None])[-1]
        retried = isinstance(last, Refusal) or (last is not None and history.is_retried(last))
        if given is None and last and retried and last.origin.time_given:
            given = last.origin.time
        try:
            if time := given or time_of(pending.origin.path):
                pending.origin = pending.origin.model_copy(update={"time": time, "time_given": given is not None})
        except InputError as error:
            pending.error = pending.error or error
        deliveries.append(pending)
    if config.sources[name].kind == "dump":
        deliveries.sort(key=lambda pending: (pending.origin.time is None, pending.origin.time or 0))
    return [*(_unreadable(config, name, folder, reason) for folder, reason in unreadable.items()), *deliveries]


def _may_be_file(file: Path) -> bool:
    try:
        return file.is_file()
    except OSError:  # reading it will report the error
        return True


def within_since(
    config: Config, name: str, history: History, deliveries: list[PendingDelivery]
) -> list[PendingDelivery]:
    """Of the dumps that are dated before the source's `since`, only the newest that was not revoked."""
    if not (since := config.settings.since(name)):
        return deliveries
    times = ((each.origin.time, each) for each in reversed(deliveries))
    first = next((time for time, each in times if time and time < since and each.status(history) != "revoked"), since)
    return [each for each in deliveries if not each.origin.time or each.origin.time >= first]


def _unreadable(config: Config, name: str, folder: str, reason: str) -> UnreadableFolder:
    shown = _escaped(folder)
    remedy = f'Make it readable and ingest again, or add "{shown}/*" to exclude under [sources.{name}].'
    error = InputError(shown, "", f"this folder cannot be read: {reason}.", remedy)
    return UnreadableFolder(config, name, Origin(path=shown, sha256="", size=0), error=error)


def _list_paths(config: Config, name: str, paths: list[str]) -> tuple[Mapping[str, Listed | None], dict[str, str]]:
    """Returns the paths, each with its S3 listing if it is an object, and the unreadable folders with the reason."""
    if paths:
        return {path: named_object(path) if is_s3(path) else None for path in paths}, {}
    if is_s3(config.sources[name].path):
        return listed_objects(config, name), {}
    found = list_source(config, name)
    return dict.fromkeys(found.files), found.unreadable


def undated_object(config: Config, name: str, url: str, found: Listed) -> PendingFile:
    return PendingObject(config, name, Origin(path=url, sha256="", size=found.size, etag=found.etag))


def undated(config: Config, name: str, path: str) -> PendingFile:
    file, shown = os.path.normpath(os.path.join(config.root, path)), _escaped(path)
    problem = None if shown == path else InputError(shown, "", "its name is not valid UTF-8.", "Rename it.")
    fingerprint: tuple[int, ...] = ()
    try:
        fingerprint = _fingerprint(file)
        origin = Origin(path=shown, sha256=file_checksum(file), size=fingerprint[0])
    except OSError as error:
        origin = Origin(path=shown, sha256="", size=0)
        problem = InputError(shown, "", f"it cannot be read: {error.strerror}.", "Check its permissions.")
    return PendingFile(config, name, origin, error=problem, fingerprint=fingerprint, location=file)


def _escaped(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _changed(shown: str) -> InputError:
    return InputError(shown, "", "it changed while it was read.", "Ingest again once it is complete.")


def _fingerprint(file: str | Path) -> tuple[int, ...]:
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns, status.st_ino
