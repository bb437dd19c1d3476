"""The tables that one pass makes on its way. Each row has the span of partitions, by number, that holds it."""

import re
import uuid
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from replay_pipeline import duck

FROM, TO = "_known_from", "_known_to"
# Values of these types may be equal to SQL and yet differ.
_INEXACT = re.compile(r"INTERVAL|(DOUBLE|FLOAT).|.(DOUBLE|FLOAT)")
_FLOATS = ("DOUBLE", "FLOAT")
_COUNTED = 4096


class NotWorthIt(Exception):
    """These rows are better computed one partition at a time. The text says why."""


class Kept(NamedTuple):
    """A table. `span` is the mean number of partitions that hold a row, and `ended` counts the rows that go."""

    name: str
    rows: int
    span: float
    ended: int


def listed(*columns: Iterable[str]) -> str:
    """With the span last."""
    return ", ".join([*sorted({name for each in columns for name in each}), FROM, TO])


def by(columns: Iterable[str]) -> str:
    return f"PARTITION BY {names}" if (names := ", ".join(columns)) else ""


def latest_end(columns: Iterable[str]) -> str:
    """The latest end among the rows that have the same columns, and begin no later."""
    return f"max({TO}) OVER ({by(columns)} ORDER BY {FROM} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"


def covered(rows: str, columns: Sequence[str]) -> str:
    """Spans that do not overlap, in which there is any row with these values."""
    earlier = f"SELECT {listed(columns)}, {latest_end(columns)} AS _end FROM ({rows})"
    cut = f"* EXCLUDE (_end) REPLACE (greatest({FROM}, _end) AS {FROM})"
    return f"SELECT {cut} FROM ({earlier}) WHERE {TO} > coalesce(_end, 0)"


class Scratch:
    """No table grows much past `most_rows`. `partitions` is how many there are."""

    def __init__(self, db: duck.Connection, partitions: int, most_rows: int) -> None:
        self.db = db
        self.partitions = partitions
        self._most_rows = most_rows
        self._prefix = f"scratch_{uuid.uuid4().hex}"
        self._made: list[str] = []
        self._kept: dict[Sequence[str], Kept] = {}

    def close(self) -> None:
        for each in self._made:
            self.db.execute(f"DROP {each}")

    def table(self, query: str) -> str:
        """For rows that need no limit."""
        self.db.execute(f"CREATE TABLE {(name := f'{self._prefix}_{len(self._made)}')} AS {query}")
        self._made.append(f"TABLE {name}")
        return name

    def keep(self, *queries: str) -> Kept:
        """Raises duck.Error where they give too many rows.

        A LIMIT would hold the query to one thread. So one row in some thousands draws from a sequence, which runs out.
        """
        if queries not in self._kept:
            counter = f"{self._prefix}_rows_{len(self._made)}"
            self.db.execute(f"CREATE SEQUENCE {counter} MAXVALUE {max(2, self._most_rows // _COUNTED)}")
            self._made.append(f"SEQUENCE {counter}")
            counting = f"CASE WHEN random() * {_COUNTED} < 1 THEN nextval('{counter}') > 0 ELSE true END"
            first, *others = (f"FROM ({each}) WHERE {counting}" for each in queries)
            name = self.table(first)
            for each in others:
                self.db.execute(f"INSERT INTO {name} {each}")
            self._kept[queries] = self._measured(name)
        return self._kept[queries]

    def merged(self, query: str | Kept) -> Kept:
        """Where a row ends and an equal one begins, the two become one. Most rows have no equal, and are left alone."""
        table = query if isinstance(query, Kept) else self.keep(query)
        kinds = {name: kind for name, kind in self.types(f"FROM {table.name}").items() if name not in (FROM, TO)}
        if not table.ended or any(map(_INEXACT.search, kinds.values())):
            return table
        if (key := ("merged", table.name)) not in self._kept:
            hashed, rows = f"hash({duck.names(kinds) or 0})", f"FROM {table.name}"
            meeting = self.table(f"""
                SELECT DISTINCT _hash FROM (SELECT {hashed} AS _hash, {FROM} AS _at {rows} WHERE {FROM} > 0)
                SEMI JOIN (SELECT {hashed} AS _hash, {TO} AS _at {rows} WHERE {TO} < {self.partitions})
                USING (_hash, _at)
            """)
            found = table
            if duck.rows(self.db, f"FROM {meeting} LIMIT 1"):
                joined, alone = (f"{rows} {kind} JOIN {meeting} ON {hashed} = _hash" for kind in ("SEMI", "ANTI"))
                found = self._measured(self.table(f"{alone} UNION ALL BY NAME ({_joined_up(joined, kinds)})"))
            self._kept[key] = found
        return self._kept[key]

    def types(self, query: str) -> dict[str, str]:
        relation = self.db.sql(query)
        return dict(zip(relation.columns, map(str, relation.types), strict=True))

    def overlaps(self, table: Kept, columns: Iterable[str]) -> bool:
        """Whether any partition has two rows with the same values."""
        return bool(duck.rows(self.db, f"SELECT 1 FROM {table.name} QUALIFY {FROM} < {latest_end(columns)} LIMIT 1"))

    def is_exact(self, table: Kept, columns: Sequence[str]) -> bool:
        """Whether all values that SQL takes as equal are the same, so that one can stand for the others."""
        types = self.types(f"FROM {table.name}")
        if any(_INEXACT.search(types[name]) for name in columns):
            return False
        zeros = " OR ".join(f"({name} = 0 AND signbit({name}))" for name in columns if types[name] in _FLOATS)
        return not (zeros and duck.rows(self.db, f"SELECT 1 FROM {table.name} WHERE {zeros} LIMIT 1"))

    def _measured(self, name: str) -> Kept:
        measures = f"count(*), coalesce(avg({TO} - {FROM}), 0), count(*) FILTER ({TO} < {self.partitions})"
        return Kept(name, *duck.row(self.db, f"SELECT {measures} FROM {name}"))


def _joined_up(rows: str, kinds: dict[str, str]) -> str:
    """A beginning cancels an end at the same place. Of those that remain, the nth beginning goes with the nth end."""
    names = [*map(duck.name, kinds)]
    signs = [f"signbit({duck.name(name)})" for name, kind in kinds.items() if kind in _FLOATS]
    events = f"SELECT *, unnest([{FROM}, {TO}]) AS _at, unnest([1, -1]) AS _copies FROM ({rows})"
    net = f"""
        SELECT {", ".join([*names, "_at"])}, sum(_copies)::BIGINT AS _net FROM ({events})
        GROUP BY {", ".join([*names, *signs, "_at"])} HAVING _net <> 0
    """
    ends = (
        f"unnest(list_sort(flatten(list(repeat([_at], abs(_net))) FILTER (_net {sign} 0)))) AS {name}"
        for sign, name in ((">", FROM), ("<", TO))
    )
    return f"SELECT {', '.join([*names, *ends])} FROM ({net}) GROUP BY {', '.join([*names, *signs]) or '()'}"
