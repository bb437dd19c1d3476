"""The commands that repair or audit what is published, as jobs. A job's run config has its command's options."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field

from replay_pipeline.api import commands, edits
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.exports import exports_of
from replay_pipeline.options import RunOptions, Selection
from replay_pipeline.orchestration import names
from replay_pipeline.orchestration.assets import ALLOW_GAPS_HELP, SCHEDULER_HELP, WORKERS_HELP, ComputingConfig
from replay_pipeline.orchestration.export_assets import require_exported, update_exports
from replay_pipeline.orchestration.history_pages import history_page
from replay_pipeline.orchestration.op_environment import OpEnvironment, require_built
from replay_pipeline.orchestration.plan_metadata import of_plan
from replay_pipeline.orchestration.reporting import Reporter
from replay_pipeline.orchestration.run_report import RunReport
from replay_pipeline.orchestration.sync import synchronize
from replay_pipeline.project.keys import by_calendar, calendar_of
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.wording import format_list

REASON_HELP = "Why this is done. The store keeps it."


class RangeConfig(dg.Config):
    start: str | None = Field(default=None, alias="from", description="The first partition's key, or latest.")
    end: str | None = Field(default=None, alias="to", description="The last partition's key, inclusive, or latest.")
    calendar: str | None = Field(default=None, description="The calendar. The default is base for a range, or all.")


class SyncConfig(RangeConfig):
    """Makes Dagster show what the ledger says, and updates the exports that are behind. The sensor launches it."""


class RerunConfig(RangeConfig, ComputingConfig):
    select: list[str] | None = Field(
        default=None, description="Sources and models, or selectors such as +x, x+ and stg_*. The default is all."
    )
    workers: int | None = Field(default=None, gt=0, description=WORKERS_HELP)

    def selection(self, everything: bool = False) -> Selection:
        return Selection(self.start, self.end, self.select, everything, self.calendar)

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
    def sync(context: dg.OpExecutionContext, config: SyncConfig) -> None:
        with env.open_project(context) as project, project.sharing_store():
            synchronize(context, env, project, Selection(config.start, config.end, calendar=config.calendar))

    def verify(context: dg.OpExecutionContext, config: VerifyConfig) -> None:
        with _reported(context, env) as (project, report):
            options = config.run_options(scheduler=env.scheduler_for(config.scheduler))
            with report.live(options, project.published(config.selection(), project.view())) as options:
                outcomes = commands.verify(project, config.selection(), options)
            _finish(context, project, report, outcomes)

    def plan(context: dg.OpExecutionContext, config: PlanConfig) -> Iterator[dg.Output[None]]:
        with env.open_project(context) as project:
            found = edits.plan(project, config.selection(), config.run_options(), hindsight=config.hindsight)
            context.log.info(found.summary)
            yield dg.Output(None, metadata=of_plan(found))

    def restate(context: dg.OpExecutionContext, config: RestateConfig) -> None:
        with _reported(context, env) as (project, report):
            selection, plain = config.selection(config.all), config.run_options(config.allow_gaps)
            run = partial(commands.restate, project, selection, reason=config.reason, keep_inputs=config.keep_inputs)
            if config.dry_run:
                _log(context, outcomes := run(plain, dry_run=True), "Dry run: ")
                return require_built(project, outcomes, warn=True)
            with report.live(plain, project.published(selection, project.view())) as options:
                outcomes = run(options)
            exported = update_exports(context, env, project, exports_of(report.graph, {e.asset for e in outcomes}))
            _finish(context, project, report, outcomes)
            return require_exported(exported)

    def acknowledge(context: dg.OpExecutionContext, config: AcknowledgeConfig) -> None:
        with _reported(context, env) as (project, report):
            selection = config.selection(config.all)
            with report.live(config.run_options(), project.published(selection, project.view())) as options:
                outcomes = commands.acknowledge(project, selection, options, reason=config.reason)
            _finish(context, project, report, outcomes)

    def revoke(context: dg.OpExecutionContext, config: RevokeConfig) -> None:
        with _reported(context, env) as (project, report):
            done = commands.revoke(
                project, config.source, Path(config.file), reason=config.reason, delivery=config.delivery
            )
            context.log.info(f"Revoked delivery {done.delivery} of {done.source}, {done.file}.")
            outcomes = list[Outcome]()
            for keys in by_calendar(
                done.backdated
            ).values():  # their checks are out of date, whether they were red or green
                selection = Selection(keys[0], keys[-1])
                with report.live(RunOptions(details=True), project.published(selection, project.view())) as options:
                    outcomes += commands.verify(project, selection, options)
            _finish(context, project, report, outcomes)

    return [
        command_job(env, sync, SyncConfig),
        command_job(env, verify, VerifyConfig),
        command_job(env, plan, PlanConfig),
        command_job(env, restate, RestateConfig),
        command_job(env, acknowledge, AcknowledgeConfig),
        command_job(env, revoke, RevokeConfig),
    ]


def command_job(env: OpEnvironment, work: Callable[..., object], options: type[dg.Config]) -> dg.JobDefinition:
    name = work.__name__
    return single_step_job(names.prefixed(env.config, name), names.op_name(env.config, name), work, options)


def single_step_job(name: str, op: str, work: Callable[..., object], options: type[dg.Config]) -> dg.JobDefinition:
    step = dg.op(name=op, out=dg.Out(dg.Nothing))(work)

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


@contextmanager
def _reported(context: dg.OpExecutionContext, env: OpEnvironment) -> Iterator[tuple[ProjectContext, RunReport]]:
    with env.open_project(context) as project, project.sharing_store():
        yield project, RunReport(context, env, project, project.graph())


def _finish(
    context: dg.OpExecutionContext, project: ProjectContext, report: RunReport, outcomes: list[Outcome]
) -> None:
    _log(context, outcomes)
    report.finish(outcomes)
    for source in project.config.sources:
        Reporter(context, project.config).show([history_page(context.instance, report.graph, project.view(), source)])
    require_built(
        project, [each for each in outcomes if each.asset in report.graph.on(calendar_of(each.partition))], warn=True
    )


def _log(context: dg.OpExecutionContext, outcomes: Sequence[Outcome], prefix: str = "") -> None:
    grouped: dict[str, list[str]] = {}
    for outcome in outcomes:
        grouped.setdefault(f"{outcome.asset}, {outcome.status}", []).append(outcome.partition)
    for label, keys in grouped.items():
        context.log.info(f"{prefix}{label}: {format_list(keys, most=40)}")
