"""Seeded histories, full of ties, against the brute-force rule. REPLAY_TEST_SEEDS runs more of them."""

import os
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from replay_pipeline_tests.intake.helpers import stored_files
from replay_pipeline_tests.support import Folder, tuples
from replay_pipeline_tests.timeline.brute_force import Conflict, Delivery, Row, Rules, snapshot

SEEDS = range(int(os.environ.get("REPLAY_TEST_SEEDS", "1")))
START = datetime(2026, 1, 1, tzinfo=UTC)
DAY, HOUR, TICK = timedelta(days=1), timedelta(hours=1), timedelta(microseconds=1)
CUTOFFS = {f"2026-01-0{day}": START + day * DAY - TICK for day in range(1, 5)}
TIMES = [START + 12 * HOUR, START + DAY - TICK, START + DAY, START + 2 * DAY - TICK, START + 2 * DAY + 12 * HOUR]
FOREVER = START + 999 * DAY
AVAILABLE = {
    "column": '{ column = "at" }',
    "filename": '{ filename = "%Y%m%dT%H%M%S.%fZ" }',
    "given": '{ filename = "%Y-%m-%d" }',
    "receipt": '"receipt"',
}
KINDS = {
    "revisions": Rules(revised=True),
    "revisions by availability": Rules(revised=True, precedence="availability"),
    "revisions, last wins": Rules(revised=True, on_conflict="last"),
    "revisions by availability, last wins": Rules(revised=True, precedence="availability", on_conflict="last"),
    "revisions by file name": Rules(revised=True, available="filename"),
    "revisions by receipt, last wins": Rules(revised=True, available="receipt", on_conflict="last"),
    "revisions, deferred": Rules(revised=True, on_backdated="defer"),
    "no revisions": Rules(),
    "no revisions, last wins": Rules(on_conflict="last"),
    "no revisions, time given": Rules(available="given"),
    "no revisions, deferred": Rules(on_backdated="defer"),
    "no revisions, backdating rejected": Rules(on_backdated="reject"),
    "content": Rules(available="receipt"),
    "content, last wins": Rules(available="receipt", on_conflict="last"),
    "no key": Rules(keyed=False),
    "no key by receipt": Rules(keyed=False, available="receipt"),
    "dumps by file name": Rules(kind="dump", available="filename"),
    "dumps by column": Rules(kind="dump"),
    "dumps, time given, last wins": Rules(kind="dump", available="given", on_conflict="last"),
    "dumps by receipt": Rules(kind="dump", available="receipt"),
}


