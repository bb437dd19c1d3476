"""Which events are open, and who has been told. docs/store.md specifies the files."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel, ValidationError

from replay_pipeline.store.files import LOG_ENTRY, Files

_FOLDER = "alerts"


class OpenEvent(BaseModel):
    """A URL is known only by its number in `urls`. `sending` has the time at which a process took one on."""

    places: list[str]
    title: str
    summary: str
    next_step: str
    sent: list[int] = []
    sending: dict[int, datetime] = {}


Events = dict[str, OpenEvent]


class _State(BaseModel):
    events: Events = {}


class Memory:
    """Numbered files, of which the last holds the whole state. Creating the next number is the commit."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def read(self) -> Events:
        return self._last()[1]

    def update(self, change: Callable[[Events], Events]) -> None:
        """If another writer gets there first, `change` is called again, with what that one wrote."""
        while True:
            number, events = self._last()
            before = _State(events=events).model_dump_json()
            after = _State(events=change(events)).model_dump_json()
            name, content = self._name(number + 1), f"{after}\n".encode()
            # A write that was retried may be ours all the same.
            if after == before or self._files.create(name, content) or self._files.read(name) == content:
                return

    def _last(self) -> tuple[int, Events]:
        """A damaged file is passed over, which at worst repeats a message."""
        names = filter(LOG_ENTRY.fullmatch, self._files.list(_FOLDER))
        numbers = sorted((int(name.removesuffix(".json")) for name in names), reverse=True)
        for number in numbers:
            with suppress(ValidationError):
                return numbers[0], _State.model_validate_json(self._files.read(self._name(number)) or b"").events
        return max(numbers, default=0), {}

    def _name(self, number: int) -> str:
        return f"{_FOLDER}/{number:010d}.json"
