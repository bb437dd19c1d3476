"""Dumps that are stacked in a file, split into parts, cut by `since`, or have no time at all."""

import os
import random
from itertools import product

import pytest

from replay_pipeline.errors import StoreError
from replay_pipeline.store.log import Log
from replay_pipeline_tests.intake.helpers import (
    advised,
    amounts,
    assert_accepted,
    drop,
    follow,
    gap_days,
    ingested,
    refusal,
    stock,
)
from replay_pipeline_tests.support import statuses, tuples

STACKED = {"available": '{ column = "vintage" }', "columns": 'vintage = "date"'}
ALWAYS = {"available": '"always"'}


def stack(folder, name, *rows):
    """A row is `id,amount,day`."""
    return drop(folder, name, *(f"{row[:-1]}2026-01-0{row[-1]}" for row in rows), header="id,amount,vintage")


def part(folder, day, number, *rows):
    return drop(folder, f"2026-01-0{day}_part-{number}.csv", *rows)


def hundred(first):
    return [f"{number},1" for number in range(first, first + 100)]


def test_each_value_of_the_column_is_a_whole_dump(folder):
    stack(stock(folder, **STACKED), "all.csv", "Q1,1,1", "Q2,2,1", "Q2,2,3")
    assert ingested(folder) == ["stored"]
    assert [amounts(folder, day) for day in (2, 3)] == [{"Q1": 1, "Q2": 2}, {"Q2": 2}]
    stack(folder, "all.csv", "Q2,5,4", "Q1,1,1", "Q2,2,1", "Q2,2,3")
    assert [result.added for result in folder.api.ingest()] == [1]
    stack(folder, "all.csv", "Q1,1,1", "Q2,7,1")
    assert "another dump at 2026-01-01" in refusal(folder)


def test_a_refused_stack_is_a_gap_past_the_next_dump_and_a_truncated_one_is_named(folder):
    stack(stock(folder, **STACKED), "a.csv", "x,1,1")
    stack(folder, "b.csv", *(f"{row},3" for row in hundred(0)))
    stack(folder, "c.csv", *(f"{row},2" for row in hundred(0)), "0,1,4")
    assert "the dump of 2026-01-04" in refusal(folder)
    assert gap_days(folder) == [2, 3, 4, 5]


@pytest.mark.parametrize("settings", ["", 'on_conflict = "last"'])
def test_two_halves_never_replace_each_other_and_the_advice_is_parts(folder, settings):
    part(stock(folder, settings), 2, 0, "a,1", "b,2")
    part(folder, 2, 1, "c,3")
    message = refusal(folder)
    assert ("on_conflict" in message, gap_days(folder)) == (False, [2, 3, 4, 5])
    assert ingested(stock(folder, f"{settings}\n{advised(message, 'parts')}")) == ["unchanged", "stored"]
    assert (amounts(folder, 2), gap_days(folder)) == ({"a": 1, "b": 2, "c": 3}, [])


def test_parts_are_judged_together(folder):
    stock(folder, 'parts = true\non_backdated = "reject"')
    for number in range(3):
        part(folder, 1, number, *hundred(100 * number))
    folder.backfill()
    for number in range(3):
        part(folder, 3, 2 - number, *hundred(100 * number))
    part(folder, 3, 3)
    assert ingested(folder)[3:] == ["stored"] * 4
    part(folder, 6, 0, *hundred(0))
    assert "would retract 200 of the 300 rows" in refusal(folder)
    part(folder, 6, 1, *hundred(100))
    assert (ingested(folder)[7:], folder.api.refusals()) == (["stored"] * 2, [])


def test_a_bad_part_holds_back_its_dump_and_no_other(folder):
    stock(folder, "parts = true")
    for day, number, row in ((1, 0, "a,1"), (2, 0, "a,2"), (2, 1, "b,x"), (4, 0, "a,4")):
        part(folder, day, number, row)
    assert ingested(folder) == ["stored", "refused", "refused", "stored"]
    assert (amounts(folder, 2), gap_days(folder)) == ({"a": 1}, [2, 3])
    part(folder, 2, 1, "a,3")
    assert "The first is in data/2026-01-02_part-0.csv" in folder.api.ingest()[2].error
    part(folder, 2, 1, "b,3")
    folder.api.ingest()
    assert (amounts(folder, 2), gap_days(folder)) == ({"a": 2, "b": 3}, [])
    assert tuples(folder.api.history("stock", {"id": "a"}), "_file")[1] == ("data/2026-01-02_part-0.csv",)


def test_a_late_part_extends_its_dump_and_is_backdated(folder):
    part(stock(folder, "parts = true"), 2, 0, "a,1")
    part(folder, 4, 0, "a,1")
    folder.backfill()
    part(folder, 2, 1, "b,2")
    assert folder.api.ingest()[1].backdated == ["2026-01-02", "2026-01-03"]
    part(folder, 2, 2, "b,3")
    assert "in a stored part" in refusal(folder)
    assert set(statuses(folder.api.verify(pinned=True))) == {"match"}


def test_parts_whose_commit_was_cut_short_count_for_nothing_and_come_again(folder, monkeypatch):
    for number in range(3):
        part(stock(folder, "parts = true"), 1, number, f"{number},1")
    append = Log.append

    def failing(log, entry):
        if getattr(entry, "closes", None):
            raise StoreError("The disk is full.")
        return append(log, entry)

    with monkeypatch.context() as patch:
        patch.setattr(Log, "append", failing)
        with pytest.raises(StoreError):
            folder.api.ingest()
    assert (amounts(folder, 1), len(folder.api.deliveries("stock")), gap_days(folder)) == ({}, 0, [1, 2, 3, 4, 5])
    assert (ingested(folder), len(amounts(folder, 1)), folder.api.fsck().damage) == (["stored"] * 3, 3, [])
    assert ("refused" in ingested(folder, reread=True), len(amounts(folder, 1))) == (False, 3)


