"""What is stored of dumps: the changes from the dump before each.

Adding or revoking a dump rewrites its own change set and that of the next dump. So the resulting history is the same in
whatever order the dumps arrive.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from replay_pipeline import duck
from replay_pipeline.intake.context import IngestContext, equal_rows
from replay_pipeline.intake.dump_tables import among, load_dumps
from replay_pipeline.project.times import microseconds, shifted
from replay_pipeline.store.history import ChangeSet, History
from replay_pipeline.timeline.versions import INSTANT

_STEP = {
    **dict.fromkeys(("_step", "_delivery"), "BIGINT"),
    **dict.fromkeys(("_stated_at", "_before", "_available_at", "_received_at"), INSTANT),
    "_new": "BOOLEAN",
}


class Stamp(NamedTuple):
    """The position and receipt time of the delivery that a change is put down to."""

    position: int
    received: datetime


@dataclass(frozen=True)
class Step:
    """From the dump `before` to the one at `time`. Those have `rows_before` and `rows`."""

    time: datetime
    before: datetime | None
    rows_before: int
    rows: int
    vanished: int
    changes: int


class ChangeSets:
    """The new change sets, in the table `changes`, for putting some dumps into a history and taking some out.

    The table `dump` has the rows of the `new` ones. `held` is a table that still has the stored dump at some time.
    """

    def __init__(
        self,
        ctx: IngestContext,
        history: History,
        new: Mapping[datetime, Stamp],
        removed: Collection[datetime] = (),
        held: tuple[str, datetime] | None = None,
    ) -> None:
        self._ctx = ctx
        self.before = stored = ctx.stored(history)
        old_order, order = sorted(history.dumps), sorted({*history.dumps, *new} - set(removed))
        old_pairs, touched = set(pairwise([None, *old_order])), {*new, *removed}
        pairs = [pair for pair in pairwise([None, *order]) if pair not in old_pairs or touched & {*pair}]
        self._rewritten = sorted({*removed, *(time for _, time in pairs if time)})
        replaced = [time for time in self._rewritten if time in history.dumps]
        needed, known = {time for pair in pairs for time in pair if time} - set(new), "known"
        if held and needed == {held[1]}:
            known = held[0]
        else:
            load_dumps(ctx.db, known, ctx.row_versions(stored), needed, ctx.source.event_time)
        self._states = ctx.union(f"FROM dump WHERE {among(new)}", f"FROM {known} WHERE {among(needed)}")
        numbers = {time: number for number, time in enumerate(self._rewritten)}
        steps = []
        for before, time in pairs:
            assert time
            position, received = new.get(time) or (history.dumps[time].position, history.dumps[time].at)
            values = (numbers[time], position, time, before, shifted(time, ctx.source.delay), received, time in new)
            steps.append(dict(zip(_STEP, values, strict=True)))
        old = f"FROM ({stored}) WHERE {among(replaced)}" if replaced else None
        ctx.table("changes", self._changes(duck.values(steps, _STEP), old))
        self.steps = self._counted([(before, time) for before, time in pairs if time])
        changed = [*replaced, *(step.time for step in self.steps if step.changes)]
        self.earliest = shifted(min(changed), ctx.source.delay) if changed else None
        self.after = ctx.union(f"FROM ({stored}) WHERE NOT {among(self._rewritten)}", "FROM changes")

    def write(self) -> list[ChangeSet]:
        filled = {step.time for step in self.steps if step.changes}
        numbers = [number for number, time in enumerate(self._rewritten) if time in filled]
        files = self._ctx.write_each("FROM changes", self._ctx.columns, "_step", numbers)
        return [ChangeSet(time=time, file=files.get(number)) for number, time in enumerate(self._rewritten)]

    def _changes(self, steps: str, replaced: str | None) -> str:
        """A version that was stored before keeps its receipt time."""
        ctx, identity = self._ctx, self._ctx.semantics.identity
        content = [*identity, *ctx.values]
        carried = list(dict.fromkeys([*ctx.source.columns, *identity, "_record"]))
        new = f"SELECT own.*, _step, _new FROM ({self._states}) AS own JOIN steps USING (_stated_at)"
        old = f"SELECT own.*, _step FROM ({self._states}) AS own JOIN steps ON own._stated_at = _before"
        changed = f"""
            SELECT {duck.names(carried)}, false AS _retracted, _step, CASE WHEN _new THEN _delivery END AS _part
            FROM ({new}) AS new ANTI JOIN ({old}) AS old ON {equal_rows(["_step", *content], "new", "old")}
            UNION ALL BY NAME
            SELECT {duck.names(identity)}, true AS _retracted, _step
            FROM ({old}) ANTI JOIN ({new}) USING (_step, {duck.names(identity)})
        """
        received, stamps = "steps._received_at", ""
        if replaced:
            first = (
                f"SELECT {duck.names(content)}, _retracted, min(_received_at) AS _first FROM ({replaced}) GROUP BY ALL"
            )
            stamps = f"LEFT JOIN ({first}) AS old ON {equal_rows([*content, '_retracted'], 'new', 'old')}"
            received = f"least(old._first, {received})"
        return f"""
            WITH steps AS NOT MATERIALIZED ({steps})
            SELECT new.* EXCLUDE (_part), steps._stated_at, steps._available_at, {received} AS _received_at,
                coalesce(_part, steps._delivery) AS _delivery
            FROM ({changed}) AS new JOIN steps USING (_step) {stamps} ORDER BY _step, {duck.names(identity, "new")}
        """

    def _counted(self, pairs: list[tuple[datetime | None, datetime]]) -> list[Step]:
        query = f"""
            SELECT epoch_us(_stated_at), count(*) FILTER (_retracted IS NULL), count(*) FILTER (_retracted),
                count(_retracted)
            FROM (SELECT _stated_at, NULL AS _retracted FROM ({self._states})
                UNION ALL SELECT _stated_at, _retracted FROM changes)
            GROUP BY 1
        """
        counts = {time: rest for time, *rest in duck.rows(self._ctx.db, query)}

        def at(time: datetime | None) -> list[int]:
            return counts.get(time and microseconds(time), [0, 0, 0])

        return [Step(time, before, at(before)[0], *at(time)) for before, time in pairs]
