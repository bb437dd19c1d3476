"""What an ordinary pipeline costs in time and space, and how that grows."""

from pathlib import Path

import duckdb
from harness import DIRECT, LIMITED, Bench, agree_by_day, baseline, python
from shop import MARTS, START, day
from through_dagster import THROUGH_DAGSTER, print_cost
from timing import Contender, checkpoint, do, race, replay

_ONE_DAY = {
    "staged": "SELECT id, account, lower(region) AS region, amount, event_time FROM payments",
    "totals": "SELECT region, sum(amount) AS total FROM staged WHERE event_time::DATE = $partition_date GROUP BY 1",
}
_PAST = {
    "today": "SELECT count(*) AS n FROM payments WHERE event_time::DATE = $partition_date",
    "totals": "SELECT max(n) AS record FROM past.today",
}


def _print_sizes(folder: Path) -> None:
    data, store, history = (
        sum(file.stat().st_size for file in (folder / part).rglob("*") if file.is_file()) / 1e6
        for part in ("data", ".replay", ".replay/history")
    )
    print(f"  Stored: {store:.0f} MB ({history:.0f} of history), {store / data:.2f} times its {data:.0f} MB of input")


def shop(bench: Bench) -> None:
    folder = bench.shop("shop", 365)
    fresh = checkpoint(folder)
    race(
        "The shop: 365 daily partitions of 3 sources, 3 staging models and 5 marts",
        bench.rounds,
        baseline(folder, "shop"),
        direct := Contender("replay backfill --direct", folder, replay(*DIRECT), fresh),
        through := Contender("through Dagster", folder, replay(*THROUGH_DAGSTER), fresh),
        Contender("replay verify", folder, replay("verify")),
        *bench.peer("SQLMesh", folder),
    )
    print_cost(through, direct, 11 * 365)
    _print_sizes(folder)
    for name, mart in MARTS.items():
        agree_by_day(bench, folder, name, f"baseline/{name}/*", mart.key, mart.same)


def one_day_at_a_time(bench: Bench) -> None:
    folder, days = bench.shop("shop", 365), [str(day(number)) for number in range(365)]
    each_day = f"for day in {days}: Project.load('.').backfill(day, day, ingest=False)"
    python(folder, f"from replay_pipeline import Project\n{each_day}")
    print("\nThe shop, published one day at a time")
    _print_sizes(folder)
    do(folder, "verify")


def new_day(bench: Bench) -> None:
    contenders = []
    for days in (73, 730):
        folder = bench.shop(f"shop-{days}", days + 1)
        do(folder, *DIRECT, "--to", str(day(days - 1)))
        newest = replay(*DIRECT, "--from", str(day(days)))
        contenders.append(Contender(f"after {days} days", folder, newest, checkpoint(folder)))
    race("One new day of the shop", bench.rounds, *contenders)


def volume(bench: Bench) -> None:
    folders = {f"{count:,} events a day": bench.shop(f"shop-{count}", 365, count) for count in (10_000, 100_000)}
    contenders = [Contender(name, each, replay(*DIRECT, *LIMITED), checkpoint(each)) for name, each in folders.items()]
    race("The shop with ten times the events, under --memory-limit 2GB", bench.rounds, *contenders)


def history(bench: Bench) -> None:
    for title, models in (("reads one day through a staging model", _ONE_DAY), ("reads past", _PAST)):
        contenders = []
        for days in (365, 3650):
            folder = bench.project(f"{next(iter(models))}-{days}", f"{days * 400}, {days}")
            for name, sql in models.items():
                (folder / "models" / f"{name}.sql").write_text(sql)
            contenders.append(Contender(f"{days:,} days", folder, replay(*DIRECT), checkpoint(folder)))
        race(f"Ten times the days, for a model that {title}", bench.rounds, *contenders)


def width(bench: Bench) -> None:
    ingests, backfills = [], []
    for count in (100, 1000):
        folder, names = bench.scratch / f"wide-{count}", [f"c{number}" for number in range(count)]
        (folder / "models").mkdir(parents=True)
        (folder / "models" / "staged.sql").write_text("SELECT * FROM wide WHERE c0 > 0")
        (folder / "models" / "totals.sql").write_text("WITH a AS (SELECT * FROM staged) SELECT sum(c1) AS n FROM a")
        (folder / "replay.toml").write_text(
            f'[project]\nname = "wide"\nstart = "{START}"\nend = "{day(29)}"\n'
            '[sources.wide]\npath = "wide.csv"\nkind = "log"\nkey = ["id"]\navailable = { column = "seen" }\n'
            '[sources.wide.columns]\nid = "integer"\nseen = "timestamp"\n'
            + "".join(f'{name} = "integer"\n' for name in names)
        )
        values = ", ".join(f"hash(id, '{name}') % 100 AS {name}" for name in names)
        seen = f"TIMESTAMP '{START}' + to_days((id % 30)::INT) AS seen"
        duckdb.sql(f"SELECT id, {seen}, {values} FROM range(3000) AS ids(id)").write_csv(str(folder / "wide.csv"))
        ingests.append(Contender(f"{count:,} columns", folder, replay("ingest"), checkpoint(folder)))
        do(folder, "ingest")
        backfills.append(Contender(f"{count:,} columns", folder, replay(*DIRECT), checkpoint(folder)))
    race("Ten times the columns: ingest", bench.rounds, *ingests)
    race("Ten times the columns: 30 partitions through SELECT *", bench.rounds, *backfills)
