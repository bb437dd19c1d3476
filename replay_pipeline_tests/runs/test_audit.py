"""`status`, `show`, `log`, `diff`, and the auditor's questions."""

import pytest

from replay_pipeline.errors import StoreError, UsageError
from replay_pipeline.store.files import LocalFiles
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, LATE, at_progress, edit, partition_statuses
from replay_pipeline_tests.support import EVENTS, tuples


@pytest.fixture
def restated(folder, monkeypatch):
    monkeypatch.setenv("REPLAY_AUTHOR", "auditor")
    folder.with_events(*DAILY).backfill()
    folder.deliver("late.csv", LATE)
    folder.backfill()
    folder.api.restate(all=True, reason="late invoice")
    return folder


@pytest.mark.slow
def test_status_follows_a_partition_through_its_life(folder):
    folder.with_events(*DAILY).backfill(None, DAYS[3])
    assert partition_statuses(folder, "totals") == ["published"] * 4 + ["missing"]
    late = folder.deliver("late.csv", LATE)
    folder.api.ingest()
    assert partition_statuses(folder, "totals")[1:4] == ["published", "backdated", "backdated"]
    folder.api.verify(pinned=True)
    folder.api.verify(DAYS[3])
    assert partition_statuses(folder, "totals")[1:4] == ["published", "backdated", "mismatch"]
    folder.api.revoke("events", late, reason="not ours")
    folder.api.verify()
    assert partition_statuses(folder, "totals")[:4] == ["published"] * 4


def test_a_rerun_does_not_vouch_for_what_arrived_while_it_ran(folder):
    folder.with_events(*DAILY).backfill()
    folder.deliver("late.csv", LATE)
    at_progress(folder.api, 5, folder.api.ingest).verify()
    assert partition_statuses(folder, "totals") == ["published"] * 2 + ["backdated"] * 3


def test_status_shows_a_seal_that_a_crash_left(folder, monkeypatch):
    create = LocalFiles.create

    def no_ledger(files, name, content):
        if name.startswith("ledger/"):
            raise StoreError("gone")
        return create(files, name, content)

    with monkeypatch.context() as patch:
        patch.setattr(LocalFiles, "create", no_ledger)
        with pytest.raises(StoreError):
            folder.with_events(*DAILY).backfill(None, DAYS[1])
    assert partition_statuses(folder, "events") == ["sealed"] * 2 + ["missing"] * 3
    folder.backfill()
    assert partition_statuses(folder, "events") == ["published"] * 5


@pytest.mark.slow
def test_every_version_stays_readable_with_what_it_was_computed_from(restated):
    api, day = restated.api, DAYS[2]
    assert [tuples(api.show("totals", day, version=number)) for number in (1, 2, None)] == [
        [(3, 7)],
        *[[(4, 107)]] * 2,
    ]
    assert [len(api.asof("events", partition=day, version=number)) for number in (1, 2, None)] == [3, 4, 4]
    total = "SELECT sum(amount) FROM events"
    assert [tuples(api.query(total, partition=day, version=number)) for number in (1, 2)] == [[(7,)], [(107,)]]
    with pytest.raises(UsageError, match="no version 3"):
        api.show("totals", day, version=3)


@pytest.mark.slow
def test_a_models_version_names_the_sources_version_that_it_read(restated):
    edit(restated, "models/totals.sql", "sum(amount)", "-sum(amount)")
    restated.api.restate(all=True, reason="sign")
    restated.deliver("later.csv", "later,1,2026-01-03T09:00,1000")
    restated.api.ingest()
    restated.api.restate(all=True, reason="later")
    counts = [len(restated.api.asof("events", partition=DAYS[2], version=each, of="totals")) for each in (1, 2, 3, 4)]
    assert counts == [3, 4, 4, 5]


def test_a_misspelled_asset_is_named_before_a_backfill_is_proposed(restated):
    with pytest.raises(UsageError, match=r"Did you mean 'totals'\? If the name is right, publish it"):
        restated.api.show("totls", DAYS[0])


