"""One view per model over its published partitions, in `warehouse.duckdb` or on any other connection."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from filelock import FileLock

from replay_pipeline import duck
from replay_pipeline.errors import DamageError, StoreError
from replay_pipeline.project.loading import Config
from replay_pipeline.store import Store, outputs
from replay_pipeline.store.ledger import Version
from replay_pipeline.timeline.versions import empty

WAREHOUSE = "warehouse.duckdb"
Models = Mapping[str, Mapping[str, str] | None]
Published = dict[str, dict[str, Version]]


def refresh(config: Config, store: Store, models: Models) -> None:
    """Rebuild the file aside and rename it into place, so that a reader sees all old or all new.

    `models` has the columns of each model, where they are known, for the views that have nothing published yet.
    """
    target = config.root / WAREHOUSE
    staged = config.root / f".{WAREHOUSE}.new"
    try:
        # The ledger is read under the lock: otherwise the slower of two writers would put an older state in place.
        with FileLock(config.root / f".{WAREHOUSE}.lock"), duck.connect() as db:
            for leftover in (staged, Path(f"{staged}.wal")):
                leftover.unlink(missing_ok=True)
            db.execute(f"ATTACH {duck.text(str(staged))} AS warehouse (TYPE duckdb, STORAGE_VERSION 'v1.0.0')")
            db.execute("USE warehouse")
            for name, versions in published(store, models).items():
                try:
                    db.execute(f"CREATE VIEW {duck.name(name)} AS {view(store, versions, models[name])}")
                except duck.Error as error:
                    problem = (
                        f"{WAREHOUSE} is out of date, since the files of {name} cannot be read: {duck.reason(error)}"
                    )
                    raise DamageError(problem, "Run `replay fsck`.") from None
            db.execute("USE memory; DETACH warehouse")
            os.replace(staged, target)
    except (OSError, duck.IOException) as error:
        raise StoreError(
            f"{target} could not be written: {error}",
            "What was published stands. Free some space or mend the permissions; the next backfill rebuilds the file.",
        ) from None


def published(store: Store, models: Iterable[str]) -> Published:
    """Each model's newest version, by partition. A partition whose ledger is damaged stops everything."""
    found: Published = {name: {} for name in models}
    for key in store.partitions():
        ledger = store.ledger(key)
        ledger.refresh()
        for name, version in ledger.latest().items():
            if name in found and version.file:
                found[name][key] = version
    return found


def view(store: Store, versions: Mapping[str, Version], columns: Mapping[str, str] | None) -> str:
    """A model's published partitions as one query. Those with other columns are lined up by name."""
    groups: dict[tuple[tuple[str, str], ...], dict[str, Version]] = {}
    for key, version in reversed(list(versions.items())):
        groups.setdefault(tuple(version.columns.items()), {})[key] = version
    if not groups:
        return empty({**(columns or {}), "_partition": "VARCHAR", "_version": "BIGINT"})
    union = " UNION ALL BY NAME ".join(_select(store, dict(shape), group) for shape, group in groups.items())
    names = dict.fromkeys(name for shape in groups for name, _ in shape)
    return f"SELECT {duck.names(names)}, _partition, _version FROM ({union})"


def _select(store: Store, columns: dict[str, str], versions: dict[str, Version]) -> str:
    """Partitions with equal rows share one file, so the files are joined to the partitions and not read for each."""
    paths = {key: store.files.local(version.file or "") for key, version in versions.items()}
    labels = ";".join(f"{paths[key].stem},{key},{version.version}" for key, version in versions.items())
    return f"""
        SELECT {outputs.decoding(columns)}, _label[2] AS _partition, _label[3]::BIGINT AS _version
        FROM {duck.parquet(dict.fromkeys(paths.values()), "filename = '_file'")}
        JOIN (SELECT string_split(unnest(string_split({duck.text(labels)}, ';')), ',') AS _label)
            ON _label[1] = parse_filename(_file, true)
    """
