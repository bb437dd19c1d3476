"""Tags that Dagster puts on runs and events.

Dagster's constants for them are private. The strings are safe to repeat here, because every instance has them stored.
"""

PARTITION = "dagster/partition"
RANGE_START = "dagster/asset_partition_range_start"
RANGE_END = "dagster/asset_partition_range_end"
BACKFILL_ID = "dagster/backfill"
SCHEDULE_NAME = "dagster/schedule_name"
GRPC_INFO = ".dagster/grpc_info"
CODE_VERSION = "dagster/code_version"
DATA_VERSION = "dagster/data_version"
INPUT_DATA_VERSION = "dagster/input_data_version"
INPUT_EVENT_POINTER = "dagster/input_event_pointer"
# An output with this in its metadata lets later steps run, and gives no materializations.
ALREADY_REPORTED = "__source_asset_observation__"
