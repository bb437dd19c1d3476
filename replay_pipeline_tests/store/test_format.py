"""Stores that releases wrote, each in a project's folder. Every later release must read them as they stand."""

import json
import shutil

import pytest

from replay_pipeline.errors import DamageError, StoreError
from replay_pipeline_tests.runs.helpers import DAYS, from_warehouse, partition_statuses, shown, stored
from replay_pipeline_tests.store.formats import copy_project, format_of
from replay_pipeline_tests.support import statuses, tuples


@pytest.fixture
def old(folder):
    return copy_project("format_1", folder)


def test_it_is_whole_and_verifies(old):
    assert old.api.fsck().damage == []
    assert statuses(old.api.verify(pinned=True)) == ["match"] * 12
    unlike = {(each.asset, each.partition, each.status) for each in old.api.verify() if each.status != "match"}
    assert unlike == {(asset, DAYS[2], "acknowledged") for asset in ("sales", "revenue", "balance")}


def test_its_versions_and_records_are_readable(old):
    assert shown(old, "balance", "balance", DAYS[:3], version=1) == [20, 920, 935]
    assert shown(old, "balance", "balance", DAYS[:3]) == [20, 20, 35]
    assert ("restated", "wrong file revoked") in tuples(old.api.log("balance", DAYS[1]), "status", "reason")
    assert tuples(old.api.asof("shops", partition=DAYS[2]), "shop", "region") == [("Alder", "south"), ("Cedar", None)]


def test_it_can_be_written_to(old):
    assert {each.status for each in old.api.ingest()} == {"unchanged", "revoked"}
    assert statuses(old.api.backfill(DAYS[3], DAYS[3])) == ["published"] * 4
    assert from_warehouse(old, "SELECT max(balance), count(*) FROM balance") == [(35, 4)]


def verdicts(folder):
    outcomes = [*folder.api.verify(), *folder.api.verify(pinned=True)]
    assert {each.status for each in outcomes} == {"match"}
    assert folder.api.fsck().damage == []
    return [(each.asset, each.partition, each.version, each.digest) for each in outcomes]


@pytest.mark.slow
def test_float_sums_over_joins_match_before_and_after_the_upgrade(folder):
    copy_project("format_1_floats", folder)
    before, digests = stored(folder), verdicts(folder)
    assert {version for _, _, version, _ in digests} == {1, 2}
    assert format_of(folder) == 1
    assert not [name for name in stored(folder) if name.startswith("heads")]
    folder.api.ingest(dry_run=True)
    assert format_of(folder) == 1
    folder.api.ingest()
    assert format_of(folder) == 2
    assert verdicts(folder) == digests
    after = stored(folder)
    assert [name for name in before if before[name] != after[name]] == ["store.json"]
    assert json.loads(after["store.json"])["id"] == json.loads(before["store.json"])["id"]


def test_a_publication_upgrades_it_and_vouches_for_what_was_there(old):
    old.api.backfill(DAYS[3], DAYS[3])
    assert format_of(old) == 2
    shutil.rmtree(old.root / ".replay/ledger" / DAYS[0])
    assert {key for each in old.api.fsck().damage for key in each.partitions} >= {DAYS[0]}


def test_a_writer_that_opened_it_before_the_upgrade_does_no_harm(old):
    """It goes on as format 1 does, and records no heads."""
    early = old.api
    with early.sharing_store():
        old.api.ingest()
        early.verify()
    assert (format_of(old), old.api.fsck().damage) == (2, [])
    old.api.verify()
    old.store.remove(f"ledger/{DAYS[0]}/0000000004.json")
    assert old.api.fsck().damage


def test_a_history_that_lost_its_end_before_the_upgrade_is_damage(old):
    for position in (3, 4, 5, 6):
        old.store.remove(f"history/sales/log/000000000{position}.json")
    assert "history/sales/log" in [each.file for each in old.api.fsck().damage]
    with pytest.raises(DamageError, match="The log of sales"):
        old.api.ingest()


def test_rows_that_a_pin_of_format_1_no_longer_gives_are_not_shown(folder):
    """As where the release had ingested other files in the place of those that were lost."""
    copy_project("format_1", folder)
    folder.write("data/shops/2026-01-01.csv", "shop,region\nElm,west\n")
    other = copy_project("format_1", type(folder)(folder.root / "other"))
    shutil.rmtree(other.root / ".replay")
    shutil.copy(folder.root / "data/shops/2026-01-01.csv", other.root / "data/shops")
    other.backfill(DAYS[0], DAYS[2])
    shutil.rmtree(folder.root / ".replay/history/shops")
    shutil.copytree(other.root / ".replay/history/shops", folder.root / ".replay/history/shops")
    for ask in (lambda api: api.show("shops", DAYS[0]), lambda api: api.asof("shops", partition=DAYS[0])):
        with pytest.raises(DamageError, match="no longer gives the rows of shops"):
            ask(folder.api)
    assert folder.api.verify(DAYS[0], DAYS[0], "shops")[0].causes == ["storage_damaged"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:gone is published")
def test_format_2_is_whole_and_readable(folder):
    copy_project("format_2", folder)
    assert {version for _, _, version, _ in verdicts(folder)} == {1, 2}
    assert partition_statuses(folder, "gone") == ["retired", "removed", "removed"]
    assert "'many'" in next(filter(None, folder.api.deliveries("payments")["problem"].to_pylist()))
    assert statuses(folder.backfill(DAYS[3], DAYS[3])) == ["published"] * 6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format_1_floats", "format_2_ties"])
def test_ties_and_float_sums_of_a_release_stand_in_every_command(folder, name):
    api = copy_project(name, folder).api
    digests = verdicts(folder)
    assert set(statuses(api.verify(plain=True))) == set(statuses(api.restate(all=True, reason="none"))) == {"match"}
    assert api.plan().notable == []
    folder.write("replay.toml", (folder.root / "replay.toml").read_text() + '[models.overall]\nkeep = "1d"\n')
    folder.api.compact()
    assert verdicts(folder) == digests


@pytest.mark.slow
def test_an_erasure_reproduces_what_a_release_published_although_today_gives_other_digests(folder):
    before = verdicts(copy_project("format_2_ties", folder))
    afresh = copy_project("format_2_ties", type(folder)(folder.root / "afresh"))
    shutil.rmtree(afresh.root / ".replay")
    afresh.backfill()
    assert {each[0] for each in set(before) - set(verdicts(afresh))} >= {"places", "totals"}
    folder.api.erase("payments", {"id": 7}, reason="asked")
    assert len(after := verdicts(folder)) == len(before)
    assert after != before


@pytest.mark.parametrize("where", ["store.json", "features/teleport"])
def test_a_feature_that_this_release_lacks_is_refused_by_name(folder, where):
    copy_project("format_2", folder)
    marker = json.loads(folder.store.read("store.json"))
    content = json.dumps(marker | {"features": ["teleport"]}).encode()
    folder.store.write(where, content if where == "store.json" else b"")
    with pytest.raises(StoreError, match="needs the feature teleport, which this release lacks"):
        folder.api.status()


def test_a_history_that_lost_only_a_seal_before_the_upgrade_is_damage(old):
    seal = old.store.read(name := "history/shops/log/0000000003.json")
    old.store.remove(name)
    for command in (old.api.ingest, lambda: old.api.backfill(DAYS[3], DAYS[3])):
        with pytest.raises(DamageError, match="The log of shops"):
            command()
    assert format_of(old) == 1
    old.store.write(name, seal)
    assert statuses(old.backfill(DAYS[3], DAYS[3])) == ["published"] * 4
