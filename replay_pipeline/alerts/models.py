"""The events of a run: failed models and mismatches. Each is named by its cause, and not by where it shows."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress

from replay_pipeline.alerts.events import Event, Message, Survey
from replay_pipeline.errors import DamageError, ProjectError
from replay_pipeline.models.graph import Graph
from replay_pipeline.project.keys import calendar_of, ranges
from replay_pipeline.runs.outcomes import Outcome, next_steps
from replay_pipeline.store import StoreView
from replay_pipeline.store.ledger import Cause, ModelBuild
from replay_pipeline.wording import format_list

_FAILED_INPUT = re.compile(r"it needs (\S+), which failed: ")
_DAMAGE = "the store"
_PARAGRAPHS_SHOWN = 3


def culprit(outcome: Outcome) -> str | None:
    """The asset whose failure kept this one from being built."""
    if outcome.status == "failed":
        return _DAMAGE if "storage_damaged" in outcome.causes else outcome.asset
    found = _FAILED_INPUT.match(outcome.error or "") if outcome.status == "skipped" else None
    return found[1] if found else None


def failed(graph: Graph, outcomes: Sequence[Outcome], pinned: bool) -> Survey:
    stopped = {_place(each, pinned): each for each in outcomes if culprit(each)}
    places: dict[str, set[str]] = {}
    for place, outcome in stopped.items():
        places.setdefault(culprit(outcome) or "", set()).add(place)

    def describe(wanted: Collection[str]) -> Message:
        own = [each for place, each in stopped.items() if place in wanted]
        first, keys = min(own, key=lambda each: (each.status != "failed", each.cutoff)), _keys(own)
        again = " and ".join(f"`replay {'verify --pinned' if pinned else 'backfill'} {each}`" for each in ranges(keys))
        return Message(
            f"{culprit(first)} failed",
            f"{_assets(own)} could not be built for {format_list(keys)}.",
            f"Run `replay fsck`, restore the damaged files from a backup, and run {again}."
            if culprit(first) == _DAMAGE
            else f"Fix the model or its input, and run {again}.",
            f"{first.partition}: {first.error}",
        )

    events = [Event(name, frozenset(own), name) for name, own in places.items()]
    return Survey("failed", events, _coverage(graph, outcomes, pinned), describe)


def invalid(error: ProjectError | None) -> Survey:
    """A model that cannot be loaded stops every run before it has any outcome."""
    message = Message(
        "the models cannot be loaded",
        "Nothing is published or verified until they can.",
        "Correct the model, and confirm that with `replay check`.",
        str(error),
    )
    events = [Event("models", frozenset(["models"]), "")] if error else []
    return Survey("invalid", events, lambda place: True, lambda places: message)


def mismatched(graph: Graph, store: StoreView, outcomes: Sequence[Outcome], pinned: bool) -> Survey:
    differing = {_place(each, pinned): each for each in outcomes if each.status == "mismatch"}
    places: dict[tuple[Cause, str], set[str]] = {}
    for place, outcome in differing.items():
        for cause in outcome.causes or ["undetermined"]:
            origins = []
            with suppress(DamageError):
                origins = list(_origins(graph.on(calendar_of(outcome.partition)), store, outcome, cause))
            for origin in origins or [outcome.asset]:
                places.setdefault((cause, origin), set()).add(place)

    def describe(wanted: Collection[str]) -> Message:
        own = [each for place, each in differing.items() if place in wanted]
        causes = ", ".join(sorted({cause for each in own for cause in each.causes}))
        paragraphs = list(dict.fromkeys(text for each in own for text in each.explanation[: len(each.causes)]))
        return Message(
            f"mismatch ({causes})",
            f"The rerun of {_assets(own)} differs from what was published for {format_list(_keys(own))}.",
            " ".join(next_steps(own)),
            "\n".join(paragraphs[:_PARAGRAPHS_SHOWN]),
        )

    events = [Event(f"{cause} {origin}", frozenset(own), cause) for (cause, origin), own in places.items()]
    return Survey("mismatch", events, _coverage(graph, outcomes, pinned), describe)


def _origins(graph: Graph, store: StoreView, outcome: Outcome, cause: Cause) -> Iterator[str]:
    """The deliveries, edits or upgrade behind a cause, where the records tell."""
    ledger = store.ledger(outcome.partition)
    if not (version := ledger.latest().get(outcome.asset)):
        return
    if cause == "engine_changed":
        yield "libraries"
    for node in ledger.lineage(outcome.asset, version):
        build, model = node.version if isinstance(node.version, ModelBuild) else None, graph.models.get(node.asset)
        if cause == "code_changed" and build and model and build.definition != model.definition:
            yield f"{node.asset} {model.definition}"
        for source, pin in node.version.own_pins(node.asset).items() if cause == "backdated_input" else ():
            join = node.asset if build and build.is_join else None
            for commit in store.history(source).backdating(outcome.partition, pin.position, join):
                yield f"{source} {commit.position}"


def _place(outcome: Outcome, pinned: bool) -> str:
    """A pinned rerun says nothing about today's history and code, nor the other way round."""
    return f"{outcome.asset} {outcome.partition}{' pinned' * pinned}"


def _coverage(graph: Graph, outcomes: Sequence[Outcome], pinned: bool) -> Callable[[str], bool]:
    built = {_place(each, pinned) for each in outcomes if each.built}
    built |= {_place(each, True) for each in outcomes if each.status == "restated"}

    def covers(place: str) -> bool:
        asset, key, *is_pinned = place.split()
        return place in built or not (asset in graph.calendars.members.get(calendar_of(key), ()) or is_pinned)

    return covers


def _keys(outcomes: Sequence[Outcome]) -> list[str]:
    return list(dict.fromkeys(each.partition for each in sorted(outcomes, key=lambda each: each.cutoff)))


def _assets(outcomes: Sequence[Outcome]) -> str:
    return format_list(list(dict.fromkeys(each.asset for each in outcomes)))
