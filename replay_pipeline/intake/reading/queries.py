"""The text of a `query` for each usual shape of table. Refusals show them, and `replay init` drafts them."""

import json
import re
from collections.abc import Mapping, Sequence

from replay_pipeline import duck

WITHOUT_UNITS = "SELECT * FROM file OFFSET 1"
NONE = "(none)"
Path = tuple[str, ...]


def name(header: str) -> str:
    """
    >>> print(name("region"), name("Unit price"), name("order"))
    region "Unit price" "order"
    """
    return (
        header if re.fullmatch(r"[A-Za-z_]\w*", header, re.ASCII) and not duck.is_keyword(header) else duck.name(header)
    )


def select(values: Mapping[str, str], table: str = "file", *, star: bool = False) -> str:
    """
    >>> select({"a": "a", "b": "1"})
    'SELECT a, 1 AS b FROM file'
    """
    listed = [value if value == name(alias) else f"{value} AS {name(alias)}" for alias, value in values.items()]
    listed = ["*"] * star + listed
    if len(", ".join(listed)) < 80:
        return f"SELECT {', '.join(listed)} FROM {table}"
    return "SELECT\n    {}\nFROM {}".format(",\n    ".join(listed), table)


def replacing(values: Mapping[str, str], table: str = "file") -> str:
    return f"SELECT * REPLACE ({', '.join(f'{value} AS {name(each)}' for each, value in values.items())}) FROM {table}"


def filled(header: str) -> str:
    return f"coalesce({name(header)}::VARCHAR, '{NONE}')"


def unpivot(kept: Sequence[str], label: str, value: str) -> str:
    """Every column but those `kept` becomes rows. An empty cell gives no row."""
    columns = f"* EXCLUDE ({', '.join(map(name, kept))})"
    return f"UNPIVOT file ON COLUMNS({columns}) INTO NAME {name(label)} VALUE {name(value)}"


def from_path(label: str) -> str:
    """The value in a folder named `label=value`."""
    return f"url_decode(regexp_extract($path, {duck.text(f'(?:^|/){re.escape(label)}=([^/]*)')}, 1))"


def nested(path: Path) -> str:
    """
    >>> print(nested(("customer", "address", "city")))
    customer->'address'->>'city'
    """
    keys = [duck.text(key if key[:1] not in "$/" else "/" + key.replace("~", "~0").replace("/", "~1")) for key in path]
    return "->".join([name(path[0]), *keys[1:-1]]) + f"->>{keys[-1]}" if path[1:] else name(path[0])


class ChangeEvents:
    """Debezium's envelope: `before`, `after`, `op` and `ts_ms`, perhaps inside `payload`."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._prefix: Path = ("payload",) if ("payload", "op") in paths else ()
        self._paths = [path[len(self._prefix) :] for path in paths if path[: len(self._prefix)] == self._prefix]
        fields = (path[1] for path in self._paths if path[0] in ("after", "before") and path[1:])
        self.values = {field: f"coalesce({self._at('after', field)}, {self._at('before', field)})" for field in fields}
        self.deleted = f"({self._at('op')}) = 'd'"
        stamp = self._first(("ts_ms",), ("source", "ts_ms"))
        self.time = stamp and f"make_timestamptz(({stamp})::BIGINT * 1000)"
        self.sequence = self._first(("source", "lsn"), ("source", "scn"))

    def __bool__(self) -> bool:
        return ("op",) in self._paths and bool(self.values and self.time)

    def _at(self, *path: str) -> str:
        return nested((*self._prefix, *path))

    def _first(self, *paths: Path) -> str | None:
        return next((self._at(*path) for path in paths if path in self._paths), None)


def as_setting(query: str) -> str:
    """
    >>> print(as_setting("SELECT 'a'"))
    query = "SELECT 'a'"
    """
    if "\n" not in query and not re.search(r'["\\]', query):
        return f'query = "{query}"'
    if "'''" in query or not query.replace("\n", "").isprintable():
        return f"query = {json.dumps(query)}"
    return f"query = '''\n{query}\n'''"
