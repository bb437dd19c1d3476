"""Which input columns each column of a query comes from."""

import os
from random import Random

import pytest

from replay_pipeline import duck
from replay_pipeline.sql import tree
from replay_pipeline.sql.column_lineage import column_lineage
from replay_pipeline.sql.inputs import InputRef

TABLES = {
    "t": {"k": "BIGINT", "a": "BIGINT", "B": "BIGINT"},
    "u": {"k": "BIGINT", "a": "BIGINT", "c": "BIGINT"},
    "previous.t": {"k": "BIGINT", "a": "BIGINT", "B": "BIGINT"},
    "n": {"l": "BIGINT[]", "s": "STRUCT(a BIGINT)", "j": "JSON"},
}
# The origins of each column, with - for none and ? for not known.
CASES = [
    ("SELECT k, sum(a), count(*), max(b) FILTER (a > 0) FROM t WHERE b > 0 GROUP BY k", "t.k | t.a | - | t.B t.a"),
    ("SELECT rank() OVER w AS r FROM t WINDOW w AS (PARTITION BY k ORDER BY b)", "t.B t.k"),
    ("SELECT CASE WHEN a > 0 THEN b END AS x, x.abs() AS y FROM t", "t.B t.a | t.B t.a"),
    ("SELECT b AS a, a AS x FROM t", "t.B | t.a"),
    ("SELECT * EXCLUDE (k) REPLACE (a + k AS a) RENAME (b AS x) FROM t", "t.a t.k | t.B"),
    ("SELECT k FROM t LEFT JOIN u USING (k)", "t.k"),
    ("SELECT k FROM t RIGHT JOIN u USING (k)", "u.k"),
    ("SELECT k, u.k AS own FROM t FULL JOIN u USING (k)", "t.k u.k | u.k"),
    ("FROM t NATURAL JOIN u", "t.k | t.a | t.B | u.c"),
    ("FROM t ANTI JOIN u USING (k)", "t.k | t.a | t.B"),
    ("SELECT t.a + p.a AS x FROM t, previous.t p", "previous.t.a t.a"),
    ("WITH t(x) AS (SELECT c, k FROM u) SELECT x, k FROM t", "u.c | u.k"),
    ("SELECT a, b FROM t UNION SELECT c, a FROM u", "t.a u.c | t.B u.a"),
    ("SELECT a, b FROM t UNION ALL BY NAME SELECT c, a FROM u", "t.a u.a | t.B | u.c"),
    ("SELECT a FROM t EXCEPT SELECT c FROM u", "t.a"),
    ("SELECT (SELECT max(a + b) FROM u WHERE u.k = t.k) AS x, a IN (SELECT c FROM u) AS y FROM t", "t.B u.a | t.a u.c"),
    ("SELECT x, y FROM t, (SELECT a + 1 AS x), (VALUES (b), (1)) v(y)", "t.a | t.B"),
    ("SELECT x, unnest(l) AS y, s.a, j -> 'a' AS z FROM n, unnest(l) e(x)", "n.l | n.l | n.s | n.j"),
    ("SELECT [a + b FOR a IN l] AS x, to_json(t) AS y FROM n, t", "n.l t.B | t.B t.a t.k"),
    (
        "WITH RECURSIVE r(x, y, z) AS (FROM t UNION SELECT y, z, c FROM r, u) SELECT x, z FROM r",
        "t.B t.a t.k u.c | t.B u.c",
    ),
    ("SELECT #2 AS x, b FROM t", "? | t.B"),
    ("SELECT k AS a_1, a_1 AS x FROM (SELECT t.k, t.a, u.a FROM t, u)", "t.k | ?"),
    ("SELECT (SELECT max(COLUMNS('c')) FROM u) AS x, b FROM t", "? | t.B"),
    ("SELECT x FROM (SELECT COLUMNS('k|a'), b FROM t) v(w, x)", "?"),
    ("SELECT k AS a, a AS y FROM (SELECT k, unnest(s) AS x FROM n, t)", "? | ?"),
    ("SELECT v FROM (UNPIVOT t ON a, b INTO NAME n VALUE v)", "?"),
]


@pytest.fixture(scope="module")
def db():
    with duck.connect(threads=1) as db:
        db.execute("CREATE SCHEMA previous")
        for table, columns in TABLES.items():
            db.execute(f"CREATE TABLE {table} ({', '.join(map(' '.join, columns.items()))})")
        yield db


def traced(db, sql):
    output, inputs = db.sql(sql).columns, {InputRef.parse(name): columns for name, columns in TABLES.items()}
    found = column_lineage(tree.serialized(db, sql), inputs, output)
    return [[*map(str, found[name])] if name in found else None for name in output]


def test_each_case(db):
    def shown(sql):
        return " | ".join("?" if each is None else " ".join(each) or "-" for each in traced(db, sql))

    assert [(sql, shown(sql)) for sql, _ in CASES] == CASES


def projection(random, depth):
    """A query of `k` and other columns. It has few names, so that they often hide each other. It may not bind."""

    def name():
        return random.choice("abc")

    def table(alias):
        inner = f"({projection(random, depth - 1)})" if depth and random.random() < 0.6 else random.choice("tu")
        return f"{inner} {alias}{random.choice(['', '', '', f'(k, {name()})'])}"

    def value():
        subquery = f"(SELECT max({name()}) FROM {random.choice('tu')})"
        added = f"coalesce({name()}, 0) + coalesce({name()}, 0)"
        return random.choice([name(), f"x.{name()}", added, f"{name()}.abs()", subquery, "1"])

    stars = ["*", "x.*", f"* EXCLUDE ({name()})", f"* REPLACE ({value()} AS {name()})", f"* RENAME ({name()} AS d)"]
    listed = ", ".join(["k", *(f"{value()} AS {each}" for each in random.sample("abc", 2))])
    joined = f" {random.choice(['', 'LEFT', 'RIGHT', 'FULL'])} JOIN {table('y')} USING (k)"
    query = f"SELECT {random.choice([*stars, *[listed] * 5])} FROM {table('x')}{random.choice([joined, '', ''])}"
    if not depth:
        return query
    other = projection(random, 0)
    around = [f"WITH t AS ({other}) {query}", f"{query} UNION ALL {other}", f"{query} UNION ALL BY NAME {other}"]
    return random.choice([query, query, *around])


def test_a_column_changes_with_just_the_inputs_that_it_names(db):
    """Each table has one row and `k` is always 1, so no change adds or removes a row."""
    values = {"t.a": 2, "t.B": 3, "u.a": 5, "u.c": 7}

    def sums(sql, changed=None):
        now = [value + 100 * (name == changed) for name, value in values.items()]
        tables = "t(k, a, B) AS (VALUES (1, {}, {})), u(k, a, c) AS (VALUES (1, {}, {}))".format(*now)
        return [sum(filter(None, each)) for each in zip(*duck.rows(db, f"WITH {tables} {sql}"), strict=True)]

    understood = 0
    for seed in range(100 + int(os.environ.get("REPLAY_TEST_SEEDS", "0"))):
        sql = f"FROM ({projection(Random(seed), seed % 3)})"  # this numbers the columns of one name
        try:
            found, before = traced(db, sql), sums(sql)
        except duck.Error:
            continue
        after = {name: sums(sql, name) for name in values}
        for place, origins in enumerate(found):
            moving = {name for name in values if after[name][place] != before[place]}
            assert origins is None or moving == set(origins) - {"t.k", "u.k"}, (sql, place)
            understood += origins is not None
    assert understood > 100