@pytest.mark.slow
def test_log_has_each_version_and_the_reruns_between(restated):
    restated.api.verify(pinned=True)
    log = restated.api.log("totals", DAYS[2])
    assert tuples(log, "status", "version", "causes", "author", "reason", "pin") == [
        ("published", 1, [], "auditor", None, "events@1"),
        ("mismatch", 1, ["backdated_input"], "auditor", None, None),
        ("restated", 2, [], "auditor", "late invoice", "events@3"),
        ("match", 2, [], "auditor", None, "as recorded"),
    ]
    printed = restated.replay("log", "totals", DAYS[2]).stdout
    assert all(text in printed for text in ("version 2, restated", "late invoice", "sum(amount)", "duckdb 2."))


@pytest.mark.slow
def test_diff_pairs_rows_by_key(folder):
    folder.with_events(*DAILY, source='retracted = "gone"\noptional = ["gone"]')
    edit(folder, "replay.toml", 'amount = "integer"', 'amount = "integer"\ngone = "boolean"')
    folder.backfill()
    folder.write(
        "data/b.csv", f"id,revision,available_at,amount,gone\n{LATE},\ne0,2,{DAYS[1]},5,\ne1,2,{DAYS[2]},,yes\n"
    )
    folder.api.ingest()
    found = folder.api.diff("events", DAYS[2])
    expected = [("changed", "e0", 5, 1), ("removed", "e1", 2, None), ("added", "late", 100, None)]
    assert tuples(found.table, "_change", "id", "amount", "amount__was") == expected
    assert "1 row added, 1 removed, 1 changed." in folder.replay("diff", "events", DAYS[2], status=1).stderr
    folder.api.restate(all=True, reason="late")
    assert not folder.api.diff("events", DAYS[2])
    assert folder.api.diff("events", DAYS[2], versions=(1, 2)) == found


def test_a_row_once_twice_and_three_times_has_three_digests_and_diff_counts_the_copies(folder):
    folder.with_events(*DAILY, end=DAYS[0]).write("models/copies.sql", "SELECT 'same' AS word FROM range(1)")
    folder.backfill()
    for copies in (2, 3):
        folder.write("models/copies.sql", f"SELECT 'same' AS word FROM range({copies})")
        folder.api.restate(all=True, reason="more")
    assert len(set(tuples(folder.api.log("copies", DAYS[0]), "digest"))) == 3
    assert tuples(folder.api.diff("copies", DAYS[0], versions=(1, 3)).table) == [("added", 2, "same")]
    assert tuples(folder.api.diff("copies", DAYS[0], versions=(3, 2)).table) == [("removed", 1, "same")]


@pytest.mark.parametrize(
    ("old", "new", "summary"),
    [
        ("1 AS total", "1 AS Total", "Column Total was added. Column total was removed."),
        ("1 AS a", "1::TEXT AS a", "0 rows added, 0 removed, 0 changed. Column a went from INTEGER to VARCHAR."),
        ("1 AS a", "1 AS a, NULL::DATE AS b", "0 rows added, 0 removed, 0 changed. Column b was added."),
        (
            "1 AS net, 1 AS sign, 1 AS side, 1 AS c0",
            "2 AS net, 1 AS sign, 1 AS side, 1 AS c0",
            "1 row added, 1 removed",
        ),
        ("[{a: 1}] AS a, 'nan'::DOUBLE AS b", "[{a: NULL::INT}] AS a, 'nan'::DOUBLE AS b", "1 row added, 1 removed"),
        ("MAP {1: 2} AS a, INTERVAL 1 DAY AS b", "MAP {1: 3} AS a, INTERVAL 1 DAY AS b", "1 row added, 1 removed"),
        ("NULL::TEXT AS a", "'' AS a", "1 row added, 1 removed"),
    ],
)
def test_diff_takes_any_columns(folder, old, new, summary):
    folder.configure(EVENTS % "", end=DAYS[0]).write("models/odd.sql", f"SELECT {old}")
    folder.backfill()
    folder.write("models/odd.sql", f"SELECT {new}")
    (outcome,) = folder.api.verify(details=True)
    assert outcome.causes == ["code_changed"]
    assert summary in outcome.explanation[-1]
