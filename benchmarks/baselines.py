"""The same work in plain DuckDB, as an engineer would write it by hand: baselines.py shop|backfill|join|copy.

It runs in a workload's folder, and writes to `baseline/` there.
"""

import sys
from datetime import date, timedelta
from pathlib import Path

import duckdb
from shop import MARTS, by_hand, day


def shop() -> None:
    """A query for each mart and day."""
    duckdb.execute("SET parquet_metadata_cache = true")
    for name, mart in MARTS.items():
        Path("baseline", name).mkdir(exist_ok=True)
        for each in map(day, range(365)):
            query = by_hand(mart, f"DATE '{each}'")
            duckdb.execute(f"COPY ({query}) TO 'baseline/{name}/{each}.parquet'")


def backfill() -> None:
    """A window query for each day of 2025."""
    for each in (date(2025, 1, 1) + timedelta(days=number) for number in range(365)):
        known = f"""
            FROM 'log.parquet' WHERE available_at < TIMESTAMP '{each + timedelta(days=1)}'
            QUALIFY row_number() OVER (PARTITION BY id ORDER BY revision DESC) = 1
        """
        totals = f"SELECT region, count(*) AS n, sum(amount) AS total FROM ({known}) GROUP BY region"
        duckdb.sql(totals).write_parquet(f"baseline/{each}.parquet")


def join() -> None:
    """A range join, and then the best row for each decision."""
    duckdb.sql("""
        SELECT decisions.*, log.* EXCLUDE (account)
        FROM 'decisions.parquet' AS decisions LEFT JOIN 'log.parquet' AS log
            ON log.account = decisions.account AND event_time <= decided_at AND available_at <= decided_at
        QUALIFY row_number() OVER (PARTITION BY decision_id ORDER BY event_time DESC, revision DESC) = 1
    """).write_parquet("baseline/joined.parquet")


def copy() -> None:
    duckdb.sql("FROM 'drops/*.csv'").write_parquet("baseline/copy.parquet")


if __name__ == "__main__":
    Path("baseline").mkdir(exist_ok=True)
    {"shop": shop, "backfill": backfill, "join": join, "copy": copy}[sys.argv[1]]()
