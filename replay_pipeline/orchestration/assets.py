"""All of a project's partitioned assets, as one step.

With a step per asset, one failed partition would either show as materialized or stop its neighbours' downstream assets.
"""

from collections.abc import Iterator
from contextlib import suppress

import dagster as dg
from pydantic import Field

from replay_pipeline import clock
from replay_pipeline.api import commands
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.compute.graph import Graph
from replay_pipeline.errors import DamageError, UsageError
from replay_pipeline.options import RunOptions
from replay_pipeline.orchestration import names, specs
from replay_pipeline.orchestration.events import Event, Reporter, by_asset
from replay_pipeline.orchestration.exports import await_exports
from replay_pipeline.orchestration.history import history_news
from replay_pipeline.orchestration.internals import AssetCheckEvaluation
from replay_pipeline.orchestration.partitions import PER_RUN, partitions_definition
from replay_pipeline.orchestration.standing import may_be_published
from replay_pipeline.orchestration.steps import Steps, require_built
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.wording import format_list

OP = "partitions"
SCHEDULER = "Compute on this Dask cluster: tcp://HOST:PORT."
_ALL_BUILT = "all_partitions_built"
Result = Event | dg.MaterializeResult  # type: ignore[type-arg]


class BuildConfig(dg.Config):
    ingest: bool = Field(default=True, description="Ingest first, where the run has not materialized the history.")
    allow_gaps: bool = Field(default=False, description="Publish where a source has a gap. This is recorded.")
    workers: int | None = Field(default=None, gt=0, description="How many partitions to compute side by side.")
    scheduler: str | None = Field(default=None, description=SCHEDULER)

    @classmethod
    def of(cls, options: RunOptions, *, ingest: bool) -> "BuildConfig":
        workers = options.workers or None
        return cls(ingest=ingest, allow_gaps=options.allow_gaps, workers=workers, scheduler=options.scheduler)

    def run_options(self, steps: Steps) -> RunOptions:
        return RunOptions(self.allow_gaps, self.workers, steps.cluster(self.scheduler), details=True)


def partitioned_assets(graph: Graph, steps: Steps) -> dg.AssetsDefinition:
    partitions, lineage = partitions_definition(graph.config.calendar), specs.lineage(graph)

    @dg.multi_asset(
        name=names.op_name(graph.config, OP),
        description="Publishes the partitions that are missing, and reruns those that are there.",
        specs=[
            specs.asset_spec(graph, name, parents, partitions, steps.exports.get(name, ()))
            for name, parents in lineage.items()
        ],
        check_specs=[spec for name in lineage for spec in specs.check_specs(graph, name, partitions)],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.multi_run(PER_RUN),
    )
    def build(context: dg.AssetExecutionContext, config: BuildConfig) -> Iterator[Result]:
        with steps.working(context) as project:
            asked, today = _asked(context, project), project.graph()
            selected = sorted(key.path[-1] for key in context.selected_asset_keys)
            sources = today.sources_of(selected)
            held = await_exports(context, project, {name: steps.exports.get(name, ()) for name in sources}, asked)
            if held and config.allow_gaps:
                context.log.warning(f"Publishing {format_list(list(held))} although exports are missing.")
                held = {}
            if config.ingest:
                yield from _ingest(context, steps, project, today, sources)
            ready = [partition for partition in asked if partition.key not in held]
            outcomes = _outcomes(context, project, ready, config.run_options(steps))
            outcomes += [
                Outcome(asset, each.key, each.cutoff, "skipped", error=held[each.key])
                for each in asked
                for asset in (selected if each.key in held else ())
            ]
            steps.on_built(outcomes)
            found = by_asset(today, outcomes)
            yield from _report(
                context, project, Reporter(context.instance, today, project.store()), asked, found, list(lineage)
            )
            yield from _incomplete(context, project, found)
        require_built([outcome for outcome in outcomes if outcome.asset in found])

    return build


def _asked(context: dg.AssetExecutionContext, project: ProjectContext) -> list[Partition]:
    if context.has_partition_key or context.has_partition_key_range:
        first, last = context.partition_key_range
        return project.config.calendar.between(first, last, clock.now())
    if context.selected_asset_keys:
        raise UsageError("The run names no partition.", "Choose a partition or a range of them, and launch it again.")
    return project.config.calendar.between(None, None, clock.now())


def _ingest(
    context: dg.AssetExecutionContext, steps: Steps, project: ProjectContext, graph: Graph, sources: list[str]
) -> Iterator[Event]:
    """Without this, a backfill of a model alone would be green while a file waits.

    Another run may have exported since this run's own ingest, so a source with exports is always looked at again.
    """
    events = context.instance.all_logs(context.run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION)
    done = {event.get_dagster_event().asset_key for event in events}
    for source in sources:
        if steps.exports.get(source) or names.history_key(project.config, source) not in done:
            results = []
            with suppress(DamageError):  # it fails what reads this source, and the history's checks show it
                results = commands.ingest(project, source)
            yield from history_news(context.instance, graph, project.store(), source, results)


def _outcomes(
    context: dg.AssetExecutionContext,
    project: ProjectContext,
    asked: list[Partition],
    options: RunOptions,
) -> list[Outcome]:
    selected = {key.path[-1] for key in context.selected_asset_keys}
    outcomes = commands.build(project, asked, sorted(selected), options) if selected and asked else []
    # A check that is selected without its asset must publish nothing.
    for asset in sorted({key.asset_key.path[-1] for key in context.selected_asset_check_keys} - selected):
        store = project.store()
        published = [partition for partition in asked if may_be_published(store, partition.key, asset)]
        outcomes = [outcome for outcome in outcomes if outcome.asset != asset or not outcome.built]
        outcomes += commands.build(project, published, asset, options)
    return outcomes


def _report(
    context: dg.AssetExecutionContext,
    project: ProjectContext,
    reporter: Reporter,
    asked: list[Partition],
    found: dict[str, list[Outcome]],
    order: list[str],
) -> Iterator[Result]:
    keys, reported = {partition.key for partition in asked}, 0
    for asset in dict.fromkeys([*(name for name in order if name in found), *found]):
        key, own = names.asset_key(project.config, asset), found[asset]
        built = [outcome for outcome in own if outcome.built and outcome.partition in keys]
        if key not in context.selected_asset_keys:
            yield from reporter.news(own)
        elif len(built) < len(keys):
            yield from reporter.materializations(own)
            yield from reporter.checks(asset, own)
        else:
            # Only a result lets the steps downstream run, and it stands for every partition of the run.
            yield from reporter.materializations(outcome for outcome in own if outcome.partition not in keys)
            for outcome in built:
                context.add_asset_metadata(reporter.metadata(outcome), key, outcome.partition)
            yield dg.MaterializeResult(asset_key=key)
            yield from reporter.checks(asset, own)
        reported += len(own)
        if project.progress:
            project.progress("report to Dagster", reported, sum(map(len, found.values())))


def _incomplete(
    context: dg.AssetExecutionContext, project: ProjectContext, found: dict[str, list[Outcome]]
) -> Iterator[Event]:
    """For "Re-execute > From asset failure", which takes an asset for done if any one partition was materialized.

    It makes an exception of an asset with a failed blocking check. This one is in the run's log alone.
    """
    for asset, own in found.items():
        key, missing = names.asset_key(project.config, asset), [each.partition for each in own if not each.built]
        if key in context.selected_asset_keys and 0 < len(missing) < len(own):
            yield AssetCheckEvaluation(key, _ALL_BUILT, False, {"not_built": format_list(missing)}, blocking=True)
