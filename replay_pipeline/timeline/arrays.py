"""Arrow and NumPy views of the same memory. pyarrow's own conversions import pandas, which costs more than a run."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]


def to_numpy(column: pa.Array | pa.ChunkedArray) -> Array:
    """A column of numbers without NULLs."""
    array = contiguous(column)
    return np.from_dlpack(array) if len(array) else np.empty(0, dtype=str(array.type))


def to_arrow(values: Array, valid: NDArray[np.bool_] | None = None) -> pa.Array:
    validity = None if valid is None else _bitmap(valid)
    return pa.Array.from_buffers(pa.type_for_alias(values.dtype.name), len(values), [validity, pa.py_buffer(values)])


def contiguous(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def picked(column: pa.ChunkedArray, indices: Array, valid: NDArray[np.bool_]) -> pa.Array | pa.ChunkedArray:
    """The values at the indices, and NULL where they are not valid. Arrow is thrice as quick if it meets no NULL."""
    if column.null_count or not len(column) or not pa.types.is_primitive(column.type):
        return column.take(to_arrow(indices, valid))
    values = contiguous(column).take(to_arrow(indices))
    return pa.Array.from_buffers(values.type, len(values), [_bitmap(valid), values.buffers()[1]])


def by_first_column(table: pa.Table) -> pa.Table | None:
    """The sorted table, if its first column is a unique integer. That is several times as quick as DuckDB's sort."""
    if not pa.types.is_integer(table[0].type) or table[0].null_count:
        return None
    order = np.argsort(first := to_numpy(table[0]))
    return table.take(to_arrow(order)).combine_chunks() if np.diff(first[order]).all() else None


def where(table: pa.Table, chosen: NDArray[np.bool_]) -> pa.Table:
    """The chosen rows. Unlike `take`, this does not first copy the table into one piece."""
    return table.filter(pa.Array.from_buffers(pa.bool_(), len(chosen), [None, _bitmap(chosen)]))


def _bitmap(valid: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(valid, bitorder="little"))


def at_least_one(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """A reader's batches, or else an empty one that has its schema."""
    first = next(iter(reader), None)
    if first is None:
        yield pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in reader.schema], schema=reader.schema)
    else:
        yield first
        yield from reader


def repeated(text: str, count: int) -> pa.Array:
    encoded = text.encode()
    offsets = np.arange(count + 1, dtype=np.int32) * len(encoded)
    return pa.Array.from_buffers(pa.string(), count, [None, pa.py_buffer(offsets), pa.py_buffer(encoded * count)])


def first_rows(table: pa.Table, limit: int) -> pa.Table:
    """A copy, where a slice would keep the whole table in memory."""
    return table.take(to_arrow(np.arange(min(limit, len(table)))))
