"""The ledger of assets that a user already has: one log for each asset and partition.

Their keys can be any text, so folders are named by checksums, and every entry says whose it is.
"""

import json
import re
from collections.abc import Sequence
from functools import cache
from typing import Literal

from pydantic import TypeAdapter

from replay_pipeline.store.blobs import checksum
from replay_pipeline.store.files import Files
from replay_pipeline.store.log import Entry, Log

_ROOT = "ledger/assets"
_CHECKSUM = re.compile(r"[0-9a-f]{64}")


class Sighting(Entry):
    """Rows that a partition was seen to hold. `version` is the one that they became, or were compared with."""

    asset: list[str]
    partition: str | None = None
    status: Literal["published", "match", "mismatch", "restated"]
    version: int
    digest: str
    rows: int
    columns: dict[str, str]
    ignored: list[str] = []
    file: str | None = None
    code_version: str | None = None
    causes: list[str] = []
    libraries: dict[str, str]
    author: str
    reason: str | None = None


class Originals(Log[Sighting]):
    """One partition's log."""

    def versions(self) -> list[Sighting]:
        return [entry for entry in self.entries if entry.status in ("published", "restated")]

    def mismatch(self) -> Sighting | None:
        """The last comparison, if it is a mismatch that still stands."""
        return self.entries[-1] if self.entries and self.entries[-1].status == "mismatch" else None


def originals(files: Files, asset: Sequence[str], partition: str | None) -> Originals:
    return Originals(files, f"{_ROOT}/{_name([*asset])}/{_name(partition)}", _adapter()).opened()


def unread_originals(files: Files, asset: Sequence[str] | None = None) -> list[Originals]:
    """The logs of one asset, or of all."""
    assets = _inside(files, _ROOT) if asset is None else [f"{_ROOT}/{_name([*asset])}"]
    return [Originals(files, folder, _adapter()) for each in assets for folder in _inside(files, each)]


def _name(key: list[str] | str | None) -> str:
    return checksum(json.dumps(key, separators=(",", ":")).encode())


def _inside(files: Files, folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in sorted(files.list(folder)) if _CHECKSUM.fullmatch(name)]


@cache
def _adapter() -> TypeAdapter[Sighting]:
    return TypeAdapter(Sighting)
