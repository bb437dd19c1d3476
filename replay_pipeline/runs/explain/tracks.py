"""One source's snapshot at many points of a route, without working each out in full.

A commit touches few identities. Those get their row after each step, and all others keep the one that they had.
"""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import Any

from replay_pipeline import duck
from replay_pipeline.compute.recipes import Snapshot
from replay_pipeline.compute.snapshots import Snapshots
from replay_pipeline.json_values import for_json
from replay_pipeline.project.columns import is_reserved
from replay_pipeline.store import StoreView
from replay_pipeline.store.history import Delivery, Reread, Revocation
from replay_pipeline.timeline.as_of import RowVersions
from replay_pipeline.timeline.series import Series

Row = dict[str, Any]


class Track:
    """`states` has the snapshot before the first step, and after each. `held` drops its tables.

    In those, `_step` is the number of a step, and `_hash` stands for an identity. Where there is no key it stands for a
    row's values, since one new line in a file moves all the records after it.
    """

    def __init__(
        self, store: StoreView, snapshots: Snapshots, db: duck.Connection, states: Sequence[Snapshot], held: ExitStack
    ) -> None:
        self._store, self._snapshots, self.db, self._held = store, snapshots, db, held
        self.states = states
        self.steps = [step for step in range(1, len(states)) if states[step].position != states[step - 1].position]
        self._last = snapshots.versions(states[-1], states[-1].position)
        self.columns, self.identity = dict(self._last.columns), self._last.identity
        self.tenant = self._last.meaning.tenant if self._last.meaning else None
        self._names = list(dict.fromkeys([*self.columns, *self.identity]))
        self._shown = [name for name in self.columns if not is_reserved(name)]
        self._is_keyed = bool(self._last.meaning and self._last.meaning.key)
        hashed = self.identity if self._is_keyed else self._shown
        self._hash = f"hash({', '.join(f'{duck.name(name)}::VARCHAR' for name in hashed)})"
        self._cutoff = states[0].cutoff

    def candidates(self, *, is_joined: bool) -> str:
        """A query for each step's identities whose row it changed. A join also sees the versions before that row."""
        changed = f"SELECT * REPLACE (unnest([_step, _until]) AS _step) FROM {self._lives} WHERE NOT _gone"
        return f"FROM {self._versions_moved}" if is_joined else changed

    def spans(self, plan: str, whole: Sequence[int], end: int) -> str:
        """A query for the rows with their spans. `plan` has the `_number` of the point at which a step reaches some
        identities, and `whole` that at which it has reached all."""

        def point(step: str, planned: str) -> str:
            return f"coalesce({planned}._number, {list(whole)}[own.{step} + 1], {end})::INTEGER"

        moved = self.table(f"""
            SELECT {duck.names(self._names, "own")}, {point("_step", "_new")} AS _known_from,
                {point("_until", "_old")} AS _known_to
            FROM {self._lives} AS own
            LEFT JOIN {plan} AS _new ON _new._step = own._step AND _new._hash = own._hash
            LEFT JOIN {plan} AS _old ON _old._step = own._until AND _old._hash = own._hash
            WHERE NOT _gone AND _known_from < _known_to
        """)
        return f"SELECT *, 0 AS _known_from, {end} AS _known_to FROM {self._untouched} UNION ALL FROM {moved}"

    def versions(self, step: int, reached: str | None = None) -> RowVersions:
        """After a step, or with only the identities whose `_hash` a query has `reached`."""
        after = self._snapshots.versions(self.states[step], self.states[step].position)
        if not after.meaning:  # nothing was delivered yet
            return replace(self._last, query=f"FROM ({self._last.query}) WHERE false")
        if reached is None:
            return after
        before, after = _alike(self.versions(step - 1), after)
        query = f"""
            FROM ({after.query}) WHERE {self._hash} IN ({reached})
            UNION ALL BY NAME FROM ({before.query}) WHERE {self._hash} NOT IN ({reached})
        """
        return replace(after, query=query, may_overlap=before.may_overlap or after.may_overlap)

    def rows(self, step: int, hashes: Sequence[int]) -> dict[int, tuple[Row | None, Row | None]]:
        """Some identities' rows before and after a step. If those are the same, the first version that went or came."""
        own, live, names = f"_step = {step} AND _copies", "AND NOT _gone", [*self._shown, "_retracted", "_available_at"]
        versions = self._sides(self._versions_moved, names, hashes, f"{own} < 0", f"{own} > 0")
        rows = self._sides(self._lives, self._shown, hashes, f"_until = {step} {live}", f"_step = {step} {live}")
        return versions | rows

    def _sides(
        self, table: str, names: list[str], hashes: Sequence[int], went: str, came: str
    ) -> dict[int, tuple[Row | None, Row | None]]:
        kinds = self.db.sql(f"SELECT {duck.names(names)} FROM {table}").types
        fields = (f"{duck.text(n)}, {for_json(duck.name(n), kind)}" for n, kind in zip(names, kinds, strict=True))
        row = f"first(json_object({', '.join(fields)})::VARCHAR ORDER BY {duck.name(names[-1])})"
        query = f"""
            SELECT _hash, {row} FILTER ({went}), {row} FILTER ({came}), count(*) FILTER ({came}) > count(*) / 2
            FROM {table} WHERE _hash IN (SELECT unnest({list(hashes)}::UBIGINT[])) AND (({went}) OR ({came}))
            GROUP BY _hash
        """
        found = {}
        for own, before, after, has_grown in duck.rows(self.db, query):
            sides = (before, after) if self._is_keyed else (None, after) if has_grown else (before, None)
            found[own] = json.loads(sides[0] or "null"), json.loads(sides[1] or "null")
        return found

    def table(self, query: str) -> str:
        self.db.execute(f"CREATE TABLE {(name := f'track_{uuid.uuid4().hex}')} AS {query}")
        self._held.callback(self.db.execute, f"DROP TABLE {name}")
        return name

    @cached_property
    def _stretches(self) -> list[list[int]]:
        """Deliveries that only add to a log can be told apart afterwards, so a run of them is read once."""
        runs: list[list[int]] = []
        for _, steps in groupby(self.steps, self._last_rewrite):
            first, *others = steps
            runs += [[first, *others]] if self._only_adds(first) else [[first], others]
        return [each for each in runs if each]

    def _only_adds(self, step: int) -> bool:
        return self._last_rewrite(step) <= self.states[step - 1].position

    def _last_rewrite(self, step: int) -> int:
        return max((each for each in self._rewrites if each <= self.states[step].position), default=0)

    @cached_property
    def _rewrites(self) -> list[int]:
        """The positions of the commits that may do more than add versions."""
        found, is_revoked = [], False
        for commit in self._store.log(self.states[0].asset).entries[: self.states[-1].position]:
            is_revoked |= isinstance(commit, Revocation)
            if isinstance(commit, Delivery):
                # Where the original was revoked, a repeat may take the place of another.
                rewrites = bool(commit.meaning.kind == "dump" or commit.absences or (is_revoked and commit.repeats))
            else:
                rewrites = isinstance(commit, Revocation | Reread)
            if rewrites:
                found.append(commit.position)
        return found

    @cached_property
    def _versions_moved(self) -> str:
        """The versions that each step added or took away, by the sign of `_copies`."""
        nothing = f"SELECT *, 0 AS _step, 0 AS _copies FROM ({self._last.query}) WHERE false"
        moved = (f"({self._moved_in(steps)})" for steps in self._stretches)
        kept = "_step, _copies, _retracted, _available_at"
        every = " UNION ALL BY NAME ".join([f"({nothing})", *moved])
        return self.table(f"SELECT {duck.names(self._names)}, {kept}, {self._hash} AS _hash FROM ({every})")

    def _moved_in(self, steps: list[int]) -> str:
        after, known = self.versions(steps[-1]), f"_available_at <= {duck.instant(self._cutoff)}"
        if self._only_adds(steps[0]):
            added = f"FROM ({after.query}) WHERE {known} AND _delivery > {self.states[steps[0] - 1].position}"
            return f"SELECT *, 1 AS _copies FROM ({added}) ASOF JOIN ({self._places(steps)}) ON _delivery <= _place"
        before, after = _alike(self.versions(steps[0] - 1), after)
        signed = f"""
            SELECT *, -1 AS _nth FROM ({before.query}) WHERE {known}
            UNION ALL BY NAME SELECT *, 1 AS _nth FROM ({after.query}) WHERE {known}
        """
        netted = f"SELECT * EXCLUDE (_nth), sum(_nth)::INTEGER AS _copies FROM ({signed}) GROUP BY ALL"
        return self._table_of(f"SELECT *, {steps[0]} AS _step FROM ({netted}) WHERE _copies <> 0")

    def _table_of(self, query: str) -> str:
        """One at a time: as branches of one query, each would hold a whole history in memory."""
        return f"FROM {self.table(query)}"

    def _places(self, steps: Sequence[int]) -> str:
        records = ({"_step": step, "_place": self.states[step].position} for step in steps)
        return duck.values(records, {"_step": "INTEGER", "_place": "BIGINT"})

    @cached_property
    def _lives(self) -> str:
        """Each touched identity's row from a `_step` `_until` another, or else that it is `_gone`."""
        identity = duck.names(self.identity)
        touched = self.table(f"""
            SELECT DISTINCT {identity}, unnest([0, _step]) AS _step FROM {self._versions_moved}
        """)
        rows = " UNION ALL ".join(map(self._table_of, self._rows_after(touched)))
        values = [name for name in self._names if name not in self.identity]
        states = f"""
            SELECT own.*, {"".join(f"_new.{duck.name(name)}, " for name in values)} _new._step IS NULL AS _gone
            FROM {touched} AS own LEFT JOIN ({rows}) AS _new ON {self._same("_new")} AND _new._step = own._step
        """
        over, row = f"OVER (PARTITION BY {identity} ORDER BY _step)", f"row({duck.names(['_gone', *values])})"
        changed = f"FROM ({states}) QUALIFY {row} IS DISTINCT FROM lag({row}) {over}"
        return self.table(f"SELECT *, {self._hash} AS _hash, lead(_step) {over} AS _until FROM ({changed})")

    def _rows_after(self, touched: str) -> Iterator[str]:
        for steps in [[0], *self._stretches]:
            versions = self.versions(steps[-1])
            query = f"""
                SELECT own.*, _new._step FROM ({versions.query}) AS own
                JOIN (FROM {touched} JOIN ({self._places(steps)}) USING (_step)) AS _new
                    ON {self._same("_new")} AND own._delivery <= _new._place
            """
            yield self._snapshot(replace(versions, query=query, apart=("_step",)))

    @cached_property
    def _untouched(self) -> str:
        rows = self._snapshot(self.versions(0))
        return self.table(f"FROM ({rows}) AS own ANTI JOIN {self._lives} AS _new ON {self._same('_new')}")

    def _snapshot(self, versions: RowVersions) -> str:
        """With the identity, which a keyless source's columns lack."""
        columns = {name: self.columns.get(name, "") for name in (*self._names, *versions.apart)}
        return replace(versions, columns=columns).plain_snapshot(self._cutoff)

    def _same(self, other: str) -> str:
        return " AND ".join(f"own.{name} IS NOT DISTINCT FROM {other}.{name}" for name in map(duck.name, self.identity))


class TrackSeries(Series):
    """A track's rows at the points of one trial, in order of identity."""

    def __init__(self, track: Track, spans: str, labels: Sequence[datetime]) -> None:
        super().__init__(lambda: track.db, track.columns, labels)
        self._identity = track.identity
        self.db.execute(f"CREATE VIEW {self.relation} AS {spans}")
        self._made.append(f"VIEW {self.relation}")

    def _sortable(self) -> tuple[str, list[str]]:
        return self.numbered("_fixed_order"), ["_fixed_order"]

    def _ordered(self) -> str:
        return self.once("ordered", lambda: self.table(f"FROM {self.relation} ORDER BY {duck.names(self._identity)}"))


def _alike(*sides: RowVersions) -> list[RowVersions]:
    """If one has epochs, all do."""
    if not any(each.epochs for each in sides):
        return list(sides)
    return [
        each if each.epochs else replace(each, query=f"SELECT *, 0 AS _epoch FROM ({each.query})", epochs=True)
        for each in sides
    ]
