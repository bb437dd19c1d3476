"""What was published. One log per partition covers all its assets, so that a restatement is one commit."""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from typing import Literal

from pydantic import TypeAdapter

from replay_pipeline.store.log import Entry, Log, Record


class Pin(Record):
    """Exactly which history a snapshot was taken from: a position in the source's log, columns, and a scope."""

    position: int
    columns: dict[str, str]
    tenants: list[str] | None = None


class Input(Record):
    """An asset of the same partition that a model read. `pin` is set for a source."""

    version: int
    digest: str
    pin: Pin | None = None


class EarlierInput(Record):
    """The earlier partitions of an asset that a model read: all from `first` on, at version 1 unless listed."""

    first: str | None = None
    versions: dict[str, int] = {}
    columns: dict[str, str]


class Version(Record):
    """A source's version has a `pin`. A model's has a `file`, a `definition` and its inputs."""

    version: int
    digest: str
    rows: int
    cutoff: datetime
    columns: dict[str, str]
    libraries: dict[str, str]
    pin: Pin | None = None
    file: str | None = None
    definition: str | None = None
    declared: dict[str, str] = {}
    inputs: dict[str, Input] = {}
    earlier: dict[str, EarlierInput] = {}
    allowed_gaps: list[str] = []

    def columns_read(self, read: str) -> dict[str, str] | None:
        """The columns that a model saw of a source, or of `previous.NAME` or `past.NAME`."""
        if read in self.earlier:
            return self.earlier[read].columns
        pin = self.inputs[read].pin if read in self.inputs else None
        return pin.columns if pin else None


class Rerun(Record):
    """A comparison with a published version."""

    version: int
    status: str
    digest: str | None = None
    causes: list[str] = []
    pinned: bool = False


class LedgerEntry(Entry):
    """`positions` is how much of each source's log the run had read, and so what its reruns can speak for."""

    kind: Literal["build", "restate", "acknowledge"]
    author: str
    reason: str | None = None
    versions: dict[str, Version] = {}
    reruns: dict[str, Rerun] = {}
    positions: dict[str, int] = {}


@cache
def ledger_adapter() -> TypeAdapter[LedgerEntry]:
    return TypeAdapter(LedgerEntry)


class Ledger(Log[LedgerEntry]):
    """One partition's log."""

    def versions(self, asset: str) -> list[Version]:
        return [entry.versions[asset] for entry in self.entries if asset in entry.versions]

    def latest(self) -> dict[str, Version]:
        return {asset: version for entry in self.entries for asset, version in entry.versions.items()}

    def lineage(self, asset: str, version: Version) -> Iterator[tuple[str, Version]]:
        """A version, and those of the models that it was built from, each once."""
        seen, stack = set(), [(asset, version)]
        while stack:
            asset, version = stack.pop()
            if (asset, version.version) not in seen:
                seen.add((asset, version.version))
                yield asset, version
                models = ((name, read) for name, read in version.inputs.items() if not read.pin)
                stack += [(name, self.versions(name)[read.version - 1]) for name, read in models]

    def pins(self, asset: str, version: Version) -> dict[str, Pin]:
        """The history that a version goes back to. Of two pins on one source, the earlier."""
        found = [(asset, version.pin)]
        found += [(name, read.pin) for _, each in self.lineage(asset, version) for name, read in each.inputs.items()]
        pins = sorted(((name, pin) for name, pin in found if pin), key=lambda each: -each[1].position)
        return dict(pins)

    def reruns(self, asset: str) -> list[tuple[LedgerEntry, Rerun]]:
        """The reruns of an asset's newest version, oldest first."""
        newest = len(self.versions(asset))
        found = ((entry, entry.reruns.get(asset)) for entry in self.entries)
        return [(entry, rerun) for entry, rerun in found if rerun and rerun.version == newest]

    def comparisons(self, asset: str) -> list[tuple[LedgerEntry, Rerun]]:
        """The reruns that gave a verdict. A pinned one that matches says nothing about today's history."""
        reruns = [(entry, each) for entry, each in self.reruns(asset) if not (each.pinned and each.status == "match")]
        return [(entry, each) for entry, each in reruns if each.status in ("match", "mismatch", "acknowledged")]

    def acknowledged(self, asset: str) -> str | None:
        """The digest that was last accepted in place of the newest version's."""
        digests = [rerun.digest for entry, rerun in self.reruns(asset) if entry.kind == "acknowledge"]
        return digests[-1] if digests else None
