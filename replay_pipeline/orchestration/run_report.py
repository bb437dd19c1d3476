"""Show a run's partitions in Dagster while it goes on, each batch as soon as it is committed."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import dagster as dg

from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import ReplayError
from replay_pipeline.models.graph import Graph
from replay_pipeline.options import RunOptions
from replay_pipeline.orchestration import dagster_tags, names
from replay_pipeline.orchestration.op_environment import OpEnvironment
from replay_pipeline.orchestration.partition_pages import PartitionPages
from replay_pipeline.orchestration.partly_built import partly_built
from replay_pipeline.orchestration.progress import ProgressLog
from replay_pipeline.orchestration.reporting import Context, Reporter
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import by_calendar, calendar_of
from replay_pipeline.runs.audit.repairs import Repairs
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.wording import count


class RunReport:
    """Dagster has planned the `assets`, parents first, for the `keys`. It waits for a materialization of each.

    The project must share one store with the run, so that no ledger is read twice.
    """

    def __init__(
        self,
        context: Context,
        env: OpEnvironment,
        project: ProjectContext,
        graph: Graph,
        assets: Sequence[str] = (),
        keys: Sequence[str] = (),
    ) -> None:
        self.graph = graph
        self._context = context
        self._env = env
        self._project = project
        self._reporter = Reporter(context, project.config)
        self._keys = keys
        self._awaited = {names.asset_key(graph.config, asset): set(keys) for asset in assets}
        self._reported: dict[tuple[str, str], Outcome] = {}

    @contextmanager
    def live(self, options: RunOptions, partitions: Sequence[Partition]) -> Iterator[RunOptions]:
        """The options for a command on these partitions. Only the newest gets a preview."""
        project, before = self._project, self._project.progress
        self._context.log.info(f"Starting on {count(len(partitions), 'partition')}.")
        project.progress = ProgressLog(self._context.log.info, before)
        try:
            yield replace(
                options, committed=self._show, previewed=[*{each.calendar: each.key for each in partitions}.values()]
            )
        except BaseException:  # such as a cancellation, which may fall between a commit and its report
            with suppress(ReplayError):
                self._show_ledger([partition.key for partition in partitions])
            raise
        finally:
            project.progress = before

    def finish(self, outcomes: Iterable[Outcome]) -> None:
        """A next step spans partitions and assets, so it may have changed since it was reported."""
        self._show([each for each in outcomes if self._reported.get((each.asset, each.partition)) is not each])
        rerun = {each.partition for each in self._reported.values() if each.status != "published"}
        for calendar, keys in by_calendar(sorted(rerun)).items():
            repairs = Repairs(graph := self.graph.on(calendar), self._project.view())
            if red := [key for key in keys if any(repairs.differs(asset, key) for asset in graph.order)]:
                self._show_ledger(red, only_checks=True)

    def mark_partly_built(self) -> None:
        for asset, missing in self._awaited.items():
            if missing:
                marker = partly_built(asset, sorted(missing))
                self._context.log_event(marker)  # type: ignore[arg-type]

    def outputs(self) -> Iterator[dg.MaterializeResult]:  # type: ignore[type-arg]
        """Later steps run only after an output, which covers every partition of the run."""
        keys = [asset for asset, missing in self._awaited.items() if not missing]
        for key in keys:
            yield dg.MaterializeResult(asset_key=key, metadata={dagster_tags.ALREADY_REPORTED: True})
        events = self._context.instance.get_latest_materialization_events(keys).values()
        if any(
            each and each.asset_materialization and "digest" not in each.asset_materialization.metadata
            for each in events
        ):
            self._show_ledger(self._keys)  # this Dagster has added bare materializations all the same

    def _truth(self, calendar: str) -> PartitionPages:
        return PartitionPages(self.graph.on(calendar), self._project.view(), self._env.partitioned_upstream)

    def _show(self, outcomes: list[Outcome]) -> None:
        for calendar in by_calendar(each.partition for each in outcomes):
            self._show_of(self._truth(calendar), [each for each in outcomes if calendar_of(each.partition) == calendar])

    def _show_of(self, truth: PartitionPages, outcomes: list[Outcome]) -> None:
        built = {(each.asset, each.partition) for each in outcomes if each.built}
        for pages in truth.of_run(outcomes):
            awaited, asset = self._awaited.get(pages[0].asset, set()), pages[0].asset.path[-1]
            done = {each.key for each in pages if (asset, each.key) in built} & awaited
            for page in pages:
                if page.materialization and page.key in done:
                    page.materialization.is_new = True
                elif page.key in awaited:  # or a backfill would count a rerun that failed as done
                    page.materialization = None
            self._reporter.show(pages, truth.columns)
            awaited -= done
        self._reported |= {(each.asset, each.partition): each for each in outcomes}

    def _show_ledger(self, keys: Sequence[str], *, only_checks: bool = False) -> None:
        for calendar, own in by_calendar(keys).items():
            for pages in (truth := self._truth(calendar)).of_ledger(own):
                for page in pages if only_checks else ():
                    page.materialization = None
                self._reporter.show(pages, truth.columns)
