"""The rule for ties, float sums, and the rules that older versions record."""

import math
from random import Random

import pytest

from replay_pipeline import duck
from replay_pipeline.runs.planning import planner
from replay_pipeline.sql import aggregates, guard
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.query import Query, with_tables
from replay_pipeline.sql.plan import Plan, Rules
from replay_pipeline_tests.runs.helpers import DAYS, edit, newest, shown
from replay_pipeline_tests.support import statuses

# By identity the amounts are 5, 9, 5, 9, and they arrived in the opposite order.
TIED = [
    f"{name},1,2026-01-01T1{3 - place}:00,{amount}"
    for place, (name, amount) in enumerate(zip("abcd", "5959", strict=True))
]
RULE = {
    "SELECT last(id) AS v FROM events": "d",
    "SELECT first(id) || any_value(id) || last(id) AS v FROM events": "aad",
    "SELECT arg_max(id, amount) || arg_min(id, amount) AS v FROM events": "ba",
    "SELECT string_agg(id, '' ORDER BY amount) AS v FROM events": "acbd",
    "SELECT string_agg(id, '') AS v FROM (FROM events ORDER BY amount DESC)": "bdac",
    "WITH s AS (FROM events ORDER BY available_at), f AS (SELECT id FROM s) SELECT "
    "string_agg(id, '') AS v FROM f": "dcba",
    "SELECT string_agg(id, '') AS v FROM swapped": "acbd",
    "SELECT string_agg(a.id || b.id, '') AS v FROM events a JOIN events b USING (amount)": "aaacbbbdcaccdbdd",
    "SELECT string_agg(id, '') AS v FROM (FROM events WHERE amount = 9 UNION ALL FROM events WHERE amount = 5)": "bdac",
    "SELECT string_agg(n::TEXT || id, '') AS v FROM (VALUES (3), (1)) t(n), events WHERE id = 'a'": "3a1a",
    "SELECT id AS v FROM events ORDER BY amount DESC LIMIT 1": "b",
    "SELECT max(id) AS v FROM events GROUP BY amount ORDER BY count(*) LIMIT 1": "c",
    "SELECT id AS v FROM events QUALIFY row_number() OVER (ORDER BY amount) = 2": "c",
    "SELECT DISTINCT ON (amount > 0) id AS v FROM events ORDER BY amount DESC": "b",
    "SELECT b.id AS v FROM (FROM events LIMIT 1) a ASOF JOIN events b ON a.amount >= b.amount": "c",
    "SELECT string_agg(id, '') AS v FROM (FROM events ORDER BY if(amount = 5, '48 hours', '1 day')::INTERVAL)": "bdac",
    "SELECT string_agg(e.value::TEXT, '') AS v FROM events, json_each([amount, 1]::JSON) AS e": "51915191",
    "SELECT string_agg(id, '') AS v FROM (FROM (FROM events ORDER BY amount) a "
    "LEFT JOIN (SELECT 9 AS amount UNION ALL SELECT 9) b USING (amount) ORDER BY id = 'a')": "cbbdda",
}


@pytest.mark.parametrize("days", [1, 4, 9])
def test_the_rule_for_ties_in_each_way_of_computing(folder, days):
    folder.with_events(*TIED, end=(last := f"2026-01-0{days}"))
    folder.write("models/swapped.sql", "SELECT amount, id FROM events")
    for number, sql in enumerate(RULE):
        folder.write(f"models/m{number}.sql", sql)
    assert [way for way in folder.api.graph().ways().values() if "one thread" in (way.because or "")] == []
    folder.backfill(allow_gaps=True)
    assert {sql: shown(folder, f"m{number}", "v", [last])[0] for number, sql in enumerate(RULE)} == RULE


def summed(db, sql, values):
    body = planned(db, sql).one_answer.select.body
    rows = duck.values(({"x": repr(each)} for each in values), {"x": "VARCHAR"})
    tables = {"t": f"SELECT x::DOUBLE AS x FROM ({rows})", "t in order": "SELECT *, row_number() OVER () _tie FROM t"}
    return duck.row(db, with_tables(tables, body))[0]


@pytest.mark.parametrize("seed", range(5))
def test_a_float_sum_is_the_exact_one_rounded(seed):
    random = Random(seed)
    values = [random.uniform(-1, 1) * 10 ** random.randint(-3, 6) for _ in range(2000)]
    with duck.connect() as db:
        assert summed(db, "SELECT sum(x) FROM t", values) == math.fsum(values)
        assert summed(db, "SELECT avg(x) OVER () FROM t", values) == math.fsum(values) / len(values)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], None),
        ([1e300, 1.0, -1e300], 1.0),
        ([5e-324, 5e-324], 1e-323),
        ([1e-12, 1e-12, 0.0], 2e-12),
        ([2.0**42, 0.5], 2.0**42 + 0.5),
        ([2.0**114, -(2.0**114) * (1 - 2**-53), 2.0**-103], 2.0**61),
        ([2.0**-102 * (1 + 2**-52), -(2.0**-102)], 2.0**-154),
        ([1.0, math.inf], math.inf),
        ([math.inf, -math.inf], math.nan),
        ([1e308, 1e308], math.inf),
    ],
)
@pytest.mark.parametrize("over", ["", "OVER (ROWS BETWEEN 9 PRECEDING AND 9 FOLLOWING)"])
def test_no_float_is_rounded_away(values, expected, over):
    sql = f"SELECT any_value(s) FROM (SELECT sum(x) {over} AS s FROM t)"
    with duck.connect() as db:
        assert {repr(summed(db, sql, each)) for each in (values, values[::-1])} == {repr(expected)}


