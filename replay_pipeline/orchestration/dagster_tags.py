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
DATA_VERSION_IS_USER_PROVIDED = "dagster/data_version_is_user_provided"
