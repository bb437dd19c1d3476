"""The project's calendar in Dagster's terms."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import timedelta
from itertools import islice

import dagster as dg

from replay_pipeline.orchestration.internals import ASSET_PARTITION_RANGE_END_TAG, ASSET_PARTITION_RANGE_START_TAG
from replay_pipeline.project.calendar import Calendar, Partition
from replay_pipeline.project.dagster_cadence import dagster_cron, require_dagster_keys, time_windows
from replay_pipeline.project.times import MICROSECOND

PER_RUN = 500
_SAMPLE = 800  # over two years of days, so that every kind of clock change is in it


def partitions_definition(calendar: Calendar) -> dg.TimeWindowPartitionsDefinition:
    """Raises ProjectError where Dagster would not have the calendar's keys."""
    require_dagster_keys(calendar)
    return time_windows(calendar, calendar.first, calendar.last, _closed_early(calendar))


def closing_cron(calendar: Calendar) -> str:
    """A schedule that ticks in the first minute in which a partition is closed, and perhaps at other times too."""
    if not calendar.offset and not calendar.settle:
        return dagster_cron(calendar.cron)
    round_up = timedelta(minutes=1) - MICROSECOND
    closings = [(calendar.closes_at(each) + round_up).astimezone(calendar.zone) for each in _sample(calendar)]
    minutes = ",".join(map(str, sorted({closing.minute for closing in closings})))
    hours = ",".join(map(str, sorted({closing.hour for closing in closings})))
    return f"{minutes} {'*' if '%H' in calendar.key_format else hours} * * *"


def range_tags(partitions: Sequence[Partition]) -> dict[str, str]:
    """What makes one run cover these consecutive partitions."""
    return {ASSET_PARTITION_RANGE_START_TAG: partitions[0].key, ASSET_PARTITION_RANGE_END_TAG: partitions[-1].key}


def _closed_early(calendar: Calendar) -> int:
    """Dagster offers a partition when its window ends. This many may be closed before that, by a negative offset."""
    if calendar.offset >= timedelta():
        return 0
    sample = _sample(calendar)
    closings = [calendar.closes_at(partition) for partition in sample]
    return max(0, *(bisect_left(closings, partition.end) - place for place, partition in enumerate(sample)))


def _sample(calendar: Calendar) -> list[Partition]:
    return list(islice(calendar.following(calendar.first), _SAMPLE))
