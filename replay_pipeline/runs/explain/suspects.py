"""What has changed since a version was published, from the records. Whether it matters, only an experiment shows."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, fields

from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Snapshot, computed_inputs
from replay_pipeline.models.joins import JoinModel
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.times import format_time
from replay_pipeline.runs.libraries import moved_libraries, upgrades
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.macros import Library
from replay_pipeline.store.history import reaches
from replay_pipeline.store.ledger import LineageNode, ModelBuild, SourceVersion
from replay_pipeline.store.storage import Pin
from replay_pipeline.traversal import inputs_first
from replay_pipeline.wording import format_list

_DIFF_LINES = 40
_Pair = tuple[Recipe, LineageNode | None]


@dataclass(frozen=True)
class Changes:
    """Between a published version and the recipe of its rerun, with their ancestors.

    `arrivals` are the commits since the pins that bear on the cutoff, and changes to earlier partitions. `unrunnable`
    are the models whose recorded definition cannot be run any more.
    """

    edits: tuple[str, ...] = ()
    arrivals: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    unrunnable: tuple[str, ...] = ()

    @classmethod
    def union(cls, parts: list["Changes"]) -> "Changes":
        names = (each.name for each in fields(cls))
        return cls(*(tuple(dict.fromkeys(text for part in parts for text in getattr(part, name))) for name in names))

    @property
    def upgrades(self) -> list[str]:
        return upgrades(self.libraries)


class ChangeFinder:
    """For one partition. What it finds for a model serves all the models that read it."""

    def __init__(self, state: RunState, partition: Partition) -> None:
        self._state = state
        self._key = partition.key
        self._ledger = state.store.ledger(partition.key)
        self._latest = self._ledger.latest()
        self._in_project: dict[_Pair, Changes] = {}
        self._in_engine: dict[LineageNode, Changes] = {}

    def between(self, node: LineageNode, recipe: Recipe) -> Changes:
        for pair in inputs_first((recipe, node), self._inputs, self._in_project):
            self._in_project[pair] = Changes.union(
                [self._own(*pair), *map(self._in_project.__getitem__, self._inputs(pair))]
            )
        for each in inputs_first(node, self._ledger.built_from, self._in_engine):
            lost = isinstance(each.version, ModelBuild) and not self._state.recorded_model(each.asset, each.version)
            own = Changes(
                libraries=(*moved_libraries(each.version).values(),), unrunnable=(each.asset,) if lost else ()
            )
            self._in_engine[each] = Changes.union(
                [own, *map(self._in_engine.__getitem__, self._ledger.built_from(each))]
            )
        return Changes.union([self._in_project[recipe, node], self._in_engine[node]])

    def _inputs(self, pair: _Pair) -> list[_Pair]:
        """Each model that today's recipe reads, with the record of what was read then, or else its newest version."""
        recipe, node = pair
        recorded = node.version.inputs if node and isinstance(node.version, ModelBuild) else {}
        found: list[_Pair] = []
        for each in computed_inputs(recipe) if isinstance(recipe, Computed) else ():
            read = recorded.get(each.asset)
            then = self._ledger.input(each.asset, read) if read else self._latest.get(each.asset)
            found.append((each, LineageNode(each.asset, then) if then else None))
        return found

    def _own(self, recipe: Recipe, node: LineageNode | None) -> Changes:
        then = node.version if node else None
        if isinstance(recipe, Snapshot) and isinstance(then, SourceVersion):
            return Changes(arrivals=(*self._commits(recipe, then.pin, None),))
        if isinstance(recipe, Snapshot) or isinstance(then, SourceVersion):
            kind = "source" if isinstance(recipe, Snapshot) else "model"
            return Changes(edits=(f"{recipe.asset} has become a {kind}.",))
        if not isinstance(recipe, Computed):
            return Changes()
        join, arrivals = recipe.asset if isinstance(recipe.model, JoinModel) else None, list[str]()
        pins = then.own_pins(recipe.asset) if then else {}
        for read, each in recipe.inputs:
            if isinstance(each, Snapshot):
                # An edit may read a source that the version did not. Its pin is then the source's own.
                source = self._latest.get(read.asset)
                pin = pins.get(read.asset) or (source.pin if isinstance(source, SourceVersion) else None)
                arrivals += self._commits(each, pin, join)
            elif isinstance(each, Earlier) and then:
                arrivals += _earlier_partitions(recipe.asset, read, then, each)
        return Changes(edits=(*self._edits(then, recipe),) if then else (), arrivals=(*arrivals,))

    def _edits(self, then: ModelBuild, now: Computed) -> Iterator[str]:
        model = now.model
        if then.definition != model.definition:
            text = self._state.store.blobs.read(then.definition).decode()
            lines = list(difflib.unified_diff(text.splitlines(), model.text.splitlines(), lineterm="", n=2))[2:]
            (then_library, then_sql), (library, sql) = map(Library.split, (text, model.text))
            is_own = then_sql != sql or not (library.macros or library.variables or then_library.macros)
            what = model.file if is_own else f"A macro or variable that {model.file} uses"
            yield "\n".join([f"{what} was edited:", *lines[:_DIFF_LINES]])
        if model.declared != then.declared:
            yield f"The declared columns of {model.name} were edited."
        for read, recipe in now.inputs:
            before = then.columns_read(str(read))
            if before and not isinstance(recipe, Computed):
                if moved := set(recipe.columns) ^ set(before.items()):
                    yield f"The columns of {read} were edited: {format_list(sorted({name for name, _ in moved}))}."
                elif recipe.columns != tuple(before.items()):
                    yield f"The columns of {read} were put in another order."

    def _commits(self, snapshot: Snapshot, pin: Pin | None, join: str | None) -> Iterator[str]:
        if pin is None:
            return
        history = self._state.store.history(snapshot.asset, snapshot.position)
        commits = history.backdating(self._key, pin.position, join)
        own = history.backdating(self._key, pin.position)
        if join and not commits:  # format 1 did not record which commits changed a join's answers
            commits = [
                each for each in history.changes if each.position > pin.position and reaches(each, snapshot.cutoff)
            ]
        for commit in commits:
            effect = "what was known at the cutoff" if commit in own else "the history before the cutoff"
            yield f"{snapshot.asset}: {history.describe(commit)}, received {format_time(commit.at)}, changed {effect}."


def _earlier_partitions(asset: str, read: InputRef, then: ModelBuild, now: Earlier) -> Iterator[str]:
    if not (before := then.earlier.get(str(read))):
        return
    if keys := sorted(key for key, _ in set(now.restated) - before.versions.items()):
        yield f"{asset} reads {read}, which was restated for {format_list(keys)}."
    if now.record.last != before.last:
        yield f"{asset} reads {read}, which ended at {before.last} then and ends at {now.record.last} now."
    if now.record.first == before.first:
        return
    keys = [part.key for part in now.parts()]
    if before.first is None or before.first in keys:
        new = keys[: keys.index(before.first)] if before.first else keys
        yield f"{asset} reads {read}, which has a new earlier partition, since start was moved: {format_list(new)}."
    else:
        yield f"{asset} reads {read}, which no longer has {before.first}, since start was moved."
