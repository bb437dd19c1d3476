"""For each decision, the fact and the window aggregates that were known at its own time."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.errors import BuildError
from replay_pipeline.project.joins import Aggregate, entity_columns
from replay_pipeline.project.settings import Lookup, Roles
from replay_pipeline.project.times import MICROSECOND
from replay_pipeline.timeline.arrays import contiguous, to_arrow, to_numpy
from replay_pipeline.timeline.ranges import Array, Line, Ranges
from replay_pipeline.timeline.rule import FOREVER, Versions

_BATCH_ROWS = 1 << 16
STATUSES = ("ok", "stale", "retracted", "unknown")
_OK, _STALE, _RETRACTED, _UNKNOWN = range(4)


def instant(column: str, kind: str, zone: str, *, end_of_day: bool = False) -> str:
    """A date or timestamp column in microseconds. A date is the start of its day, or else its last microsecond."""
    if kind != "DATE":
        return f"epoch_us({duck.name(column)})"
    midnight = f"({duck.name(column)} + {int(end_of_day)})::TIMESTAMP"
    zoned = midnight if zone == "UTC" else f"timezone({duck.text(zone)}, {midnight})"
    return f"(epoch_us({zoned}) - {int(end_of_day)})"


def output_names(lookup: Lookup, roles: Roles, columns: Sequence[str]) -> dict[str, str]:
    """The source's columns that a join adds, each with its name in the output."""
    entity = entity_columns(lookup.on, roles.tenant)
    return {column: f"{lookup.source}_{column}" for column in columns if column not in entity}


@dataclass(frozen=True)
class _Seen:
    """The versions that some decision sees in one way, with the places of those decisions."""

    rows: pa.Table
    ranges: Ranges


