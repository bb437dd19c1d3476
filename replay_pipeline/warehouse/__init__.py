"""Views of each model's published partitions, and of its newest, in `warehouse.duckdb` or on any other connection."""

from replay_pipeline.warehouse.file import WAREHOUSE, connect, refresh
from replay_pipeline.warehouse.preview import clear_preview, write_preview
from replay_pipeline.warehouse.views import LATEST, Models, Published, newest, published, schemas, view

__all__ = [
    "LATEST",
    "WAREHOUSE",
    "Models",
    "Published",
    "clear_preview",
    "connect",
    "newest",
    "published",
    "refresh",
    "schemas",
    "view",
    "write_preview",
]
