"""What it costs to forget one of the shop's customers."""

from harness import DIRECT, Bench
from timing import Contender, checkpoint, do, race, replay


def erase(bench: Bench) -> None:
    folder = bench.shop("shop", 365)
    do(folder, *DIRECT)
    published = checkpoint(folder)
    erasures = (
        Contender(
            f"replay erase {source}", folder, replay("erase", source, "customer_id=7", "--reason=asked"), published
        )
        for source in ("customers", "orders", "events")
    )
    race(
        "Erasing one customer", bench.rounds, Contender("replay verify", folder, replay("verify"), published), *erasures
    )
