"""Each calendar has its own assets, job and schedule."""

from datetime import UTC, datetime

import dagster as dg
import pytest

from replay_pipeline import build_definitions
from replay_pipeline.orchestration.partitions import partitions_definition
from replay_pipeline_tests.calendars.helpers import CLOSES, DAYS, LATE, SETTLED, closes, with_close
from replay_pipeline_tests.orchestration.helpers import key, proposed, span, values

pytestmark = pytest.mark.slow


def requested(site, name, at):
    repository = site.definitions.get_repository_def()
    with dg.build_schedule_context(site.instance, at, repository_def=repository) as context:
        return repository.get_schedule_def(name).evaluate_tick(context).run_requests


def test_a_close_is_scheduled_shown_and_repaired(site, tick):
    with_close(site.folder, SETTLED + '[exports.out]\nselect = "rollup"\nto = "out"')
    graph = site.definitions.resolve_asset_graph()
    assert graph.get(key("close/rollup")).parent_keys == {key("daily")}
    assert graph.get(key("settled/events")).parent_keys == {key("history/events")}
    (request,) = requested(site, "shop_close_schedule", datetime(2026, 1, 5, tzinfo=UTC))
    assert site.run("close_publish", tags=request.tags).success
    assert (site.materialized("close/rollup"), site.materialized("daily"), tick()) == ([DAYS[0]], DAYS[:3], 0)
    assert requested(site, "shop_close_schedule", datetime(2026, 1, 5, tzinfo=UTC)) == []
    site.backfill()
    assert (site.materialized("settled/daily"), tick()) == (DAYS, 0)

    site.folder.deliver("late.csv", LATE)
    site.backfill()
    assert "It carries into close.rollup" in values(check := site.check("daily", DAYS[1]))["next_step"]
    assert site.run("restate", proposed(check, "Late.")).success
    assert site.run("restate", proposed(site.check("settled/daily", DAYS[1]), "Late.")).success
    assert (closes(site.folder), site.page("close/rollup", DAYS[0])["version"]) == ([(107, 2), (56, 1)], 2)
    assert set(site.folder.api.status(select=["daily", "rollup"])["status"].to_pylist()) == {"published"}
    site.instance.wipe_assets([key("close/rollup")])
    assert (tick(), site.materialized("close/rollup")) == (1, [DAYS[0], DAYS[3]])


def test_a_backfill_of_a_close_alone_ingests_first(site):
    with_close(site.folder).api.ingest()
    site.folder.deliver("late.csv", LATE)
    assert "backdated" not in site.folder.replay("backfill", "--calendar", "close").stderr
    assert closes(site.folder) == [(107, 1), (56, 1)]


def test_a_close_waits_for_the_upstream_days_that_it_needs(site):
    @dg.asset(partitions_def=dg.DailyPartitionsDefinition(DAYS[0], "2026-01-07"))
    def written():
        pass

    definitions = build_definitions(with_close(site.folder, SETTLED).root, {"events": written})
    for day in DAYS[:3]:
        dg.materialize([written], partition_key=day, instance=site.instance)
    assert not site.run("close_publish", definitions=definitions, tags=span(DAYS[0], DAYS[3])).success
    assert site.folder.api.store().partitions("close") == CLOSES[:1]


@pytest.mark.parametrize("end", ["2026-01-23", None])
def test_dagster_has_a_partition_for_each_business_day(folder, end):
    settings = {"cadence": "business_daily", "holidays": "US", "timezone": "America/New_York", "end": end}
    calendar = folder.with_events(**settings).api.config.calendar
    at = datetime(2026, 12, 30, 12, tzinfo=UTC)
    ours = [each.key for each in calendar.between(None, None, at)]
    assert (ours[:2], "2026-01-19" in ours) == (["2026-01-02", "2026-01-05"], False)
    assert partitions_definition(calendar).get_partition_keys(at) == ours
