"""All of a project's partitioned assets, as one step.

With a step per asset, one failed partition would either show as materialized or stop its neighbours' downstream assets.
"""

from collections.abc import Iterator
from functools import partial

import dagster as dg
from pydantic import Field

from replay_pipeline import clock
from replay_pipeline.api.verbs import Verbs
from replay_pipeline.compute.graph import Graph
from replay_pipeline.errors import UsageError
from replay_pipeline.orchestration import names, specs
from replay_pipeline.orchestration.events import Event, Reporter, by_asset
from replay_pipeline.orchestration.partitions import PER_RUN, partitions_definition
from replay_pipeline.orchestration.steps import Steps, require_built
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.drafts import Options
from replay_pipeline.runs.outcomes import Outcome

OP = "partitions"
SCHEDULER = "Compute on this Dask cluster: tcp://HOST:PORT."
Result = Event | dg.MaterializeResult  # type: ignore[type-arg]


class BuildConfig(dg.Config):
    allow_gaps: bool = Field(default=False, description="Publish where a source has a gap. This is recorded.")
    workers: int | None = Field(default=None, gt=0, description="How many partitions to compute side by side.")
    scheduler: str | None = Field(default=None, description=SCHEDULER)


def partitioned_assets(graph: Graph, steps: Steps) -> dg.AssetsDefinition:
    partitions, lineage = partitions_definition(graph.config.calendar), specs.lineage(graph)

    @dg.multi_asset(
        name=names.op_name(graph.config, OP),
        description="Publishes the partitions that are missing, and reruns those that are there.",
        specs=[specs.asset_spec(graph, name, parents, partitions) for name, parents in lineage.items()],
        check_specs=[spec for name in lineage for spec in specs.check_specs(graph, name, partitions)],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.multi_run(PER_RUN),
    )
    def build(context: dg.AssetExecutionContext, config: BuildConfig) -> Iterator[Result]:
        with steps.working(context) as verbs:
            asked = _asked(context, verbs)
            outcomes = _outcomes(context, verbs, asked, config, steps.cluster(config.scheduler))
            steps.on_built(outcomes)
            yield from _report(context, verbs, asked, outcomes, list(lineage))
        require_built(outcomes)

    return build


def _asked(context: dg.AssetExecutionContext, verbs: Verbs) -> list[Partition]:
    if context.has_partition_key or context.has_partition_key_range:
        first, last = context.partition_key_range
        return verbs.config.calendar.between(first, last, clock.now())
    if context.selected_asset_keys:
        raise UsageError("The run names no partition.", "Choose a partition or a range of them, and launch it again.")
    return verbs.config.calendar.between(None, None, clock.now())


def _outcomes(
    context: dg.AssetExecutionContext, verbs: Verbs, asked: list[Partition], config: BuildConfig, scheduler: str | None
) -> list[Outcome]:
    tell = verbs.progress
    options = Options(config.allow_gaps, config.workers, True, tell and partial(tell, "backfill"), scheduler)
    selected = {key.path[-1] for key in context.selected_asset_keys}
    outcomes = verbs.build(asked, sorted(selected), options) if selected else []
    # A check that is selected without its asset must publish nothing.
    for asset in sorted({key.asset_key.path[-1] for key in context.selected_asset_check_keys} - selected):
        store = verbs.store()
        published = [partition for partition in asked if asset in store.ledger(partition.key).latest()]
        outcomes = [outcome for outcome in outcomes if outcome.asset != asset or not outcome.built]
        outcomes += verbs.build(published, asset, options)
    return outcomes


def _report(
    context: dg.AssetExecutionContext, verbs: Verbs, asked: list[Partition], outcomes: list[Outcome], order: list[str]
) -> Iterator[Result]:
    reporter, found = Reporter(context.instance, verbs.config, verbs.store().id), by_asset(outcomes)
    keys, reported = {partition.key for partition in asked}, 0
    for asset in dict.fromkeys([*(name for name in order if name in found), *found]):
        key, own = names.asset_key(verbs.config, asset), found[asset]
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
        if verbs.progress:
            verbs.progress("report to Dagster", reported, len(outcomes))
