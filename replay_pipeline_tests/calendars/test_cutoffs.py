"""Cutoffs and what each partition reads, against a walk through the hours that asks `holidays` about each day."""

import os
import random
from datetime import UTC, date, datetime, timedelta
from itertools import count, islice, pairwise
from zoneinfo import ZoneInfo

import holidays
import numpy as np
import pytest

from replay_pipeline.errors import ProjectError
from replay_pipeline.project import business_days
from replay_pipeline.sql.macros.business_days import definitions
from replay_pipeline_tests.runs.helpers import edit
from replay_pipeline_tests.support import statuses, tuples

HOUR, DAY, TICK = timedelta(hours=1), timedelta(days=1), timedelta(microseconds=1)
PLACES = {"US": holidays.US(), "NYSE": holidays.NYSE(), "DE-BY": holidays.DE(subdiv="BY"), "EG": holidays.EG()}
# Each lies a week or so before clock changes and holidays.
STARTS = [date(2025, 10, 22), date(2026, 3, 25), date(2026, 3, 4), date(2025, 12, 20)]
BEGINS = {
    "hourly": lambda wall, start, place: True,
    "daily": lambda wall, start, place: wall.hour == 0,
    "business_daily": lambda wall, start, place: wall.hour == 0 and place.is_working_day(wall.date()),
    "weekly": lambda wall, start, place: wall.hour == 0 and wall.weekday() == start.weekday(),
    "monthly": lambda wall, start, place: wall.hour == 0 and wall.day == 1,
}


def walked(start, end, cadence, timezone, cutoff_offset, holidays):
    """The start and the cutoff of each partition."""
    zone, place = ZoneInfo(timezone), PLACES[holidays]
    first = datetime(*start.timetuple()[:3], tzinfo=zone).astimezone(UTC)
    ticks = (at for at in (first + n * HOUR for n in count()) if BEGINS[cadence](at.astimezone(zone), start, place))
    for begin, until in pairwise(ticks):
        if begin.astimezone(zone).date() > end:
            return
        if cutoff_offset.endswith("bd"):
            days = ((until - TICK).astimezone(zone).date() + n * DAY for n in count(1))
            last = next(islice(filter(place.is_working_day, days), int(cutoff_offset[:-2]) - 1, None))
            limit = datetime(*(last + DAY).timetuple()[:3], tzinfo=zone)
        else:
            limit = (until if cadence == "hourly" else until.astimezone(zone)) + int(cutoff_offset[:-1]) * DAY
        yield begin, limit.astimezone(UTC) - TICK


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:seen reads")
@pytest.mark.parametrize("seed", range(6 * int(os.environ.get("REPLAY_TEST_SEEDS", "1"))))
def test_a_partition_reads_all_of_another_calendar_up_to_its_cutoff_and_nothing_later(folder, seed):
    pick = random.Random(seed)
    end = (start := pick.choice(STARTS)) + (3 if seed % 6 == 5 else 14) * DAY
    cadences = [("daily", "business_daily"), ("business_daily", "monthly"), ("daily", "weekly"), ("daily", "daily")]
    cadences += [("weekly", "daily"), ("hourly", "daily")]
    read, reader = (
        {
            "cadence": cadence,
            "timezone": pick.choice(["America/New_York", "Europe/Berlin", "UTC"]),
            "cutoff_offset": pick.choice(["0d", "2d", "1bd", "3bd"]),
            "holidays": pick.choice(list(PLACES)),
        }
        for cadence in cadences[seed % 6]
    )
    first = datetime(*start.timetuple()[:3], tzinfo=UTC)
    arrivals = [first + n * 7 * HOUR for n in range(200)]
    tables = "[calendars.other]\n" + "".join(f'{name} = "{each}"\n' for name, each in reader.items())
    tables += '[models.seen]\ncalendars = ["other"]\npartial = ["base.totals"]'
    rows = (f"e{n},1,{at.isoformat()},1" for n, at in enumerate(arrivals))
    folder.with_events(*rows, tables=tables, start=str(start), end=str(end), **read)
    folder.write("models/totals.sql", "SELECT count(*) AS n, $as_of AS cutoff, $window_start AS start FROM events")
    folder.write("models/seen.sql", "SELECT start, _window_start AS labelled, cutoff, n FROM base.totals")
    assert set(statuses(folder.backfill(calendar="other"))) == {"published"}
    found = folder.api.query("SELECT * EXCLUDE (_version) FROM other.seen", published=True)
    calendar = folder.api.config.calendars["other"]
    own = calendar.between(None, None, datetime.max.replace(tzinfo=UTC))
    assert [(each.start, each.cutoff) for each in own] == list(walked(start, end, **reader))
    expected = [
        (begin, begin, cutoff, sum(at <= cutoff for at in arrivals), each.label)
        for each in own
        for begin, cutoff in walked(start, end, **read)
        if cutoff <= each.cutoff
    ]
    in_utc = ((*(at.astimezone(UTC) for at in row[:3]), *row[3:]) for row in tuples(found))
    assert sorted(in_utc) == sorted(expected)
    assert set(statuses(folder.api.verify(plain=True))) == {"match"}


