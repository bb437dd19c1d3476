"""Whether Dagster makes the same partitions of a cadence as the calendar does.

They parse cron with different libraries, which disagree on some expressions and clock changes. So this compares them.
"""

import re
import warnings
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from itertools import islice, takewhile
from typing import TYPE_CHECKING, NamedTuple

from cronsim import CronSim

from replay_pipeline import clock
from replay_pipeline.errors import ProjectError
from replay_pipeline.project.calendar import Calendar, Partition
from replay_pipeline.project.keys import table_of
from replay_pipeline.project.loading import PROJECT_FILE
from replay_pipeline.project.settings import ProjectSettings
from replay_pipeline.project.times import start_of_day
from replay_pipeline.project.zones import clock_changes, offset_at

if TYPE_CHECKING:
    import dagster as dg

_HOUR, _DAY, _SECOND = timedelta(hours=1), timedelta(days=1), timedelta(seconds=1)
# Weekdays and dates meet in every way within 28 years.
_CYCLE, _LATEST_RULES = timedelta(days=28 * 366), datetime(2030, 1, 1, tzinfo=UTC)
_NAMED = re.compile(r"0 (\* \* \* \*|0 \* \* [*0-6]|0 1 \* \*)")


class Disagreement(NamedTuple):
    problem: str
    remedy: str


def dagster_cron(cron: str) -> str:
    """
    >>> dagster_cron("0 0 * * 5L")
    '0 0 * * L5'
    """
    *fields, weekdays = cron.split()
    return " ".join([*fields, re.sub(r"(?i)(\d)L", r"L\1", weekdays)])


def time_windows(
    calendar: Calendar, first: Partition, last: Partition | None, end_offset: int = 0
) -> "dg.TimeWindowPartitionsDefinition":
    import dagster as dg

    return dg.TimeWindowPartitionsDefinition(
        start=first.start.astimezone(calendar.zone),
        end=last.end.astimezone(calendar.zone) if last else None,
        cron_schedule=dagster_cron(calendar.cron),
        fmt=calendar.key_format,
        timezone=calendar.zone.key,
        end_offset=end_offset,
        exclusions=_days_off(calendar, first, last) or None,
    )


def _days_off(calendar: Calendar, first: Partition, last: Partition | None) -> list[datetime]:
    """Dagster needs them listed, so they reach two years ahead of each time that it loads the project."""
    if not (calendar.is_business_daily and calendar.business_days):
        return []
    until = last.end.date() if last else date(max(clock.now().year, first.date.year) + 3, 1, 1)
    days = (first.date + number * _DAY for number in range((until - first.date).days + 1))
    return [
        start_of_day(day, calendar.zone).astimezone(calendar.zone)
        for day in days
        if not calendar.business_days.has(day)
    ]


def require_dagster_keys(calendar: Calendar) -> None:
    if found := dagster_disagreement(calendar):
        raise ProjectError(
            f"{PROJECT_FILE}: {'.'.join(table_of(calendar.name))}.cadence: {found.problem}",
            f"{found.remedy} Or keep the cadence, and run without Dagster: `replay backfill --direct`.",
        )


@lru_cache(8)
def dagster_disagreement(calendar: Calendar) -> Disagreement | None:
    """None if Dagster would have the same keys and windows as the calendar."""
    if calendar.is_business_daily:  # its keys are some of those of all days
        return dagster_disagreement(calendar.with_settings(cadence="daily"))
    changes, named = list(_kinds_of_change(calendar)), _NAMED.fullmatch(calendar.cron)
    if named and all(_is_usual(calendar, change) for change in changes):
        return None  # the common case, which saves the second that importing Dagster takes
    if not named and not all(_agree(each, partitions) for each, partitions in _samples(calendar)):
        return Disagreement(
            f"Dagster reads {calendar.cron!r} in another way, and would have other partitions.",
            "Write it with plain numbers, lists and ranges, and set the day of the month or the weekday, not both.",
        )
    for change in changes:
        if not _agree(calendar, _around(calendar, change)):
            return Disagreement(
                f"Dagster would have other partitions for {calendar.cron!r} when the clocks change in "
                f"{calendar.zone.key}, as on {change.astimezone(calendar.zone):%Y-%m-%d}.",
                'Choose times of day that the change does not touch, or timezone = "UTC".',
            )
    return None


