"""What a command says beside its rows, and the formats that those come in."""

import os
import re
import sys
from collections.abc import Callable
from enum import StrEnum
from typing import TypeVar

T = TypeVar("T")
FEW_LINES = 10  # beyond these, what went well is summed up
ORDINARY_WIDTH, _LEAST_WIDTH = 80, 20


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def printable(text: str) -> str:
    """Escape control characters: messages quote users' text, which must not control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def worth_a_line(results: list[T], is_fine: Callable[[T], bool]) -> list[T]:
    """All of a few results. Of many, only those that need a look, so the caller must count the others."""
    return results if len(results) <= FEW_LINES else [each for each in results if not is_fine(each)]


def terminal_width() -> int | None:
    """None if standard output is no terminal, unless COLUMNS asks for a width."""
    if (asked := os.environ.get("COLUMNS", "").lstrip("0")).isdecimal():
        return max(int(asked), _LEAST_WIDTH)
    if sys.stdout.isatty():
        return max(os.get_terminal_size(sys.stdout.fileno()).columns or ORDINARY_WIDTH, _LEAST_WIDTH)
    return None


def print_stderr(message: str) -> None:
    print(printable(message), file=sys.stderr)
