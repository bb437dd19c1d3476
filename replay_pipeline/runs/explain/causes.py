"""Why a rerun differs, found by experiment: compute twice, then change one thing at a time (engine, code, history)."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from replay_pipeline.compute.checks import SAMPLE_ROWS
from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import Computed, Recipe, Snapshot
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.lazy import unshared_property
from replay_pipeline.models.joins import JoinModel
from replay_pipeline.runs.audit.differences import difference
from replay_pipeline.runs.audit.versions import checked
from replay_pipeline.runs.explain.bridge import Bridging
from replay_pipeline.runs.explain.chosen import Choice
from replay_pipeline.runs.explain.reproduction import Reproduction
from replay_pipeline.runs.explain.suspects import ChangeFinder
from replay_pipeline.runs.outcomes import CauseFound, Outcome
from replay_pipeline.runs.planning.planner import Planner
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.runs.steps import Bridge
from replay_pipeline.store.ledger import AssetVersion, Cause, LineageNode
from replay_pipeline.traversal import inputs_first
from replay_pipeline.wording import format_list

# One late row can turn thousands of checks red. A run of several partitions spends at most this on their steps.
_BRIDGING_SECONDS = 15


class Explainer:
    """For one partition. What it finds for a model serves all the models that read it."""

    def __init__(self, state: RunState, planner: Planner, evaluation: Evaluation, *, with_sample: bool) -> None:
        self.state = state
        self.planner = planner
        self.evaluation = evaluation
        self._with_sample = with_sample

    @unshared_property
    def changes(self) -> ChangeFinder:
        return ChangeFinder(self.state, self.evaluation.partition)

    @unshared_property
    def reproduction(self) -> Reproduction:
        return Reproduction(self.state, self.planner, self.evaluation)

    @unshared_property
    def second_evaluation(self) -> Evaluation:
        return self.evaluation.afresh()

    def explain(self, outcome: Outcome, version: AssetVersion, recipe: Recipe) -> None:
        """Give a compared outcome its causes. A published file that is damaged makes even equal digests a mismatch."""
        findings = list(self._findings(outcome, version, recipe)) if outcome.status == "mismatch" else []
        try:
            self.state.store.check_files(outcome.asset, version)
            for source, pin in version.own_pins(outcome.asset).items():
                self.state.store.check_pin(source, pin.position, pin.sha256)
        except DamageError as error:
            outcome.status = "mismatch"
            findings.append(("storage_damaged", error.problem))
        outcome.causes = sorted({cause for cause, _ in findings})
        outcome.explanation = list(dict.fromkeys(text for _, text in findings))
        if self._with_sample and outcome.digest != version.digest:
            with suppress(DamageError, BuildError):  # the findings have named it
                key, old = self.state.graph.key(outcome.asset), checked(self.evaluation, outcome.asset, version)
                found = difference(self.evaluation, old, recipe, key, SAMPLE_ROWS)
                outcome.sample = found.table
                outcome.explanation.append(found.summary)
                if {"backdated_input", "code_changed"} & {*outcome.causes}:
                    outcome.bridge = self._bridge(outcome.asset, version, recipe)

    def _bridge(self, asset: str, version: AssetVersion, recipe: Recipe) -> Bridge | None:
        state, started = self.state, time.monotonic()
        if len(state.partitions) > 1 and sum(state.bridging_seconds) > _BRIDGING_SECONDS:
            return None
        try:
            return Bridging(state, self.planner, self.evaluation, Choice(state.graph, asset)).between(version, recipe)
        finally:
            state.bridging_seconds.append(time.monotonic() - started)

    def _findings(self, outcome: Outcome, version: AssetVersion, recipe: Recipe) -> Iterator[CauseFound]:
        try:
            yield from _Experiment(self, outcome, version, recipe).steps()
        except DamageError as error:
            yield "storage_damaged", error.problem


class _Experiment:
    """Four digests, each one change from the one before: the published one; the recorded definition's on the pinned
    history, under today's engine; today's definition's on the pinned history; and the rerun's."""

    def __init__(self, explainer: Explainer, outcome: Outcome, version: AssetVersion, recipe: Recipe) -> None:
        self._explainer = explainer
        self._digest = outcome.digest
        self._node = LineageNode(outcome.asset, version)
        self._recipe = recipe
        self._recorded = partial(explainer.planner.recorded, self._node)
        self._edited = partial(self._recorded, edited=True)
        self._changes = explainer.changes.between(self._node, recipe)

    def steps(self) -> Iterator[CauseFound]:
        changes, published = self._changes, self._node.version.digest
        if self._is_unstable(self._recipe, self._digest):
            yield "nondeterministic", "Two computations just now, from the same definition and history, differ."
            yield from _undetermined([*changes.upgrades, *changes.edits, *changes.arrivals])
            return
        original: str | BuildError | None = self._try(self._recorded)
        if isinstance(original, BuildError):
            problem = f"The recorded definition cannot be run on the pinned history: {original}"
            yield _finding("undetermined", problem, *changes.upgrades, *changes.edits)
        elif original != published and self._is_unstable(self._recorded(), original):
            yield "nondeterministic", "Two computations of the recorded definition on the pinned history differ."
            yield from _undetermined([*changes.upgrades, *changes.edits])
            original = None
        elif original != published and changes.unrunnable:
            lost = format_list(changes.unrunnable)
            problem = f"The earlier definition of {lost} cannot be run, so nothing can show that this is why:"
            is_allowed = self._explainer.state.workspace.recorded_code
            hint = [] if is_allowed else ["For Python, --recorded-code allows it to be run."]
            yield _finding("undetermined", problem, *changes.upgrades, *changes.edits, *hint)
        elif original != published:
            yield from self._explainer.reproduction.findings(self._node)
        if isinstance(original, str) and self._recipe == self._recorded():
            return
        edited = self._try(self._edited)
        if isinstance(original, str) and isinstance(edited, BuildError):
            fails = f"Today's definition fails on the pinned history: {edited}"
            yield _finding("code_changed" if changes.edits else "undetermined", fails, *changes.edits)
        elif isinstance(original, str) and edited != original:
            yield self._found("code_changed", changes.edits, self._recorded(), self._edited())
        if isinstance(edited, BuildError):
            yield from _undetermined([*changes.arrivals])
        elif edited != self._digest:
            yield self._found("backdated_input", changes.arrivals, self._edited(), self._recipe)

    def _found(self, cause: Cause, changes: tuple[str, ...], before: Recipe, after: Recipe) -> CauseFound:
        """A step changed the rows. If it changed nothing else, the model passed for stable by luck."""
        if changes:
            return _finding(cause, *changes)
        if self._are_alike(before, after):
            return "nondeterministic", "Two computations from the same definition and the same rows differ."
        return "undetermined", "Its inputs are not the recorded ones, and no edit, delivery or restatement says why."

    def _are_alike(self, before: Recipe, after: Recipe) -> bool:
        """Whether two recipes run the same models on the same rows."""

        def inputs(pair: tuple[Recipe, Recipe]) -> list[tuple[Recipe, Recipe]]:
            one, other = pair
            if isinstance(one, Computed) and isinstance(other, Computed) and one.model is other.model:
                return [(mine, theirs) for (_, mine), (_, theirs) in zip(one.inputs, other.inputs, strict=True)]
            return []

        digest = self._explainer.evaluation.digest
        for one, other in inputs_first((before, after), inputs):
            if isinstance(one, Snapshot) and isinstance(other, Snapshot):
                alike = one.columns == other.columns and digest(one) == digest(other)
            elif isinstance(one, Computed) and isinstance(other, Computed):
                # A join reads more than the snapshots.
                alike = one.model is other.model and (
                    not isinstance(one.model, JoinModel) or digest(one) == digest(other)
                )
            else:
                alike = one == other
            if not alike:
                return False
        return True

    def _try(self, recipe: Callable[[], Recipe]) -> str | BuildError:
        try:
            return self._explainer.evaluation.digest(recipe()).value
        except BuildError as error:
            return error

    def _is_unstable(self, recipe: Recipe, digest: str | None) -> bool:
        """A second computation that fails, for lack of memory say, is no evidence."""
        with suppress(BuildError):
            return isinstance(recipe, Computed) and self._explainer.second_evaluation.digest(recipe).value != digest
        return False


def _finding(cause: Cause, *lines: str) -> CauseFound:
    return cause, "\n".join(lines)


def _undetermined(changes: list[str]) -> Iterator[CauseFound]:
    if changes:
        yield _finding("undetermined", "So nothing can tell whether this matters too:", *changes)
