"""`rerun_checks` on values that are ordinary in pandas, and the job that its next step names."""

import json
import re

import dagster as dg
import pandas as pd
import pyarrow as pa
import pytest
from dagster_duckdb import DuckDBIOManager

from replay_pipeline import accept_job
from replay_pipeline.runs.baselines.comparison import CheckedAsset, PartitionValue, compare_with_baseline
from replay_pipeline.sql.sandbox import open_sandbox
from replay_pipeline.store import Store
from replay_pipeline_tests.orchestration.helpers import failure_of
from replay_pipeline_tests.orchestration.test_existing import DAILY, DAYS, Deployment, Handler, sales

pytestmark = pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
MONTHS = pd.period_range("2026-01", periods=3, freq="M")
COLUMNS = {
    "cut": lambda n: pd.cut([1, n, 99], [0, 1, 3, 9]),
    "qcut": lambda n: pd.qcut([0.0, 1.5, n], 2),
    "intervals": lambda n: pd.interval_range(0, n),
    "periods": lambda n: MONTHS + n,
    "categories of periods": lambda n: pd.Categorical(MONTHS + n),
    "sparse": lambda n: pd.arrays.SparseArray([0, n]),
    "empty dicts": lambda n: [{}] * n + [None],
    "nested empty dicts": lambda n: [{"a": {}, "b": [{}], "n": n}],
    "empty lists": lambda n: [[]] * n,
}


@pytest.fixture
def deployment(tmp_path):
    with dg.DagsterInstance.ephemeral() as instance:
        yield Deployment(tmp_path, instance)


@pytest.mark.parametrize("name", [*COLUMNS, "arrow"])
def test_a_column_matches_itself_and_no_other(tmp_path, name):
    def value(n):
        return pd.DataFrame({"x": COLUMNS[name](n)}) if name in COLUMNS else pa.table({"x": [{}] * n})

    store = Store.at("store", tmp_path)
    with open_sandbox("UTC") as sandbox:
        found = [
            compare_with_baseline(store, sandbox, CheckedAsset(["a"]), PartitionValue(None, value(n))).status
            for n in (2, 2, 5)
        ]
    assert found == ["published", "match", "mismatch"]


@pytest.mark.parametrize("name", ["_change", "_copies", "amount__was", "_partition", "_version", "_hash", "net", "c0"])
def test_a_column_may_have_a_name_that_we_use(tmp_path, name):
    store, checked = Store.at("store", tmp_path), CheckedAsset(["a"], key=["id"])
    tables = [pa.table({"id": [1], name: [n], "amount": [n * 10]}) for n in (2, 2, 3)]
    with open_sandbox("UTC") as sandbox:
        found = [compare_with_baseline(store, sandbox, checked, PartitionValue(None, each)) for each in tables]
    assert [each.status for each in found] == ["published", "match", "mismatch"]
    (row,) = found[-1].sample.to_pylist()
    assert [*row.values()] == ["changed", 1, 1, 3, 2, 30, 20]


class SkipsEmpty(Handler):
    """As dagster-duckdb-pandas does."""

    def handle_output(self, context, table_slice, obj, connection):
        if not obj.empty:
            super().handle_output(context, table_slice, obj, connection)
        return {"dagster/partition_row_count": len(obj)}


class Frames(DuckDBIOManager):
    @staticmethod
    def type_handlers():
        return [SkipsEmpty(pd.DataFrame, "df")]


@pytest.mark.slow
def test_an_empty_first_partition_has_no_table_yet(deployment, tmp_path):
    deployment.resources["warehouse"] = Frames(database=str(tmp_path / "data.duckdb"))
    filled = {DAYS[1]}

    @dg.asset(partitions_def=DAILY, io_manager_key="warehouse", metadata={"partition_expr": "day"})
    def orders(context) -> pd.DataFrame:
        return pd.DataFrame({"day": [pd.Timestamp(context.partition_key)]})[: int(context.partition_key in filled)]

    assert [deployment.statuses(orders, DAYS[day]) for day in (0, 1, 0)] == [["published"], ["published"], ["match"]]
    filled.add(DAYS[0])
    assert deployment.statuses(orders, DAYS[0]) == ["mismatch"]
    with deployment.resources["db"].get_connection() as db:
        db.execute("DROP TABLE public.orders")
    assert deployment.statuses(orders, (DAYS[0], DAYS[1]), only_checks=True) == ["failed", "failed"]


@pytest.mark.slow
def test_the_next_step_names_the_job_and_the_job_names_what_is_missing(deployment):
    job = dg.Definitions(jobs=[accept_job(f"{deployment.store}/", name="bless")]).resolve_job_def("bless")
    deployment.check(sales(), DAYS[1])
    step = deployment.check(sales(amount=21), DAYS[1])[DAYS[1]]["next_step"]
    assert "launch the job bless " in step
    assert "accept_original" not in step
    config = json.loads(re.search(r"\{.*\}", step)[0]) | {"reason": "A price was wrong."}
    partitions = config.pop("partitions")
    refused = failure_of(job.execute_in_process(config, deployment.instance, raise_on_error=False))
    assert 'Add "partitions"' in refused
    assert DAYS[1] in refused
    assert job.execute_in_process(config | {"partitions": partitions}, deployment.instance).success
    assert deployment.statuses(sales(amount=21), DAYS[1]) == ["match"]
