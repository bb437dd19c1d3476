"""How a model's rows differ, summed over many partitions, without going through them one by one.

Rows are stored with the range of partitions that have them. So only where a range begins or ends can the difference
change, and from there it holds for all the partitions that follow. The counts are those that `diff` gives.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple

from replay_pipeline import duck
from replay_pipeline.analysis.plan.result import ColumnChange
from replay_pipeline.models.graph import Graph
from replay_pipeline.models.measures import NUMBER, measures
from replay_pipeline.runs.audit.differences import aligned
from replay_pipeline.store import StoreView, change_files, outputs
from replay_pipeline.store.ledger import ModelVersion
from replay_pipeline.store.storage import in_files


class Pair(NamedTuple):
    """A partition's published version, if it has one, and the planned one."""

    old: ModelVersion | None
    new: ModelVersion


@dataclass
class RowChanges:
    """The columns in `moved` have other values in some partition, or have them under other keys."""

    added: int = 0
    removed: int = 0
    changed: int = 0
    moved: set[str] = field(default_factory=set)


def row_changes(
    db: duck.Connection, store: StoreView, asset: str, pairs: Sequence[Pair], key: Sequence[str]
) -> RowChanges:
    totals, shapes = RowChanges(), dict[object, tuple[list[ModelVersion], list[ModelVersion]]]()
    for old, new in pairs:
        if old is None:
            totals.added += new.rows
        else:
            olds, news = shapes.setdefault((tuple(old.columns.items()), *new.columns.items()), ([], []))
            olds.append(old)
            news.append(new)
    for olds, news in shapes.values():
        before, after = olds[0].columns, news[0].columns
        columns = {name: f"c{place}" for place, name in enumerate(after | before)}
        sides = [
            *_ranges(store, asset, olds, aligned(columns, before, after), -1),
            *_ranges(store, asset, news, aligned(columns, after, before), 1),
        ]
        keys = [columns[name] for name in key] if all(name in before and name in after for name in key) else []
        _add(db, totals, " UNION ALL ".join(sides), columns, keys, len(olds))
    return totals


def column_changes(
    db: duck.Connection, graph: Graph, store: StoreView, asset: str, pairs: Sequence[Pair], moved: Collection[str]
) -> list[ColumnChange]:
    """A column's type is the last that it had, or that it gets, where the two differ.

    A number that only labels the rows has no sum, and is said to move only if no other column changes.
    """
    kinds: dict[str, tuple[str | None, str | None]] = {}
    compared = [pair for pair in pairs if pair.old] or pairs
    for old, new in compared:
        for name in new.columns | (before := old.columns if old else {}):
            both = before.get(name), new.columns.get(name)
            kinds[name] = both if both[0] != both[1] else kinds.get(name, both)
    listed = {name: both for name, both in kinds.items() if both[0] != both[1] or name in moved}
    shapes = {tuple(each.columns.items()): each.columns for pair in compared for each in pair if each}.values()
    labels = {
        name
        for columns in shapes
        for name in columns.keys() - measures(graph, asset, columns)
        if NUMBER.fullmatch(columns[name])
    }
    listed = {name: both for name, both in listed.items() if both[0] != both[1] or name not in labels} or listed
    sums = [_sums(db, store, asset, version, listed.keys() - labels) if version else {} for version in compared[-1]]
    return [
        ColumnChange(
            name,
            "added" if not then else "removed" if not now else "moved" if then == now else "retyped",
            then,
            now,
            *(each.get(name) for each in sums),
        )
        for name, (then, now) in listed.items()
    ]


def sums_of_each(
    db: duck.Connection, store: StoreView, asset: str, versions: Sequence[ModelVersion], column: str | None
) -> list[float | None]:
    """Each version's sum of a column, or else its number of rows. The versions have the same columns."""
    if column is None:
        return [each.rows for each in versions]
    ranges = " UNION ALL ".join(_ranges(store, asset, versions, f"side.{duck.name(column)}::DOUBLE AS value", 1))
    spans = f"SELECT first, last, sum(copies * value) AS total FROM ({ranges}) WHERE isfinite(value) GROUP BY ALL"
    query = f"""
        SELECT sum(total) FROM range({len(versions)}) AS versions(number)
        LEFT JOIN ({spans}) ON number BETWEEN first AND last GROUP BY number ORDER BY number
    """
    return [total for (total,) in duck.rows(db, query)]


