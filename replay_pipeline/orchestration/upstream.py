"""Do not publish a partition before the partitions of `upstream` assets that it needs.

The edges in Dagster's graph are not enough for that. A day's snapshot also holds the files of earlier days, and Dagster
runs the days of a backfill in parallel.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import dagster as dg

from replay_pipeline.api.context import ProjectContext
from replay_pipeline.orchestration import dagster_tags
from replay_pipeline.orchestration.liveness import end_dead_runs
from replay_pipeline.project.calendar import Calendar, Partition
from replay_pipeline.project.keys import BASE
from replay_pipeline.project.times import MICROSECOND
from replay_pipeline.runs.audit.partition_state import may_be_published
from replay_pipeline.wording import format_list

State = Literal["running", "queued", "missing"]
# The wait for a queued run is short, because the waiting run may occupy the slot that the queued one needs.
MAX_WAIT_SECONDS: dict[State, float] = {"running": 3600, "queued": 300, "missing": 0}
_POLL_SECONDS = 2
_LABELS: dict[State, str] = {"running": "still running", "queued": "still queued", "missing": "not materialized"}


@dataclass(frozen=True)
class _Pending:
    """An upstream partition that is not materialized yet, and the project's partitions that it blocks."""

    asset: dg.AssetKey
    key: str
    state: State
    blocks: tuple[str, ...]


def await_upstream(
    context: dg.AssetExecutionContext,
    project: ProjectContext,
    upstream: Mapping[str, Sequence[dg.AssetKey]],
    requested: Sequence[Partition],
) -> dict[str, str]:
    """Wait for the upstream runs in progress. Returns the keys that are still blocked, each with the reason.

    The upstream has the project's own partitions. One of another calendar needs those that have ended by its cutoff.
    """
    base = project.config.calendar
    needs = {each.key: each if each.calendar == BASE else _last_ended(base, each.cutoff) for each in requested}
    blocked = _await(context, project, upstream, list(dict.fromkeys(needs.values())))
    return {key: blocked[each.key] for key, each in needs.items() if each.key in blocked}


def _last_ended(calendar: Calendar, cutoff: datetime) -> Partition:
    found = calendar.containing(cutoff)
    return found if found.end <= cutoff + MICROSECOND else calendar.before(found) or found


def _await(
    context: dg.AssetExecutionContext,
    project: ProjectContext,
    upstream: Mapping[str, Sequence[dg.AssetKey]],
    requested: Sequence[Partition],
) -> dict[str, str]:
    assets, began, announced = context.job_def.asset_layer.asset_graph, time.monotonic(), False
    pairs = [
        (source, key)
        for source, keys in upstream.items()
        for key in keys
        if requested and assets.has(key) and assets.get(key).is_partitioned
    ]
    while True:
        pending = [each for source, key in pairs for each in _pending(context, project, source, key, requested)]
        awaited = [each for each in pending if time.monotonic() - began < MAX_WAIT_SECONDS[each.state]]
        if not awaited:
            return _reasons(pending)
        if not announced:
            context.log.info(f"Waiting for {_describe(awaited)}.")
            announced = True
        time.sleep(_POLL_SECONDS)
        end_dead_runs(context.instance)


def _pending(
    context: dg.AssetExecutionContext,
    project: ProjectContext,
    source: str,
    asset: dg.AssetKey,
    requested: Sequence[Partition],
) -> Iterator[_Pending]:
    """What the partitions that are not yet published must wait for.

    Each needs every upstream partition since the source's last published one, and any earlier one that is in progress.
    """
    store, calendar = project.view(), project.config.calendar
    store.read_ahead(partition.key for partition in requested)
    first_builds = [partition.key for partition in requested if not may_be_published(store, partition.key, source)]
    if not first_builds:
        return
    state_of = _UpstreamStates(context, asset)
    waiting = set(first_builds)
    later: list[str] = []
    needing: list[str] = []
    partition = calendar.partition(first_builds[-1])
    for key in reversed([each.key for each in calendar.between(None, partition.key, partition.end)]):
        if key in waiting:
            later, needing = [key, *later], [key, *needing]
        elif needing and may_be_published(store, key, source):
            needing = []
        if (state := state_of(key)) and (blocked := needing if state == "missing" else later):
            yield _Pending(asset, key, state, tuple(blocked))


class _UpstreamStates:
    """The state of each partition of an upstream asset, or None if it is done."""

    def __init__(self, context: dg.AssetExecutionContext, asset: dg.AssetKey) -> None:
        instance, log = context.instance, context.instance.event_log_storage
        # The order of these reads matters: a run that finishes between them must not look missing.
        attempts = log.get_latest_asset_partition_materialization_attempts_without_materializations(asset)
        self._attempts = {key: run_id for key, (run_id, _) in attempts.items()}
        others = list(set(self._attempts.values()) - {context.run.run_id})
        self._runs = {run.run_id: run for run in (instance.get_runs(dg.RunsFilter(run_ids=others)) if others else ())}
        self._done = instance.get_materialized_partitions(asset)
        backfill_id = context.run.tags.get(dagster_tags.BACKFILL_ID)
        backfill = instance.get_backfill(backfill_id) if backfill_id else None
        # A job's backfill may not have created the runs of its other partitions yet.
        self._coming = set(backfill.partition_names or ()) if backfill and not backfill.is_asset_backfill else set()

    def __call__(self, key: str) -> State | None:
        run = self._runs.get(self._attempts.get(key, ""))
        if run and not run.is_finished:
            return "queued" if run.status.name in ("QUEUED", "NOT_STARTED") else "running"
        if key in self._done or (run and run.is_success):  # a run may succeed and have nothing to write
            return None
        return "queued" if key in self._coming and key not in self._attempts else "missing"


def _reasons(pending: Sequence[_Pending]) -> dict[str, str]:
    """All blocked partitions share one reason, so that the failure states it once."""
    if not pending:
        return {}
    reason = (
        f"it needs {_describe(pending)}.\n"
        "Materialize those, then this again. If their files are there already, set allow_gaps in the run config."
    )
    return dict.fromkeys(sorted({key for each in pending for key in each.blocks}), reason)


def _describe(pending: Sequence[_Pending]) -> str:
    grouped: dict[tuple[dg.AssetKey, State], list[str]] = {}
    for each in pending:
        grouped.setdefault((each.asset, each.state), []).append(each.key)
    return "; ".join(
        f"{asset.to_user_string()} for {format_list(sorted(keys))} ({_LABELS[state]})"
        for (asset, state), keys in grouped.items()
    )
