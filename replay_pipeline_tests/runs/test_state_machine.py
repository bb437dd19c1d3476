"""Seeded sequences of verbs against books kept in plain Python. REPLAY_TEST_HISTORIES says how many.

Histories share their beginnings: after each step of a trunk, others branch off from a copy of the project.
"""

import copy
import math
import os
import random
import shutil
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from replay_pipeline_tests.runs.helpers import BALANCE, from_warehouse, with_balance
from replay_pipeline_tests.runs.helpers import DAYS as KEYS
from replay_pipeline_tests.support import tuples

HISTORIES = int(os.environ.get("REPLAY_TEST_HISTORIES", "30"))
STEPS = 14
BRANCHES = 1 if HISTORIES < 1000 else 3
CHANGES = ["deliver", "deliver", "revoke", "edit"]
VERBS = ["backfill", "backfill", "restate", "restate", "verify", "acknowledge"]
DAYS = range(4)
MODELS = ("totals", "balance")
ASSETS = ("events", *MODELS)


@dataclass
class Version:
    value: object
    carried_from: int
    acknowledged: object = None


class Books:
    """A row is (id, revision, day of its availability, amount). Each verb returns {(asset, day): status}."""

    def __init__(self):
        self.files, self.rates = {}, dict.fromkeys(MODELS, 1)
        self.versions = {(asset, day): [] for asset in ASSETS for day in DAYS}

    def snapshot(self, day):
        rows = sorted(row for rows in self.files.values() for row in rows if row[2] <= day)
        return list({row[0]: row for row in rows}.values())

    def compute(self, asset, day, keep_inputs=False):
        rows = self.newest("events", day).value if keep_inputs else self.snapshot(day)
        if asset == "events":
            return rows
        if asset == "totals":
            return self.rates[asset] * sum(row[3] for row in rows)
        carried = self.newest(asset, day - 1).value if day else 0
        return carried + self.rates[asset] * sum(row[3] for row in rows if row[2] == day)

    def newest(self, asset, day):
        return self.versions[asset, day][-1]

    def publish(self, asset, day, keep_inputs):
        carried_from = len(self.versions.get(("balance", day - 1), ()))
        self.versions[asset, day].append(Version(self.compute(asset, day, keep_inputs), carried_from))

    def rerun(self, asset, day):
        value, version = self.compute(asset, day), self.newest(asset, day)
        return "match" if value == version.value else "acknowledged" if value == version.acknowledged else "mismatch"

    def published(self, days):
        return [(asset, day) for day in days for asset in ASSETS if self.versions[asset, day]]

    def verify(self, days, pinned):
        return {each: "match" if pinned else self.rerun(*each) for each in self.published(days)}

    def backfill(self, days):
        found = {}
        for day in range(days[-1] + 1):
            for asset in ASSETS if day in days else ("events", "balance"):
                if not self.versions[asset, day]:
                    self.publish(asset, day, keep_inputs=asset != "events")
                    found[asset, day] = "published"
                elif day in days:
                    found[asset, day] = self.rerun(asset, day)
        return found

    def acknowledge(self, days):
        found = self.verify(days, pinned=False)
        for each in [each for each, status in found.items() if status == "mismatch"]:
            self.newest(*each).acknowledged, found[each] = self.compute(*each), "acknowledged"
        return found

    def restate(self, days, keep_inputs):
        found = {}
        for day in DAYS[days[0] :] if self.published(days) else ():
            present = self.published([day])
            differing = [each for each in present if self.compute(*each, keep_inputs) != self.newest(*each).value]
            if day not in days:
                behind = present and self.newest("balance", day).carried_from != len(self.versions["balance", day - 1])
                if not behind or ("balance", day) not in differing:
                    continue
                differing = differing if ("events", day) in differing else [("balance", day)]
            for each in differing:
                self.publish(*each, keep_inputs)
                found[each] = "restated"
        return found


