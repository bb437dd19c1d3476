import json
from datetime import UTC, datetime

import pytest
import time_machine

from replay_pipeline.errors import ProjectError, StoreError
from replay_pipeline.options import RunOptions
from replay_pipeline.runs.reruns import verify
from replay_pipeline_tests.runs.helpers import (
    DAILY,
    DAYS,
    LATE,
    at_progress,
    causes,
    edit,
    newest,
    partition_statuses,
    shown,
    stored,
)
from replay_pipeline_tests.support import statuses, tuples

BACKDATED = [[], [], *[["backdated_input"]] * 3]


def test_the_first_build_publishes_and_every_later_one_compares(folder):
    first = folder.with_events(*DAILY).backfill()
    again = folder.backfill()
    assert (statuses(first), statuses(again)) == (["published"] * 10, ["match"] * 10)
    assert [each.digest for each in first] == [each.digest for each in again]
    assert shown(folder, "totals", "total") == [1, 3, 7, 15, 31]
    version = newest(folder, "totals", DAYS[2])
    assert (version.version, version.rows, version.inputs["events"].pin.position) == (1, 1, 1)
    assert version.cutoff == datetime(2026, 1, 3, 23, 59, 59, 999999, UTC)
    assert {"duckdb", "pyarrow", "replay-pipeline"} <= set(version.libraries)


@pytest.mark.slow
def test_a_rerun_that_differs_changes_nothing_published(folder):
    folder.with_events(*DAILY).backfill()
    folder.deliver("late.csv", LATE)
    outcomes = folder.backfill(details=True)
    assert causes(outcomes, "totals") == causes(outcomes, "events") == BACKDATED
    assert shown(folder, "totals", "total") == [1, 3, 7, 15, 31]
    assert "data/late.csv, received 20" in outcomes[-1].explanation[0]
    assert tuples(outcomes[-2].sample, "_change", "id") == [("added", "late")]
    assert statuses(folder.api.verify(pinned=True)) == ["match"] * 10


def test_selecting_a_model_publishes_its_missing_inputs_and_nothing_else(folder):
    folder.with_events(*DAILY).write("models/other.sql", "SELECT 1 AS one FROM events")
    outcomes = folder.backfill(DAYS[1], DAYS[1], "totals")
    assert [(each.asset, each.partition) for each in outcomes] == [("events", DAYS[1]), ("totals", DAYS[1])]


def test_a_partition_that_is_not_closed_is_skipped(folder):
    folder.with_events(*DAILY, settle="1h")
    with time_machine.travel(datetime(2026, 1, 4, 0, 59, tzinfo=UTC), tick=False):
        assert statuses(folder.backfill(DAYS[0], DAYS[3]), "totals") == ["published"] * 2 + ["skipped"] * 2


@pytest.mark.slow
def test_one_bad_day_leaves_the_others_and_their_dependants(folder):
    folder.with_events(*DAILY)
    folder.write("models/fragile.sql", "SELECT CASE WHEN n = 3 THEN error('not today') ELSE n END AS n FROM totals")
    folder.write("models/after.sql", "SELECT n FROM fragile")
    rows = folder.json("backfill", "--direct", status=1)
    by_asset = {asset: [row["status"] for row in rows if row["asset"] == asset] for asset in ("fragile", "after")}
    assert by_asset["fragile"] == ["published", "published", "failed", "published", "published"]
    assert by_asset["after"] == ["published", "published", "skipped", "published", "published"]
    assert all("not today" in row["error"] for row in rows if row["status"] != "published")
    assert partition_statuses(folder, "totals") == ["published"] * 5


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ('key = ["small"]', "the key (small) is not unique in 2 rows"),
        ('checks = { few = "FROM rows WHERE (SELECT count(*) FROM events) > 2" }', "the check few found 3 rows"),
    ],
)
def test_a_failed_key_or_check_stores_nothing(folder, settings, problem):
    folder.with_events(*DAILY[:3], tables=f"[models.rows]\n{settings}", end=DAYS[2])
    folder.write("models/rows.sql", "SELECT amount < 2 AS small FROM events")
    (folder.root / "models/totals.sql").unlink()
    outcomes = folder.backfill()
    assert statuses(outcomes, "rows") == ["published", "published", "failed"]
    assert problem in outcomes[-1].error
    assert len([name for name in stored(folder) if name.startswith("outputs/")]) == 2


def test_a_gap_skips_unless_allowed_and_then_is_recorded(folder):
    folder.with_events(*DAILY[:2], source='max_silence = "2d"')
    assert statuses(folder.backfill(), "totals") == ["published"] * 3 + ["skipped"] * 2
    assert statuses(folder.backfill(allow_gaps=True), "totals") == ["match"] * 3 + ["published"] * 2
    assert [bool(newest(folder, "totals", day).allowed_gaps) for day in DAYS] == [False] * 3 + [True] * 2
    assert statuses(folder.backfill()) == ["match"] * 10


