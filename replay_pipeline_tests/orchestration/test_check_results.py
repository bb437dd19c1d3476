"""A check's result in Dagster is about the right rows and the right occasion, and the worst one is in front."""

import shutil

import dagster as dg
import pytest

from replay_pipeline.errors import StoreError
from replay_pipeline.runs.execution.builder import PartitionBuilder
from replay_pipeline.store.ledger import Ledger
from replay_pipeline_tests.orchestration.helpers import BACKDATED, DAYS, ROWS, records, span, values

pytestmark = pytest.mark.slow
LARGE = '[models.totals]\nwarnings = { large = "FROM totals WHERE total > 50" }\n'


def totals(site, total):
    site.folder.write("models/totals.sql", f"SELECT count(*) AS n, {total} AS total FROM events")


def refuse(*arguments, **options):
    raise StoreError("It cannot be written.")


def test_one_batch_may_hold_text_and_tables_under_one_label(site, tick):
    days = [f"2026-01-{day:02}" for day in range(1, 17)]
    site.folder.with_events(*(f"r{day},1,{day}T10:00Z,20" for day in days), end=days[-1]).backfill(days[8], days[-1])
    totals(site, "2 * sum(amount)")
    site.folder.backfill(days[0], days[7])
    site.folder.deliver("late.csv", "z,1,2026-01-01T09:00Z,1")
    assert site.run("publish", tags=span(days[0], days[-1])).success
    assert [isinstance(values(site.check("totals", day))["explanation"], str) for day in days] == [True] * 8 + [
        False
    ] * 8
    assert tick() == 0


def test_a_check_is_about_the_published_rows_and_red_for_a_reruns_too(site, tick):
    site.folder.with_events(*ROWS, tables=LARGE)
    site.backfill()
    for total, states in ("sum(amount) // 100", "+++xx"), ("sum(amount) * 100", "xxxxx"):
        totals(site, total)
        site.backfill()
        tick()
        assert site.states("totals", "large") == states
        notes = [row["note"] for row in site.folder.api.status().to_pylist() if row["asset"] == "totals"]
        assert ["large" in note for note in notes] == [False, False, False, True, True]
    totals(site, "sum(amount)")
    site.run("verify")
    tick()
    assert site.states("totals", "large") == "+++xx"


def test_a_sample_is_kept_until_the_rows_change(site, tick):
    site.folder.with_events(*ROWS, tables=LARGE)
    site.backfill()
    site.interrupt()
    tick()
    assert records(values(site.check("totals", DAYS[4], "large"))["sample"]) == [{"n": 3, "total": 70}]
    site.folder.deliver("late.csv", BACKDATED)
    site.folder.api.ingest()
    site.folder.api.restate(all=True, reason="Late.")
    tick()
    assert "sample" not in values(site.check("totals", DAYS[4], "large"))


def test_an_error_is_that_of_the_last_failure(green, tick):
    for word in "first", "second":
        totals(green, f"if($partition_date = '{DAYS[1]}', error('{word}'), sum(amount))")
        green.folder.backfill()
        tick()
        assert word in values(green.check("totals", DAYS[1]))["error"]


def test_a_mismatch_that_could_not_be_recorded_stays_red_until_a_rerun_matches(green, tick, monkeypatch):
    totals(green, f"sum(amount) + ($partition_date = '{DAYS[1]}')::INT")
    monkeypatch.setattr(Ledger, "append", refuse)
    green.run("verify")
    green.run("verify", {"from": DAYS[3]})
    tick()
    assert green.in_front("totals") == "ERROR"
    green.interrupt()
    assert (tick(), tick(), green.states("totals")) == (1, 0, "+x+++")
    totals(green, "sum(amount)")
    green.run("verify")
    green.interrupt()
    assert (tick(), green.states("totals")) == (1, "+++++")


def test_a_mismatch_is_in_front_of_what_is_skipped_or_backdated(site, tick):
    site.backfill(None, DAYS[3])
    totals(site, f"if($partition_date = '{DAYS[4]}', error('bad'), sum(amount) + ($partition_date = '{DAYS[1]}')::INT)")
    site.run("publish", tags=span(DAYS[0], DAYS[4]))
    tick()
    assert (site.states("totals"), site.in_front("totals")) == ("+x++s", "ERROR")
    site.folder.deliver("late.csv", BACKDATED)
    site.folder.api.ingest()
    assert (tick(), tick(), site.states("totals"), site.in_front("totals")) == (1, 0, "+x+xs", "ERROR")


def test_results_that_no_ledger_holds_outlast_a_failed_run(site, tick, monkeypatch):
    """As those of the releases that recorded none."""
    site.folder.with_events(*ROWS, tables=LARGE)
    monkeypatch.setattr(PartitionBuilder, "new_findings", lambda *arguments: {})
    site.backfill()
    site.interrupt()
    assert (tick(), tick(), site.states("totals", "large")) == (1, 0, "+++xx")


def test_an_ingest_that_failed_is_not_shown_as_done(green, tick, monkeypatch):
    monkeypatch.setattr("replay_pipeline.api.commands.ingest", refuse)
    assert not green.run("publish", tags=span(DAYS[0], DAYS[4])).success
    assert (tick(), tick(), len(green.materializations("history/events"))) == (1, 0, 1)


def test_the_sensor_settles_for_an_export_of_nothing(site, tick):
    site.folder.with_events(*ROWS, tables='[exports.lake]\nselect = ["totals"]\nto = "out/lake"\n')
    site.interrupt()
    assert (tick(), tick()) == (1, 0)


def test_the_sensor_pauses_where_it_cannot_compare_in_time_and_each_sync_fails(green, monkeypatch):
    monkeypatch.setattr("replay_pipeline.orchestration.sensor._COMPARING_SECONDS", 0)
    definitions, cursor, asked = green.definitions, None, []
    for _ in range(7):
        with dg.build_sensor_context(green.instance, cursor) as context:
            result = definitions.resolve_sensor_def("shop_sensor").evaluate_tick(context)
        cursor = result.cursor
        asked.append(len(result.run_requests))
        for _ in result.run_requests:
            run = green.instance.create_run_for_job(definitions.resolve_job_def("shop_sync"))
            green.instance.report_run_failed(run)
    assert asked == [1, 1, 1, 1, 1, 0, 0]


def test_a_partition_that_a_restored_store_lacks_is_red(site, tick):
    site.backfill(None, DAYS[3])
    shutil.copytree(store := site.folder.root / ".replay", backup := site.folder.root / "backup")
    site.backfill(DAYS[4])
    shutil.rmtree(store)
    backup.rename(store)
    assert (tick(), site.states("totals"), site.in_front("totals")) == (1, "++++x", "ERROR")


def test_the_sensor_notices_a_deleted_run(green, tick):
    tick()
    green.instance.delete_run(green.instance.get_runs()[-1].run_id)
    assert (tick(), green.shown("totals"), green.states("totals")) == (1, "+++++", "+++++")
