import duckdb
import pyarrow.parquet as pq
import pytest

from replay_pipeline_tests.exports.helpers import TOTALS, published, refusal, remodel, written
from replay_pipeline_tests.runs.helpers import DAYS, from_warehouse
from replay_pipeline_tests.support import tuples

pytestmark = pytest.mark.slow
# A value in DuckDB, and the same value with its type in PostgreSQL.
VALUES = {
    "18446744073709551615::UBIGINT": "18446744073709551615::numeric",
    "4294967295::UINTEGER": "4294967295::bigint",
    "(-128)::TINYINT": "(-128)::smallint",
    "'-0.00000000000000000000000000000000000001'::DECIMAL(38, 38)": "-1e-38::numeric",
    "12345678901234567890123456.78::DECIMAL(30, 2)": "12345678901234567890123456.78",
    "0.1::DOUBLE + 0.2::DOUBLE": "0.30000000000000004::float8",
    "5e-324::DOUBLE": "'5e-324'::float8",
    "0.1::FLOAT": "0.1::real",
    "'nan'::DOUBLE": "'NaN'::float8",
    "'-inf'::FLOAT": "'-Infinity'::real",
    "true": "true",
    "NULL": "NULL::text",
    "''": "''::text",
    "'数 ''x'' \\N' || chr(10)": "'数 ''x'' \\N' || chr(10)",
    "'\\x00\\xFF'::BLOB": "'\\x00ff'::bytea",
    "DATE '2026-01-02'": "make_date(2026, 1, 2)",
    "DATE '0044-03-15 (BC)'": "make_date(-44, 3, 15)",
    "DATE 'infinity'": "'infinity'::date",
    "TIME '24:00:00'": "'24:00'::time",
    "TIMESTAMP '0044-03-15 (BC) 10:00:00'": "'0044-03-15 10:00 BC'::timestamp",
    "TIMESTAMP_NS '2026-01-02 03:04:05.000006'": "'2026-01-02 03:04:05.000006'::timestamp",
    "TIMESTAMPTZ '1800-01-02 03:04:05.000006+01'": "'1800-01-02 02:04:05.000006Z'::timestamptz",
    "TIMESTAMPTZ '-infinity'": "'-infinity'::timestamptz",
    "INTERVAL '-14 months 3 days -30 hours 1 microsecond'": "'-14 months +3 days -29:59:59.999999'::interval",
    "[9007199254740993, NULL]": "'[9007199254740993, null]'::jsonb",
    "{a: 1.10, b: ['nan'::DOUBLE], c: '\\u0000'}": """'{"a": "1.10", "b": ["nan"], "c": "\\\\u0000"}'::jsonb""",
    "MAP {1: 'x'}": """'{"1": "x"}'::jsonb""",
}
NAMES = [f'"it\'s ""{place}"" $1 %s?"' for place in range(len(VALUES))]
ALL = "SELECT " + ", ".join(f"{value} AS {name}" for value, name in zip(VALUES, NAMES, strict=True))


def test_values_reach_postgres_exactly(folder, to_postgres):
    remodel(published(folder, end=DAYS[0], timezone="Europe/Oslo"), ALL)
    assert written(folder) == 1
    same = (
        f"{name}::text IS NOT DISTINCT FROM ({value})::text AND pg_typeof({name}) = pg_typeof({value}) AS c{place}"
        for place, (name, value) in enumerate(zip(NAMES, VALUES.values(), strict=True))
    )
    (found,) = tuples(to_postgres.query(f"SELECT {', '.join(same)} FROM totals"))
    assert [value for value, is_same in zip(VALUES, found, strict=True) if not is_same] == []
    assert written(folder) == 0


def test_values_reach_parquet_exactly(folder, to_folder):
    remodel(published(folder, end=DAYS[0], timezone="Europe/Oslo"), f"{ALL}, 'a' || chr(0) AS nul")
    assert written(folder) == 1
    interval = NAMES[next(place for place, value in enumerate(VALUES) if value.startswith("INTERVAL"))]
    texts = f"SELECT COLUMNS(* EXCLUDE ({interval}))::VARCHAR FROM totals"
    with duckdb.connect() as db:
        db.register("totals", pq.ParquetFile(f"{to_folder.url}/{to_folder.names()[0]}").read())
        assert db.sql(texts).fetchall() == from_warehouse(folder, texts)
        parts = {"months": -14, "days": 3, "microseconds": 1 - 30 * 3600 * 10**6}
        assert db.sql(f"SELECT {interval} FROM totals").fetchall() == [(parts,)]


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("'a' || chr(0)", "column v has a NUL character"),
        ("['a' || chr(0)]", "column v has a NUL character"),
        ("TIMESTAMP_NS '2026-01-02 03:04:05.000000007'", "column v has a time with nanoseconds"),
        ("DATE '9000-01-01 (BC)'", "date out of range"),
        (f"1 AS {'x' * 64}, 1", "would cut the name"),
    ],
)
def test_what_postgres_cannot_hold_is_refused(folder, to_postgres, value, problem):
    written(published(folder, end=DAYS[0]))
    remodel(folder, f"SELECT {value} AS v")
    assert problem in refusal(folder)
    assert to_postgres.rows("total") == TOTALS[:1]
    remodel(folder, f"SELECT replace(({value.split(' AS ')[0]})::VARCHAR, chr(0), '') AS v")
    assert written(folder) == 1


def test_a_table_follows_added_retyped_and_removed_columns(folder, to_postgres):
    def columns():
        return to_postgres.query("SELECT * FROM totals").column_names

    written(published(folder))
    to_postgres.run("ALTER TABLE totals ADD note text")
    remodel(folder, "SELECT 7::BIGINT AS total, 'x' AS extra", DAYS[2], DAYS[2])
    assert written(folder) == 1
    assert [row[:2] for row in to_postgres.rows("n", "extra")] == [(1, None), (2, None), (None, "x")]
    remodel(folder, "SELECT 0.5::DOUBLE AS total", DAYS[2], DAYS[2])
    to_postgres.run("CREATE VIEW report AS SELECT total FROM totals")
    assert "Drop the views" in refusal(folder)
    to_postgres.run("DROP VIEW report")
    assert written(folder) == 3
    assert [float(row[0]) for row in to_postgres.rows("total")] == [1, 3, 0.5]
    remodel(folder, "SELECT 'many' AS Total")
    assert (written(folder), columns()) == (3, ["_partition", "_version", "note", "Total"])
    to_postgres.run("TRUNCATE totals")
    assert written(folder) == 3
    to_postgres.run(f"UPDATE _replay_partitions SET digest = 'other' WHERE partition = '{DAYS[0]}'")
    assert (written(folder), len(to_postgres.rows())) == (1, 3)
