"""Wall times and bare dates as instants.

The zone's rules are asked once for each day that occurs, and their answers become a search tree of CASE expressions:
no call into a time zone library for each row, and no join to disturb the rows' order.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from itertools import groupby
from zoneinfo import ZoneInfo

from replay_pipeline.intake.reading.dates import Kind
from replay_pipeline.project.times import end_of_day, localize, microseconds, start_of_day

Step = tuple[int, int | None]  # from this wall time on, the microseconds to add; None where there is no one answer
_DAY_SECONDS = 86400


def wall_shift(wall: str, days: Iterable[date], zone: ZoneInfo, ambiguous: str | None) -> str:
    """SQL for the microseconds from a wall time to its instant: NULL where the zone skips or repeats it."""
    return _tree(wall, [step for day in sorted(days) for step in _wall_steps(day, zone, ambiguous)])


def day_shift(midnight: str, days: Iterable[date], zone: ZoneInfo, to_end: bool) -> str:
    """SQL for the microseconds from a bare date to the start or the end of its day."""
    edge = partial(_on_day, end_of_day if to_end else start_of_day, zone)
    return _tree(midnight, [(_count(wall), _shift(edge, wall)) for wall in map(_midnight, sorted(days))])


def to_timestamptz(wall: str, kind: str, for_wall: str, for_day: str) -> str:
    """The TIMESTAMPTZ, held within the years that Python has, so that 9999-12-31 23:59:59 is usable in any zone."""
    shift = f"CASE {kind} WHEN {Kind.WALL} THEN {for_wall} WHEN {Kind.DAY} THEN {for_day} ELSE 0 END"
    within = f"least(greatest({wall} + {shift}, {_count(datetime.min)}), {_count(datetime.max)})"
    return f"CASE WHEN {wall} IS NOT NULL THEN make_timestamptz({within}) END"


def _on_day(edge: Callable[[date, ZoneInfo], datetime], zone: ZoneInfo, wall: datetime) -> datetime:
    return edge(wall.date(), zone)


def _wall_steps(day: date, zone: ZoneInfo, ambiguous: str | None) -> Iterator[Step]:
    midnight = _midnight(day)

    def at(second: int) -> int | None:
        return _shift(partial(localize, zone=zone, ambiguous=ambiguous), midnight + timedelta(seconds=second))

    def next_change(start: int, shift: int | None) -> int:
        return bisect_left(range(_DAY_SECONDS), True, lo=start, key=lambda second: at(second) != shift)

    start, last = 0, at(_DAY_SECONDS - 1)
    while (shift := at(start)) != last:
        yield _count(midnight + timedelta(seconds=start)), shift
        start = next_change(start, shift)
    yield _count(midnight + timedelta(seconds=start)), last


def _shift(to_instant: Callable[[datetime], datetime], wall: datetime) -> int | None:
    try:
        return microseconds(to_instant(wall)) - _count(wall)
    except OverflowError:  # the first or last day of the calendar takes its neighbour's offset
        return _shift(to_instant, wall + timedelta(days=1 if wall.year == 1 else -1))
    except ValueError:
        return None


def _tree(wall: str, steps: list[Step]) -> str:
    def branch(part: list[Step]) -> str:
        if len(part) == 1:
            return f"({'NULL' if part[0][1] is None else part[0][1]})::BIGINT"
        half = len(part) // 2
        return f"CASE WHEN {wall} < {part[half][0]} THEN {branch(part[:half])} ELSE {branch(part[half:])} END"

    return branch([next(run) for _, run in groupby(steps, key=lambda step: step[1])] or [(0, 0)])


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time())


def _count(wall: datetime) -> int:
    return microseconds(wall.replace(tzinfo=UTC))
