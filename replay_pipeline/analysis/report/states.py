"""The partitions' states, and their places in a calendar that stays small however many partitions there are."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from replay_pipeline.models.graph import Graph
from replay_pipeline.project.calendar import Calendar, Partition
from replay_pipeline.project.keys import unqualified
from replay_pipeline.runs.audit.partition_state import Counts
from replay_pipeline.runs.audit.status import status
from replay_pipeline.store import StoreView


class State(NamedTuple):
    """The sign tells states apart where colour does not, as in print."""

    colour: str
    ink: str
    sign: str
    meaning: str


# The most urgent comes first. A removed asset comes last, so that it does not colour every partition.
STATES = {
    "mismatch": State("#a8340c", "#ffffff", "\N{MULTIPLICATION SIGN}", "the last rerun differed"),
    "failed": State("#6b1d3f", "#ffffff", "#", "the last rerun could not be computed"),
    "backdated": State("#f5b83d", "#1c2530", "!", "its past has changed since it was last run"),
    "sealed": State("#8a929b", "#ffffff", "?", "a run began to publish it, and stopped"),
    "missing": State("#eceef0", "#5b6672", "", "closed, and not published"),
    "acknowledged": State("#c9a8dd", "#1c2530", "~", "it differs, and that was accepted"),
    "restated": State("#24598f", "#ffffff", "+", "published again, with a reason"),
    "published": State("#a6cbe8", "#1c2530", "", "no mismatch is known"),
    "removed": State("#5b4636", "#ffffff", "\N{MINUS SIGN}", "published, and no longer in the project"),
}
_RANK = {state: rank for rank, state in enumerate(STATES)}


class Layout(NamedTuple):
    """A grid whose cell is one `unit`. It serves windows from `window` downward, over at most `reach`."""

    unit: str
    window: timedelta
    reach: timedelta
    columns: int
    labels: dict[int, str]
    place: Callable[[datetime], tuple[str, int]]


def _days(number: float) -> timedelta:
    return timedelta(days=number)


_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_LAYOUTS = (
    Layout(
        "hour",
        _days(0.5),
        _days(31),
        24,
        {hour: f"{hour:02}h" for hour in range(0, 24, 6)},
        lambda at: (f"{at.day} {_MONTHS[at.month - 1]}", at.hour),
    ),
    Layout(
        "day",
        _days(4),
        _days(62),
        7,
        dict(enumerate(_WEEKDAYS)),
        lambda at: (str(at.date() - _days(at.weekday())), at.weekday()),
    ),
    Layout(
        "day",
        _days(4),
        _days(731),
        31,
        {day - 1: str(day) for day in (1, 5, 10, 15, 20, 25, 30)},
        lambda at: (f"{_MONTHS[at.month - 1]} {at.year}", at.day - 1),
    ),
    Layout(
        "week",
        _days(20),
        _days(15 * 366),
        53,
        {round(month * 4.35): _MONTHS[month] for month in range(0, 12, 3)},
        lambda at: (str(at.year), (at.timetuple().tm_yday - 1) // 7),
    ),
    Layout(
        "month", timedelta.max, timedelta.max, 12, dict(enumerate(_MONTHS)), lambda at: (str(at.year), at.month - 1)
    ),
)


class CalendarCell(NamedTuple):
    row: str
    column: int
    day: int
    state: str


@dataclass(frozen=True)
class PartitionStates:
    """A partition takes the most urgent state of its assets, and a calendar cell the most urgent of its partitions.

    `runs` has, for each state, its ranges of consecutive partitions.
    """

    calendar: Calendar
    keys: list[str]
    totals: Counter[str]
    assets: dict[str, Counter[str]]
    runs: dict[str, list[str]]
    layout: Layout
    cells: list[CalendarCell]

    @property
    def has_any(self) -> bool:
        """Whether anything was published or sealed."""
        return any(each["missing"] < len(self.keys) for each in self.assets.values())


def partition_states(
    graph: Graph,
    store: StoreView,
    partitions: Sequence[Partition],
    removed: Collection[str] = (),
    counts: Counts | None = None,
) -> PartitionStates:
    assets = {asset: Counter[str]() for asset in [*graph.order, *removed]}
    states: dict[str, str] = {}
    for row in status(graph, store, partitions, list(assets), counts=counts):
        if row["status"] == "retired":
            continue
        state = "restated" if row["status"] == "published" and row["version"] > 1 else row["status"]
        assets[row["asset"]][state] += 1
        label = unqualified(row["partition"])
        states[label] = _most_urgent(state, states.get(label, state))
    runs: dict[str, list[str]] = {}
    for state, run in groupby(states, states.__getitem__):
        first, *rest = run
        runs.setdefault(state, []).append(f"{first} to {rest[-1]}" if rest else first)
    layout, cells = _layout(partitions), dict[tuple[str, int], CalendarCell]()
    for partition in partitions:
        start, state = partition.start.astimezone(graph.config.calendar.zone), states[partition.label]
        place = layout.place(start)
        cells[place] = CalendarCell(
            *place, start.day, _most_urgent(state, cells[place].state if place in cells else state)
        )
    return PartitionStates(
        graph.config.calendar,
        list(states),
        Counter(states.values()),
        {name: each for name, each in assets.items() if each},
        runs,
        layout,
        list(cells.values()),
    )


def _most_urgent(*states: str) -> str:
    return min(states, key=_RANK.__getitem__)


def _layout(partitions: Sequence[Partition]) -> Layout:
    reach = partitions[-1].end - partitions[0].start if partitions else timedelta()
    window = reach / max(len(partitions), 1)
    return next(each for each in _LAYOUTS if window <= each.window and reach <= each.reach)
