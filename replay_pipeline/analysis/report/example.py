"""The report's example: a much-revised number over time. It reads the tables that `measure_revisions` leaves."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from replay_pipeline import duck
from replay_pipeline.analysis.revisions import Revisions, change_of
from replay_pipeline.project.sources import Source
from replay_pipeline.project.times import from_microseconds
from replay_pipeline.timeline.as_of import known_at

_MOST_STEPS, _NEIGHBOURS, _CUTOFFS = 60, 9, 5
Points = list[tuple[datetime, float | None]]


@dataclass(frozen=True)
class Example:
    """`steps` has the value from each time on, and None while there is none. `vintages` has the series by cutoff."""

    column: str
    row: dict[str, str]
    revisions: int
    steps: Points
    series: dict[str, str]
    vintages: dict[datetime, Points]


def example(db: duck.Connection, source: Source, figures: Revisions, zone: ZoneInfo) -> Example | None:
    """Of the first column whose numbers were revised, the row where that happened most often, and then by the most."""
    column = next((each.name for each in figures.columns if each.size), None)
    if column is None:
        return None
    identity, change = duck.names(source.identity), change_of(column)
    db.execute(f"""
        CREATE TEMP TABLE _chosen AS
        SELECT {identity}, count({change}) AS _times, min(_known_from) AS _first, min(_event) AS _about FROM _steps
        GROUP BY ALL ORDER BY _times DESC, sum(abs({change})) DESC, {identity} LIMIT 1
    """)
    as_text = ", ".join(f"{duck.name(each)}::VARCHAR" for each in source.identity)
    times, *key = duck.row(db, f"SELECT _times, {as_text} FROM _chosen")
    row = dict(zip(source.identity, key, strict=True))
    value = f"CASE WHEN NOT _retracted AND isfinite({duck.name(column)}::DOUBLE) THEN {duck.name(column)}::DOUBLE END"
    steps = f"""
        SELECT _known_from, {value} AS _value FROM _steps SEMI JOIN _chosen USING ({identity})
        QUALIFY _value IS DISTINCT FROM lag(_value) OVER (ORDER BY _known_from)
        ORDER BY _known_from DESC LIMIT {_MOST_STEPS}
    """
    series = {name: each for name, each in row.items() if name != source.event_time}
    vintages = _vintages(db, list(series), value, zone) if series != row else {}
    return Example(column, row, times, _line(db, steps, zone), series, vintages)


def _vintages(db: duck.Connection, series: list[str], value: str, zone: ZoneInfo) -> dict[datetime, Points]:
    """The cutoffs are the first at which the series changed once the chosen row was there, and the last."""
    same = " AND ".join(f"_steps.{each} = _chosen.{each}" for each in map(duck.name, series)) or "true"
    db.execute(f"""
        CREATE TEMP TABLE _series AS
        WITH whole AS (
            SELECT _event, _known_from, _known_to, {value} AS _value, _about FROM _steps JOIN _chosen ON {same})
        FROM whole WHERE _event IN (
            SELECT _event FROM whole GROUP BY _event, _about ORDER BY abs(_event - _about), _event LIMIT {_NEIGHBOURS})
    """)
    changes = f"""
        SELECT _known_from FROM _series, _chosen WHERE _known_from >= _first GROUP BY _known_from
        QUALIFY row_number() OVER (ORDER BY _known_from) < {_CUTOFFS} OR _known_from = max(_known_from) OVER ()
        ORDER BY ALL
    """
    vintages = {
        _local(cutoff, zone): _line(db, f"SELECT _event, _value FROM _series WHERE {known_at(cutoff)}", zone)
        for (cutoff,) in duck.rows(db, changes)
    }
    return vintages if any(len(line) > 1 for line in vintages.values()) else {}


def _line(db: duck.Connection, query: str, zone: ZoneInfo) -> Points:
    return [(_local(time, zone), value) for time, value in duck.rows(db, f"FROM ({query}) ORDER BY 1")]


def _local(time: int, zone: ZoneInfo) -> datetime:
    """Data may use the first or last day of the calendar as a placeholder, which no other zone can represent."""
    moment = from_microseconds(time)
    return moment.astimezone(zone) if 1 < moment.year < 9999 else moment
