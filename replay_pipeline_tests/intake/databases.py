"""Real SQLite files, and the PostgreSQL server that `.ci/with-postgres` starts."""

import json
import os
import sqlite3
import uuid
from contextlib import closing
from urllib.parse import quote, urlsplit

import adbc_driver_postgresql.dbapi
import pytest

from replay_pipeline.timeline.gaps import gaps

SERVER = os.environ.get("REPLAY_TEST_POSTGRES")
LATER = "2200-01-01"
DUMP = 'kind = "dump"\navailable = "receipt"\n'
PASSWORD = "Xq7zz@Kw9yy/Jv3xx?&%"


class Database:
    """A database, and a project whose source `stock` reads it."""

    def __init__(self, folder, url, connect):
        self.folder, self.url, self.connect = folder, url, connect

    def run(self, *statements):
        with closing(self.connect()) as connection, closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)

    def declare(self, query="SELECT * FROM stock", settings=DUMP, value="integer", url=None, more=""):
        self.folder.configure(
            f'[sources.stock]\nurl = {json.dumps(url or self.url)}\nquery = {json.dumps(query)}\nkey = ["id"]\n'
            f'{settings}\n[sources.stock.columns]\nid = "integer"\nvalue = "{value}"\n{more}'
        )
        return self

    def stocked(self):
        self.run("CREATE TABLE stock (id integer, value integer)", "INSERT INTO stock VALUES (1, 10), (2, 20)")
        return self.declare()

    def ingest(self, **options):
        (result,) = self.folder.api.ingest("stock", **options)
        return result

    def values(self, at=LATER):
        return self.folder.api.asof("stock", at)["value"].to_pylist()

    def read(self, expression, declared, settings=""):
        """What becomes of one value: itself, or the refusal's message."""
        result = self.declare(f"SELECT 1 AS id, {expression} AS value", DUMP + settings, declared).ingest()
        return result.error or self.values()[0]

    @property
    def history(self):
        return self.folder.api.store().history("stock")

    def gaps(self, *cutoffs):
        api = self.folder.api
        return gaps(api.config, api.store().blobs, "stock", self.history, cutoffs)


@pytest.fixture
def sqlite(folder):
    name = "shop #1 %41?.db"
    database = Database(folder, f"sqlite:///{name}", lambda: sqlite3.connect(folder.root / name, isolation_level=None))
    database.run("CREATE TABLE other (x)")
    return database


@pytest.fixture
def postgres(folder):
    """A schema and a user of its own, whose settings are unlike the defaults."""
    if not SERVER:
        pytest.skip("REPLAY_TEST_POSTGRES names no server")
    user, server = f"user_{uuid.uuid4().hex}", urlsplit(SERVER)
    url = f"postgresql://{user}:{quote(PASSWORD, safe='')}@{server.hostname}:{server.port}{server.path}"
    admin = Database(folder, SERVER, lambda: adbc_driver_postgresql.dbapi.connect(SERVER, autocommit=True))
    admin.run(
        f"CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}'",
        f"CREATE SCHEMA AUTHORIZATION {user}",
        f"ALTER ROLE {user} SET TimeZone = 'Asia/Kolkata'",
        f"ALTER ROLE {user} SET DateStyle = 'SQL, DMY'",
        f"ALTER ROLE {user} SET client_encoding = 'LATIN1'",
    )
    yield Database(folder, url, lambda: adbc_driver_postgresql.dbapi.connect(url, autocommit=True))
    admin.run(f"DROP SCHEMA {user} CASCADE", f"DROP ROLE {user}")


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue(request.param)
