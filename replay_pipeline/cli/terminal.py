"""What a command says beside its rows, and the formats that those come in."""

import os
import re
import sys
from enum import StrEnum

ORDINARY_WIDTH, _LEAST_WIDTH = 80, 20


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def printable(text: str) -> str:
    """Escape control characters: messages quote users' text, which must not control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def terminal_width() -> int | None:
    """None if standard output is no terminal, unless COLUMNS asks for a width."""
    if (asked := os.environ.get("COLUMNS", "").lstrip("0")).isdecimal():
        return max(int(asked), _LEAST_WIDTH)
    if sys.stdout.isatty():
        return max(os.get_terminal_size(sys.stdout.fileno()).columns or ORDINARY_WIDTH, _LEAST_WIDTH)
    return None


def print_stderr(message: str) -> None:
    print(printable(message), file=sys.stderr)
