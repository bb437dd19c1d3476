"""Decisions in one line, by entity and time, so that the decisions which see a fact are a range of places in it.

Each question is then a few passes over arrays, and its cost does not depend on how facts and decisions pair up: one
entity with a fifth of all rows costs a logarithm more, not a square.
"""

from dataclasses import dataclass

import numpy as np

from replay_pipeline.timeline.arrays import Array

_FLOAT_BITS = 30
_CELLS_PER_PLACE = 2


class Line:
    """Decisions sorted by entity, numbered from 0 without holes, and then by time.

    A grid divides each entity's share of the line evenly by time, so that a search starts next to its answer.
    """

    def __init__(self, entities: Array, times: Array) -> None:
        self.times = times
        self._ends = np.bincount(entities).cumsum()
        self._cells = np.diff(self._ends, prepend=0) * _CELLS_PER_PLACE
        self._origins = self._cells.cumsum() - self._cells
        self._earliest, self._latest = (int(times.min()), int(times.max())) if len(times) else (0, 0)
        filled = np.bincount(self._cell(entities, times), minlength=self._cells.sum())
        self._grid = np.concatenate([[0], filled.cumsum()]).astype(np.int32)

    def within(self, entities: Array, begin: Array, end: Array) -> tuple[Array, Array, Array]:
        """The spans of time that hold a decision of their entity, if that is not -1: indices, first places and ends."""
        tried = np.flatnonzero((entities >= 0) & (begin < end))
        entities, end = entities.take(tried), end.take(tried)
        first, last = self._place(entities, begin.take(tried)), self._ends.take(entities)
        seen = np.flatnonzero((first < last) & (self.times.take(first, mode="clip") < end))
        entities, end, last = entities.take(seen), end.take(seen), last.take(seen).astype(np.int32)
        ending = np.flatnonzero(end <= self._latest)
        last[ending] = self._place(entities.take(ending), end.take(ending))
        return tried.take(seen), first.take(seen), last

    def _cell(self, entities: Array, moments: Array) -> Array:
        span = self._latest - self._earliest + 1
        share = (moments.clip(self._earliest, self._latest) - self._earliest) * (0.999999 / span)
        cells: Array = self._origins.take(entities) + (share * self._cells.take(entities)).astype(np.int64)
        return cells

    def _place(self, entities: Array, moments: Array) -> Array:
        """For each pair, the first place of that entity whose time is not before the moment."""
        cells = self._cell(entities, moments)
        found, high = self._grid.take(cells), self._grid.take(cells + 1)
        searching = np.flatnonzero(found < high)
        low, high, moments = found.take(searching), high.take(searching), moments.take(searching)
        while len(searching):
            middle = (low + high) >> 1
            before = self.times.take(middle) < moments
            low, high = np.where(before, middle + 1, low), np.where(before, high, middle)
            found[searching] = low
            more = np.flatnonzero(low < high)
            searching, low, high, moments = searching.take(more), low.take(more), high.take(more), moments.take(more)
        return found


@dataclass(frozen=True)
class Ranges:
    """Ranges from `first` up to `last`, none of them empty, on a line of `size` places."""

    first: Array
    last: Array
    size: int

    def take(self, chosen: Array) -> "Ranges":
        return Ranges(self.first[chosen], self.last[chosen], self.size)

    def highest(self) -> Array:
        """For each place, the index of the last range that covers it, or -1.

        A range is two blocks of a power of two, which may overlap. Blocks hand down to their halves, largest first.
        """
        levels = (np.frexp(self.last - self.first)[1] - 1).astype(np.int8)
        best = np.full(self.size, -1, dtype=np.int32)
        for level in range(levels.max(initial=-1), -1, -1):
            width = 1 << level
            best[width:] = np.maximum(best[width:], best[:-width])
            own = np.flatnonzero(levels == level).astype(np.int32)
            np.maximum.at(best, self.first[own], own)
            np.maximum.at(best, self.last[own] - width, own)
        return best

    def total(self, values: Array | None = None) -> Array:
        """For each place, the sum over the ranges that cover it of integers of up to 32 bits, or else their count."""
        amounts = np.ones(len(self.first), dtype=np.int64) if values is None else values.astype(np.int64)
        steps = np.zeros(self.size + 1, dtype=np.int64)
        np.add.at(steps, self.first, amounts)
        np.subtract.at(steps, self.last, amounts)
        return steps[:-1].cumsum()

    def wide_total(self, limbs: Array) -> Array:
        """The same for 128-bit integers, each a row of four 32-bit limbs, lowest first. Raises OverflowError."""
        totals, carry = np.empty((self.size, 4), dtype=np.uint32), np.zeros(self.size, dtype=np.int64)
        for place in range(4):
            carry = (carry >> 32) + self.total(limbs[:, place] if place < 3 else limbs[:, place].astype(np.int32))
            totals[:, place] = carry & 0xFFFFFFFF
        if np.any(carry != carry.astype(np.int32)):
            raise OverflowError
        return totals

    def float_total(self, values: Array) -> Array:
        """The same for floats, without drift: a value that has left the window leaves no trace in the sum.

        Each float is cut, at fixed powers of two, into integers that add up exactly. Only joining them rounds.
        """
        finite = np.isfinite(values)
        rest, total, lost = np.where(finite, values, 0), np.zeros(self.size), np.zeros(self.size)
        with np.errstate(over="ignore", invalid="ignore", under="ignore"):
            while largest := np.abs(rest).max(initial=0):
                scale = (int(np.frexp(largest)[1]) - 1) // _FLOAT_BITS * _FLOAT_BITS
                limb = np.trunc(np.ldexp(rest, -scale))
                rest = rest - np.ldexp(limb, scale)
                part = np.ldexp(self.total(limb).astype(np.float64), scale)
                joined = total + part
                lost += np.where(np.abs(total) >= np.abs(part), total - joined + part, part - joined + total)
                total = joined
            total = np.where(np.isfinite(total), total + lost, total)
            if not finite.all():
                for special, marked in (
                    (np.inf, values == np.inf),
                    (-np.inf, values == -np.inf),
                    (np.nan, values != values),
                ):
                    total = np.where(self.total(marked) > 0, total + special, total)
        return total
