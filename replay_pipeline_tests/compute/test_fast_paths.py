"""Series, windows and change files against the plain way: each query on whole snapshots.

Every shape is tried in each run. REPLAY_TEST_SEEDS adds that many projects, composed of the shapes at random.
"""

import os
import random
from collections import Counter
from itertools import cycle, product

import duckdb
import pytest

from replay_pipeline.compute import series_finder
from replay_pipeline.compute.one_pass import OnePass
from replay_pipeline.compute.results import SeriesResult, TableResult
from replay_pipeline.errors import BuildError
from replay_pipeline.runs.execution.change_steps import ChangeSteps
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.sandbox import open_sandbox, parameters
from replay_pipeline_tests.support import statuses, tuples

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("change_files")]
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
STAGING = {
    "copied": "SELECT id, ts, code, x FROM {0}",
    "merged": (
        "SELECT id % 3 AS id, ts::DATE::TIMESTAMPTZ AS ts, lower(code) AS code, x * 0 AS x FROM {0} WHERE x IS NOT NULL"
    ),
    "nested": (
        "WITH a AS (FROM {0}), b AS (SELECT * REPLACE (-x AS x) FROM a WHERE id <> 2) SELECT id, ts, code, x FROM b"
    ),
    "renamed": "SELECT k AS id, t AS ts, code, x FROM (SELECT * RENAME (id AS k, ts AS t) FROM {0}) AS r ORDER BY x",
    "sorted": "SELECT k AS id, ts, code, x FROM (SELECT * RENAME (id AS k) FROM {0}) AS r ORDER BY x",
    "parsed": "SELECT id, ts + INTERVAL 1 DAY AS ts, (code::INT + 1)::VARCHAR AS code, x FROM {0}",
    "doubled": "SELECT unnest([id, id]) AS id, ts, code, x FROM {0}",
    "unique": "SELECT DISTINCT id % 5 AS id, ts::DATE::TIMESTAMPTZ AS ts, code, x FROM {0}",
    "grouped": "SELECT id % 2 AS id, max(ts) AS ts, min(code) AS code, sum(x) AS x FROM {0} GROUP BY 1",
    "newest": "SELECT id, ts, code, x FROM {0} QUALIFY ts = max(ts) OVER (PARTITION BY code)",
}
CONDITIONS = {
    "range": "ts >= $window_start AND ts < $window_end",
    "date": "ts::DATE = $partition_date AND code <> '1'",
    "between": "ts BETWEEN $window_start - INTERVAL 1 DAY AND $as_of",
    "before": "$as_of - INTERVAL 2 DAY > ts AND x > 0",
    "either": "(ts >= $window_start OR ts IS NULL)",
    "coalesced": "coalesce(ts, TIMESTAMPTZ '2026-01-03') <= $as_of AND NOT coalesce(ts < $window_start, false)",
    "day": "day(ts) = day($partition_date)",
}
MARTS = {
    "sums": "SELECT code, count(*) AS n, sum(x) AS total FROM {0} WHERE {1} GROUP BY ALL",
    "signs": "SELECT id, x, x::VARCHAR AS spelled FROM {0} WHERE {1}",
    "ctes": (
        "WITH a AS (FROM {0}), b AS (SELECT id AS k, ts, x, code FROM a), c AS (SELECT k, x FROM b WHERE {1}) FROM c"
    ),
    "ordered": "SELECT list(id) AS ids, first(code) AS code FROM {0} WHERE {1}",
    "outer": "SELECT n, id FROM range(22) AS r(n) LEFT JOIN {0} ON n = id WHERE {1}",
    "joined": "SELECT n, id FROM {0} LEFT JOIN range(4) AS r(n) ON n = id WHERE {1}",
    "ranked": "SELECT id, place FROM (SELECT *, rank() OVER (ORDER BY id) AS place FROM {0}) WHERE {1}",
    "twice": "SELECT id, n FROM (FROM {0} WHERE {1}), (SELECT count(*) AS n FROM {0})",
    "shifted": "SELECT id FROM (SELECT * REPLACE (ts - INTERVAL 1 DAY AS ts) FROM {0}) WHERE {1}",
    "limited": "SELECT id FROM (FROM {0} ORDER BY ALL LIMIT 5) WHERE {1}",
    "distinct": "SELECT count(*) AS n FROM (SELECT DISTINCT * FROM {0}) WHERE {1}",
}
# `parsed` raises for the code 'bad', and so fails on this day alone, until the late file corrects that too.
BAD_DAY = DAYS[3]
BAD = [f"A,20,1,{BAD_DAY}T09:30,false,{BAD_DAY}T09:30,bad,1.5", f"A,20,3,{DAYS[4]}T09:30,false,{BAD_DAY}T09:30,2,1.5"]
CORRECTED = f"A,20,2,{BAD_DAY}T10:30,false,{BAD_DAY}T09:30,3,1.5"

