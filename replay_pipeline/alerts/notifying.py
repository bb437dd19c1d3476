"""Decide who is yet to hear of what. A process claims a message before it sends it, so that no other sends it too."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from replay_pipeline import clock
from replay_pipeline.alerts.events import Message, Survey
from replay_pipeline.alerts.memory import Events, Memory, OpenEvent
from replay_pipeline.alerts.sending import send, usable_urls
from replay_pipeline.errors import StoreError
from replay_pipeline.project.loading import Config
from replay_pipeline.store import Store
from replay_pipeline.store.cache import Cache
from replay_pipeline.store.files import LocalFiles

_CLAIM_LASTS = timedelta(minutes=15)  # then its process is taken for dead


def notify(
    config: Config,
    store: Store,
    surveys: Sequence[Survey],
    warn: Callable[[str], None],
    *,
    record: bool = True,
    catch_up: bool = False,
) -> None:
    """With `catch_up`, it also sends the open events that were not sent, and that these surveys did not meet."""
    urls, problems = usable_urls(config)
    if store.id is None and not any(survey.events for survey in surveys):
        return
    batch = _Batch(surveys, urls, problems, catch_up)
    memory = _claim(config, store, batch, record, warn)
    delivered, failures = send(config.name, urls, {number: list(each) for number, each in batch.outbox.items()})
    for number, problem in sorted((failures | {number: problems[number] for number in batch.blocked}).items()):
        warn(f"An alert was not sent to URL {number} of [alerts], and will be tried again. {problem}")
    if memory and batch.outbox:
        memory.update(partial(batch.settle, delivered))


def _claim(config: Config, store: Store, batch: "_Batch", record: bool, warn: Callable[[str], None]) -> Memory | None:
    """In the store; or where that may not be written, on this machine."""
    shared = Memory(store.files)
    if record:
        with suppress(StoreError):
            if store.id is None:
                store.ensure()
            # A read-only store gets past the next line when there is nothing to write, as after an event has ended.
            shared.update(batch.claim)
            with suppress(StoreError):
                _local_memory(config, store, make=False).update(batch.clear)
            return shared
    with suppress(StoreError):
        batch.elsewhere = shared.read()
    try:
        local = _local_memory(config, store, make=True)
        local.update(batch.claim)
    except (StoreError, OSError):
        batch.claim({})
        if batch.outbox:
            warn("Neither the store nor the cache took the record of this alert, so the next run will send it again.")
        return None
    return local


def _local_memory(config: Config, store: Store, *, make: bool) -> Memory:
    return Memory(LocalFiles(Cache(config.root).folder(f"store-{store.id}", make=make)))


class _Batch:
    """One command's messages. `outbox` has, for each URL's number, each message with the names of its events."""

    def __init__(
        self, surveys: Sequence[Survey], usable: Collection[int], unusable: Collection[int], catch_up: bool
    ) -> None:
        self._surveys = surveys
        self._usable = usable
        self._unusable = unusable
        self._catch_up = catch_up
        self._now = clock.now()
        self.elsewhere: Events = {}
        self.outbox: dict[int, dict[Message, list[str]]] = {}
        self.blocked: set[int] = set()

    def claim(self, events: Events) -> Events:
        messages: dict[str, Message] = {}
        for survey in self._surveys:
            messages |= self._take_in(survey, events)
        self.outbox, self.blocked = {}, set()
        for name, event in events.items():
            if name in messages or self._catch_up:
                message = messages.get(name) or Message(event.title, event.summary, event.next_step)
                self.blocked.update(number for number in self._unusable if self._is_owed(name, event, number))
                for number in (number for number in self._usable if self._is_owed(name, event, number)):
                    event.sending[number] = self._now
                    self.outbox.setdefault(number, {}).setdefault(message, []).append(name)
        return events

    def clear(self, events: Events) -> Events:
        """Drop the events that have ended, and add none."""
        known = set(events)
        for survey in self._surveys:
            self._take_in(survey, events)
        return {name: event for name, event in events.items() if name in known}

    def settle(self, delivered: dict[int, list[Message]], events: Events) -> Events:
        for number, messages in self.outbox.items():
            for message, names in messages.items():
                for event in (events[name] for name in names if name in events):
                    event.sending.pop(number, None)
                    if message in delivered[number]:
                        event.sent = sorted({*event.sent, number})
        return events

    def _take_in(self, survey: Survey, events: Events) -> dict[str, Message]:
        """Bring the open events of one kind up to date, and word those that someone is yet to hear of."""
        prefix = f"{survey.kind} "
        known = {name: set(each.places) for name, each in (self.elsewhere | events).items() if name.startswith(prefix)}
        met: dict[str, set[str]] = {}
        groups: dict[str, set[str]] = {}
        for each in survey.events:
            continued = (name for name, places in known.items() if each.spreads and places & each.places)
            name = next(continued, prefix + each.name)
            event = events.get(name) or OpenEvent(places=[], title="", summary="", next_step="")
            if name in events:
                met.setdefault(name, set()).update(each.places)
            if any(self._is_owed(name, event, number) for number in (*self._usable, *self._unusable)):
                events[name] = event
                met.setdefault(name, set()).update(each.places)
                groups.setdefault(each.group, set()).add(name)
        for name in [name for name in events if name.startswith(prefix)]:
            left = {place for place in events[name].places if not survey.covers(place)}
            events[name].places = sorted(left | met.get(name, set()))
            if not events[name].places:
                del events[name]
        messages = {}
        for names in groups.values():
            message = survey.describe({place for name in names for place in met[name]})
            for name in names:
                messages[name] = message
                events[name].title, events[name].summary, events[name].next_step, _ = message
        return messages

    def _is_owed(self, name: str, event: OpenEvent, number: int) -> bool:
        return not any(
            number in each.sent or (number in each.sending and self._now - each.sending[number] < _CLAIM_LASTS)
            for each in (event, self.elsewhere.get(name, event))
        )
