"""A source without a history may be a stored one under another name. Nothing can check that, so the user is asked."""

import logging
from collections.abc import Iterator
from contextlib import suppress

from replay_pipeline.errors import DamageError, ProjectError
from replay_pipeline.project.listing import is_listed
from replay_pipeline.project.loading import PROJECT_FILE, Config
from replay_pipeline.project.sources import Source
from replay_pipeline.store import Store
from replay_pipeline.store.blobs import name_for
from replay_pipeline.store.history import Delivery, Reading
from replay_pipeline.wording import format_list

_log = logging.getLogger(__name__)


def missing_sources(config: Config, store: Store) -> list[str]:
    """The stored sources that the project does not have, each under its newest name."""
    present = set(map(store.names.first, config.sources))
    return [store.names.today(name) for name in store.sources() if name not in present]


def reads_alike(source: Source, delivery: Delivery) -> bool:
    """Whether the source would take the same rows from that delivery's file, in the same order."""
    then, query = delivery.reading or Reading(), source.query and name_for("definitions", source.query.encode(), ".sql")
    records = source.records in (None, then.records or source.records)
    return (query, source.sheet, records) == (then.query, then.settings.get("sheet") or source.sheet, True)


def predecessors(config: Config, store: Store, name: str) -> Iterator[str]:
    """The sources that have left the project and read the same table in the same files."""
    source = config.sources[name]
    for other in missing_sources(config, store) if source.path else ():
        with suppress(DamageError):
            alike = (each.origin.path for each in store.history(other).live if reads_alike(source, each))
            if any(is_listed(config, name, path) for path in alike):
                yield other


def require_new(config: Config, store: Store, name: str) -> None:
    if store.history(name).deliveries:
        return
    missing = [each for each in missing_sources(config, store) if _is_open(store, each)]
    if missing and config.sources[name].renamed_from is not False:
        raise ProjectError(
            f"{PROJECT_FILE}: sources.{name} is new to the store, whose {format_list(missing)} the project no longer "
            "has. Is it the same source under another name?",
            f'If so, set renamed_from = "{missing[0]}" under [sources.{name}], to keep its history and its erasures. '
            "If not, set renamed_from = false.",
        )
    erased = {each for each in missing_sources(config, store) if store.erasures(each)}
    if erased and (lost := sorted(erased.difference(predecessors(config, store, name)))):
        _log.warning(
            "The erasures of %s do not apply to the new source %s. If it holds the same people, erase them there too.",
            format_list(lost),
            name,
        )


def _is_open(store: Store, source: str) -> bool:
    """Whether it has deliveries, and was not retired."""
    with suppress(DamageError):
        if not store.history(source).deliveries:
            return False
        store.read_ahead()
        ledgers = [store.ledger(key) for key in store.partitions()]
        own = [each for each in ledgers if source in each.latest()]
        return not own or any(source not in each.retired() for each in own)
    return True
