"""`ingest --reread`: a wrong setting is not permanent, and what was published stays reproducible."""

import os
import random
import re
import shutil
from datetime import date
from decimal import Decimal

import pytest

from replay_pipeline.errors import ProjectError, UsageError
from replay_pipeline_tests.intake.helpers import (
    Repository,
    amounts,
    drop,
    follow,
    ingested,
    refusal,
    stock,
    stored_files,
)
from replay_pipeline_tests.support import REPOSITORY, Folder, statuses, tuples

pytestmark = pytest.mark.filterwarnings("ignore:.*a reread is due")
DAY_FIRST, MONTH_FIRST = (f'formats = {{ due = "{each}/%Y" }}' for each in ("%d/%m", "%m/%d"))
FEBRUARY, JANUARY = date(2020, 2, 1), date(2020, 1, 2)
HEADER = "id,amount,due"


def dated(folder, settings, **options):
    return stock(folder, settings, columns='due = "date"', **options)


def column(folder, name="due", day=5, source="stock"):
    return folder.api.asof(source, f"2026-01-0{day}")[name].to_pylist()


def edit(folder, old, new):
    folder.write("replay.toml", (folder.root / "replay.toml").read_text().replace(old, new))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dump", "log"])
def test_a_corrected_setting_is_advised_reread_and_restated(folder, kind):
    drop(dated(folder, DAY_FIRST, kind=kind), 1, "a,1,1/1/2020", header=HEADER)
    drop(folder, 3, "a,1,1/2/2020", header=HEADER)
    folder.write("models/latest.sql", "SELECT max(due) AS due FROM stock")
    folder.backfill()
    received = tuples(folder.api.deliveries("stock"), "delivery", "received_at")
    dated(folder, MONTH_FIRST, kind=kind)
    said = folder.replay("check").stderr
    assert "a change to formats" in said
    assert "--reread" in folder.replay("ingest").stderr
    before = stored_files(folder)
    assert (folder.api.ingest(reread=True, dry_run=True)[1].backdated[0], stored_files(folder)) == (
        "2026-01-03",
        before,
    )
    assert "2026-01-03, 2026-01-04, 2026-01-05" in follow(folder, said).stderr
    assert (column(folder), tuples(folder.api.deliveries("stock"), "delivery", "received_at")) == ([JANUARY], received)
    assert "reread" not in folder.replay("check").stderr
    assert ingested(folder, reread=True) == ["unchanged"] * 2
    assert [row[0] for row in tuples(folder.api.status(select="latest"), "status")] == ["published"] * 2 + [
        "backdated"
    ] * 3
    assert set(statuses(folder.api.verify(pinned=True))) == {"match"}
    last = folder.api.verify()[-1]
    assert (last.causes, "a reread" in last.explanation[0]) == (["backdated_input"], True)
    folder.api.restate(all=True, reason="month first")
    assert [tuples(folder.api.show("latest", "2026-01-05", version=each)) for each in (1, 2)] == [
        [(FEBRUARY,)],
        [(JANUARY,)],
    ]
    assert tuples(folder.api.asof("stock", partition="2026-01-05", version=1), "due") == [(FEBRUARY,)]
    assert (folder.api.fsck().damage, "reread" in folder.api.report(folder.root / "r.html").read_text()) == ([], True)


def test_a_column_that_old_files_had_is_filled_in(folder):
    drop(stock(folder), 1, "a,1")
    drop(folder, 2, "a,1,2020-01-02", header=HEADER)
    folder.api.ingest()
    with pytest.warns(UserWarning, match="1 delivery came before a change to the column due"):
        dated(folder, "").api.ingest()
    folder.api.ingest(reread=True)
    assert (column(folder, day=1), column(folder, day=2)) == ([None], [JANUARY])


