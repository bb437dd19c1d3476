"""The comparison with `dbt build`: before anything is published, and on request."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import UsageError
from replay_pipeline.options import RunOptions, Selection
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.runs.workspace import Workspace

if TYPE_CHECKING:
    from replay_pipeline.runs.dbt.verdicts import Verdicts


def compare_first(
    project: ProjectContext,
    workspace: Workspace,
    partitions: Sequence[Partition],
    assets: Sequence[str],
    options: RunOptions,
    *,
    only_missing: bool = False,
) -> None:
    """A model that differs then fails wherever this run would publish it."""
    graph = workspace.graph
    closed = [each for each in partitions if graph.dbt.models and graph.config.calendar.is_closed(each, options.now)]
    if closed and only_missing:
        workspace.store.read_ahead(each.key for each in closed)
        state, needed = RunState(workspace, closed), {*graph.with_ancestors(assets)} & graph.dbt.warehouse.built.keys()
        if not any(needed - state.latest(each.key).keys() for each in closed):
            return
    if closed:
        closed.sort(key=lambda each: each.cutoff)
        graph.dbt.differing |= _verdicts(project, workspace).before_publishing(closed, assets)


def name_uncompared(project: ProjectContext, workspace: Workspace, outcomes: Sequence[Outcome]) -> None:
    if workspace.graph.dbt.models:
        _verdicts(project, workspace).after_publishing(outcomes)


def compare(project: ProjectContext, workspace: Workspace, selection: Selection, options: RunOptions) -> list[Outcome]:
    if not project.config.settings.dbt:
        raise UsageError("This project has no dbt project to compare with.", "Leave out --dbt.")
    workspace = workspace.with_graph(graph := project.graph())
    graph.require_sound(assets := project.select(graph, selection))
    outcomes, published = list[Outcome](), project.published(selection, workspace.store)
    for each, partitions in workspace.split(project.closed(selection, options.now)):
        if not (selection.start or selection.end):
            partitions = ([one for one in published if one.calendar == partitions[0].calendar] or partitions)[-1:]
        own = [name for name in assets if name in each.graph]
        outcomes += _verdicts(project, each).on_request(partitions, own, record=options.record)
    return outcomes


def _verdicts(project: ProjectContext, workspace: Workspace) -> "Verdicts":
    from replay_pipeline.runs.dbt.verdicts import Verdicts

    return Verdicts(workspace, project.tell, project.warn, project.progress_of("dbt build"))
