"""The recipes for one partition. Each kind of run takes its definitions and its history from somewhere else:

| Recipe                       | Definitions  | History                                     |
|------------------------------|--------------|---------------------------------------------|
| `first_build`                | today's      | what is published, and else today's         |
| `today`                      | today's      | today's                                     |
| `today`, with `keep_inputs`  | today's      | the pins that the sources are published at  |
| `recorded`                   | the recorded | the pins that the version read              |
| `recorded`, with `edited`    | today's      | the pins that the version read              |
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from graphlib import CycleError

from replay_pipeline.compute.joins import JoinModel
from replay_pipeline.compute.models import Model, asset_of
from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Snapshot, Stored
from replay_pipeline.errors import BuildError, NotReady
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.books import Books
from replay_pipeline.store.ledger import Build, EarlierInput, Pin, Version
from replay_pipeline.traversal import inputs_first

ColumnTypes = dict[str, str]


@dataclass(frozen=True)
class _Deferred:
    """A model that is still to be planned. Calling `plan` at once would recurse for each model in a chain."""

    plan: "Callable[..., tuple[Model, dict[str, Recipe | _Deferred]]]"
    arguments: tuple[Hashable, ...]


_Plan = tuple[Model, dict[str, Recipe | _Deferred]]


def published(asset: str, version: Version, columns: ColumnTypes | None = None) -> Snapshot | Stored:
    """A published version as it is kept. A source's may be read with other columns than it had."""
    if version.pin:
        return _snapshot(asset, version.pin, version, columns)
    assert version.file is not None
    return Stored(asset, version.file, tuple(version.columns.items()))


