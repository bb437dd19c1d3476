"""Projects on which a rerun alone would repeat a difference from dbt. Compiling is slow, so one holds most cases."""

import json
import re
import shutil
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest

from replay_pipeline.errors import ProjectError
from replay_pipeline.intake.scaffold import init
from replay_pipeline.orchestration import build_definitions
from replay_pipeline_tests.dbt.helpers import calls, counting_dbt, needs_dbt
from replay_pipeline_tests.runs.helpers import DAYS, edit
from replay_pipeline_tests.support import Folder, tuples

pytestmark = [pytest.mark.slow, needs_dbt, pytest.mark.filterwarnings("ignore::UserWarning")]
ORDERS = """\
id,name,size,cents,_fivetran_active,_fivetran_deleted,_row,loaded_at
1,Ann,low,150,true,false,7,2026-01-01 10:00
2,ann,high,900,false,false,8,2026-01-01 11:00
3,Bo,medium,250,true,true,9,2026-01-01 12:00
4,,low,300,false,false,1,2026-01-02 12:00
4,Bo,low,300,false,false,1,2026-01-03 12:00
5,Cy,low,300,false,false,1,2026-01-04 12:00
"""
STAND_INS = {
    "spine.sql": "SELECT unnest(range(max(id))) AS id FROM stg",
    "seen.sql": "SELECT id, loaded_at FROM orders UNION SELECT id, loaded_at FROM past.orders",
    "scores.py": "from replay_pipeline import model\n@model\ndef scores(stg): return stg[['id']].assign(score=2)",
}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    root = tmp_path_factory.mktemp("cases")
    shutil.copytree(Path(__file__).with_name("cases_dbt"), root / "dbt")
    (folder := Folder(root / "own")).write("data/orders/a.csv", ORDERS)
    init(folder.root, root / "dbt" / "dbt_project.yml")
    text = re.sub(r"(?m)^# (kind = .log.|key = \[.id.\])", r"\1", read(folder))
    text = re.sub(r"(?m)^end = .*", f'end = "{DAYS[4]}"', text)
    given = f'command = "bin/dbt"\nvars = {{ outside = "{root}/leak.csv" }}\n#'
    folder.write("replay.toml", text.replace('# command = "dbt"', given))
    for name, code in STAND_INS.items():
        folder.write(f"models/{name}", code)
    counting_dbt(folder)
    folder.done = folder.replay("backfill", "--direct", "--to", DAYS[2], "--format", "json", status=1)
    return folder


@pytest.fixture
def project(published, tmp_path):
    return Folder(shutil.copytree(published.root.parent, tmp_path / "copy") / "own")


def read(folder):
    return (folder.root / "replay.toml").read_text()


def outcomes(published, asset):
    return [each for each in json.loads(published.done.stdout) if each["asset"] == asset]


def row(folder, asset, day=DAYS[0]):
    (found,) = tuples(table := folder.api.show(asset, day), *table.column_names)
    return found


def test_sources_are_as_the_warehouse_had_them_and_the_profile_is_used(published):
    assert not re.search("retracted|query", read(published))
    assert row(published, "active") == (400, 9)
    assert row(published, "texts") == ("2026-01-01 10:00:00", date(2026, 1, 2), "live", 1, 2)


def test_enums_collations_and_json_reach_the_models_downstream(published):
    assert row(published, "levels") == ("high", 2, '{"k":1}')


def test_an_incremental_model_is_whole_beside_a_test_that_does_not_compile(published):
    assert len(published.api.show("growing", DAYS[0])) == 3
    assert "The dbt test fails is not run" in published.done.stderr


def test_a_contract_and_its_constraints_are_checks(published):
    assert [each["status"] for each in outcomes(published, "promised")] == ["published", "failed", "published"]
    assert "contract_not_null_name found 1 row" in outcomes(published, "promised")[1]["error"]
    assert {"contract_primary_key_id", "contract_check_cents"} < {*published.api.graph().checks["promised"]}
    for each in outcomes(published, "mistyped"):
        assert "column = id, contract = VARCHAR, model = INTEGER" in each["error"]


def test_a_test_with_thresholds_shows_its_rows(published):
    assert re.search(r"all_low_warning found 2 rows, such as value_field = (high|medium)", published.done.stderr)


def test_stand_ins_are_listed_and_read_by_dbts_models(published):
    assert row(published, "combined", DAYS[2]) == (4, 8, 5)
    listed = dict(tuples(published.api.check(), "asset", "stands_in_for"))
    assert {name for name, file in listed.items() if file} == {"spine", "seen", "scores"}
    assert listed["scores"] == "../dbt/models/stg/scores.py"


