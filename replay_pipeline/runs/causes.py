"""Why a rerun differs, found by experiment: compute twice, then change one thing at a time (engine, code, history)."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from replay_pipeline.compute.checks import SAMPLE_ROWS
from replay_pipeline.compute.recipes import Computed, Recipe
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.runs.changes import Changes
from replay_pipeline.runs.differences import difference
from replay_pipeline.runs.drafts import Drafter
from replay_pipeline.runs.outcomes import Cause, Outcome
from replay_pipeline.runs.planning import published
from replay_pipeline.store.ledger import Version
from replay_pipeline.wording import listing

Finding = tuple[Cause, str]


def explain(drafter: Drafter, outcome: Outcome, version: Version, recipe: Recipe) -> None:
    """Give a compared outcome its causes. A published file that is damaged makes even equal digests a mismatch."""
    findings = list(_Experiment(drafter, outcome, version, recipe).findings()) if outcome.status == "mismatch" else []
    try:
        for file in filter(None, (version.file, version.definition)):
            drafter.books.store.blobs.check(file)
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
    """Four digests, each one change from the one before: the published one; the recorded definition's on the pinned
    history, under today's engine; today's definition's on the pinned history; and the rerun's."""

    def __init__(self, drafter: Drafter, outcome: Outcome, version: Version, recipe: Recipe) -> None:
        self._drafter = drafter
        self._digest = outcome.digest
        self._version = version
        self._recipe = recipe
        self._recorded = partial(drafter.planner.recorded, outcome.asset, version)
        self._changes = Changes(drafter.books, drafter.partition, outcome.asset, version, recipe)

    def findings(self) -> Iterator[Finding]:
        try:
            yield from self._steps()
        except DamageError as error:
            yield "storage_damaged", error.problem

    def _steps(self) -> Iterator[Finding]:
        changes = self._changes
        if self._is_unstable(self._recipe, self._digest):
            yield "nondeterministic", "Two computations just now, from the same definition and history, differ."
            yield from _untold([*changes.upgrades(), *changes.edits(), *changes.arrivals()])
            return
        original: str | BuildError | None = self._try(self._recorded)
        if isinstance(original, BuildError):
            problem = f"The recorded definition cannot be run on the pinned history: {original}"
            yield _finding("undetermined", problem, *changes.upgrades(), *changes.edits())
        elif original != self._version.digest and self._is_unstable(self._recorded(), original):
            yield "nondeterministic", "Two computations of the recorded definition on the pinned history differ."
            yield from _untold([*changes.upgrades(), *changes.edits()])
            original = None
        elif original != self._version.digest:
            yield self._irreproducible()
        if isinstance(original, str) and self._recipe == self._recorded():
            return
        edited = self._try(partial(self._recorded, todays_code=True))
        if isinstance(original, str) and edited != original:
            fails = [f"Today's definition fails on the pinned history: {edited}"] * isinstance(edited, BuildError)
            yield _found("code_changed", changes.edits(), *fails)
        if isinstance(edited, BuildError):
            yield from _untold(changes.arrivals())
        elif edited != self._digest:
            yield _found("backdated_input", changes.arrivals())

    def _irreproducible(self) -> Finding:
        """The recorded definition on the pinned history gives the same rows twice, but not the published ones."""
        changes = self._changes
        if lost := changes.unrunnable():
            problem = f"The earlier definition of {listing(lost)} cannot be run, so nothing can show that this is why:"
            return _finding("undetermined", problem, *changes.upgrades(), *changes.edits())
        if upgrades := changes.upgrades():
            problem = "The recorded definition gives other rows on the pinned history."
            return _finding("engine_changed", problem, *upgrades)
        return "nondeterministic", "Definition, pin and library versions are the recorded ones, and the rows differ."

    def _try(self, recipe: Callable[[], Recipe]) -> str | BuildError:
        try:
            return self._drafter.evaluation.digest(recipe()).value
        except BuildError as error:
            return error

    def _is_unstable(self, recipe: Recipe, digest: str | None) -> bool:
        try:
            return isinstance(recipe, Computed) and self._drafter.second_evaluation.digest(recipe).value != digest
        except BuildError:
            return True


def _finding(cause: Cause, *lines: str) -> Finding:
    return cause, "\n".join(lines)


def _found(cause: Cause, changes: list[str], *remarks: str) -> Finding:
    """A step changed the rows. If it changed nothing else, a model that passed for stable by luck has shown itself."""
    if not changes:
        return "nondeterministic", "Two computations from the same definition and the same rows differ."
    return _finding(cause, *remarks, *changes)


def _untold(changes: list[str]) -> Iterator[Finding]:
    if changes:
        yield _finding("undetermined", "So nothing can tell whether this matters too:", *changes)
