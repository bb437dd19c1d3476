"""Which of a delivery's rows had its effect.

The rows are applied in order, and where the result moves between two cuts, that stretch is cut again. A row can hide
another, as two equal maximums do. So what was found is left out and the search starts again, until the rest has no
effect.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from replay_pipeline.runs.explain.chosen import Level
from replay_pipeline.runs.explain.trials import Hashes

# With fewer experiments in a round, it would take too many rounds to find the largest rows. Any will do then.
_TO_FIND_THE_LARGEST = 16
Stretch = tuple[int, int]


class RowSearch:
    """`before` and `after` are the results without and with all the rows. `has_more` than the `limit` were `found`."""

    def __init__(self, hashes: Hashes, before: Level, after: Level, limit: int) -> None:
        self.found: list[int] = []
        self.has_more = False
        self._rest, self._limit = hashes, limit
        self._levels = {0: before, len(hashes): after}
        self._followed = [(0, len(hashes))]
        self._asked: list[int] = []

    def ask(self, points: int) -> list[Hashes]:
        """About so many experiments, each as the rows that it adds to the one before. None when the search is over."""
        self._asked = self._cuts(points)
        return [self._rest[start:end] for start, end in pairwise([0, *self._asked])]

    def tell(self, levels: Iterable[Level]) -> None:
        self._levels.update(zip(self._asked, levels, strict=True))

    def _cuts(self, points: int) -> list[int]:
        while not self.has_more:
            levels, room, moved = self._levels, self._limit - len(self.found), self._moved()
            if len(self._rest) not in levels:
                return [len(self._rest)]
            if levels[0].digest == levels[len(self._rest)].digest:
                break
            self._followed = self._best(moved, room, is_frugal=points < _TO_FIND_THE_LARGEST)
            if wide := [(start, end) for start, end in self._followed if end - start > 1]:
                pieces = max(2, points // len(wide))
                cuts = {start + (end - start) * n // pieces for start, end in wide for n in range(1, pieces)}
                if points < _TO_FIND_THE_LARGEST:  # often every row matters, and so the first few are tried alone
                    cuts.update(range(min(room + 1, len(self._rest))))
                return sorted(cuts - levels.keys())
            places = [start for start, _ in self._followed]
            self.found += self._rest[places].tolist()
            self.has_more = len(moved) > room
            self._rest, self._levels = np.delete(self._rest, places), {0: levels[0]}
            self._followed = [(0, len(self._rest))]
        return []

    def _best(self, moved: list[Stretch], room: int, *, is_frugal: bool) -> list[Stretch]:
        """Only parts of the stretches that were followed so far, or else the search would go through all the others."""
        own = [each for each in moved if any(start <= each[0] and each[1] <= end for start, end in self._followed)]
        if is_frugal:
            return sorted(own, key=lambda each: each[1] - each[0] > 1)[:room]
        if len(own) > room > 2 and max(own) not in own[:room]:  # a maximum is that of the last row to raise it
            return [*own[: room - 1], max(own)]
        return own[:room]

    def _moved(self) -> list[Stretch]:
        """The stretches over which the result changes, those with the largest share in any figure's movement first."""
        levels = self._levels
        moved = [(start, end) for start, end in pairwise(sorted(levels)) if levels[start].digest != levels[end].digest]
        moves = [levels[end].distance(levels[start]) for start, end in moved]
        totals = {name: sum(each.get(name, 0) for each in moves) for name in levels[0].sums}
        sizes = [max((each.get(name, 0) / all_ for name, all_ in totals.items() if all_), default=0) for each in moves]
        return [each for _, each in sorted(zip((-round(size, 9) for size in sizes), moved, strict=True))]
