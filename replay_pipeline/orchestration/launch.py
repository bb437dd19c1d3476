"""`replay backfill` as one Dagster run in this process."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import dagster as dg

from replay_pipeline import clock
from replay_pipeline.api.opened import Names
from replay_pipeline.api.verbs import Verbs
from replay_pipeline.errors import ReplayError
from replay_pipeline.intake.ingest import Ingested
from replay_pipeline.orchestration import names
from replay_pipeline.orchestration.assembly import project_assets, publishing
from replay_pipeline.orchestration.assets import OP
from replay_pipeline.orchestration.instance import home_of, open_instance
from replay_pipeline.orchestration.internals import DagsterExecutionInterruptedError, disable_dagster_warnings
from replay_pipeline.orchestration.partitions import range_tags
from replay_pipeline.orchestration.steps import NotBuilt, Steps
from replay_pipeline.runs.drafts import Options
from replay_pipeline.runs.outcomes import Outcome


def backfill(
    verbs: Verbs,
    start: str | None = None,
    end: str | None = None,
    select: Names = None,
    *,
    ingest: bool = True,
    allow_gaps: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    home: Path | None = None,
) -> tuple[list[Ingested], list[Outcome]]:
    """What `Verbs.ingest` and `Verbs.backfill` would return. The run is kept in `home`, by default where `ui` looks."""
    config, now = verbs.config, clock.now()
    sources = verbs.sources_for(start, end, select)
    partitions = config.calendar.between(start, end, now)
    closed = [partition for partition in partitions if config.calendar.is_closed(partition, now)]
    selection = [names.history_key(config, source) for source in sources if ingest]
    run_config = {}
    if closed:
        assets = verbs.graph().select([select] if isinstance(select, str) else select)
        selection += [names.asset_key(config, name) for name in assets]
        options = {"ingest": False, "allow_gaps": allow_gaps, "workers": workers or None, "scheduler": scheduler}
        run_config = {"ops": {names.op_name(config, OP): {"config": options}}}
    ingested: list[Ingested] = []
    outcomes: list[Outcome] = []
    if selection:
        steps = Steps(config, lambda: verbs, ingested.extend, outcomes.extend, logs_warnings=False)
        with disable_dagster_warnings():
            definitions = publishing(steps, project_assets(verbs, steps, {}), selection)
            job = definitions.resolve_job_def(names.prefixed(config, "publish"))
        with open_instance(home or home_of(config)) as instance, suppress(NotBuilt):
            execute(job, instance, run_config, range_tags(closed) if closed else {})
    # Dagster does not know the partitions that are still open, and there is nothing to tell it about them.
    if not closed or len(closed) < len(partitions):
        outcomes += verbs.build(partitions[len(closed) :], select, Options(allow_gaps, workers))
    ingested.sort(key=lambda result: sources.index(result.source))
    return ingested, outcomes


def execute(
    job: dg.JobDefinition,
    instance: dg.DagsterInstance,
    run_config: Mapping[str, Any] | None = None,
    tags: Mapping[str, str] | None = None,
) -> dg.ExecuteInProcessResult:
    """Run a job with its log in the instance alone, and raise what a step raised."""
    if not job.config_mapping:  # where a run names no logger, Dagster uses its own and not the job's
        run_config = {**(run_config or {}), "loggers": {"console": {}}}
    try:
        with disable_dagster_warnings():
            return job.with_logger_defs({"console": _silent}).execute_in_process(run_config, instance, tags=tags)
    except DagsterExecutionInterruptedError:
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
