"""Lines of progress in a run's log."""

from collections.abc import Callable
from time import monotonic

from replay_pipeline.wording import roughly

_FIRST_SECONDS, _EVERY_SECONDS = 2, 10


class ProgressLog:
    """The pace is counted from the first report of a task, since the work before it is shared by all partitions."""

    def __init__(self, log: Callable[[str], None], also: Callable[[str, int, int], None] | None) -> None:
        self._log = log
        self._also = also
        self._began: dict[str, tuple[float, int]] = {}
        self._due: dict[str, float] = {}

    def __call__(self, task: str, done: int, total: int) -> None:
        if self._also:
            self._also(task, done, total)
        now = monotonic()
        began, before = self._began.setdefault(task, (now, done))
        if done > before and (now >= self._due.setdefault(task, began + _FIRST_SECONDS) or done == total):
            left = f"about {roughly((now - began) * (total - done) / (done - before))} left" if done < total else "done"
            self._log(f"{task}: {done:,} of {total:,}, {left}.")
            self._due[task] = now + _EVERY_SECONDS
