import pytest

from replay_pipeline_tests.orchestration.helpers import DAYS, failure_of, values
from replay_pipeline_tests.runs.helpers import edit

pytestmark = pytest.mark.slow
WHO = "Zq7ann"


def logged(site, result):
    return " ".join(each.to_json() for each in site.instance.all_logs(result.run_id))


def test_the_erase_job_logs_no_value_and_the_sensor_shows_the_new_rows(green, tick, monkeypatch):
    green.folder.deliver("more.csv", f"{WHO},1,2026-02-01,1"), green.folder.api.ingest()
    config = {"source": "events", "where": [f"id={WHO}"], "reason": "request 7"}
    text = logged(green, green.run("erase", config))
    assert ("1 stored row" in text, "Delete this run" in text, WHO in text) == (True, True, False)
    config["where"] = ["id=${WHO}"]
    assert "WHO" in failure_of(green.run("erase", config))
    monkeypatch.setenv("WHO", "c")
    assert "Delete this run" not in logged(green, green.run("erase", config))
    assert (tick(), tick(), green.colours("totals"), green.totals()[DAYS[4]]) == (1, 0, "+++++", 30)
    digest = green.folder.api.store().ledger(DAYS[4]).latest()["totals"].digest
    shown = [(each.partition, values(each)["digest"] == digest) for each in green.materializations("totals")[5:]]
    assert shown == [(DAYS[3], True), (DAYS[4], True)]


def test_compact_has_a_schedule_only_on_request(green):
    assert "shop_compact_schedule" not in [each.name for each in green.definitions.schedules or ()]
    edit(green.folder, "replay.toml", "[project]", '[project]\ncompact = "0 3 * * 0"')
    definitions, leftover = green.definitions, f"outputs/{'0' * 64}.parquet"
    schedule = definitions.resolve_schedule_def("shop_compact_schedule")
    assert (schedule.cron_schedule, schedule.job_name) == ("0 3 * * 0", "shop_compact")
    green.folder.store.write(leftover, b"left")
    assert green.run("compact", definitions=definitions).success
    assert leftover not in green.folder.store.names()
