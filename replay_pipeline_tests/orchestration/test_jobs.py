import json
import re

import pytest

from replay_pipeline_tests.orchestration.helpers import DAYS, failure_of, values

pytestmark = pytest.mark.slow


def versions(site, day):
    return [version.version for version in site.folder.verbs.store().ledger(day).versions("totals")]


def test_restate_takes_what_the_red_check_proposes(red):
    proposed = json.loads(re.search(r"\{.*\}", values(red.check("totals", DAYS[3]))["next_step"])[0])
    assert "reason is empty" in failure_of(red.run("restate", proposed))
    proposed["reason"] = "A row was missing."
    assert red.run("restate", proposed | {"dry_run": True}).success
    assert (red.colours("totals"), versions(red, DAYS[3])) == ("+++xx", [1])
    assert red.run("restate", proposed).success
    assert (red.colours("events"), red.colours("totals")) == ("++++x", "++++x")
    assert versions(red, DAYS[3]) == [1, 2]
    assert values(red.materializations("totals")[-1])["version"] == 2
    assert values(red.check("history/events", name="no_backdating"))["partitions"] == DAYS[4]


def test_acknowledge_turns_the_checks_green_and_materializes_nothing(red):
    assert "--all" in failure_of(red.run("acknowledge", {"reason": "closed"}))
    result = red.run("acknowledge", {"all": True, "reason": "The books are closed."})
    assert result.get_asset_materialization_events() == []
    assert (red.colours("events"), red.colours("totals")) == ("+++++", "+++++")
    assert values(red.check("totals", DAYS[3]))["status"] == "acknowledged"
    assert red.check("history/events", name="no_backdating").passed
    assert versions(red, DAYS[3]) == [1]


def test_revoke_withdraws_the_file_and_reruns_what_it_touched(red):
    assert red.run("revoke", {"source": "events", "file": "data/late.csv", "reason": "Sent by mistake."}).success
    assert (red.colours("events"), red.colours("totals")) == ("+++++", "+++++")
    assert red.check("history/events", name="no_backdating").passed
    assert versions(red, DAYS[3]) == [1]


def test_revoking_a_refused_file_clears_its_check(site):
    site.folder.deliver("bad.csv", "q,1,yesterday,1")
    site.backfill()
    assert not site.check("history/events", name="no_refused_files").passed
    assert site.run("revoke", {"source": "events", "file": "data/bad.csv", "reason": "Not ours."}).success
    assert site.check("history/events", name="no_refused_files").passed
