"""A query's rows as a Parquet file in the store."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from replay_pipeline import duck
from replay_pipeline.errors import StoreError
from replay_pipeline.store.blobs import Blobs, name_for

# With more open at once, DuckDB would close some files early, and write a second one for their number.
_FILES_AT_ONCE = 64
# A reader holds a whole page twice, packed and unpacked. DuckDB would make them up to 100 MB.
_PAGES = "DATA_PAGE_SIZE_LIMIT 4194304"


def put_rows(blobs: Blobs, folder: str, db: duck.Connection, query: str, options: str) -> str:
    """Returns the file's name. `options` are those of DuckDB's COPY."""
    with _copied(db, query, options) as file:
        return _put(blobs, folder, file)


def put_parts(
    blobs: Blobs, folder: str, db: duck.Connection, query: str, options: str, numbers: Sequence[int]
) -> dict[int, str]:
    """A file for each of the sorted `numbers` that the query's column `_part` has, without that column."""
    names = {}
    for start in range(0, len(numbers), _FILES_AT_ONCE):
        some = numbers[start : start + _FILES_AT_ONCE]
        rows = f"FROM ({query}) WHERE _part BETWEEN {some[0]} AND {some[-1]}"
        with _copied(db, rows, f"{options}, PARTITION_BY (_part)") as parent:
            for part in parent.glob("*"):
                (file,) = part.iterdir()
                names[int(part.name.partition("=")[2])] = _put(blobs, folder, file)
    return names


@contextmanager
def _copied(db: duck.Connection, query: str, options: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="replay-") as scratch:
        target = Path(scratch, "rows")
        try:
            db.execute(f"COPY ({query}) TO {duck.text(str(target))} ({options}, {_PAGES})")
        except duck.IOException as error:
            raise StoreError(
                f"A file for the store could not be written: {duck.reason(error)}",
                "Nothing is half stored. Free some space in the temporary folder, or set TMPDIR.",
            ) from None
        yield target


def _put(blobs: Blobs, folder: str, file: Path) -> str:
    name = name_for(folder, file, ".parquet")
    blobs.put(name, file)
    return name
