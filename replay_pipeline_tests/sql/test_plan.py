"""Which SQL is computed once, over a window or from whole snapshots, and which columns it is given."""

import pytest

from replay_pipeline import duck
from replay_pipeline.sql import guard
from replay_pipeline.sql.passes.query import Query
from replay_pipeline.sql.passes.used_columns import used_columns
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, shown
from replay_pipeline_tests.support import statuses, tuples

TODAY = "available_at >= $window_start"
ASOF = "ASOF JOIN m0 ON e.amount >= m0.twice"
STRATEGIES = [
    ("SELECT id, amount * 2 AS twice FROM events WHERE amount > 0", "once", None),
    ("WITH a AS (SELECT * FROM events), b AS (SELECT id AS k FROM a) SELECT * FROM b ORDER BY k", "once", None),
    ("SELECT * RENAME (available_at AS seen) FROM events", "once", None),
    ("SELECT seen FROM m2 WHERE amount > 1", "once", None),
    ("SELECT count(*) AS n FROM m2 WHERE seen BETWEEN $window_start AND $as_of", "once", None),
    ("SELECT id, sum(amount / 3) AS total FROM events LEFT JOIN m0 USING (id) GROUP BY id LIMIT 2", "once", None),
    (f"SELECT n FROM (SELECT *, count(*) OVER () AS n FROM events) WHERE {TODAY}", "once", None),
    (f"SELECT e.id FROM events e {ASOF} WHERE e.{TODAY}", "whole", "an ASOF JOIN"),
    (f"SELECT id FROM events JOIN m7 USING (id) WHERE {TODAY}", "window", "its input m7, which is computed for each"),
    ("SELECT id || '!' AS id FROM m8", "whole", "its input m8"),
    ("SELECT count(*) AS n FROM previous.events", "whole", "a read of other partitions"),
    ("SELECT geomean(amount) AS g FROM events", "whole", "geomean, so ties and float sums follow DuckDB's plan on one"),
    ("SELECT DISTINCT id COLLATE nocase AS id FROM events", "whole", "COLLATE, so ties"),
]


def test_check_says_how_each_model_is_computed_and_why(folder):
    folder.with_events(*DAILY)
    for number, (sql, *_) in enumerate(STRATEGIES):
        folder.write(f"models/m{number}.sql", sql)
    found = {row["asset"]: row for row in folder.json("check")}
    for number, (sql, computed, because) in enumerate(STRATEGIES):
        row = found[f"m{number}"]
        assert row["computed"] == computed, sql
        assert row["because"].startswith(because) if because else row["because"] is None, (sql, row["because"])


@pytest.mark.parametrize(
    ("sql", "used"),
    [
        ("WITH a AS (SELECT * FROM t) SELECT sum(x) FROM a WHERE y > 0", {"x", "y"}),
        ("SELECT count(*) FROM (SELECT * EXCLUDE (z) FROM t) JOIN u USING (x)", {"x", "z"}),
        ("SELECT x.round() FROM t", {"x"}),
        ("SELECT * FROM t", None),
        ("SELECT count(*) FROM (SELECT DISTINCT * FROM t)", None),
        ("SELECT to_json(t) FROM t", None),
        ("SELECT max(COLUMNS('x.*')) FROM t", None),
        ("SELECT x FROM t NATURAL JOIN u", None),
        ("SELECT a FROM t AS renamed(a)", None),
        ("SELECT x FROM (FROM t UNION FROM u)", None),
        ("SELECT x FROM (FROM t ORDER BY 2 LIMIT 1)", None),
        ("SELECT x FROM (FROM t ORDER BY 2 COLLATE nocase LIMIT 1)", None),
        ("SELECT to_json(unnamed_subquery2) FROM (SELECT 1), (FROM t)", None),
    ],
)
def test_a_column_is_left_out_only_where_it_cannot_matter(sql, used):
    with duck.connect() as db:
        assert used_columns(Query(db, guard.parse(db, sql, "m.sql"), {}, {})) == used


def test_a_row_that_raises_fails_only_the_partitions_that_see_it(folder):
    folder.with_events(*DAILY, "e2,2,2026-01-04T11:00,5")
    folder.write("models/staged.sql", "SELECT id, if(amount = 4, error('four'), amount) AS amount FROM events")
    folder.write("models/summed.sql", "SELECT sum(amount) AS total FROM staged")
    assert statuses(folder.backfill(), "staged") == ["published", "published", "failed", "published", "published"]
    assert shown(folder, "summed", "total", DAYS[:2] + DAYS[3:]) == [1, 3, 16, 32]


def test_a_revision_that_moves_a_row_out_of_the_window_hides_its_older_version(folder):
    folder.with_events("a,1,2026-01-02T10:00,2", "a,2,2026-01-02T11:00,1", "b,1,2026-01-01T10:00,2")
    folder.write("models/due.sql", "SELECT id FROM events WHERE DATE '2025-12-31' + amount::INT = $partition_date")
    for day in DAYS[:2]:
        folder.backfill(day, day)
    assert tuples(folder.api.show("due", DAYS[1])) == [("b",)]


@pytest.mark.parametrize("join", ["a JOIN b USING (available_at)", "a NATURAL JOIN b"])
def test_a_condition_on_a_shared_column_of_other_tables_is_no_window(folder, join):
    folder.with_events(*DAILY, end=DAYS[1])
    tables = "WITH a AS (SELECT $as_of AS available_at, 'e0' AS k), b AS (SELECT $as_of AS available_at)"
    folder.write("models/found.sql", f"{tables} SELECT count(*) AS n FROM {join} JOIN events ON id = k WHERE {TODAY}")
    folder.backfill()
    assert shown(folder, "found", "n", DAYS[:2]) == [1, 1]
