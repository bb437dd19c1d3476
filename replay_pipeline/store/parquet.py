"""A query's rows as a Parquet file in the store."""

import tempfile
from pathlib import Path

from replay_pipeline import duck
from replay_pipeline.errors import StoreError
from replay_pipeline.store.blobs import Blobs, name_for


def put_rows(blobs: Blobs, folder: str, db: duck.Connection, query: str, options: str) -> str:
    """Returns the file's name. `options` are those of DuckDB's COPY."""
    with tempfile.TemporaryDirectory(prefix="replay-") as scratch:
        file = Path(scratch, "rows.parquet")
        try:
            db.execute(f"COPY ({query}) TO {duck.text(str(file))} ({options})")
        except duck.IOException as error:
            raise StoreError(
                f"A file for the store could not be written: {duck.reason(error)}",
                "Nothing is half stored. Free some space in the temporary folder, or set TMPDIR.",
            ) from None
        name = name_for(folder, file, ".parquet")
        blobs.put(name, file)
    return name
