"""The state of a partition's published assets, read from the store's records. Nothing is recomputed.

`replay status`, the report and Dagster all get it from here.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple

from replay_pipeline.compute.checks import fingerprints
from replay_pipeline.errors import DamageError
from replay_pipeline.models.graph import Graph
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import format_time
from replay_pipeline.runs.audit.superseded import Superseded, SupersededRead
from replay_pipeline.store import StoreView
from replay_pipeline.store.history import Change, Delivery, Reread, Revocation
from replay_pipeline.store.ledger import AssetVersion, Ledger, LedgerEntry, LineageNode, ModelBuild, Rerun, Status
from replay_pipeline.traversal import inputs_first
from replay_pipeline.wording import format_list

_Commits = dict[tuple[str, int], Delivery | Revocation | Reread]
# Whether a source's backdated commit counts for a partition, and for the join of this name if there is one.
Counts = Callable[[str, Change, str, str | None], bool]
_FAILED = "its last rerun could not be computed"


class AssetStatus(NamedTuple):
    status: Literal["published", "mismatch", "failed", "backdated", "acknowledged", "removed", "retired"]
    note: str | None


@dataclass(frozen=True)
class Verdict:
    """The last comparison with an asset's newest version. If there was none, `entry` is the one that published it."""

    version: AssetVersion
    entry: LedgerEntry
    rerun: Rerun | None

    @property
    def status(self) -> Status:
        if self.rerun:
            return self.rerun.status
        return "published" if self.version.version == 1 else "restated"


