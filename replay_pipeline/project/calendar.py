"""Partition keys, their windows and their cutoffs. These depend on the project file alone."""

import re
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice, pairwise, takewhile
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from replay_pipeline.errors import UsageError
from replay_pipeline.project.business_days import SET_HOLIDAYS, BusinessDays, BusinessOffset
from replay_pipeline.project.keys import BASE, calendar_of, qualified, unqualified
from replay_pipeline.project.times import MICROSECOND, end_of_day, first_reaching, occurrences, start_of_day

if TYPE_CHECKING:  # a model's worker needs only `Partition`, and would wait for pydantic
    from replay_pipeline.project.settings import ProjectSettings

MAX_PARTITIONS = 100_000
BUSINESS_DAILY = "business_daily"
_SECOND, _LONGEST_DAY = timedelta(seconds=1), timedelta(hours=25)
# Partitions lie well inside the years that Python can hold. A later `end`, such as 9999-12-31, is no end.
_EARLIEST, _LATEST = datetime(1000, 1, 2, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Partition:
    """Except on the project's own calendar, its `key` begins with its calendar's name, as in close.2026-03-01."""

    key: str
    start: datetime
    end: datetime
    cutoff: datetime
    date: date

    @property
    def calendar(self) -> str:
        return calendar_of(self.key)

    @property
    def label(self) -> str:
        """Its key within its calendar."""
        return unqualified(self.key)


class Calendar:
    """One set of partitions. Raises ValueError for invalid settings, with a message that begins with the setting.

    It takes a key with or without its own name. Unless it `has_own_start`, it begins with its first whole window.
    """

    def __init__(self, project: "ProjectSettings", name: str = BASE, *, has_own_start: bool = True) -> None:
        self.name = name
        self.settings = project
        self.business_days = BusinessDays.of(project.holidays, project.workdays)
        self.is_business_daily = project.cadence == BUSINESS_DAILY
        if not self.business_days and (self.is_business_daily or isinstance(project.cutoff_offset, BusinessOffset)):
            setting = "cadence" if self.is_business_daily else "cutoff_offset"
            raise ValueError(f"{setting} counts business days, and no holidays are set. {SET_HOLIDAYS}")
        self.zone = ZoneInfo(project.timezone)
        self.offset = project.cutoff_offset
        self.settle = project.settle
        begin = self._span(project.start, "start")[0]
        if not _EARLIEST <= begin < _LATEST:
            raise ValueError(f"start {project.start!r} is outside the years 1000 to 8999. Write 2026-01-10, say.")
        day = begin.astimezone(self.zone)
        if project.cadence == "monthly" and has_own_start and day.day != 1:
            raise ValueError(
                f'start must be the first of a month for monthly partitions. Set start = "{day:%Y-%m}-01".'
            )
        self.cron = _cron(project.cadence, day)
        minute, hour = self.cron.split()[:2]
        self._time_of_day = time(int(hour), int(minute)) if minute.isdigit() and hour.isdigit() else None
        self.key_format = "%Y-%m-%d" if self._time_of_day is not None else "%Y-%m-%d-%H:%M"
        self._last_start = min(self._span(project.end, "end")[1], _LATEST) if project.end else _LATEST
        first = next(self._from(begin), None)
        if first is None:
            raise ValueError("end comes before the first partition begins. Move end later, or change cadence.")
        self.first = first
        if self.cron == project.cadence:
            self._refuse_repeated_ticks()

    def starting_at(self, key: str) -> "Calendar":
        """The same, from a partition that may lie outside its start and end."""
        other = copy(self)
        other._last_start = _LATEST
        other.first = next(other._from(self._span(key, "the key")[0]))
        return other

    def with_settings(self, **settings: object) -> "Calendar":
        return Calendar(self.settings.model_copy(update=settings), self.name, has_own_start=False)

    @property
    def last(self) -> Partition | None:
        """The last partition, where the project has an end."""
        return None if self._last_start == _LATEST else self._at_or_before(self._last_start)

    def partition(self, key: str) -> Partition:
        found = next(self._starting_in(key, key), None)
        if found and key in (found.key, found.label):
            return found
        begin, until = self._bounds(key, key)
        if not found and until and begin <= min(until, self._last_start):
            found = self._at_or_before(begin)
        hint = f"Did you mean {found.key!r}?" if found else self._extent()
        raise UsageError(f"{key!r} is not a partition of {self._shown}.", hint)

    def first_from(self, key: str) -> Partition:
        """The first partition that begins at a key or a date, or later."""
        found = next(self._starting_in(key, None), None)
        if found is None:
            raise UsageError(f"No partition begins at {key} or later.", self._extent())
        return found

    def among(self, keys: Iterable[str], first: str | None, last: str | None) -> list[Partition]:
        """Those of the keys that are partitions from `first` to `last`, in order."""
        begin = self.first_from(first).start if first else self.first.start
        until = self._bounds(None, last)[1]
        if until and until < begin:
            raise self._no_partition(first, last)
        own = (key for key in keys if calendar_of(key) == self.name)
        found = (next((each for each in self._starting_in(key, key) if each.key == key), None) for key in own)
        chosen = (each for each in found if each and begin <= each.start <= (until or each.start))
        return sorted(chosen, key=lambda partition: partition.start)

    def outside(self, keys: list[str]) -> list[str]:
        """Those of its sorted keys that are not partitions. They can lie only before `start` or after `end`."""

        def is_outside(key: str) -> bool:
            return not self.among([key], None, None)

        before = list(takewhile(is_outside, keys))
        return [*before, *reversed(list(takewhile(is_outside, reversed(keys[len(before) :]))))]

    def between(self, first: str | None, last: str | None, now: datetime) -> list[Partition]:
        """The partitions from one key to another, inclusive. Without `last`, up to the newest closed one."""
        found = self._starting_in(first, last)
        if last is None:
            found = takewhile(lambda partition: self.is_closed(partition, now), found)
        partitions = list(islice(found, MAX_PARTITIONS + 1))
        if len(partitions) > MAX_PARTITIONS:
            raise UsageError(
                f"The range holds over {MAX_PARTITIONS:,} partitions, the most that one command takes.",
                "Set end under [project], or narrow the range with --from and --to where the command has them.",
            )
        if not partitions and last:
            raise self._no_partition(first, last)
        if first:
            self.first_from(first)
        return partitions

    def following(self, partition: Partition) -> Iterator[Partition]:
        """This partition and all later ones."""
        return self._from(partition.start)

    def before(self, partition: Partition) -> Partition | None:
        return None if partition.start <= self.first.start else self._at_or_before(partition.start - _SECOND)

    def containing(self, moment: datetime) -> Partition:
        """The partition whose window holds an instant, or else the nearest."""
        return self.first if moment <= self.first.start else self._at_or_before(min(moment, self._last_start))

    def last_inside(self, window: Partition) -> Partition | None:
        """The last partition that lies within another's window.

        One day of a longer window counts even if it ends later, as in another zone, or as a Friday with its weekend.
        """
        found = self.last_begun(window)
        if found and found.end > window.end and not self.length(found) <= _LONGEST_DAY < window.end - window.start:
            found = self.before(found)
        return found if found and window.start <= found.start else None

    def last_begun(self, window: Partition) -> Partition | None:
        found = self.containing(window.end - _SECOND)
        return found if window.start <= found.start < window.end else None

    def length(self, partition: Partition) -> timedelta:
        """A business day's is a day."""
        return timedelta(days=1) if self.is_business_daily else partition.end - partition.start

    def closes_at(self, partition: Partition) -> datetime:
        return partition.cutoff + MICROSECOND + self.settle

    def is_closed(self, partition: Partition, now: datetime) -> bool:
        return now >= self.closes_at(partition)

    @property
    def _shown(self) -> str:
        return "this project" if self.name == BASE else f"the calendar {self.name}"

    def _no_partition(self, first: str | None, last: str | None) -> UsageError:
        return UsageError(f"No partition begins from {first or 'the start'} to {last}.", self._extent())

    def _extent(self) -> str:
        return f"The first partition is {self.first.key}" + (f" and the last {self.last.key}." if self.last else ".")

    def _starting_in(self, first: str | None, last: str | None) -> Iterator[Partition]:
        begin, until = self._bounds(first, last)
        return takewhile(lambda partition: until is None or partition.start <= until, self._from(begin))

    def _bounds(self, first: str | None, last: str | None) -> tuple[datetime, datetime | None]:
        try:
            begin = max(self._span(first, "the key")[0], self.first.start) if first else self.first.start
            return begin, self._span(last, "the key")[1] if last else None
        except ValueError as error:
            raise UsageError(str(error), self._extent()) from None

    def _span(self, key: str, what: str) -> tuple[datetime, datetime]:
        """The first and last instant that a key stands for: a whole day, or one minute's start."""
        key = key.removeprefix(f"{self.name}.")
        try:
            if len(key) <= 10:
                day = date.fromisoformat(key)
                return start_of_day(day, self.zone), end_of_day(day, self.zone)
            wall = datetime.fromisoformat(re.sub(r"^(.{10})-", r"\1T", key))
            moment = wall.astimezone(UTC) if wall.tzinfo else first_reaching(wall, self.zone)
        except (ValueError, OverflowError):
            raise ValueError(f"{what} {key!r} is not a date. Write 2026-01-10, or 2026-01-10-12:03.") from None
        return moment, moment

    def _from(self, begin: datetime) -> Iterator[Partition]:
        if begin > self._last_start:
            return
        for start, end in pairwise(self._ticks(begin)):
            if start > self._last_start:
                return
            yield self._partition(start, end)

    def _ticks(self, begin: datetime) -> Iterator[datetime]:
        since, day_before = ((begin - _SECOND - timedelta(days=back)).astimezone(self.zone) for back in (0, 1))
        days = self.business_days if self.is_business_daily else None
        # After clocks change by half an hour, which ticks cron finds depends on where it sets out from.
        for local in CronSim(self.cron, since if since.minute == day_before.minute else day_before):
            tick = local.astimezone(UTC)
            # Where a zone skips a whole day, cron moves that day's tick into the next, which has its own.
            is_own = self._time_of_day is None or tick == self._on(local.date())
            if tick >= begin and is_own and (days is None or days.has(local.date())):
                yield tick

    def _on(self, day: date, offset: timedelta = timedelta()) -> datetime:
        """The day's one tick, moved by wall-clock time."""
        assert self._time_of_day is not None
        return first_reaching(datetime.combine(day, self._time_of_day) + offset, self.zone)

    def _at_or_before(self, moment: datetime) -> Partition:
        """Around a clock change, cron gives different ticks backwards than forwards. So step back, then go forwards."""
        for tick in CronSim(self.cron, (moment + _SECOND).astimezone(self.zone), reverse=True):
            if found := list(takewhile(lambda each: each.start <= moment, self._from(tick.astimezone(UTC)))):
                return found[-1]
        return self.first

    def _partition(self, start: datetime, end: datetime) -> Partition:
        local = start.astimezone(self.zone)
        if self._time_of_day is None:
            key = local.strftime(self.key_format + ("%z" if local.fold else ""))
        else:
            key = local.date().isoformat()
        return Partition(qualified(self.name, key), start, end, self._cutoff(end), local.date())

    def _cutoff(self, end: datetime) -> datetime:
        if isinstance(self.offset, BusinessOffset):
            assert self.business_days
            last_day = (end - MICROSECOND).astimezone(self.zone).date()
            return end_of_day(self.business_days.after(last_day, self.offset.days), self.zone)
        if self._time_of_day is None:
            return end + self.offset - MICROSECOND
        return self._on(end.astimezone(self.zone).date(), self.offset) - MICROSECOND

    def _refuse_repeated_ticks(self) -> None:
        """Schedulers disagree on whether a fixed time inside a repeated hour is one tick or two."""
        minute, hour = self.cron.split()[:2]
        if minute.startswith("*") or hour.startswith("*"):
            return
        for offset in range(3 * 366):
            day = self.first.date + timedelta(days=offset)
            if end_of_day(day, self.zone) - start_of_day(day, self.zone) < timedelta(days=1):
                continue
            for tick in CronSim(self.cron, datetime.combine(day, time()) - _SECOND):
                if tick.date() != day:
                    break
                if len(occurrences(tick, self.zone)) == 2:
                    raise ValueError(
                        f"cadence {self.cron!r} ticks at {tick:%H:%M}, which happens twice on {day} in "
                        f'{self.zone.key}. Choose another time of day, or timezone = "UTC".'
                    )


def _cron(cadence: str, start: datetime) -> str:
    named = {
        "hourly": "0 * * * *",
        "daily": "0 0 * * *",
        BUSINESS_DAILY: "0 0 * * *",
        "weekly": f"0 0 * * {start.isoweekday() % 7}",
        "monthly": "0 0 1 * *",
    }
    cron = named.get(cadence, cadence)
    try:
        if len(cron.split()) == 5:
            CronSim(cron, start)
            return cron
    except CronSimError:
        pass
    raise ValueError(
        f"cadence {cadence!r} is not known. Write {', '.join(named)}, or a cron expression of five fields."
    )
