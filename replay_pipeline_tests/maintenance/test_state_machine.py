"""Seeded sequences of erasures and of changes to a source. REPLAY_TEST_SEEDS says how many.

Each delivered row has a serial number. After every step, no file holds an erased email, and the history has exactly the
serial numbers of the others.
"""

import os
import random
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import pytest

from replay_pipeline.errors import ProjectError
from replay_pipeline_tests.maintenance.helpers import erase, everything, traces
from replay_pipeline_tests.runs.helpers import DAYS

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]
SEEDS = int(os.environ.get("REPLAY_TEST_SEEDS", "2"))
CHANGES = ["rename_column", "rename_source", "retype", "rekey", "reread"]
OTHERS = ["deliver", "deliver", "erase", "publish", "compact", "revoke", "delete_lines"]


@dataclass(frozen=True)
class Settings:
    key: str | None
    has_tenants: bool
    source: str = "people"
    former: str | None = None
    id: str = "id"
    email: str = "email"
    type: str = "integer"

    @property
    def text(self):
        return "\n".join(
            [
                f'[sources.{self.source}]\npath = "data/*.csv"\nkind = "log"\navailable = {{ column = "seen" }}',
                f"key = {[getattr(self, self.key)] if self.key else []}",
                f'headers = {{ {self.id} = "id", {self.email} = "email" }}',
                'tenant = "shop"' if self.has_tenants else "",
                f'renamed_from = "{self.former}"' if self.former else "",
                f'[sources.{self.source}.columns]\n{self.id} = "{self.type}"\n{self.email} = "text"',
                'shop = "text"\nseen = "timestamp"\nserial = "integer"',
            ]
        )


def email(person):
    return f"zq{person[0]}{person[1]}@example.com".lower()


class Sequence:
    """A person is a shop and a number. Two shops have the same numbers."""

    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)
        self.settings = Settings(key=[None, "id", "id"][seed % 3], has_tenants=seed % 2 == 0)
        # A file that has changed is reread from its stored rows, which no longer know their zeros.
        self.width = self.random.choice([1, 3])
        self.people = [(shop, n) for shop in ("AB" if self.settings.has_tenants else "A") for n in range(1, 6)]
        self.files, self.owners, self.revoked, self.erased, self.nulled = {}, {}, set(), set(), set()
        self.names = iter(range(1000))
        self.declare(self.settings), self.deliver(), self.publish()

    def declare(self, settings):
        self.folder.configure(settings.text, end=DAYS[1]).write("models/copied.sql", f"FROM {settings.source}")

    def write(self, name):
        lines = (
            f"{shop},{n:0{self.width}},{email((shop, n))},{datetime(2026, 1, 1) + timedelta(hours=serial)},{serial}"
            for serial in self.files[name]
            for shop, n in [self.owners[serial]]
        )
        self.folder.write(f"data/{name}.csv", "\n".join(["shop,id,email,seen,serial", *lines, ""]))

    def ingest(self, **options):
        return [each.error for each in self.folder.api.ingest(**options) if each.error]

    def deliver(self):
        """A new file, or more lines in one."""
        name = self.random.choice([*self.files, next(self.names)])
        for person in self.random.sample(self.people, 4):
            self.owners[serial := len(self.owners)] = person
            self.files.setdefault(name, []).append(serial)
        self.write(name)
        assert self.ingest() == []

    def delete_lines(self):
        for name, serials in self.files.items() if self.width == 1 else ():
            self.files[name] = [each for each in serials if self.owners[each] not in self.erased]
            self.write(name)
        assert self.ingest() == []

    def revoke(self):
        self.owners[serial := len(self.owners)] = self.random.choice(self.people)
        self.files["wrong"] = [serial]
        self.write("wrong"), self.ingest()
        self.folder.api.revoke(self.settings.source, self.folder.root / "data/wrong.csv", reason="wrong")
        (self.folder.root / "data/wrong.csv").unlink()
        self.revoked.update(self.files.pop("wrong"))

    def erase(self):
        settings, known = self.settings, {self.owners[each] for own in self.files.values() for each in own}
        if not (left := sorted(known - self.erased)):
            return
        person, before = self.random.choice(left), everything(self.folder)
        where = self.random.choice([{settings.email: email(person)}, {settings.id: f"{person[1]:0{self.width}}"}])
        is_whole = settings.key == "email" or self.random.random() < 0.75
        options = {
            "tenant": person[0] if settings.has_tenants else None,
            "columns": None if is_whole else settings.email,
        }
        report = erase(self.folder, where, settings.source, **options)
        assert report.succeeded, "\n".join(report.notes)
        (self.erased if is_whole else self.nulled).add(person)
        for at, rows in everything(self.folder).items():
            assert sorted(row["serial"] for row in rows) == self.others(row["serial"] for row in before[at])

    def change(self, *, reread=True, **changes):
        """It may be refused, and then nothing has changed."""
        self.declare(new := replace(self.settings, **changes))
        try:
            is_refused = self.ingest(reread=reread)
        except ProjectError as error:
            is_refused = "its erasures would no longer hold" in str(error) or pytest.fail(str(error))
        self.settings = self.settings if is_refused else new
        self.declare(self.settings)

    def rename_column(self):
        column = self.random.choice(["id", "email"])
        reread = column == self.settings.key or self.random.random() < 0.5
        self.change(**{column: f"{column}_{next(self.names)}"}, reread=reread)

    def rename_source(self):
        self.change(source=f"people_{next(self.names)}", former=self.settings.source, reread=False)

    def retype(self):
        self.change(type="integer" if self.settings.type == "text" else "text")

    def rekey(self):
        self.change(key=self.random.choice([each for each in (None, "id", "email") if each != self.settings.key]))

    def reread(self):
        self.change()

    def publish(self):
        outcomes = [*self.folder.api.restate(all=True, reason="changed"), *self.folder.backfill()]
        assert outcomes
        assert [each.error for each in outcomes if not each.passed] == []

    def compact(self):
        self.folder.api.compact()

    def others(self, serials):
        return sorted(each for each in serials if self.owners[each] not in self.erased)

    def inspect(self):
        assert [each for each in self.erased | self.nulled if traces(self.folder, email(each))] == []
        api, source = self.folder.api, self.settings.source
        found = api.history(source).to_pylist()
        assert sorted({row["serial"] for row in found} - self.revoked) == self.others(self.owners.keys() - self.revoked)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_she_never_returns_and_nobody_else_is_lost(folder, seed):
    sequence = Sequence(folder, seed)
    steps = [*CHANGES, *OTHERS, *sequence.random.choices([*CHANGES, "erase", "deliver"], k=3)]
    for step in ["erase", *sequence.random.sample(steps, len(steps)), "erase", "deliver"]:
        print(step, sequence.settings)
        getattr(sequence, step)()
        sequence.inspect()
    assert folder.api.fsck().damage == []
    assert {each.status for each in folder.api.verify(pinned=True)} == {"match"}
