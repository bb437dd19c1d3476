"""Joins of rows with spans. A pair holds where both rows do. A row is unmatched wherever none of its pairs holds."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations

from replay_pipeline.compute.one_pass.scratch import FROM, TO, Kept, NotWorthIt, Scratch, covered, latest_end, listed
from replay_pipeline.sql.relations import Expression, Names, OuterJoin

# Rows that hold in less than this share of the partitions have many versions, few of which meet another side's.
_SHORT = 1 / 8


def inner_join(
    scratch: Scratch, sides: Sequence[Kept], conditions: Iterable[Expression], columns: Iterable[str]
) -> str:
    tables, on = [each.name for each in sides], [each.sql for each in conditions]
    names = [f"_side{place}" for place in range(len(sides))]

    def span(of: Sequence[str]) -> tuple[str, str]:
        begins, ends = (", ".join(f"{each}.{column}" for each in of) for column in (FROM, TO))
        return f"greatest({begins})", f"least({ends})"

    for one, other in combinations(names, 2):
        if len(sides) == 2:
            on += [f"{one}.{FROM} < {other}.{TO}", f"{other}.{FROM} < {one}.{TO}"]
        else:  # in this form, DuckDB cannot take it for a reason to join these two first
            on += [" < ".join(span([one, other]))]
    short = [place for place, each in enumerate(sides) if each.span < _SHORT * scratch.partitions]
    if len(short) > 1:  # they are also joined on a stretch of time, and a pair counts in the one where it begins
        width = max(1, *(math.ceil(sides[place].span) for place in short))
        for place in short:
            stretches = f"unnest(range({FROM} // {width}, ({TO} - 1) // {width} + 1))"
            tables[place] = f"(SELECT *, {stretches} AS _stretch FROM {tables[place]})"
        first, *others = (names[place] for place in short)
        on += [f"{first}._stretch = {each}._stretch" for each in others]
        on += [f"{span([first, *others])[0]} // {width} = {first}._stretch"]
    begin, end = span(names)
    values = ", ".join([*sorted(columns), f"{begin} AS {FROM}", f"{end} AS {TO}"])
    sources = ", ".join(f"{table} AS {name}" for table, name in zip(tables, names, strict=True))
    return f"SELECT {values} FROM {sources} WHERE {' AND '.join(on)}"


def outer_join(scratch: Scratch, join: OuterJoin, left: Kept, right: Kept, needed: Names) -> str:
    own = {"_left": needed & join.left.provides}
    own |= {"_right": needed & join.right.provides} if join.kind == "full" else {}
    sides = {"_left": _numbered(left, "_left"), "_right": _numbered(right, "_right")}
    numbers = [f"{side}{suffix}" for side in own for suffix in ("", "_from", "_to")]
    shown = frozenset() if join.kind == "mark" else needed - {join.found}
    pairs = scratch.keep(inner_join(scratch, [*sides.values()], join.conditions, [*shown, *numbers]))
    if join.kind == "single" and scratch.overlaps(pairs, ["_left"]):
        raise NotWorthIt("a subquery gives more than one row")
    parts = [] if join.kind == "mark" else [(shown, True, pairs.name)]
    for side, columns in own.items():
        whole = f"(SELECT {side} FROM {pairs.name} WHERE {FROM} = {side}_from AND {TO} = {side}_to)"
        rest = scratch.table(f"FROM {sides[side].name} ANTI JOIN {whole} USING ({side})")
        partial = f"SELECT {side}, {side}_from, {FROM}, {TO} FROM {pairs.name} SEMI JOIN {rest} USING ({side})"
        values = f"(SELECT {', '.join([side, *columns])} FROM {rest})"
        parts += [(columns, False, f"{values} JOIN ({_gaps(partial, rest, side)}) USING ({side})")]
        if join.kind == "mark":
            parts += [(columns, True, f"{values} JOIN ({covered(partial, [side])}) USING ({side})")]
            parts += [(columns, True, f"{sides[side].name} SEMI JOIN {whole} USING ({side})")]
    selects = (f"(SELECT {listed(columns)}, {found} AS {join.found} FROM {rows})" for columns, found, rows in parts)
    return " UNION ALL BY NAME ".join(selects)


def _numbered(table: Kept, side: str) -> Kept:
    own = f"rowid AS {side}, {FROM} AS {side}_from, {TO} AS {side}_to"
    return table._replace(name=f"(SELECT *, {own} FROM {table.name})")


def _gaps(pairs: str, rows: str, side: str) -> str:
    """Before each pair, and before a last one of no length at the row's end, there may be a gap."""
    ended = f"{pairs} UNION ALL SELECT {side}, {side}_from, {TO}, {TO} FROM {rows}"
    gaps = f"SELECT {side}, coalesce({latest_end([side])}, {side}_from) AS _begin, {FROM} AS _end FROM ({ended})"
    return f"SELECT {side}, _begin AS {FROM}, _end AS {TO} FROM ({gaps}) WHERE _begin < _end"
