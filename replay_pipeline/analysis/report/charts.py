"""The charts, as inline SVG. They are given numbers, dates and fixed words only: users' text stays in the template.

All have one width, which fills half of the page and most of a phone.
"""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import altair as alt
import vl_convert
from markupsafe import Markup

from replay_pipeline.analysis.report.example import Points
from replay_pipeline.analysis.report.states import STATES, PartitionStates
from replay_pipeline.wording import percent

_WIDTH = 420
_BLUE, _MUTED, _FAINT = "#24598f", "#5b6672", "#e4e7ea"
_AGES = ("#f5b83d", "#d9772b", "#8db9dc", "#4a86bd", "#14304f")
# The reader's font may be wider than the one that the layout measures. So labels get room for a larger size.
_LAID_OUT, _SHOWN = 15, 12
_CONFIG = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "transparent",
    "padding": 2,
    "aria": False,
    "view": {"stroke": None},
    "text": {"fontSize": _LAID_OUT, "color": _MUTED},
    "axis": {"labelFontSize": _LAID_OUT, "labelColor": _MUTED, "labelPadding": 6, "gridColor": _FAINT}
    | {"domain": False, "ticks": False, "title": None, "labelLimit": 0},
    "legend": {"labelFontSize": _LAID_OUT, "labelColor": _MUTED, "orient": "bottom", "columns": 3, "title": None},
}


def calendar(standing: PartitionStates) -> Markup:
    layout = standing.layout
    rows = list(dict.fromkeys(cell.row for cell in standing.cells))
    width = (_WIDTH - 70) / layout.columns
    cells, signs = [], []
    for cell in standing.cells:
        state, place = STATES[cell.state], {"row": cell.row, "column": cell.column}
        cells.append(place | {"colour": state.colour})
        sign = f"{cell.day} {state.sign}".strip() if layout.columns == 7 else state.sign
        if sign:
            signs.append(place | {"colour": state.ink, "sign": sign})
    axis = alt.Axis(orient="top", values=list(layout.labels), labelAngle=0, labelExpr=f"{layout.labels}[datum.value]")
    grid = alt.Chart().encode(
        x=alt.X("column:O", axis=axis, scale=alt.Scale(domain=list(range(layout.columns)), paddingInner=0.12)),
        y=alt.Y("row:O", scale=alt.Scale(domain=rows, paddingInner=0.12)),
        color=alt.Color("colour:N", scale=None),
    )
    chart = alt.layer(
        grid.mark_rect(cornerRadius=4 if width > 20 else 0).properties(data={"values": cells}),
        grid.mark_text(fontSize=min(13, round(width))).encode(text="sign:N").properties(data={"values": signs}),
    )
    return _svg(chart, len(rows) * min(40, max(26 if len(rows) < 6 else 18 if len(rows) < 16 else 14, width)))


def histogram(counts: Mapping[str, int]) -> Markup:
    total = sum(counts.values())
    bands = [{"band": band, "rows": n, "share": percent(n / total) if n else ""} for band, n in counts.items()]
    bars = alt.Chart({"values": bands}).encode(
        x=alt.X("rows:Q", axis=None), y=alt.Y("band:N", scale=alt.Scale(domain=list(counts), paddingInner=0.25))
    )
    chart = bars.mark_bar(color="#4a86bd") + bars.mark_text(align="left", dx=5).encode(text="share:N")
    return _svg(chart, len(bands) * (26 if len(bands) < 8 else 20))


