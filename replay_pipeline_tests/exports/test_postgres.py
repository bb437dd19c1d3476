"""What can stand in an export's way on the server, and the remedy for each."""

from contextlib import closing

import pytest
from adbc_driver_postgresql import dbapi

from replay_pipeline_tests.exports.helpers import RESTATED, TOTALS, published, refusal, remodel, restate_late, written
from replay_pipeline_tests.intake.databases import SERVER
from replay_pipeline_tests.runs.helpers import DAYS, at_progress
from replay_pipeline_tests.support import tuples

pytestmark = pytest.mark.slow


def test_a_lock_or_a_constraint_leaves_the_old_partition(folder, to_postgres, postgres, monkeypatch):
    monkeypatch.setenv("OUT", f"{postgres.url}?options=-clock_timeout%3D200")
    written(published(folder))
    restate_late(folder)
    with closing(postgres.connect()) as other, closing(other.cursor()) as cursor:
        cursor.execute("BEGIN")
        cursor.execute("LOCK totals IN SHARE MODE")
        assert "Another session holds a lock" in refusal(folder)
    to_postgres.run("ALTER TABLE totals ADD CONSTRAINT small CHECK (total < 100)")
    assert "Drop the constraint" in refusal(folder)
    assert to_postgres.rows("total") == TOTALS
    to_postgres.run("ALTER TABLE totals DROP CONSTRAINT small")
    assert (written(folder), to_postgres.rows("total")) == (1, RESTATED)


def test_a_lost_connection_keeps_what_was_committed(folder, to_postgres):
    others = "FROM pg_stat_activity WHERE usename = current_user AND pid <> pg_backend_pid()"
    end = f"SELECT pg_terminate_backend(pid, 10000) {others}"
    (result,) = at_progress(published(folder).api, 1, lambda: to_postgres.query(end)).export()
    assert (result.partitions, result.error) == (1, "The connection to PostgreSQL was lost.\nExport again.")
    assert (written(folder), to_postgres.rows("total")) == (2, TOTALS)


def test_the_schema_and_its_names_must_be_free_to_use(folder, to_postgres, monkeypatch):
    monkeypatch.setenv("OUT", f"{to_postgres.url}?options=-csearch_path%3Dabsent")
    assert "no default schema" in refusal(published(folder))
    monkeypatch.setenv("OUT", to_postgres.url)
    to_postgres.run("CREATE TABLE _replay_tables (mine text)")
    assert "_replay_tables was not created by an export" in refusal(folder)
    to_postgres.run("ALTER TABLE _replay_tables RENAME TO mine")
    remodel(folder, "SELECT 1 AS xmin")
    assert "Rename the column" in refusal(folder)
    remodel(folder, "SELECT 1 AS x_min")
    assert written(folder) == 3


@pytest.mark.parametrize("is_older_than_table", [True, False])
def test_a_table_in_a_publication_is_written_and_restated(folder, to_postgres, postgres, is_older_than_table):
    published(folder)
    if not is_older_than_table:
        written(folder)
    # A publication of all tables would cover those of other tests too.
    ((schema,),) = tuples(to_postgres.query("SELECT current_schema()::text"))
    with closing(dbapi.connect(SERVER, autocommit=True)) as admin, closing(admin.cursor()) as cursor:
        cursor.execute(f"CREATE PUBLICATION {schema} FOR TABLES IN SCHEMA {schema}")
    assert (written(folder), to_postgres.rows("total")) == (3 * is_older_than_table, TOTALS)
    restate_late(folder)
    assert (written(folder), to_postgres.rows("total")) == (1, RESTATED)


def test_a_row_may_be_as_wide_as_the_server_allows(folder, to_postgres):
    def floats(count):
        columns = (f"nullif({n}, 40) / 7 AS f{n}" for n in range(count))
        return f"""SELECT 'a,"{{b}}\\' AS label, 'NULL' AS word, [1] AS list, {", ".join(columns)}"""

    remodel(published(folder, end=DAYS[0]), floats(1100))
    assert "fewer columns" in refusal(folder)
    remodel(folder, floats(900))
    assert written(folder) == 1
    expected = ('a,"{b}\\', "NULL", "[1]", *(None if n == 40 else n / 7 for n in range(900)))
    rows = to_postgres.rows("label", "word", "list", *(f"f{n}" for n in range(900)))
    assert [row[:-2] for row in rows] == [expected]
