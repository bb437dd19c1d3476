import csv
import re
import shlex
import tomllib
from datetime import date
from pathlib import Path

import openpyxl
import pytest

from replay_pipeline.errors import ProjectError, UsageError
from replay_pipeline.intake.scaffold import init
from replay_pipeline_tests.intake.helpers import Drafted, Repository, answer, offered
from replay_pipeline_tests.support import PUBLIC_DATA, Folder, needs_public_data, statuses

DUMP, LOG, ID = 'kind = "dump"', 'kind = "log"', 'key = ["id"]'
BY_NAME, RECEIPT = "available = { filename", 'available = "receipt"'


@pytest.fixture
def folder(tmp_path):
    """It does not exist yet."""
    return Folder(tmp_path / "project")


@pytest.fixture
def exports(tmp_path):
    return Folder(tmp_path / "exports")


@pytest.mark.slow
def test_the_printed_commands_work_on_the_starter_project(folder):
    folder.root.mkdir()
    said = folder.replay("init", "my shop").stdout
    assert "cd 'my shop'" in said
    commands = [shlex.split(line)[1:] for line in said.splitlines() if line.startswith("  replay")]
    *_, first, last = (Folder(folder.root / "my shop").replay(*command).stdout for command in commands)
    assert "120.00" in first
    assert "145.50" in last


def test_nothing_is_overwritten(folder):
    mine = folder.write("data/orders.csv", "mine")
    ignore = folder.write(".gitignore", "warehouse.duckdb")
    with pytest.raises(UsageError, match=r"orders\.csv exists already"):
        init(folder.root, None)
    assert {file for file in folder.root.rglob("*") if file.is_file()} == {mine, ignore}
    mine.unlink()
    init(folder.root, None)
    assert ignore.read_text().split() == ["warehouse.duckdb", ".dagster/", ".warehouse.duckdb.lock"]
    with pytest.raises(UsageError, match=r"replay\.toml exists already"):
        init(folder.root, mine)
    with pytest.raises(UsageError, match="cannot be written"):
        init(mine, None)


def by(column):
    return f'available = {{ column = "{column}" }}'


def table(lines):
    return lines.replace(" ", "\n") + "\n"


def write_setting(folder, line):
    file = folder.root / "replay.toml"
    file.write_text(re.sub(r"(\[sources\.\w+\]\n)", lambda found: f"{found[1]}{line}\n", file.read_text()))


SYNCED = table(
    "id,n,available_on,_fivetran_synced,is_deleted 1,5,2026-01-01,2026-01-02,0 2,6,2026-01-01,2026-01-02,0 "
    "1,5,2026-01-02,2026-01-03,1"
)


@pytest.mark.slow
def test_nothing_runs_until_every_question_is_answered(folder, exports):
    init(folder.root, exports.write("rows.csv", SYNCED))
    for command in ("check", "ingest", "backfill"):
        said = folder.replay(command, status=2).stderr
        assert "4 open questions" in said
        for candidate in (
            LOG,
            by("available_on"),
            by("_fivetran_synced"),
            ID,
            "key = []",
            'retracted = "is_deleted_marks_deletion"',
        ):
            assert candidate in said
    assert not (folder.root / ".replay").exists()
    answer(folder, LOG, by("_fivetran_synced"))
    write_setting(folder, ID)
    said = folder.replay("check", status=2).stderr
    assert ("1 open question" in said, "true in 1 of 3 sampled rows" in said, "kind" in said) == (True, True, False)
    write_setting(folder, 'retracted = "is_deleted_marks_deletion"')
    folder.replay("backfill", "--direct", "--to", "2026-01-03")
    counts = [folder.json("show", "rows_summary", f"2026-01-0{day}")[0]["row_count"] for day in (1, 2, 3)]
    assert counts == [0, 2, 1]


@pytest.mark.parametrize(
    ("answers", "ids"), [((ID, "retracted = false"), [1, 2]), ((ID, 'retracted = "'), [2]), (("key = []",), [1, 1, 2])]
)
def test_no_key_and_no_retraction_are_answers_too(folder, exports, answers, ids):
    drafted = Drafted(folder, exports.write("rows.csv", SYNCED), LOG, by("available_on"), *answers)
    assert sorted(drafted.rows("id")) == [(each,) for each in ids]


