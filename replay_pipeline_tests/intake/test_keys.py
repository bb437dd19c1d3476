"""A poll is checked against `keys`, so that the store equals the table."""

import os
import random
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from replay_pipeline.intake.databases import PendingQuery
from replay_pipeline_tests.intake.databases import LATER
from replay_pipeline_tests.intake.helpers import follow, stored_files
from replay_pipeline_tests.intake.polling import KEYS, NEWER, by_day, poll, polled, put, transaction
from replay_pipeline_tests.support import statuses, tuples

WHOLE = "the whole table was read"


def test_a_row_that_commits_later_than_the_overlap_is_found(database):
    put(polled(database, KEYS), (1, 10, "02 08:00"))
    poll(database, 2)
    put(database, (2, 20, "01 08:00"), (3, 30, "03 08:00"))
    found, again = poll(database, 3), poll(database, 4)
    assert (found.added, WHOLE in found.note, again.status, again.note) == (2, True, "unchanged", None)
    assert by_day(database, 1, 2, 3) == [[20], [10, 20], [10, 20, 30]]


def test_a_row_without_a_time_is_refused_by_name(database):
    put(polled(database, KEYS), (1, 10, "01 08:00"))
    poll(database, 1)
    database.run("INSERT INTO stock VALUES (7, 70, NULL)")
    assert ("id 7 has no seen" in poll(database, 2).error, database.values()) == (True, [10])
    database.run("UPDATE stock SET seen = '2026-01-01 07:00' WHERE id = 7")
    assert (poll(database, 3).error, database.values(), database.folder.api.refusals()) == (None, [10, 70], [])


@pytest.mark.parametrize("seen", ["01 06:00", "01 08:00", "03 06:00"])
@pytest.mark.parametrize("settings", ["", 'revision = "value"'])
def test_a_reinserted_row_counts_from_the_read_that_found_it(sqlite, seen, settings):
    put(polled(sqlite, KEYS + settings), (1, 1000, "01 08:00"), (2, 20, "01 09:00"))
    poll(sqlite, 1)
    sqlite.run("DELETE FROM stock WHERE id = 1")
    poll(sqlite, 2)
    put(sqlite, (1, 999, seen))
    poll(sqlite, 4)
    for _ in range(2):
        assert by_day(sqlite, 1, 2, 3, 4) == [[1000, 20], [20], [20], [999, 20]]
        assert sqlite.folder.api.history("stock", {"id": 1})["value"].to_pylist() == [1000, None, 999]
        sqlite.folder.api.ingest(reread=True)


def test_a_row_that_goes_back_between_two_polls_is_reinserted(sqlite):
    for day, value, seen in ((1, 10, "01 08:00"), (2, 11, "02 08:00"), (3, 10, "01 08:00"), (4, 11, "02 08:00")):
        put(polled(sqlite, KEYS + 'overlap = "5d"'), (1, value, seen))
        poll(sqlite, day)
        assert sqlite.values() == [value]


def test_revoking_the_read_of_a_reinsertion_undoes_it(sqlite):
    put(polled(sqlite, KEYS), (1, 10, "01 08:00"), (2, 20, "01 09:00"))
    poll(sqlite, 1)
    sqlite.run("DELETE FROM stock WHERE id = 1")
    poll(sqlite, 2)
    put(sqlite, (1, 999, "01 06:00"))
    poll(sqlite, 3)
    sqlite.folder.api.revoke("stock", "database", reason="a bad restore")
    assert sqlite.values() == [20]
    put(sqlite, (1, 12, "01 05:00"))
    assert (sqlite.ingest().error, sqlite.values()) == (None, [12, 20])


