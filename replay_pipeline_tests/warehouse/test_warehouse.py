from decimal import Decimal

import duckdb
import pytest

from replay_pipeline_tests.runs.helpers import DAILY, DAYS, LATE, from_warehouse
from replay_pipeline_tests.support import EVENTS, Folder, tuples


def test_a_view_has_the_newest_version_of_every_published_partition(folder):
    folder.with_events(*DAILY).write("models/same.sql", "SELECT 1 AS _file, 2 AS _label, 3 AS label, 4 AS stored")
    folder.backfill(None, DAYS[3])
    folder.deliver("late.csv", LATE)
    folder.api.ingest()
    folder.api.restate(DAYS[2], DAYS[2], reason="late")
    rows = from_warehouse(folder, "SELECT total, _partition, _version FROM totals ORDER BY _partition")
    assert rows == [(1, DAYS[0], 1), (3, DAYS[1], 1), (107, DAYS[2], 2), (15, DAYS[3], 1)]
    assert from_warehouse(folder, "FROM same ORDER BY _partition") == [(1, 2, 3, 4, day, 1) for day in DAYS[:4]]
    assert tuples(folder.api.query("SELECT sum(total) FROM totals", published=True)) == [(126,)]


def test_a_model_with_nothing_published_or_no_rows_has_its_columns(folder):
    folder.with_events(*DAILY).write("models/nothing.sql", "SELECT id FROM events WHERE false")
    folder.backfill(select="nothing")
    assert from_warehouse(folder, "SELECT n, total, _partition, _version FROM totals") == []
    assert from_warehouse(folder, "SELECT id, _partition, _version FROM nothing") == []


@pytest.mark.slow
def test_an_open_reader_blocks_nothing_and_sees_all_old_until_it_reconnects(folder):
    folder.with_events(*DAILY).write("models/doubled.sql", "SELECT 2 * total AS twice FROM totals")
    folder.backfill()
    folder.deliver("late.csv", LATE)
    both = "SELECT sum(total), sum(twice) FROM totals JOIN doubled USING (_partition)"
    with duckdb.connect(folder.root / "warehouse.duckdb", read_only=True) as reader:
        folder.replay("backfill", "--direct", status=1)
        folder.replay("restate", "--all", "--reason", "late")
        assert reader.execute(both).fetchall() == [(57, 114)]
    assert from_warehouse(folder, both) == [(357, 714)]


@pytest.mark.parametrize("name", ["it's [1] a=b", 'q? *; "x", {y}', "bläu 数据 %20"])
def test_the_projects_path_may_hold_any_character(tmp_path, name):
    folder = Folder(tmp_path / name).with_events(*DAILY, end=DAYS[1])
    folder.backfill()
    assert from_warehouse(folder, "FROM totals ORDER BY ALL") == [(1, 1, DAYS[0], 1), (2, 3, DAYS[1], 1)]


def test_keys_below_a_day_keep_their_offset(folder):
    folder.configure(
        EVENTS % "", cadence="hourly", timezone="Europe/Oslo", start="2025-10-26-01:00", end="2025-10-26-03:00"
    )
    folder.write("models/one.sql", "SELECT 1 AS one")
    keys = [outcome.partition for outcome in folder.backfill(select="one")]
    assert "2025-10-26-02:00+0100" in keys
    assert from_warehouse(folder, "SELECT _partition FROM one ORDER BY ALL") == [(key,) for key in sorted(keys)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("1 AS a, 2 AS b", "3 AS b, 4 AS a", [(2, 1), (3, 4)]),
        ("1 AS a", "2 AS b", [(None, 1), (2, None)]),
        ("1 AS total", "2 AS Total", [(1,), (2,)]),
        ("1 AS a", "2.5 AS a", [(Decimal(1),), (Decimal("2.5"),)]),
        ("1 AS a", "DATE '2026-01-02' AS a", [("1",), ("2026-01-02",)]),
        ("[1] AS a", "INTERVAL 2 DAY AS a", [("[1]",), ("2 days",)]),
        ("DATE '2026-01-02' AS a WHERE false", "2 AS a", [(2,)]),
    ],
)
def test_partitions_with_other_columns_are_lined_up_by_name(folder, old, new, expected):
    folder.configure(EVENTS % "")
    for day, columns in zip(DAYS, (old, new), strict=False):
        folder.write("models/moving.sql", f"SELECT {columns}")
        folder.backfill(day, day)
    assert from_warehouse(folder, "SELECT * EXCLUDE (_partition, _version) FROM moving ORDER BY _partition") == expected


def test_a_lost_or_broken_warehouse_comes_back_with_the_next_backfill(folder):
    folder.with_events(*DAILY).backfill()
    for name in ("warehouse.duckdb", ".warehouse.duckdb.new"):
        folder.write(name, "half written")
    folder.backfill(DAYS[4])
    assert from_warehouse(folder, "SELECT count(*) FROM totals") == [(5,)]
