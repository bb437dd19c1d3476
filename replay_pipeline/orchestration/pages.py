"""What Dagster should show, as plain data. A page is one partition of an asset, or an asset without partitions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

import dagster as dg

from replay_pipeline.orchestration.metadata import Metadata
from replay_pipeline.project.keys import BASE, qualified

NEXT_STEP, UNRECORDED = "next_step", "not_in_the_ledger"
# What a page may say of a partition that `replay status` calls published.
PLAIN = frozenset({"published", "restated", "match"})


@dataclass
class Item:
    """A materialization, an observation or a check's result.

    Dagster shows it if it has these `facts`. The `details` are not compared, since only a run may know them. If the
    item `is_brief`, those that a run gave for the same facts take their place. One that `is_new` has just happened, and
    is reported whatever Dagster shows.
    """

    facts: Metadata = field(default_factory=dict)
    details: Metadata = field(default_factory=dict)
    description: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    passed: bool = True
    is_warning: bool = False
    is_new: bool = False
    is_brief: bool = False


@dataclass
class Page:
    """Where an item is None, the records do not tell. `changed_at` is the time of the last record about the page.

    `published_at` is that of its rows, and `erased_at` that of the store's last erasure. If it `may_stay_failed`,
    a run's failure is news that no record holds.
    """

    asset: dg.AssetKey
    partition: str | None
    materialization: Item | None = None
    observation: Item | None = None
    checks: dict[str, Item | None] = field(default_factory=dict)
    changed_at: datetime | None = None
    published_at: datetime | None = None
    erased_at: datetime | None = None
    calendar: str = BASE
    is_missing: bool = False
    may_stay_failed: bool = False

    @property
    def key(self) -> str:
        """The ledger's key of its partition."""
        return qualified(self.calendar, str(self.partition))
