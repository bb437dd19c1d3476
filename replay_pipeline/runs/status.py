"""Where each asset and partition stands, from the records alone."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.times import format_time
from replay_pipeline.store import Store
from replay_pipeline.store.history import Delivery, Revocation
from replay_pipeline.store.ledger import AssetVersion, LineageNode, ModelBuild
from replay_pipeline.traversal import inputs_first
from replay_pipeline.wording import format_list

COLUMNS = {
    **dict.fromkeys(("asset", "partition", "status"), "VARCHAR"),
    "version": "BIGINT",
    "digest": "VARCHAR",
    "rows": "BIGINT",
    "note": "VARCHAR",
}
_Commits = dict[tuple[str, int], Delivery | Revocation]


def status(
    store: Store,
    partitions: Sequence[Partition],
    assets: list[str],
    sources: Sequence[str],
    removed: Collection[str] = (),
) -> Iterator[dict[str, Any]]:
    """`removed` are those of the assets that are no longer in the project."""
    store.read_ahead(partition.key for partition in partitions)
    for partition in partitions:
        standing = _Standing(store, partition.key)
        for asset in assets:
            row: dict[str, Any] = {"asset": asset, "partition": partition.key, "status": "missing"}
            if version := standing.latest.get(asset):
                row |= {"version": version.version, "digest": version.digest, "rows": version.rows}
                row["status"], row["note"] = (
                    standing.of_removed(asset) if asset in removed else standing.of(asset, version)
                )
            elif asset in removed:
                continue
            elif asset in sources and partition.key in store.history(asset).sealed:
                row |= {"status": "sealed", "note": "a run sealed it and has not published it; backfill finishes that"}
            yield row


class _Standing:
    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._key = key
        self._ledger = store.ledger(key)
        self.latest = self._ledger.latest()
        self._unseen: dict[LineageNode, _Commits] = {}

    def of(self, asset: str, version: AssetVersion) -> tuple[str, str | None]:
        compared = self._ledger.comparisons(asset)
        entry, last = compared[-1] if compared else (None, None)
        if last and last.status == "mismatch":
            return "mismatch", ", ".join(last.causes)
        seen = entry.positions if entry else {}
        touches = [
            f"{self._store.history(source).describe(commit)} ({format_time(commit.at.replace(microsecond=0))})"
            for (source, position), commit in sorted(self._backdating(LineageNode(asset, version)).items())
            if position > seen.get(source, 0)
        ]
        if touches:
            return "backdated", format_list(touches)
        if last and last.status == "acknowledged":
            return "acknowledged", next(each.reason for each, _ in reversed(compared) if each.kind == "acknowledge")
        return "published", "with --allow-gaps" if version.allowed_gaps else None

    def of_removed(self, asset: str) -> tuple[str, str | None]:
        if asset in self._ledger.retired():
            return "retired", next(each.reason for each in reversed(self._ledger.entries) if asset in each.retired)
        found = [rerun for _, rerun in self._ledger.reruns(asset)[-1:] if rerun.status == "mismatch"]
        return "removed", "; ".join(
            ["no longer in the project", *(f"mismatch: {', '.join(each.causes)}" for each in found)]
        )

    def _backdating(self, node: LineageNode) -> _Commits:
        """The backdated commits below a version, without those through which it, or an input, was seen to match."""
        for each in inputs_first(node, self._ledger.built_from, self._unseen):
            join = each.asset if isinstance(each.version, ModelBuild) and each.version.is_join else None
            commits = {
                (source, commit.position): commit
                for source, pin in each.version.own_pins(each.asset).items()
                for commit in self._store.history(source).backdating(self._key, pin.position, join)
            }
            for read in self._ledger.built_from(each):
                commits |= self._unseen[read]
            newest = commits and each.version.version == self.latest[each.asset].version
            for entry, rerun in self._ledger.comparisons(each.asset) if newest else ():
                if rerun.status == "match":
                    commits = {at: one for at, one in commits.items() if at[1] > entry.positions.get(at[0], 0)}
            self._unseen[each] = commits
        return self._unseen[node]
