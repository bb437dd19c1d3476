"""Lets the tests, and a forked `replay`, use a DuckDB database again, emptied, where the product would start a new one.

Starting one takes 25 ms, which is over half of a small backfill. Each use gets a new connection and a new catalog.
Global settings that it changed are reset, and where that fails the database is closed. Nothing is reused under a memory
limit, by a command in a new process, in a test marked `fresh_databases`, or with REPLAY_TEST_NO_REUSE=1.
"""

import os
import re
import threading
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from replay_pipeline import duck
from replay_pipeline.sql import sandbox

_connect, _execute, _new_sandbox = duck.connect, duck.Connection.execute, sandbox._in_memory
_CATALOGS = "SELECT count(*) FROM duckdb_databases()"
_NEW_CATALOG = """
    ATTACH ':memory:' AS other; USE other; DETACH memory; ATTACH ':memory:' AS memory; USE memory; DETACH other
"""
# Listing the settings takes 4 ms, so it is done only after a statement that might have changed one without naming it.
_MAY_SET = re.compile(r"(?i)\b(call|load|pragma|reset|set)\b")
_SETS_ONE = re.compile(r"SET GLOBAL (parquet_metadata_cache|enable_external_file_cache) = \w+")
_OF_THE_CONNECTION = re.compile(r"SET (enable_progress_bar|streaming_buffer_size) |PRAGMA disable_optimizer$")


class _Database:
    def __init__(self, start, empty):
        self.held, self._empty = ExitStack(), empty
        self.db = start(self.held)
        self._catalogs = duck.row(self.db, _CATALOGS)
        self._named, self._is_unknown = set(), False
        self._settings = None if self._setting("lock_configuration") == "true" else self._listed()

    def note(self, statement):
        """It ran while this database was in use, here or in another."""
        if found := _SETS_ONE.fullmatch(statement):
            self._named.add(found[1])
        elif _MAY_SET.search(_OF_THE_CONNECTION.sub("", statement)):
            self._is_unknown = True

    def reset(self):
        """Whether it is as good as new."""
        with suppress(duck.Error):
            self._empty(self.db)
            return duck.row(self.db, _CATALOGS) == self._catalogs and self._reset_settings()
        return False

    def _reset_settings(self):
        """RESET gives DuckDB's default, which is not always what the database began with."""
        if not self._settings:  # those of a locked database cannot change
            return True
        changed, is_unknown, self._named, self._is_unknown = self._named, self._is_unknown, set(), False
        if is_unknown:
            changed = [name for name, value in self._listed().items() if value != self._settings.get(name)]
        for name in changed:
            _execute(self.db, f"RESET GLOBAL {name}")
        return all(self._setting(name) == self._settings.get(name) for name in changed)

    def _setting(self, name):
        return duck.row(self.db, f"SELECT current_setting('{name}')::VARCHAR")[0]

    def _listed(self):
        """As a new connection finds them."""
        with self.db.cursor() as cursor:
            return dict(duck.rows(cursor, "SELECT name, value FROM duckdb_settings()"))


def _new_catalog(db):
    db.execute(_NEW_CATALOG)


def _drop_schemas(db):
    for (schema,) in duck.rows(db, "SELECT schema_name FROM duckdb_schemas() WHERE NOT internal"):
        db.execute(f"DROP SCHEMA {duck.name(schema)} CASCADE")


def _have_ended(threads):
    """A run does not wait for its idle workers. One that is left behind may still be using the database."""
    for thread in threads:
        if thread.name == "replay" and thread is not threading.current_thread():
            thread.join(0.1)
    return not any(thread.is_alive() for thread in threads)


def _locked(zone, held):
    """Locked by a sandbox, but for the one setting that each later sandbox makes on its own connection."""
    connect = partial(sandbox._connect, held, zone, None, temp_directory="")
    db = connect()
    db.execute("SET allowed_configs = ['enable_optimizer']")
    sandbox.Sandbox(db, connect).close()
    return db


class DatabasePool:
    def __init__(self):
        self._idle, self._process = defaultdict(list), os.getpid()
        self._lent = set()

    def install(self, replace):
        replace(duck, "connect", self._connect)
        replace(sandbox, "_in_memory", self._sandbox)
        for name in "execute", "sql":
            replace(duck.Connection, name, self._watching(getattr(duck.Connection, name)))

    def _watching(self, method):
        def watched(db, query, *arguments, **options):
            if _MAY_SET.search(statement := getattr(query, "query", query)):
                for database in list(self._lent):
                    database.note(statement)
            return method(db, query, *arguments, **options)

        return watched

    def close(self):
        for databases in self._idle.values():
            while databases:
                databases.pop().held.close()

    def _applies(self):
        return os.getpid() == self._process and not os.environ.get(duck.MEMORY_LIMIT)

    @contextmanager
    def _borrow(self, kind, start, empty):
        try:
            database = self._idle[kind].pop()
        except IndexError:
            database = _Database(start, empty)
        threads, reusable = {*threading.enumerate()}, False
        self._lent.add(database)
        try:
            yield database.db.cursor()
            reusable = _have_ended({*threading.enumerate()} - threads) and database.reset()
        finally:
            self._lent.remove(database)
            if reusable:
                self._idle[kind].append(database)
            else:
                database.held.close()

    @contextmanager
    def _connect(self, zone="UTC", share=0.5, **settings):
        if settings or not self._applies():
            with _connect(zone, share, **settings) as db:
                yield db
            return
        borrowed = self._borrow(("plain", zone), lambda held: held.enter_context(_connect(zone)), _new_catalog)
        with borrowed as cursor, duck._in_use(cursor) as db:
            yield db

    def _sandbox(self, held, zone, share=None):
        if not self._applies():
            return _new_sandbox(held, zone, share)
        cursor = held.enter_context(self._borrow(("sandbox", zone), partial(_locked, zone), _drop_schemas))
        held.enter_context(closing(cursor))
        found = held.enter_context(closing(sandbox.Sandbox(cursor)))
        found._reconnect = partial(sandbox._connect, held, zone, share, temp_directory="")
        return found
