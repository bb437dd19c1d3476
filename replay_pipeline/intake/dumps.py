"""A dump against its neighbours in time. Only changes are stored: one change set per time, against the dump before.

Putting a dump in, or taking one out, rewrites the change set at its time and that of its successor. So the change
sets in force are the same whatever order the dumps came in.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from replay_pipeline import duck
from replay_pipeline.intake.conflicts import Faults
from replay_pipeline.intake.pending import Arrival
from replay_pipeline.intake.plan import Plan
from replay_pipeline.intake.workspace import Workspace, equal
from replay_pipeline.project.times import end_of_day, format_time, shifted, start_of_day
from replay_pipeline.store.history import ChangeSet, Delivery, History
from replay_pipeline.timeline.gaps import revoke_command
from replay_pipeline.timeline.versions import empty, versions
from replay_pipeline.wording import count

_GUARDED_ROWS = 100


@dataclass(frozen=True)
class _Dump:
    """A whole table at one time, in a DuckDB table."""

    table: str
    time: datetime
    position: int
    received: datetime


class Dumps:
    def __init__(self, work: Workspace) -> None:
        self._work = work
        self._identity = duck.names(work.meaning.identity)
        self._held: int | None = None

    def plan(self, history: History, faults: Faults, arrival: Arrival, time: datetime, received: datetime) -> Plan:
        """Put in the dump whose rows are in the view `arrived`."""
        work, rows = self._work, "FROM arrived"
        stored = work.stored(history)
        before = self._before(history, stored, time)
        if faults.has_duplicates("arrived", work.meaning.identity):
            if work.source.on_conflict == "reject":
                faults.check_agreement("arrived", work.meaning.identity)
            rows += f" QUALIFY row_number() OVER (PARTITION BY {self._identity} ORDER BY _record DESC) = 1"
        self._held = None
        size = work.table("dump", f"FROM ({rows}) WHERE NOT _retracted")
        if rival := history.dumps.get(time):
            self._load("rival", stored, time)
            if self._repeats(history, rival, faults, arrival):
                return Plan(stored, stored, None, 0, dict)
        self._check_vanishing(faults, size, before)
        return self._put(history, stored, time, _Dump("dump", time, history.pin + 1, received))

    def committed(self, delivery: Delivery) -> None:
        """Dumps mostly come in order, so the last one is kept as the next one's predecessor."""
        self._held = delivery.position if delivery.changes else None

    def plan_removal(self, history: History, revoked: Delivery) -> Plan:
        work, time = self._work, revoked.origin.time
        assert time is not None
        stored = work.stored(history)
        self._before(history, stored, time)
        others = [each for each in history.live if each.origin.time == time and each is not revoked]
        if not others:
            return self._put(history, stored, time, None)
        then = History(history.commits[: others[-1].position])
        self._load("dump", versions(work.store.blobs, then, work.columns), time)
        return self._put(history, stored, time, _Dump("dump", time, others[-1].position, others[-1].at))

    def _before(self, history: History, stored: str, time: datetime) -> Delivery | None:
        """Make the table `predecessor`, and return its delivery."""
        earlier = max((each for each in history.dumps if each < time), default=None)
        if earlier is None:
            self._work.table("predecessor", empty(self._work.columns))
            return None
        if history.dumps[earlier].position == self._held:
            self._work.db.execute("DROP TABLE IF EXISTS predecessor; ALTER TABLE dump RENAME TO predecessor")
        else:
            self._load("predecessor", stored, earlier)
        self._held = None
        return history.dumps[earlier]

    def _load(self, table: str, stored: str, time: datetime) -> None:
        work = self._work
        work.ranked(stored).write_intervals(work.db, table, work.columns, [shifted(time, work.source.delay)])
        # The availability column is no part of what is compared, so a stored row may hold an earlier dump's value.
        if (column := work.meaning.available_column) and column not in work.meaning.identity:
            work.db.execute(f"UPDATE {table} SET {duck.name(column)} = {self._stating(column, time)}")

    def _stating(self, column: str, time: datetime) -> str:
        """The value with which a column dates a dump. As an event time, a bare date is read as the start of its day."""
        source = self._work.source
        zone = self._work.config.settings.zone_of(source)
        day = time.astimezone(zone).date()
        if source.columns[column] == "date":
            return f"DATE '{day}'"
        bare = column == source.event_time and time == end_of_day(day, zone)
        return duck.instant(start_of_day(day, zone) if bare else time)

    def _repeats(self, history: History, rival: Delivery, faults: Faults, arrival: Arrival) -> bool:
        """Whether the dump says the same as the one at its time. If not, it must have the right to replace it."""
        work = self._work
        compared = duck.names([*work.meaning.identity, *(each for each in work.values if each in rival.columns)])
        mine, theirs = f"SELECT {compared} FROM dump", f"SELECT {compared} FROM rival"
        differing = f"SELECT DISTINCT {self._identity} FROM (({mine} EXCEPT {theirs}) UNION ({theirs} EXCEPT {mine}))"
        if not (rows := work.table("differing", differing)):
            return True
        if work.source.on_conflict == "last" or arrival.extends(rival.origin):
            return False
        both = "(FROM dump UNION ALL BY NAME FROM rival)"
        example = faults.row(f"FROM {both} SEMI JOIN differing USING ({self._identity}) ORDER BY {self._identity}")
        assert rival.origin.time is not None
        raise faults.error(
            f"another dump at {format_time(rival.origin.time)} was stored from {rival.origin.path}, "
            "and the two differ in "
            f"{count(rows, 'row')}, such as {faults.identity(example)}.",
            f"Give this one its own time, withdraw the other with {revoke_command(work.name, history, rival)}, "
            f'or set on_conflict = "last" under [sources.{work.name}].',
        )

    def _check_vanishing(self, faults: Faults, size: int, before: Delivery | None) -> None:
        work = self._work
        remedy = f"Deliver the whole table or, if this is it, set max_vanish = 1 under [sources.{work.name}]."
        if work.source.max_vanish >= 1:
            return
        if not size:
            raise faults.error("the dump has no rows, and so would retract every row.", remedy)
        gone = f"SELECT count(*) FROM predecessor ANTI JOIN dump USING ({self._identity})"
        total, vanished = duck.row(work.db, f"SELECT count(*), ({gone}) FROM predecessor")
        if before and total >= _GUARDED_ROWS and vanished / total > work.source.max_vanish:
            raise faults.error(
                f"the dump would retract {vanished:,} of the {total:,} rows of {before.origin.path} "
                f"({vanished / total:.0%}), over max_vanish = {work.source.max_vanish}. It may be truncated.",
                remedy,
            )

    def _put(self, history: History, stored: str, time: datetime, dump: _Dump | None) -> Plan:
        work = self._work
        later = min((each for each in history.dumps if each > time), default=None)
        times = ", ".join(duck.instant(each) for each in (time, later) if each)
        replaced = f"FROM ({stored}) WHERE _stated_at IN ({times})" if later or time in history.dumps else None
        changes = {time: self._changes("predecessor", dump, replaced) if dump else empty(work.columns)}
        if later:
            self._load("successor", stored, later)
            successor = _Dump("successor", later, history.dumps[later].position, history.dumps[later].at)
            changes[later] = self._changes(dump.table if dump else "predecessor", successor, replaced)
        counts = [work.table(f"changes_{index}", query) for index, query in enumerate(changes.values())]

        def write() -> dict[str, Any]:
            files = [work.write(f"FROM changes_{n}", work.columns) if size else None for n, size in enumerate(counts)]
            return {"changes": [ChangeSet(time=at, file=file) for at, file in zip(changes, files, strict=True)]}

        parts = [f"({stored}) WHERE _stated_at NOT IN ({times})", *(f"changes_{n}" for n in range(len(counts)))]
        after = " UNION ALL ".join(f"SELECT {duck.names(work.columns)} FROM {part}" for part in parts)
        earliest = shifted(time, work.source.delay) if any(counts) or replaced else None
        return Plan(stored, after, earliest, counts[0], write)

    def _changes(self, old: str, new: _Dump, replaced: str | None) -> str:
        """What turns one table into the next. A version that a replaced change set held keeps its receipt stamp."""
        work = self._work
        content = [*work.meaning.identity, *work.values]
        changed = f"""
            SELECT {duck.names(work.source.columns)}, _record, false AS _retracted
            FROM {new.table} AS new ANTI JOIN {old} AS old ON {equal(content, "new", "old")}
            UNION ALL BY NAME
            SELECT {self._identity}, true AS _retracted FROM {old} ANTI JOIN {new.table} USING ({self._identity})
        """
        received, stamps = duck.instant(new.received), ""
        if replaced:
            first = (
                f"SELECT {duck.names(content)}, _retracted, min(_received_at) AS _first FROM ({replaced}) GROUP BY ALL"
            )
            stamps = f"LEFT JOIN ({first}) AS old ON {equal([*content, '_retracted'], 'new', 'old')}"
            received = f"least(old._first, {received})"
        return f"""
            SELECT new.*, {duck.instant(new.time)} AS _stated_at,
                {duck.instant(shifted(new.time, work.source.delay))} AS _available_at, {received} AS _received_at,
                {new.position} AS _delivery
            FROM ({changed}) AS new {stamps}
        """
