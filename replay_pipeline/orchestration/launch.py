"""`replay backfill` as one Dagster run in this process."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg

from replay_pipeline.api import commands
from replay_pipeline.api.commands import BackfillResult
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import ReplayError
from replay_pipeline.models.graph import Graph
from replay_pipeline.options import RunOptions, Selection
from replay_pipeline.orchestration import internals, names
from replay_pipeline.orchestration.assets import BuildConfig
from replay_pipeline.orchestration.dagster_warnings import ignore_dagster_warnings
from replay_pipeline.orchestration.definitions import project_assets, publish_job
from replay_pipeline.orchestration.instance import home_of, open_instance
from replay_pipeline.orchestration.op_environment import IncompleteBuild, OpEnvironment
from replay_pipeline.orchestration.partitions import range_tags
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.dagster_cadence import dagster_disagreement
from replay_pipeline.project.keys import BASE
from replay_pipeline.project.loading import Config
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.store import Store
from replay_pipeline.traces import in_dagster


def backfill(
    project: ProjectContext,
    selection: Selection,
    options: RunOptions,
    *,
    with_ingest: bool = True,
    with_export: bool = True,
    home: Path | None = None,
) -> BackfillResult:
    """`commands.backfill` as a Dagster run for each calendar, kept in `home` or else where `replay ui` looks."""
    config = project.config
    if problem := _why_dagster_cannot_run(config):
        project.warn(f"{problem} So this backfill runs without Dagster.")
        return commands.backfill(project, selection, options, with_ingest=with_ingest, with_export=with_export)
    plan = commands.plan_backfill(project, selection, options, with_ingest=with_ingest, with_export=with_export)
    closed = [each for each in plan.partitions if config.calendars[each.calendar].is_closed(each, options.now)]
    result, graph, runs = BackfillResult(plan.sources, [], []), project.graph(), list[_Run]()
    for own in graph.on_each():
        keys = [names.asset_key(own.config, name) for name in plan.assets if name in own]
        if keys and (partitions := [each for each in closed if each.calendar == own.config.calendar.name]):
            runs.append(_Run(own.config, keys, partitions))
    if runs:
        runs[-1].keys.extend(names.export_key(config, name) for name in plan.exports)
    if plan.sources and not (runs and runs[0].config.calendar.name == BASE):  # a close need not depend on any history
        runs.insert(0, _Run(config, [], []))
    if runs:
        runs[0].keys.extend(names.history_key(config, source) for source in plan.sources)
        _execute_all(project, graph, runs, result, options, with_export, home or home_of(config))
    # Partitions that are still open do not exist in Dagster, so the library answers for them directly.
    if (still_open := sorted({*plan.partitions} - {*closed}, key=lambda each: each.start)) or not closed:
        quiet = copy(project)
        quiet.progress = None  # or the finished progress bar would start again
        result.outcomes.extend(commands.build(quiet, still_open, plan.assets, replace(options, scheduler=None)))
    updated = {each.export for each in result.exported}
    result.exported.extend(commands.export(project, [name for name in plan.exports if name not in updated]))
    result.ingested.sort(key=lambda each: plan.sources.index(each.source))
    return result


class _Run(NamedTuple):
    config: Config
    keys: list[dg.AssetKey]
    partitions: list[Partition]


def _execute_all(
    project: ProjectContext,
    graph: Graph,
    runs: list[_Run],
    result: BackfillResult,
    options: RunOptions,
    with_export: bool,
    home: Path,
) -> None:
    def add_new(outcomes: Sequence[Outcome]) -> None:
        """A run tries again what it needs of another calendar, and the run before could not publish."""
        failed = {(each.partition, each.asset) for each in result.outcomes if not each.built}
        result.outcomes.extend(each for each in outcomes if each.built or (each.partition, each.asset) not in failed)

    config = project.config
    env = OpEnvironment(
        config,
        lambda: project,
        result.ingested.extend,
        add_new,
        logs_warnings=False,
        on_exported=result.exported.extend,
    )
    with ignore_dagster_warnings():
        assets = project_assets(graph, env, {}, with_export)
        definitions = dg.Definitions(assets, jobs=[publish_job(run.config, run.keys) for run in runs])
        jobs = [definitions.resolve_job_def(names.publish_job(run.config)) for run in runs]
    with open_instance(home) as instance:
        for run, job in zip(runs, jobs, strict=True):
            build = BuildConfig.of(
                options, ingest=bool(result.sources) and run is runs[0], export=with_export and run is runs[-1]
            )
            ops = {names.partitions_op(run.config): {"config": dict(build)}} if run.partitions else {}
            with suppress(IncompleteBuild):
                execute(job, instance, {"ops": ops}, range_tags(run.partitions) if run.partitions else {})
        if in_dagster.has_quotes(instance, config, store := Store.of(config)):  # no sensor need be running
            with in_dagster.opened(home) as with_logs:
                in_dagster.remove_quotes(with_logs, config, store)


def _why_dagster_cannot_run(config: Config) -> str | None:
    for disagreement in filter(None, map(dagster_disagreement, config.calendars.values())):
        return disagreement.problem
    return internals.unavailable("instance_config") or internals.unavailable("check_records")


def execute(
    job: dg.JobDefinition,
    instance: dg.DagsterInstance,
    run_config: Mapping[str, Any] | None = None,
    tags: Mapping[str, str] | None = None,
) -> dg.ExecuteInProcessResult:
    """Run a job without logging to the console. If a step raised an error, raise it again."""
    if not job.config_mapping:  # where a run names no logger, Dagster uses its own and not the job's
        run_config = {**(run_config or {}), "loggers": {"console": {}}}
    try:
        with ignore_dagster_warnings():
            return job.with_logger_defs({"console": _silent}).execute_in_process(run_config, instance, tags=tags)
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    except dg.Failure as failure:
        if isinstance(failure.__cause__, ReplayError):
            raise failure.__cause__ from None
        raise


@dg.logger(config_schema=dict)
def _silent(context: dg.InitLoggerContext) -> logging.Logger:
    logger = logging.Logger("replay")
    logger.addHandler(logging.NullHandler())
    return logger
