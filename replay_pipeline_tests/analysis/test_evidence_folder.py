"""`replay evidence`, and its check.py in a Python that has nothing but DuckDB."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from random import Random

import _duckdb
import duckdb
import pytest

from replay_pipeline import duck
from replay_pipeline.analysis.evidence import check
from replay_pipeline.errors import BuildError, UsageError
from replay_pipeline_tests.calendars.helpers import with_close
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, LATE
from replay_pipeline_tests.store.formats import copy_project
from replay_pipeline_tests.support import Folder, statuses

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:(Taken as given|A later rerun|An erasure|These are only)"),
    pytest.mark.filterwarnings("ignore:(For tied|For halved|For first_one|The data behind|.* was later restated)"),
]
DAY = DAYS[0]
SALES = """
[sources.sales]
path = "sales.csv"
kind = "log"
key = ["id"]
tenant = "shop"
available = { column = "booked" }
columns = { id = "integer", shop = "text", booked = "timestamp", email = "text", kind = "text", amount = "float" }
[vars]
vat = 0.25
[models.doubled]
probe = false
[models.declared]
columns = { n = "decimal(9,2)", shop = "text" }
"""
ODD = "<script>'\".$x é"
MODELS = {
    "staged": "SELECT * FROM sales",
    "revenue": """SELECT shop, sum(gross(amount)) AS revenue
        FROM staged WHERE amount > 0 AND booked <= $as_of GROUP BY 1""",
    "tied": "SELECT 0.5 - id AS n, kind FROM sales GROUP BY ALL ORDER BY kind DESC LIMIT 4",
    "counted": "SELECT count(*) AS n FROM sales",
    "share": "SELECT shop, count(*) / sum(count(*)) OVER () AS share FROM sales GROUP BY 1",
    "declared": "SELECT shop, count(*) AS N FROM sales GROUP BY 1",
    "pivoted": "PIVOT (SELECT shop, kind, amount FROM sales) ON kind IN ('a', 'b') USING sum(amount)",
    "odd": f"""SELECT '{ODD.replace("'", "''")}' AS {duck.name(ODD)}, max(booked) AS latest, latest::DATE AS day,
        $window_end - latest AS wait, $partition_date, 2 * $vat, NULL AS nothing, MAP {{'k': [1.5, NULL]}} AS nested,
        'nan'::DOUBLE AS nan, '\\x00'::BLOB AS bytes FROM sales; -- </pre><img src=x>""",
    "carried": "SELECT n + coalesce((SELECT max(n) FROM past.counted WHERE _partition > ''), 0) AS n FROM counted",
    "after_python": "SELECT n + 1 AS n FROM doubled",
    "last_share": "SELECT shop, share FROM previous.share",
    "last_sales": "SELECT shop, count(*) AS n FROM previous.sales GROUP BY 1",
    "by_email": "SELECT email, kind, amount FROM sales",
    "first_one": "SELECT amount FROM by_email ORDER BY kind LIMIT 3",
    "correlated": "SELECT DISTINCT (SELECT max(amount) FROM sales WHERE kind = s.kind) AS most FROM staged s",
    "turned": "PIVOT staged ON kind IN ('a', 'b') USING sum(amount) GROUP BY shop",
    "recursed": "WITH RECURSIVE t(n) AS (SELECT min(id) FROM staged UNION SELECT n + 1 FROM t WHERE n < 3) FROM t",
    "packed": "SELECT arg_max(s, amount).kind AS kind FROM sales s",
    "halved": "SELECT half(amount) AS half FROM sales WHERE id < 5",
    "centred": """SELECT sum(amount) - (SELECT avg(amount) * count(*) FROM sales) AS d FROM sales
        UNION ALL SELECT sum(amount) FROM sales""",
    "aeon": "SELECT to_hours(3000001) AS long",
}
PYTHON = """
    import replay_pipeline

    PASSWORD = "hunter2"

    @replay_pipeline.model
    def doubled(counted):
        return counted * 2

    @replay_pipeline.model
    def led(declared):
        return declared.assign(leader=declared.shop.max())
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, random = Folder(tmp_path_factory.mktemp("shop")), Random(1)
    folder.configure(SALES, end=DAYS[1], timezone="Asia/Tokyo", tenants=["north", "south"])
    lines = (
        f"{n},{('north', 'south', 'hidden')[n % 3]},{DAY} 03:00,p{n}@example.com,{'ab'[n % 2]},{random.random()}"
        for n in range(300)
    )
    folder.write("sales.csv", "\n".join(["id,shop,booked,email,kind,amount", *lines, f"300,north,{DAY},,a,-1\n"]))
    folder.write("macros/m.sql", "CREATE MACRO gross(x) AS x + tax(x); CREATE MACRO tax(x) AS x * $vat;")
    folder.write("macros/typed.sql", "CREATE MACRO half(a INTEGER) AS a / 2;")
    folder.write("models/doubled.py", PYTHON)
    for name, sql in MODELS.items():
        folder.write(f"models/{name}.sql", sql)
    assert set(statuses(folder.backfill())) == {"published"}
    return folder


