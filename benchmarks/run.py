"""Measure whole processes against their baselines, and check that the answers agree. docs/speed.md has the figures."""

import argparse
import shlex
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path

from archives import commits, dumps, workbooks
from calendars import calendars, hourly
from cost import history, new_day, one_day_at_a_time, shop, volume, width
from dbt_project import dbt
from edits import plan
from erasure import erase, erasures
from explaining import explain
from harness import DIRECT, HERE, LIMITED, Bench, agree, agree_by_day, baseline, python
from ordinary_sql import billing, billing_dagster, billing_day, billing_growth
from python_models import python_models
from servers import bucket, dask
from sources import ingest, poll, small_files, wide_files
from timing import Contender, checkpoint, do, race, replay

JOIN = ("join", "payments", "decisions.parquet", "--on", "account", "--at", "decided_at", "-o", "joined.parquet")


def backfill(bench: Bench) -> None:
    folder = bench.project("backfill", "400_000")
    fresh = checkpoint(folder)
    race(
        "365 daily partitions over 1 M versions",
        bench.rounds,
        baseline(folder, "backfill"),
        Contender("replay backfill, through Dagster", folder, replay("backfill", "--no-ingest"), fresh),
        Contender("replay backfill --direct", folder, replay(*DIRECT), fresh),
        Contender("replay verify", folder, replay("verify")),
        *bench.peer("SQLMesh", folder),
    )
    same = "a.n = b.n AND abs(a.total - b.total) <= 1e-9 * abs(b.total)"
    agree_by_day(bench, folder, "totals", "baseline/2*", "region", same)


def join(bench: Bench, spacing: int = 1) -> None:
    folder = bench.project("join", f"2_000_000, spacing={spacing}")
    ours = Contender("replay join", folder, replay(*JOIN))
    race(
        f"1 M decisions against 5 M versions, with account numbers {spacing:,} apart",
        bench.rounds,
        baseline(folder, "join"),
        ours,
        *bench.peer("Feast", folder),
    )
    theirs, decided = "FROM 'baseline/joined.parquet'", "a.account = b.account"
    same = " AND ".join(f"a.payments_{each} IS NOT DISTINCT FROM b.{each}" for each in ("id", "revision", "amount"))
    agree(folder, "replay", "FROM 'joined.parquet'", theirs, "decision_id", f"{decided} AND {same}")
    if bench.peers:
        same = "a.decision_id = b.decision_id AND a.amount IS NOT DISTINCT FROM b.amount"
        agree(folder, "Feast", "FROM 'peer/joined.parquet'", theirs, "decision_id", same, required=False)


def sparse(bench: Bench) -> None:
    join(bench, spacing=1_000_003)


def skew(bench: Bench) -> None:
    aggregates = [f"--agg={function}:amount:7d" for function in ("sum", "max")]
    for retractions, options in ((False, []), (True, aggregates)):
        even, hot = (
            Contender(
                name,
                bench.project(f"{name}-{retractions}", f"2_000_000, 365, {hot}, {retractions}"),
                replay(*JOIN, *options),
            )
            for name, hot in (("even", False), ("one account has 20%", True))
        )
        race(f"The join, {'with' if retractions else 'without'} retractions and aggregates", bench.rounds, even, hot)


def causes(bench: Bench) -> None:
    plain, backdated = (bench.project(name, "400_000", files=1, kind="csv") for name in ("plain", "backdated"))
    for folder in (plain, backdated):
        do(folder, *DIRECT)
    header = "id,account,event_time,revision,available_at,region,amount"
    (backdated / "drops" / "late.csv").write_text(f"{header}\n-1,1,2025-09-23,1,2025-09-23,r1,5\n")
    do(backdated, "ingest")
    last_100 = replay("verify", "--from", "2025-09-23")
    matching, differing = Contender("matching", plain, last_100), Contender("explained", backdated, last_100, status=1)
    race("Rerunning 100 partitions", bench.rounds, matching, differing)