class Join:
    """`decisions` is a table with `_row`, numbered from 0, `_at` in microseconds, and the entity columns."""

    def __init__(self, db: duck.Connection, decisions: str, versions: Versions, roles: Roles, lookup: Lookup) -> None:
        self._db = db
        self._versions = versions
        self._roles = roles
        self._lookup = lookup
        self._entity = entity_columns(lookup.on, roles.tenant)
        named = ", ".join(f"{duck.name(theirs)} AS {duck.name(column)}" for column, theirs in self._entity.items())
        asked, listed = f"(SELECT {named}, _at, _row FROM {decisions})", duck.names(self._entity)
        db.execute(f"""
            CREATE OR REPLACE TEMP TABLE _entities AS SELECT *, (row_number() OVER () - 1)::INT AS _entity
            FROM (SELECT DISTINCT {listed} FROM {asked} WHERE COLUMNS(*) IS NOT NULL)
        """)
        lined = db.sql(f"""
            SELECT _entity, _at, _row FROM {asked} JOIN _entities USING ({listed}) WHERE _at IS NOT NULL
            ORDER BY _entity, _at
        """).to_arrow_table()
        self._line = Line(to_numpy(lined["_entity"]), to_numpy(lined["_at"]))
        self._rows = to_numpy(lined["_row"])
        self._count = int(duck.row(db, f"SELECT count(*) FROM {decisions}")[0])

    def answers(self) -> pa.Table:
        """The columns that the join adds, with one row for each decision, in order."""
        source, names = self._lookup.source, output_names(self._lookup, self._roles, list(self._versions.columns))
        table = self.facts(list(names)).rename_columns([*names.values(), f"{source}__status"])
        for aggregate in self._lookup.aggregates:
            table = table.append_column(f"{source}_{aggregate.name}", self._aggregate(aggregate))
        return table

    def facts(self, columns: Sequence[str], *, hindsight: bool = False) -> pa.Table:
        """Each decision's fact, and then `_status`. With `hindsight`, as a join on today's data would choose it."""
        versions, size = self._versions, len(self._line.times)
        applies = f"coalesce({self._time(self._roles.valid_to)}, {FOREVER})" if self._roles.valid_to else FOREVER
        if hindsight:
            # Without an event time, today's data has a row from when it first arrived, and not from its last revision.
            arrived = f"min(_known_from) OVER (PARTITION BY {duck.names(versions.identity)})"
            begin = "_event" if self._roles.event_time else arrived
            spans = [(f"CASE WHEN _known_to = {FOREVER} THEN {begin} ELSE {FOREVER} END", str(applies))]
        else:
            spans = [("greatest(_known_from, _event)", f"least(_known_to, {applies})")]
            if versions.can_retract:
                spans.append(("greatest(_known_from, _known_to, _event)", f"least(_replaced_at, {applies})"))
        locator = list(dict.fromkeys([*versions.identity, "_delivery", "_record"]))
        parts = self._seen(spans, ["_event", "_known_from", *locator])
        rows = pa.concat_tables(part.rows for part in parts)
        first, last = (
            np.concatenate([part.ranges.first for part in parts]),
            np.concatenate([part.ranges.last for part in parts]),
        )
        ranges = Ranges(first, last, size)
        live = len(parts[0].rows)
        del parts
        order = self._order(rows, ["_event", "_known_from", *versions.identity])
        if self._lookup.on_retraction == "fallback":
            order = np.concatenate([order[order >= live], order[order < live]])
        winners = np.append(order, -1)[ranges.take(order).highest()]
        status = np.where(winners < 0, _UNKNOWN, np.where(winners < live, _OK, _RETRACTED)).astype(np.int8)
        if self._lookup.max_age is not None and len(rows):
            age = self._line.times - to_numpy(rows["_event"])[winners]
            status[(status == _OK) & (age > self._lookup.max_age // MICROSECOND)] = _STALE
        table = self._values(rows.select(locator), self._in_order(np.where(status == _OK, winners, -1), -1), columns)
        labels = self._db.sql(f"SELECT unnest({list(STATUSES)})").to_arrow_table()[0]
        return pa.Table.from_arrays(
            [*table, labels.take(to_arrow(self._in_order(status, _UNKNOWN)))], names=[*columns, "_status"]
        )

    def _time(self, column: str) -> str:
        return instant(column, self._versions.columns.get(column, ""), self._roles.timezone)

    def _seen(self, spans: list[tuple[str, str]], columns: list[str], where: str = "true") -> list[_Seen]:
        """For each span of time, given as two expressions, the versions whose span holds a decision of their entity."""
        ends = ", ".join(f"{begin} AS _begin{n}, {end} AS _end{n}" for n, (begin, end) in enumerate(spans))
        event = self._time(self._roles.event_time or "_available_at")
        reader = self._db.sql(f"""
            SELECT {duck.names(columns)}, _entity, {ends}
            FROM (SELECT *, {event} AS _event FROM ({self._versions.lifetimes()}))
            JOIN _entities USING ({duck.names(self._entity)}) WHERE _event IS NOT NULL AND {where}
        """).to_arrow_reader(_BATCH_ROWS)
        nothing = np.empty(0, dtype=np.int32)
        found: list[tuple[list[pa.RecordBatch], list[Array], list[Array]]] = [([], [nothing], [nothing]) for _ in spans]
        for batch in reader:
            entities = to_numpy(batch["_entity"])
            for n, (batches, firsts, lasts) in enumerate(found):
                seen, first, last = self._line.within(
                    entities, *(to_numpy(batch[f"_{end}{n}"]) for end in ("begin", "end"))
                )
                batches.append(batch.select(columns).take(to_arrow(seen)))
                firsts.append(first)
                lasts.append(last)
        schema, size = pa.schema(map(reader.schema.field, columns)), len(self._line.times)
        return [
            _Seen(pa.Table.from_batches(batches, schema), Ranges(np.concatenate(firsts), np.concatenate(lasts), size))
            for batches, firsts, lasts in found
        ]

    def _order(self, rows: pa.Table, columns: list[str], direction: str = "ASC") -> Array:
        numbered = rows.select(columns).append_column("_index", to_arrow(np.arange(len(rows), dtype=np.int32)))
        with duck.registered(self._db, {"_seen": numbered}):
            order = ", ".join(f"{duck.name(column)} {direction}" for column in columns)
            return to_numpy(self._db.sql(f"SELECT _index FROM _seen ORDER BY {order}").to_arrow_table()[0])

    def _in_order(self, by_place: Array, missing: int) -> Array:
        """From places on the line to the decisions' own order. One with an empty entity or time has no place."""
        by_row = np.full(self._count, missing, dtype=by_place.dtype)
        by_row[self._rows] = by_place
        return by_row

    def _values(self, locators: pa.Table, winners: Array, columns: Sequence[str]) -> list[pa.ChunkedArray]:
        """Only the winners' columns are read in full, so the ranking above carries none of them."""
        won = np.flatnonzero(np.bincount(winners[winners >= 0]))
        wanted = locators.take(to_arrow(won)).append_column("_winner", to_arrow(won))
        with duck.registered(self._db, {"_wanted": wanted}):
            self._db.execute("CREATE OR REPLACE TEMP TABLE _winners AS FROM _wanted")
        values = self._db.sql(f"""
            SELECT {duck.names([*columns, "_winner"])}
            FROM ({self._versions.query}) JOIN _winners USING ({duck.names(locators.column_names)})
        """).to_arrow_table()
        places = np.zeros(len(locators) + 1, dtype=np.int64)
        places[to_numpy(values["_winner"])] = np.arange(len(values))
        indices = to_arrow(places[winners], winners >= 0)
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda column: column.take(indices), values.columns[:-1]))

    def _aggregate(self, aggregate: Aggregate) -> pa.Array | pa.ChunkedArray:
        column = aggregate.column or "_record"
        span = ("greatest(_known_from, _event)", f"least(_known_to, _event + {aggregate.window // MICROSECOND})")
        (seen,) = self._seen([span], [column], f"{duck.name(column)} IS NOT NULL")
        counts = self._in_order(seen.ranges.total(), 0)
        if aggregate.function == "count":
            return to_arrow(counts)
        if aggregate.function in ("min", "max"):
            order = self._order(seen.rows, [column], "ASC" if aggregate.function == "max" else "DESC")
            chosen = self._in_order(np.append(order, 0)[seen.ranges.take(order).highest()], 0)
            return seen.rows[0].take(to_arrow(chosen, counts > 0))
        kind = self._versions.columns[column]
        places = to_arrow(self._in_order(np.arange(len(self._rows)), 0), counts > 0)
        try:
            sums = pa.Table.from_arrays([_sums(seen).take(places), to_arrow(counts)], names=["total", "count"])
            with duck.registered(self._db, {"_sums": sums}):
                total = "total::BIGINT" if kind == "BIGINT" else "total"
                value = total if aggregate.function == "sum" else "total::DOUBLE / count"
                return self._db.sql(f"SELECT {value} FROM _sums").to_arrow_table()[0]
        except (OverflowError, duck.ConversionException):
            raise BuildError(f"a sum of {column} is too large for its type.", "Use a shorter window.") from None


def _sums(seen: _Seen) -> pa.Array:
    values = seen.rows[0]
    if pa.types.is_floating(values.type):
        return to_arrow(seen.ranges.float_total(to_numpy(values)))
    wide = contiguous(values.cast(pa.decimal128(38, getattr(values.type, "scale", 0))))
    limbs = np.frombuffer(wide.buffers()[1] or b"", np.uint32, count=4 * len(wide), offset=16 * wide.offset)
    totals = seen.ranges.wide_total(limbs.reshape(-1, 4))
    return pa.Array.from_buffers(wide.type, len(totals), [None, pa.py_buffer(totals.reshape(-1))])
