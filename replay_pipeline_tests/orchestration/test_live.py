"""A run shows each batch as it commits, and what it leaves unfinished is never green."""

import dagster as dg
import pytest
import time_machine

from replay_pipeline import clock
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.options import RunOptions, Selection
from replay_pipeline.orchestration import dagster_tags, launch
from replay_pipeline.orchestration.progress import ProgressLog
from replay_pipeline.runs.execution import engine
from replay_pipeline_tests.orchestration.helpers import (
    BACKDATED,
    BALANCE,
    BALANCE_COLUMNS,
    DAYS,
    key,
    proposed,
    span,
    values,
)

pytestmark = pytest.mark.slow
ALL = span(DAYS[0], DAYS[-1])
EXPORT = '[exports.lake]\nselect = ["totals"]\nto = "out/lake"'


def test_batches_show_while_the_run_goes_on_and_stay_when_it_is_cancelled(site, monkeypatch):
    monkeypatch.setattr(engine, "_BATCH", 2)
    seen = []

    def watch(task, done, total):
        if task == "backfill":
            seen.append(site.states("totals"))
        if (task, done) == ("backfill", 5):
            raise KeyboardInterrupt

    project = ProjectContext.load(site.folder.root)
    project.progress = watch
    with pytest.raises(KeyboardInterrupt):
        launch.backfill(project, Selection(), RunOptions())
    assert seen == ["~~~~~"] * 2 + ["++~~~"] * 2 + ["++++~"]
    assert (site.materialized("totals"), site.colours("totals")) == (DAYS[:4], "++++.")
    (run,) = site.instance.get_runs()
    plan = site.instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
    assert site.instance.run_domain.get_keys_to_reexecute(run.run_id, plan)[0] == {key("events"), key("totals")}


def test_a_next_step_covers_the_partitions_of_later_batches(green, monkeypatch):
    monkeypatch.setattr(engine, "_BATCH", 2)
    green.folder.write("models/totals.sql", "SELECT count(*) AS n, sum(least(amount, 15)) AS total FROM events")
    green.backfill()
    check = green.check("totals", DAYS[1])
    assert (proposed(check, "")["from"], proposed(check, "")["to"]) == (DAYS[1], DAYS[4])
    assert "differing_rows" in check.metadata


def test_a_next_step_names_all_that_a_restatement_would_publish(site):
    site.folder.with_events(tables=BALANCE_COLUMNS).write("models/balance.sql", BALANCE)
    site.folder.write("models/part.sql", "SELECT total AS part FROM totals WHERE $partition_date = '2026-01-04'")
    site.folder.backfill()
    site.folder.deliver("late.csv", BACKDATED)
    site.folder.api.ingest()
    site.folder.api.acknowledge(DAYS[3], DAYS[4], ["events", "totals", "balance"], reason="Closed.")
    site.backfill()
    step = values(check := site.check("part", DAYS[3]))["next_step"]
    assert "also publishes the acknowledged events, totals, balance anew" in step
    assert "later partitions of balance" in step
    assert "acknowledged events, totals, balance" in site.folder.replay("verify", status=1).stderr
    assert site.run("restate", proposed(check, "Found.")).success
    restated = {(row["asset"], row["partition"]) for row in site.folder.api.status().to_pylist() if row["version"] > 1}
    assert {name for name, day in restated if day == DAYS[3]} == {"events", "totals", "balance", "part"}
    assert ("balance", DAYS[4]) in restated


@pytest.mark.parametrize("job", ["acknowledge", "restate"])
def test_the_next_step_clears_a_late_file_that_was_acknowledged_and_then_revoked(red, tick, job):
    red.folder.api.acknowledge(all=True, reason="Closed.")
    red.folder.api.revoke("events", "data/late.csv", reason="Sent by mistake.")
    tick()
    assert (red.page("totals", DAYS[4])["status"], red.check("totals", DAYS[4]).severity.value) == ("backdated", "WARN")
    assert red.run(job, proposed(red.check("history/events", name="no_backdating"), "It is gone.")).success
    assert red.check("history/events", name="no_backdating").passed
    assert (red.page("totals", DAYS[4])["status"], red.colours("totals"), tick()) == ("published", "+++++", 0)


def test_later_steps_run_and_each_partition_is_materialized_once(site, monkeypatch):
    reader = dg.asset(lambda: None, name="reader", deps=[key("totals")])
    definitions = dg.Definitions.merge(
        site.definitions, dg.Definitions([reader], jobs=[dg.define_asset_job("shop_all")])
    )
    assert site.run("all", definitions=definitions, tags=ALL).is_node_success("reader")
    assert [each.partition for each in site.materializations("totals")] == DAYS
    monkeypatch.setattr(dagster_tags, "ALREADY_REPORTED", "a name that Dagster does not know")
    assert site.run("all", definitions=definitions, tags=ALL).is_node_success("reader")
    assert (site.colours("totals"), [site.page("totals", day)["version"] for day in DAYS]) == ("+++++", [1] * 5)


def test_an_export_that_keeps_failing_is_tried_less_often_until_it_works(site, tick):
    site.folder.with_events(tables=EXPORT).backfill()
    site.folder.api.export()
    site.folder.deliver("late.csv", BACKDATED)
    site.folder.api.ingest()
    site.folder.api.restate(all=True, reason="Found.")
    (file,) = (site.folder.root / ".replay" / "outputs").glob(
        site.folder.api.store().ledger(DAYS[4]).latest()["totals"].storage.file.split("/")[-1]
    )
    file.rename(aside := site.folder.root / "aside")
    assert [tick() for _ in range(8)][-3:] == [1, 0, 0]
    assert DAYS[4] in values(site.check("export/lake", name="up_to_date"))["error"]
    aside.rename(file)
    with time_machine.travel(clock.now().timestamp() + 601):
        assert (tick(), tick()) == (1, 0)
    assert site.check("export/lake", name="up_to_date").passed


def test_a_partition_that_the_ledger_lacks_is_not_green(site, tick):
    site.backfill(None, DAYS[3])
    site.instance.report_runless_asset_event(dg.AssetMaterialization(key("totals"), partition=DAYS[4]))
    assert (tick(), tick(), site.colours("totals")) == (1, 0, "++++x")
    site.backfill(DAYS[4], DAYS[4])
    assert (tick(), site.colours("totals")) == (0, "+++++")


def test_the_time_left_follows_the_pace(monkeypatch):
    lines, now = [], iter([100, 101, 104, 105, 120, 130])
    monkeypatch.setattr("replay_pipeline.orchestration.progress.monotonic", lambda: next(now))
    log = ProgressLog(lines.append, None)
    for done in (1, 2, 5, 6, 11, 101):
        log("backfill", done, 101)
    assert lines == [
        "backfill: 5 of 101, about 1.6m left.",
        "backfill: 11 of 101, about 3m left.",
        "backfill: 101 of 101, done.",
    ]
