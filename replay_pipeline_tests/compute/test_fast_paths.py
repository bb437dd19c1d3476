"""Series, windows, change files and continued digests against the plain way: each query on whole snapshots.

REPLAY_TEST_SEEDS says how many projects to try.
"""

import os
import random
import shutil
from collections import Counter

import pytest

from replay_pipeline.compute.inputs import InputRef
from replay_pipeline.compute.sandbox import open_sandbox, parameters
from replay_pipeline.errors import BuildError
from replay_pipeline_tests.runs.helpers import from_warehouse
from replay_pipeline_tests.support import Folder, statuses, tuples

DAYS = [f"2026-01-0{day}" for day in range(1, 7)]
SOURCE = """
    [sources.s]
    path = "data/*.csv"
    kind = "log"
    key = ["id"]
    tenant = "shop"
    revision = "revision"
    retracted = "gone"
    available = { column = "seen" }
    [sources.s.columns]
    shop = "text"
    id = "integer"
    revision = "integer"
    seen = "timestamp"
    gone = "boolean"
    ts = "timestamp"
    code = "text"
    x = "float"
"""
# Each reads {0} and has its columns id, ts, code and x, so any can follow any other.
STAGING = [
    "SELECT id, ts, code, x FROM {0}",
    "SELECT id % 3 AS id, ts::DATE::TIMESTAMPTZ AS ts, lower(code) AS code, x * 0 AS x FROM {0} WHERE x IS NOT NULL",
    "WITH a AS (FROM {0}), b AS (SELECT * REPLACE (-x AS x) FROM a WHERE id <> 2) SELECT id, ts, code, x FROM b",
    "SELECT k AS id, t AS ts, code, x FROM (SELECT * RENAME (id AS k, ts AS t) FROM {0}) AS r ORDER BY x",
    "SELECT id, ts + INTERVAL 1 DAY AS ts, (code::INT + 1)::VARCHAR AS code, x FROM {0}",
    "SELECT unnest([id, id]) AS id, ts, code, x FROM {0}",
    "SELECT id % 2 AS id, max(ts) AS ts, min(code) AS code, sum(x) AS x FROM {0} GROUP BY 1",
    "SELECT id, ts, code, x FROM {0} QUALIFY ts = max(ts) OVER (PARTITION BY code)",
]
CONDITIONS = [
    "ts >= $window_start AND ts < $window_end",
    "ts::DATE = $partition_date AND code <> '1'",
    "ts BETWEEN $window_start - INTERVAL 1 DAY AND $as_of",
    "$as_of - INTERVAL 2 DAY > ts AND x > 0",
    "(ts >= $window_start OR ts IS NULL)",
    "coalesce(ts, TIMESTAMPTZ '2026-01-03') <= $as_of AND NOT ts < $window_start",
    "day(ts) = day($partition_date)",
]
MARTS = [
    "SELECT code, count(*) AS n, sum(x) AS total FROM {0} WHERE {1} GROUP BY ALL",
    "SELECT id, x, x::VARCHAR AS spelled FROM {0} WHERE {1}",
    "WITH a AS (FROM {0}), b AS (SELECT id AS k, ts, x, code FROM a), c AS (SELECT k, x FROM b WHERE {1}) FROM c",
    "SELECT list(id) AS ids, first(code) AS code FROM {0} WHERE {1}",
    "SELECT n, id FROM range(4) AS r(n) LEFT JOIN {0} ON n = id WHERE id IS NULL OR ({1})",
    "SELECT n, id FROM {0} LEFT JOIN range(4) AS r(n) ON n = id WHERE {1}",
    "SELECT id, place FROM (SELECT *, rank() OVER (ORDER BY id) AS place FROM {0}) WHERE {1}",
    "SELECT id, (SELECT count(*) FROM {0}) AS n FROM {0} WHERE {1}",
    "SELECT id FROM (SELECT * REPLACE (ts - INTERVAL 1 DAY AS ts) FROM {0}) WHERE {1}",
    "SELECT id FROM (FROM {0} ORDER BY ALL LIMIT 5) WHERE {1}",
    "SELECT count(*) AS n FROM (SELECT DISTINCT * FROM {0}) WHERE {1}",
]


def deliver(folder, pick, name, days, revisions):
    def time(choices):
        return f"{pick.choice(choices)}T{pick.choice(['00', '09', '23'])}:30"

    lines = ["shop,id,revision,seen,gone,ts,code,x"]
    for _ in range(5 * len(days)):
        code = "bad" if pick.random() < 0.02 else pick.choice(["1", "2", "3", ""])
        ts, x = time(DAYS) * (pick.random() < 0.9), pick.choice(["", "0.0", "-0.0", "1.5", "-2", "8.25"])
        version = f"{pick.choice('AAB')},{pick.randrange(14)},{next(revisions)},{time(days)},{pick.random() < 0.1}"
        lines.append(f"{version},{ts},{code},{x}")
    folder.write(f"data/{name}.csv", "\n".join(lines))


