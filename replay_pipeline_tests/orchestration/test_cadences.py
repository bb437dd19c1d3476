"""A cadence has the same keys and windows in Dagster as in the calendar, or it is refused."""

import random
from datetime import UTC, date, datetime, timedelta
from itertools import islice

import dagster as dg
import pytest
from dagster._utils.schedules import cron_string_iterator

from replay_pipeline.errors import ProjectError
from replay_pipeline.orchestration.partitions import closing_cron, partitions_definition
from replay_pipeline.project.calendar import Calendar
from replay_pipeline.project.settings import ProjectSettings
from replay_pipeline_tests.support import statuses

LATER = datetime(2090, 1, 1, tzinfo=UTC)
# Each zone with the days on which its clocks change.
ZONES = {
    "UTC": ["2024-02-29"],
    "Asia/Kathmandu": ["2025-12-31"],
    "Europe/Berlin": ["2025-03-30", "2025-10-26"],
    "Europe/London": ["2025-03-30", "2025-10-26"],
    "Europe/Athens": ["2025-03-30", "2025-10-26"],
    "America/New_York": ["2025-03-09", "2025-11-02"],
    "America/St_Johns": ["2025-03-09", "2025-11-02"],
    "America/Havana": ["2025-03-09", "2025-11-02"],
    "America/Santiago": ["2025-04-06", "2025-09-07"],
    "Africa/Cairo": ["2025-04-25", "2025-10-31"],
    "Australia/Lord_Howe": ["2025-04-06", "2025-10-05"],
    "Pacific/Chatham": ["2025-04-06", "2025-09-28"],
    "Antarctica/Troll": ["2025-03-30", "2025-10-26"],
    "Pacific/Apia": ["2011-12-30"],
}
FIELDS = [
    ["0", "0", "0", "30", "45", "*/30", "*/25", "0,30", "10/20", "5-50/40"],
    ["*", "*", "0", "0", "1", "2", "3", "23", "*/2", "*/6", "1-23/2", "0,12", "9-16", "0-23", "20/2", "5-5"],
    ["*"] * 14 + ["1", "L", "LW", "*/2", "31", "29", "1-7", "1,L", "1-31", "25/3"],
    ["*"] * 8 + ["2", "*/3", "mar-nov", "3,10"],
    ["*"] * 12 + ["0", "7", "1-5", "5L", "0L", "SUN", "0#2", "*/2", "5-7", "0-6", "1,5L", "1/3"],
]


@pytest.fixture(autouse=True)
def _all_closed():
    with dg.partition_loading_context(LATER):
        yield


def calendar_of(cadence, timezone="UTC", start="2025-01-01", end=None):
    return Calendar(ProjectSettings(name="shop", cadence=cadence, timezone=timezone, start=start, end=end))


def assert_alike(calendar, theirs):
    ours = calendar.between(None, None, LATER)
    assert theirs.get_partition_keys(LATER) == [each.key for each in ours]
    assert (theirs.get_num_partitions(), theirs.get_last_partition_key()) == (len(ours), ours[-1].key)
    for each in ours:
        window = theirs.time_window_for_partition_key(each.key)
        assert (window.start.astimezone(UTC), window.end.astimezone(UTC)) == (each.start, each.end)
        assert theirs.has_partition_key(each.key)
    ticks = cron_string_iterator(ours[0].end.timestamp(), closing_cron(calendar), calendar.zone.key)
    assert [tick.astimezone(UTC) for tick in islice(ticks, len(ours))] == [each.end for each in ours]


@pytest.mark.slow
def test_a_cadence_that_is_accepted_has_the_same_keys_and_windows_in_dagster():
    generator, accepted = random.Random(1), 0
    for _ in range(40):
        zone = generator.choice(list(ZONES))
        day = date.fromisoformat(generator.choice(ZONES[zone]))
        cron = " ".join(map(generator.choice, FIELDS))
        cadence = generator.choice([cron] * 8 + ["hourly", "daily", "weekly"])
        try:
            endless = calendar_of(cadence, zone, str(day - timedelta(days=generator.randrange(3))))
            *_, last = islice(endless.following(endless.containing(datetime(*day.timetuple()[:3], 14, tzinfo=UTC))), 4)
            calendar = calendar_of(cadence, zone, str(endless.first.date), str(last.date))
            theirs = partitions_definition(calendar)
        except (ValueError, ProjectError):
            continue
        print(cadence, zone, calendar.first.key, last.key)
        assert_alike(calendar, theirs)
        accepted += 1
    assert accepted >= 20


@pytest.mark.parametrize(
    ("cadence", "zone"),
    [
        ("0 0 * * 5L", "Europe/Berlin"),
        ("0 0 1-7 * *", "UTC"),
        ("0 */2 * * *", "UTC"),
        ("0 */6 * * *", "Europe/Berlin"),
        ("daily", "America/Santiago"),
    ],
)
def test_these_are_accepted(cadence, zone):
    partitions_definition(calendar_of(cadence, zone))
    calendar = calendar_of(cadence, zone, "2025-03-01", "2025-11-01" if "*/" not in cadence else "2025-04-01")
    assert_alike(calendar, partitions_definition(calendar))


@pytest.mark.parametrize(
    ("cadence", "words"), [("0 */2 * * *", "clocks change in Europe/Berlin"), ("0 0 */2 * 1", "in another way")]
)
def test_what_dagster_would_read_otherwise_is_refused_and_still_published_without_it(folder, cadence, words):
    folder.with_events("a,1,2026-01-01,5", cadence=cadence, timezone="Europe/Berlin", end=None)
    with pytest.raises(ProjectError, match=f"(?s){words}.*--direct"):
        folder.api.check()
    assert set(statuses(folder.backfill("2026-01-05", "2026-01-05"))) == {"published"}
