import shutil

import dagster as dg
import pytest

from replay_pipeline.orchestration.instance import open_instance, prepared
from replay_pipeline_tests.orchestration.helpers import BACKDATED, ROWS, Site


@pytest.fixture(scope="session")
def _empty_home(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("home"))


@pytest.fixture
def site(folder, _empty_home):
    """Five days of events, none of them ingested."""
    shutil.copytree(_empty_home, folder.root / ".dagster")
    with open_instance(folder.root / ".dagster") as instance:
        yield Site(folder.with_events(*ROWS), instance)


@pytest.fixture
def red(site):
    """Published, and then rerun after a backdated row that changes the last two days."""
    site.folder.backfill()
    site.folder.deliver("late.csv", BACKDATED)
    site.backfill()
    return site


@pytest.fixture
def tick(site):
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
