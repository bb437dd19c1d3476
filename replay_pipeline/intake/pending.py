"""What a source has to offer right now, and which of it the history has seen already."""

import hashlib
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from replay_pipeline import clock, duck
from replay_pipeline.errors import InputError, UsageError
from replay_pipeline.intake.availability import time_from_path
from replay_pipeline.intake.objects import download, listed_objects, named_object
from replay_pipeline.intake.reading import Reading, read_file
from replay_pipeline.project.listing import is_listed, list_source, listed_files, spelled
from replay_pipeline.project.loading import Config
from replay_pipeline.project.s3 import is_s3
from replay_pipeline.store.blobs import Blobs, checksum
from replay_pipeline.store.bucket import Listed
from replay_pipeline.store.history import Delivery, History, Origin, Refusal, is_ahead
from replay_pipeline.store.refusals import problem_of
from replay_pipeline.timeline.gaps import is_mended

Standing = Literal["new", "unchanged", "revoked"]


@dataclass
class Arrival(ABC):
    """A delivery to be. Its `origin` is complete once it has been read."""

    config: Config
    name: str
    origin: Origin
    listed: bool = True

    @property
    def shown(self) -> str:
        return self.origin.path

    @abstractmethod
    def read(self, db: duck.Connection) -> AbstractContextManager[Reading]:
        """Type the rows into the table `incoming`, or raise InputError."""

    def extends(self, earlier: Origin) -> bool:
        """Whether these bytes only add to those of an earlier delivery, which was then read half copied."""
        return False

    def standing(self, history: History) -> Standing:
        seen = history.by_path.get(self.origin.path, [])
        kept = [commit for commit in seen if commit.position not in history.revoked]
        if kept and isinstance(kept[-1], Delivery) and self._is(kept[-1].origin):
            return "unchanged"
        if any(commit.position in history.barred and self._is(commit.origin) for commit in seen):
            return "revoked"
        return "new"

    def was_refused(self, blobs: Blobs, history: History, earliest: datetime | None, problem: str) -> bool:
        """Whether this refusal is on record already, and still leaves its gap."""
        seen = history.by_path.get(self.origin.path, [])
        last = next((commit for commit in reversed(seen) if commit.origin.commit == self.origin.commit), None)
        if not isinstance(last, Refusal) or last.position in history.revoked or not self._is(last.origin):
            return False
        if is_mended(self.config, self.name, history, last):
            return False
        if self.config.sources[self.name].available.rule == "receipt":
            return not is_ahead(last, clock.now()) or bool(history.ahead(clock.now()))
        # What could not be read at all may fail in other words each time.
        return last.earliest == earliest and (not self.origin.sha256 or problem_of(blobs, last) == problem)

    def _is(self, other: Origin) -> bool:
        mine = self.origin
        remembered = other.time_given and not mine.time_given
        return mine.sha256 == other.sha256 and (mine.time in (None, other.time) or remembered)

    def _read_file(self, db: duck.Connection, file: Path, shown: str) -> AbstractContextManager[Reading]:
        source = self.config.sources[self.name]
        zone = self.config.settings.zone_of(source)
        return read_file(
            db,
            file,
            shown,
            source,
            zone,
            moment=source.available_column,
            event_time=source.event_time,
            decided=self.config.settings.decision_times(self.name),
        )


@dataclass
class FileArrival(Arrival):
    fault: InputError | None = None
    fingerprint: tuple[int, ...] = ()
    file: Path = field(default_factory=Path)

    @contextmanager
    def read(self, db: duck.Connection) -> Iterator[Reading]:
        if self.fault:
            raise self.fault
        with self._read_file(db, self.file, self.shown) as reading:
            self.check_unchanged()
            yield reading

    def check_unchanged(self) -> None:
        """The checksum and the rows must be of the same bytes."""
        if not self.file.exists() or _fingerprint(self.file) != self.fingerprint:
            raise _changed(self.shown)

    def extends(self, earlier: Origin) -> bool:
        if earlier.path != self.origin.path or earlier.size >= self.origin.size:
            return False
        prefix, left = hashlib.sha256(), earlier.size
        with self.file.open("rb") as file:
            while left and (block := file.read(min(left, 1 << 20))):
                prefix.update(block)
                left -= len(block)
        return prefix.hexdigest() == earlier.sha256


@dataclass
class ObjectArrival(FileArrival):
    """An object on S3. It is downloaded only where its ETag does not tell its checksum, or its rows are needed."""

    copy: tempfile.TemporaryDirectory[str] | None = None

    def standing(self, history: History) -> Standing:
        if not self.origin.sha256:
            mine, seen = self.origin, (commit.origin for commit in history.by_path.get(self.origin.path, []))
            known = [each for each in seen if each.sha256 and (each.etag, each.size) == (mine.etag, mine.size)]
            if mine.etag and known:
                self.origin = mine.model_copy(update={"sha256": known[-1].sha256})
            elif mine.path in history.by_path:
                self._fetch()
        if (standing := super().standing(history)) != "new":
            self._discard()
        return standing

    @contextmanager
    def read(self, db: duck.Connection) -> Iterator[Reading]:
        try:
            self._fetch()
            with super().read(db) as reading:
                yield reading
        finally:
            self._discard()

    def _fetch(self) -> None:
        if self.copy:
            return
        self.copy = tempfile.TemporaryDirectory(prefix="replay-")
        self.file = Path(self.copy.name, "object")
        try:
            sha256, etag = download(self.origin.path, self.file)
            # Other bytes than those listed may have another time too, in a manifest that was read before.
            if etag and self.origin.etag and etag != self.origin.etag:
                raise _changed(self.shown)
        except InputError as error:
            self.fault = error
            return
        self.fingerprint = _fingerprint(self.file)
        self.origin = self.origin.model_copy(update={"sha256": sha256, "size": self.fingerprint[0]})

    def _discard(self) -> None:
        if self.copy:
            self.copy.cleanup()
        self.copy = None


