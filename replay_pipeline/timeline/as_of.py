"""The as-of rule: which version of an identity is the known one, from when and until when.

The intervals come from a sort and a running minimum, since DuckDB's window functions take twice as long.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np
import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.project.times import microseconds
from replay_pipeline.store.blobs import Blobs
from replay_pipeline.store.history import History, SourceSemantics
from replay_pipeline.timeline.arrays import Array, at_least_one, to_arrow, to_numpy
from replay_pipeline.timeline.groups import Groups, RunningMinimum
from replay_pipeline.timeline.versions import absences, may_overlap, versions, with_absences

FOREVER = 2**63 - 1
BATCH_ROWS = 1 << 16


@dataclass(frozen=True)
class RowVersions:
    """Stored versions, as a query, with what it takes to rank them. Without a `meaning` there are none.

    `sealed` has the cutoff with which each partition of the source was sealed. With `epochs`, the query has `_epoch`.
    Where it holds several histories, the columns `apart` tell which one a version is of.
    """

    query: str
    meaning: SourceSemantics | None
    columns: Mapping[str, str]
    may_overlap: bool = True
    sealed: Mapping[str, datetime] = field(default_factory=dict)
    epochs: bool = False
    apart: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, blobs: Blobs, history: History, columns: Mapping[str, str], tenants: Sequence[str] | None
    ) -> "RowVersions":
        stored = cls(versions(blobs, history, columns), history.meaning, columns, may_overlap(history), history.cutoffs)
        return stored.with_absences(absences(blobs, history, columns)).within(tenants)

    def with_absences(self, events: str | None) -> "RowVersions":
        if not (events and self.meaning):
            return self
        return replace(self, query=with_absences(self.query, events, self.meaning), epochs=True)

    def within(self, tenants: Sequence[str] | None) -> "RowVersions":
        if tenants is None or not (self.meaning and self.meaning.tenant):
            return self
        query = f"SELECT * FROM ({self.query}) WHERE {in_scope(self.meaning.tenant, tenants)}"
        return replace(self, query=query)

    def final_from(self, moment: str) -> "RowVersions":
        """Each row's final version alone, available from a time in microseconds that its values give."""
        ranked = f"row_number() OVER (PARTITION BY {duck.names(self.identity)} ORDER BY {self.ranking('DESC')})"
        query = f"""
            SELECT * REPLACE (make_timestamptz({moment}) AS _available_at)
            FROM (FROM ({self._settled()}) QUALIFY {ranked} = 1) WHERE NOT _retracted AND {moment} IS NOT NULL
        """
        return replace(self, query=query, may_overlap=False)

    @property
    def identity(self) -> list[str]:
        return [*(self.meaning.identity if self.meaning else ["_record"]), *self.apart]

    @property
    def locator(self) -> dict[str, str]:
        """Named expressions that tell a version from all others, in few bytes.

        A log's own key and revision are the cheapest where they are small, since the sort of `lives` has them anyway.
        """
        meaning, place = self.meaning, {"_place": "_delivery * 10_000_000_000 + coalesce(_record, 0)"}
        if self.epochs:
            return place | {"_epoch": "_epoch"}
        if meaning and meaning.kind == "dump":  # rows that a late dump restores keep their records
            return place | {column: duck.name(column) for column in self.identity}
        own = meaning.version if meaning and len(self.identity) == 1 and not self._overlapping else []
        if not own or "VARCHAR" in map(self.columns.get, own):
            return place
        return {column: duck.name(column) for column in own}

    def lives(
        self,
        db: duck.Connection,
        selected: Mapping[str, str],
        until: datetime | None = None,
        joined: str = "",
        *,
        narrow: bool = False,
    ) -> Iterator["ValidityIntervals"]:
        """Every version with its interval, batch by batch in order of identity. The first batch may be empty.

        A version is known from its availability until the first availability of any version that outranks it. So
        with an identity's versions in order of rank, each one's end is the lowest availability before it.

        `selected` names expressions over the versions and what is `joined` to them, which must keep each once.
        With `until`, what becomes available later is left out. `narrow` rows come in longer batches.
        """
        own = {column: duck.name(column) for column in self.identity} | {"_known_from": "epoch_us(_available_at)"}
        own |= {"_retracted": "_retracted"} if self.can_retract else {}
        shown = ", ".join(f"{value} AS {duck.name(name)}" for name, value in (own | dict(selected)).items())
        reader = db.sql(f"""
            SELECT {shown} FROM ({self._settled()}) {joined}
            WHERE {f"_available_at <= {duck.instant(until)}" if until else "true"}
            ORDER BY {duck.names(self.identity)}, {self.ranking("DESC")}
        """).to_arrow_reader(BATCH_ROWS * (4 if narrow else 1))
        groups, outranked, replaced = Groups(self.identity), RunningMinimum(FOREVER), RunningMinimum(FOREVER)
        for rows in at_least_one(reader):
            following, known_from = groups.following(rows), to_numpy(rows["_known_from"])
            known_to = outranked.before(known_from, following)
            if self.can_retract:
                retracted = to_numpy(rows["_retracted"].cast(pa.int8())).view(bool)
                replaced_at = replaced.before(np.where(retracted, FOREVER, known_from), following)
                yield ValidityIntervals(rows, known_from, known_to, replaced_at, retracted)
            else:
                yield ValidityIntervals(rows, known_from, known_to, known_to, np.zeros(len(rows), dtype=bool))

    def write_intervals(
        self,
        db: duck.Connection,
        table: str,
        columns: Iterable[str],
        cutoffs: Collection[datetime] = (),
        *,
        retractions: bool = False,
        numbered: bool = False,
    ) -> None:
        """Make a table of the versions that are ever the known one, in order of identity, each with `_known_from`
        and `_known_to`. With `cutoffs`, it is true only from the first of them to the last.

        Where `numbered`, the two count cutoffs instead: they are the first that sees it, and the first that does not.
        """
        times = np.array(sorted(map(microseconds, cutoffs)), dtype=np.int64)
        names, statement = list(dict.fromkeys(columns)), f"CREATE OR REPLACE TABLE {table} AS"
        with db.cursor() as writer:
            for lives in self.lives(db, {name: duck.name(name) for name in names}, max(cutoffs, default=None)):
                own, since = (lives.numbered(times), None) if numbered else (lives, min(cutoffs, default=None))
                rows = own.known(names, since, retractions=retractions)
                with duck.registered(writer, {"_lives": rows}):
                    writer.execute(f"{statement} FROM _lives")
                statement = f"INSERT INTO {table}"

    def plain_snapshot(self, cutoff: datetime, *, in_order: bool = False) -> str:
        """The query for each identity's highest version that is available. It shares no code with the intervals.

        Only the identities that have several are ranked.
        """
        identity, rows = (
            duck.names(self.identity),
            f"FROM ({self._settled()}) WHERE _available_at <= {duck.instant(cutoff)}",
        )
        same = " AND ".join(
            f"own.{name} IS NOT DISTINCT FROM _revised.{name}" for name in map(duck.name, self.identity)
        )
        highest = f"""
            WITH _revised AS MATERIALIZED (SELECT {identity} FROM ({rows}) GROUP BY ALL HAVING count(*) > 1)
            FROM ({rows}) AS own ANTI JOIN _revised ON {same}
            UNION ALL FROM ({rows}) AS own SEMI JOIN _revised ON {same}
            QUALIFY row_number() OVER (PARTITION BY {identity} ORDER BY {self.ranking("DESC")}) = 1
        """
        kept = f"WHERE NOT ({self.can_retract} AND _retracted){f' ORDER BY {identity}' if in_order else ''}"
        return f"SELECT {duck.names(self.columns)} FROM ({highest}) {kept}"

    def snapshot(self, db: duck.Connection, cutoff: datetime) -> pa.Table:
        names = list(self.columns)
        batches = self.lives(db, {name: duck.name(name) for name in names}, cutoff)
        return pa.concat_tables(lives.known(names, cutoff) for lives in batches).select(names)

    @property
    def can_retract(self) -> bool:
        meaning = self.meaning
        return self.epochs or (meaning is not None and (meaning.kind == "dump" or meaning.retracted is not None))

    def distinct(self) -> str:
        """Every version once, those that never won included."""
        query = (
            self._first_of_equals(self.query, "_available_at, _delivery, _record") if self._overlapping else self.query
        )
        if not self.epochs:
            return query
        # A return is shown as the one version that it brings back.
        returned = f"PARTITION BY {duck.names(self.identity)}, _epoch, _available_at ORDER BY {self.ranking('DESC')}"
        once = "PARTITION BY _delivery, _record, _retracted, _available_at ORDER BY _epoch"
        return (
            f"FROM ({query}) QUALIFY _epoch = 0 OR (row_number() OVER ({returned}) = 1 AND row_number() OVER "
            f"({once}) = 1)"
        )

    def ranking(self, direction: str) -> str:
        """An ORDER BY list that ranks the versions of one identity. No two of them tie."""
        order = self.meaning.rank if self.meaning else ["_stated_at"]
        if self._overlapping:
            order += ["_delivery", "_record"]
        return ", ".join(
            f"{duck.name(column)} {direction}" for column in (["_epoch", *order] if self.epochs else order)
        )

    @property
    def _version(self) -> str:
        assert self.meaning is not None
        return duck.names([*self.meaning.version, *self.apart, *(["_epoch"] if self.epochs else [])])

    @property
    def _overlapping(self) -> bool:
        return self.may_overlap and self.meaning is not None and self.meaning.kind == "log"

    def _settled(self) -> str:
        """Of several deliveries of one version, the later wins from its own availability, and equal ones are one."""
        if not (self.meaning and self._overlapping):
            return self.query
        standing = f"""
            SELECT * FROM ({self.query})
            QUALIFY coalesce(_available_at < min(_available_at) OVER (
                PARTITION BY {self._version} ORDER BY _delivery DESC, _record DESC
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true)
        """
        return self._first_of_equals(standing, "_delivery, _record")

    def _first_of_equals(self, query: str, order: str) -> str:
        assert self.meaning is not None
        window = f"(PARTITION BY {self._version} ORDER BY {order})"
        values = map(duck.name, ["_retracted", *self.meaning.values(list(self.columns))])
        differs = " OR ".join(f"{value} IS DISTINCT FROM lag({value}) OVER earlier" for value in values)
        return f"SELECT * FROM ({query}) WINDOW earlier AS {window} QUALIFY {differs}"


