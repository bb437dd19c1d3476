"""A partitioned `upstream`: what the schedule requests, and which exports a partition waits for."""

from datetime import UTC, datetime

import dagster as dg
import pytest

from replay_pipeline.orchestration import build_definitions, upstream
from replay_pipeline_tests.orchestration.helpers import DAYS, failure_of, key, span

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*varying BackfillPolicies", "ignore:Parameter `backfill_policy`"),
]
EXPORT = dg.AssetKey("export")


def with_export(site, given=lambda asset: asset, policy=None, broken=(), idle=()):
    (site.folder.root / "data" / "first.csv").unlink(missing_ok=True)
    days = dg.DailyPartitionsDefinition(DAYS[0], "2026-01-06")

    @dg.asset(partitions_def=days, backfill_policy=policy, output_required=False)
    def export(context: dg.AssetExecutionContext):
        for day in context.partition_keys if policy else [context.partition_key]:
            assert day not in broken
            if day in idle:
                return
            site.folder.deliver(f"{day}.csv", f"{day},1,{day}T10:00Z,10")
        yield dg.MaterializeResult()

    built = build_definitions(site.folder.root, {"events": given(export)})
    return dg.Definitions.merge(built, dg.Definitions(assets=[export]))


def tick(site, definitions, day):
    repository = definitions.get_repository_def()
    time = datetime(2026, 1, day, tzinfo=UTC)
    with dg.build_schedule_context(site.instance, time, repository_def=repository) as context:
        return repository.get_schedule_def("shop_schedule").evaluate_tick(context).run_requests


@pytest.mark.parametrize(
    ("given", "policy", "runs"),
    [
        (lambda asset: "export", None, 3),
        (lambda asset: asset, dg.BackfillPolicy.multi_run(2), 2),
        (lambda asset: asset.key, dg.BackfillPolicy.single_run(), 1),
    ],
)
def test_the_schedule_cuts_its_ranges_to_what_the_upstream_takes(site, given, policy, runs):
    definitions = with_export(site, given, policy)
    assert definitions.resolve_asset_graph().get(key("events")).parent_keys == {EXPORT}
    requests = tick(site, definitions, 4)
    assert [site.run("publish", definitions=definitions, tags=each.tags).success for each in requests] == [True] * runs
    assert list(site.totals().values()) == [10, 20, 30]


def test_a_source_waits_for_all_its_upstream_assets_and_always_ingests_their_files(site):
    rates = dg.asset(name="rates")(lambda: None)
    definitions = with_export(site, lambda asset: [asset, rates, dg.AssetSpec("vendor")])
    assert definitions.resolve_asset_graph().get(key("events")).parent_keys == {EXPORT, rates.key}
    config = {"ops": {"shop__partitions": {"config": {"ingest": False}}}}
    options = {"partition_key": DAYS[0], "asset_selection": [EXPORT, key("events"), key("totals")]}
    assert site.run("publish", config, definitions=definitions, **options).success
    assert site.totals() == {DAYS[0]: 10}


def test_a_day_with_a_run_under_way_is_not_requested_again(site):
    definitions = with_export(site)
    (request,) = tick(site, definitions, 2)
    site.instance.create_run_for_job(definitions.resolve_job_def("shop_publish"), tags=request.tags)
    assert [each.partition_key for each in tick(site, definitions, 3)] == [DAYS[1]]


def test_a_failed_export_holds_up_later_days_until_it_is_materialized(site):
    broken = with_export(site, broken=DAYS[:1])
    assert not site.run("publish", definitions=broken, partition_key=DAYS[0]).success
    failure = failure_of(site.run("publish", definitions=broken, partition_key=DAYS[1]))
    assert f"it needs export for {DAYS[0]} (not materialized)" in failure
    assert site.totals() == {}
    mended = with_export(site)
    assert site.run("publish", definitions=mended, partition_key=DAYS[0], asset_selection=[EXPORT]).success
    assert site.run("publish", definitions=mended, partition_key=DAYS[1]).success
    assert site.totals() == {DAYS[1]: 20}


def test_a_model_alone_is_published_only_as_far_as_the_exports_go(site):
    options = {"definitions": with_export(site), "asset_selection": [key("totals")], "tags": span(*DAYS[:2])}
    site.run("publish", definitions=options["definitions"], partition_key=DAYS[0], asset_selection=[EXPORT])
    assert "allow_gaps" in failure_of(site.run("publish", **options))
    assert site.totals() == {DAYS[0]: 10}
    site.folder.deliver("by-hand.csv", f"h,1,{DAYS[1]}T10:00Z,5")
    assert site.run("publish", {"ops": {"shop__partitions": {"config": {"allow_gaps": True}}}}, **options).success
    assert site.totals() == {DAYS[0]: 10, DAYS[1]: 15}


def test_days_that_were_published_or_had_nothing_to_export_hold_nothing_up(site):
    site.folder.backfill(DAYS[1], DAYS[1])
    definitions = with_export(site, idle=[DAYS[2]])
    assert all(site.run("publish", definitions=definitions, partition_key=day).success for day in DAYS[2:4])
    assert site.totals() == {DAYS[1]: 30, DAYS[3]: 80}


def test_an_export_that_stays_queued_is_not_awaited_for_ever(site, monkeypatch):
    monkeypatch.setitem(upstream.MAX_WAIT_SECONDS, "queued", 0)
    definitions = with_export(site)
    job = definitions.resolve_job_def("shop_publish")
    site.instance.create_run_for_job(job, tags={"dagster/partition": DAYS[0]})
    assert "(still queued)" in failure_of(site.run("publish", definitions=definitions, partition_key=DAYS[1]))
    assert site.totals() == {}