def test_a_question_stays_open_without_its_comment(folder, exports):
    init(folder.root, exports.write("rows.csv", SYNCED))
    answer(folder, LOG, RECEIPT)
    file = folder.root / "replay.toml"
    file.write_text(re.sub("(?m)^#.*", "", file.read_text()))
    with pytest.raises(ProjectError, match=r"sources\.rows: key: it is not set"):
        folder.api.check()


def test_a_revision_is_asked_about_and_a_tenant_is_part_of_the_key(folder, exports):
    lines = (
        "Tenant,EventID,Revision,Received,n a,1,2,2026-01-02,8 a,2,1,2026-01-02,6 b,1,1,2026-01-03,7 a,1,1,2026-01-04,5"
    )
    answers = LOG, by("Received"), 'key = ["Tenant", "EventID"]', 'revision = "Revision"'
    drafted = Drafted(folder, exports.write("events.csv", table(lines)), *answers)
    assert drafted.stated.keys() == {"path", "questions", "columns"}
    assert drafted.rows("n") == [(8,), (6,), (7,)]
    assert statuses(drafted.api.backfill(end="2026-01-04"), "events_summary") == ["published"] * 3


@pytest.mark.parametrize(
    ("lines", "key"),
    [
        ("name,sku,price a,1,5 b,2,6", ["sku"]),
        ("day,shop,shop_name,sold 2026-01-01,a,A,1 2026-01-01,b,B,2 2026-01-02,a,A,3", ["day", "shop"]),
        ("level,bytes info,1 info,1", []),
        ("id,state,updated_at 1,new,2026-01-01 1,paid,2026-01-02 2,new,2026-01-03", ["id"]),
        ("id,version,value 1,1,5 1,2,6", ["id"]),
        ("県,年,人口 東京,2025,14 東京,2026,15 大阪,2025,9", ["県", "年"]),
    ],
)
def test_a_key_is_only_ever_a_candidate(folder, exports, lines, key):
    init(folder.root, exports.write("rows.csv", table(lines)))
    assert offered(folder)["key"][0].startswith(f"key = {key}".replace("'", '"'))
    answer(folder, LOG, RECEIPT)
    with pytest.raises(ProjectError, match="Which columns identify a row"):
        folder.api.check()


def test_a_key_that_is_unique_only_in_the_sample_loses_no_row(folder, exports):
    sample = exports.write("lines_2026-01-01.csv", table("order_id,line_no,n 1,1,5 2,1,6"))
    init(folder.root, sample)
    assert offered(folder)["key"][0].startswith('key = ["order_id"]')
    answer(folder, LOG, BY_NAME)
    write_setting(folder, 'key = ["order_id", "line_no"]')
    exports.write("lines_2026-01-02.csv", table("order_id,line_no,n 1,2,7"))
    folder.api.ingest()
    assert folder.api.asof("lines", "2200-01-01")["n"].to_pylist() == [5, 7, 6]


def test_a_measure_is_no_candidate_for_the_key(folder, exports):
    init(folder.root, exports.write("rows.csv", table("shop,price a,1.5 a,2.5")))
    assert [each.partition("  #")[0] for each in offered(folder)["key"]] == ["key = []"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("stock_2026-01-0#.csv", "%Y-%m-%d"),
        ("2026010#T063000Z stock.csv", "%Y%m%dT%H%M%SZ"),
        ("stock/day=2026-01-0#/stock.csv", "%Y-%m-%d"),
        ("2025-12-01/stock_2026-01-0#.csv", "1/stock_%Y-%m-%d"),
    ],
)
def test_dated_files_are_read_together(folder, exports, name, pattern):
    files = [exports.write(name.replace("#", str(day)), f"id,n\na,{day}\nb,0\nc,0\n") for day in (2, 3, 5)]
    exports.write("stock_notes.csv", "not,this\n")
    drafted = Drafted(folder, files[1], DUMP, BY_NAME, ID)
    assert (drafted.name, drafted.source.available.filename) == ("stock", pattern)
    assert drafted.rows(at="2026-01-04") == [("a", 3), ("b", 0), ("c", 0)]
    assert statuses(drafted.api.backfill(end="2026-01-05"), "stock_summary") == ["published"] * 4


