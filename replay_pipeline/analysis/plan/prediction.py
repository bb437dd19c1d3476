"""A restatement on the published pins that computes only what an edit can reach, and builds the new models too.

A model is reached if its definition, or anything that it reads, is not what its version records. Python that reads
data files always is, since a new file may be among them. A model that stays as it is gets only its new checks.
"""

from collections.abc import Sequence
from typing import NamedTuple

from replay_pipeline.compute.recipes import Computed, Earlier, Recipe
from replay_pipeline.errors import BuildError, ProjectError
from replay_pipeline.models.python.data_files import names_data_files
from replay_pipeline.models.python.model import PythonModel
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import calendar_of, qualified
from replay_pipeline.runs.execution.builder import PartitionBuilder
from replay_pipeline.runs.execution.decisions import Decision, Publish
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.restate import Restatement, carrying_forward
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.store.ledger import ModelVersion
from replay_pipeline.store.storage import GivenUp
from replay_pipeline.traversal import inputs_first


class Predicted(NamedTuple):
    """An outcome that is a `match` with no digest was not computed. Those in `new` were never on their calendar."""

    all: list[Outcome]
    new: set[str]


def predict(workspace: Workspace, partitions: Sequence[Partition], assets: list[str], options: RunOptions) -> Predicted:
    graph, scratch = workspace.graph, workspace.store
    keys, asked = scratch.partitions(), {each.key for each in partitions}
    new = {name: set(members) for name, members in graph.calendars.members.items()}
    for key in [*(each.key for each in partitions), *reversed(keys)]:
        if own := new[calendar_of(key)]:
            own.difference_update(scratch.ledger(key).latest())
    read_later: dict[str, set[str]] = {name: set() for name in new}
    for calendar, members in graph.calendars.members.items():
        for read in (read for name in members for read in graph.earlier(name)):
            read_later[read.calendar or calendar] |= {read.asset} & new[read.calendar or calendar]
    last = max((each.cutoff for each in partitions), default=None)
    earlier = [each for each in graph.config.among(keys) if last and read_later[each.calendar] and each.cutoff <= last]
    pythons = (each for each in graph.models.values() if isinstance(each, PythonModel))
    file_readers = {each.name for each in pythons if names_data_files(each.source)}

    def decide(builder: PartitionBuilder, seeds: set[str]) -> Decision:
        calendar = builder.partition.calendar
        wanted = new[calendar] & set(assets) if builder.partition.key in asked else set()
        seeds = seeds | wanted | read_later[calendar] if builder.planner.latest else set()
        return Decision(Prediction(builder, file_readers).actions(seeds), "restate")

    with workspace.sharing(partitions) as sharing:
        outcomes = carrying_forward(sharing, partitions, assets, options, decide, earlier)
    told = [each for each in outcomes if each.partition in asked or each.asset not in new[calendar_of(each.partition)]]
    return Predicted(told, {qualified(calendar, name) for calendar, own in new.items() for name in own})