def test_a_row_that_the_query_leaves_out_is_reported_once_and_not_stored(database):
    put(polled(database, KEYS, f"SELECT * FROM ({NEWER}) AS newer WHERE value > 0"), (1, 10, "02 08:00"))
    poll(database, 2)
    put(database, (7654321, 0, "01 08:00"))
    first, second = poll(database, 3), poll(database, 4)
    assert ("such as id 7654321" in first.note, second.status, second.note) == (True, "unchanged", None)
    assert not any(b"7654321" in content for content, _ in stored_files(database.folder).values())
    database.run("DELETE FROM stock WHERE value = 0")
    poll(database, 5)
    put(database, (7654321, 5, "01 08:00"))
    assert (poll(database, 6).added, database.values(), database.folder.api.fsck().damage) == (1, [10, 5], [])


@pytest.mark.slow
def test_erased_identities_are_passed_over(sqlite):
    put(polled(sqlite, KEYS), (1, 10, "01 08:00"), (2, 20, "01 09:00"), (3, 30, "01 10:00"))
    poll(sqlite, 1)
    sqlite.folder.api.erase("stock", {"id": 1}, reason="asked")
    sqlite.folder.api.erase("stock", {"value": 20}, reason="asked")
    assert [(each := sqlite.ingest()).status, each.note] == ["unchanged", None]
    put(sqlite, (4, 20, "01 07:00"))
    first, second = sqlite.ingest(), sqlite.ingest()
    assert ("such as" in first.note, second.note, sqlite.values()) == (False, None, [30])
    sqlite.folder.api.erase("stock", {"id": 3}, reason="asked")
    sqlite.folder.api.compact()
    assert (sqlite.ingest().note, sqlite.values(), sqlite.folder.api.fsck().damage) == (None, [], [])


def test_a_slow_poll_does_not_put_back_what_a_quicker_one_replaced(sqlite, monkeypatch):
    put(polled(sqlite, KEYS + 'overlap = "5d"'), (1, 10, "01 08:00"))
    poll(sqlite, 1)
    put(sqlite, (1, 11, "02 08:00"))
    read = PendingQuery._transaction

    def overtaken(pending, work):
        rows = read(pending, work)
        monkeypatch.undo()
        put(sqlite, (1, 12, "03 08:00"), (2, 20, "03 08:00"))
        sqlite.ingest()
        return rows

    monkeypatch.setattr(PendingQuery, "_transaction", overtaken)
    assert (sqlite.ingest().error, sqlite.values()) == (None, [12, 20])


def test_keys_may_retract_most_rows_once_that_is_accepted(database):
    polled(database, KEYS).run("INSERT INTO stock VALUES " + ", ".join(f"({n}, 1, '2026-01-01')" for n in range(100)))
    database.ingest()
    database.run("DELETE FROM stock WHERE id > 9")
    message = database.ingest().error
    assert ("keys would retract 90 of the 100 rows" in message, len(database.values())) == (True, 100)
    follow(database.folder, message)
    assert len(database.values()) == 10


def test_a_change_before_since_is_the_exception_and_a_reread_finds_it(sqlite):
    put(polled(sqlite, KEYS), (1, 10, "01 08:00"), (2, 20, "02 08:00"))
    poll(sqlite, 2)
    put(sqlite, (1, 11, "01 09:00"))
    assert (sqlite.ingest().status, sqlite.values()) == ("unchanged", [10, 20])
    sqlite.folder.replay("ingest", "stock", "--reread")
    assert sqlite.values() == [11, 20]