def test_a_commit_between_two_assets_of_one_run_is_seen_by_both_or_neither(folder):
    folder.with_events(*DAILY, end=DAYS[2])
    late = folder.write("held/late.csv", f"id,revision,available_at,amount\n{LATE}\n")
    folder.write(
        "models/meddling.py",
        f"""
        import pandas as pd
        import replay_pipeline
        from replay_pipeline_tests.support import Api

        @replay_pipeline.model
        def meddling(totals):
            Api.load({str(folder.root)!r}).ingest("events", {str(late)!r})
            return totals
        """,
    )
    folder.write("models/both.sql", "SELECT total, (SELECT sum(amount) FROM events) AS again FROM meddling")
    assert set(statuses(folder.backfill(workers=1))) == {"published"}
    assert tuples(folder.api.show("both", DAYS[2])) == [(107, 107)]
    assert set(statuses(folder.api.verify())) == {"match"}


def test_a_commit_after_the_cutoffs_does_not_move_a_running_backfill(folder):
    api = folder.with_events(*DAILY).api
    api.ingest()
    folder.deliver("next.csv", "next,1,2026-02-01T10:00,5")
    at_progress(api, 2, folder.api.ingest).backfill(workers=1)
    assert {newest(folder, "events", day).pin.position for day in DAYS} == {1}


def test_the_loser_of_two_first_builds_is_a_rerun(folder):
    api = folder.with_events(*DAILY).api
    api.ingest()
    outcomes = at_progress(api, 5, lambda: folder.backfill(DAYS[1], DAYS[2])).backfill()
    assert statuses(outcomes, "totals") == ["published", "match", "match", "published", "published"]


def test_a_rerun_of_what_was_published_after_it_began_is_no_false_alarm(folder):
    api = folder.with_events(*DAILY).api
    api.ingest()
    workspace = folder.workspace
    folder.deliver("late.csv", LATE)
    folder.backfill()
    partitions = api.config.calendar.among(DAYS, None, None)
    assert statuses(verify(workspace, partitions, ["events", "totals"], RunOptions(), False)) == ["match"] * 10


@pytest.mark.slow
def test_a_revoked_file_leaves_the_snapshots_but_not_the_pins(folder):
    folder.with_events(*DAILY)
    wrong = folder.deliver("wrong.csv", "e0,9,2026-01-03T08:00,900")
    folder.backfill()
    assert folder.api.revoke("events", wrong, reason="not ours").backdated == DAYS[2:]
    assert tuples(folder.api.asof("events", DAYS[2]), "amount") == [(1,), (2,), (4,)]
    outcomes = folder.api.verify()
    assert causes(outcomes, "totals") == BACKDATED
    assert "the revocation of data/wrong.csv" in outcomes[-1].explanation[0]
    assert statuses(folder.api.verify(pinned=True)) == ["match"] * 10


def test_a_sum_of_integers_is_stored_and_rerun_exactly(folder):
    folder.with_events("a,1,2026-01-01,9007199254740992", "b,1,2026-01-01,1", end=DAYS[0]).backfill()
    assert shown(folder, "totals", "total", DAYS[:1]) == [9007199254740993]
    assert statuses(folder.api.verify()) == ["match"] * 2


@pytest.mark.slow
def test_the_hosts_zone_changes_no_digest(folder):
    folder.with_events("a,1,2025-03-01T23:30-05:00,7", start="2025-03-01", end="2025-03-02")
    folder.write("models/days.sql", "SELECT available_at::DATE AS day, $as_of::VARCHAR AS cutoff FROM events")
    folder.replay("backfill", "--direct", env={"TZ": "Asia/Tokyo"})
    assert {row["status"] for row in folder.json("verify", env={"TZ": "America/Lima"})} == {"match"}
    assert len(folder.api.show("days", "2025-03-01")) == 0
    assert str(folder.api.show("days", "2025-03-02")["day"][0]) == "2025-03-02"


@pytest.mark.slow
def test_a_model_added_after_backdating_reads_the_published_snapshot(folder):
    folder.with_events(*DAILY).backfill()
    folder.deliver("late.csv", LATE)
    folder.write("models/largest.sql", "SELECT max(amount) AS amount FROM events")
    assert statuses(folder.backfill(select="largest")) == ["published"] * 5
    assert shown(folder, "largest", "amount") == [1, 2, 4, 8, 16]
    assert partition_statuses(folder, "largest") == ["published"] * 2 + ["backdated"] * 3
    assert causes(folder.api.verify(), "largest") == BACKDATED


