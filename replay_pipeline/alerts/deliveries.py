"""The events of an ingest: refused and backdated deliveries."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from replay_pipeline.alerts.events import Event, Message, Survey
from replay_pipeline.errors import DamageError
from replay_pipeline.intake.results import Ingested, describe_partitions
from replay_pipeline.project.keys import ranges
from replay_pipeline.project.loading import Config
from replay_pipeline.store import StoreView
from replay_pipeline.store.history import Delivery
from replay_pipeline.timeline.gaps import open_refusals
from replay_pipeline.wording import format_list

_ERRORS_SHOWN = 3


def refused(
    config: Config, store: StoreView, sources: Sequence[str], results: Sequence[Ingested], listed: bool
) -> Survey:
    """A refusal is known by its path, so a database that fails at each poll, with other rows, is one event."""
    found = {f"{each.source} {each.file}": each for each in results if each.status == "refused"}
    seen = {f"{each.source} {each.file}" for each in results}
    still_open = {
        f"{name} {each.origin.shown}" for name in sources for each in open_refusals(config, name, store.history(name))
    }

    def covers(place: str) -> bool:
        return place in seen or (listed and place.partition(" ")[0] in sources and place not in still_open)

    def describe(places: Collection[str]) -> Message:
        own = [each for place, each in found.items() if place in places]
        source = own[0].source
        return Message(
            f"a delivery of {source} was refused",
            f"Refused: {format_list([each.file for each in own])}. Partitions that may need it are not published.",
            f"Fix the cause and run `replay ingest {source}`, "
            f"or withdraw the delivery with `replay revoke {source} FILE --reason ...`.",
            "\n".join(each.error or "" for each in own[:_ERRORS_SHOWN]),
        )

    events = [Event(place, frozenset([place]), each.source) for place, each in found.items()]
    return Survey("refused", events, covers, describe)


def backdated(store: StoreView, sources: Sequence[str]) -> Survey:
    """Read from the history, so that it is found even if the ingest was killed before it could tell."""
    found: dict[str, tuple[str, Delivery]] = {}
    pins = {}
    for source in sources:
        with suppress(DamageError):  # a run reports that
            live = (each for each in store.history(source).live if each.backdated)
            found |= {f"{source} {each.position}": (source, each) for each in live if _is_open(store, source, each)}
            pins[source] = store.history(source).pin

    def covers(place: str) -> bool:
        source, position = place.split()
        return int(position) <= pins.get(source, 0)  # another process may have ingested since this one read the log

    def describe(places: Collection[str]) -> Message:
        own = [each for place, each in found.items() if place in places]
        files = list(dict.fromkeys(delivery.origin.shown for _, delivery in own))
        keys = sorted({key for _, delivery in own for key in delivery.backdated})
        span, *others = ranges(keys)
        return Message(
            f"a delivery of {own[0][0]} is backdated",
            f"{format_list(files)} changed what was known for {describe_partitions(keys)}.",
            f"What is published stays as it is. `replay verify {span}` shows what now differs. To publish that, run "
            f"`replay restate {span} --reason ...`; to keep what is published, run `replay acknowledge` with the "
            f"same options.{''.join(f' Do the same with `{each}`.' for each in others)}",
        )

    events = [Event(place, frozenset([place]), source) for place, (source, _) in found.items()]
    return Survey("backdated", events, covers, describe)


def _is_open(store: StoreView, source: str, delivery: Delivery) -> bool:
    """Whether it changed a snapshot or a join that has not been restated, acknowledged or matched since."""
    store.read_ahead(delivery.backdated)
    for key in delivery.backdated:
        ledger = store.ledger(key)
        latest = ledger.latest()
        for asset in latest.keys() & {source, *(delivery.backdated_joins or ())}:
            pin = ledger.pins(asset, latest[asset]).get(source)
            accepted = (entry for entry, rerun in ledger.comparisons(asset) if rerun.status != "mismatch")
            if pin and delivery.position > max([pin.position, *(each.positions.get(source, 0) for each in accepted)]):
                return True
    return False
