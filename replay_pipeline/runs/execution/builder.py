"""The steps that a command's work on one partition is made of: compute, check, compare, and prepare a version."""

import logging
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

from replay_pipeline.compute.checks import SAMPLE_ROWS, CheckResult, fingerprints, run_checks
from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import Computed, Recipe, Snapshot
from replay_pipeline.compute.results import Result
from replay_pipeline.errors import BuildError, DamageError, NotReady
from replay_pipeline.options import RunOptions
from replay_pipeline.runs.audit.partition_state import PartitionState
from replay_pipeline.runs.execution.change_writer import is_large
from replay_pipeline.runs.execution.decisions import Compare, Decision, Publish
from replay_pipeline.runs.execution.first_probe import FirstProbe
from replay_pipeline.runs.execution.lineage import Lineage
from replay_pipeline.runs.explain.causes import Explainer
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.planning.earlier_columns import require_earlier_columns
from replay_pipeline.runs.planning.planner import Planner
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.sandbox import Rows, Sandbox
from replay_pipeline.store import outputs
from replay_pipeline.store.blobs import name_for
from replay_pipeline.store.ledger import AssetVersion, Status
from replay_pipeline.store.storage import Dropped, WholeFile

_log = logging.getLogger(__name__)
RecipeFor = Callable[[InputRef], Recipe]
_AS_PUBLISHED = ("published", "restated", "match")  # after any other, the checks have judged other rows


