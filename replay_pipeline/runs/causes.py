"""Why a rerun differs, found by experiment: compute twice, then change one thing at a time (engine, code, history)."""

import difflib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from replay_pipeline.compute.checks import SAMPLE_ROWS
from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Snapshot, ingredients
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.project.times import spell
from replay_pipeline.runs.books import installed
from replay_pipeline.runs.differences import difference
from replay_pipeline.runs.drafts import Drafter
from replay_pipeline.runs.outcomes import Cause, Outcome
from replay_pipeline.runs.planning import published
from replay_pipeline.store.ledger import Version
from replay_pipeline.wording import listing

Finding = tuple[Cause, str]
_DIFF_LINES = 40


def explain(drafter: Drafter, outcome: Outcome, version: Version, recipe: Recipe) -> None:
    """Give a compared outcome its causes. A published file that is damaged makes even equal digests a mismatch."""
    findings = list(_Experiment(drafter, outcome, version, recipe).findings()) if outcome.status == "mismatch" else []
    try:
        for file in filter(None, (version.file, version.definition)):
            drafter.books.store.blobs.path(file)
    except DamageError as error:
        outcome.status = "mismatch"
        findings.append(("storage_damaged", error.problem))
    outcome.causes = sorted({cause for cause, _ in findings})
    outcome.explanation = list(dict.fromkeys(text for _, text in findings))
    if drafter.options.details and outcome.digest != version.digest:
        with suppress(DamageError, BuildError):  # the findings have named it
            key = drafter.graph.key(outcome.asset)
            found = difference(drafter.evaluation, published(outcome.asset, version), recipe, key, SAMPLE_ROWS)
            outcome.sample = found.table
            outcome.explanation.append(found.summary)


class _Experiment:
    def __init__(self, drafter: Drafter, outcome: Outcome, version: Version, recipe: Recipe) -> None:
        self._drafter = drafter
        self._books = drafter.books
        self._ledger = drafter.books.store.ledger(drafter.partition.key)
        self._asset = outcome.asset
        self._digest = outcome.digest
        self._version = version
        self._recipe = recipe

    def findings(self) -> Iterator[Finding]:
        try:
            yield from self._steps()
        except DamageError as error:
            yield "storage_damaged", error.problem

    def _steps(self) -> Iterator[Finding]:
        planner, asset, version = self._drafter.planner, self._asset, self._version
        recorded = partial(planner.recorded, asset, version)
        on_pins = partial(planner.recorded, asset, version, todays_code=True)
        if isinstance(self._recipe, Computed) and self._again(self._recipe) != self._digest:
            yield "nondeterministic", "Two computations just now, from the same definition and history, differ."
            if changed := [*self._edits(), *self._arrivals()]:
                yield (
                    "undetermined",
                    "While that is so, nothing can tell whether this matters too:\n" + "\n".join(changed),
                )
            return
        original = self._try(recorded)
        if isinstance(original, BuildError):
            yield "undetermined", f"The recorded definition cannot be run on the pinned history: {original}"
        elif original != version.digest:
            yield self._irreproducible(recorded(), original)
        if not isinstance(original, BuildError) and self._recipe == recorded():
            return
        edited = self._try(on_pins)
        if isinstance(edited, BuildError):
            yield (
                "code_changed",
                "\n".join([f"Today's definition fails on the pinned history: {edited}", *self._edits()]),
            )
            if arrivals := self._arrivals():
                yield "undetermined", "So nothing can tell whether this matters too:\n" + "\n".join(arrivals)
            return
        if not isinstance(original, BuildError) and edited != original:
            if self._again(recorded()) == original:
                yield "code_changed", "\n".join(self._edits())
            else:
                yield "undetermined", "\n".join(["So nothing can tell whether this matters too:", *self._edits()])
        if edited != self._digest:
            yield (
                "backdated_input",
                "\n".join(self._arrivals() or ["The history that it reads is no longer the pinned one."]),
            )

    def _irreproducible(self, recorded: Recipe, digest: str) -> Finding:
        """The recorded definition on the pinned history does not give the published rows."""
        lineage = list(self._ledger.lineage(self._asset, self._version))
        if isinstance(recorded, Computed) and self._again(recorded) != digest:
            return "nondeterministic", "Two computations of the recorded definition on the pinned history differ."
        if lost := [name for name, each in lineage if each.definition and not self._books.recorded_model(name, each)]:
            problem = (
                f"The earlier definition of {listing(lost)} cannot be run, so nothing can show that the edit is why."
            )
            return "undetermined", "\n".join([problem, *self._edits()])
        moved = {
            f"{library} {then} -> {installed(library)}"
            for _, each in lineage
            for library, then in each.libraries.items()
            if installed(library) != then
        }
        if moved:
            return "engine_changed", f"The recorded definition gives other rows under {', '.join(sorted(moved))}."
        return "nondeterministic", "Definition, pin and library versions are the recorded ones, and the rows differ."

    def _try(self, recipe: Callable[[], Recipe]) -> str | BuildError:
        try:
            return self._drafter.evaluation.digest(recipe()).value
        except BuildError as error:
            return error

    def _again(self, recipe: Recipe) -> str | None:
        with suppress(BuildError):
            return self._drafter.second_evaluation.digest(recipe).value
        return None

    def _edits(self) -> list[str]:
        """How today's definitions differ from the recorded ones."""
        today = {each.asset: each for each in ingredients(self._recipe) if isinstance(each, Computed)}
        edits = []
        for name, version in self._ledger.lineage(self._asset, self._version):
            if name not in today or not version.definition:
                continue
            model = today[name].model
            if model.definition != version.definition:
                then = self._books.store.blobs.read(version.definition).decode()
                lines = list(difflib.unified_diff(then.splitlines(), model.text.splitlines(), lineterm="", n=2))[2:]
                edits.append("\n".join([f"{model.file} was edited:", *lines[:_DIFF_LINES]]))
            if model.declared != version.declared:
                edits.append(f"The declared columns of {name} were edited.")
            for source, recipe in today[name].inputs:
                pin = version.inputs[source].pin if source in version.inputs else None
                if pin and isinstance(recipe, Snapshot) and (moved := set(recipe.columns) ^ set(pin.columns.items())):
                    edits.append(
                        f"The columns of {source} were edited: {listing(sorted({each for each, _ in moved}))}."
                    )
        return list(dict.fromkeys(edits))

    def _arrivals(self) -> list[str]:
        """The commits since the pins that changed this partition's snapshots, and the earlier partitions restated."""
        key, found = self._drafter.partition.key, []
        today = list(ingredients(self._recipe))
        pins = self._ledger.pins(self._asset, self._version)
        for name, version in self._ledger.lineage(self._asset, self._version):
            model = next((each for each in today if isinstance(each, Computed) and each.asset == name), None)
            for read, recipe in model.inputs if model else ():
                then = version.earlier.get(read)
                if then and isinstance(recipe, Earlier) and recipe.record.versions != then.versions:
                    keys = [
                        each for each, number in recipe.record.versions.items() if then.versions.get(each) != number
                    ]
                    found.append(f"{name} reads {read}, which was restated for {listing(sorted(keys))}.")
        for snapshot in (each for each in today if isinstance(each, Snapshot)):
            history, pin = self._books.store.history(snapshot.asset, snapshot.position), pins.get(snapshot.asset)
            found += [
                f"{snapshot.asset}: {history.describe(commit)}, received {spell(commit.at)}, "
                "changed what was known at the cutoff."
                for commit in (history.backdating(key, pin.position) if pin else ())
            ]
        return list(dict.fromkeys(found))
