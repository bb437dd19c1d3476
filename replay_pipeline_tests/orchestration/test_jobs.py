import pytest

from replay_pipeline_tests.orchestration.helpers import BACKDATED, DAYS, failure_of, key, proposed, values
from replay_pipeline_tests.support import EVENTS

pytestmark = pytest.mark.slow


def versions(site, day):
    return [version.version for version in site.folder.api.store().ledger(day).versions("totals")]


def test_restate_takes_what_the_red_check_proposes(red):
    assert "reason is empty" in failure_of(red.run("restate", proposed(red.check("totals", DAYS[3]), "...")))
    config = proposed(red.check("totals", DAYS[3]), "A row was missing.")
    assert red.run("restate", config | {"dry_run": True}).success
    assert (red.colours("totals"), versions(red, DAYS[3])) == ("+++xx", [1])
    assert (config["from"], config["to"]) == (DAYS[3], DAYS[4])
    assert red.run("restate", config | {"to": DAYS[3]}).success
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


def test_the_plan_job_shows_the_plan(site):
    site.backfill()
    site.folder.write("models/totals.sql", "SELECT count(*) AS n, max(amount) AS total FROM events")
    events = site.run("plan", {"from": "latest", "select": ["+tot*"]}).all_events
    (shown,) = [values(each.step_output_data) for each in events if each.is_successful_output]
    assert shown["summary"] == "2 assets: 1 changed, 1 unchanged."
    assert shown["totals: changed"].startswith(f"1 partition ({DAYS[4]}): 1 row")
    assert "total moves: sum 70 -> 40" in shown["totals: changed"]
    assert "| totals | changed | 1 |" in shown["plan"]
    assert versions(site, DAYS[4]) == [1]


def test_a_warning_is_a_check_that_stops_nothing(site):
    site.folder.with_events(tables='[models.totals]\nnot_null = "n"\nwarnings = { large = "FROM totals WHERE n > 2" }')
    site.backfill()
    assert (site.shown("totals"), site.colours("totals", "large")) == ("+++++", "+++xx")
    assert site.check("totals", DAYS[4], "large").severity.value == "WARN"
    assert site.colours("totals", "not_null") == "+++++"


def test_revoking_a_refused_file_clears_its_check(site):
    site.folder.deliver("bad.csv", "q,1,yesterday,1")
    site.backfill(None, DAYS[0])
    assert not site.check("history/events", name="no_refused_files").passed
    assert site.run("revoke", {"source": "events", "file": "data/bad.csv", "reason": "Not ours."}).success
    assert site.check("history/events", name="no_refused_files").passed


@pytest.mark.parametrize("job", ["sync", "verify", "restate", "acknowledge"])
def test_a_range_that_runs_backwards_is_refused(green, job):
    reason = {"reason": "A slip."} if job in ("restate", "acknowledge") else {}
    assert DAYS[3] in failure_of(green.run(job, {"from": DAYS[3], "to": DAYS[1], **reason}))


@pytest.mark.parametrize("check", [("events", DAYS[4]), ("history/events", None, "no_backdating")])
def test_a_next_step_covers_what_the_late_file_changed_and_no_other_mismatch(site, check):
    site.folder.write("models/apart.sql", "SELECT 1 AS n")
    site.folder.backfill()
    site.folder.write("models/apart.sql", "SELECT 2 AS n")
    site.folder.deliver("late.csv", BACKDATED)
    site.backfill(DAYS[3], DAYS[4])
    assert site.run("acknowledge", proposed(site.check(*check), "Closed.")).success
    assert [site.colours(asset) for asset in ("events", "totals", "apart")] == ["...++", "...++", "...xx"]


def test_an_acknowledgement_is_an_event_once(red):
    red.folder.api.acknowledge(DAYS[3], DAYS[3], reason="Closed.")
    assert red.run("sync").success
    assert red.run("verify").success
    told = [(each.partition, values(each)["status"], values(each).get("reason")) for each in red.observations("totals")]
    assert told == [(DAYS[3], "mismatch", None), (DAYS[4], "mismatch", None), (DAYS[3], "acknowledged", "Closed.")]


def test_a_delivery_that_changes_only_a_joins_answer_fails_no_backdating(site):
    requests = (EVENTS % "").replace("sources.events", "sources.requests").replace("data/", "requests/")
    join = '[joins.training]\ndecisions = "requests"\nat = "available_at"\nwith = [{ source = "events", on = ["id"] }]'
    site.folder.with_events("a,1,2026-01-01T09:00Z,100", "a,3,2026-01-01T20:00Z,300", tables=requests + join)
    site.folder.write("requests/first.csv", "id,revision,available_at,amount\na,1,2026-01-01T12:00Z,0\n")
    site.folder.backfill(None, DAYS[0])
    site.folder.deliver("late.csv", "a,2,2026-01-01T10:00Z,200")
    assert site.run("publish", asset_selection=[key("history/events")]).success
    check = site.check("history/events", name="no_backdating")
    assert (check.passed, proposed(check, "")["select"]) == (False, ["training"])
    assert site.run("restate", proposed(check, "A revision was missing.")).success
    assert site.check("history/events", name="no_backdating").passed
    assert 200 in site.folder.api.show("training", DAYS[0]).to_pylist()[0].values()


def test_ingest_can_be_left_out_of_a_models_run(site):
    site.folder.backfill(DAYS[4], DAYS[4])
    site.folder.deliver("late.csv", BACKDATED)
    config = {"ops": {"shop__partitions": {"config": {"ingest": False}}}}
    assert site.run("publish", config, asset_selection=[key("totals")], partition_key=DAYS[4]).success
    assert site.colours("totals") == "....+"
