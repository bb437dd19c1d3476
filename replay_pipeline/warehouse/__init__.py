"""One view per model over its published partitions, in `warehouse.duckdb` or on any other connection."""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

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
    from filelock import FileLock

    target = config.root / WAREHOUSE
    staged = config.root / f".{WAREHOUSE}.new"
    try:
        # The ledger is read under the lock: otherwise the slower of two writers would put an older state in place.
        with FileLock(config.root / f".{WAREHOUSE}.lock"):
            with open(staged, "wb") as file:
                file.write(_catalog(store, models))
                file.flush()
                os.fsync(file.fileno())
            os.replace(staged, target)
    except (OSError, duck.Error) as error:
        raise StoreError(
            f"{target} could not be written: {error}",
            "What was published stands. Free some space or mend the permissions; the next backfill rebuilds the file.",
        ) from None


def _catalog(store: Store, models: Models) -> bytes:
    """The file's bytes. It is built in a temporary folder, since DuckDB cannot write to a path that holds a `?`."""
    with tempfile.TemporaryDirectory(prefix="replay-") as folder, duck.connect() as db:
        file = Path(folder) / WAREHOUSE
        db.execute(f"ATTACH {duck.text(str(file))} AS warehouse (TYPE duckdb, STORAGE_VERSION 'v1.0.0')")
        db.execute("USE warehouse; BEGIN")
        for name, versions in published(store, models).items():
            try:
                db.execute(f"CREATE VIEW {duck.name(name)} AS {view(store, versions, models[name])}")
            except duck.OutOfMemoryException:
                raise  # the connection gives the remedy
            except duck.Error as error:
                problem = f"{WAREHOUSE} is out of date, since the files of {name} cannot be read: {duck.reason(error)}"
                raise DamageError(problem, "Run `replay fsck`.") from None
        db.execute("COMMIT; CHECKPOINT warehouse; USE memory; DETACH warehouse")
        return file.read_bytes()


def published(store: Store, models: Iterable[str]) -> Published:
    """Each model's newest version, by partition. A partition whose ledger is damaged stops everything."""
    found: Published = {name: {} for name in models}
    keys = store.partitions()
    store.files.each(lambda key: store.ledger(key).refresh(), keys)
    for key in keys:
        for name, version in store.ledger(key).latest().items():
            if name in found and version.file:
                found[name][key] = version
    return found


def view(store: Store, versions: Mapping[str, Version], columns: Mapping[str, str] | None) -> str:
    """A model's published partitions as one query. Those with other columns are lined up by name."""
    newest_first = list(versions.items())[::-1]
    # An empty partition adds no rows, and an empty frame's types are whatever pandas made up.
    groups: dict[tuple[tuple[str, str], ...], dict[str, Version]] = {}
    for key, version in [each for each in newest_first if each[1].rows] or newest_first[:1]:
        groups.setdefault(tuple(version.columns.items()), {})[key] = version
    if not groups:
        return empty({**(columns or {}), "_partition": "VARCHAR", "_version": "BIGINT"})
    names: dict[str, str] = {}
    kinds: dict[str, set[str]] = {}
    for name, kind in (column for shape in groups for column in shape):
        names.setdefault(name.lower(), name)
        kinds.setdefault(name.lower(), set()).add(kind)
    union = " UNION ALL BY NAME ".join(_select(store, dict(shape), group, kinds) for shape, group in groups.items())
    listed = ", ".join(f"{duck.name(name)} AS {duck.name(name)}" for name in names.values())
    return f"SELECT {listed}, _partition, _version FROM ({union})"


def _lined_up(column: str, own: str, kinds: set[str]) -> str:
    """A column's value, ready to stand beside those of partitions in which it has other types."""
    value = duck.name(column)
    if len({_family(kind) for kind in kinds if '"NULL"' not in kind}) > 1:
        return f"{value}::VARCHAR"
    if len(kinds) == 1 or not kinds & {"FLOAT", "DOUBLE"} or _family(own) != "number":
        return value
    problem = f"{column} is a float in other partitions. Declare its type and restate, since a float cannot hold "
    rounds = f"{value}::DOUBLE::HUGEINT <> {value}" if "INT" in own else "false"
    return f"CASE WHEN {rounds} THEN error({duck.text(problem)} || {value}) ELSE {value}::DOUBLE END"


def _family(kind: str) -> str:
    """Types of one family have a common type. A column that went from one family to another is shown as text."""
    if re.fullmatch(r"U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)", kind):
        return "number"
    return "time" if re.fullmatch(r"DATE|TIMESTAMP(TZ| WITH TIME ZONE)?", kind) else kind


def _select(store: Store, columns: dict[str, str], versions: dict[str, Version], kinds: dict[str, set[str]]) -> str:
    """Partitions with equal rows share one file, so the files are joined to the partitions and not read for each.

    The join's own columns borrow the two names that no model may use.
    """
    files = list({version.file or "" for version in versions.values()})
    # A remote file that is damaged gets no copy, and the view must not name a path with nothing at it.
    found = store.blobs.paths(files) if store.files.remote else map(store.files.local, files)
    local = dict(zip(files, found, strict=True))
    paths = {key: local[version.file or ""] for key, version in versions.items()}
    labels = ";".join(f"{paths[key].stem},{key},{version.version}" for key, version in versions.items())
    scan = duck.parquet(dict.fromkeys(paths.values()), "filename = '_partition'")
    shown = (f"{_lined_up(name, own, kinds[name.lower()])} AS {duck.name(name)}" for name, own in columns.items())
    return f"""
        SELECT {", ".join(shown)}, label._version[2] AS _partition, label._version[3]::BIGINT AS _version
        FROM (SELECT {outputs.decoding(columns)}, _partition FROM {scan}) AS stored
        JOIN (SELECT string_split(unnest(string_split({duck.text(labels)}, ';')), ',') AS _version) AS label
            ON label._version[1] = parse_filename(stored._partition, true)
    """
