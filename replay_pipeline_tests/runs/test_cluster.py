"""Backfills and reruns on a real Dask scheduler, with workers in processes and folders of their own."""

import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import dagster as dg
import pytest

from replay_pipeline import build_definitions
from replay_pipeline.errors import StoreError, UsageError
from replay_pipeline.options import RunOptions
from replay_pipeline.runs.backfill import backfill
from replay_pipeline.runs.execution.cluster_task import WorkerPayload
from replay_pipeline_tests.calendars.helpers import with_close
from replay_pipeline_tests.examples import Shell
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, LATE, causes, edit, from_warehouse, shown, with_balance
from replay_pipeline_tests.s3 import ENDPOINT, SERVER, environment
from replay_pipeline_tests.support import REPLAY, REPOSITORY, Folder, statuses, tuples

pytestmark = pytest.mark.slow
DASK = str(Path(sys.executable).with_name("dask"))
# While the file GATE exists, a worker that comes to the 13th day writes its name beside it, and waits.
MODEL = """
    import os, pathlib, time
    import replay_pipeline
    from helpers.rates import RATE

    @replay_pipeline.model
    def scaled(run, totals):
        gate = pathlib.Path(%r)
        if run.partition_date.day == 13 and gate.exists():
            gate.with_suffix(".name").write_text(os.environ["WORKER"])
            while gate.exists():
                time.sleep(0.01)
        return totals.assign(scaled=totals["total"].astype(float) * RATE)
"""


class Cluster:
    def __init__(self, stack, folder):
        from distributed import Client

        self._stack, self._folder, self.workers = stack, folder, {}
        file = str(folder / "scheduler.json")
        loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        self._options = (*loopback, "--scheduler-file", file)
        self.scheduler = self._start("scheduler", "--port", "0")
        self._client = Client(scheduler_file=file, set_as_default=False)
        stack.callback(self._client.close)
        self.address = self._client.scheduler.address

    def add(self, *names, **variables):
        for name in names:
            options = "--no-nanny", "--nthreads", "1", "--name", name
            self.workers[name] = self._start("worker", *options, WORKER=name, **variables)
        self._await()

    def kill(self, name):
        self.workers.pop(name).kill()
        self._await()

    def tasks(self):
        found = self._client.run(lambda dask_worker: [each.state for each in dask_worker.state.tasks.values()])
        return [state for states in found.values() for state in states]

    def _await(self):
        until(lambda: {each["name"] for each in self._client.scheduler_info()["workers"].values()} == set(self.workers))

    def _start(self, *arguments, **variables):
        env = os.environ | (environment(ENDPOINT) if SERVER.port else {}) | {"USER": "worker"} | variables
        command = [DASK, *arguments, *self._options]
        process = subprocess.Popen(command, cwd=self._folder, env=env, stderr=subprocess.DEVNULL)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@contextmanager
def impatient():
    import dask.config
    import distributed  # noqa: F401 (its defaults must be there before, or they would be undone too)

    gc.collect()  # a client that failed earlier would deadlock the next one, if it were collected as that starts
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        yield


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(stack, tmp_path_factory.mktemp("cluster"))


@pytest.fixture
def cluster(running):
    running.add(*{"one", "two"} - set(running.workers))
    return running


def digests(folder):
    assert folder.api.fsck().damage == []
    return tuples(folder.api.status(), "asset", "partition", "version", "digest")


def test_calendars_on_a_cluster_give_the_local_digests(folder, cluster, tmp_path):
    local = with_close(Folder(tmp_path / "local"))
    local.backfill(calendar="close")
    assert set(statuses(with_close(folder).backfill(calendar="close", scheduler=cluster.address))) == {"published"}
    assert digests(folder) == digests(local)