def test_an_edit_that_reads_another_source_finds_that_ones_backdating(folder):
    folder.with_events(*DAILY).write("models/fixed.sql", "SELECT 16::BIGINT AS amount")
    folder.backfill(DAYS[4])
    folder.write("models/fixed.sql", "SELECT max(amount) AS amount FROM events")
    folder.deliver("late.csv", LATE)
    assert causes(folder.backfill(DAYS[4]), "fixed") == [["backdated_input"]]


@pytest.mark.slow
def test_applies_from_keeps_the_recorded_sql_for_earlier_partitions(folder):
    folder.with_events(*DAILY).backfill(None, DAYS[3])
    folder.with_events(tables=f'[models.totals]\napplies_from = "{DAYS[3]}"')
    folder.write("models/totals.sql", "SELECT -sum(amount) AS total FROM events")
    outcomes = folder.backfill()
    assert statuses(outcomes, "totals") == ["match"] * 3 + ["mismatch", "published"]
    assert causes(outcomes, "totals")[3] == ["code_changed"]
    folder.deliver("late.csv", LATE)
    folder.api.ingest()
    folder.api.restate(all=True, reason="late")
    assert shown(folder, "totals", "total") == [1, 3, 107, -115, -131]
    assert set(statuses(folder.api.verify())) == {"match"}


@pytest.mark.slow
def test_an_added_column_changes_only_the_models_that_read_it(folder):
    folder.with_events(*DAILY).write("models/everything.sql", "FROM events")
    folder.backfill(None, DAYS[3])
    edit(folder, "replay.toml", 'amount = "integer"', 'amount = "integer"\nnote = "text"')
    folder.write("data/more.csv", "id,revision,available_at,amount,note\nx,1,2026-01-05T11:00,1,hello\n")
    outcomes = folder.backfill()
    assert statuses(outcomes, "events") == statuses(outcomes, "totals") == ["match"] * 4 + ["published"]
    assert causes(outcomes, "everything") == [["code_changed"]] * 4 + [[]]
    assert "note" not in folder.api.show("events", DAYS[3]).column_names
    assert tuples(folder.api.show("events", DAYS[4]), "note")[-2:] == [(None,), ("hello",)]
    assert set(statuses(folder.api.verify(pinned=True))) == {"match"}


@pytest.mark.slow
def test_a_widened_column_still_matches_and_rounds_nothing_into_agreement(folder):
    folder.with_events(*DAILY).backfill()
    edit(folder, "replay.toml", 'amount = "integer"', 'amount = "decimal(24,2)"')
    assert statuses(folder.api.verify(select="events")) == ["match"] * 5
    assert set(statuses(folder.api.verify(pinned=True))) == {"match"}
    folder.deliver("cents.csv", "e4,2,2026-01-05T11:00,16.25")
    outcomes = folder.backfill()
    assert causes(outcomes, "events") == [[]] * 4 + [["backdated_input"]]
    assert causes(outcomes, "totals") == [["code_changed"]] * 4 + [["backdated_input", "code_changed"]]
    folder.api.restate(all=True, reason="cents")
    assert str(shown(folder, "totals", "total")[-1]) == "31.25"
    assert set(statuses(folder.api.verify())) == set(statuses(folder.api.verify(pinned=True))) == {"match"}


@pytest.mark.slow
def test_a_grown_scope_applies_to_new_partitions_and_cannot_shrink(folder):
    folder.with_events(*DAILY, source='tenant = "id"', tenants=["e0"]).backfill(None, DAYS[2])
    folder.with_events(source='tenant = "id"', tenants=["e0", "e1"])
    assert statuses(folder.backfill(), "totals") == ["match"] * 3 + ["published"] * 2
    assert shown(folder, "totals", "total") == [1, 1, 1, 3, 3]
    with pytest.raises(ProjectError, match="may grow but not shrink"):
        folder.with_events(source='tenant = "id"', tenants=["e0"]).backfill()


@pytest.mark.parametrize("setting", [{"cadence": "weekly"}, {"timezone": "Europe/Oslo"}, {"cutoff_offset": "6h"}])
def test_publishing_fixes_the_calendar(folder, setting):
    folder.with_events(*DAILY, source='timezone = "UTC"').backfill(None, DAYS[0])
    with pytest.raises(ProjectError, match=f"line 5: project: {next(iter(setting))} comes to"):
        folder.with_events(source='timezone = "UTC"', **setting).backfill()


def test_a_newer_format_is_refused_by_name(folder):
    folder.with_events(*DAILY).api.ingest()
    marker = folder.root / ".replay/store.json"
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"format": 7}))
    before = stored(folder)
    with pytest.raises(StoreError, match="has format 7"):
        folder.api.fsck()
    assert "has format 7; this release reads up to 2" in folder.replay("backfill", "--direct", status=3).stderr
    assert stored(folder) == before


def test_the_store_may_lie_below_folders_that_do_not_exist_yet(folder):
    assert set(statuses(folder.with_events(*DAILY, store="not/there/yet").backfill())) == {"published"}
