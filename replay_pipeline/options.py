"""The options that travel from the command line, `Project` and Dagster down to the code that uses them."""

import getpass
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

from replay_pipeline import clock
from replay_pipeline.errors import UsageError

Location = str | os.PathLike[str]
Names = str | Sequence[str] | None
Moment = str | date | datetime
# How many of each step's source rows `explain` finds, unless it is told otherwise.
SOURCE_ROWS = 5


def names_of(names: Names) -> list[str]:
    """
    >>> names_of("orders"), names_of(None)
    (['orders'], [])
    """
    return [names] if isinstance(names, str) else list(names or ())


def author() -> str:
    """Who to record for a commit."""
    try:
        return os.environ.get("REPLAY_AUTHOR") or getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


@dataclass(frozen=True)
class Selection:
    """The partitions from `start` to `end`, inclusive, of the assets in `select`. What is left out means all.

    A command that changes what is published needs either one of these, or `all`. Keys are those of the `calendar`, by
    default the project's own. With neither, every calendar is meant.
    """

    start: str | None = None
    end: str | None = None
    select: Names = None
    all: bool = False
    calendar: str | None = None

    @property
    def assets(self) -> list[str]:
        return names_of(self.select)


@dataclass(frozen=True)
class RunOptions:
    """How to compute and record partitions.

    `details` adds sample rows to the outcomes, and previews to those of the keys `previewed`, or else of all.
    `progress` is told how many partitions are done, and of how many, and `committed` each batch's outcomes. Without
    `record`, nothing is written; with `record_if_possible`, nothing more once a write has failed. `now` decides which
    partitions are closed. It and `author` come from the machine that starts the run. Only a run whose results are
    thrown away goes without `checks`, which include the probe of new Python. A `plain` run computes each partition
    alone, with no shortcut.
    """

    allow_gaps: bool = False
    workers: int | None = None
    scheduler: str | None = None
    details: bool = False
    previewed: Sequence[str] | None = None
    checks: bool = True
    plain: bool = False
    record: bool = True
    record_if_possible: bool = False
    progress: Callable[[int, int], None] | None = None
    committed: Callable[[list[Any]], None] | None = None
    now: datetime = field(default_factory=lambda: clock.now())
    author: str = field(default_factory=author)


@dataclass(frozen=True)
class ReadOptions:
    """Which history a query reads: at the cutoff `at`, as `received_by` a time, or as a published `partition` read it.

    `version` counts the versions of the asset `of`, or else of the assets that the query reads.
    """

    at: Moment | None = None
    tenant: Names = None
    all_tenants: bool = False
    received_by: Moment | None = None
    partition: str | None = None
    version: int | None = None
    of: str | None = None
    calendar: str | None = None


@dataclass(frozen=True)
class JoinOptions:
    """`at` is the decisions' time column. `read` has a source's settings, for their file. `as_` is a prefix."""

    at: str
    on: Names = None
    as_: str | None = None
    columns: Names = None
    max_age: str | timedelta | None = None
    agg: Names = None
    on_retraction: str = "fallback"
    read: Mapping[str, object] | None = None


def require_writable(file: Path) -> None:
    if not file.parent.is_dir() or file.is_dir():
        raise UsageError(f"-o {file}: no file can be written there.", "Name a file in a folder that exists.")
