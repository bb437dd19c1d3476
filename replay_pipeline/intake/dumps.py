"""Compare a dump with the dumps before and after it. Only the changes from the dump before are stored.

Adding or revoking a dump rewrites its own change set and that of the next dump. So the resulting history is the same in
whatever order the dumps arrive.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from replay_pipeline import duck
from replay_pipeline.intake.commit_plan import CommitPlan
from replay_pipeline.intake.context import IngestContext, equal_rows
from replay_pipeline.intake.pending import PendingDelivery
from replay_pipeline.intake.validation import DeliveryValidator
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


class DumpPlanner:
    def __init__(self, ctx: IngestContext) -> None:
        self._ctx = ctx
        self._identity = duck.names(ctx.semantics.identity)
        self._held: int | None = None

    def plan(
        self,
        history: History,
        validator: DeliveryValidator,
        pending: PendingDelivery,
        time: datetime,
        received: datetime,
    ) -> CommitPlan:
        """Plan the commit of the dump whose rows are in the view `arrived`."""
        ctx, rows = self._ctx, "FROM arrived"
        stored = ctx.stored(history)
        before = self._before(history, stored, time)
        if validator.has_duplicates("arrived", ctx.semantics.identity):
            if ctx.source.on_conflict == "reject":
                validator.check_agreement("arrived", ctx.semantics.identity)
            rows += f" QUALIFY row_number() OVER (PARTITION BY {self._identity} ORDER BY _record DESC) = 1"
        self._held = None
        size = ctx.table("dump", f"FROM ({rows}) WHERE NOT _retracted")
        if rival := history.dumps.get(time):
            self._load("rival", stored, time)
            if self._repeats(history, rival, validator, pending):
                return CommitPlan(stored, stored, None, 0, dict)
        self._check_vanishing(validator, size, before)
        return self._put(history, stored, time, _Dump("dump", time, history.pin + 1, received))

    def committed(self, delivery: Delivery) -> None:
        """Dumps mostly come in order, so the last one is kept as the next one's predecessor."""
        self._held = delivery.position if delivery.changes else None

    def plan_removal(self, history: History, revoked: Delivery) -> CommitPlan:
        ctx, time = self._ctx, revoked.origin.time
        assert time is not None
        stored = ctx.stored(history)
        self._before(history, stored, time)
        others = [each for each in history.live if each.origin.time == time and each is not revoked]
        if not others:
            return self._put(history, stored, time, None)
        then = History(history.commits[: others[-1].position])
        self._load("dump", versions(ctx.store.blobs, then, ctx.columns), time)
        return self._put(history, stored, time, _Dump("dump", time, others[-1].position, others[-1].at))

    def _before(self, history: History, stored: str, time: datetime) -> Delivery | None:
        """Make the table `predecessor`, and return its delivery."""
        earlier = max((each for each in history.dumps if each < time), default=None)
        if earlier is None:
            self._ctx.table("predecessor", empty(self._ctx.columns))
            return None
        if history.dumps[earlier].position == self._held:
            self._ctx.db.execute("DROP TABLE IF EXISTS predecessor; ALTER TABLE dump RENAME TO predecessor")
        else:
            self._load("predecessor", stored, earlier)
        self._held = None
        return history.dumps[earlier]

    def _load(self, table: str, stored: str, time: datetime) -> None:
        ctx = self._ctx
        ctx.row_versions(stored).write_intervals(ctx.db, table, ctx.columns, [shifted(time, ctx.source.delay)])
        # The availability column is not compared, so a stored row may still hold an earlier dump's value.
        if (column := ctx.semantics.available_column) and column not in ctx.semantics.identity:
            ctx.db.execute(f"UPDATE {table} SET {duck.name(column)} = {self._stating(column, time)}")

    def _stating(self, column: str, time: datetime) -> str:
        """The value of the availability column in a dump at this time.

        If the column is also the event time, a bare date was read as the start of its day.
        """
        source = self._ctx.source
        zone = self._ctx.config.settings.zone_of(source)
        day = time.astimezone(zone).date()
        if source.columns[column] == "date":
            return f"DATE '{day}'"
        bare = column == source.event_time and time == end_of_day(day, zone)
        return duck.instant(start_of_day(day, zone) if bare else time)

    def _repeats(
        self, history: History, rival: Delivery, validator: DeliveryValidator, pending: PendingDelivery
    ) -> bool:
        """Whether the dump equals the one already stored at its time. Raises if it differs and may not replace it."""
        ctx = self._ctx
        compared = duck.names([*ctx.semantics.identity, *(each for each in ctx.values if each in rival.columns)])
        mine, theirs = f"SELECT {compared} FROM dump", f"SELECT {compared} FROM rival"
        differing = f"SELECT DISTINCT {self._identity} FROM (({mine} EXCEPT {theirs}) UNION ({theirs} EXCEPT {mine}))"
        if not (rows := ctx.table("differing", differing)):
            return True
        if ctx.source.on_conflict == "last" or pending.extends(rival.origin):
            return False
        both = "(FROM dump UNION ALL BY NAME FROM rival)"
        example = validator.row(f"FROM {both} SEMI JOIN differing USING ({self._identity}) ORDER BY {self._identity}")
        assert rival.origin.time is not None
        raise validator.error(
            f"another dump at {format_time(rival.origin.time)} was stored from {rival.origin.path}, "
            f"and the two differ in {count(rows, 'row')}, such as {validator.identity(example)}.",
            f"Give this one its own time, withdraw the other with {revoke_command(ctx.name, history, rival)}, "
            f'or set on_conflict = "last" under [sources.{ctx.name}].',
        )

    def _check_vanishing(self, validator: DeliveryValidator, size: int, before: Delivery | None) -> None:
        ctx = self._ctx
        remedy = f"Deliver the whole table or, if this is it, set max_vanish = 1 under [sources.{ctx.name}]."
        if ctx.source.max_vanish >= 1:
            return
        if not size:
            raise validator.error("the dump has no rows, and so would retract every row.", remedy)
        gone = f"SELECT count(*) FROM predecessor ANTI JOIN dump USING ({self._identity})"
        total, vanished = duck.row(ctx.db, f"SELECT count(*), ({gone}) FROM predecessor")
        if before and total >= _GUARDED_ROWS and vanished / total > ctx.source.max_vanish:
            raise validator.error(
                f"the dump would retract {vanished:,} of the {total:,} rows of {before.origin.path} "
                f"({vanished / total:.0%}), over max_vanish = {ctx.source.max_vanish}. It may be truncated.",
                remedy,
            )

    def _put(self, history: History, stored: str, time: datetime, dump: _Dump | None) -> CommitPlan:
        ctx = self._ctx
        later = min((each for each in history.dumps if each > time), default=None)
        times = ", ".join(duck.instant(each) for each in (time, later) if each)
        replaced = f"FROM ({stored}) WHERE _stated_at IN ({times})" if later or time in history.dumps else None
        changes = {time: self._changes("predecessor", dump, replaced) if dump else empty(ctx.columns)}
        if later:
            self._load("successor", stored, later)
            successor = _Dump("successor", later, history.dumps[later].position, history.dumps[later].at)
            changes[later] = self._changes(dump.table if dump else "predecessor", successor, replaced)
        counts = [ctx.table(f"changes_{index}", query) for index, query in enumerate(changes.values())]

        def write() -> dict[str, Any]:
            files = [ctx.write(f"FROM changes_{n}", ctx.columns) if size else None for n, size in enumerate(counts)]
            return {"changes": [ChangeSet(time=at, file=file) for at, file in zip(changes, files, strict=True)]}

        parts = [f"({stored}) WHERE _stated_at NOT IN ({times})", *(f"changes_{n}" for n in range(len(counts)))]
        after = " UNION ALL ".join(f"SELECT {duck.names(ctx.columns)} FROM {part}" for part in parts)
        earliest = shifted(time, ctx.source.delay) if any(counts) or replaced else None
        return CommitPlan(stored, after, earliest, counts[0], write)

    def _changes(self, old: str, new: _Dump, replaced: str | None) -> str:
        """A query for the changes from one table to the next. A version stored before keeps its receipt time."""
        ctx = self._ctx
        content = [*ctx.semantics.identity, *ctx.values]
        changed = f"""
            SELECT {duck.names(ctx.source.columns)}, _record, false AS _retracted
            FROM {new.table} AS new ANTI JOIN {old} AS old ON {equal_rows(content, "new", "old")}
            UNION ALL BY NAME
            SELECT {self._identity}, true AS _retracted FROM {old} ANTI JOIN {new.table} USING ({self._identity})
        """
        received, stamps = duck.instant(new.received), ""
        if replaced:
            first = (
                f"SELECT {duck.names(content)}, _retracted, min(_received_at) AS _first FROM ({replaced}) GROUP BY ALL"
            )
            stamps = f"LEFT JOIN ({first}) AS old ON {equal_rows([*content, '_retracted'], 'new', 'old')}"
            received = f"least(old._first, {received})"
        return f"""
            SELECT new.*, {duck.instant(new.time)} AS _stated_at,
                {duck.instant(shifted(new.time, ctx.source.delay))} AS _available_at, {received} AS _received_at,
                {new.position} AS _delivery
            FROM ({changed}) AS new {stamps}
        """
