"""`warehouse.duckdb`: replacing it, and connecting to it only while it shows what the store holds.

It holds only views, and is replaced by renaming, because one writer of a DuckDB file locks out every other process.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from replay_pipeline import duck
from replay_pipeline.errors import DamageError, StoreError
from replay_pipeline.project.loading import Config
from replay_pipeline.store import StoreView
from replay_pipeline.warehouse.views import LATEST, Models, View, views

WAREHOUSE = "warehouse.duckdb"


def refresh(config: Config, store: StoreView, models: Models) -> None:
    """Bring the file up to date. Damage to a model's rows is raised afterwards, so that it holds up no other view."""
    for each in _replace(config.root, store, models):
        if each.damage:
            raise each.damage


@contextmanager
def connect(config: Config, store: StoreView, models: Models, settings: Mapping[str, Any]) -> Iterator[duck.Connection]:
    """A connection, with DuckDB's `settings`, to views of what the store holds now.

    The project's file is used if it is current, and otherwise replaced. A private copy serves where the folder cannot
    be written, and where this process still has an older file open, which DuckDB would hand out again.
    """
    file, wanted = config.root / WAREHOUSE, views(store, models)
    db = _open_if_current(file, wanted, settings)
    if db is None:
        with suppress(_Unwritable):
            wanted = _replace(config.root, store, models)
            db = _open_if_current(file, wanted, settings)
    with ExitStack() as stack:
        if db is None:
            db = duckdb.connect(stack.enter_context(built_file(wanted)), config=dict(settings))
        yield stack.enter_context(closing(db))


class _Unwritable(StoreError):
    """The project's folder takes no new file."""


def _open_if_current(file: Path, wanted: list[View], settings: Mapping[str, Any]) -> duck.Connection | None:
    if not file.is_file() or _write_ahead_logs(file):
        return None
    with suppress(duck.Error), ExitStack() as stack:
        db = stack.enter_context(closing(duckdb.connect(file, config=dict(settings))))
        found = duck.rows(db, "SELECT schema_name, view_name, comment FROM duckdb_views() WHERE NOT internal")
        if set(found) == {(each.schema, each.name, each.fingerprint) for each in wanted}:
            stack.pop_all()
            return db
    return None


def _replace(root: Path, store: StoreView, models: Models) -> list[View]:
    """Rebuild the file aside and rename it into place, so that a reader sees all old or all new."""
    from filelock import FileLock

    target, staged = root / WAREHOUSE, root / f".{WAREHOUSE}.new"
    try:
        # The ledger is read under the lock: otherwise the slower of two writers would put an older state in place.
        with FileLock(root / f".{WAREHOUSE}.lock"):
            wanted = views(store, models)
            with built_file(wanted) as built, open(staged, "wb") as file:
                file.write(built.read_bytes())
                file.flush()
                os.fsync(file.fileno())
            # DuckDB would replay the old file's log onto the new one. So it goes first, in case this process dies.
            for log in _write_ahead_logs(target):
                log.unlink(missing_ok=True)
            os.replace(staged, target)
    except (OSError, duck.Error) as error:
        raise _Unwritable(
            f"{target} could not be written: {error}",
            "What was published stands. Free some space or fix the permissions; the next backfill rebuilds the file.",
        ) from None
    return wanted


def _write_ahead_logs(file: Path) -> list[Path]:
    """What a client leaves that opened the file for writing, and has not closed it."""
    logs = (file.with_name(file.name + suffix) for suffix in (".wal", ".wal.checkpoint", ".wal.recovery"))
    return [log for log in logs if os.path.lexists(log)]


@contextmanager
def built_file(wanted: list[View]) -> Iterator[Path]:
    """A file with these views. It is in a temporary folder, since DuckDB cannot write to a path that holds a `?`."""
    with tempfile.TemporaryDirectory(prefix="replay-") as folder:
        file = Path(folder) / WAREHOUSE
        with duck.connect() as db:
            db.execute(f"ATTACH {duck.text(str(file))} AS warehouse (TYPE duckdb, STORAGE_VERSION 'v1.0.0')")
            db.execute("USE warehouse; BEGIN")
            for schema in sorted({LATEST, *(each.schema for each in wanted)} - {"main"}):
                db.execute(f"CREATE SCHEMA {duck.name(schema)}")
            for each in wanted:
                _create(db, each)
            db.execute("COMMIT; CHECKPOINT warehouse; USE memory; DETACH warehouse")
        yield file


def _create(db: duck.Connection, view: View) -> None:
    name = f"{duck.name(view.schema)}.{duck.name(view.name)}"
    try:
        db.execute(f"CREATE VIEW {name} AS {view.query}")
    except duck.OutOfMemoryException:
        raise  # the connection gives the remedy
    except duck.Error as error:
        problem = f"{WAREHOUSE} is out of date, since the files of {view.name} cannot be read: {duck.reason(error)}"
        raise DamageError(problem, "Run `replay fsck`.") from None
    db.execute(f"COMMENT ON VIEW {name} IS {duck.text(view.fingerprint)}")
