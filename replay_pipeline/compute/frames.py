"""Arrow to pandas and back, with no value changed on the way."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from replay_pipeline.errors import BuildError
from replay_pipeline.timeline.arrays import contiguous, to_arrow

# Plain NumPy integers and booleans have no NULL, and a float cannot stand in for a large integer.
_INTEGERS = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
_NULLABLE = {pa.type_for_alias(name.lower()): pd.api.types.pandas_dtype(name) for name in _INTEGERS}
_NULLABLE[pa.bool_()] = pd.BooleanDtype()


def to_frame(table: pa.Table, zone: str) -> pd.DataFrame:
    columns = {name: _series(column, zone) for name, column in zip(table.column_names, table.columns, strict=True)}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)))


def from_frame(frame: pd.DataFrame, known: Iterable[pa.Schema] = ()) -> pa.Table:
    """A column with no value to tell its type takes that of its namesake in `known`, and otherwise has none."""
    frame = with_labels(frame)
    if not len(frame.columns) or not all(isinstance(name, str) and name for name in frame.columns):
        raise BuildError(
            f"its columns are {list(frame.columns)[:5]}.", "Return at least one, and name each with a string."
        )
    types = {field.name: field.type for schema in known for field in schema}
    arrays = [_array(str(name), frame.iloc[:, place], types.get(name)) for place, name in enumerate(frame.columns)]
    return pa.Table.from_arrays(arrays, names=list(frame.columns))


def with_labels(frame: pd.DataFrame) -> pd.DataFrame:
    """An index becomes columns, unless it only numbers the rows or repeats a column: rows get sorted."""
    labels = {}
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level).to_series().reset_index(drop=True)
        if name is None and (pd.api.types.is_integer_dtype(values) or not len(values)):
            continue
        name = name or ("index" if frame.index.nlevels == 1 else f"level_{level}")
        if name not in frame.columns:
            labels[name] = values
        elif not values.equals(frame[name].reset_index(drop=True)):
            raise BuildError(f"its index and a column are both named {name}.", "Rename one, or drop the index.")
    return pd.concat([pd.DataFrame(labels), frame.reset_index(drop=True)], axis=1) if labels else frame


def _series(column: pa.ChunkedArray, zone: str) -> "pd.Series[Any]":
    kind = column.type
    if pa.types.is_dictionary(kind):
        column = column.cast(pa.string())
    elif pa.types.is_timestamp(kind) and kind.tz:
        column = column.cast(pa.timestamp(kind.unit, zone))
    elif pa.types.is_interval(kind):
        column = _as_durations(column)
    # NumPy's floats have NaN for NULL, so they cannot hold both; nested values would lose their inner types.
    if pa.types.is_nested(kind) or (pa.types.is_floating(kind) and pc.any(pc.is_nan(column)).as_py()):
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    try:
        series: pd.Series[Any] = column.to_pandas(types_mapper=_NULLABLE.get)
    except (ValueError, OverflowError) as error:
        raise BuildError(f"a {kind} has no value in pandas: {error}.", "Leave it out, or cast it to text.") from None
    return series


def _as_durations(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """A month has no fixed length, so a column with any stays as it is, and becomes DateOffsets."""
    array = contiguous(column)
    layout = np.dtype([("months", np.int32), ("days", np.int32), ("nanoseconds", np.int64)])
    parts = np.frombuffer(array.buffers()[1] or b"", layout, len(array), array.offset * layout.itemsize)
    valid = array.is_valid().to_numpy(zero_copy_only=False)
    if parts["months"][valid].any():
        return column
    microseconds = parts["days"].astype(np.int64) * 86_400_000_000 + parts["nanoseconds"] // 1000
    return to_arrow(microseconds, valid).cast(pa.duration("us"))


def _array(name: str, series: "pd.Series[Any]", known: pa.DataType | None) -> pa.Array:
    try:
        array = pa.array(series, from_pandas=not isinstance(series.dtype, pd.ArrowDtype))
        if pa.types.is_dictionary(array.type):
            array = array.cast(array.type.value_type)
        _refuse_lossy(series, array.type)
        # pandas makes a column of floats from an empty list.
        if pa.types.is_null(array.type) or (not len(array) and pa.types.is_float64(array.type)):
            return pa.nulls(len(array), pa.string() if known and pa.types.is_dictionary(known) else known or pa.null())
        if known is not None and _is_decimal_within(array.type, known):
            return array.cast(known)
        # pandas 2 and 3 choose different units for the same times.
        if pa.types.is_timestamp(array.type) and not (known is not None and known == array.type == pa.timestamp("ns")):
            return array.cast(pa.timestamp("us", "UTC" if array.type.tz else None))
        if pa.types.is_duration(array.type):
            return array.cast(pa.duration("us"))
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise BuildError(
            f"column {name} cannot be stored exactly: {error.args[0]}.",
            "Give it one plain type, with to_timestamp() or astype(str) say, and round times to microseconds.",
        ) from None
    return array


def _refuse_lossy(series: "pd.Series[Any]", kind: pa.DataType) -> None:
    """Arrow would keep only a Period's ordinal, and takes the type of a column of objects from its first."""
    if getattr(kind, "extension_name", "").startswith("pandas."):
        raise TypeError(f"it is a {series.dtype}")
    if series.dtype == object and pa.types.is_temporal(kind):
        forms = {(isinstance(each, datetime), getattr(each, "tzinfo", None) is None) for each in series.dropna()}
        if len(forms) > 1:
            raise TypeError("it mixes dates, times with a zone and times without one")
        if any(each.as_unit("us") != each for each in series if isinstance(each, pd.Timestamp | pd.Timedelta)):
            raise TypeError("it has nanoseconds")
    if series.dtype == object and pa.types.is_binary(kind) and any(isinstance(each, str) for each in series):
        raise TypeError("it mixes text and bytes")


def _is_decimal_within(found: pa.DataType, known: pa.DataType) -> bool:
    """Decimal objects carry no precision, so Arrow finds a different one in every partition."""
    both = pa.types.is_decimal(found) and pa.types.is_decimal(known)
    return bool(both and found.scale == known.scale and found.precision <= known.precision)
