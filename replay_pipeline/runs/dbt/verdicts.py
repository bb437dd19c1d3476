"""When to compare with dbt, and what the store keeps of it: a file for each comparison, which quotes no row."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from replay_pipeline.compute.checks import run_checks
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.dbt.comparison import Comparison, Verdict
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.planning.evaluators import open_evaluator
from replay_pipeline.runs.planning.planner import EarlyPlanner
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.store.ledger import Status
from replay_pipeline.wording import count, format_list

_MOST_TRIED, _MOST_RUNS = 8, 3
_STATUSES: dict[str, Status] = {
    "equal": "match",
    "tied": "match",
    "differs": "failed",
    "failed": "failed",
    "open": "skipped",
}


class _Record(BaseModel):
    partition: str
    equal: list[str]
    open: list[str]
    differing: dict[str, str]


@dataclass(frozen=True)
class Verdicts:
    """`tell` is for what the user waits for, and `warn` for what must not go unnoticed."""

    workspace: Workspace
    tell: Callable[[str], None]
    warn: Callable[[str], None]
    progress: Callable[[int, int], None] | None

    def before_publishing(self, partitions: Sequence[Partition], assets: Sequence[str]) -> dict[str, str]:
        """Why each model must not be published. dbt runs only if there is something to learn.

        It runs on the last of the partitions, and on a few others if they give rows to models that had none.
        """
        records = self._records()
        found, equal = _differing(records), {name for record in records for name in record.equal}
        wanted = [name for name in self._models(assets) if name not in equal and name not in found]
        is_new = not {name for record in records for name in record.open}.issuperset(wanted)
        runs, reasons = 0, dict[str, str]()
        for partition in partitions[:: -math.ceil(len(partitions) / _MOST_TRIED)]:
            if not wanted or runs == _MOST_RUNS:
                break
            with self._comparison(partition) as comparison:
                if not (own := wanted if is_new else [name for name in wanted if _has_rows(comparison, name)]):
                    continue
                verdicts, is_new, runs = self._compared(comparison, own, record=True), False, runs + 1
            wanted = [name for name in wanted if name not in verdicts or verdicts[name].status == "open"]
            for name, verdict in verdicts.items():
                reasons[name] = f"For {partition.key}, {verdict.summary}"
                if verdict.status == "tied" and name in own:
                    self.warn(f"{name} is not quite what dbt gave. {verdict.summary}")
                elif verdict.status in ("differs", "failed"):
                    found[name] = _differs(name, partition.key, verdict)
        for reason in dict.fromkeys(reasons[name] for name in wanted if name in reasons):
            names = [name for name in wanted if reasons.get(name) == reason]
            self.warn(f"Not yet compared with dbt: {format_list(names)}. {reason}")
        return found

    def after_publishing(self, outcomes: Sequence[Outcome]) -> None:
        """Name what has rows only where no comparison looked."""
        equal = {name for each in self._records() for name in each.equal}
        uncompared = self.workspace.graph.dbt.warehouse.built.keys() - equal
        published = (each for each in outcomes if each.status in ("published", "restated") and each.rows)
        for name, key in {each.asset: each.partition for each in published if each.asset in uncompared}.items():
            self.warn(f"{name} was published without being compared with dbt. {_command(name, key)} compares it.")

    def on_request(self, partitions: Sequence[Partition], assets: Sequence[str], *, record: bool) -> Iterator[Outcome]:
        for partition in partitions if (wanted := self._models(assets)) else ():
            with self._comparison(partition) as comparison:
                verdicts = self._compared(comparison, wanted, record=record)
            for name in wanted:
                verdict = verdicts[name]
                outcome = Outcome(name, partition.key, partition.cutoff, _STATUSES[verdict.status], rows=verdict.rows)
                if verdict.status == "open":
                    outcome.explanation = [
                        *filter(None, [f"It is not yet compared: {verdict.summary}", verdict.detail])
                    ]
                elif verdict.status in ("equal", "tied"):
                    outcome.explanation = [verdict.summary] * bool(verdict.summary)
                else:
                    outcome.error = _differs(name, partition.key, verdict)
                yield outcome

    def _models(self, assets: Sequence[str]) -> list[str]:
        graph = self.workspace.graph
        return [
            name
            for name in graph.with_ancestors(assets)
            if name in graph.dbt.warehouse.built and name not in graph.faults
        ]

    @contextmanager
    def _comparison(self, partition: Partition) -> Iterator[Comparison]:
        workspace, partition = self.workspace, self.workspace.store.as_recorded(partition)
        with open_evaluator(workspace, [partition.cutoff]) as evaluator, evaluator.partition(partition) as evaluation:
            yield Comparison(workspace.graph, evaluation, EarlyPlanner(RunState(workspace, [partition]), partition))

    def _compared(self, comparison: Comparison, wanted: Sequence[str], *, record: bool) -> dict[str, Verdict]:
        key, store = comparison.evaluation.partition.key, self.workspace.store
        self.tell(f"Comparing {count(len(wanted), 'model')} with `dbt build` on the rows of {key}.")
        verdicts = comparison.verdicts(wanted, self.progress)
        if record:
            found = _Record(
                partition=key,
                equal=[name for name, each in verdicts.items() if each.status in ("equal", "tied")],
                open=[name for name, each in verdicts.items() if each.status == "open"],
                differing={name: each.summary for name, each in verdicts.items() if each.status == "differs"},
            )
            store.ensure()
            number = len(store.files.list(self._folder)) + 1
            while not store.files.create(f"{self._folder}/{number:06}.json", found.model_dump_json().encode()):
                number += 1
        return verdicts

    @property
    def _folder(self) -> str:
        return f"comparisons/{self.workspace.graph.dbt.key}"

    def _records(self) -> list[_Record]:
        """A damaged one only means comparing again."""
        files, found = self.workspace.store.files, []
        for name in sorted(files.list(self._folder)):
            with suppress(ValidationError):
                found.append(_Record.model_validate_json(files.read(f"{self._folder}/{name}") or b""))
        return found


def _has_rows(comparison: Comparison, name: str) -> bool:
    """That could be published. A broken contract would only fail in dbt again."""
    graph, evaluation, planner = comparison.graph, comparison.evaluation, comparison.planner
    with suppress(BuildError, DamageError):
        if evaluation.digest(recipe := planner.today(InputRef(name))).rows:
            others = [check for check in graph.check_names(name) if not graph.is_contract(name, check)]
            return not any(each.blocks for each in run_checks(graph, evaluation, recipe, planner.today, others))
    return False


def _differing(records: Sequence[_Record]) -> dict[str, str]:
    """A difference stands until the same partition has been compared again."""
    found: dict[tuple[str, str], str] = {}
    for record in records:
        found = {
            (name, key): each
            for (name, key), each in found.items()
            if key != record.partition or name not in record.equal
        }
        found |= {(name, record.partition): summary for name, summary in record.differing.items()}
    return {name: _differs(name, key, Verdict("differs", summary)) for (name, key), summary in found.items()}


def _command(name: str, key: str) -> str:
    return f"`replay verify --dbt --from {key} --to {key} --select {name}`"


def _differs(name: str, key: str, verdict: Verdict) -> str:
    if verdict.status == "failed":
        return f"It cannot be compared with `dbt build` on the rows of {key}: {verdict.detail}"
    detail = verdict.detail or f"{_command(name, key)} shows the rows."
    remedy = f"Look for a hook, a materialization or a setting that changes it, or write a stand-in: models/{name}.sql."
    return f"It differs from `dbt build` on the rows of {key}. {verdict.summary}\n{detail}\n{remedy}"
