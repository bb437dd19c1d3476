"""From a published figure to another, step by step. Each change is made alone, and its effect is measured."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import groupby, islice

import numpy as np

from replay_pipeline import duck
from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import Computed, Recipe, computed_inputs
from replay_pipeline.compute.results import Result, SeriesResult, TableResult
from replay_pipeline.errors import BuildError, UsageError, suggest
from replay_pipeline.models.model import SqlModel
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.audit.versions import checked, version_of
from replay_pipeline.runs.explain.chosen import Choice, Level
from replay_pipeline.runs.explain.route import Change, Route
from replay_pipeline.runs.explain.row_search import RowSearch
from replay_pipeline.runs.explain.trials import Hashes, Leg, Point
from replay_pipeline.runs.planning.evaluators import open_evaluator
from replay_pipeline.runs.planning.planner import Planner
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.runs.steps import Bridge, SourceRow, Step, largest
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store.ledger import AssetVersion, LineageNode, ModelBuild, ModelVersion, SourceVersion
from replay_pipeline.timeline.as_of import in_scope
from replay_pipeline.traversal import inputs_first
from replay_pipeline.wording import format_list

# How many experiments a round of the search for rows makes: where one pass serves them all, and where not.
_IN_ONE_PASS, _ONE_BY_ONE = 256, 12
_UNSTABLE = "Two computations from the same definitions and history differ. `replay probe` looks for the reason."


class _Unstable(Exception):
    pass


def bridge_of(
    workspace: Workspace,
    partition: Partition,
    choice: Choice,
    versions: tuple[int, int] | None,
    rows: int,
    most: int | None = None,
) -> Bridge:
    """Between two versions, or else between the newest and a rerun."""
    asset, partition = choice.asset, workspace.store.as_recorded(partition)
    numbers: Sequence[int | None] = sorted(versions) if versions else [None]
    ends = [version_of(workspace.store, partition, asset, number) for number in numbers]
    known = {*(name for each in ends for name in each.columns), *workspace.graph.columns.get(asset, ())}
    for column in choice.where.keys() - known:
        raise UsageError(f"{asset} has no column {column!r}.", suggest(column, known))
    state = RunState(workspace, [partition])
    state.catch_up([partition])
    with open_evaluator(workspace, [partition.cutoff]) as evaluator, evaluator.partition(partition) as evaluation:
        planner = Planner(state, partition)
        new = ends[1] if versions else planner.compared(asset)
        bridge = Bridging(state, planner, evaluation, choice, rows, most).between(ends[0], new)
    return bridge.backwards() if versions and versions[0] > versions[1] else bridge


@dataclass
class Bridging:
    """`rows` is how many of each step's source rows to find. With `most`, that is only for so many of the largest."""

    state: RunState
    planner: Planner
    evaluation: Evaluation
    choice: Choice
    rows: int = 0
    most: int | None = None
    _own: set[Step] = field(default_factory=set, init=False)
    _steps: list[Step] = field(default_factory=list, init=False)
    _pending: list[Change] = field(default_factory=list, init=False)
    _at: Result = field(init=False)

    def between(self, old: AssetVersion, new: AssetVersion | Recipe) -> Bridge:
        """To a later version, or to a rerun. Raises BuildError if that cannot be computed."""
        asset, later = self.choice.asset, None
        if isinstance(new, SourceVersion | ModelVersion):
            later, recipe = new, self.planner.recorded(LineageNode(asset, new))
        else:
            recipe = new
        ends = checked(self.evaluation, asset, old), checked(self.evaluation, asset, later) if later else recipe
        first, last = (self.choice.of(self.evaluation.result(each)) for each in ends)
        since = self.state.store.ledger(self.planner.partition.key).time_of(node := LineageNode(asset, old))
        route = Route(self.state, self.planner, self.planner.recorded(node), recipe, since)
        self._at, self._steps, self._pending = first, [], []
        try:
            # Steps that lead somewhere else would say nothing about this version.
            if _digest(self._plainly(recipe)) == last.digest.value:
                self._walk(route, self._unexplained(old))
            self._reach(last, self._unexplained(later))
            if self._steps and self._is_unstable(recipe):
                raise _Unstable
        except _Unstable:
            self._at, self._steps, self._pending = first, [], []
            self._reach(last, Change("undetermined", note=_UNSTABLE))
        steps = sorted(self._steps, key=lambda each: each.cause == "undetermined")
        for step in (each for each in steps if self.choice.named_tenants and each not in self._own):
            # A file's name, or the reason for revoking it, may say which other tenant's it is.
            step.file, step.note = None, None if step.cause == "revocation" else step.note
        before, after = (self.choice.totals(each) for each in (first, last))
        return Bridge(
            old.version, later.version if later else None, before, after, first.digest.rows, last.digest.rows, steps
        )

    def _walk(self, route: Route, unexplained: Change) -> None:
        """Edits are computed plainly. The commits between them are computed together, and their end plainly too."""
        done = 0
        self._reach(self._plainly(route.recipe(0)), unexplained)
        for is_alone, group in groupby(route.changes, lambda each: each.cause == "edit" or each.reshapes):
            changes = list(group)
            if is_alone or (len(changes) == 1 and not self.rows and not self.choice.named_tenants):
                for number, change in enumerate(changes, done + 1):
                    self._reach(self._plainly(route.recipe(number)), change)
            else:
                with ExitStack() as held:
                    leg = Leg(self.evaluation, route, done, len(changes), held)
                    self._cross(leg, changes, self._plainly(route.recipe(done + len(changes))))
            done += len(changes)

    def _cross(self, leg: Leg, changes: list[Change], end: Result | BuildError) -> None:
        levels, found, points = list[Level](), dict[int, Step](), _ONE_BY_ONE
        with closing(leg.results([Point(step) for step in range(len(changes) + 1)])) as results:
            for step, chosen in enumerate(map(self._chosen, islice(results, len(changes) + 1))):
                levels.append(self.choice.level(leg.db, chosen))
                points = _IN_ONE_PASS if isinstance(chosen, SeriesResult) else _ONE_BY_ONE
                is_alone = not self._pending
                if not step and is_alone and levels[0].digest != _digest(self._at):
                    raise _Unstable
                if step and (made := self._reach(chosen, changes[step - 1])) and is_alone:
                    found[step] = made
            if levels[-1].digest != _digest(end):
                raise _Unstable
            at = self._at  # its tables are about to go
            self._at = end if isinstance(end, Result) else TableResult(at.columns, at.sandbox, at.times, at.rows)
        self._find_rows(leg, found, levels, points)

    def _find_rows(self, leg: Leg, steps: dict[int, Step], levels: list[Level], points: int) -> None:
        searches, shown = dict[int, RowSearch](), dict[int, Hashes]()
        wanted = largest([*steps.values()], self.most or len(steps))
        for number, step in steps.items():
            hashes, shown[number] = self._candidates(leg, number)
            if len(shown[number]):
                self._own.add(step)
            if self.rows and len(shown[number]) and step in wanted:
                searches[number] = RowSearch(hashes, levels[number - 1], levels[number], self.rows)
        self._search(leg, searches, points)
        for number, search in searches.items():
            found = np.array(search.found, np.uint64)
            steps[number].source_rows = _source_rows(leg, number, found[np.isin(found, shown[number])].tolist())
            is_whole = len(steps[number].source_rows) == len(found)
            steps[number].has_more_rows = search.has_more or (False if is_whole else None)

    def _candidates(self, leg: Leg, step: int) -> tuple[Hashes, Hashes]:
        """The identities that a step touched, in their order, and those of them that may be shown, which come first."""
        queries, scope = [], self.choice.named_tenants or self.state.config.settings.project.tenants
        for track, is_joined in leg.tracks.items():
            if step in track.steps:
                shown = in_scope(track.tenant, scope) if track.tenant and scope else "true"
                queries.append(f"""
                    SELECT _hash, {shown} AS _seen, row_number() OVER (ORDER BY {duck.names(track.identity)}) AS _nth
                    FROM ({track.candidates(is_joined=is_joined)}) WHERE _step = {step}
                """)
        if not queries:
            return np.empty(0, np.uint64), np.empty(0, np.uint64)
        query = f"SELECT _hash, _seen FROM ({' UNION ALL '.join(queries)}) GROUP BY ALL ORDER BY _seen DESC, min(_nth)"
        found = leg.db.sql(query).fetchnumpy()
        hashes = np.asarray(found["_hash"])
        return hashes, hashes[np.asarray(found["_seen"])]

    def _search(self, leg: Leg, searches: dict[int, RowSearch], points: int) -> None:
        """All steps take each round together."""
        while asked := {step: own for step, each in searches.items() if (own := each.ask(points // len(searches)))}:
            searches = {step: searches[step] for step in asked}
            results = leg.results([Point(step, hashes) for step, own in asked.items() for hashes in own])
            with closing(results):
                levels = (self.choice.level(leg.db, self._chosen(each)) for each in results)
                for step, own in asked.items():
                    searches[step].tell(islice(levels, len(own)))

    def _reach(self, chosen: Result | BuildError, change: Change) -> Step | None:
        """Where nothing can be computed, a change shares a step with those that follow it."""
        self._pending.append(change)
        if isinstance(chosen, BuildError):
            return None
        changes, self._pending, before, self._at = self._pending, [], self._at, chosen
        if before.digest.value == chosen.digest.value:
            return None
        own, effect = _together(changes), self.choice.effect(before, chosen)
        self._steps.append(Step(own.cause, own.asset, own.file, own.received_at, own.note, *effect))
        return self._steps[-1]

    def _chosen(self, result: Result | BuildError) -> Result | BuildError:
        return result if isinstance(result, BuildError) else self.choice.of(result)

    def _plainly(self, recipe: Recipe) -> Result | BuildError:
        try:
            return self.choice.of(self.evaluation.result(recipe))
        except BuildError as error:
            return error

    def _is_unstable(self, recipe: Recipe) -> bool:
        """SQL has one answer, and a model that reads no Python has too."""
        models = inputs_first(recipe, computed_inputs) if isinstance(recipe, Computed) else ()
        if all(isinstance(each.model, SqlModel) for each in models):
            return False
        try:
            return self.evaluation.afresh().digest(recipe).value != self.evaluation.digest(recipe).value
        except BuildError:
            return False

    def _unexplained(self, version: AssetVersion | None) -> Change:
        """For what lies between a version and a computation of it as recorded."""
        ledger = self.state.store.ledger(self.planner.partition.key)
        lineage = ledger.lineage(self.choice.asset, version) if version else ()
        builds = ((each.asset, each.version) for each in lineage if isinstance(each.version, ModelBuild))
        if lost := format_list(list(dict.fromkeys(n for n, each in builds if not self.state.recorded_model(n, each)))):
            hint = "" if self.state.workspace.recorded_code else " For Python, --recorded-code allows it."
            return Change("undetermined", lost, note=f"The earlier definition of {lost} cannot be run.{hint}")
        return Change("undetermined", note="No edit or delivery accounts for it. `replay verify --pinned` tells more.")


def _digest(chosen: Result | BuildError) -> str:
    return "" if isinstance(chosen, BuildError) else chosen.digest.value


def _together(changes: Sequence[Change]) -> Change:
    if len(changes) == 1:
        return changes[0]
    causes = {each.cause for each in changes}
    assets, files = ([*dict.fromkeys(filter(None, (getattr(e, name) for e in changes)))] for name in ("asset", "file"))
    notes = [each.note for each in changes if each.cause == "undetermined" and each.note]
    return replace(
        changes[-1],
        cause=causes.pop() if len(causes) == 1 else "undetermined",
        asset=", ".join(assets) or None,
        file=", ".join(files) or None,
        note=" ".join(["Between these changes it cannot be computed, so they are one step.", *notes]),
    )


def _source_rows(leg: Leg, step: int, hashes: list[int]) -> list[SourceRow]:
    found: dict[int, SourceRow] = {}
    for track in (each for each in leg.tracks if hashes and step in each.steps):
        found |= {own: SourceRow(*rows, track.identity) for own, rows in track.rows(step, hashes).items()}
    return [found[own] for own in hashes if own in found]
