"""What was published. One log per partition covers all its assets, so that a restatement is one commit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, TypeAdapter

from replay_pipeline.errors import DamageError
from replay_pipeline.project.calendar import Partition
from replay_pipeline.store.files import Files
from replay_pipeline.store.log import Entry, Head, Log, Record
from replay_pipeline.store.storage import STORED_AS, GivenUp, HasStorage, ModelStorage, Pin, files_of
from replay_pipeline.traversal import inputs_first

Status = Literal["published", "match", "acknowledged", "mismatch", "restated", "failed", "skipped"]
Cause = Literal[
    "backdated_input", "code_changed", "engine_changed", "nondeterministic", "storage_damaged", "undetermined"
]
JOIN_SUFFIX = ".json"


class Input(Record):
    """An asset of the same partition that a model read. `pin` is set for a source.

    With `rebuild`, the rows of that version came from the asset's nth rebuild in this ledger.
    """

    version: int
    digest: str
    pin: Pin | None = None
    rebuild: int | None = None


class EarlierInput(Record):
    """The earlier partitions of an asset that a model read: all from `first` on, at version 1 unless listed.

    Those of another calendar end at `last`.
    """

    first: str | None = None
    last: str | None = None
    versions: dict[str, int] = {}
    columns: dict[str, str]


def restatements(versions: Mapping[str, int]) -> int:
    """How often some partitions had been restated when they had these versions. It only ever grows."""
    return sum(versions.values()) - len(versions)


class Result(Record):
    """What the record of any asset's rows says. `hash_sum` is the sum of their hashes, in hexadecimal."""

    version: int
    digest: str
    rows: int
    cutoff: datetime
    columns: dict[str, str]
    libraries: dict[str, str]
    allowed_gaps: list[str] = []
    hash_sum: str | None = None


class SourceVersion(Result):
    """A published snapshot. Its rows are not copied, since the pin and the cutoff give them back."""

    pin: Pin

    @property
    def storage(self) -> Pin:
        return self.pin

    @property
    def files(self) -> list[str]:
        return []

    def own_pins(self, asset: str) -> dict[str, Pin]:
        return {asset: self.pin}


class ModelBuild(Result):
    """How a model's rows were made. `opened` has the data files that Python opened, each with its checksum or "".

    With `pushdown`, SQL got only the rows and columns that it can use, by that version of the rules. That can change
    the order of a float sum, so a rerun does the same. With `one_answer`, its rows follow from its inputs alone.
    """

    definition: str
    declared: dict[str, str] = {}
    inputs: dict[str, Input] = {}
    earlier: dict[str, EarlierInput] = {}
    opened: dict[str, str] | None = None
    pushdown: Literal[1] | None = None
    one_answer: Literal[1] | None = None

    @property
    def files(self) -> list[str]:
        """The stored files that the record names."""
        return [self.definition]

    @property
    def is_join(self) -> bool:
        return self.definition.endswith(JOIN_SUFFIX)

    def own_pins(self, asset: str) -> dict[str, Pin]:
        """The pins of the sources that it read itself, and not through another model."""
        return {name: read.pin for name, read in self.inputs.items() if read.pin}

    def columns_read(self, name: str) -> dict[str, str] | None:
        """The columns that it saw of a source, or of `previous.NAME` or `past.NAME`."""
        if name in self.earlier:
            return self.earlier[name].columns
        pin = self.inputs[name].pin if name in self.inputs else None
        return pin.columns if pin else None


class ModelVersion(ModelBuild, HasStorage):
    """A model's published rows. With `probed`, its Python gave the same rows under other clocks and hash seeds.

    `former` has its storage before each amendment, since other chains of changes may still continue that.
    """

    storage: Annotated[ModelStorage, STORED_AS]
    probed: Literal[True] | None = None
    former: tuple[ModelStorage, ...] = Field(default=(), exclude=True)

    @property
    def files(self) -> list[str]:
        return [*files_of(self.storage), self.definition]


AssetVersion = Annotated[SourceVersion | ModelVersion, Field(union_mode="left_to_right")]

B = TypeVar("B", bound=Result)


@dataclass(frozen=True, eq=False)
class LineageNode:
    """A version or a rebuild in an open ledger, as a node of its lineage."""

    asset: str
    version: SourceVersion | ModelBuild

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LineageNode) and self.version is other.version

    def __hash__(self) -> int:
        return id(self.version)


class Rerun(Record):
    """A comparison with a published version."""

    version: int
    status: Status
    digest: str | None = None
    causes: list[Cause] = []
    pinned: bool = False


