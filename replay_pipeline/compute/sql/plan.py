"""All that is known of one query's needs. It follows from the text and the inputs' columns, never from rows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from replay_pipeline import duck
from replay_pipeline.compute.inputs import InputRef
from replay_pipeline.compute.sql import tree
from replay_pipeline.compute.sql.columns import named_columns
from replay_pipeline.compute.sql.row_wise import CARRIED, INPUT, carrying_intervals
from replay_pipeline.compute.sql.tree import NotUnderstood
from replay_pipeline.compute.sql.windows import Window, window_of
from replay_pipeline.compute.types import output_columns
from replay_pipeline.errors import BuildError
from replay_pipeline.store.change_files import can_hold
from replay_pipeline.timeline.versions import empty

Columns = Mapping[str, str]


@dataclass(frozen=True)
class RowWise:
    """A model as a query over intervals. `columns` are its output's, and `reads` its input's."""

    sql: str
    reads: tuple[str, ...]
    columns: tuple[tuple[str, str], ...]

    def over(self, relation: str) -> str:
        """`relation` has the input's columns, `_known_from` and `_known_to`. The result has the last two as well."""
        return f"WITH {INPUT} AS (SELECT {duck.names([*self.reads, *CARRIED])} FROM {relation}) {self.sql}"


class QueryPlan:
    """Each answer is worked out when it is first asked for. Two threads that race find the same."""

    def __init__(self, body: str, declared: Columns) -> None:
        self._body = body
        self._declared = declared
        self._row_wise: dict[object, RowWise | str] = {}
        self._windows: dict[object, Window | None] = {}
        self._words: list[frozenset[str] | None] = []
        self._tree: list[tree.Tree | str] = []

    def row_wise(self, db: duck.Connection, read: InputRef, columns: Columns) -> RowWise | str:
        """Or else the construct that rules it out."""
        if (key := tuple(columns.items())) not in self._row_wise:
            try:
                self._row_wise[key] = self._as_row_wise(db, read, columns)
            except NotUnderstood as construct:
                self._row_wise[key] = str(construct)
        return self._row_wise[key]

    def window(self, db: duck.Connection, read: InputRef, columns: Columns) -> Window | None:
        if (key := (read, *columns.items())) not in self._windows:
            found = None
            with suppress(NotUnderstood, RecursionError):
                found = window_of(db, self._parsed(db), str(read).lower(), columns)
            self._windows[key] = found
        return self._windows[key]

    def words(self, db: duck.Connection) -> frozenset[str] | None:
        """The names of all columns that it may use, or None for all."""
        if not self._words:
            found = None
            with suppress(NotUnderstood, RecursionError):
                found = named_columns(self._parsed(db))
            self._words.append(found)
        return self._words[0]

    def _parsed(self, db: duck.Connection) -> tree.Tree:
        if not self._tree:
            try:
                self._tree.append(tree.parse(db, self._body))
            except NotUnderstood as construct:
                self._tree.append(str(construct))
        if isinstance(found := self._tree[0], str):
            raise NotUnderstood(found)
        return found

    def _as_row_wise(self, db: duck.Connection, read: InputRef, columns: Columns) -> RowWise:
        sql = carrying_intervals(db, self._parsed(db))
        if any(name.lower() in CARRIED for name in columns):
            raise NotUnderstood(f"the name {' or '.join(CARRIED)}")
        nothing = f"({empty({**columns, **dict.fromkeys(CARRIED, 'BIGINT')})})"
        try:
            plain = db.sql(f"WITH {duck.name(read.asset)} AS ({empty(columns)}) FROM ({self._body}\n)")
            carrying = db.sql(RowWise(sql, tuple(columns), ()).over(nothing))
            found = list(zip(plain.columns, plain.types, strict=True))
            output, expressions = output_columns(found, self._declared)
        except (duck.Error, BuildError):
            raise NotUnderstood("an aggregate") from None
        if list(zip(carrying.columns, carrying.types, strict=True))[: -len(CARRIED)] != found:
            raise NotUnderstood("the names of its columns")
        if not can_hold(output):
            raise NotUnderstood("the type or name of a column")
        converted = f"SELECT {', '.join([*expressions, *CARRIED])} FROM ({sql})"
        return RowWise(converted, tuple(columns), tuple(output.items()))