def test_a_worker_is_killed_part_way_on_s3(folder, s3, cluster, tmp_path):
    gate, local = tmp_path / "gate", Folder(tmp_path / "local")
    rows = [f"e{n},1,2026-01-{1 + n % 24:02},{n}" for n in range(1200)]
    for each in (local, folder.on(s3)):
        each.with_events(*rows, end="2026-01-24")
        each.write("models/staged.sql", "SELECT id, amount / 3 AS third, available_at FROM events")
        each.write("models/thirds.sql", "SELECT sum(third) AS third FROM staged WHERE available_at >= $window_start")
        each.write("models/scaled.py", MODEL % str(gate))
        each.write("helpers/rates.py", "RATE = 0.1")
    local.backfill()
    gate.touch()
    with ThreadPoolExecutor(1) as pool:
        command = ("backfill", "--direct", "--scheduler", cluster.address)
        run = pool.submit(folder.json, *command, env={"REPLAY_AUTHOR": "client"})
        try:
            marker = gate.with_suffix(".name")
            name = until(lambda: run.done() or (marker.exists() and marker.read_text()))
            until(lambda: run.done() or folder.api.store().partitions())
            assert not run.done(), run.result()
            cluster.kill(name)
        finally:
            gate.unlink()
    assert len(run.result()) == 5 * 24
    assert {row["status"] for row in run.result()} <= {"published", "match"}
    assert digests(folder) == digests(local)
    store = folder.api.store()
    published = [each for key in store.partitions() for each in store.ledger(key).entries if each.versions]
    assert [each.author for each in published] == ["client"] * 24
    assert from_warehouse(folder, "SELECT count(*), max(_version) FROM scaled") == [(24, 1)]
    assert from_warehouse(folder, "SELECT count(*) FROM staged") == [(sum(range(50, 1201, 50)),)]


