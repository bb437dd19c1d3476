"""A recipe says exactly how to get an asset's rows for one partition. Equal recipes are computed once per partition."""

from dataclasses import dataclass
from datetime import datetime

from replay_pipeline.compute.inputs import InputRef
from replay_pipeline.compute.models import Model
from replay_pipeline.store.ledger import EarlierInput, Pin

Columns = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Snapshot:
    """A source's snapshot, from the entry of its log that has this position and checksum."""

    asset: str
    position: int
    checksum: str | None
    columns: Columns
    tenants: tuple[str, ...] | None
    cutoff: datetime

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
    """A model's published file."""

    asset: str
    file: str
    columns: Columns


@dataclass(frozen=True)
class Earlier:
    """Published rows of earlier partitions, by key. `restated` has the versions other than 1."""

    asset: str
    parts: tuple[tuple[str, Snapshot | Stored], ...]
    columns: Columns
    labelled: bool
    restated: tuple[tuple[str, int], ...]

    @property
    def record(self) -> EarlierInput:
        """How the ledger names them."""
        first = self.parts[0][0] if self.parts else None
        return EarlierInput(first=first, versions=dict(self.restated), columns=dict(self.columns))


@dataclass(frozen=True, eq=False)
class Computed:
    """It is equal only to itself: comparing ancestors would take exponential time. The planner makes each one once."""

    model: Model
    inputs: tuple[tuple[InputRef, "Recipe"], ...]

    @property
    def asset(self) -> str:
        return self.model.name


Recipe = Snapshot | Stored | Earlier | Computed


def computed_inputs(recipe: Computed) -> list[Computed]:
    return [each for _, each in recipe.inputs if isinstance(each, Computed)]
