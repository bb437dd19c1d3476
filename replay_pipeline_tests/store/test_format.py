"""format_1/ is a project with a store that the first release wrote. Every later one must read it as it stands."""

import shutil
from pathlib import Path

import pytest

from replay_pipeline_tests.runs.helpers import DAYS, from_warehouse, shown
from replay_pipeline_tests.support import Folder, statuses, tuples


@pytest.fixture
def old(tmp_path):
    return Folder(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "old"))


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
