"""Publish what is missing, and rerun what is there."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from replay_pipeline.compute.recipes import Recipe
from replay_pipeline.errors import DamageError, NotReady
from replay_pipeline.models.graph import Graph
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.times import format_time
from replay_pipeline.runs.execution.builder import PartitionBuilder
from replay_pipeline.runs.execution.decisions import Action, Decision, Publish
from replay_pipeline.runs.execution.engine import Work, builds_in_order, execute
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.planning.planner import Planner
from replay_pipeline.runs.reruns import rerun
from replay_pipeline.runs.restate import after_races
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.store import StoreView


def backfill(
    workspace: Workspace, partitions: Sequence[Partition], assets: list[str], options: RunOptions
) -> list[Outcome]:
    """The outcomes include those of the inputs, of this partition or of earlier ones, that had to be published."""
    graph, now = workspace.graph, options.now
    asked = {partition.key for partition in partitions}
    needed = _needed_earlier(graph, workspace.store, partitions, assets, now)
    everything = sorted({*partitions, *needed}, key=lambda partition: partition.start)

    def decide(builder: PartitionBuilder) -> Decision:
        selected = set(assets) if builder.partition.key in asked else set()
        missing = _missing(graph, set(builder.planner.latest), {*selected, *needed.get(builder.partition, ())})
        actions: list[Action] = []
        for asset in graph.order:
            if asset in missing:
                actions += _first_build(builder, asset, now)
            elif asset in selected:
                actions += rerun(builder, asset, checks=True)
        return Decision(actions)

    def expected(planner: Planner, asset: str) -> Recipe | None:
        if planner.partition.key not in asked or not graph.config.calendar.is_closed(planner.partition, now):
            return None
        if asset in planner.latest:
            return planner.compared(asset)
        return None if planner.has_gap(asset) else planner.first_build(InputRef(asset))

    work = Work(decide, assets, expected=expected)
    return after_races(workspace, execute(workspace, everything, work, options), options)


def _first_build(builder: PartitionBuilder, asset: str, now: datetime) -> Iterator[Publish]:
    graph, planner, calendar = builder.graph, builder.planner, builder.graph.config.calendar
    with builder.attempting(asset) as outcome:
        if not calendar.is_closed(builder.partition, now):
            raise NotReady(f"the partition is not closed until {format_time(calendar.closes_at(builder.partition))}.")
        builder.require_built(name for name in graph.inputs(asset) if name not in planner.latest)
        yield builder.publish(outcome, planner.first_build(InputRef(asset)), planner.first_build)
        if graph.is_superseded(asset, builder.partition):
            outcome.explanation = ["It lies before applies_from, but had no recorded SQL, so today's was used."]


def _missing(graph: Graph, published: set[str], wanted: set[str]) -> set[str]:
    """The wanted assets that are not published, and the unpublished inputs that they need."""
    missing = wanted - published
    for asset in reversed(graph.order):
        if asset in missing:
            missing |= set(graph.inputs(asset)) - published
    return missing


def _needed_earlier(
    graph: Graph, store: StoreView, partitions: Sequence[Partition], assets: list[str], now: datetime
) -> dict[Partition, set[str]]:
    """What first builds will read through `previous` and `past`, and is not published yet."""
    needed: dict[Partition, set[str]] = {}
    calendar = graph.config.calendar
    waiting = [partition for partition in partitions if calendar.is_closed(partition, now)]
    previous: set[str] = set()
    past: set[str] = set()
    partition = waiting[-1] if waiting and builds_in_order(graph) else None
    if partition:
        store.read_ahead()
    while partition:
        selected = assets if waiting and waiting[-1] == partition and waiting.pop() else []
        try:
            published = set(store.ledger(partition.key).latest())
        except DamageError:
            published = set(graph.order)
        if lacking := (previous | past) - published:
            needed[partition] = lacking
        reads = [read for asset in _missing(graph, published, {*selected, *lacking}) for read in graph.earlier(asset)]
        previous = {read.asset for read in reads if read.lookback == "previous"}
        past |= {read.asset for read in reads if read.lookback == "past"}
        partition = calendar.before(partition) if previous or past else waiting[-1] if waiting else None
    return needed
