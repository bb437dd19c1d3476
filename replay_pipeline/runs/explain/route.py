"""The changes that lead from one recipe to another, in order, and the recipe after each of them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import cast

from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Snapshot
from replay_pipeline.runs.planning.planner import Planner
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.runs.steps import StepCause
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.store.history import Commit, Delivery, Refusal, Reread, Revocation, reaches
from replay_pipeline.store.ledger import LineageNode
from replay_pipeline.traversal import inputs_first
from replay_pipeline.wording import format_list

# Each experiment on `past.NAME` puts all of it together again. So beyond this many, restated partitions go in groups.
_MOST_RESTATED = 64
Pair = tuple[Recipe | None, Recipe | None]


@dataclass(frozen=True)
class Change:
    """`position` is that of a commit in its source's log, and `keys` are the earlier partitions that were restated.

    A reread that `reshapes` its source changes a type, or what identifies a row. So it has no rows to compare.
    """

    cause: StepCause
    asset: str | None = None
    file: str | None = None
    received_at: datetime | None = None
    note: str | None = None
    position: int = 0
    keys: tuple[str, ...] = ()
    reshapes: bool = False


class Route:
    """Edits come first, inputs before their readers, and then all else in order of receipt.

    The two recipes are walked side by side. A source that only the new one reads starts as it was at `since`.
    """

    def __init__(self, state: RunState, planner: Planner, old: Recipe, new: Recipe, since: datetime) -> None:
        self._state, self._store, self._planner = state, state.store, planner
        self._inputs: dict[Pair, dict[InputRef, Pair]] = {}
        self._root = cast(Pair, (old, new))
        self._pairs = list(inputs_first(self._root, self._inputs_of))
        self._distinct: dict[object, Computed] = {
            (each.model, each.inputs, each.rules): each
            for pair in self._pairs
            for each in pair
            if isinstance(each, Computed)
        }
        self._starts = {self._name(each): each.position for each, _ in self._pairs if isinstance(each, Snapshot)}
        self._since = since
        edits = dict.fromkeys(self._name(pair[1]) for pair in self._pairs if pair[1] and _is_edited(*pair))
        arrivals = dict.fromkeys(each for pair in self._pairs for each in self._arrivals(pair))
        self.changes = [
            *(Change("edit", asset) for asset in edits),
            *sorted(arrivals, key=lambda each: (each.received_at or since, each.position)),
        ]
        self._edited_at = {asset: number for number, asset in enumerate(edits)}
        self._at = cache(planner.at)
        self._parts: dict[object, Earlier] = {}

    def recipe(self, done: int, swap: Callable[[Pair], Snapshot] | None = None) -> Recipe:
        """After this many changes. `swap` gives what to read in the place of each source."""
        made: dict[Pair, Recipe] = {}

        def inputs(pair: Pair) -> list[Pair]:
            own = self._side(pair, done)
            return [self._inputs[pair][read] for read, _ in own.inputs] if isinstance(own, Computed) else []

        for pair in inputs_first(self._root, inputs):
            match own := self._side(pair, done):
                case Computed():
                    reads = tuple((read, made[self._inputs[pair][read]]) for read, _ in own.inputs)
                    own = self._distinct.setdefault((own.model, reads, own.rules), replace(own, inputs=reads))
                case Snapshot():
                    own = swap(pair) if swap else self.snapshot(pair, done)
                case Earlier():
                    own = self._earlier(pair, own, done)
            made[pair] = own
        return made[self._root]

    def snapshot(self, pair: Pair, done: int) -> Snapshot:
        own, new = self._side(pair, done), pair[1]
        assert isinstance(own, Snapshot)
        if not isinstance(new, Snapshot):
            return own
        position, name = self._start(pair, new), self._name(new)
        if isinstance(old := pair[0], Snapshot) and any(e.reshapes and e.asset == name for e in self.changes[done:]):
            # What is stored has the new types only once it is read again.
            kinds = dict(old.columns)
            own = replace(own, columns=tuple((column, kinds.get(column, kind)) for column, kind in own.columns))
        if position <= new.position:
            reached = (each.position for each in self.changes[:done] if each.asset == name)
            is_end = done == len(self.changes)
            position = new.position if is_end else max([position, *(each for each in reached if each <= new.position)])
        return own if position == own.position else self._at(own, position)

    def _name(self, recipe: Recipe) -> str:
        return self._store.names.today(recipe.asset) if isinstance(recipe, Snapshot) else recipe.asset

    def _inputs_of(self, pair: Pair) -> Iterable[Pair]:
        old, new = (dict(each.inputs) if isinstance(each, Computed) else {} for each in pair)
        return self._inputs.setdefault(pair, {read: (old.get(read), new.get(read)) for read in old | new}).values()

    def _side(self, pair: Pair, done: int) -> Recipe:
        """The one whose definition holds."""
        old, new = pair
        found = new if new and (not old or self._edited_at.get(self._name(new), done) < done) else old
        assert found is not None
        return found

    def _start(self, pair: Pair, new: Snapshot) -> int:
        if isinstance(pair[0], Snapshot):
            return pair[0].position
        if (name := self._name(new)) not in self._starts:
            self._starts[name] = self._store.history(name).received_by(self._since)
        return min(self._starts[name], new.position)

    def _arrivals(self, pair: Pair) -> Iterator[Change]:
        old, new = pair
        if isinstance(new, Snapshot):
            yield from self._commits(new, self._start(pair, new))
        elif isinstance(old, Earlier) and isinstance(new, Earlier):
            yield from self._restatements(old, new)

    def _commits(self, new: Snapshot, start: int) -> Iterator[Change]:
        """Those that cannot reach the cutoff are passed over."""
        name, entries = self._name(new), self._store.log(new.asset).entries
        for commit in entries[start : new.position]:
            change = Change("delivery", name, received_at=commit.at, position=commit.position)
            if isinstance(commit, Reread):
                sides = [
                    each
                    for back in (0, 1)
                    for each in self._store.history(name, commit.position - back).deliveries[-1:]
                ]
                yield replace(change, cause="reread", reshapes=len(sides) == 2 and _is_reshaped(*sides))
            elif isinstance(commit, Delivery) and reaches(commit, new.cutoff):
                parts = [entries[position - 1] for position in commit.closes or ()]
                yield replace(change, file=_files([*parts, commit]))
            elif isinstance(commit, Revocation) and reaches(commit, new.cutoff):
                revoked = [entries[position - 1] for position in commit.revokes]
                yield replace(change, cause="revocation", file=_files(revoked), note=commit.reason)

    def _restatements(self, old: Earlier, new: Earlier) -> Iterator[Change]:
        then, now, change = old.record, new.record, Change("earlier_partition", new.asset)
        if (then.first, then.last) != (now.first, now.last):
            yield replace(change, note=f"{new.read} covers other partitions")
        keys = sorted(key for key, number in now.versions.items() if then.versions.get(key, 1) != number)
        size = len(keys) // _MOST_RESTATED + 1
        for own in (keys[start : start + size] for start in range(0, len(keys), size)):
            node = LineageNode(new.asset, self._state.version(own[-1], new.asset, now.versions[own[-1]]))
            entries = self._store.ledger(own[-1]).entries
            at = next((each.at for each in entries if each.versions.get(node.asset) is node.version), None)
            yield replace(change, received_at=at, note=f"{format_list(own)} restated", keys=(*own,))

    def _earlier(self, pair: Pair, own: Earlier, done: int) -> Earlier:
        old, new = pair
        if not (isinstance(old, Earlier) and isinstance(new, Earlier)):
            return own
        made = [each for each in self.changes[:done] if each.cause == "earlier_partition" and each.asset == new.asset]
        if (known := (pair, own is new, len(made))) not in self._parts:
            keys, now = {key for each in made for key in each.keys}, new.record.versions
            versions = old.record.versions | {key: now[key] for key in keys & now.keys()}
            extent = new if any(not each.keys for each in made) else old
            record = extent.record.model_copy(update={"versions": versions, "columns": dict(own.columns)})
            same = [each for each in (old, new) if each.record == record]
            self._parts[known] = same[0] if same else self._planner.earlier(own.read, record)
        return self._parts[known]


def _is_edited(old: Recipe | None, new: Recipe | None) -> bool:
    """Of the asset itself, and not of what it reads."""
    if isinstance(old, Computed) and isinstance(new, Computed):
        return (old.model.definition, old.model.declared) != (new.model.definition, new.model.declared)
    if isinstance(old, Snapshot) and isinstance(new, Snapshot):
        return (old.columns, old.tenants) != (new.columns, new.tenants)
    if isinstance(old, Earlier) and isinstance(new, Earlier):
        return old.columns != new.columns
    return old is not None and old != new


def _is_reshaped(one: Delivery, other: Delivery) -> bool:
    is_retyped = any(other.columns.get(name, kind) != kind for name, kind in one.columns.items())
    return is_retyped or one.meaning.identity != other.meaning.identity


def _files(commits: Iterable[Commit]) -> str:
    return ", ".join(dict.fromkeys(each.origin.path for each in commits if isinstance(each, Delivery | Refusal)))
