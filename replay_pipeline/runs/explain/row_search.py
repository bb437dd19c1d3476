"""Which of a delivery's rows had its effect.

The rows are applied in order, and where the result moves between two cuts, that stretch is cut again. A row can hide
another, as two equal maximums do. So what was found is left out and the search starts again, until the rest has no
effect.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from replay_pipeline.runs.explain.trials import Hashes


class RowSearch:
    """`before` and `after` are the digests without and with all the rows. `has_more` than the `limit` were `found`."""

    def __init__(self, hashes: Hashes, before: str, after: str, limit: int) -> None:
        self.found: list[int] = []
        self.has_more = False
        self._rest, self._limit = hashes, limit
        self._digests = {0: before, len(hashes): after} if len(hashes) else {0: before}
        self._asked: list[int] = []

    def ask(self, points: int) -> list[Hashes]:
        """About so many experiments, each as the rows that it adds to the one before. None when the search is over."""
        self._asked = self._cuts(points)
        return [self._rest[start:end] for start, end in pairwise([0, *self._asked])]

    def tell(self, digests: Iterable[str]) -> None:
        self._digests.update(zip(self._asked, digests, strict=True))

    def _cuts(self, points: int) -> list[int]:
        while not self.has_more:
            digests, room = self._digests, self._limit - len(self.found)
            if len(self._rest) not in digests:
                return [len(self._rest)]
            if digests[0] == digests[len(self._rest)]:
                break
            moved = [(start, end) for start, end in pairwise(sorted(digests)) if digests[start] != digests[end]]
            if wide := [(start, end) for start, end in moved[:room] if end - start > 1]:
                pieces = max(2, points // len(wide))
                cuts = {start + (end - start) * n // pieces for start, end in wide for n in range(1, pieces)}
                if len(digests) == 2:  # often every row matters, and then the first few will do
                    cuts.update(range(1, min(room + 1, len(self._rest))))
                return sorted(cuts - digests.keys())
            places = [start for start, _ in moved[:room]]
            self.found += self._rest[places].tolist()
            self.has_more = len(moved) > room
            self._rest, self._digests = np.delete(self._rest, places), {0: digests[0]}
        return []
