"""Shortcuts are compared with the plain way at two of a run's cutoffs, since a rerun would repeat their faults."""

import secrets
from collections.abc import Sequence
from datetime import datetime

from replay_pipeline import duck
from replay_pipeline.digest import Digest, Digester
from replay_pipeline.project.times import format_time


class Sample:
    """The newest cutoff, and one other that varies from run to run. `faults` has a message for each failed asset."""

    def __init__(self, cutoffs: Sequence[datetime], faults: dict[str, str] | None = None) -> None:
        self.cutoffs = [cutoffs[-1], secrets.choice(cutoffs[:-1])] if len(cutoffs) > 1 else [*cutoffs]
        self.faults = faults or {}

    def agrees(self, asset: str, cutoff: datetime, quick: Digest, plain: Digest) -> bool:
        if quick.value != plain.value:
            self.faults[asset] = (
                f"a shortcut gave other rows than the plain way at the cutoff {format_time(cutoff)}, so this run "
                "computed it plainly. This is a fault in replay-pipeline: please report it, with the SQL."
            )
        return asset not in self.faults


def digest_of(db: duck.Connection, query: str, values: object = None) -> Digest:
    """Every row is computed, and hashed."""
    relation = db.sql(query, params=values or None)
    digester = Digester(db, relation)
    return digester.from_sums(*db.execute(digester.sums(f"({query})"), values or None).fetchall()[0])
