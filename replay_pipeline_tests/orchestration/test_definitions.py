import warnings
from pathlib import Path

import dagster as dg
import pytest

import replay_pipeline
from replay_pipeline.demo.folder import write_example
from replay_pipeline.errors import UsageError
from replay_pipeline.orchestration.code_location import load_definitions
from replay_pipeline_tests.orchestration.helpers import BALANCE, BALANCE_COLUMNS, DAYS, ROWS, key, span
from replay_pipeline_tests.support import Folder

pytestmark = pytest.mark.slow


def outline(definitions):
    repository = definitions.get_repository_def()
    graph = repository.asset_graph
    for asset in sorted(graph.get_all_asset_keys()):
        node = graph.get(asset)
        yield f"asset {asset.to_user_string()}" + (" by partition" if node.is_partitioned else "")
        yield from (f"  reads {parent.to_user_string()}" for parent in sorted(node.parent_keys))
        yield from (f"  check {name}" for name in sorted(check.name for check in node.check_keys))
    for job in sorted(repository.get_all_jobs(), key=lambda job: job.name):
        options = sorted(job.config_mapping.config_schema.config_type.fields) if job.config_mapping else []
        yield f"job {job.name} {job.executor_def.name} {' '.join(options)}".strip()
    for each in sorted(repository.schedule_defs, key=lambda each: each.name):
        yield f"schedule {each.name} '{each.cron_schedule}' {each.job_name} {each.default_status.value}"
    yield from (f"sensor {each.name} {each.default_status.value}" for each in repository.sensor_defs)
    yield from (f"resource {name}" for name in definitions.resources)


def test_the_example_is_as_recorded_and_loads_without_warnings(tmp_path):
    write_example(tmp_path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        definitions = load_definitions(tmp_path)
        dg.Definitions.validate_loadable(definitions)
    assert [str(each.message) for each in caught if "dagster" in each.category.__module__] == []
    assert list(outline(definitions)) == Path(__file__).with_name("example_definitions.txt").read_text().splitlines()


def test_two_projects_merge_with_a_users_own(folder, tmp_path):
    other = Folder(tmp_path / "other").with_events(*ROWS, name="bank", cadence="hourly")

    @dg.asset(deps=[key("totals"), key("totals", "bank")])
    def summary(): ...

    merged = dg.Definitions.merge(
        replay_pipeline.build_definitions(replay_pipeline.Project.load(folder.with_events().root)),
        replay_pipeline.build_definitions(other.api),
        dg.Definitions(assets=[summary], executor=dg.multiprocess_executor),
    )
    dg.Definitions.validate_loadable(merged)
    assert set(merged.resources) == {"shop_warehouse", "bank_warehouse"}
    assert merged.resolve_job_def("bank_publish").executor_def.name == "in_process"
    assert merged.resolve_asset_graph().get(summary.key).parent_keys == {key("totals"), key("totals", "bank")}


def test_upstream_assets_run_before_the_ingest(site):
    @dg.asset
    def export():
        site.folder.deliver("exported.csv", "x,1,2026-01-01T11:00Z,5")

    definitions = dg.Definitions.merge(
        replay_pipeline.build_definitions(site.folder.root, {"events": [export]}), dg.Definitions(assets=[export])
    )
    assert site.run("publish", definitions=definitions, tags=span(DAYS[0], DAYS[0])).success
    assert site.folder.api.show("totals", DAYS[0]).to_pylist() == [{"n": 2, "total": 15}]


def test_upstream_of_an_unknown_source_is_refused(folder):
    with pytest.raises(UsageError, match="Did you mean 'events'"):
        replay_pipeline.build_definitions(folder.with_events().root, {"event": ["export"]})


@pytest.mark.filterwarnings("ignore:Asset job shop_publish materializes assets with varying BackfillPolicies")
def test_a_partitioned_upstream_needs_the_same_end(folder):
    def definitions(end):
        export = dg.asset(name="export", partitions_def=dg.DailyPartitionsDefinition("2026-01-01", end))(lambda: None)
        return replay_pipeline.build_definitions(folder.with_events().root, {"events": export})

    dg.Definitions.validate_loadable(definitions("2026-01-06"))
    with pytest.raises(UsageError, match=r"export has other partitions .* end=2026-01-06"):
        definitions(None)


def test_lineage_shows_earlier_partitions_and_has_no_circle(folder):
    folder.with_events(tables=BALANCE_COLUMNS + '[models.opening.columns]\nn = "integer"')
    folder.write("models/balance.sql", BALANCE)
    folder.write("models/report.sql", "FROM balance")
    folder.write("models/trend.sql", "SELECT sum(total) AS total FROM past.totals")
    folder.write("models/opening.sql", "SELECT count(*) AS n FROM previous.closing")
    folder.write("models/closing.sql", "FROM opening")
    folder.write("replay.toml", (folder.root / "replay.toml").read_text() + '\n[models.closing.columns]\nn = "integer"')
    definitions = replay_pipeline.build_definitions(folder.root)
    dg.Definitions.validate_loadable(definitions)
    graph = definitions.resolve_asset_graph()

    def reads(name):
        mappings = {
            each.path[-1]: graph.get_partition_mapping(key(name), each) for each in graph.get(key(name)).parent_keys
        }
        return {parent: getattr(mapping, "end_offset", 0) for parent, mapping in mappings.items()}

    assert reads("balance") == {"totals": 0, "balance": -1}
    assert reads("report") == {"balance": 0}
    assert reads("trend") == {"totals": -1}
    assert reads("opening") == {"opening": -1}


def test_users_text_is_not_markup(folder):
    folder.with_events(source='description = "![x](y.png) <b>"')
    folder.write("models/totals.sql", "SELECT '```' AS fence FROM events")
    graph = replay_pipeline.build_definitions(folder.root).resolve_asset_graph()
    assert graph.get(key("events")).description.endswith(r"\!\[x\](y.png) \<b\>")
    assert graph.get(key("totals")).description.endswith("````sql\nSELECT '```' AS fence FROM events\n````")


def test_the_code_location_writes_the_example_or_loads_the_named_project(folder, tmp_path, monkeypatch):
    from replay_pipeline.definitions import defs

    monkeypatch.chdir(tmp_path)
    assert key("revenue_report") in defs().resolve_all_asset_keys()
    assert (tmp_path / "replay-demo" / "replay.toml").exists()
    monkeypatch.setenv("REPLAY_PROJECT", str(folder.with_events().root))
    assert set(defs().resolve_all_asset_keys()) == {key("history/events"), key("events"), key("totals")}
