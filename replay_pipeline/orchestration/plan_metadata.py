"""What Dagster shows about a plan."""

import dagster as dg

from replay_pipeline.analysis.plan import Plan
from replay_pipeline.analysis.plan.markdown import markdown
from replay_pipeline.orchestration import display
from replay_pipeline.orchestration.metadata import Metadata, without_none

_PLANNED_ASSETS = 200


def of_plan(plan: Plan) -> Metadata:
    rows = [
        each.fields | {"spans": ", ".join(map(str, each.spans)), "columns": "; ".join(map(str, each.columns))}
        for each in plan.notable[:_PLANNED_ASSETS]
    ]
    samples = {f"{each.asset}, {each.sample_key}": display.sample(each.sample) for each in plan.notable if each.sample}
    table = display.table(rows) if rows else None
    return without_none(
        {"summary": plan.summary, "assets": table, **samples, "plan": dg.MetadataValue.md(markdown(plan))}
    )
