"""What a plan says of each asset."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from replay_pipeline.wording import count

Change = Literal["unchanged", "changed", "new", "removed", "failed"]


@dataclass(frozen=True)
class ColumnChange:
    """For a number, `before` and `after` are its sums in the last partition that differs."""

    column: str
    change: Literal["added", "removed", "retyped", "moved"]
    type_before: str | None
    type_after: str | None
    before: float | None = None
    after: float | None = None

    def __str__(self) -> str:
        """
        >>> print(ColumnChange("total", "retyped", "BIGINT", "DOUBLE", 1200, 1250.5))
        total goes from BIGINT to DOUBLE: sum 1,200 -> 1,250.5 (+4.2%)
        """
        retyped = f"goes from {self.type_before} to {self.type_after}"
        what = {"added": "is added", "removed": "is removed", "retyped": retyped, "moved": "moves"}[self.change]
        sums = " -> ".join(f"{each:,.12g}" for each in (self.before, self.after) if each is not None)
        share = (
            f" ({(self.after - self.before) / abs(self.before):+.1%})"
            if self.before and self.after is not None and self.after != self.before
            else ""
        )
        return f"{self.column} {what}{f': sum {sums}{share}' if sums else ''}"


@dataclass
class AssetPlan:
    """`partitions` counts those that differ or fail. `sample` has a few differing rows of the one at `sample_key`."""

    asset: str
    change: Change
    partitions: int = 0
    first: str | None = None
    last: str | None = None
    rows_added: int | None = 0
    rows_removed: int | None = 0
    rows_changed: int | None = 0
    columns: list[ColumnChange] = field(default_factory=list)
    error: str | None = None
    sample: pa.Table | None = None
    sample_key: str | None = None


@dataclass(frozen=True)
class Plan:
    assets: list[AssetPlan]
    notes: list[str]

    @property
    def notable(self) -> list[AssetPlan]:
        return [each for each in self.assets if each.change != "unchanged"]

    @property
    def is_harmless(self) -> bool:
        """Whether all that is published stays as it is, and every model can be built."""
        return all(each.change == "new" for each in self.notable)

    @property
    def summary(self) -> str:
        tally = Counter(each.change for each in self.assets)
        order: list[Change] = ["failed", "changed", "removed", "new", "unchanged"]
        return (
            f"{count(len(self.assets), 'asset')}: "
            f"{', '.join(f'{tally[each]:,} {each}' for each in order if tally[each])}."
        )
