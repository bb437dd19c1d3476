"""Take an erased person out of Dagster's storage, on SQLite or PostgreSQL, and search it.

The project's own events lose all that may quote rows. That needs no value, so the sensor can do it for an instance that
`erase` never saw. In any other record, the values themselves are replaced. Dagster has no interface for either.
"""

import json
import subprocess
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy as sa

from replay_pipeline import duck
from replay_pipeline.errors import StoreError
from replay_pipeline.project.loading import Config
from replay_pipeline.store import StoreView
from replay_pipeline.traces import dagster_records as records
from replay_pipeline.traces import scanning
from replay_pipeline.traces.values import Values

_CLEARED = {"replay/quotes_removed": "true"}
_ENDED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_EVENTS = {"event_logs": "event", "asset_check_executions": "evaluation_event", "asset_keys": "last_materialization"}
_TABLES = {
    *_EVENTS,
    "asset_event_tags",
    "dynamic_partitions",
    "runs",
    "run_tags",
    "bulk_actions",
    "backfill_tags",
    "kvs",
}
_TABLES |= {"jobs", "job_ticks", "instigators", "asset_daemon_asset_evaluations"}
_BATCH, _BUSY_SECONDS = 500, 30


def opened(home: Path) -> dg.DagsterInstance:
    if not home.is_dir():
        raise StoreError("There is no such folder.", "Correct DAGSTER_HOME, or unset it.")
    with warnings.catch_warnings(action="ignore"):  # of a home without a dagster.yaml
        return dg.DagsterInstance.from_config(str(home))


def has_quotes(instance: dg.DagsterInstance, config: Config, store: StoreView) -> bool:
    """Whether a run from before the last erasure has ended, and has not been cleared."""
    before, cleared = (_before_erasure(config, store, tags, _ENDED) for tags in ({}, _CLEARED))
    return bool(before and cleared and instance.get_runs_count(before) > instance.get_runs_count(cleared))


def remove_quotes(instance: dg.DagsterInstance, config: Config, store: StoreView, own_run: str | None = None) -> None:
    """A run that has not ended may add more, and stays due. That is not so for `own_run`, which is erasing."""
    if not (before := _before_erasure(config, store, {}, None)):
        return
    runs = [run for run in instance.get_runs(before) if not _CLEARED.items() <= run.tags.items()]
    due = {run.run_id for run in runs}
    for engine in _databases(instance, only_runs=due):
        with engine.connect() as db:
            tables = set(sa.inspect(db).get_table_names())
            deleted = {each for each in _reporting_runs(db, tables, config) - due if not instance.has_run(each)}
            changed = _remove_quotes(db, tables, config, due | deleted)
            db.commit()
        if changed:
            _vacuum(engine)
    for run in runs:
        if run.is_finished:
            instance.compute_log_manager.delete_logs(prefix=[run.run_id, "compute_logs"])
        if run.is_finished or run.run_id == own_run:
            instance.add_run_tags(run.run_id, _CLEARED)


def remove_values(instance: dg.DagsterInstance, values: Values) -> list[str]:
    """Returns the places that a search still finds one in."""
    if not values.telling:
        return []
    places, files = list[str](), dict[Path, sa.Engine]()
    for engine in _databases(instance):
        with engine.connect() as db:
            found = list(_holding(db, values))
            for table, number, column, _ in found:
                _edit(db, table, column, f"id = {number}", partial(records.redacted, values=values))
                if table == "run_tags":
                    _edit_text(db, table, "value", f"id = {number}", values.unmistakable.redacted)
            left = list(_holding(db, values)) if found else []
        places += sorted({f"its table {table}{f', run {run}' if run else ''}" for table, _, _, run in left})
        if found:
            _vacuum(engine)
        if engine.name == "sqlite" and not left:
            files |= {Path(f"{engine.url.database}{suffix}"): engine for suffix in ("", "-wal")}
    for file in _databases_holding(list(files), values):  # in pages that are no longer used
        _vacuum(files[file])
        places += map(str, _databases_holding([file], values))
    return places + _clear_files(Path(instance.storage_directory()), values)


def _clear_files(folder: Path, values: Values) -> list[str]:
    """Compute logs are edited. Any other file is the user's asset's."""
    files = [each for each in folder.rglob("*") if each.is_file()]
    with duck.connect() as db:
        for log in scanning.in_files(db, (each for each in files if "compute_logs" in each.parts), values):
            log.write_text(values.redacted(log.read_text("utf-8", "replace")), "utf-8")
        return sorted(map(str, scanning.in_files(db, files, values.unmistakable)))


def _before_erasure(
    config: Config, store: StoreView, tags: dict[str, str], statuses: list[dg.DagsterRunStatus] | None
) -> dg.RunsFilter | None:
    last = store.maintenance.erased_at
    return dg.RunsFilter(tags=config.run_tags | tags, statuses=statuses, created_before=last) if last else None


def _databases(instance: dg.DagsterInstance, only_runs: set[str] | None = None) -> Iterator[sa.Engine]:
    """On SQLite, each run's events also have a file of their own, which outlasts the run."""
    events: Any = instance.event_log_storage
    others: list[Any] = [each for each in (instance.run_storage, instance.schedule_storage) if each]
    if not (hasattr(events, "index_connection") and all(hasattr(each, "connect") for each in others)):
        raise StoreError("It is on neither SQLite nor PostgreSQL.", "Delete the runs that may hold the rows.")
    engines: dict[sa.URL, sa.Engine] = {}
    for connect in (events.index_connection, *(each.connect for each in others)):
        with connect() as db:
            engines.setdefault(db.engine.url, db.engine)
    for url, engine in engines.items():
        if url.get_backend_name() != "sqlite":
            yield engine
        elif (file := Path(url.database or "")).is_file():
            shards = file.parent.glob("*.db") if events.is_run_sharded and file.stem == "index" else ()
            for each in {file, *(each for each in shards if only_runs is None or each.stem in only_runs)}:
                own = sa.URL.create("sqlite", database=str(each))
                yield sa.create_engine(own, poolclass=sa.NullPool, connect_args={"timeout": _BUSY_SECONDS})


