"""The schedules that publish, verify past partitions and poll the sources. None of them keeps any state."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import groupby

import dagster as dg

from replay_pipeline import clock
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import DamageError
from replay_pipeline.orchestration import dagster_tags, names
from replay_pipeline.orchestration.liveness import unfinished_runs
from replay_pipeline.orchestration.op_environment import OpEnvironment
from replay_pipeline.orchestration.partitions import PARTITIONS_PER_RUN, closing_cron, polling_crons, range_tags
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import by_calendar, calendar_of
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import format_duration
from replay_pipeline.runs.audit.partition_state import readable_ledgers

VERIFIED_PER_DAY = 30


def publish_schedule(env: OpEnvironment, calendar: str) -> dg.ScheduleDefinition:
    config = env.config.on(calendar)

    @dg.schedule(
        name=_schedule_name(config),
        description="When a partition closes: ingests, and publishes every closed partition that is missing.",
        cron_schedule=closing_cron(config.calendar),
        execution_timezone=config.calendar.zone.key,
        job_name=names.publish_job(config),
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def publish(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        in_progress = _in_progress(context.instance, config) if context.instance_ref else set()
        project, now, per_run = env.load(), _time_of(context), _per_run(context, env, config)
        # Until a reload, Dagster has the partitions of the project file as it was loaded.
        wanted = set(config.calendar.between(None, None, now)) - in_progress
        requests = [_request(each, per_run) for each in _missing(project, calendar, now, wanted, per_run)]
        return requests or dg.SkipReason("Every closed partition is published, or has a run under way.")

    return publish


def verify_schedule(env: OpEnvironment) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=names.prefixed(env.config, "verify_schedule"),
        description=f"Each day: reruns {VERIFIED_PER_DAY} published partitions, those that were rerun longest ago.",
        cron_schedule="30 12 * * *",
        execution_timezone=env.config.calendar.zone.key,
        job_name=names.prefixed(env.config, "verify"),
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def sample() -> dg.RunRequest | dg.SkipReason:
        if keys := _least_recently_verified(env.load()):
            return dg.RunRequest(run_config={"from": keys[0], "to": keys[-1]})
        return dg.SkipReason("Nothing is published yet.")

    return sample


def poll_schedule(env: OpEnvironment, every: timedelta) -> dg.ScheduleDefinition:
    config, name = env.config, names.prefixed(env.config, "poll_schedule")

    @dg.schedule(
        name=name,
        description=f"Every {format_duration(every)}, and just before each cutoff: ingests. It publishes nothing.",
        cron_schedule=polling_crons(config, every),
        execution_timezone=config.calendar.zone.key,
        job_name=names.prefixed(config, "ingest"),
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def poll(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        runs = unfinished_runs(context.instance, {dagster_tags.SCHEDULE_NAME: name}) if context.instance_ref else []
        # One may overlap, so that the poll before a cutoff is not lost to a slow one before it.
        return dg.SkipReason("Two polls are still under way.") if len(list(runs)) > 1 else dg.RunRequest()

    return poll


def _schedule_name(config: Config) -> str:
    return names.prefixed(config, names.on_calendar(config, "schedule"))


def _request(partitions: list[Partition], per_run: int) -> dg.RunRequest:
    run_key, first = f"{partitions[0].key}/{partitions[-1].key}", partitions[0].label
    if per_run == 1:
        return dg.RunRequest(run_key, partition_key=first, tags={dagster_tags.PARTITION: first})
    return dg.RunRequest(run_key, tags=range_tags(partitions))


def _per_run(context: dg.ScheduleEvaluationContext, env: OpEnvironment, config: Config) -> int:
    """The most partitions that every asset of the job accepts in one run. An ordinary asset accepts one."""
    if not any(env.partitioned_upstream.values()):
        return PARTITIONS_PER_RUN
    try:
        job = context.repository_def.get_job(names.publish_job(config))
    except dg.DagsterInvariantViolationError:  # evaluated by hand, with no definitions
        return 1
    return job.backfill_policy.max_partitions_per_run or PARTITIONS_PER_RUN


def _time_of(context: dg.ScheduleEvaluationContext) -> datetime:
    try:
        return context.scheduled_execution_time
    except Exception:  # evaluated by hand, with no tick; the class of this error is private to Dagster
        return clock.now()


def _in_progress(instance: dg.DagsterInstance, config: Config) -> set[Partition]:
    """The partitions of unfinished scheduled runs. Requesting them again would pile up runs under a short cadence."""
    runs = unfinished_runs(instance, {dagster_tags.SCHEDULE_NAME: _schedule_name(config)})
    ranges = [
        [
            run.tags.get(tag, run.tags.get(dagster_tags.PARTITION))
            for tag in (dagster_tags.RANGE_START, dagster_tags.RANGE_END)
        ]
        for run in runs
    ]
    return {each for first, last in ranges if last for each in config.calendar.between(first, last, clock.now())}


def _missing(
    project: ProjectContext, calendar: str, now: datetime, wanted: set[Partition], per_run: int
) -> Iterator[list[Partition]]:
    """Batches of consecutive wanted partitions in which some asset is not published."""
    store, graph = project.view(), project.graph().on(calendar)
    store.read_ahead()

    def is_missing(partition: Partition) -> bool:
        try:
            return partition in wanted and bool({*graph.order} - set(store.ledger(partition.key).latest()))
        except DamageError:  # its run will say so, and the other partitions go on
            return True

    for missing, group in groupby(graph.config.calendar.between(None, None, now), is_missing):
        run = list(group) if missing else []
        yield from (run[start : start + per_run] for start in range(0, len(run), per_run))


def _least_recently_verified(project: ProjectContext) -> list[str]:
    """Each rerun adds to its partition's ledger, which sends that partition to the back of the queue.

    A damaged ledger would stay at the front for ever. The sensor shows those.
    """
    store, members = project.view(), project.graph().calendars.members
    ledgers = readable_ledgers(project.config, store)
    keys = [key for key, ledger in ledgers.items() if ledger and members[calendar_of(key)] & set(ledger.latest())]
    if not keys:
        return []
    oldest = min(keys, key=lambda key: store.ledger(key).entries[-1].at)
    place = (keys := by_calendar(keys)[calendar_of(oldest)]).index(oldest)
    start = place - place % VERIFIED_PER_DAY
    return keys[start : start + VERIFIED_PER_DAY]
