"""Whether two tables have the same rows, but for the last digits of floats."""

from collections.abc import Iterable, Sequence

from replay_pipeline import duck
from replay_pipeline.sql.sandbox import Rows

_PRECISION = {"DOUBLE": 9, "FLOAT": 5}


def agree(db: duck.Connection, one: Rows, other: Rows, names: Sequence[str]) -> bool:
    """In these columns. Rows are paired in the order of their other values, and then of their rounded floats."""
    if len(one.table) != len(other.table) or not (names and len(one.table)):
        return len(one.table) == len(other.table)
    if one.table.select(names).equals(other.table.select(names)):
        return True
    floats = [name for name in names if one.columns[name] == other.columns[name] in _PRECISION]
    as_text = {name: "::VARCHAR" * (one.columns[name] != other.columns[name]) for name in names if name not in floats}
    exact = ", ".join(duck.name(name) + cast for name, cast in as_text.items()) or "0"
    values = "".join(f", {duck.name(name)}::DOUBLE AS x{place}" for place, name in enumerate(floats))
    with duck.registered(db, {"_old": one.table, "_new": other.table}):
        sides = [f"(SELECT hash({exact}) AS exact{values} FROM {each})" for each in ("_old", "_new")]
        order, same = ["exact"], ["a.exact = b.exact"]
        for place, name in enumerate(floats):
            own, digits = f"x{place}", _PRECISION[one.columns[name]]
            (largest,) = duck.row(db, f"SELECT max(abs({own})) FILTER (isfinite({own})) FROM {sides[0]}")
            order.append(f"round({own} / {largest or 1.0:.17e}, {digits})")
            allowed = f"abs(a.{own}) * 1e-{digits} + {min((largest or 0.0) * 1e-15, 1e-9):.17e}"
            same.append(
                f"(a.{own} IS NOT DISTINCT FROM b.{own} OR isfinite(a.{own}) AND abs(a.{own} - b.{own}) <= {allowed})"
            )
        order += [f"x{place}" for place in range(len(floats))]
        a, b = (f"(SELECT *, row_number() OVER (ORDER BY {', '.join(order)}) AS n FROM {each})" for each in sides)
        return not duck.rows(
            db, f"FROM {a} AS a JOIN {b} AS b USING (n) WHERE ({' AND '.join(same)}) IS NOT TRUE LIMIT 1"
        )


def steady_columns(db: duck.Connection, rows: Rows, others: Iterable[Rows], names: Sequence[str]) -> list[str] | None:
    """Of these columns, as many as all the tables agree in together. None if even their numbers of rows differ.

    Those with the most values are tried first. So where `row_number` breaks a tie, the key stays and the number goes.
    """
    kept = list(names)
    for other in others:
        if not agree(db, rows, other, []):
            return None
        if not agree(db, rows, other, kept):
            with duck.registered(db, {"_rows": rows.table}):
                counted = ", ".join(f"count(DISTINCT {duck.name(name)})" for name in kept)
                variety = dict(zip(kept, duck.row(db, f"SELECT {counted} FROM _rows"), strict=True))
            kept = _agreeing(db, rows, other, [], sorted(kept, key=lambda name: -variety[name]))
    return [name for name in names if name in kept]


def _agreeing(db: duck.Connection, one: Rows, other: Rows, kept: list[str], tried: list[str]) -> list[str]:
    """By halves, since most columns agree."""
    if agree(db, one, other, [*kept, *tried]):
        return [*kept, *tried]
    if len(tried) == 1:
        return kept
    half = len(tried) // 2
    return _agreeing(db, one, other, _agreeing(db, one, other, kept, tried[:half]), tried[half:])
