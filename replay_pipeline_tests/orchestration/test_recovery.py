"""After an interrupted run, or damage to the store, Dagster again shows what the ledger says."""

import shutil
import subprocess
import sys

import dagster as dg
import pytest

from replay_pipeline_tests.orchestration.helpers import BACKDATED, DAYS, key, span, values

pytestmark = pytest.mark.slow
ALL = span(DAYS[0], DAYS[-1])
KEYED = '[models.totals]\nkey = ["n"]'
KILLED_BACKFILL = """
import os, signal
from replay_pipeline.orchestration.run_report import RunReport
from replay_pipeline_tests.support import Api
api = Api.load(".")
from replay_pipeline.runs.execution import engine
engine._BATCH, show = 3, RunReport._show
# Between the second commit and its report.
RunReport._show = lambda report, done: show(report, done) if len(done) == 6 else os.kill(os.getpid(), signal.SIGKILL)
api.launch()
"""


@pytest.mark.parametrize("status", ["failed", "canceled"])
def test_the_sensor_clears_what_an_interrupted_rerun_left(site, tick, status):
    site.folder.with_events(tables=KEYED)
    site.folder.backfill(None, DAYS[3])
    site.folder.deliver("late.csv", BACKDATED)
    site.backfill(None, DAYS[3])
    assert tick() == 0
    site.interrupt(status)
    assert (site.colours("totals"), site.colours("totals", "key")) == (".....", ".....")
    assert (tick(), tick()) == (1, 0)
    assert (site.colours("totals"), site.colours("totals", "key")) == ("+++x.", "++++.")
    assert site.shown("totals") == ("++++x" if status == "failed" else "++++.")
    warning = dg.AssetCheckKey(key("history/events"), "no_backdating")
    assert site.instance.get_latest_asset_check_evaluation_record(warning).status.name == "FAILED"


def test_verify_clears_a_failed_rerun_and_the_checks_that_it_skipped(site):
    site.folder.with_events(tables=KEYED).backfill()
    assert site.run("sync").success
    site.interrupt()
    assert site.shown("totals") == "xxxxx"
    assert site.run("verify", {"to": DAYS[3]}).success
    assert (site.shown("totals"), site.colours("totals"), site.colours("totals", "key")) == ("++++x", "++++.", "++++.")


def test_the_sensor_ends_a_killed_commands_run_and_reports_what_it_had_published(site, tick):
    assert subprocess.run([sys.executable, "-c", KILLED_BACKFILL], cwd=site.folder.root).returncode < 0
    (run,) = site.instance.get_runs()
    assert (run.status, site.materialized("totals")) == (dg.DagsterRunStatus.STARTED, DAYS[:3])
    assert tick() == 1
    assert site.instance.get_run_by_id(run.run_id).is_failure
    plan = site.instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
    assert site.instance.run_domain.get_keys_to_reexecute(run.run_id, plan)[0] == {key("events"), key("totals")}
    assert (site.shown("totals"), site.colours("totals")) == ("+++++", "+++++")


@pytest.mark.usefixtures("green")
def test_the_sensor_shows_an_ingest_and_a_revocation_from_the_command_line(site, tick):
    site.folder.deliver("late.csv", BACKDATED)
    site.folder.api.ingest()
    assert (tick(), tick()) == (1, 0)
    assert not site.check("history/events", name="no_backdating").passed
    site.folder.api.revoke("events", "data/late.csv", reason="Sent by mistake.")
    assert (tick(), tick()) == (1, 0)
    assert values(site.materializations("history/events")[-1])["reason"] == "Sent by mistake."


def test_a_lost_ledger_is_red_until_it_is_restored_and_the_others_go_on(site, tick, tmp_path):
    site.backfill(None, DAYS[2])
    ledger = site.folder.root / ".replay" / "ledger" / DAYS[1]
    shutil.copytree(ledger, tmp_path / "backup")
    site.folder.backfill(DAYS[3], DAYS[3])
    shutil.rmtree(ledger)
    assert (tick(), tick()) == (1, 0)
    assert site.colours("totals") == "+x++."
    assert values(site.check("totals", DAYS[1]))["causes"] == "storage_damaged"
    with dg.build_schedule_context(site.instance) as context:
        (request,) = site.definitions.resolve_schedule_def("shop_verify_schedule").evaluate_tick(context).run_requests
    assert request.run_config == {"from": DAYS[0], "to": DAYS[3]}
    shutil.copytree(tmp_path / "backup", ledger)
    tick()
    assert site.colours("totals") == "++++."


@pytest.mark.usefixtures("green")
def test_a_damaged_history_is_red_until_it_is_restored(site, tick):
    entry = site.folder.root / ".replay" / "history" / "events" / "log" / "0000000001.json"
    backup = entry.read_bytes()
    entry.unlink()
    assert (tick(), tick()) == (1, 0)
    assert "damage" in site.check("history/events", name="no_refused_files").metadata
    entry.write_bytes(backup)
    assert (tick(), tick()) == (1, 0)
    assert site.check("history/events", name="no_refused_files").passed


def test_a_removed_model_is_not_reported_as_an_asset(site):
    model = site.folder.write("models/gone.sql", "FROM totals")
    site.folder.backfill(None, DAYS[0])
    model.unlink()
    assert site.run("publish", partition_key=DAYS[0]).success
    for job, config in {"verify": {}, "sync": {}, "acknowledge": {"all": True, "reason": "Retired."}}.items():
        assert site.run(job, config).success
    assert (site.materialized("gone"), site.colours("gone")) == ([], ".....")
