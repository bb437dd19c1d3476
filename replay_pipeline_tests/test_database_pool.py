from contextlib import closing

import duckdb
import pytest

from replay_pipeline import duck
from replay_pipeline.sql.sandbox import open_sandbox
from replay_pipeline_tests.database_pool import DatabasePool
from replay_pipeline_tests.runs.helpers import DAILY, with_balance

pytestmark = pytest.mark.fresh_databases


@pytest.fixture(autouse=True)
def _own_pool(monkeypatch):
    with closing(DatabasePool()) as pool:
        pool.install(monkeypatch.setattr)
        yield


def settings(db):
    return dict(duck.rows(db, "SELECT name, value FROM duckdb_settings()"))


@pytest.mark.parametrize(
    ("change", "is_reused"),
    [
        ("SET GLOBAL parquet_metadata_cache = true; SET GLOBAL enable_external_file_cache = false", True),
        ("SET GLOBAL parquet_metadata_cache = true", True),
        ("SET GLOBAL enable_external_file_cache = false", True),
        ("SET enable_progress_bar = false; SET threads = 7", True),
        ("SET disabled_optimizers = 'filter_pushdown'", True),  # global without saying so
        ("SET GLOBAL default_order = 'DESC'", True),
        ("SELECT 1; pragma threads = 7", True),
        ("SET GLOBAL TimeZone = 'Asia/Kolkata'", False),
        ("SET enable_external_access = false", False),
        ("SET lock_configuration = true", False),
    ],
)
def test_no_changed_setting_reaches_the_next_use(change, is_reused):
    with duck.connect("Pacific/Chatham") as db:
        before = settings(db)
        db.execute(change)
        assert settings(db) != before
    with duck.connect("Pacific/Chatham") as db:
        after = settings(db)
    # Each new database has a temporary folder of its own.
    assert (after.pop("temp_directory") == before.pop("temp_directory")) == is_reused
    assert after == before


def test_a_sandbox_can_change_no_setting():
    with open_sandbox("UTC") as sandbox, pytest.raises(duck.Error, match="locked"):
        sandbox.db.execute("SET GLOBAL default_order = 'DESC'")


def test_a_rerun_starts_no_database(folder, monkeypatch):
    """Without reuse every test would still pass, and all of them would take half as long again."""
    with_balance(folder, *DAILY).backfill(workers=1)
    started, connect = [], duckdb.connect
    monkeypatch.setattr(duckdb, "connect", lambda **options: started.append(options) or connect(**options))
    folder.api.verify(workers=1)
    assert started == []
