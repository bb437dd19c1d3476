"""`rerun_checks` on assets that know nothing of this package."""

import json
import re
import shutil
from datetime import date

import dagster as dg
import pandas as pd
import pyarrow as pa
import pytest
from dagster._core.storage.db_io_manager import DbTypeHandler
from dagster_duckdb import DuckDBIOManager, DuckDBResource
from dagster_duckdb.io_manager import DuckDbClient

from replay_pipeline import ReplayError, accept_job, rerun_checks
from replay_pipeline_tests.orchestration.helpers import failure_of, records, span, values

DAYS = ["2026-01-01", "2026-01-02", "2026-01-03"]
DAILY = dg.DailyPartitionsDefinition("2026-01-01", end_date="2026-01-04")
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::dagster.BetaWarning")]


class Handler(DbTypeHandler):
    def __init__(self, kind, fetch):
        self.kind, self.fetch = kind, fetch

    def handle_output(self, context, table_slice, obj, connection):
        connection.register("given", obj)
        name = f"{table_slice.schema}.{table_slice.table}"
        connection.execute(f"CREATE TABLE IF NOT EXISTS {name} AS FROM given LIMIT 0; INSERT INTO {name} FROM given")

    def load_input(self, context, table_slice, connection):
        return getattr(connection.sql(DuckDbClient.get_select_statement(table_slice)), self.fetch)()

    @property
    def supported_types(self):
        return [self.kind]


class Warehouse(DuckDBIOManager):
    """With two handlers, it loads only for an input that has a type."""

    @staticmethod
    def type_handlers():
        return [Handler(pd.DataFrame, "df"), Handler(pa.Table, "to_arrow_table")]


class Deployment:
    def __init__(self, root, instance):
        self.store = root / "store"
        self.instance = instance
        database = str(root / "data.duckdb")
        self.resources = {"warehouse": Warehouse(database=database), "db": DuckDBResource(database=database)}
        self.resources["io_manager"] = dg.FilesystemIOManager(base_dir=str(root / "values"))

    def run(self, assets, partition=None, *, only_checks=False, **options):
        checks = rerun_checks(assets, store=self.store, **options)
        where = {"tags": span(*partition)} if isinstance(partition, tuple) else {"partition_key": partition}
        selection = dg.AssetSelection.all_asset_checks() if only_checks else None
        everything = [*(assets if isinstance(assets, list) else [assets]), *checks]
        return dg.materialize(
            everything, QUIET, self.instance, self.resources, raise_on_error=False, selection=selection, **where
        )

    def check(self, *args, **options):
        """What each evaluation says, by partition or else by asset."""
        result = self.run(*args, **options)
        assert not [event.step_failure_data.error.to_string() for event in result.get_step_failure_events()]
        found = result.get_asset_check_evaluations()
        for each in found:
            assert (each.check_name, each.severity, each.blocking) == (
                "reproducible",
                dg.AssetCheckSeverity.ERROR,
                False,
            )
            assert each.passed == (values(each)["status"] in ("published", "match"))
        return {each.partition or each.asset_key.to_user_string(): values(each) for each in found}

    def statuses(self, *args, **options):
        return [each["status"] for _, each in sorted(self.check(*args, **options).items())]

    def accept(self, config):
        job = dg.Definitions(jobs=[accept_job(self.store)]).resolve_job_def("accept_original")
        return job.execute_in_process(config, self.instance, raise_on_error=False)

    def colours(self, asset):
        check = dg.AssetCheckKey(asset.key, "reproducible")
        infos = self.instance.event_log_storage.get_asset_check_partition_info([check])
        current = {info.partition_key: info.latest_execution_status.value for info in infos if info.is_current}
        return "".join({"SUCCEEDED": "+", "FAILED": "x"}.get(current.get(day), ".") for day in DAYS)


@pytest.fixture
def deployment(tmp_path):
    with dg.DagsterInstance.ephemeral() as instance:
        yield Deployment(tmp_path, instance)


def sales(kind=pd.DataFrame, amount=20, code_version="1"):
    """The third day has no rows."""

    @dg.asset(
        name="sales",
        key_prefix="shop",
        partitions_def=DAILY,
        backfill_policy=dg.BackfillPolicy.single_run(),
        io_manager_key="warehouse",
        metadata={"partition_expr": "day"},
        code_version=code_version,
    )
    def asset(context) -> kind:
        rows = pa.table({"day": [date(2026, 1, 1), date(2026, 1, 2)], "id": [2**62 + 1, 2], "amount": [10, amount]})
        rows = rows.filter([str(day) in context.partition_keys for day in rows["day"].to_pylist()])
        return rows if kind is pa.Table else rows.to_pandas(types_mapper=pd.ArrowDtype)

    return asset


