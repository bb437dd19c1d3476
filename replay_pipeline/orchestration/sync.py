"""The job that makes Dagster show what the ledger, the sources' logs and the exports' own records say."""

from collections.abc import Iterator, Sequence

import dagster as dg

from replay_pipeline import clock
from replay_pipeline.api import commands
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import ReplayError
from replay_pipeline.exports.backlog import backlog
from replay_pipeline.models.graph import REPRODUCIBLE, Graph
from replay_pipeline.options import Selection
from replay_pipeline.orchestration.comparison import Difference, differences
from replay_pipeline.orchestration.export_assets import update_exports
from replay_pipeline.orchestration.export_pages import export_page
from replay_pipeline.orchestration.history_pages import history_page
from replay_pipeline.orchestration.op_environment import OpEnvironment
from replay_pipeline.orchestration.pages import Page
from replay_pipeline.orchestration.partition_pages import PartitionPages
from replay_pipeline.orchestration.reporting import Reporter
from replay_pipeline.project.keys import by_calendar
from replay_pipeline.store import StoreView
from replay_pipeline.traces.in_dagster import remove_quotes

_TRIED_AGAIN = 20


def synchronize(
    context: dg.OpExecutionContext, env: OpEnvironment, project: ProjectContext, selection: Selection
) -> None:
    """An export that fails does not fail the run. Its check shows it."""
    config, graph, store = project.config, project.graph(), project.view()
    remove_quotes(context.instance, config, store)
    reporter = Reporter(context, config)
    for page in history_pages(context.instance, graph, store):
        reporter.show([page])
    for calendar, keys in partition_keys(project, store, selection).items():
        truth = PartitionPages(graph.on(calendar), store, env.partitioned_upstream)
        compared = [(shown := reporter.shown(own), differences(own, shown)) for own in truth.of_ledger(keys)]
        _add_errors(project, [each for _, found in compared for each in found])
        for shown, found in compared:
            reporter.skip(found, shown)
            reporter.report(found, shown, truth.columns)
    pages = dict(zip(config.settings.exports, export_pages(graph, store), strict=True))
    behind = [name for name, page in pages.items() if is_behind(page)]
    update_exports(context, env, project, behind)
    for name in pages.keys() - behind:
        reporter.show([pages[name]])


def partition_keys(project: ProjectContext, store: StoreView, selection: Selection) -> dict[str, list[str]]:
    """By calendar: those that are closed, and any other that has a ledger."""
    partitions = {*project.closed(selection, clock.now()), *project.published(selection, store)}
    return by_calendar(each.key for each in sorted(partitions, key=lambda each: each.start))


def history_pages(instance: dg.DagsterInstance, graph: Graph, store: StoreView) -> Iterator[Page]:
    return (history_page(instance, graph, store, source) for source in graph.config.sources)


def export_pages(graph: Graph, store: StoreView) -> list[Page]:
    lacking = backlog(graph, store, graph.assets)
    return [export_page(graph, store, name, lacking) for name in graph.config.settings.exports]


def is_behind(export: Page) -> bool:
    return any(each and not each.passed for each in export.checks.values())


def _add_errors(project: ProjectContext, found: Sequence[Difference]) -> None:
    """An error may quote rows, so the ledger does not hold it. The newest reruns that failed are tried again for it."""
    failed = {
        (each.page.asset.path[-1], each.page.key): item
        for each in found
        if (item := each.checks.get(REPRODUCIBLE))
        and item.facts.get("status") == "failed"
        and "error" not in item.details
    }
    if not failed:
        return None
    partitions = project.config.among({key for _, key in failed})[-_TRIED_AGAIN:]
    try:
        outcomes = commands.try_again(project, partitions, project.graph().select({asset for asset, _ in failed}))
    except ReplayError as error:
        return project.warn(f"The errors of the reruns that failed are not shown. {error.problem}")
    for outcome in outcomes:
        if item := failed.get((outcome.asset, outcome.partition)):
            fixed = {"explanation": "It can be computed again. Materialize the partition to clear this."}
            item.details = fixed if outcome.built else {"error": outcome.error}
    return None
