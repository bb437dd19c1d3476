"""Who published what and why, without what may not leave the store.

That is a digest of values that are erased or left out, against which a guess could be tested; an erasure's reason; the
text of a gap, which may quote rows; Python code, which may hold a password; and whatever may be about other tenants.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePosixPath

from replay_pipeline.analysis.evidence.lineage import Lineage
from replay_pipeline.analysis.evidence.redaction import Redaction
from replay_pipeline.analysis.evidence.since import LaterChange, changed_since, restated_since
from replay_pipeline.analysis.evidence.tables import Item
from replay_pipeline.analysis.evidence.tenants import tenant_column
from replay_pipeline.analysis.report.text import cleaned
from replay_pipeline.compute.recipes import Earlier, Snapshot
from replay_pipeline.store.history import reaches
from replay_pipeline.store.ledger import LedgerEntry, ModelBuild, ModelVersion, Rerun
from replay_pipeline.store.storage import GivenUp


@dataclass(frozen=True)
class Event:
    at: datetime
    status: str
    version: int
    author: str
    reason: str | None = None
    digest: str | None = None


@dataclass(frozen=True)
class Received:
    file: str | None
    at: datetime
    sha256: str


@dataclass
class Record:
    """Of one table. `definition` is the SHA-256 of a model's text, and `pin` how many commits of a source were read.

    `tenants` is empty if a source has no tenant column, and None if it has one and all were read.
    `deliveries` is None where they are withheld. `partitions` has the versions that an earlier table is made of,
    and `restated_since` the newest of those that have a newer one.
    """

    published: Event | None = None
    erasures: list[Event] = field(default_factory=list)
    libraries: dict[str, str] = field(default_factory=dict)
    allowed_gaps: int = 0
    definition: str | None = None
    pin: int | None = None
    tenants: list[str] | None = field(default_factory=list)
    deliveries: list[Received] | None = None
    partitions: dict[str, int] = field(default_factory=dict)
    changed_since: list[LaterChange] = field(default_factory=list)
    restated_since: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Records:
    """`history` is that of the result's asset in its partition, oldest first."""

    history: list[Event]
    tables: dict[str, Record]

    @classmethod
    def read(cls, lineage: Lineage, items: Sequence[Item], tenants: Sequence[str]) -> "Records":
        redaction, ledger = Redaction(lineage.state.config, lineage.state.store, tenants), lineage.ledger
        tables = {each.table.name: _record(lineage, each, redaction) for each in items}
        return cls([*_history(ledger.entries, ledger.name(lineage.root.read.asset), redaction)], tables)


def _event(entry: LedgerEntry, status: str, version: int, digest: str | None, redaction: Redaction) -> Event:
    reason = None if entry.kind == "erase" else redaction.reason(entry.reason)
    return Event(entry.at, status, version, cleaned(entry.author), reason, None if redaction.tenants else digest)


def _history(entries: Sequence[LedgerEntry], asset: str, redaction: Redaction) -> Iterator[Event]:
    """Of the reruns in a row that had one outcome, only the last is kept."""
    events: list[Event] = []
    for entry in entries:
        if version := entry.versions.get(asset):
            status = "published" if version.version == 1 else "restated"
            is_given_up = isinstance(version, ModelVersion) and isinstance(version.storage, GivenUp)
            events.append(_event(entry, status, version.version, None if is_given_up else version.digest, redaction))
        elif (rerun := entry.reruns.get(asset)) and _gives_verdict(rerun):
            events.append(_event(entry, rerun.status, rerun.version, None, redaction))
        events += [_event(entry, "erased", number, None, redaction) for name, number in entry.erased if name == asset]
    for event, following in zip(events, [*events[1:], None], strict=True):
        if not (following and event.status == following.status and event.status in ("match", "mismatch")):
            yield event


def _gives_verdict(rerun: Rerun) -> bool:
    """A pinned rerun that matches says nothing about what has arrived since."""
    return rerun.status in ("mismatch", "acknowledged") or (rerun.status == "match" and not rerun.pinned)


def _record(lineage: Lineage, item: Item, redaction: Redaction) -> Record:
    node, found = item.node, Record(changed_since=changed_since(lineage, item.node, redaction))
    asset, entries = lineage.ledger.name(node.read.asset), lineage.ledger.entries
    if record := node.record:
        entry = next(each for each in entries if record in (each.versions.get(asset), each.rebuilds.get(asset)))
        status = "recomputed" if asset in entry.rebuilds else "published" if record.version == 1 else "restated"
        erasing = (each for each in entries if (asset, record.version) in each.erased)
        found.erasures = [_event(each, "erased", record.version, None, redaction) for each in erasing]
        found.published = _event(entry, status, record.version, record.digest if item.is_whole else None, redaction)
        found.libraries, found.allowed_gaps = record.libraries, len(record.allowed_gaps)
    if isinstance(record, ModelBuild):
        found.definition = PurePosixPath(record.definition).stem
    if isinstance(earlier := node.recipe, Earlier):
        restated = dict(earlier.restated)
        found.partitions = {part.key: restated.get(part.key, 1) for part in earlier.parts()}
        found.restated_since = restated_since(lineage, earlier)
    if isinstance(snapshot := node.recipe, Snapshot):
        store, found.pin = lineage.state.store, snapshot.position
        if tenant_column(lineage, snapshot.asset):
            found.tenants = [*(redaction.tenants or snapshot.tenants or ())] or None
        if not (found.tenants or store.erasures(snapshot.asset)):  # a file has rows that are not in the folder
            live = store.history(snapshot.asset, snapshot.position).live
            found.deliveries = [
                Received(redaction.file(snapshot.asset, each.origin), each.at, each.origin.sha256)
                for each in live
                if reaches(each, snapshot.cutoff)
            ]
    return found
