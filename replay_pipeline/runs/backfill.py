"""Publish what is missing, and rerun what is there."""

from collections.abc import Container, Iterator, Sequence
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
from replay_pipeline.runs.planning.state import SoFar
from replay_pipeline.runs.reruns import rerun
from replay_pipeline.runs.restate import after_races
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.inputs import PAST, PREVIOUS, InputRef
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


def in_turn(
    workspace: Workspace,
    partitions: Sequence[Partition],
    assets: list[str],
    now: datetime,
    tried: Container[tuple[str, str]],
) -> Iterator[tuple[Workspace, list[Partition], list[str]]]:
    """A backfill for each calendar, after those for what it lacks of others. Run each before asking for the next.

    What has been `tried` by then, by key and asset, is not asked for again.
    """
    for each, own in workspace.split(partitions):
        if selected := [name for name in assets if name in each.graph]:
            for lacking, others in _needed_elsewhere(each, own, selected, now, tried).items():
                yield from in_turn(workspace, others, [*lacking], now, tried)
            yield each, own, selected


def _needed_elsewhere(
    workspace: Workspace,
    partitions: list[Partition],
    assets: list[str],
    now: datetime,
    tried: Container[tuple[str, str]],
) -> dict[tuple[str, ...], list[Partition]]:
    """What first builds will read of other calendars, and is not published yet: partitions by the assets they lack."""
    graph, store, calendar = workspace.graph, workspace.store, workspace.config.calendar
    if not graph.calendars.read_by(calendar.name):
        return {}
    wanted, reach = _needed_earlier(graph, store, partitions, assets, now), dict[InputRef, datetime]()
    wanted |= {each: {*assets, *wanted.get(each, ())} for each in partitions if calendar.is_closed(each, now)}
    for partition in sorted(wanted, key=lambda each: each.start):
        for asset in _missing(graph, _published(graph, store, partition), wanted[partition]):
            reach |= dict.fromkeys(graph.earlier(asset), store.as_recorded(partition).cutoff)
    lacking: dict[Partition, list[str]] = {}
    for read, cutoff in reach.items():
        for each in SoFar(workspace.config.calendars[read.calendar], store).up_to(cutoff) if read.calendar else ():
            if read.asset not in _published(graph, store, each) and (each.key, read.asset) not in tried:
                lacking.setdefault(each, []).append(read.asset)
    found: dict[tuple[str, ...], list[Partition]] = {}
    for partition in sorted(lacking, key=lambda each: each.start):
        found.setdefault(tuple(graph.select(lacking[partition])), []).append(partition)
    return found


def _published(graph: Graph, store: StoreView, partition: Partition) -> set[str]:
    try:
        return set(store.ledger(partition.key).latest())
    except DamageError:  # nothing can be published there
        return set(graph.assets)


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
        published = _published(graph, store, partition)
        if lacking := (previous | past) - published:
            needed[partition] = lacking
        reads = [read for asset in _missing(graph, published, {*selected, *lacking}) for read in graph.earlier(asset)]
        previous = {read.asset for read in reads if read.lookback == PREVIOUS}
        past |= {read.asset for read in reads if read.lookback == PAST}
        partition = calendar.before(partition) if previous or past else waiting[-1] if waiting else None
    return needed
