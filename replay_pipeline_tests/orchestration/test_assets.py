import shutil
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from replay_pipeline.errors import StoreError
from replay_pipeline_tests.orchestration.helpers import (
    BALANCE,
    BALANCE_COLUMNS,
    DAYS,
    ROWS,
    failure_of,
    key,
    records,
    span,
    values,
)
from replay_pipeline_tests.support import EVENTS, PUBLIC_DATA, needs_public_data, statuses

pytestmark = pytest.mark.slow


def test_each_partition_has_its_own_metadata_and_check(green):
    assert (green.colours("events"), green.colours("totals")) == ("+++++", "+++++")
    store = green.folder.api.store()
    for each in green.materializations("totals"):
        told = values(each)
        assert told["digest"] == store.ledger(each.partition).latest()["totals"].digest
        assert (told["cutoff"], told["dagster/partition_row_count"]) == (f"{each.partition}T23:59:59.999999Z", 1)
    *earlier, newest = green.materializations("totals")
    assert (values(newest)["store_id"], records(newest.metadata["preview"])) == (store.id, [{"n": 3, "total": 70}])
    assert not any({"preview", "dagster/column_schema"} & each.metadata.keys() for each in earlier)


def test_a_backdated_row_turns_its_partitions_red_and_says_why(red):
    assert (red.colours("events"), red.colours("totals")) == ("+++xx", "+++xx")
    check = red.check("totals", DAYS[3])
    told = values(check)
    assert (check.severity, check.blocking) == (dg.AssetCheckSeverity.ERROR, False)
    assert told["causes"] == "backdated_input"
    assert told["published_digest"] != told["rerun_digest"]
    assert "data/late.csv" in told["explanation"]
    assert "shop_restate" in told["next_step"]
    assert {row["total"] for row in records(check.metadata["differing_rows"])} == {70, 1070}
    steps = [(row["step"], row["sum of total"]) for row in records(check.metadata["largest_steps"])]
    assert steps == [("version 1", "70"), ("events: data/late.csv", "+1,000"), ("rerun", "1,070")]
    assert values(red.materializations("totals")[-2])["digest"] == told["published_digest"]
    warning = red.check("history/events", name="no_backdating")
    assert (warning.passed, warning.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert values(warning)["partitions"] == "2026-01-04, 2026-01-05"


def test_a_run_uses_todays_files_and_shows_the_edit(site):
    site.folder.backfill(None, DAYS[0])
    definitions = site.definitions
    site.folder.write("models/totals.sql", "SELECT count(*) AS n, 2 * sum(amount) AS total FROM events")
    assert site.run("publish", definitions=definitions, partition_key=DAYS[0]).success
    lines = [row["explanation"] for row in records(site.check("totals", DAYS[0]).metadata["explanation"])]
    assert "+SELECT count(*) AS n, 2 * sum(amount) AS total FROM events" in lines


def test_odd_values_and_empty_partitions_can_be_shown(site):
    odd = "'infinity'::TIMESTAMPTZ AS never, 'nan'::DOUBLE AS nan, 9007199254740993 AS big, {'a': [1]} AS nested"
    site.folder.write("models/totals.sql", f"SELECT {odd} FROM events WHERE id = 'b'")
    assert statuses(site.backfill(None, DAYS[1]), "totals") == ["published"] * 2
    empty, filled = site.materializations("totals")
    assert (values(empty)["dagster/partition_row_count"], "preview" in empty.metadata) == (0, False)
    assert records(filled.metadata["preview"]) == [
        {"never": "(out of range)", "nan": "nan", "big": "9007199254740993", "nested": "{'a': [1]}"}
    ]


def test_python_models_and_joins_are_assets_like_any_other(site):
    requests = (EVENTS % "").replace("sources.events", "sources.requests")
    join = '[joins.training]\ndecisions = "requests"\nat = "available_at"\nwith = [{ source = "events", on = ["id"] }]'
    site.folder.with_events(tables=requests + join)
    site.folder.write(
        "models/scores.py", "import replay_pipeline\n@replay_pipeline.model\ndef scores(training): return training"
    )
    assert site.run("publish", tags=span(DAYS[0], DAYS[1])).success
    assert (site.colours("training"), site.colours("scores")) == ("++...", "++...")
    graph = site.definitions.resolve_asset_graph()
    assert graph.get(key("training")).parent_keys == {key("requests"), key("events")}
    assert graph.get(key("scores")).kinds == {"duckdb", "python"}


def test_one_bad_day(site):
    site.folder.write(
        "models/totals.sql",
        "SELECT CASE WHEN $partition_date = '2026-01-03' THEN error('bad day') ELSE count(*) END AS n FROM events",
    )
    site.folder.write("models/doubled.sql", "SELECT 2 * n AS n FROM totals")
    result = site.run("publish", tags=span(DAYS[0], DAYS[-1]))
    assert "2026-01-03: totals failed" in failure_of(result)
    assert "bad day" in failure_of(result)
    assert site.materialized("events") == DAYS
    for asset in ("totals", "doubled"):
        assert site.materialized(asset) == [*DAYS[:2], *DAYS[3:]]
        assert site.colours(asset) == "++.++"


def test_a_models_checks_are_reported_for_the_partitions_that_they_stop(site):
    site.folder.with_events(tables='[models.totals]\nkey = ["n"]\nchecks = { small = "FROM totals WHERE total > 50" }')
    site.backfill()
    assert site.materialized("totals") == DAYS[:3]
    assert [site.colours("totals", name) for name in ("key", "small", "reproducible")] == ["+++++", "+++xx", "+++.."]
    assert records(site.check("totals", DAYS[3], "small").metadata["sample"]) == [{"n": 3, "total": 70}]


def test_a_refused_file_fails_a_check_and_its_gap_needs_allowing(site):
    site.folder.deliver("bad.csv", "q,1,2026-01-04T10:00Z,1", "q,1,2026-01-04T10:00Z,2")
    result = site.run("publish", tags=span(DAYS[0], DAYS[-1]))
    assert result.is_node_success("shop__histories")
    check = site.check("history/events", name="no_refused_files")
    assert not check.passed
    assert "data/bad.csv" in values(check)["problems"]
    assert site.materialized("totals") == DAYS[:3]
    config = {"ops": {"shop__partitions": {"config": {"allow_gaps": True, "workers": 1}}}}
    assert site.run("publish", config, tags=span(DAYS[3], DAYS[4])).success
    assert site.materialized("totals") == DAYS
    assert not site.check("history/events", name="no_refused_files").passed


def test_a_carried_balance_publishes_and_reports_the_earlier_days(site):
    site.folder.with_events(tables=BALANCE_COLUMNS).write("models/balance.sql", BALANCE)
    site.backfill(DAYS[2], DAYS[3], "balance")
    assert [site.colours(asset) for asset in ("events", "totals", "balance")] == ["++++."] * 3
    assert site.materialized("balance") == DAYS[:4]
    assert site.folder.api.show("balance", DAYS[3]).to_pylist() == [{"balance": 10 + 30 + 30 + 70}]
    assert statuses(site.folder.backfill(), "balance") == ["match"] * 4 + ["published"]


@pytest.mark.parametrize("tags", [span(DAYS[0], DAYS[-1]), {}])
def test_checks_alone_ingest_and_publish_nothing(site, tags):
    site.backfill(None, DAYS[1])
    site.folder.deliver("more.csv", "d,1,2026-01-01T10:00Z,1")
    site.folder.write("models/totals.sql", "SELECT 0 AS n")
    checks = dg.define_asset_job("shop_checks", dg.AssetSelection.all_asset_checks())
    result = site.run(
        "checks", definitions=dg.Definitions.merge(site.definitions, dg.Definitions(jobs=[checks])), tags=tags
    )
    assert result.success
    assert result.get_asset_materialization_events() == []
    assert (site.colours("events"), site.colours("totals")) == ("++...", "xx...")
    assert site.folder.api.store().partitions() == DAYS[:2]


def test_a_partition_that_closed_before_its_window_ended_is_built(site):
    today = datetime.now(UTC).date()
    site.folder.with_events(start=str(today), end=str(today + timedelta(days=1)), cutoff_offset="-2d")
    assert statuses(site.backfill(), "totals") == ["published"] * 2
    assert site.materialized("totals") == [str(today), str(today + timedelta(days=1))]


def test_a_lost_or_replaced_store_does_not_pass_as_a_first_build(green):
    original = green.folder.api.store().id
    shutil.rmtree(green.folder.root / ".replay")
    for replaced in (False, True):
        if replaced:
            green.folder.api.ingest()
        with pytest.raises(StoreError, match=f"last materialized from the store {original}"):
            green.backfill(None, DAYS[0])
        assert "wipe" in failure_of(green.run("publish", asset_selection=[key("totals")], partition_key=DAYS[1]))
        assert green.folder.api.store().partitions() == []
        assert (green.folder.root / ".replay").exists() == replaced
    green.instance.wipe_assets(list(green.definitions.resolve_all_asset_keys()))
    assert statuses(green.backfill(None, DAYS[0])) == ["published"] * 2


def test_the_warehouse_is_read_only_and_is_closed_when_the_body_raises(site):
    site.folder.with_events(*ROWS, timezone="Asia/Tokyo")
    warehouse = site.definitions.resources["shop_warehouse"]
    with pytest.raises(dg.Failure, match="Materialize the project's models first"), warehouse.get_connection():
        pass
    site.folder.backfill(None, DAYS[0])
    with pytest.raises(Exception, match="read-only"), warehouse.get_connection() as held:
        held.execute("CREATE TABLE scribble (n INTEGER)")
    site.folder.backfill()
    with warehouse.get_connection() as connection:
        assert connection.sql("SELECT count(*), current_setting('TimeZone') FROM totals").fetchall() == [
            (5, "Asia/Tokyo")
        ]


@needs_public_data
def test_real_vintages_backfill_and_every_rerun_matches(site):
    shutil.rmtree(site.folder.root / "models")
    shutil.copytree(PUBLIC_DATA / "flusight" / "vintages", site.folder.root / "vintages")
    source = """
        [sources.admissions]
        path = "vintages/*.csv"
        kind = "dump"
        key = ["date", "location"]
        available = { filename = "%Y-%m-%d" }
        columns = { date = "date", location = "text", value = "integer", weekly_rate = "float" }
    """
    site.folder.configure(source, cadence="weekly", start="2023-09-17", end="2024-04-21")
    site.folder.write("models/weekly.sql", "SELECT date, avg(weekly_rate) AS rate FROM admissions GROUP BY date")
    first, second = site.folder.backfill(), site.backfill()
    assert (statuses(first), statuses(second)) == (["published"] * 64, ["match"] * 64)
    assert len({outcome.digest for outcome in first}) == 64
    assert site.colours("weekly", partitions=site.materialized("weekly")) == "+" * 32
