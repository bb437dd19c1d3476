"""Where a relative `store` of `rerun_checks` is."""

import runpy

import dagster as dg
import pyarrow as pa
import pytest

from replay_pipeline_tests.orchestration.helpers import failure_of, values
from replay_pipeline_tests.support import Folder

pytestmark = pytest.mark.slow
CHECKS = "import replay_pipeline\nchecks = replay_pipeline.rerun_checks(asset, store)"
JOB = "import replay_pipeline\njob = replay_pipeline.accept_job('originals')"


def check(file, number=1, store="originals", instance=None):
    asset = dg.asset(name="plain")(lambda: pa.table({"a": [number]}))
    checks = runpy.run_path(str(file), {"asset": asset, "store": store})["checks"]
    return dg.materialize_to_memory([asset, *checks], instance=instance, raise_on_error=False)


def status(result):
    return values(*result.get_asset_check_evaluations())["status"]


@pytest.mark.parametrize(
    ("markers", "root"), [(["pyproject.toml"], "."), (["src/shop/__init__.py", "src/shop/defs/__init__.py"], "src")]
)
def test_every_module_and_working_directory_has_the_same_store(tmp_path, monkeypatch, markers, root):
    project = Folder(tmp_path)
    for name in markers:
        project.write(name, "")
    checks, job = project.write("src/shop/defs/checks.py", CHECKS), project.write("src/shop/jobs.py", JOB)
    monkeypatch.chdir(checks.parent)
    assert status(check(checks)) == "published"
    monkeypatch.chdir(job.parent)
    assert status(check(checks, 2)) == "mismatch"
    assert runpy.run_path(str(job))["job"].execute_in_process({"asset": "plain", "reason": "Right."}).success
    assert status(check(checks, 2)) == "match"
    assert [*tmp_path.rglob("originals")] == [tmp_path / root / "originals"]


@pytest.mark.parametrize("started_in", ["old", "third"])
def test_a_store_in_an_earlier_working_directory_is_not_abandoned(tmp_path, monkeypatch, started_in):
    file = Folder(tmp_path).write("code/checks.py", CHECKS)
    old, new = tmp_path / "old" / "originals", tmp_path / "code" / "originals"
    with dg.DagsterInstance.ephemeral() as instance:
        check(file, store=old, instance=instance)
        (tmp_path / started_in).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / started_in)
        failure = failure_of(check(file, instance=None if started_in == "old" else instance))
        assert (str(new) in failure, "move" in failure.lower(), new.exists()) == (True, True, False)
        assert status(check(file, store=old, instance=instance)) == "match"
        old.rename(new)
        assert status(check(file, instance=instance)) == "match"


def test_an_installed_package_needs_an_absolute_path(tmp_path):
    file = Folder(tmp_path).write("lib/site-packages/shop/checks.py", CHECKS)
    assert "Give an absolute path" in failure_of(check(file))
    assert status(check(file, store=tmp_path / "originals")) == "published"
