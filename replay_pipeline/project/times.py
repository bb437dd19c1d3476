"""Durations, wall times and bare dates, as the time rules read them. Every instant here is an aware UTC datetime."""

import re
from bisect import bisect_left
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from replay_pipeline.errors import UsageError
from replay_pipeline.options import Moment

MICROSECOND = timedelta(microseconds=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# When a table with no time is available: before every cutoff, and yet a date that every zone can write.
ALWAYS = datetime(1, 1, 3, tzinfo=UTC)
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_READ_UNITS = _UNITS | {"w": 7 * 86400}  # recorded definitions spell weeks as days


def parse_duration(text: str) -> timedelta:
    """
    >>> parse_duration("-90s").total_seconds()
    -90.0
    """
    found = re.fullmatch(r"([+-]?\d{1,9})\s*([smhdw])", text.strip())
    if not found or abs(seconds := int(found[1]) * _READ_UNITS[found[2]]) > 36500 * 86400:
        raise ValueError(f'{text!r} is not a duration. Write "90s", "15m", "6h", "30d" or "4w", up to 100 years.')
    return timedelta(seconds=seconds)


def format_duration(span: timedelta) -> str:
    """
    >>> format_duration(timedelta(minutes=120)), format_duration(timedelta())
    ('2h', '0s')
    """
    seconds = int(span.total_seconds())
    unit = next((unit for unit, size in _UNITS.items() if seconds and seconds % size == 0), "s")
    return f"{seconds // _UNITS[unit]}{unit}"


def format_time(moment: datetime) -> str:
    """ISO 8601 in UTC.

    >>> format_time(EPOCH)
    '1970-01-01T00:00:00Z'
    """
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def literal_offset(pattern: str) -> str | None:
    """The offset that a strptime pattern spells out after its time.

    >>> literal_offset("%Y%m%dT%H%MZ"), literal_offset("%H:%M GMT-0500"), literal_offset("%H%M_Zurich")
    ('+00:00', '-05:00', None)
    """
    after = r"%-?[HIMSTXfgnp](?:\.0+)?[ _(]*"
    if found := re.search(after + r"(?:UTC|GMT)?([+-](?:0\d|1[0-4]))(?::?(00|30|45)|$)(?!\d)", pattern):
        return f"{found[1]}:{found[2] or '00'}"
    return "+00:00" if re.search(after + "-?(Z|(?i:UTC|GMT))(?![A-Za-z]|%z)", pattern) else None


def microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // MICROSECOND


def from_microseconds(count: int) -> datetime:
    """An instant beyond the years 1 to 9999 becomes the nearest that Python can hold."""
    lowest, highest = (microseconds(each.replace(tzinfo=UTC)) for each in (datetime.min, datetime.max))
    return EPOCH + min(max(count, lowest), highest) * MICROSECOND


def shifted(moment: datetime, span: timedelta) -> datetime:
    return from_microseconds(microseconds(moment) + span // MICROSECOND)


def occurrences(wall: datetime, zone: ZoneInfo) -> list[datetime]:
    """The instants at which the zone's clocks show `wall`: none where it is skipped, two where it is repeated."""
    candidates = {wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
    return sorted(each for each in candidates if each.astimezone(zone).replace(tzinfo=None) == wall)


def first_reaching(wall: datetime, zone: ZoneInfo) -> datetime:
    """The first instant at which the zone's clocks show `wall` or later."""
    if found := occurrences(wall, zone):
        return found[0]
    before = wall.replace(tzinfo=zone, fold=1, microsecond=0).astimezone(UTC)
    seconds = bisect_left(
        range(86401), wall, key=lambda n: (before + timedelta(seconds=n)).astimezone(zone).replace(tzinfo=None)
    )
    return before + timedelta(seconds=seconds)


def start_of_day(day: date, zone: ZoneInfo) -> datetime:
    return first_reaching(datetime.combine(day, time()), zone)


def end_of_day(day: date, zone: ZoneInfo) -> datetime:
    """The last microsecond of the day: what a bare date means as an availability, a cutoff or a decision time."""
    if day == date.max:
        return shifted(datetime.max.replace(tzinfo=UTC), -(zone.utcoffset(datetime.max) or timedelta()))
    return start_of_day(day + timedelta(days=1), zone) - MICROSECOND


def localize(wall: datetime, zone: ZoneInfo, ambiguous: str | None = None) -> datetime:
    """The instant of a wall time. Raises ValueError where the zone skips it, or repeats it and nothing says which."""
    found = occurrences(wall, zone)
    if not found:
        raise ValueError(f"{wall.isoformat()} does not exist in {zone.key}: the clocks skip it")
    if len(found) == 2 and ambiguous is None:
        raise ValueError(f"{wall.isoformat()} happens twice in {zone.key}: the clocks repeat it")
    return found[-1] if ambiguous == "later" else found[0]


def parse_time(value: Moment, zone: ZoneInfo) -> datetime:
    """A cutoff or an availability that a user typed or passed.

    >>> format_time(parse_time("2026-01-10", ZoneInfo("Europe/Oslo")))
    '2026-01-10T22:59:59.999999Z'
    """
    remedy = "Write a date (2026-01-10) or an ISO 8601 time (2026-01-10T12:03, 2026-01-10T12:03:00+01:00)."
    try:
        moment = value if isinstance(value, date) else _read(str(value))
        if not isinstance(moment, datetime):
            return end_of_day(moment, zone)
        if moment.tzinfo:
            return moment.astimezone(UTC)
        if len(occurrences(moment, zone)) != 1:
            remedy = f"Write it with its offset, as in {moment.replace(tzinfo=zone).isoformat()}."
        return localize(moment, zone)
    except (ValueError, OverflowError) as error:
        reason = "" if "isoformat" in str(error) else f": {error}"
        raise UsageError(f"{str(value)!r} is not a valid time{reason}.", remedy) from None


def _read(text: str) -> date:
    text = re.sub(r"^(\d{4}-\d\d-\d\d)-(?=\d\d:)", r"\1T", text.strip().upper())
    # Left to itself, Python would take the first eight digits of a Unix time for a date.
    if re.fullmatch(r"\d{4}-\d\d-\d\d|\d{8}", text):
        return date.fromisoformat(text)
    if not re.match(r"(\d{4}-\d\d-\d\d|\d{8})[T ]", text):
        raise ValueError("it is not in ISO 8601 form")
    return datetime.fromisoformat(text)
