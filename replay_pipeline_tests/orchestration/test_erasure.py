"""An erasure takes the person out of Dagster's storage, and Dagster then shows the ledger again."""

import gc
import os
import uuid
from contextlib import closing
from urllib.parse import urlsplit

import dagster as dg
import pandas as pd
import psycopg2
import pytest

from replay_pipeline import rerun_checks
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.options import RunOptions, Selection
from replay_pipeline.orchestration import launch
from replay_pipeline.orchestration.instance import open_instance
from replay_pipeline_tests.maintenance.helpers import erase, traces
from replay_pipeline_tests.orchestration.helpers import DAYS, ROWS, failure_of, values
from replay_pipeline_tests.runs.helpers import edit

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::dagster.BetaWarning")]
WHO = "Zq7änn"
TABLES = '[models.copied.warnings]\nsmall = "FROM copied WHERE amount > 50"\n'


@pytest.fixture
def quoting(site):
    """She is in previews, a warning's sample, a refusal and a model's error."""
    folder = site.folder.with_events(*ROWS, f"{WHO},1,2026-01-04T10:00Z,77177", tables=TABLES)
    folder.write("models/copied.sql", "FROM events")
    folder.write("models/broken.sql", "SELECT id::INTEGER AS n FROM events WHERE amount > 50")
    folder.deliver("bad.csv", f"x,1,2026-02-01T10:00Z,{WHO}")
    return site


def in_files(site):
    return traces(site.folder) + traces(site.folder, '"amount": 77177')


def test_after_a_plain_backfill_and_an_erasure_from_the_command_line(quoting, tick):
    quoting.backfill(), quoting.backfill(DAYS[4])
    quoting.instance.delete_run(quoting.instance.get_runs(limit=1)[0].run_id)
    assert any(".dagster/history" in each for each in traces(quoting.folder))
    done = quoting.folder.replay("erase", "events", f"id={WHO}", "--reason", "request 7", env={"REPLAY_AUTHOR": "dpo"})
    assert ("Dagster's storage" in done.stderr, in_files(quoting)) == (True, [])
    assert (tick(), tick(), quoting.colours("copied")) == (1, 0, "+++++")
    for asset in ("copied", "history/events"):
        shown = values(quoting.materializations(asset)[-1])
        assert (shown["erasure"], shown["erased_by"]) == ("request 7", "dpo")
    assert values(quoting.materializations("copied")[0])["dagster/partition_row_count"] == 1
    quoting.backfill()
    assert (in_files(quoting), quoting.colours("copied", "small")) == ([], "+++++")


def test_from_the_launchpad(quoting, tick, monkeypatch):
    quoting.backfill()
    config = {"source": "events", "where": ["id=${WHO}"], "reason": "request 7"}
    assert "WHO" in failure_of(quoting.run("erase", config))
    for dry_run in (True, False):
        assert quoting.run("erase", config | {"where": ["amount=77177"], "dry_run": dry_run}).success
    assert (tick(), tick(), in_files(quoting), traces(quoting.folder, "=77177")) == (1, 0, [], [])
    assert quoting.totals()[DAYS[4]] == 70
    monkeypatch.setenv("WHO", "c")
    assert quoting.run("erase", config).success
    assert quoting.totals()[DAYS[4]] == 30


def test_an_instance_that_the_erasure_never_saw_is_cleared_by_its_sensor(quoting, tick, monkeypatch):
    quoting.backfill()
    monkeypatch.setattr("replay_pipeline.traces.dagster_homes", lambda config: [])
    erase(quoting.folder, {"id": WHO}, "events")
    assert in_files(quoting)
    assert (tick(), tick(), in_files(quoting)) == (1, 0, [])


