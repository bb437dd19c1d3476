"""What people pass to `Project`, and do with its frames."""

import warnings
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pytest

from replay_pipeline import Project
from replay_pipeline_tests.analysis.test_joins import TWO_CLOCKS, with_facts
from replay_pipeline_tests.runs.helpers import DAILY, DAYS
from replay_pipeline_tests.support import statuses


@pytest.fixture
def project(folder):
    return Project.load(with_facts(folder, *TWO_CLOCKS).root)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([1, 0]),
        pd.Index([7, 7]),
        pd.Index(["y", "x"], name="loan"),
        pd.MultiIndex.from_tuples([("y", 1), ("x", 0)], names=["loan", "part"]),
    ],
    ids=["swapped", "repeated", "named", "levels"],
)
def test_a_joined_column_can_be_assigned_back(project, index):
    loans = pd.DataFrame({"who": "a", "at": ["2026-01-10", "2026-01-21"]}, index=index)
    joined = project.join("f", loans, on="who", at="at")
    loans["limit"] = joined.f_v
    assert loans.limit.tolist() == [100, 70]
    assert all(len(joined.groupby(name)) == 2 for name in index.names if name)


def test_only_a_midnight_without_a_zone_warns(project):
    with pytest.warns(UserWarning, match="pass '2026-01-20' or a date.*pass '2026-01-20T00:00'"):
        assert project.asof("f", pd.Timestamp("2026-01-20")).v.tolist() == [100]
    with warnings.catch_warnings(action="error"):
        moments = ["2026-01-20", date(2026, 1, 20), "2026-01-20T00:00", datetime(2026, 1, 20, tzinfo=UTC)]
        assert [project.asof("f", each).v.item() for each in moments] == [70, 70, 100, 100]


def test_dates_can_come_as_datetime64(project):
    sql = "SELECT unnest([DATE '2026-01-05', DATE '9999-12-31', NULL]) AS day"
    assert project.query(sql, "2026-01-10").day.tolist()[:2] == [date(2026, 1, 5), date.max]
    days = Project.load(project.root, date_as_object=False).query(sql, "2026-01-10").day
    assert ((days == "2026-01-05").tolist(), days.dt.year.max()) == ([True, False, False], 9999)


@pytest.mark.slow
def test_polars_decisions_a_timedelta_and_weeks(project):
    polars = pytest.importorskip("polars")
    loans = polars.DataFrame({"who": ["a", "a"], "at": [datetime(2026, 1, 10, 12), datetime(2026, 1, 21, 12)]})
    for decisions in (loans, loans.cast({"who": polars.Categorical}).lazy()):
        joined = project.join("f", decisions, on="who", at="at", max_age=pd.Timedelta("14D"), agg="sum:v:2w")
        assert (joined.f__status.tolist(), joined.f_v_sum_2w.tolist()) == (["ok", "stale"], [100, pd.NA])


@pytest.mark.slow
def test_a_model_may_return_a_polars_frame(folder):
    pytest.importorskip("polars")
    folder.with_events(*DAILY, end=DAYS[0]).write(
        "models/polar.py",
        """
        from decimal import Decimal
        import polars as pl
        from replay_pipeline import model

        @model
        def polar(totals, run):
            own = {"n": [2**53 + 1, None], "x": [float("nan"), None], "m": [Decimal("1.50"), None], "l": [["a"], None]}
            return pl.DataFrame(own).with_columns(day=run.partition_date, kind=pl.lit("a", pl.Categorical))
        """,
    )
    folder.backfill()
    full, empty = sorted(folder.api.show("polar", DAYS[0]).to_pylist(), key=lambda row: row["n"] is None)
    assert str(full.pop("x")) == "nan"
    assert full == {"n": 2**53 + 1, "m": Decimal("1.50"), "l": ["a"], "day": date.fromisoformat(DAYS[0]), "kind": "a"}
    assert [empty[name] for name in "nxml"] == [None] * 4
    assert statuses(folder.api.verify(), "polar") == ["match"]