@pytest.mark.parametrize(
    "contents",
    [["id,n a,0 b,0 c,1", "id,n a,0 b,0 c,2", "id,n a,0 b,0 c,3"], ["id,n a,1", "id,n a,1 b,2", "id,n a,1 b,2 c,3"]],
    ids=["each day's own figures", "a growing series"],
)
def test_rows_that_come_again_prove_nothing(folder, exports, contents):
    files = [exports.write(f"t_2026-01-0{day}.csv", table(each)) for day, each in enumerate(contents, 1)]
    init(folder.root, files[0])
    assert list(offered(folder)) == ["kind", "available", "key"]


def test_names_with_day_and_month_in_either_order_are_asked_about(folder, exports):
    files = [exports.write(f"t_01-0{day}-2026.csv", table(f"id,n a,0 b,0 c,{day}")) for day in (1, 2, 3)]
    drafted = Drafted(folder, files[0], DUMP, 'available = { filename = "%d-%m-%Y" }', ID)
    assert drafted.rows("n", at="2026-02-15") == [(0,), (0,), (2,)]


@pytest.mark.parametrize("sample", [0, 4])
@pytest.mark.parametrize(("longest", "rows"), [(2, 12), (4, 18)])
def test_whole_series_with_another_header_and_an_earlier_start(folder, exports, sample, longest, rows):
    def series(number):
        years = range(1994 if number == longest else 2000, 2008 + number)
        return table(" ".join(["Date,Mean" if number == 0 else "Year,Mean", *(f"{each},{each / 8}" for each in years)]))

    files = [exports.write(f"co2_2026-01-0{number + 1}.csv", series(number)) for number in range(5)]
    drafted = Drafted(folder, files[sample], "key = [", DUMP, BY_NAME)
    assert (drafted.ingested, len(drafted.rows()), len(drafted.rows(at="2026-01-01"))) == (["stored"] * 5, rows, 8)


def test_the_columns_fit_all_the_files(folder, exports):
    sample = exports.write("sales_2026-01.csv", "id,shop,price,note\n1,a,5,x\n")
    exports.write("sales_2026-02.csv", "id,shop,price\nB2,a,5.5\n")
    exports.write("sales_2026-03.csv", "id,shop,price\n3,a,ask\n")
    drafted = Drafted(folder, sample, LOG, BY_NAME, ID)
    assert drafted.ingested == ["stored", "stored", "refused"]
    assert drafted.rows() == [("1", "a", 5.0, "x"), ("B2", "a", 5.5, None)]
    assert "'sales_2026-03.csv' will be refused" in drafted.said


def committed(root, *contents):
    repository = Repository(Folder(root))
    for day, content in enumerate(contents, 1):
        repository.folder.write("data/stock.csv", table(content))
        repository.git("add", "data")
        repository.git("commit", "-m", "Update", day=day)
    return root / "data/stock.csv"


@pytest.mark.parametrize(
    ("oldest", "answers", "first"),
    [
        ("Date,n 2001,1 2002,2 2003,3", [], (2001, 1)),
        ("Date,n 2001-01-01,1", ["headers ="], ("2001-01-01", 1)),
        ("Year,count 2001,7", ["headers ="], (2001, 7)),
        ("Year,count 2001,3 2002,1 2003,2", ["optional ="], (2001, None)),
    ],
)
def test_a_header_that_changed_in_git_drops_no_commit(folder, exports, oldest, answers, first):
    sample = committed(exports.root, oldest, "Year,n 2001,1 2002,2 2003,3", "Year,n 2001,1 2002,2 2003,4")
    drafted = Drafted(folder, sample, 'key = ["Year"]', *answers)
    assert (drafted.stated["kind"], drafted.stated["available"], drafted.ingested) == ("dump", "git", ["stored"] * 3)
    assert drafted.rows(at="2026-01-01")[0] == first


def test_commits_that_cannot_be_read_are_pointed_out_and_refused(folder, exports):
    sample = committed(exports.root, "id,n a,1,ragged", "id,n a,2,ragged", "id,n a,3", "id,n a,4")
    drafted = Drafted(folder, sample, ID)
    assert (drafted.said.count("will be refused: the row has 3 cells"), drafted.source.since) == (2, None)
    assert (drafted.ingested, drafted.rows(at="2026-01-03")) == (["refused"] * 2 + ["stored"] * 2, [("a", 3)])


