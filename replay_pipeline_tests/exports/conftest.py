import pytest

from replay_pipeline_tests.exports.helpers import Parquet, Postgres
from replay_pipeline_tests.intake.databases import postgres
from replay_pipeline_tests.support import Directory

__all__ = ["postgres"]


@pytest.fixture
def to_postgres(postgres, monkeypatch):
    monkeypatch.setenv("OUT", postgres.url)
    return Postgres(postgres)


@pytest.fixture
def to_folder(tmp_path, monkeypatch):
    root = tmp_path / "out [1]?"
    monkeypatch.setenv("OUT", str(root))
    return Parquet(Directory(root), str(root))


@pytest.fixture
def to_s3(s3, monkeypatch):
    monkeypatch.setenv("OUT", s3.url)
    return Parquet(s3, s3.url)


@pytest.fixture(params=["to_postgres", "to_folder", "to_s3"])
def out(request):
    return request.getfixturevalue(request.param)
