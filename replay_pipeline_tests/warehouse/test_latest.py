import duckdb
import pytest

from replay_pipeline.orchestration.resource import Warehouse
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, LATE, from_warehouse
from replay_pipeline_tests.support import EVENTS, tuples

LATEST = "SELECT total, _partition, _version FROM latest.totals"


@pytest.mark.slow
def test_latest_is_the_newest_version_of_the_newest_partition(folder, change_files):
    folder.with_events(*DAILY).write("models/Ids.sql", "SELECT id FROM events")
    folder.backfill(None, DAYS[3])
    assert from_warehouse(folder, LATEST) == [(15, DAYS[3], 1)]
    folder.deliver("late.csv", LATE)
    folder.api.ingest()
    folder.api.restate(all=True, reason="late")
    assert from_warehouse(folder, LATEST) == tuples(folder.api.query(LATEST, published=True)) == [(115, DAYS[3], 2)]
    both = "SELECT (SELECT count(*) FROM latest.ids), (SELECT count(*) FROM ids)"
    assert from_warehouse(folder, both) == tuples(folder.api.query(both, published=True)) == [(5, 12)]


def test_latest_is_empty_if_the_newest_partition_is_or_if_there_is_none(folder):
    folder.with_events(*DAILY, end=DAYS[1]).write("models/few.sql", "FROM events WHERE $partition_date < '2026-01-02'")
    folder.backfill(select="few")
    assert from_warehouse(folder, "SELECT id FROM few") == [("e0",)]
    assert from_warehouse(folder, "SELECT id FROM latest.few") == from_warehouse(folder, LATEST) == []


def test_the_repeated_hour_is_later_than_the_first(folder):
    hours = {"start": "2025-10-26-01:00", "end": "2025-10-26-02:00+0100"}
    folder.configure(EVENTS % "", cadence="hourly", timezone="Europe/Oslo", **hours)
    folder.write("models/one.sql", "SELECT 1 AS one")
    folder.backfill(select="one")
    assert from_warehouse(folder, "SELECT _partition FROM latest.one") == [(hours["end"],)]


def test_the_resource_rebuilds_a_file_without_latest(folder):
    folder.with_events(*DAILY, end=DAYS[1]).backfill()
    with duckdb.connect(folder.root / "warehouse.duckdb") as db:
        db.execute("DROP SCHEMA latest CASCADE")
    with Warehouse.of(folder.api.config).get_connection() as db:
        assert db.execute(LATEST).fetchall() == [(3, DAYS[1], 1)]


@pytest.mark.slow
def test_a_preview_has_latest(folder):
    folder.with_events(*DAILY, end=DAYS[1]).backfill()
    folder.write("models/totals.sql", "SELECT 2 * sum(amount) AS total FROM events")
    folder.api.plan(preview=folder.root / "preview.duckdb")
    with duckdb.connect(folder.root / "preview.duckdb", read_only=True) as db:
        assert db.execute(LATEST).fetchall() == [(6, DAYS[1], 2)]
