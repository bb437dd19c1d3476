"""The commands for trying an edit before it is published: `test` and `plan`. Neither writes to the store."""

import os
from dataclasses import replace
from pathlib import Path

from replay_pipeline import warehouse
from replay_pipeline.analysis import unit_tests
from replay_pipeline.analysis.plan import Plan, make_plan
from replay_pipeline.api.attempts import attempted
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import UsageError
from replay_pipeline.intake.ingest import ingest
from replay_pipeline.options import Location, RunOptions, Selection
from replay_pipeline.project.keys import BASE
from replay_pipeline.project.s3 import is_s3
from replay_pipeline.runs.audit import removed
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store import Store


def plan(
    project: ProjectContext,
    selection: Selection,
    options: RunOptions,
    *,
    store: Location | None = None,
    preview: Location | None = None,
    hindsight: bool = False,
) -> Plan:
    """Build the folder's models on the published pins, and compare. With `details`, it has a few of the rows.

    With `hindsight`, they are built on the final data instead.
    """
    with project.sharing_store(_store_at(project, os.fspath(store)) if store else None):
        return _plan(project, selection, options, preview, hindsight)


@attempted
def _plan(
    project: ProjectContext,
    workspace: Workspace,
    selection: Selection,
    options: RunOptions,
    preview: Location | None,
    hindsight: bool,
) -> Plan:
    project.warn_if_missing(real := workspace.store)
    graph = workspace.graph
    partitions = project.published(selection, real)
    assets = removed.with_removed(graph, real, partitions, selection)
    options = replace(options, progress=project.progress_of("plan"))
    with workspace.scratch(warehouse.clear_preview(Path(preview), real) if preview else None) as scratch:
        for name in graph.sources_of(assets) if partitions and not hindsight else ():
            if not scratch.store.history(name).deliveries:  # a source that the edit adds
                for warning in filter(None, (each.warning for each in ingest(project.config, scratch.store, name))):
                    project.warn(warning)
        found = make_plan(scratch, partitions, assets, options, hindsight=hindsight)
        if preview:
            warehouse.write_preview(Path(preview), scratch.store, graph.model_columns)
    for note in found.notes:
        project.warn(note)
    return found


def run_tests(
    project: ProjectContext, name: str | None = None, calendar: str | None = None
) -> list[unit_tests.TestResult]:
    """Run the unit tests, or those of one name, model or file, and of one calendar."""
    graph = project.graph().on(calendar or BASE)
    tests = (each for each in unit_tests.load(graph, name) if calendar in (None, each.partition.calendar))
    return [unit_tests.run(graph, each) for each in tests]


@attempted
def create_test(
    project: ProjectContext, workspace: Workspace, model: str, key: str, calendar: str | None = None
) -> Path:
    """Draft a unit test from a published partition."""
    partition = project.partition(key, model, calendar)
    return unit_tests.draft(
        workspace.with_graph(project.graph()).on(partition.calendar), model, partition, project.warn
    )


def _store_at(project: ProjectContext, location: str) -> Store:
    place = location if is_s3(location) else os.path.abspath(os.path.expanduser(location))
    store = Store.at(place, project.config.root, project.config.renames)
    if store.id is None:
        raise UsageError(f"There is no store at {store.files.location}.", "Name the folder that holds store.json.")
    return store
