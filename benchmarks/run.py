"""Measure whole processes against their baselines, and check that the answers agree. docs/speed.md has the figures."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from servers import bucket, dask
from timing import Contender, checkpoint, do, race, replay

HERE = Path(__file__).parent.resolve()
DIRECT = ("backfill", "--direct", "--no-ingest")
JOIN = ("join", "payments", "decisions.parquet", "--on", "account", "--at", "decided_at", "-o", "joined.parquet")
LIMITED = ("--memory-limit", "2GB")


@dataclass(frozen=True)
class Bench:
    scratch: Path
    rounds: int
    peers: bool

    def project(self, name: str, workload: str, *, files: int = 0, kind: str = "parquet", ingest: bool = True) -> Path:
        """`workload` holds the arguments of a Workload."""
        folder, path = self.scratch / name, f"drops/*.{kind}" if files else "log.parquet"
        code = f"Workload({workload}).write(folder, {path!r})" + f"; split(folder, {files}, {kind!r})" * bool(files)
        _python(HERE, f"from workloads import *; folder = Path({str(folder)!r}); {code}")
        if ingest:
            do(folder, "ingest")
        return folder

    def peer(self, name: str, folder: Path) -> list[Contender]:
        if not self.peers:
            return []
        uv = shutil.which("uv") or str(Path(sys.executable).with_name("uv"))
        script = str(HERE / "peers" / f"with_{name.lower()}.py")
        subprocess.run([uv, "sync", "--quiet", "--compile-bytecode", "--script", script], check=True)
        return [Contender(name, folder, [uv, "run", "--quiet", "--script", script, str(folder)])]


def _python(folder: Path, code: str) -> str:
    """In a process of its own: a child's peak memory counts that of its parent."""
    return subprocess.run(
        [sys.executable, "-c", code], cwd=folder, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def _baseline(folder: Path, work: str) -> Contender:
    return Contender("hand-written DuckDB", folder, [sys.executable, str(HERE / "baselines.py"), work])


def _agree(folder: Path, name: str, ours: str, theirs: str, key: str, same: str, *, required: bool = True) -> None:
    both = f"({ours}) AS a FULL JOIN ({theirs}) AS b USING ({key})"
    query = f"SELECT count(*), count(*) FILTER (({same}) IS NOT TRUE) FROM {both}"
    printed = _python(folder, f"import duckdb; print(*duckdb.sql({query!r}).fetchall()[0])")
    rows, wrong = map(int, printed.split()[-2:])
    print(f"  {name}: {rows - wrong:,} of {rows:,} rows agree with the baseline's")
    if required and (wrong or not rows):
        sys.exit(1)


def backfill(bench: Bench) -> None:
    folder = bench.project("backfill", "400_000")
    fresh = checkpoint(folder)
    race(
        "365 daily partitions over 1 M versions",
        bench.rounds,
        _baseline(folder, "backfill"),
        Contender("replay backfill, through Dagster", folder, replay("backfill", "--no-ingest"), fresh),
        Contender("replay backfill --direct", folder, replay(*DIRECT), fresh),
        Contender("replay verify", folder, replay("verify")),
        *bench.peer("SQLMesh", folder),
    )
    do(folder, "query", "SELECT *, _partition::DATE AS day FROM totals", "--published", "-o", "totals.parquet")
    theirs = "SELECT *, parse_filename(filename, true)::DATE AS day FROM read_parquet('baseline/2*', filename = true)"
    same = "a.n = b.n AND abs(a.total - b.total) <= 1e-9 * abs(b.total)"
    _agree(folder, "replay", "FROM 'totals.parquet'", theirs, "day, region", same)
    if bench.peers:
        _agree(folder, "SQLMesh", "FROM 'peer/totals.parquet'", theirs, "day, region", same, required=False)


def join(bench: Bench, spacing: int = 1) -> None:
    folder = bench.project("join", f"2_000_000, spacing={spacing}")
    ours = Contender("replay join", folder, replay(*JOIN))
    race(
        f"1 M decisions against 5 M versions, with account numbers {spacing:,} apart",
        bench.rounds,
        _baseline(folder, "join"),
        ours,
        *bench.peer("Feast", folder),
    )
    theirs, decided = "FROM 'baseline/joined.parquet'", "a.account = b.account"
    same = " AND ".join(f"a.payments_{each} IS NOT DISTINCT FROM b.{each}" for each in ("id", "revision", "amount"))
    _agree(folder, "replay", "FROM 'joined.parquet'", theirs, "decision_id", f"{decided} AND {same}")
    if bench.peers:
        same = "a.decision_id = b.decision_id AND a.amount IS NOT DISTINCT FROM b.amount"
        _agree(folder, "Feast", "FROM 'peer/joined.parquet'", theirs, "decision_id", same, required=False)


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


def ingest(bench: Bench) -> None:
    folder = bench.project("large", "2_000_000", files=1, kind="csv", ingest=False)
    ours = Contender("replay ingest", folder, replay("ingest"), checkpoint(folder))
    race("A clean CSV of 5 M rows, against its copy to Parquet", bench.rounds, _baseline(folder, "copy"), ours)
    folder = bench.project("many", "100_000", files=1000, kind="csv", ingest=False)
    first = Contender("first ingest", folder, replay("ingest"), checkpoint(folder))
    race("1,000 files", bench.rounds, first, Contender("second, with nothing new", folder, replay("ingest")))


def explain(bench: Bench) -> None:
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


BENCHMARKS: dict[str, Callable[[Bench], None]] = {
    each.__name__: each for each in (backfill, join, sparse, skew, ingest, explain, scale, daily, cluster)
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
