"""The log of what `erase` and `compact` did to the history's files.

No other log can be edited, so its entries go on naming the files that they were written with. This one says where those
rows are now, for every pin.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, TypeAdapter

from replay_pipeline.errors import DamageError
from replay_pipeline.store.files import Files
from replay_pipeline.store.log import Entry, Head, Log, Record

MAINTENANCE = "maintenance"


class Rewrite(Entry):
    """`replaced` has each file's successor, or "" if it has none. `merged` has the files that each new one unites.

    No snapshot before `earliest` changes. An entry with nothing in it announces that unnamed files are to be deleted.
    """

    kind: Literal["rewrite"] = "rewrite"
    replaced: dict[str, str] = {}
    merged: dict[str, list[str]] = {}
    earliest: datetime | None = None


class Match(Record):
    """The rows whose values in these columns have one of these keyed hashes."""

    columns: list[str]
    hashes: list[str]


class Erasure(Entry):
    """The rows to take out of a source, now and later, or in which to set `nulled` to NULL. It is a rewrite too.

    Its columns are those of the source's log at `pin`. The first match is by the given values, and the last by the
    identities. `given_up` has the partition, asset and version of what could not be reproduced beforehand.
    """

    kind: Literal["erasure"] = "erasure"
    source: str
    pin: int | None = None
    hash_key: str
    matches: list[Match]
    nulled: list[str] = []
    drop_unreproducible: bool = False
    given_up: list[tuple[str, str, int]] = []
    reason: str
    author: str
    replaced: dict[str, str] = {}
    earliest: datetime | None = None


class Finish(Entry):
    """The store holds nothing more of the erasures so far. With `exports_due`, exports or old object versions may."""

    kind: Literal["finish"] = "finish"
    exports_due: bool = False


MaintenanceEntry = Rewrite | Erasure | Finish


class Place(NamedTuple):
    """In a merged file, the rows are those whose `_file` is this `member`."""

    file: str
    member: int | None = None


class Relocations:
    """Where the rows of each file that a record names are now."""

    def __init__(self) -> None:
        self._places: dict[str, Place] = {}
        self._names: dict[str, list[str]] = {}
        self._members: dict[str, int] = {}

    def place(self, name: str) -> Place:
        return self._places.get(name) or Place(name)

    def files(self, names: Iterable[str]) -> list[str]:
        """Each once, and none for those that were deleted."""
        return list(dict.fromkeys(file for name in names if (file := self.place(name).file)))

    def members(self, file: str) -> int | None:
        """How many files it unites, if it is a merged one."""
        return self._members.get(file)

    def apply(self, entry: MaintenanceEntry) -> None:
        for old, new in () if isinstance(entry, Finish) else entry.replaced.items():
            for name in self._take_names(old, new):
                self._places[name] = Place(new, self.place(name).member)
            if old in self._members:
                self._members[new] = max(self._members.pop(old), self._members.get(new, 0))
        for new, olds in entry.merged.items() if isinstance(entry, Rewrite) else ():
            offset = 0
            for old in olds:
                for name in self._take_names(old, new):
                    self._places[name] = Place(new, offset + (self.place(name).member or 0))
                offset += self._members.pop(old, 1)
            self._members[new] = offset

    def _take_names(self, old: str, new: str) -> list[str]:
        """Those that lead to the old file, and its own: a reread may write the same bytes that an erasure left."""
        names = list(dict.fromkeys([*self._names.pop(old, ()), old]))
        self._names.setdefault(new, []).extend(names)
        return names


class Maintenance(Log[MaintenanceEntry]):
    def __init__(self, files: Files, reached: Head | None) -> None:
        super().__init__(files, MAINTENANCE, _adapter(), reached)
        self.relocations = Relocations()

    @property
    def unfinished(self) -> list[MaintenanceEntry]:
        """The entries from the first erasure that the store may still hold rows of."""
        found: list[MaintenanceEntry] = []
        for entry in self.entries:
            if isinstance(entry, Finish):
                found = []
            elif found or isinstance(entry, Erasure):
                found.append(entry)
        return found

    @property
    def exports_due(self) -> bool:
        return next((each.exports_due for each in reversed(self.entries) if isinstance(each, Finish)), False)

    @property
    def erased_at(self) -> datetime | None:
        """When the last erasure ended, or else began."""
        return next((each.at for each in reversed(self.entries) if not isinstance(each, Rewrite)), None)

    def news(self) -> Iterator[MaintenanceEntry]:
        """The entries after those that were read. They are not taken in."""
        position = len(self.checksums)
        while (content := self._files.read(self._name(position := position + 1))) is not None:
            yield self._parse(position, content)

    def inspect(self) -> Iterator[tuple[str, int, MaintenanceEntry | DamageError]]:
        for name, position, entry in super().inspect():
            if not isinstance(entry, DamageError):
                self.entries.append(entry)
                self.relocations.apply(entry)
            yield name, position, entry

    def _add(self, added: Sequence[tuple[MaintenanceEntry, str]]) -> None:
        super()._add(added)
        for entry, _ in added:
            self.relocations.apply(entry)


@cache
def _adapter() -> TypeAdapter[MaintenanceEntry]:
    return TypeAdapter(Annotated[MaintenanceEntry, Field(discriminator="kind")])
