"""Seeded sequences of commands against a model in plain Python. REPLAY_TEST_HISTORIES says how many.

Histories share their beginnings: after each step of a trunk, others branch off from a copy of the project.
"""

import copy
import math
import os
import random
import shutil
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pytest

from replay_pipeline.errors import DamageError
from replay_pipeline_tests.runs.helpers import BALANCE, from_warehouse
from replay_pipeline_tests.runs.helpers import DAYS as KEYS
from replay_pipeline_tests.support import tuples

pytestmark = pytest.mark.filterwarnings("ignore:totals is published for", "ignore:Rows that are not kept")
HISTORIES = int(os.environ.get("REPLAY_TEST_HISTORIES", "15"))
STEPS = 14
BRANCHES = 1 if HISTORIES < 1000 else 3
CHANGES = ["deliver", "deliver", "revoke", "edit", "reorder", "remove_or_restore"]
COMMANDS = ["backfill", "backfill", "restate", "restate", "verify", "acknowledge", "close", "close_books"]
MAINTENANCE = ["erase", "compact"]
DAYS = range(4)
# events -> stg -> summed is a chain, `joined` a join, `balance` reads its previous partition, and `totals` may leave.
ASSETS = ("events", "decisions", "stg", "summed", "joined", "totals", "balance")
FLOATS = [1.0, 1e17, -1e17]
TABLES = """
[sources.decisions]
path = "decisions.csv"
kind = "log"
available = { column = "at" }
columns = { id = "text", at = "timestamp" }

[joins.joined]
decisions = "decisions"
at = "at"
with = [{ source = "events", on = "id" }]

[models.stg]
keep = "1d"

[models.balance.columns]
balance = "integer"

[calendars.close]
cadence = "0 0 */2 * *"

[models.rollup]
calendars = ["close"]
"""
# On a second calendar, each close is of two days, and sums all the balances until then.
CLOSES = {"close.2026-01-01": range(2), "close.2026-01-03": range(4)}


@dataclass
class Version:
    value: object
    pin: int
    carried_from: int
    rate: int
    id_first: bool
    acknowledged: object = None
    retired: bool = False


