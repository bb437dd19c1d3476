"""What `check` refuses about calendars, and that each remedy works."""

import re

import pytest

from replay_pipeline.errors import ProjectError, UsageError
from replay_pipeline_tests.calendars.helpers import CLOSES, DAYS, SETTLED, closes, with_close
from replay_pipeline_tests.runs.helpers import edit
from replay_pipeline_tests.support import statuses

TOML, CADENCE = "replay.toml", 'cadence = "0 0 1,4,7 * *"'
EXPORT = '[exports.out]\nselect = "*"\nto = "out"\n[models.rollup]'


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (TOML, '["close"]', '["clos"]', r"line 22: models.rollup.calendars: .* Did you mean 'close'"),
        (TOML, "calendars.close", "calendars.past", r"line 19: calendars.past: past has a meaning"),
        (TOML, "calendars.close", "calendars.latest_x", r"line 19: .* Choose another name"),
        (TOML, "calendars.close", "calendars.base", r"line 19: .* under \[project\]"),
        (TOML, CADENCE, 'cutoff_offset = "3bd"', r"line 20: calendars.close: .* no holidays are set. Add holidays"),
        (TOML, CADENCE, 'cadence = "business_daily"', r"line 20: .* no holidays are set"),
        (TOML, CADENCE, 'cutoff_offset = "0bd"', r'line 20: .* from "1bd"'),
        (TOML, CADENCE, 'holidays = "US-NYC"', r"line 20: .* Did you mean 'US-N"),
        (TOML, CADENCE, 'cadense = "daily"', r"line 20: .* Did you mean 'cadence'"),
        (TOML, CADENCE, 'cadence = "monthly"\nstart = "2026-01-02"', r"line 21: .* first of a month"),
        (TOML, '["close"]', '["close", "base"]', r"rollup.sql, line 1.* is itself published on base"),
        (TOML, '["close"]', '["close"]\npartial = ["base.dayly"]', r"line 23: .*\nDid you mean 'base.daily'"),
        (
            TOML,
            CADENCE,
            f'{CADENCE}\ncutoff_offset = "-1h"',
            r"rollup.sql, line 1.* would be short for close.2026-01-01",
        ),
        ("models/rollup.sql", "base.", "bsae.", r"rollup.sql, line 1.*\nDid you mean 'base.daily'"),
        ("models/daily.sql", "FROM events", "FROM events, close.rollup", r"line 1.* circle: \w+ -> \w+ -> "),
        ("models/daily.sql", "WHERE", "WHERE\nis_business_day($as_of) AND", r"daily.sql, line 2: .* needs holidays"),
        ("models/daily.sql", "AS total", "AS total, 1 AS _window_start", r"which base.daily adds"),
    ],
)
def test_check_names_the_line_and_a_remedy(folder, file, old, new, message):
    with_close(folder, '[models.rollup.columns]\ntotal = "integer"\n' if "close.rollup" in new else "")
    edit(folder, file, old, new.replace("FROM events, close.rollup", "FROM events, (SELECT 1 FROM close.rollup)"))
    with pytest.raises(ProjectError, match=message):
        folder.api.check()


def test_two_tables_of_one_name_are_not_exported(folder):
    edit(with_close(folder), TOML, "[models.rollup]", EXPORT)
    folder.write("models/Close_rollup.sql", "FROM daily")
    with pytest.raises(ProjectError, match=r"line 22.* would both be exported as close_rollup"):
        folder.api.check()


def test_a_roll_up_of_what_is_not_settled_yet_needs_partial(folder):
    edit(with_close(folder), "models/rollup.sql", "base.", "settled.")
    edit(folder, TOML, "[models.rollup]", '[calendars.settled]\ncutoff_offset = "1d"\n[models.rollup]')
    with pytest.raises(ProjectError, match=r'Add "settled" to calendars under \[models.daily\]'):
        folder.api.check()
    edit(folder, TOML, "[models.rollup]", '[models.daily]\ncalendars = ["settled"]\n[models.rollup]')
    with pytest.raises(ProjectError, match=r"2026-01-03 lies inside that window") as refused:
        folder.api.check()
    edit(folder, TOML, "[models.rollup]", "[models.rollup]\n" + re.search(r"partial = \S+", refused.value.remedy)[0])
    folder.backfill()
    assert closes(folder) == [(3, 1), (24, 1)]