@pytest.mark.parametrize("place", ["US", "EG", None])
def test_sql_counts_business_days_as_numpy_does(folder, place):
    listed = [f"2026-01-{day:02}" for day in range(5, 25)]
    off = list(holidays.country_holidays(place, years=range(2024, 2029))) if place else listed
    numpy = np.busdaycalendar("Sun Mon Tue Wed Thu" if place == "EG" else "1111100", off)
    folder.with_events("a,1,2026-01-01,1", holidays=place or listed).api.ingest()
    sql = """
        SELECT day::DATE AS day, n, is_business_day(day), add_business_days(day, n)
        FROM range(DATE '2025-12-01', DATE '2026-07-10', INTERVAL 1 DAY) AS _(day),
            unnest([-40, -1, 1, 3, 260]) AS __(n)
    """
    for day, n, is_business, moved in tuples(folder.api.query(sql, at="2026-01-01")):
        assert is_business == np.is_busday(day, busdaycal=numpy)
        assert moved == np.busday_offset(day, n, "backward" if n > 0 else "forward", busdaycal=numpy)
    edges = "SELECT add_business_days(DATE '2026-01-03', 0), add_business_days(max(NULL), (SELECT 1)), "
    edges += "is_business_day(NULL)"
    assert tuples(folder.api.query(edges, at="2026-01-01")) == [(date(2026, 1, 3), None, None)]


def test_partitions_that_share_a_cutoff_keep_their_own_rows_and_a_decision_falls_due_once(folder):
    tables = (
        '[joins.joined]\ndecisions = "events"\nat = "available_at"\nwith = [{ source = "events", on = "id", as = "e" }]'
    )
    rows = (f"e{day},1,2026-01-0{day}T10:00,1" for day in range(1, 7))
    folder.with_events(*rows, tables=tables, holidays=[], cutoff_offset="1bd")
    folder.write("models/totals.sql", "SELECT count(*) AS n, day($partition_date) AS day FROM events")
    folder.backfill("2026-01-02", "2026-01-04")  # Friday to Sunday
    folder.backfill()
    totals = folder.api.query("SELECT n, day FROM totals ORDER BY _partition", published=True)
    assert tuples(totals) == [(2, 1), (5, 2), (5, 3), (5, 4), (6, 5)]
    due = folder.api.query("SELECT id, _partition[-1] FROM joined ORDER BY id", published=True)
    assert "".join(day for _, day in tuples(due)) == "112225"
    assert set(statuses(folder.api.verify(plain=True))) == {"match"}


@pytest.fixture
def new_release(monkeypatch):
    """Of `holidays`, in which Friday, January 2, is a day off."""

    def install():
        days_off = business_days._days_off
        monkeypatch.setattr(business_days, "_days_off", lambda *own: days_off(*own) | {date(2026, 1, 2)})
        monkeypatch.setattr(business_days.BusinessDays, "library", "99")
        monkeypatch.setattr("replay_pipeline.sql.macros.library.definitions", definitions.__wrapped__)

    return install


def test_a_new_release_of_holidays_moves_no_published_cutoff_and_is_named_where_a_rerun_differs(folder, new_release):
    folder.with_events("a,1,2026-01-02T10:00,1", "b,1,2026-01-04T10:00,1", holidays="US", cutoff_offset="1bd")
    folder.write("models/open.sql", "SELECT is_business_day($partition_date) AS is_open FROM events LIMIT 1")
    folder.backfill(None, "2026-01-02")
    new_release()
    outcomes = folder.backfill(None, "2026-01-03")
    assert (statuses(outcomes, "totals"), statuses(outcomes, "open")) == (
        ["match", "match", "published"],
        ["match", "mismatch", "published"],
    )
    (differing,) = (each for each in outcomes if each.status == "mismatch")
    assert (differing.causes, "+[2026, 101, 102, 119," in differing.explanation[0]) == (["code_changed"], True)
    assert set(statuses(folder.api.verify(pinned=True))) == {"match"}


def test_a_new_release_that_takes_a_published_business_day_away_is_refused_with_its_remedy(folder, new_release):
    folder.with_events("a,1,2026-01-02T10:00,1", holidays="US", cadence="business_daily").backfill()
    new_release()
    with pytest.raises(ProjectError, match=r"(?s)line 5.* 2026-01-02 no business day.*2026-01-02 to the list workdays"):
        folder.api.status()
    edit(folder, "replay.toml", "holidays", "workdays = [2026-01-02]\nholidays")
    assert statuses(folder.backfill(), "totals") == ["match", "match"]


def test_holidays_may_be_edited_only_for_days_that_nothing_published_has_counted(folder):
    folder.with_events("a,1,2026-01-01T10:00,1", holidays=["2026-01-02"], cutoff_offset="1bd").backfill(
        None, "2026-01-01"
    )
    edit(folder, "replay.toml", '"2026-01-02"', '"2026-01-02", 2026-01-06')
    assert set(statuses(folder.backfill())) == {"match", "published"}
    edit(folder, "replay.toml", ", 2026-01-06", "")
    with pytest.raises(ProjectError, match=r"line 5.* would move the cutoff of 2026-01-05"):
        folder.api.check()
