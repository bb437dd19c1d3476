"""Compare the rows in change files with their versions' digests. A digest is a sum, so each row is hashed once."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate

from replay_pipeline import duck
from replay_pipeline.digest import Digester
from replay_pipeline.sql.passes.query import Columns
from replay_pipeline.store import StoreView
from replay_pipeline.store.change_files import ParentOf, ranges_query
from replay_pipeline.store.ledger import AssetVersion, ModelVersion
from replay_pipeline.store.storage import ChangeRef
from replay_pipeline.timeline.versions import empty

_Sums = tuple[int, int]  # of the rows, and of their hashes


def misstored(
    store: StoreView,
    db: duck.Connection,
    asset: str,
    versions: Sequence[AssetVersion],
    parent: ModelVersion | None = None,
) -> Iterator[int]:
    """The places of the versions whose changes do not give their digest.

    For those that continue `parent`, its recorded sum is trusted, and only the rows that differ from it are hashed.
    """
    groups: dict[tuple[bool, bool, Columns], dict[str, ChangeRef]] = {}
    for place, version in enumerate(versions):
        ref = version.storage
        assert isinstance(ref, ChangeRef)
        shape = _continues(store, asset, ref, parent), ref.removes, (*version.columns.items(),)
        groups.setdefault(shape, {})[str(place)] = ref
    for (continues, _, columns), refs in groups.items():
        reader = _Reader(store, db, asset, dict(columns))
        sums = reader.after(parent, refs) if parent and continues else reader.whole(refs)
        for label, (rows, total) in sums.items():
            if reader.digester.finish(rows, total).value != versions[int(label)].digest:
                yield int(label)


def _continues(store: StoreView, asset: str, ref: ChangeRef, parent: ModelVersion | None) -> bool:
    if not (parent and parent.hash_sum and isinstance(start := parent.storage, ChangeRef)):
        return False
    return ref == start or (
        ref.step > start.step and ref.removes >= start.removes and store.parent_of(asset, ref) == start
    )


class _Reader:
    def __init__(self, store: StoreView, db: duck.Connection, asset: str, columns: dict[str, str]) -> None:
        self._store, self._db, self._columns = store, db, columns
        self._parent_of = partial(store.parent_of, asset)
        self.digester = Digester(db, empty(columns))

    def whole(self, refs: Mapping[str, ChangeRef]) -> dict[str, _Sums]:
        return self._sums(refs, self._parent_of)

    def after(self, parent: ModelVersion, refs: Mapping[str, ChangeRef]) -> dict[str, _Sums]:
        """Only a removal needs the parent's chain, for the number of copies that it takes."""
        assert isinstance(parent.storage, ChangeRef)
        assert parent.hash_sum
        new = {label: ref for label, ref in refs.items() if ref != parent.storage}
        if not new:
            gained = {}
        elif self._has_removals(new):
            found = self._sums({"": parent.storage, **new}, self._parent_of, f"_last - _first < {len(new)}")
            gained = {label: (found[label][0] - found[""][0], found[label][1] - found[""][1]) for label in new}
        else:
            alone = {"parent": None, "start": parent.storage.step + 1, "removes": False}
            gained = self.whole({label: ref.model_copy(update=alone) for label, ref in new.items()})
        gained = dict.fromkeys(refs, (0, 0)) | gained
        return {
            label: (parent.rows + rows, int(parent.hash_sum, 16) + total) for label, (rows, total) in gained.items()
        }

    def _has_removals(self, refs: Mapping[str, ChangeRef]) -> bool:
        files = duck.parquet(self._store.blobs.paths(list({ref.file for ref in refs.values()})))
        return bool(duck.rows(self._db, f"SELECT 1 FROM {files} WHERE _removed LIMIT 1"))

    def _sums(self, refs: Mapping[str, ChangeRef], parent_of: ParentOf, wanted: str | None = None) -> dict[str, _Sums]:
        labels, rows = ranges_query(self._columns, refs, parent_of, self._store.blobs.paths, wanted)
        hashed = f"SELECT _first, _last, _copies, {self.digester.row_hash} AS _hash FROM ({rows})"
        query = f"""
            SELECT _first, _last, sum(_copies), sum(_low::HUGEINT * _copies), sum(_high::HUGEINT * _copies)
            FROM (SELECT _first, _last, _copies, {Digester.halves("_hash")} FROM ({hashed})) GROUP BY ALL
        """
        counts, totals = [0] * (len(labels) + 1), [0] * (len(labels) + 1)
        for first, last, count, low, high in duck.rows(self._db, query):
            for place, sign in (first, 1), (last + 1, -1):
                counts[place] += sign * count
                totals[place] += sign * (low + (high << 64))
        return dict(zip(labels, zip(accumulate(counts), accumulate(totals), strict=True), strict=False))
