"""What has changed since a version was published, from the records. Whether it matters, only an experiment shows."""

import difflib
from collections.abc import Iterator

from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Snapshot, ingredients
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.times import spell
from replay_pipeline.runs.books import Books, installed
from replay_pipeline.store.history import reaches
from replay_pipeline.store.ledger import Version
from replay_pipeline.wording import listing

_DIFF_LINES = 40


class Changes:
    """Between a published version and the recipe of its rerun. Each list is empty where nothing changed."""

    def __init__(self, books: Books, partition: Partition, asset: str, version: Version, recipe: Recipe) -> None:
        ledger = books.store.ledger(partition.key)
        self._books = books
        self._partition = partition
        self._lineage = list(ledger.lineage(asset, version))
        # An edit may read a source that the version did not. Its pin is then the source's own.
        self._pins = {name: each.pin for name, each in ledger.latest().items()} | ledger.pins(asset, version)
        self._today = list(ingredients(recipe))
        models = {each.asset: each for each in self._today if isinstance(each, Computed)}
        self._models = [(then, models[name]) for name, then in self._lineage if name in models and then.definition]

    def upgrades(self) -> list[str]:
        moved = {
            f"{library} {then} -> {installed(library)}"
            for _, version in self._lineage
            for library, then in version.libraries.items()
            if installed(library) != then
        }
        return [f"The libraries moved: {', '.join(sorted(moved))}."] if moved else []

    def edits(self) -> list[str]:
        return list(dict.fromkeys(edit for then, now in self._models for edit in self._edits(then, now)))

    def arrivals(self) -> list[str]:
        """The earlier partitions that were restated, and the commits since the pins that bear on the cutoff."""
        found = [each for then, now in self._models for each in _restated(then, now)]
        found += [each for recipe in self._today if isinstance(recipe, Snapshot) for each in self._commits(recipe)]
        return list(dict.fromkeys(found))

    def unrunnable(self) -> list[str]:
        """The models, by name, whose recorded definition cannot be run any more."""
        return [name for name, then in self._lineage if then.definition and not self._books.recorded_model(name, then)]

    def _edits(self, then: Version, now: Computed) -> Iterator[str]:
        model = now.model
        if then.definition and then.definition != model.definition:
            text = self._books.store.blobs.read(then.definition).decode()
            lines = list(difflib.unified_diff(text.splitlines(), model.text.splitlines(), lineterm="", n=2))[2:]
            yield "\n".join([f"{model.file} was edited:", *lines[:_DIFF_LINES]])
        if model.declared != then.declared:
            yield f"The declared columns of {model.name} were edited."
        for read, recipe in now.inputs:
            before = then.columns_read(read)
            if before and not isinstance(recipe, Computed) and (moved := set(recipe.columns) ^ set(before.items())):
                yield f"The columns of {read} were edited: {listing(sorted({name for name, _ in moved}))}."

    def _commits(self, snapshot: Snapshot) -> Iterator[str]:
        """A join reads more of the history than the snapshot, so a commit that left that alone may matter too."""
        if (pin := self._pins.get(snapshot.asset)) is None:
            return
        history = self._books.store.history(snapshot.asset, snapshot.position)
        backdated = history.backdating(self._partition.key, pin.position)
        since = (each for each in history.changes if each.position > pin.position and reaches(each, snapshot.cutoff))
        effect = "changed what was known at the cutoff" if backdated else "changed the history before the cutoff"
        for commit in backdated or since:
            yield f"{snapshot.asset}: {history.describe(commit)}, received {spell(commit.at)}, {effect}."


def _restated(then: Version, now: Computed) -> Iterator[str]:
    for read, recipe in now.inputs:
        if isinstance(recipe, Earlier) and (before := then.earlier.get(read)):
            moved = recipe.record.versions.items() - before.versions.items()
            if keys := sorted(key for key, _ in moved):
                yield f"{now.asset} reads {read}, which was restated for {listing(keys)}."
