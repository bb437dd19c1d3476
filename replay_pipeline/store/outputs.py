"""A model's rows as a Parquet file. Parquet cannot hold every interval, so one is stored as its three parts."""

from collections.abc import Mapping

import pyarrow as pa

from replay_pipeline import duck

PLAINER = "Cast its columns to plainer types, such as text."


def encode(
    db: duck.Connection, rows: pa.Table, columns: Mapping[str, str], footer: Mapping[str, str] | None = None
) -> bytes:
    import pyarrow.parquet as pq  # it loads every cloud's file system, which most commands need not wait for

    parts = (
        "CASE WHEN @ IS NOT NULL THEN {months: year(@) * 12 + month(@), days: day(@), "
        "microseconds: (hour(@) * 60 + minute(@)) * 60000000 + microsecond(@)} END"
    )
    sink = pa.BufferOutputStream()
    with duck.contained("its rows cannot be stored", PLAINER):
        table = _converted(db, rows, columns, _select_list(columns, parts))
        with pq.ParquetWriter(sink, table.schema, store_schema=False) as writer:
            writer.write_table(table)
            if footer:
                writer.add_key_value_metadata(footer)
    return bytes(sink.getvalue())


def decode(db: duck.Connection, content: bytes, columns: Mapping[str, str]) -> pa.Table:
    import pyarrow.parquet as pq

    with duck.contained("its rows cannot be read back from Parquet", PLAINER):
        rows = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        return _converted(db, rows, columns, decoding(columns)).combine_chunks()


def decoding(columns: Mapping[str, str]) -> str:
    """The select list that turns a stored file's columns into the model's."""
    return _select_list(columns, "to_months(@.months::INT) + to_days(@.days::INT) + to_microseconds(@.microseconds)")


def _select_list(columns: Mapping[str, str], interval: str) -> str:
    return ", ".join(
        f"{interval.replace('@', duck.name(name))} AS {duck.name(name)}" if kind == "INTERVAL" else duck.name(name)
        for name, kind in columns.items()
    )


def _converted(db: duck.Connection, rows: pa.Table, columns: Mapping[str, str], select_list: str) -> pa.Table:
    if "INTERVAL" not in columns.values():
        return rows
    with duck.registered(db, {"_stored": rows}):
        return db.sql(f"SELECT {select_list} FROM _stored").to_arrow_table()
