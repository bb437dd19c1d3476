"""Dagster's webserver, with the newest partitions counted back from their `end`.

Dagster counts them back from today. So its plots are empty for a project that ended over 120 partitions ago.
"""

from typing import Any

from dagster._core.definitions.partitions.definition import TimeWindowPartitionsDefinition
from dagster_webserver.cli import main

_paginated: Any = TimeWindowPartitionsDefinition.get_paginated_partition_keys


def _until_the_end(self: TimeWindowPartitionsDefinition, context: Any, *arguments: Any, **options: Any) -> Any:
    has_ended = self.end and self.end < context.effective_dt
    return _paginated(self, context.updated(self.end, None) if has_ended else context, *arguments, **options)


if __name__ == "__main__":
    TimeWindowPartitionsDefinition.get_paginated_partition_keys = _until_the_end  # type: ignore[method-assign]
    main()  # type: ignore[no-untyped-call]