def test_ties_and_last_digits_are_no_difference_and_do_not_spread(published):
    assert {each["status"] for name in ("tied", "after_tie", "rounded") for each in outcomes(published, name)} == {
        "published"
    }


def test_a_model_that_differs_fails_with_the_rows_and_the_verdict_is_kept_without_them(project, published):
    assert "Comparing 18 models with `dbt build` on the rows of 2026-01-03" in published.done.stderr
    for each in outcomes(published, "hooked"):
        assert re.search(r"(?s)differs from `dbt build`.*Only in dbt: id = 1, cents = 151", each["error"])
    before = calls(project)
    (again,) = project.backfill(DAYS[3], DAYS[3], select="hooked")[-1:]
    assert (again.status, calls(project)) == ("failed", before)
    assert f"verify --dbt --from {DAYS[2]}" in again.error
    assert [
        name for name in project.store.names() if "comparisons" in name and b"151" in project.store.read(name)
    ] == []


def test_a_file_inside_the_folder_and_what_only_other_warehouses_know_are_no_obstacle(published):
    assert row(published, "dollars") == (Decimal("13.00"), 0)


def test_dbt_reaches_nothing_outside_its_folder(published):
    for each in outcomes(published, "leaky"):
        assert re.search(r"(?s)needs something outside.*leaky-hooks", each["error"])
    assert not (published.root.parent / "leak.csv").exists()


def test_a_model_without_rows_is_compared_once_it_has_some(project, published):
    assert "Not yet compared with dbt: rare. For 2026-01-03, there are no rows." in published.done.stderr
    assert "`dbt build` on the rows of 2026-01-02" in published.done.stderr  # where `passing` has one
    before = len(calls(project))
    for day, runs in (DAYS[3], 1), (DAYS[4], 1):
        assert project.backfill(day, day, select="rare")[-1].status == "published"
        assert len(calls(project)) == before + runs


def test_verify_compares_on_request(project):
    found = project.json("verify", "--dbt", "--select", "+levels", "--select", "hooked", "--select", "rare", status=1)
    assert {(each["asset"], each["partition"], each["status"]) for each in found} == {
        ("stg", DAYS[2], "match"),
        ("levels", DAYS[2], "match"),
        ("hooked", DAYS[2], "failed"),
        ("rare", DAYS[2], "skipped"),
    }


def test_descriptions_reach_dagster_as_markdown(published):
    definitions = build_definitions(published.root)
    specs = {spec.key.path[-1]: spec for spec in definitions.resolve_all_asset_specs() if len(spec.key.path) == 2}
    assert specs["orders"].description.endswith("| Size | Cents |\n|---|---|\n| low | under 200 |\n\nFrom the *till*.")
    described = {
        name: {each.name: each.description for each in specs[name].metadata["dagster/column_schema"].columns}
        for name in ("orders", "stg")
    }
    assert described["orders"]["id"] == "The **order**."
    assert described["stg"]["size"].startswith("How big it is.\n\n*From* orders.")
    checks = {spec.name: spec for each in definitions.assets for spec in each.check_specs}
    assert checks["all_low"].description.startswith("Most orders are `low`.\n\n")


@pytest.mark.parametrize(
    ("target", "words"),
    [("cloud", "(?s)type postgres.*150 / 100.*as_duckdb = true"), ("tokyo", "Asia/Tokyo"), ("nulls", "null_order")],
)
def test_a_profile_under_which_sql_means_something_else_is_refused(project, monkeypatch, target, words):
    (elsewhere := project.root / "profiles").mkdir()
    shutil.move(project.root / "../dbt/profiles.yml", elsewhere)
    monkeypatch.setenv("DBT_PROFILES_DIR", str(elsewhere))
    monkeypatch.setenv("CASES_TARGET", target)
    with pytest.raises(ProjectError, match=words):
        project.api.check()


def upgraded(project, monkeypatch):
    (file,) = (project.root / ".replay-cache/dbt").iterdir()
    assert any(re.search(r"dbt_core-.*dist-info", each) for each in json.loads(file.read_text())["reading"]["files"])
    file.write_text(file.read_text().replace("dbt_core-", "dbt_core-older-"))


