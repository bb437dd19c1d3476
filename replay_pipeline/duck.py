"""In-memory DuckDB connections, and the quoting that keeps users' text out of the SQL's syntax."""

import glob
import json
import os
import re
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from replay_pipeline.errors import BuildError, ReplayError, StoreError, UsageError

Connection = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation
Error = duckdb.Error
CatalogException = duckdb.CatalogException
ConversionException = duckdb.ConversionException
IOException = duckdb.IOException
OutOfMemoryException = duckdb.OutOfMemoryException

MEMORY_LIMIT = "REPLAY_MEMORY_LIMIT"
# DuckDB keeps this much of what it has freed, outside its limit.
_GIVING_BACK = ("allocator_flush_threshold", "allocator_bulk_deallocation_flush_threshold")
_shared: ContextVar[Connection | None] = ContextVar("shared", default=None)


class OutOfMemory(BuildError):
    """One asset needs more memory than there is."""


def memory_limit() -> int | None:
    """The bytes that this process should stay within. It is an environment variable, so that it reaches every run."""
    spelling = os.environ.get(MEMORY_LIMIT)
    if not spelling:
        return None
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])(i?)B?", spelling.strip(), re.IGNORECASE)
    if not found:
        raise UsageError(f"{spelling!r} is not a memory limit.", "Write it as 500MB or 2GB.")
    base: int = 1024 if found[3] else 1000
    return int(float(found[1]) * base ** ("MGT".index(found[2].upper()) + 2))


@contextmanager
def connect(zone: str = "UTC", share: float | None = 0.5, **settings: str | int | bool) -> Iterator[Connection]:
    """A connection that downloads nothing, ignores the host's zone and locale, and spills to a private folder.

    `share` is its part of the memory limit, where one is set. With None it may use what the machine has.
    """
    if share and (limit := memory_limit()):
        settings.setdefault("memory_limit", f"{int(limit * share)}B")
        settings |= dict.fromkeys(_GIVING_BACK, f"{limit // 64}B")
    with tempfile.TemporaryDirectory(prefix="replay-") as spill:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": spill,
            **settings,
        }
        with _in_use(duckdb.connect(config=config)) as db:
            db.execute(f"SET GLOBAL TimeZone = {text(zone)}; SET GLOBAL Calendar = 'gregorian'")
            yield db


@contextmanager
def shared() -> Iterator[Connection]:
    """As `connect`, but inside another `shared` it connects to that one's database. So make only temporary tables.

    A second database takes time to start, and has to get again from the system the memory that the first gave back.
    """
    outer = _shared.get()
    with _in_use(outer.cursor()) if outer else connect() as db:
        token = _shared.set(db)
        try:
            yield db
        finally:
            _shared.reset(token)


@contextmanager
def _in_use(db: Connection) -> Iterator[Connection]:
    try:
        db.execute("SET enable_progress_bar = false")
        yield db
    except Exception as error:
        if _interrupted(error):
            db.interrupt()  # its other threads are still at work, and closing would wait for them
            raise KeyboardInterrupt from None
        if out_of_memory(error):
            remedy = "Nothing is half stored. Raise --memory-limit, or free some space in the temporary folder."
            problem = reason(error).partition(" Possible solutions")[0]
            raise StoreError(f"DuckDB ran out of room: {problem}", remedy) from None
        raise
    finally:
        db.close()


def usable(db: Connection) -> bool:
    try:
        return row(db, "SELECT 1") == (1,)
    except Error:
        return False


def out_of_memory(error: BaseException) -> bool:
    through_arrow = isinstance(error, OSError) and str(error).startswith("Out of Memory Error")
    return through_arrow or isinstance(error, OutOfMemoryException | MemoryError)


@contextmanager
def contained(doing: str = "", remedy: str = "") -> Iterator[None]:
    """Whatever DuckDB, Arrow or pandas raise over one asset's rows becomes a BuildError, which fails it alone.

    The system's own errors, such as a full disk, are not about the rows. They have a number, and still end the run.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, ReplayError) or _interrupted(error) or (isinstance(error, OSError) and error.errno):
            raise
        problem = reason(error).partition(" Possible solutions")[0].partition(" Stack Trace:")[0]
        problem = problem.partition(" Database is launched in in-memory mode")[0]
        if out_of_memory(error):
            remedy = "Raise --memory-limit if it is set, or use a machine with more memory."
            raise OutOfMemory(f"it ran out of memory: {problem or 'none is left'}", remedy) from None
        problem = problem if isinstance(error, Error) else f"{type(error).__name__}: {problem}"
        raise BuildError(f"{doing}: {problem}" if doing else problem, remedy) from None


def _interrupted(error: BaseException | None) -> bool:
    """Whether Ctrl-C is behind an error: DuckDB's own for a query, or one from tidying up after a half-read one."""
    if isinstance(error, KeyboardInterrupt) or (isinstance(error, RuntimeError) and str(error) == "Query interrupted"):
        return True
    return error is not None and _interrupted(error.__context__)


