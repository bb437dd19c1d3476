"""What is published and no longer in the project. It stays in the audit until someone acknowledges that."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from replay_pipeline.errors import DamageError
from replay_pipeline.models.graph import Graph
from replay_pipeline.options import Selection
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import calendar_of, chosen_calendar
from replay_pipeline.store import StoreView
from replay_pipeline.wording import format_list


def removed_assets(
    graph: Graph, store: StoreView, partitions: Sequence[Partition], *, retired: bool = False
) -> dict[str, list[str]]:
    """Each with the keys that it is published for. With `retired`, also where it was acknowledged."""
    found: dict[str, list[str]] = {}
    store.read_ahead(partition.key for partition in partitions)
    for partition in partitions:
        with suppress(DamageError):  # it is raised again for whatever needs this ledger
            ledger = store.ledger(partition.key)
            for asset in ledger.latest():
                if asset not in graph.on(partition.calendar) and (retired or asset not in ledger.retired()):
                    found.setdefault(asset, []).append(partition.key)
    return found


def with_removed(graph: Graph, store: StoreView, partitions: Sequence[Partition], selection: Selection) -> list[str]:
    """The named assets, or else all, with those that left the project. A retired one must be named."""
    names, calendar = selection.assets, chosen_calendar(selection.calendar, selection.start, selection.end)
    return graph.select(names, removed_assets(graph, store, partitions, retired=bool(names)), calendar)


def notes(graph: Graph, store: StoreView, partitions: Sequence[Partition]) -> Iterator[str]:
    """What a run passes over: the removed assets of these partitions, and any partition outside the calendar."""
    for asset, keys in removed_assets(graph, store, partitions).items():
        where = "on that calendar" if asset in graph.assets else "in the project"
        option = f" --calendar {calendar_of(keys[0])}" if asset in graph.assets else ""
        yield (
            f"{asset} is published for {format_list(keys)}, but is no longer {where}. `replay verify --pinned` "
            f"still checks it. If it is meant to go, retire it: "
            f"`replay acknowledge{option} --select {asset} --reason ...`"
        )
    calendars = graph.config.calendars.values()
    if outside := [key for each in calendars for key in each.outside(store.partitions(each.name))]:
        yield (
            f"Published partitions lie outside the project's start and end, and are not checked: "
            f"{format_list(outside)}. "
            "To check them, move start or end back."
        )
