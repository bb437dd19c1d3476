"""A large model's rows as changes from the partition before, so that a row is stored once for as long as it stays.

A change file has the model's columns, `_step` and `_removed`. Each step is one partition. A row with `_removed`
takes away all equal rows of earlier steps. A file may continue from a step of another, so steps form trees.
"""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from replay_pipeline import duck
from replay_pipeline.store.storage import ChangeRef

_OWN_NAMES = {"_step", "_removed", "_copies", "_first", "_last", "_label", "_file", "_total", "_order"}
_EXACT = r"U?(TINY|SMALL|BIG)INT|U?INTEGER|BOOLEAN|VARCHAR|BLOB|DATE|TIMESTAMP( WITH TIME ZONE)?|DECIMAL\([\d, ]+\)"
_FLOATS = ("FLOAT", "DOUBLE")
ParentOf = Callable[[ChangeRef], ChangeRef | None]


def can_hold(columns: Mapping[str, str]) -> bool:
    """Whether SQL can tell all values of these types apart. It cannot tell a month from 30 days, for one."""
    return all(map(_is_exact, columns.values())) and _OWN_NAMES.isdisjoint(map(str.lower, columns))


@cache
def _is_exact(kind: str) -> bool:
    return kind in _FLOATS or bool(re.fullmatch(rf"({_EXACT})(\[\])?", kind))


def distinguishing(columns: Mapping[str, str], of: str = "") -> list[str]:
    """The expressions in which equal rows agree. To SQL, 0.0 is -0.0."""
    values = {name: duck.names([name], of) for name in columns}
    signs = (f"({values[name]} = 0 AND signbit({values[name]}))" for name, kind in columns.items() if kind in _FLOATS)
    return [*values.values(), *signs]


def same_row(columns: Mapping[str, str], left: str, right: str) -> str:
    pairs = zip(distinguishing(columns, left), distinguishing(columns, right), strict=True)
    return " AND ".join(f"{one} IS NOT DISTINCT FROM {other}" for one, other in pairs)


def ancestry(ref: ChangeRef, parent_of: ParentOf, done: Container[object] = ()) -> Iterator[ChangeRef]:
    """A version's file and those that it continues, newest first, up to the first whose `node` is `done`."""
    current: ChangeRef | None = ref
    while current and current.node not in done:
        yield current
        current = parent_of(current)


@dataclass
class _Node:
    """A file, and what branches off at each of its steps: partitions by their labels, and other files."""

    file: str
    first_step: int
    branches: list[tuple[int, "_Node | str"]] = field(default_factory=list)


def version_query(
    columns: Mapping[str, str], ref: ChangeRef, parent_of: ParentOf, paths: Callable[[list[str]], list[Path]]
) -> str:
    """The rows of one version."""
    events = _events({"": ref}, parent_of, paths)[1]
    later = f"{same_row(columns, 'added', 'removed')} AND removed._step > added._step"
    removals = f"ANTI JOIN ({events} WHERE stored._removed) AS removed ON {later}" if ref.removes else ""
    return f"SELECT {duck.names(columns, 'added')} FROM ({events} WHERE NOT stored._removed) AS added {removals}"


def rows_query(
    columns: Mapping[str, str],
    versions: Mapping[str, ChangeRef],
    parent_of: ParentOf,
    paths: Callable[[list[str]], list[Path]],
    shown: str = "_label",
) -> str:
    """The rows of some versions, with what is `shown` of each one's `_label`, in SQL that any client can run.

    Labels are numbered so that those which see a step are a range. Then a join on that range hands each row out.
    A removal cuts that range short. Only on a branch does it leave a hole, which each label is then tested for.
    """
    labels, events = _events(versions, parent_of, paths)
    numbers = ";".join(f"{number}|{label}" for number, label in enumerate(labels))
    parts = f"SELECT string_split(unnest(string_split({duck.text(numbers)}, ';')), '|') AS part"
    named = f"SELECT _order, {shown} FROM (SELECT part[1]::INT AS _order, part[2] AS _label FROM ({parts}))"
    rows, outside_holes = f"{events} WHERE NOT stored._removed", ""
    if any(ref.removes for ref in versions.values()):
        removed = f"""
            SELECT {duck.names(columns)}, list([_step, _first, _last]) AS _total FROM ({events} WHERE stored._removed)
            GROUP BY {", ".join(distinguishing(columns))}
        """
        later = "_copies[1] > added._step AND _copies[2] BETWEEN added._first AND added._last"
        cut = "list_min([_copies[2] - 1 FOR _copies IN _total IF _copies[3] = _last])"
        rows = f"""
            SELECT * REPLACE (least(_last, {cut}) AS _last)
            FROM (SELECT added.*, [_copies FOR _copies IN removed._total IF {later}] AS _total
                  FROM ({rows}) AS added LEFT JOIN ({removed}) AS removed ON {same_row(columns, "added", "removed")})
        """
        holes = "nullif([_copies FOR _copies IN _total IF _copies[2] <= _last], [])"
        rows = f"SELECT * REPLACE ({holes} AS _total) FROM ({rows})"
        covering = "[1 FOR _copies IN added._total IF label._order BETWEEN _copies[2] AND _copies[3]]"
        outside_holes = f"WHERE CASE WHEN added._total IS NULL THEN true ELSE len({covering}) = 0 END"
    return f"""
        SELECT {duck.names(columns, "added")}, label.* EXCLUDE (_order) FROM ({rows}) AS added
        JOIN ({named}) AS label ON label._order BETWEEN added._first AND added._last {outside_holes}
    """