def steps(line: Points) -> Markup:
    """The last value is drawn on for a little, since it still holds."""
    points = [{"time": _wall(time), "value": value} for time, value in line]
    first, last = _wall(line[0][0]), _wall(line[-1][0])
    held = [*points, {"time": last + (last - first) // 12, "value": line[-1][1]}]
    # A step ends at the next point, so the one before a retraction needs an end of its own.
    for n in range(len(line) - 1, 0, -1):
        if line[n][1] is None:
            held.insert(n, {"time": _wall(line[n][0]), "value": line[n - 1][1]})
    base = _over_time(line[-1][0] - line[0][0])
    chart = alt.layer(
        base.mark_line(interpolate="step-after", color=_BLUE, strokeWidth=2).properties(data={"values": held}),
        base.mark_circle(color=_BLUE, opacity=1, size=36).properties(data={"values": points}),
    )
    return _svg(chart, 180)


def vintages(lines: Mapping[datetime, Points]) -> Markup:
    """Older vintages are drawn last, so that each shows where it ends."""
    spelling = "%Y-%m-%d" if len({cutoff.date() for cutoff in lines}) == len(lines) else "%m-%d %H:%M:%S"
    names = {cutoff: cutoff.strftime(spelling) for cutoff in lines}
    points = [
        {"time": _wall(time), "value": value, "cutoff": names[cutoff]}
        for cutoff, line in reversed(list(lines.items()))
        for time, value in line
    ]
    times = [time for line in lines.values() for time, _ in line]
    colours = alt.Scale(domain=list(names.values()), range=[*_AGES[: len(names) - 1], _AGES[-1]])
    base = _over_time(max(times) - min(times)).encode(color=alt.Color("cutoff:N", scale=colours))
    chart = alt.layer(base.mark_line(strokeWidth=1.6), base.mark_circle(opacity=1, size=28), data={"values": points})
    return _svg(chart, 180)


def against_final(published: Points, final: Points) -> Markup:
    lines = {"with final data": final, "as published": published}
    points = [
        {"time": _wall(time), "value": value, "line": name, "dot": len(final) < 60 or _is_alone(line, at)}
        for name, line in lines.items()
        for at, (time, value) in enumerate(line)
    ]
    times = [time for time, _ in [*published, *final]]
    colours = alt.Scale(domain=list(lines)[::-1], range=[_BLUE, _AGES[1]])
    base = _over_time(max(times) - min(times)).encode(color=alt.Color("line:N", scale=colours))
    dots = base.mark_circle(opacity=1, size=28).transform_filter("datum.dot")
    return _svg(alt.layer(base.mark_line(strokeWidth=1.6), dots, data={"values": points}), 180)


def _is_alone(line: Points, at: int) -> bool:
    """No line leads to a value that has no other beside it."""
    return all(line[near][1] is None for near in (at - 1, at + 1) if 0 <= near < len(line))


def _over_time(span: timedelta) -> alt.Chart:
    spelling = "%b %Y" if span.days > 150 else "%-d %b" if span.days > 3 else "%-d %b %H:%M"
    ticks = alt.Axis(format=spelling, tickCount=6, grid=False, ticks=True, tickColor=_FAINT, labelSeparation=8)
    return alt.Chart().encode(
        x=alt.X("time:T", scale=alt.Scale(type="utc", padding=8), axis=ticks),
        y=alt.Y("value:Q", scale=alt.Scale(zero=False, padding=8), axis=alt.Axis(tickCount=4)),
    )


def _wall(moment: datetime) -> int:
    """Milliseconds at which UTC shows the same time, so that the axis is in the project's zone and not the host's."""
    return int(moment.replace(tzinfo=UTC).timestamp() * 1000)


def _svg(chart: Any, height: float) -> Markup:
    sized = chart.properties(width=_WIDTH, height=height, autosize={"type": "fit-x", "contains": "padding"})
    svg = vl_convert.vegalite_to_svg(sized.to_dict() | {"config": _CONFIG}, allowed_base_urls=[])
    svg = svg.replace(f'font-size="{_LAID_OUT}px"', f'font-size="{_SHOWN}px"')
    # HTML needs no namespaces, and a hundredth of a pixel is enough.
    svg = re.sub(r' xmlns(:\w+)?="[^"]*"', "", svg)
    return Markup(re.sub(r"<[^>]+>", lambda tag: re.sub(r"(\.\d\d)\d+", r"\1", tag[0]), svg))