def scale(bench: Bench) -> None:
    sizes = {
        "1 M versions, 365 partitions": "400_000",
        "10 M versions": "4_000_000",
        "3,650 partitions": "400_000, 3650",
    }
    folders = {name: bench.project(f"scale-{place}", size) for place, (name, size) in enumerate(sizes.items())}
    contenders = [Contender(name, each, replay(*DIRECT, *LIMITED), checkpoint(each)) for name, each in folders.items()]
    race("A direct backfill at ten times the size, under --memory-limit 2GB", bench.rounds, *contenders)


def daily(bench: Bench) -> None:
    young, old = bench.project("young", "400_000, 3651"), bench.project("old", "400_000, 3651", files=5000)
    do(old, *DIRECT, "--to", "2024-12-28")
    newest = replay("backfill", "--direct", "--from", "2024-12-29")
    race(
        "One new partition, ingest included",
        bench.rounds,
        Contender("1 delivery, none published", young, newest, checkpoint(young)),
        Contender("5,000 deliveries, 3,650 published", old, newest, checkpoint(old)),
    )


def years(bench: Bench) -> None:
    young, old, new_day = bench.scratch / "young", bench.scratch / "old", "2022-05-19"
    for folder, days_a_file in ((young, 10_000), (old, 1)):
        python(HERE, f"from workloads import *; Workload(400_000, 10_001).by_day(Path({str(folder)!r}), {days_a_file})")
        do(folder, "ingest")
    do(old, *DIRECT, "--to", "2022-05-18")
    do(old, "compact")
    for folder in (young, old):
        (folder / "last.parquet").rename(folder / "drops" / "last.parquet")
    commands = replay("backfill", "--direct", "--from", new_day), replay("status", "--from", new_day)
    both = ["sh", "-c", " && ".join(map(shlex.join, commands))]
    race(
        "One new delivery and partition, and its status",
        bench.rounds,
        Contender("1 delivery, none published", young, both, checkpoint(young)),
        Contender("10,000 of each, and a compact", old, both, checkpoint(old)),
    )
    rows = "FROM '{}/new.parquet'"
    for folder in (young, old):
        do(folder, "show", "totals", new_day, "-o", "new.parquet")
    same = "a.n = b.n AND abs(a.total - b.total) <= 1e-9 * abs(b.total)"
    agree(old, "the old store", rows.format(old), rows.format(young), "region", same)


def cluster(bench: Bench) -> None:
    folder = bench.project("cluster", "400_000, 1460")
    with bucket() as url, dask(1) as one, dask(2) as two:
        settings = (folder / "replay.toml").read_text()

        def fresh() -> None:
            store = f'[project]\nstore = "{url}/{uuid.uuid4().hex}"'
            (folder / "replay.toml").write_text(settings.replace("[project]", store))
            do(folder, "ingest")

        ways = {
            "one worker": ("--scheduler", one),
            "two workers": ("--scheduler", two),
            "no cluster, one thread": ("--workers", "1"),
            "no cluster": (),
        }
        contenders = [Contender(name, folder, replay(*DIRECT, *options), fresh) for name, options in ways.items()]
        race("1,460 partitions over 1 M versions, on S3. Memory is the client's", bench.rounds, *contenders)


_COST = (
    billing,
    billing_dagster,
    billing_day,
    billing_growth,
    shop,
    one_day_at_a_time,
    new_day,
    volume,
    history,
    width,
)
_SOURCES = (ingest, dumps, commits, workbooks, small_files, wide_files, poll)
_ERASURE = (erase, erasures)
BENCHMARKS: dict[str, Callable[[Bench], None]] = {
    each.__name__: each
    for each in (
        *_COST,
        *_SOURCES,
        calendars,
        hourly,
        dbt,
        plan,
        *_ERASURE,
        backfill,
        python_models,
        join,
        sparse,
        skew,
        causes,
        explain,
        scale,
        daily,
        years,
        cluster,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; else all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", action="store_true", help="run SQLMesh and Feast too, each in its own environment")
    options = parser.parse_args()
    for name in set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {name}")
    for name in options.names or BENCHMARKS:
        with tempfile.TemporaryDirectory(prefix="replay-bench-") as scratch:
            BENCHMARKS[name](Bench(Path(scratch), options.rounds, options.peers))
