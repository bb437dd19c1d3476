"""Draft a test from a published partition."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from replay_pipeline.analysis.unit_tests.files import TESTS, UnitTest, parsed
from replay_pipeline.analysis.unit_tests.rows import as_csv
from replay_pipeline.analysis.unit_tests.running import computed, run, workspace
from replay_pipeline.compute.evaluation import Evaluation, open_evaluator
from replay_pipeline.compute.graph import Graph
from replay_pipeline.compute.inputs import InputRef
from replay_pipeline.compute.joins import JoinModel
from replay_pipeline.compute.models import Model, SqlModel
from replay_pipeline.compute.recipes import Recipe
from replay_pipeline.compute.sandbox import Rows
from replay_pipeline.errors import ProjectError, UsageError, suggest
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.audit import checked, version_of
from replay_pipeline.runs.planning import Planner
from replay_pipeline.runs.state import RunState
from replay_pipeline.store import Store
from replay_pipeline.timeline.arrays import first_rows
from replay_pipeline.wording import format_list

_MOST_ROWS = 100


def draft(graph: Graph, store: Store, name: str, partition: Partition, warn: Callable[[str], None]) -> Path:
    """It expects the published rows. Where an input had to be cut, it expects what the model gives for the rest."""
    if not (model := graph.models.get(name)):
        raise UsageError(f"There is no model {name!r}.", suggest(name, graph.models))
    version, partition = version_of(store, partition, name), store.as_recorded(partition)
    shown = f"{TESTS}/{name}_{re.sub('[:+]', '', partition.key)}.toml"
    if (file := graph.config.root / shown).exists():
        raise UsageError(f"{shown} exists already.", "Rename or remove it.")
    planner, given, cut = Planner(RunState(graph, store, [partition]), partition), {}, []
    with (
        workspace(graph) as (db, folder),
        open_evaluator(store, graph.config.calendar.zone.key, [partition.cutoff]) as evaluator,
        evaluator.partition(partition) as evaluation,
    ):
        for read in model.reads:
            if not read.lookback:
                checked(evaluation, read.asset, version_of(store, partition, read.asset))
            rows = _used(graph, evaluation, model, read, planner.first_build(read))
            cut += [str(read)] * (len(rows.table) > _MOST_ROWS)
            if len(rows.table):
                rows = replace(rows, table=first_rows(rows.table, _MOST_ROWS))
                given[read] = as_csv(db, rows, folder, with_types=read.asset not in graph.columns)
        test = UnitTest(shown, f"{name} on {partition.key}", name, partition, given, "")
        expected = computed(graph, test) if cut else evaluation.rows(checked(evaluation, name, version))
        text = _toml(replace(test, expect=as_csv(db, expected, folder)), cut)
    file.parent.mkdir(exist_ok=True)
    file.write_text(text, encoding="utf-8")
    try:
        problem = run(graph, next(parsed(graph, shown, text))).problem
    except ProjectError as error:
        problem = error.problem
    if problem:
        warn(f"The draft does not pass as it stands. {problem}")
    return file


def _used(graph: Graph, evaluation: Evaluation, model: Model, read: InputRef, recipe: Recipe) -> Rows:
    """The rows and columns that the model can use."""
    wanted, window, db = None, None, evaluation.sandbox.db
    if isinstance(model, SqlModel):
        wanted = model.wanted(db)
        window = None if read.lookback else model.plan.window(db, read, evaluation.columns(recipe))
    table, kinds = evaluation.table(recipe, wanted, window), evaluation.columns(recipe) | {"_partition": "VARCHAR"}
    names = [each for each in table.column_names if not wanted or wanted(each)] or table.column_names[:1]
    source = graph.config.sources.get(read.asset)
    if source and (source.available_column in names or isinstance(model, JoinModel)):  # the snapshot rule needs its key
        table = evaluation.table(recipe, None, window)
        names = [each for each in table.column_names if each in (*names, *source.identity, source.revision)]
    return Rows(table.select(names), {each: kinds[each] for each in names})


def _toml(test: UnitTest, cut: list[str]) -> str:
    lines = [
        f"# Only the first {_MOST_ROWS} rows of {format_list(cut)} are given, and expect is the model's result "
        "for those."
    ] * bool(cut)
    lines += ["[[test]]", f'name = "{test.name}"', f'model = "{test.model}"', f'partition = "{test.partition.key}"']
    lines += [f"given.{read} = {_block(rows)}" for read, rows in test.given.items()]
    return "\n".join([*lines, f"expect = {_block(test.expect)}", ""])


def _block(text: str) -> str:
    escaped = re.sub(r'[\\\x00-\x08\x0b-\x1f\x7f]|"(?="")', lambda found: f"\\u{ord(found[0]):04x}", text)
    return f'"""\n{escaped}"""'
