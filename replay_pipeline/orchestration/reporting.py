"""Tell Dagster, from within a step, where it differs from some pages."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import dagster as dg

from replay_pipeline.orchestration import internals
from replay_pipeline.orchestration.comparison import Difference, differences
from replay_pipeline.orchestration.events import Event
from replay_pipeline.orchestration.metadata import Metadata
from replay_pipeline.orchestration.pages import Page
from replay_pipeline.orchestration.shown import Shown, Target
from replay_pipeline.project.loading import Config

Context = dg.AssetExecutionContext | dg.OpExecutionContext
_WORTH_A_BATCH, _PLANNED_AT_ONCE = 12, 1000


class Reporter:
    def __init__(self, context: Context, config: Config) -> None:
        self._context = context.op_execution_context
        self._instance = context.instance
        self._config = config

    def shown(self, pages: Sequence[Page]) -> Shown:
        return Shown.of(self._instance, self._config, pages, self._context.run_id)

    def show(self, pages: list[Page], columns: Callable[[Page], Metadata] | None = None) -> list[Difference]:
        """The pages are of one asset. The last materialization gets `columns`."""
        if not pages:
            return []
        shown = self.shown(pages)
        self.report(found := differences(pages, shown), shown, columns)
        return found

    def report(self, found: list[Difference], shown: Shown, columns: Callable[[Page], Metadata] | None) -> None:
        new = [(each.page, each.materialization) for each in found if each.materialization]
        if new and columns:
            new[-1][1].details |= columns(new[-1][0])
        targets = self._store(Event.of("materialization", page, item) for page, item in new)
        if singly := [page for page, _ in new if page.partition not in targets]:
            targets |= self._newest(singly)
        self._store(Event.of("observation", each.page, each.observation) for each in found if each.observation)

        def target(key: str | None) -> Target | None:
            record = None if key in targets else shown.materializations.get(key)
            return Target.of(record) if record else targets.get(key)

        results = [(each.page, item, name) for each in found for name, item in each.checks.items()]
        results.sort(
            key=lambda each: 0 if each[1].passed else 1 if each[1].is_warning else 2
        )  # the graph shows the one that is stored last
        self._store(Event.of("check", page, item, name, target(page.partition)) for page, item, name in results)

    def skip(self, found: Iterable[Difference], shown: Shown) -> None:
        """Dagster shows a check as skipped where a run that succeeded had planned it. So this run must succeed."""
        from replay_pipeline.orchestration.internals.check_records import AssetCheckEvaluationPlanned

        keys: dict[tuple[dg.AssetKey, str], list[str]] = {}
        for each in found:
            for name in each.skipped if each.page.partition else ():
                keys.setdefault((each.page.asset, name), []).append(str(each.page.partition))
        for (asset, name), own in keys.items():
            for start in range(0, len(own), _PLANNED_AT_ONCE):
                subset = shown.partitions.subset_with_partition_keys(own[start : start + _PLANNED_AT_ONCE])
                planned = dg.DagsterEvent(
                    dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED.value,
                    self._context.job_name,
                    event_specific_data=AssetCheckEvaluationPlanned(
                        asset_key=asset, check_name=name, partitions_subset=subset.to_serializable_subset()
                    ),
                    message=f"{name} of {asset.to_user_string()} was skipped. Each partition's page says why.",
                    step_key=self._context.get_step_execution_context().step.key,
                )
                self._instance.report_dagster_event(planned, self._context.run_id)

    def _store(self, events: Iterable[Event]) -> dict[str | None, Target]:
        """Events of one shape are stored together. The last of each shape goes Dagster's own way, which keeps its
        records of the asset, wakes the UI, and puts the event into the result of `execute_in_process`."""
        shapes: dict[object, list[Event]] = {}
        for event in events:
            shapes[event.shape] = own = shapes.pop(event.shape, [])  # so that the last event stays the last
            own.append(event)
        targets: dict[str | None, Target] = {}
        singly: list[Event] = []
        for own in shapes.values():
            if len(own) >= _WORTH_A_BATCH and self._batch:
                targets |= self._batch(own[:-1])
                del own[:-1]
            singly += own
        for event in singly:
            self._context.log_event(event.for_dagster())  # type: ignore[arg-type]
        return targets

    def _newest(self, pages: list[Page]) -> dict[str | None, Target]:
        records = self._instance.fetch_materializations(pages[0].asset, len(pages), ascending=False).records
        if {each.partition_key for each in records} != {each.partition for each in pages}:
            records = list(self.shown(pages).materializations.values())  # another run has reported meanwhile
        return {each.partition_key: Target.of(each) for each in records}

    @cached_property
    def _batch(self) -> Callable[[Sequence[Event]], dict[str | None, Target]] | None:
        if internals.unavailable("event_tables"):
            return None
        from replay_pipeline.orchestration.event_batches import Origin, batch_writer

        step = self._context.get_step_execution_context().step.key
        return batch_writer(self._instance, Origin(self._context.run_id, self._context.job_name, step))
