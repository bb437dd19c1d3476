"""Create the typed view `incoming` from a format's raw columns."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from zoneinfo import ZoneInfo

from replay_pipeline import duck
from replay_pipeline.intake.reading import zones
from replay_pipeline.intake.reading.dates import Kind
from replay_pipeline.intake.reading.fallback import FallbackParser
from replay_pipeline.intake.reading.headers import HeaderMatcher
from replay_pipeline.intake.reading.hints import query_hint
from replay_pipeline.intake.reading.raw import IN_SETTINGS, RawTable, ReadError, Scratch, not_together
from replay_pipeline.intake.reading.staging import RECORD, ROWS, StagedColumn, stage
from replay_pipeline.intake.reading.totals import TotalsCheck, totals_hint
from replay_pipeline.project.columns import is_number, sql_type
from replay_pipeline.project.sources import ReadSettings
from replay_pipeline.project.times import occurrences
from replay_pipeline.sql.guard import Select


@dataclass(frozen=True)
class ReadRequest:
    settings: ReadSettings
    zone: ZoneInfo
    time_column: str | None = None
    event_time: str | None = None
    decision_columns: Collection[str] = ()
    rounds_up: bool = False
    query: Select | None = None
    path: str = ""
    valid_to: str | None = None

    @property
    def join_times(self) -> set[str | None]:
        """The columns that a join takes as instants, so each of their times must be one in the zone."""
        return {self.event_time, self.valid_to, *self.decision_columns}


def build_incoming(
    scratch: Scratch, cells: RawTable, request: ReadRequest, names: list[str]
) -> tuple[int, tuple[str, ...]]:
    """Make the view, with these declared columns. Returns the number of rows and the undeclared headers."""
    settings, matcher = request.settings, HeaderMatcher(request.settings)
    rounded = request.time_column if request.rounds_up else None
    try:
        columns = [
            StagedColumn(name, settings.columns[name], at, cells.cell(at, settings.columns[name]), name == rounded)
            for name, at in matcher.positions(cells.headers, names, cells.header_place).items()
        ]
        staged = stage(scratch, cells, columns, settings)
        FallbackParser(scratch, cells, staged, settings, request.zone).resolve(columns)
    except ReadError as error:
        hint = not request.query and (
            totals_hint(error, cells, settings) or query_hint(error, cells, settings, request.path)
        )
        error.remedy = f"{error.remedy} {hint}" if hint else error.remedy
        raise
    if cells.is_for_people and not settings.keep_totals:
        TotalsCheck(scratch.db, cells, columns, settings, request.query).run(staged.rows)

    values = {name: f"NULL::{sql_type(settings.columns[name])}" for name in names} | {"_record": RECORD}
    if request.time_column:
        values["_stated_at"] = "NULL::TIMESTAMPTZ"
    for column in columns:
        values[column.name] = _without_sentinels(column, settings.null)
        is_time_column = column.name == request.time_column
        is_end = column.name in request.decision_columns or (is_time_column and column.name != request.event_time)
        is_zoned_later = column.declared == "timestamp_ntz" and column.name in request.join_times
        if column.declared == "timestamp" or is_time_column or is_zoned_later:
            start, end = _instants(scratch.db, cells, column, request)
            if is_time_column:
                values["_stated_at"] = end
            if column.declared == "timestamp":
                values[column.name] = end if is_end else start
            elif column.declared == "timestamp_ntz" and is_end:
                last = f"{column.value} + INTERVAL '23:59:59.999999'"
                values[column.name] = f"if({column.kind} = {Kind.DAY}, {last}, {column.value})"
    if cells.has_parts:
        if staged.filled:
            raise not_together()
        values["_part"] = "_part"
    selected = ", ".join(f"{value} AS {duck.name(name)}" for name, value in values.items())
    scratch.create("VIEW", "incoming", f"SELECT {selected} FROM {ROWS}")
    owned = zip(cells.headers, matcher.owners(cells.headers), strict=True)
    undeclared = [header for header, owner in owned if header.strip() and not owner]
    return staged.rows, (*undeclared, *(f"(column {index + 1})" for index in staged.filled))


def _without_sentinels(column: StagedColumn, nulls: list[str]) -> str:
    """A number listed in `null` is missing however it is written: -999 also matches -999.0."""
    numbers = [f"'{each}'::DOUBLE" for each in nulls if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", each) and len(each) <= 15]
    if numbers and is_number(column.declared):
        return f"CASE WHEN {column.value}::DOUBLE NOT IN ({', '.join(numbers)}) THEN {column.value} END"
    return column.value


def _instants(db: duck.Connection, cells: RawTable, column: StagedColumn, request: ReadRequest) -> tuple[str, str]:
    """SQL for the column's instants, with a bare date as the start of its day and as the end."""
    zone, wall = request.zone, f"epoch_us({column.value})"
    kind = str(Kind.DAY) if column.declared == "date" else column.kind
    if zone.key == "UTC":  # every day is alike, but for the last one's end
        wall_days, bare_days = [], [date.min, date.max]
    else:
        days = duck.rows(
            db, f"SELECT DISTINCT {column.value}::DATE AS day, {kind} FROM {ROWS} WHERE {kind} < {Kind.INSTANT}"
        )
        wall_days, bare_days = ([day for day, its in days if day and its == each] for each in (Kind.WALL, Kind.DAY))
    shift = zones.wall_shift(wall, wall_days, zone, request.settings.ambiguous)
    if "NULL" in shift:
        unclear = f"{kind} = {Kind.WALL} AND {column.value} IS NOT NULL AND {shift} IS NULL"
        if found := duck.row(db, f"SELECT min(({RECORD}, {column.value})) FROM {ROWS} WHERE {unclear}")[0]:
            subject = f"{found[1]} in the column {column.name!r}"
            if occurrences(found[1], zone):
                problem = f"{subject} happens twice in {zone.key}: the clocks repeat it."
                remedy = f'Write it with its offset, or set ambiguous = "earlier" or "later" {IN_SETTINGS}.'
            else:
                problem = f"{subject} does not exist in {zone.key}: the clocks skip it."
                remedy = f"Correct the file. If its times are in another zone, set timezone {IN_SETTINGS}."
            raise ReadError(cells.place(found[0]), problem, remedy, column.name)
    start, end = (
        zones.to_timestamptz(wall, kind, shift, zones.day_shift(wall, bare_days, zone, to_end))
        for to_end in (False, True)
    )
    return start, end
