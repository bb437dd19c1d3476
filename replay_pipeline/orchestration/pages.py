"""What Dagster should show, as plain data. A page is one partition of an asset, or an asset without partitions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

import dagster as dg

from replay_pipeline.orchestration.metadata import Metadata

NEXT_STEP, UNRECORDED = "next_step", "not_in_the_ledger"
# What a page may say of a partition that `replay status` calls published.
PLAIN = frozenset({"published", "restated", "match"})


@dataclass
class Item:
    """A materialization, an observation or a check's result.

    Dagster shows it if it has these `facts`. The `details` are not compared, since only a run may know them. An item
    that `is_new` has just happened, and is reported whatever Dagster shows.
    """

    facts: Metadata = field(default_factory=dict)
    details: Metadata = field(default_factory=dict)
    description: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    passed: bool = True
    is_warning: bool = False
    is_new: bool = False


@dataclass
class Page:
    """Where an item is None, the records do not tell. `changed_at` is the time of the last record about the page."""

    asset: dg.AssetKey
    partition: str | None
    materialization: Item | None = None
    observation: Item | None = None
    checks: dict[str, Item | None] = field(default_factory=dict)
    changed_at: datetime | None = None
    is_missing: bool = False
