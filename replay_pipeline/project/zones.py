"""One set of zone rules: those of the `tzdata` package, whatever files the host has."""

import os
import sys
import zoneinfo
from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import tzdata  # type: ignore[import-untyped]

_DAY, _SECOND = timedelta(days=1), timedelta(seconds=1)


def use_packaged_rules() -> None:
    """For this whole process and its children, since pandas and Dagster look zones up by themselves."""
    # By its path, since a child may be another Python, which lacks the package.
    os.environ["PYTHONTZPATH"] = os.path.join(os.path.dirname(tzdata.__file__), "zoneinfo")
    if zoneinfo.TZPATH:
        zoneinfo.reset_tzpath([])
        ZoneInfo.clear_cache()
        # pandas reads a zone's clock changes with ZoneInfo's twin in pure Python, and keeps them by the zone's name.
        getattr(sys.modules.get("zoneinfo._zoneinfo"), "ZoneInfo", ZoneInfo).clear_cache()
        getattr(sys.modules.get("pandas._libs.tslibs.timezones"), "dst_cache", {}).clear()


def offset_at(moment: datetime, zone: ZoneInfo) -> timedelta:
    return moment.astimezone(zone).utcoffset() or timedelta()


def clock_changes(zone: ZoneInfo, since: datetime, until: datetime) -> Iterator[datetime]:
    """The first instant of each new offset. `since` is in whole seconds."""
    offset = offset_at(since, zone)
    while since < until:
        if (later := offset_at(since + _DAY, zone)) != offset:
            yield _change_on(since, zone)
        since, offset = since + _DAY, later


def _change_on(day: datetime, zone: ZoneInfo) -> datetime:
    before = offset_at(day, zone)
    return day + _SECOND * bisect_left(range(86401), True, key=lambda n: offset_at(day + n * _SECOND, zone) != before)
