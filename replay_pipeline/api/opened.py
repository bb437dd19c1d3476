"""What every verb starts from: the settings, the models and the store."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Self

from replay_pipeline.compute.graph import Graph
from replay_pipeline.errors import DamageError
from replay_pipeline.intake.meaning import check_meaning
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.loading import Config, load
from replay_pipeline.runs.removed import notes, outside_calendar, removed_assets
from replay_pipeline.store import Store
from replay_pipeline.store.terms import check_terms

Location = str | os.PathLike[str]
Names = str | Sequence[str] | None


class Opened:
    """A project's settings as they were when it was loaded. Each verb reads the models and the store afresh.

    A range is `start` to `end`, partition keys and inclusive, for the assets in `select`. Left out, it is every
    closed partition of every asset. `progress`, if set, is told a task, how much of it is done, and of how much.
    `warn` is told what must not go unnoticed, and is no row of a result.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.progress: Callable[[str, int, int], None] | None = None
        self.warn: Callable[[str], None] = partial(warnings.warn, stacklevel=2)
        self._kept: Store | None = None

    @classmethod
    def load(cls, path: Location = ".") -> Self:
        return cls(load(path))

    def graph(self) -> Graph:
        return Graph(self.config)

    def store(self) -> Store:
        """The store, once it is clear that the project file still means what was stored."""
        store = self._kept or Store.of(self.config)
        check_terms(store.terms, self.config)
        for name in self.config.sources:
            with suppress(DamageError):  # it is raised again for whatever needs this source
                check_meaning(self.config, name, store.history(name))
        return store

    @contextmanager
    def together(self, store: Store | None = None) -> Iterator[None]:
        """Let the verbs inside read each log once, as the steps of one verb do."""
        self._kept = store or Store.of(self.config)
        try:
            yield
        finally:
            self._kept = None

    def _audited(self, store: Store) -> Store:
        """An audit of a store that is not there finds nothing wrong, as when a disk was not mounted."""
        if store.id is None:
            self.warn(f"There is no store at {store.files.location}. If one should be, check store under [project].")
        return store

    def _with_removed(self, graph: Graph, store: Store, partitions: Sequence[Partition], select: Names) -> list[str]:
        """The selected assets, with the published ones that left the project. A retired one must be named."""
        return graph.select(names_of(select), removed_assets(graph, store, partitions, retired=bool(select)))

    def _warn_of_unchecked(self, graph: Graph, store: Store, partitions: Sequence[Partition], removed: bool) -> None:
        for note in [
            *notes(removed_assets(graph, store, partitions) if removed else {}),
            *outside_calendar(graph, store),
        ]:
            self.warn(note)

    def _partition(self, key: str) -> Partition:
        return self.config.calendar.partition(str(key))

    def _progress(self, task: str) -> Callable[[int, int], None] | None:
        return self.progress and partial(self.progress, task)


def names_of(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
