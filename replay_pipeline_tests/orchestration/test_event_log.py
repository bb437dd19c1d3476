import json
import sqlite3
import sys
import threading

import dagster as dg
import pytest

from replay_pipeline.orchestration import dagster_tags
from replay_pipeline.orchestration.instance import open_instance
from replay_pipeline_tests.orchestration.helpers import Site, dagster_on_postgres, key, span

pytestmark = pytest.mark.slow


def test_a_run_may_have_more_partitions_than_one_statement_can_plan(site):
    site.folder.with_events(cadence="hourly", end="2026-02-14")
    with site.instance.event_log_storage.index_connection() as connection:
        connection.connection.driver_connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 8192)
    job = site.definitions.resolve_job_def("shop_publish")
    site.instance.create_run_for_job(
        job, tags=span("2026-01-01-00:00", "2026-02-14-23:00"), asset_selection={key("totals")}
    )
    check = dg.AssetCheckKey(key("totals"), "reproducible")
    assert len(site.instance.event_log_storage.get_asset_check_partition_info([check])) == 45 * 24


def test_a_plain_instance_is_told_of_each_event_as_it_is_written(site):
    run = site.instance.create_run_for_job(site.definitions.resolve_job_def("shop_sync"))
    site.instance.report_engine_event("first", run)
    told = threading.Event()
    with dg.DagsterInstance.from_config(str(site.folder.root / ".dagster")) as reader:
        reader.watch_event_logs(run.run_id, None, lambda event, cursor: "second" in event.message and told.set())
        site.instance.report_engine_event("second", run)
        assert told.wait(60)


def as_shown(site, days):
    """All that the UI asks for, less times and numbers of events."""
    instance, found = site.instance, {}
    for asset in ("events", "totals"):
        records = {
            each.partition_key: each
            for each in instance.fetch_materializations(key(asset), 100, ascending=True).records
        }
        found[asset] = [site.shown(asset, days), *(site.page(asset, day) for day in days)]
        found[asset, "tags"] = [records[day].asset_materialization.tags for day in days]
        kind = dg.DagsterEventType.ASSET_MATERIALIZATION
        found[asset, "versions"] = instance.event_log_storage.get_latest_tags_by_partition(
            key(asset), kind, [dagster_tags.DATA_VERSION]
        )
        for name in ("reproducible", "large")[: 1 + (asset == "totals")]:
            results = [site.check(asset, day, name) for day in days]
            for day, each in zip(days, results, strict=True):
                target = each.target_materialization_data
                assert (target.storage_id, target.run_id, target.timestamp) == (
                    records[day].storage_id,
                    records[day].run_id,
                    records[day].timestamp,
                )
            found[asset, name] = (
                site.states(asset, name, days),
                [(each.passed, each.severity, each.blocking, each.description, each.metadata) for each in results],
            )
    for run in instance.get_runs():
        events = [each.dagster_event for each in instance.all_logs(run.run_id) if each.step_key == "shop__partitions"]
        found["log"] = sorted(
            (each.event_type_value, each.partition or "")
            for each in events
            if each and "PLANNED" not in each.event_type_value
        )
    return found


@pytest.mark.parametrize("storage", ["ours", "sqlite", "postgres"])
def test_events_stored_in_batches_read_as_those_that_dagster_stores(site, storage, tmp_path, monkeypatch):
    days = [f"2026-01-{day:02}" for day in range(1, 15)]
    site.folder.with_events(tables='[models.totals]\nwarnings = { large = "FROM totals" }', end=days[-1]).backfill()
    site.folder.deliver('100% "late" \N{SNOWMAN} <987654321001>.csv', "z,1,2026-01-01T09:00Z,1000")
    site.folder.api.ingest()
    (home := tmp_path / "home").mkdir()
    settings = {"ours": {}, "sqlite": {"storage": {"sqlite": {"base_dir": str(home)}}}}
    (home / "dagster.yaml").write_text(json.dumps(settings[storage] if storage in settings else dagster_on_postgres()))

    def reported(own):
        assert own.run("publish", asset_selection=[key("events"), key("totals")], tags=span(days[0], days[-1])).success
        return as_shown(own, days)

    with open_instance(home) as instance:
        in_batches = reported(Site(site.folder, instance))
        (run,) = instance.get_runs()
        stored = instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
        assert sum(not each.message for each in stored) == 3 * (len(days) - 1)
    monkeypatch.delitem(sys.modules, "replay_pipeline.orchestration.internals.event_tables")
    monkeypatch.delattr("dagster._core.storage.event_log.schema.AssetEventTagsTable")
    assert reported(site) == in_batches
