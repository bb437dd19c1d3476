"""SQL that joins, groups and ranks all history, beside a plain DuckDB loop."""

import statistics
import sys
from pathlib import Path

import duckdb
from harness import DIRECT, HERE, LIMITED, Bench, agree_by_day, python
from through_dagster import THROUGH_DAGSTER, from_the_ui, on_postgres, print_cost
from timing import Contender, checkpoint, do, race, replay

LAST_DAY = "2023-12-31"
_RESULTS = 17 * 365
_CLOSE = "coalesce(abs(a.dollars - b.dollars) <= 1e-9 * b.dollars, a.dollars IS NOT DISTINCT FROM b.dollars)"
# Every other mart feeds these.
COMPARED = {
    "monthly_revenue": ("month, country, tier", f"(a.invoices, a.accounts) = (b.invoices, b.accounts) AND {_CLOSE}"),
    "plan_totals": ("plan", f"(a.seats, a.charged) = (b.seats, b.charged) AND {_CLOSE}"),
    "overdue": ("invoice_id", "(a.due, a.age) = (b.due, b.age)"),
    "top_accounts": ("account_id", _CLOSE),
}


def billing(bench: Bench) -> None:
    folder = billing_project(bench, "billing")
    fresh = checkpoint(folder)
    direct = Contender("replay backfill --direct", folder, replay(*DIRECT), fresh)
    through = Contender("through Dagster", folder, replay(*THROUGH_DAGSTER), fresh)
    title = "Billing: 365 daily partitions of 5 sources, 5 staging models and 7 marts"
    race(title, bench.rounds, _loop(folder), direct, through, Contender("replay verify", folder, replay("verify")))
    print_cost(through, direct, _RESULTS)
    stored, read = (sum(each.stat().st_size for each in (folder / name).rglob("*.*")) for name in (".replay", "data"))
    print(f"  Stored: {stored / 1e6:.0f} MB, {stored / read:.2f} times its {read / 1e6:.0f} MB of input")
    for model, (key, same) in COMPARED.items():
        agree_by_day(bench, folder, model, f"baseline/{model}/*.parquet", key, same)
    summed = "import duckdb; duckdb.connect({!r}).sql('SELECT {}, sum(dollars) FROM {} GROUP BY 1').fetchall()"
    files = summed.format(":memory:", "filename", '"baseline/fct_invoices/*.parquet"')
    view = summed.format("warehouse.duckdb", "_partition", "fct_invoices")
    race(
        "A sum for each partition of fct_invoices",
        bench.rounds,
        Contender("on the baseline's files", folder, [sys.executable, "-c", files]),
        Contender("in the warehouse", folder, [sys.executable, "-c", view]),
    )


def billing_dagster(bench: Bench) -> None:
    folder = billing_project(bench, "billing")
    fresh = checkpoint(folder)
    direct = Contender("replay backfill --direct", folder, replay(*DIRECT), fresh)
    postgres, through = (
        on_postgres(folder, fresh),
        Contender("through Dagster", folder, replay(*THROUGH_DAGSTER), fresh),
    )
    race("Billing in Dagster", bench.rounds, direct, *postgres, through)
    print_cost(through, direct, _RESULTS)
    times = []
    for _ in range(bench.rounds):
        fresh()
        times.append(from_the_ui(folder))
    seconds = statistics.median(times)
    print(f"  From the UI until the last partition shows: {seconds:.1f} s, {seconds - through.seconds:.1f} s more")


def billing_day(bench: Bench) -> None:
    folder = billing_project(bench, "billing")
    do(folder, *DIRECT, "--to", "2023-12-30")
    ours = Contender("replay backfill --direct", folder, replay(*DIRECT, "--from", LAST_DAY), checkpoint(folder))
    race("Billing: one new day", bench.rounds, _loop(folder, LAST_DAY), ours)


def billing_growth(bench: Bench) -> None:
    sizes = {"a year": (365, 300), "three years": (1095, 300), "ten times the invoices": (365, 3000)}
    folders = {
        name: billing_project(bench, f"billing-{days}-{a_day}", days, a_day) for name, (days, a_day) in sizes.items()
    }
    contenders = [Contender(name, each, replay(*DIRECT, *LIMITED), checkpoint(each)) for name, each in folders.items()]
    race("Billing: a direct backfill under --memory-limit 2GB", bench.rounds, *contenders)
    for each in contenders:
        rows = _different_rows(each.folder)
        print(
            f"  {each.name}: {rows:,} different rows, {1e6 * min(each.processor_times) / rows:.1f} µs of CPU for each"
        )


def _different_rows(folder: Path) -> int:
    """Of all models, over all partitions."""
    own = "hash(*COLUMNS(lambda name: name NOT IN ('_step', '_removed')))"
    hashes = " UNION ALL ".join(f"SELECT {own} FROM '{file}'" for file in folder.glob(".replay/outputs/*.parquet"))
    return int(duckdb.execute(f"SELECT count(DISTINCT row_hash) FROM ({hashes}) AS _(row_hash)").fetchall()[0][0])


def billing_project(bench: Bench, name: str, days: int = 365, invoices_a_day: int = 300) -> Path:
    folder = bench.scratch / name
    python(HERE, f"from invoicing import *; write(Path({str(folder)!r}), {days}, {invoices_a_day})")
    do(folder, "ingest")
    return folder


def _loop(folder: Path, *first: str) -> Contender:
    return Contender("a plain DuckDB loop", folder, [sys.executable, str(HERE / "invoicing.py"), str(folder), *first])
