"""What it costs to explain one figure."""

import json
import shutil
import subprocess
from pathlib import Path

import duckdb
from harness import DIRECT, HERE, Bench, python
from ordinary_sql import billing_project
from timing import Contender, do, race, replay

DAY, MONTH = "2023-12-31", "2023-06-01"
MATTERING = (17, 50, 83)


def deliver_late(folder: Path) -> None:
    """100 files of 20 corrected lines each. All are backdated, and three have a line of an invoice of the month."""
    db = duckdb.connect()
    db.execute(f"""
        CREATE TABLE lines AS
        SELECT lines.*, date_trunc('month', issued_at) = DATE '{MONTH}' AS matters
        FROM read_parquet('{folder}/data/lines/*/*.parquet', hive_partitioning = false) AS lines JOIN (
            FROM read_parquet('{folder}/data/invoices/*/*.parquet', hive_partitioning = false) WHERE state = 'paid'
        ) AS paid ON paid.id = invoice_id WHERE lines.synced_at < '2023-12-01'
        QUALIFY count(*) OVER (PARTITION BY lines.id) = 1
    """)
    (folder / "data/lines/late").mkdir()
    for number in range(100):
        own = f"FROM lines WHERE hash(id) % 100 = {number}"
        rows = f"({own} AND NOT matters ORDER BY id LIMIT 20)"
        if number in MATTERING:
            rows += f" UNION ALL ({own} AND matters ORDER BY id LIMIT 1)"
        corrected = "* EXCLUDE (matters) REPLACE (cents + 700 AS cents, synced_at + INTERVAL 1 DAY AS synced_at)"
        db.execute(f"COPY (SELECT {corrected} FROM ({rows})) TO '{folder}/data/lines/late/{number:03}.parquet'")


def explain(bench: Bench) -> None:
    folder = billing_project(bench, "billing")
    do(folder, *DIRECT)
    verify = replay("verify", "--from", DAY)
    before = shutil.copytree(folder, bench.scratch / "before")
    python(HERE, f"from explaining import *; deliver_late(Path({str(folder)!r}))")
    do(folder, "ingest")
    command = replay("explain", "monthly_revenue", DAY, f"month={MONTH}")
    race(
        "One month's revenue, after 100 late deliveries",
        bench.rounds,
        Contender("verify, without the deliveries", before, verify),
        Contender("verify, which finds the causes", folder, verify, status=1),
        Contender("explain", folder, command),
    )
    steps = json.loads(subprocess.run([*command, "--format=json"], cwd=folder, check=True, capture_output=True).stdout)
    found = [(step["file"], len(step["source_rows"])) for step in steps]
    assert found == [(f"data/lines/late/{number:03}.parquet", 1) for number in MATTERING], found
