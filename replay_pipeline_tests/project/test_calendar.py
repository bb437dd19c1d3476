from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
import time_machine

from replay_pipeline.errors import ProjectError, UsageError
from replay_pipeline.project.times import format_time, parse_time
from replay_pipeline_tests.support import statuses, tuples

NEW_YORK = "America/New_York"
LATER = datetime(2040, 1, 1, tzinfo=UTC)


def calendar(folder, **project):
    return folder.with_events(**{"end": None} | project).api.config.calendar


def cutoffs(folder, **project):
    return {each.key: format_time(each.cutoff) for each in calendar(folder, **project).between(None, None, LATER)}


@pytest.mark.parametrize(
    ("project", "key", "limit"),
    [
        ({}, "2026-01-10", "2026-01-11T00:00Z"),
        ({"timezone": "Europe/Oslo"}, "2026-01-10", "2026-01-10T23:00Z"),
        ({"cutoff_offset": "-90s"}, "2026-01-10", "2026-01-10T23:58:30Z"),
        ({"settle": "3h"}, "2026-01-10", "2026-01-11T00:00Z"),
        ({"cadence": "hourly"}, "2026-01-10-12:00", "2026-01-10T13:00Z"),
        ({"cadence": "* * * * *"}, "2026-01-10-12:03", "2026-01-10T12:04Z"),
        ({"cadence": "weekly"}, "2026-01-08", "2026-01-15T00:00Z"),
        ({"cadence": "monthly"}, "2028-02-01", "2028-03-01T00:00Z"),
        ({"cadence": "30 6 * * 1-5"}, "2026-01-09", "2026-01-12T06:30Z"),
        ({"cadence": "*/15 9-16 * * 1-5"}, "2026-01-09-16:45", "2026-01-12T09:00Z"),
        ({"timezone": NEW_YORK, "cutoff_offset": "6h"}, "2026-03-07", "2026-03-08T06:00-04:00"),
        ({"timezone": NEW_YORK, "cutoff_offset": "6h"}, "2026-10-31", "2026-11-01T06:00-05:00"),
        ({"timezone": NEW_YORK, "cutoff_offset": "150m"}, "2026-03-07", "2026-03-08T03:00-04:00"),
        ({"timezone": NEW_YORK, "cutoff_offset": "90m"}, "2026-10-31", "2026-11-01T01:30-04:00"),
        ({"timezone": NEW_YORK, "cutoff_offset": "6h", "cadence": "hourly"}, "2026-03-07-23:00", "2026-03-08T11:00Z"),
    ],
)
def test_a_cutoff_is_the_last_microsecond_of_its_window_plus_the_offset(folder, project, key, limit):
    cutoff = calendar(folder, **project).partition(key).cutoff
    assert cutoff == datetime.fromisoformat(limit) - timedelta(microseconds=1)


@pytest.mark.slow
@pytest.mark.parametrize(("day", "hours"), [("2025-11-02", 25), ("2025-03-09", 23)])
def test_long_and_short_days_have_a_partition_for_each_hour(folder, day, hours):
    folder.with_events("a,1,2025-01-01,1", cadence="hourly", timezone=NEW_YORK, start=day, end=day)
    outcomes = folder.backfill(select="events")
    assert statuses(outcomes) == ["published"] * hours
    assert {later.cutoff - earlier.cutoff for earlier, later in pairwise(outcomes)} == {timedelta(hours=1)}
    assert ("2025-11-02-01:00-0500" in [each.partition for each in outcomes]) == (hours == 25)
    assert statuses(folder.api.verify()) == ["match"] * hours


@pytest.mark.parametrize("cadence", ["daily", "hourly", "*/30 * * * *", "0 */2 * * *", "30 2 * * *", "0 0,12 * * *"])
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        (NEW_YORK, "2025-03-09"),
        (NEW_YORK, "2025-11-02"),
        ("America/Santiago", "2025-09-07"),  # no midnight
        ("America/Santiago", "2025-04-05"),  # 23:00 twice
        ("America/Havana", "2025-11-02"),  # midnight twice
        ("Australia/Lord_Howe", "2025-04-06"),  # by half an hour
        ("Australia/Lord_Howe", "2025-10-05"),
        ("Pacific/Apia", "2011-12-30"),  # a whole day is skipped
    ],
)
def test_windows_tile_time_where_clocks_change(folder, cadence, zone, day):
    start, end = (str(date.fromisoformat(day) + timedelta(days=days)) for days in (-2, 2))
    if (cadence, zone) == ("0 0,12 * * *", "America/Havana"):
        with pytest.raises(ProjectError, match="happens twice"):
            calendar(folder, cadence=cadence, timezone=zone, start=start, end=end)
        return
    dates = calendar(folder, cadence=cadence, timezone=zone, start=start, end=end)
    partitions = dates.between(None, None, LATER)
    assert (dates.first, dates.last) == (partitions[0], partitions[-1])
    for earlier, later in pairwise(partitions):
        assert earlier.start < earlier.end == later.start == earlier.cutoff + timedelta(microseconds=1)
        assert dates.partition(later.key) == later
        assert dates.before(later) == earlier
        if cadence == "daily":
            assert earlier.cutoff == parse_time(earlier.key, ZoneInfo(zone))


