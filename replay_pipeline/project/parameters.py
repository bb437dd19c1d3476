"""The `$name` parameters in a query. Each evidence folder has a copy of this file in its check.py."""

import re
from collections.abc import Mapping

TIME_PARAMETERS = ("as_of", "window_start", "window_end", "partition_date")
_QUOTED = r"""\be'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(?<!\w)(?P<tag>\$\w*\$).*?(?P=tag)"""


def with_parameter(sql: str, name: str, value: str) -> str:
    """Write some SQL in the place of `$name`, except in strings and comments. It suits PostgreSQL and SQLite too.

    >>> with_parameter("SELECT '$path', $Path, $paths -- $path", "path", "'a'")
    "SELECT '$path', ('a'), $paths -- $path"
    """
    return with_parameters(sql, {name: f"({value})"})[0]


def with_parameters(sql: str, values: Mapping[str, str]) -> tuple[str, set[str]]:
    """The same for several, by their names in lower case. Also returns the names that it found."""
    found = set()

    def value(part: re.Match[str]) -> str:
        if (name := (part["name"] or "").lower()) not in values:
            return part[0]
        found.add(name)
        return values[name]

    return re.sub(rf"{_QUOTED}|(?<![\w$])\$(?P<name>\w+)(?![\w$])", value, sql, flags=re.I | re.S), found
