"""Snapshots at many cutoffs from one pass over the history: intervals once, then a filter per cutoff."""

import threading
import uuid
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from replay_pipeline import duck
from replay_pipeline.digest import Digest, Digester
from replay_pipeline.project.times import microseconds
from replay_pipeline.timeline.arrays import contiguous, to_arrow, to_numpy
from replay_pipeline.timeline.as_of import RowVersions, known_at

_BATCH_ROWS = 1 << 18
_SMALL_DICTIONARY = 4096
Positions = NDArray[Any]


class SnapshotSeries:
    """One source's snapshots at given cutoffs. Threads may share it, and the lock that guards its connection."""

    def __init__(
        self, db: duck.Connection, lock: threading.RLock, versions: RowVersions, cutoffs: Iterable[datetime]
    ) -> None:
        self._db = db
        self._lock = lock
        self._versions = versions
        self._cutoffs = {cutoff: index for index, cutoff in enumerate(sorted(set(cutoffs)))}
        self._times = np.array([microseconds(cutoff) for cutoff in self._cutoffs], dtype=np.int64)
        self._table = f"series_{uuid.uuid4().hex}"
        self._digests: list[Digest] | None = None
        self._spans: tuple[Positions, Positions] | None = None
        self._columns: dict[str, pa.Array | _Text] = {}
        self._deltas: dict[str, str] = {}
        with lock:
            versions.write_intervals(db, self._table, versions.columns, self._cutoffs)

    def __contains__(self, cutoff: datetime) -> bool:
        return cutoff in self._cutoffs

    def close(self) -> None:
        with self._lock:
            for table in (self._table, *self._deltas.values()):
                self._db.execute(f"DROP TABLE {table}")

    def digest(self, cutoff: datetime) -> Digest:
        with self._lock:
            if self._digests is None:
                self._digests = self._all_digests()
        return self._digests[self._cutoffs[cutoff]]

    def rows(self, cutoff: datetime, columns: Sequence[str]) -> pa.Table:
        """A snapshot in identity order. Nothing about it, down to its layout in memory, depends on other rows."""
        if self._spans is None or any(column not in self._columns for column in columns):
            self._load(columns)
        assert self._spans is not None
        (first, last), index = self._spans, self._cutoffs[cutoff]
        chosen = np.flatnonzero((first <= index) & (last > index))
        taken = [
            values.take(chosen) if isinstance(values, _Text) else pc.take(values, to_arrow(chosen), boundscheck=False)
            for values in map(self._columns.__getitem__, columns)
        ]
        return pa.Table.from_arrays(taken, names=list(columns))

    def head(self, cutoff: datetime, limit: int) -> pa.Table:
        with self._lock:
            return self._db.sql(f"{self._at(self._table, cutoff)} LIMIT {limit}").to_arrow_table()

    def unshared(self, other: "SnapshotSeries", cutoff: datetime) -> pa.Table:
        """A snapshot without most of the rows that another series, with the same columns, has too."""
        with self._lock:
            if other._table not in self._deltas:
                delta = self._deltas[other._table] = f"{self._table}_{other._table}"
                self._db.execute(f"CREATE TABLE {delta} AS FROM {self._table} EXCEPT ALL FROM {other._table}")
            return self._db.sql(self._at(self._deltas[other._table], cutoff)).to_arrow_table()

    def _at(self, table: str, cutoff: datetime) -> str:
        return f"SELECT {duck.names(self._versions.columns)} FROM {table} WHERE {known_at(microseconds(cutoff))}"

    def _span(self, intervals: pa.RecordBatch | pa.Table) -> tuple[Positions, Positions]:
        """Each interval as the index of the first cutoff that sees it, and of the first that no longer does."""
        first, last = (np.searchsorted(self._times, to_numpy(intervals[end])) for end in ("_known_from", "_known_to"))
        narrow = np.min_scalar_type(len(self._times))
        return first.astype(narrow), last.astype(narrow)

    def _all_digests(self) -> list[Digest]:
        """A row's hash joins a running sum where its interval begins and leaves it where that ends."""
        digester = Digester(self._db, f"SELECT {duck.names(self._versions.columns)} FROM {self._table}")
        hashed = self._db.sql(f"""
            SELECT _known_from, _known_to, {digester.halves("_hash")}
            FROM (SELECT _known_from, _known_to, {digester.row_hash} AS _hash FROM {self._table})
        """)
        # Line 0 counts rows. The others add up 32 bits of the hash each, which leaves room for the carries.
        steps = np.zeros((5, len(self._times) + 1), dtype=np.int64)
        for batch in hashed.to_arrow_reader(_BATCH_ROWS):
            first, last = self._span(batch)
            halves = (to_numpy(batch[half]) for half in ("_low", "_high"))
            parts = [part.astype(np.int64) for half in halves for part in (half & 0xFFFFFFFF, half >> 32)]
            for line, part in zip(steps, [np.ones(len(first), dtype=np.int64), *parts], strict=True):
                np.add.at(line, first, part)
                np.subtract.at(line, last, part)
        return [
            digester.finish(count, sum(part << (32 * place) for place, part in enumerate(parts)))
            for count, *parts in steps.cumsum(axis=1).T.tolist()
        ]

    def _load(self, columns: Sequence[str]) -> None:
        with self._lock:
            if self._spans is None:
                ends = self._db.sql(f"SELECT _known_from, _known_to FROM {self._table}").to_arrow_table()
                self._spans = self._span(ends)
            for column in columns:
                if column not in self._columns:
                    values = self._db.sql(f"SELECT {duck.name(column)} FROM {self._table}").to_arrow_table()[0]
                    is_text = self._versions.columns[column] == "VARCHAR"
                    self._columns[column] = _Text(values) if is_text else contiguous(values)


class _Text:
    """A text column as codes, which are cheaper to filter, group and join than strings.

    Each snapshot gets a dictionary of exactly its own values, sorted. One shared dictionary would let later strings
    steer the engine's choices, and with them the order of a float sum.
    """

    def __init__(self, values: pa.ChunkedArray) -> None:
        encoded = pc.dictionary_encode(contiguous(values.cast(pa.large_string())), null_encoding="encode")
        self._codes, self._dictionary = to_numpy(encoded.indices), encoded.dictionary
        self._sorted = len(self._dictionary) <= _SMALL_DICTIONARY
        if self._sorted:
            self._codes, self._dictionary = self._compact(self._codes, np.arange(len(self._dictionary)))

    def take(self, chosen: NDArray[Any]) -> pa.Array:
        codes, dictionary = self._codes.take(chosen), self._dictionary
        present = np.zeros(len(dictionary), dtype=bool)
        present[codes[:_SMALL_DICTIONARY]] = True
        if not present.all():
            present[codes] = True
        used = np.flatnonzero(present)
        if not 0 < len(used) <= _SMALL_DICTIONARY:
            return dictionary.take(to_arrow(codes))
        if not (self._sorted and len(used) == len(dictionary)):
            codes, dictionary = self._compact(codes, used)
        # NULL sorts last.
        valid = codes != len(used) - 1 if dictionary.null_count else None
        return pa.DictionaryArray.from_arrays(to_arrow(codes, valid), dictionary, safe=False)

    def _compact(self, codes: NDArray[Any], used: NDArray[Any]) -> tuple[NDArray[Any], pa.Array]:
        values = self._dictionary.take(to_arrow(used))
        order = to_numpy(pc.array_sort_indices(values))
        places = np.empty(len(self._dictionary), dtype=np.int16)
        places[used[order]] = np.arange(len(used))
        return places.take(codes), values.take(to_arrow(order))