def plainly(folder):
    """{(model, day): (digest, rows)}, or None where it fails."""
    api, found = folder.api, {}
    graph = api.graph()
    with open_sandbox(api.config.calendar.zone.key) as sandbox:
        for day in DAYS:
            tables = {"s": api.asof("s", day, all_tenants=True)}
            for name in graph.order[1:]:
                model, found[name, day] = graph.models[name], None
                if all(each in tables for each in model.inputs):
                    try:
                        inputs = {InputRef(each): tables[each] for each in model.inputs}
                        rows = sandbox.run(model.select, inputs, parameters(api.config.calendar.partition(day)))
                    except BuildError:
                        continue
                    tables[name], found[name, day] = (
                        rows.table,
                        (sandbox.digest(rows).value, spelled(tuples(rows.table))),
                    )
    return found


def spelled(rows):
    """It tells 0.0 from -0.0, and not one zone from another."""
    return Counter(repr([each.timestamp() if hasattr(each, "tzinfo") else each for each in row]) for row in rows)


def require_published(folder, expected, signs=True):
    """A version whose digest stays is not restated, whatever became of the sign of a zero."""
    api, store = folder.api, folder.api.store()
    for name in {name for name, _ in expected}:
        viewed = from_warehouse(folder, f"SELECT * EXCLUDE (_version) FROM {name}")
        for day in DAYS:
            version = store.ledger(day).latest().get(name)
            assert (version and version.digest) == (expected[name, day] and expected[name, day][0]), (name, day)
            if version:
                rows = spelled(row[:-1] for row in viewed if row[-1] == day)
                assert signless(rows) == signless(expected[name, day][1]), (name, day)
                assert not signs or rows == expected[name, day][1], (name, day)
        if expected[name, DAYS[-1]]:
            assert signless(spelled(tuples(api.show(name, DAYS[-1])))) == signless(expected[name, DAYS[-1]][1])
    assert api.fsck().damage == []


def signless(rows):
    return Counter(row.replace("-0.0", "0.0") for row in rows.elements())


@pytest.mark.slow
@pytest.mark.usefixtures("change_files")
@pytest.mark.parametrize("seed", range(int(os.environ.get("REPLAY_TEST_SEEDS", "1"))))
def test_every_way_gives_the_rows_of_the_plain_one(folder, seed, monkeypatch):
    monkeypatch.setattr("replay_pipeline.compute.evaluation._MANY_ROWS", 1)
    pick = random.Random(seed)
    revisions = iter(pick.sample(range(1000), 1000))
    zone, tenants = pick.choice(["UTC", "America/New_York"]), pick.choice([None, ["A"]])
    folder.configure(SOURCE, end=DAYS[-1], timezone=zone, tenants=tenants)
    inputs = ["s"]
    for number in range(4):
        folder.write(f"models/stg{number}.sql", pick.choice(STAGING).format(pick.choice(inputs)))
        inputs.append(f"stg{number}")
    for number, mart in enumerate(pick.sample(MARTS, 6)):
        folder.write(f"models/mart{number}.sql", mart.format(pick.choice(inputs), pick.choice(CONDITIONS)))
    for day in DAYS:
        deliver(folder, pick, day, [day], revisions)
    folder.api.ingest()
    expected = plainly(folder)
    daily, shuffled = (Folder(shutil.copytree(folder.root, folder.root.with_name(name))) for name in ("daily", "mixed"))
    folder.api.backfill(workers=3, allow_gaps=True)
    for day in DAYS:
        daily.api.backfill(day, day, allow_gaps=True)
    shuffled.api.backfill(select=inputs, allow_gaps=True, workers=1, start=DAYS[3])
    shuffled.api.backfill(DAYS[2], DAYS[2], allow_gaps=True)
    shuffled.api.backfill(allow_gaps=True)
    for each in (folder, daily, shuffled):
        require_published(each, expected)
    assert set(statuses(daily.api.verify(record=False))) == {"match"}

    deliver(folder, pick, "late", DAYS[2:4], revisions)
    folder.api.ingest()
    if all(expected.values()) and all((expected := plainly(folder)).values()):
        folder.api.restate(all=True, reason="late", allow_gaps=True)
        require_published(folder, expected, signs=False)
    assert set(statuses(folder.api.verify(pinned=True))) == {"match"}
