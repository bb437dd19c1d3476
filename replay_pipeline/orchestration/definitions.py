"""`build_definitions`: all of a project's Dagster definitions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import dagster as dg

from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import UsageError
from replay_pipeline.models.graph import Graph
from replay_pipeline.options import Location
from replay_pipeline.orchestration import names
from replay_pipeline.orchestration.alert_sensor import alert_sensor
from replay_pipeline.orchestration.assets import partitioned_assets
from replay_pipeline.orchestration.dagster_warnings import ignore_dagster_warnings
from replay_pipeline.orchestration.export_assets import export_assets
from replay_pipeline.orchestration.heartbeat import beating_executor
from replay_pipeline.orchestration.history_asset import history_assets
from replay_pipeline.orchestration.jobs import command_jobs
from replay_pipeline.orchestration.maintenance_jobs import maintenance_definitions
from replay_pipeline.orchestration.op_environment import OpEnvironment
from replay_pipeline.orchestration.outline import parts_of, record_outline, recorded_outline
from replay_pipeline.orchestration.partitions import partitions_definition
from replay_pipeline.orchestration.resource import Warehouse
from replay_pipeline.orchestration.schedules import poll_schedule, publish_schedule, verify_schedule
from replay_pipeline.orchestration.sensor import ledger_sensor
from replay_pipeline.orchestration.stand_ins import with_stand_ins
from replay_pipeline.project.keys import BASE
from replay_pipeline.project.loading import Config

if TYPE_CHECKING:
    from replay_pipeline.api.project import Project

Upstream = dg.AssetsDefinition | dg.AssetSpec | dg.AssetKey | str


def build_definitions(
    project: "Project | ProjectContext | Location",
    upstream: Mapping[str, Upstream | Iterable[Upstream]] | None = None,
    *,
    scheduler: str | None = None,
) -> dg.Definitions:
    """A project's assets, checks, jobs, schedules, sensor and resource, to use alone or with `Definitions.merge`.

    `upstream` maps a source's name to the assets that produce its files. Its history asset depends on them, and the
    schedule runs them before it ingests. Those given as definitions are included in the result. `scheduler` is the
    address of a Dask cluster. Every run that publishes or verifies uses it, unless its run config names another.
    """
    if isinstance(project, str | os.PathLike):
        project = ProjectContext.load(project)
    context = project if isinstance(project, ProjectContext) else project.context
    config = context.config
    given = {source: _as_list(each) for source, each in (upstream or {}).items() if config.source(source)}
    keys = {source: [key for each in assets for key in _keys(each)] for source, assets in given.items()}
    user_assets = [
        each for assets in given.values() for each in assets if isinstance(each, dg.AssetsDefinition | dg.AssetSpec)
    ]
    _require_same_partitions(user_assets, partitions_definition(config.calendar))
    runnable = {
        source: [key for each in assets if _may_run(each) for key in _keys(each)] for source, assets in given.items()
    }
    partitioned = {source: runnable[source] for source in given if any(map(_may_be_partitioned, given[source]))}
    graph = context.graph()
    recorded = recorded_outline(graph)
    env = OpEnvironment(
        config,
        partial(ProjectContext.load, config.root),
        scheduler=scheduler,
        partitioned_upstream=partitioned,
        loaded_parts=recorded.parts if recorded else parts_of(graph),
    )
    with ignore_dagster_warnings():  # checks per partition are a preview feature
        assets = project_assets(graph, env, keys)
        record_outline(graph, assets)
        if recorded:
            assets = with_stand_ins(assets, recorded, env)
        calendars, jobs = [each.config for each in graph.on_each() if each.order], []
        for own in calendars:
            others = {names.partitions_op(config.on(name)) for name in config.calendars} - {names.partitions_op(own)}
            selection = [key for each in assets if each.op.name not in others for key in each.keys]
            sources = runnable.keys() - (() if own.calendar.name == BASE else partitioned.keys())
            jobs.append(publish_job(own, [*selection, *(key for source in sources for key in runnable[source])]))
        return dg.Definitions.merge(
            dg.Definitions(assets=[*assets, *user_assets], jobs=jobs),
            _polling(env),
            maintenance_definitions(env),
            dg.Definitions(
                jobs=command_jobs(env),
                schedules=[*(publish_schedule(env, own.calendar.name) for own in calendars), verify_schedule(env)],
                sensors=[ledger_sensor(env), *([alert_sensor(env)] if config.settings.alerts else [])],
                resources={names.prefixed(config, "warehouse"): Warehouse.of(config)},
            ),
        )


def project_assets(
    graph: Graph, env: OpEnvironment, upstream: Mapping[str, Sequence[dg.AssetKey]], with_exports: bool = True
) -> list[dg.AssetsDefinition]:
    histories = history_assets(env, upstream)
    calendars = (partitioned_assets(each, env) for each in graph.on_each() if each.order)
    return [*histories, *calendars, *(export_assets(graph, env) if with_exports else ())]


def publish_job(config: Config, selection: Sequence[dg.AssetKey]) -> Any:
    """The job that ingests and publishes a selection of a calendar's assets. Its class is private to Dagster."""
    return dg.define_asset_job(
        names.publish_job(config),
        dg.AssetSelection.assets(*selection),
        description="Ingests, then publishes the partitions that are missing and reruns those that are published.",
        executor_def=beating_executor,
    )


def _polling(env: OpEnvironment) -> dg.Definitions:
    config = env.config
    if config.settings.project.poll is None:
        return dg.Definitions()
    job = dg.define_asset_job(
        names.prefixed(config, "ingest"),
        dg.AssetSelection.assets(*(names.history_key(config, source) for source in config.sources)),
        description="Ingests every source, and publishes nothing.",
        executor_def=dg.in_process_executor,
    )
    return dg.Definitions(jobs=[job], schedules=[poll_schedule(env, config.settings.project.poll)])


def _require_same_partitions(
    assets: Iterable[dg.AssetsDefinition | dg.AssetSpec], own: dg.TimeWindowPartitionsDefinition
) -> None:
    """One job runs them with the project's assets. Dagster checks this too, but its message may hide the difference."""
    for asset in assets:
        if asset.partitions_def not in (None, own):
            raise UsageError(
                f"upstream: {_keys(asset)[0].to_user_string()} has other partitions than the project, which has "
                f"start={own.start}, end={own.end}, timezone={own.timezone!r}, cron_schedule={own.cron_schedule!r}, "
                f"fmt={own.fmt!r} and end_offset={own.end_offset}.",
                "Give it a TimeWindowPartitionsDefinition with these, or no partitions.",
            )


def _may_run(asset: Upstream) -> bool:
    return asset.is_executable if isinstance(asset, dg.AssetsDefinition) else not isinstance(asset, dg.AssetSpec)


def _may_be_partitioned(asset: Upstream) -> bool:
    """A bare key may be, since its definition is elsewhere. What Dagster never runs counts as not."""
    return _may_run(asset) and not (isinstance(asset, dg.AssetsDefinition) and asset.partitions_def is None)


def _as_list(assets: Upstream | Iterable[Upstream]) -> list[Upstream]:
    return [assets] if isinstance(assets, Upstream) else list(assets)


def _keys(asset: Upstream) -> list[dg.AssetKey]:
    if isinstance(asset, dg.AssetsDefinition):
        return sorted(asset.keys)
    if isinstance(asset, dg.AssetSpec):
        return [asset.key]
    return [dg.AssetKey.from_user_string(asset) if isinstance(asset, str) else dg.AssetKey.from_coercible(asset)]
