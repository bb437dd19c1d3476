"""The digest, against the specification in docs/store.md written out in plain Python."""

import hashlib
import json
import math
import random
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from replay_pipeline import duck
from replay_pipeline.digest import Digester

EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)


def spell(value, kind):
    if value is None:
        return "~"
    match kind:
        case "integer" | "boolean":
            return str(int(value))
        case "float":
            bits = struct.unpack("<q", struct.pack("<d", value + 0.0))[0]
            return str(0x7FF8000000000000 if math.isnan(value) else bits)
        case "text":
            return f"{len(value.encode())}:{value}"
        case "bytes":
            return f"x{value.hex()}"
        case "date":
            return str((value - EPOCH.date()).days)
        case "time":
            return str((datetime.combine(EPOCH, value) - EPOCH) // MICROSECOND)
        case "timestamp" | "walltime":
            return str((value.replace(tzinfo=None) - EPOCH) // MICROSECOND)
        case "interval":
            return f"{value.months}/{value.days}/{value.nanoseconds // 1000}"
        case ["decimal", _]:
            return str(int(f"{value:f}".replace(".", "")))
        case ["list", item]:
            return f"[{','.join(spell(each, item) for each in value)}]"
        case ["struct", fields]:
            return f"[{spell_row(value, fields)}]"
        case ["map", fields]:
            return f"[{','.join(sorted(spell_row({'key': key, 'value': each}, fields) for key, each in value))}]"


def spell_row(row, schema):
    return ",".join(spell(row[name], kind) for name, kind in schema)


def specified(rows, schema):
    schema = sorted(schema)
    total = sum(int.from_bytes(hashlib.md5(spell_row(row, schema).encode()).digest(), "little") for row in rows)
    summary = json.dumps([schema, len(rows), f"{total % 2**128:032x}"], separators=(",", ":"))
    return "v1:" + hashlib.sha256(summary.encode()).hexdigest()


def digest(query, zone="UTC", **tables):
    with duck.connect(zone) as db, duck.registered(db, tables):
        return Digester(db, query).of(db, f"({query})").value


POINT = pa.struct([("y", pa.string()), ("x", pa.float64())])
COLUMNS = {
    "i": (pa.int64(), "integer", [0, -1, 2**63 - 1, -(2**63)]),
    "small": (pa.int8(), "integer", [5, -128]),
    "b": (pa.bool_(), "boolean", [True, False]),
    "f": (pa.float64(), "float", [0.1, -0.0, 0.0, math.nan, -math.nan, math.inf, 5e-324, -1e308]),
    'Zé "t"': (pa.string(), "text", ["", "~", "NULL", "a,b", "1:a", "é\0\n😀"]),
    "raw": (pa.binary(), "bytes", [b"", b"\xff\x00"]),
    "d": (pa.date32(), "date", [date(1, 1, 1), date(9999, 12, 31)]),
    "clock": (pa.time64("us"), "time", [time(), time(23, 59, 59, 999999)]),
    "at": (pa.timestamp("us", "UTC"), "timestamp", [datetime(1969, 12, 31, 1, 2, 3, 4, UTC)]),
    "wall": (pa.timestamp("us"), "walltime", [datetime(2026, 3, 29, 2, 30)]),
    "span": (pa.month_day_nano_interval(), "interval", [pa.MonthDayNano([-14, 3, -360_001_500_000_000])]),
    "m": (pa.decimal128(2, 2), ["decimal", 2], [Decimal("0.50"), Decimal("-0.05"), Decimal("0.00")]),
    "big": (pa.decimal128(38, 3), ["decimal", 3], [Decimal("9" * 35 + ".999")]),
    "l": (pa.list_(pa.list_(pa.int32())), ["list", ["list", "integer"]], [[], [None], [[]], [[1, None], [2]]]),
    "s": (POINT, ["struct", [["x", "float"], ["y", "text"]]], [{"x": None, "y": None}, {"x": 1.5, "y": "]"}]),
    "map": (
        pa.map_(pa.string(), pa.int64()),
        ["map", [["key", "text"], ["value", "integer"]]],
        [[], [("b", 1), ("a", None)]],
    ),
}


@pytest.mark.parametrize("count", [0, 1, 300])
def test_plain_python_reproduces_the_digest_of_every_type(count):
    choose = random.Random(count).choice
    rows = [{name: choose([None, *values]) for name, (_, _, values) in COLUMNS.items()} for _ in range(count)]
    table = pa.Table.from_pylist(rows, pa.schema({name: kind for name, (kind, _, _) in COLUMNS.items()}))
    expected = specified(rows, [[name, logical] for name, (_, logical, _) in COLUMNS.items()])
    assert digest("FROM t", "Asia/Tokyo", t=table) == expected


def test_tables_that_look_alike_have_different_digests():
    queries = [
        "SELECT NULL::VARCHAR AS a",
        "SELECT '' AS a",
        "SELECT 'NULL' AS a",
        "SELECT '~' AS a",
        "SELECT NULL::INT AS a",
        "SELECT 1 AS a",
        "SELECT 1 AS b",
        "SELECT '1' AS a",
        "SELECT true AS a",
        "SELECT 1::DOUBLE AS a",
        "SELECT nextafter(1::DOUBLE, 2) AS a",
        "SELECT 1::DECIMAL(9, 0) AS a",
        "SELECT 1 AS a FROM range(0)",
        "SELECT 1 AS a FROM range(2)",
        "SELECT 1 AS a FROM range(3)",
        "SELECT 'x,1:y' AS a, '' AS b",
        "SELECT 'x' AS a, 'y,0:' AS b",
        "FROM (VALUES (1, 2), (3, 4)) t(a, b)",
        "FROM (VALUES (1, 4), (3, 2)) t(a, b)",
        "SELECT 'infinity'::TIMESTAMP AS a",
        "SELECT '-infinity'::TIMESTAMP AS a",
        "SELECT NULL::TIMESTAMP AS a",
    ]
    assert len(set(map(digest, queries))) == len(queries)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("SELECT range AS a FROM range(5000)", "SELECT range::INT AS a FROM range(5000) ORDER BY hash(a)"),
        ("SELECT 1 AS a, 2 AS b", "SELECT 2 AS b, 1 AS a"),
        ("SELECT 0::DOUBLE AS a", "SELECT '-0.0'::DOUBLE AS a"),
        ("SELECT 1.5::DECIMAL(4, 2) AS a", "SELECT 1.5::DECIMAL(38, 2) AS a"),
    ],
)
def test_order_and_physical_width_do_not_count(one, other):
    assert digest(one) == digest(other)
