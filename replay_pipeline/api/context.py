"""What every command and query starts from: the settings, the models and the store."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Self

from replay_pipeline import warehouse
from replay_pipeline.errors import DamageError, ReplayError, UsageError
from replay_pipeline.intake.semantics import check_semantics
from replay_pipeline.maintenance import sweeping
from replay_pipeline.models.graph import Graph
from replay_pipeline.options import Location, Selection
from replay_pipeline.project.calendar import Calendar, Partition
from replay_pipeline.project.keys import BASE, calendar_of, chosen_calendar, qualified, refuse_qualified, unqualified
from replay_pipeline.project.loading import Config, load
from replay_pipeline.store import Store, StoreView
from replay_pipeline.store.cache import Cache
from replay_pipeline.store.locked_settings import check_locked_settings

_log = logging.getLogger(__name__)
LATEST = "latest"


class ProjectContext:
    """A project's settings as they were when it was loaded. Each command reads the models and the store afresh.

    `progress`, if set, is told a task, how much of it is done, and of how much. `warn` is told what must not go
    unnoticed and is not a row of a result, and `tell` why the user must wait. `recorded_code` allows the Python that
    the store recorded to be run.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.progress: Callable[[str, int, int], None] | None = None
        self.warn: Callable[[str], None] = partial(warnings.warn, stacklevel=2)
        self.tell: Callable[[str], None] = _log.info
        self.recorded_code = False
        self._shared_store: Store | None = None
        self._warned: set[str] = set()

    @classmethod
    def load(cls, path: Location = ".") -> Self:
        return cls(load(path))

    def allowing(self, recorded_code: bool) -> Self:
        """For one command."""
        allowed = copy(self)
        allowed.recorded_code = recorded_code
        return allowed

    def graph(self, *, lenient: bool = False) -> Graph:
        graph = Graph(self.config, lenient=lenient)
        for warning in (each for each in graph.warnings if each not in self._warned):
            self._warned.add(warning)
            self.warn(warning)
        return graph

    def key(self, key: str, asset: str | None = None, calendar: str | None = None) -> str:
        """With its calendar's name. `latest` is the newest key at which this asset, or else any, is published."""
        own = self.config.on(chosen_calendar(calendar, key) or BASE).calendar
        if unqualified(key) != LATEST:
            return qualified(own.name, unqualified(key))
        store = self.view()
        for partition in reversed(own.among(store.partitions(), None, None)):
            published = store.ledger(partition.key).latest()
            if asset in published or (published and not asset):
                return partition.key
        where = f" on the calendar {own.name}" if self.config.settings.calendars else ""
        raise UsageError(
            f"{f'{asset} is not' if asset else 'No partition is'} published{where}, so there is no {LATEST}.",
            f"Run `replay backfill`{', or choose another with --calendar' if where else ''}.",
        )

    def partition(self, key: str, asset: str | None = None, calendar: str | None = None) -> Partition:
        refuse_qualified(asset or "")
        key = self.key(str(key), asset, calendar)
        return self.config.calendars[calendar_of(key)].partition(key)

    def resolved(self, selection: Selection) -> Selection:
        """With a key in the place of `latest`, and with the calendar that it means, unless it means all."""
        calendar = chosen_calendar(selection.calendar, selection.start, selection.end)
        start, end = (each and self.key(each, None, calendar) for each in (selection.start, selection.end))
        return replace(selection, start=start, end=end, calendar=calendar)

    def select(self, graph: Graph, selection: Selection) -> list[str]:
        return graph.select(selection.assets, (), chosen_calendar(selection.calendar, selection.start, selection.end))

    def closed(self, selection: Selection, now: datetime) -> list[Partition]:
        """The partitions of a range. Without an end, it ends at the newest closed one."""
        selection = self.resolved(selection)
        return [each for own in self._calendars(selection) for each in own.between(selection.start, selection.end, now)]

    def published(self, selection: Selection, store: StoreView) -> list[Partition]:
        """The partitions of a range that have a ledger."""
        selection, keys = self.resolved(selection), store.partitions()
        return [each for own in self._calendars(selection) for each in own.among(keys, selection.start, selection.end)]

    def _calendars(self, resolved: Selection) -> list[Calendar]:
        return [self.config.on(resolved.calendar).calendar] if resolved.calendar else [*self.config.calendars.values()]

    def view(self) -> StoreView:
        """For reading records. Rows and writing take a workspace, which only an `attempted` command has."""
        store = self._shared_store or StoreView.of(self.config)
        self.check_settings(store)
        self.check_sources(store)
        return store

    def check_settings(self, store: StoreView) -> None:
        """Raises ProjectError unless the project file still agrees with what is published."""
        check_locked_settings(store, self.config)
        if store.files.remote:
            self._forget_erased(store)

    def check_sources(self, store: StoreView) -> None:
        for name in self.config.sources:
            with suppress(DamageError):  # it is raised again for whatever needs this source
                check_semantics(self.config, name, store.history(name))

    def _forget_erased(self, store: StoreView) -> None:
        """An erasure on another machine could not reach this one's cache, nor its warehouse, which reads that."""
        with suppress(ReplayError, OSError):  # the next command tries again
            if (
                sweeping.forget_erased(store, Cache(self.config.root))
                and (self.config.root / warehouse.WAREHOUSE).exists()
            ):
                warehouse.refresh(self.config, store, self.graph(lenient=True).model_columns)

    @contextmanager
    def sharing_store(self, store: Store | None = None) -> Iterator[Store]:
        """Let the commands inside use one `Store`, so that each log is read once."""
        outer = self._shared_store
        self._shared_store = store or outer or Store.of(self.config)
        try:
            yield self._shared_store
        finally:
            self._shared_store = outer

    def progress_of(self, task: str) -> Callable[[int, int], None] | None:
        return self.progress and partial(self.progress, task)

    def warn_if_missing(self, store: StoreView) -> None:
        """An audit of a store that is not there finds nothing wrong, as when a disk was not mounted."""
        if store.id is None:
            self.warn(f"There is no store at {store.files.location}. If there should be, check store under [project].")
