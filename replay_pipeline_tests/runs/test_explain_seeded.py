"""Random late deliveries, revocations and edits. Each step is compared with plain SQL over the files' own rows."""

import os
import random
from itertools import pairwise

import duckdb
import pytest

from replay_pipeline_tests.runs.helpers import edit

DAY = "2026-01-03"
SEEDS = range(3 * int(os.environ.get("REPLAY_TEST_SEEDS", "1")))
SOURCE = """
[sources.%s]
path = "%s/*.csv"
kind = "log"
key = ["id"]
revision = "revision"
retracted = "gone"
available = { column = "at" }
columns = { id = "integer", revision = "integer", at = "date", part = "text", amount = "integer", gone = "boolean" }
"""
MODELS = {
    "summed": "SELECT part, sum(amount) AS total, count(*) AS n, sum(amount / 7) AS float FROM sales GROUP BY part",
    "highest": "SELECT part, max(amount // 3) AS total FROM sales GROUP BY part",
    "matched": """SELECT sales.part, sum(sales.amount * rates.amount) AS total
        FROM sales JOIN rates ON sales.id % 4 = rates.id % 4 AND rates.amount > 2 GROUP BY 1""",
    "ranked": "SELECT part, id, amount AS total FROM sales QUALIFY rank() OVER (PARTITION BY part ORDER BY amount) = 1",
    "in_pandas": "SELECT part, median(amount) AS total FROM sales GROUP BY part",
}
IN_PANDAS = """
    from replay_pipeline import model

    @model
    def in_pandas(sales):
        return sales.groupby("part", as_index=False).agg(total=("amount", "median"))
"""


class World:
    """What was delivered, by file."""

    def __init__(self, folder, seed):
        self.folder, self.random, self.files, self.db = folder, random.Random(seed), {}, duckdb.connect()
        self.revision = 0

    def deliver(self, source, size):
        rows = []
        for key in self.random.sample(range(14), size):
            self.revision += 1
            at = f"2026-01-0{self.random.choice('12234')}"
            part, amount = self.random.choice("ab"), self.random.randrange(10)
            rows.append((key, self.revision - self.random.choice([0, 0, 0, 1000]), at, part, amount, amount == 0))
        self.files[name := f"{source}/{len(self.files):02}.csv"] = rows
        self.folder.write(name, "\n".join(["id,revision,at,part,amount,gone", *(",".join(map(str, e)) for e in rows)]))
        self.folder.api.ingest()
        return name

    def rows(self, files, sql):
        for source in ("sales", "rates"):
            known = [
                row for name, rows in files.items() if name.startswith(source) for row in rows if row[2] < "2026-01-04"
            ]
            newest = {row[0]: row for row in sorted(known, key=lambda row: row[1])}
            values = ", ".join(str((row[0], row[3], row[4])) for row in newest.values() if not row[5])
            self.db.execute(f"CREATE OR REPLACE TABLE {source} (id INT, part TEXT, amount INT)")
            if values:
                self.db.execute(f"INSERT INTO {source} VALUES {values}")
        found = self.db.sql(f"FROM ({sql}) WHERE part = 'a' ORDER BY ALL").to_arrow_table().to_pylist()
        return [
            {name: round(each, 9) if isinstance(each, float) else each for name, each in row.items()} for row in found
        ]


def total(rows):
    return sum(row["total"] for row in rows)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_steps_are_what_each_change_did_and_their_rows_are_all_that_did_it(folder, seed):
    world = World(folder.configure("".join(SOURCE % (name, name) for name in ("sales", "rates")), end=DAY), seed)
    for name, sql in MODELS.items():
        folder.write(*((f"models/{name}.py", IN_PANDAS) if name == "in_pandas" else (f"models/{name}.sql", sql)))
    for source in ("sales", "rates", "sales"):
        world.deliver(source, 7)
    folder.backfill(DAY)
    states = [(None, dict(world.files))]
    for _ in range(9):
        if world.random.random() < 0.2:
            name = world.random.choice([name for name, rows in world.files.items() if rows])
            folder.api.revoke(name.partition("/")[0], folder.root / name, reason="wrong")
            world.files[name] = []
        else:
            name = world.deliver(world.random.choice(["sales", "sales", "rates"]), world.random.randint(1, 9))
        states.append((name, dict(world.files)))
    edit(folder, "models/summed.sql", "sum(amount) AS", "sum(amount) + 1 AS")
    for asset, published in MODELS.items():
        sql = published.replace("sum(amount) AS", "sum(amount) + 1 AS")
        bridge = folder.api.explain(asset, DAY, {"part": "a"}, rows=99)
        steps, first = iter(bridge.steps), world.rows(states[0][1], published)
        if first != world.rows(states[0][1], sql):
            assert (step := next(steps)).cause == "edit"
            assert (step.asset, step.effects["total"]) == (asset, 1)
        for (_, before), (name, after) in pairwise(states):
            old, new = world.rows(before, sql), world.rows(after, sql)
            if old == new:
                continue
            step = next(steps)
            assert (step.cause, step.file) == ("delivery" if after[name] else "revocation", name)
            assert step.effects["total"] == total(new) - total(old)
            assert step.rows_added - step.rows_removed == len(new) - len(old)
            keys = {(row.after or row.before)["id"] for row in step.source_rows}
            rest = [row for row in after[name] if row[0] not in keys] + [
                r for r in before.get(name, []) if r[0] in keys
            ]
            assert world.rows(after | {name: rest}, sql) == old
            assert not step.has_more_rows
        assert list(steps) == []
        last = world.rows(states[-1][1], sql)
        assert (bridge.before["total"], bridge.after["total"]) == (total(first), total(last))
        for figure in bridge.figures:
            whole = bridge.after[figure] - bridge.before[figure]
            assert sum(step.effects[figure] for step in bridge.steps) == pytest.approx(whole, abs=1e-9)