def _reporting_runs(db: sa.Connection, tables: set[str], config: Config) -> set[str]:
    """Deleting a run leaves its check results, and an asset's last materialization."""
    found, prefix = set[str](), json.dumps([config.name, ""])[:-2]
    if {"asset_keys", "asset_check_executions"} <= tables:
        ours = "WHERE substr(asset_key, 1, :length) = :prefix"
        values = {"length": len(prefix), "prefix": prefix}
        found.update(db.scalars(sa.text(f"SELECT DISTINCT run_id FROM asset_check_executions {ours}"), values))
        for text in filter(None, db.scalars(sa.text(f"SELECT last_materialization FROM asset_keys {ours}"), values)):
            found.add(json.loads(text).get("event_log_entry", {}).get("run_id"))
    return set(filter(None, found))


def _remove_quotes(db: sa.Connection, tables: set[str], config: Config, runs: set[str]) -> int:
    changed, ordered = 0, sorted(runs)

    def unquoted(record: Any) -> Any:
        return records.without_quotes(record, runs, f"{config.name}__")

    for start in range(0, len(ordered), _BATCH):
        listed = ", ".join("'{}'".format(each.replace("'", "''")) for each in ordered[start : start + _BATCH])
        for table in tables & {"event_logs", "asset_check_executions"}:
            changed += _edit(db, table, _EVENTS[table], f"run_id IN ({listed})", unquoted)
        if "runs" in tables:
            erasing = f"run_id IN ({listed}) AND pipeline_name = '{config.name}_erase'"
            changed += _edit(db, "runs", "run_body", erasing, records.without_conditions)
    if runs and "asset_keys" in tables:
        changed += _edit(db, "asset_keys", _EVENTS["asset_keys"], "1 = 1", unquoted)
    return changed


def _edit(db: sa.Connection, table: str, column: str, where: str, edit: Callable[[Any], Any]) -> int:
    def edited(text: str) -> str:
        with suppress(json.JSONDecodeError):
            if (new := edit(old := json.loads(text))) != old:
                return json.dumps(new, sort_keys=True)
        return text

    return _edit_text(db, table, column, where, edited)


def _edit_text(db: sa.Connection, table: str, column: str, where: str, edit: Callable[[str], str]) -> int:
    """A record that Dagster has replaced meanwhile is left as it is now. Each batch commits, so that runs can go on."""
    changed = 0
    update = sa.text(f"UPDATE {table} SET {column} = :new WHERE id = :id AND {column} = :old")
    for rows in _batches(db, f"SELECT id, {column} FROM {table} WHERE {where}"):
        edits = [{"id": number, "old": old, "new": new} for number, old in rows if old and (new := edit(old)) != old]
        if edits:
            db.execute(update, edits)
            db.commit()
        changed += len(edits)
    return changed


def _batches(db: sa.Connection, query: str, **values: str) -> Iterator[Sequence[sa.Row[Any]]]:
    last = 0
    page = sa.text(f"{query} AND id > :last ORDER BY id LIMIT {_BATCH}")
    while rows := db.execute(page, {**values, "last": last}).all():
        last = rows[-1].id
        yield rows


def _holding(db: sa.Connection, values: Values) -> Iterator[tuple[str, int, str, str | None]]:
    """The table, id, column and run of each cell that holds a value."""
    for table in sorted(_TABLES.intersection(sa.inspect(db).get_table_names())):
        condition = "1 = 1"
        if db.dialect.name == "postgresql":  # so that only the likely rows are sent
            columns = (f'"{each["name"]}"' for each in sa.inspect(db).get_columns(table))
            condition = f"concat_ws(' ', {', '.join(columns)}) ~ :pattern"
        for rows in _batches(db, f"SELECT * FROM {table} WHERE {condition}", pattern=values.pattern):
            cells = [(row, name, each) for row in rows for name, each in row._asdict().items() if isinstance(each, str)]
            for row, name, text in (cells[place] for place in scanning.candidates([e[2] for e in cells], values)):
                if _is_in_record(text, values):
                    yield table, row.id, name, getattr(row, "run_id", None)


def _is_in_record(text: str, values: Values) -> bool:
    """A plain word counts only in text for people, since the rest is Dagster's own."""
    said = list[str]()
    with suppress(json.JSONDecodeError):
        records.with_text(json.loads(text), lambda each: said.append(each) or each)  # type: ignore[func-returns-value]
    return any(map(values.in_text, said)) or bool(values.unmistakable.in_text(scanning.unescaped(text)))


def _databases_holding(files: list[Path], values: Values) -> Iterator[Path]:
    """Another process reads their bytes, since closing a database's file here would release SQLite's locks on it."""
    for start in range(0, len(files), _BATCH):
        some = files[start : start + _BATCH]
        with subprocess.Popen(["cat", *some], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as reader:
            assert reader.stdout
            is_found = scanning.in_stream(reader.stdout, values.unmistakable)
        if is_found and len(some) == 1:
            yield some[0]
        elif is_found:
            yield from (each for half in (some[::2], some[1::2]) for each in _databases_holding(half, values))


def _vacuum(engine: sa.Engine) -> None:
    """SQLite keeps what was replaced in free pages and in its write-ahead log."""
    if engine.name == "sqlite":
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
            db.exec_driver_sql("VACUUM")
            db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