@pytest.mark.parametrize("fate", ["renamed", "grown", "given"])
def test_a_deliverys_bytes_are_found_by_their_checksum(folder, fate):
    file = drop(dated(folder, DAY_FIRST, kind="log", available='"receipt"'), "a.csv", "a,1,1/2/2020", header=HEADER)
    folder.api.ingest()
    if fate == "grown":
        file.write_text(file.read_text() + "b,1,1/2/2020\n")
    else:
        file = file.rename(folder.root / ("data/b.csv" if fate == "renamed" else "kept.csv"))
    results = dated(folder, MONTH_FIRST, kind="log", available='"receipt"').api.ingest(
        "stock", [file] * (fate == "given"), reread=True
    )
    assert (results[0].status, results[0].note) == ("reread", None)
    assert set(folder.api.history("stock")["due"].to_pylist()) == {JANUARY}


def test_git_has_every_delivery(folder):
    repository = Repository(folder)
    for day in (1, 2):
        repository.commit(day, f"a,{day}")
    folder.api.ingest()
    stock(folder, 'query = "SELECT id, amount::INT * 10 AS amount FROM file"', available='"git"', path="data/stock.csv")
    assert (ingested(folder, reread=True), amounts(folder, 1), amounts(folder, 2)) == (
        ["reread"] * 2,
        {"a": 10},
        {"a": 20},
    )


def test_a_delivery_whose_file_is_gone_is_named_and_corrected_when_it_returns(folder):
    first = drop(dated(folder, DAY_FIRST), 1, "a,1,1/2/2020", header=HEADER)
    drop(folder, 3, "a,3,1/2/2020", header=HEADER)
    folder.api.ingest()
    kept = first.rename(folder.root / "kept")
    gone, there = dated(folder, MONTH_FIRST).api.ingest(reread=True)
    assert ("cannot be corrected for formats" in gone.note, there.note) == (True, None)
    assert (column(folder, day=1), column(folder, day=3)) == ([FEBRUARY], [JANUARY])
    assert folder.api.ingest(reread=True)[0].note
    kept.rename(first)
    assert (folder.api.ingest(reread=True)[0].note, column(folder, day=1)) == (None, [JANUARY])


@pytest.mark.parametrize("gone", ["a.csv", "b.csv"])
def test_a_row_that_two_files_had_is_corrected_from_the_one_that_is_left(folder, gone):
    options = {"kind": "log", "available": '{ column = "seen" }', "columns": 'due = "date"\nseen = "date"'}
    for name in ("a.csv", "b.csv"):
        drop(stock(folder, DAY_FIRST, **options), name, "a,1,1/2/2020,2026-01-01", header=f"{HEADER},seen")
    folder.api.ingest()
    (folder.root / "data" / gone).unlink()
    assert ingested(stock(folder, MONTH_FIRST, **options), reread=True) == ["reread"] * 2
    assert (column(folder), ingested(folder)) == ([JANUARY], ["unchanged"])
    drop(folder, "c.csv", "a,1,1/2/2020,2026-01-01", header=f"{HEADER},seen")
    assert ingested(folder) == ["unchanged", "stored"]


@pytest.mark.parametrize("files_are_gone", [False, True])
def test_a_source_is_carried_over_a_change_of_type_and_of_key(folder, files_are_gone):
    folder.with_events("a,1,2026-01-01,1", "a,2,2026-01-02,2").backfill()
    if files_are_gone:
        shutil.rmtree(folder.root / "data")
    edit(folder, 'amount = "integer"', 'amount = "decimal(12,2)"')
    with pytest.raises(ProjectError, match=r"decimal\(21,2\) would hold.*\n.*ingest events --reread"):
        folder.api.check()
    edit(folder, 'key = ["id"]', 'key = ["id", "amount"]')
    (result,) = folder.api.ingest(reread=True)
    assert (result.backdated[0], result.note) == ("2026-01-02", None)
    assert column(folder, "amount", source="events") == [Decimal("1.00"), Decimal("2.00")]
    assert set(statuses(folder.api.verify(pinned=True))) == {"match"}
    folder.api.restate(all=True, reason="new key")
    assert set(statuses(folder.backfill())) == {"match"}


def test_the_width_that_the_message_names_needs_no_reread(folder):
    folder.with_events("a,1,2026-01-01,1").api.ingest()
    edit(folder, 'amount = "integer"', 'amount = "decimal(12,2)"')
    with pytest.raises(ProjectError) as raised:
        folder.api.check()
    edit(folder, "decimal(12,2)", re.search(r"\((decimal\S+) would", str(raised.value))[1])
    assert column(folder, "amount", source="events") == [Decimal("1.00")]


