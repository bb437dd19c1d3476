import gc
import os
import signal
import socket
import uuid
from contextlib import closing

import pytest

from replay_pipeline.compute.sample import Sample
from replay_pipeline.models.python.hosting import first_worker
from replay_pipeline.runs.execution import first_probe
from replay_pipeline_tests.database_pool import DatabasePool
from replay_pipeline_tests.s3 import ENDPOINT, SERVER, Prefix, Proxy, environment, second_client
from replay_pipeline_tests.support import Folder, storing_changes

_WORKERS = {}


def pytest_configure():
    # A shell starts a background job with Ctrl-C ignored, and every process under test would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(200_000)  # as the command does


def pytest_collection_finish():
    """The modules and the tests stay to the end, so no later collection need search them."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that share a module's fixture on one worker. Start slow groups first, and end with quick tests."""
    for item in items:
        fixtures = item._fixtureinfo.name2fixturedefs.values() if hasattr(item, "_fixtureinfo") else ()
        if not item.get_closest_marker("xdist_group") and any(each[-1].scope == "module" for each in fixtures):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))
    slow_modules = {item.path for item in items if item.get_closest_marker("slow") and _grouped(item)}

    def turn(item):
        if item.path in slow_modules and _grouped(item):
            return 0
        return 1 if item.get_closest_marker("slow") and not _grouped(item) else 2

    items.sort(key=turn)


def _grouped(item):
    return item.get_closest_marker("xdist_group") is not None


@pytest.fixture(scope="session")
def _database_pool():
    with closing(DatabasePool()) as pool:
        yield pool


@pytest.fixture(autouse=True)
def _reuse_databases(request, _database_pool):
    with pytest.MonkeyPatch.context() as patch:
        if not (os.environ.get("REPLAY_TEST_NO_REUSE") or request.node.get_closest_marker("fresh_databases")):
            _database_pool.install(patch.setattr)
        yield


@pytest.fixture(autouse=True)
def _keep_probe_workers(monkeypatch):
    """Each takes half a second to start, and the product lets it go after a probe."""
    if not os.environ.get("REPLAY_TEST_NO_REUSE"):
        monkeypatch.setattr(first_probe, "first_worker", _kept_worker)


@pytest.fixture(autouse=True)
def _sound_shortcuts(request, monkeypatch):
    """A run that finds a shortcut wrong goes on plainly, and so would pass."""
    agrees, faults = Sample.agrees, []
    monkeypatch.setattr(Sample, "agrees", lambda *own: agrees(*own) or bool(faults.append(own[1:3])))
    yield
    assert not faults or request.node.get_closest_marker("breaks_a_shortcut")


def _kept_worker(conditions):
    worker = _WORKERS[conditions.hash_seed] = first_worker(conditions)
    return worker


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    return Folder(root)


@pytest.fixture
def change_files():
    with storing_changes():
        yield


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    for name in ("DAGSTER_HOME", "REPLAY_PROJECT", "REPLAY_MEMORY_LIMIT", "REPLAY_AUTHOR", "REPLAY_CACHE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session", autouse=True)
def dead_endpoint():
    """Unless a test asks for `s3`, its AWS_* variables lead to a port that is held here and takes no connection."""
    with socket.socket() as held, pytest.MonkeyPatch.context() as patch:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in environment(url).items():
            patch.setenv(name, value)
        for name in ("NO_PROXY", "no_proxy"):
            patch.setenv(name, ",".join(filter(None, (os.environ.get(name), "127.0.0.1"))))
        yield url


@pytest.fixture(scope="session")
def bucket(dead_endpoint):
    if not SERVER.port:
        pytest.skip("REPLAY_TEST_S3 names no server; use .ci/with-minio")
    assert SERVER.hostname == "127.0.0.1", "The tests use no server but one on loopback."
    name = f"replay-{uuid.uuid4().hex}"
    second_client().create_dir(name)
    return name


@pytest.fixture
def s3(bucket, monkeypatch):
    """An empty prefix at `s3.url`. This process and its children have `s3.env` in their environment."""
    for name, value in environment(ENDPOINT).items():
        monkeypatch.setenv(name, value)
    return Prefix(bucket, f"tests/{uuid.uuid4().hex}")


@pytest.fixture
def proxy(s3, monkeypatch):
    """All requests to `s3` go through this, and are retried with hardly a pause.

    Collecting an earlier test's store releases its lease. In the proxy's thread, that request would wait for itself.
    """
    monkeypatch.setattr("replay_pipeline.store.aws.FIRST_PAUSE", 0.001)
    with Proxy().running() as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        gc.disable()
        yield running
    gc.enable()
