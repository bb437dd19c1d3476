# /// script
# requires-python = ">=3.11"
# dependencies = ["sqlmesh==0.236.4", "duckdb==1.5.6"]
# ///
"""The backfill benchmark in SQLMesh: with_sqlmesh.py DIR.

Measured as a whole process, from no state: load a project of one incremental model, plan it, backfill the 365 days of
2025 from DIR/log.parquet one day a batch, and export the table to DIR/peer/totals.parquet.
"""

import os
import shutil
import sys
from pathlib import Path

CONFIG = """\
gateways:
  local:
    connection: {type: duckdb, database: peer/warehouse.duckdb}
model_defaults: {dialect: duckdb}
"""
# Each day is the log as it was known at that day's end, so a batch cannot span two days.
MODEL = """\
MODEL (
    name bench.totals,
    kind INCREMENTAL_BY_TIME_RANGE (time_column day, batch_size 1),
    cron '@daily',
    start '2025-01-01',
    end '2025-12-31'
);

SELECT @start_date::DATE AS day, region::TEXT AS region, count(*)::BIGINT AS n, sum(amount)::DOUBLE AS total
FROM (
    SELECT region, amount FROM read_parquet('log.parquet') WHERE available_at <= @end_ts::TIMESTAMP
    QUALIFY row_number() OVER (PARTITION BY id ORDER BY revision DESC) = 1
)
GROUP BY region
"""


def backfill(peer: Path) -> None:
    # SQLMesh reads both on import.
    os.environ["SQLMESH__DISABLE_ANONYMIZED_ANALYTICS"] = "true"
    os.environ["SQLMESH_HOME"] = str(peer / "home")
    from sqlmesh import Context

    (peer / "models").mkdir(parents=True)
    (peer / "config.yaml").write_text(CONFIG)
    (peer / "models" / "totals.sql").write_text(MODEL)
    context = Context(paths=peer)
    context.plan(execution_time="2026-01-01", auto_apply=True, no_prompts=True)
    context.engine_adapter.execute("COPY (SELECT day, region, n, total FROM bench.totals) TO 'peer/totals.parquet'")
    context.close()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    shutil.rmtree("peer", ignore_errors=True)
    backfill(Path("peer").resolve())
