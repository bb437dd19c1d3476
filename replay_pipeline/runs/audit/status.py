"""The rows of `replay status`: the state of each asset and partition. Nothing is recomputed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from replay_pipeline.models.graph import Graph
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.audit.partition_state import Counts, PartitionState
from replay_pipeline.runs.audit.superseded import Superseded
from replay_pipeline.store import StoreView
from replay_pipeline.store.ledger import AssetVersion

COLUMNS = {
    **dict.fromkeys(("asset", "partition", "status"), "VARCHAR"),
    "version": "BIGINT",
    "digest": "VARCHAR",
    "rows": "BIGINT",
    "note": "VARCHAR",
    "definition_changed": "BOOLEAN",
    "not_exported": "VARCHAR[]",
}


def status(
    graph: Graph,
    store: StoreView,
    partitions: Sequence[Partition],
    assets: list[str],
    not_exported: Mapping[tuple[str, str], list[str]] | None = None,
    counts: Counts | None = None,
) -> Iterator[dict[str, Any]]:
    """Some assets may no longer be in the project. `not_exported` names the exports that lack an asset and key."""
    sources = graph.config.sources
    store.read_ahead(partition.key for partition in partitions)
    superseded = Superseded(store)
    for partition in partitions:
        state, own = PartitionState(store, partition.key, superseded, counts), graph.on(partition.calendar)
        for asset in assets:
            row: dict[str, Any] = {"asset": asset, "partition": partition.key, "status": "missing", "not_exported": []}
            if version := state.latest.get(asset):
                row |= {"version": version.version, "digest": version.digest, "rows": version.rows}
                row["status"], row["note"] = state.status(asset) if asset in own else state.status_of_removed(asset)
                row["definition_changed"] = _is_edited(own, asset, partition, version)
                row["not_exported"] = exports = (not_exported or {}).get((asset, partition.key), [])
                notes = (
                    row["note"],
                    _failing(state.findings(own, asset)),
                    "its definition has changed" if row["definition_changed"] else None,
                    f"not exported to {', '.join(exports)}" if exports else None,
                )
                row["note"] = "; ".join(filter(None, notes)) or None
            elif asset not in own:
                continue
            elif asset in sources and partition.key in store.history(asset).sealed:
                row |= {"status": "sealed", "note": "a run sealed it and has not published it; backfill finishes that"}
            yield row


def _failing(findings: Mapping[str, int | None]) -> str | None:
    names = [name for name, rows in findings.items() if rows is not None]
    return f"it does not pass {', '.join(names)}" if names else None


def _is_edited(graph: Graph, asset: str, partition: Partition, version: AssetVersion) -> bool:
    model = graph.models.get(asset)
    return model is not None and not model.made(version) and not graph.is_superseded(asset, partition)


def unfinished_erasure(store: StoreView) -> str | None:
    """The warning, if there is one."""
    if store.maintenance.unfinished or store.maintenance.exports_due:
        where = "the store" if store.maintenance.unfinished else "the exports or old object versions"
        return f"An erasure is unfinished, so {where} may still hold its rows. Run the same `replay erase` again."
    return None
