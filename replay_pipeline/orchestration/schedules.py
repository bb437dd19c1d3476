"""The schedule that publishes, and the one that keeps rerunning the past. Both go by the ledger, and keep no state."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import groupby

import dagster as dg

from replay_pipeline import clock
from replay_pipeline.api.verbs import Verbs
from replay_pipeline.errors import DamageError
from replay_pipeline.orchestration import names
from replay_pipeline.orchestration.internals import (
    ASSET_PARTITION_RANGE_END_TAG,
    ASSET_PARTITION_RANGE_START_TAG,
    CheckError,
)
from replay_pipeline.orchestration.partitions import PER_RUN, closing_cron, range_tags
from replay_pipeline.orchestration.steps import Steps
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.loading import Config

SAMPLE = 30
_PATIENCE = timedelta(hours=1)
_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]


def publishing_schedule(steps: Steps) -> dg.ScheduleDefinition:
    config = steps.config

    @dg.schedule(
        name=names.prefixed(config, "schedule"),
        description="When a partition closes: ingests, and publishes every closed partition that is missing.",
        cron_schedule=closing_cron(config.calendar),
        execution_timezone=config.calendar.zone.key,
        job_name=names.prefixed(config, "publish"),
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def publish(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        requested = _requested(context.instance, config) if context.instance_ref else set()
        ranges = _missing(steps.load(), _time_of(context), requested)
        requests = [dg.RunRequest(f"{each[0].key}/{each[-1].key}", tags=range_tags(each)) for each in ranges]
        return requests or dg.SkipReason("Every closed partition is published, or has a run under way.")

    return publish


def sampling_schedule(steps: Steps) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=names.prefixed(steps.config, "verify_schedule"),
        description=f"Each day: reruns {SAMPLE} published partitions, from the one that has waited longest.",
        cron_schedule="30 12 * * *",
        execution_timezone=steps.config.calendar.zone.key,
        job_name=names.prefixed(steps.config, "verify"),
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def sample() -> dg.RunRequest | dg.SkipReason:
        if keys := _longest_waiting(steps.load()):
            return dg.RunRequest(run_config={"from": keys[0], "to": keys[-1]})
        return dg.SkipReason("Nothing is published yet.")

    return sample


def unfinished_runs(instance: dg.DagsterInstance, tags: dict[str, str]) -> list[dg.DagsterRun]:
    """A run whose process was killed looks unfinished for ever, so only recent ones count."""
    recent = dg.RunsFilter(statuses=_UNFINISHED, tags=tags, updated_after=clock.now() - _PATIENCE)
    return list(instance.get_runs(recent))


def _time_of(context: dg.ScheduleEvaluationContext) -> datetime:
    try:
        return context.scheduled_execution_time
    except CheckError:  # evaluated by hand, for no tick
        return clock.now()


def _requested(instance: dg.DagsterInstance, config: Config) -> set[Partition]:
    """Without this, a cadence shorter than a run would pile up runs for the same partitions."""
    runs = unfinished_runs(instance, {"dagster/schedule_name": names.prefixed(config, "schedule")})
    ranges = [
        (run.tags.get(ASSET_PARTITION_RANGE_START_TAG), run.tags.get(ASSET_PARTITION_RANGE_END_TAG)) for run in runs
    ]
    return {each for first, last in ranges if last for each in config.calendar.between(first, last, clock.now())}


def _missing(verbs: Verbs, now: datetime, requested: set[Partition]) -> Iterator[list[Partition]]:
    """Runs of consecutive closed partitions in which some asset is not published."""
    store, assets = verbs.store(), set(verbs.graph().order)
    store.read_ahead()

    def is_missing(partition: Partition) -> bool:
        try:
            return partition not in requested and bool(assets - set(store.ledger(partition.key).latest()))
        except DamageError:  # its run will say so, and the other partitions go on
            return True

    for missing, group in groupby(verbs.config.calendar.between(None, None, now), is_missing):
        run = list(group) if missing else []
        yield from (run[start : start + PER_RUN] for start in range(0, len(run), PER_RUN))


def _longest_waiting(verbs: Verbs) -> list[str]:
    """Each rerun adds to its partition's ledger, which sends that partition to the back of the queue."""
    store, assets = verbs.store(), set(verbs.graph().order)
    partitions = verbs.config.calendar.among(store.partitions(), None, None)
    store.read_ahead()
    keys = [partition.key for partition in partitions if assets & set(store.ledger(partition.key).latest())]
    if not keys:
        return []
    place = keys.index(min(keys, key=lambda key: store.ledger(key).entries[-1].at))
    start = place - place % SAMPLE
    return keys[start : start + SAMPLE]
