"""Store what a run plans with one statement for each asset and check. Dagster takes one for each partition."""

from typing import Any

import dagster as dg
import sqlalchemy

from replay_pipeline.orchestration.event_batches import Row, row_of, stored_time
from replay_pipeline.orchestration.event_template import Template
from replay_pipeline.orchestration.internals.event_log import (
    AssetCheckEvaluationPlanned,
    AssetMaterializationPlannedData,
)
from replay_pipeline.orchestration.internals.event_tables import CHECK_RESULTS, EVENTS, SqlEventLogStorage


class PlannedInBatches(SqlEventLogStorage):
    """It comes before one of Dagster's classes among the bases of an event log."""

    @property
    def supports_partition_subset_in_asset_materialization_planned_events(self) -> bool:
        """So a run plans each asset with one event. The asset's status still needs a row for each partition."""
        return True

    def store_event(self, event: dg.EventLogEntry) -> None:
        super().store_event(event)
        planned = event.dagster_event and event.dagster_event.event_specific_data
        if isinstance(planned, AssetMaterializationPlannedData) and planned.partitions_subset:
            asset, shared = planned.asset_key, row_of(event) | {"timestamp": stored_time(event.timestamp)}
            template = Template(lambda values: _with(event, AssetMaterializationPlannedData(asset, *values)), [""])
            keys = planned.partitions_subset.get_partition_keys()
            self._insert(EVENTS, [{**shared, "event": template.filled([key]), "partition": key} for key in keys])

    def store_asset_check_event(self, event: dg.EventLogEntry, event_id: int | None) -> None:
        """Dagster writes a planned check anew for each partition, in a statement that SQLite may find too long."""
        planned = event.get_dagster_event().event_specific_data
        if not isinstance(planned, AssetCheckEvaluationPlanned) or not planned.partitions_subset:
            return super().store_asset_check_event(event, event_id)
        bare = AssetCheckEvaluationPlanned(asset_key=planned.asset_key, check_name=planned.check_name)
        shared = {
            "asset_key": planned.asset_key.to_string(),
            "check_name": planned.check_name,
            "run_id": event.run_id,
            "execution_status": "PLANNED",
            "evaluation_event": dg.serialize_value(_with(event, bare)),
            "evaluation_event_timestamp": stored_time(event.timestamp),
            "evaluation_event_storage_id": event_id,
        }
        keys = planned.partitions_subset.get_partition_keys()
        return self._insert(CHECK_RESULTS, [{**shared, "partition": key} for key in keys])

    def _insert(self, table: sqlalchemy.Table, rows: list[Row]) -> None:
        with self.index_connection() as connection:
            connection.execute(table.insert(), rows)


def _with(entry: dg.EventLogEntry, data: Any) -> dg.EventLogEntry:
    return entry._replace(dagster_event=entry.get_dagster_event()._replace(event_specific_data=data, message=""))
