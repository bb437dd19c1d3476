"""The wheel, and what a user is told who lacks an extra."""

import os
import shlex
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from replay_pipeline.errors import ProjectError, StoreError, missing_extra
from replay_pipeline.orchestration import ui
from replay_pipeline_tests.support import REPOSITORY, Folder

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
EXTRAS = {name: packages for name, packages in PROJECT["optional-dependencies"].items() if name != "dev"}
STOCK = """
[sources.stock]
%s
kind = "dump"
key = ["sku"]
available = "receipt"
columns = { sku = "text" }
"""


def build(target, source, into):
    command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", into]
    subprocess.run(command, cwd=source, check=True)
    (built,) = into.iterdir()
    return built


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_holds_every_tracked_file_of_the_package(tmp_path):
    with tarfile.open(build("sdist", REPOSITORY, tmp_path / "sdist")) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    (source,) = (tmp_path / "source").iterdir()
    with zipfile.ZipFile(build("wheel", source, tmp_path / "wheel")) as wheel:
        held = set(wheel.namelist())
    tracked = subprocess.check_output(["git", "ls-files", "replay_pipeline"], cwd=REPOSITORY, text=True).splitlines()
    assert "replay_pipeline/py.typed" in tracked
    assert set(tracked) - held == set()
    assert {name.partition("/")[0] for name in held if ".dist-info/" not in name} == {"replay_pipeline"}


def test_every_runtime_dependency_has_a_lower_bound():
    packages = [package for group in (PROJECT["dependencies"], *EXTRAS.values()) for package in group]
    assert [package for package in packages if ">=" not in package] == []


def command_for(extra):
    return shlex.split(missing_extra("It", extra).remedy.partition(": ")[2])


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_command_installs_what_the_extra_requires_and_keeps_dagster(extra, monkeypatch):
    monkeypatch.setattr("replay_pipeline.errors.find_spec", lambda name: True)
    monkeypatch.setattr(sys, "executable", "/my env/python")
    command = command_for(extra)
    kept = [f"dagster=={metadata.version('dagster')}"] if extra == "postgres-instance" else []
    assert command[:4] == ["/my env/python", "-m", "pip", "install"]
    assert set(map(Requirement, command[4:])) == set(map(Requirement, EXTRAS[extra] + kept))


def test_an_environment_without_pip_is_told_to_use_uv(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    assert command_for("s3") == ["uv", "pip", "install", "--python", sys.executable, *EXTRAS["s3"]]


def test_a_package_that_is_not_installed_points_to_its_checkout(monkeypatch):
    monkeypatch.setattr(metadata, "requires", lambda name: metadata.distribution("not-installed"))
    assert command_for("s3")[-1] == ".[s3]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "extra", "source", "arguments"),
    [
        ("obstore", "s3", 'path = "s3://lake/stock/*.csv"', ["ingest"]),
        ("adbc_driver_postgresql", "databases", 'url = "postgresql://{closed}/shop"\nquery = "SELECT 1"', ["ingest"]),
        ("distributed", "dask", 'path = "*.csv"', ["backfill", "--direct", "--scheduler", "tcp://{closed}"]),
    ],
    ids=["s3", "postgresql", "dask"],
)
def test_a_command_names_the_extra_that_it_lacks(folder, dead_endpoint, module, extra, source, arguments):
    closed = dead_endpoint.removeprefix("http://")
    folder.configure(STOCK % source.format(closed=closed))
    script = f"import sys; sys.modules[{module!r}] = None; from replay_pipeline.cli import main; main()"
    command = [sys.executable, "-c", script, "-C", folder.root, *(each.format(closed=closed) for each in arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "COLUMNS": "40"})
    assert done.returncode == 2, done.stderr
    assert missing_extra("It", extra).remedy in done.stderr.splitlines()
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "settings",
    [
        "storage: {postgres: {postgres_url: '%s'}}",
        "run_storage: {module: dagster_postgres.run_storage, class: PostgresRunStorage, config: {postgres_url: '%s'}}",
    ],
    ids=["storage", "run_storage"],
)
def test_a_home_on_postgresql_names_the_extra_that_it_lacks(folder, tmp_path, dead_endpoint, monkeypatch, settings):
    Folder(tmp_path / "home").write("dagster.yaml", settings % dead_endpoint.replace("http", "postgresql"))
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "home"))
    monkeypatch.setitem(sys.modules, "dagster_postgres", None)
    api = folder.with_events().api
    with pytest.raises(ProjectError, match="dagster-postgres"):
        api.launch()
    with pytest.raises(ProjectError, match="dagster-postgres"):
        ui.serve(api.config, 0)


def test_with_the_extra_a_home_on_postgresql_gets_as_far_as_the_server(folder, tmp_path, dead_endpoint, monkeypatch):
    url = dead_endpoint.replace("http://", "postgresql://replay:secret@")
    Folder(tmp_path / "home").write("dagster.yaml", f"storage: {{postgres: {{postgres_url: '{url}'}}}}")
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("dagster_postgres.utils.calculate_delay", lambda **_: 0)
    with pytest.raises(StoreError, match="Connection refused") as caught:
        folder.with_events().api.launch()
    assert "secret" not in str(caught.value)
