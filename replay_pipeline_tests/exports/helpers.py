"""A project with the export `out`, and an independent reader for each kind of destination."""

import io
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq

from replay_pipeline_tests.runs.helpers import DAILY, DAYS, LATE
from replay_pipeline_tests.support import tuples

EXPORT = '[exports.out]\nselect = "*"\nto = "${OUT}"\n'
TOTALS = [(total, day, 1) for total, day in zip((1, 3, 7), DAYS, strict=False)]
RESTATED = [*TOTALS[:2], (107, DAYS[2], 2)]


def published(folder, tables="", **project):
    folder.with_events(*DAILY[:3], tables=EXPORT + tables, **{"end": DAYS[2]} | project).backfill()
    return folder


def restate_late(folder):
    folder.deliver("late.csv", LATE)
    folder.api.ingest()
    folder.api.restate(all=True, reason="late")


def remodel(folder, sql, *days):
    folder.write("models/totals.sql", sql)
    folder.api.restate(*days, all=not days, reason="edit")


def written(folder):
    """How many partitions an export of the only model writes."""
    (result,) = folder.api.export()
    assert result.error is None
    return result.partitions


def refusal(folder):
    (result,) = folder.api.export()
    assert result.status == "failed"
    return result.error


class Postgres:
    def __init__(self, database):
        self.url, self.run, self._connect = database.url, database.run, database.connect

    def query(self, sql):
        with closing(self._connect()) as connection, closing(connection.cursor()) as cursor:
            cursor.execute("SET client_encoding = 'UTF8'")
            return cursor.execute(sql).fetch_arrow_table()

    def rows(self, *columns):
        return tuples(self.query("SELECT * FROM totals ORDER BY _partition"), *columns, "_partition", "_version")

    def drop(self):
        self.run("DROP TABLE totals")

    def occupy(self):
        self.run("CREATE TABLE totals AS SELECT 9 AS total, 'mine' AS _partition, 0 AS _version")


class Parquet:
    def __init__(self, files, url):
        self.files, self.url = files, url

    def names(self):
        return sorted(name for name in self.files.names() if name.endswith(".parquet"))

    def rows(self, *columns):
        found = (row for name in self.names() for row in pq.read_table(io.BytesIO(self.files.read(name))).to_pylist())
        return [tuple(map(row.get, (*columns, "_partition", "_version"))) for row in found]

    def drop(self):
        for name in self.names():
            self.files.remove(name)

    def occupy(self):
        pq.write_table(pa.table({"total": [9], "_partition": ["mine"], "_version": [0]}), content := io.BytesIO())
        self.files.write(f"totals/{DAYS[0]}.parquet", content.getvalue())
