"""Aggregates of the values whose ranges cover each place. No place's result depends on the other places."""

import numpy as np
import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.timeline.arrays import Array, contiguous, to_arrow, to_numpy
from replay_pipeline.timeline.ranges import Ranges

_NOISE = 2.0**-100  # a pair of floats has 106 bits


def sums(values: pa.ChunkedArray, ranges: Ranges) -> pa.Array:
    """Raises OverflowError."""
    if pa.types.is_floating(values.type):
        return to_arrow(ranges.float_total(to_numpy(values)))
    wide = contiguous(values.cast(pa.decimal128(38, getattr(values.type, "scale", 0))))
    limbs = np.frombuffer(wide.buffers()[1] or b"", np.uint32, count=4 * len(wide), offset=16 * wide.offset)
    totals = ranges.wide_total(limbs.reshape(-1, 4))
    return pa.Array.from_buffers(wide.type, len(totals), [None, pa.py_buffer(totals.reshape(-1))])


def distinct(db: duck.Connection, values: pa.ChunkedArray, ranges: Ranges) -> Ranges:
    """The ranges, trimmed so that those of equal values do not overlap."""
    table = pa.Table.from_arrays([values, to_arrow(ranges.first), to_arrow(ranges.last)], ["value", "low", "high"])
    with duck.registered(db, {"_ranges": table}):
        trimmed = db.sql("""
            SELECT greatest(low, max(high) OVER earlier) AS rest, high FROM _ranges
            WINDOW earlier AS (PARTITION BY value ORDER BY low ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
            QUALIFY rest < high
        """).to_arrow_table()
    return Ranges(to_numpy(trimmed[0]), to_numpy(trimmed[1]), ranges.size)


def deviations(db: duck.Connection, values: pa.ChunkedArray, ranges: Ranges) -> Array:
    """The sample's standard deviation. Its two terms nearly cancel, so each is carried as a float and its error."""
    with duck.registered(db, {"_values": pa.Table.from_arrays([values], ["value"])}):
        floats = to_numpy(db.sql("SELECT value::DOUBLE FROM _values").to_arrow_table()[0])
    count, twice = ranges.total().astype(float), Ranges(np.tile(ranges.first, 2), np.tile(ranges.last, 2), ranges.size)
    with np.errstate(all="ignore"):
        total, total_error = ranges.float_total_in_two(floats)
        squares, squares_error = twice.float_total_in_two(np.concatenate(_product(floats, floats)))
        (left, left_error), (right, right_error) = _product(count, squares), _product(total, total)
        errors = left_error - right_error + (count * squares_error - (2 * total + total_error) * total_error)
        spread = left - right + errors
        variance: Array = np.where(spread < left * _NOISE, 0, spread) / (count * (count - 1))
        return np.sqrt(variance)


def _product(one: Array, other: Array) -> tuple[Array, Array]:
    """The rounded product, and exactly what the rounding lost: Dekker's method."""
    (a, b), (c, d), rounded = _halves(one), _halves(other), one * other
    return rounded, a * c - rounded + a * d + b * c + b * d


def _halves(values: Array) -> tuple[Array, Array]:
    scaled = values * (2**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high
