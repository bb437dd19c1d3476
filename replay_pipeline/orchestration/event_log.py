"""Dagster's SQLite event log, made faster by keeping its databases open."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

import dagster as dg
import sqlalchemy
from sqlalchemy.engine import Connection, Engine
from sqlalchemy.pool import StaticPool

from replay_pipeline.orchestration.internals.event_log import (
    SqliteEventLogStorage,
)
from replay_pipeline.orchestration.planned_events import PlannedInBatches

_INDEX = "index"
_MAX_OPEN = 4
_BUSY_TIMEOUT_SECONDS = 30


class KeptOpenEventLog(PlannedInBatches, SqliteEventLogStorage):
    """Writes the same files as Dagster's own class, which reconnects, recompiles and checkpoints for each statement.

    Commits survive a crash of the process. A power cut may lose the last of them; the sync job reports those again from
    the ledger.
    """

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._engines: dict[str, Engine] = {}
        self._tables: set[str] = set()
        self._is_migrated = False
        self._lock = threading.Lock()
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(inst_data=inst_data, **config_value)

    def run_connection(self, run_id: str | None = None) -> AbstractContextManager[Connection]:
        assert run_id is not None
        return self._transaction(run_id)

    def index_connection(self) -> AbstractContextManager[Connection]:
        return self._transaction(_INDEX)

    def has_table(self, table_name: str) -> bool:
        """Dagster asks this for each event. Tables are added by migrations, and never dropped."""
        if table_name not in self._tables and super().has_table(table_name):
            self._tables.add(table_name)
        return table_name in self._tables

    def store_event(self, event: dg.EventLogEntry) -> None:
        super().store_event(event)
        # The UI follows a run by watching this file, which a commit to the write-ahead log does not change.
        os.utime(self.path_for_shard(event.run_id))

    def _initdb(self, engine: Engine, for_index_shard: bool = False) -> None:
        if for_index_shard:  # a page of the default size holds two events, and is a fifth empty
            with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                connection.exec_driver_sql("PRAGMA page_size = 16384")
                connection.exec_driver_sql("VACUUM")
        super()._initdb(engine, for_index_shard)

    def _has_asset_key_index_cols_on_connection(self, conn: Connection) -> bool:
        """Dagster reflects the table for each event of an asset to answer this."""
        self._is_migrated = self._is_migrated or super()._has_asset_key_index_cols_on_connection(conn)
        return self._is_migrated

    def wipe(self) -> None:
        self._close()
        super().wipe()

    def dispose(self) -> None:
        super().dispose()
        self._close()

    @contextmanager
    def _transaction(self, shard: str) -> Iterator[Connection]:
        with self._lock:
            engine = self._engines.pop(shard) if shard in self._engines else self._open(shard)
            self._engines[shard] = engine
            if len(self._engines) > _MAX_OPEN:
                self._engines.pop(next(iter(self._engines))).dispose()
            with engine.begin() as connection:
                yield connection

    def _open(self, shard: str) -> Engine:
        with super().run_connection(shard):  # creates the shard's tables
            pass
        arguments = {"timeout": _BUSY_TIMEOUT_SECONDS, "check_same_thread": False}
        engine = sqlalchemy.create_engine(
            self.conn_string_for_shard(shard), poolclass=StaticPool, connect_args=arguments
        )
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
        return engine

    def _close(self) -> None:
        with self._lock:
            while self._engines:
                self._engines.popitem()[1].dispose()
