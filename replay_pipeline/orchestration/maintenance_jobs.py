"""`erase` and `compact` as jobs."""

from collections import Counter
from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from replay_pipeline.api import erasing, maintenance
from replay_pipeline.errors import BuildError
from replay_pipeline.exports import failures
from replay_pipeline.options import RunOptions
from replay_pipeline.orchestration import display, metadata, names
from replay_pipeline.orchestration.assets import WORKERS_HELP, ComputingConfig
from replay_pipeline.orchestration.jobs import REASON_HELP, command_job
from replay_pipeline.orchestration.op_environment import OpEnvironment
from replay_pipeline.project.loading import expand_env
from replay_pipeline.traces import DagsterRun


class CompactConfig(ComputingConfig):
    """Merges small files, applies keep, and deletes what nothing names. No digest changes."""

    dry_run: bool = Field(default=False, description="Only show what would change.")
    workers: int | None = Field(default=None, gt=0, description=WORKERS_HELP)


class EraseConfig(CompactConfig):
    """Takes identities out of all history and all that was published. It cannot be undone."""

    source: str = Field(description="The source's name.")
    where: list[str] = Field(
        description="COLUMN=VALUE, or COLUMN=${NAME} for an environment variable. The run removes the values here."
    )
    reason: str = Field(description=REASON_HELP)
    tenant: list[str] | None = Field(default=None, description="Only these tenants' rows.")
    all_tenants: bool = Field(default=False, description="Every tenant in the project's scope.")
    columns: list[str] | None = Field(default=None, description="Keep the rows, and set these to NULL.")
    drop_unreproducible: bool = Field(default=False, description="Give up the rows that cannot be computed again.")


def maintenance_definitions(env: OpEnvironment) -> dg.Definitions:
    def erase(context: dg.OpExecutionContext, config: EraseConfig) -> Iterator[dg.Output[None]]:
        with env.open_project(context) as project:
            where = erasing.conditions([expand_env(each, "where") for each in config.where])
            how = erasing.EraseOptions(
                config.reason,
                config.columns,
                config.dry_run,
                config.drop_unreproducible,
                config.tenant,
                config.all_tenants,
            )
            run = DagsterRun(context.instance, context.run_id)
            report = erasing.erase(project, config.source, where, how, RunOptions(workers=config.workers), run)
            said = "\n".join([*failures(report.exported), *report.notes])
            if not report.succeeded:
                raise BuildError(said)
            context.log.info(said)
            tally = Counter((each.asset, each.status) for each in report.result.versions.values())
            rows = [{"asset": asset, "status": status, "versions": n} for (asset, status), n in sorted(tally.items())]
            yield dg.Output(
                None, metadata=metadata.without_none({"notes": said, "assets": display.table(rows) if rows else None})
            )

    def compact(context: dg.OpExecutionContext, config: CompactConfig) -> Iterator[dg.Output[None]]:
        with env.open_project(context) as project:
            done = maintenance.compact(project, RunOptions(workers=config.workers), dry_run=config.dry_run)
            yield dg.Output(None, metadata={"done": display.table([*map(vars, done)])} if done else {})

    config = env.config
    jobs = [command_job(env, erase, EraseConfig), command_job(env, compact, CompactConfig)]
    if not (cron := config.settings.project.compact):
        return dg.Definitions(jobs=jobs)
    schedule = dg.ScheduleDefinition(
        names.prefixed(config, "compact_schedule"),
        job=jobs[-1],
        cron_schedule=cron,
        execution_timezone=config.calendar.zone.key,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    return dg.Definitions(jobs=jobs, schedules=[schedule])
