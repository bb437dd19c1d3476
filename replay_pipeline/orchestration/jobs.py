"""The commands that repair or audit what is published, as jobs. A job's run config has its command's options."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field

from replay_pipeline.api import commands, edits
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.options import RunOptions, Selection
from replay_pipeline.orchestration import interrupted_runs, names
from replay_pipeline.orchestration.assets import ALLOW_GAPS_HELP, SCHEDULER_HELP, WORKERS_HELP, ComputingConfig
from replay_pipeline.orchestration.events import Event, Reporter, by_asset
from replay_pipeline.orchestration.export_assets import export_after
from replay_pipeline.orchestration.history_asset import history_events
from replay_pipeline.orchestration.op_environment import OpEnvironment, require_built
from replay_pipeline.orchestration.plan_metadata import of_plan
from replay_pipeline.orchestration.sync import outcomes_to_sync
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.traces.in_dagster import remove_quotes
from replay_pipeline.wording import format_list

REASON_HELP = "Why this is done. The store keeps it."


class RangeConfig(dg.Config):
    start: str | None = Field(default=None, alias="from", description="The first partition's key, or latest.")
    end: str | None = Field(default=None, alias="to", description="The last partition's key, inclusive, or latest.")


class SyncConfig(RangeConfig):
    """Reports what was done to the ledger outside Dagster. It computes nothing. The sensor launches it."""


class RerunConfig(RangeConfig, ComputingConfig):
    select: list[str] | None = Field(
        default=None, description="Sources and models, or selectors such as +x, x+ and stg_*. The default is all."
    )
    workers: int | None = Field(default=None, gt=0, description=WORKERS_HELP)

    def selection(self, everything: bool = False) -> Selection:
        return Selection(self.start, self.end, self.select, everything)

    def run_options(self, allow_gaps: bool = False, scheduler: str | None = None) -> RunOptions:
        return RunOptions(allow_gaps, self.workers, scheduler, details=True)


class VerifyConfig(RerunConfig):
    """Reruns what is published and reports the check `reproducible`. It ingests and publishes nothing."""

    scheduler: str | None = Field(default=None, description=SCHEDULER_HELP)


class PlanConfig(RerunConfig):
    """Shows what the deployed models would change in published history, as the step's metadata. It stores nothing."""

    hindsight: bool = Field(default=False, description="Compare with what the final data would give.")


class AcknowledgeConfig(RerunConfig):
    """Accepts the current mismatches without publishing. If the rows change once more, the check fails again."""

    reason: str = Field(description=REASON_HELP)
    all: bool = Field(default=False, description="Every published partition, in place of a range.")


class RestateConfig(AcknowledgeConfig):
    """Publishes a new version of each partition that differs, and of what depends on it. Earlier versions stay."""

    keep_inputs: bool = Field(default=False, description="Run today's code on the recorded pins.")
    allow_gaps: bool = Field(default=False, description=ALLOW_GAPS_HELP)
    dry_run: bool = Field(default=False, description="Only log what would be restated.")


class RevokeConfig(dg.Config):
    """Withdraws a delivery. It is not ingested again."""

    source: str = Field(description="The source's name.")
    file: str = Field(description="The delivery's path, as the checks show it.")
    reason: str = Field(description=REASON_HELP)
    delivery: str | None = Field(default=None, description="Which of the path's deliveries. The default is the newest.")


