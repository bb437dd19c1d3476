"""The rows by which two results of a model differ. Digesting or storing those is cheaper than doing so for all."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from replay_pipeline.timeline.arrays import contiguous, to_arrow


class Delta(NamedTuple):
    removed: pa.Table
    added: pa.Table

    @property
    def size(self) -> int:
        return len(self.removed) + len(self.added)


class HashedRows:
    """A table with a quick hash of each row. The hashes only propose pairs of rows, which are then compared."""

    def __init__(self, table: pa.Table, hashes: NDArray[np.uint64]) -> None:
        self.table = table
        self._order = np.argsort(hashes)
        self._hashes = hashes[self._order]

    def since(self, old: "HashedRows") -> Delta:
        # The nth row with a hash is paired with the old table's nth.
        nth = np.arange(len(self._hashes)) - np.searchsorted(self._hashes, self._hashes)
        places = np.searchsorted(old._hashes, self._hashes) + nth
        paired = places < len(old._hashes)
        paired[paired] = old._hashes[places[paired]] == self._hashes[paired]
        kept, theirs = self._order[paired], old._order[places[paired]]
        if not _bits(self.table.take(to_arrow(kept))).equals(_bits(old.table.take(to_arrow(theirs)))):
            return Delta(old.table, self.table)
        return Delta(_without(old.table, theirs), _without(self.table, kept))


def _without(table: pa.Table, rows: NDArray[np.intp]) -> pa.Table:
    left = np.ones(len(table), dtype=bool)
    left[rows] = False
    return table.take(to_arrow(np.flatnonzero(left)))


def _bits(table: pa.Table) -> pa.Table:
    """Floats as integers, so that NaN equals NaN and 0.0 does not equal -0.0."""
    integers = {pa.float32(): pa.int32(), pa.float64(): pa.int64()}
    columns = [contiguous(each).view(integers[each.type]) if each.type in integers else each for each in table.columns]
    return pa.Table.from_arrays(columns, names=table.column_names)