def test_a_dump_that_came_before_its_fuller_predecessor_is_pointed_out(folder):
    drop(stock(folder), 3, "0,1")
    folder.api.ingest()
    drop(folder, 1, *hundred(0))
    note = folder.api.ingest()[0].note
    assert "would retract 99 of the 100 rows" in note
    follow(folder, note)
    assert len(amounts(folder, 3)) == 100


@pytest.mark.parametrize("stacked", [False, True])
def test_since_reads_the_newest_earlier_dump_and_leaves_a_gap_before_it(folder, stacked):
    options = STACKED if stacked else {}
    stock(folder, 'since = "2026-01-04"', **options)
    if stacked:
        stack(folder, "all.csv", "a,1,1", "a,2,2", "a,4,4")
    else:
        for day, row in ((1, "a,1"), (2, "a,2"), (4, "a,4")):
            drop(folder, day, row)
    assert_accepted(folder)
    assert ([amounts(folder, day).get("a") for day in (1, 3, 4)], gap_days(folder)) == ([None, 2, 4], [1])
    stock(folder, 'since = "2026-01-05"', **options).api.ingest(reread=True)
    assert amounts(folder, 3) == {"a": 2}
    stock(folder, **options)
    if stacked:  # its file is not new, so the gap stays until a reread
        assert gap_days(folder) == [1]
    folder.api.ingest(reread=True)
    assert (amounts(folder, 1), gap_days(folder)) == ({"a": 1}, [])


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Honolulu"])
def test_a_table_with_no_time_is_known_at_every_cutoff_and_new_bytes_are_backdated(folder, zone):
    drop(stock(folder, "stamps = true", **ALWAYS, timezone=zone), "codes.csv", "a,1", "b,2")
    assert statuses(folder.backfill()) == ["published"] * 5
    assert (amounts(folder, "1900-01-01"), ingested(folder)) == ({"a": 1, "b": 2}, ["unchanged"])
    drop(folder, "codes.csv", "a,3")
    assert len(folder.api.ingest()[0].backdated) == 5
    assert {tuple(each.causes) for each in folder.api.verify()} == {("backdated_input",)}
    assert (amounts(folder, 1), set(statuses(folder.api.verify(pinned=True)))) == ({"a": 3}, {"match"})
    drop(folder, "codes.csv")
    assert "no rows" in refusal(folder)
    folder.api.revoke(
        "stock", "data/codes.csv", reason="wrong", delivery=tuples(folder.api.deliveries("stock"), "delivery")[1][0]
    )
    assert amounts(folder, 1) == {"a": 1, "b": 2}
    for command in ("asof stock --at 2026-01-01", "deliveries stock", "revisions stock", "history stock", "report")[
        : 5 * (zone != "UTC")
    ]:
        folder.replay(*command.split())


def test_a_table_with_no_time_needs_no_key(folder):
    folder.configure(
        '[sources.codes]\npath = "codes.csv"\nkind = "dump"\navailable = "always"\ncolumns = { n = "integer" }'
    )
    for content, expected in (("n\n1\n1\n2", [1, 1, 2]), ("n\n2\n3", [2, 3])):
        folder.write("codes.csv", content)
        assert ingested(folder) == ["stored"]
        assert folder.api.asof("codes", "2026-01-01")["n"].to_pylist() == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "parts"), list(product(range(int(os.environ.get("REPLAY_TEST_SEEDS", 1))), (False, True)))
)
def test_the_order_of_arrival_revocations_and_rereads_leave_the_result_to_the_files(folder, seed, parts):
    chance = random.Random(seed)
    stock(folder, f"max_vanish = 1\nparts = {str(parts).lower()}\ndelay = '{seed % 2}d'", **STACKED)
    dumps = {
        day: {key: chance.randint(1, 2) for key in "abcd" if key == "a" or chance.random() < 0.7} for day in range(1, 8)
    }
    files = {}
    for name in range(7):
        keys = chance.sample("abcd", 2) if parts else "abcd"
        rows = [
            (day, key, dumps[day][key])
            for day in chance.sample(range(1, 8), chance.randint(1, 3))
            for key in keys
            if key in dumps[day]
        ]
        files |= (
            {stack(folder, f"{name}.csv", *(f"{key},{amount},{day}" for day, key, amount in rows)): rows}
            if rows
            else {}
        )
    waiting, stored = chance.sample(sorted(files), len(files)), []

    def check():
        tables = {}
        for day, key, amount in (row for file in stored for row in files[file]):
            tables.setdefault(day, {})[key] = amount
        for day in range(1, 9):
            assert amounts(folder, day) == tables.get(
                max((each for each in tables if each + seed % 2 <= day), default=0), {}
            )

    while waiting:
        some = [waiting.pop() for _ in range(min(len(waiting), chance.randint(1, 3)))]
        assert set(ingested(folder, "stock", some)) == {"stored"}
        stored += some
        if chance.random() < 0.5:
            folder.api.revoke("stock", stored.pop(chance.randrange(len(stored))), reason="seeded")
        check()
    for file in chance.sample(sorted(files), 3):
        file.unlink()
    assert_accepted(folder, reread=True)
    check()
    folder.api.revoke("stock", stored.pop(0), reason="seeded")
    check()
    assert folder.api.fsck().damage == []