def _samples(calendar: Calendar) -> Iterator[tuple[Calendar, list[Partition]]]:
    """Partitions to compare: the first ten, then a full cycle of the cron's minutes, of its hours and of its days."""
    yield calendar, list(islice(calendar.following(calendar.first), 10))
    minute, hour, *days = calendar.cron.split()
    until = calendar.first.start + _CYCLE
    for cron, count in {f"{minute} * * * *": 61, f"0 {hour} * * *": 25, f"0 0 {' '.join(days)}": 400}.items():
        part = Calendar(ProjectSettings(name="part", start=(calendar.first.date - _DAY).isoformat(), cadence=cron))
        if not _NAMED.fullmatch(cron):
            yield part, list(takewhile(lambda each: each.start < until, islice(part.following(part.first), count)))


def _kinds_of_change(calendar: Calendar) -> Iterator[datetime]:
    """One clock change of each kind. Kinds differ in time of day, offsets, and which nearby days have ticks."""
    last, start, seen = calendar.last, calendar.first.start, set()
    until = max(start, _LATEST_RULES) + _CYCLE
    for change in clock_changes(calendar.zone, start - _DAY, min(until, last.end + _DAY) if last else until):
        eve = datetime.combine(change.astimezone(calendar.zone).date() - _DAY, time())
        days = islice(CronSim(" ".join(["0", "0", *calendar.cron.split()[2:]]), eve - _SECOND), 3)
        offsets = offset_at(change - _SECOND, calendar.zone), offset_at(change, calendar.zone)
        kind = change.time(), offsets, tuple(day - eve for day in days if day - eve < 3 * _DAY)
        if kind not in seen:
            yield change
        if start + _DAY < change:  # otherwise only a part of it is in the calendar
            seen.add(kind)


def _is_usual(calendar: Calendar, change: datetime) -> bool:
    """Whether the clocks move by one hour, on the hour, between 01:00 and 04:00."""
    offsets = sorted(offset_at(moment, calendar.zone) for moment in (change - _SECOND, change))
    begins = (change + offsets[0]).time()
    return offsets[1] - offsets[0] == _HOUR and not offsets[0] % _HOUR and begins in (time(1), time(2), time(3))


def _around(calendar: Calendar, change: datetime) -> list[Partition]:
    """The partitions within two hours of an instant, and two more on each side."""
    first = calendar.containing(change - 2 * _HOUR)
    for _ in range(2):
        first = calendar.before(first) or first
    near = list(takewhile(lambda each: each.start <= change + 2 * _HOUR, calendar.following(first)))
    return list(islice(calendar.following(first), len(near) + 2))


def _agree(calendar: Calendar, partitions: list[Partition]) -> bool:
    if not partitions:
        return True
    now, keys = partitions[-1].end + _DAY, [partition.label for partition in partitions]
    try:
        with warnings.catch_warnings(action="ignore"):
            theirs = time_windows(calendar, partitions[0], partitions[-1])
        if theirs.get_partition_keys(now) != keys:
            return False
        # Looking up a key is slow. Of many, take a few, and those at which the offset changes.
        kinds = [(offset_at(each.start, calendar.zone), offset_at(each.end, calendar.zone)) for each in partitions]
        edges = [each for each, (begins, ends) in zip(partitions, kinds, strict=True) if begins != ends][:4]
        for partition in {*partitions[:: len(partitions) // 12 + 1], *edges}:
            window = theirs.time_window_for_partition_key(partition.label)
            before = theirs.get_prev_partition_window(window.start, respect_bounds=False)
            if (window.start.astimezone(UTC), window.end.astimezone(UTC)) != (partition.start, partition.end):
                return False
            if (ours := calendar.before(partition)) and (not before or before.start.astimezone(UTC) != ours.start):
                return False
    except ImportError:
        raise
    except Exception:  # Dagster refuses a cron expression, and fails its own checks, with errors of many types
        return False
    return True
