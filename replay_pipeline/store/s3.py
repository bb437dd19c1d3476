"""A store under a prefix of an S3 bucket. Its keys are the names that a folder's files have."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from replay_pipeline.errors import StoreError
from replay_pipeline.project import s3
from replay_pipeline.store.bucket import Bucket
from replay_pipeline.store.cache import Cache
from replay_pipeline.store.files import WRITERS, Files, Lock

PROBE, LEASES = ".conditional-put", ".leases"


class S3Files(Files):
    remote = True

    def __init__(self, url: str, cache: Cache) -> None:
        bucket, self._prefix = s3.split(url)
        self.location = url.removesuffix("/")
        self._bucket = Bucket(bucket, f"The store at {self.location}")
        self._cache = cache
        self._probing = threading.Lock()
        self._excludes_writers = False

    def read(self, name: str) -> bytes | None:
        return self._bucket.read(self._key(name))

    def exists(self, name: str) -> bool:
        return self._bucket.exists(self._key(name))

    def checksum(self, name: str) -> str | None:
        return self._download(name, None)

    def list(self, folder: str) -> list[str]:
        return self._bucket.children(self._key(folder))

    def walk(self, folder: str) -> Sequence[str]:
        found = self._bucket.objects(self._key(folder), deep=True)
        return [each.key.removeprefix(self._prefix).lstrip("/") for each in found]

    def create(self, name: str, content: bytes | Path) -> bool:
        self._require_conditional_put()
        return self._bucket.put(self._key(name), content)

    def repair(self, name: str, content: bytes | Path) -> None:
        self._bucket.put(self._key(name), content, replace=True)

    def delete(self, names: Sequence[str]) -> None:
        self.each(self._bucket.delete, map(self._key, names))

    def forget_copies(self, is_stale: Callable[[str], bool]) -> None:
        self._cache.remove(is_stale)

    def lock(self, name: str, *, exclusive: bool, wait: bool = True) -> Lock | None:
        from replay_pipeline.store.leases import Lease

        lease = Lease(self._bucket, self._key(f"{LEASES}/{name}"), exclusive=exclusive)
        return lease if lease.acquire(wait=wait) else None

    def clear_locks(self) -> None:
        done = [each.key for each in self._bucket.objects(self._key(f"{LEASES}/{WRITERS}"), deep=True) if not each.size]
        self.each(self._bucket.delete, done)

    def confirm(self, name: str) -> None:
        """An object that can be read is durable."""

    def local(self, name: str) -> Path:
        return self._cache.path(name, lambda file: self._download(name, file))

    def _download(self, name: str, file: IO[bytes] | None) -> str | None:
        found = self._bucket.download(self._key(name), file)
        return found[0] if found else None

    def _key(self, name: str) -> str:
        return f"{self._prefix}/{name}".strip("/")

    def _require_conditional_put(self) -> None:
        """A server that ignores the condition tells both of two racing writers that they won, and keeps one commit."""
        with self._probing:
            if not self._excludes_writers and all(self._bucket.put(self._key(PROBE), b"") for _ in range(2)):
                raise StoreError(
                    f"The server of {self.location} ignores If-None-Match, so one commit could overwrite another.",
                    "Nothing was committed. Use a server with conditional writes, such as Amazon S3 or a recent MinIO.",
                )
            self._excludes_writers = True
