"""The rows of `replay status`: the state of each asset and partition. Nothing is recomputed."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.partition_state import PartitionState
from replay_pipeline.store import Store

COLUMNS = {
    **dict.fromkeys(("asset", "partition", "status"), "VARCHAR"),
    "version": "BIGINT",
    "digest": "VARCHAR",
    "rows": "BIGINT",
    "note": "VARCHAR",
}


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
        state = PartitionState(store, partition.key)
        for asset in assets:
            row: dict[str, Any] = {"asset": asset, "partition": partition.key, "status": "missing"}
            if version := state.latest.get(asset):
                row |= {"version": version.version, "digest": version.digest, "rows": version.rows}
                row["status"], row["note"] = state.status_of_removed(asset) if asset in removed else state.status(asset)
            elif asset in removed:
                continue
            elif asset in sources and partition.key in store.history(asset).sealed:
                row |= {"status": "sealed", "note": "a run sealed it and has not published it; backfill finishes that"}
            yield row
