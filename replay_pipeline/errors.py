"""The errors that users see. Each says what is wrong and what to do next, and knows its exit status."""

from collections.abc import Iterable
from datetime import datetime
from difflib import get_close_matches


class ReplayError(Exception):
    """The root of every error that this package raises on purpose."""

    exit_status = 2

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem}\n{self.remedy}".rstrip()


class UsageError(ReplayError):
    """A command or function was given arguments that it cannot use."""


class ProjectError(ReplayError):
    """The project file or a model is not acceptable."""


class InputError(ReplayError):
    """A delivery is refused.

    `place` is where in the file ("line 412", "row 7"), or empty where the whole file is meant. `earliest` is the
    lowest availability that the file states, where that could still be read.
    """

    def __init__(self, file: str, place: str, problem: str, remedy: str, earliest: datetime | None = None) -> None:
        super().__init__(problem, remedy)
        self.args = (file, place, problem, remedy, earliest)
        self.file = file
        self.place = place
        self.earliest = earliest

    def __str__(self) -> str:
        where = f"{self.file}, {self.place}" if self.place else self.file
        return f"{where}: {self.problem}\nNothing from this file was stored. {self.remedy}".rstrip()


class BuildError(ReplayError):
    """One asset could not be built for one partition."""

    exit_status = 1

    def __init__(self, problem: str, remedy: str = "", asset: str | None = None) -> None:
        super().__init__(problem, remedy)
        self.asset = asset


class NotReady(BuildError):
    """An asset was not tried, because something that it needs is not there yet."""


class DamageError(ReplayError):
    """A stored file is missing or fails its checksum."""

    exit_status = 1


class StoreError(ReplayError):
    """The store could not be used."""

    exit_status = 3


def missing_extra(what: str, extra: str) -> ProjectError:
    """The error for an optional dependency that cannot be imported."""
    return ProjectError(
        f"{what} is not installed. It comes with the extra `{extra}`.",
        f'In the folder that replay-pipeline was installed from, run: pip install ".[{extra}]"',
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """A remedy for an unknown name.

    >>> suggest("cadense", ["cadence", "start"])
    "Did you mean 'cadence'?"
    >>> suggest("x", ["start", "cadence"])
    'Choose from: cadence, start.'
    """
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."
