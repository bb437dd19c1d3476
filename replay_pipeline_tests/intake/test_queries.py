"""A source's `query`, and the refusals that show one."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from replay_pipeline.errors import ProjectError
from replay_pipeline_tests.intake.helpers import advised, amounts, drop, gap_days, ingested, refusal, stock
from replay_pipeline_tests.support import statuses, tuples


def with_query(folder, query, settings="", **options):
    return stock(folder, f"query = {json.dumps(query)}\n{settings}", **options)


def rows(folder, *columns, day=1):
    return tuples(folder.api.asof("stock", f"2026-01-0{day}"), *columns)


@pytest.mark.parametrize("zone", ["UTC", "Europe/Oslo"])
def test_a_query_gets_text_under_the_headers_as_they_are_written(folder, zone):
    query = (
        """SELECT "Item No" AS id, length("Qty") AS amount, $path || '$path' AS file, "Qty" IS NULL AS empty """
        """FROM file; -- $path"""
    )
    with_query(folder, query, columns='file = "text"\nempty = "boolean"', timezone=zone)
    folder.write("data/it's 2026-01-01.csv", "Stock, as counted\n\nItem No;Qty;Note\n a ; 007 ;\nb;;x\n")
    assert ingested(folder) == ["stored"]
    assert rows(folder) == [
        ("a", 3, "data/it's 2026-01-01.csv$path", False),
        ("b", None, "data/it's 2026-01-01.csv$path", True),
    ]


def test_a_query_works_in_the_sources_zone_and_formats_apply_to_its_result(folder):
    query = "SELECT id, 1 AS amount, at::TIMESTAMPTZ AS local, ms::BIGINT AS unix, day FROM file".replace(
        "at::", '"at"::'
    )
    columns, formats = (
        'local = "timestamp"\nunix = "timestamp"\nday = "date"',
        'formats = { unix = "epoch_ms", day = "%d/%m/%y" }',
    )
    drop(
        with_query(folder, query, f'timezone = "Asia/Tokyo"\n{formats}', columns=columns),
        1,
        "a,2026-01-01 09:00,1000,1/2/26",
        header="id,at,ms,day",
    )
    folder.api.ingest()
    assert rows(folder, "local", "unix", "day") == [
        (datetime(2026, 1, 1, tzinfo=UTC), datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), date(2026, 2, 1))
    ]


def test_parquet_keeps_its_types_and_json_its_digits(folder):
    with_query(folder, "SELECT item.id AS id, amount + 1 AS amount FROM file", path="data/*.parquet")
    (folder.root / "data").mkdir()
    pq.write_table(pa.table({"item": [{"id": "a"}], "amount": [2**53]}), folder.root / "data/2026-01-01.parquet")
    assert (ingested(folder), amounts(folder, 1)) == (["stored"], {"a": 2**53 + 1})
    query = (
        "SELECT item->'id' AS id, typeof(n) || typeof(item) AS types, item->>'price' AS price, item->>'n' AS "
        "amount, item->'tags' AS tags FROM file"
    )
    other = with_query(
        folder.copy(folder.root.parent / "json"),
        query,
        path="*.jsonl",
        columns='types = "text"\nprice = "decimal(20,2)"\ntags = "text"',
        store="other",
    )
    other.write(
        "2026-01-01.jsonl",
        '{"n": 1.50, "item": {"id": "a", "n": 3, "price": 12345678901234567.89, "tags": [1.5, "x"]}}',
    )
    assert (ingested(other), rows(other)) == (
        ["stored"],
        [("a", 3, "VARCHARJSON", Decimal("12345678901234567.89"), '[1.5,"x"]')],
    )


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, amount FROM file",
        "SELECT item->>'id' AS id, total AS amount FROM (SELECT total, unnest(items::JSON[]) AS item FROM file)",
    ],
)
def test_a_query_reads_a_documents_array_unless_it_names_the_documents_own_keys(folder, query):
    with_query(folder, query, path="*.json").write(
        "2026-01-01.json", '{"total": 5, "items": [{"id": "a", "amount": 5}]}'
    )
    assert (ingested(folder), amounts(folder, 1)) == (["stored"], {"a": 5})


@pytest.mark.parametrize("query", ["", 'query = "FROM file"'])
def test_a_source_keeps_to_the_array_of_its_first_delivery(folder, query):
    stock(folder, f"max_vanish = 1\n{query}", path="*.json")
    folder.write("2026-01-01.json", '{"active": [{"id": "A", "amount": 1}], "closed": []}')
    folder.write("2026-01-02.json", '{"active": [], "closed": [{"id": "A", "amount": 1}]}')
    folder.write("2026-01-03.json", '{"closed": [{"id": "A", "amount": 1}], "active": [{"id": "B", "amount": 2}]}')
    assert ingested(folder) == ["stored"] * 3
    assert [amounts(folder, day) for day in (1, 2, 3)] == [{"A": 1}, {}, {"B": 2}]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT id, now() AS amount FROM file", "line 1, column 12: now reads the worker's clock"),
        ("SELECT random() FROM file", "is random"),
        ("FROM read_csv('other.csv')", "reads a file"),
        ("FROM 'other.csv'", "is a file"),
        ("FROM incoming", "there is no table 'incoming'"),
        ("SELECT $as_of FROM file", "there is no parameter $as_of"),
        ("FROM file; DROP TABLE file", "exactly one SELECT"),
    ],
)
def test_a_query_passes_the_guard_of_models(folder, query, words):
    drop(with_query(folder, query), 1, "a,1")
    for command in (folder.api.check, folder.api.ingest):
        with pytest.raises(ProjectError, match=r"sources\.stock\.query") as raised:
            command()
        assert words in str(raised.value)
    assert not (folder.root / ".replay").exists()


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT id, amount::INT AS amount FROM file", ["line 5: the query failed", "'x'"]),
        ("SELECT id, sum(amount::INT) AS amount FROM file GROUP BY id", ["line 5: the query failed", "'x'"]),
        ("FROM file WHERE id <> 'a'", ["line 5: 'x' in the column 'amount' is not a number"]),
        ("SELECT id, max(amount) AS amount FROM file GROUP BY id ORDER BY id", ["row 3 of the query's result: 'x'"]),
        ("SELECT nullif(id, 'b') AS id, 1 AS amount FROM file", ["line 3: id is empty"]),
        ("SELECT id, price FROM file", ["line 1: the query does not fit it", "price", "'id', 'amount'"]),
        ("SELECT id FROM file", ["the query's result: no header matches 'amount'"]),
    ],
)
def test_an_error_in_a_query_names_the_file_and_the_line(folder, query, words):
    drop(with_query(folder, query), 3, "a,1", "b,2", "", "c,x", "d,4")
    message = refusal(folder)
    assert message.startswith("data/2026-01-03.csv, ")
    assert [each for each in words if each not in message] == []
    assert amounts(folder, 3) == {}


def test_a_fault_in_the_file_is_not_blamed_on_its_query(folder):
    drop(with_query(folder, "FROM file"), 1, "a,1", "b,2,3")
    assert "line 3: the row has 3 cells" in refusal(folder)


def test_a_query_may_name_an_optional_column_that_a_file_lacks(folder):
    drop(
        with_query(
            folder, "SELECT id, amount, upper(note) AS note FROM file", 'optional = ["note"]', columns='note = "text"'
        ),
        1,
        "a,1",
    )
    assert (ingested(folder), rows(folder)) == (["stored"], [("a", 1, None)])


def test_the_query_is_recorded_without_the_values_of_its_variables(folder, monkeypatch):
    monkeypatch.setenv("SALT", "Xq7zz")
    query = "SELECT md5(id || '${SALT}') AS id, amount FROM file"
    drop(with_query(folder, query), 1, "a,1")
    assert statuses(folder.backfill()) == ["published"] * 5
    stored = [folder.store.read(name) for name in folder.store.names()]
    assert query.encode() in stored
    assert not any(b"Xq7zz" in content for content in stored)


EVENT = '{"payload": {"before": %s, "after": %s, "op": "%s", "ts_ms": %d}}\n'
FEED = EVENT % ("null", '{"id": "a", "amount": 1}', "c", 1767229200000) + EVENT % (
    "null",
    '{"id": "b", "amount": 2}',
    "c",
    1767229200000,
)
FEED += EVENT % ('{"id": "b"}', "null", "d", 1767229300000)
LOG = {"kind": "log", "available": '{ column = "seen" }', "columns": 'seen = "timestamp"\ngone = "boolean"'}


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("2026-01-01.csv", "id,amount\n,kg\na,1\n", {}, {"a": 1}),
        ("2026-01-01.csv", "ID,amount\n,1\n", {}, {"(none)": 1}),
        ("id=a b/2026-01-01.csv", "amount\n1\n", {}, {"a b": 1}),
        ("a/2026-01-01.csv", "amount\n1\n", {}, {"a": 1}),
        ("2026-01-01.json", '[{"item": {"id": "a"}, "stock": {"now": {"amount": 1}}}]', {}, {"a": 1}),
        (
            "x.csv",
            "id,2026-01-01,2026-01-02\na,1,2\nb,,3\n",
            {"available": '{ column = "day" }', "columns": 'day = "date"'},
            {"a": 1},
        ),
        ("x.jsonl", FEED, LOG, {"a": 1}),
        ("x.csv", "id,amount,seen,gone\na,1,2026-01-01,I\nb,2,2026-01-01,D\n", LOG, {"a": 1}),
        ("x.csv", "id,amount,seen,gone\na,1,2026-01-01,\nb,2,2026-01-01,2026-01-01\n", LOG, {"a": 1}),
    ],
    ids=["units", "empty key", "hive", "folder", "nested", "matrix", "debezium", "op", "deleted_at"],
)
def test_the_query_that_a_refusal_shows_reads_the_file(folder, name, content, options, expected):
    settings, options = 'retracted = "gone"\n' * (options is LOG), options | {"path": "data/**/*.*"}
    stock(folder, settings, **options).write(f"data/{name}", content)
    stock(folder, settings + advised(refusal(folder)), **options)
    assert (ingested(folder), amounts(folder, 1), gap_days(folder)) == (["stored"], expected, [])


@pytest.mark.parametrize(("declared", "kept", "gone"), [("text", "U", "D"), ("date", "", "2026-01-01")])
def test_a_deletion_mark_that_is_no_boolean_is_answered_with_a_query(folder, declared, kept, gone):
    drop(
        stock(folder, 'retracted = "mark"', columns=f'mark = "{declared}"'),
        1,
        f"a,1,{kept}",
        f"b,2,{gone}",
        header="id,amount,mark",
    )
    with pytest.raises(ProjectError) as raised:
        folder.api.check()
    stock(folder, f'retracted = "is_deleted"\n{advised(str(raised.value))}', columns='is_deleted = "boolean"')
    assert (ingested(folder), amounts(folder, 1)) == (["stored"], {"a": 1})


def test_columns_may_begin_with_an_underscore(folder):
    stock(
        folder,
        kind="log",
        available='{ column = "_fivetran_synced" }',
        columns='_fivetran_synced = "timestamp"\n_id = "text"',
    )
    drop(folder, "a.csv", "a,1,2026-01-01,x", "a,1,2026-01-02,y", header="id,amount,_fivetran_synced,_id")
    folder.write("models/ids.sql", "SELECT _id FROM stock")
    assert set(statuses(folder.backfill())) == {"published"}
    assert tuples(folder.api.show("ids", "2026-01-02")) == [("y",)]
    assert tuples(folder.api.history("stock"), "_id") == [("x",), ("y",)]
    drop(folder, "b.csv", "a,1,2026-01-02,z", header="id,amount,_fivetran_synced,_id")
    assert "_id 'y' and 'z'" in refusal(folder)
    with pytest.raises(ProjectError, match="keeps for itself"):
        stock(folder, columns='_record = "text"').api.check()
