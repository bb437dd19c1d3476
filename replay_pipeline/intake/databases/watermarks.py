"""`$since`: how far a polled log has been read."""

from datetime import datetime
from zoneinfo import ZoneInfo

from replay_pipeline import duck
from replay_pipeline.project.sources import Source
from replay_pipeline.project.times import from_microseconds, shifted, start_of_day
from replay_pipeline.store.checksums import checksum
from replay_pipeline.store.history import Delivery, History, Reread, Revocation, Watermark


def watermark_of(db: duck.Connection, source: Source, received: datetime) -> Watermark | None:
    """For the rows in `incoming`. A row that is dated in the future must not hide those that come before it."""
    (newest,) = duck.row(db, "SELECT epoch_us(max(_stated_at)) FROM incoming")
    return None if newest is None else Watermark(query=_checksum(source), time=min(from_microseconds(newest), received))


def since_of(source: Source, zone: ZoneInfo, history: History) -> datetime | None:
    """None makes the query read everything: at first, after an edit or a reread, and after a read was revoked.

    Reads that stored empty text as NULL do not count, so that their rows are read once more.
    """
    times, accepted, query = list[datetime](), {each.position for each in history.deliveries}, _checksum(source)
    for commit in history.changes:
        if isinstance(commit, Reread) or (isinstance(commit, Revocation) and accepted.intersection(commit.revokes)):
            times.clear()
        elif (
            isinstance(commit, Delivery) and commit.watermark and commit.watermark.query == query and commit.empty_text
        ):
            times.append(commit.watermark.time)
    return lower_bound(source, zone, shifted(max(times), -source.overlap)) if times else None


def lower_bound(source: Source, zone: ZoneInfo, time: datetime) -> datetime:
    """More rows of a date may come after the first."""
    is_date = source.columns[source.available_column or ""] == "date"
    return start_of_day(time.astimezone(zone).date(), zone) if is_date else time


def _checksum(source: Source) -> str:
    return checksum(source.model_dump_json(include={"query", "formats", "headers"}).encode())
