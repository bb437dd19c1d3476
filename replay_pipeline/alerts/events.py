"""What a command found, in the form that tells a new event from one that goes on."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple


class Message(NamedTuple):
    """`detail` may quote rows, so it is sent and never stored."""

    title: str
    summary: str
    next_step: str
    detail: str = ""


@dataclass(frozen=True)
class Event:
    """`name` is the same in every run that meets this event. It lasts until none of its `places` is left.

    A place is a partition, an asset's partition or a file. New events that have the same `group` share a message.
    An event that `spreads` is the continuation of any open one of its kind with which it shares a place.
    """

    name: str
    places: frozenset[str]
    group: str
    spreads: bool = False


@dataclass(frozen=True)
class Survey:
    """The events of one kind that a command met. `covers` says whether it looked at a place, and so can clear it."""

    kind: str
    events: list[Event]
    covers: Callable[[str], bool]
    describe: Callable[[Collection[str]], Message]  # the message about some of the events' places
