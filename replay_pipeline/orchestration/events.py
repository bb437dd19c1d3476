"""Outcomes as Dagster's events.

A check counts for a partition only if it points at that partition's newest materialization. So these are generators:
each event must be stored before the next is asked for, as Dagster does with what a step yields.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import dagster as dg

from replay_pipeline.compute.graph import REPRODUCIBLE
from replay_pipeline.orchestration import metadata, names
from replay_pipeline.orchestration.internals import (
    AssetCheckEvaluation,
    AssetCheckEvaluationTargetMaterializationData,
    AssetCheckExecutionRecordStatus,
    PartitionKeyFilter,
)
from replay_pipeline.project.loading import Config
from replay_pipeline.runs.outcomes import Outcome

Event = dg.AssetMaterialization | AssetCheckEvaluation
_PAGE = 500
_EVALUATED = {AssetCheckExecutionRecordStatus.SUCCEEDED, AssetCheckExecutionRecordStatus.FAILED}


class Reporter:
    def __init__(self, instance: dg.DagsterInstance, config: Config, store_id: str | None) -> None:
        self._instance = instance
        self._config = config
        self._store_id = store_id

    def metadata(self, outcome: Outcome) -> metadata.Metadata:
        return metadata.of_materialization(outcome, self._store_id)

    def materializations(self, outcomes: Iterable[Outcome]) -> Iterator[dg.AssetMaterialization]:
        for outcome in outcomes:
            if outcome.built:
                key = names.asset_key(self._config, outcome.asset)
                yield dg.AssetMaterialization(key, partition=outcome.partition, metadata=self.metadata(outcome))

    def checks(self, asset: str, outcomes: Sequence[Outcome]) -> Iterator[AssetCheckEvaluation]:
        """`reproducible` for what was built, and the model's own checks wherever they ran."""
        newest = self._newest(asset, outcomes)
        for outcome in outcomes:
            evaluation = partial(
                AssetCheckEvaluation,
                names.asset_key(self._config, asset),
                partition=outcome.partition,
                target_materialization_data=target(newest.get(outcome.partition)),
                blocking=False,
            )
            for check in outcome.checks:
                yield evaluation(check.name, not check.problem, metadata.of_check(check))
            if outcome.built:
                details = metadata.of_comparison(self._config, outcome)
                yield evaluation(REPRODUCIBLE, outcome.passed, details, description=metadata.verdict(outcome))

    def news(self, outcomes: Sequence[Outcome]) -> Iterator[Event]:
        """For work that Dagster did not plan: a materialization where it lacks the version, then the checks."""
        for asset, found in by_asset(outcomes).items():
            told = {key: _version(record) for key, record in self._newest(asset, found).items()}
            yield from self.materializations(each for each in found if told.get(each.partition) != each.version)
            yield from self.checks(asset, found)

    def _newest(self, asset: str, outcomes: Sequence[Outcome]) -> dict[str | None, dg.EventLogRecord]:
        key = names.asset_key(self._config, asset)
        positions = self._instance.get_latest_storage_id_by_partition(key, dg.DagsterEventType.ASSET_MATERIALIZATION)
        wanted = [positions[outcome.partition] for outcome in outcomes if outcome.partition in positions]
        pages = (wanted[start : start + _PAGE] for start in range(0, len(wanted), _PAGE))
        return {
            record.partition_key: record
            for page in pages
            for record in self._instance.fetch_materializations(
                dg.AssetRecordsFilter(key, storage_ids=page), _PAGE
            ).records
        }


def by_asset(outcomes: Iterable[Outcome]) -> dict[str, list[Outcome]]:
    found: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        found.setdefault(outcome.asset, []).append(outcome)
    return found


def last_evaluation(
    instance: dg.DagsterInstance, check: dg.AssetCheckKey, partition: str | None
) -> dg.EventLogEntry | None:
    records = instance.event_log_storage.get_asset_check_execution_history(
        check, limit=1, status=_EVALUATED, partition_filter=PartitionKeyFilter(key=partition)
    )
    return records[0].event if records else None


def newest_evaluation(instance: dg.DagsterInstance, check: dg.AssetCheckKey) -> AssetCheckEvaluation | None:
    """Of any partition."""
    records = instance.event_log_storage.get_asset_check_execution_history(check, limit=1, status=_EVALUATED)
    return records[0].event.asset_check_evaluation if records and records[0].event else None


def target(record: dg.EventLogRecord | None) -> AssetCheckEvaluationTargetMaterializationData | None:
    if record is None:
        return None
    return AssetCheckEvaluationTargetMaterializationData(
        storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
    )


def _version(record: dg.EventLogRecord) -> object:
    found = record.asset_materialization and record.asset_materialization.metadata.get("version")
    return found and found.value
