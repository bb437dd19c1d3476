"""Compute a published asset again, and compare the digests."""

from collections.abc import Sequence

from replay_pipeline.compute.graph import Graph
from replay_pipeline.compute.recipes import Stored
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.causes import explain
from replay_pipeline.runs.drafts import Drafter, Options
from replay_pipeline.runs.engine import execute
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.store import Store
from replay_pipeline.store.ledger import Rerun


def verify(
    graph: Graph, store: Store, partitions: Sequence[Partition], assets: list[str], options: Options, pinned: bool
) -> list[Outcome]:
    """Assets that are no longer in the project can be rerun only `pinned`."""

    def work(drafter: Drafter) -> None:
        for asset in assets:
            if asset in drafter.planner.latest:
                rerun(drafter, asset, pinned=pinned)

    return execute(graph, store, partitions, assets, work, options)


def acknowledge(
    graph: Graph, store: Store, partitions: Sequence[Partition], assets: list[str], options: Options, reason: str
) -> list[Outcome]:
    """Accept the digests that reruns give now. Damage is not a digest, and stays a mismatch.

    An asset that is no longer in the project is retired.
    """

    def work(drafter: Drafter) -> None:
        draft, accepted = drafter.draft, {}
        for asset in assets:
            if asset in drafter.planner.latest and asset not in graph:
                _retire(drafter, asset)
            elif asset in drafter.planner.latest:
                outcome = rerun(drafter, asset)
                if outcome.status == "mismatch" and "storage_damaged" not in outcome.causes:
                    outcome.status = "acknowledged"
                    accepted[asset] = draft.reruns[asset].model_copy(update={"status": outcome.status})
        draft.kind, draft.reason, draft.reruns = "acknowledge", reason, accepted

    return execute(graph, store, partitions, assets, work, options)


def _retire(drafter: Drafter, asset: str) -> None:
    with drafter.attempting(asset) as outcome:
        outcome.status, outcome.explanation = "acknowledged", ["It is no longer in the project, and is now retired."]
        if asset not in drafter.books.store.ledger(drafter.partition.key).retired():
            drafter.draft.retired.append(asset)


def rerun(drafter: Drafter, asset: str, *, pinned: bool = False, checks: bool = False) -> Outcome:
    planner, version = drafter.planner, drafter.planner.latest[asset]
    with drafter.attempting(asset, rerun=True) as outcome:
        recipe = planner.recorded(asset, version) if pinned else planner.compared(asset)
        drafter.measure(outcome, recipe)
        if checks:
            outcome.checks = drafter.check(recipe, planner.today)
        accepted = None if pinned else drafter.books.store.ledger(drafter.partition.key).acknowledged(asset)
        if outcome.digest == version.digest:
            outcome.status = "match"
        else:
            outcome.status = "acknowledged" if outcome.digest == accepted else "mismatch"
        explain(drafter, outcome, version, recipe)
        if isinstance(recipe, Stored):
            outcome.explanation.append(
                "It is no longer in the project, and cannot be run. Only its stored rows were checked."
            )
    drafter.draft.reruns[asset] = Rerun(
        version=version.version, status=outcome.status, digest=outcome.digest, causes=[*outcome.causes], pinned=pinned
    )
    return outcome
