"""For each model that final data would change, a line of what was published and one of what that data gives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from zoneinfo import ZoneInfo

from replay_pipeline import duck
from replay_pipeline.analysis.plan import AssetPlan, make_plan, with_rows
from replay_pipeline.analysis.plan.totals import sums_of_each
from replay_pipeline.analysis.report.example import Points
from replay_pipeline.compute.evaluation import Evaluator
from replay_pipeline.models.measures import NUMBER, measures
from replay_pipeline.options import RunOptions
from replay_pipeline.project.keys import by_calendar, calendar_of, unqualified
from replay_pipeline.runs.planning.evaluators import open_evaluator
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store.ledger import AssetVersion, ModelVersion
from replay_pipeline.store.storage import GivenUp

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
    """It `is_same` if models were compared, and each gave what is published."""

    notes: list[str]
    lines: list[Lines]
    failed: list[str]
    is_same: bool


def measure(workspace: Workspace) -> Hindsight:
    graph, store = workspace.graph, workspace.store
    partitions, zone = graph.config.among(store.partitions()), graph.config.calendar.zone
    with workspace.scratch() as scratch, duck.connect(zone.key) as db:
        before = {each.key: scratch.store.ledger(each.key).latest() for each in partitions}
        plan = make_plan(scratch, partitions, graph.assets, RunOptions(), hindsight=True)
        changed = [each for each in plan.assets if each.change == "changed" and unqualified(each.asset) in graph.models]
        failed = [each.asset for each in plan.assets if each.change == "failed"]
        more = ["More models differ. `replay plan --hindsight` has them all."] if len(changed) > _MODELS else []
        lines = []
        with open_evaluator(scratch) as evaluator:
            for each in changed[:_MODELS]:
                name, keys = unqualified(each.asset), by_calendar(before)[calendar_of(each.asset)]
                published = _versions(name, map(before.__getitem__, keys))
                final = _versions(name, (scratch.store.ledger(key).latest() for key in keys))
                for column in _plotted(each, measures(graph, name, final[-1].columns if final else {})):
                    both = (_line(db, evaluator, name, side, column, zone) for side in (published, final))
                    lines.append(Lines(each, column, *both))
    is_compared = any(name in graph.models for latest in before.values() for name in latest)
    return Hindsight([*plan.notes, *more], lines, failed, is_compared and not (changed or failed))


def _versions(asset: str, partitions: Iterable[Mapping[str, AssetVersion]]) -> list[ModelVersion]:
    found = (latest.get(asset) for latest in partitions)
    return [each for each in found if isinstance(each, ModelVersion) and not isinstance(each.storage, GivenUp)]


def _plotted(plan: AssetPlan, figures: list[str]) -> Sequence[str | None]:
    return [each.column for each in plan.columns if each.column in figures][:_COLUMNS] or [None]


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
            own = [with_rows(evaluator, asset, each) if column else each for each in group]
            sums = sums_of_each(db, evaluator.store, asset, own, column)
            points += zip((each.cutoff.astimezone(zone) for each in own), sums, strict=True)
    return points
