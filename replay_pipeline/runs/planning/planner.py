"""The recipes for one partition. Each kind of run takes its definitions and its history from somewhere else:

| Recipe                       | Definitions  | History                                     |
|------------------------------|--------------|---------------------------------------------|
| `first_build`                | today's      | what is published, and else today's         |
| `today`                      | today's      | today's                                     |
| `today`, with `keep_inputs`  | today's      | the pins that the sources are published at  |
| `recorded`                   | the recorded | the pins that the version read              |
| `recorded`, with `edited`    | today's      | the pins that the version read              |
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from graphlib import CycleError
from typing import NamedTuple

from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import (
    Computed,
    Earlier,
    EventTime,
    Part,
    Recipe,
    Snapshot,
    Stored,
    computed_inputs,
)
from replay_pipeline.errors import BuildError, DamageError, NotReady
from replay_pipeline.models.joins import JoinModel
from replay_pipeline.models.model import Model, SqlModel
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.libraries import libraries
from replay_pipeline.runs.planning.exactness import digest_tells_all
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.plan import Rules
from replay_pipeline.store.history import reaches
from replay_pipeline.store.ledger import (
    AssetVersion,
    EarlierInput,
    LineageNode,
    ModelBuild,
    ModelVersion,
    SourceVersion,
    restatements,
)
from replay_pipeline.store.storage import ChangeRef, Pin
from replay_pipeline.traversal import inputs_first

ColumnTypes = dict[str, str]


@dataclass(frozen=True)
class _Deferred:
    """A model that is still to be planned. Calling `plan` at once would recurse for each model in a chain."""

    plan: "Callable[..., _Plan]"
    arguments: tuple[Hashable, ...]


class _Plan(NamedTuple):
    """`like` is the published build whose way of computing is kept, if there is one."""

    model: Model
    inputs: dict[InputRef, Recipe | _Deferred]
    like: SourceVersion | ModelBuild | None


def published(asset: str, version: AssetVersion, columns: ColumnTypes | None = None) -> Snapshot | Stored:
    """A published version as it is kept. A source's may be read with other columns than it had."""
    if isinstance(version, SourceVersion):
        return _snapshot(asset, version.pin, version.cutoff, columns)
    return Stored(asset, version.storage, tuple(version.columns.items()))