@pytest.mark.parametrize("cell", ["2026-01-06", "", "soon"])
def test_a_column_of_arrivals_is_a_rival_to_the_commits(folder, exports, cell):
    sample = committed(exports.root, *(f"id,n,available_at a,{n},2026-01-05 b,7,{cell}" for n in (1, 2)))
    said = " ".join(" ".join(init(folder.root, sample)).split())
    assert list(offered(folder)) == ["kind", "available", "key"]
    assert ("available_at does not date every row" in said) == (cell != "2026-01-06")


@pytest.mark.parametrize(("chosen", "prices"), [("optional =", [None, None, 10]), ("headers =", [70, 3, 10])])
def test_only_a_yes_takes_other_headers_for_a_column(folder, exports, chosen, prices):
    for day, lines in enumerate(["id,cost 1,70", "id,tax 1,3", "id,price 1,10"], 1):
        sample = exports.write(f"t_2026-01-0{day}.csv", table(lines))
    drafted = Drafted(folder, sample, DUMP, BY_NAME, ID, chosen)
    assert [drafted.rows("price", at=f"2026-01-0{day}") for day in (1, 2, 3)] == [[(each,)] for each in prices]


@pytest.mark.parametrize(
    ("old", "new", "is_stated"),
    [
        ([10, 20, 30, 40, 50], [10, 20, 30, 20, 25], False),
        ([1, 2, 3, 0, 0], [1, 2, 3, 4, 5], False),
        ([1, 2, 3, 4, *[0] * 99], [1, 2, 3, 5, *[0] * 99], False),
        (range(1, 100), [7, *range(2, 120)], True),
    ],
)
def test_a_rename_is_stated_only_if_nearly_all_values_agree(folder, exports, old, new, is_stated):
    for day, (header, values) in enumerate({"listed": old, "paid": new}.items(), 1):
        sample = exports.write(
            f"t_2026-01-0{day}.csv", f"id,{header}\n" + "".join(map("k{},{}\n".format, range(200), values))
        )
    init(folder.root, sample)
    assert ("headers or optional" not in offered(folder)) == is_stated
    assert ('\nheaders = { paid = ["listed"] }' in (folder.root / "replay.toml").read_text()) == is_stated


@pytest.mark.parametrize(
    ("second", "times"),
    [
        ("2026-01-01,2026-01-01,2026-01-05", []),
        ("2026-01-01,2026-01-01,", []),
        ("2026-01-01,2026-01-05,2026-01-05", [by("updated_at")]),
    ],
)
def test_no_answer_backdates_a_deletion(folder, exports, second, times):
    lines = f"id,created_at,updated_at,deleted_at 1,2026-01-01,2026-01-01, 2,{second}"
    drafted = Drafted(folder, exports.write("rows.csv", table(lines)), LOG, RECEIPT, ID, 'retracted = "')
    assert [each for each in drafted.offered["available"] if "column" in each] == times
    assert "By created_at, a row would count as deleted before its deleted_at." in drafted.said


def test_a_column_that_may_mark_deletions_keeps_its_type(folder, exports):
    sample = exports.write("t_2026-01-01.csv", table("id,lines_removed,cancelled_reason 1,0, 2,1,"))
    drafted = Drafted(folder, sample, LOG, BY_NAME, ID, "retracted = false")
    exports.write("t_2026-01-02.csv", table("id,lines_removed,cancelled_reason 3,2,late"))
    drafted.api.ingest()
    assert drafted.rows("lines_removed", "cancelled_reason") == [(0, None), (1, None), (2, "late")]


