"""The check results that Dagster has stored."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import dagster as dg

if TYPE_CHECKING:
    from replay_pipeline.orchestration.internals.check_records import (
        AssetCheckEvaluationTargetMaterializationData,
        PartitionKeyFilter,
    )


def last_check_event(
    instance: dg.DagsterInstance, check: dg.AssetCheckKey, partition: str | None
) -> dg.EventLogEntry | None:
    from replay_pipeline.orchestration.internals.check_records import PartitionKeyFilter

    return _last_event(instance, check, PartitionKeyFilter(key=partition))


def last_evaluation(
    instance: dg.DagsterInstance, check: dg.AssetCheckKey, partition: str | None
) -> dg.AssetCheckEvaluation | None:
    event = last_check_event(instance, check, partition)
    return event.asset_check_evaluation if event else None


def last_evaluation_of_any_partition(
    instance: dg.DagsterInstance, check: dg.AssetCheckKey
) -> dg.AssetCheckEvaluation | None:
    event = _last_event(instance, check, None)
    return event.asset_check_evaluation if event else None


def last_events(
    instance: dg.DagsterInstance, check: dg.AssetCheckKey, partitions: Collection[str | None], *, only_failed: bool
) -> dict[str | None, dg.EventLogEntry]:
    """The last result of each of the partitions that has one."""
    from replay_pipeline.orchestration.internals.check_records import AssetCheckExecutionRecordStatus as Status

    found, waiting, cursor = dict[str | None, dg.EventLogEntry](), set(partitions), None
    history = instance.event_log_storage.get_asset_check_execution_history
    statuses = {Status.FAILED} if only_failed else {Status.FAILED, Status.SUCCEEDED}
    while waiting and (records := history(check, min(len(waiting), 450) + 50, cursor, statuses)):
        for record in records:
            if record.partition in waiting and record.event:
                found[record.partition] = record.event
                waiting.remove(record.partition)
        cursor = records[-1].id
    return found


def check_target(materialization: dg.EventLogRecord | None) -> "AssetCheckEvaluationTargetMaterializationData | None":
    """The pointer from a check's result to the materialization that it judged."""
    from replay_pipeline.orchestration.internals.check_records import AssetCheckEvaluationTargetMaterializationData

    if materialization is None:
        return None
    return AssetCheckEvaluationTargetMaterializationData(
        storage_id=materialization.storage_id, run_id=materialization.run_id, timestamp=materialization.timestamp
    )


def _last_event(
    instance: dg.DagsterInstance, check: dg.AssetCheckKey, partitions: "PartitionKeyFilter | None"
) -> dg.EventLogEntry | None:
    from replay_pipeline.orchestration.internals.check_records import AssetCheckExecutionRecordStatus as Status

    records = instance.event_log_storage.get_asset_check_execution_history(
        check, limit=1, status={Status.SUCCEEDED, Status.FAILED}, partition_filter=partitions
    )
    return records[0].event if records else None