@dataclass(frozen=True)
class ValidityIntervals:
    """Versions with their intervals, in microseconds. `known_to` is exclusive, and an interval may be empty.

    `replaced_at` is when a version other than a retraction outranks one. From `known_to` to then, it is retracted.
    """

    rows: pa.RecordBatch
    known_from: Array
    known_to: Array
    replaced_at: Array
    retracted: Array

    def numbered(self, times: Array) -> "ValidityIntervals":
        first, last = (np.searchsorted(times, each).astype(np.int32) for each in (self.known_from, self.known_to))
        return replace(self, known_from=first, known_to=last)

    def known(self, columns: list[str], since: datetime | None, *, retractions: bool = False) -> pa.Table:
        """The versions that are the known one at some time from `since` on."""
        begin = self.known_from if since is None else np.maximum(self.known_from, microseconds(since))
        chosen = np.flatnonzero((begin < self.known_to) & (retractions | ~self.retracted))
        rows = self.rows.select(columns)
        for name, ends in ("_known_from", self.known_from), ("_known_to", self.known_to):
            rows = rows.append_column(name, to_arrow(ends))
        return pa.Table.from_batches([rows.take(to_arrow(chosen))])


def known_at(moment: int | str) -> str:
    """Whether an interval holds at a time in microseconds, or a span at a cutoff's number. Cutoffs are inclusive."""
    return f"(_known_from <= {moment} AND {moment} < _known_to)"


def in_scope(tenant_column: str, tenants: Sequence[str]) -> str:
    return f"{duck.name(tenant_column)}::VARCHAR IN ({', '.join(map(duck.text, tenants))})"
