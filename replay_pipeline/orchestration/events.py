"""Outcomes as Dagster's events.

A check counts for a partition only if it points at that partition's newest materialization. So these are generators:
each event must be stored before the next is asked for, as Dagster does with what a step yields.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial

import dagster as dg

from replay_pipeline.compute.graph import REPRODUCIBLE, Graph
from replay_pipeline.orchestration import leftovers, metadata, names, standing
from replay_pipeline.orchestration.internals import (
    AssetCheckEvaluation,
    AssetCheckEvaluationTargetMaterializationData,
    AssetCheckExecutionRecordStatus,
    PartitionKeyFilter,
)
from replay_pipeline.orchestration.metadata import Metadata
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.store import Store

Event = dg.AssetMaterialization | dg.AssetObservation | AssetCheckEvaluation
_PAGE = 500
_EVALUATED = {AssetCheckExecutionRecordStatus.SUCCEEDED, AssetCheckExecutionRecordStatus.FAILED}


class Reporter:
    """`store` must have been opened after the work that is reported."""

    def __init__(self, instance: dg.DagsterInstance, graph: Graph, store: Store) -> None:
        self._instance = instance
        self._graph = graph
        self._config = graph.config
        self._store = store
        self._differing = cache(partial(standing.differing, graph, store))

    def metadata(self, outcome: Outcome) -> Metadata:
        return metadata.of_materialization(outcome, self._store.id, standing.decision(self._store, outcome))

    def materializations(self, outcomes: Iterable[Outcome]) -> Iterator[dg.AssetMaterialization]:
        for outcome in outcomes:
            if outcome.built and outcome.version:
                key = names.asset_key(self._config, outcome.asset)
                yield dg.AssetMaterialization(key, partition=outcome.partition, metadata=self.metadata(outcome))

    def checks(self, asset: str, outcomes: Sequence[Outcome]) -> Iterator[AssetCheckEvaluation]:
        """`reproducible` for what was built, and the model's own checks wherever they ran.

        Where one did not run and Dagster has lost sight of its result, that result is shown again.
        """
        key, newest = names.asset_key(self._config, asset), self._newest(asset, outcomes)
        own = [dg.AssetCheckKey(key, name) for name in self._graph.check_names(asset)]
        lost = {check: leftovers.without_result(self._instance, check) for check in own}
        for outcome in outcomes:
            evaluation = partial(
                AssetCheckEvaluation,
                key,
                partition=outcome.partition,
                target_materialization_data=target(newest.get(outcome.partition)),
                blocking=False,
            )
            for check in outcome.checks:
                yield evaluation(check.name, not check.problem, metadata.of_check(check))
            if not outcome.built:
                continue
            for each in () if outcome.checks else own:
                if outcome.partition in lost[each] and (last := self._last_result(each, outcome)):
                    yield evaluation(each.name, last.passed, last.metadata)
            yield evaluation(
                REPRODUCIBLE, outcome.passed, self._compared(outcome), description=metadata.verdict(outcome)
            )

    def news(self, outcomes: Sequence[Outcome]) -> Iterator[Event]:
        """For work that Dagster did not plan: a materialization where it lacks the version, then the checks.

        It lacks the version too where a failed run has left a published partition marked as failed.
        """
        for asset, found in by_asset(self._graph, outcomes).items():
            told = {key: _version(record) for key, record in self._newest(asset, found).items()}
            failed = leftovers.failed(self._instance, self._config, asset, [each.partition for each in found])
            yield from self.materializations(
                each for each in found if told.get(each.partition) != each.version or each.partition in failed
            )
            yield from self._acknowledgements(asset, found)
            yield from self.checks(asset, found)

    def _compared(self, outcome: Outcome) -> Metadata:
        differing = () if outcome.passed else self._differing(outcome.partition)
        select = standing.connected(self._graph, [outcome.asset], differing)
        return metadata.of_comparison(self._config, outcome, standing.decision(self._store, outcome), select)

    def _acknowledgements(self, asset: str, outcomes: Sequence[Outcome]) -> Iterator[dg.AssetObservation]:
        """Each once. It publishes nothing, so it is no materialization."""
        key = names.asset_key(self._config, asset)
        for outcome in outcomes:
            if outcome.status == "acknowledged":
                details = metadata.of_decision(standing.decision(self._store, outcome))
                observed = dg.AssetRecordsFilter(key, asset_partitions=[outcome.partition])
                last = [each.asset_observation for each in self._instance.fetch_observations(observed, 1).records]
                if not any(each and details.items() <= each.metadata.items() for each in last):
                    details = {"status": outcome.status, "version": outcome.version, **details}
                    yield dg.AssetObservation(key, metadata.verdict(outcome), details, outcome.partition)

    def _last_result(self, check: dg.AssetCheckKey, outcome: Outcome) -> AssetCheckEvaluation | None:
        """A check's last result, if it was of this version."""
        event = last_evaluation(self._instance, check, outcome.partition)
        last = event.asset_check_evaluation if event else None
        if not last or not last.target_materialization_data:
            return None
        judged = self._records(check.asset_key, [last.target_materialization_data.storage_id])
        return last if [_version(record) for record in judged] == [outcome.version] else None

    def _newest(self, asset: str, outcomes: Sequence[Outcome]) -> dict[str | None, dg.EventLogRecord]:
        key = names.asset_key(self._config, asset)
        positions = self._instance.get_latest_storage_id_by_partition(key, dg.DagsterEventType.ASSET_MATERIALIZATION)
        wanted = [positions[outcome.partition] for outcome in outcomes if outcome.partition in positions]
        return {record.partition_key: record for record in self._records(key, wanted)}

    def _records(self, key: dg.AssetKey, ids: list[int]) -> Iterator[dg.EventLogRecord]:
        for start in range(0, len(ids), _PAGE):
            page = dg.AssetRecordsFilter(key, storage_ids=ids[start : start + _PAGE])
            yield from self._instance.fetch_materializations(page, _PAGE).records


def by_asset(graph: Graph, outcomes: Iterable[Outcome]) -> dict[str, list[Outcome]]:
    """Without the models that were removed from the project: the ledger keeps them, but they are no assets."""
    found: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        found.setdefault(outcome.asset, []).append(outcome)
    return {asset: own for asset, own in found.items() if asset in graph}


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
