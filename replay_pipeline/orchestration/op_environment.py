"""What the ops of a project share: how they open the project, and how their errors reach Dagster."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import dagster as dg

from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import ReplayError
from replay_pipeline.exports import Exported
from replay_pipeline.intake.ingest import Ingested
from replay_pipeline.orchestration import internals
from replay_pipeline.orchestration.heartbeat import heartbeat
from replay_pipeline.orchestration.outline import require_loaded
from replay_pipeline.orchestration.store_id import require_same_store
from replay_pipeline.project.loading import Config
from replay_pipeline.runs.outcomes import Outcome, cautions_of
from replay_pipeline.wording import format_list

_REASONS_SHOWN = 5


class IncompleteBuild(dg.Failure):
    """Some partitions or exports failed or were skipped. The others were reported before this was raised."""


@dataclass(frozen=True)
class OpEnvironment:
    """What is fixed when the definitions are built, and passed to every op, schedule and sensor.

    `load` reads the project again, so that an op sees the files as they are when it starts.
    `on_ingested`, `on_built` and `on_exported` hand the results to a caller in the same process.
    `scheduler` is the Dask cluster for runs whose config names none.
    `partitioned_upstream` has the upstream assets of each source for which any of them may be partitioned.
    `loaded_parts` names the assets and checks that Dagster shows, if they were loaded ahead of the run.
    `logs_warnings` sends the project's warnings to the run's log.
    """

    config: Config
    load: Callable[[], ProjectContext]
    on_ingested: Callable[[Sequence[Ingested]], None] = lambda results: None
    on_built: Callable[[Sequence[Outcome]], None] = lambda outcomes: None
    scheduler: str | None = None
    partitioned_upstream: Mapping[str, Sequence[dg.AssetKey]] = field(default_factory=dict)
    logs_warnings: bool = True
    on_exported: Callable[[Sequence[Exported]], None] = lambda results: None
    loaded_parts: Sequence[str] = ()

    def scheduler_for(self, configured: str | None) -> str | None:
        return self.scheduler if configured is None else configured

    @contextmanager
    def open_project(self, context: dg.OpExecutionContext | dg.AssetExecutionContext) -> Iterator[ProjectContext]:
        """Load the project, make sure that it and its store are the expected ones, and show that the run lives."""
        with as_failure():
            internals.require("check_records")
            project = self.load()
            project.recorded_code |= (context.op_execution_context.op_config or {}).get("recorded_code", False)
            if self.logs_warnings:
                project.warn, project.tell = context.log.warning, context.log.info
            require_same_store(context.instance, project)
            with heartbeat(context.instance, context.run.run_id, self.config.run_tags):
                if self.loaded_parts:
                    require_loaded(context, project, self.loaded_parts)
                yield project


@contextmanager
def as_failure() -> Iterator[None]:
    try:
        yield
    except ReplayError as error:
        raise dg.Failure(str(error), allow_retries=error.exit_status == 3) from error


def require_built(project: ProjectContext, outcomes: Sequence[Outcome], *, warn: bool) -> None:
    """Fail the step, naming each reason once with the partitions that it stopped. `warn` of what no check shows."""
    stopped: dict[str, list[str]] = {}
    for caution in cautions_of(outcomes) if warn else ():
        project.warn(caution)
    for outcome in outcomes:
        if not outcome.built:
            stopped.setdefault(f"{outcome.asset} {outcome.status}: {outcome.error}", []).append(outcome.partition)
    if stopped:
        lines = [f"{format_list(keys)}: {reason}" for reason, keys in stopped.items()]
        more = [f"... and {len(lines) - _REASONS_SHOWN:,} more."] if len(lines) > _REASONS_SHOWN else []
        raise IncompleteBuild(
            "\n".join(["Not everything was built.", *lines[:_REASONS_SHOWN], *more]), allow_retries=False
        )
