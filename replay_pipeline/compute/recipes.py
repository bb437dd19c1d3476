"""A recipe says exactly how to get an asset's rows for one partition. Equal recipes are computed once per partition."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from replay_pipeline.models.model import Model
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.settings import ColumnRoles
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.query import Columns
from replay_pipeline.sql.plan import Rules
from replay_pipeline.store.ledger import AssetVersion, EarlierInput
from replay_pipeline.store.storage import ModelStorage, Pin


class EventTime(NamedTuple):
    column: str
    type: str
    roles: ColumnRoles


@dataclass(frozen=True)
class Snapshot:
    """A source's snapshot, from the entry of its log that has this position and checksum.

    With `final`, it has the rows' final values instead, each from its event time on.
    """

    asset: str
    position: int
    checksum: str | None
    columns: Columns
    tenants: tuple[str, ...] | None
    cutoff: datetime
    final: EventTime | None = None

    @classmethod
    def of(cls, source: str, pin: Pin, cutoff: datetime) -> "Snapshot":
        tenants = tuple(pin.tenants or ()) or None
        return cls(source, pin.position, pin.sha256, tuple(pin.columns.items()), tenants, cutoff)

    @property
    def pin(self) -> Pin:
        tenants = list(self.tenants or ()) or None
        return Pin(position=self.position, sha256=self.checksum, columns=dict(self.columns), tenants=tenants)


@dataclass(frozen=True)
class Stored:
    """A model's published rows."""

    asset: str
    storage: ModelStorage
    columns: Columns


@dataclass(frozen=True)
class Part:
    """An earlier partition's published rows, linked to those `before` it. The `past` of all partitions shares these.

    `first` is the key of the oldest, and `restated` has the versions other than 1. `fingerprint` stands for all of it.
    `shapes` has each set of columns that rows were published with, and its newest key, oldest first.
    """

    fingerprint: bytes
    key: str = field(compare=False)
    start: datetime = field(compare=False)
    recipe: Snapshot | Stored = field(compare=False)
    before: "Part | None" = field(compare=False, repr=False)
    first: str = field(compare=False)
    restated: tuple[tuple[str, int], ...] = field(compare=False)
    shapes: dict[Columns, str] = field(compare=False)

    @classmethod
    def after(
        cls, before: "Part | None", partition: Partition, version: AssetVersion, recipe: Snapshot | Stored
    ) -> "Part":
        key, number, shapes = partition.key, version.version, dict(before.shapes if before else {})
        own = ((key, number),) if number != 1 else ()
        fingerprint = hashlib.sha256((before.fingerprint if before else b"") + repr((key, number, recipe)).encode())
        if version.rows:
            shapes.pop(columns := tuple(version.columns.items()), None)
            shapes[columns] = key
        return cls(
            fingerprint.digest(),
            key,
            partition.start,
            recipe,
            before,
            before.first if before else key,
            own + (before.restated if before else ()),
            shapes,
        )


@dataclass(frozen=True)
class Earlier:
    """`previous.NAME`, `past.NAME` or `CALENDAR.NAME`."""

    read: InputRef
    last: Part | None
    columns: Columns

    @property
    def asset(self) -> str:
        return self.read.asset

    @property
    def restated(self) -> tuple[tuple[str, int], ...]:
        return self.last.restated if self.last else ()

    @property
    def record(self) -> EarlierInput:
        """How the ledger names them."""
        first, last = (self.last.first, self.last.key if self.read.calendar else None) if self.last else (None, None)
        return EarlierInput(first=first, last=last, versions=dict(self.restated), columns=dict(self.columns))

    def parts(self, after: Part | None = None) -> list[Part]:
        """Oldest first: those after a part, or all if that is not among them."""
        found, part = [], self.last
        while part and part != after:
            found.append(part)
            part = part.before
        return found[::-1]


@dataclass(frozen=True, eq=False)
class Computed:
    """It is equal only to itself: comparing ancestors would take exponential time. The planner makes each one once."""

    model: Model
    inputs: tuple[tuple[InputRef, "Recipe"], ...]
    rules: Rules = Rules.ONE_ANSWER

    @property
    def asset(self) -> str:
        return self.model.name


Recipe = Snapshot | Stored | Earlier | Computed


def computed_inputs(recipe: Computed) -> list[Computed]:
    return [each for _, each in recipe.inputs if isinstance(each, Computed)]
