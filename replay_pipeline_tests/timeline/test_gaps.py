from datetime import UTC, datetime

import pytest
import time_machine

from replay_pipeline_tests.intake.helpers import drop, gap_days, ingested, stock
from replay_pipeline_tests.support import statuses, tuples


def test_a_mistyped_glob_publishes_nothing_unless_gaps_are_allowed(folder):
    outcomes = folder.with_events().backfill()
    assert statuses(outcomes) == ["skipped"] * 10
    assert "data/*.csv" in outcomes[0].error
    assert statuses(folder.backfill(allow_gaps=True)) == ["published"] * 10
    assert set(folder.api.status()["note"].to_pylist()) == {"with --allow-gaps"}


@pytest.mark.parametrize("rows", [[], ["a,1,2026-01-09,1"]])
def test_a_cutoff_before_the_first_version_is_empty_and_no_gap(folder, rows):
    folder.with_events().deliver("a.csv", *rows)
    assert {(outcome.status, outcome.rows) for outcome in folder.backfill(select="events")} == {("published", 0)}


def test_nothing_is_known_of_the_time_before_the_first_receipt(folder):
    drop(stock(folder, 'delay = "1d"', available='"receipt"'), "a.csv", "a,1")
    with time_machine.travel(datetime(2026, 1, 2, 12, tzinfo=UTC)):
        folder.api.ingest()
    assert gap_days(folder) == [1, 2]


@pytest.mark.parametrize(("silence", "days"), [("1d", [3, 4]), ("25h", [4]), ("2d", [4]), ("3d", [])])
def test_max_silence_counts_dumps_that_changed_nothing(folder, silence, days):
    stock(folder, f'max_silence = "{silence}"')
    for day in (1, 2, 5):
        drop(folder, day, "a,1")
    folder.api.ingest()
    assert gap_days(folder) == days


def test_max_silence_counts_repeated_rows(folder):
    folder.with_events("a,1,2026-01-02T08:00,1", source='max_silence = "1d"')
    folder.deliver("second.csv", "a,1,2026-01-04T08:00,1")
    folder.api.ingest()
    assert gap_days(folder, "events") == [1, 3, 5]


@pytest.mark.parametrize(
    ("rows", "days"),
    [
        (["b,1,2026-01-05,1", "c,1,2026-01-03,x"], [3, 4, 5]),
        (["a,1,2026-01-04,2"], [4, 5]),
        (["b,1,2026-01-05,1", "c,1,someday,1"], [1, 2, 3, 4, 5]),
        (["b,1,2026-01-05,1", "c,1,,1"], [1, 2, 3, 4, 5]),
    ],
)
def test_a_refused_file_is_a_gap_from_its_earliest_availability(folder, rows, days):
    folder.with_events("a,1,2026-01-01,1").deliver("second.csv", *rows)
    assert ingested(folder) == ["stored", "refused"]
    assert gap_days(folder, "events") == days


@pytest.mark.slow
@pytest.mark.parametrize("way", ["mend", "exclude", "revoke"])
def test_a_gap_lasts_until_its_file_is_mended_excluded_or_revoked(folder, way):
    file = folder.with_events("a,1,2026-01-01,1").deliver("bad.csv", "b,1,2026-01-04,x")
    folder.api.ingest()
    file.unlink()
    folder.api.ingest()
    assert gap_days(folder, "events") == [4, 5]
    if way == "mend":
        folder.api.ingest("events", folder.deliver("bad.csv", "b,1,2026-01-04,2"))
    elif way == "exclude":
        folder.with_events(source='exclude = ["bad*"]')
    else:
        folder.api.revoke("events", file, reason="not ours")
    assert gap_days(folder, "events") == []


def test_renaming_a_file_that_could_not_be_dated_mends_it(folder):
    file = drop(stock(folder), "latest.csv", "a,1")
    assert ingested(folder) == ["refused"]
    file.rename(file.with_name("2026-01-01.csv"))
    assert ingested(folder) == ["stored"]
    assert gap_days(folder) == []


def test_a_refused_dump_is_a_gap_up_to_the_next_accepted_one(folder):
    stock(folder)
    for day, row in ((1, "a,1"), (2, "a,x"), (4, "a,4")):
        drop(folder, day, row)
    folder.api.ingest()
    assert gap_days(folder) == [2, 3]


def test_a_later_dump_at_the_same_path_does_not_mend_a_refused_one(folder):
    stock(folder, available='"receipt"')
    for day, row in ((1, "a,1"), (2, "a,x"), (3, "a,x"), (4, "a,1")):
        with time_machine.travel(datetime(2026, 1, day, 12, tzinfo=UTC)):
            folder.api.ingest("stock", drop(folder, "latest.csv", row))
    assert gap_days(folder) == [2, 3]
    assert tuples(folder.api.deliveries("stock"), "status") == [("stored",), ("refused",), ("stored",)]


@pytest.mark.slow
def test_a_gap_does_not_stop_the_rerun_of_what_is_published(folder):
    folder.with_events("a,1,2026-01-01,1").backfill("2026-01-01", "2026-01-04")
    folder.deliver("bad.csv", "b,1,2026-01-02,x")
    assert statuses(folder.backfill(), "totals") == ["match"] * 4 + ["skipped"]
