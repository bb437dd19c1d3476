"""For storing events in batches."""

from dagster._core.events import AssetObservationData, StepMaterializationData
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable as CHECK_RESULTS
from dagster._core.storage.event_log.schema import AssetEventTagsTable as EVENT_TAGS
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable as EVENTS
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage

__all__ = [
    "CHECK_RESULTS",
    "EVENTS",
    "EVENT_TAGS",
    "AssetObservationData",
    "SqlEventLogStorage",
    "StepMaterializationData",
]
