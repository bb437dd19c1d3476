"""Dagster shows what the ledger says, under a real webserver and daemon.

One server has a project for each test. The last test kills it, so the order matters.
"""

import json
import re
import runpy

import dagster as dg
import duckdb
import pytest
from playwright.sync_api import expect

from replay_pipeline.options import author
from replay_pipeline.orchestration.instance import open_instance, prepare_home
from replay_pipeline_tests.calendars.helpers import CLOSES, with_close
from replay_pipeline_tests.orchestration import browser
from replay_pipeline_tests.orchestration.helpers import (
    BACKDATED,
    BALANCE,
    BALANCE_COLUMNS,
    DAYS,
    ROWS,
    Site,
    key,
    proposed,
    records,
    span,
    values,
    wait_for,
)
from replay_pipeline_tests.orchestration.server import Server
from replay_pipeline_tests.support import Folder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("served")]

SETTINGS = """
telemetry: {enabled: false}
nux: {enabled: false}
"""
DEFINITIONS = """
import time
from pathlib import Path

import dagster as dg

import replay_pipeline
from orders import checks, orders
from replay_pipeline.orchestration import heartbeat

ROOT = Path(__file__).parent
heartbeat.BEAT_SECONDS = 2


def export(name, end):
    @dg.asset(name=f"{name}_export", partitions_def=dg.DailyPartitionsDefinition("2026-01-01", end))
    def asset(context: dg.AssetExecutionContext):
        day = context.partition_key
        assert not (ROOT / name / f"fail-{day}").exists()
        while (ROOT / name / f"hold-{day}").exists():
            (ROOT / name / "export-held").touch()
            time.sleep(0.2)
        (ROOT / name / "next").mkdir(exist_ok=True)
        (ROOT / name / "next" / day).write_text(f"id,revision,available_at,amount\\n{day},1,{day}T10:00Z,10\\n")
        (ROOT / name / "data").mkdir(exist_ok=True)
        (ROOT / name / "next" / day).rename(ROOT / name / "data" / f"{day}.csv")

    return asset


def project(name, end=None, schedule=False, sensor=False, upstream=None):
    # A schedule that is wanted ticks each minute once its project is edited, and none ticks by chance.
    built = replay_pipeline.build_definitions(ROOT / name, {"events": export(name, end)} if end else upstream)
    edited = ROOT / name / "models" / "renamed.sql"
    daily = built.schedules[0]
    often = dg.ScheduleDefinition(
        name=daily.name,
        cron_schedule="* * * * *",
        job_name=daily.job_name,
        execution_fn=lambda context: (yield from daily.evaluate_tick(context).run_requests if edited.exists() else ()),
        default_status=daily.default_status,
    )
    # A sensor that is wanted ticks every few seconds, while its project has a file named watch.
    watch = ROOT / name / "watch"
    eager = dg.SensorDefinition(
        name=built.sensors[0].name,
        job_name=built.sensors[0].job_name,
        evaluation_fn=lambda context: built.sensors[0](context) if watch.exists() else None,
        minimum_interval_seconds=1,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    return dg.Definitions(assets=built.assets, jobs=built.jobs, schedules=[often] * schedule, sensors=[eager] * sensor)


defs = dg.Definitions.merge(
    project("ticked", "2026-01-03", schedule=True),
    project("watched", sensor=True),
    project("chained", "2026-01-06"),
    project("raced", "2026-01-06"),
    project("killed", "2026-01-06"),
    project("gapped", upstream={"events": "gapped_export"}),
    dg.Definitions(assets=[export("gapped", "2026-01-06"), orders], asset_checks=checks),
    *map(project, ["retried", "extended", "repaired", "waiting", "cancelled", "closed", "shop"]),
    dg.Definitions(executor=dg.in_process_executor),
)
"""
ORDERS = """
import os

import dagster as dg
import pandas as pd

import replay_pipeline


@dg.asset(key_prefix="shop", group_name="own", partitions_def=dg.DailyPartitionsDefinition("2026-01-01", "2026-01-06"))
def orders() -> pd.DataFrame:
    return pd.DataFrame({"id": [1], "_change": [os.environ["CHANGE"]]})


checks = replay_pipeline.rerun_checks(orders, store="originals", key="id")
"""
HELD = """
import os, time
import replay_pipeline

@replay_pipeline.model
def held(totals):
    while os.path.exists({hold!r}):
        open({hold!r} + "-reached", "w").close()
        time.sleep(0.2)
    return totals
"""
FAILING = """
SELECT CASE WHEN day($partition_date) IN (2, 4) THEN error('bad day') ELSE count(*) END AS n, sum(amount) AS total
FROM events
"""
LAKE = '\n[exports.lake]\nselect = ["totals"]\nto = "out/lake"'
EXPORTED = dict(zip(DAYS, (10, 20, 30), strict=False))
ALL = span(DAYS[0], DAYS[-1])


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    root = Folder(tmp_path_factory.mktemp("served")).with_events()
    root.write("definitions.py", DEFINITIONS)
    root.write("orders.py", ORDERS)
    root.write(".dagster/dagster.yaml", SETTINGS)
    with open_instance(prepare_home(root.root / ".dagster")) as instance:
        found = {"root": root}
        exported = ("ticked", "chained", "raced", "gapped")
        for name in (*exported, "killed", "retried", "watched", "extended", "repaired", "waiting", "cancelled"):
            rows = () if name in exported else ROWS
            end = {"ticked": DAYS[1], "extended": DAYS[2]}.get(name, DAYS[-1])
            tables = '[models.totals]\nkey = ["n"]' + LAKE * (name in ("retried", "watched"))
            folder = Folder(root.root / name).with_events(*rows, name=name, end=end, tables=tables)
            found[name] = Site(folder, instance, name)
        for name in ("killed", "cancelled"):
            found[name].folder.write("models/held.py", HELD.format(hold=str(root.root / name / "hold")))
        found["watched"].folder.write("models/totals.sql", FAILING)
        found["watched"].folder.write("out", "A file is in the export's way.")
        found["repaired"].folder.write("models/doubled.sql", "SELECT 2 * total AS total FROM totals")
        found["ticked"].folder.write("models/copy.sql", "FROM totals")
        found["gapped"].folder.write(f"fail-{DAYS[1]}", "")
        shop = Folder(root.root / "shop").with_events(*ROWS, tables=BALANCE_COLUMNS)
        shop.write("models/balance.sql", BALANCE)
        found["closed"] = Site(with_close(Folder(root.root / "closed"), name="closed"), instance, "closed")
        yield found | {"shop": Site(shop, instance)}


