"""A memory limit never changes a result."""

import sys

import numpy as np
import pyarrow as pa
import pytest

from replay_pipeline import duck
from replay_pipeline.sql.guard import Select
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.sandbox import open_sandbox
from replay_pipeline_tests.support import statuses

SUMS = [
    "SELECT sum(t) AS total FROM (SELECT k, sum(x) AS t FROM s GROUP BY k)",
    "SELECT sum(a.x * b.x) AS total FROM s AS a JOIN s AS b USING (k)",
]
# In a small process of its own, since a child starts with its parent's peak.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


@pytest.fixture(scope="module")
def rows():
    chance, count = np.random.default_rng(0), 500_000
    return pa.table({"k": chance.permutation(count) * 7919, "x": chance.normal(size=count)})


@pytest.mark.slow
@pytest.mark.parametrize("query", SUMS)
def test_a_float_sum_is_that_of_a_large_machine_under_any_limit(monkeypatch, rows, query):
    with duck.connect(threads=1, memory_limit="1TB") as db, duck.registered(db, {"s": rows}):
        (expected,) = duck.row(db, query)
    for limit in ("", "5MB", "30MB", "60MB"):
        monkeypatch.setenv(duck.MEMORY_LIMIT, limit)
        with open_sandbox("UTC") as sandbox:
            found = sandbox.run(Select(query, {}, frozenset(), None), {InputRef("s"): rows}, {})
        assert found.table.to_pylist() == [{"total": expected}]


def with_payments(folder, query, columns):
    source = f"""
        [sources.s]
        path = "s.parquet"
        kind = "log"
        key = ["id"]
        available = {{ column = "at" }}
        columns = {{ id = "integer", at = "timestamp", {columns} }}
    """
    folder.configure(source, end="2026-01-09")
    with duck.connect() as db:
        at = "TIMESTAMP '2026-01-01' + to_days((id % 9)::INT) AS \"at\""
        db.execute(f"COPY (SELECT *, {at} FROM ({query})) TO {duck.path(folder.root / 's.parquet')}")
    return folder


@pytest.mark.slow
def test_a_digest_is_the_same_alone_or_in_a_range_on_any_threads_and_under_any_limit(folder, monkeypatch):
    with_payments(
        folder, "SELECT id, id // 3 AS k, sin(id) * 1e4 AS x FROM range(300000) t(id)", 'k = "integer", x = "float"'
    )
    models = [*SUMS, "SELECT k % 5 AS g, last(x) AS x, stddev(x) AS y FROM s WHERE id % 4 = 0 GROUP BY g"]
    for number, sql in enumerate(models):
        folder.write(f"models/m{number}.sql", sql)
    folder.backfill()
    assert statuses(folder.api.verify("2026-01-08", "2026-01-08")) == ["match"] * 4
    # With a timeout, a model runs in a worker's sandbox, which has one thread.
    timeouts = "".join(f'[models.m{number}]\ntimeout = "1h"\n' for number in range(len(models)))
    for limit, tables in ("200MB", ""), ("200MB", timeouts):
        monkeypatch.setenv(duck.MEMORY_LIMIT, limit)
        folder.write("replay.toml", (folder.root / "replay.toml").read_text() + tables)
        assert statuses(folder.api.verify("2026-01-08", "2026-01-09", workers=1)) == ["match"] * 8


@pytest.mark.slow
def test_wide_rows_are_published_within_the_limit(folder):
    with_payments(folder, "SELECT id, repeat(md5(id::TEXT), 9375) AS body FROM range(300) t(id)", 'body = "text"')
    folder.write("models/loud.sql", "SELECT id, upper(body) AS body FROM s")
    folder.write("models/total.sql", "SELECT sum(length(body)) AS letters FROM loud")
    done = folder.replay("backfill", "--direct", "--memory-limit", "1GB", prefix=[sys.executable, "-c", PEAK])
    assert int(done.stdout.split()[-1]) < 10**9
    assert folder.api.show("total", "2026-01-09")["letters"].to_pylist() == [90_000_000]


@pytest.mark.slow
def test_a_query_with_one_answer_that_cannot_spill_runs_alone(monkeypatch, rows):
    monkeypatch.setenv(duck.MEMORY_LIMIT, "10MB")
    select = Select("SELECT k, median(x) AS x FROM s GROUP BY k", {}, frozenset(), None, is_order_free=True)
    with open_sandbox("UTC") as sandbox:
        assert sandbox.run(select, {InputRef("s"): rows}, {}).table == rows.sort_by("k")
