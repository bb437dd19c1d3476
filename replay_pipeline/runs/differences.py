"""The rows that were added, removed and changed between two tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import Recipe, Snapshot
from replay_pipeline.compute.sandbox import Rows
from replay_pipeline.timeline.arrays import first_rows
from replay_pipeline.wording import count


@dataclass(frozen=True)
class Difference:
    """`table` has `_change` (added, removed or changed), `_copies`, and the columns of both sides. A changed row has
    its new values, and its old ones in `COLUMN__was` for each column that changed in any row."""

    table: pa.Table
    added: int
    removed: int
    changed: int
    columns: list[str]

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed or self.columns)

    @property
    def summary(self) -> str:
        counts = f"{count(self.added, 'row')} added, {self.removed:,} removed, {self.changed:,} changed."
        return " ".join([counts, *self.columns])


def difference(
    evaluation: Evaluation, old: Recipe, new: Recipe, key: Sequence[str], limit: int | None = None
) -> Difference:
    if isinstance(old, Snapshot) and isinstance(new, Snapshot) and old.columns == new.columns:
        before, after, columns = evaluation.series(old), evaluation.series(new), dict(old.columns)
        sides = Rows(before.unshared(after, old.cutoff), columns), Rows(after.unshared(before, new.cutoff), columns)
    else:
        sides = evaluation.rows(old), evaluation.rows(new)
    return compare(evaluation.sandbox.db, *sides, key, limit)


def compare(db: duck.Connection, old: Rows, new: Rows, key: Sequence[str], limit: int | None = None) -> Difference:
    """Duplicates are counted. A removed and an added row are one changed row if they alone have their key."""
    columns = list(new.columns | old.columns)
    key = key if all(column in old.columns and column in new.columns for column in key) else []
    listed = duck.names(columns)
    net = f"""
        SELECT {listed}, sum(_sign)::BIGINT AS _net FROM (
            SELECT {_aligned(columns, old.columns, new.columns)}, -1 AS _sign FROM _old
            UNION ALL SELECT {_aligned(columns, new.columns, old.columns)}, 1 FROM _new)
        GROUP BY ALL HAVING _net <> 0
    """
    window = f"OVER (PARTITION BY {duck.names(key)})"
    paired = f"count(*) {window} = 2 AND sum(_net) {window} = 0 AND abs(_net) = 1" if key else "false"
    with duck.registered(db, {"_old": old.table, "_new": new.table}):
        db.execute(f"CREATE OR REPLACE TEMP TABLE _netted AS SELECT *, {paired} AS _paired FROM ({net})")
    try:
        on = " AND ".join(f"now.{duck.name(each)} IS NOT DISTINCT FROM was.{duck.name(each)}" for each in key) or "true"
        pairs = f"""(FROM _netted WHERE NOT _paired OR _net > 0) AS now
            LEFT JOIN (FROM _netted WHERE _paired AND _net < 0) AS was ON {on}"""
        moved = (f"bool_or(was._paired AND now.{each} IS DISTINCT FROM was.{each})" for each in map(duck.name, columns))
        added, removed, changed, *flags = duck.row(
            db,
            f"""SELECT sum(now._net) FILTER (NOT now._paired AND now._net > 0), -sum(now._net) FILTER (now._net < 0),
                count(*) FILTER (now._paired), {", ".join(moved)} FROM {pairs}""",
        )
        shown = [
            f"now.{duck.name(column)}" + (f", was.{duck.name(column)} AS {duck.name(column + '__was')}" if flag else "")
            for column, flag in zip(columns, flags, strict=True)
        ]
        table = db.sql(f"""
            SELECT CASE WHEN now._paired THEN 'changed' WHEN now._net > 0 THEN 'added' ELSE 'removed' END AS _change,
                abs(now._net) AS _copies, {", ".join(shown)}
            FROM {pairs} ORDER BY {duck.names([*key, *columns], "now")}
        """).to_arrow_table()
    finally:
        db.execute("DROP TABLE _netted")
    notes = _column_changes(old.columns, new.columns)
    return Difference(table if limit is None else first_rows(table, limit), added or 0, removed or 0, changed, notes)


def _aligned(columns: list[str], own: Mapping[str, str], other: Mapping[str, str]) -> str:
    """A column whose type changed is compared as text, and one that a side lacks is NULL there."""
    expressions = []
    for column in columns:
        value = duck.name(column) if column in own else f"NULL::{other[column]}"
        retyped = column in own and other.get(column, own[column]) != own[column]
        expressions.append(f"{value}{'::VARCHAR' if retyped else ''} AS {duck.name(column)}")
    return ", ".join(expressions)


def _column_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [
        *(f"Column {column} was added." for column in new if column not in old),
        *(f"Column {column} was removed." for column in old if column not in new),
        *(
            f"Column {each} went from {old[each]} to {new[each]}."
            for each in old
            if new.get(each, old[each]) != old[each]
        ),
    ]
