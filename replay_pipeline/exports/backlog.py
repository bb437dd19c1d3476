"""Which published partitions each export lacks, for `replay status`. It writes nothing, and waits for no lock."""

import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Event

from replay_pipeline.errors import ReplayError, StoreError
from replay_pipeline.exports.selection import exported_models, table_name
from replay_pipeline.exports.sync import exportable
from replay_pipeline.exports.table import Refused, Versions
from replay_pipeline.models.graph import Graph
from replay_pipeline.project.keys import calendar_of, qualified, unqualified
from replay_pipeline.project.loading import Config
from replay_pipeline.runs.execution.pool import DaemonPool
from replay_pipeline.store import StoreView

PATIENCE_SECONDS = 3.0
_Place = tuple[str, str]  # a model and a partition


@dataclass
class Backlog:
    """`lacking` names the exports that do not have a model's partition at its newest version.

    `unknown` says why an export could not be asked.
    """

    lacking: dict[_Place, list[str]] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        return [f"It is not known whether the export {name} is up to date. {why}" for name, why in self.unknown.items()]


def backlog(graph: Graph, store: StoreView, assets: list[str]) -> Backlog:
    """Destinations are asked side by side. One that fails, or is slow to give its first answer, gives a warning."""
    found, asked = Backlog(), dict[str, tuple[Event, Future[list[_Place]]]]()
    if not (exports := graph.config.settings.exports):
        return found
    pool = DaemonPool(len(exports))

    for export in exports:
        try:
            models = [each for each in exported_models(graph, export) if unqualified(each) in assets]
            if versions := {model: own for model, own in exportable(store, models).items() if own}:
                answered = Event()
                asked[export] = answered, pool.submit(_lacking, graph.config, store, export, versions, answered)
        except ReplayError as error:
            found.unknown[export] = error.problem
    deadline = time.monotonic() + PATIENCE_SECONDS
    try:
        for export, (answered, places) in asked.items():
            try:
                if not answered.wait(deadline - time.monotonic()):
                    raise StoreError(f"Its destination gave no answer in {PATIENCE_SECONDS:g} seconds.")
                for place in places.result():
                    found.lacking.setdefault(place, []).append(export)
            except ReplayError as error:
                found.unknown[export] = error.problem
    finally:
        pool.shutdown()
    return found


def _lacking(
    config: Config, store: StoreView, export: str, versions: dict[str, Versions], answered: Event
) -> list[_Place]:
    from replay_pipeline.exports.destinations import open_destination  # which other commands need not wait for

    found = []
    try:
        with open_destination(config, store, export, reading=True) as destination:
            answered.set()
            for model, own in versions.items():
                try:
                    keys = destination(table_name(model)).lacking(own)
                except Refused:  # what is there is not ours
                    keys = list(own)
                found += [(unqualified(model), qualified(calendar_of(model), key)) for key in keys]
    finally:
        answered.set()
    return found