class PartitionBuilder:
    """`outcomes` are what the user is told. What is committed is the decision that the work returns."""

    def __init__(
        self, state: RunState, planner: Planner, evaluation: Evaluation, probe: FirstProbe, options: RunOptions
    ) -> None:
        self.state = state
        self.graph = state.graph
        self.planner = planner
        self.evaluation = evaluation
        self.options = options
        self.partition = evaluation.partition
        self.ledger = state.store.ledger(self.partition.key)
        self.outcomes: dict[str, Outcome] = {}
        self.seconds: dict[str, float] = {}
        self._probe = probe
        self._lineage = Lineage(state.store, evaluation, planner.latest, planner.drafted)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.state, self.planner, self.evaluation, with_sample=self.options.details)

    def report(self, asset: str, status: Status) -> Outcome:
        outcome = self.outcomes[asset] = Outcome(asset, self.partition.key, self.partition.cutoff, status)
        if version := self.planner.latest.get(asset):
            outcome.version, outcome.published_digest = version.version, version.digest
        return outcome

    @contextmanager
    def attempting(self, asset: str, *, rerun: bool = False) -> Iterator[Outcome]:
        """An asset's outcome. What goes wrong inside fails this asset and partition alone."""
        outcome, started = self.report(asset, "failed"), time.perf_counter()
        _log.info("%s %s: computing", self.partition.key, asset)
        try:
            yield outcome
        except DamageError as error:
            outcome.status, outcome.causes = "mismatch" if rerun else "failed", ["storage_damaged"]
            outcome.error, outcome.explanation = str(error), [error.problem]
        except BuildError as error:
            upstream = error.asset not in (None, asset)
            outcome.status = "skipped" if upstream or isinstance(error, NotReady) else "failed"
            outcome.error = f"it needs {error.asset}, which failed: {error}" if upstream else str(error)
        seconds = time.perf_counter() - started
        self.seconds[asset] = self.seconds.get(asset, 0) + seconds
        _log.info("%s %s: %s in %.3f s", self.partition.key, asset, outcome.status, seconds)

    def measure(self, outcome: Outcome, recipe: Recipe) -> None:
        result = self.evaluation.result(recipe)
        digest = result.digest
        outcome.digest, outcome.rows, outcome.columns = digest.value, digest.rows, self.evaluation.columns(recipe)
        if self.options.details and self.partition.key in (self.options.previewed or [self.partition.key]):
            outcome.preview = result.head(SAMPLE_ROWS)

    def check(self, recipe: Recipe, recipe_for: RecipeFor) -> list[CheckResult]:
        """Today's checks are written for today's definition, so they do not judge a recorded one."""
        is_todays = isinstance(recipe, Computed) and recipe.model is self.graph.models.get(recipe.asset)
        return self._run_checks(recipe, recipe_for) if is_todays else []

    def check_anew(self, outcome: Outcome, recipe_for: RecipeFor) -> None:
        """Judge a published model by the checks that it is not on record as having passed, or that read a new version.

        Raises BuildError.
        """
        name = outcome.asset
        passed, own = self.ledger.checks(name), fingerprints(self.graph, name)
        reading_news = {
            check
            for check, query in self.graph.checks[name].items()
            if any(read.asset in self.planner.drafted for read in query.reads)
        }
        if len(skipped := {check for check, each in own.items() if each in passed} - reading_news) < len(own):
            outcome.checks = self._run_checks(recipe_for(InputRef(name)), recipe_for, skipped)
            _require_passed(outcome, "Correct the check, or limit it to later partitions with $partition_date.")

    def newly_passed(self, decision: Decision) -> dict[str, list[str]]:
        """The fingerprints of the checks that versions have passed in this run, unless those are on record."""
        found = {}
        for name, outcome in self.outcomes.items():
            if outcome.checks and outcome.status in _AS_PUBLISHED:
                own = fingerprints(self.graph, name)
                known = () if name in decision.versions else self.ledger.checks(name)
                if new := {own[each.name] for each in outcome.checks if not each.blocks}.difference(known):
                    found[name] = sorted(new)
        return found

    def new_findings(self, decision: Decision) -> dict[str, dict[str, int]]:
        """How many rows the checks that ran have found, by fingerprint, unless that is on record."""
        found = {}
        for name in {each.asset for each in decision.actions if isinstance(each, Publish | Compare)}:
            if (outcome := self.outcomes.get(name)) and outcome.status in _AS_PUBLISHED and (results := outcome.checks):
                own, known = (
                    fingerprints(self.graph, name),
                    None if name in decision.versions else self.ledger.findings(name),
                )
                now = {own[each.name]: each.rows for each in results if each.problem}
                if now != known and (now or known or any(each.is_warning for each in results)):
                    found[name] = now
        return found

    def standing(self, asset: str) -> str:
        """The status of a rerun that would tell `replay status` nothing new."""
        status = PartitionState(self.state.store, self.partition.key).status(asset).status
        return "match" if status == "published" else status

    def publish(self, outcome: Outcome, recipe: Recipe, recipe_for: RecipeFor) -> Publish:
        """An asset's next version. Its inputs' newest versions must hold the rows that the recipe reads."""
        started = time.perf_counter()
        gaps = self._allowed_gap(outcome.asset) if isinstance(recipe, Snapshot) else []
        if problem := self.graph.dbt.differing.get(recipe.asset):
            raise BuildError(problem)
        if isinstance(recipe, Computed):
            require_earlier_columns(self.graph, self.evaluation, recipe)
            self._require_whole(recipe)
        self.measure(outcome, recipe)
        seconds = self.seconds.get(outcome.asset, 0) + time.perf_counter() - started
        outcome.checks = self.check(recipe, recipe_for)
        _require_passed(outcome, "Nothing was published. Fix the model or its input.")
        version: AssetVersion
        if isinstance(recipe, Computed):
            is_probed, outcome.caution = self._probe.require_steady(self.evaluation, recipe, seconds)
            result, number = self.evaluation.result(recipe), self._lineage.next_number(recipe.asset)
            as_changes = is_large(recipe.model, result, is_read_later=self.graph.may_be_read_later(recipe.asset))
            storage, rows = self.store_rows(result, number, as_changes=as_changes)
            version = self._lineage.add_model(recipe, storage, is_probed=is_probed)
        else:
            assert isinstance(recipe, Snapshot)
            version, rows = self._lineage.add_source(recipe, gaps), None
        outcome.status = "published" if version.version == 1 else "restated"
        outcome.version, outcome.published_digest = version.version, version.digest
        return Publish(outcome.asset, version, rows, dict(self._lineage.rebuilds))

    def store_rows(self, result: Result, number: int, *, as_changes: bool) -> tuple[WholeFile | Dropped, Result | None]:
        """Changes are written for a batch of partitions together. Until then, the version counts as not stored."""
        if as_changes:
            return Dropped(partition=self.partition.key, version=number), result.for_another_thread()
        empty_files, columns = self.state.empty_files, (*result.columns.items(),)
        if result.digest.rows or not (file := empty_files.get(columns)):
            content = output_content(self.evaluation.sandbox, result.rows, result.digest.value)
            self.state.store.ensure()
            self.state.store.blobs.put(file := name_for("outputs", content, ".parquet"), content)
            empty_files |= {} if result.digest.rows else {columns: file}
        return WholeFile(file), None

    def require_built(self, assets: Iterable[str]) -> None:
        for name in assets:
            if (found := self.outcomes.get(name)) and not found.built:
                reason = found.error or ""
                raise NotReady(reason if found.status == "skipped" else f"it needs {name}, which failed: {reason}")

    def _run_checks(self, recipe: Recipe, recipe_for: RecipeFor, skipped: Container[str] = ()) -> list[CheckResult]:
        if fault := self.graph.column_fault(recipe.asset, self.evaluation.columns(recipe)):
            raise BuildError(*fault)
        return run_checks(self.graph, self.evaluation, recipe, recipe_for, skipped) if self.options.checks else []

    def _require_whole(self, recipe: Computed) -> None:
        """A roll-up has all the partitions of another calendar that lie inside its window."""
        calendars = self.graph.calendars
        for read in recipe.model.earlier:
            needed = calendars.last_needed(recipe.asset, read, self.partition)
            if needed and self.state.store.as_recorded(needed).cutoff > self.partition.cutoff:
                raise BuildError(*calendars.short(recipe.asset, read, self.partition, needed))

    def _allowed_gap(self, source: str) -> list[str]:
        reason = self.state.gap(source, self.partition)
        before = self.planner.latest.get(source)
        if reason and not (self.options.allow_gaps or (before and before.allowed_gaps)):
            raise NotReady(f"{source} has a gap here: {reason}.", "To publish without that input, add --allow-gaps.")
        return [f"{source}: {self.state.gap(source, self.partition, quoting=False)}"] if reason else []


def _require_passed(outcome: Outcome, remedy: str) -> None:
    if problems := [str(check.problem) for check in outcome.checks if check.blocks]:
        raise BuildError(f"{'; '.join(problems)}.", remedy)


def output_content(sandbox: Sandbox, rows: Rows, digest: str) -> bytes:
    """Rows as a Parquet file that is known to read back with their digest."""
    content = outputs.encode(sandbox.db, rows.table, rows.columns)
    stored = Rows(outputs.decode(sandbox.db, content, rows.columns), rows.columns)
    # Arrow tells apart more than the digest does, such as a timestamp's zone, so only a difference needs one.
    if not stored.table.equals(rows.table) and sandbox.digest(stored).value != digest:
        raise BuildError("its rows do not read back from Parquet as they were.", "Cast them to plainer types.")
    return content
