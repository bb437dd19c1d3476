"""The `$name` parameters in a source's query."""

import re

_QUOTED = r"""\be'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(?<!\w)(?P<tag>\$\w*\$).*?(?P=tag)"""


def with_parameter(sql: str, name: str, value: str) -> str:
    """Write some SQL in the place of `$name`, except in strings and comments. It suits PostgreSQL and SQLite too.

    >>> with_parameter("SELECT '$path', $Path, $paths -- $path", "path", "'a'")
    "SELECT '$path', ('a'), $paths -- $path"
    """
    pattern = rf"{_QUOTED}|(?P<found>(?<![\w$])\${name}(?![\w$]))"
    return re.sub(pattern, lambda part: f"({value})" if part["found"] else part[0], sql, flags=re.I | re.S)
