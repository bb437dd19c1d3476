"""A log that lost its end, or all of it, is damaged. It does not pass for a shorter one."""

import shutil

import pytest

from replay_pipeline.errors import DamageError
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, LATE, corrupt, partition_statuses, shown, stored
from replay_pipeline_tests.support import statuses


@pytest.fixture
def shop(folder):
    folder.with_events(*DAILY[:2], end=DAYS[2]).api.ingest()
    folder.deliver("second.csv", DAILY[2])
    folder.backfill()
    return folder


def lose(folder, prefix, keep=0):
    """Returns what a backup would hold."""
    lost = {name: content for name, content in sorted(stored(folder).items()) if name.startswith(prefix)}
    for name in list(lost)[keep:]:
        folder.store.remove(name)
    return lost


def restore(folder, files):
    for name, content in files.items():
        folder.store.write(name, content)


@pytest.mark.slow
def test_a_lost_ledger_is_damage_until_it_is_restored(shop):
    backup = lose(shop, f"ledger/{DAYS[1]}")
    (shop.root / ".replay/ledger" / DAYS[1]).rmdir()
    assert [each.partitions for each in shop.api.fsck().damage] == [[DAYS[1]]]
    for outcomes in (shop.api.verify(), shop.backfill()):
        assert [(each.status, *each.causes) for each in outcomes if each.asset == "totals"] == [
            ("match",),
            ("failed", "storage_damaged"),
            ("match",),
        ]
    assert not lose(shop, f"ledger/{DAYS[1]}")
    assert f"ledger/{DAYS[1]}/0000000001.json is missing" in shop.replay("status", status=1).stderr
    restore(shop, backup)
    assert (shop.api.fsck().damage, shown(shop, "totals", "total", DAYS[:3])) == ([], [1, 3, 7])


@pytest.mark.parametrize("command", ["verify", "acknowledge", "restate"])
def test_a_lost_last_word_is_damage(shop, command):
    shop.deliver("late.csv", LATE)
    shop.api.ingest()
    getattr(shop.api, command)(**({} if command == "verify" else {"all": True, "reason": "late"}))
    lose(shop, f"ledger/{DAYS[2]}", keep=1)
    assert [each.partitions for each in shop.api.fsck().damage] == [[DAYS[2]]]
    with pytest.raises(DamageError, match="is missing"):
        shop.api.show("totals", DAYS[2])


@pytest.mark.slow
def test_a_history_that_lost_its_end_takes_no_more_deliveries(shop):
    backup = lose(shop, "history/events/log", keep=1)
    (shop.root / "data/second.csv").unlink()
    shop.deliver("other.csv", "other,1,2026-01-04T08:00,64")
    for command in (["ingest"], ["show", "events", DAYS[2]], ["fsck"]):
        done = shop.replay(*command, status=1)
        assert "history/events/log/0000000002.json is missing" in done.stdout + done.stderr
    restore(shop, backup)
    assert statuses(shop.backfill()) == ["match"] * 6


def test_a_delivery_that_nothing_was_published_from_is_missed_too(folder):
    folder.with_events(*DAILY).api.ingest()
    shutil.rmtree(folder.root / ".replay/history")
    assert [each.file for each in folder.api.fsck().damage] == ["history/events/log/0000000001.json"]


@pytest.mark.slow
def test_a_pin_knows_its_entry_even_when_the_heads_are_lost_too(shop):
    lose(shop, "history/events/log", keep=1)
    lose(shop, "heads")
    with pytest.raises(DamageError, match="ends at commit 1, before a published pin"):
        shop.api.ingest()
    ledgers = lose(shop, "ledger")
    shop.deliver("second.csv", "other,1,2026-01-03T08:00,64")
    shop.deliver("third.csv", "more,1,2026-01-03T08:00,128")
    shop.api.ingest()
    restore(shop, ledgers)
    assert "has another commit 2" in shop.api.fsck().damage[0].problem
    for ask in (
        lambda api: api.show("events", DAYS[2]),
        lambda api: api.asof("events", partition=DAYS[2]),
        lambda api: api.query("FROM events", partition=DAYS[2]),
        lambda api: api.history("events", partition=DAYS[2]),
        lambda api: api.diff("events", DAYS[2]),
    ):
        with pytest.raises(DamageError, match="not the one that a partition was published from"):
            ask(shop.api)
    assert {(each.status, *each.causes) for each in shop.api.verify()} == {("mismatch", "storage_damaged")}


def test_damaged_heads_are_written_anew_once_they_are_deleted(shop):
    corrupt(shop, "heads/0000000001.json")
    assert [each.file for each in shop.api.fsck().damage] == ["heads/0000000001.json"]
    with pytest.raises(DamageError, match="delete the folder heads; the next ingest writes it anew"):
        shop.api.verify()
    shutil.rmtree(shop.root / ".replay/heads")
    assert [each.file for each in shop.api.fsck().damage] == ["heads"]
    shop.api.verify(DAYS[2], DAYS[2])
    shop.api.ingest()
    assert partition_statuses(shop, "totals") == ["published"] * 3
    lose(shop, f"ledger/{DAYS[0]}")
    assert [each.partitions for each in shop.api.fsck().damage] == [[DAYS[0]]]
