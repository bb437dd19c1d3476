"""What both database drivers share: a session that gives plain errors, and wrapping the user's query."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from replay_pipeline.errors import missing_extra

# From a result's header to the type that it is declared with, or None where the source leaves it out.
DeclaredType = Callable[[str], str | None]
TIMEOUT_SECONDS = 30
_REMEDIES = {
    "lock timeout|database is locked": "Another session holds a lock on a table that it reads. Ingest again later.",
    "terminating connection|closed the connection|could not receive|connection to server was lost": (
        "The connection was lost. Ingest again."
    ),
    "": "Check that query is one SELECT, which this database lets its user run, and ingest again.",
}


class Query(NamedTuple):
    sql: str
    declared: DeclaredType


class DatabaseError(Exception):
    """A connection or query failed. Neither the problem nor the remedy holds any part of the url."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy


def driver(database: str) -> ModuleType:
    try:
        return import_module(f"adbc_driver_{database}.dbapi")
    except ModuleNotFoundError:
        raise missing_extra(f"The {database} driver", "databases") from None


@contextmanager
def session(dbapi: ModuleType, connection: Any) -> Iterator[Any]:
    """A cursor. Closing the connection ends its transaction, and commits nothing."""
    try:
        with connection, connection.cursor() as cursor:
            yield cursor
    except (dbapi.Error, OSError) as error:
        remedy = next(each for said, each in _REMEDIES.items() if re.search(said, str(error)))
        raise DatabaseError(f"the query failed: {cause(str(error))}.", remedy) from None


def subquery(query: str) -> str:
    """
    >>> subquery("SELECT 1;  -- all of it")
    '(SELECT 1\\n)'
    """
    return "(" + re.sub(r";[\s;]*(--[^\n']*\s*)*\Z", "", query) + "\n)"


def cause(message: str) -> str:
    """The database's own words, without the driver's prefixes and its copy of the query."""
    first = message.partition("\n")[0]
    return re.sub(r"^.*?(ERROR: +|FATAL: +|Failed to \w+ query: (?!ERROR))|^[A-Z_]+: ", "", first).rstrip(". ")