class Amendment(HasStorage):
    """What stands for a version from here on: its rows after an erasure, or the same rows in another place.

    `was` is the digest before.
    """

    asset: str
    version: int
    was: str
    digest: str
    rows: int
    columns: dict[str, str]
    hash_sum: str | None = None
    storage: Annotated[ModelStorage | None, STORED_AS] = None

    @classmethod
    def of(cls, asset: str, old: AssetVersion, new: AssetVersion) -> "Amendment":
        return cls(asset=asset, was=old.digest, **{name: each for name, each in new if name in cls.model_fields})


Amendments = Mapping[tuple[str, int], Sequence[Amendment]]  # by asset and version, the newest first


def _amended_version(version: AssetVersion, changes: Sequence[Amendment]) -> AssetVersion:
    own = {name: each for name, each in changes[0] if name in type(version).model_fields}
    if isinstance(version, ModelVersion):
        own["former"] = (*version.former, version.storage, *(each.storage for each in reversed(changes[1:])))
    return version.model_copy(update=own)


class LedgerEntry(Entry):
    """`positions` is how much of each source's log the run had read, and so what its reruns can speak for. For
    `previous.NAME` and `past.NAME`, it counts the `restatements` of the partitions that were read.

    `rebuilds` are the models that were computed for this entry's versions from other definitions or pins than their
    own, and came out the same. `retired` are the removed models that need no more attention. Only the kinds `erase`
    and `compact` have `amendments`. `checks` has the fingerprints of those that an asset's newest version passed, or
    only warned of. `findings` has, by fingerprint, how many rows each has found: 0 if it could not run.
    """

    kind: Literal["build", "restate", "acknowledge", "erase", "compact"]
    author: str
    reason: str | None = None
    versions: dict[str, AssetVersion] = {}
    reruns: dict[str, Rerun] = {}
    positions: dict[str, int] = {}
    rebuilds: dict[str, ModelBuild] = {}
    retired: list[str] = []
    window: tuple[datetime, datetime] | None = None
    amendments: list[Amendment] | None = None
    checks: dict[str, list[str]] | None = None
    findings: dict[str, dict[str, int]] | None = None

    @property
    def erased(self) -> list[tuple[str, int]]:
        """The asset and number of each version whose rows it changed or gave up."""
        changes = (self.amendments or ()) if self.kind == "erase" else ()
        return [(e.asset, e.version) for e in changes if e.digest != e.was or isinstance(e.storage, GivenUp)]

    def renamed(self, assets: Mapping[str, str], sources: Mapping[str, str]) -> "LedgerEntry":
        """With other names for some assets. A source's position stands under all of its names."""
        update: dict[str, Any] = {
            field: {assets.get(name, name): each for name, each in getattr(self, field).items()}
            for field in ("versions", "reruns")
        }
        positions = {sources.get(name, name): each for name, each in self.positions.items()}
        update["positions"] = positions | {old: positions[new] for old, new in sources.items() if new in positions}
        update["retired"] = [assets.get(name, name) for name in self.retired]
        update["amendments"] = self.amendments and [
            each.model_copy(update={"asset": assets.get(each.asset, each.asset)}) for each in self.amendments
        ]
        return self.model_copy(update=update)

    def amended(self, changes: Amendments, sources: Mapping[str, str]) -> "LedgerEntry":
        """An earlier entry as it reads afterwards, also where it names a version as an input or as a match."""

        def reading(build: B) -> B:
            inputs = build.inputs if isinstance(build, ModelBuild) else {}
            new = {
                name: read.model_copy(update={"digest": own[0].digest})
                for name, read in inputs.items()
                if (own := changes.get((sources.get(name, name) if read.pin else name, read.version)))
            }
            return build.model_copy(update={"inputs": inputs | new}) if new else build

        def matching(asset: str, record: Any) -> Any:
            digest = record.digest
            for each in reversed(changes.get((asset, record.version), ())):
                digest = each.digest if digest == each.was else digest
            return record if digest == record.digest else record.model_copy(update={"digest": digest})

        versions = {
            name: _amended_version(reading(each), own) if (own := changes.get((name, each.version))) else reading(each)
            for name, each in self.versions.items()
        }
        rebuilds = {name: matching(name, reading(each)) for name, each in self.rebuilds.items()}
        reruns = {name: matching(name, each) for name, each in self.reruns.items()}
        return self.model_copy(update={"versions": versions, "rebuilds": rebuilds, "reruns": reruns})