class Prediction(Restatement):
    def __init__(self, builder: PartitionBuilder, file_readers: set[str]) -> None:
        super().__init__(builder, keep_inputs=True)
        self._file_readers = file_readers
        self._graph = builder.graph
        self._ledger = builder.ledger
        self._reached: dict[str, Computed | None] = {}

    def actions(self, seeds: set[str]) -> list[Publish]:
        """A model that fails holds up only its readers."""
        outcomes, published = self._builder.outcomes, list[Publish]()
        differing = self._differing(seeds)
        needed = set(differing)
        for asset in reversed(self._order()):
            needed.update(self._inputs(asset) if asset in needed else ())
        accepted = {name for name in needed if name in outcomes and outcomes[name].status == "acknowledged"}
        for asset in (each for each in self._order() if each in accepted or each in differing):
            published += self._publish(asset)
            if asset in accepted and outcomes[asset].built:  # only so that its readers can be published
                outcomes[asset].status = "acknowledged"
        for asset in (each for each in self._order() if each in outcomes and each not in self._planner.drafted):
            if self._builder.options.checks and outcomes[asset].passed and asset not in self._graph.faults:
                self._check(outcomes[asset])
        return published

    def _check(self, compared: Outcome) -> None:
        asset, version = compared.asset, self._planner.latest[compared.asset]
        if isinstance(version, ModelVersion) and not isinstance(version.storage, GivenUp):
            with self._builder.attempting(asset) as outcome:
                if self._planner.model_in_force(asset) is self._graph.models.get(asset):
                    self._builder.check_anew(outcome, self._today)
                outcome.status, outcome.digest = compared.status, compared.digest

    def _differs(self, asset: str) -> bool:
        if not (version := self._planner.latest.get(asset)):
            return True
        with self._builder.attempting(asset) as outcome:
            if recipe := self._measured(asset):
                self._builder.measure(outcome, recipe)
            if outcome.digest in (None, version.digest):
                outcome.status = "match"
            else:
                outcome.status = "acknowledged" if self._is_acknowledged(outcome) else "mismatch"
        return outcome.status == "mismatch"

    def _measured(self, asset: str) -> Recipe | None:
        return self._recipe(asset)

    def _is_acknowledged(self, outcome: Outcome) -> bool:
        """What was acknowledged is a rerun, which may have read later history than the pin."""
        if (accepted := self._ledger.acknowledged(outcome.asset)) in (None, outcome.digest):
            return accepted is not None
        return self._builder.evaluation.digest(self._planner.compared(outcome.asset)).value == accepted

    def _renew(self, assets: list[str]) -> bool:
        if is_changed := super()._renew(assets):
            self._reached.clear()
        return is_changed

    def _today(self, read: InputRef) -> Recipe:
        return self._as_input(read, super()._today(read))

    def _as_input(self, read: InputRef, today: Recipe) -> Recipe:
        if not isinstance(today, Computed):
            return today
        return self._recipe(read.asset) or self._planner.first_build(read)

    def _model_inputs(self, asset: str) -> list[str]:
        today = super()._today(InputRef(asset))
        return (
            [each.asset for _, each in today.inputs if isinstance(each, Computed)]
            if isinstance(today, Computed)
            else []
        )

    def _recipe(self, asset: str) -> Computed | None:
        """None where the published rows stand, and need not be computed."""
        for name in inputs_first(asset, self._model_inputs, self._reached):
            today, recipe = super()._today(InputRef(name)), None
            if isinstance(today, Computed) and not self._is_as_recorded(today):
                self._require_sound(today)
                inputs = tuple((read, self._as_input(read, each)) for read, each in today.inputs)
                recipe = Computed(today.model, inputs, today.rules)
            self._reached[name] = recipe
        return self._reached[asset]

    def _require_sound(self, today: Computed) -> None:
        try:
            if today.model is self._graph.models.get(today.asset) and today.asset in self._graph.faults:
                raise self._graph.faults[today.asset].with_traceback(None)
            today.model.prepare(self._graph.settings(today.asset).timeout)
        except ProjectError as error:
            raise BuildError(error.problem, error.remedy, today.asset) from None

    def _is_as_recorded(self, today: Computed) -> bool:
        version = self._planner.latest.get(today.asset)
        if not (isinstance(version, ModelVersion) and today.model.made(version)):
            return False
        same_inputs = all(self._reads_the_same(version, read, each) for read, each in today.inputs)
        return same_inputs and not version.opened and today.asset not in self._file_readers

    def _reads_the_same(self, version: ModelVersion, read: InputRef, today: Recipe) -> bool:
        """The order of columns counts, since a model may go by position."""
        if isinstance(today, Earlier):
            record = version.earlier.get(str(read))
            return record == today.record and tuple(record.columns.items()) == today.columns
        then, now = version.inputs.get(read.asset), self._planner.latest.get(read.asset)
        if not (then and now):
            return False
        digest, columns = now.digest, now.columns if isinstance(today, Computed) else dict(today.columns)
        if recipe := self._reached.get(read.asset):
            digest, columns = self._builder.evaluation.digest(recipe).value, self._builder.evaluation.columns(recipe)
            if not self._planner.digest_tells_all(read.asset, columns):
                return False
        as_read = then.pin or self._ledger.input(read.asset, then)
        return (digest, *columns.items()) == (then.digest, *as_read.columns.items())