@pytest.fixture(scope="module")
def revenue(shop, tmp_path_factory):
    return shop.api.evidence("revenue", DAY, tmp_path_factory.mktemp("evidence") / "a [b] 'c'")


@pytest.fixture(scope="module")
def run_check(tmp_path_factory):
    """With no other package, in another folder and in another zone."""
    alone, package = tmp_path_factory.mktemp("alone"), Path(duckdb.__file__).parent
    for each in (package, Path(_duckdb.__file__), *package.parent.glob("duckdb-*.dist-info")):
        (alone / each.name).symlink_to(each)

    def run(evidence, status=0):
        settings = {"PYTHONPATH": str(alone), "TZ": "America/Lima", "PYTHONIOENCODING": "ascii"}
        command = [sys.executable, "-S", evidence / "check.py"]
        done = subprocess.run(command, cwd=alone, env=settings, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (status, ""), done.stdout
        return done.stdout

    return run


def findings(evidence):
    with duck.connect(threads=1) as db:
        return "\n".join(check.verify(db, evidence))


def everything_in(evidence):
    return "\n".join(
        str(duckdb.connect().sql(f"SELECT t::VARCHAR FROM {duck.parquet([file])} t").fetchall())
        if file.suffix == ".parquet"
        else file.read_text()
        for file in evidence.rglob("*")
        if file.is_file()
    )


def columns_in(file):
    return duckdb.connect().sql(f"FROM {duck.parquet([file])}").columns


def deliveries_in(evidence):
    records = json.loads((evidence / "records.json").read_text())
    return [each["file"] for each in records["tables"]["events"]["deliveries"]]


def files_of(root):
    return {file: file.read_bytes() for file in root.rglob("*") if file.is_file()}


def test_the_check_recomputes_float_sums_through_macros_with_duckdb_alone(shop, revenue, run_check):
    before, printed = files_of(revenue), run_check(revenue)
    assert "PASSED. The recomputed rows are the published ones." in printed
    assert check.ROUNDED in printed
    assert shop.api.log("revenue", DAY)["digest"][0].as_py() in printed
    assert (revenue / "sql/revenue.sql").read_text().endswith(MODELS["revenue"])
    assert files_of(revenue) == before


def test_it_holds_only_the_columns_and_tenants_that_the_result_read(shop, revenue):
    assert columns_in(revenue / "inputs/sales.parquet") == ["shop", "booked", "amount"]
    text = everything_in(revenue)
    assert [each for each in ("south", "hidden", "@example.com", str(shop.root)) if each in text] == ["south"]


@pytest.mark.parametrize(
    ("asset", "read"),
    [
        ("first_one", ["kind", "amount"]),
        ("correlated", ["kind", "amount"]),
        ("turned", ["shop", "kind", "amount"]),
        ("recursed", ["id"]),
        ("packed", ["kind", "amount"]),
    ],
)
def test_a_column_that_is_only_carried_along_or_sorted_by_stays_in_the_store(shop, tmp_path, asset, read):
    evidence = shop.api.evidence(asset, DAY, tmp_path / "evidence")
    assert columns_in(evidence / "inputs/sales.parquet") == read
    assert "@example.com" not in everything_in(evidence)
    assert (evidence / "order/by_email.parquet").exists() == (asset == "first_one")


@pytest.mark.parametrize(
    ("asset", "key", "said"),
    [
        ("sales", DAY, "but were NOT recomputed"),
        ("tied", DAY, "Recomputed      tied, 4 rows\n.*lacks . of these 4\n\nPASSED.*\nNOT SHOWN"),
        ("declared", DAY, "Recomputed      declared, 2 rows\n\nPASSED"),
        ("pivoted", DAY, "Recomputed      pivoted, 2 rows\n\nPASSED"),
        ("odd", DAY, check.SAME + "\n"),
        ("centred", DAY, check.ROUNDED + r" \(the largest difference is .*e-1.\)\n\nPASSED.*\nDigest"),
        ("aeon", DAY, "Recomputed      aeon, 1 row\n\nPASSED"),
        ("carried", DAYS[1], "Taken as given, and not recomputed: past.counted."),
        ("after_python", DAY, "Recomputed      counted.*\nTaken as given  doubled, 1 row: the result of Python"),
    ],
)
def test_each_kind_of_result_passes_and_says_what_it_took_as_given(shop, tmp_path, run_check, asset, key, said):
    evidence = shop.api.evidence(asset, key, tmp_path / "evidence")
    assert re.search(said, run_check(evidence))
    assert "hunter2" not in everything_in(evidence)
    assert not re.search("<script|<img|https?:", (evidence / "index.html").read_text())


def with_rows(file, select_list):
    def change(evidence):
        path, changed = evidence / file, str(evidence.parent / "changed.parquet")
        rows = f"SELECT {select_list} FROM {duck.parquet([path])}"
        duckdb.connect().sql(rows).write_parquet(changed)
        shutil.move(changed, path)

    return change


def with_text(file, old, new):
    def change(evidence):
        text = (evidence / file).read_text()
        assert old in text
        (evidence / file).write_text(text.replace(old, new))

    return change


def fix_checksums(evidence):
    names = [line.partition("  ")[2] for line in (evidence / "SHA256SUMS").read_text().splitlines()]
    lines = (f"{hashlib.sha256((evidence / name).read_bytes()).hexdigest()}  {name}\n" for name in names)
    (evidence / "SHA256SUMS").write_text("".join(lines))


CHANGES = {
    "a value that counts": with_rows("inputs/sales.parquet", "* REPLACE (if(amount = -1, 1, amount) AS amount)"),
    "a value that does not": with_rows("inputs/sales.parquet", "* REPLACE (if(amount = -1, -2, amount) AS amount)"),
    "a published row": with_rows("published.parquet", "shop, revenue + (shop = 'north')::INT AS revenue"),
    "an added column": with_rows("published.parquet", "*, 5 AS bonus"),
    "the written query": with_text("sql/revenue.sql", "amount > 0", "amount > 0.5"),
    "a written alias": with_text("sql/revenue.sql", "AS revenue", "AS profit"),
    "a written variable": with_text("sql/revenue.sql", "0.25", "0.26"),
    "a written macro": with_text("sql/revenue.sql", "x + tax", "x - tax"),
    "the query that is run": with_text("sql/revenue.run.sql", "amount > 0", "amount > 0.5"),
    "an earlier model": with_text("sql/staged.sql", "sales", "sales LIMIT 9"),
    "a column that is left out": with_text("sql/staged.sql", "sales", "sales WHERE email IS NULL"),
    "a file for a query": with_text("sql/staged.sql", "sales", "'inputs/sales.parquet'"),
    "the cutoff": with_text("evidence.json", f'"as_of": "{DAY}', '"as_of": "2025-01-01'),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_fails_the_check_also_with_the_checksums_fixed(revenue, tmp_path, monkeypatch, change):
    monkeypatch.chdir(evidence := shutil.copytree(revenue, tmp_path / "copy"))
    CHANGES[change](evidence)
    with pytest.raises(check.Failed, match="was changed after"):
        findings(evidence)
    fix_checksums(evidence)
    with pytest.raises((check.Failed, duckdb.Error), match=r"rows|columns|left out|disabled by configuration"):
        findings(evidence)


def test_a_source_value_whose_digests_are_all_fixed_fails_by_recomputation(revenue, tmp_path, run_check):
    CHANGES["a value that counts"](evidence := shutil.copytree(revenue, tmp_path / "copy"))
    tables = json.loads((evidence / "evidence.json").read_text())["tables"]
    with duck.connect(threads=1) as db:
        digest, _ = check.Engine(db, evidence, "UTC", {}).load(check.Table(**tables[0]))
    with_text("evidence.json", tables[0]["digest"], digest)(evidence)  # `staged` has the same one
    fix_checksums(evidence)
    assert "FAILED. sql/revenue.run.sql gives other rows" in run_check(evidence, status=1)


def test_written_sql_with_ties_is_held_to_its_own_answer(shop, tmp_path):
    with_text("sql/tied.sql", "DESC", "ASC")(evidence := shop.api.evidence("tied", DAY, tmp_path / "evidence"))
    fix_checksums(evidence)
    with pytest.raises(check.Failed, match=r"sql/tied\.sql does not give the rows"):
        findings(evidence)


@pytest.mark.parametrize(
    "change",
    [with_rows("published.parquet", "n + 0.4::DOUBLE AS n"), with_text("sql/counted.sql", "(*)", "(*) + 0.4")],
)
def test_a_change_that_a_cast_would_round_away_fails(shop, tmp_path, change):
    change(evidence := shop.api.evidence("counted", DAY, tmp_path / "evidence"))
    fix_checksums(evidence)
    with pytest.raises((check.Failed, duckdb.Error), match="n has a value that BIGINT cannot hold exactly"):
        findings(evidence)


def test_written_sql_that_duckdb_cannot_run_is_said_to_be_so_and_is_held_to_its_text(shop, tmp_path):
    printed = findings(evidence := shop.api.evidence("halved", DAY, tmp_path / "evidence"))
    assert ["NOT SHOWN" in printed, check.NOT_RUN in printed, "ties" in printed] == [True, True, False]
    with_text("sql/halved.sql", "a / 2", "a / 3")(evidence)
    fix_checksums(evidence)
    with pytest.raises(check.Failed, match=r"sql/halved\.sql does not give the rows"):
        findings(evidence)


def test_one_tenant_gets_only_its_rows_unless_they_depend_on_others(shop, tmp_path):
    evidence = shop.api.evidence("revenue", DAY, tmp_path / "north", tenant="north")
    assert "revenue, 1 row" in findings(evidence)
    text, whole = everything_in(evidence), shop.api.log("revenue", DAY)["digest"][0].as_py()
    assert [each for each in ("north", "south", whole) if each in text] == ["north"]
    for asset, tenant, problem in [
        ("share", "north", "cannot be recomputed from the rows of north alone"),
        ("after_python", "north", "doubled is taken as given, and its rows may depend on other tenants'"),
        ("led", "north", "led is taken as given"),
        ("last_share", "north", "previous.share is taken as given"),
        ("revenue", "hidden", "outside this project's scope"),
    ]:
        with pytest.raises(UsageError, match=problem):
            shop.api.evidence(asset, DAYS[1], tmp_path / "refused", tenant=tenant)
    assert [*tmp_path.iterdir()] == [evidence]
    assert "south" not in everything_in(shop.api.evidence("last_sales", DAYS[1], tmp_path / "last", tenant="north"))


def test_the_command_writes_a_zip_and_changes_nothing_in_the_store(shop, tmp_path, run_check):
    before = files_of(shop.root / ".replay")
    printed = shop.replay("evidence", "counted", "latest", "-o", tmp_path / "audit.zip").stdout
    with zipfile.ZipFile(tmp_path / "audit.zip") as archive:
        archive.extractall(tmp_path / "unpacked")
    assert f"Checksum of the folder: {printed.split()[-1]}" in run_check(tmp_path / "unpacked")
    assert columns_in(tmp_path / "unpacked/inputs/sales.parquet") == ["present"]
    assert "  inputs/sales.parquet: only the number of rows\n  published.parquet: n\n" in printed
    assert files_of(shop.root / ".replay") == before


@pytest.mark.parametrize(
    ("output", "problem"),
    [
        ("sales.csv", "replaces nothing"),
        ("macros", "replaces nothing"),
        ("no/such", "there is no folder"),
        (".replay/evidence", "inside the store"),
        ("models/evidence", "inside the project's models"),
        ("macros/evidence", "inside the project's macros"),
        ("tests", "inside the project's tests"),
    ],
)
def test_a_wrong_output_is_refused(shop, output, problem):
    with pytest.raises(UsageError, match=problem):
        shop.api.evidence("counted", DAY, shop.root / output)


def test_an_output_that_a_source_would_read_is_refused(folder):
    folder.with_events(*DAILY[:1], end=DAY).backfill()
    later = '[sources.later]\npath = "**/inputs/*.parquet"\nkind = "log"\navailable = "receipt"\n'
    folder.write("replay.toml", f'{(folder.root / "replay.toml").read_text()}\n{later}columns = {{ a = "text" }}\n')
    with pytest.raises(UsageError, match=r"the source later would read events\.parquet"):
        folder.api.evidence("totals", DAY, folder.root / "audit")
    assert folder.api.evidence("totals", DAY, folder.root / "audit.zip").is_file()


@pytest.mark.parametrize(("path", "is_named"), [("${TOKEN}/*.csv", True), ("*/a-${TOKEN}.csv", False)])
def test_a_path_from_the_environment_is_withheld(folder, tmp_path, monkeypatch, path, is_named):
    monkeypatch.setenv("TOKEN", "hunter2")
    source = f'[sources.s]\npath = "{path}"\nkind = "dump"\navailable = "always"\ncolumns = {{ a = "text" }}'
    folder.configure(source, end=DAY)
    folder.write("hunter2/a-.csv" if is_named else "drop/a-hunter2.csv", "a\n1\n")
    folder.backfill()
    text = everything_in(folder.api.evidence("s", DAY, tmp_path / "evidence"))
    assert ["hunter2" in text, "a-.csv" in text] == [False, is_named]


@pytest.mark.filterwarnings("ignore:events.*1 stored row")
def test_it_says_what_has_changed_in_its_inputs_since(folder, tmp_path):
    folder.with_events(*DAILY[:1], end=DAYS[1])
    folder.deliver("wrong.csv", "zed,1,2026-01-01T10:00,999")
    folder.write("models/before.sql", "SELECT count(*) AS n FROM previous.events")
    folder.backfill()
    wrong = next(folder.root.rglob("wrong.csv")).relative_to(folder.root)
    folder.api.revoke("events", str(wrong), reason="test data")
    folder.deliver("late.csv", "yan,1,2026-01-01T10:00,1")
    folder.api.ingest()
    said = "The data behind events was later changed by 1 revocation, 1 backdated delivery"
    with pytest.warns(UserWarning, match=said):
        evidence = folder.api.evidence("totals", DAY, tmp_path / "evidence")
    page = (evidence / "index.html").read_text()
    assert [said in findings(evidence), said in page, "A delivery was revoked for events" in page] == [True] * 3
    assert "That is after the cutoff. Only the rows that were available by the cutoff" in page
    changes = json.loads((evidence / "records.json").read_text())["tables"]["events"]["changed_since"]
    assert [(each["kind"], each["files"], each["reason"]) for each in changes] == [
        ("revocation", ["wrong.csv"], "test data"),
        ("delivery", ["late.csv"], None),
    ]
    folder.api.restate(all=True, reason="zed was a test")
    printed = findings(folder.api.evidence("before", DAYS[1], tmp_path / "before", version=1))
    assert "The data behind previous.events was later changed" in printed
    assert f"previous.events was later restated for {DAY}" in printed
    folder.api.erase("events", {"id": "zed"}, reason="request 7")
    assert "zed" not in re.findall(r"\w+", everything_in(folder.api.evidence("totals", DAY, tmp_path / "erased")))


def test_versions_of_a_removed_model_keep_their_own_rows_and_records(folder, tmp_path):
    folder.with_events(*DAILY[:3], start=DAYS[2], end=DAYS[2]).backfill()
    folder.deliver("late.csv", LATE)
    folder.api.ingest()
    folder.api.restate(all=True, reason="<b>late</b>, see postgres://u:secret@db/x and/or /home/secret/1")
    (folder.root / "models/totals.sql").unlink()
    with pytest.warns(UserWarning, match="The newest is version 2"):
        first = folder.api.evidence("totals", DAYS[2], tmp_path / "first", version=1)
    second = folder.api.evidence("totals", DAYS[2], tmp_path / "second")
    assert ["events, 3 rows" in findings(first), "events, 4 rows" in findings(second)] == [True, True]
    assert [deliveries_in(each)[-1] == "late.csv" for each in (first, second)] == [False, True]
    assert "&lt;b&gt;late&lt;/b&gt;, see (url withheld) and/or (path withheld)" in (second / "index.html").read_text()
    assert "secret" not in everything_in(second)


@pytest.mark.filterwarnings("ignore:(events.*1 stored row|Rows that are not kept)")
def test_it_says_that_an_erasure_changed_the_version_and_holds_nothing_of_it(folder, tmp_path):
    folder.with_events("bo,1,2026-01-01T10:00,1", tables='[models.ids]\nkeep = "none"', end=DAYS[1])
    folder.deliver("annika.csv", "annika,1,2026-01-01T10:00,2")
    folder.write("models/ids.sql", "SELECT id, $partition_date AS day FROM events")
    folder.backfill()
    was = folder.api.log("ids", DAY)["digest"][0].as_py()
    folder.api.erase("events", {"id": "annika"}, reason="request 7")
    folder.api.compact()
    assert "dropped" in folder.api.log("ids", DAY)["status"].to_pylist()
    evidence = folder.api.evidence("ids", DAY, tmp_path / "evidence")
    said = "An erasure of personal data has changed this version"
    assert said in findings(evidence)
    assert said in (evidence / "index.html").read_text()
    assert [each for each in (">bo<", "annika", was) if each in everything_in(evidence)] == [">bo<"]


def test_a_close_takes_the_days_of_another_calendar_as_given(folder, tmp_path):
    with_close(folder, end=DAYS[2]).backfill()
    evidence = folder.api.evidence("rollup", DAY, tmp_path / "evidence", calendar="close")
    assert re.search("Taken as given  base.daily, 3 rows.*\nRecomputed      rollup", findings(evidence))


@pytest.mark.parametrize(
    ("project", "asset", "key", "given"),
    [
        ("format_1", "balance", DAYS[2], "previous.balance"),
        ("format_1_floats", "overall", DAYS[2], "reviews"),
        ("format_2", "overall", DAYS[2], "reviews"),
        ("format_2_ties", "places", DAYS[4], None),
        ("format_2_ties", "overall", DAYS[4], None),
    ],
)
def test_versions_of_older_releases_are_recomputed(folder, tmp_path, run_check, project, asset, key, given):
    before = files_of(copy_project(project, folder).root / ".replay")
    printed = run_check(folder.api.evidence(asset, key, tmp_path / "evidence"))
    assert "PASSED. The recomputed rows" in printed
    assert re.findall(r"not recomputed: (.*)\.", printed) == ([given] if given else [])
    assert files_of(folder.root / ".replay") == before


def test_an_old_sum_that_no_plan_repeats_is_taken_as_given_and_another_result_is_refused(folder, tmp_path):
    """The record is made to name other SQL than ran, which is how an engine that computes otherwise looks."""
    name = f"ledger/{DAY}/0000000001.json"
    entry = json.loads(copy_project("format_1_floats", folder).store.read(name))["entry"]

    def record(factor):
        sql = (folder.root / "models/by_region.sql").read_text().replace(" AS total", f" * {factor} AS total").encode()
        entry["versions"]["by_region"]["definition"] = file = f"definitions/{hashlib.sha256(sql).hexdigest()}.sql"
        body = json.dumps(entry).encode()
        folder.store.write(file, sql)
        folder.store.write(name, b'{"sha256":"%s","entry":%s}\n' % (hashlib.sha256(body).hexdigest().encode(), body))

    record(2)
    with pytest.raises(BuildError, match="no longer give what was published as by_region"):
        folder.api.evidence("overall", DAY, tmp_path / "evidence")
    assert [*tmp_path.iterdir()] == [folder.root]
    record("(1 + 1e-15)")
    printed = findings(folder.api.evidence("overall", DAY, tmp_path / "evidence"))
    assert re.search(f"Taken as given  by_region.*DuckDB's plan.*\n +{check.ROUNDED}", printed)
