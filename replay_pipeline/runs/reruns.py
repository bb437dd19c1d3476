"""Compute a published asset again, and compare the digests."""

from collections.abc import Sequence

from replay_pipeline.compute.graph import Graph
from replay_pipeline.compute.recipes import Stored
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.builder import PartitionBuilder
from replay_pipeline.runs.causes import explain
from replay_pipeline.runs.engine import execute
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.store import Store
from replay_pipeline.store.ledger import LineageNode, ModelVersion, Rerun


def verify(
    graph: Graph, store: Store, partitions: Sequence[Partition], assets: list[str], options: RunOptions, pinned: bool
) -> list[Outcome]:
    """Assets that are no longer in the project can be rerun only `pinned`."""

    def work(builder: PartitionBuilder) -> None:
        for asset in assets:
            if asset in builder.planner.latest:
                rerun(builder, asset, pinned=pinned)

    return execute(graph, store, partitions, assets, work, options)


def acknowledge(
    graph: Graph, store: Store, partitions: Sequence[Partition], assets: list[str], options: RunOptions, reason: str
) -> list[Outcome]:
    """Accept the digests that reruns give now. Damage is not a digest, and stays a mismatch.

    An asset that is no longer in the project is retired.
    """

    def work(builder: PartitionBuilder) -> None:
        pending, accepted = builder.pending, {}
        for asset in assets:
            if asset in builder.planner.latest and asset not in graph:
                _retire(builder, asset)
            elif asset in builder.planner.latest:
                outcome = rerun(builder, asset)
                if outcome.status == "mismatch" and "storage_damaged" not in outcome.causes:
                    outcome.status = "acknowledged"
                    accepted[asset] = pending.reruns[asset].model_copy(update={"status": outcome.status})
        pending.kind, pending.reason, pending.reruns = "acknowledge", reason, accepted

    return execute(graph, store, partitions, assets, work, options)


def _retire(builder: PartitionBuilder, asset: str) -> None:
    with builder.attempting(asset, rerun=True) as outcome:
        builder.state.store.check_files(asset, builder.planner.latest[asset])
        outcome.status, outcome.explanation = "acknowledged", ["It is no longer in the project, and is now retired."]
        if asset not in builder.state.store.ledger(builder.partition.key).retired():
            builder.pending.retired.append(asset)


def rerun(builder: PartitionBuilder, asset: str, *, pinned: bool = False, checks: bool = False) -> Outcome:
    planner, version = builder.planner, builder.planner.latest[asset]
    if isinstance(version, ModelVersion) and version.is_given_up:
        outcome = builder.pending.report(asset, "acknowledged")
        outcome.version, outcome.published_digest = version.version, version.digest
        outcome.explanation = [
            "Its rows were given up in an erasure, so nothing is compared. `replay restate` publishes new ones."
        ]
        return outcome
    with builder.attempting(asset, rerun=True) as outcome:
        recipe = planner.recorded(LineageNode(asset, version)) if pinned else planner.compared(asset)
        builder.measure(outcome, recipe)
        if checks:
            outcome.checks = builder.check(recipe, planner.today)
        accepted = None if pinned else builder.state.store.ledger(builder.partition.key).acknowledged(asset)
        if outcome.digest == version.digest:
            outcome.status = "match"
        else:
            outcome.status = "acknowledged" if outcome.digest == accepted else "mismatch"
        explain(builder, outcome, version, recipe)
        if isinstance(recipe, Stored):
            outcome.explanation.append(
                "It is no longer in the project, and cannot be run. Only its stored rows were checked."
            )
    builder.pending.reruns[asset] = Rerun(
        version=version.version, status=outcome.status, digest=outcome.digest, causes=[*outcome.causes], pinned=pinned
    )
    return outcome
