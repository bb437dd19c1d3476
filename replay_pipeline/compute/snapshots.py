"""The series of snapshots that a run has open, shared by its threads."""

import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from replay_pipeline import duck
from replay_pipeline.compute.recipes import Snapshot
from replay_pipeline.compute.sample import Sample, digest_of
from replay_pipeline.errors import DamageError
from replay_pipeline.models.model import Bulk
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.columns import sql_type
from replay_pipeline.project.times import microseconds
from replay_pipeline.store import StoreView
from replay_pipeline.store.history import Change, History
from replay_pipeline.timeline.as_of import FOREVER, RowVersions
from replay_pipeline.timeline.joins import instant
from replay_pipeline.timeline.layouts import Layouts
from replay_pipeline.timeline.series import SnapshotSeries, row_bytes

# The series' part of the memory limit. It grows towards the second where a sort cannot do with less.
SHARE, _LARGEST_SHARE = 0.35, 0.62
# DuckDB works on so many rows at once, which it cannot spill, and a sort holds this many copies of them.
_VECTOR_ROWS, _VECTOR_COPIES = 2048, 7
_KEPT_PER_SOURCE = 4
_KEPT_BULKS = 16
_Key = tuple[str, int, object, object, object, bool, datetime | None]


class Snapshots:
    def __init__(
        self,
        db: duck.Connection,
        store: StoreView,
        cutoffs: Iterable[datetime],
        plain: bool,
    ) -> None:
        """A run of no more partitions than the sample has is `plain` too: a shortcut could only add to its work."""
        self.partitions: Sequence[Partition] = ()
        self.runs = 0
        # With a smaller buffer, one thread does most of a streamed query.
        self._cursors = duck.Cursors(db, "SET streaming_buffer_size = '16MB'")
        self._store = store
        self._own_cutoffs = sorted(set(cutoffs))
        self._cutoffs = {*self._own_cutoffs}
        self.is_plain = plain or len(self._cutoffs) in (1, 2)
        self.sample = Sample([] if self.is_plain else self._own_cutoffs)
        self.passes = Counter[object]()
        self._share = SHARE
        self._locks: dict[str | None, threading.RLock] = {}
        self._open: dict[_Key, SnapshotSeries] = {}
        self._bulks: dict[object, pa.Table] = {}
        self._users: Counter[_Key] = Counter()
        self._reach: dict[str, NDArray[np.int64]] = {}

    def begin(self, partitions: Sequence[Partition]) -> None:
        """A run, on some of the cutoffs. It has a sample of its own, and the series that earlier runs have made."""
        self.partitions, self.runs, self._own_cutoffs = (
            partitions,
            self.runs + 1,
            sorted({e.cutoff for e in partitions}),
        )
        self.sample = Sample([] if self.is_plain else self._own_cutoffs, self.sample.faults)

    def partitions_at(self, cutoffs: Sequence[datetime], *, with_windows: bool) -> list[Partition]:
        """One for each cutoff, for a pass over all. Where this run has none, the next stands in, and is never read.

        It is empty where no pass can serve the run: with an offset in business days, several windows share a cutoff.
        """
        own = {each.cutoff: each for each in self.partitions}
        if not own or {*cutoffs} != self._cutoffs or (with_windows and len(own) < len(self.partitions)):
            return []
        places = (min(bisect_left(self._own_cutoffs, cutoff), len(own) - 1) for cutoff in cutoffs)
        return [replace(own[self._own_cutoffs[place]], cutoff=at) for place, at in zip(places, cutoffs, strict=True)]

    @property
    def _db(self) -> duck.Connection:
        return self._cursors.own()

    def interrupt(self) -> None:
        self._cursors.interrupt()

    def turn(self) -> AbstractContextManager[object]:
        """Under a memory limit, one series is made at a time, and so has all of the share."""
        return self._lock(None) if duck.memory_limit() else nullcontext()

    def cursor(self) -> duck.Connection:
        """Another connection to the database that holds the series."""
        return self._db.cursor()

    def fetch(self, query: str) -> pa.Table:
        return duck.fetch(self._db, query)

    def bulk(self, compute: Bulk, recipes: Mapping[str, Snapshot]) -> pa.Table:
        positions = {name: self._equivalent(recipe)[1] for name, recipe in recipes.items()}
        cutoffs = [each.cutoff for each in recipes.values()][:1] if self.is_plain else self._own_cutoffs
        key = (
            compute,
            cutoffs[0] if cutoffs else None,
            *((name, positions[name], each.columns, each.tenants, each.final) for name, each in recipes.items()),
        )
        with self._lock(None):
            if key not in self._bulks:
                self._bulks = dict(list(self._bulks.items())[-_KEPT_BULKS:])
                versions = {name: self.versions(recipe, positions[name]) for name, recipe in recipes.items()}
                self._bulks[key] = compute(self._db, versions, cutoffs)
            return self._bulks[key]

    @contextmanager
    def series(self, recipe: Snapshot) -> Iterator[SnapshotSeries]:
        first, last = self._equivalent(recipe)
        with self._lock(recipe.asset):
            try:
                key = self._opened(recipe, last)
            except DamageError:
                key = self._opened(recipe, first)
            series = self._open[key] = self._open.pop(key)
            self._users[key] += 1
        try:
            yield series
        finally:
            with self._lock(recipe.asset):
                self._users[key] -= 1

    def _lock(self, source: str | None) -> threading.RLock:
        return self._locks.setdefault(source, threading.RLock())

    def _opened(self, recipe: Snapshot, position: int) -> _Key:
        outside = recipe.cutoff not in self._cutoffs
        alone = recipe.cutoff if self.is_plain or recipe.asset in self.sample.faults else None
        key = (recipe.asset, position, recipe.columns, recipe.tenants, recipe.final, outside, alone)
        if key not in self._open or recipe.cutoff not in self._open[key]:
            self._make_room(recipe.asset)
            cutoffs = {alone} if alone else self._cutoffs
            if outside and not alone:
                sealed = self._store.history(recipe.asset).sealed
                cutoffs = {recipe.cutoff, *(seal.cutoffs[each] for each, seal in sealed.items())}
            versions = self.versions(recipe, position)
            with self.turn():
                self._allow_for_width(versions)
                series = SnapshotSeries(self._cursors.own, versions, cutoffs)
                for cutoff in () if alone or outside else self.sample.cutoffs:
                    plain = digest_of(self._db, versions.plain_snapshot(cutoff))
                    if not self.sample.agrees(recipe.asset, cutoff, series.digest(cutoff), plain):
                        series.close()
                        return self._opened(recipe, position)
            self._open[key] = series
        return key

    def _allow_for_width(self, versions: RowVersions) -> None:
        if limit := duck.memory_limit():
            some = f"SELECT {row_bytes(versions.columns)} AS bytes FROM ({versions.query}) LIMIT {_VECTOR_ROWS}"
            with duck.connect(share=_LARGEST_SHARE, threads=1, enable_external_file_cache=False) as db:
                (vector,) = duck.row(db, f"SELECT coalesce(sum(bytes), 0) FROM ({some})")
            self._share = max(self._share, min(_LARGEST_SHARE, _VECTOR_COPIES * vector / limit))
            self._db.execute(f"SET memory_limit = '{int(limit * self._share)}B'")

    def versions(self, recipe: Snapshot, position: int) -> RowVersions:
        history = self._store.history(recipe.asset, position)
        columns, final = dict(recipe.columns), recipe.final
        read = {final.column: final.type} | columns if final else columns  # it may have been declared since
        versions = self._with_own_key(recipe, history, read)
        if final:
            versions = versions.final_from(instant(final.column, read[final.column], final.roles))
        # A pin lies before its own partition's seal, so the sealed cutoffs are those of the whole log.
        return replace(versions, columns=columns, sealed=self._store.history(recipe.asset).cutoffs)

    def _with_own_key(self, recipe: Snapshot, history: History, columns: dict[str, str]) -> RowVersions:
        """Across a reread, the columns that are asked for may lack the history's key, or have it under another name."""
        key = {
            name: sql_type(last.columns[name])
            for last in history.deliveries[-1:]
            for name in last.columns.keys() & {*last.meaning.version, last.meaning.tenant} - columns.keys()
        }
        versions = RowVersions.of(self._store.blobs, history, columns | key, recipe.tenants)
        origins = Layouts(self._store.log(recipe.asset).entries).last.origins if key else {}
        renamed = ", ".join(
            f"TRY_CAST({duck.name(own)} AS {kind}) AS {duck.name(name)}"
            for name, kind in columns.items()
            for own in key
            if origins.get(name) == origins[own]
        )
        return replace(versions, query=f"SELECT * REPLACE ({renamed}) FROM ({versions.query})") if renamed else versions

    def _make_room(self, source: str) -> None:
        own = [key for key in list(self._open) if key[0] == source]
        for key in own[: max(0, len(own) + 1 - (1 if self.is_plain else _KEPT_PER_SOURCE))]:
            if not self._users[key]:
                self._open.pop(key).close()

    def _equivalent(self, recipe: Snapshot) -> tuple[int, int]:
        """The first and the last position at which the snapshot is the pinned one.

        Partitions published day by day each have their own pin. Commits that cannot reach a cutoff make no
        difference to it, so one pass over the history serves them all.
        """
        self._store.check_pin(recipe.asset, recipe.position, recipe.checksum)
        commits = self._store.log(recipe.asset).entries
        if recipe.final or recipe.position > len(commits):
            return recipe.position, recipe.position
        reach = self._reach.get(recipe.asset)
        if reach is None or len(reach) < recipe.position:
            times = [each.earliest if isinstance(each, Change) else None for each in commits]
            reach = np.array([microseconds(time) if time else FOREVER for time in times], dtype=np.int64)
            self._reach[recipe.asset] = reach
        reaching = np.flatnonzero(reach <= microseconds(recipe.cutoff))
        end = reaching[reaching >= recipe.position].min(initial=len(reach))
        first = reaching[reaching < recipe.position].max(initial=-1) + 1
        return int(first), int(np.flatnonzero(reach[:end] != FOREVER).max(initial=-1)) + 1