class Planner:
    """Recipes that say the same are one object, so they are computed once, and compared at a glance."""

    def __init__(self, books: Books, partition: Partition) -> None:
        self._books = books
        self._graph = books.graph
        self._partition = partition
        self._ledger = books.store.ledger(partition.key)
        self.latest = books.latest(partition.key)
        self._planned: dict[_Deferred, Computed] = {}
        self._distinct: dict[object, Computed] = {}

    def first_build(self, read: str) -> Recipe:
        return self._resolved(self._first_input(read))

    def today(self, read: str, keep_inputs: bool = False) -> Recipe:
        return self._resolved(self._todays_input(read, keep_inputs, None))

    def compared(self, asset: str, keep_inputs: bool = False) -> Recipe:
        """`today`, for comparing with the published version: a snapshot keeps the columns that its original had."""
        version = self.latest[asset]
        return self._resolved(self._todays_input(asset, keep_inputs, version.columns if version.pin else None))

    def recorded(self, asset: str, version: Version, edited: bool = False) -> Recipe:
        return self._resolved(self._recorded_input(Build(asset, version), edited))

    def earlier(self, read: str, record: EarlierInput | None = None, columns: ColumnTypes | None = None) -> Earlier:
        """`previous.NAME` or `past.NAME`: the versions in a record, or else the newest."""
        asset, labelled = asset_of(read), read.startswith("past.")
        columns = columns or (record.columns if record else self._graph.columns.get(asset, {}))
        versions = self._recorded_versions(read, record) if record else self._newest_versions(read)
        parts = tuple((key, published(asset, version, columns)) for key, version in reversed(versions.items()))
        restated = tuple((key, version.version) for key, version in versions.items() if version.version != 1)
        return Earlier(asset, parts, tuple(columns.items()), labelled, restated)

    def _first_input(self, read: str) -> Recipe | _Deferred:
        if read in self.latest:
            return published(read, self.latest[read], self._graph.columns.get(read))
        if read in self._graph.models:
            return _Deferred(self._first_model, (read,))
        return self._todays_input(read, False, None)

    def _first_model(self, asset: str) -> _Plan:
        model = self._graph.models[asset]
        inputs = {read: self._first_input(read) for read in model.reads}
        if isinstance(model, JoinModel):
            inputs |= {read: self._caught_up(each) for read, each in inputs.items() if isinstance(each, Snapshot)}
        return model, inputs

    def _caught_up(self, snapshot: Snapshot) -> Snapshot:
        """The same snapshot from the latest pin that gives it. A join also reads what lies between the cutoffs."""
        source, position = snapshot.asset, self._books.pin(snapshot.asset)
        changed = self._books.store.history(source, position).backdating(self._partition.key, snapshot.position)
        self._books.store.check_pin(source, snapshot.position, snapshot.checksum)
        return self._at(snapshot, changed[0].position - 1 if changed else position)

    def _todays_input(self, read: str, keep_inputs: bool, columns: ColumnTypes | None) -> Recipe | _Deferred:
        if "." in read:
            return self.earlier(read, columns=columns)
        version, config = self.latest.get(read), self._graph.config
        was_source = version is not None and version.pin is not None
        if read in self._graph.models or not (read in config.sources or was_source):
            return _Deferred(self._todays_model, (read, keep_inputs))
        columns = columns or self._graph.columns.get(read) or self.latest[read].columns
        if version and keep_inputs:
            return published(read, version, columns)
        tenants = version.pin.tenants if version and version.pin else config.settings.project.tenants
        pin = self._books.store.pin(read, self._books.pin(read), columns, tenants and sorted(set(tenants)))
        return Snapshot.of(read, pin, self._partition.cutoff)

    def _todays_model(self, asset: str, keep_inputs: bool) -> _Plan:
        version = self.latest.get(asset)
        kept = version if version and self._keeps_definition(asset) else None
        model = self._recorded_model(asset, kept) if kept else self._graph.models[asset]
        inputs = {
            read: self._todays_input(read, keep_inputs, kept.columns_read(read) if kept else None)
            for read in model.reads
        }
        # A join can be restated for history that leaves the snapshot, and so the source's own pin, as it was.
        for read, then in version.inputs.items() if version and keep_inputs else ():
            if then.pin and isinstance(each := inputs.get(read), Snapshot) and then.pin.position > each.position:
                inputs[read] = self._at(each, then.pin.position)
        return model, inputs

    def _recorded_input(self, build: Build, edited: bool) -> Recipe | _Deferred:
        asset, version = build.asset, build.version
        if version.pin:
            return published(asset, version)
        if asset not in self._graph.models and not self._books.recorded_model(asset, version):
            return published(asset, self._ledger.versions(asset)[version.version - 1])
        return _Deferred(self._recorded_build, (build, edited))

    def _recorded_build(self, build: Build, edited: bool) -> _Plan:
        asset, version = build.asset, build.version
        keeps = not edited or self._keeps_definition(asset)
        model = self._recorded_model(asset, version) if keeps else self._graph.models[asset]
        inputs: dict[str, Recipe | _Deferred] = {}
        for read in model.reads:
            columns = None if keeps else self._graph.columns.get(asset_of(read))
            if read in version.earlier:
                inputs[read] = self.earlier(read, version.earlier[read], columns)
            elif read not in version.inputs:  # only today's definition reads it
                inputs[read] = self._todays_input(read, True, None)
            elif pin := version.inputs[read].pin:
                inputs[read] = _snapshot(read, pin, version, columns)
            else:
                inputs[read] = self._recorded_input(Build(read, self._ledger.input(read, version.inputs[read])), edited)
        return model, inputs

    def _keeps_definition(self, asset: str) -> bool:
        """Whether the recorded definition counts as today's."""
        return asset not in self._graph.models or self._graph.is_superseded(asset, self._partition)

    def _recorded_model(self, asset: str, version: Version) -> Model:
        """Today's definition stands in for one that cannot be run."""
        model = self._books.recorded_model(asset, version) or self._graph.models.get(asset)
        if model is None:
            raise BuildError(f"{asset} is no longer in the project, and its recorded definition cannot be run.")
        return model

    def _newest_versions(self, read: str) -> dict[str, Version]:
        asset, versions = asset_of(read), {}
        for key in self._keys_before():
            if not (version := self._books.latest(key).get(asset)):
                raise NotReady(f"it reads {read}, and {asset} is not published for {key}.", "Build that first.")
            versions[key] = version
            if read.startswith("previous."):
                break
        return versions

    def _recorded_versions(self, read: str, record: EarlierInput) -> dict[str, Version]:
        keys = [record.first] if record.first else []
        if record.first and read.startswith("past."):
            keys = list(self._keys_before())
            if record.first not in keys:  # the project's start was moved to after it
                until = keys[-1] if keys else self._partition.key
                keys += [key for key in reversed(self._books.store.partitions()) if record.first < key < until]
                keys.append(record.first)
            keys = keys[: keys.index(record.first) + 1]
        return {key: self._books.version(key, asset_of(read), record.versions.get(key, 1)) for key in keys}

    def _keys_before(self) -> Iterator[str]:
        """Newest first."""
        partition = self._books.before(self._partition)
        while partition:
            yield partition.key
            partition = self._books.before(partition)

    def _at(self, snapshot: Snapshot, position: int) -> Snapshot:
        pin = self._books.store.pin(snapshot.asset, position, snapshot.pin.columns, snapshot.pin.tenants)
        return Snapshot.of(snapshot.asset, pin, snapshot.cutoff)

    def _resolved(self, wanted: Recipe | _Deferred) -> Recipe:
        if not isinstance(wanted, _Deferred):
            return wanted
        if wanted in self._planned:
            return self._planned[wanted]
        plans: dict[_Deferred, _Plan] = {}

        def deferred_inputs(node: _Deferred) -> list[_Deferred]:
            plans[node] = node.plan(*node.arguments)
            return [each for each in plans[node][1].values() if isinstance(each, _Deferred)]

        try:
            for node in inputs_first(wanted, deferred_inputs, self._planned):
                model, inputs = plans[node]
                recipes = tuple((read, self._resolved(each)) for read, each in inputs.items())
                self._planned[node] = self._distinct.setdefault((model, recipes), Computed(model, recipes))
        except CycleError:
            problem = "today's definitions and those that applies_from keeps read each other in a circle."
            raise BuildError(problem, "Give all the models of that change the same applies_from.") from None
        return self._planned[wanted]


def _snapshot(source: str, pin: Pin, version: Version, columns: ColumnTypes | None) -> Snapshot:
    return Snapshot.of(source, pin.model_copy(update={"columns": columns or pin.columns}), version.cutoff)
