"""Aggregates and windows of rows with spans."""

from collections.abc import Mapping, Sequence

from replay_pipeline import duck
from replay_pipeline.compute.one_pass.joins import inner_join
from replay_pipeline.compute.one_pass.scratch import FROM, TO, Kept, NotWorthIt, Scratch, listed
from replay_pipeline.compute.one_pass.segments import Segments, can_run_on
from replay_pipeline.sql import aggregates as a
from replay_pipeline.sql.relations import SEGMENT, Call, Expression, Names, Window, columns_of


def aggregate(scratch: Scratch, rows: Kept, keys: Sequence[str], calls: Mapping[str, Call]) -> str:
    if not scratch.is_exact(rows, keys):
        raise NotWorthIt("a group's keys are equal, and yet may differ")
    kinds = scratch.types(f"SELECT {_selected(calls)} FROM {rows.name}") if calls else {}
    running = {name: call for name, call in calls.items() if can_run_on(call, kinds[name])}
    segments = Segments(scratch, rows, keys, running, is_always=not keys)
    alike: dict[tuple[str, bool], dict[str, Call]] = {}
    for name, call in calls.items():
        if name not in running:
            has_parts = call.function in a.OF_ITS_PARTS and not call.is_distinct
            alike.setdefault((call.condition, has_parts), {})[name] = call
    values, joins = [*keys, *running], ""
    for place, ((condition, has_parts), own) in enumerate(alike.items()):
        table = (_from_parts if has_parts else _from_rows)(
            scratch, segments, f"FROM {rows.name} WHERE {condition}", own
        )
        joins += f" LEFT JOIN {table} AS _calls{place} ON _calls{place}.{SEGMENT} = _own.rowid"
        for name, call in own.items():
            for_none = f"(SELECT {call.whole.sql} FROM {rows.name} WHERE false)"
            values += [f"CASE WHEN _calls{place}.{SEGMENT} IS NULL THEN {for_none} ELSE {name} END AS {name}"]
    return f"SELECT {', '.join([*values, f'_own.{FROM}', f'_own.{TO}'])} FROM {segments.table} AS _own{joins}"


def _selected(calls: Mapping[str, Call]) -> str:
    return ", ".join(f"{call.whole.sql} AS {name}" for name, call in calls.items())


def _from_rows(scratch: Scratch, segments: Segments, rows: str, calls: Mapping[str, Call]) -> str:
    pieces = segments.pairs(rows, in_pieces=bool(duck.rows(scratch.db, f"SELECT 1 {rows} LIMIT 1")))
    values = f"{SEGMENT}, {_selected(calls)}, 0 AS {FROM}, 0 AS {TO}"
    return scratch.keep(*(f"SELECT {values} FROM ({each}) GROUP BY {SEGMENT}" for each in pieces)).name


def _from_parts(scratch: Scratch, segments: Segments, rows: str, calls: Mapping[str, Call]) -> str:
    """Rows with the same key and span are aggregated first."""
    parts = [f"{call.function}({call.argument}) AS {name}" for name, call in calls.items()]
    wholes = [f"{call.function}({name}) AS {name}" for name, call in calls.items()]
    partial = f"SELECT {listed(segments.keys)}, {', '.join(parts)} FROM ({rows}) GROUP BY {listed(segments.keys)}"
    (pairs,) = segments.pairs(partial, in_pieces=False)
    return scratch.table(f"SELECT {SEGMENT}, {', '.join(wholes)} FROM ({pairs}) GROUP BY {SEGMENT}")


def window(scratch: Scratch, rows: Kept, step: Window, calls: Mapping[str, Expression], needed: Names) -> str:
    """A row changes more often than the few columns that a window reads. So where those tell the rows apart, the
    window is computed on them alone."""

    def computed(rows: str, segments: Segments, carried: Sequence[str]) -> Kept:
        values = ", ".join([*carried, *(f"{call.sql} AS {name}" for name, call in calls.items())])
        own = (f"SELECT {values}, _begin AS {FROM}, _end AS {TO} FROM ({each})" for each in segments.pairs(rows))
        return scratch.keep(*(f"FROM ({each}) WHERE {step.only or 'true'}" for each in own))

    segments, carried = Segments(scratch, rows, step.keys, {}), sorted(needed - calls.keys())
    if step.only:
        chosen = computed(f"SELECT *, rowid AS _row FROM {rows.name}", segments, ["_row"])
        return (
            f"FROM (SELECT {', '.join(['rowid AS _row', *carried])} FROM {rows.name}) JOIN {chosen.name} USING (_row)"
        )
    read = sorted((columns_of(calls.values()) | {*step.keys}) - step.ties)
    if segments.copies > 2 * rows.rows and scratch.is_exact(rows, read):
        narrow = scratch.merged(f"SELECT {listed(read)} FROM {rows.name}")
        if not scratch.overlaps(narrow, [*step.keys, *step.order]):
            untied = f"SELECT {', '.join(['*', *(f'0 AS {each}' for each in step.ties)])} FROM {narrow.name}"
            found = computed(
                untied, Segments(scratch, narrow, step.keys, {}), [f"{each} AS {each}_read" for each in read]
            )
            same = (Expression(f"{each} IS NOT DISTINCT FROM {each}_read") for each in read)
            return inner_join(scratch, [rows, scratch.merged(found)], same, needed)
    return f"FROM {computed(f'FROM {rows.name}', segments, carried).name}"
