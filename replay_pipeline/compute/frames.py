"""Arrow to pandas and back, with no value changed on the way."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from replay_pipeline.errors import BuildError

# Plain NumPy integers and booleans have no NULL, and a float cannot stand in for a large integer.
_INTEGERS = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
_NULLABLE = {pa.type_for_alias(name.lower()): pd.api.types.pandas_dtype(name) for name in _INTEGERS}
_NULLABLE[pa.bool_()] = pd.BooleanDtype()


def to_frame(table: pa.Table, zone: str) -> pd.DataFrame:
    columns = {name: _series(column, zone) for name, column in zip(table.column_names, table.columns, strict=True)}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)))


def from_frame(frame: pd.DataFrame, known: Iterable[pa.Schema] = ()) -> pa.Table:
    """A named index becomes columns. A column with no value to tell its type takes that of its namesake in `known`."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    if not len(frame.columns) or not all(isinstance(name, str) and name for name in frame.columns):
        raise BuildError(
            f"its columns are {list(frame.columns)[:5]}.", "Return at least one, and name each with a string."
        )
    types = {field.name: field.type for schema in known for field in schema}
    arrays = [_array(str(name), frame.iloc[:, place], types.get(name)) for place, name in enumerate(frame.columns)]
    return pa.Table.from_arrays(arrays, names=list(frame.columns))


def _series(column: pa.ChunkedArray, zone: str) -> "pd.Series[Any]":
    kind = column.type
    if pa.types.is_dictionary(kind):
        column = column.cast(pa.string())
    elif pa.types.is_timestamp(kind) and kind.tz:
        column = column.cast(pa.timestamp(kind.unit, zone))
    # NumPy's floats have NaN for NULL, so they cannot hold both; nested values would lose their inner types.
    exact = pa.types.is_nested(kind) or pa.types.is_interval(kind)
    if exact or (pa.types.is_floating(kind) and pc.any(pc.is_nan(column)).as_py()):
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    series: pd.Series[Any] = column.to_pandas(types_mapper=_NULLABLE.get)
    return series


def _array(name: str, series: "pd.Series[Any]", known: pa.DataType | None) -> pa.Array:
    try:
        array = pa.array(series, from_pandas=not isinstance(series.dtype, pd.ArrowDtype))
        if pa.types.is_dictionary(array.type):
            array = array.cast(array.type.value_type)
        if known is not None and pa.types.is_null(array.type):
            return pa.nulls(len(array), pa.string() if pa.types.is_dictionary(known) else known)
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
            "Give it one type, and round times to microseconds.",
        ) from None
    return array


def _is_decimal_within(found: pa.DataType, known: pa.DataType) -> bool:
    """Decimal objects carry no precision, so Arrow finds a different one in every partition."""
    both = pa.types.is_decimal(found) and pa.types.is_decimal(known)
    return bool(both and found.scale == known.scale and found.precision <= known.precision)
