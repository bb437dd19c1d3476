"""How late a source's rows arrive, how much they change, and how long they take to settle."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise, takewhile
from typing import Any, NamedTuple

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.analysis.read_scope import ReadScope
from replay_pipeline.project.calendar import MAX_PARTITIONS, Calendar
from replay_pipeline.project.columns import is_number
from replay_pipeline.project.sources import RECEIVED_AT, Source
from replay_pipeline.project.times import MICROSECOND, format_duration, microseconds
from replay_pipeline.timeline.as_of import RowVersions
from replay_pipeline.timeline.joins import instant
from replay_pipeline.timeline.versions import stored_columns
from replay_pipeline.wording import count, roughly

COLUMNS = {**dict.fromkeys(("measure", "column", "statistic"), "VARCHAR"), "value": "DOUBLE", "text": "VARCHAR"}
STATISTICS = ("median", "p95", "p99", "max")
_SECOND, _MINUTE, _HOUR, _DAY = (10**6 * seconds for seconds in (1, 60, 3600, 86400))
# An export that prints a float with 15 digits one week and 17 the next has not revised it.
_FLOAT_NOISE = 1e-12
_LONG_PAUSE = 5


class Quantiles(NamedTuple):
    """Discrete quantiles: each is one of the values, not an interpolation."""

    size: int
    median: float
    p95: float
    p99: float
    max: float


@dataclass(frozen=True)
class ColumnChanges:
    """`size` is absolute, and `relative` a share of the old value. They cover changes from one number to another."""

    name: str
    revisions: int
    upward: int
    size: Quantiles | None
    relative: Quantiles | None


@dataclass(frozen=True)
class Offsets:
    """`caught` of `rows` first arrivals came by their cutoff. `p95` and `p99` are offsets that catch that share."""

    rows: int
    caught: int
    p95: timedelta
    p99: timedelta


@dataclass(frozen=True)
class Revisions:
    """`lag` and `settling` are in seconds. `notes` says what was left out, and what cannot be measured."""

    rows: int
    revised_rows: int
    revisions: int
    retractions: int
    columns: list[ColumnChanges]
    lag: Quantiles | None
    settling: Quantiles | None
    offsets: Offsets | None
    notes: list[str]

    def table(self) -> pa.Table:
        return duck.tabulate((dict(zip(COLUMNS, row, strict=True)) for row in self._figures()), COLUMNS)

    def _figures(self) -> Iterator[tuple[Any, ...]]:
        for measure in ("rows", "revised_rows", "revisions", "retractions"):
            yield measure, None, "count", getattr(self, measure), None
        for measure, quantiles in (("arrival_lag", self.lag), ("time_to_settle", self.settling)):
            for name, value in zip(("count", *STATISTICS), quantiles or (), strict=False):
                yield measure, None, name, value, None if name == "count" else roughly(value)
        if offsets := self.offsets:
            yield "cutoff_offset", None, "count", offsets.rows, None
            yield "cutoff_offset", None, "caught_now", offsets.caught, None
            for name, offset in (("p95", offsets.p95), ("p99", offsets.p99)):
                yield "cutoff_offset", None, name, offset.total_seconds(), format_duration(offset)
        for column in self.columns:
            yield "revisions", column.name, "count", column.revisions, None
            if column.size:
                yield "revisions", column.name, "upward", column.upward, None
            for measure, quantiles in (("size", column.size), ("relative_size", column.relative)):
                for name, value in zip(("count", *STATISTICS), quantiles or (), strict=False):
                    yield measure, column.name, name, value, None
        yield from (("note", None, None, None, note) for note in self.notes)


def revisions(scope: ReadScope, name: str) -> Revisions:
    with duck.connect() as db:
        return measure_revisions(db, scope, name)


def measure_revisions(db: duck.Connection, scope: ReadScope, name: str, *, pauses: bool = True) -> Revisions:
    """The figures. It leaves two tables in `db`, with times in microseconds:

    `_steps` has each version that was ever the known one, with `_revised` and, per column, `_change:COLUMN`.
    `_rows` has each identity, with its `_lag` and `_settling` where these count.

    `pauses` adds a note on the times of the source's dumps, which hold every tenant's rows.
    """
    source, (history, versions) = scope.config.source(name), scope.source(name)
    dated = source.event_time not in (None, RECEIVED_AT)
    event = "NULL::BIGINT"
    if dated and source.event_time:
        event = instant(source.event_time, versions.columns[source.event_time], scope.config.settings.roles(name))
    aside = {*source.identity, source.revision, source.available_column, source.retracted}
    values = {column: kind for column, kind in source.columns.items() if source.key and column not in aside}
    _make_steps(db, versions, values, event)
    _make_windows(db, scope.config.calendar)
    first_dump = microseconds(min(history.dumps) + source.delay) if source.kind == "dump" and history.dumps else None
    _make_rows(db, versions, first_dump)
    rows, revised_rows, revised, retractions, backlog, undated, outside = duck.row(
        db,
        """
        SELECT count(*), count(*) FILTER (_revisions > 0), coalesce(sum(_revisions), 0), coalesce(sum(_retractions), 0),
            count(*) FILTER (_backlog), count(*) FILTER (NOT _backlog AND _event IS NULL),
            count(*) FILTER (_lag IS NOT NULL AND _end IS NULL)
        FROM _rows
        """,
    )
    notes = [*_notes(source, dated, backlog, undated, outside), *_pause(sorted(history.dumps) if pauses else [])]
    if not rows:
        notes = [
            "No row has arrived in this scope, so there is nothing to measure. `replay ingest` takes in new files."
        ]
    return Revisions(
        rows,
        revised_rows,
        revised,
        retractions,
        [_column_changes(db, column, kind) for column, kind in values.items()] if rows else [],
        _quantiles(db, "_lag / 1e6", "_rows"),
        _quantiles(db, "_settling / 1e6", "_rows"),
        _offsets(db, scope.config.calendar),
        notes,
    )


def change_of(column: str) -> str:
    """The column of `_steps` with a number's change from the version before. It is NULL unless it is finite."""
    return duck.name(f"_change:{column}")


