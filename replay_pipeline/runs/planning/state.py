"""The state that a run's partitions share: one pin per source, the ledger, and the versions not yet committed."""

import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from replay_pipeline.compute.recipes import Part
from replay_pipeline.errors import DamageError
from replay_pipeline.models.model import Model
from replay_pipeline.models.python.model import PythonModel
from replay_pipeline.models.python.recorded import recorded_python
from replay_pipeline.models.recorded import recorded_model
from replay_pipeline.project.calendar import Calendar, Partition
from replay_pipeline.project.keys import calendar_of
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.inputs import PREVIOUS, InputRef
from replay_pipeline.store import StoreView
from replay_pipeline.store.ledger import AssetVersion, EarlierInput, ModelBuild
from replay_pipeline.timeline.gaps import gaps


class SoFar:
    """A calendar's partitions with their recorded cutoffs. They are listed only as far as they are asked for."""

    def __init__(self, calendar: Calendar, store: StoreView) -> None:
        self._coming = map(store.as_recorded, calendar.following(calendar.first))
        self._listed: list[Partition] = []
        self._reach: list[datetime] = []  # the latest cutoff up to each
        self._lock = threading.Lock()

    def up_to(self, cutoff: datetime) -> list[Partition]:
        with self._lock:
            while not (self._reach and self._reach[-1] > cutoff) and (partition := next(self._coming, None)):
                self._listed.append(partition)
                self._reach.append(max([partition.cutoff, *self._reach[-1:]]))
            return self._listed[: bisect_right(self._reach, cutoff)]


class RunState:
    def __init__(self, workspace: Workspace, partitions: Sequence[Partition]) -> None:
        self.workspace = workspace
        self.config = workspace.config
        self.graph = workspace.graph
        self.store = store = workspace.store
        self.partitions = partitions
        self.uncommitted: dict[str, dict[str, AssetVersion]] = {}
        self.past: dict[object, Part] = {}
        self.empty_files: dict[object, str] = {}
        self.bridging_seconds: list[float] = []
        self._cutoffs = [partition.cutoff for partition in partitions]
        self._pins: dict[str, int | DamageError] = {}
        self._gaps: dict[str, dict[bool, dict[datetime, str]]] = {}
        self._recorded: dict[object, Model] = {}
        self._before: dict[str, Partition | None] = {}
        self._so_far = {name: SoFar(calendar, store) for name, calendar in self.config.calendars.items()}
        before = self.before(partitions[0]) if partitions else None
        self.preceding = before and store.as_recorded(before)
        for source in self.config.sources:
            with suppress(DamageError):  # it is raised again for whatever needs this source
                store.log(source).refresh()
            self.repin(source)

    def pin(self, source: str) -> int:
        if (source := self.store.names.today(source)) not in self._pins:
            self.repin(source)
        if isinstance(pin := self._pins[source], DamageError):
            raise pin
        return pin

    def repin(self, source: str) -> None:
        """Move to the end of the log, as far as it has been read."""
        self._gaps.pop(source := self.store.names.today(source), None)
        try:
            self._pins[source] = len(self.store.log(source).entries)
        except DamageError as error:
            self._pins[source] = error

    @property
    def positions(self) -> dict[str, int]:
        return {source: pin for source, pin in self._pins.items() if isinstance(pin, int)}

    def catch_up(self, partitions: Sequence[Partition]) -> None:
        """Another process may have published from a later pin. A rerun from less history would be a false alarm."""
        self.store.read_ahead(partition.key for partition in partitions)
        for partition in partitions:
            with suppress(DamageError):  # it is raised again for whatever needs the damaged log
                for entry in self.store.ledger(partition.key).entries:
                    for source, position in entry.positions.items():
                        if position > self.positions.get(source, position):
                            self.store.log(source).refresh()
                            self.repin(source)

    def gap(self, source: str, partition: Partition, *, quoting: bool = True) -> str | None:
        """Why a source has a gap at the cutoff. Without `quoting`, the reason holds no value from a row."""
        found = self._gaps.setdefault(source, {})
        if quoting not in found:
            history = self.store.history(source, self.pin(source))
            found[quoting] = gaps(self.config, self.store.blobs, source, history, self._cutoffs, quoting=quoting)
        return found[quoting].get(partition.cutoff)

    def latest(self, key: str) -> dict[str, AssetVersion]:
        return self.store.ledger(key).latest(self.uncommitted.get(key))

    def version(self, key: str, asset: str, number: int) -> AssetVersion:
        versions = self.store.ledger(key).versions(asset)
        if number <= len(versions):
            return versions[number - 1]
        if (pending := self.uncommitted.get(key, {}).get(asset)) and pending.version == number:
            return pending
        if number <= len(versions := self.store.unread_ledger(key).opened().versions(asset)):
            return versions[number - 1]  # committed after this ledger was read, and before the one that names it was
        raise DamageError(
            f"The ledger of {key} lacks version {number} of {asset}, which another version was built from.",
            f"Restore ledger/{key} from a backup.",
        )

    def before(self, partition: Partition) -> Partition | None:
        if partition.key not in self._before:
            self._before[partition.key] = self.config.calendar.before(partition)
        return self._before[partition.key]

    def read_by(self, partition: Partition, read: InputRef) -> Iterator[Partition]:
        """The other partitions that a read covers, newest first. None has a later cutoff."""
        if read.calendar:
            yield from reversed(self._so_far[read.calendar].up_to(partition.cutoff))
            return
        before = self.before(partition)
        while before:
            yield before
            before = None if read.lookback == PREVIOUS else self.before(before)

    def read_as_recorded(self, partition: Partition, read: InputRef, record: EarlierInput) -> list[Partition]:
        """Those that it covered then, oldest first. A calendar's start or end may have been moved since."""
        if not record.first:
            return []
        calendar, found = self.config.calendars[calendar_of(record.first)].starting_at(record.first), []
        for each in calendar.following(calendar.first):
            if not read.calendar and each.start >= partition.start:
                break
            found.append(self.store.as_recorded(each) if read.calendar else each)
            if read.lookback == PREVIOUS or each.key == record.last:
                break
        return found

    def recorded_model(self, asset: str, version: ModelBuild) -> Model | None:
        """The definition that a version was built with, or None where that cannot be run any more."""
        today = self.graph.models.get(asset)
        if today and today.made(version):
            return today
        key = (asset, version.definition, *version.declared.items())
        if key not in self._recorded:
            text = self.store.blobs.read(version.definition).decode()
            model = recorded_model(asset, version, text, self.config.calendar)
            if self.workspace.recorded_code and version.definition.endswith(PythonModel.suffix):
                model = recorded_python(self.graph.folder, self.config.calendar.zone.key, asset, version, text, today)
            if model is None:
                return None
            self._recorded.setdefault(key, model)
        return self._recorded[key]


def recorded_partition(workspace: Workspace, key: str) -> Partition:
    """Also one that lies outside the project's start and end."""
    calendar = workspace.config.calendars[calendar_of(key)]
    found = calendar.among([key], None, None) or [calendar.starting_at(key).first]
    return workspace.store.as_recorded(found[0])
