"""What a plan says of each asset."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from replay_pipeline.models.faults import gist
from replay_pipeline.project.calendar import Calendar
from replay_pipeline.project.keys import unqualified
from replay_pipeline.wording import count, format_list

Change = Literal["unchanged", "changed", "new", "removed", "failed"]
_SPANS_SHOWN = 10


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


@dataclass(frozen=True)
class Span:
    """Consecutive partitions."""

    first: str
    last: str
    partitions: int

    def __str__(self) -> str:
        return self.first if self.partitions == 1 else f"{self.first} to {self.last}"


def spans_of(calendar: Calendar, keys: Iterable[str]) -> list[Span]:
    spans: list[Span] = []
    for partition in calendar.among(keys, None, None):
        if spans and (before := calendar.before(partition)) and before.label == spans[-1].last:
            spans[-1] = Span(spans[-1].first, partition.label, spans[-1].partitions + 1)
        else:
            spans.append(Span(partition.label, partition.label, 1))
    return spans


@dataclass
class AssetPlan:
    """`spans` has the partitions that differ or fail. `sample` has a few differing rows of the one at `sample_key`.

    An `asset` of another calendar is named CALENDAR.ASSET.
    """

    asset: str
    change: Change
    spans: list[Span] = field(default_factory=list)
    rows_added: int | None = 0
    rows_removed: int | None = 0
    rows_changed: int | None = 0
    columns: list[ColumnChange] = field(default_factory=list)
    error: str | None = None
    sample: pa.Table | None = None
    sample_key: str | None = None

    @property
    def partitions(self) -> int:
        return sum(each.partitions for each in self.spans)

    @property
    def first(self) -> str | None:
        return self.spans[0].first if self.spans else None

    @property
    def last(self) -> str | None:
        return self.spans[-1].last if self.spans else None

    @property
    def fields(self) -> dict[str, object]:
        """What every form of the plan shows of it, in order."""
        names = ("asset", "change", "partitions", "first", "last", "spans")
        return {
            name: getattr(self, name)
            for name in (*names, "rows_added", "rows_removed", "rows_changed", "columns", "error")
        }

    @property
    def where(self) -> str | None:
        """The spans in words, where `first` and `last` do not tell them."""
        return f"In {format_list([*map(str, self.spans)], most=_SPANS_SHOWN)}" if self.spans[1:] else None


@dataclass(frozen=True)
class Plan:
    assets: list[AssetPlan]
    notes: list[str]

    @property
    def notable(self) -> list[AssetPlan]:
        return [each for each in self.assets if each.change != "unchanged"]

    @property
    def explained(self) -> list[tuple[AssetPlan, list[str]]]:
        """The assets that there is more to say of, each with the names of those that its error stands for."""
        failed = [each for each in self.notable if each.error]
        keys = {each.asset: (gist(unqualified(each.asset), str(each.error)), each.where) for each in failed}
        found: dict[object, tuple[AssetPlan, list[str]]] = {}
        for each in self.notable:
            if each.error or (each.change == "changed" and each.rows_added is not None):
                found.setdefault(keys.get(each.asset, each.asset), (each, []))[1].append(each.asset)
        return [*found.values()]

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
