"""A running minimum within groups of sorted rows that come in batches. DuckDB's window takes twice as long."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from replay_pipeline.timeline.arrays import Array, to_numpy


class Groups:
    """A group is a run of rows that agree in some columns. It may span batches."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = list(columns)
        self._last: pa.RecordBatch | None = None

    def depths(self, rows: pa.RecordBatch) -> Array:
        """For each row of the next batch, how many of its group come before it. Earlier batches count as one row."""
        keys, places = rows.select(self._columns), np.arange(len(rows), dtype=np.int32)
        if not len(rows):
            return places
        continues = self._last is not None and _equal(self._last, keys[:1])[0]
        begins = np.where(np.concatenate([[continues], _equal(keys[:-1], keys[1:])]), -1, places)
        self._last = keys[-1:]
        depths: Array = places - np.maximum.accumulate(begins)
        return depths


class RunningMinimum:
    def __init__(self, nothing: int) -> None:
        self._nothing = self._carried = nothing

    def before(self, values: Array, depths: Array) -> Array:
        """For each row of the next batch, the lowest value before it in its group, or else `nothing`."""
        if not len(values):
            return values
        lowest = np.where(depths > 0, np.concatenate([[self._carried], values[:-1]]), self._nothing)
        # Each pass doubles how far back a row has looked.
        reach, deep = 1, np.flatnonzero(depths > 1)
        while len(deep):
            lowest[deep] = np.minimum(lowest.take(deep), lowest.take(deep - reach))
            reach *= 2
            deep = deep[depths.take(deep) > reach]
        self._carried = min(lowest[-1], values[-1])
        return lowest


def _equal(left: pa.RecordBatch, right: pa.RecordBatch) -> Array:
    """Row by row, and as SQL groups them: NULL is NULL, and NaN is NaN."""
    found = np.ones(len(left), dtype=bool)
    for one, other in zip(left.columns, right.columns, strict=True):
        equal = pc.equal(one, other)
        if pa.types.is_floating(one.type):
            equal = pc.or_(equal, pc.and_(pc.is_nan(one), pc.is_nan(other)))
        if equal.null_count:
            equal = pc.coalesce(equal, pc.and_(pc.is_null(one), pc.is_null(other)))
        found &= to_numpy(equal.cast(pa.int8())).view(bool)
    return found
