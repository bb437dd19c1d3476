"""A version's record, made from the recipe that was evaluated. So it names exactly what ran."""

from dataclasses import dataclass, field

from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Snapshot, computed_inputs
from replay_pipeline.errors import NotReady
from replay_pipeline.runs.books import libraries
from replay_pipeline.store import Store
from replay_pipeline.store.ledger import Input, Pin, Version
from replay_pipeline.traversal import inputs_first


@dataclass
class Lineage:
    """The `versions` and `rebuilds` of one ledger entry. `latest` has the versions that were published before it."""

    store: Store
    evaluation: Evaluation
    latest: dict[str, Version]
    versions: dict[str, Version] = field(default_factory=dict)
    rebuilds: dict[str, Version] = field(default_factory=dict)
    _named: dict[Computed, Input] = field(default_factory=dict)

    def add(self, recipe: Recipe, *, file: str | None = None, allowed_gaps: list[str] | None = None) -> Version:
        """An asset's next version: a model's with the `file` of its rows, a source's with its `allowed_gaps`."""
        asset = recipe.asset
        number = self.latest[asset].version + 1 if asset in self.latest else 1
        if isinstance(recipe, Computed):
            for ancestor in inputs_first(recipe, computed_inputs, self._named):
                if ancestor is not recipe:
                    self._named[ancestor] = self._rebuilt(ancestor)
            version = self._of_model(recipe, number).model_copy(update={"file": file})
            self._named[recipe] = Input(version=number, digest=version.digest)
        else:
            assert isinstance(recipe, Snapshot)
            own = {"pin": self._pin(recipe), "allowed_gaps": allowed_gaps or []}
            version = self._measured(recipe, number).model_copy(update=own)
        self.versions[asset] = version
        return version

    def _rebuilt(self, recipe: Computed) -> Input:
        """A model that came out as published. Its columns' order, and so a float sum over it, may still differ."""
        newest = self._newest(recipe.asset)
        rebuild = self._of_model(recipe, newest.version)
        if rebuild.digest != newest.digest:
            raise NotReady(f"it needs {recipe.asset}, which could not be restated.")
        if rebuild == newest.model_copy(update={"file": None}):
            return Input(version=newest.version, digest=newest.digest)
        self.rebuilds[recipe.asset] = rebuild
        number = len(self.store.ledger(self.evaluation.partition.key).rebuilds(recipe.asset)) + 1
        return Input(version=newest.version, digest=newest.digest, rebuild=number)

    def _of_model(self, recipe: Computed, number: int) -> Version:
        model = recipe.model
        self.store.blobs.put(model.definition, model.text.encode())
        inputs = {name: self._input(each) for name, each in recipe.inputs if not isinstance(each, Earlier)}
        return self._measured(recipe, number).model_copy(
            update={
                "libraries": libraries(model.libraries),
                "definition": model.definition,
                "declared": model.declared,
                "inputs": inputs,
                "earlier": {name: each.record for name, each in recipe.inputs if isinstance(each, Earlier)},
                "allowed_gaps": sorted({gap for name in inputs for gap in self._newest(name).allowed_gaps}),
                "opened": dict(self.evaluation.rows(recipe).files) or None,
            }
        )

    def _measured(self, recipe: Recipe, number: int) -> Version:
        digest = self.evaluation.digest(recipe)
        return Version(
            version=number,
            digest=digest.value,
            rows=digest.rows,
            cutoff=self.evaluation.partition.cutoff,
            columns=self.evaluation.columns(recipe),
            libraries=libraries(),
        )

    def _input(self, recipe: Recipe) -> Input:
        if isinstance(recipe, Computed):
            return self._named[recipe]
        newest, pin = self._newest(recipe.asset), self._pin(recipe) if isinstance(recipe, Snapshot) else None
        return Input(version=newest.version, digest=newest.digest, pin=pin)

    def _pin(self, snapshot: Snapshot) -> Pin:
        return self.store.pin(snapshot.asset, snapshot.position, snapshot.pin.columns, snapshot.pin.tenants)

    def _newest(self, asset: str) -> Version:
        if not (version := self.versions.get(asset) or self.latest.get(asset)):
            raise NotReady(f"it needs {asset}, which could not be published.")
        return version
