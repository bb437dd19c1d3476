"""What Dagster shows about a plan.

In a run's log, Dagster narrows a table's columns until they fit, even within a word. So each asset is a text.
"""

import dagster as dg

from replay_pipeline.analysis.plan import Plan
from replay_pipeline.analysis.plan.markdown import markdown
from replay_pipeline.analysis.plan.result import AssetPlan
from replay_pipeline.orchestration import display
from replay_pipeline.orchestration.metadata import Metadata, without_none
from replay_pipeline.wording import count, format_list

_PLANNED_ASSETS, _COLUMNS = 200, 8


def of_plan(plan: Plan) -> Metadata:
    shown = plan.notable[:_PLANNED_ASSETS]
    assets = {f"{each.asset}: {each.change}": _described(each) for each in shown}
    samples = {f"{each.asset}, {each.sample_key}": display.sample(each.sample) for each in shown if each.sample}
    return without_none({"summary": plan.summary, "plan": dg.MetadataValue.md(markdown(plan)), **assets, **samples})


def _described(plan: AssetPlan) -> str:
    counts = {"added": plan.rows_added, "removed": plan.rows_removed, "changed": plan.rows_changed}
    rows = ", ".join(f"{count(number, 'row')} {what}" for what, number in counts.items() if number)
    spans = format_list([*map(str, plan.spans)])
    where = f"{count(plan.partitions, 'partition')}{f' ({spans})' if spans else ''}{f': {rows}' if rows else ''}."
    columns = [*map(str, plan.columns[:_COLUMNS])]
    if others := plan.columns[_COLUMNS:]:
        columns.append(f"and {count(len(others), 'other column')}")
    return "\n".join(filter(None, [where, *columns, plan.error]))