@pytest.fixture(scope="module")
def server(sites):
    with Server(sites["root"].root) as running:
        models = sites["ticked"].folder.root / "models"
        (models / "copy.sql").rename(models / "renamed.sql")
        yield running


@pytest.fixture
def page(server):
    with browser.open_page(server.address) as page:
        yield page


@pytest.fixture(scope="module")
def backfills(server):
    """A backfill waits between its steps, so these go on beside other tests."""

    def of_all(project):
        assets = [key(name, project) for name in ("history/events", "events", "totals")]
        return server.backfill(DAYS[:3], assets=[dg.AssetKey(f"{project}_export"), *assets])

    watched = [key(name, "watched") for name in ("history/events", "events", "totals", "export/lake")]
    return {"chained": of_all("chained"), "gapped": of_all("gapped"), "watched": server.backfill(DAYS, assets=watched)}


def test_a_backfill_of_a_close_publishes_and_shows_the_days_that_it_needs(server, sites):
    site, labels = sites["closed"], [each.removeprefix("close.") for each in CLOSES]
    assert server.backfilled(server.backfill(labels, assets=[key("close/rollup", "closed")])) == "COMPLETED_SUCCESS"
    assert [server.partitions(key(each, "closed")) for each in ("close/rollup", "daily")] == [(2, 0), (6, 0)]
    assert site.folder.api.show("rollup", CLOSES[1]).to_pylist() == [{"total": 56}]


