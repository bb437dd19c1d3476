"""Rows with the intervals in which they hold. The rows at a cutoff are a filter, and all digests one running sum."""

import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from replay_pipeline import duck
from replay_pipeline.digest import Digest, Digester
from replay_pipeline.project.times import microseconds
from replay_pipeline.timeline.arrays import at_least_one, by_first_column, contiguous, to_arrow, to_numpy
from replay_pipeline.timeline.as_of import RowVersions, known_at
from replay_pipeline.timeline.text_codes import TextCodes

T = TypeVar("T")
_BATCH_ROWS = 1 << 18
_HEAD_ROWS = 2048
_CACHE_SHARE = 0.1
Positions = NDArray[Any]


@dataclass
class Index:
    """A copy of a series in order of `_key0`. The columns `order` give its rows their fixed order again.

    The first of them is `decisive` until it turns out to be anything but a unique integer.
    """

    table: str
    order: list[str]
    any_raised: bool
    decisive: bool = True


class Series(ABC):
    """The rows of `relation` at given cutoffs. It has the `columns`, `_known_from` and `_known_to`.

    Threads may share a series, and the lock that guards its connection.
    """

    def __init__(
        self, db: duck.Connection, lock: threading.RLock, columns: Mapping[str, str], cutoffs: Iterable[datetime]
    ) -> None:
        self.columns = dict(columns)
        self.relation = f"series_{uuid.uuid4().hex}"
        self._db = db
        self._lock = lock
        self._cutoffs = {cutoff: index for index, cutoff in enumerate(sorted(set(cutoffs)))}
        self._times = np.array([microseconds(cutoff) for cutoff in self._cutoffs], dtype=np.int64)
        self._made: list[str] = []
        self._kept: dict[Hashable, Any] = {}
        self._arrays: dict[str, pa.Array | TextCodes] = {}

    def __contains__(self, cutoff: datetime) -> bool:
        return cutoff in self._cutoffs

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What is derived from a series is made once, and kept for as long as the series."""
        if key not in self._kept:
            with self._lock:
                if key not in self._kept:
                    self._kept[key] = make()
        found: T = self._kept[key]
        return found

    def close(self) -> None:
        with self._lock:
            for each in self._kept.values():
                if isinstance(each, Series):
                    each.close()
            for made in reversed(self._made):
                self._db.execute(f"DROP {made}")

    def table(self, query: str) -> str:
        """Keep a query's rows for as long as the series, and return the table's name."""
        name = f"{self.relation}_{len(self._made)}"
        with self._lock:
            self._db.execute(f"CREATE TABLE {name} AS {query}")
            self._made.append(f"TABLE {name}")
        return name

    def digest(self, cutoff: datetime) -> Digest:
        digester, sums, _ = self.once("sums", self._running_sums)
        return digester.finish(*sums[self._cutoffs[cutoff]])

    def digest_since(self, start: Digest, since: datetime, cutoff: datetime) -> Digest | None:
        """From the digest at an earlier cutoff. The series needs to hold only the rows that came or went in between.

        None if that digest is not of these columns.
        """
        digester, sums, _ = self.once("sums", self._running_sums)
        if digester.finish(start.rows, start.total) != start:
            return None
        (rows, total), (rows_then, total_then) = (sums[self._cutoffs[each]] for each in (cutoff, since))
        return digester.finish(start.rows + rows - rows_then, start.total + total - total_then)

    def turnover(self, since: datetime, cutoff: datetime) -> int:
        """At most how many rows came or went between two cutoffs."""
        events = self.once("sums", self._running_sums)[2]
        return events[self._cutoffs[cutoff]] - events[self._cutoffs[since]]

    def rows(self, cutoff: datetime, columns: Sequence[str]) -> pa.Table:
        """The rows in their fixed order. Nothing about them, down to their layout in memory, depends on other rows."""
        if not all(self._is_cached(column) for column in columns):
            table = self.fetch(
                f"SELECT {duck.names(columns)} FROM {self._ordered()} WHERE {known_at(microseconds(cutoff))}"
            )
            arrays, chosen = [self._array(name, table[name]) for name in columns], np.arange(len(table))
        else:
            arrays = [self._arrays[name] for name in columns]
            chosen = self._known(self.once("spans", self._spans), cutoff)
        taken = [
            values.take(chosen)
            if isinstance(values, TextCodes)
            else pc.take(values, to_arrow(chosen), boundscheck=False)
            for values in arrays
        ]
        return pa.Table.from_arrays(taken, names=list(columns))

    def fetch(self, query: str) -> pa.Table:
        """On a connection of its own, so that threads need not wait for each other."""
        return duck.fetch(self._db, query)

    def at(self, cutoff: datetime, relation: str | None = None) -> str:
        """The query for the rows at a cutoff, in no particular order."""
        return (
            f"SELECT {duck.names(self.columns)} FROM {relation or self.relation} WHERE {known_at(microseconds(cutoff))}"
        )

    def head(self, cutoff: datetime, limit: int) -> pa.Table:
        """The first rows at a cutoff. They are nearly always among the first of all, which are fetched once."""
        first = self.once("head", lambda: self.fetch(f"FROM {self.relation} LIMIT {_HEAD_ROWS}"))
        known = self._known(self._span(first), cutoff)
        if len(known) < limit and len(first) == _HEAD_ROWS:
            return self.fetch(f"{self.at(cutoff)} LIMIT {limit}")
        return first.select(list(self.columns)).take(to_arrow(known[:limit]))

    def unshared(self, other: "Series", cutoff: datetime) -> pa.Table:
        """The rows without most of those that another series, with the same columns, has too."""
        query = f"FROM {self.relation} EXCEPT ALL FROM {other.relation}"
        return self.fetch(self.at(cutoff, self.once(other.relation, lambda: self.table(query))))

    def may_repeat(self, key: Sequence[str], cutoff: datetime) -> bool:
        """False if no two rows at the cutoff have the same key."""

        def overlaps() -> NDArray[np.int64]:
            before = (
                f"PARTITION BY {duck.names(key)} ORDER BY _known_from ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
            )
            ends = f"SELECT _known_from, _known_to, max(_known_to) OVER ({before}) AS _until FROM {self.relation}"
            found = (
                f"SELECT _known_from, least(_known_to, _until) AS _known_to FROM ({ends}) WHERE _known_from < _until"
            )
            first, last = (np.bincount(each, minlength=len(self._times) + 1) for each in self._span(self.fetch(found)))
            return np.cumsum(first - last)

        return bool(self.once(("key", *key), overlaps)[self._cutoffs[cutoff]])

    def index(self, keyed: Callable[[str], str], name: Hashable) -> Index:
        """`keyed` adds `_key0` and `_raised` to a relation. In order of the key, a range of it is a few row groups."""

        def make() -> Index:
            relation, order = self._sortable()
            table = self.table(f"{keyed(relation)} ORDER BY _key0")
            return Index(table, order, duck.row(self._db, f"SELECT coalesce(bool_or(_raised), false) FROM {table}")[0])

        return self.once(("index", name), make)

    def in_order(self, index: Index, columns: Sequence[str], condition: str) -> pa.Table:
        """The rows of an index that meet a condition."""
        rows = f"FROM {index.table} WHERE {condition}"
        if index.decisive:
            found = self.fetch(f"SELECT {duck.names([index.order[0], *columns])} {rows}")
            if (found := by_first_column(found)) is not None:
                return found.remove_column(0)
            index.decisive = False
        return self.fetch(f"SELECT {duck.names(columns)} {rows} ORDER BY {duck.names(index.order)}")

    @abstractmethod
    def _sortable(self) -> tuple[str, list[str]]:
        """A relation, and the columns that put its rows in their fixed order."""

    @abstractmethod
    def _ordered(self) -> str:
        """A table whose rows are in their fixed order."""

    def _array(self, column: str, values: pa.ChunkedArray) -> pa.Array | TextCodes:
        return contiguous(values)

    def _is_cached(self, column: str) -> bool:
        """Load a column over all cutoffs, unless that would take more than its share of the memory limit."""

        def load() -> bool:
            if limit := duck.memory_limit():
                width = f"8 + strlen({duck.name(column)})" if self.columns[column] == "VARCHAR" else "8"
                (size,) = duck.row(self._db, f"SELECT coalesce(sum({width}), 0) FROM {self._ordered()}")
                if (used := self._kept.get("cached bytes", 0) + size) > limit * _CACHE_SHARE:
                    return False
                self._kept["cached bytes"] = used
            values = self._db.sql(f"SELECT {duck.name(column)} FROM {self._ordered()}").to_arrow_table()[0]
            self._arrays[column] = self._array(column, values)
            return True

        return self.once(("column", column), load)

    def _known(self, spans: tuple[Positions, Positions], cutoff: datetime) -> Positions:
        (first, last), index = spans, self._cutoffs[cutoff]
        return np.flatnonzero((first <= index) & (last > index))

    def _spans(self) -> tuple[Positions, Positions]:
        reader = self._db.sql(f"SELECT _known_from, _known_to FROM {self._ordered()}").to_arrow_reader(_BATCH_ROWS)
        first, last = zip(*map(self._span, at_least_one(reader)), strict=True)
        return np.concatenate(first), np.concatenate(last)

    def _span(self, intervals: pa.RecordBatch | pa.Table) -> tuple[Positions, Positions]:
        """Each interval as the index of the first cutoff that sees it, and of the first that no longer does."""
        first, last = (np.searchsorted(self._times, to_numpy(intervals[end])) for end in ("_known_from", "_known_to"))
        narrow = np.min_scalar_type(len(self._times))
        return first.astype(narrow), last.astype(narrow)

    def _running_sums(self) -> tuple[Digester, list[tuple[int, int]], list[int]]:
        """For each cutoff, the number of rows with the sum of their hashes, and how many have come or gone so far.

        A row's hash joins the sum where its interval begins, and leaves it where that ends.
        """
        digester = Digester(self._db, f"SELECT {duck.names(self.columns)} FROM {self.relation}")
        hashed = self._db.sql(f"""
            SELECT _known_from, _known_to, {digester.halves("_hash")}
            FROM (SELECT _known_from, _known_to, {digester.row_hash} AS _hash FROM {self.relation})
        """)
        # Line 0 counts rows. The others add up 32 bits of the hash each, which leaves room for the carries.
        steps = np.zeros((5, len(self._times) + 1), dtype=np.int64)
        events = np.zeros(len(self._times) + 1, dtype=np.int64)
        for batch in hashed.to_arrow_reader(_BATCH_ROWS):
            first, last = self._span(batch)
            events += np.bincount(np.concatenate([first, last])[np.tile(first < last, 2)], minlength=len(events))
            halves = (to_numpy(batch[half]) for half in ("_low", "_high"))
            parts = [part.astype(np.int64) for half in halves for part in (half & 0xFFFFFFFF, half >> 32)]
            for line, part in zip(steps, [np.ones(len(first), dtype=np.int64), *parts], strict=True):
                np.add.at(line, first, part)
                np.subtract.at(line, last, part)
        sums = [
            (count, sum(part << (32 * place) for place, part in enumerate(parts)))
            for count, *parts in steps.cumsum(axis=1).T.tolist()
        ]
        return digester, sums, events.cumsum().tolist()


class SnapshotSeries(Series):
    """A source's snapshots, in order of identity."""

    def __init__(
        self, db: duck.Connection, lock: threading.RLock, versions: RowVersions, cutoffs: Iterable[datetime]
    ) -> None:
        super().__init__(db, lock, versions.columns, cutoffs)
        with lock:
            versions.write_intervals(db, self.relation, versions.columns, self._cutoffs)
        self._made.append(f"TABLE {self.relation}")

    def _sortable(self) -> tuple[str, list[str]]:
        return f"(SELECT *, {self._row_number} AS _fixed_order FROM {self.relation})", ["_fixed_order"]

    @property
    def _row_number(self) -> str:
        return "row_number() OVER ()" if "rowid" in map(str.lower, self.columns) else "rowid"

    def _ordered(self) -> str:
        return self.relation

    def _array(self, column: str, values: pa.ChunkedArray) -> pa.Array | TextCodes:
        return TextCodes(values) if self.columns[column] == "VARCHAR" else contiguous(values)


class DerivedSeries(Series):
    """A row-wise model's rows, sorted by all columns like any model's. Unless it is known to be `sound`, making it
    computes every row, and so raises if any row does."""

    def __init__(self, base: Series, query: str, columns: Mapping[str, str], *, sound: bool) -> None:
        super().__init__(base._db, base._lock, columns, base._cutoffs)
        # A view takes no memory, but views over views would take ever longer to plan.
        self._kind: str = "TABLE" if isinstance(base, DerivedSeries) and base._kind == "VIEW" else "VIEW"
        with self._lock:
            self._db.execute(f"CREATE {self._kind} {self.relation} AS {query}")
            self._made.append(f"{self._kind} {self.relation}")
            if not sound:
                self.once("sums", self._running_sums)

    def _sortable(self) -> tuple[str, list[str]]:
        return self.relation, list(self.columns)

    def _ordered(self) -> str:
        return self.once("ordered", lambda: self.table(f"FROM {self.relation} ORDER BY {duck.names(self.columns)}"))