class Simulation:
    """A row is (id, revision, (day, hour) of its availability, amount). Each command returns {(asset, day): status}.

    `history` has all the rows after each commit, so a pin is a place in it.
    """

    def __init__(self):
        self.files, self.history, self.rates = {}, [[]], {"totals": 1, "balance": 1}
        self.id_first, self.removed, self.erased = True, set(), set()
        self.versions = {(asset, day): [] for asset in ASSETS for day in DAYS}
        self.closes, self.filed = {key: [] for key in CLOSES}, set()  # each version is the numbers of those it read

    def commit(self):
        """Returns the days that it backdates."""
        self.history.append(sorted(row for rows in self.files.values() for row in rows if row[0] not in self.erased))
        published = [each for each in self.published(DAYS) if each[0] in ("events", "joined")]
        return sorted({day for asset, day in published if self.at(asset, day, -2) != self.at(asset, day, -1)})

    def known(self, pin, time):
        return list({row[0]: row for row in self.history[pin] if row[2] <= time}.values())

    def at(self, asset, day, pin, like=None):
        """By today's definitions, or by those of a version."""
        rate, id_first = (like.rate, like.id_first) if like else (self.rates.get(asset), self.id_first)
        rows = self.known(pin, (day, 12 if asset == "joined" else 24))
        if asset in ("events", "joined"):
            return rows
        if asset in ("decisions", "stg"):
            return day if asset == "decisions" else [(row[0], row[3]) for row in rows]
        if asset == "summed":
            total = 0.0
            for row in rows if id_first else sorted(rows, key=lambda row: row[3]):
                total += FLOATS[row[3]]
            return total
        if asset == "totals":
            return rate * sum(row[3] for row in rows)
        carried = self.versions[asset, day - 1][like.carried_from - 1 if like else -1].value if day else 0
        return carried + rate * sum(row[3] for row in rows if row[2][0] == day)

    def pin(self, asset, day, keep_inputs):
        if not keep_inputs:
            return len(self.history) - 1
        pin = self.newest("events", day).pin
        if asset == "joined" and self.versions[asset, day]:
            return max(pin, self.newest(asset, day).pin)
        if asset == "joined":
            later = range(pin, len(self.history))
            return max(each for each in later if self.at("events", day, each) == self.at("events", day, pin))
        return pin

    def compute(self, asset, day, keep_inputs=False):
        return self.at(asset, day, self.pin(asset, day, keep_inputs))

    def newest(self, asset, day):
        return self.versions[asset, day][-1]

    def publish(self, asset, day, keep_inputs):
        pin, carried_from = self.pin(asset, day, keep_inputs), len(self.versions.get(("balance", day - 1), ()))
        made = Version(self.at(asset, day, pin), pin, carried_from, self.rates.get(asset), self.id_first)
        self.versions[asset, day].append(made)

    def erase(self, name):
        if not any(row[0] == name for rows in self.history for row in rows):
            return
        holding = [each for each in self.published(DAYS) if self.compute(*each) == self.newest(*each).acknowledged]
        self.erased.add(name)
        self.history = [[row for row in rows if row[0] != name] for rows in self.history]
        for (asset, day), versions in self.versions.items():
            for each in versions:
                each.value = self.at(asset, day, each.pin, each)
        for each in holding:
            self.newest(*each).acknowledged = self.compute(*each)

    def rerun(self, asset, day, recorded=True):
        value, version = self.compute(asset, day), self.newest(asset, day)
        version.retired &= not recorded
        return "match" if value == version.value else "acknowledged" if value == version.acknowledged else "mismatch"

    def published(self, days, removed=False):
        found = [(asset, day) for day in days for asset in ASSETS if self.versions[asset, day]]
        return [each for each in found if (each[0] in self.removed) == removed]

    def unretired(self, days):
        """An asset that is retired for only some of the days is still asked about for all."""
        found = self.published(days, removed=True)
        return found if not all(self.newest(*each).retired for each in found) else []

    def verify(self, days, pinned):
        if pinned:
            return dict.fromkeys(self.published(days) + self.unretired(days), "match")
        return {each: self.rerun(*each) for each in self.published(days)}

    def backfill(self, days):
        found = {}
        for day in range(days[-1] + 1):
            for asset in (
                [each for each in ASSETS if each not in self.removed] if day in days else ("events", "balance")
            ):
                if not self.versions[asset, day]:
                    self.publish(asset, day, keep_inputs=asset != "events")
                    found[asset, day] = "published"
                elif day in days:
                    found[asset, day] = self.rerun(asset, day)
        return found

    def rolled_up(self, numbers):
        return sum(self.versions["balance", day][number - 1].value for day, number in enumerate(numbers))

    def to_roll_up(self, key):
        return [len(self.versions["balance", day]) for day in CLOSES[key]]

    def close(self, key):
        """A backfill of one close, which leaves out how a rerun of it went."""
        if self.closes[key]:
            return {}
        found = {}
        for each in [(asset, day) for day in CLOSES[key] for asset in ("events", "balance")]:
            if not self.versions[each]:
                self.publish(*each, keep_inputs=each[0] != "events")
                found[each] = "published"
        self.closes[key].append(self.to_roll_up(key))
        return found | {("rollup", key): "published"}

    def carry(self, first):
        found = {}
        for key, versions in self.closes.items():
            if versions and versions[-1][first:] != self.to_roll_up(key)[first:]:
                if key in self.filed:
                    found["rollup", key] = "acknowledged"
                elif self.rolled_up(versions[-1]) != self.rolled_up(self.to_roll_up(key)):
                    versions.append(self.to_roll_up(key))
                    found["rollup", key] = "restated"
        return found

    def acknowledge(self, days):
        found = {each: self.rerun(*each, recorded=False) for each in self.published(days)}
        for each in [each for each, status in found.items() if status == "mismatch"]:
            self.newest(*each).acknowledged, found[each] = self.compute(*each), "acknowledged"
            self.newest(*each).retired = False
        for each in self.unretired(days):
            self.newest(*each).retired, found[each] = True, "acknowledged"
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
            if differing and not keep_inputs and (day in days or ("events", day) in differing):
                for each in present:
                    self.newest(*each).retired = False
        return found | (self.carry(days[0]) if self.published(days) else {})


def by_place(outcomes):
    days = {key: day for day, key in enumerate(KEYS)}
    return {(each.asset, days.get(each.partition, each.partition)): each.status for each in outcomes}


