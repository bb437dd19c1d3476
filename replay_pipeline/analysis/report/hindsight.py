"""For each model that final data would change, a line of what was published and one of what that data gives."""

from dataclasses import dataclass, field
from itertools import groupby
from zoneinfo import ZoneInfo

from replay_pipeline import duck
from replay_pipeline.analysis.plan import AssetPlan, make_plan, with_rows
from replay_pipeline.analysis.plan.totals import NUMBER, sums_of_each
from replay_pipeline.analysis.report.example import Points
from replay_pipeline.compute.evaluation import Evaluator, open_evaluator
from replay_pipeline.compute.graph import Graph
from replay_pipeline.options import RunOptions
from replay_pipeline.store import Store
from replay_pipeline.store.ledger import ModelVersion

_MODELS, _COLUMNS = 12, 2


@dataclass(frozen=True)
class Lines:
    """Without a `column`, they count rows."""

    plan: AssetPlan
    column: str | None
    published: Points
    final: Points


@dataclass(frozen=True)
class Hindsight:
    notes: list[str]
    lines: list[Lines] = field(default_factory=list)


def measure(graph: Graph, store: Store) -> Hindsight:
    partitions, zone = graph.config.calendar.among(store.partitions(), None, None), graph.config.calendar.zone
    with store.scratch() as scratch, duck.connect(zone.key) as db:
        before = {each.key: scratch.ledger(each.key).latest() for each in partitions}
        plan = make_plan(graph, scratch, partitions, graph.order, RunOptions(), hindsight=True)
        changed = [each for each in plan.assets if each.change == "changed" and each.asset in graph.models]
        failed = [f"{each.asset} fails on the final data." for each in plan.assets if each.change == "failed"]
        more = ["More models differ. `replay plan --hindsight` has them all."] * (len(changed) > _MODELS)
        found = Hindsight([*plan.notes, *failed, *more])
        with open_evaluator(scratch, zone.key, []) as evaluator:
            for each in changed[:_MODELS]:
                name, key = each.asset, graph.key(each.asset)
                sides = [
                    [
                        version
                        for own in latest
                        if isinstance(version := own.get(name), ModelVersion) and not version.is_given_up
                    ]
                    for latest in (before.values(), (scratch.ledger(key).latest() for key in before))
                ]
                numbers: list[str | None] = [
                    c.column for c in each.columns if NUMBER.fullmatch(c.type_after or "") and c.column not in key
                ]
                for column in numbers[:_COLUMNS] or [None]:
                    found.lines.append(
                        Lines(each, column, *(_line(db, evaluator, name, own, column, zone) for own in sides))
                    )
    return found


def _line(
    db: duck.Connection,
    evaluator: Evaluator,
    asset: str,
    versions: list[ModelVersion],
    column: str | None,
    zone: ZoneInfo,
) -> Points:
    points: Points = []
    for columns, group in groupby(versions, lambda each: each.columns):
        if column is None or NUMBER.fullmatch(columns.get(column, "")):
            own = [with_rows(evaluator, asset, each) if each.dropped and column else each for each in group]
            sums = sums_of_each(db, evaluator.store, asset, own, column)
            points += zip((each.cutoff.astimezone(zone) for each in own), sums, strict=True)
    return points
