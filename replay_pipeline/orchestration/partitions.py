"""A calendar in Dagster's terms."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache
from itertools import chain, islice

import dagster as dg

from replay_pipeline.errors import UsageError
from replay_pipeline.orchestration import dagster_tags
from replay_pipeline.project.calendar import Calendar, Partition
from replay_pipeline.project.dagster_cadence import dagster_cron, require_dagster_keys, time_windows
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import MICROSECOND

PARTITIONS_PER_RUN = 500
BEFORE_CUTOFF = timedelta(minutes=5)  # enough for a run to start, and to read a table
_SAMPLE = 800  # over two years of days, so that every kind of clock change is in it


@lru_cache(16)
def partitions_definition(calendar: Calendar) -> dg.TimeWindowPartitionsDefinition:
    """Raises ProjectError if Dagster's partition keys would differ from the calendar's."""
    require_dagster_keys(calendar)
    return time_windows(calendar, calendar.first, calendar.last, _closed_early(calendar))


def closing_cron(calendar: Calendar) -> str:
    """A cron expression that ticks within a minute after each partition closes. It may tick at other times too."""
    if not calendar.offset and not calendar.settle:
        return dagster_cron(calendar.cron)
    round_up = timedelta(minutes=1) - MICROSECOND
    closings = [(calendar.closes_at(each) + round_up).astimezone(calendar.zone) for each in _sample(calendar)]
    minutes = ",".join(map(str, sorted({closing.minute for closing in closings})))
    hours = ",".join(map(str, sorted({closing.hour for closing in closings})))
    return f"{minutes} {'*' if '%H' in calendar.key_format else hours} * * *"


def polling_crons(config: Config, every: timedelta) -> list[str]:
    """Cron expressions that tick that often, counted from each midnight, and a few minutes before each cutoff."""
    ticks = {divmod(minute, 60) for minute in range(0, 24 * 60, every // timedelta(minutes=1))}
    for partition in chain(*map(_sample, config.calendars.values())):
        before = (partition.cutoff + MICROSECOND - BEFORE_CUTOFF).astimezone(config.calendar.zone)
        ticks.add((before.hour, before.minute))
    hours: dict[int, list[int]] = {}
    for hour, minute in sorted(ticks):
        hours.setdefault(minute, []).append(hour)
    minutes: dict[str, list[int]] = {}
    for minute, own in sorted(hours.items()):
        minutes.setdefault("*" if len(own) == 24 else ",".join(map(str, own)), []).append(minute)
    return [f"{','.join(map(str, own))} {hour} * * *" for hour, own in minutes.items()]


def no_partition_error() -> UsageError:
    return UsageError("The run names no partition.", "Choose a partition or a range of them, and launch it again.")


def range_tags(partitions: Sequence[Partition]) -> dict[str, str]:
    """The tags that make one run cover these consecutive partitions."""
    return {dagster_tags.RANGE_START: partitions[0].label, dagster_tags.RANGE_END: partitions[-1].label}


def _closed_early(calendar: Calendar) -> int:
    """How many partitions a negative cutoff offset closes before their windows end, when Dagster would offer them."""
    if not isinstance(calendar.offset, timedelta) or calendar.offset >= timedelta():
        return 0
    sample = _sample(calendar)
    closings = [calendar.closes_at(partition) for partition in sample]
    return max(0, *(bisect_left(closings, partition.end) - place for place, partition in enumerate(sample)))


def _sample(calendar: Calendar) -> list[Partition]:
    return list(islice(calendar.following(calendar.first), _SAMPLE))
