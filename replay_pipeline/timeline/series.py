"""Rows with the spans of cutoffs that hold them. The rows at a cutoff are a filter, and all digests one running sum."""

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
from replay_pipeline.timeline.arrays import at_least_one, by_first_column, contiguous, to_arrow, to_numpy
from replay_pipeline.timeline.as_of import RowVersions, known_at
from replay_pipeline.timeline.text_codes import TextCodes

T = TypeVar("T")
_BATCH_ROWS = 1 << 18
_HEAD_ROWS = 2048
_CACHE_SHARE = 0.1
Positions = NDArray[Any]


def row_bytes(columns: Mapping[str, str]) -> str:
    """An expression for about how much memory a row takes."""
    texts = (f"strlen({duck.name(name)})" for name, kind in columns.items() if kind == "VARCHAR")
    return f"list_sum([{', '.join([str(8 * len(columns)), *texts])}])"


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
    """The rows of `relation` at given cutoffs. It has the `columns`, and two numbers: `_known_from` is that of the
    first cutoff that holds a row, and `_known_to` that of the first which no longer does.

    Threads may share a series, if `connection` gives each its own.
    """

    def __init__(
        self, connection: Callable[[], duck.Connection], columns: Mapping[str, str], cutoffs: Iterable[datetime]
    ) -> None:
        self.columns = dict(columns)
        self.relation = f"series_{uuid.uuid4().hex}"
        self._connection = connection
        self._locks: dict[Hashable, threading.RLock] = {}
        self.is_view = False
        self.cutoffs = sorted(set(cutoffs))
        self._cutoffs = {cutoff: index for index, cutoff in enumerate(self.cutoffs)}
        self._made: list[str] = []
        self._kept: dict[Hashable, Any] = {}
        self._arrays: dict[str, pa.Array | TextCodes] = {}

    def __contains__(self, cutoff: datetime) -> bool:
        return cutoff in self._cutoffs

    @property
    def db(self) -> duck.Connection:
        return self._connection()

    @property
    def size(self) -> int:
        return int(self.fetch(f"SELECT count(*) FROM {self.relation}")[0][0].as_py())

    @property
    def width(self) -> float:
        """The mean of `row_bytes`."""
        query = f"SELECT coalesce(avg({row_bytes(self.columns)}), 0) FROM {self.relation}"
        return self.once("width", lambda: float(self.fetch(query)[0][0].as_py()))

    def number(self, cutoff: datetime) -> int:
        return self._cutoffs[cutoff]

    def holds(self, cutoff: datetime) -> str:
        """The condition for the rows at a cutoff."""
        return known_at(self._cutoffs[cutoff])

    def numbered(self, column: str) -> str:
        """A relation with one more column, which rises in the rows' fixed order."""
        number = "row_number() OVER ()" if "rowid" in map(str.lower, self.columns) else "rowid"
        return f"(SELECT *, {number} AS {column} FROM {self._ordered()})"

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What is derived from a series is made once, and kept for as long as the series."""
        if key not in self._kept:
            with self._locks.setdefault(key, threading.RLock()):
                if key not in self._kept:
                    self._kept[key] = make()
        found: T = self._kept[key]
        return found

    def close(self) -> None:
        for each in list(self._kept.values()):
            if isinstance(each, Series):
                each.close()
        while self._made:
            self.db.execute(f"DROP {self._made.pop()}")

    def table(self, query: str) -> str:
        """Keep a query's rows for as long as the series, and return the table's name."""
        self.db.execute(f"CREATE TABLE {(name := f'series_{uuid.uuid4().hex}')} AS {query}")
        self._made.append(f"TABLE {name}")
        return name

    def digest(self, cutoff: datetime) -> Digest:
        return self.once("sums", self._running_sums)[0][self._cutoffs[cutoff]]

    def turnover(self, since: datetime, cutoff: datetime) -> int:
        """At most how many rows came or went between two cutoffs."""
        events = self.once("sums", self._running_sums)[1]
        return events[self._cutoffs[cutoff]] - events[self._cutoffs[since]]

    def rows(self, cutoff: datetime, columns: Sequence[str]) -> pa.Table:
        """The rows in their fixed order. Nothing about them, down to their layout in memory, depends on other rows."""
        if not all(self._is_cached(column) for column in columns):
            table = self.fetch(f"SELECT {duck.names(columns)} FROM {self._ordered()} WHERE {self.holds(cutoff)}")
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
        return duck.fetch(self.db, query)

    def at(self, cutoff: datetime, relation: str | None = None, also: Sequence[str] = ()) -> str:
        """The query for the rows at a cutoff, in no particular order."""
        return (
            f"SELECT {duck.names([*self.columns, *also])} FROM {relation or self.relation} WHERE {self.holds(cutoff)}"
        )

    def head(self, cutoff: datetime, limit: int) -> pa.Table:
        """The first rows at a cutoff. They are nearly always among the first of all, which are fetched once."""
        relation = self.relation if self.is_view else self._ordered()
        first = self.once("head", lambda: self.fetch(f"FROM {relation} LIMIT {_HEAD_ROWS}"))
        known = self._known(self._span(first), cutoff)
        if len(known) < limit and len(first) == _HEAD_ROWS:
            return self.fetch(f"{self.at(cutoff, relation)} LIMIT {limit}")
        return first.select(list(self.columns)).take(to_arrow(known[:limit]))

    def unshared(self, other: "Series", cutoff: datetime) -> pa.Table:
        """The rows without most of those that another series, with the same columns, has too."""
        if self.cutoffs != other.cutoffs:
            return self.fetch(f"{self.at(cutoff)} EXCEPT ALL {other.at(cutoff)}")
        query = f"FROM {self.relation} EXCEPT ALL FROM {other.relation}"
        return self.fetch(self.at(cutoff, self.once(other.relation, lambda: self.table(query))))

    def may_repeat(self, key: Sequence[str], cutoff: datetime) -> bool:
        """False if no two rows at the cutoff have the same key."""

        def overlaps() -> NDArray[np.int64]:
            hashed = f"SELECT hash({duck.names(key)}) AS _hash, _known_from, _known_to FROM {self.relation}"
            twice = f"SELECT _hash FROM ({hashed}) GROUP BY ALL HAVING count(*) > 1"
            repeated = f"FROM ({hashed}) SEMI JOIN ({twice}) USING (_hash)"
            before = "PARTITION BY _hash ORDER BY _known_from ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
            ends = f"SELECT _known_from, _known_to, max(_known_to) OVER ({before}) AS _until FROM ({repeated})"
            found = (
                f"SELECT _known_from, least(_known_to, _until) AS _known_to FROM ({ends}) WHERE _known_from < _until"
            )
            first, last = (np.bincount(each, minlength=len(self.cutoffs) + 1) for each in self._span(self.fetch(found)))
            return np.cumsum(first - last)

        return bool(self.once(("key", *key), overlaps)[self._cutoffs[cutoff]])

    def index(self, keyed: Callable[[str], str], name: Hashable) -> Index:
        """`keyed` adds `_key0` and `_raised` to a relation. In order of the key, a range of it is a few row groups."""

        def make() -> Index:
            relation, order = self._sortable()
            table = self.table(f"{keyed(relation)} ORDER BY _key0")
            return Index(table, order, duck.row(self.db, f"SELECT coalesce(bool_or(_raised), false) FROM {table}")[0])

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
                width = row_bytes({column: self.columns[column]})
                (size,) = duck.row(self.db, f"SELECT coalesce(sum({width}), 0) FROM {self._ordered()}")
                if (used := self._kept.get("cached bytes", 0) + size) > limit * _CACHE_SHARE:
                    return False
                self._kept["cached bytes"] = used
            values = self.db.sql(f"SELECT {duck.name(column)} FROM {self._ordered()}").to_arrow_table()[0]
            self._arrays[column] = self._array(column, values)
            return True

        return self.once(("column", column), load)

    def _known(self, spans: tuple[Positions, Positions], cutoff: datetime) -> Positions:
        (first, last), index = spans, self._cutoffs[cutoff]
        return np.flatnonzero((first <= index) & (last > index))

    def _spans(self) -> tuple[Positions, Positions]:
        reader = self.db.sql(f"SELECT _known_from, _known_to FROM {self._ordered()}").to_arrow_reader(_BATCH_ROWS)
        first, last = zip(*map(self._span, at_least_one(reader)), strict=True)
        return np.concatenate(first), np.concatenate(last)

    def _span(self, intervals: pa.RecordBatch | pa.Table) -> tuple[Positions, Positions]:
        first, last = (to_numpy(intervals[end]) for end in ("_known_from", "_known_to"))
        narrow = np.min_scalar_type(len(self.cutoffs))
        return first.astype(narrow), last.astype(narrow)

    def _running_sums(self) -> tuple[list[Digest], list[int]]:
        """For each cutoff, the digest, and how many rows have come or gone so far.

        A row's hash joins the sum where its interval begins, and leaves it where that ends.
        """
        digester = Digester(self.db, f"SELECT {duck.names(self.columns)} FROM {self.relation}")
        hashed = self.db.sql(f"""
            SELECT _known_from, _known_to, {digester.halves("_hash")}
            FROM (SELECT _known_from, _known_to, {digester.row_hash} AS _hash FROM {self.relation})
        """)
        # Line 0 counts rows. The others add up 32 bits of the hash each, which leaves room for the carries.
        steps = np.zeros((5, len(self.cutoffs) + 1), dtype=np.int64)
        events = np.zeros(len(self.cutoffs) + 1, dtype=np.int64)
        for batch in hashed.to_arrow_reader(_BATCH_ROWS):
            first, last = self._span(batch)
            events += np.bincount(np.concatenate([first, last])[np.tile(first < last, 2)], minlength=len(events))
            halves = (to_numpy(batch[half]) for half in ("_low", "_high"))
            parts = [part.astype(np.int64) for half in halves for part in (half & 0xFFFFFFFF, half >> 32)]
            for line, part in zip(steps, [np.ones(len(first), dtype=np.int64), *parts], strict=True):
                np.add.at(line, first, part)
                np.subtract.at(line, last, part)
        digests = [
            digester.finish(count, sum(part << (32 * place) for place, part in enumerate(parts)))
            for count, *parts in steps.cumsum(axis=1).T.tolist()
        ]
        return digests, events.cumsum().tolist()


class SnapshotSeries(Series):
    """A source's snapshots, in order of identity. A single one is made the plain way."""

    def __init__(
        self, connection: Callable[[], duck.Connection], versions: RowVersions, cutoffs: Iterable[datetime]
    ) -> None:
        super().__init__(connection, versions.columns, cutoffs)
        # Often nothing asks for the order of a single one.
        self._unsorted = versions.identity if len(self.cutoffs) == 1 and {*versions.identity} <= {*self.columns} else []
        if len(self.cutoffs) == 1:
            rows = versions.plain_snapshot(self.cutoffs[0], in_order=not self._unsorted)
            self.db.execute(f"CREATE TABLE {self.relation} AS SELECT *, 0 AS _known_from, 1 AS _known_to FROM ({rows})")
        else:
            versions.write_intervals(self.db, self.relation, versions.columns, self.cutoffs, numbered=True)
        self._made.append(f"TABLE {self.relation}")

    def _sortable(self) -> tuple[str, list[str]]:
        return self.numbered("_fixed_order"), ["_fixed_order"]

    def _ordered(self) -> str:
        query = f"FROM {self.relation} ORDER BY {duck.names(self._unsorted)}"
        return self.once("ordered", lambda: self.table(query)) if self._unsorted else self.relation

    def _array(self, column: str, values: pa.ChunkedArray) -> pa.Array | TextCodes:
        return TextCodes(values) if self.columns[column] == "VARCHAR" else contiguous(values)


class DerivedSeries(Series):
    """A model's rows, sorted by all columns like any model's. Making it computes every row, and raises if any does."""

    def __init__(
        self, base: Series, query: str, columns: Mapping[str, str], values: object = None, *, may_be_view: bool = False
    ) -> None:
        super().__init__(base._connection, columns, base.cutoffs)
        # A view takes no memory, but views over views would take ever longer to plan.
        self.is_view = may_be_view and not base.is_view
        kind = "VIEW" if self.is_view else "TABLE"
        self.db.execute(f"CREATE {kind} {self.relation} AS {query}", values or None)
        self._made.append(f"{kind} {self.relation}")
        self.once("sums", self._running_sums)

    def _sortable(self) -> tuple[str, list[str]]:
        return self.relation, list(self.columns)

    def _ordered(self) -> str:
        return self.once("ordered", lambda: self.table(f"FROM {self.relation} ORDER BY {duck.names(self.columns)}"))
