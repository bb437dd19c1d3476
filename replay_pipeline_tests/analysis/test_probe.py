"""Hidden clocks: refused in SQL, and caught by the probe in Python and in any other program."""

import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import time_machine

from replay_pipeline.analysis.probe import models as probe
from replay_pipeline_tests.support import statuses, tuples

needs_faketime = pytest.mark.skipif(not shutil.which("faketime"), reason="faketime is not installed")
ORDERS = """
[sources.orders]
path = "orders.csv"
kind = "log"
key = ["id"]
available = { column = "placed" }
columns = { id = "integer", placed = "timestamp", due = "timestamp" }
"""
RECORDS = """
[sources.records]
path = "data/*.csv"
kind = "log"
key = ["id"]
available = "receipt"
stamps = true
columns = { id = "integer", happened = "timestamp" }
"""


def with_orders(folder):
    """10,000 orders that fall due 17 s apart, from a day before now; yesterday is the one partition."""
    now = datetime.now(UTC)
    yesterday = str((now - timedelta(days=1)).date())
    rows = (f"{n},2020-01-01,{(now + timedelta(days=-1, seconds=17 * n)).isoformat()}" for n in range(10_000))
    folder.configure(ORDERS, start=yesterday, end=yesterday).write("orders.csv", "\n".join(["id,placed,due", *rows]))
    return folder


def test_overdue_by_the_clock_is_refused_and_overdue_by_the_cutoff_has_one_digest(folder):
    with_orders(folder).write("models/overdue.sql", "SELECT id, due < current_timestamp AS overdue FROM orders")
    message = folder.replay("check", status=2).stderr
    assert "models/overdue.sql, line 1, column 18" in message
    assert "$as_of" in message
    folder.write("models/overdue.sql", "SELECT id, due < $as_of AS overdue FROM orders")
    digests = {folder.backfill(select="overdue")[-1].digest}
    for shift in (timedelta(seconds=2), timedelta(days=1)):
        with time_machine.travel(datetime.now(UTC) + shift):
            digests.add(folder.api.verify(select="overdue")[0].digest)
    assert len(digests) == 1


@pytest.mark.slow
@needs_faketime
def test_the_engines_own_clock_a_day_ahead_changes_no_digest(folder):
    with_orders(folder).write("models/overdue.sql", "SELECT id, due < $as_of AS overdue FROM orders")
    folder.backfill()
    ahead = ("faketime", "-m", "--exclude-monotonic", "-f", "+1d")
    (row,) = folder.json("query", "SELECT current_date AS day", "--published", prefix=ahead)
    assert row["day"] > str(datetime.now(UTC).date())
    assert [row["status"] for row in folder.json("verify", prefix=ahead)] == ["match", "match"]


@pytest.mark.slow
def test_a_second_pass_a_day_later_keeps_the_buckets_of_event_time_and_of_receipt(folder):
    folder.configure(RECORDS, end="2026-01-01")
    for name, column in (("by_event", "happened"), ("by_receipt", "_received_at")):
        folder.write(f"models/{name}.sql", f"SELECT hour({column}) AS hour, count(*) AS n FROM records GROUP BY ALL")
    rows = "id,happened\n" + "".join(f"{n},2026-01-01T0{n % 3}:30\n" for n in range(9))
    with time_machine.travel(datetime(2026, 1, 1, 20, tzinfo=UTC)):
        folder.write("data/first.csv", rows)
        folder.api.ingest()
    with time_machine.travel(datetime(2026, 1, 2, 1, tzinfo=UTC)):
        assert set(statuses(folder.backfill())) == {"published"}
    with time_machine.travel(datetime(2026, 1, 2, 23, tzinfo=UTC)):
        assert set(statuses(folder.api.verify())) == {"match"}
        folder.write("data/again.csv", rows)
        assert set(statuses(folder.backfill())) == {"match"}
    assert tuples(folder.api.show("by_event", "2026-01-01")) == [(0, 3), (1, 3), (2, 3)]
    assert tuples(folder.api.show("by_receipt", "2026-01-01")) == [(20, 9)]
    assert {row["_received_at"].hour for row in folder.api.asof("records", "2026-02-01").to_pylist()} == {20}


MODELS = """
import random, sqlite3
from datetime import datetime
import pandas as pd
from replay_pipeline import model

@model
def overdue_now(orders):
    return orders.assign(overdue=orders.due < pd.Timestamp.now(tz="UTC"))

@model
def overdue_at_cutoff(orders, run):
    return orders.assign(overdue=orders.due < run.as_of)

@model
def by_clock(orders):
    return orders.assign(hour=pd.Timestamp.now(tz="UTC").floor("h")).groupby("hour").size().to_frame("n")

@model
def by_event(orders):
    return orders.groupby(orders.due.dt.floor("h")).size().to_frame("n")

@model
def by_sqlite():
    return pd.read_sql("SELECT date('now') AS day", sqlite3.connect(":memory:"))

@model
def by_host(run):
    return pd.DataFrame({"hour": [datetime.fromtimestamp(run.as_of.timestamp()).hour]})

@model
def by_set():
    return pd.DataFrame({"joined": [",".join(set("abcdefgh"))]})

@model
def by_position(orders):
    return orders.head(1)

@model
def by_chance():
    return pd.DataFrame({"x": [random.random()]})

GENERATOR = random.Random(1)

@model
def by_state():
    return pd.DataFrame({"x": [GENERATOR.random()]})

@model
def broken():
    raise ValueError("no")
"""