@pytest.mark.usefixtures("backfills")
def test_no_day_of_a_jobs_backfill_is_published_before_a_slow_export(server, sites):
    site = sites["raced"]
    hold = site.folder.write(f"hold-{DAYS[0]}", "")
    backfill = server.backfill(DAYS[:3], job="raced_publish")

    def waiting():
        runs = site.instance.get_runs(dg.RunsFilter(job_name="raced_publish"))
        logs = [event.user_message for run in runs for event in site.instance.all_logs(run.run_id)]
        return sum(line.startswith(f"Waiting for raced_export for {DAYS[0]}") for line in logs)

    wait_for(lambda: waiting() == 2 or site.materialized("totals"))
    assert site.totals() == {}
    hold.unlink()
    assert server.backfilled(backfill) == "COMPLETED_SUCCESS"
    assert site.totals() == EXPORTED
    assert site.check("history/events", name="no_backdating").passed


def test_reexecuting_from_asset_failure_fills_the_days_that_failed(server, sites):
    site = sites["retried"]
    sound = (site.folder.root / "models/totals.sql").read_text()
    site.folder.write("models/totals.sql", FAILING)
    run = server.launch("retried_publish", tags=ALL)
    assert server.finished(run) == "FAILURE"
    assert server.partitions(key("totals", "retried")) == (3, 2)
    site.folder.write("models/totals.sql", sound)
    assert server.finished(server.reexecute(run, "FROM_ASSET_FAILURE")) == "SUCCESS"
    assert server.partitions(key("totals", "retried")) == (5, 0)
    assert (site.colours("totals"), list(site.totals().values())) == ("+++++", [10, 30, 30, 70, 70])
    assert exported(site) == DAYS


def exported(site):
    """The days in the export's files."""
    files = [str(each) for each in site.folder.root.glob("out/lake/totals/**/*.parquet")]
    return files and [
        day for (day,) in duckdb.execute("SELECT _partition::TEXT FROM read_parquet(?) ORDER BY 1", [files]).fetchall()
    ]


def test_the_sensor_exports_and_shows_what_runs_failed_on_or_took_with_them(server, sites, backfills):
    site, sound = sites["watched"], "SELECT count(*) AS n, sum(amount) AS total FROM events"
    totals = key("totals", "watched")

    def after_a_tick(condition):
        watch = site.folder.write("watch", "")
        wait_for(condition)
        watch.unlink()
        wait_for(lambda: all(run.is_finished for run in runs_of(site, "sync")))

    assert server.backfilled(backfills["watched"]) == "COMPLETED_FAILED"
    assert (site.states("totals", "key"), server.check_statuses(key("export/lake", "watched"))) == ("+!+!+", ["FAILED"])
    (site.folder.root / "out").unlink()
    after_a_tick(lambda: site.check("export/lake", name="up_to_date").passed)
    assert exported(site) == DAYS[::2]
    assert (site.states("totals", "key"), site.states("totals"), server.partitions(totals)) == (
        "+s+s+",
        "+s+s+",
        (3, 2),
    )
    assert "bad day" in site.page("totals", DAYS[1])["error"]

    site.folder.write("models/totals.sql", sound)
    run = server.launch("watched_publish", tags=ALL)
    assert server.finished(run) == "SUCCESS"
    server.delete(run)
    server.wipe(key("events", "watched"))
    site.folder.write("models/totals.sql", FAILING)
    site.folder.replay("backfill", "--direct", status=1)
    after_a_tick(lambda: site.colours("totals") == "+x+x+")
    assert "bad day" in values(site.check("totals", DAYS[3]))["error"]
    assert [site.page("totals", day)["version"] for day in DAYS] == [1] * 5
    assert (server.partitions(key("events", "watched")), site.colours("events")) == ((5, 0), "+++++")


