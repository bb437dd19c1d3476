"""`plan --hindsight`, against a project that is given the final rows on time, and against plain pandas."""

import os
import random
from contextlib import nullcontext

import duckdb
import pandas as pd
import pytest

from replay_pipeline.analysis.report.hindsight import measure
from replay_pipeline.errors import UsageError
from replay_pipeline_tests.runs.helpers import DAYS, edit, from_warehouse, stored
from replay_pipeline_tests.support import PUBLIC_DATA, Folder, needs_public_data, storing_changes

pytestmark = pytest.mark.slow
TABLES = """
[sources.sales]
path = "sales/*.csv"
kind = "log"
key = ["id"]
revision = "rev"
retracted = "gone"
event_time = "sold"
available = { column = "booked" }
columns = { id = "integer", rev = "integer", sold = "timestamp", booked = "timestamp", v = "integer", gone = "boolean" }
[sources.rates]
path = "rates.csv"
kind = "log"
key = ["id"]
available = { column = "at" }
columns = { id = "integer", at = "timestamp", rate = "integer" }
[joins.seen]
decisions = "rates"
at = "at"
with = [{ source = "sales", columns = [], agg = ["sum:v:all"] }]
[models.staged]
key = ["id"]
[models.carried.columns]
n = "integer"
"""
MODELS = {
    "staged": "SELECT id, sold, v * 2 AS v FROM sales",
    "today": "SELECT sum(v) * (SELECT max(rate) FROM rates) AS v FROM staged WHERE sold >= $window_start",
    "carried": "SELECT (SELECT count(*) FROM previous.sales) + (SELECT coalesce(sum(n), 0) FROM past.carried) AS n",
    "untouched": "SELECT max(rate) AS rate FROM rates",
}


def project(root, *files):
    folder = Folder(root).configure(TABLES, timezone="Asia/Tokyo")
    folder.write("rates.csv", "id,at,rate\n1,2026-01-01T20:00,2\n1,2026-01-04T20:00,3\n2,2026-01-03T20:00,1")
    for name, sql in MODELS.items():
        folder.write(f"models/{name}.sql", sql)
    for number, rows in enumerate(files):
        folder.write(f"sales/{number}.csv", "\n".join(["id,rev,sold,booked,v,gone", *map(",".join, rows)]))
        folder.backfill(allow_gaps=True) if number == 0 else folder.api.ingest()
    return folder


@pytest.mark.parametrize("seed", range(int(os.environ.get("REPLAY_TEST_SEEDS", 1))))
def test_it_gives_what_a_project_with_the_final_rows_on_time_publishes(tmp_path, seed):
    draw = random.Random(seed)

    def time():
        return f"2026-01-0{draw.randint(1, 7)}T{draw.choice(['00:00', '12:00', '23:59:59.999999'])}"

    rows = [
        (str(n), str(rev), time() if n else "", time(), str(draw.randrange(9)), str(draw.random() < 0.2))
        for n in range(20)
        for rev in range(draw.randint(1, 3))
    ]
    final = [
        (*row[:3], row[2], *row[4:]) for row in {row[0]: row for row in rows}.values() if row[2] and row[5] != "True"
    ]
    draw.shuffle(rows)
    with storing_changes() if seed % 2 else nullcontext():
        folder, ideal = project(tmp_path / "real", rows[5:], rows[:5]), project(tmp_path / "ideal", final)
        before = stored(folder)
        with pytest.warns(UserWarning, match="stay as published: rates"):
            plan, late = (
                {
                    each.asset: each
                    for each in folder.api.plan(start, hindsight=True, preview=tmp_path / "p.duckdb").assets
                }
                for start in (None, DAYS[3])
            )
    assert stored(folder) == before
    with duckdb.connect(tmp_path / "p.duckdb", read_only=True) as db:
        for name in (*MODELS, "seen"):
            sql = f"SELECT COLUMNS(lambda c: c NOT IN ('_version', 'sold', 'at')) FROM {name} ORDER BY ALL"
            then, right = from_warehouse(folder, sql), from_warehouse(ideal, sql)
            assert db.sql(sql).fetchall() == right
            keys = {row[-1] for row in set(then) ^ set(right)}
            assert (plan[name].partitions, late[name].partitions) == (len(keys), sum(key >= DAYS[3] for key in keys))
    assert [plan[name].change for name in ("sales", "rates", "untouched")] == ["changed", "unchanged", "unchanged"]


