"""The example's synthetic orders. The seed is fixed, so every run of the demo has the same digests."""

import csv
import random
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, fields, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

_SEED = 7
_REGIONS = ("east", "north", "south", "west")


@dataclass(frozen=True)
class Order:
    order_id: str
    revision: int
    region: str
    amount: Decimal
    placed_at: datetime
    due_at: datetime
    shipped: bool
    available_at: datetime


def generate(days: Iterable[date]) -> Iterator[Order]:
    """Each order, due in two days, and its second revision when it ships. Some ship late."""
    rng, number = random.Random(_SEED), 1000
    for day in days:
        for minute in sorted(rng.sample(range(6 * 60, 22 * 60), rng.randint(30, 50))):
            number += 1
            placed = datetime.combine(day, time(), UTC) + timedelta(minutes=minute)
            amount = Decimal(rng.randint(500, 25_000)).scaleb(-2)
            due, available = placed + timedelta(days=2), placed + timedelta(minutes=rng.randint(1, 30))
            order = Order(f"A-{number}", 1, rng.choice(_REGIONS), amount, placed, due, False, available)
            yield order
            yield replace(order, revision=2, shipped=True, available_at=placed + timedelta(hours=rng.randint(4, 70)))


def write(file: Path, orders: Iterable[Order]) -> None:
    file.parent.mkdir(exist_ok=True)
    with file.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(field.name for field in fields(Order))
        writer.writerows(map(astuple, orders))
