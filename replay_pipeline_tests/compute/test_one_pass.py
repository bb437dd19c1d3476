"""One pass against the plain way, bit for bit, and both against DuckDB on the SQL as it was written."""

import math
import os
from collections import Counter
from contextlib import closing
from random import Random

import duckdb
import pytest

from replay_pipeline import duck
from replay_pipeline.compute.one_pass import OnePass
from replay_pipeline.compute.one_pass.scratch import NotWorthIt, Scratch
from replay_pipeline.project.calendar import Calendar
from replay_pipeline.project.settings import ProjectSettings
from replay_pipeline.sql import guard
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.query import TIE, Query, in_order, with_tables
from replay_pipeline.sql.plan import Plan
from replay_pipeline.sql.sandbox import parameters
from replay_pipeline.timeline.series import DerivedSeries, Series
from replay_pipeline_tests.compute import grammar
from replay_pipeline_tests.compute.grammar import CLOSED, COLUMNS, OPEN, TABLES

DAYS = 9
QUERIES = int(os.environ.get("REPLAY_TEST_QUERIES", "40"))
FIRST = int(os.environ.get("REPLAY_TEST_FIRST_QUERY", "0"))
BATCH = 20
PARTITIONS = Calendar(ProjectSettings(name="p", start="2026-01-01")).among(
    [f"2026-01-0{n + 1}" for n in range(DAYS)], None, None
)
RAISED = (duckdb.ConversionException, duckdb.InvalidInputException, duckdb.OutOfRangeException)
NOT_IN_ONE_PASS = ("ASOF", "unnest([k, 7])", "WHERE b.k = a.k> ORDER BY")


class Root(Series):
    _sortable = _ordered = None


class World:
    def __init__(self, db, random):
        self.db, self.is_extreme = db, random.random() < 0.25
        root, self.series = Root(lambda: db, {}, [each.cutoff for each in PARTITIONS]), {}
        for name in TABLES:
            kinds = COLUMNS | {"_known_from": "INTEGER", "_known_to": "INTEGER"}
            rows = grammar.history(random, DAYS, extreme=self.is_extreme)
            texts = (
                {column: None if each is None else str(each) for column, each in zip(kinds, row, strict=True)}
                for row in rows
            )
            cast = ", ".join(f"{column}::{kind} AS {column}" for column, kind in kinds.items())
            self.series[InputRef(name)] = DerivedSeries(
                root, f"SELECT {cast} FROM ({duck.values(texts, dict.fromkeys(kinds, 'VARCHAR'))})", COLUMNS
            )

    def rows(self, sql, select, number, order="true"):
        """For one partition, from inputs in any order. None if it raises."""
        partition, tables = PARTITIONS[number], {}
        for read, series in self.series.items():
            numbered = (
                f"SELECT *, row_number() OVER (ORDER BY k, s, x, d, ts) AS {TIE} FROM ({series.at(partition.cutoff)})"
            )
            tables[str(read)] = f"FROM ({series.at(partition.cutoff)}) ORDER BY hash(k, s, x, d, ts, {order})"
            tables[in_order(str(read))] = f"FROM ({numbered}) ORDER BY hash({TIE}, {order})"
        values = {name: parameters(partition)[name] for name in select.parameters}
        try:
            return self.db.execute(
                f"SELECT k, s, x, d, epoch_us(ts) FROM ({with_tables(tables, sql)})", values or None
            ).fetchall()
        except RAISED:
            return None

    def judge(self, sql, is_closed):
        """How it could be computed."""
        select = guard.parse(self.db, sql, "m.sql")
        plan = Plan.of(Query(self.db, select, {}, {InputRef(name): (*COLUMNS.items(),) for name in select.reads}))
        if not plan.one_answer:
            return f"open: {plan.obstacle}"
        plain = [self.rows(plan.one_answer.select.body, select, number) for number in range(DAYS)]
        for number in () if None in plain else (3, DAYS - 1):
            assert exactly(self.rows(plan.one_answer.select.body, select, number, "1")) == exactly(plain[number])
            if is_closed and not self.is_extreme and plan.one_answer.is_rewritten:
                assert roughly(self.rows(sql, select, number)) == roughly(plain[number])
        if not plan.relational:
            return f"each: {plan.obstacle}"
        with closing(Scratch(self.db, DAYS, 10**7)) as scratch:
            try:
                found = OnePass(scratch, self.series, PARTITIONS).query(plan.relational, plan.output)
                spans = duck.rows(self.db, f"SELECT k, s, x, d, epoch_us(ts), _known_from, _known_to FROM ({found})")
            except (NotWorthIt, *RAISED) as error:
                return f"gave up: {error if isinstance(error, NotWorthIt) else 'a row raises'}"
        for number, rows in enumerate(plain):
            assert rows is None or exactly(row[:5] for row in spans if row[5] <= number < row[6]) == exactly(rows)
        return "raises, but not in one pass" if None in plain else "once"


def exactly(rows):
    return Counter(map(repr, rows))


def roughly(rows):
    return Counter(
        repr([round(each, 6) + 0 if isinstance(each, float) and math.isfinite(each) else each for each in row])
        for row in rows
    )


def judged(db, seed, depth, shape=None):
    random = Random(seed)
    world, (sql, is_closed) = World(db, random), grammar.query(random, depth, shape)
    try:
        return world.judge(sql, is_closed)
    except Exception as error:
        error.add_note(f"Seed {seed}: {sql}")
        raise
    finally:
        for each in world.series.values():
            each.close()


@pytest.fixture
def db():
    with duck.connect(threads=1) as connection:
        yield connection


@pytest.mark.parametrize("shape", CLOSED + OPEN, ids=range(len(CLOSED + OPEN)))
def test_each_shape_is_computed_in_one_pass(db, shape):
    expected = "each" if any(each in shape for each in NOT_IN_ONE_PASS) else "once"
    assert any(judged(db, seed, 1, shape).startswith(expected) for seed in range(30))


@pytest.mark.parametrize("first", range(FIRST, FIRST + QUERIES, BATCH))
def test_shapes_that_read_each_other(db, first):
    ways = Counter(judged(db, seed, 1 + seed % 3) for seed in range(first, first + BATCH))
    assert ways["once"] >= BATCH // 3, ways
