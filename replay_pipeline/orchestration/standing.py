"""What Dagster's events need to know of the ledger. A damaged one must not stop the reporting of the others."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from replay_pipeline.compute.graph import Graph
from replay_pipeline.errors import DamageError
from replay_pipeline.project.loading import Config
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.status import status
from replay_pipeline.store import Store
from replay_pipeline.store.ledger import Ledger, LedgerEntry


def readable_ledgers(config: Config, store: Store) -> dict[str, Ledger | None]:
    """By key and in order, with None for a damaged one."""
    store.read_ahead()
    return {each.key: _ledger(store, each.key) for each in config.calendar.among(store.partitions(), None, None)}


def may_be_published(store: Store, key: str, asset: str) -> bool:
    ledger = _ledger(store, key)
    return ledger is None or asset in ledger.latest()


def decision(store: Store, outcome: Outcome) -> LedgerEntry | None:
    """The acknowledgement that an outcome rests on, or else the restatement that published its version."""
    acknowledged = outcome.status == "acknowledged"
    ledger = _ledger(store, outcome.partition) if acknowledged or (outcome.version or 1) > 1 else None
    for entry in reversed(ledger.entries if ledger else ()):
        record = (entry.reruns if acknowledged else entry.versions).get(outcome.asset)
        if (
            record
            and record.version == outcome.version
            and entry.kind == ("acknowledge" if acknowledged else "restate")
        ):
            return entry
    return None


def differing(graph: Graph, store: Store, key: str) -> set[str]:
    """The assets of a partition that were seen to mismatch, or that a backdated delivery has reached."""
    with suppress(DamageError):
        rows = status(store, [graph.config.calendar.partition(key)], graph.order, list(graph.config.sources))
        return {row["asset"] for row in rows if row["status"] in ("backdated", "mismatch")}
    return set()


def connected(graph: Graph, assets: Iterable[str], among: Collection[str]) -> list[str]:
    """The assets, and those of `among` that they read or are read by, however far that leads within `among`."""
    found = set(assets)
    while more := {
        name
        for name in among
        if name not in found and (found & {*graph.inputs(name)} or any(name in graph.inputs(each) for each in found))
    }:
        found |= more
    return graph.select(found)


def _ledger(store: Store, key: str) -> Ledger | None:
    with suppress(DamageError):
        return store.ledger(key)
    return None