def _notes(source: Source, dated: bool, backlog: int, undated: int, outside: int) -> Iterator[str]:
    if not dated:
        yield "Arrival lag and a cutoff_offset cannot be measured: the source names no column as its event_time."
    if not source.key:
        yield "Revisions cannot be measured: without a key, every record is a row of its own."
    if backlog:
        yield (
            f"Left out of lag, offsets and time to settle: {count(backlog, 'row')} already there when the history "
            "begins. When they first became available is unknown. Their later revisions are counted."
        )
    if dated and undated:
        yield f"Left out of lag and offsets: {count(undated, 'row')} with an empty event time."
    if outside:
        yield f"Left out of the offsets: {count(outside, 'row')} with an event time outside the project's partitions."


def _pause(dumps: list[datetime]) -> Iterator[str]:
    """A note on a long pause between dumps. All its changes arrive at its end, and can dominate the high quantiles."""
    pauses = sorted((after - before, before) for before, after in pairwise(dumps))
    if pauses and pauses[-1][0] > _LONG_PAUSE * (usual := pauses[len(pauses) // 2][0]):
        longest, since = pauses[-1]
        yield (
            f"The figures include a pause: no dump came for {roughly(longest.total_seconds())} after "
            f"{since:%Y-%m-%d}, where {roughly(usual.total_seconds())} is usual."
        )


def _make_steps(db: duck.Connection, versions: RowVersions, values: dict[str, str], event: str) -> None:
    """A row that returns after a retraction is compared with what it was before."""
    identity, selected, flags = duck.names(versions.identity), [], ["false"]
    for column, kind in values.items():
        new = duck.name(column)
        old, flag = f"lag({new}) OVER alike", duck.name(f"_differs:{column}")
        differs = f"NOT _retracted AND lag(true, 1, false) OVER alike AND {new} IS DISTINCT FROM {old}"
        if kind == "float":
            noise = f"isfinite({old}) AND abs({new} - {old}) <= {_FLOAT_NOISE} * abs({old})"
            differs += f" AND ({noise}) IS NOT TRUE"
        selected.append(f"{differs} AS {flag}")
        flags.append(flag)
        if is_number(kind):
            selected += [new, f"{old} AS {duck.name(f'_old:{column}')}"]
    tenant = duck.name(versions.meaning.tenant) if versions.meaning and versions.meaning.tenant else "true"
    turned = f"_retracted <> lag(_retracted, 1, true) OVER (PARTITION BY {identity} ORDER BY _known_from)"
    changes = [_change(column) for column, kind in values.items() if is_number(kind)]
    versions.write_intervals(db, "_intervals", stored_columns(versions.meaning, versions.columns), retractions=True)
    db.execute(f"""
        CREATE TEMP TABLE _steps AS
        SELECT *, {" OR ".join(flags)} AS _revised, {", ".join(changes)}
        FROM (
            SELECT {", ".join([identity, *selected])}, _known_from, _known_to, _retracted, {event} AS _event,
                {tenant} AS _tenant, {turned if versions.can_retract else "false"} AS _turned
            FROM _intervals
            WINDOW alike AS (PARTITION BY {identity}, _retracted ORDER BY _known_from))
    """)


def _change(column: str) -> str:
    new, old = duck.name(column), duck.name(f"_old:{column}")
    change = f"coalesce(TRY({new} - {old})::DOUBLE, {new}::DOUBLE - {old}::DOUBLE)"
    return (
        f"CASE WHEN {duck.name(f'_differs:{column}')} AND isfinite({change}) THEN {change} END AS {change_of(column)}"
    )


def _make_windows(db: duck.Connection, calendar: Calendar) -> None:
    """The project's windows, up to the last event. `_wall_end` is what the zone's clocks show as one ends."""
    (last,) = duck.row(db, "SELECT max(_event) FROM _steps")
    partitions = islice(calendar.following(calendar.first), 0 if last is None else MAX_PARTITIONS)
    windows = (
        {
            "_start": microseconds(each.start),
            "_end": microseconds(each.end),
            "_cutoff": microseconds(each.cutoff),
            "_wall_end": microseconds((each.end - MICROSECOND).astimezone(calendar.zone).replace(tzinfo=UTC)) + 1,
        }
        for each in takewhile(lambda each: microseconds(each.start) <= last, partitions)
    )
    table = duck.tabulate(windows, dict.fromkeys(("_start", "_end", "_cutoff", "_wall_end"), "BIGINT"))
    with duck.registered(db, {"_listed": table}):
        db.execute("CREATE TEMP TABLE _windows AS FROM _listed")


def _make_rows(db: duck.Connection, versions: RowVersions, first_dump: int | None) -> None:
    """Create `_rows`. The backlog is the first dump, and a tenant's first rows if their events span several windows."""
    dumped = "false" if first_dump is None else f"_opened = {first_dump}"
    db.execute(f"""
        CREATE TEMP TABLE _rows AS
        WITH lives AS (
            SELECT {duck.names(versions.identity)}, _tenant,
                min(_known_from) FILTER (NOT _retracted) AS _arrived,
                arg_min_null(_event, _known_from) FILTER (NOT _retracted) AS _event,
                max(_known_from) FILTER (_revised OR _turned) AS _changed,
                count(*) FILTER (_revised) AS _revisions, count(*) FILTER (_retracted AND _turned) AS _retractions
            FROM _steps GROUP BY ALL HAVING _arrived IS NOT NULL),
        placed AS (
            SELECT lives.*, _cutoff, _wall_end, CASE WHEN _event < _end THEN _end END AS _end
            FROM lives ASOF LEFT JOIN _windows ON _event >= _start),
        openings AS (
            SELECT _tenant, _arrived AS _opened, count(DISTINCT coalesce(_end, _event)) > 1 AS _wide
            FROM placed SEMI JOIN (SELECT _tenant, min(_arrived) AS _arrived FROM lives GROUP BY ALL)
                USING (_tenant, _arrived)
            GROUP BY ALL)
        SELECT placed.*, _arrived = _opened AND (_wide OR {dumped}) AS _backlog,
            CASE WHEN NOT _backlog THEN _arrived - _event END AS _lag,
            CASE WHEN NOT _backlog THEN nullif(_changed - _arrived, 0) END AS _settling
        FROM placed JOIN openings USING (_tenant)
    """)


def _quantiles(db: duck.Connection, value: str, table: str) -> Quantiles | None:
    values = f"(SELECT {value} AS x FROM {table}) WHERE isfinite(x)"
    size, quantiles = duck.row(db, f"SELECT count(*), quantile_disc(x, [0.5, 0.95, 0.99, 1]) FROM {values}")
    return Quantiles(size, *quantiles) if size else None


def _column_changes(db: duck.Connection, column: str, kind: str) -> ColumnChanges:
    (changed,) = duck.row(db, f"SELECT count(*) FROM _steps WHERE {duck.name(f'_differs:{column}')}")
    if not is_number(kind):
        return ColumnChanges(column, changed, 0, None, None)
    change, old = change_of(column), duck.name(f"_old:{column}")
    (upward,) = duck.row(db, f"SELECT count(*) FROM _steps WHERE {change} > 0")
    relative = _quantiles(db, f"abs({change} / nullif({old}::DOUBLE, 0))", "_steps")
    return ColumnChanges(column, changed, upward, _quantiles(db, f"abs({change})", "_steps"), relative)


def _offsets(db: duck.Connection, calendar: Calendar) -> Offsets | None:
    needed = "_arrived + 1 - _end"
    if calendar.key_format == "%Y-%m-%d" and calendar.zone.key != "UTC":
        # From daily upward an offset is wall-clock time. In an hour that is repeated, the clocks have already shown
        # its end, and no earlier offset reaches it.
        shown = (
            f"epoch_us(timezone({duck.text(calendar.zone.key)}, make_timestamptz({moment})))"
            for moment in ("_arrived", f"_arrived - _arrived % {_HOUR} - 1")
        )
        needed = f"greatest({', '.join(shown)}) + 1 - _wall_end"
    rows, caught, quantiles = duck.row(
        db,
        f"""
        SELECT count(*), count(*) FILTER (_arrived <= _cutoff), quantile_disc({needed}, [0.95, 0.99])
        FROM _rows WHERE _lag IS NOT NULL AND _end IS NOT NULL
        """,
    )
    return Offsets(rows, caught, *map(_rounded_up, quantiles)) if rows else None


def _rounded_up(needed: int) -> timedelta:
    """
    >>> [format_duration(_rounded_up(each)) for each in (-5, 1, 61 * _MINUTE, 5 * _HOUR + 1, 4 * _DAY + 1)]
    ['0s', '1s', '61m', '6h', '5d']
    """
    step = next((step for step in (_DAY, _HOUR, _MINUTE) if needed > 3 * step), _SECOND)
    return max(0, -(-needed // step)) * step * MICROSECOND
