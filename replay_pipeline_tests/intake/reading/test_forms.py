"""Files as databases, publishers and spreadsheets write them."""

import bz2
import gzip
import io
import lzma
import zipfile
from datetime import date, datetime

import pyarrow as pa
import pytest
import xlsxwriter
import xlwt

from replay_pipeline.intake.reading import limits

AT = {"at": "timestamp"}
PAIR = {"id": "text", "n": "integer"}
CSV = b"id,n\na,1\n"


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.mark.parametrize(
    ("formats", "text", "meaning"),
    [
        ("%Y%m%dT%H%MZ", "20260102T2000Z", "2026-01-02 20:00:00"),
        ("%d/%m/%Y %H:%M UTC", "02/01/2026 20:00 UTC", "2026-01-02 20:00:00"),
        ("%a, %d %b %Y %H:%M:%S GMT", "Fri, 02 Jan 2026 20:00:00 GMT", "2026-01-02 20:00:00"),
        ("%Y-%m-%d %H:%M:%S+01:00", "2026-01-02 20:00:00+01:00", "2026-01-02 19:00:00"),
        ("%d.%m.%Y %H:%M JST", "02.01.2026 20:00 JST", "2026-01-02 11:00:00"),
        ("epoch_ms", "1767348000123", "2026-01-02 10:00:00.123"),
        ("epoch_us", "-1", "1969-12-31 23:59:59.999999"),
        (["%s", "epoch_ms", "epoch_us"], "1767348000123456", "2026-01-02 10:00:00.123456"),
        (["%s", "epoch_ms"], "1767348000.5", "2026-01-02 10:00:00.5"),
        (["%m/%d/%Y", "%m/%d/%y"], "3/13/20", "2020-03-12 15:00:00"),
        (["%m/%d/%y", "%m/%d/%Y"], "03/13/2020", "2020-03-12 15:00:00"),
    ],
)
def test_a_time_by_its_patterns_in_tokyo(read, formats, text, meaning):
    assert read.rows(f'at\n"{text}"', AT, zone="Asia/Tokyo", formats={"at": formats}) == [(f"{meaning}+00",)]


def test_a_pattern_that_names_another_zone_needs_timezone(read):
    arguments, formats = ("at\n02.01.2026 20:00 EST", AT), {"at": "%d.%m.%Y %H:%M EST"}
    assert "Set timezone" in read.refusal(*arguments, formats=formats).problem
    assert read.rows(*arguments, zone="EST", timezone="EST", formats=formats) == [("2026-01-03 01:00:00+00",)]


def test_the_refusal_of_a_time_gives_the_formats_that_read_it(read):
    assert 'formats = { at = "epoch_ms" }' in read.refusal("at\n1767348000123", AT).remedy
    assert 'at = ["%m/%d/%Y", "%m/%d/%y"]' in read.refusal("at\n3/13/20", AT, formats={"at": "%m/%d/%Y"}).remedy


@pytest.mark.parametrize(
    ("content", "formats"),
    [
        ("at\n2026-01-02T08:15:00.123456789Z", {}),
        ("at\n2 Jan 2026 08:15:00.1234561", {}),
        ("at\n1767341700123456001", {"at": "epoch_ns"}),
        (pa.table({"at": pa.array([1767341700123456789], pa.timestamp("ns", "UTC"))}), {}),
    ],
)
def test_nanoseconds_are_dropped_but_round_an_availability_up(read, content, formats):
    assert read.rows(content, AT, formats=formats) == [("2026-01-02 08:15:00.123456+00",)]
    assert read.rows(content, AT, formats=formats, time_column="at") == [("2026-01-02 08:15:00.123457+00",) * 2]


