import pytest

from replay_pipeline_tests.support import Folder


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    return Folder(root)


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    for name in ("DAGSTER_HOME", "REPLAY_PROJECT", "REPLAY_MEMORY_LIMIT", "REPLAY_AUTHOR"):
        monkeypatch.delenv(name, raising=False)