def constant(value, name="plain", **options):
    return dg.asset(name=name, **options)(lambda: value)


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.Table])
def test_ranges_and_single_runs_agree_in_duckdb(deployment, kind):
    assert deployment.statuses(sales(kind), DAYS[1]) == ["published"]
    assert deployment.statuses(sales(kind), (DAYS[0], DAYS[2])) == ["published", "match", "published"]
    assert deployment.statuses(sales(kind), DAYS[2]) == ["match"]
    assert deployment.colours(sales()) == "+++"


def test_a_red_check_and_the_job_that_it_names(deployment):
    deployment.check(sales(), (DAYS[0], DAYS[2]))
    changed = sales(amount=21, code_version="2")
    red = deployment.check(changed, (DAYS[0], DAYS[2]), key="id")[DAYS[1]]
    assert deployment.colours(changed) == "+x+"
    assert red["causes"] == "code_changed"
    assert [(row["amount"], row["amount__was"]) for row in records(red["differing_rows"])] == [(21, 20)]
    assert f"accept_job(store={str(deployment.store)!r})" in red["next_step"]

    proposed = json.loads(re.search(r"\{.*\}", red["next_step"])[0])
    assert "reason is empty" in failure_of(deployment.accept(proposed | {"reason": ""}))
    assert deployment.accept(proposed | {"reason": "A price was wrong."}).success
    assert deployment.colours(changed) == "+++"
    again = deployment.check(changed, DAYS[1])[DAYS[1]]
    assert (again["status"], again["version"]) == ("match", 2)


def test_a_check_alone_judges_what_was_materialized(deployment):
    deployment.check(sales(), DAYS[1])
    dg.materialize([sales(amount=21)], QUIET, deployment.instance, deployment.resources, DAYS[1])
    found = deployment.check(sales(code_version="2"), (DAYS[0], DAYS[1]), only_checks=True)
    assert "never materialized" in found[DAYS[0]]["error"]
    assert found[DAYS[1]]["causes"] == "undetermined"


def test_a_check_that_is_given_no_partition_judges_those_that_were_materialized(deployment):
    assert deployment.check(sales(), only_checks=True) == {}
    deployment.check(sales(), (DAYS[0], DAYS[1]))
    assert deployment.statuses(sales(), only_checks=True) == ["match"] * 2
    assert deployment.colours(sales()) == "++."


@pytest.mark.parametrize(("manager", "status"), [(dg.fs_io_manager, "match"), (dg.mem_io_manager, "published")])
def test_a_check_alone_does_not_fail_for_want_of_a_value(deployment, manager, status):
    asset = constant(pa.table({"a": [1]}), io_manager_def=manager)
    assert deployment.check(asset, only_checks=True) == {}
    deployment.check(asset)
    assert deployment.statuses(asset, only_checks=True) == [status]


def test_files_of_static_and_multi_dimensional_partitions(deployment):
    keys = ["it's 100%", "é ü"]
    static = dg.StaticPartitionsDefinition(keys)

    @dg.asset(partitions_def=static)
    def regions(context):
        return pd.DataFrame({"key": [context.partition_key]})

    for each in keys:
        assert deployment.check(regions, each)[each]["status"] == "published"
    assert deployment.statuses(regions, tuple(keys), only_checks=True) == ["match"] * 2

    @dg.asset(
        partitions_def=dg.MultiPartitionsDefinition({"day": DAILY, "region": static}),
        io_manager_key="warehouse",
        metadata={"partition_expr": {"day": "day", "region": "region"}},
    )
    def cells(context) -> pa.Table:
        return pa.Table.from_pylist([each.keys_by_dimension for each in context.partition_keys])

    first, last = (dg.MultiPartitionKey({"day": DAYS[0], "region": each}) for each in keys)
    assert deployment.statuses(cells, (first, last)) == ["published"] * 2
    assert deployment.statuses(cells, last) == ["match"]


