"""What the comparison with dbt takes for the same rows."""

import math

import pyarrow as pa
import pytest

from replay_pipeline import duck
from replay_pipeline.runs.dbt.agreement import agree, steady_columns
from replay_pipeline.sql.sandbox import Rows


def rows(**columns):
    table = pa.table(columns)
    return Rows(table, {name: "DOUBLE" if table[name].type == pa.float64() else "BIGINT" for name in columns})


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ([0.1 + 0.2, 5.0, None], [None, 5.0, 0.3], True),
        ([1e-17, 1.0], [0.0, 1.0], True),
        ([math.nan, math.inf], [math.inf, math.nan], True),
        ([math.inf], [1e308], False),
        ([100.0], [100.00001], False),
        ([1e18, 5.0], [1e18, 900.0], False),
        ([1.0, None], [1.0, 0.0], False),
        ([1, 1, 2], [1, 2, 2], False),
    ],
)
def test_only_order_and_the_last_digits_of_floats_are_no_difference(one, other, expected):
    with duck.connect() as db:
        assert agree(db, rows(x=one), rows(x=other), ["x"]) is expected


def test_of_two_columns_that_a_tie_pairs_the_one_with_more_values_stays():
    one, other = (
        rows(place=places, id=[1, 2, 3, 4], x=[1.0, 1.0, 2.0, 2.0]) for places in ([1, 2, 1, 2], [2, 1, 1, 2])
    )
    with duck.connect() as db:
        assert steady_columns(db, one, [one, other], [*one.columns]) == ["id", "x"]
        assert steady_columns(db, one, [rows(place=[1], id=[1], x=[1.0])], [*one.columns]) is None
