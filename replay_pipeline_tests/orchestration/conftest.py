import shutil
from contextlib import contextmanager

import dagster as dg
import pytest
from alembic.script import ScriptDirectory

from replay_pipeline.orchestration.instance import open_instance, prepare_home
from replay_pipeline_tests.orchestration.helpers import BACKDATED, ROWS, Site
from replay_pipeline_tests.support import Folder


@pytest.fixture(scope="package", autouse=True)
def _read_migrations_once():
    """Dagster reads its 90 migration scripts again whenever it opens a database, which is several times a run."""
    read, known = ScriptDirectory.from_config, {}

    def from_config(config):
        place = config.config_file_name, config.get_main_option("script_location")
        return known.get(place) or known.setdefault(place, read(config))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ScriptDirectory, "from_config", staticmethod(from_config))
        yield


@contextmanager
def _copy(template, root):
    shutil.copytree(template, root, dirs_exist_ok=True)
    with open_instance(root / ".dagster") as instance:
        yield Site(Folder(root), instance)


@pytest.fixture(scope="session")
def _new(tmp_path_factory):
    root = Folder(tmp_path_factory.mktemp("template")).with_events(*ROWS).root
    prepare_home(root / ".dagster")
    return root


@pytest.fixture(scope="session")
def _green(_new, tmp_path_factory):
    with _copy(_new, tmp_path_factory.mktemp("template")) as site:
        site.backfill()
    return site.folder.root


@pytest.fixture(scope="session")
def _red(_green, tmp_path_factory):
    with _copy(_green, tmp_path_factory.mktemp("template")) as site:
        site.folder.deliver("late.csv", BACKDATED)
        site.backfill()
    return site.folder.root


@pytest.fixture
def site(request, folder):
    """Five days of events, none of them ingested. A test that also asks for `green` or `red` starts from there."""
    template = next((name for name in ("red", "green") if name in request.fixturenames), "new")
    with _copy(request.getfixturevalue(f"_{template}"), folder.root) as site:
        yield site


@pytest.fixture
def green(site):
    """Published by a Dagster run."""
    return site


@pytest.fixture
def red(site):
    """Published, and then rerun after a backdated row that changes the last two days."""
    return site


@pytest.fixture
def tick(site):
    return sensor_of(site)


def sensor_of(site):
    """Evaluates the sensor with the cursor that it left, runs what it requests, and counts those runs."""
    cursor = None

    def evaluate():
        nonlocal cursor
        with dg.build_sensor_context(site.instance, cursor) as context:
            result = site.definitions.resolve_sensor_def("shop_sensor").evaluate_tick(context)
        cursor = result.cursor
        for request in result.run_requests:
            assert site.run("sync", request.run_config).success
        return len(result.run_requests)

    return evaluate
