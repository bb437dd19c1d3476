"""Compute a published asset again, and compare the digests."""

from collections.abc import Iterator, Sequence

from replay_pipeline.compute.recipes import Recipe, Stored
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.audit.repairs import Repairs
from replay_pipeline.runs.execution.builder import PartitionBuilder
from replay_pipeline.runs.execution.decisions import Action, Compare, Decision, Retire
from replay_pipeline.runs.execution.engine import Work, execute
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.planning.planner import Planner
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store.ledger import LineageNode, Rerun
from replay_pipeline.store.storage import GivenUp


def verify(
    workspace: Workspace, partitions: Sequence[Partition], assets: list[str], options: RunOptions, pinned: bool
) -> list[Outcome]:
    """Assets that are no longer in the project can be rerun only `pinned`."""

    def decide(builder: PartitionBuilder) -> Decision:
        published = (asset for asset in assets if asset in builder.planner.latest)
        return Decision([each for asset in published for each in rerun(builder, asset, pinned=pinned)])

    def expected(planner: Planner, asset: str) -> Recipe | None:
        if not (version := planner.latest.get(asset)):
            return None
        return planner.recorded(LineageNode(asset, version)) if pinned else planner.compared(asset)

    return execute(workspace, partitions, Work(decide, assets, expected=expected), options)


def acknowledge(
    workspace: Workspace, partitions: Sequence[Partition], assets: list[str], options: RunOptions, reason: str
) -> list[Outcome]:
    """Accept the digests that reruns give now. An asset that is no longer in the project is retired."""

    def decide(builder: PartitionBuilder) -> Decision:
        actions: list[Action] = []
        for asset in (each for each in assets if each in builder.planner.latest):
            actions += _accept(builder, asset) if asset in builder.graph else _retire(builder, asset)
        is_accepted = any(not isinstance(each, Compare) or each.rerun.status == "acknowledged" for each in actions)
        return Decision(actions, "acknowledge", reason) if is_accepted else Decision(actions)

    return execute(workspace, partitions, Work(decide, assets), options)


def _accept(builder: PartitionBuilder, asset: str) -> Iterator[Compare]:
    """Damage is not a digest, and stays a mismatch. Any other verdict is recorded if `status` would not know it."""
    for compared in rerun(builder, asset):
        is_due = compared.rerun.status == "match" and _reads_what_differs(builder, asset)
        if is_due or (compared.rerun.status == "mismatch" and "storage_damaged" not in compared.rerun.causes):
            builder.outcomes[asset].status = "acknowledged"
            yield Compare(asset, compared.rerun.model_copy(update={"status": "acknowledged"}))
        elif compared.rerun.status != builder.standing(asset):
            yield compared


def _reads_what_differs(builder: PartitionBuilder, asset: str) -> bool:
    """Whether a restatement is due in another calendar, which would be carried into this asset."""
    repairs, store = Repairs(builder.graph, builder.state.store), builder.state.store
    for read in builder.graph.earlier(asset):
        for part in builder.planner.earlier(read).parts() if read.calendar else ():
            state, models = repairs.state(part.key), builder.graph.on(str(read.calendar)).models
            lineage = store.ledger(part.key).lineage(read.asset, state.latest[read.asset])
            is_edited = any(each.asset in models and not models[each.asset].made(each.version) for each in lineage)
            if is_edited or state.status(read.asset).status in ("backdated", "mismatch"):
                return True
    return False


def _retire(builder: PartitionBuilder, asset: str) -> list[Retire]:
    with builder.attempting(asset, rerun=True) as outcome:
        builder.state.store.check_files(asset, builder.planner.latest[asset])
        outcome.status, outcome.explanation = "acknowledged", ["It is no longer in the project, and is now retired."]
    return [Retire(asset)] if outcome.passed and asset not in builder.ledger.retired() else []


def rerun(builder: PartitionBuilder, asset: str, *, pinned: bool = False, checks: bool = False) -> list[Compare]:
    planner, version = builder.planner, builder.planner.latest[asset]
    if isinstance(version.storage, GivenUp):
        builder.report(asset, "acknowledged").explanation = [
            "Its rows were given up in an erasure, so nothing is compared. `replay restate` publishes new ones."
        ]
        return []
    with builder.attempting(asset, rerun=True) as outcome:
        recipe = planner.recorded(LineageNode(asset, version)) if pinned else planner.compared(asset)
        builder.measure(outcome, recipe)
        if checks:
            outcome.checks = builder.check(recipe, planner.today)
        accepted = None if pinned else builder.ledger.acknowledged(asset)
        if outcome.digest == version.digest:
            outcome.status = "match"
        else:
            outcome.status = "acknowledged" if outcome.digest == accepted else "mismatch"
        builder.explainer.explain(outcome, version, recipe)
        if isinstance(recipe, Stored):
            outcome.explanation.append(
                "It is no longer in the project, and cannot be run. Only its stored rows were checked."
            )
    record = Rerun(
        version=version.version, status=outcome.status, digest=outcome.digest, causes=[*outcome.causes], pinned=pinned
    )
    return [Compare(asset, record)]
