"""Decisions in one line, by entity and time, so that the decisions which see a fact are a range of places in it.

Each lookup is then a few passes over arrays, and its cost does not depend on how facts and decisions pair up: one
entity with a fifth of all rows costs a logarithm more, not a square.
"""

from dataclasses import dataclass

import numpy as np

from replay_pipeline.timeline.arrays import Array

_FLOAT_BITS = 30
_CELLS_PER_PLACE = 2
_ALL, _ALL_BUT_ONE = ~np.uint64(0), ~np.uint64(1)


class DecisionIndex:
    """Decisions sorted by entity, numbered from 0, and then by time.

    Searching the line is slow, since it does not fit the processor's cache. So each entity has a word whose bits say
    which of 64 eras hold one of its decisions, which rules out most short spans. For the rest, a grid divides each
    entity's share of the line evenly by time, so that a search starts next to its answer.
    """

    def __init__(self, entities: Array, times: Array, numbers: int) -> None:
        """No entity, here or in a later lookup, has a number as high as `numbers`."""
        self.times = times
        self._earliest, self._latest = (int(times.min()), int(times.max())) if len(times) else (0, 0)
        self._bounds = np.concatenate([[0], np.bincount(entities, minlength=numbers).cumsum()]).astype(np.int32)
        self._era_bits = ((self._latest - self._earliest) >> 6).bit_length()
        self._eras = np.zeros(len(self._bounds), dtype=np.uint64)  # the last is that of entity -1
        present = np.flatnonzero(np.diff(self._bounds))
        self._eras[present] = np.bitwise_or.reduceat(np.uint64(1) << self._era(times), self._bounds[present])
        filled = np.bincount(self._cell(*self._share(entities), times), minlength=len(times) * _CELLS_PER_PLACE)
        self._grid = np.zeros(len(filled) + 1, dtype=np.int32)
        np.cumsum(filled, out=self._grid[1:])

    def within(self, entities: Array, begin: Array, end: Array) -> tuple[Array, Array, Array]:
        """The spans of time that hold a decision of their entity, if that is not -1: indices, first places and ends."""
        eras = self._eras.take(entities) & (_ALL << self._era(begin)) & ~(_ALL_BUT_ONE << self._era(end))
        tried = np.flatnonzero((eras != 0) & (begin < end))
        (start, last), end = self._share(entities.take(tried)), end.take(tried)
        first = self._place(start, last, begin.take(tried))
        ending = np.flatnonzero(end <= self._latest)
        last[ending] = self._place(start.take(ending), last.take(ending), end.take(ending))
        seen = np.flatnonzero(first < last)
        return tried.take(seen), first.take(seen), last.take(seen)

    def _share(self, entities: Array) -> tuple[Array, Array]:
        """Where each entity's decisions start and stop."""
        return self._bounds.take(entities), self._bounds[1:].take(entities)

    def _elapsed(self, moments: Array) -> Array:
        elapsed: Array = moments.clip(self._earliest, self._latest) - self._earliest
        return elapsed

    def _era(self, moments: Array) -> Array:
        return (self._elapsed(moments) >> self._era_bits).view(np.uint64)

    def _cell(self, start: Array, stop: Array, moments: Array) -> Array:
        share = self._elapsed(moments) * (0.999999 * _CELLS_PER_PLACE / (self._latest - self._earliest + 1))
        cells: Array = (share * (stop - start)).astype(np.int64) + start.astype(np.int64) * _CELLS_PER_PLACE
        return cells

    def _place(self, start: Array, stop: Array, moments: Array) -> Array:
        """In each entity's share, the first place whose time is not before the moment."""
        cells = self._cell(start, stop, moments)
        found, high = self._grid.take(cells), self._grid[1:].take(cells)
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

    def highest(self, ranked: Array) -> Array:
        """For each place, the index of the range that comes last in `ranked` of those that cover it, or -1.

        A range is two blocks of a power of two, which may overlap. Blocks hand down to their halves, largest first.
        """
        first, last = self.first.take(ranked), self.last.take(ranked)
        lengths = last - first
        best = np.full(self.size, -1, dtype=np.int32)
        for level in reversed(range(int(lengths.max(initial=0)).bit_length())):
            width = 1 << level
            best[width:] = np.maximum(best[width:], best[:-width])
            own = np.flatnonzero((lengths >= width) & (lengths < 2 * width))
            ranks = own.astype(np.int32)
            np.maximum.at(best, first.take(own), ranks)
            np.maximum.at(best, last.take(own) - width, ranks)
        return np.where(best < 0, best, ranked.take(best)) if len(ranked) else best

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
        """The same for floats, without drift: a value that has left the window leaves no trace in the sum."""
        total, lost = self.float_total_in_two(values)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.where(np.isfinite(total), total + lost, total)

    def float_total_in_two(self, values: Array) -> tuple[Array, Array]:
        """A rounded sum, and what the rounding lost.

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
            if not finite.all():
                for special, marked in (
                    (np.inf, values == np.inf),
                    (-np.inf, values == -np.inf),
                    (np.nan, values != values),
                ):
                    total = np.where(self.total(marked) > 0, total + special, total)
        return total, lost
