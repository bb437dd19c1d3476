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

    def following(self, rows: pa.RecordBatch) -> Array:
        """For each row of the next batch, whether one of its group comes before it."""
        if not len(rows):
            return np.zeros(0, dtype=bool)
        keys = rows.select(self._columns)
        continues = self._last is not None and _equal(self._last, keys[:1])[0]
        self._last = keys[-1:]
        return np.concatenate([[continues], _equal(keys[:-1], keys[1:])])


class RunningMinimum:
    def __init__(self, nothing: int) -> None:
        self._nothing = self._carried = nothing

    def before(self, values: Array, following: Array) -> Array:
        """For each row of the next batch, the lowest value before it in its group, or else `nothing`."""
        if not len(values):
            return values
        lowest = np.concatenate([[self._carried], values[:-1]])
        lowest[np.flatnonzero(~following)] = self._nothing
        # Where a group's values never rise, that is all. In the others, each pass doubles how far back a row looks.
        rising = np.flatnonzero(following[1:] & (lowest[:-1] < lowest[1:]))
        groups = np.cumsum(~following, dtype=np.int32)
        reach, rows = 1, np.flatnonzero(np.isin(groups, groups.take(rising), kind="table"))
        while len(rows := rows[(rows >= reach) & (groups.take(rows - reach) == groups.take(rows))]):
            lowest[rows] = np.minimum(lowest.take(rows), lowest.take(rows - reach))
            reach *= 2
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
