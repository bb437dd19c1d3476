"""Search every table and file that an export of this store has made at one of today's destinations."""

from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory

from replay_pipeline import duck
from replay_pipeline.exports.destinations import open_destination
from replay_pipeline.exports.parquet import ParquetFiles
from replay_pipeline.exports.postgres import PostgresSchema
from replay_pipeline.exports.selection import table_name
from replay_pipeline.project.loading import Config
from replay_pipeline.store import StoreView
from replay_pipeline.traces import scanning
from replay_pipeline.traces.values import Values


def holding(
    db: duck.Connection, config: Config, store: StoreView, export: str, models: Collection[str], values: Values
) -> list[str]:
    """The tables or files that hold a value. Old object versions are deleted first, since no export needs them."""
    with open_destination(config, store, export) as destination:
        if isinstance(destination, PostgresSchema):
            cells = destination.cells(values.all, values.pattern) if values.all else ()
            return sorted({f"the table {table}" for table, cell in cells if values.in_cell(cell)})
        assert isinstance(destination, ParquetFiles)
        found = list[str]()
        for model in map(table_name, models):
            destination.delete_old_versions(model)
            with TemporaryDirectory(prefix="replay-") as folder:
                files = destination.local_copies(model, Path(folder)) if values.all else {}
                found += sorted(files[each] for each in scanning.in_files(db, files, values))
        return found
