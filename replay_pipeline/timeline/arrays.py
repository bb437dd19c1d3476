"""Arrow and NumPy views of the same memory. pyarrow's own conversions import pandas, which costs more than a run."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def to_numpy(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """A column of numbers without NULLs."""
    array = contiguous(column)
    return np.from_dlpack(array) if len(array) else np.empty(0, dtype=str(array.type))


def to_arrow(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(pa.type_for_alias(values.dtype.name), len(values), [validity, pa.py_buffer(values)])


def contiguous(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def repeated(text: str, count: int) -> pa.Array:
    encoded = text.encode()
    offsets = np.arange(count + 1, dtype=np.int32) * len(encoded)
    return pa.Array.from_buffers(pa.string(), count, [None, pa.py_buffer(offsets), pa.py_buffer(encoded * count)])


def first_rows(table: pa.Table, limit: int) -> pa.Table:
    """A copy, where a slice would keep the whole table in memory."""
    return table.take(to_arrow(np.arange(min(limit, len(table)))))
