"""Write many events as Dagster would, without asking it each time: it writes one, with marks in place of the values."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import dagster as dg

_FIRST_MARK = 987_654_321_000
_is_optional: dict[tuple[str, str], bool] = {}


class Template:
    """`make` builds an entry from values that are like the `example`: text, numbers, or Dagster's metadata values."""

    def __init__(self, make: Callable[[Sequence[Any]], dg.EventLogEntry], example: Sequence[object]) -> None:
        marks = [_mark(_FIRST_MARK + place, each) for place, each in enumerate(example)]
        places = {_written(mark): place for place, mark in enumerate(marks)}
        parts = re.split(f"({'|'.join(map(re.escape, places))})", _compact(make(marks)))
        self._text = "%s".join(each.replace("%", "%%") for each in parts[::2])
        self._places = [places[each] for each in parts[1::2]]

    def filled(self, values: Sequence[object]) -> str:
        return self._text % tuple([_written(values[place]) for place in self._places])


def _mark(number: int, like: object) -> object:
    if isinstance(like, dg.MetadataValue):
        return dg.MetadataValue.text(f"<{number}>")
    return f"<{number}>" if isinstance(like, str) else number + 0.5 if isinstance(like, float) else number


def _written(value: Any) -> str:
    if isinstance(value, dg.MetadataValue):
        return _tight(json.loads(dg.serialize_value(value)))  # type: ignore[arg-type]
    return json.dumps(value) if isinstance(value, str) else repr(value)


def _compact(entry: dg.EventLogEntry) -> str:
    """Without the empty fields that Dagster fills in when it reads the entry."""
    whole = json.loads(dg.serialize_value(entry))

    def reads_back() -> bool:
        with suppress(Exception):  # each class has its own way to miss a field
            return bool(dg.deserialize_value(_tight(whole), dg.EventLogEntry) == entry)
        return False

    def trim(node: object) -> None:
        if isinstance(node, dict) and "__class__" in node:
            for name in [name for name, each in node.items() if each in (None, "", {}, [])]:
                empty, field = node.pop(name), (node["__class__"], name)
                if field not in _is_optional:
                    _is_optional[field] = reads_back()
                node.update({} if _is_optional[field] else {name: empty})
        for each in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            trim(each)

    trim(whole)
    return _tight(whole)


def _tight(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