# Two equal rows of which one goes, and a zero that only changes its sign, and back. No drawn row has these ids.
DELICATE = [
    f"A,21,1,{DAYS[0]}T09:30,false,{DAYS[1]}T00:00,2,1.5",
    f"A,24,1,{DAYS[0]}T09:30,false,{DAYS[1]}T00:00,2,1.5",
    f"A,24,2,{DAYS[2]}T09:30,true,{DAYS[1]}T00:00,2,1.5",
    f"A,22,1,{DAYS[0]}T09:30,false,{DAYS[2]}T09:30,3,0.0",
    f"A,22,2,{DAYS[2]}T09:30,false,{DAYS[2]}T09:30,3,-0.0",
    f"A,22,3,{DAYS[3]}T09:30,false,{DAYS[2]}T09:30,3,0.0",
]
SHORTCUTS = [
    (SeriesResult, "_inside"),
    (TableResult, "_inside"),
    (OnePass, "_side"),
    (ChangeSteps, "_changes"),
    (ChangeSteps, "_with_removals"),
]


@pytest.fixture(autouse=True)
def untaken(monkeypatch):
    """The shortcuts that have not yet returned. One that raises may fall back on the plain way, which would pass."""
    left = set(SHORTCUTS)

    def watch(owner, name):
        method = getattr(owner, name)

        def watched(*arguments):
            found = method(*arguments)
            left.discard((owner, name))
            return found

        monkeypatch.setattr(owner, name, watched)

    for each in SHORTCUTS:
        watch(*each)
    return left


class Shop:
    """A project with six days of rows. It keeps which models should fail for 'bad'."""

    def __init__(self, folder, seed, **project):
        self.folder, self.names, self.fragile = folder, ["s"], set()
        self._pick = random.Random(seed)
        self._revisions = iter(self._pick.sample(range(1000), 1000))
        folder.configure(SOURCE, end=DAYS[-1], **project)
        self.deliver("first", DAYS, *BAD, *DELICATE)

    def staging(self, shape, read):
        name = f"{shape}_{read}"
        if shape == "parsed":
            self.fragile.add(name)
        return self._add(name, STAGING[shape].format(read), read)

    def mart(self, shape, condition, read):
        return self._add(f"{shape}_{condition}_{read}", MARTS[shape].format(read, CONDITIONS[condition]), read)

    def raising(self, read):
        """The window's own key raises for 'bad'. The row must still reach the query, and fail it."""
        self.fragile.add(name := f"raising_{read}")
        return self._add(name, f"SELECT id FROM {read} WHERE code::INT <= day($partition_date)", read)

    def deliver(self, name, days, *rows):
        """These rows, and six drawn ones for each day."""
        lines = ["shop,id,revision,seen,gone,ts,code,x", *rows, *map(self._drawn, days * 6)]
        self.folder.write(f"data/{name}.csv", "\n".join(lines))
        assert "stored" in {each.status for each in self.folder.api.ingest()}

    def require_ways(self):
        assert {way.computed for way in self.folder.api.graph().ways().values()} == {"once"}

    def require_telling(self, expected):
        """A model that always fails, or always has the same rows, would check nothing."""
        assert {at for at, found in expected.items() if not found} == {(name, BAD_DAY) for name in self.fragile}
        for name in self.names[1:]:
            assert len({expected[name, day][0] for day in DAYS if expected[name, day]}) > 1, name

    def _add(self, name, sql, read):
        self.folder.write(f"models/{name}.sql", sql)
        self.names.append(name)
        if read in self.fragile:
            self.fragile.add(name)
        return name

    def _drawn(self, day):
        pick, times = self._pick, ["00:00", "09:30", "23:30"]
        version = f"{pick.choice('AAB')},{pick.randrange(14)},{next(self._revisions)},{day}T{pick.choice(times)}"
        ts = f"{pick.choice(DAYS)}T{pick.choice(times)}" if pick.random() < 0.9 else ""
        code, x = pick.choice(["1", "2", "3", ""]), pick.choice(["", "0.0", "-0.0", "1.5", "-2", "8.25"])
        return f"{version},{pick.random() < 0.1},{ts},{code},{x}"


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
    api = folder.api
    latest = {day: api.store().ledger(day).latest() for day in DAYS}
    with duckdb.connect(folder.root / "warehouse.duckdb", read_only=True) as db:
        viewed = {name: db.execute(f"SELECT * EXCLUDE (_version) FROM {name}").fetchall() for name in names(expected)}
    for (name, day), found in expected.items():
        version = latest[day].get(name)
        assert (version and version.digest) == (found and found[0]), (name, day)
        if version:
            rows = spelled(row[:-1] for row in viewed[name] if row[-1] == day)
            assert signless(rows) == signless(found[1]), (name, day)
            assert not signs or rows == found[1], (name, day)
    assert api.fsck().damage == []


