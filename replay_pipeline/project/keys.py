"""How a partition or a model of another calendar than the project's own is named: close.2026-03-01, close.revenue."""

import re
from collections.abc import Iterable

from replay_pipeline.errors import UsageError

BASE = "base"
CALENDAR = "[a-z][a-z0-9_]*"
_QUALIFIED = re.compile(rf"(?:({CALENDAR})\.)?(.*)", re.DOTALL)
# A calendar's name is a schema in SQL and in the warehouse, a part of Dagster's asset keys, and of its jobs' names.
_TAKEN = {
    *(BASE, "previous", "past", "latest", "main", "temp", "memory", "system", "information_schema", "pg_catalog"),
    *("warehouse", "scanned", "history", "export", "verify", "poll", "compact"),
}


def valid_calendar(name: str) -> str:
    if not re.fullmatch(CALENDAR, name):
        raise ValueError(f"{name!r} cannot be a calendar's name. Use a to z, digits and _, and begin with a letter.")
    if name == BASE:
        raise ValueError(f"{BASE} is the project's own calendar. Put its settings under [project].")
    if name in _TAKEN or name.startswith("latest_"):
        raise ValueError(f"{name} has a meaning of its own in SQL, the warehouse or Dagster. Choose another name.")
    return name


def table_of(calendar: str) -> tuple[str, ...]:
    """Where the project file has its settings."""
    return ("project",) if calendar == BASE else ("calendars", calendar)


def qualified(calendar: str, name: str) -> str:
    """
    >>> qualified("close", "2026-03-01"), qualified("base", "revenue")
    ('close.2026-03-01', 'revenue')
    """
    return name if calendar == BASE else f"{calendar}.{name}"


def split(name: str) -> tuple[str | None, str]:
    """The calendar, if it is named, and the rest."""
    found = _QUALIFIED.fullmatch(name)
    assert found
    return found[1], found[2]


def calendar_of(name: str) -> str:
    return split(name)[0] or BASE


def unqualified(name: str) -> str:
    return split(name)[1]


def refuse_qualified(asset: str) -> None:
    """Tables name a model as the warehouse does, and a command takes its calendar apart."""
    if (found := split(asset))[0] and found[1]:
        raise UsageError(f"There is no source or model {asset!r}.", f"Write {found[1]}, and add --calendar {found[0]}.")


def in_time_order(key: str) -> tuple[str, bool, str]:
    """For sorting one calendar's keys. In the hour that the clocks repeat, the second round's have an offset.

    >>> sorted(["2025-10-26-02:00+0100", "2025-10-26-02:30", "2025-10-26-03:00"], key=in_time_order)
    ['2025-10-26-02:30', '2025-10-26-02:00+0100', '2025-10-26-03:00']
    """
    label = key.rpartition(".")[2]
    return label[: len("2025-10-26-02")], len(label) > len("2025-10-26-02:00"), label


def chosen_calendar(calendar: str | None, *keys: str | None) -> str | None:
    """The one that a command's option and its keys agree on. None if it has neither."""
    named = {each for each in (calendar, *(split(key)[0] for key in keys if key)) if each}
    if len(named) > 1:
        raise UsageError(f"The calendars {' and '.join(sorted(named))} are both named.", "Name one at a time.")
    return named.pop() if named else BASE if any(keys) else None


def by_calendar(keys: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for key in keys:
        found.setdefault(calendar_of(key), []).append(key)
    return found


def ranges(keys: Iterable[str]) -> list[str]:
    """The options that cover these keys, which are in order: one range for each calendar.

    >>> ranges(["2026-03-09", "close.2026-03-01", "2026-03-10"])
    ['--from 2026-03-09 --to 2026-03-10', '--calendar close --from 2026-03-01 --to 2026-03-01']
    """
    return [
        f"{'' if name == BASE else f'--calendar {name} '}--from {unqualified(own[0])} --to {unqualified(own[-1])}"
        for name, own in by_calendar(keys).items()
    ]