@pytest.mark.skipif("REPLAY_TEST_POSTGRES" not in os.environ, reason="REPLAY_TEST_POSTGRES names no server")
def test_the_deployment_page(s3, cluster, tmp_path, monkeypatch):
    from adbc_driver_postgresql.dbapi import connect

    server, name = os.environ["REPLAY_TEST_POSTGRES"], f"dagster_{uuid.uuid4().hex}"
    url = urlsplit(server)._replace(path=name).geturl()
    with connect(server, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute(f"CREATE DATABASE {name}")
    for variable, value in {"LAKE": s3.url, "SCHEDULER": cluster.address, "DAGSTER_POSTGRES_URL": url}.items():
        monkeypatch.setenv(variable, value)
    s3.write("drops/orders.csv", b"id,amount,available_at\nA,20,2025-03-01T12:00Z\nB,5,2025-03-04T12:00Z\n")
    shell = Shell(tmp_path)
    shell.follow((REPOSITORY / "docs" / "deployment.md").read_text())
    assert from_warehouse(shell, "SELECT total FROM totals ORDER BY _partition") == [(20,)] * 3 + [(25,)] * 5
    with connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT execution_status FROM asset_check_executions WHERE check_name = 'reproducible'")
        assert cursor.fetchall() == [("SUCCEEDED",)] * (16 + 1)
        cursor.execute("SELECT string_agg(event, '') FROM event_logs")
        assert SERVER.password not in cursor.fetchone()[0]


def test_reruns_on_the_cluster_recompute_and_explain(folder, cluster):
    folder.with_events(*DAILY).write("models/risky.sql", "SELECT if(n = 2, error('two'), n) AS n FROM totals")
    outcomes = folder.backfill(scheduler=cluster.address)
    assert statuses(outcomes, "risky") == ["published", "failed", "published", "published", "published"]
    for _ in range(2):
        assert statuses(folder.api.verify(select="totals", scheduler=cluster.address), "totals") == ["match"] * 5
    assert len(folder.api.store().ledger(DAYS[0]).entries) == 3
    folder.deliver("late.csv", LATE)
    folder.api.ingest()
    outcomes = folder.api.verify(scheduler=cluster.address)
    assert causes(outcomes, "totals") == [[], [], *[["backdated_input"]] * 3]
    assert set(statuses(folder.api.verify(pinned=True, scheduler=cluster.address))) == {"match"}


def test_a_carried_balance_is_built_in_order_and_a_refused_file_still_leaves_its_gap(folder, cluster, monkeypatch):
    monkeypatch.setenv("HOME", str(folder.root))
    edit(with_balance(folder, *DAILY), "replay.toml", "data/*.csv", "~/data/*.csv")
    folder.deliver("bad.csv", "x,1,2026-01-04T10:00,many")
    outcomes = folder.backfill(scheduler=cluster.address)
    assert statuses(outcomes, "balance") == ["published"] * 3 + ["skipped"] * 2
    assert shown(folder, "balance", "balance", DAYS[:3]) == [1, 3, 7]


def test_dagster_runs_take_the_scheduler_from_run_config_or_from_the_definitions(folder, cluster):
    folder.with_events(*DAILY).write(
        "models/place.py",
        """
        import os, pandas, replay_pipeline

        @replay_pipeline.model
        def place(totals):
            return pandas.DataFrame({"process": [os.environ["WORKER"]]})
        """,
    )
    folder.api.ingest()
    configured = {"ops": {"shop__partitions": {"config": {"scheduler": cluster.address}}}}
    for day, default, run_config in ((DAYS[0], None, configured), (DAYS[1], cluster.address, None)):
        job = build_definitions(folder.root, scheduler=default).resolve_job_def("shop_publish")
        result = job.execute_in_process(run_config, dg.DagsterInstance.ephemeral(), partition_key=day)
        assert "reproducible" in {each.check_name for each in result.get_asset_check_evaluations() if each.passed}
    assert set(shown(folder, "place", "process", DAYS[:2])) <= set(cluster.workers)


def test_a_worker_with_another_library_is_refused_by_name(folder, cluster, tmp_path):
    Folder(tmp_path).write("other/duckdb-1.4.0.dist-info/METADATA", "Name: duckdb\nVersion: 1.4.0\n")
    cluster.add("stale", PYTHONPATH=str(tmp_path / "other"))
    try:
        with pytest.raises(
            StoreError, match=r"^The worker stale has duckdb 1\.4\.0, where this machine has 2[^\n]*\nIn"
        ):
            folder.with_events(*DAILY).backfill(scheduler=cluster.address)
    finally:
        cluster.kill("stale")
    assert folder.api.store().partitions() == []


def test_a_store_that_the_workers_cannot_see_is_refused(folder, cluster):
    api = folder.with_events(*DAILY).api
    with api.sharing_store():  # the client has the store open, and the workers find none at its path
        api.ingest()
        (folder.root / ".replay").rename(folder.root / "moved")
        with pytest.raises(StoreError, match="does not find this project's store"):
            api.backfill(scheduler=cluster.address)
    assert not (folder.root / ".replay").exists()


def test_a_cluster_without_workers_is_not_waited_for(folder, running):
    for name in list(running.workers):
        running.kill(name)
    with impatient(), pytest.raises(StoreError, match="has no workers"):
        folder.with_events(*DAILY).backfill(scheduler=running.address)


def gated(folder):
    """One partition, whose model waits while the file that is returned exists."""
    folder.with_events(*DAILY, start="2026-01-13", end="2026-01-13")
    folder.write("models/scaled.py", MODEL % str(folder.root / "gate"))
    folder.write("helpers/rates.py", "RATE = 0.1")
    return folder.write("gate", "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_publish_nothing_once_the_command_has_ended(folder, cluster, number):
    gate = gated(folder)
    with subprocess.Popen([REPLAY, "backfill", "--direct", "--scheduler", cluster.address], cwd=folder.root) as process:
        until(lambda: process.poll() is not None or gate.with_suffix(".name").exists())
        process.send_signal(number)
    try:
        until(lambda: "cancelled" in cluster.tasks())
    finally:
        gate.unlink()
    until(lambda: not cluster.tasks())
    assert folder.api.store().partitions() == []


def test_a_lost_scheduler_ends_the_command(folder, tmp_path):
    gate = gated(folder)
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        cluster = Cluster(stack, tmp_path)
        cluster.add("one")
        command = ("backfill", "--direct", "--scheduler", cluster.address)
        run = pool.submit(folder.replay, *command, status=3, env={"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s"})
        until(lambda: run.done() or gate.with_suffix(".name").exists())
        cluster.scheduler.kill()
        assert "was lost" in run.result().stderr


def test_bad_addresses(folder):
    folder.with_events(*DAILY).api.ingest()
    for address in (" ", "carrier-pigeon://127.0.0.1:1", "tcp://127.0.0.1:port"):
        with impatient(), pytest.raises(UsageError, match="tcp://HOST:PORT"):
            folder.api.backfill(scheduler=address)
    assert "is empty" in folder.replay("backfill", "--scheduler", "", status=2).stderr
    with socket.socket() as held, impatient():
        held.bind(("127.0.0.1", 0))
        with pytest.raises(StoreError, match="No Dask scheduler answers"):
            folder.api.backfill(scheduler=f"tcp://127.0.0.1:{held.getsockname()[1]}")


def test_a_database_url_is_not_sent_to_workers(folder):
    folder.with_events(*DAILY)
    edit(
        folder, "replay.toml", 'path = "data/*.csv"', 'url = "postgresql://me:hunter2@127.0.0.1/db"\nquery = "TABLE t"'
    )
    assert b"hunter2" not in pickle.dumps(WorkerPayload.of(backfill, folder.workspace, ["totals"], RunOptions()))
