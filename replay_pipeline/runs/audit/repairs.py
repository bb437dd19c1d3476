"""What to restate or acknowledge together, and all that a restatement would publish. Nothing is recomputed."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile

from replay_pipeline.errors import DamageError
from replay_pipeline.models.graph import Graph
from replay_pipeline.project.keys import qualified
from replay_pipeline.runs.audit.partition_state import PartitionState
from replay_pipeline.runs.audit.superseded import Superseded
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.store import StoreView


@dataclass(frozen=True)
class Repair:
    """`select` differs from `first` to `last`.

    A restatement also publishes the `acknowledged` anew. Wherever they turn out to differ, it publishes the `readers`,
    in later partitions the `later` ones, and the models `elsewhere`, on other calendars.
    """

    first: str
    last: str
    select: list[str]
    acknowledged: list[str]
    readers: list[str]
    later: list[str]
    elsewhere: list[str]


class Repairs:
    """Make a new one after the store has changed."""

    def __init__(self, graph: Graph, store: StoreView) -> None:
        self._graph = graph
        self._store = store
        self._superseded = Superseded(store)
        self._found: dict[tuple[str, str], Repair] = {}
        self.state: Callable[[str], PartitionState] = cache(self._state)
        self._statuses = cache(self._read_statuses)

    def differs(self, asset: str, key: str) -> bool:
        return self._statuses(key).get(asset) in ("mismatch", "backdated")

    def around(self, asset: str, key: str) -> Repair:
        """For all the consecutive partitions in which an asset differs for the same causes."""
        if (asset, key) not in self._found:
            place, causes = self._keys.index(key), self._causes(asset, key)

            def is_same(other: str) -> bool:
                return self._causes(asset, other) == causes

            before, after = takewhile(is_same, reversed(self._keys[:place])), takewhile(is_same, self._keys[place:])
            keys = [*reversed([*before]), *after]
            repair = self.of(dict.fromkeys(keys, (asset,)))
            self._found |= {(asset, each): repair for each in keys}
        return self._found[asset, key]

    def of(self, assets: Mapping[str, Sequence[str]]) -> Repair:
        """`assets` differ in these partitions, which are in order."""
        graph, select, reached = self._graph, set[str](), dict[str, set[str]]()
        for key, own in assets.items():
            select |= self._linked(own, [name for name in graph.order if self.differs(name, key)])
        first, *_ = keys = list(assets)
        for key in self._keys[self._keys.index(first) : self._keys.index(keys[-1]) + 1]:
            for name in self._restated(select, self._statuses(key)):
                reached.setdefault(self._statuses(key)[name], set()).add(name)
        acknowledged = reached.pop("acknowledged", set())
        select = select.union(*reached.values())
        changed = select | acknowledged
        moved = self._with_readers(changed, earlier=True)
        later = self._with_readers(name for name in moved if moved.intersection(self._earlier(name)))
        groups = (
            select,
            acknowledged,
            self._with_readers(changed) - changed,
            later if keys[-1] != self._keys[-1] else (),
        )
        selected, accepted, readers, carried = ([name for name in graph.order if name in each] for each in groups)
        return Repair(first, keys[-1], selected, accepted, readers, carried, self._readers_elsewhere(moved))

    def _earlier(self, name: str) -> list[str]:
        return [each.asset for each in self._graph.earlier(name) if not each.calendar]

    def _readers_elsewhere(self, assets: Iterable[str]) -> list[str]:
        moved, found = {InputRef(name, self._graph.config.calendar.name) for name in assets}, []
        for graph in self._graph.on_each():
            calendar, own = graph.config.calendar.name, set[str]()
            for name in graph.order:
                own.update([name] if moved.intersection(graph.earlier(name)) or own & {*graph.inputs(name)} else ())
            moved |= {InputRef(name, calendar) for name in own}
            found += [qualified(calendar, name) for name in graph.order if name in own]
        return found

    @cached_property
    def _keys(self) -> list[str]:
        self._store.read_ahead()
        return [each.key for each in self._graph.config.calendar.among(self._store.partitions(), None, None)]

    def _state(self, key: str) -> PartitionState:
        return PartitionState(self._store, key, self._superseded)

    def _read_statuses(self, key: str) -> dict[str, str]:
        try:
            state = self.state(key)
            return {name: state.status(name).status for name in self._graph.order if name in state.latest}
        except DamageError:
            return {}

    def _causes(self, asset: str, key: str) -> Sequence[str] | None:
        if not self.differs(asset, key):
            return None
        rerun = self.state(key).verdict(asset).rerun
        return rerun.causes if rerun and rerun.status == "mismatch" else ["backdated_input"]

    def _linked(self, assets: Iterable[str], differing: Collection[str]) -> set[str]:
        """The assets, and each differing one that is linked to them, upstream or downstream, by differing ones."""
        found, inputs = set(assets), self._graph.inputs
        while more := {
            name
            for name in differing
            if name not in found and (found & {*inputs(name)} or any(name in inputs(each) for each in found))
        }:
            found |= more
        return found

    def _restated(self, seeds: set[str], statuses: Mapping[str, str]) -> set[str]:
        """As `restate` goes: from what differs to all its ancestors and readers, and on from those that differ."""
        differing = {name for name, status in statuses.items() if status in ("mismatch", "backdated", "acknowledged")}
        found = seeds & differing
        while more := differing & {*self._graph.with_ancestors(found), *self._with_readers(found)} - found:
            found |= more
        return found

    def _with_readers(self, assets: Iterable[str], *, earlier: bool = False) -> set[str]:
        found, size = set(assets), 0
        while size < (size := len(found)):
            for name in self._graph.order:
                reads = [*self._graph.inputs(name), *(self._earlier(name) if earlier else ())]
                found.update([name] if found.intersection(reads) else ())
        return found
