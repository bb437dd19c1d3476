"""Each cause, alone and in pairs, against answers worked out in plain Python.

REPLAY_TEST_HISTORIES asks for more histories.
"""

import os
import random
from dataclasses import dataclass, replace
from itertools import combinations
from typing import get_args

import duckdb
import pytest

from replay_pipeline.store.ledger import Cause
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, causes, corrupt, edit
from replay_pipeline_tests.support import EVENTS, REPOSITORY

HISTORIES, BATCH = max(50, int(os.environ.get("REPLAY_TEST_HISTORIES", "0"))), 50
OTHER_DUCKDB = REPOSITORY / ".venv" / "duckdb-2.0.0"
PUBLISHED = (0, 1)
HARMLESS = ("late_correction", "reformat")
INJECTIONS = (*HARMLESS, "backdate", "edit_sql", "edit_python", "upgrade", "noise", "drift", "damage")


@dataclass(frozen=True)
class World:
    """All that a result depends on. A row is (id, revision, day of its availability, amount)."""

    rows: tuple
    factor: int = 1
    drift: int = 0
    fee: int = 0
    cap: int = 60

    def snapshot(self, day):
        return {row[0]: row for row in sorted(self.rows) if row[2] <= day}

    def result(self, day):
        return sum(min(row[3] * self.factor + self.drift + self.fee, self.cap) for row in self.snapshot(day).values())


class History:
    """A source, a Python model that calls a library of its own, and an SQL model over that.

    The library is in site-packages, since any other file in the project would count as the model's own code.
    """

    def __init__(self, folder, seed, injections):
        self.folder, self.seed, self.injections = folder, seed, injections
        self.random = random.Random(seed)
        rows = [(name, 1, self.random.choice(PUBLISHED) if name else 0, self.amount()) for name in range(4)]
        self.then = self.now = World(tuple(rows))
        self.release, self.noisy, self.layout, self.damaged = 1, "noise" in injections and seed % 2 == 0, "", None
        self.deliver("first", rows)
        self.withdrawn = None
        if "backdate" in injections and self.random.random() < 0.25:
            self.withdrawn = self.add("wrong", self.random.choice(PUBLISHED))
            self.then = self.now
        self.write()

    def amount(self):
        return self.random.choice([0, 10, 20, 70, 80])

    def deliver(self, name, rows):
        lines = [f"{each},{revision},{DAYS[day]}T10:00,{amount}" for each, revision, day, amount in rows]
        return self.folder.deliver(f"{self.seed}/{name}.csv", *lines)

    def add(self, name, day):
        """A new row, a correction, or a revision that arrives already outranked."""
        revision = len(self.now.rows) * self.random.choice([1, 1, 1, -1])
        row = (self.random.randrange(6), revision, day, self.amount())
        self.now = replace(self.now, rows=(*self.now.rows, row))
        return self.deliver(name, [row]), row

    def write(self):
        seed, now, write = self.seed, self.now, self.folder.write
        write(
            f"site-packages/lib{seed}.py",
            f"import random\nprice = lambda amount: amount * {now.factor} + {now.drift}\n"
            f"noise = lambda: {'random.random()' if self.noisy else 0.0}\n",
        )
        write(f"site-packages/lib{seed}.dist-info/METADATA", f"Name: lib{seed}\nVersion: {self.release}\n")
        write(f"site-packages/lib{seed}.dist-info/top_level.txt", f"lib{seed}\n")
        write(
            f"models/priced{seed}.py",
            f"import lib{seed} as lib\nimport replay_pipeline\n@replay_pipeline.model\ndef priced{seed}(s{seed}):\n"
            f"    return s{seed}.assign(amount=lib.price(s{seed}.amount) + {now.fee}, noise=lib.noise())\n",
        )
        write(
            f"models/out{seed}.sql",
            f"SELECT {seed} AS seed, $as_of AS cutoff, sum(least(amount, {now.cap})) AS total,{self.layout}"
            f" max(noise) AS noise FROM priced{seed}",
        )

    def late_correction(self, api):
        self.add("later", 2)

    def reformat(self, api):
        self.layout = "\n  -- the same\n"

    def backdate(self, api):
        if self.withdrawn:
            api.revoke(f"s{self.seed}", self.withdrawn[0], reason="wrong file")
            self.now = replace(self.now, rows=tuple(row for row in self.now.rows if row != self.withdrawn[1]))
        else:
            self.add("backdated", self.random.choice(PUBLISHED))

    def edit_sql(self, api):
        self.now = replace(self.now, cap=self.random.choice([15, 65, 500]))

    def edit_python(self, api):
        self.now = replace(self.now, fee=self.random.choice([1, 3, False]))  # False is an edit that adds 0 too

    def upgrade(self, api):
        self.release, self.now = 2, replace(self.now, factor=self.random.choice([1, 2, 3]))

    def noise(self, api):
        self.noisy = True

    def drift(self, api):
        """A library that is patched in place: the same twice in a row, and nothing on record says why."""
        self.now = replace(self.now, drift=5)

    def damage(self, api):
        self.damaged, store = self.random.choice([*PUBLISHED, "history"]), api.store()
        if self.damaged == "history":
            self.damaged_file = store.history(f"s{self.seed}").deliveries[0].versions
        else:
            self.damaged_file = store.ledger(DAYS[self.damaged]).latest()[f"out{self.seed}"].storage.file

    def expected(self, day):
        if self.damaged == "history":
            return ["storage_damaged"]
        return sorted(self._changes(day) | ({"storage_damaged"} if self.damaged == day else set()))

    def _changes(self, day):
        then, now, done = self.then, self.now, set(self.injections)
        if self.noisy:
            arrived = any(row[2] <= day for row in set(then.rows) ^ set(now.rows))
            second = arrived or done & {"reformat", "edit_sql", "edit_python", "upgrade"}
            return {"nondeterministic", "undetermined"} if second else {"nondeterministic"}
        steps = [then, replace(now, rows=then.rows, cap=then.cap), replace(now, rows=then.rows), now]
        results = [world.result(day) for world in steps]
        first = "engine_changed" if "upgrade" in done and "edit_python" not in done else "undetermined"
        named = zip((first, "code_changed", "backdated_input"), results, results[1:], strict=False)
        return {cause for cause, before, after in named if before != after and results[0] != results[-1]}


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, HISTORIES, BATCH))
def test_the_named_causes_are_right_for_every_seeded_history(folder, first):
    """A batch shares one project, and has every injection and every pair of them."""
    plans = [*combinations(INJECTIONS, 1), *combinations(INJECTIONS, 2)]
    histories = [History(folder, seed, plans[seed % len(plans)]) for seed in range(first, first + BATCH)]
    source = (EVENTS % "").replace("events", "s{0}").replace("data/", "data/{0}/")
    source += "[models.priced{0}]\nprobe = false\n"
    folder.configure("".join(source.replace("{0}", str(each.seed)) for each in histories), end=DAYS[PUBLISHED[-1]])
    env = {"PYTHONPATH": str(folder.root / "site-packages"), "PYTHONDONTWRITEBYTECODE": "1"}
    folder.replay("backfill", "--direct", env=env)
    api = folder.api
    for history in histories:
        for injection in history.injections:
            getattr(history, injection)(api)
        history.write()
    api.ingest([f"s{each.seed}" for each in histories if {"backdate", "late_correction"} & set(each.injections)])
    for history in histories:
        if history.damaged is not None:
            corrupt(folder, history.damaged_file)
    found = {(row["asset"], row["partition"]): row for row in folder.json("verify", status=1, env=env)}
    wrong, seen = [], set()
    for history in histories:
        for day in PUBLISHED:
            row, expected = found[f"out{history.seed}", DAYS[day]], history.expected(day)
            seen.update(expected)
            assert not (expected and set(history.injections) <= set(HARMLESS))
            if (row["status"], row["causes"]) != ("mismatch" if expected else "match", expected):
                wrong.append((history.seed, history.injections, day, expected, row))
    assert not wrong, "\n".join(map(str, wrong))
    assert seen == set(get_args(Cause))


