"""The recipes for one partition: as published, as of today, or as recorded."""

from collections.abc import Callable
from dataclasses import replace

from replay_pipeline.compute.models import Model, asset_of
from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Snapshot, Stored
from replay_pipeline.errors import BuildError, NotReady
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.books import Books
from replay_pipeline.store.ledger import EarlierInput, Pin, Version

ColumnTypes = dict[str, str]


def published(asset: str, version: Version, columns: ColumnTypes | None = None) -> Snapshot | Stored:
    """A published version as it is kept. A source's may be read with other columns than it had."""
    if version.pin:
        return _snapshot(asset, version.pin, version, columns)
    assert version.file is not None
    return Stored(asset, version.file, tuple(version.columns.items()))


class Planner:
    def __init__(self, books: Books, partition: Partition) -> None:
        self._books = books
        self._graph = books.graph
        self._partition = partition
        self.latest = books.latest(partition.key)
        self._known: dict[object, Recipe] = {}

    def as_published(self, read: str) -> Recipe:
        """What a first build reads for an input that is published."""
        if "." in read:
            return self.earlier(read)
        return published(read, self.latest[read], self._graph.columns.get(read))

    def compared(self, asset: str, keep_inputs: bool = False) -> Recipe:
        """What a rerun compares with the published version. A snapshot keeps the columns that its original had."""
        version = self.latest[asset]
        return self.today(asset, keep_inputs, version.columns if version.pin else None)

    def today(self, read: str, keep_inputs: bool = False, columns: ColumnTypes | None = None) -> Recipe:
        """Today's code, ancestors included, on today's history or else on the pins that the sources stand at."""
        if "." in read:
            return self.earlier(read, columns=columns)
        version = self.latest.get(read)
        if read in self._graph.config.sources or (version and version.pin and read not in self._graph.models):
            if keep_inputs and version:
                return published(read, version, columns or self._graph.columns.get(read))
            tenants = version.pin.tenants if version and version.pin else self._graph.config.settings.project.tenants
            columns = columns or self._graph.columns.get(read) or self.latest[read].columns
            pin = Pin(position=self._books.pin(read), columns=columns, tenants=tenants and sorted(set(tenants)))
            return Snapshot.of(read, pin, self._partition.cutoff)
        if (read, keep_inputs) not in self._known:
            kept = version if version and self._keeps_definition(read) else None

            def recipe_for(each: str) -> Recipe:
                recipe = self.today(each, keep_inputs, kept.columns_read(each) if kept else None)
                # A join can be restated for history that leaves the snapshot, and so the source's own pin, as it was.
                pin = version.inputs[each].pin if version and each in version.inputs else None
                if keep_inputs and pin and isinstance(recipe, Snapshot) and pin.position > recipe.position:
                    return replace(recipe, position=pin.position)
                return recipe

            model = self._recorded_model(read, kept) if kept else self._graph.models[read]
            self._known[read, keep_inputs] = self._computed(model, recipe_for)
        return self._known[read, keep_inputs]

    def recorded(self, asset: str, version: Version, todays_code: bool = False) -> Recipe:
        """The history that a version read, with the definitions that it was built with or else with today's."""
        if version.pin:
            return published(asset, version)
        keeps = not todays_code or self._keeps_definition(asset)

        def recipe_for(read: str) -> Recipe:
            columns = None if keeps else self._graph.columns.get(asset_of(read))
            if read in version.earlier:
                return self.earlier(read, version.earlier[read], columns)
            if read not in version.inputs:
                return self.today(read, keep_inputs=True)
            if pin := version.inputs[read].pin:
                return _snapshot(read, pin, version, columns)
            return self.recorded(read, self._input(version, read), todays_code)

        if (key := (asset, version.version, todays_code)) not in self._known:
            model = self._recorded_model(asset, version) if keeps else self._graph.models[asset]
            self._known[key] = self._computed(model, recipe_for)
        return self._known[key]

    def earlier(self, read: str, record: EarlierInput | None = None, columns: ColumnTypes | None = None) -> Earlier:
        """`previous.NAME` or `past.NAME`: the versions in a record, or else the newest."""
        asset, labelled = asset_of(read), read.startswith("past.")
        columns = columns or (record.columns if record else self._graph.columns.get(asset, {}))
        versions: dict[str, Version] = {}
        partition = self._books.before(self._partition) if record is None or record.first else None
        while partition:
            if record:
                versions[partition.key] = self._books.version(
                    partition.key, asset, record.versions.get(partition.key, 1)
                )
            elif version := self._books.latest(partition.key).get(asset):
                versions[partition.key] = version
            else:
                raise NotReady(
                    f"it reads {read}, and {asset} is not published for {partition.key}.", "Build that first."
                )
            done = not labelled or (record is not None and partition.key == record.first)
            partition = None if done else self._books.before(partition)
        parts = tuple((key, published(asset, version, columns)) for key, version in reversed(versions.items()))
        restated = {key: version.version for key, version in versions.items() if version.version != 1}
        record = EarlierInput(first=parts[0][0] if parts else None, versions=restated, columns=columns)
        return Earlier(asset, parts, tuple(columns.items()), labelled, record)

    def _keeps_definition(self, asset: str) -> bool:
        return asset not in self._graph.models or self._graph.is_superseded(asset, self._partition)

    def _recorded_model(self, asset: str, version: Version) -> Model:
        """Today's definition stands in for one that cannot be run."""
        model = self._books.recorded_model(asset, version) or self._graph.models.get(asset)
        if model is None:
            raise BuildError(f"{asset} is no longer in the project, and its recorded definition cannot be run.")
        return model

    def _input(self, version: Version, name: str) -> Version:
        return self._books.version(self._partition.key, name, version.inputs[name].version)

    @staticmethod
    def _computed(model: Model, recipe_for: Callable[[str], Recipe]) -> Computed:
        return Computed(model, tuple((read, recipe_for(read)) for read in model.reads))


def _snapshot(source: str, pin: Pin, version: Version, columns: ColumnTypes | None) -> Snapshot:
    return Snapshot.of(source, pin.model_copy(update={"columns": columns or pin.columns}), version.cutoff)