def _ranges(store: StoreView, asset: str, versions: Sequence[ModelVersion], selected: str, sign: int) -> list[str]:
    """Queries for rows that count `copies` times in the versions numbered `first` to `last`."""
    columns, queries = versions[0].columns, []
    whole, chained = in_files({number: each.storage for number, each in enumerate(versions)})
    if whole:
        paths = store.blobs.paths(each.file for each in whole.values())
        files = duck.values(
            ({"name": path.stem, "number": number} for path, number in zip(paths, whole, strict=True)),
            {"name": "VARCHAR", "number": "INT"},
        )
        rows = (
            f"""SELECT {outputs.decoding(columns)}, _partition FROM """
            f"""{duck.parquet(dict.fromkeys(paths), "filename = '_partition'")}"""
        )
        queries.append(f"""
            SELECT {selected}, {sign} AS copies, file.number AS first, file.number AS last
            FROM ({rows}) AS side JOIN ({files}) AS file ON file.name = parse_filename(side._partition, true)
        """)
    if refs := {str(number): ref for number, ref in chained.items()}:
        labels, rows = change_files.ranges_query(columns, refs, partial(store.parent_of, asset), store.blobs.paths)
        # The labels come in an order of their own, in which runs of them are numbered as they are here.
        runs = ((shift, list(own)) for shift, own in groupby(range(len(labels)), lambda at: int(labels[at]) - at))
        records = ({"first": own[0], "last": own[-1], "shift": shift} for shift, own in runs)
        queries.append(f"""
            SELECT {selected}, {sign} * side._copies AS copies,
                greatest(side._first, run.first) + run.shift AS first, least(side._last, run.last) + run.shift AS last
            FROM ({rows}) AS side JOIN ({duck.values(records, dict.fromkeys(("first", "last", "shift"), "INT"))}) AS run
                ON side._first <= run.last AND side._last >= run.first
        """)
    return queries


def _add(
    db: duck.Connection, totals: RowChanges, ranges: str, columns: Mapping[str, str], keys: list[str], count: int
) -> None:
    row, key = ", ".join(columns.values()), ", ".join(keys)
    # `step` is by how much a row's copies, new less old, change at the partition numbered `at`.
    db.execute(f"""
        CREATE OR REPLACE TABLE steps AS SELECT {row}, "at", sum(step)::INT AS step
        FROM (SELECT {row}, unnest([first, last + 1]) AS "at", unnest([copies, -copies]) AS step FROM ({ranges}))
        WHERE "at" < {count} GROUP BY ALL HAVING sum(step) <> 0
    """)
    hashed = (
        f"hash(hash({', '.join([each] if each in keys else [*keys, f'hash({each})'])}))" for each in columns.values()
    )
    sums = (f"sum(step * ({value} >> 32)::BIGINT) <> 0" for value in hashed)
    moved = duck.row(db, f"""SELECT bool_or(COLUMNS(*)) FROM (SELECT {", ".join(sums)} FROM steps GROUP BY "at")""")
    totals.moved |= {name for name, flag in zip(columns, moved, strict=True) if flag}
    steps = f"""
        SELECT {"".join(f"{each}, " for each in keys)} "at",
            greatest(net, 0) - greatest(net - step, 0) AS added, greatest(-net, 0) - greatest(step - net, 0) AS removed
        FROM (SELECT *, sum(step) OVER (PARTITION BY {row} ORDER BY "at" ROWS UNBOUNDED PRECEDING)::INT AS net
            FROM steps)
    """
    changed = "0"
    if keys:  # an added and a removed row are one changed row while they alone have their key
        steps = f"""
            SELECT *, sum(added) OVER own AS all_added, sum(removed) OVER own AS all_removed
            FROM (SELECT {key}, "at", sum(added)::INT AS added, sum(removed)::INT AS removed FROM ({steps})
                GROUP BY ALL)
            WINDOW own AS (PARTITION BY {key} ORDER BY "at" ROWS UNBOUNDED PRECEDING)
        """
        changed = (
            "(all_added = 1 AND all_removed = 1)::INT - (all_added - added = 1 AND all_removed - removed = 1)::INT"
        )
    held = (f'coalesce(sum(({each})::BIGINT * ({count} - "at")), 0)' for each in ("added", "removed", changed))
    added, removed, paired = duck.row(db, f"SELECT {', '.join(held)} FROM ({steps})")
    db.execute("DROP TABLE steps")
    totals.added += added - paired
    totals.removed += removed - paired
    totals.changed += paired


def _sums(
    db: duck.Connection, store: StoreView, asset: str, version: ModelVersion, names: Collection[str]
) -> dict[str, float]:
    if not (numbers := [name for name in names if NUMBER.fullmatch(version.columns.get(name, ""))]):
        return {}
    whole, chained = in_files({asset: version.storage})
    if chained:
        rows = f"({store.changed_rows(asset, version.columns, chained[asset])})"
    else:
        rows = duck.parquet(store.blobs.paths([whole[asset].file]))
    sums = (
        f"{'fsum' if version.columns[name] in ('FLOAT', 'DOUBLE') else 'sum'}({duck.name(name)})" for name in numbers
    )
    found = duck.row(db, f"SELECT {', '.join(f'coalesce({each}, 0)' for each in sums)} FROM {rows}")
    return {name: float(value) for name, value in zip(numbers, found, strict=True) if math.isfinite(value)}
