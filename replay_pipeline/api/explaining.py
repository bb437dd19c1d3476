"""Why a figure moved."""

import json
from collections.abc import Mapping
from decimal import Decimal
from itertools import count

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.api.attempts import attempted
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.options import SOURCE_ROWS, Names, names_of
from replay_pipeline.runs.explain.bridge import bridge_of
from replay_pipeline.runs.explain.chosen import Choice
from replay_pipeline.runs.steps import Bridge, Number
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.timeline.versions import INSTANT


@attempted
def explain(
    project: ProjectContext,
    workspace: Workspace,
    asset: str,
    key: str,
    where: Mapping[str, object],
    *,
    versions: tuple[int, int] | None = None,
    rows: int = SOURCE_ROWS,
    most: int | None = None,
    tenant: Names = None,
    calendar: str | None = None,
) -> Bridge:
    """Why the chosen rows differ between the published version and a rerun, or between two versions.

    With `most`, source rows are found only for so many of the largest steps.
    """
    partition = project.partition(key, asset, calendar)
    workspace = workspace.with_graph(project.graph()).on(partition.calendar)
    return bridge_of(
        workspace, partition, Choice(workspace.graph, asset, where, names_of(tenant)), versions, rows, most
    )


def as_table(bridge: Bridge) -> pa.Table:
    """One row for each step. `source_rows` is JSON, since each source has its own columns."""
    figures = {name: [each.effects.get(name, 0) for each in bridge.steps] for name in bridge.figures}
    records = (
        vars(each)
        | {f"effect{place}": str(each.effects.get(name, 0)) for place, name in enumerate(figures)}
        | {"source_rows": json.dumps([{"before": row.before, "after": row.after} for row in each.source_rows])}
        for each in bridge.steps
    )
    kinds = dict.fromkeys(("cause", "asset", "file"), "VARCHAR") | {"received_at": INSTANT}
    kinds |= {f"effect{place}": "VARCHAR" for place in range(len(figures))}
    kinds |= dict.fromkeys(("rows_added", "rows_removed", "rows_changed"), "BIGINT")
    kinds |= {"source_rows": "VARCHAR", "has_more_rows": "BOOLEAN", "note": "VARCHAR"}
    names: list[str] = []
    for name in figures:  # an edit may have changed only the case of one
        names.append(next(each for n in count() if (each := name + "_" * n).lower() not in map(str.lower, names)))
    fields = ", ".join(
        f"{duck.name(names[place])} := effect{place}::{_type_for(values)}"
        for place, values in enumerate(figures.values())
    )
    effects = f"struct_pack({fields})" if figures else "MAP {}::MAP(VARCHAR, BIGINT)"
    with duck.connect() as db:
        table = db.sql(f"""
            SELECT cause, asset, file, received_at, {effects} AS effects, rows_added, rows_removed, rows_changed,
                source_rows, has_more_rows, note
            FROM ({duck.values(records, kinds)})
        """).to_arrow_table()
    as_json = pa.ExtensionArray.from_storage(pa.json_(), table["source_rows"].combine_chunks())
    return table.set_column(table.column_names.index("source_rows"), "source_rows", as_json)


def _type_for(values: list[Number]) -> str:
    if any(isinstance(each, float) for each in values):
        return "DOUBLE"
    if all(isinstance(each, int) and abs(each) < 2**63 for each in values):
        return "BIGINT"
    scale = max(-int(Decimal(each).as_tuple().exponent) for each in values)
    return f"DECIMAL(38, {scale})" if all(Decimal(each).adjusted() + scale < 38 for each in values) else "VARCHAR"
