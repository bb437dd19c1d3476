"""Bring the checkpoints up to date. Each is made from its logs alone, never from the checkpoint before it."""

from collections.abc import Iterator
from typing import Any

from replay_pipeline.store import Store, checkpoints
from replay_pipeline.store.heads import Heads
from replay_pipeline.store.log import Log


def renew(store: Store, *, dry_run: bool) -> Iterator[tuple[str, int]]:
    """Write those that are missing, behind or wrong. Yields the subject of each, and how many entries it covers."""
    for subject, logs in _long_logs(store).items():
        name, content = checkpoints.name_of(subject), checkpoints.content_of(store.files, logs)
        if store.files.read(name) != content:
            if not dry_run:
                store.begin_writing()
                store.files.repair(name, content)
            yield subject, sum(len(log.entries) for log in logs)


def leftovers(store: Store) -> list[str]:
    """The checkpoints that no log needs, and those whose writing was cut short."""
    found = [name for name in store.files.walk(checkpoints.CHECKPOINTS) if name.endswith((checkpoints.SUFFIX, ".tmp"))]
    return sorted(set(found) - set(map(checkpoints.name_of, _long_logs(store)))) if found else []


def _long_logs(store: Store) -> dict[str, list[Log[Any]]]:
    """Unread, by the subject of their checkpoint."""
    single: list[Log[Any]] = [Heads(store.files), *map(store.unread_log, store.sources())]
    found = {log.folder: [log] for log in single if log.listed >= checkpoints.FEWEST}
    ledgers: list[Log[Any]] = [log for log in store.files.each(store.unread_ledger, store.partitions()) if log.listed]
    return found | ({checkpoints.LEDGERS: ledgers} if len(ledgers) >= checkpoints.FEWEST else {})