class Planner:
    """Recipes that say the same are one object, so they are computed once and are cheap to compare.

    With an `evaluation`, a first build may read an input in another way that gives its published digest.
    With `hindsight`, these sources' published snapshots get their rows' final values, each from its event time on.
    `drafted` has the versions that are about to be published.
    `restatements` counts, for each read of other partitions that took their newest, those that it had.
    """

    def __init__(
        self,
        state: RunState,
        partition: Partition,
        evaluation: Evaluation | None = None,
        hindsight: Mapping[str, EventTime] | None = None,
    ) -> None:
        self._hindsight = hindsight or {}
        self._state = state
        self._graph = state.graph
        self.partition = partition
        self._evaluation = evaluation
        self._ledger = state.store.ledger(partition.key)
        self.latest = state.latest(partition.key)
        self.restatements: dict[str, int] = {}
        self.drafted: dict[str, AssetVersion] = {}
        self._renewed: set[str] = set()
        self._again: dict[str, Recipe | None] = {}
        self._planned: dict[_Deferred, Computed] = {}
        self._distinct: dict[object, Computed] = {}

    def first_build(self, read: InputRef) -> Recipe:
        return self._resolved(self._first_input(read))

    def today(self, read: InputRef, keep_inputs: bool = False) -> Recipe:
        return self._resolved(self._todays_input(read, keep_inputs, None))

    def compared(self, asset: str, keep_inputs: bool = False) -> Recipe:
        """`today`, for comparing with the published version: a snapshot keeps the columns that its original had."""
        version = self.latest[asset]
        columns = version.columns if isinstance(version, SourceVersion) else None
        return self._resolved(self._todays_input(InputRef(asset), keep_inputs, columns))

    def recorded(self, node: LineageNode, edited: bool = False) -> Recipe:
        return self._resolved(self._recorded_input(node, edited))

    def earlier(
        self, read: InputRef, record: EarlierInput | None = None, columns: ColumnTypes | None = None
    ) -> Earlier:
        """An asset of other partitions: the versions in a record, or else the newest."""
        columns = columns or (record.columns if record else self._graph.columns.get(read.asset, {}))
        last = None
        with suppress(*[NotReady, DamageError] if record else ()):
            last = self.newest_parts(read, columns)
        newest = Earlier(read, last, tuple(columns.items()))
        if record is None and newest.restated:
            self.restatements[str(read)] = restatements(dict(newest.restated))
        if record is None or record.model_copy(update={"columns": columns}) == newest.record:
            return newest
        last = None
        for partition in self._state.read_as_recorded(self.partition, read, record):
            version = self._state.version(partition.key, read.asset, record.versions.get(partition.key, 1))
            last = Part.after(last, partition, version, published(read.asset, version, columns))
        return replace(newest, last=last)

    def renew(self, assets: Iterable[str]) -> bool:
        """From here on, today's recipes follow today's rules for these assets. Returns whether that changes any."""
        builds = {name: each for name in assets if isinstance(each := self.latest.get(name), ModelBuild)}
        older = {
            name for name, each in builds.items() if each.definition.endswith(SqlModel.suffix) and not each.one_answer
        }
        if older <= self._renewed:
            return False
        self._renewed |= older
        self._planned.clear()
        self._again.clear()
        return True

    def has_gap(self, asset: str) -> bool:
        """Whether a source that it goes back to is not published here, and has a gap."""
        sources = (each for each in self._graph.sources_of([asset]) if each not in self.latest)
        return any(self._state.gap(each, self.partition) for each in sources)

    def model_in_force(self, asset: str) -> Model | None:
        """Today's model, or the recorded one where it was removed or `applies_from` keeps it. None for a source."""
        kept = self._kept_build(asset)
        return self._recorded_model(asset, kept) if kept else self._graph.models.get(asset)

    def _first_input(self, read: InputRef) -> Recipe | _Deferred:
        asset, columns = read.asset, self._graph.columns.get(read.asset)
        if read.lookback or asset not in self.latest:
            is_new_model = not read.lookback and asset in self._graph.models
            return _Deferred(self._first_model, (asset,)) if is_new_model else self._todays_input(read, False, None)
        stored = published(asset, self.latest[asset], columns)
        if isinstance(stored, Snapshot):
            return self._as_rerun_reads(stored)
        if again := self._computed_again(asset):
            return again
        # Reading a staging model's change files for each partition costs far more than computing it once again.
        if isinstance(stored.storage, ChangeRef) and self._evaluation:
            with suppress(BuildError):
                if self._evaluation.is_computed_once(recipe := self.recorded(LineageNode(asset, self.latest[asset]))):
                    return self._if_as_published(asset, [recipe]) or stored
        return stored

    def _as_rerun_reads(self, snapshot: Snapshot) -> Recipe:
        """A backdated delivery may change a snapshot in a way that its digest does not show."""
        if self._evaluation and not digest_tells_all(dict(snapshot.columns)):
            end = self._state.pin(snapshot.asset)
            since = self._state.store.log(snapshot.asset).entries[snapshot.position : end]
            if any(reaches(each, snapshot.cutoff) for each in since):
                return self._if_as_published(snapshot.asset, [self.at(snapshot, end)]) or snapshot
        return snapshot

    def _computed_again(self, asset: str) -> Recipe | None:
        """A published model as its reader's rerun will compute it. None where its stored rows serve as well.

        Nothing restates a model whose digest stays the same, and yet a reader may tell the difference.
        """

        def models_read(name: str) -> list[str]:
            today = self._in_doubt(name)
            return [each.asset for each in computed_inputs(today)] if today else []

        for name in inputs_first(asset, models_read, self._again):
            self._again[name] = None
            today, version = self._in_doubt(name), self.latest.get(name)
            if not (today and isinstance(version, ModelVersion)):
                continue
            inputs = tuple((read, self._input_again(read, each)) for read, each in today.inputs)
            is_as_recorded = (
                today.model.made(version)
                and version.libraries == libraries(today.model.libraries)
                and all(self._was_read(version, read, each) for read, each in inputs)
            )
            if not is_as_recorded:
                again = Computed(today.model, inputs, today.rules)
                again = self._distinct.setdefault((today.model, inputs, today.rules), again)
                self._again[name] = self._if_as_published(name, [again])
        return self._again[asset]

    def _in_doubt(self, asset: str) -> Computed | None:
        """Today's recipe on the published pins, unless the digest would show any difference from the stored rows."""
        version = self.latest.get(asset)
        if self._evaluation and isinstance(version, ModelVersion) and asset in self._graph.models:
            with suppress(BuildError):
                same_columns = [*self._graph.columns.get(asset, {}).items()] == [*version.columns.items()]
                if not (same_columns and self.digest_tells_all(asset, version.columns)):
                    today = self.today(InputRef(asset), keep_inputs=True)
                    assert isinstance(today, Computed)
                    has_inputs = all(each in self.latest or each in self.drafted for each in today.model.inputs)
                    return today if has_inputs else None
        return None

    def digest_tells_all(self, asset: str, columns: ColumnTypes) -> bool:
        """Whether a result of today's model, with these columns and the published digest, is the published table."""
        version = self.latest.get(asset)
        recorded = self._state.recorded_model(asset, version) if isinstance(version, ModelVersion) else None
        return digest_tells_all(columns, self._graph.models.get(asset), recorded)

    def _input_again(self, read: InputRef, today: Recipe) -> Recipe:
        if isinstance(today, Snapshot):
            return self._as_rerun_reads(today)
        return self.first_build(read) if isinstance(today, Computed) else today

    def _was_read(self, version: ModelVersion, read: InputRef, recipe: Recipe) -> bool:
        """Whether an input is what a version was built from."""
        if isinstance(recipe, Earlier):
            return version.earlier.get(str(read)) == recipe.record
        then, now = version.inputs.get(read.asset), self.latest.get(read.asset)
        if not (then and now) or then.rebuild or then.version != now.version:
            return False
        if isinstance(recipe, Snapshot):
            return then.pin is not None and recipe == Snapshot.of(read.asset, then.pin, recipe.cutoff)
        return not self._again.get(read.asset)

    def _first_model(self, asset: str) -> _Plan:
        model = self._graph.models[asset]
        inputs = {read: self._first_input(read) for read in model.reads}
        if isinstance(model, JoinModel):
            inputs |= {read: self._caught_up(each) for read, each in inputs.items() if isinstance(each, Snapshot)}
        return _Plan(model, inputs, None)

    def _caught_up(self, snapshot: Snapshot) -> Recipe:
        """The same snapshot from the latest pin that gives it. A join also reads what lies between the cutoffs."""
        source, end = snapshot.asset, self._state.pin(snapshot.asset)
        self._state.store.check_pin(source, snapshot.position, snapshot.checksum)
        changes = self._state.store.history(source, end).backdating(self.partition.key, snapshot.position)
        unchanged, *later = (
            self.at(snapshot, position) for position in [*(each.position - 1 for each in changes), end]
        )
        return self._if_as_published(source, later[::-1]) or unchanged

    def _if_as_published(self, asset: str, candidates: Sequence[Recipe]) -> Recipe | None:
        """The first that gives the asset's published digest."""
        for recipe in candidates if asset in self.latest else ():
            with suppress(BuildError):
                if self._evaluation and self._evaluation.digest(recipe).value == self.latest[asset].digest:
                    return recipe
        return None

    def _todays_input(self, read: InputRef, keep_inputs: bool, columns: ColumnTypes | None) -> Recipe | _Deferred:
        if read.lookback:
            return self.earlier(read, columns=columns)
        asset, version = read.asset, self.latest.get(read.asset)
        if asset in self._graph.models or self._kept_build(asset):
            return _Deferred(self._todays_model, (asset, keep_inputs))
        columns = columns or self._graph.columns.get(asset) or self.latest[asset].columns
        if version and keep_inputs:
            return self._published(asset, version, columns)
        tenants = (
            version.pin.tenants if isinstance(version, SourceVersion) else self._graph.config.settings.project.tenants
        )
        pin = self._state.store.pin(asset, self._state.pin(asset), columns, tenants and sorted(set(tenants)))
        return Snapshot.of(asset, pin, self.partition.cutoff)

    def _published(self, asset: str, version: AssetVersion, columns: ColumnTypes) -> Snapshot | Stored:
        """What today's definitions read of a published version."""
        found = published(asset, version, columns)
        if isinstance(found, Snapshot) and asset in self._hindsight:
            return replace(self.at(found, self._state.pin(asset)), final=self._hindsight[asset])
        return found

    def _todays_model(self, asset: str, keep_inputs: bool) -> _Plan:
        version, kept = self.latest.get(asset), self._kept_build(asset)
        model = self._recorded_model(asset, kept) if kept else self._graph.models[asset]
        inputs = {
            read: self._todays_input(read, keep_inputs, kept.columns_read(str(read)) if kept else None)
            for read in model.reads
        }
        # A join can be restated for history that leaves the snapshot, and so the source's own pin, as it was.
        for source, pin in version.own_pins(asset).items() if version and keep_inputs else ():
            if isinstance(each := inputs.get(InputRef(source)), Snapshot) and pin.position > each.position:
                inputs[InputRef(source)] = self.at(each, pin.position)
        return _Plan(model, inputs, None if asset in self._renewed else version)

    def _recorded_input(self, node: LineageNode, edited: bool) -> Recipe | _Deferred:
        asset, version = node.asset, node.version
        if isinstance(version, ModelBuild) and (
            asset in self._graph.models or self._state.recorded_model(asset, version)
        ):
            return _Deferred(self._recorded_build, (node, edited))
        return published(asset, self._ledger.versions(asset)[version.version - 1])

    def _recorded_build(self, node: LineageNode, edited: bool) -> _Plan:
        asset, build = node.asset, node.version
        assert isinstance(build, ModelBuild)
        keeps = not edited or self._keeps_definition(asset)
        model = self._recorded_model(asset, build) if keeps else self._graph.models[asset]
        inputs: dict[InputRef, Recipe | _Deferred] = {}
        for read in model.reads:
            columns = None if keeps else self._graph.columns.get(read.asset)
            if str(read) in build.earlier:
                inputs[read] = self.earlier(read, build.earlier[str(read)], columns)
            elif not (then := build.inputs.get(str(read))):  # only today's definition reads it
                inputs[read] = self._todays_input(read, True, None)
            elif then.pin:
                inputs[read] = _snapshot(read.asset, then.pin, build.cutoff, columns)
            else:
                inputs[read] = self._recorded_input(
                    LineageNode(read.asset, self._ledger.input(read.asset, then)), edited
                )
        return _Plan(model, inputs, build)

    def _keeps_definition(self, asset: str) -> bool:
        """Whether the recorded definition counts as today's."""
        return asset not in self._graph.models or self._graph.is_superseded(asset, self.partition)

    def _kept_build(self, asset: str) -> ModelBuild | None:
        version, is_source = self.latest.get(asset), asset in self._graph.config.sources
        return version if isinstance(version, ModelBuild) and not is_source and self._keeps_definition(asset) else None

    def _recorded_model(self, asset: str, build: ModelBuild) -> Model:
        """Today's definition stands in for one that cannot be run."""
        model = self._state.recorded_model(asset, build) or self._graph.models.get(asset)
        if model is None:
            raise BuildError(f"{asset} is no longer in the project, and its recorded definition cannot be run.")
        return model

    def newest_parts(self, read: InputRef, columns: ColumnTypes) -> Part | None:
        """`past` goes on from that of the partition before, so that a run takes linear time."""
        name, versions, last = (read, *columns.items()), {}, None
        known = self._state.past.get(name)
        for partition in self._state.read_by(self.partition, read):
            if known and known.key == partition.key:
                last = known
                break
            if not (version := self._state.latest(partition.key).get(read.asset)):
                problem = f"it reads {read}, and {read.asset} is not published for {partition.key}."
                raise NotReady(problem, "Build that first.")
            versions[partition] = version
        for partition, version in reversed(versions.items()):
            last = Part.after(last, partition, version, self._published(read.asset, version, columns))
        if last and read.labels:
            self._state.past[name] = last
        return last

    def at(self, snapshot: Snapshot, position: int) -> Snapshot:
        """The same snapshot, from another position in its source's log."""
        pin = self._state.store.pin(snapshot.asset, position, snapshot.pin.columns, snapshot.pin.tenants)
        return Snapshot.of(snapshot.asset, pin, snapshot.cutoff)

    def _resolved(self, wanted: Recipe | _Deferred) -> Recipe:
        if not isinstance(wanted, _Deferred):
            return wanted
        if wanted in self._planned:
            return self._planned[wanted]
        plans: dict[_Deferred, _Plan] = {}

        def deferred_inputs(node: _Deferred) -> list[_Deferred]:
            plans[node] = node.plan(*node.arguments)
            return [each for each in plans[node].inputs.values() if isinstance(each, _Deferred)]

        try:
            for node in inputs_first(wanted, deferred_inputs, self._planned):
                model, inputs, like = plans[node]
                rules = _rules_of(like)
                recipes = tuple((read, self._resolved(each)) for read, each in inputs.items())
                self._planned[node] = self._distinct.setdefault(
                    (model, recipes, rules), Computed(model, recipes, rules)
                )
        except CycleError:
            problem = "today's definitions and those that applies_from keeps read each other in a circle."
            raise BuildError(problem, "Give all the models of that change the same applies_from.") from None
        return self._planned[wanted]


class EarlyPlanner(Planner):
    """An earlier partition that is still to be published has no rows."""

    def newest_parts(self, read: InputRef, columns: ColumnTypes) -> Part | None:
        with suppress(NotReady):
            return super().newest_parts(read, columns)
        return None


def _rules_of(build: SourceVersion | ModelBuild | None) -> Rules:
    if not isinstance(build, ModelBuild) or build.one_answer:
        return Rules.ONE_ANSWER
    return Rules.PUSHDOWN if build.pushdown else Rules.WHOLE


def _snapshot(source: str, pin: Pin, cutoff: datetime, columns: ColumnTypes | None) -> Snapshot:
    return Snapshot.of(source, pin.model_copy(update={"columns": columns or pin.columns}), cutoff)
