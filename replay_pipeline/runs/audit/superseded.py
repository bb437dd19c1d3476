"""Find the versions that read another partition, of their own calendar or another, which was restated since."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from replay_pipeline.errors import DamageError
from replay_pipeline.project.keys import calendar_of, in_time_order
from replay_pipeline.sql.inputs import PREVIOUS, InputRef
from replay_pipeline.store import StoreView
from replay_pipeline.store.ledger import AssetVersion, EarlierInput, ModelVersion, restatements


class SupersededRead(NamedTuple):
    """`reader`, in the partition `key`, read older versions of the partitions `restated` than their newest.

    `restatements` counts those of all the partitions that the read covers.
    """

    key: str
    reader: str
    read: InputRef
    restated: tuple[str, ...]
    restatements: int


class Superseded:
    """By the ledgers as they are when they are first needed. Damaged ones are passed over."""

    def __init__(self, store: StoreView) -> None:
        self._store = store

    def reads(self, key: str) -> Iterator[SupersededRead]:
        """Those of a partition's newest versions, unless a rerun has shown that the restatements change nothing."""
        for reader, version in self._latest(key).items():
            for name, record in version.earlier.items() if isinstance(version, ModelVersion) else ():
                newest = self._newest(read := InputRef.parse(name), record, key)
                if newest and restatements(newest) > self._store.ledger(key).restatements_seen(reader, name):
                    restated = (each for each, number in newest.items() if number > record.versions.get(each, 1))
                    yield SupersededRead(key, reader, read, tuple(restated), restatements(newest))

    def _newest(self, read: InputRef, record: EarlierInput, reader: str) -> dict[str, int]:
        """The newest version of each restated partition that a read covers."""
        if not (first := record.first):
            return {}
        if read.lookback == PREVIOUS:
            version = self._latest(first).get(read.asset)
            return {first: version.version} if version and version.version > 1 else {}
        restated = self._restated.get((calendar_of(first), read.asset), {})
        begin, end = map(in_time_order, (first, record.last or reader))
        return {key: each for key, each in restated.items() if key != reader and begin <= in_time_order(key) <= end}

    @cached_property
    def _restated(self) -> dict[tuple[str, str], dict[str, int]]:
        """By calendar and asset."""
        found: dict[tuple[str, str], dict[str, int]] = {}
        self._store.read_ahead(keys := self._store.partitions())
        for key in keys:
            for asset, version in self._latest(key).items():
                if version.version > 1:
                    found.setdefault((calendar_of(key), asset), {})[key] = version.version
        return found

    def _latest(self, key: str) -> dict[str, AssetVersion]:
        with suppress(DamageError):  # it is raised again for whatever needs this ledger
            return self._store.ledger(key).latest()
        return {}
