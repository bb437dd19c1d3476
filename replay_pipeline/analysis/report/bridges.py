"""For a restatement, the way from an old figure to the new, laid out as a waterfall."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise

from replay_pipeline.analysis.report.audit_trail import Amendment, shown_path
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.models.measures import measures
from replay_pipeline.project.keys import calendar_of
from replay_pipeline.runs.explain.bridge import bridge_of
from replay_pipeline.runs.explain.chosen import Choice
from replay_pipeline.runs.planning.state import recorded_partition
from replay_pipeline.runs.steps import Bridge
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store.ledger import ModelVersion

_FIGURES, _STEPS = 2, 6


@dataclass(frozen=True)
class Bar:
    """`left` and `width` are percentages of the range that the figure goes through. `kind` is end, up or down."""

    label: str
    value: str
    kind: str
    left: float
    width: float = 0


@dataclass(frozen=True)
class Waterfall:
    """Of a column's sum, or else of the number of rows."""

    asset: str
    key: str
    column: str | None
    versions: tuple[int, int]
    bars: list[Bar]


def waterfalls(workspace: Workspace, restatement: Amendment, assets: int) -> Iterator[Waterfall]:
    """Of so many assets at the end of what it changed, each in the last partition in which it changed."""
    for asset, key, number in islice(_ends(workspace, restatement), assets):
        with suppress(BuildError, DamageError):  # `replay explain` says why, and the page is of use without
            own = workspace.on(calendar_of(key))
            bridge = bridge_of(own, recorded_partition(own, key), Choice(own.graph, asset), (number - 1, number), 0)
            drawn = [name for name in bridge.moved if all(math.isfinite(each) for each in _levels(bridge, name))]
            columns: list[str | None] = [*drawn[:_FIGURES]] or [None]
            for column in columns if bridge.steps else ():
                yield Waterfall(asset, key, column, (number - 1, number), _bars(bridge, column))


def _ends(workspace: Workspace, restatement: Amendment) -> list[tuple[str, str, int]]:
    """Those that no other reads come first, and of them those that have figures and few rows."""
    last = {
        name: (key, version) for (key, name), version in sorted(restatement.versions.items()) if version.version > 1
    }
    read = {name for _, each in last.values() if isinstance(each, ModelVersion) for name in each.inputs}

    def rank(asset: str) -> tuple[bool, int, str]:
        return not measures(workspace.graph, asset, last[asset][1].columns), last[asset][1].rows, asset

    known = (name for name in last if name not in read and calendar_of(last[name][0]) in workspace.config.calendars)
    return [(name, last[name][0], last[name][1].version) for name in sorted(known, key=rank)]


def _levels(bridge: Bridge, column: str | None) -> list[float]:
    steps = bridge.largest(_STEPS)
    if column is None:
        return [*accumulate((each.rows_added - each.rows_removed for each in steps), initial=bridge.rows_before)]
    start = float(bridge.before.get(column, 0))
    return [*accumulate((float(each.effects.get(column, 0)) for each in steps), initial=start)]


def _bars(bridge: Bridge, column: str | None) -> list[Bar]:
    levels = _levels(bridge, column)
    span = max(levels) - min(levels)
    places = [100 * (each - min(levels)) / span if span else 50 for each in levels]
    totals = (
        [bridge.spelled(column, each.get(column, 0)) for each in (bridge.before, bridge.after)]
        if column
        else [f"{each:,}" for each in (bridge.rows_before, bridge.rows_after)]
    )
    bars = [Bar(bridge.ends[0], totals[0], "end", places[0])]
    for step, (start, end) in zip(bridge.largest(_STEPS), pairwise(places), strict=True):
        if value := bridge.spelled(column, step.effects.get(column, 0), signed=True) if column else step.rows:
            files = step.file and ", ".join(map(shown_path, step.file.split(", ")))
            kind = "down" if end < start else "up"
            bars.append(Bar(replace(step, file=files).label, value, kind, min(start, end), abs(end - start)))
    return [*bars, Bar(bridge.ends[1], totals[1], "end", places[-1])]
