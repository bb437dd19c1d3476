"""A partition is not published before the exports that it needs.

An export is a partition of an `upstream` asset. A snapshot holds the files of earlier days too, and Dagster runs the
days of a backfill side by side, so the graph's edges are not enough.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import dagster as dg

from replay_pipeline.api.context import ProjectContext
from replay_pipeline.orchestration.internals import BACKFILL_ID_TAG
from replay_pipeline.orchestration.liveness import end_dead_runs
from replay_pipeline.orchestration.standing import may_be_published
from replay_pipeline.project.calendar import Partition
from replay_pipeline.wording import format_list

State = Literal["running", "queued", "missing"]
# A run that waits holds a place in the queue, which may be the very place that a queued export needs.
PATIENCE_SECONDS: dict[State, float] = {"running": 3600, "queued": 300, "missing": 0}
_POLL_SECONDS = 2
_SAID: dict[State, str] = {"running": "still running", "queued": "still queued", "missing": "not materialized"}


@dataclass(frozen=True)
class _Lack:
    asset: dg.AssetKey
    key: str
    state: State
    holds_up: tuple[str, ...]


def await_exports(
    context: dg.AssetExecutionContext,
    project: ProjectContext,
    exports: Mapping[str, Sequence[dg.AssetKey]],
    asked: Sequence[Partition],
) -> dict[str, str]:
    """Wait for those that are on their way. The result says, by key, why a partition must not be published even so."""
    assets, began, announced = context.job_def.asset_layer.asset_graph, time.monotonic(), False
    pairs = [
        (source, key)
        for source, keys in exports.items()
        for key in keys
        if asked and assets.has(key) and assets.get(key).is_partitioned
    ]
    while True:
        lacks = [lack for source, key in pairs for lack in _lacks(context, project, source, key, asked)]
        awaited = [lack for lack in lacks if time.monotonic() - began < PATIENCE_SECONDS[lack.state]]
        if not awaited:
            return _reasons(lacks)
        if not announced:
            context.log.info(f"Waiting for {_named(awaited)}.")
            announced = True
        time.sleep(_POLL_SECONDS)
        end_dead_runs(context.instance)


def _lacks(
    context: dg.AssetExecutionContext,
    project: ProjectContext,
    source: str,
    asset: dg.AssetKey,
    asked: Sequence[Partition],
) -> Iterator[_Lack]:
    """A first build needs every export since the source's last published partition, and any earlier one under way."""
    store, calendar = project.store(), project.config.calendar
    store.read_ahead(partition.key for partition in asked)
    first_builds = [partition.key for partition in asked if not may_be_published(store, partition.key, source)]
    if not first_builds:
        return
    state_of = _States(context, asset)
    waiting = set(first_builds)
    later: list[str] = []
    needing: list[str] = []
    partition = calendar.partition(first_builds[-1])
    for key in reversed([each.key for each in calendar.between(None, partition.key, partition.end)]):
        if key in waiting:
            later, needing = [key, *later], [key, *needing]
        elif needing and may_be_published(store, key, source):
            needing = []
        if (state := state_of(key)) and (held := needing if state == "missing" else later):
            yield _Lack(asset, key, state, tuple(held))


class _States:
    """Where each partition of an upstream asset stands. One that is done has no state."""

    def __init__(self, context: dg.AssetExecutionContext, asset: dg.AssetKey) -> None:
        instance, log = context.instance, context.instance.event_log_storage
        # In this order, an export that finishes meanwhile is taken for running, and never for missing.
        attempts = log.get_latest_asset_partition_materialization_attempts_without_materializations(asset)
        self._attempts = {key: run_id for key, (run_id, _) in attempts.items()}
        others = list(set(self._attempts.values()) - {context.run.run_id})
        self._runs = {run.run_id: run for run in (instance.get_runs(dg.RunsFilter(run_ids=others)) if others else ())}
        self._done = instance.get_materialized_partitions(asset)
        backfill_id = context.run.tags.get(BACKFILL_ID_TAG)
        backfill = instance.get_backfill(backfill_id) if backfill_id else None
        # A job's backfill may not have created the runs of its other partitions yet.
        self._coming = set(backfill.partition_names or ()) if backfill and not backfill.is_asset_backfill else set()

    def __call__(self, key: str) -> State | None:
        run = self._runs.get(self._attempts.get(key, ""))
        if run and not run.is_finished:
            return "queued" if run.status.name in ("QUEUED", "NOT_STARTED") else "running"
        if key in self._done or (run and run.is_success):  # an asset may have nothing to export
            return None
        return "queued" if key in self._coming and key not in self._attempts else "missing"


def _reasons(lacks: Sequence[_Lack]) -> dict[str, str]:
    """One reason for all, so that a failure says it once."""
    if not lacks:
        return {}
    reason = (
        f"it needs {_named(lacks)}.\n"
        "Materialize those, then this again. If their files are there already, set allow_gaps in the run config."
    )
    return dict.fromkeys(sorted({key for lack in lacks for key in lack.holds_up}), reason)


def _named(lacks: Sequence[_Lack]) -> str:
    grouped: dict[tuple[dg.AssetKey, State], list[str]] = {}
    for lack in lacks:
        grouped.setdefault((lack.asset, lack.state), []).append(lack.key)
    return "; ".join(
        f"{asset.to_user_string()} for {format_list(sorted(keys))} ({_SAID[state]})"
        for (asset, state), keys in grouped.items()
    )