@pytest.mark.slow
@needs_faketime
def test_the_probe_names_what_each_model_depends_on_and_stores_nothing(folder):
    with_orders(folder).write("models/all.py", MODELS)
    folder.write("models/floats.sql", "SELECT sum(1 / (id + 0.7)) AS total FROM orders")
    folder.write("models/tied.sql", "SELECT id FROM orders QUALIFY row_number() OVER (ORDER BY id % 2) = 1")
    folder.write("models/tied_groups.sql", "SELECT id FROM orders GROUP BY id ORDER BY count(*) LIMIT 1")
    found = {row["asset"]: row for row in folder.json("probe", status=1)}
    assert {name: row["depends_on"] or row["status"] for name, row in found.items()} == {
        "overdue_now": ["clock"],
        "overdue_at_cutoff": "stable",
        "by_clock": ["clock"],
        "by_event": "stable",
        "by_sqlite": ["clock"],
        "by_host": ["host_zone"],
        "by_set": ["hash_seed"],
        "by_position": ["row_order"],
        "by_chance": ["chance"],
        "by_state": "stable",
        "broken": "failed",
        "floats": "stable",
        "tied": ["row_order"],
        "tied_groups": ["row_order"],
    }
    assert "time buckets moved with the clock" in found["by_clock"]["explanation"][0]
    assert "time buckets" not in found["overdue_now"]["explanation"][0]
    assert '"overdue":' in found["overdue_now"]["sample"][0]
    assert not (folder.root / ".replay").exists()


@pytest.mark.slow
def test_without_faketime_pythons_clock_is_still_moved_and_the_limit_is_told(folder, monkeypatch):
    """It runs only the unchanged build and the first moved clock."""
    with_orders(folder).write("models/all.py", MODELS)
    variations = probe._variations
    monkeypatch.setattr(probe, "_variations", lambda *arguments: variations(*arguments)[:2])
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    (found,) = folder.api.probe(select="overdue_now")
    assert found.depends_on == ["clock"]
    assert "Only Python's clock" in found.explanation[-1]
    assert "apt-get install" in folder.replay("probe", "--output", "x", "--", "python", status=2).stderr


PROGRAM = """
import csv, sqlite3, sys
db = sqlite3.connect(":memory:")
db.execute("CREATE TABLE orders (id, placed, due)")
db.executemany("INSERT INTO orders VALUES (?, ?, ?)", list(csv.reader(open("orders.csv")))[1:])
csv.writer(open("out.csv", "w")).writerows(db.execute(sys.argv[1]))
"""


@pytest.mark.slow
@needs_faketime
@pytest.mark.parametrize(
    ("sql", "depends_on", "moved"),
    [
        ("SELECT strftime('%Y-%m-%d %H', 'now'), count(*) FROM orders GROUP BY 1", ["clock"], True),
        ("SELECT strftime('%Y-%m-%d %H', due), count(*) FROM orders GROUP BY 1 ORDER BY random()", [], False),
        ("SELECT id, datetime(due) < datetime('now') FROM orders", ["clock"], False),
        ("SELECT id, datetime(due) < '2026-01-01' FROM orders", [], False),
        ("SELECT strftime('%f', 'now')", ["clock"], False),
        ("SELECT random()", ["chance"], False),
    ],
)
def test_an_outside_program_that_asks_sqlite_for_the_time(folder, sql, depends_on, moved):
    with_orders(folder).write("job.py", PROGRAM)
    (folder.root / "replay.toml").unlink()
    earlier = folder.write("out.csv", "last night's output")
    before = earlier.stat().st_mtime_ns
    done = folder.replay("probe", "--output", "out.csv", "--", sys.executable, "job.py", sql, status=len(depends_on))
    assert done.stdout.splitlines()[0].endswith(f"depends on {depends_on[0]}" if depends_on else ": stable")
    assert ("time buckets moved" in done.stdout) == moved
    assert (earlier.read_text(), earlier.stat().st_mtime_ns) == ("last night's output", before)
    assert sorted(os.listdir(folder.root)) == ["job.py", "orders.csv", "out.csv"]


@needs_faketime
def test_a_program_that_skips_finished_work_is_run_from_nothing_and_a_failing_one_loses_nothing(folder):
    kept = folder.write("out/old.txt", "old")
    script = "test -d out || { mkdir out; date +%F > out/day.txt; }"
    assert "buckets moved" in folder.replay("probe", "--output", "out", "--", "sh", "-c", script, status=1).stdout
    assert (
        "status 3" in folder.replay("probe", "--output", "out", "--", "sh", "-c", "rm -r out; exit 3", status=2).stderr
    )
    assert "wrote nothing" in folder.replay("probe", "--output", "out", "--", "true", status=2).stderr
    assert "working folder" in folder.replay("probe", "--output", "..", "--", "true", status=2).stderr
    assert list(folder.root.rglob("*")) == [kept.parent, kept]


@needs_faketime
@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
def test_a_static_program_is_not_called_stable(folder):
    folder.write(
        "now.c",
        '#include <stdio.h>\n#include <time.h>\nint main() { fprintf(fopen("out", "w"), "%ld", time(0) / 9999999); }',
    )
    subprocess.run(["gcc", "-static", "now.c", "-o", "now"], cwd=folder.root, check=True)
    assert "unknown" in folder.replay("probe", "--output", "out", "--", "./now", status=1).stdout
