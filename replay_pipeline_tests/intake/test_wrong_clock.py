"""A clock that jumps is named, dates nothing in silence, and can be recovered from."""

import re
from datetime import UTC, datetime

import pytest
import time_machine

from replay_pipeline_tests.intake.helpers import amounts, drop, gap_days, ingested, refusal, stock
from replay_pipeline_tests.support import statuses, tuples

RECEIPT = '"receipt"'


def on(day, year=2026, minute=30):
    return time_machine.travel(datetime(year, 1, day, 12, minute, tzinfo=UTC), tick=False)


def deliver(folder, amount):
    """Overwrite the one file, and ingest it."""
    drop(folder, "stock.csv", f"a,{amount}")
    (result,) = folder.api.ingest()
    return result


def revoke_as_told(folder, message):
    commands = re.findall(r"`replay revoke (\w+) (\S+) --delivery (\d+)", message)
    assert commands
    for source, file, number in commands:
        assert folder.api.revoke(source, file, reason="wrong clock", delivery=number).retry


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["log", "dump"])
def test_a_delivery_from_the_future_is_named_and_can_be_dated_again(folder, kind):
    stock(folder, kind=kind, available=RECEIPT)
    with on(1):
        deliver(folder, 1)
    with on(2, 2027):
        deliver(folder, 2)
    with on(3):
        assert "the clock has jumped" in deliver(folder, 2).warning
        assert gap_days(folder) == [1, 2]
        third = deliver(folder, 3)
        assert third.status == "refused"
        assert "it says 2026-01-03T12:30:00Z, but data/stock.csv was received at 2027-01-02T12:30:00Z" in third.error
        revoke_as_told(folder, third.error)
        assert (deliver(folder, 3).warning, ingested(folder)) == (None, ["unchanged"])
    with on(6):
        assert set(statuses(folder.backfill())) == {"published"}
    assert [amounts(folder, at) for at in (2, 3, "2027-06-01")] == [{"a": 1}, {"a": 3}, {"a": 3}]
    history = folder.api.store().history("stock")
    assert [history.received_by(datetime(2026, 1, day, tzinfo=UTC)) for day in (1, 3, 4)] == [0, 1, 4]
    assert [at.day for (at,) in tuples(folder.api.history("stock"), "_received_at")] == [1, 3]


@pytest.mark.parametrize(("given", "on_the_second"), [(None, {}), ("2026-01-02T12:30", {"b": 2})])
def test_the_file_that_a_wrong_clock_dated_is_not_lost(folder, given, on_the_second):
    stock(folder, kind="log", available=RECEIPT)
    with on(2, 2027):
        file = drop(folder, "b.csv", "b,2")
        folder.api.ingest()
    with on(3):
        drop(folder, "c.csv", "c,3")
        revoke_as_told(folder, refusal(folder))
        if given:
            folder.api.ingest("stock", file, available_at=given)
        folder.api.ingest()
    assert [amounts(folder, day) for day in (2, 3)] == [on_the_second, {"b": 2, "c": 3}]


def test_a_clock_that_is_behind_dates_nothing_until_it_is_set(folder):
    stock(folder, available=RECEIPT)
    with on(1):
        deliver(folder, 1)
    with on(2, 2025):
        assert "If this machine's clock is wrong, set it." in deliver(folder, 2).error
    with on(2):
        assert deliver(folder, 2).warning is None
    assert ([amounts(folder, day) for day in (1, 2)], gap_days(folder)) == ([{"a": 1}, {"a": 2}], [])


def test_a_small_skew_passes_quietly_and_keeps_the_order(folder):
    stock(folder, available=RECEIPT)
    for amount, minute in ((1, 30), (2, 20), (3, 21)):
        with on(1, minute=minute):
            result = deliver(folder, amount)
        assert (result.status, result.warning) == ("stored", None)
    assert amounts(folder, 1) == {"a": 3}


@pytest.mark.slow
@pytest.mark.parametrize("entry", ["seal", "revocation"])
def test_another_entry_from_the_future_is_named_once_and_dates_nothing(folder, entry):
    stock(folder, available=RECEIPT)
    with on(1):
        deliver(folder, 0)
        deliver(folder, 1)
    with on(2, 2027):
        if entry == "seal":
            folder.api.backfill(end="2026-01-01")
        else:
            folder.api.revoke("stock", "data/stock.csv", reason="a test", delivery=1)
    with on(3):
        assert f"the last {entry} was written at 2027-01-02" in deliver(folder, 3).warning
    with on(4):
        assert deliver(folder, 4).warning is None
    assert [amounts(folder, day) for day in (2, 3, 4)] == [{"a": 1}, {"a": 3}, {"a": 4}]


def test_a_refusal_from_the_future_leaves_its_gap_now(folder):
    stock(folder, kind="log", available=RECEIPT)
    with on(1):
        deliver(folder, 1)
    with on(2, 2027):
        deliver(folder, "two")
    with on(4):
        assert gap_days(folder) == [1, 2, 3]
        assert deliver(folder, 4).status == "stored"
        assert gap_days(folder) == []
    assert amounts(folder, 4) == {"a": 4}


@pytest.mark.slow
def test_a_source_with_stated_times_goes_on_and_its_receipts_can_be_put_right(folder):
    with on(2, 2027):
        folder.with_events("a,1,2026-01-01,1").api.ingest()
    with on(3):
        folder.deliver("second.csv", "b,1,2026-01-02,2")
        second = folder.api.ingest()[-1]
        assert (second.status, gap_days(folder, "events")) == ("stored", [])
        revoke_as_told(folder, second.warning)
        assert [each.clock for each in folder.api.ingest()] == [None, None]
    assert {at.year for (at,) in tuples(folder.api.history("events"), "_received_at")} == {2026}
    assert amounts(folder, 2, "events") == {"a": 1, "b": 2}


@pytest.mark.slow
def test_a_deferral_to_the_future_is_a_gap_until_it_is_made_again(folder):
    with on(2):
        folder.with_events("a,1,2026-01-01,1", source='on_backdated = "defer"').backfill()
    with on(2, 2027):
        folder.deliver("late.csv", "b,1,2026-01-01,2")
        folder.api.ingest()
    with on(4):
        assert gap_days(folder, "events") == [2, 3]
        folder.deliver("later.csv", "c,1,2026-01-01,3")
        revoke_as_told(folder, refusal(folder))
        assert ingested(folder) == ["unchanged", "deferred", "deferred"]
    assert [amounts(folder, day, "events") for day in (3, 4)] == [{"a": 1}, {"a": 1, "b": 2, "c": 3}]


@pytest.mark.slow
def test_deferring_is_refused_where_it_would_still_change_what_is_published(folder):
    with on(1):
        folder.with_events("a,1,2026-01-01,1", source='on_backdated = "defer"').api.ingest()
    with on(2, 2027):
        folder.backfill()
    with on(5):
        folder.deliver("late.csv", "b,1,2026-01-01,2")
        assert "by this machine's clock, it would change the published partition 2026-01-05." in refusal(folder)
    with on(6):
        assert ingested(folder) == ["unchanged", "deferred"]
        assert set(statuses(folder.api.verify())) == {"match"}
