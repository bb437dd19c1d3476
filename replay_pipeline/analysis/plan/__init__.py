"""`replay plan`: what today's models would change in published history."""

from collections.abc import Sequence
from dataclasses import replace

from replay_pipeline import duck
from replay_pipeline.analysis.plan.hindsight import caveats, with_hindsight
from replay_pipeline.analysis.plan.prediction import predict
from replay_pipeline.analysis.plan.result import AssetPlan, Plan, spans_of
from replay_pipeline.analysis.plan.totals import Pair, column_changes, row_changes
from replay_pipeline.compute.evaluation import Evaluator
from replay_pipeline.models.graph import Graph
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import by_calendar, calendar_of, qualified, unqualified
from replay_pipeline.runs.audit import versions as audit
from replay_pipeline.runs.audit.removed import removed_assets
from replay_pipeline.runs.libraries import moved_libraries
from replay_pipeline.runs.outcomes import Outcome, warnings_of
from replay_pipeline.runs.planning.evaluators import open_evaluator
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store import Store, outputs
from replay_pipeline.store.blobs import name_for
from replay_pipeline.store.ledger import ModelVersion, SourceVersion
from replay_pipeline.store.storage import Dropped, GivenUp, WholeFile

__all__ = ["AssetPlan", "Plan", "make_plan", "with_rows"]
_SAMPLED_MODELS, _SAMPLE_ROWS, _QUICK_ROWS = 10, 3, 50_000


def make_plan(
    workspace: Workspace,
    partitions: Sequence[Partition],
    assets: list[str],
    options: RunOptions,
    *,
    hindsight: bool = False,
) -> Plan:
    """The new versions are published to the workspace, a scratch one, and compared with those before them.

    So a plan cannot drift from what `restate` does, and the preview comes with it.
    """
    graph, scratch = workspace.graph, workspace.store
    gone = {} if hindsight else removed_assets(graph, scratch, partitions)
    present = [each for each in assets if each in graph.assets]
    noted = caveats(graph, scratch, partitions, present) if hindsight else []
    outcomes = (with_hindsight if hindsight else predict)(
        workspace, partitions, present, replace(options, details=False)
    )
    by_asset: dict[str, list[Outcome]] = {}
    for outcome in outcomes.all:
        by_asset.setdefault(qualified(calendar_of(outcome.partition), outcome.asset), []).append(outcome)
    asked, found = {each.calendar for each in partitions} or set(graph.calendars.order), list[AssetPlan]()
    with duck.connect(graph.config.calendar.zone.key) as db, open_evaluator(workspace) as evaluator:
        for own in graph.on_each():
            calendar = own.config.calendar.name
            for name in (qualified(calendar, asset) for asset in own.order):
                each = _of_asset(db, own, evaluator, unqualified(name), by_asset.get(name, []), name in outcomes.new)
                if each.spans or name in graph.faults or (calendar in asked and each.asset in assets):
                    found.append(replace(each, asset=name))
    changed = [each for each in found if each.change == "changed" and unqualified(each.asset) in graph.models]
    for each in changed[: _SAMPLED_MODELS * options.details]:
        _add_sample(workspace.on(calendar_of(each.asset)), each, by_asset[each.asset])
    for name in (name for name in gone if name in assets):
        for calendar, keys in by_calendar(gone[name]).items():
            rows, spans = (
                sum(scratch.ledger(key).latest()[name].rows for key in keys),
                spans_of(graph.config.calendars[calendar], keys),
            )
            found.append(AssetPlan(qualified(calendar, name), "removed", spans, rows_removed=rows))
    notes = (
        _unverified(scratch, outcomes.all)
        if partitions
        else ["Nothing is published in this range, so nothing was compared."]
    )
    return Plan(found, [*noted, *warnings_of(outcomes.all), *notes])


def _of_asset(
    db: duck.Connection, graph: Graph, evaluator: Evaluator, name: str, outcomes: list[Outcome], is_new: bool
) -> AssetPlan:
    store = evaluator.store
    notable = [each for each in outcomes if each.status not in ("match", "acknowledged")]
    spans = spans_of(graph.config.calendar, (each.partition for each in notable))
    plan = AssetPlan(name, "new" if is_new else "changed" if notable else "unchanged", spans)
    if failed := next((each for each in notable if not each.passed), None):
        plan.change, plan.error = "failed", f"{failed.partition}: {failed.error or ' '.join(failed.explanation)}"
        if is_new and name in graph.config.sources and failed.status == "skipped":
            plan.error = f"{failed.partition}: this new source has a gap here. Put all its files where the plan runs."
    elif name in graph.faults:
        plan.change, plan.error = "failed", str(graph.faults[name])
    pairs = []
    for each in (each for each in notable if each.passed and each.version):
        old, new = [None, *store.ledger(each.partition).versions(name)[: each.version]][-2:]
        if isinstance(new, ModelVersion):
            old = old if isinstance(old, ModelVersion) and not isinstance(old.storage, GivenUp) else None
            pairs.append(Pair(old and with_rows(evaluator, name, old), new))
        elif isinstance(old, SourceVersion):  # with hindsight; a snapshot's rows are not stored, to be compared
            plan.rows_added = plan.rows_removed = plan.rows_changed = None
        else:
            plan.rows_added = (plan.rows_added or 0) + (each.rows or 0)
    if pairs:
        totals = row_changes(db, store, name, pairs, graph.key(name))
        plan.rows_added, plan.rows_removed, plan.rows_changed = totals.added, totals.removed, totals.changed
        plan.columns = column_changes(db, graph, store, name, pairs, totals.moved)
    return plan


def with_rows(evaluator: Evaluator, asset: str, version: ModelVersion) -> ModelVersion:
    """If its rows were not kept, they are put into the scratch store."""
    if not isinstance(version.storage, Dropped):
        return version
    content = outputs.encode(evaluator.sandbox.db, evaluator.reproduce(asset, version.storage), version.columns)
    evaluator.store.blobs.put(file := name_for("outputs", content, ".parquet"), content)
    return version.model_copy(update={"storage": WholeFile(file)})


def _add_sample(workspace: Workspace, plan: AssetPlan, outcomes: list[Outcome]) -> None:
    """From the last partition that differs or, since both versions are read whole, from a smaller one."""
    if restated := [
        each for each in reversed(outcomes) if each.status == "restated" and _has_rows(workspace.store, each)
    ]:
        chosen = min(restated, key=lambda each: max(each.rows or 0, _QUICK_ROWS))
        partition, number = workspace.config.calendar.partition(chosen.partition), chosen.version or 0
        (found,) = audit.diffs(workspace, [partition], chosen.asset, (number - 1, number), limit=_SAMPLE_ROWS)
        plan.sample, plan.sample_key = found.table, chosen.partition


def _has_rows(store: Store, restated: Outcome) -> bool:
    old = store.ledger(restated.partition).versions(restated.asset)[(restated.version or 0) - 2]
    return not isinstance(old.storage, GivenUp)


def _unverified(store: Store, outcomes: list[Outcome]) -> list[str]:
    passed_over = (each for each in outcomes if each.status == "match" and not each.digest)
    versions = (store.ledger(each.partition).latest()[each.asset] for each in passed_over)
    distinct = {tuple(each.libraries.items()): each for each in versions}.values()
    if not (moves := sorted({move for each in distinct for move in moved_libraries(each).values()})):
        return []
    return [
        f"The libraries moved: {', '.join(moves)}. What the plan did not compute is unverified; `replay "
        "verify` computes it."
    ]
