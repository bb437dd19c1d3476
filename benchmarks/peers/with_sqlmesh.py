# /// script
# requires-python = ">=3.11"
# dependencies = ["sqlmesh==0.236.4", "duckdb==1.5.6"]
# ///
"""A benchmark in SQLMesh: with_sqlmesh.py DIR.

Measured as a whole process, from no state: load a project of incremental models, plan it, backfill a year
one day a batch, and export each table to DIR/peer/. The models are the hand-written baseline's queries.
"""

import os
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from shop import MARTS, START, by_hand

CONFIG = """\
gateways:
  local:
    connection: {type: duckdb, database: peer/warehouse.duckdb}
model_defaults: {dialect: duckdb}
"""
# Each day is the log as it was known at that day's end, so a batch cannot span two days.
MODEL = """\
MODEL (
    name bench.{name},
    kind INCREMENTAL_BY_TIME_RANGE (time_column partition_day, batch_size 1),
    cron '@daily',
    start '{year}-01-01',
    end '{year}-12-31'
);

SELECT @start_date::DATE AS partition_day, * FROM ({query}) AS result
"""
TOTALS = """
    SELECT region::TEXT AS region, count(*)::BIGINT AS n, sum(amount)::DOUBLE AS total FROM (
        SELECT region, amount FROM read_parquet('log.parquet') WHERE available_at <= @end_ts::TIMESTAMP
        QUALIFY row_number() OVER (PARTITION BY id ORDER BY revision DESC) = 1)
    GROUP BY region
"""


def backfill(peer: Path, year: int, queries: dict[str, str]) -> None:
    # SQLMesh reads both on import.
    os.environ["SQLMESH__DISABLE_ANONYMIZED_ANALYTICS"] = "true"
    os.environ["SQLMESH_HOME"] = str(peer / "home")
    from sqlmesh import Context

    (peer / "models").mkdir(parents=True)
    (peer / "config.yaml").write_text(CONFIG)
    for name, query in queries.items():
        (peer / "models" / f"{name}.sql").write_text(MODEL.format(name=name, year=year, query=query))
    context = Context(paths=peer)
    context.plan(execution_time=f"{year + 1}-01-01", auto_apply=True, no_prompts=True)
    for name in queries:
        context.engine_adapter.execute(f"COPY (SELECT * FROM bench.{name}) TO 'peer/{name}.parquet'")
    context.close()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    shutil.rmtree("peer", ignore_errors=True)
    marts = {name: by_hand(mart, "@start_date::DATE") for name, mart in MARTS.items()}
    year, models = (START.year, marts) if Path("data/orders").exists() else (2025, {"totals": TOTALS})
    backfill(Path("peer").resolve(), year, models)
