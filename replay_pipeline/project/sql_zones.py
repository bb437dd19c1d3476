"""Check that DuckDB's own time zone rules agree with tzdata's. If not, a cutoff would be another time in SQL."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from replay_pipeline import clock, duck
from replay_pipeline.errors import ProjectError
from replay_pipeline.project.calendar import Calendar
from replay_pipeline.project.settings import Settings
from replay_pipeline.project.times import EPOCH, format_time
from replay_pipeline.project.zones import clock_changes, offset_at

_DAY = 86400


def require_same_rules(settings: Settings, calendars: Collection[Calendar]) -> None:
    """For the calendars' and the sources' zones, from a year before the first partition to today's or the last."""
    keys = {each.zone.key for each in calendars} | {each.timezone or "UTC" for each in settings.sources.values()}
    if not (keys := keys - {"UTC"}):
        return
    since = max(min(each.first.start for each in calendars) - timedelta(days=366), EPOCH)
    until = max(map(_reach, calendars))
    with duck.connect() as db:
        for key in sorted(keys):
            if problem := _disagreement(db, ZoneInfo(key), since, until + timedelta(days=1)):
                from importlib.metadata import version

                raise ProjectError(
                    f"duckdb {version('duckdb')} and tzdata {version('tzdata')} have different rules for {key}: "
                    f"{problem}. SQL and the calendar would disagree on local times.",
                    "Upgrade both packages. If they still differ, install the tzdata of DuckDB's release date.",
                )


def _reach(calendar: Calendar) -> datetime:
    until, last = max(clock.now(), calendar.first.end), calendar.last
    return min(until, max(last.end, last.cutoff)) if last else until


def _disagreement(db: duck.Connection, zone: ZoneInfo, since: datetime, until: datetime) -> str | None:
    """Each day is compared, and the seconds on both sides of each clock change."""
    edges = [int(change.timestamp()) - back for change in clock_changes(zone, since, until) for back in (0, 1)]
    days = f"range({int(since.timestamp())}, {int(until.timestamp())}, {_DAY})"
    query = f"""
        SELECT second, epoch(timezone({duck.text(zone.key)}, to_timestamp(second))) - second
        FROM (SELECT unnest({days} || {edges}::BIGINT[]) AS second) ORDER BY second
    """
    try:
        offsets = duck.rows(db, query)
    except duck.Error:
        return "DuckDB does not know this zone"
    for second, offset in offsets:
        moment = datetime.fromtimestamp(second, UTC)
        if offset != offset_at(moment, zone).total_seconds():
            theirs, ours = moment + timedelta(seconds=offset), moment.astimezone(zone)
            return f"{format_time(moment)} is {theirs:%H:%M} there by DuckDB, and {ours:%H:%M} by tzdata"
    return None