@pytest.mark.parametrize(
    ("contents", "chosen", "value"),
    [
        (["id,x 1,01/02/2026"], 'formats = { x = ["%d/%m', date(2026, 2, 1)),
        (["id,x 1,01/02/2026"], 'formats = { x = ["%m/%d', date(2026, 1, 2)),
        (["id,x 1,01/02/2026", "id,x 2,01/13/2026"], None, date(2026, 1, 2)),
        (["id,x 2,01/13/2026", "id,x 1,01/02/2026"], None, date(2026, 1, 2)),
        (["id,x 2,13/01/2026", "id,x 1,01/02/26"], None, date(2026, 2, 1)),
        (["id;x 1;1,234"], 'decimal_mark = ","', 1.234),
        (["id;x 1;1,234"], 'decimal_mark = "."', 1234),
        (["id;x 1;1,234", "id;x 2;0.5"], None, 1234),
        (["id;x 2;0,5", "id;x 1;1,234"], None, 1.234),
    ],
)
def test_a_value_with_two_readings_is_asked_about_unless_another_file_settles_it(
    folder, exports, contents, chosen, value
):
    files = [exports.write(f"t_2026-01-0{day}.csv", table(each)) for day, each in enumerate(contents, 1)]
    drafted = Drafted(folder, files[0], LOG, BY_NAME, ID, *filter(None, [chosen]))
    assert (len(drafted.offered), drafted.rows()[0]) == (4 if chosen else 3, (1, value))


def test_a_file_with_both_decimal_marks_is_pointed_out(folder, exports):
    sample = exports.write("t_2026-01-01.csv", table("id;x;y 1;1,234;1,234"))
    exports.write("t_2026-01-02.csv", table("id;x;y 1;0,5;0.5"))
    assert "'t_2026-01-02.csv' will be refused" in " ".join(init(folder.root, sample))


def test_arrays_with_the_same_columns_are_asked_about(folder, exports):
    sample = exports.write("t.json", '{"open": [{"id": 1}], "closed": [{"id": 2}, {"id": 3}], "tags": [{"t": "x"}]}')
    drafted = Drafted(folder, sample, DUMP, RECEIPT, ID, 'records = "open"')
    assert (drafted.offered["records"], drafted.rows()) == (['records = "open"', 'records = "closed"'], [(1,)])


def test_sheets_with_the_same_columns_are_asked_about(folder, tmp_path):
    book = openpyxl.Workbook()
    for name, rows in {"plan": [["a", 1]], "actual": [["a", 2], ["b", 3]]}.items():
        sheet = book.create_sheet(name)
        for row in [["id", "n"], *rows]:
            sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert Drafted(folder, tmp_path / "t.xlsx", DUMP, RECEIPT, ID, 'sheet = "plan"').rows() == [("a", 1)]


@pytest.mark.parametrize(
    ("lines", "chosen", "rows"),
    [
        ("id,n a,1 b,2 Total,3", "query =", [("a", 1), ("b", 2)]),
        ("id,n a,1 b,2 Total,3", "keep_totals = true", [("Total", 3), ("a", 1), ("b", 2)]),
        ("id,n Total,3 7,1 8,2", "query =", [(7, 1), (8, 2)]),
        ("id,n a,kg b,1 c,2", "query =", [("b", 1), ("c", 2)]),
        ("id,n a,unknown b,1 c,2", "null =", [("a", None), ("b", 1), ("c", 2)]),
    ],
)
def test_a_row_of_totals_or_units_is_asked_about(folder, exports, lines, chosen, rows):
    drafted = Drafted(folder, exports.write("rows.csv", table(lines)), DUMP, RECEIPT, ID, chosen)
    assert (drafted.stated.keys(), drafted.rows()) == ({"path", "questions", "columns"}, rows)


def test_a_total_among_numbers_is_kept_as_text(folder, exports):
    said = init(folder.root, exports.write("rows.csv", table("id,n 1,1 2,2 Total,3")))
    assert "declare its column as text, and set keep_totals" in " ".join(" ".join(said).split())
    answer(folder, DUMP, RECEIPT, ID)
    write_setting(folder, "keep_totals = true")
    folder.write("replay.toml", (folder.root / "replay.toml").read_text().replace('id = "integer"', 'id = "text"'))
    folder.api.ingest()
    assert folder.api.asof("rows", "2200-01-01")["id"].to_pylist() == ["1", "2", "Total"]


def test_the_partitions_cover_a_date_in_either_order(folder, exports):
    sample = exports.write("rows.csv", table("id,received 1,01/02/2026"))
    drafted = Drafted(folder, sample, LOG, by("received"), ID, 'formats = { received = ["%m')
    drafted.api.backfill(end="2026-01-02")
    assert drafted.api.show("rows_summary", "2026-01-02")["row_count"].to_pylist() == [1]