class Story:
    """A store and the brute-force rule, told the same things."""

    def __init__(self, folder, rules, seed):
        self.folder, self.random = folder, random.Random(f"{rules}{seed}")
        self.rules = replace(rules, delay=self.random.choice([0, 0, 12]) * HOUR)
        self.has_note = False
        self.now = START if rules.available == "receipt" else START + 31 * DAY
        self.live, self.files, self.published = {}, {}, []
        self.configure()

    @property
    def columns(self):
        columns = {"tenant": "text", "id": "integer", "amount": "integer"}
        columns |= {"revision": "integer"} if self.rules.revised else {}
        columns |= {"at": "timestamp"} if self.rules.available == "column" else {}
        columns |= {"deleted": "boolean"} if self.rules.keyed else {}
        return columns | ({"note": "text"} if self.has_note else {})

    def configure(self):
        rules = self.rules
        lines = [
            '[sources.events]\npath = "data/*.csv"\ntenant = "tenant"',
            f'kind = "{rules.kind}"\navailable = {AVAILABLE[rules.available]}\ndelay = "{rules.delay // HOUR}h"',
            f'precedence = "{rules.precedence}"\non_conflict = "{rules.on_conflict}"',
            f'on_backdated = "{rules.on_backdated}"',
            'key = ["id"]\nretracted = "deleted"' * rules.keyed,
            'revision = "revision"' * rules.revised,
            "max_vanish = 1" * (rules.kind == "dump"),
            'optional = ["note"]' * self.has_note,
            "[sources.events.columns]",
            *(f'{name} = "{kind}"' for name, kind in self.columns.items()),
        ]
        self.folder.configure("\n".join(lines), end="2026-01-04")

    def cells(self, row):
        return tuple(getattr(row, "stated" if column == "at" else column) for column in self.columns)

    def rows(self, count, time, truthful):
        """A truthful row's values follow from its version, so it conflicts with no other truthful one."""
        for _ in range(count):
            tenant, id, revision = self.random.choice("AAB"), self.random.choice([1, 2]), self.random.choice([1, 2, 3])
            stated = time or self.random.choice(TIMES)
            chance = random.Random(f"{tenant}{id}{revision if self.rules.revised else stated}")
            chance = chance if truthful else self.random
            amount, deleted = chance.choice([None, 1, 1, 2]), self.rules.keyed and chance.random() < 0.2
            yield Row(tenant, id, revision, stated, amount, deleted, self.note(amount))

    def note(self, amount):
        return f"n{amount}" if self.has_note else None

    def write(self, path, rows):
        lines = [",".join("" if cell is None else str(cell) for cell in self.cells(row)) for row in rows]
        return self.folder.write(path, "\n".join([",".join(self.columns), *lines, ""]))

    def path_for(self, time):
        stamp = f"_{time:%Y%m%dT%H%M%S.%fZ}" if self.rules.available == "filename" else ""
        return f"data/{self.random.randrange(16**6):06x}x{stamp}.csv"

    def expected(self, cutoff, deliveries=None):
        return list(map(self.cells, snapshot(self.rules, deliveries or self.live.values(), cutoff)))

    def snapshots(self, *more):
        return {key: self.expected(CUTOFFS[key], [*self.live.values(), *more]) for key in self.published}

    def deliver(self):
        rules = self.rules
        per_row = rules.kind == "log" and rules.available == "column"
        time = None if per_row else self.now if rules.available == "receipt" else self.random.choice(TIMES)
        path, held = self.path_for(time), []
        if rules.kind == "log" and self.files and self.random.random() < 0.35:
            path = self.random.choice(sorted(self.files))
            time, held = self.files[path]
            time = self.now if rules.available == "receipt" else time
            held = [replace(row, stated=time or row.stated, note=self.note(row.amount)) for row in held]
        truthful = self.random.random() < (0.85 if rules.on_conflict == "reject" else 0.2)
        rows = [*held, *self.rows(self.random.randint(1, 5), time, truthful)]
        delivery, before = Delivery(path, time, tuple(rows)), self.snapshots()
        try:
            snapshot(rules, [*self.live.values(), delivery], FOREVER)
            changed = [key for key, rows in self.snapshots(delivery).items() if rows != before[key]]
            status = {"accept": "stored", "reject": "refused", "defer": "deferred"}[rules.on_backdated]
            status = status if changed else "stored"
        except Conflict:
            status = "refused"
        given = time if rules.available == "given" else None
        (result,) = self.folder.api.ingest("events", self.write(path, rows), available_at=given)
        assert result.status == status, result
        assert result.backdated == (changed if status == "stored" else [])
        if status == "refused":
            self.folder.api.revoke("events", path, reason="refused")
            self.files.pop(path, None)
        else:
            number = self.folder.api.store().history("events").pin
            self.live[number] = replace(delivery, deferred_to=self.now if status == "deferred" else None)
            self.files[path] = time, rows

    def revoke(self):
        """What was deferred, or overruled by a file that grew, was judged at its commit: leave those stories out."""
        paths = [delivery.path for delivery in self.live.values()]
        grew = len(set(paths)) < len(paths) and self.rules.on_conflict == "last"
        if not self.live or self.rules.on_backdated == "defer" or grew:
            return
        number, before = self.random.choice(sorted(self.live)), self.snapshots()
        try:
            snapshot(self.rules, [each for at, each in self.live.items() if at != number], FOREVER)
        except Conflict:
            return
        path = self.live.pop(number).path
        self.files.pop(path, None)
        result = self.folder.api.revoke("events", path, reason="a mistake", delivery=number)
        assert result.backdated == [key for key, rows in self.snapshots().items() if rows != before[key]]

    def add_column(self):
        if self.rules.on_conflict == "reject" and not self.published:
            self.has_note = True
            self.configure()

    def publish(self):
        api = self.folder.api
        fresh = [each.partition for each in api.backfill(allow_gaps=True, workers=1) if each.status == "published"]
        for key in fresh:
            assert tuples(api.show("events", key)) == self.expected(CUTOFFS[key])
        self.published += fresh

    def check(self, cutoffs):
        api = self.folder.api
        for cutoff in cutoffs:
            assert tuples(api.asof("events", cutoff, all_tenants=True)) == self.expected(cutoff), cutoff
        own = [row for row in self.expected(cutoffs[-1]) if row[0] == "A"]
        assert tuples(api.asof("events", cutoffs[-1], tenant="A")) == own


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_snapshots_equal_brute_force(folder, kind, seed):
    story = Story(folder, KINDS[kind], seed)
    steps = [story.deliver] * 5 + [story.revoke, story.revoke, story.publish, story.add_column]
    story.random.shuffle(steps)
    for step in [story.deliver, *steps]:
        story.now += 11 * HOUR
        with time_machine.travel(story.now, tick=False):
            step()
    moments = {row.stated + story.rules.delay for each in story.live.values() for row in each.rows}
    moments |= {each.deferred_to for each in story.live.values() if each.deferred_to}
    story.check([min(moments, default=START) - TICK, *sorted(moments), FOREVER])

    stored = stored_files(folder)
    assert {result.status for result in folder.api.ingest()} <= {"unchanged", "revoked"}
    assert stored_files(folder) == stored


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["revisions", "revisions by availability", "no revisions", "dumps by column"])
def test_order_and_split_change_no_digest(tmp_path, kind, seed):
    stories = [Story(Folder(tmp_path / name), KINDS[kind], seed) for name in ("one", "other")]
    first, digests = stories[0], []
    dumps = [list(first.rows(4, time, truthful=True)) for time in TIMES]
    truth = [Delivery("", rows[0].stated, tuple(rows)) for rows in dumps]
    for story in stories:
        files = [first.random.sample(rows, len(rows)) for rows in first.random.sample(dumps, len(dumps))]
        if first.rules.kind == "log":
            rows = first.random.sample([row for rows in files for row in rows] * 2, 40)
            parts = first.random.randint(1, 6)
            files = [rows[part::parts] for part in range(parts)]
        for number, rows in enumerate(files):
            story.write(f"data/{number}.csv", rows)
        api = story.folder.api
        assert {result.status for result in api.ingest()} == {"stored"}
        digests.append([outcome.digest for outcome in api.backfill(workers=1)])
        for key, cutoff in CUTOFFS.items():
            assert tuples(api.show("events", key)) == story.expected(cutoff, truth)
    assert digests[0] == digests[1]
    assert len(set(digests[0])) == len({tuple(first.expected(cutoff, truth)) for cutoff in CUTOFFS.values()})
