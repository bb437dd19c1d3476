import gzip

import pytest

from replay_pipeline.intake.reading import limits

COLUMNS = {"id": "integer", "unit_price": "text"}
CLEAN = "id,unit_price\n1,a b\n2,ø\n"
ROWS = [("1", "a b"), ("2", "ø")]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        *(CLEAN.replace(",", separator) for separator in ";\t|"),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\r\r\n", ",,\n", "\n  \n,,,\n", "\n \t,\n")),
        '\ufeff"id","unit_price"\n"1","a b"\n"2","ø"\n',
        "sep=^\n" + CLEAN.replace(",", "^"),
        '\n"Prices, 5" and up\nid,7\n\n' + CLEAN,
        "id,unit_price\r\n1,a b\n2,ø\r",
        ' ID , Unit-Price \n 1 ,   "a b"  \n2,\t"ø"\n',
        '"Unit\nPrice",id\na b,1\nø,2\n',
        "id,unit_price\n1,a b,\n2,ø,\n",
        "id,unit_price,,\n1,a b\n2,ø\n",
    ],
)
def test_layouts(read, content):
    assert read.rows(content, COLUMNS) == ROWS


@pytest.mark.parametrize(
    ("content", "place", "words"),
    [
        ("", "", "empty"),
        ("\n \n", "", "empty"),
        (CLEAN + "3\n", "line 4", "1 cell,"),
        (CLEAN + "3,a,b\n", "line 4", "3 cells"),
        (CLEAN + "3,a,\n", "line 4", "3 cells"),
        (CLEAN + "# the end\n", "line 4", "comment"),
        (CLEAN + '3,"a\n4,b\n', "line 4", "never closes"),
        (CLEAN + '3,"a"b\n', "line 4", "quote"),
        ('Title\n\nid,unit_price\n1,"a\n\nb"\n\n,\n1.5,c\n', "line 9", "exactly"),
        ("id,unitPrice,Unit Price\n", "line 1", "'unitPrice' and 'Unit Price'"),
        ("Title\nid,price\n1,a\n", "line 2", """'id', 'price'.\nNothing"""),
        (CLEAN.encode("cp1252"), "line 3", "encoding"),
        (CLEAN.encode("utf-16"), "line 1", "encoding"),
        pytest.param(("id,unit_price\n" + "1,a\n" * 9000).encode() + b"2,\xf8\n", "line 9002", "encoding", id="late"),
        pytest.param(CLEAN + "3," + "x" * limits.LINE_BYTES, "line 4", "bytes long", id="long"),
        pytest.param("id,unit_price" + ",x" * limits.COLUMNS, "line 1", "columns", id="wide"),
        (gzip.compress(b"x", mtime=0), "", "gzip"),
    ],
)
def test_refusals(read, content, place, words):
    error = read.refusal(content, COLUMNS)
    assert (error.file, error.place) == ("f.csv", place)
    assert words in str(error)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encoding(read, encoding):
    assert read.rows(CLEAN.encode(encoding), COLUMNS, encoding=encoding) == ROWS


def test_a_header_alone_has_no_rows(read):
    assert read.rows("id,unit_price", COLUMNS) == read.rows("Title\nid,unit_price\n", COLUMNS) == []


def test_headers_optional_and_separator(read):
    columns = {"note": "date", "id": "integer"}
    settings = {"headers": {"id": ["Nr"]}, "optional": ["note"], "separator": ":"}
    assert read.rows("x:NR\na:1\n", columns, **settings) == [(None, "1")]


def test_undeclared_columns_are_named(read):
    with read.open(",id,extra,unit_price,\n7,1,x,a,\n", COLUMNS) as reading:
        assert reading.undeclared == ("extra", "(column 1)")


def test_any_name_can_be_declared(read):
    columns = {"rowid": "integer", 'a "b"': "text", "value0": "integer", "c1": "text"}
    assert read.rows('c1,value0,rowid,"a ""b"""\nx,5,9,y\n', columns) == [("9", "y", "5", "x")]


def test_a_path_is_neither_a_glob_nor_a_column(read):
    assert read.rows("v\n1\n", {"v": "integer"}, "v=9/a1.csv") == [("1",)]
    assert read.rows("v\n2\n", {"v": "integer"}, "v=9/a[1].csv") == [("2",)]


def test_a_late_leading_zero_is_kept_and_records_keep_their_order(read):
    keys = [*map(str, range(130_000)), "0042"]
    assert read.rows("k\n" + "\n".join(keys), {"k": "text"}) == [(key,) for key in keys]


def test_gzip(read, monkeypatch):
    packed = gzip.compress(CLEAN.encode())
    assert read.rows(packed, COLUMNS, "F.CSV.GZ") == ROWS
    assert "whole gzip" in read.refusal(packed[:-5], COLUMNS, "f.csv.gz").problem
    monkeypatch.setattr(limits, "GZIP_BYTES", 10)
    assert "unpacks to over" in read.refusal(packed, COLUMNS, "f.csv.gz").problem


def test_suffixes(read):
    assert read.rows(CLEAN, COLUMNS, "f.dat") == ROWS
    assert ".xlsx" in read.refusal(CLEAN, COLUMNS, "f.xls").remedy