def test_a_short_roll_up_that_check_did_not_see_fails_its_own_partition(folder, monkeypatch):
    monkeypatch.setattr("replay_pipeline.models.placement._SAMPLE", 0)
    edit(with_close(folder, SETTLED), "models/rollup.sql", "base.", "settled.")
    assert all("would be short" in each.error for each in folder.backfill() if each.asset == "rollup")
    assert closes(folder) == []


@pytest.mark.parametrize(
    ("project", "close", "message"),
    [
        ({"end": DAYS[4]}, CADENCE, "base ends too early for close.2026-01-04"),
        ({"end": DAYS[2]}, f'{CADENCE}\nend = "{DAYS[3]}"', "base ends too early for close.2026-01-04"),
        ({"start": DAYS[3]}, f'{CADENCE}\nstart = "{DAYS[0]}"', "base begins too late for close.2026-01-01"),
        ({"cadence": "weekly", "end": None}, 'cadence = "monthly"', "2026-01-29 begins within close.2026-01-01"),
    ],
)
def test_a_roll_up_that_is_short_for_another_reason_is_named(folder, project, close, message):
    edit(with_close(folder, **project), TOML, CADENCE, close)
    with pytest.warns(UserWarning, match=message):
        folder.api.check()


@pytest.mark.parametrize("project", [{"cadence": "business_daily", "holidays": []}, {"timezone": "America/New_York"}])
def test_a_last_day_that_ends_after_the_month_is_not_lost(folder, project):
    edit(with_close(folder, end=None, **project), TOML, CADENCE, 'cadence = "monthly"\ntimezone = "UTC"')
    with pytest.raises(ProjectError, match=r"2026-01-3. lies inside that window"):
        folder.api.check()


def test_applies_from_may_lie_beyond_the_end_of_one_of_a_models_calendars(folder):
    with_close(folder, '[models.daily]\ncalendars = ["base", "close"]\n').backfill()
    edit(folder, "models/daily.sql", "sum(amount)", "-sum(amount)")
    edit(folder, TOML, "[models.daily]", f'[models.daily]\napplies_from = "{DAYS[5]}"')
    assert [each.partition for each in folder.api.verify() if not each.passed] == [DAYS[5]]


def test_a_calendar_is_fixed_once_it_has_published_and_not_before(folder):
    with_close(folder).backfill(calendar="base")
    edit(folder, TOML, "1,4,7", "1,3,5,7")
    folder.api.check()
    edit(folder, TOML, "1,3,5,7", "1,4,7")
    folder.backfill(CLOSES[0], CLOSES[0])
    text = (folder.root / TOML).read_text()
    for old, new, message in (
        ("1,4,7", "1,3,5,7", "line 20: calendars.close: cadence comes to"),
        ("close", "shut", "Put"),
    ):
        folder.write(TOML, text.replace(old, new))
        with pytest.raises(ProjectError, match=message):
            folder.api.check()
    folder.write(TOML, text.replace(CADENCE, f'{CADENCE}\nend = "{DAYS[2]}"'))
    assert statuses(folder.backfill(calendar="close")) == ["match"]


def test_a_key_is_of_the_projects_own_calendar_unless_another_is_named(folder):
    api = with_close(folder).api
    folder.backfill()
    for ask in lambda: api.show("rollup", DAYS[0]), lambda: api.backfill(DAYS[0], select="rollup"):
        with pytest.raises(UsageError, match="--calendar close"):
            ask()
    with pytest.raises(UsageError, match="Did you mean 'close'"):
        api.status(calendar="clos")
    with pytest.raises(UsageError, match="Write rollup, and add --calendar close"):
        api.show("close.rollup", DAYS[0])
    with pytest.raises(UsageError, match="both named"):
        api.show("rollup", CLOSES[0], calendar="base")
    assert api.show("rollup", "latest", calendar="close") == api.show("rollup", CLOSES[1])
