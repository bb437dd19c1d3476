import sqlite3
import threading

import dagster as dg
import pytest

from replay_pipeline_tests.orchestration.helpers import key, span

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
