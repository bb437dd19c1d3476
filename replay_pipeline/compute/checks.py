"""A model's own `key` and `checks`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.graph import KEY_CHECK, Graph
from replay_pipeline.compute.inputs import InputRef
from replay_pipeline.compute.recipes import Computed, Recipe
from replay_pipeline.compute.types import described
from replay_pipeline.errors import BuildError
from replay_pipeline.timeline.arrays import first_rows
from replay_pipeline.wording import count

SAMPLE_ROWS = 10


@dataclass(frozen=True)
class CheckResult:
    """A check passes where it has no `problem`. `sample` holds the first rows that it found."""

    name: str
    problem: str | None = None
    rows: int = 0
    sample: pa.Table | None = None


def run_checks(graph: Graph, evaluation: Evaluation, name: str, recipes: dict[InputRef, Recipe]) -> list[CheckResult]:
    """`recipes` holds the model itself and all that its checks read."""
    results = []
    sandbox = evaluation.sandbox
    if key := graph.settings(name).key:
        results.append(_key_check(evaluation, recipes[InputRef(name)], key))
    for check, query in graph.checks[name].items():
        try:
            found = evaluation.table(Computed(query, tuple((read, recipes[read]) for read in query.reads)))
        except BuildError as error:
            results.append(CheckResult(check, f"the check {check} could not run: {error}"))
        else:
            results.append(_result(sandbox.db, check, found, f"the check {check} found"))
    return results


def _key_check(evaluation: Evaluation, recipe: Recipe, key: list[str]) -> CheckResult:
    if (series := evaluation.series(recipe)) and not series.may_repeat(key, evaluation.partition.cutoff):
        return CheckResult(KEY_CHECK)
    sandbox, rows, names = evaluation.sandbox, evaluation.table(recipe), duck.names(key)
    if np.diff(np.sort(sandbox.hashes(rows, key))).all():
        return CheckResult(KEY_CHECK)
    with sandbox.contained(), duck.registered(sandbox.db, {"_rows": rows}):
        twice = f"FROM _rows QUALIFY count(*) OVER (PARTITION BY {names}) > 1"
        found = sandbox.db.sql(f"{twice} ORDER BY {names}, COLUMNS(*)").to_arrow_table()
    return _result(sandbox.db, KEY_CHECK, found, f"the key ({', '.join(key)}) is not unique in")


def _result(db: duck.Connection, name: str, found: pa.Table, phrase: str) -> CheckResult:
    if not len(found):
        return CheckResult(name)
    example = described(db, found)
    problem = f"{phrase} {count(len(found), 'row')}, such as {example[:300]}"
    return CheckResult(name, problem, len(found), first_rows(found, SAMPLE_ROWS))
