"""Before Python first publishes under a definition, try it under other clocks and hash seeds.

A rerun on the same day shares the clock with the original, so it would match, and the fault would be published.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import NamedTuple

from replay_pipeline.compute.evaluation import Evaluation, Inputs
from replay_pipeline.compute.recipes import Computed
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.models.conditions import REMEDIES, Conditions, Factor
from replay_pipeline.models.python.hosting import first_worker
from replay_pipeline.models.python.model import PythonModel
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import calendar_of
from replay_pipeline.runs.planning.planner import Planner
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.store.ledger import ModelVersion
from replay_pipeline.wording import format_list

_LONG = timedelta(days=3653)
_EARLIEST = datetime(1971, 1, 1, tzinfo=UTC)
_LEDGERS_SEARCHED = 64
_WORDS: dict[Factor, str] = {"chance": "chance", "clock": "the clock", "hash_seed": "Python's hash seed"}


class _Sample(NamedTuple):
    """`filled` has those of its inputs, and its output, that have rows. Where there are none, nothing can differ."""

    evaluation: Evaluation
    recipe: Computed
    filled: frozenset[InputRef]

    @property
    def is_telling(self) -> bool:
        return len(self.filled) > len(self.recipe.inputs)


@dataclass
class _Progress:
    """Of one model. `tried` has what was filled in each partition that was tried."""

    is_on_record: bool
    lock: threading.Lock = field(default_factory=threading.Lock)
    tried: dict[Partition, frozenset[InputRef]] = field(default_factory=dict)
    is_proven: bool = False
    warning: str | None = None
    error: BuildError | None = None


class FirstProbe:
    """For one run. The threads that are about to publish a model wait for its verdict."""

    def __init__(self, state: RunState, options: RunOptions) -> None:
        self._state = state
        self._options = options
        closed = [each for each in state.partitions if state.config.calendar.is_closed(each, options.now)]
        self._closed = closed or state.partitions
        self._progress: dict[PythonModel, _Progress] = {}
        self._lock = threading.Lock()

    def require_steady(self, evaluation: Evaluation, recipe: Computed, seconds: float) -> tuple[bool, str | None]:
        """Whether the definition counts as probed, and a warning. `seconds` is how long the partition took.

        It counts only once the run's newest partition has passed too, or a retry would publish what was refused.
        """
        model, is_wanted = recipe.model, self._options.checks and self._state.graph.settings(recipe.asset).probe
        if not (isinstance(model, PythonModel) and is_wanted):
            return False, None
        with self._lock:
            if model not in self._progress:
                self._progress[model] = _Progress(self._is_on_record(model, evaluation.partition.key))
        if (progress := self._progress[model]).is_on_record:
            return True, None
        with progress.lock, ExitStack() as held:
            own, earlier_warning = _sample(evaluation, recipe), progress.warning
            if not progress.error and self._is_due(own, progress):
                trials = _Trials(model, self._options, self._state, seconds)
                samples = [own] if progress.tried else self._first_samples(own, held)
                progress.error, warning = trials.judge(samples)
                progress.tried |= {each.evaluation.partition: each.filled for each in samples}
                progress.is_proven |= any(each.is_telling for each in trials.passed)
                progress.warning = earlier_warning or warning
            if progress.error:
                raise BuildError(progress.error.problem, progress.error.remedy)
            is_probed = progress.is_proven and self._closed[-1] in progress.tried
            return is_probed, None if earlier_warning else progress.warning

    def _is_due(self, own: _Sample, progress: _Progress) -> bool:
        """The newest partition may have had to wait for its turn, if it reads earlier ones."""
        if (partition := own.evaluation.partition) in progress.tried:
            return False
        return partition == self._closed[-1] or not any(own.filled <= each for each in progress.tried.values())

    def _is_on_record(self, model: PythonModel, key: str) -> bool:
        """Each later version of a probed definition says so too, so a neighbour or the newest one tells."""
        state, newest = self._state, self._state.store.partitions(calendar_of(key))[-_LEDGERS_SEARCHED:]
        keys = [key, state.preceding.key] if state.preceding else [key]
        with suppress(DamageError):
            found = [state.latest(each).get(model.name) for each in keys]
            found += islice(filter(None, (state.latest(each).get(model.name) for each in reversed(newest))), 1)
            return any(isinstance(each, ModelVersion) and each.probed and model.made(each) for each in found)
        return False

    def _first_samples(self, own: _Sample, held: ExitStack) -> list[_Sample]:
        """The two most telling of this partition, the run's newest and its middle one."""
        found = {own.evaluation.partition: own}
        for partition in self._closed[-1], self._closed[len(self._closed) // 2]:
            if partition not in found and sum(each.is_telling for each in found.values()) < 2:
                evaluation = held.enter_context(own.evaluation.evaluator.partition(partition))
                with suppress(BuildError, DamageError):
                    recipe = Planner(self._state, partition).today(InputRef(own.recipe.asset))
                    if isinstance(recipe, Computed) and evaluation.digest(recipe):
                        found[partition] = _sample(evaluation, recipe)
        ranked = sorted(found.values(), key=lambda each: (len(each.filled), each.evaluation.partition.cutoff))
        return ranked[::-1][:2]


def _sample(evaluation: Evaluation, recipe: Computed) -> _Sample:
    tables = [*recipe.inputs, (InputRef(recipe.asset), recipe)]
    return _Sample(evaluation, recipe, frozenset(read for read, each in tables if len(evaluation.result(each).head(1))))


class _Trials:
    """The early clock is at night on a Sunday, and the late one in the afternoon of a Wednesday."""

    def __init__(self, model: PythonModel, options: RunOptions, state: RunState, seconds: float) -> None:
        self.passed: list[_Sample] = []
        self._model = model
        self._now = options.now
        self._at_once = options.workers or os.cpu_count() or 1
        self._patience = timedelta(seconds=round(30 + 20 * seconds))  # it may wait for a time that has now passed
        early = max(state.partitions[0].cutoff - _LONG, _EARLIEST)
        late = max(state.partitions[-1].cutoff, options.now) + _LONG + timedelta(days=140)
        self._early = Conditions(_on(early, 6).replace(hour=3, minute=7, second=11), hash_seed=1)
        self._late = Conditions(_on(late, 2).replace(hour=15, minute=43, second=29), hash_seed=2)
        self._workers = [first_worker(each) for each in (self._early, self._late)]  # they load meanwhile

    def judge(self, samples: Sequence[_Sample]) -> tuple[BuildError | None, str | None]:
        """Why it may not be published, or else a warning. A daily run's clock is tried too: just after the cutoff."""
        daily = Conditions(samples[0].evaluation.partition.cutoff + timedelta(minutes=10), hash_seed=1)
        trials = [*((each, clock) for each in samples for clock in (self._early, self._late)), (samples[0], daily)]
        warning = None
        for (sample, conditions), found in zip(trials, self._digests(trials), strict=True):
            assert conditions.clock
            if isinstance(found, BuildError):
                problem = (
                    f"it could not be probed with the clock in {conditions.clock.year}: {found.problem.rstrip('.')}"
                )
                warning = warning or f"{problem}. If it reads the clock, a rerun may differ."
            elif found != sample.evaluation.digest(sample.recipe).value:
                return self._refusal(sample, conditions.clock), None
            else:
                self.passed.append(sample)
        return None, warning

    def _refusal(self, sample: _Sample, other: datetime) -> BuildError:
        """With the clock stopped, each further trial differs from the first in one thing."""
        first = Conditions(self._now, is_stopped=True, hash_seed=1)
        varied: dict[Factor, Conditions] = {
            "chance": replace(first),
            "clock": replace(first, clock=other),
            "hash_seed": replace(first, hash_seed=2),
        }
        expected, *found = self._digests([(sample, each) for each in (first, *varied.values())])
        if any(isinstance(each, BuildError) for each in (expected, *found)):
            factors, causes = [*varied], "the clock, the hash seed or chance"
        else:
            factors = [factor for factor, digest in zip(varied, found, strict=True) if digest != expected]
            factors = ["chance"] if "chance" in factors else factors or ["hash_seed"]  # then it is this run's own
            causes = format_list([_WORDS[each] for each in factors])
        model, key = self._model, sample.evaluation.partition.key
        return BuildError(
            f"{model.file}: the rows of {model.name} for {key} depend on {causes}, so a rerun would differ.",
            f"It was not published. {' '.join(map(REMEDIES.__getitem__, factors))} To publish it all the same, set "
            f"probe = false under [models.{model.name}].",
        )

    def _digests(self, trials: Sequence[tuple[_Sample, Conditions]]) -> Iterator[str | BuildError]:
        for start in range(0, len(trials), self._at_once):
            inputs = [
                Inputs(sample.evaluation, sample.recipe, conditions, self._patience)
                for sample, conditions in trials[start : start + self._at_once]
            ]
            for rows in self._model.run_together(inputs):
                yield rows if isinstance(rows, BuildError) else inputs[0].sandbox.digest(rows).value


def _on(moment: datetime, weekday: int) -> datetime:
    return moment + timedelta(days=(weekday - moment.weekday()) % 7)
