"""An asset's rows at one partition's cutoff. Digests, checks, inputs and stored changes all come from a `Result`.

Each is a view of rows with the span of cutoffs that holds them. A series has spans over the whole run. A table that
was computed for one partition is a span of one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.compute.deltas import Delta, HashedRows
from replay_pipeline.digest import Digest
from replay_pipeline.lazy import unshared_property
from replay_pipeline.sql.passes.windows import Window
from replay_pipeline.sql.sandbox import Parameters, Rows, Sandbox
from replay_pipeline.store.change_files import distinguishing
from replay_pipeline.timeline.arrays import first_rows
from replay_pipeline.timeline.series import Series

# What a row can make a query raise. Through Arrow, DuckDB's errors arrive as the last two.
ROW_ERRORS = (duck.Error, OSError, pa.ArrowException)
Wanted = Callable[[str], bool] | None


class Stretch(NamedTuple):
    """The rows of a series that come or go after `since`, up to the cutoff."""

    series: Series
    since: datetime
    cutoff: datetime

    @property
    def size(self) -> int:
        return self.series.turnover(self.since, self.cutoff)


Turnover = Stretch | Delta


@dataclass(eq=False)
class Result(ABC):
    """`sandbox` is that of the partition's thread, and `times` are its time parameters."""

    columns: dict[str, str]
    sandbox: Sandbox
    times: Parameters

    @property
    @abstractmethod
    def digest(self) -> Digest: ...

    @property
    @abstractmethod
    def size(self) -> float:
        """About how many bytes the rows take in memory."""

    @property
    @abstractmethod
    def rows(self) -> Rows:
        """All of them, in their fixed order."""

    def table(self, wanted: Wanted = None, window: Window | None = None) -> pa.Table:
        """The rows in their fixed order, perhaps without those outside the window and the columns not wanted."""
        # A table without columns would have no rows to count.
        names = [name for name in self.columns if wanted is None or wanted(name)] or [*self.columns][:1]
        if window:
            with suppress(*ROW_ERRORS):  # a bound raised, and so will the model if it gets that far
                return self._inside(names, window)
        return self._table(names)

    def may_repeat(self, key: list[str]) -> bool:
        """A quick look. True only means that the rows must be searched."""
        return not np.diff(np.sort(self.sandbox.hashes(self.table(key.__contains__), key))).all()

    def for_another_thread(self) -> "Result":
        """Work out now what `since` needs the sandbox for."""
        return self

    @abstractmethod
    def head(self, limit: int) -> pa.Table:
        """Some of the rows."""

    @abstractmethod
    def since(self, cutoff: datetime, digest: str, result: "Result | None") -> Turnover | None:
        """How it differs from the rows that had this digest at that cutoff. None if only reading both would tell."""

    @abstractmethod
    @contextmanager
    def query(self, db: duck.Connection) -> Iterator[str]:
        """For the rows in any order, on a connection to the database that holds the run's series."""

    @abstractmethod
    def _table(self, names: Sequence[str]) -> pa.Table: ...

    @abstractmethod
    def _inside(self, names: Sequence[str], window: Window) -> pa.Table:
        """Every kind of result must give the same table, since the order of rows can change a float sum."""


@dataclass(eq=False)
class TableResult(Result):
    computed: Rows

    @property
    def rows(self) -> Rows:
        return self.computed

    @property
    def size(self) -> float:
        return float(self.computed.table.nbytes)

    @unshared_property
    def digest(self) -> Digest:
        return self.sandbox.digest(self.computed)

    def for_another_thread(self) -> Result:
        _ = self._hashed
        return self

    def head(self, limit: int) -> pa.Table:
        return first_rows(self.computed.table, limit)

    def since(self, cutoff: datetime, digest: str, result: Result | None) -> Delta | None:
        return self._hashed.since(result._hashed) if isinstance(result, TableResult) else None

    @contextmanager
    def query(self, db: duck.Connection) -> Iterator[str]:
        with duck.registered(db, {(name := f"_result_{id(self)}"): self.computed.table}):
            yield f"FROM {name}"

    @unshared_property
    def _hashed(self) -> HashedRows:
        table = self.computed.table
        return HashedRows(table, self.sandbox.hashes(table, table.column_names))

    def _table(self, names: Sequence[str]) -> pa.Table:
        return self.computed.table

    def _inside(self, names: Sequence[str], window: Window) -> pa.Table:
        with duck.registered(self.sandbox.db, {"_rows": self.computed.table}):
            query = f"SELECT {duck.names(names)} FROM ({window.keyed('_rows')}) WHERE {window.condition(self.times)}"
            return duck.fetch(self.sandbox.db, query)


@dataclass(eq=False)
class SeriesResult(Result):
    """The rows of a series at one cutoff."""

    series: Series
    cutoff: datetime

    @property
    def digest(self) -> Digest:
        return self.series.digest(self.cutoff)

    @property
    def size(self) -> float:
        return self.digest.rows * self.series.width

    @unshared_property
    def rows(self) -> Rows:
        with self.sandbox.contained():
            return Rows(self.table(), self.columns)

    def may_repeat(self, key: list[str]) -> bool:
        return self.series.may_repeat(key, self.cutoff) and super().may_repeat(key)

    def head(self, limit: int) -> pa.Table:
        return self.series.head(self.cutoff, limit)

    def unshared(self, other: "SeriesResult") -> Rows:
        """Without most of the rows that another result, with the same columns, has too."""
        return Rows(self.series.unshared(other.series, self.cutoff), self.columns)

    def since(self, cutoff: datetime, digest: str, result: Result | None) -> Stretch | None:
        is_own = isinstance(result, SeriesResult) and result.series is self.series
        if cutoff < self.cutoff and (is_own or self._had(cutoff, digest)):
            return Stretch(self.series, cutoff, self.cutoff)
        return None

    def _had(self, cutoff: datetime, digest: str) -> bool:
        """A digest proves that the series has those rows, but for the sign of a zero."""
        is_exact = len(distinguishing(self.columns)) == len(self.columns)
        return is_exact and cutoff in self.series and self.series.digest(cutoff).value == digest

    @contextmanager
    def query(self, db: duck.Connection) -> Iterator[str]:
        yield self.series.at(self.cutoff)

    def _table(self, names: Sequence[str]) -> pa.Table:
        return self.series.rows(self.cutoff, names)

    def _inside(self, names: Sequence[str], window: Window) -> pa.Table:
        index = self.series.index(window.keyed, window.keys + window.filters)
        inside = window.condition(self.times, any_raised=index.any_raised)
        return self.series.in_order(index, names, f"{inside} AND {self.series.holds(self.cutoff)}")
