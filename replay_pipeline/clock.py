"""The only read of the wall clock: for receipt and audit stamps, and to tell whether a partition is closed."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)