def test_a_backfill_of_a_model_alone_ingests_the_file_that_waits(server, sites):
    site = sites["waiting"]
    site.folder.backfill()
    site.folder.deliver("late.csv", BACKDATED)
    assert server.finished(server.launch("__ASSET_JOB", tags=ALL, assets=[key("totals", "waiting")])) == "SUCCESS"
    assert site.colours("totals") == "+++xx"
    assert values(site.check("history/events", name="no_backdating"))["changed_by"] == "data/late.csv"


def test_the_repair_jobs_take_a_checks_next_step_and_show_who_decided_and_why(server, sites):
    site, fourth = sites["repaired"], {"to": DAYS[3]}
    site.folder.backfill()
    site.folder.deliver("late.csv", BACKDATED)
    assert site.run("publish", tags=ALL).success

    def launch(job, config):
        assert server.finished(server.launch(f"repaired_{job}", config)) == "SUCCESS"

    def decided(told):
        return told["reason"], told["author"]

    launch("acknowledge", proposed(site.check("totals", DAYS[3]), "Closed.") | {"select": ["events", "totals"]})
    assert (site.colours("events"), site.colours("totals"), site.colours("doubled")) == ("+++++", "+++++", "+++xx")
    assert (
        decided(values(site.check("totals", DAYS[3]))) == decided(site.page("totals", DAYS[3])) == ("Closed.", author())
    )
    assert "publishes the acknowledged events, totals anew" in values(site.check("doubled", DAYS[3]))["next_step"]
    launch("restate", proposed(site.check("doubled", DAYS[3]), "A row was missing.") | fourth)
    assert decided(values(site.materializations("totals")[-1])) == ("A row was missing.", author())
    assert site.page("doubled", DAYS[4])["status"] == "mismatch"
    launch("revoke", {"source": "events", "file": "data/late.csv", "reason": "Sent by mistake."})
    revoked = values(site.materializations("history/events")[-1])
    assert (decided(revoked), revoked["revoked"]) == (("Sent by mistake.", author()), "data/late.csv")
    assert (site.colours("doubled"), site.page("doubled", DAYS[4])["status"]) == ("+++x+", "published")
    assert site.run("restate", proposed(site.check("history/events", name="no_backdating"), "It is gone.")).success
    assert (site.colours("doubled"), site.check("history/events", name="no_backdating").passed) == ("+++++", True)


def test_a_cancelled_rerun_leaves_all_as_it_was(server, sites):
    site = sites["cancelled"]
    assert site.run("publish", tags=ALL).success
    hold = site.folder.write("hold", "")
    run = server.launch("cancelled_publish", tags=ALL)
    wait_for((site.folder.root / "hold-reached").exists)
    server.cancel(run)
    wait_for(lambda: server.run_status(run) != "STARTED")
    hold.unlink()
    assert server.finished(run) == "CANCELED"
    assert [site.colours("totals", "key"), site.colours("totals"), site.colours("held")] == ["+++++"] * 3
    assert server.partitions(key("totals", "cancelled")) == (5, 0)


def test_execute_all_compares_what_was_materialized_from_another_folder(server, sites, tmp_path, monkeypatch):
    site, root = sites["shop"], sites["root"].root
    monkeypatch.chdir(tmp_path)
    own = runpy.run_path(str(root / "orders.py"))
    for day, change, checks in [(0, "insert", own["checks"]), (0, "update", []), (1, "insert", [])]:
        monkeypatch.setenv("CHANGE", change)
        dg.materialize([own["orders"], *checks], instance=site.instance, partition_key=DAYS[day])
    assert server.finished(server.launch("__ASSET_JOB", checks=[(key("orders"), "reproducible")])) == "SUCCESS"
    assert (site.colours("orders"), server.check_statuses(key("orders"))) == ("x+...", ["SUCCEEDED"])
    (row,) = records(site.check("orders", DAYS[0]).metadata["differing_rows"])
    assert (row["_change"], row["_change__was"], row["_change_"]) == ("changed", "insert", "update")
    assert not (tmp_path / "originals").exists()


