"""Stores that releases wrote, each in a project's folder. Every later release must read them as they stand."""

import json
import shutil

import pytest

from replay_pipeline.errors import DamageError, StoreError
from replay_pipeline_tests.runs.helpers import DAYS, from_warehouse, shown, standing, stored
from replay_pipeline_tests.store.formats import copy_project, format_of
from replay_pipeline_tests.support import statuses, tuples


@pytest.fixture
def old(folder):
    return copy_project("format_1", folder)


def test_it_is_whole_and_verifies(old):
    assert old.verbs.fsck().damage == []
    assert statuses(old.verbs.verify(pinned=True)) == ["match"] * 12
    unlike = {(each.asset, each.partition, each.status) for each in old.verbs.verify() if each.status != "match"}
    assert unlike == {(asset, DAYS[2], "acknowledged") for asset in ("sales", "revenue", "balance")}


def test_its_versions_and_records_are_readable(old):
    assert shown(old, "balance", "balance", DAYS[:3], version=1) == [20, 920, 935]
    assert shown(old, "balance", "balance", DAYS[:3]) == [20, 20, 35]
    assert ("restated", "wrong file revoked") in tuples(old.verbs.log("balance", DAYS[1]), "status", "reason")
    assert tuples(old.verbs.asof("shops", partition=DAYS[2]), "shop", "region") == [("Alder", "south"), ("Cedar", None)]


def test_it_can_be_written_to(old):
    assert {each.status for each in old.verbs.ingest()} == {"unchanged", "revoked"}
    assert statuses(old.verbs.backfill(DAYS[3], DAYS[3])) == ["published"] * 4
    assert from_warehouse(old, "SELECT max(balance), count(*) FROM balance") == [(35, 4)]


def verdicts(folder):
    outcomes = [*folder.verbs.verify(), *folder.verbs.verify(pinned=True)]
    assert {each.status for each in outcomes} == {"match"}
    assert folder.verbs.fsck().damage == []
    return [(each.asset, each.partition, each.version, each.digest) for each in outcomes]


def test_float_sums_over_joins_match_before_and_after_the_upgrade(folder):
    copy_project("format_1_floats", folder)
    before, digests = stored(folder), verdicts(folder)
    assert {version for _, _, version, _ in digests} == {1, 2}
    assert format_of(folder) == 1
    assert not [name for name in stored(folder) if name.startswith("heads")]
    folder.verbs.ingest(dry_run=True)
    assert format_of(folder) == 1
    folder.verbs.ingest()
    assert format_of(folder) == 2
    assert verdicts(folder) == digests
    after = stored(folder)
    assert [name for name in before if before[name] != after[name]] == ["store.json"]
    assert json.loads(after["store.json"])["id"] == json.loads(before["store.json"])["id"]


def test_a_publication_upgrades_it_and_vouches_for_what_was_there(old):
    old.verbs.backfill(DAYS[3], DAYS[3])
    assert format_of(old) == 2
    shutil.rmtree(old.root / ".replay/ledger" / DAYS[0])
    assert {key for each in old.verbs.fsck().damage for key in each.partitions} >= {DAYS[0]}


def test_a_writer_that_opened_it_before_the_upgrade_does_no_harm(old):
    """It goes on as format 1 does, and records no heads."""
    early = old.verbs
    with early.together():
        old.verbs.ingest()
        early.verify()
    assert (format_of(old), old.verbs.fsck().damage) == (2, [])
    old.verbs.verify()
    old.store.remove(f"ledger/{DAYS[0]}/0000000004.json")
    assert old.verbs.fsck().damage


def test_a_history_that_lost_its_end_before_the_upgrade_is_damage(old):
    for position in (3, 4, 5, 6):
        old.store.remove(f"history/sales/log/000000000{position}.json")
    assert "history/sales/log" in [each.file for each in old.verbs.fsck().damage]
    with pytest.raises(DamageError, match=r"history/sales/log/0000000003\.json is missing"):
        old.verbs.ingest()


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
    for ask in (lambda verbs: verbs.show("shops", DAYS[0]), lambda verbs: verbs.asof("shops", partition=DAYS[0])):
        with pytest.raises(DamageError, match="no longer gives the rows of shops"):
            ask(folder.verbs)
    assert folder.verbs.verify(DAYS[0], DAYS[0], "shops")[0].causes == ["storage_damaged"]


@pytest.mark.filterwarnings("ignore:gone is published")
def test_format_2_is_whole_and_readable(folder):
    copy_project("format_2", folder)
    assert {version for _, _, version, _ in verdicts(folder)} == {1, 2}
    assert standing(folder, "gone") == ["retired", "removed", "removed"]
    assert "'many'" in next(filter(None, folder.verbs.deliveries("payments")["problem"].to_pylist()))
    assert statuses(folder.backfill(DAYS[3], DAYS[3])) == ["published"] * 6


@pytest.mark.parametrize("where", ["store.json", "features/teleport"])
def test_a_feature_that_this_release_lacks_is_refused_by_name(folder, where):
    copy_project("format_2", folder)
    marker = json.loads(folder.store.read("store.json"))
    folder.store.write(where, json.dumps(marker | {"features": ["teleport"]}).encode())
    with pytest.raises(StoreError, match="needs the feature teleport, which this release lacks"):
        folder.verbs.status()