def test_booleans_as_postgres_writes_them(read):
    assert read.rows("ok\nt\nf\nT", {"ok": "boolean"}) == [("true",), ("false",), ("true",)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("f.csv.zst", pa.compress(CSV, "zstd", asbytes=True)),
        ("f.csv.bz2", bz2.compress(CSV)),
        ("f.CSV.XZ", lzma.compress(CSV)),
        ("f.zip", zipped(**{"in/": b"", "in/f.csv": CSV, "__MACOSX/in/._f.csv": b"\0"})),
        ("f.zip", zipped(**{"f.json": b'[{"id": "a", "n": 1}]'})),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_compressed_file_is_read_whole_or_not_at_all(read, name, content):
    assert read.rows(content, PAIR, name) == [("a", "1")]
    assert "not a whole" in read.refusal(content[:-5], PAIR, name).problem


def test_an_archive_of_several_files_is_refused(read):
    assert "2 files: a.csv, b.csv" in read.refusal(zipped(**{"a.csv": CSV, "b.csv": CSV}), PAIR, "f.zip").problem


@pytest.mark.parametrize(
    ("name", "start", "filler"),
    [("f.csv.gz", b"id,n\n", b"x"), ("f.csv.gz", b'id,n\na,"', b"x\n"), ("f.json.gz", b'[{"id": "', b"x")],
)
def test_a_huge_record_is_refused_before_the_rest_is_unpacked(read, name, start, filler):
    cut_short = gzip.compress(start + filler * (2 * limits.JSON_RECORD_BYTES // len(filler)), 1)[:-100]
    assert "one record is over" in read.refusal(cut_short, PAIR, name).problem


@pytest.mark.parametrize(
    ("written", "meaning"), [(r'"a 9\" pan"', 'a 9" pan'), (r'"c:\dir\\"', "c:\\dir\\"), ('"a ""b"""', 'a "b"')]
)
def test_an_escape_character(read, written, meaning):
    assert read.rows(f"id,n\n{written},1\n", PAIR, escape="\\") == [(meaning, "1")]


def test_an_escaped_quote_is_refused_without_the_setting(read):
    assert 'escape = "\\\\"' in read.refusal('id,n\n"a 9\\" pan",1\n', PAIR).remedy


def test_a_file_without_a_header(read, xlsx):
    for content, name in (("\ufeffa;1\n\nb;2", "f.csv"), (xlsx(data=[["a", 1], ["b", 2]]), "f.xlsx")):
        assert read.rows(content, PAIR, name, header=False) == [("a", "1"), ("b", "2")]
    assert read.refusal("a,1\nb,x", PAIR, header=False).place == "line 2"
    assert "3 cells" in read.refusal("a,1,2", PAIR, header=False).problem


def test_a_leading_underscore_tells_columns_apart(read):
    assert read.rows("_id,id\na,b", {"id": "text"}) == [("b",)]
    assert read.rows("id,_ID\na,b", {"_id": "text", "id": "text"}) == [("b", "a")]


def test_in_json_the_exact_spelling_wins(read):
    content = '[{"ID": "upper", "id": "lower"}, {"ID": "alone"}]'
    assert read.rows(content, {"id": "text"}, "f.json") == [("lower",), (None,)]
    assert read.rows(content, {"id": "text"}, "f.json", query="SELECT id FROM file") == [("lower",), (None,)]


def test_records_names_an_array_at_any_depth(read):
    content = '{"meta": {"n": 1}, "data": {"old": [], "items": [{"id": "a", "n": 1}]}}'
    assert 'records = "data.items"' in read.refusal(content, PAIR, "f.json").remedy
    assert read.rows(content, PAIR, "f.json", records="data.items") == [("a", "1")]
    assert read.rows(content, PAIR, "f.json", records="data.old") == []
    assert "'data.items'" in read.refusal(content, PAIR, "f.json", records="items").problem


def written(fill):
    """A workbook from a library that cannot calculate."""
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        fill(book.add_worksheet())
    return content.getvalue()


@pytest.mark.parametrize("query", [None, "FROM file"])
def test_what_a_sheet_knows_of_a_number(read, query):
    def column(value, result=0):
        return written(
            lambda sheet: (sheet.write(0, 0, "v"), sheet.write(1, 0, value, None, *[result] * isinstance(value, str)))
        )

    noisy = column("=1.1+2.2", 3.3000000000000003)
    assert read.rows(noisy, {"v": "decimal(10,2)"}, "f.xlsx", query=query) == [("3.30",)]
    assert read.rows(column(10**15 - 1), {"v": "integer"}, "f.xlsx", query=query) == [("9" * 15,)]
    assert read.rows(column(10**15), {"v": "float"}, "f.xlsx", query=query) == [("1000000000000000.0",)]
    for content, words in ((column("=1+1"), "without its result"), (column(10**15), "too long")):
        error = read.refusal(content, {"v": "integer"}, "f.xlsx", query=query)
        assert (error.place, words in error.problem) == ("row 2", True)


def merged_xlsx():
    def fill(sheet):
        sheet.merge_range(0, 0, 0, 1, "Stock")
        sheet.write_row(1, 0, ["id", "n"])
        sheet.merge_range(2, 0, 3, 0, "a")
        sheet.write_column(2, 1, [1, 2])

    return written(fill)


def legacy(last=2):
    sheet = (book := xlwt.Workbook()).add_sheet("data")
    for column, header in enumerate(("id", "n", "at")):
        sheet.write(1, column, header)
    sheet.write_merge(2, 3, 0, 0, "a")
    sheet.write(2, 1, 1)
    sheet.write(3, 1, last) if last else sheet.row(3).set_cell_error(1, "#DIV/0!")
    sheet.write(2, 2, date(2026, 1, 2), xlwt.easyxf(num_format_str="yyyy-mm-dd"))
    sheet.write(3, 2, datetime(2026, 1, 2, 3, 4), xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm"))
    book.save(content := io.BytesIO())
    return content.getvalue()


def open_document(last='office:value-type="float" office:value="2">'):
    def text(value, more=""):
        return f'<table:table-cell office:value-type="string" {more}><text:p>{value}</text:p></table:table-cell>'

    rows = [
        '<table:table-cell table:number-columns-repeated="900"/>',
        text("id") + text("n"),
        text("a", 'table:number-rows-spanned="2"') + '<table:table-cell office:value-type="float" office:value="1"/>',
        f"<table:covered-table-cell/><table:table-cell {last}</table:table-cell>",
    ]
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    body = (
        f'<office:body><office:spreadsheet><table:table table:name="data">{table}</table:table>'
        "</office:spreadsheet></office:body>"
    )
    members = {"mimetype": "application/vnd.oasis.opendocument.spreadsheet", "META-INF/manifest.xml": "<manifest/>"}
    return zipped(**members, **{"content.xml": f"<office:document-content {spaces}>{body}</office:document-content>"})


@pytest.mark.parametrize("query", [None, "FROM file"])
@pytest.mark.parametrize(("name", "make"), [("f.xlsx", merged_xlsx), ("f.xls", legacy), ("f.ods", open_document)])
def test_a_merged_cell_has_its_value_in_each_row(read, name, make, query):
    assert read.rows(make(), PAIR, name, query=query) == [("a", "1"), ("a", "2")]


def test_errors_and_dates_in_other_workbooks(read):
    failed = 'table:formula="of:=1/0" office:value-type="string" office:string-value=""><text:p>#DIV/0!</text:p>'
    for content, name in ((legacy(None), "f.xls"), (open_document(failed), "f.ods")):
        error = read.refusal(content, PAIR, name)
        assert (error.place, "#DIV/0!" in error.problem) == ("row 4", True)
        assert read.rows(content, {"n": "text"}, name, query="SELECT n FROM file")[1] == ("#DIV/0!",)
        assert "cannot be read as a workbook" in read.refusal(content[:300], PAIR, name).problem
    assert read.rows(legacy(), AT, "f.xls") == [("2026-01-02 00:00:00+00",), ("2026-01-02 03:04:00+00",)]
