"""One partition's work: compute, compare, and draft the ledger entry that the run then commits."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Literal

from replay_pipeline import clock
from replay_pipeline.compute.checks import SAMPLE_ROWS, CheckResult, run_checks
from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Snapshot
from replay_pipeline.compute.sandbox import Rows, Sandbox
from replay_pipeline.errors import BuildError, DamageError, NotReady
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.books import Books, libraries
from replay_pipeline.runs.outcomes import Outcome, Status
from replay_pipeline.runs.planning import Planner
from replay_pipeline.store import author, outputs
from replay_pipeline.store.blobs import name_for
from replay_pipeline.store.ledger import Input, Rerun, Version


@dataclass(frozen=True)
class Options:
    """`details` adds previews and sample rows to the outcomes. `progress` gets partitions done and their total.

    `now` says which partitions are closed. It and `author` are those of the machine that starts the run.
    """

    allow_gaps: bool = False
    workers: int | None = None
    details: bool = False
    progress: Callable[[int, int], None] | None = None
    scheduler: str | None = None
    now: datetime = field(default_factory=lambda: clock.now())
    author: str = field(default_factory=author)


@dataclass
class Draft:
    partition: Partition
    kind: Literal["build", "restate", "acknowledge"] = "build"
    reason: str | None = None
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    versions: dict[str, Version] = field(default_factory=dict)
    reruns: dict[str, Rerun] = field(default_factory=dict)
    positions: dict[str, int] = field(default_factory=dict)

    def report(self, asset: str, status: Status, error: str | None = None) -> Outcome:
        outcome = self.outcomes[asset] = Outcome(asset, self.partition.key, self.partition.cutoff, status, error=error)
        return outcome


class Drafter:
    """The steps that backfill, verify, restate and acknowledge are made of."""

    def __init__(self, books: Books, evaluation: Evaluation, options: Options) -> None:
        self.books = books
        self.graph = books.graph
        self.evaluation = evaluation
        self.options = options
        self.partition = evaluation.partition
        self.planner = Planner(books, self.partition)
        self.draft = Draft(self.partition)

    @cached_property
    def second_evaluation(self) -> Evaluation:
        """For computing the same recipes again, with nothing taken over from the first time."""
        return self.evaluation.afresh()

    @contextmanager
    def attempting(self, asset: str, *, rerun: bool = False) -> Iterator[Outcome]:
        """An asset's outcome. What goes wrong inside fails this asset and partition alone."""
        outcome = self.draft.report(asset, "failed")
        if version := self.planner.latest.get(asset):
            outcome.version, outcome.published_digest = version.version, version.digest
        try:
            yield outcome
        except DamageError as error:
            outcome.status, outcome.causes = "mismatch" if rerun else "failed", ["storage_damaged"]
            outcome.error, outcome.explanation = str(error), [error.problem]
        except BuildError as error:
            upstream = error.asset not in (None, asset)
            outcome.status = "skipped" if upstream or isinstance(error, NotReady) else "failed"
            outcome.error = f"it needs {error.asset}, which failed: {error}" if upstream else str(error)

    def measure(self, outcome: Outcome, recipe: Recipe) -> None:
        digest = self.evaluation.digest(recipe)
        outcome.digest, outcome.rows, outcome.columns = digest.value, digest.rows, self.evaluation.columns(recipe)
        if self.options.details:
            outcome.preview = self.evaluation.head(recipe, SAMPLE_ROWS)

    def check(self, recipe: Recipe, recipe_for: Callable[[str], Recipe]) -> list[CheckResult]:
        """Today's checks are written for today's definition, so they do not judge a recorded one."""
        name = recipe.asset
        if not isinstance(recipe, Computed) or recipe.model is not self.graph.models.get(name):
            return []
        if fault := self.graph.column_fault(name, self.evaluation.columns(recipe)):
            raise BuildError(*fault)
        reads = {read for check in self.graph.checks[name].values() for read in check.reads if read != name}
        return run_checks(
            self.graph, self.evaluation, name, {read: recipe_for(read) for read in reads} | {name: recipe}
        )

    def publish(self, outcome: Outcome, recipe: Recipe, recipe_for: Callable[[str], Recipe]) -> None:
        """Draft an asset's next version. Its inputs' newest versions must hold the rows that the recipe reads."""
        asset, latest = outcome.asset, self.planner.latest | self.draft.versions
        gaps = self._allowed_gap(asset) if isinstance(recipe, Snapshot) else []
        self.measure(outcome, recipe)
        outcome.checks = self.check(recipe, recipe_for)
        if problems := [check.problem for check in outcome.checks if check.problem]:
            raise BuildError(f"{'; '.join(problems)}.", "Nothing was published. Mend the model or its input.")
        assert outcome.digest is not None and outcome.rows is not None  # noqa: PT018
        version = Version(
            version=latest[asset].version + 1 if asset in latest else 1,
            digest=outcome.digest,
            rows=outcome.rows,
            cutoff=self.partition.cutoff,
            columns=outcome.columns,
            libraries=libraries(recipe.model.libraries if isinstance(recipe, Computed) else ()),
            pin=recipe.pin if isinstance(recipe, Snapshot) else None,
            allowed_gaps=gaps,
        )
        if isinstance(recipe, Computed):
            version = self._with_output(version, recipe, latest)
        self.draft.versions[asset] = version
        outcome.status = "restated" if asset in latest else "published"
        outcome.version, outcome.published_digest = version.version, version.digest

    def require_built(self, assets: Iterable[str]) -> None:
        for name in assets:
            if (found := self.draft.outcomes.get(name)) and not found.built:
                reason = found.error or ""
                raise NotReady(reason if found.status == "skipped" else f"it needs {name}, which failed: {reason}")

    def _allowed_gap(self, source: str) -> list[str]:
        reason = self.books.gap(source, self.partition)
        before = self.planner.latest.get(source)
        if reason and not (self.options.allow_gaps or (before and before.allowed_gaps)):
            raise NotReady(f"{source} has a gap here: {reason}.", "To publish without that input, add --allow-gaps.")
        return [f"{source}: {reason}"] if reason else []

    def _with_output(self, version: Version, recipe: Computed, latest: dict[str, Version]) -> Version:
        rows, model = self.evaluation.rows(recipe), recipe.model
        content = output_content(self.evaluation.sandbox, rows, version.digest)
        file = name_for("outputs", content, ".parquet")
        self.books.store.create()
        self.books.store.blobs.put(file, content)
        self.books.store.blobs.put(model.definition, model.text.encode())
        inputs = {
            name: Input(
                version=latest[name].version,
                digest=latest[name].digest,
                pin=each.pin if isinstance(each, Snapshot) else None,
            )
            for name, each in recipe.inputs
            if not isinstance(each, Earlier)
        }
        return version.model_copy(
            update={
                "file": file,
                "definition": model.definition,
                "declared": model.declared,
                "inputs": inputs,
                "earlier": {name: each.record for name, each in recipe.inputs if isinstance(each, Earlier)},
                "allowed_gaps": sorted({gap for name in inputs for gap in latest[name].allowed_gaps}),
            }
        )


def output_content(sandbox: Sandbox, rows: Rows, digest: str) -> bytes:
    """Rows as a Parquet file that is known to read back with their digest."""
    content = outputs.encode(sandbox.db, rows.table, rows.columns)
    stored = Rows(outputs.decode(sandbox.db, content, rows.columns), rows.columns)
    # Arrow tells apart more than the digest does, such as a timestamp's zone, so only a difference needs one.
    if not stored.table.equals(rows.table) and sandbox.digest(stored).value != digest:
        raise BuildError("its rows do not read back from Parquet as they were.", "Cast them to plainer types.")
    return content