def test_end_is_inclusive_and_weeks_begin_on_the_weekday_of_start(folder):
    assert list(cutoffs(folder, cadence="weekly", start="2026-01-07", end="2026-01-21")) == [
        "2026-01-07",
        "2026-01-14",
        "2026-01-21",
    ]


def test_the_year_9999_may_stand_for_no_end(folder):
    dates = calendar(folder, end="9999-12-31")
    assert len(dates.between(None, None, datetime(2026, 1, 4, tzinfo=UTC))) == 3
    with pytest.raises(UsageError, match="first partition is 2026-01-01"):
        dates.partition("2025-01-01")


def test_a_row_of_saturday_is_in_fridays_last_partition(folder):
    folder.with_events("a,1,2026-01-03T10:00,5", cadence="*/15 9-16 * * 1-5")
    folder.backfill("2026-01-02-16:30", "2026-01-02-16:45", "events")
    assert [len(folder.api.show("events", f"2026-01-02-16:{minute}")) for minute in (30, 45)] == [0, 1]


def test_a_partition_waits_for_settle_and_its_cutoff_does_not_move(folder):
    folder.with_events("a,1,2026-01-01T23:00,5", "b,1,2026-01-02T01:00,7", settle="2h")
    with time_machine.travel(datetime(2026, 1, 2, 1, 59, 59, 999999, tzinfo=UTC), tick=False):
        assert folder.backfill() == []
        assert statuses(folder.backfill("2026-01-01", "2026-01-01")) == ["skipped", "skipped"]
    with time_machine.travel(datetime(2026, 1, 2, 2, tzinfo=UTC), tick=False):
        assert statuses(folder.backfill()) == ["published", "published"]
    assert tuples(folder.api.show("totals", "2026-01-01")) == [(1, 5)]


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [
        ("yesterday", None, "not a date"),
        (None, "2026-02-30", "not a date"),
        ("2026-01-04", "2026-01-02", "No partition begins from 2026-01-04 to 2026-01-02"),
        ("2026-02-01", None, "the last 2026-01-05"),
        (None, "0001-01-01", "The first partition is 2026-01-01"),
        ("9999-12-31", None, "The first partition is 2026-01-01"),
    ],
)
def test_a_range_that_holds_no_partition_is_refused(folder, first, last, message):
    with pytest.raises(UsageError, match=message):
        folder.with_events().api.backfill(first, last)
    with pytest.raises(UsageError, match=message):
        folder.api.verify(first, last)


def test_a_key_inside_a_window_points_to_that_partition(folder):
    with pytest.raises(UsageError, match="Did you mean '2026-01-08'"):
        calendar(folder, cadence="weekly").partition("2026-01-10")
    with pytest.raises(UsageError, match="Did you mean '2026-01-10-12:00'"):
        calendar(folder, cadence="hourly").partition("2026-01-10-12:03")


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"cadence": "hourly"}, {"timezone": "Asia/Tokyo"}, {"cutoff_offset": "1h"}])
def test_the_calendar_is_fixed_once_anything_is_published(folder, change):
    own_zone = 'timezone = "UTC"'
    folder.with_events("a,1,2026-01-01,5", source=own_zone).api.ingest()
    folder.with_events(source=own_zone, **change).api.check()
    folder.with_events(source=own_zone).backfill("2026-01-01", "2026-01-01")
    with pytest.raises(ProjectError, match=f"(?s)line 5: project: {next(iter(change))}.*Put it back"):
        folder.with_events(source=own_zone, **change).backfill()
    assert statuses(folder.with_events(source=own_zone, settle="1h", end="2026-01-02").backfill(), "totals") == [
        "match",
        "published",
    ]


@pytest.mark.parametrize(
    ("value", "instant"),
    [
        ("2026-01-10", "2026-01-11T04:59:59.999999Z"),
        (date(2026, 1, 10), "2026-01-11T04:59:59.999999Z"),
        ("2026-01-10 12:03", "2026-01-10T17:03:00Z"),
        ("2026-01-10-12:03", "2026-01-10T17:03:00Z"),
        ("2026-01-10t12:03z", "2026-01-10T12:03:00Z"),
        ("2025-11-02-01:00-0500", "2025-11-02T06:00:00Z"),
        (datetime(2026, 7, 1), "2026-07-01T04:00:00Z"),
    ],
)
def test_times_that_users_type(value, instant):
    assert format_time(parse_time(value, ZoneInfo(NEW_YORK))) == instant


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("2026-01-01T25:00", "not a valid time"),
        ("01/02/2026", "Write a date"),
        ("", "Write a date"),
        (1767225600, "Write a date"),
        ("2026-03-08T02:30", "(?s)the clocks skip it.*offset"),
        ("2026-11-01T01:30", "(?s)the clocks repeat it.*offset"),
    ],
)
def test_an_invalid_time_is_an_error(value, message):
    with pytest.raises(UsageError, match=message):
        parse_time(value, ZoneInfo(NEW_YORK))
