"""Draft a test from a published partition."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from replay_pipeline.analysis.unit_tests.files import TESTS, UnitTest, parsed
from replay_pipeline.analysis.unit_tests.rows import as_csv
from replay_pipeline.analysis.unit_tests.running import computed, run, scratchpad
from replay_pipeline.compute.results import Result
from replay_pipeline.errors import ProjectError, UsageError, suggest
from replay_pipeline.models.graph import Graph
from replay_pipeline.models.joins import JoinModel
from replay_pipeline.models.model import Model, SqlModel
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import BASE
from replay_pipeline.runs.audit.versions import checked, version_of
from replay_pipeline.runs.planning.evaluators import open_evaluator
from replay_pipeline.runs.planning.planner import Planner
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.plan import Plan
from replay_pipeline.sql.sandbox import Rows
from replay_pipeline.timeline.arrays import first_rows
from replay_pipeline.wording import format_list

_MOST_ROWS = 100


def draft(workspace: Workspace, name: str, partition: Partition, warn: Callable[[str], None]) -> Path:
    """It expects the published rows. Where an input had to be cut, it expects what the model gives for the rest."""
    graph, store = workspace.graph, workspace.store
    if not (model := graph.models.get(name)):
        raise UsageError(f"There is no model {name!r}.", suggest(name, graph.models))
    version, partition = version_of(store, partition, name), store.as_recorded(partition)
    shown = f"{TESTS}/{name}_{re.sub('[:+]', '', partition.key).replace('.', '_')}.toml"
    if (file := graph.config.root / shown).exists():
        raise UsageError(f"{shown} exists already.", "Rename or remove it.")
    planner, given, cut = Planner(RunState(workspace, [partition]), partition), {}, []
    with (
        scratchpad(graph) as (db, folder),
        open_evaluator(workspace, [partition.cutoff]) as evaluator,
        evaluator.partition(partition) as evaluation,
    ):
        inputs = [(read, planner.first_build(read)) for read in model.reads]
        plan = evaluation.plan_of(model, inputs) if isinstance(model, SqlModel) else None
        for read, recipe in inputs:
            if not read.lookback:
                checked(evaluation, read.asset, version_of(store, partition, read.asset))
            rows = _used(graph, model, plan, read, evaluation.result(recipe))
            if len(rows.table) > _MOST_ROWS:
                cut.append(str(read))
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


def _used(graph: Graph, model: Model, plan: Plan | None, read: InputRef, result: Result) -> Rows:
    """The rows and columns that the model can use."""
    wanted, window = (plan.uses, plan.windows.get(read)) if plan else (None, None)
    table, kinds = result.table(wanted, window), result.columns | read.labels
    names = [each for each in table.column_names if not wanted or wanted(each)] or table.column_names[:1]
    source = graph.config.sources.get(read.asset)
    if source and (source.available_column in names or isinstance(model, JoinModel)):  # the snapshot rule needs its key
        table = result.table(None, window)
        names = [each for each in table.column_names if each in (*names, *source.identity, source.revision)]
    return Rows(table.select(names), {each: kinds[each] for each in names})


def _toml(test: UnitTest, cut: list[str]) -> str:
    note = f"# Only the first {_MOST_ROWS} rows of {format_list(cut)} are given"
    lines = [f"{note}, and expect is the model's result for those."] if cut else []
    lines += ["[[test]]", f'name = "{test.name}"', f'model = "{test.model}"']
    lines += [f'calendar = "{test.partition.calendar}"'] if test.partition.calendar != BASE else []
    lines += [f'partition = "{test.partition.label}"']
    lines += [f"given.{read} = {_block(rows)}" for read, rows in test.given.items()]
    return "\n".join([*lines, f"expect = {_block(test.expect)}", ""])


def _block(text: str) -> str:
    escaped = re.sub(r'[\\\x00-\x08\x0b-\x1f\x7f]|"(?="")', lambda found: f"\\u{ord(found[0]):04x}", text)
    return f'"""\n{escaped}"""'
