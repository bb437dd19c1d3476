"""A segment is a group's key with a span in which none of its rows comes or goes. Each is computed once.

Counts and sums go on from the segment before, by what came and went.
"""

from collections.abc import Iterator, Mapping, Sequence

from replay_pipeline import duck
from replay_pipeline.compute.one_pass.scratch import FROM, TO, Kept, Scratch, by, covered, listed
from replay_pipeline.sql import aggregates as a
from replay_pipeline.sql.relations import SEGMENT, Call

# So many copies of rows, one for each segment that holds the row, are in memory at once.
_AT_ONCE = 2_000_000


def can_run_on(call: Call, kind: str) -> bool:
    """`kind` is the type of its result."""
    is_exact_sum = call.function == "sum" and not call.is_distinct and kind.startswith(("HUGEINT", "DECIMAL"))
    return call.function in a.COUNTS or is_exact_sum


class Segments:
    """`table` has the `running` calls as columns, and `copies` is the sum of the segments' numbers of rows.

    If a group `is_always` there, a segment may have no rows.
    """

    def __init__(
        self, scratch: Scratch, rows: Kept, keys: Sequence[str], running: Mapping[str, Call], *, is_always: bool = False
    ) -> None:
        self.keys = keys
        self._scratch = scratch
        steps = ["SELECT 0 AS _at, 0 AS _rows"] * is_always
        counted, values = {"_rows": "count(*)"}, [listed(keys), "_rows"]
        for name, call in running.items():
            if call.is_distinct:
                own = f"SELECT {listed(keys)}, {call.argument} AS _value FROM {rows.name} WHERE {call.condition}"
                distinct = scratch.table(covered(f"FROM ({own}) WHERE _value IS NOT NULL", [*keys, "_value"]))
                steps += self._steps(distinct, {name: "count(*)"})
            else:
                counted[name] = call.whole.sql
            if call.function in a.COUNTS:
                values += [f"coalesce({name}, 0)::BIGINT AS {name}"]
            else:
                counted[f"{name}_values"] = f"count({call.argument}) FILTER ({call.condition})"
                values += [f"CASE WHEN {name}_values > 0 THEN {name} END AS {name}"]
        steps += self._steps(rows.name, counted)
        sums = [f"sum(sum({name})) OVER _so_far AS {name}" for name in {**counted, **running}]
        found = f"""
            SELECT {", ".join([*keys, *sums])}, _at AS {FROM}, lead(_at, 1, {scratch.partitions}) OVER _so_far AS {TO}
            FROM ({" UNION ALL BY NAME ".join(f"({each})" for each in steps)}) GROUP BY {", ".join([*keys, "_at"])}
            WINDOW _so_far AS ({by(keys)} ORDER BY _at ROWS UNBOUNDED PRECEDING)
        """
        self.table = scratch.table(f"SELECT {', '.join(values)} FROM ({found}) WHERE _rows > 0 OR {is_always}")
        self.copies: int = duck.row(scratch.db, f"SELECT coalesce(sum(_rows), 0) FROM {self.table}")[0]
        self._are_brief = rows.rows * rows.span <= 2 * self.copies

    def pairs(self, rows: str, *, in_pieces: bool = True) -> Iterator[str]:
        """Queries for each row with each of its segments, which has the span from `_begin` to `_end`."""
        keys = "".join(f"{key} AS {key}_key, " for key in self.keys)
        own = f"SELECT {keys}rowid AS {SEGMENT}, {FROM} AS _begin, {TO} AS _end FROM {self.table}"
        on = [*(f"{key} IS NOT DISTINCT FROM {key}_key" for key in self.keys), f"{FROM} <= _begin", f"_begin < {TO}"]
        if self._are_brief:  # equal numbers are much quicker to join than ranges
            rows, on = f"SELECT *, unnest(range({FROM}, {TO})) AS _at FROM ({rows})", [*on[:-2], "_at = _begin"]
        pieces = self.copies // _AT_ONCE + 1 if in_pieces else 1
        for piece in range(pieces):
            yield f"FROM ({rows}) JOIN ({own} WHERE rowid % {pieces} = {piece}) ON {' AND '.join(on)}"

    def _steps(self, table: str, calls: Mapping[str, str]) -> Iterator[str]:
        """What each key gains where rows come, and what it loses where they go."""
        for end, sign in (FROM, ""), (TO, "-"):
            values = [*self.keys, f"{end} AS _at", *(f"{sign}({call}) AS {name}" for name, call in calls.items())]
            rows = f"FROM {table} WHERE {end} < {self._scratch.partitions}"
            yield f"SELECT {', '.join(values)} {rows} GROUP BY {', '.join([*self.keys, end])}"