def names(expected):
    return sorted({name for name, _ in expected})


def signless(rows):
    return Counter(row.replace("-0.0", "0.0") for row in rows.elements())


def require_every_way(shop, expected):
    """All days at once, day by day, and out of order. Then a restatement after a late file."""
    folder, staged = shop.folder, [name for name in shop.names if name.split("_")[0] in ("s", *STAGING)]
    daily, mixed = (folder.copy(folder.root.with_name(name)) for name in ("daily", "mixed"))
    folder.api.backfill(workers=3, allow_gaps=True)
    api = daily.api
    for day in DAYS:
        api.backfill(day, day, allow_gaps=True)
    api = mixed.api
    api.backfill(select=staged, allow_gaps=True, workers=1, start=DAYS[3])
    api.backfill(DAYS[2], DAYS[2], allow_gaps=True)
    api.backfill(allow_gaps=True)
    for each in (folder, daily, mixed):
        require_published(each, expected)
    assert set(statuses(daily.api.verify(DAYS[3], record=False))) == {"match"}

    shop.deliver("late", DAYS[2:4], CORRECTED)
    expected, api = plainly(folder), folder.api
    assert all(expected.values())
    assert "restated" in statuses(api.restate(all=True, reason="late", allow_gaps=True))
    api.backfill(BAD_DAY, BAD_DAY, allow_gaps=True)
    require_published(folder, expected, signs=False)
    for name in names(expected):
        assert signless(spelled(tuples(api.show(name, DAYS[-1])))) == signless(expected[name, DAYS[-1]][1]), name
    assert set(statuses(api.verify(pinned=True))) == {"match"}


def test_every_shape_gives_the_plain_rows_however_it_is_run(folder, untaken, monkeypatch):
    monkeypatch.setattr(series_finder, "FEWEST_PARTITIONS", 3)
    shop = Shop(folder, 0, timezone="America/New_York")
    for read, shape in product(["s", "nested_s"], STAGING):
        shop.staging(shape, read)
    reads = ["s", "doubled_nested_s", "unique_s", "parsed_s"]
    for shape, condition, read in zip(MARTS, cycle(CONDITIONS), cycle(reads)):
        shop.mart(shape, condition, read)
    shop.require_ways()
    shop.require_telling(expected := plainly(folder))
    require_every_way(shop, expected)
    assert (OnePass, "_side") not in untaken


def test_every_mart_gives_the_plain_rows_under_every_condition(folder, untaken, monkeypatch):
    """Each mart and each condition meets every kind of input: first in windows, and then in one pass."""
    shop = Shop(folder, 0, timezone="UTC", tenants=["A"])
    reads = ["s", shop.staging("doubled", "s"), shop.staging("unique", "s"), shop.staging("parsed", "s")]
    for (row, shape), (column, condition) in product(enumerate(MARTS), enumerate(CONDITIONS)):
        shop.mart(shape, condition, reads[(row + column) % len(reads)])
    for read in reads:
        shop.raising(read)
    shop.require_ways()
    shop.require_telling(expected := plainly(folder))
    api = folder.api
    api.backfill(end=BAD_DAY, allow_gaps=True)
    api.backfill(start=DAYS[4], allow_gaps=True)
    require_published(folder, expected)
    monkeypatch.setattr(series_finder, "FEWEST_PARTITIONS", 3)
    assert set(statuses(api.verify(record=False))) == {"match"}
    assert untaken == set()


if SEEDS := int(os.environ.get("REPLAY_TEST_SEEDS", "0")):  # with no seeds, pytest would report a skip

    @pytest.mark.parametrize("seed", range(SEEDS))
    def test_shapes_composed_at_random_give_the_plain_rows(folder, seed):
        pick = random.Random(seed)
        shop = Shop(folder, seed, timezone=pick.choice(["UTC", "America/New_York"]), tenants=pick.choice([None, ["A"]]))
        reads = ["s"]
        for shape in pick.sample(list(STAGING), 4):
            reads.append(shop.staging(shape, pick.choice(reads)))
        for shape in pick.sample(list(MARTS), 6):
            shop.mart(shape, pick.choice(list(CONDITIONS)), pick.choice(reads))
        shop.require_ways()
        require_every_way(shop, plainly(folder))
