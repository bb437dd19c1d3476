"""One view per model over its published partitions, in `warehouse.duckdb` or on any other connection."""

from replay_pipeline.warehouse.file import WAREHOUSE, connect, refresh
from replay_pipeline.warehouse.preview import clear_preview, write_preview
from replay_pipeline.warehouse.views import Models, Published, published, view

__all__ = [
    "WAREHOUSE",
    "Models",
    "Published",
    "clear_preview",
    "connect",
    "published",
    "refresh",
    "view",
    "write_preview",
]
