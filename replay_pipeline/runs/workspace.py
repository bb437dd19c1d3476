"""What a command works with."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo

from replay_pipeline import warehouse
from replay_pipeline.compute.evaluation import Evaluator
from replay_pipeline.models.graph import Graph
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.loading import Config
from replay_pipeline.store import Store


@dataclass(frozen=True)
class Shared:
    """What the runs of several calendars have in common, by zone. `held` keeps the evaluators open."""

    held: ExitStack
    cutoffs: dict[ZoneInfo, set[datetime]]
    evaluators: dict[ZoneInfo, Evaluator] = field(default_factory=dict)


@dataclass(frozen=True)
class Workspace:
    """The models are loaded when first needed, since `show` needs them only for rows that were dropped.

    `recorded_code` allows the Python that the store recorded to be run. The user must ask for that, or whoever can
    write the store could run code in every reader.
    """

    config: Config
    store: Store
    load_graph: Callable[[], Graph]
    recorded_code: bool = False
    shared: Shared | None = None

    @classmethod
    def of(cls, graph: Graph, store: Store, recorded_code: bool = False) -> "Workspace":
        return cls(graph.config, store, lambda: graph, recorded_code)

    @classmethod
    def loading(cls, config: Config, store: Store, load: Callable[[], Graph], recorded_code: bool) -> "Workspace":
        return cls(config, store, cache(load), recorded_code)

    @property
    def graph(self) -> Graph:
        return self.load_graph()

    def with_graph(self, graph: Graph) -> "Workspace":
        return replace(self, config=graph.config, load_graph=lambda: graph)

    def on(self, calendar: str) -> "Workspace":
        return replace(self, config=self.config.on(calendar), load_graph=lambda: self.graph.on(calendar))

    def split(self, partitions: Sequence[Partition]) -> Iterator[tuple["Workspace", list[Partition]]]:
        """Each calendar that has some of the partitions, after those that it reads."""
        with self.sharing(partitions) as workspace:
            for calendar in self.graph.calendars.order:
                if own := [each for each in partitions if each.calendar == calendar]:
                    yield workspace.on(calendar), own

    @contextmanager
    def sharing(self, partitions: Sequence[Partition]) -> Iterator["Workspace"]:
        """The same, but one pass over a model serves these partitions on all their calendars."""
        if len({each.calendar for each in partitions}) < 2:
            yield self
            return
        self.store.read_ahead(each.key for each in partitions)
        cutoffs: dict[ZoneInfo, set[datetime]] = {}
        for each in map(self.store.as_recorded, partitions):
            cutoffs.setdefault(self.config.calendars[each.calendar].zone, set()).add(each.cutoff)
        with ExitStack() as held:
            yield replace(self, shared=Shared(held, cutoffs))

    def refresh_warehouse(self) -> None:
        warehouse.refresh(self.config, self.store, self.graph.model_columns)

    @contextmanager
    def scratch(self, kept_in: Path | None = None) -> Iterator["Workspace"]:
        """The same, but what is written goes into a layer over the store. So a dry run is the same code as a run."""
        with self.store.scratch(kept_in) as store:
            yield replace(self, store=store, shared=None)
