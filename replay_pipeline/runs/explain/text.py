"""A bridge as lines of text."""

import textwrap
from collections.abc import Callable, Iterator
from typing import Any
from zoneinfo import ZoneInfo

from replay_pipeline.runs.steps import Bridge, Step

SHOWN_STEPS, _NARROWEST = 10, 36
_UNBROKEN = "\N{NO-BREAK SPACE}"


def lines(bridge: Bridge, zone: ZoneInfo, width: int) -> Iterator[str]:
    steps = bridge.largest(SHOWN_STEPS)
    yield from _table(bridge, steps, width)
    for step in steps:
        if own := list(_details(step)):
            at = f", at {step.received_at.astimezone(zone):%Y-%m-%d %H:%M %Z}" if step.received_at else ""
            yield "\n" + textwrap.fill(step.label + at, width, break_on_hyphens=False)
            wrapper = textwrap.TextWrapper(width, "  ", "    ", break_on_hyphens=False)
            yield from (wrapper.fill(each).replace(_UNBROKEN, " ") for each in own)
    if len(steps) < len(bridge.steps):
        yield f"\n--format json has all {len(bridge.steps):,} steps."


def _table(bridge: Bridge, steps: list[Step], width: int) -> Iterator[str]:
    """Figures that find no room beside the others get a table of their own."""
    old, new = bridge.ends
    labels = ["", old, *(f"  {each.label}" for each in steps), new]
    rows = ["rows", f"{bridge.rows_before:,}", *(each.rows for each in steps), f"{bridge.rows_after:,}"]
    figures = (
        [
            name,
            bridge.spelled(name, bridge.before.get(name, 0)),
            *(bridge.spelled(name, each.effects.get(name, 0), signed=True) for each in steps),
            bridge.spelled(name, bridge.after.get(name, 0)),
        ]
        for name in bridge.moved
    )
    columns = [_padded(each, str.rjust) for each in (*figures, rows)]
    room = max(_NARROWEST, width - sum(len(each[0]) + 2 for each in columns))
    table = first = _padded([each if len(each) <= room else _shortened(each, room) for each in labels], str.ljust)
    for column in columns:
        if table is not first and len(table[0]) + 2 + len(column[0]) > width:
            yield from (*map(str.rstrip, table), "")
            table = first
        table = [f"{line}  {cell}" for line, cell in zip(table, column, strict=True)]
    yield from map(str.rstrip, table)


def _padded(cells: list[str], pad: Callable[[str, int], str]) -> list[str]:
    cells = [each.replace("\n", " ") for each in cells]
    return [pad(each, max(map(len, cells))) for each in cells]


def _shortened(text: str, room: int) -> str:
    """
    >>> _shortened("orders: data/2026/late.csv", 21)
    'orders...026/late.csv'
    """
    head = (room - 3) // 3
    return f"{text[:head]}...{text[-(room - 3 - head) :]}"


def _details(step: Step) -> Iterator[str]:
    if step.note and step.cause != "earlier_partition":
        yield step.note
    for before, after, key in step.source_rows:
        if before and after:
            moved = (
                _UNBROKEN.join([name, _shown(before[name]), "->", _shown(now)])
                for name, now in after.items()
                if before[name] != now
            )
            yield f"changed {_listed({name: after[name] for name in key if name in after})}: {', '.join(moved)}"
        else:
            yield f"{'added  ' if after else 'removed'} {_listed(after or before or {})}"
    if step.has_more_rows:
        yield "More rows had an effect. --rows N finds them."


def _listed(row: dict[str, Any]) -> str:
    return ", ".join(f"{name}{_UNBROKEN}{_shown(value)}" for name, value in row.items())


def _shown(value: object) -> str:
    return "NULL" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