class CommandSequence:
    def __init__(self, folder, seed):
        self.folder, self.random, self.simulation = folder, random.Random(seed), Simulation()
        folder.with_events(tables=TABLES, end=KEYS[DAYS[-1]])
        folder.write(
            "decisions.csv", "id,at\n" + "".join(f"{name},{KEYS[day]}T12:00\n" for day in DAYS for name in "abc")
        )
        folder.write(
            "models/summed.sql", f"SELECT coalesce(sum(({FLOATS}::DOUBLE[])[amount + 1]), 0) AS summed FROM stg"
        )
        folder.write("models/rollup.sql", "SELECT sum(balance)::BIGINT AS rollup FROM base.balance")
        self.revisions = iter(self.random.sample(range(1000), 1000))
        self.delivered = 0
        self.write_models()
        self.deliver()

    def write_models(self):
        simulation, write = self.simulation, self.folder.write
        totals, balance = (f"sum(amount * {simulation.rates[name]})" for name in ("totals", "balance"))
        write("models/balance.sql", BALANCE.replace("sum(amount)", balance))
        write("models/stg.sql", f"SELECT {'id, amount' if simulation.id_first else 'amount, id'} FROM events")
        file = write("models/totals.sql", f"SELECT coalesce({totals}, 0) AS totals FROM events")
        if simulation.removed:
            file.unlink()

    def deliver(self):
        pick, known = self.random, self.simulation.history[-1]
        times = ((pick.randrange(5), pick.choice([10, 20])) for _ in range(3))
        rows = [(pick.choice("abc"), next(self.revisions), time, pick.randrange(3)) for time in times]
        rows += pick.sample(known, 1) if known and pick.random() < 0.3 else []
        self.delivered += 1
        lines = (f"{name},{revision},{KEYS[day]}T{hour}:00,{amount}" for name, revision, (day, hour), amount in rows)
        self.simulation.files[self.folder.deliver(f"{self.delivered}.csv", *lines)] = rows
        backdated = [key for each in self.folder.api.ingest() for key in each.backdated]
        assert backdated == [KEYS[day] for day in self.simulation.commit()]

    def revoke(self):
        if len(self.simulation.files) > 1:
            file = self.random.choice(list(self.simulation.files))
            del self.simulation.files[file]
            revoked = self.folder.api.revoke("events", file, reason="wrong")
            assert revoked.backdated == [KEYS[day] for day in self.simulation.commit()]

    def erase(self):
        if left := sorted({*"ab"} - self.simulation.erased):
            name, api = self.random.choice(left), self.folder.api
            api.context.warn = lambda message: None
            assert api.erase("events", {"id": name}, reason="request 7").succeeded
            self.simulation.erase(name)

    def compact(self):
        assert {each.action for each in self.folder.api.compact()} <= {"merged", "dropped", "deleted"}

    def reorder(self):
        self.simulation.id_first = not self.simulation.id_first
        self.write_models()

    def remove_or_restore(self):
        self.simulation.removed ^= {"totals"}
        self.write_models()

    def lose_a_file(self):
        """Whichever it is, that is damage, and nothing is published over it."""
        store = self.folder.store
        before = {name for name in store.names() if not name.startswith(("heads/", "features/", "store.json"))}
        lost = self.random.choice(sorted(before))
        content = store.read(lost)
        store.remove(lost)
        assert lost in [each.file for each in self.folder.api.fsck().damage]
        with suppress(DamageError):
            published = by_place(each for each in self.folder.backfill() if each.status == "published")
            assert not any(
                self.simulation.closes.get(each[1]) or self.simulation.versions.get(each) for each in published
            )
        assert lost not in store.names() or store.read(lost) == content

    def edit(self):
        self.simulation.rates[self.random.choice(list(self.simulation.rates))] = self.random.randint(1, 3)
        self.write_models()

    def backfill(self):
        self.compare("backfill", {})

    def close(self):
        key = self.random.choice(list(CLOSES))
        outcomes, simulation = self.folder.api.backfill(key, key), self.simulation
        if versions := simulation.closes[key]:
            is_same = simulation.rolled_up(versions[-1]) == simulation.rolled_up(simulation.to_roll_up(key))
            assert [each.status == "match" for each in outcomes] == [is_same]
        assert by_place(each for each in outcomes if each.status == "published") == simulation.close(key)

    def close_books(self):
        """Whether a close is acknowledged turns on the status of its days, which the simulation does not have."""
        self.close()
        outcomes = self.folder.api.acknowledge(all=True, calendar="close", reason="filed")
        self.simulation.filed |= {each.partition for each in outcomes if each.status == "acknowledged"}

    def verify(self):
        self.compare("verify", {"pinned": self.random.random() < 0.4})

    def acknowledge(self):
        self.compare("acknowledge", {}, reason="closed")

    def restate(self):
        self.compare("restate", {"keep_inputs": self.random.random() < 0.3}, reason="late")

    def compare(self, command, options, **more):
        first, last = sorted(self.random.choices(DAYS, k=2))
        outcomes = getattr(self.folder.api, command)(KEYS[first], KEYS[last], **options, **more)
        assert all(each.built for each in outcomes)
        assert {cause for each in outcomes for cause in each.causes} <= {"backdated_input", "code_changed"}
        reported = [each for each in outcomes if command != "restate" or each.status != "match"]
        assert by_place(reported) == getattr(self.simulation, command)(DAYS[first : last + 1], **options), (
            command,
            first,
            last,
            options,
        )

    @contextmanager
    def branch(self):
        root, simulation = self.folder.root, copy.deepcopy(self.simulation)
        kept = shutil.copytree(root, root.with_name("trunk"))
        yield
        shutil.rmtree(root)
        kept.rename(root)
        self.simulation = simulation

    def inspect(self):
        simulation = self.simulation
        assert self.folder.api.fsck().damage == []
        for asset, key, status in tuples(self.folder.api.status(calendar="base"), "asset", "partition", "status"):
            each = asset, KEYS.index(key)
            assert (
                status == "removed"
                if asset in simulation.removed
                else (status == "missing") != bool(simulation.versions[each])
            )
            if asset in ("events", "stg", "joined") and status == "published":
                assert simulation.compute(*each) == simulation.newest(*each).value
        views = {name for (name,) in from_warehouse(self.folder, "SHOW TABLES")}
        for asset in {"summed", "balance"} | ({"totals"} & views):
            days = [day for day in DAYS if simulation.versions[asset, day]]
            expected = [
                (simulation.newest(asset, day).value, KEYS[day], len(simulation.versions[asset, day])) for day in days
            ]
            assert from_warehouse(self.folder, f"FROM {asset} ORDER BY _partition") == expected

        expected = [(simulation.rolled_up(own[-1]), key[6:], len(own)) for key, own in simulation.closes.items() if own]
        assert from_warehouse(self.folder, "FROM close.rollup ORDER BY _partition") == expected

    def audit(self):
        api, simulation = self.folder.api, self.simulation
        assert {each.status for each in api.verify(pinned=True)} == {"match"}
        for asset, day in self.random.sample(simulation.published(DAYS), 6):
            number, version = self.random.choice(list(enumerate(simulation.versions[asset, day], 1)))
            table = api.show(asset, KEYS[day], version=number)
            if asset == "events":
                assert tuples(table, "id", "revision") == [row[:2] for row in version.value]
            elif asset == "joined":
                answers = [each for each in tuples(table, "id", "events_revision") if each[1] is not None]
                assert sorted(answers) == [row[:2] for row in version.value]
            elif asset == "stg":
                assert sorted(tuples(table, "id", "amount")) == version.value
            elif asset != "decisions":
                assert tuples(table) == [(version.value,)]


@pytest.mark.slow
@pytest.mark.usefixtures("change_files")
@pytest.mark.parametrize("seed", range(math.ceil(HISTORIES / (1 + STEPS * BRANCHES))))
def test_the_commands_agree_with_a_simulation_in_plain_python(folder, seed):
    sequence = CommandSequence(folder, seed)
    sequence.backfill()
    sequence.close()
    steps = sequence.random.choices(["deliver", *CHANGES, *COMMANDS, *MAINTENANCE], k=STEPS - len(MAINTENANCE))
    for step in MAINTENANCE:
        steps.insert(sequence.random.randrange(3, len(steps)), step)
    for step in steps:
        getattr(sequence, step)()
        for command in sequence.random.sample(sorted(set(COMMANDS)), BRANCHES):
            with sequence.branch():
                getattr(sequence, sequence.random.choice(CHANGES))()
                getattr(sequence, command)()
                sequence.inspect()
                if sequence.random.random() < 0.4:
                    sequence.lose_a_file()
    sequence.inspect()
    sequence.audit()
