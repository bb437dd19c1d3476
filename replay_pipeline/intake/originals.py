"""Find the bytes that a delivery was read from: at its path, under another name, at the start of a file, or in git."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from replay_pipeline.errors import InputError, UsageError
from replay_pipeline.intake.commits import pending_commits
from replay_pipeline.intake.commits.commit import PendingCommit
from replay_pipeline.intake.commits.delta import PendingVersion, read_version
from replay_pipeline.intake.pending import (
    PendingDelivery,
    PendingFile,
    PendingObject,
    begins_with,
    listed_paths,
    undated,
    undated_object,
)
from replay_pipeline.intake.s3_objects import named_object
from replay_pipeline.project.loading import Config
from replay_pipeline.project.s3 import is_s3
from replay_pipeline.store.history import History, Origin


class Originals:
    """`given` are more paths to look at."""

    def __init__(self, config: Config, name: str, history: History, given: Sequence[str]) -> None:
        self._config = config
        self._name = name
        self._history = history
        self._given = given

    @contextmanager
    def find(self, origin: Origin) -> Iterator[PendingDelivery | None]:
        with ExitStack() as held:
            if self._config.sources[self._name].url:
                yield None
            else:
                yield self._commit(origin) if origin.commit else self._file(origin, held)

    def _commit(self, origin: Origin) -> PendingDelivery | None:
        found = self._commits.get((origin.path, origin.commit))
        if not found or found.error:
            return None
        if isinstance(found, PendingVersion):
            try:
                read_version(found.location, origin.version, origin.shown)
            except InputError:
                return None
        return found

    def _file(self, origin: Origin, held: ExitStack) -> PendingFile | None:
        there = self._at(origin.path, held)
        if there and there.origin.sha256 == origin.sha256:
            return PendingFile(self._config, self._name, origin, location=there.location, fingerprint=there.fingerprint)
        if there and there.origin.size > origin.size and begins_with(there.file, origin):
            start = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="replay-")), "start")
            with shutil.copyfile(there.file, start).open("r+b") as file:
                file.truncate(origin.size)
            return replace(undated(self._config, self._name, str(start)), origin=origin)
        moved = self._by_checksum.get(origin.sha256)
        return replace(moved, origin=origin, overrides={}) if moved else None

    def _at(self, path: str, held: ExitStack) -> PendingFile | None:
        if not is_s3(path):
            found = undated(self._config, self._name, path)
            return None if found.error else found
        with suppress(UsageError):
            found = undated_object(self._config, self._name, path, named_object(path))
            assert isinstance(found, PendingObject)
            held.callback(found.discard)
            found.fetch()
            return None if found.error else found
        return None

    @cached_property
    def _commits(self) -> dict[tuple[str, str | None], PendingCommit]:
        found = (
            pending_commits(self._config, self._name, self._history)
            if self._config.sources[self._name].has_commits
            else []
        )
        return {(each.origin.path, each.origin.commit): each for each in found if isinstance(each, PendingCommit)}

    @cached_property
    def _by_checksum(self) -> dict[str, PendingFile]:
        listed = [] if is_s3(self._config.sources[self._name].path) else listed_paths(self._config, self._name)
        files = (undated(self._config, self._name, path) for path in (*listed, *self._given) if not is_s3(path))
        return {each.origin.sha256: each for each in files if not each.error}
