"""A recipe says exactly how to get an asset's rows for one partition. Equal recipes are computed once per partition."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from replay_pipeline.compute.models import Model
from replay_pipeline.store.ledger import EarlierInput, Pin

Columns = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Snapshot:
    """A source's snapshot, from a position in its log."""

    asset: str
    position: int
    columns: Columns
    tenants: tuple[str, ...] | None
    cutoff: datetime

    @classmethod
    def of(cls, source: str, pin: Pin, cutoff: datetime) -> "Snapshot":
        return cls(source, pin.position, tuple(pin.columns.items()), tuple(pin.tenants or ()) or None, cutoff)

    @property
    def pin(self) -> Pin:
        return Pin(position=self.position, columns=dict(self.columns), tenants=list(self.tenants or ()) or None)


@dataclass(frozen=True)
class Stored:
    """A model's published file."""

    asset: str
    file: str
    columns: Columns


@dataclass(frozen=True)
class Earlier:
    """Published rows of earlier partitions, by key. `record` is how the ledger names them."""

    asset: str
    parts: tuple[tuple[str, Snapshot | Stored], ...]
    columns: Columns
    labelled: bool
    record: EarlierInput = field(compare=False)


@dataclass(frozen=True)
class Computed:
    model: Model
    inputs: tuple[tuple[str, "Recipe"], ...]
    # Deep graphs share their ancestors, so hashing must not walk them again and again.
    _hash: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash((self.model, self.inputs)))

    def __hash__(self) -> int:
        return self._hash

    @property
    def asset(self) -> str:
        return self.model.name


Recipe = Snapshot | Stored | Earlier | Computed


def ingredients(recipe: Recipe) -> Iterator[Recipe]:
    """A recipe and all that it is made from, each once."""
    seen, stack = {recipe}, [recipe]
    while stack:
        yield (current := stack.pop())
        if isinstance(current, Computed):
            stack += (fresh := [each for _, each in current.inputs if each not in seen])
            seen.update(fresh)
