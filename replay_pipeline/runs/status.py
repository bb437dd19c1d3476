"""Where each asset and partition stands, from the records alone."""

from collections.abc import Iterator, Sequence
from typing import Any

from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.times import spell
from replay_pipeline.store import Store
from replay_pipeline.store.ledger import Ledger, Version
from replay_pipeline.wording import listing

COLUMNS = {
    **dict.fromkeys(("asset", "partition", "status"), "VARCHAR"),
    "version": "BIGINT",
    "digest": "VARCHAR",
    "rows": "BIGINT",
    "note": "VARCHAR",
}


def status(
    store: Store, partitions: Sequence[Partition], assets: list[str], sources: Sequence[str]
) -> Iterator[dict[str, Any]]:
    store.read_ahead(partition.key for partition in partitions)
    for partition in partitions:
        ledger = store.ledger(partition.key)
        latest = ledger.latest()
        for asset in assets:
            row: dict[str, Any] = {"asset": asset, "partition": partition.key, "status": "missing"}
            if version := latest.get(asset):
                row |= {"version": version.version, "digest": version.digest, "rows": version.rows}
                row["status"], row["note"] = _standing(store, ledger, partition.key, asset, version)
            elif asset in sources and partition.key in store.history(asset).sealed:
                row |= {"status": "sealed", "note": "a run sealed it and has not published it; backfill finishes that"}
            yield row


def _standing(store: Store, ledger: Ledger, key: str, asset: str, version: Version) -> tuple[str, str | None]:
    compared = ledger.comparisons(asset)
    entry, last = compared[-1] if compared else (None, None)
    if last and last.status == "mismatch":
        return "mismatch", ", ".join(last.causes)
    seen = entry.positions if entry else {}
    touches = [
        f"{store.history(source).describe(commit)} ({spell(commit.at.replace(microsecond=0))})"
        for source, pin in ledger.pins(asset, version).items()
        for commit in store.history(source).backdating(key, max(pin.position, seen.get(source, 0)))
    ]
    if touches:
        return "backdated", listing(touches)
    if last and last.status == "acknowledged":
        return "acknowledged", next(each.reason for each, _ in reversed(compared) if each.kind == "acknowledge")
    return "published", "with --allow-gaps" if version.allowed_gaps else None
