"""`replay backfill` as one Dagster run in this process."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import dagster as dg

from replay_pipeline.api import commands
from replay_pipeline.api.commands import BackfillResult
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import ReplayError
from replay_pipeline.options import RunOptions, Selection
from replay_pipeline.orchestration import internals, names
from replay_pipeline.orchestration.assets import BuildConfig
from replay_pipeline.orchestration.dagster_warnings import ignore_dagster_warnings
from replay_pipeline.orchestration.definitions import project_assets, with_publish_job
from replay_pipeline.orchestration.instance import home_of, open_instance
from replay_pipeline.orchestration.op_environment import IncompleteBuild, OpEnvironment
from replay_pipeline.orchestration.partitions import range_tags
from replay_pipeline.project.dagster_cadence import dagster_disagreement
from replay_pipeline.project.loading import Config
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
    """`commands.backfill` as a Dagster run. The run is kept in `home`, by default where `replay ui` looks."""
    config = project.config
    if problem := _why_dagster_cannot_run(config):
        project.warn(f"{problem} So this backfill runs without Dagster.")
        return commands.backfill(project, selection, options, with_ingest=with_ingest, with_export=with_export)
    plan = commands.plan_backfill(project, selection, options, with_ingest=with_ingest, with_export=with_export)
    closed = [partition for partition in plan.partitions if config.calendar.is_closed(partition, options.now)]
    keys, run_config = [names.history_key(config, source) for source in plan.sources], {}
    if closed:
        keys += [names.asset_key(config, name) for name in plan.assets]
        keys += [names.export_key(config, name) for name in plan.exports]
        build = BuildConfig.of(options, ingest=False, export=with_export)
        run_config = {"ops": {names.op_name(config, names.PARTITIONS_OP): {"config": dict(build)}}}
    result = BackfillResult(plan.sources, [], [])
    if keys:
        env = OpEnvironment(
            config,
            lambda: project,
            result.ingested.extend,
            result.outcomes.extend,
            logs_warnings=False,
            on_exported=result.exported.extend,
        )
        with ignore_dagster_warnings():
            definitions = with_publish_job(env, project_assets(project, env, {}, with_export), keys)
            job = definitions.resolve_job_def(names.prefixed(config, "publish"))
        with open_instance(home := home or home_of(config)) as instance:
            with suppress(IncompleteBuild):
                execute(job, instance, run_config, range_tags(closed) if closed else {})
            if in_dagster.has_quotes(instance, config, store := Store.of(config)):  # no sensor need be running
                with in_dagster.opened(home) as with_logs:
                    in_dagster.remove_quotes(with_logs, config, store)
    # Partitions that are still open do not exist in Dagster, so the library answers for them directly.
    if (still_open := plan.partitions[len(closed) :]) or not closed:
        quiet = copy(project)
        quiet.progress = None  # or the finished progress bar would start again
        result.outcomes.extend(commands.build(quiet, still_open, plan.assets, replace(options, scheduler=None)))
    if not closed:
        result.exported.extend(commands.export(project, plan.exports))
    result.ingested.sort(key=lambda each: plan.sources.index(each.source))
    return result


def _why_dagster_cannot_run(config: Config) -> str | None:
    if disagreement := dagster_disagreement(config.calendar):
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
