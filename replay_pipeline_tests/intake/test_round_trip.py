"""A typed table comes out of `asof` as it went in, whichever way it came."""

import json
import math
import os
import random
import struct
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from replay_pipeline_tests.intake.databases import LATER
from replay_pipeline_tests.support import tuples

TEXTS = [
    "",
    " ",
    " a ",
    "\t",
    "NA",
    "null",
    "NULL",
    "N/A",
    "007",
    "1.0",
    "1e3",
    ".",
    "'",
    '"',
    "\\",
    "a\nb\r\n",
    "日本😀",
]
TEXTS += ["\ufeffa", "\u00a0", "Total", "2026-01-01", "{}", "true", "\ufdd0", "\ufdd01.5", '"a": 1.5']
FLOATS = [0.0, 0.1, 1.234, 1e15, 2.0**53, 2.0**63, 1e22, 1e23, 5e-324, 1.7976931348623157e308, math.inf, -math.inf]
FIRST, LAST = datetime.min, datetime.max


def any_float(chance):
    value = struct.unpack("d", chance.randbytes(8))[0]
    return chance.choice([*FLOATS, chance.uniform(-1e3, 1e3), *[value] * 6 * (not math.isnan(value))])


def any_time(chance):
    between = FIRST + timedelta(microseconds=chance.randrange((LAST - FIRST) // timedelta(microseconds=1)))
    return chance.choice([FIRST, LAST, between, between, datetime(2026, 3, 29, 2, 30), datetime(2026, 10, 25, 2, 30)])


def any_decimal(digits, scale):
    return lambda chance: Decimal(
        f"{chance.choice([-1, 1]) * chance.randrange(10 ** chance.randint(1, digits))}e-{scale}"
    )


# A declared type's values, its type in Arrow, and its type in PostgreSQL.
TYPES = {
    "text": (lambda chance: "".join(chance.choices(TEXTS, k=chance.choice([1, 1, 2]))), pa.string(), "text"),
    "integer": (lambda chance: chance.choice([0, -(2**63), 2**63 - 1, chance.getrandbits(60)]), pa.int64(), "bigint"),
    "float": (any_float, pa.float64(), "float8"),
    "boolean": (lambda chance: chance.random() < 0.5, pa.bool_(), "boolean"),
    "decimal(6,3)": (any_decimal(6, 3), pa.decimal128(6, 3), "numeric(6,3)"),
    "decimal(38,10)": (any_decimal(38, 10), pa.decimal128(38, 10), "numeric"),
    "date": (lambda chance: any_time(chance).date(), pa.date32(), "date"),
    "timestamp": (lambda chance: any_time(chance).replace(tzinfo=UTC), pa.timestamp("us", "UTC"), "timestamptz"),
    "timestamp_ntz": (any_time, pa.timestamp("us"), "timestamp"),
}


def as_text(value):
    if isinstance(value, date):
        return value.isoformat()
    return f"{value:f}" if isinstance(value, Decimal) else value


def as_json(value):
    if isinstance(value, Decimal):
        return as_text(value)
    return json.dumps(str(value) if value in (math.inf, -math.inf) else as_text(value), ensure_ascii=bool(value))


def as_arrow(rows, columns):
    return pa.table(
        [
            pa.array(values, TYPES[kind][1])
            for values, kind in zip(zip(*rows, strict=True), columns.values(), strict=True)
        ],
        list(columns),
    )


def parquet(request, folder, rows, columns):
    pq.write_table(as_arrow(rows, columns), folder.root / "rows.parquet")
    return 'path = "rows.parquet"\navailable = "receipt"'


def json_lines(request, folder, rows, columns):
    records = (
        ", ".join(f'"{name}": {as_json(value)}' for name, value in zip(columns, row, strict=True)) for row in rows
    )
    (folder.root / "rows.jsonl").write_text("".join(f"{{{record}}}\n" for record in records), encoding="utf-8")
    return 'path = "rows.jsonl"\navailable = "receipt"'


def json_with_query(request, folder, rows, columns):
    return json_lines(request, folder, rows, columns) + '\nquery = "SELECT * FROM file"'


def delta(request, folder, rows, columns):
    write_deltalake(folder.root / "lake", as_arrow(rows, columns))
    return 'path = "lake"\navailable = "delta"'


def sqlite(request, folder, rows, columns):
    database = request.getfixturevalue("sqlite")
    database.run(f"CREATE TABLE stock ({', '.join(columns)})")
    with closing(database.connect()) as connection:
        values = [list(map(as_text, row)) for row in rows]
        connection.executemany(f"INSERT INTO stock VALUES ({', '.join('?' * len(columns))})", values)
    return f'url = "{database.url}"\nquery = "SELECT * FROM stock"\navailable = "receipt"'


def postgres(request, folder, rows, columns):
    def literal(value):
        return "NULL" if value is None else f"convert_from('\\x{str(as_text(value)).encode().hex()}', 'UTF8')"

    database, kinds = request.getfixturevalue("postgres"), [TYPES[kind][2] for kind in columns.values()]
    values = (", ".join(f"{literal(value)}::{kind}" for value, kind in zip(row, kinds, strict=True)) for row in rows)
    database.run(f"CREATE TABLE stock ({', '.join(columns)}) AS VALUES ({'), ('.join(values)})")
    return f'url = "{database.url}"\nquery = "SELECT * FROM stock"\navailable = "receipt"'


@pytest.mark.parametrize("seed", range(int(os.environ.get("REPLAY_TEST_SEEDS", 2))))
@pytest.mark.parametrize("way", [parquet, json_lines, json_with_query, sqlite, postgres, delta])
def test_typed_values_arrive_unaltered(request, folder, way, seed):
    chance = random.Random(seed)
    kinds = chance.sample([*TYPES, *chance.choices(list(TYPES), k=3)], len(TYPES) + 3)
    columns = {"id": "integer"} | {f"value_{number}": kind for number, kind in enumerate(kinds)}
    missing = [chance.choice([0.1, 0.1, 0.9]) for _ in kinds]
    rows = [
        (
            number,
            *(
                None if chance.random() < share else TYPES[kind][0](chance)
                for kind, share in zip(kinds, missing, strict=True)
            ),
        )
        for number in range(60)
    ]
    declared = "\n".join(f'{name} = "{kind}"' for name, kind in columns.items())
    source = f'[sources.stock]\nkind = "dump"\nkey = ["id"]\n{way(request, folder, rows, columns)}'
    folder.configure(f"{source}\n[sources.stock.columns]\n{declared}", timezone=chance.choice(["UTC", "Europe/Oslo"]))
    assert [each.error for each in folder.api.ingest()] == [None]
    assert tuples(folder.api.asof("stock", LATER)) == rows


def test_empty_text_is_not_null_to_a_model_unless_null_lists_it(sqlite):
    sqlite.run("CREATE TABLE stock (id, value)", "INSERT INTO stock VALUES (100, ''), (7, 'TEST'), (5, 'A')")
    query = "SELECT sum(id) FROM stock WHERE value <> 'TEST'"
    for settings, total in (("", 105), ('null = [""]', 5)):
        sqlite.declare(settings=f'kind = "dump"\navailable = "receipt"\n{settings}', value="text").ingest()
        assert tuples(sqlite.folder.api.query(query, at=LATER)) == [(total,)]


def test_an_empty_key_is_refused_in_typed_input_too(folder):
    folder.configure(
        '[sources.s]\npath = "s.json"\nkind = "log"\nkey = ["id"]\navailable = "receipt"\ncolumns = { id = "text" }'
    )
    folder.write("s.json", '[{"id": "a"}, {"id": ""}]')
    assert "record 2: id is empty" in folder.api.ingest()[0].error
