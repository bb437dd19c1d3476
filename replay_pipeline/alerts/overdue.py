"""Partitions that closed `overdue_after` ago, and still lack an asset. Neighbours are one event."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from itertools import groupby

from replay_pipeline.alerts.events import Event, Message, Survey
from replay_pipeline.alerts.models import culprit
from replay_pipeline.errors import DamageError
from replay_pipeline.models.graph import Graph
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import BASE, calendar_of, ranges
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import format_time
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.store import StoreView
from replay_pipeline.wording import format_list


def of_calendars(config: Config, store: StoreView, graph: Graph | None, now: datetime) -> Survey:
    """Where the models cannot be loaded, only the sources tell, and no event ends."""
    calendars = config.calendars.values() if graph else [config.calendars[BASE]]
    due = [each for own in calendars for each in own.between(None, None, now) if _is_due(config, each, now)]
    store.read_ahead()
    missing = {each.key: lacking for each in due if (lacking := _missing(config, store, graph, each.key))}
    return _survey(config, due, missing, {}, lambda key: graph is not None)


def after_run(graph: Graph, store: StoreView, outcomes: Sequence[Outcome], now: datetime) -> Survey:
    """Only what the run had to skip: the rest of the calendar was not its job, and a failure is its own event."""
    config, keys = graph.config, {each.partition for each in outcomes}
    complete = {key for key in keys if not _missing(config, store, graph, key)}
    skipped = [each for each in outcomes if each.status == "skipped" and not each.version and not culprit(each)]
    reasons = {each.partition: each.error or "" for each in reversed(skipped) if each.partition not in complete}
    due: list[Partition] = []
    for each in config.among(keys if reasons else ()):
        # With the one before it, so that a run for each partition finds the event that the last run began.
        is_first = each.key in reasons and not (due and due[-1].calendar == each.calendar)
        before = config.calendars[each.calendar].before(each) if is_first else None
        if _is_due(config, each, now):
            due += [before, each] if before and _missing(config, store, graph, before.key) else [each]
    wanted = [each.key for each in due if each.key in reasons or each.key not in keys]
    missing = {key: _missing(config, store, graph, key) for key in wanted}
    return _survey(config, due, missing, reasons, complete.__contains__)


def _survey(
    config: Config,
    due: Sequence[Partition],
    missing: Mapping[str, list[str]],
    reasons: Mapping[str, str],
    covers: Callable[[str], bool],
) -> Survey:
    def describe(keys: Collection[str]) -> Message:
        own = [each for each in due if each.key in keys]
        assets = list(dict.fromkeys(asset for each in own for asset in missing[each.key]))
        commands = " and ".join(f"`replay backfill {span}`" for span in ranges(each.key for each in own))
        return Message(
            "a partition is overdue",
            f"{format_list(assets)}: not published for {format_list([each.key for each in own])}. "
            f"The first closed at {format_time(config.calendars[own[0].calendar].closes_at(own[0]))}.",
            f"Run {commands}, which publishes them or says what they wait for.",
            next((f"{each.key}: {reasons[each.key]}" for each in own if each.key in reasons), ""),
        )

    groups = groupby((each.key for each in due), lambda key: key in missing and calendar_of(key))
    stretches = (list(keys) for late, keys in groups if late)
    return Survey(
        "overdue", [Event(keys[0], frozenset(keys), "", spreads=True) for keys in stretches], covers, describe
    )


def _is_due(config: Config, partition: Partition, now: datetime) -> bool:
    assert config.settings.alerts
    return now - config.calendars[partition.calendar].closes_at(partition) >= config.settings.alerts.overdue_after


def _missing(config: Config, store: StoreView, graph: Graph | None, key: str) -> list[str]:
    assets = graph.on(calendar_of(key)).order if graph else config.sources
    try:
        published = store.ledger(key).latest()
    except DamageError:  # nobody can read it, and its run will say why
        return list(assets)
    return [asset for asset in assets if asset not in published]