def test_the_command_exits_with_0_and_the_report_has_both_lines(tmp_path):
    first, later = ("1", "1", "2026-01-01", "2026-01-01", "5", ""), ("1", "2", "2026-01-01", "2026-01-04", "7", "")
    folder = project(tmp_path, [first, later])
    edit(folder, "models/untouched.sql", "max", "min")
    edit(folder, "replay.toml", "[models.staged]", '[models.staged]\nchecks = { small = "FROM staged WHERE v > 10" }')
    done = folder.replay("plan", "--hindsight")
    assert "v moves: sum 10 -> 14 (+40.0%)" in done.stdout
    assert "include the edits to untouched" in done.stderr
    assert "| sales | changed | 3 |" in folder.replay("plan", "--hindsight", "--format", "markdown").stdout
    (lines,) = (each for each in measure(folder.workspace).lines if each.plan.asset == "staged")
    assert [[value for _, value in line] for line in (lines.published, lines.final)] == [[10, 10, 10, 14, 14], [14] * 5]
    assert "with final data" in folder.api.report(tmp_path / "r.html", hindsight=True).read_text()
    with pytest.raises(UsageError, match="Leave out --hindsight"):
        folder.api.report(tmp_path / "r.html", hindsight=True, tenant="a")


@needs_public_data
def test_flusight_agrees_with_plain_pandas(folder):
    releases = PUBLIC_DATA / "flusight" / "vintages"
    source = f"""
        [sources.admissions]
        path = "{releases}/*.csv"
        kind = "dump"
        key = ["location", "date"]
        event_time = "date"
        available = {{ filename = "%Y-%m-%d" }}
        columns = {{ location = "text", date = "date", value = "integer" }}
        [models.newest]
        key = ["location"]
    """
    folder.configure(source, start="2023-09-17", end="2024-04-21", cadence="weekly")
    folder.write("models/newest.sql", "SELECT location, value FROM admissions WHERE date = $partition_date + 6")
    folder.backfill()
    (found,) = (each for each in folder.api.plan(hindsight=True).assets if each.asset == "newest")

    tables = {file.stem[-10:]: pd.read_csv(file, dtype={"location": str}) for file in sorted(releases.glob("*.csv"))}
    pairs = []
    for week in pd.date_range("2023-09-23", "2024-04-27", freq="7D").strftime("%Y-%m-%d"):
        then, final = (tables[day] for day in (max(day for day in tables if day <= week), max(tables)))
        sides = (each[each.date == week][["location", "value"]].fillna(-1) for each in (then, final))
        pair = pd.merge(*sides, on="location", how="outer", indicator=True)
        pairs += [pair] if pair.value_x.ne(pair.value_y).any() else []
    differing = (rows := pd.concat(pairs))[rows.value_x.ne(rows.value_y)]._merge.value_counts()
    assert found.partitions == len(pairs) > 20
    assert (found.rows_added, found.rows_removed, found.rows_changed) == tuple(
        differing[["right_only", "left_only", "both"]]
    )
    (value,) = (each for each in found.columns if each.column == "value")
    assert (value.before, value.after) == tuple(pairs[-1][["value_x", "value_y"]].clip(lower=0).sum())


def test_a_receipt_is_no_event_time_and_one_declared_since_is(folder):
    folder.with_events(source='event_time = "_received_at"', end=DAYS[0])
    folder.write(
        "data/a.csv", "id,revision,available_at,amount,day\na,1,2026-01-01,1,2026-01-01\na,2,2026-01-09,5,2026-01-01"
    )
    folder.backfill()
    with pytest.warns(UserWarning, match="stay as published: events"):
        assert folder.api.plan(hindsight=True).notable == []
    edit(folder, "replay.toml", '"_received_at"', '"day"')
    edit(folder, "replay.toml", 'amount = "integer"', 'amount = "integer"\nday = "date"')
    folder.api.ingest(reread=True)
    assert [(each.before, each.after) for each in folder.api.plan(hindsight=True).assets[-1].columns] == [(1, 5)]