def planned(db, sql):
    return Plan.of(Query(db, guard.parse(db, sql, "m.sql"), {}, {InputRef("t"): (("x", "DOUBLE"),)}))


# Each has one right answer, which a careless rewriting would change, or would take far too much memory for.
DELICATE = [
    "SELECT a.x, row_number() OVER (ORDER BY a.x) FROM t a JOIN (FROM t ORDER BY x) b ON a.x = b.x AND a <> b",
    "SELECT j FROM t a, LATERAL (SELECT to_json(a)::TEXT AS j) ORDER BY j LIMIT 1",
    "SELECT e, row_number() OVER (ORDER BY e) FROM (SELECT unnest([[x], []], recursive := true) AS e FROM t)",
    "SELECT list(DISTINCT x) OVER (ORDER BY x DESC ROWS 1 PRECEDING) FROM t WHERE x < 9",
    "SELECT avg(x::DECIMAL(38, 12) * 100000000000000) FROM t",
    "SELECT sum(x * 2 ** 44) OVER (ORDER BY x), sum(x * 2 ** -44) OVER (ORDER BY x) FROM t",
    "SELECT arg_max(x, x % 7) OVER w, list(x) OVER w FROM t WINDOW w AS (ORDER BY x ROWS 40 PRECEDING)",
    f"SELECT last(x) FROM {'(FROM ' * 30} t {'ORDER BY x DESC)' * 30}",
]


@pytest.mark.parametrize("sql", DELICATE)
def test_sql_with_one_right_answer_keeps_it(sql):
    tables = {"t": "SELECT n::DOUBLE AS x FROM range(6000) r(n)", "t in order": "SELECT *, x::BIGINT AS _tie FROM t"}
    with duck.connect(threads=1, memory_limit="150MB") as db:
        answer = planned(db, sql).one_answer
        own, rewritten = (with_tables(tables, each) for each in (sql, answer.select.body if answer else sql))
        assert sorted(duck.rows(db, rewritten)) == sorted(duck.rows(db, own))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT EXISTS (SELECT unnest(range(b.x::INT)) FROM t b WHERE b.x = a.x) FROM t a",
        "SELECT $partition_date, x, count(*) FROM t GROUP BY ROLLUP (1, 2)",
        "SELECT x AS a, x AS b, count(*) FROM t GROUP BY ROLLUP (a, b)",
        "SELECT stddev(x) OVER (ORDER BY x RANGE 6 PRECEDING) FROM t",
        "SELECT arg_max(x, x) OVER (ORDER BY x) FROM t",
    ],
)
def test_what_one_pass_would_get_wrong_or_slowly_is_left_to_each_partition(sql):
    with duck.connect() as db:
        assert planned(db, sql).way(None).computed == "whole"


def test_every_aggregate_of_duckdb_is_classified():
    with duck.connect() as db:
        found = duck.rows(db, "SELECT DISTINCT function_name, function_type, macro_definition FROM duckdb_functions()")
        names = {name for name, kind, _ in found if kind == "aggregate"}
        bodies = [(name, t.parsed(db, f"SELECT {body}")) for name, kind, body in found if kind == "macro"]
    for _ in range(2):
        names |= {
            name for name, body in bodies if names.intersection(map(aggregates.name_of, aggregates.own_nodes(body)))
        }
    assert names == aggregates.AGGREGATES
    unnesting = {name for name, body in bodies if any(map(aggregates.is_unnest, aggregates.own_nodes(body)))}
    assert unnesting == aggregates.UNNESTING - {"unnest", "unlist"}


@pytest.fixture
def older(folder, monkeypatch):
    """Published by the rules of a5287b7, under which the sum of 0.1, 0.2 and 0.3 is not 0.6."""
    folder.with_events(
        *(f"e{n},1,2026-01-01T10:00,{n}" for n in (1, 2, 3)), "e9,1,2026-01-09T10:00,0", end="2026-01-09"
    )
    folder.write("models/summed.sql", "SELECT sum(amount / 10) AS x FROM events")
    folder.write("models/after.sql", "SELECT x > 0.6 AS above FROM summed")
    with monkeypatch.context() as then:
        then.setattr(planner, "_rules_of", lambda build: Rules.PUSHDOWN)
        folder.backfill()
    assert shown(folder, "summed", "x", DAYS[:1]) == [0.1 + 0.2 + 0.3] != [0.6]
    return folder


def test_an_older_version_is_always_computed_by_its_own_rules(older):
    edit(older, "models/summed.sql", "FROM events", "FROM events WHERE true")
    api = older.api
    for outcomes in api.verify(), api.verify(pinned=True), api.verify(plain=True), api.restate(all=True, reason="none"):
        assert set(statuses(outcomes)) == {"match"}
    assert api.plan().notable == []


def test_one_that_differs_is_published_by_todays_rules_and_so_are_the_readers_that_this_changes(older):
    edit(older, "models/summed.sql", "AS x", "AS x, count(*) AS n")
    assert statuses(older.api.restate(DAYS[1], DAYS[1], reason="count"), "after") == ["restated"]
    assert shown(older, "summed", "x", DAYS[:2]) == [0.1 + 0.2 + 0.3, 0.6]
    assert [newest(older, "after", day).one_answer for day in DAYS[:2]] == [None, 1]
    assert set(statuses(older.api.verify(DAYS[1], DAYS[1]))) == {"match"}