def test_the_schedule_publishes_two_days_of_a_daily_upstream_although_a_model_was_renamed(server, sites):
    site = sites["ticked"]
    wait_for(lambda: site.colours("totals") == "++..." or any(each.is_failure for each in runs_of(site, "publish")))
    assert site.totals() == {DAYS[0]: 10, DAYS[1]: 20}
    assert [server.finished(run.run_id) for run in runs_of(site, "publish")] == ["SUCCESS"] * 2
    assert site.materialized("renamed") == DAYS[:2]
    assert "removed ticked/copy. To see that, reload the definitions" in site.logs(runs_of(site, "publish")[0].run_id)


def runs_of(site, job):
    return site.instance.get_runs(dg.RunsFilter(job_name=f"{site.name}_{job}"))


def test_a_backfill_of_a_model_with_all_that_is_upstream_runs_all_of_it(server, sites, backfills):
    assert server.backfilled(backfills["chained"]) == "COMPLETED_SUCCESS"
    assert sites["chained"].totals() == EXPORTED
    assert server.partitions(key("totals", "chained")) == (3, 0)


def test_a_backfill_of_all_publishes_the_days_before_a_failed_export_and_no_later_one(server, sites, backfills):
    assert server.backfilled(backfills["gapped"]) == "COMPLETED_FAILED"
    assert sites["gapped"].totals() == {DAYS[0]: 10}
    assert sites["gapped"].colours("totals") == "+...."


@pytest.mark.skipif(not browser.CHROMIUM, reason="chromium is not installed")
def test_in_a_browser_a_backfill_then_a_red_check_then_its_restatement(server, sites, page):
    site = sites["shop"]
    page.goto("/locations/definitions.py/asset-groups/shop")
    for tag in ("history", "snapshot"):  # of the two nodes named events
        expect(page.get_by_text(tag, exact=True).first).to_be_visible()
    page.get_by_role("button", name="Materialize all").click()
    page.get_by_role("dialog").get_by_text("All", exact=True).click()
    page.get_by_role("button", name="Launch backfill").click()
    page.wait_for_selector("role=dialog", state="detached")
    page.goto("about:blank")  # the graph would keep polling and drawing
    (backfill,) = wait_for(
        lambda: [each for each in site.instance.get_backfills() if key("balance") in (each.asset_selection or ())]
    )
    assert server.backfilled(backfill.backfill_id) == "COMPLETED_SUCCESS"
    assert [site.colours(asset) for asset in ("events", "totals", "balance")] == ["+++++"] * 3
    browser.open_check(page, passed=5, failed=0)

    site.folder.deliver("late.csv", BACKDATED)
    site.folder.replay("backfill", status=1, env={"DAGSTER_HOME": str(sites["root"].root / ".dagster")})
    browser.open_check(page, passed=3, failed=2)
    page.get_by_text(DAYS[3], exact=True).first.click()
    for shown in ("backdated_input", "data/late.csv", "1140"):
        expect(page.get_by_role("cell", name=shown).first).to_be_visible()
    proposed = json.loads(re.search(r"\{.*\}", page.get_by_role("cell", name="shop_restate").inner_text())[0])

    browser.launch(page, "shop_restate", proposed | {"reason": "A row was missing."})
    browser.open_check(page, passed=5, failed=0)
    assert site.folder.api.show("balance", DAYS[3], version=1).to_pylist() == [{"balance": 140}]
    assert site.folder.api.show("balance", DAYS[3]).to_pylist() == [{"balance": 1140}]

    page.goto("/assets/shop/totals?view=overview")
    expect(page.locator("pre", has_text="FROM events")).to_be_visible()
    expect(page.get_by_role("cell", name="From events.amount")).to_be_visible()
    page.get_by_text("Plots", exact=True).click()
    expect(page.locator("canvas")).to_have_count(2)  # the row counts and the versions
    site.folder.write("models/totals.sql", "SELECT count(*) AS n, max(amount) AS total FROM events")
    browser.launch(page, "shop_plan", {})
    expect(page.get_by_text("totals: changed")).to_be_visible()


