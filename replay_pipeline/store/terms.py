"""The record of the settings that partitions were published under."""

from datetime import date
from typing import Self

from replay_pipeline.project.calendar import BUSINESS_DAILY, Calendar
from replay_pipeline.project.settings import format_offset
from replay_pipeline.store.log import Entry, Record


class Holidays(Record):
    """`library` is the version of `holidays`, where places are listed."""

    listed: list[str]
    workdays: list[date]
    library: str | None = None


class Terms(Record):
    """A calendar's. It has `holidays` if its partitions depend on them."""

    cadence: str
    timezone: str
    cutoff_offset: str
    holidays: Holidays | None = None

    @classmethod
    def of(cls, calendar: Calendar) -> Self:
        days, offset, holidays = calendar.business_days, format_offset(calendar.offset), None
        if days and (calendar.is_business_daily or offset.endswith("bd")):
            listed = [*days.places, *sorted(map(str, days.days_off))]
            holidays = Holidays(listed=listed, workdays=sorted(days.workdays), library=days.library)
        cadence = BUSINESS_DAILY if calendar.is_business_daily else calendar.cron
        return cls(cadence=cadence, timezone=calendar.zone.key, cutoff_offset=offset, holidays=holidays)


class LockedSettings(Terms, Entry):
    """Its own terms are those of the project's calendar. `calendars` has the others that have published."""

    project: str
    tenants: list[str] | None = None
    calendars: dict[str, Terms] | None = None
