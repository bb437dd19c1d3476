"""A model's own `key` and `checks`."""

import hashlib
import json
from collections.abc import Callable, Container
from dataclasses import dataclass, replace

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import Computed, Recipe
from replay_pipeline.compute.results import Result, SeriesResult
from replay_pipeline.errors import BuildError
from replay_pipeline.models.graph import KEY_CHECK, Graph
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.types import described
from replay_pipeline.timeline.arrays import first_rows
from replay_pipeline.wording import count

SAMPLE_ROWS = 10


@dataclass(frozen=True)
class CheckResult:
    """A check passes where it has no `problem`. `sample` holds the first rows that it found.

    With `is_warning`, a problem does not stop publication.
    """

    name: str
    problem: str | None = None
    rows: int = 0
    sample: pa.Table | None = None
    is_warning: bool = False

    @property
    def blocks(self) -> bool:
        return bool(self.problem) and not self.is_warning


def fingerprints(graph: Graph, name: str) -> dict[str, str]:
    """For each of a model's checks, a short hash that changes with what it tests, or when a warning becomes a check."""
    tested: dict[str, object] = {KEY_CHECK: key} if (key := graph.settings(name).key) else {}
    tested |= {check: [query.definition, graph.is_warning(name, check)] for check, query in graph.checks[name].items()}
    return {check: hashlib.sha256(json.dumps(each).encode()).hexdigest()[:12] for check, each in tested.items()}


def run_checks(
    graph: Graph,
    evaluation: Evaluation,
    recipe: Recipe,
    recipe_for: Callable[[InputRef], Recipe],
    skipped: Container[str],
) -> list[CheckResult]:
    """`recipe_for` gives what the checks read beside the model itself."""
    name, results = recipe.asset, []
    if (key := graph.settings(name).key) and KEY_CHECK not in skipped:
        results.append(_key_check(evaluation.result(recipe), key))
    for check, query in graph.checks[name].items():
        if check in skipped:
            continue
        warns, inputs = graph.is_warning(name, check), None
        if (column := graph.unique_column(name, check)) and _is_unique(evaluation.result(recipe), [column]):
            results.append(CheckResult(check, is_warning=warns))
            continue
        label = f"the {'warning' if warns else 'check'} {check}"
        try:
            inputs = tuple((read, recipe if read == InputRef(name) else recipe_for(read)) for read in query.reads)
            found = evaluation.result(Computed(query, inputs))
            is_clear = isinstance(found, SeriesResult) and not found.digest.rows
            result = (
                CheckResult(check) if is_clear else _result(found.sandbox.db, check, found.rows.table, f"{label} found")
            )
        except BuildError as error:
            if inputs is None and not warns:
                raise
            result = CheckResult(check, f"{label} could not run: {error}")
        results.append(replace(result, is_warning=warns))
    return results


def _is_unique(result: Result, key: list[str]) -> bool:
    """False only means that the rows must be searched."""
    return set(key) <= result.columns.keys() and not result.may_repeat(key)


def _key_check(result: Result, key: list[str]) -> CheckResult:
    if _is_unique(result, key):
        return CheckResult(KEY_CHECK)
    sandbox, rows, names = result.sandbox, result.table(), duck.names(key)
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