class Machine:
    def __init__(self, folder, seed):
        self.folder, self.random, self.books = with_balance(folder, end=KEYS[DAYS[-1]]), random.Random(seed), Books()
        self.revisions = iter(self.random.sample(range(1000), 1000))
        self.delivered = 0
        self.write_models()
        self.deliver()

    def write_models(self):
        totals, balance = (f"sum(amount * {self.books.rates[name]})" for name in MODELS)
        self.folder.write("models/totals.sql", f"SELECT coalesce({totals}, 0) AS totals FROM events")
        self.folder.write("models/balance.sql", BALANCE.replace("sum(amount)", balance))

    def deliver(self):
        pick, known = self.random, [row for rows in self.books.files.values() for row in rows]
        rows = [(pick.choice("abc"), next(self.revisions), pick.randrange(5), pick.randrange(3)) for _ in range(2)]
        rows += pick.sample(known, 1) if known and pick.random() < 0.3 else []
        self.delivered += 1
        lines = (f"{name},{revision},{KEYS[day]}T10:00,{amount}" for name, revision, day, amount in rows)
        self.books.files[self.folder.deliver(f"{self.delivered}.csv", *lines)] = rows
        self.folder.verbs.ingest()

    def revoke(self):
        if len(self.books.files) > 1:
            file = self.random.choice(list(self.books.files))
            del self.books.files[file]
            self.folder.verbs.revoke("events", file, reason="wrong")

    def edit(self):
        self.books.rates[self.random.choice(MODELS)] = self.random.randint(1, 3)
        self.write_models()

    def backfill(self):
        self.compare("backfill", {})

    def verify(self):
        self.compare("verify", {"pinned": self.random.random() < 0.4})

    def acknowledge(self):
        self.compare("acknowledge", {}, reason="closed")

    def restate(self):
        self.compare("restate", {"keep_inputs": self.random.random() < 0.3}, reason="late")

    def compare(self, verb, options, **more):
        first, last = sorted(self.random.choices(DAYS, k=2))
        outcomes = getattr(self.folder.verbs, verb)(KEYS[first], KEYS[last], **options, **more)
        assert all(each.built for each in outcomes)
        assert {cause for each in outcomes for cause in each.causes} <= {"backdated_input", "code_changed"}
        told = [each for each in outcomes if verb != "restate" or each.status != "match"]
        found = {(each.asset, KEYS.index(each.partition)): each.status for each in told}
        assert found == getattr(self.books, verb)(DAYS[first : last + 1], **options), (verb, first, last, options)

    @contextmanager
    def branch(self):
        root, books = self.folder.root, copy.deepcopy(self.books)
        kept = shutil.copytree(root, root.with_name("trunk"))
        yield
        shutil.rmtree(root)
        kept.rename(root)
        self.books = books

    def inspect(self):
        books = self.books
        assert self.folder.verbs.fsck().damage == []
        for asset in MODELS:
            days = [day for day in DAYS if books.versions[asset, day]]
            expected = [(books.newest(asset, day).value, KEYS[day], len(books.versions[asset, day])) for day in days]
            assert from_warehouse(self.folder, f"FROM {asset} ORDER BY _partition") == expected

    def audit(self):
        verbs, books = self.folder.verbs, self.books
        assert {each.status for each in verbs.verify(pinned=True)} == {"match"}
        for asset, day in self.random.sample(books.published(DAYS), 3):
            number, version = self.random.choice(list(enumerate(books.versions[asset, day], 1)))
            table = verbs.show(asset, KEYS[day], version=number)
            if asset == "events":
                assert tuples(table, "id", "revision") == [row[:2] for row in version.value]
            else:
                assert tuples(table) == [(version.value,)]


@pytest.mark.parametrize("seed", range(math.ceil(HISTORIES / (1 + STEPS * BRANCHES))))
def test_the_verbs_keep_the_same_books_as_plain_python(folder, seed):
    machine = Machine(folder, seed)
    machine.backfill()
    for step in machine.random.choices(["deliver", *CHANGES, *VERBS], k=STEPS):
        getattr(machine, step)()
        for verb in machine.random.sample(sorted(set(VERBS)), BRANCHES):
            with machine.branch():
                getattr(machine, machine.random.choice(CHANGES))()
                getattr(machine, verb)()
                machine.inspect()
    machine.inspect()
    machine.audit()
