"""Walk a graph of models in linear time and without recursion, however deep it is."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from graphlib import CycleError
from typing import TypeVar

N = TypeVar("N", bound=Hashable)


def inputs_first(root: N, inputs: Callable[[N], Iterable[N]], done: Container[N] = ()) -> Iterator[N]:
    """Each node below `root` after its inputs, then `root`; each once, and none that is `done`. Raises CycleError.

    >>> "".join(inputs_first("a", lambda node: {"a": "bc", "b": "c", "c": ""}[node]))
    'cba'
    """
    if root in done:
        return
    path, finished = {root: iter(inputs(root))}, set()
    while path:
        node = next(reversed(path))
        for each in path[node]:
            if each in path:
                raise CycleError("these read each other in a circle", [*path, each])
            if each not in finished and each not in done:
                path[each] = iter(inputs(each))
                break
        else:
            finished.add(path.popitem()[0])
            yield node
