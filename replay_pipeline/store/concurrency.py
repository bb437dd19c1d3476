"""Wait for many round trips at once."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_AT_ONCE = 16
_THREAD = "replay-fetch"


def map_concurrently(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The results in order, or the first item's error. A call inside another adds no threads."""
    items = list(items)
    if len(items) < 2 or threading.current_thread().name.startswith(_THREAD):
        return [function(item) for item in items]
    with ThreadPoolExecutor(_AT_ONCE, thread_name_prefix=_THREAD) as pool:
        return list(pool.map(function, items))
