"""Data files, each named by its SHA-256. A record that names one therefore also holds its checksum."""

import hashlib
from pathlib import Path

from replay_pipeline.errors import DamageError
from replay_pipeline.store.files import Files

_BLOCK = 1 << 16


def checksum(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    digest = hashlib.sha256()
    with open(content, "rb", buffering=0) as file:
        while block := file.read(_BLOCK):
            digest.update(block)
    return digest.hexdigest()


def name_for(folder: str, content: bytes | Path, suffix: str) -> str:
    return f"{folder}/{checksum(content)}{suffix}"


class Blobs:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._written: set[str] = set()
        self._verified: dict[str, Path] = {}

    def put(self, name: str, content: bytes | Path) -> None:
        """Store content under the name that `name_for` gave it."""
        if name not in self._written and not self._files.create(name, content):
            try:
                self.path(name)
            except DamageError:
                self._files.repair(name, content)
            else:
                self._files.confirm(name)
        self._written.add(name)

    def read(self, name: str) -> bytes:
        content = self._files.read(name)
        if content is None:
            raise self._damaged(name, "is missing")
        self._check(name, content)
        return content

    def path(self, name: str) -> Path:
        """A local path for DuckDB to read, checked once for the life of this object."""
        if name not in self._verified:
            path = self._files.local(name)
            try:
                self._check(name, path)
            except OSError as error:
                fault = "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error.strerror})"
                raise self._damaged(name, fault) from None
            self._verified[name] = path
        return self._verified[name]

    def _check(self, name: str, content: bytes | Path) -> None:
        if checksum(content) != name.rpartition("/")[2].partition(".")[0]:
            raise self._damaged(name, "fails its checksum")

    @staticmethod
    def _damaged(name: str, fault: str) -> DamageError:
        return DamageError(
            f"The stored file {name} {fault}.", "Restore it from a backup. `replay fsck` lists what the damage touches."
        )