def test_an_edit_upstream_is_shown(folder):
    folder.with_events(*DAILY, end=DAYS[0]).write("models/after.sql", "FROM totals")
    folder.backfill()
    edit(folder, "models/totals.sql", "sum(amount)", "sum(amount) + 1")
    (outcome,) = folder.api.verify(select="after")
    assert outcome.causes == ["code_changed"]
    assert "models/totals.sql was edited:" in outcome.explanation[0]
    assert "\n+SELECT count(*) AS n, sum(amount) + 1" in outcome.explanation[0]


def test_an_edit_that_fails_on_the_pinned_history_leaves_the_backdating_open(folder):
    folder.with_events(*DAILY, end=DAYS[0]).backfill()
    folder.deliver("late.csv", "late,1,2026-01-01,5")
    edit(folder, "models/totals.sql", "count(*)", "if(count(*) = 1, error('one'), count(*))")
    assert causes(folder.backfill(), "totals") == [["code_changed", "undetermined"]]


MODEL = """
    import replay_pipeline

    @replay_pipeline.model
    def scaled(totals):
        return totals * %s
"""


def test_an_edited_python_model_is_undetermined_with_the_edit_shown(folder):
    folder.with_events(*DAILY, end=DAYS[0]).write("models/scaled.py", MODEL % "2")
    folder.backfill()
    folder.write("models/scaled.py", MODEL % "30")
    (outcome,) = folder.api.verify(select="scaled")
    assert outcome.causes == ["undetermined"]
    assert "-    return totals * 2\n+    return totals * 30" in outcome.explanation[0]


def test_a_model_that_agrees_with_itself_by_luck_is_not_blamed_on_the_history(folder, tmp_path):
    (calls := tmp_path / "calls").mkdir()
    number = f"len(__import__('os').listdir({str(calls)!r}))"
    factor = f"(__import__('tempfile').mkdtemp(dir={str(calls)!r}) and int('012211'[{number} % 6]))"
    folder.with_events(*DAILY, end=DAYS[0], tables="[models.scaled]\nprobe = false")
    folder.write("models/scaled.py", MODEL % factor), folder.backfill()
    assert causes(folder.api.verify(), "scaled") == [["nondeterministic"]]


@pytest.mark.slow
@pytest.mark.skipif(not OTHER_DUCKDB.is_dir(), reason="DuckDB 2.0.0 is missing; `make test` installs it")
def test_two_real_releases_of_duckdb(folder):
    """The last digits of fsum differ between 2.0.0 and 2.0.1."""
    assert duckdb.__version__ != "2.0.0"
    folder.with_events(*DAILY, end=DAYS[1])
    folder.write("models/compensated.sql", "SELECT list_aggregate([sin(i) * 1e6 FOR i IN range(3000)], 'fsum') AS x")
    folder.write(
        "models/kinds.sql",
        "SELECT *, amount / 3 AS third, 1.50 AS price, [id, NULL] AS ids, {day: $partition_date} AS nested FROM events",
    )
    old = {"PYTHONPATH": str(OTHER_DUCKDB)}
    folder.replay("backfill", "--direct", env=old)
    outcomes = folder.api.verify()
    assert {(each.asset, *each.causes) for each in outcomes if not each.passed} == {("compensated", "engine_changed")}
    assert any(f"duckdb 2.0.0 -> {duckdb.__version__}" in "".join(each.explanation) for each in outcomes)
    folder.replay("verify", env=old)
