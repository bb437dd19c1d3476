"""What a Python model can change for the whole process. Each model has its own, as if it ran in a process by itself."""

import decimal
import locale
import os
import random
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import pandas as pd

from replay_pipeline.compute.arrow_zones import local_times_checked

_Values = Mapping[str, Any]


class ProcessState:
    """The changes that one model has made so far."""

    def __init__(self) -> None:
        self._changes: dict[object, _Values] = {
            # Left unseeded, a model must not draw from what another one seeded.
            _generators: {"random": random.Random().getstate(), "numpy": _plain(np.random.RandomState().get_state())},
            _decimals: {"context": decimal.Context()},
        }

    @contextmanager
    def applied(self) -> Iterator[None]:
        with local_times_checked(), ExitStack() as stack:
            for read, write in _PARTS:
                stack.enter_context(self._swapped(read, write))
            yield

    @contextmanager
    def _swapped(self, read: Callable[[], _Values], write: Callable[[str, Any], object]) -> Iterator[None]:
        outside = read()
        try:
            for name, value in self._changes.get(read, {}).items():
                write(name, value)
            yield
        finally:
            inside = read()
            changed = [name for name in {*outside, *inside} if inside.get(name) != outside.get(name)]
            self._changes[read] = {name: inside.get(name) for name in changed}
            for name in changed:
                write(name, outside.get(name))


def _plain(state: Any) -> tuple[Any, ...]:
    """NumPy's state in a form that can be compared."""
    return (state[0], state[1].tolist(), *state[2:])


def _generators() -> _Values:
    return {"random": random.getstate(), "numpy": _plain(np.random.get_state())}


def _set_generator(name: str, state: Any) -> None:
    (random.setstate if name == "random" else np.random.set_state)(state)


def _decimals() -> _Values:
    return {"context": decimal.getcontext()}


def _folder() -> _Values:
    with suppress(FileNotFoundError):
        return {"folder": os.getcwd()}
    return {}


def _set_folder(_: str, folder: str | None) -> None:
    with suppress(FileNotFoundError):  # it was a temporary one
        os.chdir(folder or ".")


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
    if name == "TZ" and hasattr(time, "tzset"):
        time.tzset()


def _options(tree: _Values | None = None, prefix: str = "") -> _Values:
    """pandas has no call that lists its options' values."""
    found: dict[str, Any] = {}
    for name, value in (vars(pd.options)["d"] if tree is None else tree).items():
        found |= _options(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return found


def _set_option(name: str, value: Any) -> None:
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):  # one that a library added has no old value
        pd.set_option(name, value)


_PARTS: list[tuple[Callable[[], _Values], Callable[[str, Any], object]]] = [
    (_generators, _set_generator),
    (_decimals, lambda _, context: decimal.setcontext(context)),
    (_folder, _set_folder),
    (lambda: dict(os.environ), _set_variable),
    (lambda: {"locale": locale.setlocale(locale.LC_ALL)}, lambda _, name: locale.setlocale(locale.LC_ALL, name)),
    (_options, _set_option),
    (lambda: dict(np.geterr()), lambda name, action: np.seterr(**{name: action})),
]