def test_a_policy_that_hides_rows_is_a_refusal_unless_the_url_allows_it(postgres, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c row_security=on")
    postgres.stocked().ingest()
    postgres.run(
        "CREATE POLICY low ON stock USING (id < 2)",
        "ALTER TABLE stock ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    )
    message = postgres.ingest().error
    assert ("row-level security policy" in message, postgres.values()) == (True, [10, 20])
    (option,) = (word for word in message.split() if word.startswith("options="))
    assert (postgres.declare(url=f"{postgres.url}?{option}").ingest().added, postgres.values()) == (1, [10])


class Table:
    """Random changes to a table whose rows are an id, a value and a time. No value is used twice."""

    def __init__(self, database, chance):
        self._database, self._chance, self._values = database, chance, iter(range(1, 10_000))
        self._open, self._deleted = {}, {}

    def rows(self):
        with closing(self._database.connect()) as connection, connection.cursor() as cursor:
            return {row[0]: row for row in cursor.execute("SELECT id, value, seen FROM stock").fetchall()}

    def change(self, now):
        chance, key = self._chance, self._chance.randrange(1, 7)
        if key in self._open:
            self._open.pop(key).close()
            return
        row = self.rows().get(key)
        age = timedelta(minutes=chance.choice([0, 0, 0, 20, 50, 600]), seconds=chance.randrange(60))
        new = (key, next(self._values), now - age)
        if not row and key in self._deleted:
            new = chance.choice([new, self._deleted[key], (*new[:2], self._deleted[key][2])])
        statements = [f"DELETE FROM stock WHERE id = {key}", "INSERT INTO stock VALUES ({}, {}, '{}')".format(*new)]
        if row and chance.random() < 0.4:
            self._deleted[key], statements = row, statements[:1]
        self._open[key] = ExitStack()
        cursor = self._open[key].enter_context(transaction(self._database))
        for statement in statements:
            cursor.execute(statement)
        if chance.random() < 0.7:
            self._open.pop(key).close()

    def close(self):
        for each in self._open.values():
            each.close()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("REPLAY_TEST_SEEDS", 1))))
def test_after_each_poll_the_store_equals_the_table(postgres, seed):
    chance, now, overlap = random.Random(seed), datetime(2026, 1, 1, 12), timedelta(minutes=30)
    put(polled(postgres, KEYS + 'overlap = "30m"'), (0, 0, "01 00:00"))
    seen, newest, polls = {}, None, 0
    with closing(Table(postgres, chance)) as table:
        for _ in range(24):
            now += timedelta(minutes=chance.choice([5, 20, 90]))
            for _ in range(chance.randint(0, 3)):
                table.change(now)
            if chance.random() < 0.25:
                continue
            with time_machine.travel(now.replace(tzinfo=UTC) + timedelta(minutes=1)):
                result = postgres.ingest()
            rows = table.rows()
            if result.error:  # a row was put back between two polls with other values, under a time that it once had
                assert "The row changed in the database, but its seen did not" in result.error
                assert any(key in seen and row != seen[key] for key, row in rows.items())
                continue
            is_hidden = {key: key in seen and row[2] < newest - overlap for key, row in rows.items()}
            seen = {key: seen[key] if is_hidden[key] else row for key, row in rows.items()}
            newest, polls = max([newest or datetime.min, *(row[2] for row in seen.values())]), polls + 1
            stored = tuples(postgres.folder.api.asof("stock", LATER), "id", "value")
            assert stored == sorted(row[:2] for row in seen.values())
        assert polls > 3
        api = postgres.folder.api
        api.backfill(end="2026-01-01")
        if not result.error:
            again = api.ingest(reread=True)
            stored = tuples(api.asof("stock", LATER), "id", "value")
            assert again[-1].error or stored == sorted(row[:2] for row in table.rows().values())
            assert not any(each.backdated for each in again[:-1])
    assert set(statuses(api.verify(pinned=True))) == {"match"}


def test_a_late_commit_that_is_rejected_as_backdated_can_be_deferred(sqlite):
    put(polled(sqlite, KEYS + 'on_backdated = "reject"'), (1, 10, "02 08:00"))
    poll(sqlite, 3)
    with time_machine.travel("2026-01-03T13:00Z"):
        sqlite.folder.api.backfill(end="2026-01-02")
    put(sqlite, (2, 20, "01 08:00"))
    message = poll(sqlite, 4).error
    assert ("Revoke" in message, 'on_backdated = "defer"' in message) == (False, True)
    poll(polled(sqlite, KEYS + 'on_backdated = "defer"'), 5)
    assert by_day(sqlite, 2, 5) == [[10], [10, 20]]
