"""Dagster's PostgreSQL event log, with the same settings and tables. Only planning a run is quicker."""

from collections.abc import Mapping
from typing import Any

from dagster_postgres import PostgresEventLogStorage

from replay_pipeline.orchestration.planned_events import PlannedInBatches


class PostgresEventLog(PlannedInBatches, PostgresEventLogStorage):
    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Mapping[str, Any]) -> Any:
        """Dagster's method knows the settings, but always makes its own class."""
        storage = PostgresEventLogStorage.from_config_value(inst_data, config_value)
        storage.__class__ = cls
        return storage
