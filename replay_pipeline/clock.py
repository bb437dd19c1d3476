"""The only read of the wall clock: for receipt and audit stamps, and to tell whether a partition is closed."""

import threading
from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)


def pause(seconds: float) -> None:
    """Like `time.sleep`, which raises on Python 3.11 where faketime moves the clock."""
    threading.Event().wait(seconds)