@dataclass
class FolderArrival(Arrival):
    """A folder whose files cannot be listed. It is always refused, since nobody knows what it holds."""

    fault: InputError = field(kw_only=True)

    @property
    def shown(self) -> str:
        return self.fault.file

    def read(self, db: duck.Connection) -> AbstractContextManager[Reading]:
        raise self.fault

    def standing(self, history: History) -> Standing:
        """A revocation holds until a file has come from the folder again."""
        seen, inside = history.by_path.get(self.origin.path), f"{self.origin.path}/".removeprefix("./")
        if not seen or seen[-1].position not in history.barred:
            return "new"
        since = (each for each in history.deliveries if each.position > seen[-1].position)
        return "new" if any(each.origin.path.startswith(inside) for each in since) else "revoked"


def listed_paths(config: Config, name: str) -> list[str]:
    return list(listed_objects(config, name)) if is_s3(config.sources[name].path) else listed_files(config, name)


def file_arrivals(
    config: Config, name: str, history: History, files: Sequence[Path], available_at: datetime | None
) -> list[Arrival]:
    """The given files, or else all that the source lists: dumps by their time, and otherwise by path."""
    paths = {spelled(config, file, name): file for file in files}
    for path, file in paths.items():
        if not is_s3(path) and not _may_be_file(file):
            raise UsageError(f"There is no file {file}.", "Give its path from the working folder.")
    time_of = time_from_path(config, name)
    offered, unreadable = _offered(config, name, sorted(paths))
    arrivals: list[Arrival] = []
    for path, found in offered.items():
        arrival = _undated(config, name, path) if found is None else _undated_object(config, name, path, found)
        arrival.listed = not files or is_listed(config, name, path)
        # Without file names, --available-at is meant for what is new, not for all that was delivered before.
        given = available_at if available_at and (files or arrival.standing(history) == "new") else None
        last = history.by_path.get(path, [None])[-1]
        retried = isinstance(last, Refusal) or (last is not None and history.is_retried(last))
        if given is None and last and retried and last.origin.time_given:
            given = last.origin.time
        try:
            dated = {"time": given or time_of(arrival.origin.path), "time_given": given is not None}
            arrival.origin = arrival.origin.model_copy(update=dated)
        except InputError as error:
            arrival.fault = arrival.fault or error
        arrivals.append(arrival)
    if config.sources[name].kind == "dump":
        arrivals.sort(key=lambda arrival: (arrival.origin.time is None, arrival.origin.time or 0))
    return [*(_unreadable(config, name, folder, reason) for folder, reason in unreadable.items()), *arrivals]


def _may_be_file(file: Path) -> bool:
    try:
        return file.is_file()
    except OSError:  # reading it says why
        return True


def _unreadable(config: Config, name: str, folder: str, reason: str) -> FolderArrival:
    shown = _printable(folder)
    remedy = f'Make it readable and ingest again, or add "{shown}/*" to exclude under [sources.{name}].'
    fault = InputError(shown, "", f"this folder cannot be read: {reason}.", remedy)
    return FolderArrival(config, name, Origin(path=shown, sha256="", size=0), fault=fault)


def _offered(config: Config, name: str, paths: list[str]) -> tuple[Mapping[str, Listed | None], dict[str, str]]:
    """Each path, with what S3 says of it where it is an object's; and each folder that cannot be read, with why."""
    if paths:
        return {path: named_object(path) if is_s3(path) else None for path in paths}, {}
    if is_s3(config.sources[name].path):
        return listed_objects(config, name), {}
    found = list_source(config, name)
    return dict.fromkeys(found.files), found.unreadable


def _undated_object(config: Config, name: str, url: str, found: Listed) -> FileArrival:
    return ObjectArrival(config, name, Origin(path=url, sha256="", size=found.size, etag=found.etag))


def _undated(config: Config, name: str, path: str) -> FileArrival:
    file = Path(os.path.normpath(os.path.join(config.root, path)))
    shown = _printable(path)
    arrival = FileArrival(config, name, Origin(path=shown, sha256="", size=0), file=file)
    if shown != path:
        arrival.fault = InputError(shown, "", "its name is not valid UTF-8.", "Rename it.")
    try:
        arrival.fingerprint = _fingerprint(file)
        arrival.origin = Origin(path=shown, sha256=checksum(file), size=arrival.fingerprint[0])
    except OSError as error:
        arrival.fault = InputError(shown, "", f"it cannot be read: {error.strerror}.", "Check its permissions.")
    return arrival


def _printable(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _changed(shown: str) -> InputError:
    return InputError(shown, "", "it changed while it was read.", "Ingest again once it is complete.")


def _fingerprint(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ino
