"""A plan in which the edit is to the data: each partition reads the final values of the rows that had happened."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from replay_pipeline.analysis.plan.prediction import Predicted, Prediction
from replay_pipeline.compute.recipes import Computed, EventTime, Recipe, Snapshot
from replay_pipeline.models.graph import Graph
from replay_pipeline.models.joins import JoinModel
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.loading import Config
from replay_pipeline.project.sources import RECEIVED_AT
from replay_pipeline.runs.execution.builder import PartitionBuilder
from replay_pipeline.runs.execution.decisions import Decision
from replay_pipeline.runs.execution.engine import Work, builds_in_order, execute
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.store import StoreView
from replay_pipeline.store.ledger import ModelVersion
from replay_pipeline.wording import format_list


def with_hindsight(
    workspace: Workspace, partitions: Sequence[Partition], assets: list[str], options: RunOptions
) -> Predicted:
    """Where a model reads other partitions, those get hindsight too, whatever the range."""
    graph, scratch = workspace.graph, workspace.store
    asked, wanted, reached = {each.key for each in partitions}, set(graph.with_ancestors(assets)), partitions
    if any(builds_in_order(graph.on(calendar)) for calendar in {each.calendar for each in partitions}):
        last, published = max(each.cutoff for each in partitions), graph.config.among(scratch.partitions())
        wanted, reached = set(graph.assets), [each for each in published if each.cutoff <= last]

    def decide(builder: PartitionBuilder) -> Decision:
        seeds = {name for name in wanted if name in builder.graph and name in builder.planner.latest}
        return Decision(_Hindsight(builder, set()).actions(seeds), "restate")

    times = {name: time for name in graph.config.sources if (time := _event_time(graph.config, name))}
    options = replace(options, checks=False)  # a failing check would hide the difference
    outcomes = chain(
        *(execute(*each, Work(decide, assets, hindsight=times), options) for each in workspace.split(reached))
    )
    return Predicted([each for each in outcomes if each.partition in asked and each.asset in assets], set())


def caveats(graph: Graph, store: StoreView, partitions: Sequence[Partition], assets: list[str]) -> list[str]:
    """To be asked before anything is published to the store."""
    undated = [name for name in graph.sources_of(assets) if not _event_time(graph.config, name)]
    edited = {
        name
        for partition in partitions
        for name, version in store.ledger(partition.key).latest().items()
        if name in (own := graph.on(partition.calendar)).models
        and not (own.models[name].made(version) or own.is_superseded(name, partition))
    }
    notes = [f"Without an event_time column, these stay as published: {format_list(undated)}."] if undated else []
    return [*notes, f"The differences include the edits to {format_list(sorted(edited))}."] if edited else notes


def _event_time(config: Config, asset: str) -> EventTime | None:
    """A receipt is a version's time, and does not say when its row happened."""
    if not (source := config.sources.get(asset)) or not source.event_time or source.event_time == RECEIVED_AT:
        return None
    return EventTime(source.event_time, source.snapshot_columns[source.event_time], config.settings.roles(asset))


class _Hindsight(Prediction):
    def _renew(self, assets: list[str]) -> bool:
        """Other rules would pass for a difference that hindsight makes."""
        return False

    def _measured(self, asset: str) -> Recipe | None:
        today = self._planner.compared(asset, keep_inputs=True)
        return today if _is_final(today) else super()._measured(asset)

    def _is_acknowledged(self, outcome: Outcome) -> bool:
        return False

    def _reads_the_same(self, version: ModelVersion, read: InputRef, today: Recipe) -> bool:
        if _is_final(today) and self._builder.evaluation.digest(today).value != self._planner.latest[read.asset].digest:
            return False
        return super()._reads_the_same(version, read, today)

    def _is_as_recorded(self, today: Computed) -> bool:
        """A join reads more than the snapshots."""
        is_reached = isinstance(today.model, JoinModel) and any(_is_final(each) for _, each in today.inputs)
        return not is_reached and super()._is_as_recorded(today)


def _is_final(recipe: Recipe) -> bool:
    return isinstance(recipe, Snapshot) and recipe.final is not None
