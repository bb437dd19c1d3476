"""The rows of one change file while it is being made: those that come and go at each step."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

import numpy as np
import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.compute.results import Result, SeriesResult, Stretch, Turnover
from replay_pipeline.store.change_files import distinguishing, same_row
from replay_pipeline.timeline.arrays import to_arrow
from replay_pipeline.timeline.as_of import known_at
from replay_pipeline.timeline.series import Series
from replay_pipeline.timeline.versions import empty

_BUFFERED_ROWS = 200_000
_MANY_ROWS, _BUCKET_ROWS = 1_000_000, 16


class ChangeSteps:
    """In its table, `_copies` is 1 for a row that comes and -1 for one that goes.

    A statement for each step would cost more than its few rows, so most wait until the end.
    """

    def __init__(self, db: duck.Connection, columns: dict[str, str]) -> None:
        self._db = db
        self._columns = columns
        self._table = f"changes_{uuid.uuid4().hex}"
        self._stretches: dict[Series, dict[int, Stretch]] = {}
        self._copies: dict[Series, dict[int, datetime]] = {}
        self._buffer: list[pa.Table] = []
        self._may_leave_copies = False
        db.execute(f"CREATE TABLE {self._table} AS {empty({**columns, '_copies': 'INT', '_step': 'INT'})}")

    def add(self, step: int, turnover: Turnover) -> None:
        self._may_leave_copies |= not isinstance(turnover, Stretch)
        if isinstance(turnover, Stretch):
            self._stretches.setdefault(turnover.series, {})[step] = turnover
            return
        for rows, copies in (turnover.removed, -1), (turnover.added, 1):
            for name, value in ("_copies", copies), ("_step", step):
                rows = rows.append_column(name, to_arrow(np.full(len(rows), value, dtype=np.int32)))
            self._buffer.append(rows)
        if sum(map(len, self._buffer)) > _BUFFERED_ROWS:
            self._drain()

    def add_whole(self, step: int, result: Result) -> int:
        """All of a result's rows. Returns how many that is."""
        if not isinstance(result, SeriesResult):
            return self.add_difference(step, result, None)
        self._copies.setdefault(result.series, {})[step] = result.cutoff
        return result.digest.rows

    def add_difference(self, step: int, new: Result, old: str | None) -> int:
        """What turns the rows of the query `old`, or else none, into a result's. Returns how many rows that is."""
        names, net = duck.names(self._columns), f"{self._table}_net"
        with new.query(self._db) as query:
            if not old:
                return int(duck.row(self._db, f"INSERT INTO {self._table} SELECT *, 1, {step} FROM ({query})")[0])
            alike = ", ".join(distinguishing(self._columns))
            both = f"(SELECT *, 1 AS _copies FROM ({query}) UNION ALL SELECT *, -1 FROM ({old}))"
            if new.digest.rows > _MANY_ROWS:  # only the buckets whose hashes do not cancel out are looked into
                bucket = f"hash({alike}) % {new.digest.rows // _BUCKET_ROWS + 1}"
                moved = f"SELECT {bucket} FROM {both} GROUP BY 1 HAVING sum(hash({alike})::HUGEINT * _copies) <> 0"
                both += f" WHERE {bucket} IN ({moved})"
            self._db.execute(f"""
                CREATE TABLE {net} AS SELECT {names}, sum(_copies)::INT AS _total, max(_copies) > 0 AS _last
                FROM {both} GROUP BY {alike} HAVING _total <> 0
            """)
        self._may_leave_copies |= bool(duck.rows(self._db, f"FROM {net} WHERE _total < 0 AND _last LIMIT 1"))
        rows = f"SELECT {names}, unnest(repeat([sign(_total)], abs(_total))), {step} FROM {net}"
        (count,) = duck.row(self._db, f"INSERT INTO {self._table} {rows}")
        self._db.execute(f"DROP TABLE {net}")
        return int(count)

    def discard(self, step: int) -> None:
        self._db.execute(f"DELETE FROM {self._table} WHERE _step = {step}")

    def finish(self, before: Callable[[], str] | None, restarts: Sequence[int]) -> tuple[str, bool]:
        """A query for the file's rows, and whether any of them is a removal.

        `before` gives the query for the rows that it continues, if any. At each of the `restarts`, a new chain begins.
        """
        self._drain()
        own = [query for series, stretches in self._stretches.items() for query in self._changes(series, stretches)]
        for series, cutoffs in self._copies.items():
            steps = ", ".join(f"({step}, {series.number(cutoff)})" for step, cutoff in cutoffs.items())
            own.append(f"""
                SELECT {duck.names(self._columns, "own")}, 1, steps.step
                FROM {series.relation} AS own JOIN (VALUES {steps}) AS steps(step, number) ON {known_at("steps.number")}
            """)
        rows = " UNION ALL ".join([f"FROM {self._table}", *own])
        removes = bool(duck.rows(self._db, f"SELECT 1 FROM ({rows}) WHERE _copies < 0 LIMIT 1"))
        may_repeat = removes and self._may_repeat()
        may_cancel = removes and any(each.is_view for each in self._stretches)
        if may_repeat or (may_cancel and "rowid" not in map(str.lower, self._columns)):
            for query in own:
                self._db.execute(f"INSERT INTO {self._table} {query}")
            if may_repeat:
                return self._with_removals(before, restarts), True
            rows = f"FROM {self._table}"
            self._cancel_out()
        return f"SELECT * EXCLUDE (_copies), _copies < 0 AS _removed FROM ({rows})", removes

    def close(self) -> None:
        self._db.execute(f"DROP TABLE {self._table}")

    def _drain(self) -> None:
        if self._buffer:
            with duck.registered(self._db, {"_buffered": pa.concat_tables(self._buffer)}):
                self._db.execute(f"INSERT INTO {self._table} FROM _buffered")
            self._buffer.clear()

    def _changes(self, series: Series, stretches: dict[int, Stretch]) -> Iterator[str]:
        """One pass for all steps: a row comes in the stretch where its span begins, and goes where that ends."""
        ends = sorted({series.number(time) for each in stretches.values() for time in (each.since, each.cutoff)})
        steps = ["NULL"] * (ends[-1] - ends[0])
        for step, each in stretches.items():
            since, until = (series.number(time) - ends[0] for time in (each.since, each.cutoff))
            steps[since:until] = [str(step)] * (until - since)
        came, went = (f"[{', '.join(steps)}][greatest({end} - {ends[0]}, 0)]" for end in ("_known_from", "_known_to"))
        for column, step_of, copies in (("_known_from", "_first", 1), ("_known_to", "_last", -1)):
            yield f"""
                SELECT {duck.names(self._columns)}, {copies}, {step_of} FROM (
                    SELECT *, {came} AS _first, {went} AS _last FROM {series.relation}
                    WHERE {column} > {ends[0]} AND {column} <= {ends[-1]})
                WHERE {step_of} IS NOT NULL AND _first IS DISTINCT FROM _last
            """

    def _cancel_out(self) -> None:
        """In a view, a row may go and an equal one come at the same step. A series that is a table has merged those."""
        come, gone = (f"(SELECT *, rowid AS _row FROM {self._table} WHERE _copies {sign} 0)" for sign in "><")
        same = f"{same_row(self._columns, 'come', 'gone')} AND come._step = gone._step"
        pairs = f"SELECT unnest([come._row, gone._row]) FROM {come} AS come JOIN {gone} AS gone ON {same}"
        self._db.execute(f"DELETE FROM {self._table} WHERE rowid IN ({pairs})")

    def _with_removals(self, before: Callable[[], str] | None, restarts: Sequence[int]) -> str:
        """A removal takes all equal rows, so that a reader need not count. Those that remain are added again."""
        columns, table = self._columns, self._table
        names, alike = duck.names(columns), ", ".join(distinguishing(columns))
        touched = f"JOIN (FROM {table} WHERE _copies < 0) AS gone ON {same_row(columns, 'own', 'gone')}"
        events = f"FROM {table}"
        if before:
            events += f" UNION ALL SELECT {names}, 1, -1 FROM ({before()})"
        chain = " + ".join(["0", *(f"(_step >= {step})::INT" for step in restarts)])
        return f"""
            WITH counted AS MATERIALIZED (
                SELECT *, sum(_copies) OVER (PARTITION BY {alike}, ({chain})::INT ORDER BY _step) AS _total FROM (
                    SELECT {names}, _step, sum(_copies) AS _copies
                    FROM (SELECT own.* FROM ({events}) AS own SEMI {touched}) GROUP BY {alike}, _step)
                QUALIFY _step >= 0)
            SELECT {names}, _step, true AS _removed FROM counted WHERE _copies < 0
            UNION ALL SELECT {names}, _step, false FROM (
                SELECT *, unnest(range(if(_copies < 0, _total, _copies)::BIGINT)) FROM counted)
            UNION ALL SELECT {duck.names(columns, "own")}, own._step, false FROM {table} AS own ANTI {touched}
        """

    def _may_repeat(self) -> bool:
        """Where no row has a copy, none remains after a removal, and the chain need not be read to count them."""
        stretches = [each for own in self._stretches.values() for each in own.values()]
        seen = [(each.series, time) for each in stretches for time in (each.since, each.cutoff)]
        seen += [(series, time) for series, own in self._copies.items() for time in own.values()]
        return self._may_leave_copies or any(series.may_repeat([*self._columns], at) for series, at in seen)
