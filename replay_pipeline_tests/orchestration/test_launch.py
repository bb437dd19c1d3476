import shutil
import signal
import socket
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from replay_pipeline.errors import StoreError, UsageError
from replay_pipeline.orchestration import ui
from replay_pipeline.orchestration.event_log import KeptOpenEventLog
from replay_pipeline.orchestration.instance import open_instance
from replay_pipeline_tests.orchestration.helpers import DAYS, ROWS, key
from replay_pipeline_tests.support import EVENTS, Folder

pytestmark = pytest.mark.slow


def days_from_now(number):
    return str(datetime.now(UTC).date() + timedelta(days=number))


def test_the_command_is_one_quiet_run_that_a_plain_instance_can_read(folder):
    done = folder.with_events(*ROWS).replay("backfill")
    assert "dagster" not in done.stderr.lower()
    assert "warning" not in done.stderr.lower()
    with dg.DagsterInstance.from_config(str(folder.root / ".dagster")) as instance:
        assert [run.status for run in instance.get_runs()] == [dg.DagsterRunStatus.SUCCESS]
        assert instance.get_materialized_partitions(key("totals")) == set(DAYS)
        assert not instance.telemetry_enabled
        assert not instance.nux_enabled


@pytest.mark.parametrize("first", [-3, 2], ids=["some closed", "none closed"])
def test_it_gives_what_the_direct_backfill_gives(site, tmp_path, first):
    site.folder.with_events(start=days_from_now(-3), end=None, settle="1d")
    twin = Folder(shutil.copytree(site.folder.root, tmp_path / "twin")).api
    api, tasks, where = site.folder.api, set(), (days_from_now(first), days_from_now(3), ["totals"])
    api.context.progress = lambda task, done, total: tasks.add(task)
    ingested, outcomes = api.launch(*where)

    def essence(outcomes):
        return [(each.asset, each.partition, each.status, each.digest, each.error) for each in outcomes]

    assert ingested == twin.ingest()
    assert essence(outcomes) == essence(twin.backfill(*where))
    assert site.materialized("totals") == [each.partition for each in outcomes if each.asset == "totals" and each.built]
    assert "ingest events" in tasks
    assert ("backfill" in tasks) == (first < 0)


def test_it_ingests_only_what_the_selection_reads(site):
    site.folder.with_events(tables=(EVENTS % "").replace("sources.events", "sources.other"))
    assert site.folder.api.launch(None, DAYS[0], ["totals"], ingest=False)[0] == []
    ingested, _ = site.folder.api.launch(None, DAYS[0], ["totals"])
    assert [each.source for each in ingested] == ["events"]


def test_a_users_own_home_keeps_its_storage(folder, tmp_path, monkeypatch):
    home = Folder(tmp_path / "home")
    home.write("dagster.yaml", f"telemetry: {{enabled: false}}\nstorage: {{sqlite: {{base_dir: {tmp_path / 'runs'}}}}}")
    monkeypatch.setenv("DAGSTER_HOME", str(home.root))
    folder.with_events(*ROWS).api.launch(None, DAYS[0])
    assert not (folder.root / ".dagster").exists()
    with open_instance(home.root) as instance:
        assert not isinstance(instance.event_log_storage, KeptOpenEventLog)
        assert instance.get_materialized_partitions(key("totals")) == {DAYS[0]}


def test_a_home_without_settings_is_used_quietly(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    with open_instance(tmp_path) as instance:
        assert not instance.telemetry_enabled
    assert "dagster.yaml" not in caplog.text
    assert not (tmp_path / "dagster.yaml").exists()


@pytest.mark.parametrize("settings", [None, "storage: [", "storag: {}"])
def test_an_unusable_home_is_told(folder, tmp_path, monkeypatch, settings):
    if settings:
        Folder(tmp_path / "home").write("dagster.yaml", settings)
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "home"))
    with pytest.raises(StoreError, match="home"):
        folder.with_events(*ROWS).api.launch()


def test_an_interrupt_comes_out_as_one_and_ends_the_run(site):
    api = site.folder.api
    api.context.progress = lambda task, done, total: task == "backfill" and signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        api.launch()
    assert [run.is_finished for run in site.instance.get_runs()] == [True]


def test_a_port_in_use_is_told(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config, port = folder.with_events().api.config, taken.getsockname()[1]
        with pytest.raises(UsageError, match="--port"):
            ui.serve(config, port)
