"""The rows that were added, removed and changed between two tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import Recipe, Snapshot
from replay_pipeline.compute.results import SeriesResult
from replay_pipeline.project.keys import calendar_of, unqualified
from replay_pipeline.sql.sandbox import Rows
from replay_pipeline.timeline.arrays import repeated
from replay_pipeline.wording import count


@dataclass(frozen=True)
class Difference:
    """`table` has `_change` (added, removed or changed), `_copies`, and the columns of both sides. A changed row has
    its new values, and its old ones in `COLUMN__was` for each column that changed in any row. A name that is
    taken gets one more `_` at its end."""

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
    before, after = evaluation.result(old), evaluation.result(new)
    is_source = isinstance(old, Snapshot) and isinstance(new, Snapshot) and old.columns == new.columns
    if is_source and isinstance(before, SeriesResult) and isinstance(after, SeriesResult):
        sides = before.unshared(after), after.unshared(before)
    else:
        sides = before.rows, after.rows
    with evaluation.sandbox.contained():
        return compare(evaluation.sandbox.db, *sides, key, limit)


def compare(db: duck.Connection, old: Rows, new: Rows, key: Sequence[str], limit: int | None = None) -> Difference:
    """Duplicates are counted. A removed and an added row are one changed row if they alone have their key."""
    # The SQL goes by position: a user's names may clash with its own or, where they differ in case, with each other.
    columns = {name: f"c{place}" for place, name in enumerate(new.columns | old.columns)}
    shared = all(name in old.columns and name in new.columns for name in key)
    keys = [columns[name] for name in key] if shared else []
    net = f"""
        SELECT {", ".join(columns.values())}, sum(sign)::BIGINT AS net FROM (
            SELECT {aligned(columns, old.columns, new.columns)}, -1 AS sign FROM _old AS side
            UNION ALL SELECT {aligned(columns, new.columns, old.columns)}, 1 FROM _new AS side)
        GROUP BY ALL HAVING net <> 0
    """
    window = f"OVER (PARTITION BY {', '.join(keys)})"
    paired = f"count(*) {window} = 2 AND sum(net) {window} = 0 AND abs(net) = 1" if keys else "false"
    with duck.registered(db, {"_old": old.table, "_new": new.table}):
        db.execute(f"CREATE OR REPLACE TEMP TABLE _netted AS SELECT *, {paired} AS paired FROM ({net})")
    try:
        on = " AND ".join(f"now.{each} IS NOT DISTINCT FROM was.{each}" for each in keys) or "true"
        pairs = f"""(FROM _netted WHERE NOT paired OR net > 0) AS now
            LEFT JOIN (FROM _netted WHERE paired AND net < 0) AS was ON {on}"""
        moved = (f"bool_or(was.paired AND now.{each} IS DISTINCT FROM was.{each})" for each in columns.values())
        added, removed, changed, *flags = duck.row(
            db,
            f"""SELECT sum(now.net) FILTER (NOT now.paired AND now.net > 0), -sum(now.net) FILTER (now.net < 0),
                count(*) FILTER (now.paired), {", ".join(moved)} FROM {pairs}""",
        )
        shown = {
            "CASE WHEN now.paired THEN 'changed' WHEN now.net > 0 THEN 'added' ELSE 'removed' END": "_change",
            "abs(now.net)": "_copies",
        }
        for (name, column), flag in zip(columns.items(), flags, strict=True):
            taken = {*shown.values(), *columns}
            shown[f"now.{column}"] = _unused(name, taken) if name in shown.values() else name
            if flag:
                shown[f"was.{column}"] = _unused(f"{name}__was", taken)
        order = duck.names([*keys, *columns.values()], "now")
        query = f"SELECT {', '.join(shown)} FROM {pairs} ORDER BY {order}{'' if limit is None else f' LIMIT {limit}'}"
        table = db.sql(query).to_arrow_table().rename_columns(list(shown.values()))
    finally:
        db.execute("DROP TABLE _netted")
    return Difference(table, added or 0, removed or 0, changed, _column_changes(old.columns, new.columns))


def combined(db: duck.Connection, by_key: Mapping[str, Difference], *, with_calendar: bool) -> Difference:
    """The differences of several partitions, with each row's key in `_partition`, and perhaps its `calendar`."""
    is_taken = any("calendar" in map(str.lower, each.table.column_names) for each in by_key.values())
    labels = [f"{'_' * is_taken}calendar", "_partition"][not with_calendar :]
    shapes: dict[pa.Schema, list[pa.Table]] = {}
    for key, each in by_key.items():
        table = each.table.add_column(0, "_partition", repeated(unqualified(key), len(each.table)))
        if with_calendar:
            table = table.add_column(0, labels[0], repeated(calendar_of(key), len(table)))
        shapes.setdefault(table.schema, []).append(table)
    widest_first = sorted(shapes, key=len, reverse=True)
    tables = {f"_shape{n}": pa.concat_tables(shapes[schema]) for n, schema in enumerate(widest_first)}
    with duck.registered(db, tables):
        union = " UNION ALL BY NAME ".join(f"SELECT *, row_number() OVER () AS _version FROM {name}" for name in tables)
        table = db.sql(
            f"SELECT * EXCLUDE (_version) FROM ({union}) ORDER BY {duck.names(labels)}, _version"
        ).to_arrow_table()
    found = by_key.values()
    added, removed, changed = map(sum, zip(*((each.added, each.removed, each.changed) for each in found), strict=True))
    return Difference(
        table, added, removed, changed, list(dict.fromkeys(text for each in found for text in each.columns))
    )


def aligned(columns: Mapping[str, str], own: Mapping[str, str], other: Mapping[str, str]) -> str:
    """A column that a side lacks is NULL there. One whose type changed is compared as text, and so is an interval,
    since to SQL a month is 30 days."""
    expressions = []
    for name, column in columns.items():
        value = f"side.{duck.name(name)}" if name in own else f"NULL::{other[name]}"
        retyped = name in own and other.get(name, own[name]) != own[name]
        as_text = retyped or (own.get(name) or other[name]) == "INTERVAL"
        expressions.append(f"{value}{'::VARCHAR' if as_text else ''} AS {column}")
    return ", ".join(expressions)


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name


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