class Cursors:
    """Connections to one database, one for each thread."""

    def __init__(self, db: Connection, setup: str = "") -> None:
        self._db, self._setup = db, f"SET enable_progress_bar = false; {setup}"
        self._own: dict[int, Connection] = {}

    def own(self) -> Connection:
        if (thread := threading.get_ident()) not in self._own:
            self._own[thread] = self._db.cursor()
            self._own[thread].execute(self._setup)
        return self._own[thread]

    def interrupt(self) -> None:
        for each in list(self._own.values()):
            each.interrupt()


class Stream:
    """Hides an Arrow table from filter pushdown, which would have pyarrow, by its own rules, judge SQL's conditions.

    Each scan reads whatever `table` is then, so one registration can serve many tables of one schema.
    """

    def __init__(self, table: Any) -> None:
        self.table = table

    def clear(self) -> None:
        """Let go of the rows, and keep the schema."""
        self.table = self.table.from_batches([], self.table.schema)

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self.table.__arrow_c_stream__()

    def __arrow_c_schema__(self) -> Any:
        return self.table.schema.__arrow_c_schema__()


@contextmanager
def registered(db: Connection, tables: Mapping[str, Any]) -> Iterator[None]:
    """Arrow tables as views, for a while."""
    try:
        for view, table in tables.items():
            db.register(view, Stream(table))
        yield
    finally:
        for view in tables:
            db.unregister(view)


def name(identifier: str) -> str:
    """Quote an identifier."""
    return '"' + identifier.replace('"', '""') + '"'


def is_keyword(word: str) -> bool:
    """Whether a name needs quotes because SQL uses it."""
    return word.lower() in _keywords()


@cache
def _keywords() -> set[str]:
    with connect() as db:
        found = rows(db, "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'")
    return {word for (word,) in found}


def names(identifiers: Iterable[str], of: str = "") -> str:
    """Quote identifiers as a list, each under the table alias `of` if one is given."""
    return ", ".join(f"{of}.{name(each)}" if of else name(each) for each in identifiers)


def text(value: str) -> str:
    """Quote a string literal."""
    return "'" + value.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def instant(moment: datetime) -> str:
    """A TIMESTAMPTZ literal."""
    return f"TIMESTAMPTZ '{moment.astimezone(UTC).isoformat()}'"


def path(file: Path) -> str:
    """A literal that names exactly this file: DuckDB's readers take every path as a glob."""
    return text(glob.escape(str(file)))


def parquet(files: Iterable[Path], options: str = "") -> str:
    """A scan of exactly these Parquet files, which takes no column from their paths."""
    extra = f", {options}" if options else ""
    return f"read_parquet([{', '.join(map(path, files))}], hive_partitioning = false{extra})"


def rows(db: Connection, query: str) -> list[tuple[Any, ...]]:
    return db.execute(query).fetchall()


def fetch(db: Connection, query: str) -> Any:
    """An Arrow table in one piece."""
    return db.sql(query).to_arrow_table().combine_chunks()


def row(db: Connection, query: str) -> tuple[Any, ...]:
    """The one row of an aggregate query."""
    return rows(db, query)[0]


def values(records: Iterable[Mapping[str, object]], columns: Mapping[str, str]) -> str:
    """A query for records, with these SQL types. As one JSON text, they are much quicker to parse than VALUES."""
    document = json.dumps([{name: record.get(name) for name in columns} for record in records], default=str)
    return f"SELECT record.* FROM (SELECT unnest(from_json({text(document)}, {text(json.dumps([columns]))})) AS record)"


def tabulate(records: Iterable[Mapping[str, object]], columns: Mapping[str, str]) -> Any:
    """Records as an Arrow table with these SQL types. pyarrow's own way would import pandas."""
    with connect() as db:
        return db.sql(values(records, columns)).to_arrow_table()


def reason(error: Exception) -> str:
    """DuckDB's message without its class prefix and without the excerpt of SQL that it appends."""
    message = re.split(r"\n+LINE \d+:", str(error))[0]
    return " ".join(re.sub(r"^[A-Za-z ]+ Error: ", "", message).split())