def test_several_assets_of_every_kind(deployment):
    def assets(stamp, total):
        rows = pd.DataFrame({"id": [1], "total": [total], "loaded_at": [stamp]})

        @dg.multi_asset(outs={"a": dg.AssetOut(key=["x", "same"]), "b": dg.AssetOut(key=["y", "same"])})
        def pair():
            return rows, pa.table({"id": [5]})

        @dg.op
        def make():
            return rows[["id"]]

        @dg.graph_asset
        def graph():
            return make()

        @dg.asset(ins={"given": dg.AssetIn(["x", "same"])}, io_manager_def=dg.mem_io_manager)
        def after(given):
            return given[["id"]]

        @dg.asset
        def silent() -> None: ...

        return [pair, graph, after, silent, constant(7, "number")]

    options = {"ignore": ["loaded_at"], "key": {"x/same": "id"}}
    deployment.check(assets(1, 10), **options)
    found = deployment.check(assets(2, 11), **options)
    assert {name: each["status"] for name, each in found.items()} == {
        "x/same": "mismatch",
        **dict.fromkeys(("y/same", "graph", "after"), "match"),
        **dict.fromkeys(("silent", "number"), "failed"),
    }
    assert found["x/same"]["causes"] == "undetermined"
    assert "'loaded_at', which is not a column of this asset" in found["graph"]["explanation"]
    assert "int, which is not a table" in found["number"]["error"]
    assert "`read`" in found["silent"]["error"]
    assert deployment.accept({"asset": "x/same", "reason": "Right."}).get_asset_check_evaluations()[0].passed


def test_read_gets_one_partition_and_resources(deployment):
    @dg.asset(partitions_def=DAILY, backfill_policy=dg.BackfillPolicy.single_run(), required_resource_keys={"shift"})
    def days() -> None: ...

    def read(context, db: DuckDBResource):
        assert (context.asset_key, context.partition_keys) == (days.key, [context.partition_key])
        if context.partition_key == DAYS[1]:
            raise OSError("no such table")
        with db.get_connection() as connection:
            day = context.partition_time_window.start.day + context.resources.shift
            return connection.sql(f"SELECT {day} AS day").df()

    deployment.resources["shift"] = 1
    found = deployment.check(days, (DAYS[0], DAYS[2]), read=read)
    assert [each["status"] for each in found.values()] == ["published", "failed", "published"]
    assert "OSError: no such table" in found[DAYS[1]]["error"]
    assert deployment.statuses(days, DAYS[2], read={days: read}) == ["match"]


def test_a_value_for_the_whole_range_is_no_partition(deployment):
    asset = constant(pa.table({"a": [1]}), partitions_def=DAILY, io_manager_def=dg.mem_io_manager)
    assert deployment.statuses(asset, (DAYS[0], DAYS[1])) == ["failed"] * 2


def test_an_asset_that_carries_its_resources(deployment):
    assets = dg.with_resources([constant(pa.table({"a": [1]}))], {"io_manager": dg.mem_io_manager})
    result = dg.materialize([*assets, *rerun_checks(assets, deployment.store)], QUIET, deployment.instance)
    assert result.get_asset_check_evaluations()[0].passed


def test_an_empty_disk_is_no_first_build(deployment):
    asset = constant(pa.table({"a": [1]}), partitions_def=DAILY)
    lost = deployment.check(asset, DAYS[0])[DAYS[0]]["store_id"]
    shutil.rmtree(deployment.store / "ledger")
    assert deployment.check(asset, DAYS[0])[DAYS[0]]["causes"] == "storage_damaged"
    shutil.rmtree(deployment.store)
    for day in DAYS[:2]:
        assert f'replaces="{lost}"' in failure_of(deployment.run(asset, day))
    assert not deployment.store.exists()
    assert deployment.statuses(asset, DAYS[0], replaces=lost) == ["published"]


def test_a_store_on_s3_needs_no_disk(deployment, s3, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    deployment.store = s3.url
    first, second = (constant(pa.table({"a": [number]}), partitions_def=DAILY) for number in (1, 2))
    assert deployment.statuses(first, DAYS[0]) + deployment.statuses(second, DAYS[0]) == ["published", "mismatch"]
    assert deployment.accept({"asset": "plain", "all": True, "reason": "Right."}).success
    assert deployment.statuses(second, DAYS[0]) == ["match"]
    assert [each.name for each in tmp_path.iterdir()] == ["values"]


def test_definitions_load_without_touching_the_store(deployment):
    assets = [sales(), constant(1), dg.AssetSpec("outside")]
    checks = rerun_checks(assets, store=deployment.store)
    assert [type(each) for each in checks] == [dg.AssetChecksDefinition] * 3
    jobs = [accept_job(deployment.store), dg.define_asset_job("nightly", [assets[0]])]
    dg.Definitions.validate_loadable(
        dg.Definitions(assets, asset_checks=checks, jobs=jobs, resources=deployment.resources)
    )
    assert not deployment.store.exists()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"assets": ["plain"]}, "not an asset"),
        ({"key": {"plian": "id"}}, "Did you mean 'plain'"),
        ({"key": "id", "ignore": ["id"]}, "in both"),
        ({"ignore": [1]}, "names of columns"),
        ({"read": lambda: 1}, "first parameter is the context"),
    ],
)
def test_bad_arguments(options, problem):
    with pytest.raises(ReplayError, match=problem):
        rerun_checks(**{"assets": constant(1), "store": "unused"} | options)
