"""Tell people what needs their attention, once. Without `[alerts]` nothing here reads or writes anything."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from replay_pipeline.alerts import deliveries, models, overdue
from replay_pipeline.alerts.notifying import notify
from replay_pipeline.errors import ProjectError, ReplayError
from replay_pipeline.intake.results import Ingested
from replay_pipeline.models.graph import Graph
from replay_pipeline.project.loading import Config
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.store import Store


@dataclass(frozen=True)
class Alerts:
    """No method raises an error. What goes wrong is told to `warn`."""

    config: Config
    store: Store
    warn: Callable[[str], None]

    def after_ingest(self, sources: Sequence[str], results: Sequence[Ingested], *, listed: bool) -> None:
        """`listed` says that all of the sources' files were looked at, and not only named ones."""
        if self.config.settings.alerts:
            with self._contained():
                refused = deliveries.refused(self.config, self.store, sources, results, listed)
                notify(self.config, self.store, [refused, deliveries.backdated(self.store, sources)], self.warn)

    def after_run(
        self, graph: Graph, outcomes: Sequence[Outcome], now: datetime, *, pinned: bool = False, record: bool = True
    ) -> None:
        if self.config.settings.alerts:
            with self._contained():
                surveys = [
                    deliveries.backdated(self.store, list(self.config.sources)),
                    models.invalid(None),
                    models.failed(graph, outcomes, pinned),
                    models.mismatched(graph, self.store, outcomes, pinned),
                    overdue.after_run(graph, self.store, outcomes, now),
                ]
                notify(self.config, self.store, surveys, self.warn, record=record, catch_up=True)

    def after_invalid_models(self, error: ProjectError, *, record: bool = True) -> None:
        if self.config.settings.alerts:
            with self._contained():
                notify(self.config, self.store, [models.invalid(error)], self.warn, record=record)

    def without_run(self, graph: Graph | None, now: datetime) -> None:
        """Look for overdue partitions, and send what could not be sent before."""
        if self.config.settings.alerts:
            with self._contained():
                surveys = [
                    deliveries.backdated(self.store, list(self.config.sources)),
                    overdue.of_calendars(self.config, self.store, graph, now),
                    *([models.invalid(None)] if graph else []),
                ]
                notify(self.config, self.store, surveys, self.warn, catch_up=True)

    @contextmanager
    def _contained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the work is committed, and its result must reach the caller
            self.warn(f"Alerts could not be checked: {error if isinstance(error, ReplayError) else repr(error)}")