def ranges_query(
    columns: Mapping[str, str],
    versions: Mapping[str, ChangeRef],
    parent_of: ParentOf,
    paths: Callable[[list[str]], list[Path]],
    wanted: str | None = None,
) -> tuple[list[str], str]:
    """The same rows without handing them out: the labels, and rows that count `_copies` times, which may be negative,
    for the labels numbered `_first` to `_last`. `wanted` is a condition on those two."""
    labels, events = _events(versions, parent_of, paths)
    own = duck.names(columns, "added")
    added = f"SELECT {own}, 1 AS _copies, _first, _last FROM ({events} WHERE NOT stored._removed) AS added"
    added += f" WHERE {wanted}" if wanted else ""
    if not any(ref.removes for ref in versions.values()):
        return labels, added
    # Of the removals that follow each other on one branch, only the first finds the row.
    earlier = f"""
        PARTITION BY {", ".join(distinguishing(columns, "added"))}, added._step, added._first
        ORDER BY removed._first, removed._step RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW EXCLUDE GROUP
    """
    removed = f"{events} WHERE stored._removed"
    if wanted:
        alike = f"({removed} AND {wanted}) AS other ON {same_row(columns, 'own', 'other')}"
        removed = f"FROM ({removed}) AS own SEMI JOIN {alike}"
    removed = f"SELECT DISTINCT ON ({', '.join(distinguishing(columns))}, _step, _first) * FROM ({removed})"
    query = f"""
        {added} UNION ALL
        SELECT {own}, -1, removed._first, removed._last FROM ({events} WHERE NOT stored._removed) AS added
        JOIN ({removed}) AS removed ON {same_row(columns, "added", "removed")}
            AND removed._step > added._step AND removed._first BETWEEN added._first AND added._last
        QUALIFY removed._first > coalesce(max(removed._last) OVER ({earlier}), -1)
    """
    return labels, f"FROM ({query}) WHERE {wanted}" if wanted else query


def _events(
    versions: Mapping[str, ChangeRef], parent_of: ParentOf, paths: Callable[[list[str]], list[Path]]
) -> tuple[list[str], str]:
    """The labels in order, and the stored rows, each with the numbers of the first and last label that see its step."""
    labels, steps = _numbered(_trees(versions, parent_of))
    files = list(dict.fromkeys(file for file, *_ in steps))
    local = dict(zip(files, paths(files), strict=True))
    ranges = ";".join(f"{local[file].stem},{step},{first},{last}" for file, step, first, last in steps)
    return (
        labels,
        f"""
        SELECT stored.*, seen._first, seen._last FROM {duck.parquet(local.values(), "filename = '_file'")} AS stored
        JOIN (SELECT part[1] AS _file, part[2]::INT AS _step, part[3]::INT AS _first, part[4]::INT AS _last
              FROM (SELECT string_split(unnest(string_split({duck.text(ranges)}, ';')), ',') AS part)) AS seen
            ON seen._file = parse_filename(stored._file, true) AND seen._step = stored._step
    """,
    )


def _trees(versions: Mapping[str, ChangeRef], parent_of: ParentOf) -> list[_Node]:
    nodes: dict[object, _Node] = {}
    roots = []
    for label, ref in versions.items():
        for each in reversed(list(ancestry(ref, parent_of, nodes))):
            parent = parent_of(each)
            node = nodes[each.node] = _Node(each.file, parent.step + 1 if parent else each.start)
            if parent:
                nodes[parent.node].branches.append((parent.step, node))
            else:
                roots.append(node)
        nodes[ref.node].branches.append((ref.step, label))
    return roots


def _numbered(roots: list[_Node]) -> tuple[list[str], list[tuple[str, int, int, int]]]:
    """The labels in order, and for each step of each file the numbers of the first and the last that see it."""
    labels: list[str] = []
    steps = []
    for root in roots:
        path = [(root, iter(sorted(root.branches, key=lambda each: each[0])), list[int]())]
        while path:
            node, branches, firsts = path[-1]
            step, branch = next(branches, (0, None))
            if branch is None:
                steps += [(node.file, node.first_step + n, first, len(labels) - 1) for n, first in enumerate(firsts)]
                path.pop()
                continue
            firsts += [len(labels)] * (step - node.first_step + 1 - len(firsts))
            if isinstance(branch, str):
                labels.append(branch)
            else:
                path.append((branch, iter(sorted(branch.branches, key=lambda each: each[0])), []))
    return labels, steps
