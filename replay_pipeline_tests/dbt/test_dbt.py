"""A dbt project, through the real dbt."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from replay_pipeline.errors import ProjectError, UsageError
from replay_pipeline.intake.scaffold import init
from replay_pipeline.orchestration import build_definitions
from replay_pipeline_tests import fork_server
from replay_pipeline_tests.dbt.helpers import calls, counting_dbt, needs_dbt
from replay_pipeline_tests.runs.helpers import DAYS, edit
from replay_pipeline_tests.support import DBT, Folder, statuses, tuples

pytestmark = [pytest.mark.slow, needs_dbt]
ORIGINAL = Path(__file__).with_name("shop_dbt")
ORDERS = """\
id,customer_id,status,cents,placed_at,loaded_at
1,1,PAID,1000,2026-01-01 09:00,2026-01-01 10:00
2,2,placed,2550,2026-01-01 11:00,2026-01-01 12:00
2,2,paid,2500,2026-01-01 11:00,2026-01-03 12:00
3,3,paid,700,2026-01-02 11:00,2026-01-03 12:00
1,1,refunded,1000,2026-01-01 09:00,2026-01-05 10:00
"""
PEOPLE = (
    "id,email,country,loaded_at\n1,A@x,NO,2026-01-01\n2,b@x,NO,2026-01-01\n2,b@x,SE,2026-01-04\n3,c@x,SE,2026-01-04\n"
)
PRICES = """
[sources.prices]
path = "prices/*.csv"
kind = "dump"
key = ["id"]
available = { filename = "%Y-%m-%d" }
columns = { id = "integer", price = "integer" }
"""


def files_of(root):
    return {file.relative_to(root): file.read_bytes() for file in root.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    root = tmp_path_factory.mktemp("dbt")
    shutil.copytree(ORIGINAL, root / "shop_dbt")
    init(root / "shop", root / "shop_dbt" / "dbt_project.yml")
    folder = Folder(root / "shop")
    text = (folder.root / "replay.toml").read_text()
    text = re.sub("start = .*", f'start = "{DAYS[0]}"\nend = "{DAYS[4]}"', text).replace("# clock", "clock")
    text = text.replace('loaded_at = "?"', 'loaded_at = "timestamp"').replace('= "?"', '= "text"')
    text = text.replace('# kind = "log"', 'kind = "log"').replace('# key = ["id"]', 'key = ["id"]')
    folder.write(
        "replay.toml",
        text.replace('# command = "dbt"', 'vars = { vat = 0.25 }\ncommand = "bin/dbt"\nas_duckdb = true') + PRICES,
    )
    folder.write("data/raw_orders/a.csv", ORDERS), folder.write("data/people/a.csv", PEOPLE)
    folder.write("prices/2026-01-01.csv", "id,price\n1,5\n"), folder.write("prices/2026-01-04.csv", "id,price\n1,6\n")
    counting_dbt(folder)
    folder.outcomes = folder.backfill()
    return folder


@pytest.fixture
def shop(published, tmp_path):
    return Folder(shutil.copytree(published.root.parent, tmp_path / "copy") / "shop")


def test_evidence_recomputes_a_model_from_its_sources_and_seeds(published, tmp_path):
    evidence = published.api.evidence("by_country", DAYS[4], tmp_path / "evidence")
    printed = subprocess.check_output([sys.executable, evidence / "check.py"], text=True)
    assert re.search("(?s)Taken as given  countries, 3 rows: a fixed table.*Recomputed      by_country", printed)
    assert duckdb.connect().read_parquet(str(evidence / "inputs/people.parquet")).columns == ["id", "country"]
    with pytest.raises(UsageError, match="a folder that dbt reads"):
        published.api.evidence("by_country", DAYS[4], published.root.parent / "shop_dbt/seeds/evidence")
    assert [
        file for file, content in files_of(evidence).items() if str(published.root.parent).encode() in content
    ] == []


def test_each_model_equals_dbt_build_on_a_day_that_the_comparison_did_not_see(published, tmp_path):
    day = DAYS[2]
    api, project = published.api, Folder(shutil.copytree(ORIGINAL, tmp_path / "dbt"))
    shutil.copytree(project.root / "kit", project.root / "dbt_packages" / "kit")
    edit(project, "dbt_project.yml", "grant usage on schema {{ target.schema }} to nobody", "select 1")
    edit(project, "models/marts/price_list.sql", "grant select on {{ this }} to nobody", "select 1")
    edit(project, "models/marts/order_age.sql", "'current_date'", f"\"date '{day}'\"")
    output = "{type: duckdb, path: out.duckdb, attach: [{path: lake.duckdb}], settings: {TimeZone: UTC}}"
    project.write("profiles.yml", f"warehouse: {{target: a, outputs: {{a: {output}}}}}")
    with duckdb.connect(project.root / "lake.duckdb") as db:
        for source, table in ("raw_orders", '"Orders Export"'), ("people", "people"), ("prices", "prices"):
            db.register("known", api.asof(source, day))
            db.execute(f"CREATE SCHEMA IF NOT EXISTS raw; CREATE TABLE raw.{table} AS FROM known")
        db.execute(f"COPY raw.prices TO '{project.root}/seeds/prices.csv'")
    command = [fork_server.command("dbt"), "build", "--vars", "vat: 0.25", "--no-send-anonymous-usage-stats"]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    with duckdb.connect(project.root / "out.duckdb") as db:
        db.execute(f"ATTACH '{project.root}/lake.duckdb'")
        tables = dict(db.sql("SELECT table_name, table_schema FROM information_schema.tables").fetchall())
        models = api.graph().models
        assert len(models) == 16
        for name in models:
            table = name.replace("price_list", "the_prices")
            theirs = db.sql(f"FROM {tables[table]}.{table} ORDER BY ALL").to_arrow_table()
            assert api.show(name, day).to_pylist() == theirs.to_pylist(), name


def test_the_dbt_project_is_untouched_and_compiled_once(published):
    assert set(statuses(published.outcomes)) == {"published"}
    assert set(statuses(published.api.verify(record=False))) == {"match"}
    assert files_of(published.root.parent / "shop_dbt") == files_of(ORIGINAL)
    assert calls(published) == ["parse 1", *["build 1"] * 3]  # compiling at two times, and comparing


def test_check_lists_seeds_and_fast_paths(published):
    rows = {asset: rest for asset, *rest in tuples(published.api.check(), "asset", "kind", "computed")}
    assert (rows["countries"][0], rows["prices"][0]) == ("seed", "dump")
    assert rows["stg_orders"] == rows["stg_people"] == rows["orders"] == ["sql", "once"]
    assert str(published.api.show("countries", DAYS[0]).schema.types[2]) == "decimal128(4, 2)"


def test_dbts_tests_are_checks_or_warnings(published, shop):
    warned = {(each.partition, each.warnings[0].split()[2][:13]) for each in published.outcomes if each.warnings}
    assert warned == {(DAYS[2], "relationships"), (DAYS[4], "accepted_valu")}
    graph = shop.api.graph()
    assert "source_unique_raw_orders_id" in graph.checks["stg_orders"]
    assert graph.check_names("stg_prices") == ["not_null_prices_id"]  # of a seed that is declared as a source
    assert graph.key("daily_revenue") == ["day"]
    assert graph.check_names("daily_revenue") == ["not_null_int_paid_order_id", "revenue_adds_up"]
    edit(shop, "replay.toml", f'end = "{DAYS[4]}"', 'end = "2026-01-06"')
    shop.write("data/raw_orders/b.csv", f"{ORDERS.split()[0]}\n9,1,paid,-5,2026-01-06,2026-01-06\n")
    outcomes = {each.asset: each for each in shop.backfill("2026-01-06")}
    assert "kit_positive_stg_orders_amount found 1 row" in outcomes["stg_orders"].error
    assert (outcomes["customers"].status, outcomes["price_list"].status) == ("skipped", "published")


def test_dagster_shows_lineage_and_descriptions(published):
    specs = {spec.key.path[-1]: spec for spec in build_definitions(published.root).resolve_all_asset_specs()}
    assert {dep.asset_key.path[-1] for dep in specs["customers"].deps} == {"stg_orders", "orders", "stg_people"}
    assert specs["stg_orders"].description.startswith("One row for each *order*.")


def test_a_pinned_rerun_needs_no_dbt(shop):
    shop.write("models/mine.sql", "SELECT count(*) AS n FROM customers"), shop.backfill(select="mine")
    shop.write("models/late.py", "import replay_pipeline\n@replay_pipeline.model\ndef late(unbuilt): return unbuilt")
    settings = '[models.unbuilt_too.checks]\nnone = "FROM unbuilt_either"\n[models.orders]\nkey = ["order_id"]\n'
    edit(shop, "replay.toml", "[sources.prices]", f"{settings}[sources.prices]")
    for folder in "../shop_dbt", "bin", ".replay-cache":
        shutil.rmtree(shop.root / folder)
    assert statuses(shop.api.verify(pinned=True)) == ["match"] * 5 * 20
    assert "no dbt_project.yml" in shop.replay("verify", status=2).stderr


REFUSED = {
    "stamped": ("select '{{ run_started_at.strftime('%Y') }}' as year", "its Jinja reads the clock"),
    "aliased": ("{% set d = modules.datetime.date %} select {{ d.today().month }} as m", "its Jinja reads the clock"),
    "leap": ("select {{ 1 if run_started_at.strftime('%m%d') == '0229' else 0 }} as n", "its Jinja reads the clock"),
    "spine": ("select {{ run_query('select current_date').rows[0][0].year if execute }} as y", "its Jinja reads"),
    "pivoted": (
        "select {{ run_query('select count(*) from ' ~ ref('orders')).rows[0][0] if execute }} as n -- {{ "
        "ref('orders') }}",
        "reads rows",
    ),
    "unknown": ("from {{ source('other', 'visits') }}", r"Declare it as \[sources.visits\]"),
    "broken": ("select nothing from {{ ref('orders') }}", r"(?s)models/broken.sql.*nothing"),
    "hooked": ("{{ config(post_hook='delete from {{ this }}') }} select 1 as n", "a hook changes rows"),
    "swapped": (
        "{{ config(post_hook='drop view {{ this }}; alter view tmp rename to swapped') }} select 1 as n",
        "a hook changes rows",
    ),
    "wary": (
        "{{ config(post_hook=\"{{ 'delete from wary' if execute and run_query('from ' ~ this).rows }}\") }}"
        " select 1 as n",
        "a hook changes rows",
    ),
    "ordered": ("{{ config(pre_hook=\"set null_order = 'nulls_first'\") }} select 1 as n", "a hook changes a setting"),
    "zoned": ("{{ config(pre_hook=\"set timezone = 'Asia/Tokyo'\") }} select 1 as n", "a hook changes a setting"),
    "inlined": ("select * from {{ ref('inner') }}", "reads rows"),
    "chancy": ("select random() as r", "random is random"),
    "after": ("from {{ ref('chancy') }}", "it reads chancy, which is refused"),
}


def test_edits_are_planned_and_what_cannot_be_replayed_is_refused_by_name(shop):
    dbt = Folder(shop.root / "../shop_dbt")
    for name, (sql, _) in REFUSED.items():
        dbt.write(f"models/{name}.sql", sql)
    dbt.write("models/inner.sql", "{{ config(materialized='ephemeral') }}" + REFUSED["pivoted"][0])
    dbt.write("seeds/dated.csv", "a\n1\n")
    dbt.write("seeds/dated.yml", "seeds: [{name: dated, config: {post_hook: 'update {{ this }} set a = year(now())'}}]")
    dbt.write("models/other.yml", "sources: [{name: other, tables: [{name: visits}]}]")
    dbt.write("models/snake.py", "def model(dbt, session):\n    return dbt.ref('orders')")
    dbt.write("tests/fails.sql", "{{ exceptions.raise_compiler_error('no') if execute }} from {{ ref('stg_people') }}")
    dbt.write("tests/nobody.sql", "from {{ ref('stg_people') }}")
    edit(dbt, "macros/money.sql", "/ 100", "/ 50"), edit(dbt, "seeds/countries.csv", "1.50", "2.50")
    edit(shop, "replay.toml", 'clock = "cutoff"', "")
    api = shop.api
    with pytest.warns(UserWarning, match="The dbt test fails is not run"):
        faults = {name: str(error) for name, error in api.graph().faults.items()}
    expected = {name: words for name, (_, words) in REFUSED.items()} | {
        "snake": "Python",
        "dated": "a hook changes rows",
        "order_age": 'clock = "cutoff"',
    }
    assert faults.keys() == expected.keys()
    assert [name for name, words in expected.items() if not re.search(words, faults[name])] == []
    for command in api.check, api.backfill, lambda: api.backfill(select="after"):
        with pytest.raises(ProjectError, match="chancy is refused"):
            command()
    plan = {each.asset: each for each in api.plan().assets}
    assert [plan[name].change for name in ("orders", "countries", "by_status", "order_age")] == ["changed"] * 2 + [
        "unchanged",
        "failed",
    ]
    assert "the check nobody found" in plan["stg_people"].error
    assert (plan["stg_orders"].rows_changed, plan["stg_orders"].rows_added) == (13, 0)
    (outcome,) = api.backfill(DAYS[4], select="customers")
    assert outcome.causes == ["code_changed"]


def test_a_project_of_seeds_alone_with_models_left_out(folder):
    """Here dbt starts anew each time, so it is Python itself that loads the watcher."""
    folder.configure(f'[dbt]\nproject = "dbt"\ncommand = "{DBT}"\nexclude = ["cha*"]')
    folder.write("dbt/dbt_project.yml", "name: tiny"), folder.write("dbt/seeds/s.csv", "a\n1\n")
    folder.write("dbt/models/m.yml", "sources: [{name: raw, schema: elsewhere, tables: [{name: t, identifier: s}]}]")
    columns = "adapter.get_columns_in_relation(source('raw', 't')) | map(attribute='name') | join"
    folder.write("dbt/models/m.sql", f"select {{{{ {columns} }}}} from {{{{ source('raw', 't') }}}}")
    for name in "chancy", "after":
        folder.write(f"dbt/models/{name}.sql", REFUSED[name][0])
    assert {(row["asset"], row["status"]) for row in folder.json("backfill")} == {
        ("s", "published"),
        ("m", "published"),
    }
    assert folder.json("fsck") == []
    folder.write("dbt/models/bad.sql", "select {{ 1 +")
    assert re.search(r"(?s)dbt parse failed.*models/bad.sql", folder.replay("check", status=2).stderr)
    edit(folder, "replay.toml", str(DBT), str(Path(sys.prefix, "nothing")))
    assert "dbt cannot be run as" in folder.replay("check", status=2).stderr


def test_a_dbt_model_is_published_on_another_calendar_with_its_inputs(shop):
    tables = '[calendars.settled]\ncutoff_offset = "2d"\n[models.stg_orders]\ncalendars = ["base", "settled"]\n'
    edit(shop, "replay.toml", "[sources.prices]", f"{tables}[sources.prices]")
    assert set(statuses(shop.api.backfill(DAYS[0], DAYS[0], calendar="settled"))) == {"published"}
    assert shop.api.show("stg_orders", DAYS[0], calendar="settled") == shop.api.show("stg_orders", DAYS[2])
