"""Store many events of one shape straight into Dagster's tables, on SQLite or PostgreSQL.

Dagster's `store_event_batch` takes no check results, and on SQLite it is a loop.
"""

import logging
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import dagster as dg
import sqlalchemy as sa

from replay_pipeline import clock
from replay_pipeline.orchestration import dagster_tags
from replay_pipeline.orchestration.event_template import Template
from replay_pipeline.orchestration.events import Event
from replay_pipeline.orchestration.internals import event_tables as tables
from replay_pipeline.orchestration.shown import Target

Row = dict[str, Any]
_KEYS_AT_ONCE = 500
_PLANNED = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED.value
_TYPES = {
    "materialization": dg.DagsterEventType.ASSET_MATERIALIZATION,
    "observation": dg.DagsterEventType.ASSET_OBSERVATION,
    "check": dg.DagsterEventType.ASSET_CHECK_EVALUATION,
}


class Origin(NamedTuple):
    run_id: str
    job: str
    step: str


def batch_writer(
    instance: dg.DagsterInstance, origin: Origin
) -> Callable[[Sequence[Event]], dict[str | None, Target]] | None:
    """None for any other storage."""
    storage = instance.event_log_storage
    if not isinstance(storage, tables.SqlEventLogStorage) or not storage.has_table(tables.EVENT_TAGS.name):
        return None
    with storage.index_connection() as db:
        return partial(_store, storage, origin) if db.dialect.insert_executemany_returning else None


def row_of(entry: dg.EventLogEntry) -> Row:
    """The columns that are the same for all entries of its shape."""
    event = entry.get_dagster_event()
    asset = event.asset_key.to_string() if event.asset_key else None
    return {
        "run_id": entry.run_id,
        "dagster_event_type": event.event_type_value,
        "step_key": entry.step_key,
        "asset_key": asset,
    }


def stored_time(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC).replace(tzinfo=None)


def _store(storage: tables.SqlEventLogStorage, origin: Origin, events: Sequence[Event]) -> dict[str | None, Target]:
    first, times = events[0], [clock.now().timestamp() for _ in events]
    rows = indexed = _rows(origin, events, times)
    if storage.is_run_sharded:  # each event is in its run's own file, and again in an index
        in_run = _rows(origin, [*map(_brief, events)], times) if first.kind == "materialization" else rows
        with storage.run_connection(origin.run_id) as db:
            db.execute(tables.EVENTS.insert(), in_run)
        indexed = rows[-1:] if first.kind == "check" else rows  # which is never read there, and only gives out a number
    with storage.index_transaction() as db:
        ids = sorted(db.scalars(tables.EVENTS.insert().returning(tables.EVENTS.c.id), indexed))
        if first.kind == "check":
            _store_results(db, events, rows, ids * (len(rows) // len(ids)))
        elif first.kind == "materialization":
            _store_data_versions(db, events, rows, ids)
            if storage.is_run_sharded:
                _delete(
                    db,
                    tables.EVENTS,
                    events,
                    run_id=origin.run_id,
                    asset_key=rows[0]["asset_key"],
                    dagster_event_type=_PLANNED,
                )
    return {
        each.partition: Target(number, origin.run_id, at) for each, number, at in zip(events, ids, times, strict=False)
    }


def _rows(origin: Origin, events: Sequence[Event], times: list[float]) -> list[Row]:
    make, is_check = partial(_entry, events[0], origin), events[0].kind == "check"
    values = [_values(event, at) for event, at in zip(events, times, strict=True)]
    template, shared = Template(make, values[0]), row_of(make(values[0]))
    return [
        {
            **shared,
            "event": template.filled(own),
            "timestamp": stored_time(at),
            "partition": None if is_check else event.partition,
        }
        for event, own, at in zip(events, values, times, strict=True)
    ]


def _brief(event: Event) -> Event:
    """For the run's log. The asset's pages read the index."""
    return event._replace(metadata={name: event.metadata[name] for name in ("version", "digest")}, tags={})


def _store_data_versions(db: sa.Connection, events: Sequence[Event], rows: list[Row], ids: list[int]) -> None:
    """It is the only tag that Dagster looks up in its table of tags."""
    shared = {"asset_key": rows[0]["asset_key"], "key": (key := dagster_tags.DATA_VERSION)}
    tags = [
        {**shared, "event_id": number, "value": event.tags[key], "event_timestamp": row["timestamp"]}
        for event, row, number in zip(events, rows, ids, strict=True)
    ]
    db.execute(tables.EVENT_TAGS.insert(), tags)


def _delete(db: sa.Connection, table: sa.Table, events: Sequence[Event], **equal: str) -> None:
    for start in range(0, len(events), _KEYS_AT_ONCE):
        keys = [event.partition for event in events[start : start + _KEYS_AT_ONCE]]
        db.execute(table.delete().filter_by(**equal).where(table.c.partition.in_(keys)))


def _store_results(db: sa.Connection, events: Sequence[Event], rows: list[Row], ids: list[int]) -> None:
    """They take the place of what this run had planned or found before."""
    first, table = events[0], tables.CHECK_RESULTS
    own = {"asset_key": first.asset.to_string(), "check_name": first.check, "run_id": rows[0]["run_id"]}
    _delete(db, table, events, **own)
    results = [
        {
            **own,
            "partition": event.partition,
            "execution_status": "SUCCEEDED" if first.passed else "FAILED",
            "evaluation_event": row["event"],
            "evaluation_event_timestamp": row["timestamp"],
            "evaluation_event_storage_id": number,
            "materialization_event_storage_id": event.target and event.target.storage_id,
        }
        for event, row, number in zip(events, rows, ids, strict=True)
    ]
    db.execute(table.insert(), results)


def _values(event: Event, at: float) -> list[object]:
    return [
        at,
        event.partition,
        event.description or "",
        *event.metadata.values(),
        *event.tags.values(),
        *(event.target or ()),
    ]


def _entry(like: Event, origin: Origin, values: Sequence[Any]) -> dg.EventLogEntry:
    at, partition, description, *rest = values
    taken = iter(rest)
    metadata, tags = {name: next(taken) for name in like.metadata}, {name: next(taken) for name in like.tags}
    target = Target(*taken) if like.target else None
    own = like._replace(partition=partition, description=like.description and description)
    data: Any = own._replace(metadata=metadata, tags=tags, target=target).for_dagster()
    if like.kind != "check":
        data = (tables.StepMaterializationData if like.kind == "materialization" else tables.AssetObservationData)(data)
    event = dg.DagsterEvent(_TYPES[like.kind].value, origin.job, event_specific_data=data)
    return dg.EventLogEntry(None, logging.DEBUG, "", origin.run_id, at, origin.step, origin.job, event)  # type: ignore[no-untyped-call]
