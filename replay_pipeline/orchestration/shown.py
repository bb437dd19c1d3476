"""What Dagster shows of one asset. Each part is read when it is first asked for."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache, cached_property
from typing import Literal, NamedTuple

import dagster as dg

from replay_pipeline.orchestration.check_results import last_events
from replay_pipeline.orchestration.pages import Page
from replay_pipeline.orchestration.partitions import partitions_definition
from replay_pipeline.project.loading import Config

_PAGE = 500
_MATERIALIZED, _OBSERVED = dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_OBSERVATION
# `hidden` is a result behind a later materialization. `broken` was planned by a run that failed or was deleted.
Colour = Literal["passed", "failed", "hidden", "running", "skipped", "broken", "none"]


class Target(NamedTuple):
    """The materialization that a check's result is about."""

    storage_id: int
    run_id: str
    timestamp: float

    @classmethod
    def of(cls, record: dg.EventLogRecord) -> "Target":
        return cls(record.storage_id, record.run_id, record.timestamp)


class Shown:
    """`keys` is [None] for an asset without partitions. What `own_run` has planned counts as not shown."""

    def __init__(
        self,
        instance: dg.DagsterInstance,
        asset: dg.AssetKey,
        keys: Sequence[str | None],
        partitions: dg.PartitionsDefinition,
        own_run: str | None,
    ) -> None:
        self._instance = instance
        self._asset = asset
        self._keys = [key for key in keys if key is not None]
        self.partitions = partitions
        self._own_run = own_run
        self._run = cache(instance.get_run_record_by_id)
        self._colours = cache(self._read_colours)
        self._results = cache(
            lambda name, failed: last_events(instance, dg.AssetCheckKey(asset, name), keys, only_failed=failed)
        )

    @classmethod
    def of(cls, instance: dg.DagsterInstance, config: Config, pages: Sequence[Page], own_run: str | None) -> "Shown":
        partitions = partitions_definition(config.calendars[pages[0].calendar])
        return cls(instance, pages[0].asset, [page.partition for page in pages], partitions, own_run)

    @cached_property
    def materializations(self) -> dict[str | None, dg.EventLogRecord]:
        if not self._keys:
            return dict(zip([None], self._instance.fetch_materializations(self._asset, 1).records, strict=False))
        return {each.partition_key: each for each in self._newest(_MATERIALIZED)}

    def observation(self, key: str | None) -> dg.AssetObservation | None:
        """The newest, unless a materialization has followed it."""
        record, materialized = self._observations.get(key), self.materializations.get(key)
        is_last = record and not (materialized and materialized.storage_id > record.storage_id)
        return record.asset_observation if record and is_last else None

    def is_materialized(self, key: str | None) -> bool:
        """False where a run that failed had planned it since, which only a new materialization clears."""
        if key is not None:
            return self._statuses.get(key) in (
                dg.AssetPartitionStatus.MATERIALIZED,
                dg.AssetPartitionStatus.IN_PROGRESS,
            )
        planned, last = self._instance.get_latest_planned_materialization_info(self._asset), self.materializations[key]
        return not (planned and planned.storage_id > last.storage_id and self._after(planned.run_id) == "broken")

    def colour(self, check: str, key: str | None) -> Colour:
        return self._colours(check).get(key, "none")

    def in_front(self, check: str) -> dg.AssetCheckEvaluation | None:
        """The newest result of all partitions, unless a run has planned the check since."""
        last = self._instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(self._asset, check))
        return last.event.asset_check_evaluation if last and last.event and last.status.name != "PLANNED" else None

    def result(self, check: str, key: str | None) -> dg.EventLogEntry | None:
        """The check's last result, also where it is hidden. This reads far more than `failure` does."""
        return self._results(check, False).get(key)

    def failure(self, check: str, key: str | None) -> dg.EventLogEntry | None:
        """The check's last result that was no pass, also where it is hidden."""
        return self._results(check, True).get(key)

    def began_after(self, run_id: str, moment: datetime) -> bool:
        return bool((run := self._run(run_id)) and run.create_timestamp > moment)

    @cached_property
    def _observations(self) -> dict[str | None, dg.EventLogRecord]:
        return {each.partition_key: each for each in self._newest(_OBSERVED)}

    @cached_property
    def _statuses(self) -> dict[str, dg.AssetPartitionStatus | None]:
        found = self._instance.get_status_by_partition(self._asset, self._keys, self.partitions)
        return dict(found or {})

    def _newest(self, kind: dg.DagsterEventType) -> Iterator[dg.EventLogRecord]:
        newest = self._instance.get_latest_storage_id_by_partition(self._asset, kind)
        ids = [newest[key] for key in self._keys if key in newest]
        fetch = self._instance.fetch_materializations if kind == _MATERIALIZED else self._instance.fetch_observations
        for start in range(0, len(ids), _PAGE):
            yield from fetch(dg.AssetRecordsFilter(self._asset, storage_ids=ids[start : start + _PAGE]), _PAGE).records

    def _read_colours(self, check: str) -> dict[str | None, Colour]:
        found: dict[str | None, Colour] = {}
        key = dg.AssetCheckKey(self._asset, check)
        # A partitioned run plans even an unpartitioned check for its partitions. The UI shows the newest row of all.
        last = None if self._keys else self._instance.get_latest_asset_check_evaluation_record(key)
        if last and last.status.name == "PLANNED":
            return {None: self._after(last.run_id)}
        for info in self._instance.event_log_storage.get_asset_check_partition_info([key]):
            partition = info.partition_key
            if (status := info.latest_execution_status.name) == "PLANNED":
                found[partition] = self._after(info.latest_planned_run_id)
            else:
                found[partition] = "hidden" if not info.is_current else "failed" if status == "FAILED" else "passed"
        return found

    def _after(self, run_id: str) -> Colour:
        """How Dagster shows what this run planned and has not done."""
        if run_id == self._own_run:
            return "none"
        if not (record := self._run(run_id)) or record.dagster_run.status == dg.DagsterRunStatus.FAILURE:
            return "broken"
        return "skipped" if record.dagster_run.is_finished else "running"
