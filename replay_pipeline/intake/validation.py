"""Checks of one delivery's rows, for empty keys and conflicting versions, and the wording of their errors."""

from collections.abc import Callable
from typing import Any

from replay_pipeline import duck
from replay_pipeline.errors import InputError
from replay_pipeline.intake.context import IngestContext, equal_rows
from replay_pipeline.timeline.as_of import in_scope

Row = dict[str, Any]


class DeliveryValidator:
    """Checks the rows in the view `arrived`, and builds errors that name the file and line."""

    def __init__(self, ctx: IngestContext, shown: str, place: Callable[[int], str]) -> None:
        self._ctx = ctx
        self._shown = shown
        self._place = place

    def error(self, problem: str, remedy: str, record: int | None = None) -> InputError:
        return InputError(self._shown, "" if record is None else self._place(record), problem, remedy)

    def check_required(self, availability: str | None) -> None:
        source = self._ctx.source
        roles = dict.fromkeys(source.identity, "part of the row's identity")
        if source.revision and source.kind == "log":
            roles[source.revision] = "the revision"
        if availability:
            roles[availability] = "the availability"
        if not roles:
            return
        firsts = ", ".join(f"min(_record) FILTER ({duck.name(column)} IS NULL)" for column in roles)
        found = zip(duck.row(self._ctx.db, f"SELECT {firsts} FROM incoming"), roles, strict=True)
        for record, column in sorted(each for each in found if each[0] is not None):
            raise self.error(f"{column} is empty, and it is {roles[column]}.", "Fill it in, or remove the row.", record)

    def has_duplicates(self, table: str, version: list[str]) -> bool:
        """A quick test. It compares hashes, so a collision can give a false positive, but never a false negative."""
        query = f"SELECT count(DISTINCT hash({duck.names(version)})) < count(*) FROM {table}"
        return bool(duck.row(self._ctx.db, query)[0])

    def check_agreement(self, table: str, version: list[str]) -> None:
        """Refuse a file that has one version with two sets of values."""
        window = f"OVER (PARTITION BY {duck.names(version)} ORDER BY _record)"
        firsts = f"SELECT *, first(_record) {window} AS _first FROM {table}"
        pairs = duck.rows(
            self._ctx.db,
            f"""
            SELECT later._record, later._first FROM ({firsts}) AS later JOIN {table} AS first ON first._record = _first
            WHERE NOT {equal_rows(self._ctx.values, "first", "later")} ORDER BY ALL LIMIT 1
            """,
        )
        for record, first in pairs:
            old, new = (self.row(f"FROM arrived WHERE _record = {each}") for each in (first, record))
            problem = (
                f"{self.version(new)} twice, with {self.difference(old, new)}. The first is at {self._place(first)}."
            )
            raise self.error(problem, self.remedy(), record)

    def remedy(self, *others: str) -> str:
        ways = ["Correct the file", *others, f'or set on_conflict = "last" under [sources.{self._ctx.name}].']
        return ", ".join(ways)

    def row(self, query: str) -> Row:
        """A row's values as text, for a message. Values outside the project's tenant scope are shown as `...`."""
        source, tenants = self._ctx.source, self._ctx.config.settings.project.tenants
        visible = in_scope(source.tenant, tenants) if source.tenant and tenants else "true"
        columns = [*source.columns, "_stated_at"]
        as_text = ", ".join(f"CASE WHEN {visible} THEN {duck.name(each)}::VARCHAR ELSE '...' END" for each in columns)
        return dict(zip(columns, duck.row(self._ctx.db, f"SELECT {as_text} FROM ({query}) LIMIT 1"), strict=True))

    def identity(self, row: Row) -> str:
        return ", ".join(f"{column} {self._value(row, column)}" for column in self._ctx.source.identity)

    def version(self, row: Row) -> str:
        source = self._ctx.source
        if source.kind == "log" and source.revision:
            return f"{self.identity(row)} has revision {row[source.revision]}"
        if source.kind == "log" and source.available_column:
            return f"{self.identity(row)} is available at {row[source.available_column]}"
        return f"{self.identity(row)} is {'in this dump' if source.kind == 'dump' else 'delivered at one time'}"

    def difference(self, old: Row, new: Row) -> str:
        differing = [column for column in self._ctx.values if old[column] != new[column]]
        pairs = (f"{column} {self._value(old, column)} and {self._value(new, column)}" for column in differing[:3])
        return ", ".join(pairs) or "different values"

    def _value(self, row: Row, column: str) -> str:
        if row[column] is None:
            return "empty"
        return repr(row[column][:80]) if self._ctx.source.columns[column] == "text" else str(row[column])
