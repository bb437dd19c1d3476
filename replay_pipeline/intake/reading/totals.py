"""Refuse a table with a row that adds up the others, since a model would count them all twice."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from replay_pipeline import duck
from replay_pipeline.intake.reading import hints, queries
from replay_pipeline.intake.reading.raw import IN_SETTINGS, RawTable, ReadError, excerpt, matches
from replay_pipeline.intake.reading.staging import ROWS, StagedColumn
from replay_pipeline.project.columns import is_number
from replay_pipeline.project.sources import ReadSettings, Source
from replay_pipeline.sql.guard import Select

_WORDS = (
    "totals?|sum|totaux|totale|totaal|totalt|summe|gesamt|gesamtsumme|insgesamt|gesamtergebnis|somme|suma|summa|soma|"
    "razem|celkem|toplam|yhteensä|i alt|итого|всего|[合总總小][计計]|합계"
)
_LABEL = rf"(?i)[ *_=\[(-]*(((grand|sub)[ -]?)?({_WORDS})([ :(].*)?|.* total|all|overall)[ *_=\]):.-]*"
_FOOTER = r"(average|avg|mean|median|source|note)s?\b.*"
_LAST_ROWS = 4  # such a footer may follow the totals
_TOLERANCE = 0.02  # totals are often taken before the rows are rounded
_FEWEST_UNLABELLED = 3


class TotalsCheck:
    """Looks at the first row and the last few of each file in ROWS."""

    def __init__(
        self,
        db: duck.Connection,
        cells: RawTable,
        columns: Sequence[StagedColumn],
        settings: ReadSettings,
        query: Select | None,
    ) -> None:
        self._db, self._cells, self._columns, self._settings, self._query = db, cells, columns, settings, query
        source = settings if isinstance(settings, Source) else None
        roles = [*source.identity, source.revision] if source else []
        self._has_key = bool(source and source.key)
        self._numbers = [each for each in columns if is_number(each.declared) and each.name not in roles]
        self._undeclared = sorted(set(range(len(cells.headers))) - {each.position for each in columns})
        self._texts = [each for each in columns if each.declared == "text"]
        self._labelled = (
            f"coalesce({' OR '.join(['false', *(matches(each.value, _LABEL) for each in self._texts)])}, false)"
        )

    def run(self, rows: int) -> None:
        if rows < 2 or not self._numbers:
            return
        for part, record, *values in duck.rows(self._db, self._suspects(rows)):
            row = dict(zip(self._columns, values, strict=True))
            if column := next((each for each in self._texts if is_label(row[each] or "")), None):
                self._check_labelled(part, record, row, column)
            else:
                self._check_unlabelled(part, record, row)

    def _suspects(self, rows: int) -> str:
        edges = ", ".join(str(each) for each in (0, *range(max(rows - _LAST_ROWS, 1), rows)))
        if self._cells.has_parts:
            last = f"range(greatest(min(rowid), max(rowid) + 1 - {_LAST_ROWS}), max(rowid) + 1)"
            edges = f"SELECT unnest([min(rowid)] || {last}) FROM {ROWS} GROUP BY _part"
        blank = [f"{each.value} IS NULL" for each in self._columns if not is_number(each.declared)]
        blank.append(f"({' OR '.join(f'{each.value} IS NULL' for each in self._columns)})")
        # A row with an empty key is refused anyway.
        unlabelled = "true" if self._undeclared else " AND ".join(blank)
        suspect = self._labelled if self._has_key else f"{self._labelled} OR ({unlabelled})"
        values = (
            f"{each.value}::DOUBLE" if is_number(each.declared) else f"{each.value}::VARCHAR" for each in self._columns
        )
        return f"""
            SELECT {self._cells.part}, rowid + 1, {", ".join(values)} FROM {ROWS}
            WHERE rowid IN ({edges}) AND ({suspect}) ORDER BY rowid DESC
        """

    def _check_labelled(self, part: int, record: int, row: dict[StagedColumn, Any], column: StagedColumn) -> None:
        """The other rows may include subtotals, or leave out what follows the totals."""
        label, others = row[column], f"rowid + 1 <> {record}"
        if self._query and "unpivot" in self._query.body.lower():  # a row of the file is then several
            others = f"{column.value} IS DISTINCT FROM {duck.text(label)}"
            row = row | self._sums(part, f"NOT ({others})")
        for condition in (others, f"{others} AND rowid < {record}", f"{others} AND NOT {self._labelled}"):
            sums = self._sums(part, condition)
            if total := next((each for each in self._numbers if _adds_up(row[each], sums[each])), None):
                is_no_record = matches(column.value, f"{_LABEL}|{_FOOTER}")
                left_out = f"{self._cells.part} = {part} AND {is_no_record} AND NOT ({condition})"
                labels = duck.rows(self._db, f"SELECT DISTINCT {column.value} FROM {ROWS} WHERE {left_out} ORDER BY 1")
                raise self._error(record, column.position, total, label, [each for (each,) in labels])

    def _check_unlabelled(self, part: int, record: int, row: dict[StagedColumn, Any]) -> None:
        """Its numbers must be sums. It has its label in an undeclared column, or alone leaves a column empty."""
        others, filled = f"rowid + 1 <> {record}", [each for each in self._numbers if row[each] is not None]
        totals = [each for each in filled if _adds_up(row[each], self._whole_sums[part][each] - row[each])]
        if totals and self._undeclared:
            cells = ", ".join(f"trim({self._cells.cell(each, 'text').value})" for each in self._undeclared)
            found = duck.row(self._db, f"SELECT {cells} FROM {self._cells.relation} LIMIT 1 OFFSET {record - 1}")
            for position, label in zip(self._undeclared, found, strict=True):
                if is_label(label or ""):
                    raise self._error(record, position, totals[0], label, [label])
        if not totals or totals != filled or any(row[each] for each in row if not is_number(each.declared)):
            return
        counted = ", ".join(f"count({each.value})" for each in self._columns)
        rows, *counts = duck.row(
            self._db, f"SELECT count(*), {counted} FROM {ROWS} WHERE {self._cells.part} = {part} AND {others}"
        )
        for column, count in zip(self._columns, counts, strict=True):
            if row[column] is None and count == rows >= _FEWEST_UNLABELLED:
                raise self._error(record, column.position, filled[0], None, self._settings.null)

    @cached_property
    def _whole_sums(self) -> dict[int, dict[StagedColumn, Any]]:
        found = duck.rows(self._db, f"SELECT {self._cells.part}, {self._summed} FROM {ROWS} GROUP BY ALL")
        return {part: dict(zip(self._numbers, sums, strict=True)) for part, *sums in found}

    @property
    def _summed(self) -> str:
        return ", ".join(f"sum({each.value}::DOUBLE)" for each in self._numbers)

    def _sums(self, part: int, condition: str) -> dict[StagedColumn, float | None]:
        query = f"SELECT {self._summed} FROM {ROWS} WHERE {self._cells.part} = {part} AND {condition}"
        return dict(zip(self._numbers, duck.row(self._db, query), strict=True))

    def _error(
        self, record: int, position: int, total: StagedColumn, label: str | None, left_out: Sequence[str]
    ) -> ReadError:
        query = _without(
            self._cells.headers[position].strip() or f"column{position}", left_out if label else [None, *left_out]
        )
        way = hints.advice("it holds totals", query)
        if self._query:
            way = f"If it holds totals, put this around your query:\n{query.replace('FROM file', 'FROM (...)', 1)}"
        row = f"the row {excerpt(label)}" if label else "this row"
        error = ReadError(
            self._cells.place(record),
            f"{row} looks like a row of totals: its {total.name} is the sum of the other rows.",
            f"If it is a record like any other, set keep_totals = true {IN_SETTINGS}. {way}",
        )
        error.without_totals = query
        return error


def is_label(text: str) -> bool:
    """
    >>> [is_label(each) for each in ("Total", "GRAND TOTAL:", "**Summe**", "East total", "TotalEnergies", "All Saints")]
    [True, True, True, True, False, False]
    """
    return bool(re.fullmatch(_LABEL, text))


def totals_hint(error: ReadError, cells: RawTable, settings: ReadSettings) -> str | None:
    """For a label that stands in a column of numbers or dates."""
    if not (error.cell and cells.is_for_people and is_label(error.cell[1])):
        return None
    header = hints.header_of(error.column, cells.headers, settings)
    return hints.advice("this row holds totals", _without(header, [error.cell[1]]))


def _adds_up(value: float | None, total: float | None) -> bool:
    return value is not None and total is not None and abs(value - total) < _TOLERANCE * abs(total)


def _without(header: str, labels: Sequence[str | None]) -> str:
    """The query for the rows that have none of these values in a column."""
    conditions = ("IS NOT NULL" if label is None else f"IS DISTINCT FROM {duck.text(label)}" for label in labels)
    return f"SELECT * FROM file WHERE {' AND '.join(f'{queries.name(header)} {each}' for each in conditions)}"
