"""The command that says why a figure moved."""

from typing import Annotated

import typer

from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import open_project
from replay_pipeline.cli.terminal import print_stderr, printable, terminal_width
from replay_pipeline.options import SOURCE_ROWS
from replay_pipeline.wording import count

_PIPED_WIDTH = 100


def explain(
    context: typer.Context,
    asset: o.Asset,
    key: o.Key,
    conditions: o.Conditions = None,
    *,
    versions: o.Versions = None,
    rows: Annotated[int, typer.Option(min=0, metavar="N", help="Source rows to find for each step.")] = SOURCE_ROWS,
    calendar: o.Calendar = None,
    tenant: o.Tenant = None,
    recorded_code: o.RecordedCode = False,
    out: o.Out,
) -> None:
    """Say why rows differ between the published version and a rerun, or two versions: each edit and delivery.

    For the rows that differ, and not the reasons, use `diff`.

    `replay explain daily_totals 2026-01-10 store=Oslo`
    """
    from replay_pipeline.api import explaining
    from replay_pipeline.runs.explain.text import SHOWN_STEPS, lines

    where, most = o.parse_conditions(conditions), SHOWN_STEPS if out.is_for_reading else None
    with open_project(context) as project:
        bridge = explaining.explain(
            project, asset, key, where, versions=versions, rows=rows, most=most, tenant=tenant, calendar=calendar
        )
    if not out.is_for_reading:
        out.emit(explaining.as_table(bridge))
    elif bridge.steps:
        print(printable("\n".join(lines(bridge, project.config.calendar.zone, terminal_width() or _PIPED_WIDTH))))
    if not bridge.steps:
        old, new = bridge.ends
        same = f"{count(bridge.rows_after, 'row')} chosen, and no change from {old} to {'a ' * (not bridge.new)}{new}."
        print_stderr(same if bridge.rows_after else "No row has these values." if where else same)