def test_names_are_kept_in_any_script(folder, exports):
    names = ["日付", "都道府県", "Größe (cm)", "eventId", "_fivetran_synced", "_id", "id", "%", "1st", "a.b", "select"]
    sample = exports.write("t.csv", f"{','.join(names)}\n2026-01-01,東京,{','.join('abcefghij')}\n")
    drafted = Drafted(folder, sample, LOG, by("日付"), 'key = ["')
    assert (list(drafted.source.columns), drafted.source.headers) == (names, {})
    assert drafted.rows("都道府県", "select") == [("東京", "j")]
    assert statuses(drafted.api.backfill(end="2026-01-01")) == ["published"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["order.csv", "past.csv", "日本.csv", '~a "b" [c] ${HOME} \\ * \'\n_2026-01-01.csv'])
def test_odd_names_and_headers(tmp_path, name):
    folder = Folder(tmp_path / "2026 «x»")
    headers = ["${HOME}", 'a "b" \\', "two\nlines", "_file", "file", "x\x7f😀", "it's {deleted} at"]
    sample = folder.write(name, "")
    with sample.open("w", newline="") as file:
        csv.writer(file).writerows([headers, [*"abcdef", ""]])
    drafted = Drafted(folder, sample, DUMP, RECEIPT, 'key = ["', 'retracted = "')
    assert [row[:6] for row in drafted.rows()] == [tuple("abcdef")]


@pytest.mark.slow
def test_a_file_that_cannot_be_read_leaves_no_project(folder, exports):
    sample = exports.write("names.csv", "")
    for file, said in [(sample, r"names\.csv: .*empty"), (Path("absent.csv"), "There is no file")]:
        with pytest.raises(UsageError, match=said):
            init(folder.root, file)
    sample.write_bytes("id,name\n1,Ærø\n".encode("cp1252"))
    for encoding, said in [("utf-8", "--encoding"), ("ansi-ish", "not an encoding")]:
        with pytest.raises(UsageError, match=said):
            init(folder.root, sample, encoding)
    assert not folder.root.exists()
    assert Drafted(folder, sample, DUMP, RECEIPT, ID, encoding="cp1252").rows() == [(1, "Ærø")]


def test_dbt_declares_some_settings_and_the_others_are_asked_about(folder, exports):
    exports.write("dbt_project.yml", "name: shop")
    exports.write(
        "models/schema.yml",
        """
        sources:
          - name: raw
            tables:
              - {name: orders, loaded_at_field: loaded_at, columns: [{name: nr, data_tests: [unique]}]}
              - name: people
                columns:
                  - {name: id, data_type: int8}
                  - {name: email, tests: [unique]}
                  - {name: is_deleted}
                  - {name: notice, data_type: interval}
              - {name: bare}
        """,
    )
    init(folder.root, exports.root / "dbt_project.yml")
    with pytest.raises(ProjectError) as raised:
        folder.api.check()
    asked = re.findall(r"sources\.(\w+: \w+):", str(raised.value))
    assert asked == [
        "orders: kind",
        "orders: key",
        "orders: columns",
        *(f"people: {each}" for each in ("kind", "available", "key", "columns")),
    ]
    assert ('key = ["email"]' in str(raised.value), ID in str(raised.value)) == (True, True)
    people = tomllib.loads((folder.root / "replay.toml").read_text())["sources"]["people"]
    assert people["columns"] == {"id": "integer", "email": "?", "is_deleted": "?", "notice": "?"}


@pytest.mark.slow
@needs_public_data
def test_real_vintages(folder):
    sample = min((PUBLIC_DATA / "metrocast" / "truth").glob("*.csv"))
    init(folder.root, sample)
    answer(folder, *(answers[0] for answers in offered(folder).values()))
    assert [each.status for each in folder.api.ingest()] == ["stored"] * 6
    (name,) = folder.api.config.sources
    newest = max(sample.parent.glob("*.csv")).read_text()
    assert len(folder.api.asof(name, "2200-01-01")) == len(newest.splitlines()) - 1