class PartitionState:
    """Raises DamageError if the partition's ledger cannot be read. The states of many may share `superseded`.

    With `counts`, the other backdated commits are passed over.
    """

    def __init__(
        self, store: StoreView, key: str, superseded: Superseded | None = None, counts: Counts | None = None
    ) -> None:
        self._store = store
        self._counts = counts
        self._superseded = superseded or Superseded(store)
        self._key = key
        self._ledger = store.ledger(key)
        self.latest = self._ledger.latest()
        self._unchecked: dict[LineageNode, _Commits] = {}

    def verdict(self, asset: str) -> Verdict:
        if comparisons := self._ledger.comparisons(asset):
            return Verdict(self.latest[asset], *comparisons[-1])
        return Verdict(self.latest[asset], self.publication(asset), None)

    def publication(self, asset: str) -> LedgerEntry:
        """The entry of the newest version."""
        return next(entry for entry in reversed(self._ledger.entries) if asset in entry.versions)

    def status(self, asset: str) -> AssetStatus:
        """The verdict, unless a rerun has failed since, or a backdated delivery or a restatement has reached it."""
        verdict, failed = self.verdict(asset), _FAILED if self._ledger.failure(asset) else None
        if verdict.rerun and verdict.status == "mismatch":
            return AssetStatus("mismatch", "; ".join(filter(None, [", ".join(verdict.rerun.causes), failed])))
        if failed:
            return AssetStatus("failed", failed)
        compared_up_to = verdict.entry.positions if verdict.rerun else {}
        backdated = [
            f"{self._store.history(source).describe(commit)} ({format_time(commit.at.replace(microsecond=0))})"
            for (source, position), commit in sorted(self._backdating(LineageNode(asset, verdict.version)).items())
            if position > compared_up_to.get(source, 0)
        ]
        backdated += dict.fromkeys(
            f"{each.read.asset} was restated for {format_list(each.restated)}" for each in self._superseded_in(asset)
        )
        if backdated:
            return AssetStatus("backdated", format_list(backdated))
        if verdict.status == "acknowledged":
            entry = self._ledger.acknowledgement(asset)
            return AssetStatus("acknowledged", entry.reason if entry else None)
        return AssetStatus("published", "with --allow-gaps" if verdict.version.allowed_gaps else None)

    def failure(self, asset: str) -> LedgerEntry | None:
        return self._ledger.failure(asset)

    def acknowledgement(self, asset: str) -> LedgerEntry | None:
        return self._ledger.acknowledgement(asset)

    def restatement(self, asset: str) -> LedgerEntry | None:
        """The one that published the newest version."""
        return entry if (entry := self.publication(asset)).kind == "restate" else None

    def erasure(self, asset: str) -> LedgerEntry | None:
        """The last one that changed the rows of the newest version."""
        version = asset, self.latest[asset].version
        return next((each for each in reversed(self._ledger.entries) if version in each.erased), None)

    def changed_at(self, asset: str) -> datetime:
        return next(
            each.at for each in reversed(self._ledger.entries) if asset in each.versions or asset in each.reruns
        )

    def findings(self, graph: Graph, asset: str) -> dict[str, int | None]:
        """For each of today's checks that is known to have run, how many rows it found. None is a pass."""
        if not graph.check_names(asset):
            return {}
        passed, found = self._ledger.checks(asset), self._ledger.findings(asset)
        return {
            name: (found or {}).get(own)
            for name, own in fingerprints(graph, asset).items()
            if own in (found or ()) or (own in passed and not (found is None and graph.is_warning(asset, name)))
        }

    def status_of_removed(self, asset: str) -> AssetStatus:
        """For an asset that is in the ledger, but no longer in the project."""
        if asset in self._ledger.retired():
            reason = next(each.reason for each in reversed(self._ledger.entries) if asset in each.retired)
            return AssetStatus("retired", reason)
        mismatches = [rerun for _, rerun in self._ledger.reruns(asset)[-1:] if rerun.status == "mismatch"]
        notes = ["no longer in the project", *(f"mismatch: {', '.join(each.causes)}" for each in mismatches)]
        return AssetStatus("removed", "; ".join(notes))

    @cached_property
    def _superseded_reads(self) -> list[SupersededRead]:
        return list(self._superseded.reads(self._key))

    def _superseded_in(self, asset: str) -> list[SupersededRead]:
        """Its own superseded reads and those of the models that it was built from, except where it still matched."""
        if not self._superseded_reads:
            return []
        lineage = {node.asset for node in self._ledger.lineage(asset, self.latest[asset])}
        return [
            each
            for each in self._superseded_reads
            if each.reader in lineage and each.restatements > self._ledger.restatements_seen(asset, str(each.read))
        ]

    def _backdating(self, node: LineageNode) -> _Commits:
        """The backdated commits that reach a version, except those after which it, or its input, still matched."""
        for each in inputs_first(node, self._ledger.built_from, self._unchecked):
            join = each.asset if isinstance(each.version, ModelBuild) and each.version.is_join else None
            commits = {
                (source, commit.position): commit
                for source, pin in each.version.own_pins(each.asset).items()
                for commit in self._store.history(source).backdating(self._key, pin.position, join)
                if not self._counts or self._counts(source, commit, self._key, join)
            }
            for read in self._ledger.built_from(each):
                commits |= self._unchecked[read]
            newest = commits and each.version.version == self.latest[each.asset].version
            for entry, rerun in self._ledger.comparisons(each.asset) if newest else ():
                if rerun.status == "match":
                    commits = {at: one for at, one in commits.items() if at[1] > entry.positions.get(at[0], 0)}
            self._unchecked[each] = commits
        return self._unchecked[node]


def readable_ledgers(config: Config, store: StoreView) -> dict[str, Ledger | None]:
    """Every partition's ledger by key, each calendar's in order. A damaged one is None, and hides no other."""
    store.read_ahead()
    return {each.key: _readable(store, each.key) for each in config.among(store.partitions())}


def may_be_published(store: StoreView, key: str, asset: str) -> bool:
    """Whether the asset is published. It is also true if the ledger is damaged, since then nobody knows."""
    ledger = _readable(store, key)
    return ledger is None or asset in ledger.latest()


def _readable(store: StoreView, key: str) -> Ledger | None:
    with suppress(DamageError):
        return store.ledger(key)
    return None