def test_a_reread_that_fails_or_is_rejected_changes_nothing(folder):
    drop(dated(folder, DAY_FIRST), 1, "a,1,1/2/2020", header=HEADER)
    second = drop(folder, 2, "a,1,13/2/2020", header=HEADER)
    folder.backfill()
    message = refusal(dated(folder, MONTH_FIRST), reread=True)
    assert ("data/2026-01-02.csv, line 2" in message, "Nothing was reread" in message) == (True, True)
    only_first = {"source": "stock", "files": second.with_name("2026-01-01.csv"), "reread": True}
    assert "the reread is backdated" in refusal(dated(folder, f'{MONTH_FIRST}\non_backdated = "reject"'), **only_first)
    assert (column(folder, day=1), folder.api.refusals()) == ([FEBRUARY], [])
    assert ingested(dated(folder, MONTH_FIRST), **only_first) == ["reread"]
    assert (column(folder, day=1), column(folder, day=2)) == ([JANUARY], [date(2020, 2, 13)])
    with pytest.raises(UsageError, match="Nothing is stored from"):
        folder.api.ingest("stock", folder.write("other.csv", "x"), reread=True)


def test_a_new_delay_or_rule_dates_the_deliveries_again(folder):
    drop(stock(folder, available='"receipt"'), 2, "a,1")
    folder.api.ingest()
    stock(folder, 'delay = "1d"').api.ingest(reread=True)
    assert (amounts(folder, 2), amounts(folder, 3)) == ({}, {"a": 1})


@pytest.mark.slow
def test_a_store_of_the_first_release_is_reread(tmp_path):
    folder = Folder(REPOSITORY / "replay_pipeline_tests/store/format_1").copy(tmp_path / "old")
    api, at = folder.api, "2026-01-03"
    snapshots = {name: api.asof(name, at, all_tenants=True) for name in api.config.sources}
    shutil.rmtree(folder.root / "data", ignore_errors=True)
    results = folder.api.ingest(reread=True)
    assert {(each.status, *each.backdated) for each in results} == {("reread",)}
    assert {name: folder.api.asof(name, at, all_tenants=True) for name in snapshots} == snapshots
    assert ({each.passed for each in folder.api.verify(pinned=True)}, folder.api.fsck().damage) == ({True}, [])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("REPLAY_TEST_SEEDS", 1))))
def test_a_log_that_is_reread_equals_one_that_was_read_rightly_at_first(folder, tmp_path, seed):
    chance, right = random.Random(seed), Folder(tmp_path / "right")
    settings = 'on_conflict = "last"\nquery = "SELECT * REPLACE (amount::INT * %d AS amount) FROM file"'
    folder.with_events(source=settings % 2), right.with_events(source=settings % 1)
    for _ in range(8):
        name = f"{chance.randint(1, 4)}.csv"
        rows = [
            f"{chance.choice('ab')},{chance.randint(1, 2)},2026-01-0{chance.randint(1, 4)},{chance.randint(1, 2)}"
            for _ in range(3)
        ]
        for each in (folder, right):
            file = each.root / "data" / name
            each.deliver(name, *(file.read_text().split()[1:] if file.exists() else []), *rows)
            each.api.ingest()
    received = tuples(folder.api.history("events"), "_received_at")

    def is_right():
        return all(amounts(folder, day, "events") == amounts(right, day, "events") for day in range(1, 6))

    folder.with_events(source=settings % 1).api.ingest(reread=True)
    assert (is_right(), tuples(folder.api.history("events"), "_received_at")) == (True, received)
    for each in (folder, right):
        each.api.revoke("events", f"data/{name}", reason="seeded")
    assert is_right()
    shutil.rmtree(folder.root / "data")
    edit(folder, 'amount = "integer"', 'amount = "decimal(5,0)"')
    assert (set(ingested(folder, reread=True)), is_right()) == ({"reread"}, True)