def test_no_later_run_repeats_what_such_an_instance_still_holds(quoting, tick, monkeypatch):
    """The warning quotes another asset's rows, so its own digest stays."""
    quoting.folder.with_events(tables='[models.one.warnings]\nsmall = "FROM events WHERE amount > 50"\n')
    quoting.folder.write("models/one.sql", "SELECT max(amount) > 0 AS one FROM events")
    quoting.backfill()
    assert WHO in str(values(quoting.check("one", DAYS[4], "small")))
    monkeypatch.setattr("replay_pipeline.traces.dagster_homes", lambda config: [])
    erase(quoting.folder, {"id": WHO}, "events")

    def stop(task, done, total):
        if task == "backfill":
            raise KeyboardInterrupt

    project = ProjectContext.load(quoting.folder.root)
    project.progress, project.warn = stop, print
    with pytest.raises(KeyboardInterrupt):
        launch.backfill(project, Selection(), RunOptions())
    tick()
    assert in_files(quoting) == []


def test_the_users_own_assets_and_their_baselines(green, request):
    gc.disable(), request.addfinalizer(gc.enable)  # a collection would release a lock that the check has left
    frame = pd.DataFrame({"name": ["a", WHO]})

    @dg.asset(io_manager_key="memory")
    def theirs(context):
        context.log.info(f"Writing to\n{WHO} and a")
        return frame

    def check():
        checks = rerun_checks(theirs, store=green.folder.root / ".replay")
        result = dg.materialize([theirs, *checks], instance=green.instance, resources={"memory": dg.mem_io_manager})
        return result.run_id, result.get_asset_check_evaluations()[0]

    run, _ = check()
    green.folder.deliver("more.csv", f"{WHO},1,2026-02-01,1"), green.folder.api.ingest()
    kept = green.folder.write(".dagster/storage/theirs", WHO)
    assert str(kept) in erase(green.folder, {"id": WHO}, "events").notes[-2]
    kept.unlink()
    assert (erase(green.folder, {"id": WHO}, "events").succeeded, traces(green.folder)) == (True, [])
    assert "Writing to\n[erased] and a" in [each.user_message for each in green.instance.all_logs(run)]
    frame = frame[:1]
    _, result = check()
    assert (result.passed, "only its digest is kept" in values(result)["explanation"]) == (False, True)
    assert green.folder.api.fsck().damage == []


def test_on_postgresql(quoting, tmp_path, monkeypatch):
    if not (server := os.environ.get("REPLAY_TEST_POSTGRES")):
        pytest.skip("REPLAY_TEST_POSTGRES names no server")
    name = f"dagster_{uuid.uuid4().hex}"
    url = urlsplit(server)._replace(path=name).geturl()

    def run(address, statement):
        with closing(psycopg2.connect(address)) as connection, connection.cursor() as cursor:
            connection.autocommit = True
            cursor.execute(statement)
            return cursor.description and cursor.fetchall()

    def holding():
        tables = run(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        return [table for (table,) in tables if run(url, f"SELECT 1 FROM {table} AS t WHERE t::text ILIKE '%zq7%'")]

    run(server, f"CREATE DATABASE {name}")
    (home := tmp_path / "home").mkdir()
    (home / "dagster.yaml").write_text("storage:\n  postgres:\n    postgres_url: {env: DAGSTER_DATABASE}\n")
    monkeypatch.setenv("DAGSTER_HOME", str(home)), monkeypatch.setenv("DAGSTER_DATABASE", url)
    edit(quoting.folder, "replay.toml", DAYS[0], DAYS[3]), quoting.backfill()
    with open_instance(home) as instance:
        dg.materialize([dg.asset(lambda: None, name="theirs")], instance=instance, tags={"about": WHO})
    assert {"event_logs", "asset_check_executions", "asset_keys", "runs", "run_tags"} <= set(holding())
    monkeypatch.delenv("DAGSTER_DATABASE")
    report = erase(quoting.folder, {"id": WHO}, "events")
    assert (report.succeeded, f"Not searched: Dagster's storage in {home}" in report.notes[-2]) == (False, True)
    monkeypatch.setenv("DAGSTER_DATABASE", url)
    assert (erase(quoting.folder, {"id": WHO}, "events").succeeded, holding()) == (True, [])
    with open_instance(home) as instance:
        assert {bool(instance.all_logs(each.run_id)) for each in instance.get_runs()} == {True}
