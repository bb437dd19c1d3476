"""In-memory DuckDB connections, and the quoting that keeps users' text out of the SQL's syntax."""

import glob
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb

Connection = duckdb.DuckDBPyConnection


@contextmanager
def connect(zone: str = "UTC", **settings: str | int | bool) -> Iterator[Connection]:
    """A connection that downloads nothing, ignores the host's zone and locale, and spills to a private folder."""
    with tempfile.TemporaryDirectory(prefix="replay-") as spill:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": spill,
            **settings,
        }
        db = duckdb.connect(config=config)
        try:
            db.execute(
                f"SET GLOBAL TimeZone = {text(zone)}; SET GLOBAL Calendar = 'gregorian'; SET enable_progress_bar = false"
            )
            yield db
        finally:
            db.close()


def name(identifier: str) -> str:
    """Quote an identifier."""
    return '"' + identifier.replace('"', '""') + '"'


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


def row(db: Connection, query: str) -> tuple[Any, ...]:
    """The one row of an aggregate query."""
    return rows(db, query)[0]


def reason(error: duckdb.Error) -> str:
    """DuckDB's message without its class prefix and without the excerpt of SQL that it appends."""
    message = re.split(r"\n+LINE \d+:", str(error))[0]
    return " ".join(re.sub(r"^[A-Za-z ]+ Error: ", "", message).split())
