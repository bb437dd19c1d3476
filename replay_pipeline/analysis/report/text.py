"""Sanitize users' text for a page that may be mailed."""

import re

_URL = re.compile(r"\b[a-z][a-z0-9+.-]{0,30}://\S+", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LONGEST = 600


def cleaned(text: str) -> str:
    """Remove urls, which may hold credentials, and control characters, and cut text that is too long."""
    text = _CONTROL.sub("\ufffd", _URL.sub("(url withheld)", text))
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