def command_jobs(env: OpEnvironment) -> list[dg.JobDefinition]:
    def sync(context: dg.OpExecutionContext, config: SyncConfig) -> Iterator[Event]:
        with env.open_project(context) as project:
            store = project.view()
            remove_quotes(context.instance, project.config, store)
            keys = [each.key for each in project.published(Selection(config.start, config.end), store)]
            yield from _report(context, project, list(outcomes_to_sync(context.instance, project.graph(), store, keys)))

    def verify(context: dg.OpExecutionContext, config: VerifyConfig) -> Iterator[Event]:
        with env.open_project(context) as project:
            options = config.run_options(scheduler=env.scheduler_for(config.scheduler))
            outcomes = commands.verify(project, config.selection(), options)
            yield from _report(context, project, _with_skipped_checks(context, project, outcomes, config.run_options()))

    def plan(context: dg.OpExecutionContext, config: PlanConfig) -> Iterator[dg.Output[None]]:
        with env.open_project(context) as project:
            found = edits.plan(project, config.selection(), config.run_options(), hindsight=config.hindsight)
            context.log.info(found.summary)
            yield dg.Output(None, metadata=of_plan(found))

    def restate(context: dg.OpExecutionContext, config: RestateConfig) -> Iterator[Event]:
        with env.open_project(context) as project:
            outcomes = commands.restate(
                project,
                config.selection(config.all),
                config.run_options(config.allow_gaps),
                reason=config.reason,
                keep_inputs=config.keep_inputs,
                dry_run=config.dry_run,
            )
            exports = () if config.dry_run else export_after(context, env, project, outcomes)
            yield from _report(context, project, outcomes, config.dry_run, exports)

    def acknowledge(context: dg.OpExecutionContext, config: AcknowledgeConfig) -> Iterator[Event]:
        with env.open_project(context) as project:
            outcomes = commands.acknowledge(
                project, config.selection(config.all), config.run_options(), reason=config.reason
            )
            yield from _report(context, project, outcomes)

    def revoke(context: dg.OpExecutionContext, config: RevokeConfig) -> Iterator[Event]:
        with env.open_project(context) as project:
            done = commands.revoke(
                project, config.source, Path(config.file), reason=config.reason, delivery=config.delivery
            )
            context.log.info(f"Revoked delivery {done.delivery} of {done.source}, {done.file}.")
            # The checks of the partitions that it changed are out of date, whether they were red or green.
            changed = (
                commands.verify(project, Selection(keys[0], keys[-1]), RunOptions(details=True))
                if (keys := done.backdated)
                else []
            )
            yield from _report(context, project, changed)

    return [
        command_job(env, sync, SyncConfig),
        command_job(env, verify, VerifyConfig),
        command_job(env, plan, PlanConfig, out=dg.Out(dg.Nothing)),
        command_job(env, restate, RestateConfig),
        command_job(env, acknowledge, AcknowledgeConfig),
        command_job(env, revoke, RevokeConfig),
    ]


def command_job(
    env: OpEnvironment, work: Callable[..., Iterator[object]], options: type[dg.Config], out: dg.Out | None = None
) -> dg.JobDefinition:
    name = work.__name__
    return single_step_job(names.prefixed(env.config, name), names.op_name(env.config, name), work, options, out)


def single_step_job(
    name: str, op: str, work: Callable[..., Iterator[object]], options: type[dg.Config], out: dg.Out | None = None
) -> dg.JobDefinition:
    step = dg.op(name=op, out=out or {})(work)

    def nested(given: Any) -> dict[str, Any]:
        return {"ops": {step.name: {"config": given}}, "loggers": {"console": {"config": {"log_level": "INFO"}}}}

    @dg.job(
        name=name,
        description=options.__doc__,
        config=dg.ConfigMapping(nested, config_schema=options.to_config_schema().as_field()),
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        step()

    return job


def _with_skipped_checks(
    context: dg.OpExecutionContext, project: ProjectContext, outcomes: list[Outcome], options: RunOptions
) -> list[Outcome]:
    """A model's own checks are not part of `verify`. Run them only where an interrupted run had planned them."""
    graph, found = project.graph(), {(each.asset, each.partition): each for each in outcomes}
    for asset, own in by_asset(graph, outcomes).items():
        checks = [dg.AssetCheckKey(names.asset_key(project.config, asset), name) for name in graph.check_names(asset)]
        skipped = {key for check in checks for key in interrupted_runs.skipped_partitions(context.instance, check)}
        if keys := [each.partition for each in own if each.built and each.version and each.partition in skipped]:
            rerun = commands.build(project, project.config.calendar.among(keys, None, None), asset, options)
            found |= {(each.asset, each.partition): each for each in rerun}
    return list(found.values())


def _report(
    context: dg.OpExecutionContext,
    project: ProjectContext,
    outcomes: Sequence[Outcome],
    dry_run: bool = False,
    then: Iterable[Event] = (),
) -> Iterator[Event]:
    grouped: dict[str, list[str]] = {}
    for outcome in outcomes:
        grouped.setdefault(f"{outcome.asset}, {outcome.status}", []).append(outcome.partition)
    for label, keys in grouped.items():
        context.log.info(f"{'Dry run: ' if dry_run else ''}{label}: {format_list(keys, most=40)}")
    graph, store = project.graph(), project.view()
    if not dry_run:
        for source in project.config.sources:
            yield from history_events(context.instance, graph, store, source)
        yield from Reporter(context.instance, graph, store).sync_events(outcomes)
    yield from then
    require_built(project, [outcome for outcome in outcomes if outcome.asset in graph], warn=True)