@pytest.mark.parametrize(
    "change",
    [
        lambda project, monkeypatch: monkeypatch.setenv("RATE_EUR", "3"),
        lambda project, monkeypatch: project.write("../dbt/.env", "RATE_EUR=3"),
        lambda project, monkeypatch: edit(project, "bin/dbt", "exec", "exec "),
        lambda project, monkeypatch: edit(project, "replay.toml", "[dbt]", '[dbt]\ntarget = "cloud"\nas_duckdb = true'),
        lambda project, monkeypatch: monkeypatch.setenv("DBT_ENV_CUSTOM_ENV_ZONE", "3"),
        upgraded,
    ],
)
def test_what_dbt_read_is_followed_and_nothing_else(project, monkeypatch, change):
    project.write("refuse", "")
    monkeypatch.setenv("RATE_USD", "3")
    project.write("models/mine.sql", "SELECT 1 AS n"), project.api.check()
    change(project, monkeypatch)
    with pytest.raises(ProjectError, match="dbt parse failed"):
        project.api.check()


def test_what_is_refused_or_named_and_how_to_go_on(project, published, monkeypatch):
    assert re.search(r"raw.old_orders is looked up by unioned.*\[sources.raw_old_orders\]", published.done.stderr)
    old = 'path = "old.csv"\nkind = "dump"\nkey = ["id"]\navailable = "always"\ncolumns = { id = "integer" }'
    project.write("replay.toml", f"{read(project)}\n[sources.raw_old_orders]\n{old}"), project.write("old.csv", "id\n9")
    shutil.rmtree(project.root / "models")
    project.write("../dbt/models/combined.sql", "from {{ ref('spine') }}")
    project.write(
        "../dbt/models/secret.sql",
        "select '{{ env_var('TOKEN') }}'::int as n from range(1), \"{{ env_var('TOKEN') }}\"",
    )
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    monkeypatch.setenv("RATE_EUR", "3")
    edit(
        project,
        "../dbt/dbt_project.yml",
        '"]',
        '", "delete from lake.main.nothing", "delete from raw.orders where id = 3"]',
    )
    (project.root / "../dbt/tests/fails.sql").unlink()
    faults = {name: str(error) for name, error in project.api.graph().faults.items()}
    assert re.search(r'(?s)hook cases-on-run-start-2 changes rows of orders.*"cases-on-run-start-2"', faults["texts"])
    assert "`@model def scores(stg)`" in faults["scores"]
    assert "models/seen.sql" in faults["seen"]
    assert "${TOKEN}" in faults["secret"]
    assert not [file for file in (project.root / ".replay-cache/dbt").iterdir() if "hunter2" in file.read_text()]
    edit(
        project,
        "replay.toml",
        "[dbt]",
        '[dbt]\nexclude = ["cases-on-run-start-[12]", "all_low", "leaky-hooks", "typo"]',
    )
    project.write("models/hooked.sql", "SELECT id, cents + 1 AS cents FROM orders")
    api = project.api
    assert (api.graph().check_names("stg"), api.graph().warnings[-1].split()[-1]) == ([], "typo.")
    assert re.search(r"(?s)reads rows.*models/spine.sql", str(api.graph().faults["combined"]))
    outcomes = project.backfill(DAYS[0], DAYS[0], select=["raw_old_orders", "hooked", "leaky", "unioned", "texts"])
    assert {each.asset for each in outcomes if each.status != "published"} == {"unioned", "texts"}
    api.restate(DAYS[0], DAYS[0], select=["unioned", "texts"], reason="the old orders, and a new rate")
    assert (row(project, "unioned"), row(project, "texts")[-1]) == ((4,), 3)


def test_init_drafts_sources_whose_seeds_are_disabled_and_asks_for_what_is_not_stated(folder):
    tables = "[{name: a, columns: [{name: x}, {name: _row, data_type: int}]}, {name: b}, {name: c}, {name: d}]"
    folder.write("dbt/models/s.yml", f"sources: [{{name: raw, tables: {tables}}}]")
    switches = "{p: {+enabled: \"{{ var('load', false) }}\", c: {+enabled: true}}}"
    folder.write("dbt/dbt_project.yml", f"name: p\nseeds: {switches}")
    for name in "abc":
        folder.write(f"dbt/seeds/{name}.csv", "x\n1\n")
    (folder.root / "own/data").mkdir(parents=True)
    duckdb.execute(f"COPY (SELECT 1 AS n, 1.5::REAL AS r, 2::BIGINT AS b) TO '{folder.root}/own/data/d.parquet'")
    init((own := Folder(folder.root / "own")).root, folder.root / "dbt")
    assert re.findall(r"\[sources.(\w+)\]", read(own)) == ["a", "b", "d"]
    assert 'a = { _row = "BIGINT" }\nd = { n = "INTEGER", r = "FLOAT" }' in read(own)
    assert "sources.a: columns: Which type has x in the warehouse?" in own.replay("check", status=2).stderr
