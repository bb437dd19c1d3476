"""What `explain` finds, and how it is put for a person."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal, localcontext
from typing import Any, Literal, NamedTuple

from replay_pipeline.wording import count

StepCause = Literal["edit", "delivery", "revocation", "reread", "earlier_partition", "undetermined"]
Number = int | float | Decimal
Sums = dict[str, Number]
_DIGITS = 100  # enough for any sum of decimals
_NOUNS = {"earlier_partition": "restatement", "undetermined": "step"}


class SourceRow(NamedTuple):
    """A row that was added has no `before`, and one that was removed no `after`."""

    before: dict[str, Any] | None
    after: dict[str, Any] | None
    key: Sequence[str]


@dataclass(eq=False)
class Step:
    """One change, and what it did to the chosen rows. `steps` is more than 1 where it sums up several.

    `has_more_rows` is None unless its source rows were searched for.
    """

    cause: StepCause
    asset: str | None
    file: str | None
    received_at: datetime | None
    note: str | None
    effects: Sums
    rows_added: int
    rows_removed: int
    rows_changed: int
    source_rows: list[SourceRow] = field(default_factory=list)
    has_more_rows: bool | None = None
    steps: int = 1

    @property
    def label(self) -> str:
        if self.steps > 1:
            return f"{count(self.steps, 'smaller ' + _NOUNS.get(self.cause, self.cause))}"
        if self.cause in ("delivery", "revocation"):
            return f"{self.asset}: {'revoked ' if self.cause == 'revocation' else ''}{self.file or 'a delivery'}"
        if self.cause == "earlier_partition":
            return f"{self.asset}: {self.note}"
        return "undetermined" if self.cause == "undetermined" else f"{self.cause} of {self.asset}"

    @property
    def rows(self) -> str:
        counts = {"added": self.rows_added, "removed": self.rows_removed, "changed": self.rows_changed}
        return ", ".join(f"{number:,} {what}" for what, number in counts.items() if number)


@dataclass(frozen=True)
class Bridge:
    """From version `old` to version `new`, or to a rerun. `before` and `after` are the sums of the chosen rows."""

    old: int
    new: int | None
    before: Sums
    after: Sums
    rows_before: int
    rows_after: int
    steps: list[Step]

    @property
    def ends(self) -> tuple[str, str]:
        return f"version {self.old}", f"version {self.new}" if self.new else "rerun"

    @property
    def figures(self) -> list[str]:
        return list({name: 0 for each in (self.after, self.before, *(e.effects for e in self.steps)) for name in each})

    @property
    def moved(self) -> list[str]:
        return [name for name in self.figures if any(each.effects.get(name) for each in self.steps)]

    def backwards(self) -> "Bridge":
        assert self.new is not None
        steps = [
            replace(
                each,
                effects={name: _negated(value) for name, value in each.effects.items()},
                rows_added=each.rows_removed,
                rows_removed=each.rows_added,
                source_rows=[SourceRow(after, before, key) for before, after, key in each.source_rows],
            )
            for each in self.steps
        ]
        return Bridge(self.new, self.old, self.after, self.before, self.rows_after, self.rows_before, steps)

    def largest(self, most: int) -> list[Step]:
        """These many, in their order, and then the others summed up by cause."""
        kept, others = largest(self.steps, most), dict[str, list[Step]]()
        for each in (each for each in self.steps if each not in kept):
            others.setdefault(each.cause, []).append(each)
        return [*kept, *map(self._summed, others.values())]

    def _summed(self, steps: list[Step]) -> Step:
        if len(steps) == 1:
            return steps[0]
        effects = {name: total([each.effects.get(name, 0) for each in steps]) for name in self.figures}
        added, removed, changed = (
            sum(getattr(each, name) for each in steps) for name in ("rows_added", "rows_removed", "rows_changed")
        )
        return Step(steps[0].cause, None, None, None, None, effects, added, removed, changed, steps=len(steps))

    def spelled(self, name: str, value: Number, *, signed: bool = False) -> str:
        """A figure's values all get the same number of decimals: for floats, enough to show its smallest step."""
        values = [each.get(name, 0) for each in (self.before, self.after, *(e.effects for e in self.steps))]
        if signed and not value:
            return ""
        exact = [Decimal(f"{each:.12g}" if isinstance(each, float) else each) for each in values]
        finite = [each for each in exact if each.is_finite()]
        places = max((-int(each.as_tuple().exponent) for each in finite), default=0)
        if any(isinstance(each, float) for each in values):
            smallest = min((each.adjusted() for each in finite if each), default=0)
            places = min(places, max(2, 1 - smallest), 6)
        text = f"{value if isinstance(value, float) else Decimal(value):{'+' if signed else ''},.{max(places, 0)}f}"
        return text if not value or text.strip("+-0.,") else f"{value:{'+' if signed else ''}.1e}"


def largest(steps: Sequence[Step], most: int) -> list[Step]:
    """In their order. A step's size is its largest share in the movement of any figure, or else of the rows."""
    if len(steps) <= most + 1:
        return [*steps]
    moved = {name for each in steps for name, value in each.effects.items() if value}
    moves = [[abs(float(each.effects.get(name, 0))) for each in steps] for name in moved]
    moves = moves or [[each.rows_added + each.rows_removed + each.rows_changed for each in steps]]
    shares = [[size / whole for size in sizes] for sizes in moves if (whole := sum(sizes))]
    size = [max(own) for own in zip(*shares, strict=True)] or [0] * len(steps)
    ranked = sorted(range(len(steps)), key=lambda number: (steps[number].cause != "undetermined", -size[number]))
    return [steps[number] for number in sorted(ranked[:most])]


def _negated(value: Number) -> Number:
    with localcontext(prec=_DIGITS):
        return 0 - value


def total(values: Sequence[Number]) -> Number:
    """
    >>> total([Decimal("1.10"), 2]), total([0.1] * 10), total([Decimal("0.5"), 0.25])
    (Decimal('3.10'), 1.0, 0.75)
    """
    if not any(isinstance(each, float) for each in values):
        with localcontext(prec=_DIGITS):
            return sum(values)
    floats = list(map(float, values))
    return math.fsum(floats) if all(map(math.isfinite, floats)) else sum(floats)
