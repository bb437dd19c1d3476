"""The `@model` decorator, and the `run` argument that a Python model may take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Any, TypeVar, overload

if TYPE_CHECKING:
    import pandas as pd

MODEL_MARKER = "__replay_model__"
F = TypeVar("F", bound=Callable[..., Any])


@overload
def model(function: F, /) -> F: ...
@overload
def model(
    *, previous: Sequence[str] = (), past: Sequence[str] = (), calendar: Sequence[str] = ()
) -> Callable[[F], F]: ...


def model(
    function: F | None = None,
    /,
    *,
    previous: Sequence[str] = (),
    past: Sequence[str] = (),
    calendar: Sequence[str] = (),
) -> Any:
    """Make a function in `models/` a model, named after the function. It stays an ordinary function.

    Calls such as `run.previous("balance")` are found in the file's text. If a name is computed, list it in the
    decorator: `@model(previous=["balance"], calendar=["base.revenue"])`.
    """

    def mark(function: F) -> F:
        setattr(function, MODEL_MARKER, True)
        return function

    return mark if function is None else mark(function)


@dataclass(frozen=True)
class Run:
    """The partition being built: a Python model's only source of time and randomness.

    Times are in its calendar's zone.
    """

    partition: str
    as_of: "pd.Timestamp"
    window_start: "pd.Timestamp"
    window_end: "pd.Timestamp"
    partition_date: date
    seed: int
    _read: Callable[[str], "pd.DataFrame"] = field(repr=False)

    def previous(self, name: str) -> "pd.DataFrame":
        """An asset's published rows for the preceding partition. Empty at the first."""
        return self._read(f"previous.{name}")

    def past(self, name: str) -> "pd.DataFrame":
        """An asset's published rows for all earlier partitions, with `_partition`."""
        return self._read(f"past.{name}")

    def calendar(self, calendar: str, name: str) -> "pd.DataFrame":
        """An asset's published rows on another calendar, up to this cutoff, with `_partition` and `_window_start`."""
        return self._read(f"{calendar}.{name}")