def test_a_run_of_a_renamed_check_asks_for_a_reload_which_reaches_the_daemon_that_backfills(server, sites):
    site, totals = sites["extended"], key("totals", "extended")
    site.folder.with_events(name="extended", tables='[models.totals.checks]\nsome = "FROM totals WHERE n = 0"')
    run = server.launch("__ASSET_JOB", tags=span(*DAYS[:2]), assets=[totals], checks=[(totals, "key")])
    assert server.finished(run) == "FAILURE"
    assert "reload the definitions" in site.logs(run)
    assert "framework error" not in site.logs(run)
    server.reload()
    # The daemon looks for a reload once a second, so a backfill that is launched at once can come before it.
    backfills = (server.backfill(DAYS[3:], assets=[key("events", "extended"), totals]) for _ in range(3))
    assert "COMPLETED_SUCCESS" in map(server.backfilled, backfills)
    assert site.totals() == {DAYS[3]: 70, DAYS[4]: 70}
    assert site.colours("totals", "some") == "...++"


def test_runs_that_died_with_the_server_are_failed_at_start_up_and_the_sensor_goes_on(server, sites):
    site = sites["killed"]
    site.folder.backfill()
    holds = [site.folder.write(name, "") for name in ("hold", f"hold-{DAYS[0]}")]
    runs = [
        server.launch("__ASSET_JOB", tags=ALL, assets=[key("held", "killed")]),
        server.launch("killed_publish", tags={"dagster/partition": DAYS[0]}),
    ]
    wait_for(lambda: all((site.folder.root / name).exists() for name in ("hold-reached", "export-held")))
    for is_updated in [site.age(run, minutes=120) for run in runs]:
        wait_for(is_updated)
    elsewhere = [site.run_elsewhere(space="another container", started=-9), site.run_elsewhere(host="elsewhere")]
    server.kill()
    for hold in holds:
        hold.unlink()
    server.start(site.folder.root)  # it has no definitions.py, so this serves the default definitions
    assert [server.run_status(run) for run in runs] == ["FAILURE"] * 2
    site.folder.write("models/added.sql", "FROM totals")
    site.folder.deliver("late.csv", BACKDATED)
    site.folder.api.ingest()
    site.folder.replay("restate", "--all", "--reason", "A row was missing.")
    (state,) = wait_for(lambda: [each for each in site.instance.all_instigator_state() if each.name == "killed_sensor"])
    sensor = state.instigator_origin_id, state.selector_id
    ticks = wait_for(lambda: [each for each in site.instance.get_ticks(*sensor) if each.skip_reason])
    assert "in progress" in ticks[0].skip_reason
    assert [server.run_status(run) for run in elsewhere] == ["STARTED"] * 2
    for run in elsewhere:
        site.age(run, minutes=11)
    wait_for(lambda: [values(each)["version"] for each in site.materializations("held")].count(2) == 2)
    wait_for(lambda: all(run.is_finished for run in runs_of(site, "sync")))
    assert [server.run_status(run) for run in elsewhere] == ["FAILURE", "STARTED"]
    assert "added killed/added. To see that, reload the definitions" in site.logs(runs_of(site, "sync")[0].run_id)
    assert [site.colours(asset) for asset in ("events", "totals", "held")] == ["+++++"] * 3
    assert [server.partitions(key(asset, "killed")) for asset in ("events", "totals", "held")] == [(5, 0)] * 3
