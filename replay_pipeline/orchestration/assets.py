"""All of a calendar's partitioned assets, as one step.

Dagster gives a step one result for all its partitions. With a step for each asset, one failed partition would either
show as materialized, or stop the downstream assets of the partitions that succeeded.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress

import dagster as dg
from pydantic import Field

from replay_pipeline import clock
from replay_pipeline.api import commands
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import DamageError
from replay_pipeline.exports import exports_of
from replay_pipeline.models.graph import Graph
from replay_pipeline.options import RunOptions
from replay_pipeline.orchestration import names, specs
from replay_pipeline.orchestration.export_assets import planned_exports, require_exported, update_exports
from replay_pipeline.orchestration.history_pages import history_page
from replay_pipeline.orchestration.op_environment import OpEnvironment, require_built
from replay_pipeline.orchestration.partitions import PARTITIONS_PER_RUN, no_partition_error, partitions_definition
from replay_pipeline.orchestration.reporting import Reporter
from replay_pipeline.orchestration.run_report import RunReport
from replay_pipeline.orchestration.upstream import await_upstream
from replay_pipeline.project.calendar import Calendar, Partition
from replay_pipeline.project.keys import calendar_of
from replay_pipeline.runs.audit.partition_state import may_be_published
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.wording import format_list

SCHEDULER_HELP = "Compute on this Dask cluster: tcp://HOST:PORT."
WORKERS_HELP = "How many partitions to compute in parallel."
ALLOW_GAPS_HELP = "Publish even if a source has a gap. The ledger records this."


class ComputingConfig(dg.Config):
    """`OpEnvironment.open_project` applies it."""

    recorded_code: bool = Field(default=False, description="Allow the Python that the store recorded to be run.")


class BuildConfig(ComputingConfig):
    ingest: bool = Field(default=True, description="Ingest new files first, unless this run has already done so.")
    export: bool = Field(default=True, description="Update the exports of these assets afterwards.")
    allow_gaps: bool = Field(default=False, description=ALLOW_GAPS_HELP)
    workers: int | None = Field(default=None, gt=0, description=WORKERS_HELP)
    scheduler: str | None = Field(default=None, description=SCHEDULER_HELP)

    @classmethod
    def of(cls, options: RunOptions, *, ingest: bool, export: bool) -> "BuildConfig":
        workers = options.workers or None
        return cls(
            ingest=ingest, export=export, allow_gaps=options.allow_gaps, workers=workers, scheduler=options.scheduler
        )

    def run_options(self, env: OpEnvironment) -> RunOptions:
        return RunOptions(self.allow_gaps, self.workers, env.scheduler_for(self.scheduler), details=True)


def partitioned_assets(graph: Graph, env: OpEnvironment) -> dg.AssetsDefinition:
    partitions, lineage = partitions_definition(graph.config.calendar), specs.lineage(graph)

    @dg.multi_asset(
        name=names.partitions_op(graph.config),
        description="Publishes the partitions that are missing, and reruns those that are published.",
        specs=[
            specs.asset_spec(graph, name, parents, partitions, env.partitioned_upstream.get(name, ()))
            for name, parents in lineage.items()
        ],
        check_specs=[spec for name in lineage for spec in specs.check_specs(graph, name, partitions)],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.multi_run(PARTITIONS_PER_RUN),
    )
    def build(context: dg.AssetExecutionContext, config: BuildConfig) -> Iterator[dg.MaterializeResult]:  # type: ignore[type-arg]
        with env.open_project(context) as project, ExitStack() as stack:
            graph_now = project.graph().on(graph.config.calendar.name)
            requested = _requested_partitions(context, graph_now.config.calendar)
            selected = [name for name in lineage if names.asset_key(graph.config, name) in context.selected_asset_keys]
            sources = graph_now.sources_of(selected)
            blocked = await_upstream(
                context, project, {name: env.partitioned_upstream.get(name, ()) for name in sources}, requested
            )
            if blocked and config.allow_gaps:
                context.log.warning(
                    f"Publishing {format_list(list(blocked))} although upstream partitions are missing."
                )
                blocked = {}
            stack.enter_context(project.sharing_store())  # only now, so that nothing is read before the wait
            to_ingest = [name for name in sources if config.ingest or name in env.partitioned_upstream]
            _ingest(context, env, project, graph_now, to_ingest)
            ready = [partition for partition in requested if partition.key not in blocked]
            report = RunReport(context, env, project, graph_now, selected, [partition.key for partition in requested])
            try:
                with report.live(config.run_options(env), ready) as options:
                    outcomes = _build(context, project, ready, options)
                outcomes += [
                    Outcome(asset, each.key, each.cutoff, "skipped", error=blocked[each.key])
                    for each in requested
                    for asset in (selected if each.key in blocked else ())
                ]
                env.on_built(outcomes)
                report.finish(outcomes)
            finally:
                report.mark_partly_built()
            yield from report.outputs()
            outcomes = [each for each in outcomes if each.asset in graph_now.on(calendar_of(each.partition))]
            # If this step is about to fail, Dagster will skip the exports' own.
            later = planned_exports(context, env.config) if all(outcome.built for outcome in outcomes) else []
            due = exports_of(graph_now, selected) if config.export else []
            exported = update_exports(context, env, project, [name for name in due if name not in later])
        require_built(project, outcomes, warn=env.logs_warnings)
        require_exported(exported)

    return build


def _requested_partitions(context: dg.AssetExecutionContext, calendar: Calendar) -> list[Partition]:
    if context.has_partition_key or context.has_partition_key_range:
        first, last = context.partition_key_range
        return calendar.between(first, last, clock.now())
    if context.selected_asset_keys:
        raise no_partition_error()
    return calendar.between(None, None, clock.now())


def _ingest(
    context: dg.AssetExecutionContext, env: OpEnvironment, project: ProjectContext, graph: Graph, sources: list[str]
) -> None:
    """Without this, a backfill of a model alone would pass while a new file waits to be ingested.

    A source with a partitioned upstream is always ingested again, since another run may have written a file meanwhile.
    """
    events = context.instance.all_logs(context.run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION)
    done = {event.get_dagster_event().asset_key for event in events}
    for source in sources:
        if env.partitioned_upstream.get(source) or names.history_key(project.config, source) not in done:
            results = []
            with suppress(DamageError):  # the assets that read this source will fail, and its checks say why
                results = commands.ingest(project, source)
            page = history_page(context.instance, graph, project.view(), source, results)
            Reporter(context, project.config).show([page])


def _build(
    context: dg.AssetExecutionContext,
    project: ProjectContext,
    requested: list[Partition],
    options: RunOptions,
) -> list[Outcome]:
    selected = {key.path[-1] for key in context.selected_asset_keys}
    outcomes = commands.build(project, requested, sorted(selected), options) if selected and requested else []
    # A check that is selected without its asset must publish nothing.
    for asset in sorted({key.asset_key.path[-1] for key in context.selected_asset_check_keys} - selected):
        store = project.view()
        published = [partition for partition in requested if may_be_published(store, partition.key, asset)]
        outcomes = [outcome for outcome in outcomes if outcome.asset != asset or not outcome.built]
        outcomes += commands.build(project, published, asset, options)
    return outcomes