def amend(entries: list[LedgerEntry], sources: Mapping[str, str], since: int = 0) -> None:
    """Apply the amendments of the entries from this index on to those before them, each entry's all at once."""
    changes: dict[tuple[str, int], list[Amendment]] = {}
    for index in range(len(entries) - 1, -1, -1):
        entry = entries[index]
        if index < since and not changes:
            break
        if changes and (entry.versions or entry.rebuilds or entry.reruns):
            entries[index] = entry.amended(changes, sources)
        for each in reversed(entry.amendments or ()) if index >= since else ():
            changes.setdefault((each.asset, each.version), []).append(each)


class _ByAnyName(dict[str, AssetVersion]):
    def __init__(self, versions: Mapping[str, AssetVersion], former: Mapping[str, str]) -> None:
        super().__init__(versions)
        self._former = former

    def __getitem__(self, name: str) -> AssetVersion:
        return super().__getitem__(self._former.get(name, name))

    def __contains__(self, name: Any) -> bool:
        return super().__contains__(self._former.get(name, name))

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(self._former.get(name, name), default)


@cache
def _adapter() -> TypeAdapter[LedgerEntry]:
    return TypeAdapter(LedgerEntry)


class Ledger(Log[LedgerEntry]):
    """One partition's log. Its `entries` are as amendments have left them, with each source under today's name.

    Only a model's `inputs` keep the names that its recorded text uses. So every lookup takes a `former` name too.
    """

    def __init__(self, files: Files, folder: str, reached: Head | None, former: Mapping[str, str]) -> None:
        super().__init__(files, folder, _adapter(), reached)
        self._sources, self._former = former, dict(former)

    def name(self, asset: str) -> str:
        return self._former.get(asset, asset)

    def _parse(self, position: int, content: bytes) -> LedgerEntry:
        entry = super()._parse(position, content)
        if not self._sources:
            return entry
        for name in self._former.keys() & entry.versions.keys():
            if isinstance(entry.versions[name], ModelVersion):  # a model has taken the name since
                del self._former[name]
        return entry.renamed(self._former, self._sources)

    def _take_over(self, earlier: Self) -> None:
        super()._take_over(earlier)
        self._former = dict(earlier._former)

    def _continues(self, earlier: Self) -> bool:
        return self._sources == earlier._sources and super()._continues(earlier)

    def _add(self, added: Sequence[tuple[LedgerEntry, str]]) -> None:
        super()._add(added)
        amend(self.entries, self._sources, len(self.entries) - len(added))

    def inspect(self) -> Iterator[tuple[str, int, LedgerEntry | DamageError]]:
        records = list(super().inspect())
        amend(entries := [entry for _, _, entry in records if isinstance(entry, LedgerEntry)], self._sources)
        amended = iter(entries)
        return ((name, at, next(amended) if isinstance(each, LedgerEntry) else each) for name, at, each in records)

    def _may_quote_rows(self, entry: LedgerEntry) -> bool:
        """A gap is described by its refusal."""
        return any(each.allowed_gaps for each in (*entry.versions.values(), *entry.rebuilds.values()))

    def versions(self, asset: str) -> list[AssetVersion]:
        name = self.name(asset)
        return [entry.versions[name] for entry in self.entries if name in entry.versions]

    def latest(self, newer: Mapping[str, AssetVersion] | None = None) -> dict[str, AssetVersion]:
        """`newer` are versions that are not committed yet."""
        found = {asset: version for entry in self.entries for asset, version in entry.versions.items()}
        found.update(newer or {})
        return _ByAnyName(found, self._former) if self._former else found

    def rebuilds(self, asset: str) -> list[ModelBuild]:
        return [entry.rebuilds[asset] for entry in self.entries if asset in entry.rebuilds]

    def input(self, name: str, read: Input) -> SourceVersion | ModelBuild:
        """The record of how an input's rows were made."""
        if read.rebuild:
            return self.rebuilds(name)[read.rebuild - 1]
        return self.versions(self._sources.get(name, name) if read.pin else name)[read.version - 1]

    def built_from(self, node: LineageNode) -> list[LineageNode]:
        """The models that it read."""
        inputs = node.version.inputs if isinstance(node.version, ModelBuild) else {}
        return [LineageNode(name, self.input(name, read)) for name, read in inputs.items() if not read.pin]

    def lineage(self, asset: str, version: AssetVersion) -> Iterator[LineageNode]:
        """The models that a version was built from, each once, and then the version itself."""
        return inputs_first(LineageNode(asset, version), self.built_from)

    def time_of(self, node: LineageNode) -> datetime:
        asset, version = self.name(node.asset), node.version
        return next(each.at for each in self.entries if version in (each.versions.get(asset), each.rebuilds.get(asset)))

    def as_recorded(self, partition: Partition) -> Partition:
        """A partition with the times that it was published with. The rules of its zone may have changed since."""
        for entry in self.entries:
            for version in entry.versions.values():
                start, end = entry.window or (partition.start, partition.end)
                return replace(partition, start=start, end=end, cutoff=version.cutoff)
        return partition

    def retired(self) -> set[str]:
        """The removed assets that were acknowledged, and have not been built since."""
        found: set[str] = set()
        for entry in self.entries:
            found -= {*entry.versions, *(asset for asset, rerun in entry.reruns.items() if not rerun.pinned)}
            found.update(entry.retired)
        return found

    def pins(self, asset: str, version: AssetVersion) -> dict[str, Pin]:
        """The history that a version goes back to. Of two pins on one source, the earlier."""
        found = (pin for node in self.lineage(asset, version) for pin in node.version.own_pins(node.asset).items())
        return {self._sources.get(name, name): pin for name, pin in sorted(found, key=lambda each: -each[1].position)}

    def reruns(self, asset: str) -> list[tuple[LedgerEntry, Rerun]]:
        """The reruns of an asset's newest version, oldest first."""
        newest = len(self.versions(asset))
        found = ((entry, entry.reruns.get(asset)) for entry in self.entries)
        return [(entry, rerun) for entry, rerun in found if rerun and rerun.version == newest]

    def comparisons(self, asset: str) -> list[tuple[LedgerEntry, Rerun]]:
        """The reruns that gave a verdict. A pinned one that matches says nothing about today's history."""
        reruns = [(entry, each) for entry, each in self.reruns(asset) if not (each.pinned and each.status == "match")]
        return [(entry, each) for entry, each in reruns if each.status in ("match", "mismatch", "acknowledged")]

    def failure(self, asset: str) -> LedgerEntry | None:
        """The entry of the last rerun on today's history and code, if that could not be computed."""
        reruns = [(entry, each) for entry, each in self.reruns(asset) if not each.pinned]
        return reruns[-1][0] if reruns and reruns[-1][1].status in ("failed", "skipped") else None

    def checks(self, asset: str) -> set[str]:
        """The fingerprints of the checks that an asset's newest version has passed."""
        return {each for entry in self._on_present_rows(asset) for each in (entry.checks or {}).get(asset, ())}

    def findings(self, asset: str) -> dict[str, int] | None:
        """What the checks found when they last ran on an asset's newest version. None if no entry tells."""
        found = ((entry.findings or {}).get(asset) for entry in self._on_present_rows(asset))
        return next((each for each in found if each is not None), None)

    def _on_present_rows(self, asset: str) -> Iterator[LedgerEntry]:
        """The entries since an asset was last published, or lost rows to an erasure. The newest comes first."""
        for entry in reversed(self.entries):
            yield entry
            if asset in entry.versions or (entry.erased and (asset, len(self.versions(asset))) in entry.erased):
                return

    def restatements_seen(self, asset: str, read: str) -> int:
        """How many restatements of earlier partitions an asset's newest version is known to agree with.

        A pinned rerun reads them as they were, except in a restatement, which pins only the sources.
        """
        version = self.latest()[asset]
        record = version.earlier.get(read) if isinstance(version, ModelVersion) else None
        agreeing = (
            entry.positions.get(read, 0)
            for entry, rerun in self.reruns(asset)
            if rerun.status in ("match", "acknowledged") and (entry.kind == "restate" or not rerun.pinned)
        )
        return max([restatements(record.versions) if record else 0, *agreeing])

    def acknowledged(self, asset: str) -> str | None:
        """The digest that was last accepted in place of the newest version's."""
        entry = self.acknowledgement(asset)
        return entry.reruns[asset].digest if entry else None

    @property
    def has_acknowledgement(self) -> bool:
        """Of the newest version of any asset."""
        return any(each.kind == "acknowledge" for each in self.entries) and any(
            map(self.acknowledgement, self.latest())
        )

    def acknowledgement(self, asset: str) -> LedgerEntry | None:
        reruns = reversed(self.reruns(asset))
        return next(
            (entry for entry, each in reruns if entry.kind == "acknowledge" and each.status == "acknowledged"), None
        )
