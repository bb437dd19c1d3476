"""What it costs to see the effect of an edit on the shop."""

from collections.abc import Callable
from pathlib import Path

from harness import DIRECT, Bench
from shop import MARTS, STAGING
from timing import Contender, do, race, replay

_MODELS = STAGING | {name: mart.sql for name, mart in MARTS.items()}
_EDITS = {
    "daily_revenue": ("GROUP BY", "AND status <> 'cancelled' GROUP BY"),
    "customer_value": ("<> 'returned'", "NOT IN ('returned', 'cancelled')"),
    "stg_orders": ("cents / 100", "cents / 80"),
    "stg_events": ("<> 'BOT'", "NOT IN ('BOT', 'SEARCH')"),
}


def _editing(folder: Path, edited: str | None = None) -> Callable[[], None]:
    def write() -> None:
        for name, sql in _MODELS.items():
            (folder / "models" / f"{name}.sql").write_text(sql.replace(*_EDITS[name]) if name == edited else sql)

    return write


def plan(bench: Bench) -> None:
    folder = bench.shop("shop", 365)
    do(folder, *DIRECT)

    def verifying(*options: str) -> Contender:
        return Contender(" ".join(["replay verify", *options]), folder, replay("verify", *options), _editing(folder))

    def planning(edited: str) -> Contender:
        return Contender(
            f"replay plan, with {edited} edited", folder, replay("plan"), _editing(folder, edited), status=1
        )

    idle = Contender("replay plan, with no edit", folder, replay("plan"), _editing(folder))
    race("A plan of the shop", bench.rounds, verifying(), idle, planning("stg_orders"), planning("stg_events"))
    hindsight = Contender("replay plan --hindsight", folder, replay("plan", "--hindsight"), _editing(folder))
    race("The shop with hindsight", bench.rounds, verifying(), hindsight)
    for mart in "daily_revenue", "customer_value":
        race("A plan of one mart", bench.rounds, verifying("--select", mart), planning(mart))
