"""A version's record, made from the recipe that was evaluated. So it names exactly what ran."""

from dataclasses import dataclass, field
from typing import Any

from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Snapshot, computed_inputs
from replay_pipeline.errors import NotReady
from replay_pipeline.models.python.model import PythonModel
from replay_pipeline.runs.audit.versions import checked
from replay_pipeline.runs.libraries import libraries
from replay_pipeline.sql.plan import Rules
from replay_pipeline.store import Store
from replay_pipeline.store.ledger import AssetVersion, Input, ModelBuild, ModelVersion, SourceVersion
from replay_pipeline.store.storage import ModelStorage, Pin
from replay_pipeline.traversal import inputs_first


@dataclass
class Lineage:
    """The `versions` and `rebuilds` of one ledger entry. `latest` has the versions that were published before it."""

    store: Store
    evaluation: Evaluation
    latest: dict[str, AssetVersion]
    versions: dict[str, AssetVersion] = field(default_factory=dict)
    rebuilds: dict[str, ModelBuild] = field(default_factory=dict)
    _named: dict[Computed, Input] = field(default_factory=dict)

    def add_source(self, recipe: Snapshot, allowed_gaps: list[str]) -> SourceVersion:
        measured = self._measured(recipe, self.next_number(recipe.asset))
        version = SourceVersion(**measured, libraries=libraries(), allowed_gaps=allowed_gaps, pin=self._pin(recipe))
        self.versions[recipe.asset] = version
        return version

    def add_model(self, recipe: Computed, storage: ModelStorage, *, is_probed: bool) -> ModelVersion:
        for ancestor in inputs_first(recipe, computed_inputs, self._named):
            if ancestor is not recipe:
                self._named[ancestor] = self._rebuilt(ancestor)
        build = self._build(recipe, self.next_number(recipe.asset))
        version = ModelVersion(**dict(build), storage=storage, probed=True if is_probed else None)
        self._named[recipe] = Input(version=version.version, digest=version.digest)
        self.versions[recipe.asset] = version
        return version

    def next_number(self, asset: str) -> int:
        return self.latest[asset].version + 1 if asset in self.latest else 1

    def _rebuilt(self, recipe: Computed) -> Input:
        """A model that came out as published. Its columns' order, and so a float sum over it, may still differ."""
        newest = self._newest(recipe.asset)
        rebuild = self._build(recipe, newest.version)
        if rebuild.digest != newest.digest:
            raise NotReady(f"it needs {recipe.asset}, which could not be restated.")
        if all(getattr(newest, name, None) == value for name, value in rebuild if name != "hash_sum"):
            return Input(version=newest.version, digest=newest.digest)
        self.rebuilds[recipe.asset] = rebuild
        number = len(self.store.ledger(self.evaluation.partition.key).rebuilds(recipe.asset)) + 1
        return Input(version=newest.version, digest=newest.digest, rebuild=number)

    def _build(self, recipe: Computed, number: int) -> ModelBuild:
        model, plan = recipe.model, self.evaluation.plan(recipe)
        self.store.blobs.put(model.definition, model.text.encode())
        inputs = {read.asset: self._input(each) for read, each in recipe.inputs if not read.lookback}
        return ModelBuild(
            **self._measured(recipe, number),
            libraries=libraries(model.libraries),
            allowed_gaps=sorted({gap for name in inputs for gap in self._newest(name).allowed_gaps}),
            definition=model.definition,
            declared=model.declared,
            inputs=inputs,
            earlier={str(read): each.record for read, each in recipe.inputs if isinstance(each, Earlier)},
            opened=dict(self.evaluation.rows(recipe).files) or None if isinstance(model, PythonModel) else None,
            pushdown=1 if plan and recipe.rules >= Rules.PUSHDOWN else None,
            one_answer=1 if plan and plan.one_answer and recipe.rules is Rules.ONE_ANSWER else None,
        )

    def _measured(self, recipe: Recipe, number: int) -> dict[str, Any]:
        digest, cutoff = self.evaluation.digest(recipe), self.evaluation.partition.cutoff
        columns = self.evaluation.columns(recipe)
        return {
            "version": number,
            "digest": digest.value,
            "rows": digest.rows,
            "cutoff": cutoff,
            "columns": columns,
            "hash_sum": f"{digest.total:032x}",
        }

    def _input(self, recipe: Recipe) -> Input:
        if isinstance(recipe, Computed):
            return self._named[recipe]
        newest, pin = self._newest(recipe.asset), self._pin(recipe) if isinstance(recipe, Snapshot) else None
        if isinstance(newest, SourceVersion) and not newest.pin.sha256:  # only its digest vouches for such a pin
            checked(self.evaluation, recipe.asset, newest, None if getattr(recipe, "final", None) else pin)
        return Input(version=newest.version, digest=newest.digest, pin=pin)

    def _pin(self, snapshot: Snapshot) -> Pin:
        return self.store.pin(snapshot.asset, snapshot.position, snapshot.pin.columns, snapshot.pin.tenants)

    def _newest(self, asset: str) -> AssetVersion:
        name = self.store.ledger(self.evaluation.partition.key).name(asset)
        if not (version := self.versions.get(name) or self.latest.get(asset)):
            raise NotReady(f"it needs {asset}, which could not be published.")
        return version
