"""What more calendars cost, and many partitions."""

from harness import DIRECT, Bench
from invoicing import MARTS
from ordinary_sql import billing_project
from timing import Contender, checkpoint, race, replay


def calendars(bench: Bench) -> None:
    one, three = (billing_project(bench, name) for name in ("one", "three"))
    with (three / "replay.toml").open("a") as file:
        file.writelines(f'{name}.calendars = ["base", "weekly", "monthly"]\n' for name in MARTS)
        file.writelines(f'[calendars.{name}]\ncadence = "{name}"\n' for name in ("weekly", "monthly"))
    race(
        "Billing, with every mart on each calendar",
        bench.rounds,
        Contender("daily", one, replay(*DIRECT), checkpoint(one)),
        Contender("daily, weekly and monthly", three, replay(*DIRECT), checkpoint(three)),
    )


def hourly(bench: Bench) -> None:
    folder = bench.project("hourly", "400_000")
    with (folder / "replay.toml").open("a") as file:
        file.write('[calendars.hours]\ncadence = "hourly"\n[models.totals]\ncalendars = ["hours"]\n')
    fresh, command = checkpoint(folder), replay(*DIRECT, "--calendar", "hours")
    race(
        "An hourly calendar over 1 M versions",
        bench.rounds,
        Contender("876 partitions", folder, [*command, "--to", "2025-02-06-11:00"], fresh),
        Contender("8,760 partitions", folder, command, fresh),
    )
