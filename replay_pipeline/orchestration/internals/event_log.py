"""For our subclasses of the event log."""

from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationPlanned
from dagster._core.events import AssetMaterializationPlannedData
from dagster._core.storage.event_log import SqliteEventLogStorage

__all__ = ["AssetCheckEvaluationPlanned", "AssetMaterializationPlannedData", "SqliteEventLogStorage"]
