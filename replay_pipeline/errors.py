"""The errors that users see. Each says what is wrong and what to do next, and has an exit status."""

import shlex
import sys
from collections.abc import Iterable
from datetime import datetime
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Self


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

    `place` is where in the file ("line 412", "row 7"), or empty if the whole file is at fault. `earliest` is the
    earliest availability in the file, if that could still be read. It `is_one_time` if every row has that one.
    """

    outcome = "Nothing from this file was stored."

    def __init__(self, file: str, place: str, problem: str, remedy: str, earliest: datetime | None = None) -> None:
        super().__init__(problem, remedy)
        self.args = (file, place, problem, remedy, earliest)
        self.file = file
        self.place = place
        self.earliest = earliest
        self.is_one_time = False

    def spanning(self, times: tuple[datetime, datetime] | None) -> Self:
        """Note the first and last availability in the file."""
        if times:
            self.earliest, self.is_one_time = times[0], times[0] == times[1]
        return self

    @property
    def location(self) -> str:
        return f"{self.file}, {self.place}" if self.place else self.file

    def __str__(self) -> str:
        return f"{self.location}: {self.problem}\n{self.outcome} {self.remedy}".rstrip()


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


class Outdated(Exception):
    """`erase` or `compact` changed the store since it was opened. The command starts again, so no user sees this."""


def missing_extra(what: str, extra: str) -> ProjectError:
    """The error for an optional dependency that cannot be imported."""
    problem = f"{what} is not installed. It comes with the extra `{extra}`."
    python = sys.executable or "python"
    installer = [python, "-m", "pip", "install"] if find_spec("pip") else ["uv", "pip", "install", "--python", python]
    if packages := _packages_of(extra):
        return ProjectError(problem, f"Run: {shlex.join([*installer, *packages])}")
    return ProjectError(problem, f"In the checkout of replay-pipeline, run: {shlex.join([*installer, f'.[{extra}]'])}")


def _packages_of(extra: str) -> list[str]:
    """The packages that an extra requires, or none if this package runs without being installed.

    A remedy names these, and not the extra. This package is on no registry, and the checkout, wheel or URL that it was
    installed from may have changed or gone.
    """
    from importlib import metadata  # slow to import, and every command imports this module

    try:
        declared = [line.partition(";") for line in metadata.requires("replay-pipeline") or ()]
    except metadata.PackageNotFoundError:
        return []
    packages = [name.strip() for name, _, marker in declared if marker.replace('"', "'").endswith(f"== '{extra}'")]
    # Each of Dagster's libraries pins Dagster, so the newest would upgrade it and leave the others behind.
    if any(package.startswith("dagster-") for package in packages):
        packages.append(f"dagster=={metadata.version('dagster')}")
    return packages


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
