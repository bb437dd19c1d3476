"""A private name that moves in Dagster costs only the feature that needs it."""

import re
import sys
from importlib import import_module

import dagster as dg
import pyarrow as pa
import pytest
from dagster._core.definitions import data_version, source_asset
from dagster._core.storage import tags

from replay_pipeline import rerun_checks
from replay_pipeline.errors import ProjectError
from replay_pipeline.orchestration import dagster_tags, internals, ui
from replay_pipeline.orchestration.instance import open_instance
from replay_pipeline_tests.orchestration.helpers import DAYS, failure_of, values
from replay_pipeline_tests.support import REPOSITORY, statuses


@pytest.fixture
def hide(monkeypatch):
    """Takes a name out of Dagster's module while a feature's module is imported again."""

    def hide(feature, module, name):
        monkeypatch.delitem(sys.modules, f"{internals.__name__}.{feature}", raising=False)
        monkeypatch.delattr(import_module(module), name)

    return hide


def test_private_names_are_imported_only_for_the_feature_that_needs_them():
    """At the top of a module they would be imported with every other feature."""
    package = REPOSITORY / "replay_pipeline"
    sources = {file.relative_to(package).as_posix(): file.read_text() for file in package.rglob("*.py")}
    private = {name for name, text in sources.items() if re.search(r"(from|import) dagster(_shared|\._)", text)}
    assert private == {f"orchestration/internals/{feature}.py" for feature in internals.Feature.__args__}
    eager = {
        name
        for name, text in sources.items()
        if re.search(r"(?m)^from replay_pipeline\S*\.(internals(\.| import event_tables)|event_log)", text)
    }
    assert eager == {f"orchestration/{name}.py" for name in ("event_log", "event_batches", "planned_events")}


def test_the_tags_are_dagsters():
    theirs = {name.removesuffix("_PREFIX"): each for name, each in (vars(tags) | vars(data_version)).items()}
    theirs["ALREADY_REPORTED_TAG"] = source_asset.SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION
    renamed = {"PARTITION": "PARTITION_NAME"} | {
        name: f"ASSET_PARTITION_{name}" for name in ("RANGE_START", "RANGE_END")
    }
    ours = {name: value for name, value in vars(dagster_tags).items() if name.isupper()}
    assert ours
    assert ours == {name: theirs[f"{renamed.get(name, name)}_TAG"] for name in ours}


@pytest.mark.slow
def test_without_the_faster_event_log_a_backfill_is_still_a_dagster_run(site, hide):
    hide("event_log", "dagster._core.storage.event_log", "SqliteEventLogStorage")
    with open_instance(site.folder.root / ".dagster") as instance:
        assert type(instance.event_log_storage).__name__ == "SqliteEventLogStorage"
    assert statuses(site.backfill(None, DAYS[0])) == ["published"] * 2
    assert site.colours("totals") == "+...."


@pytest.mark.slow
@pytest.mark.parametrize(
    "private",
    [
        ("check_records", "dagster._core.event_api", "PartitionKeyFilter"),
        ("instance_config", "dagster._core.instance.config", "dagster_instance_config"),
    ],
    ids=lambda private: private[0],
)
def test_without_what_a_run_needs_a_backfill_warns_and_publishes_directly(site, hide, private):
    hide(*private)
    if private[0] == "check_records":
        assert "--direct" in failure_of(site.run("verify"))
    else:
        with pytest.raises(ProjectError, match="--direct"):
            ui.serve(site.folder.api.config, 0)
    api, warnings = site.folder.api, []
    api.context.warn = warnings.append
    assert statuses(api.launch(None, DAYS[0])[1]) == ["published"] * 2
    assert [private[2] in each and "without Dagster" in each for each in warnings] == [True]
    assert (site.totals(), site.materialized("totals")) == ({DAYS[0]: 10}, [])


def test_without_the_client_the_code_server_is_ready_once_it_has_its_socket(hide, tmp_path):
    hide("code_server", "dagster._grpc.client", "DagsterGrpcClient")
    assert not ui._is_ready(str(tmp_path / "code"))
    (tmp_path / "code").touch()
    assert ui._is_ready(str(tmp_path / "code"))


@pytest.mark.slow
def test_without_access_to_io_managers_rerun_checks_asks_for_read(hide, tmp_path):
    hide("io_manager", "dagster._core.execution.plan.utils", "build_resources_for_manager")
    rows = pa.table({"a": [1]})
    asset = dg.asset(name="plain")(lambda: rows)

    def checked(**options):
        result = dg.materialize_to_memory([asset, *rerun_checks(asset, tmp_path / "store", **options)])
        return values(*result.get_asset_check_evaluations())

    assert "`read`" in checked()["error"]
    assert checked(read=lambda context: rows)["status"] == "published"
