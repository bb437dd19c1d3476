"""What every step of an ingest or a revocation needs: the source, its store and a DuckDB connection."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property

from replay_pipeline import duck
from replay_pipeline.intake.screening import Screen
from replay_pipeline.intake.semantics import semantics_of
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import from_microseconds
from replay_pipeline.store import Store
from replay_pipeline.store.history import Delivery, History
from replay_pipeline.store.parquet import put_parts, put_rows
from replay_pipeline.timeline.as_of import RowVersions
from replay_pipeline.timeline.declared_joins import DeclaredJoin
from replay_pipeline.timeline.layouts import Layout, Layouts
from replay_pipeline.timeline.versions import stored_columns, versions

# Version 2 stores times and numbers as differences: a third less to checksum, and quicker to read.
# The rows are not sorted by identity, which would make no join faster.
_PARQUET = "FORMAT parquet, PARQUET_VERSION v2"


class IngestContext:
    def __init__(self, db: duck.Connection, config: Config, store: Store, name: str) -> None:
        self.db = db
        self.config = config
        self.store = store
        self.name = name
        self.source = config.sources[name]
        self.semantics = semantics_of(config, name)
        self.columns = stored_columns(self.semantics, self.source.snapshot_columns)
        self.values = self.semantics.values(list(self.source.columns))
        self._folder = f"{store.folder(name)}/data"
        self._loaded: History | None = None
        self._asked = False
        self._joins: dict[tuple[str, str], DeclaredJoin] = {}

    @cached_property
    def screen(self) -> Screen:
        return Screen(self.config, self.store, self.name)

    def stored_names(self, delivery: Delivery) -> dict[str, str]:
        """For each of today's columns that a delivery has, the name that it was stored under."""
        layouts, today = self._layouts
        then = layouts.of_stored(delivery)
        names = {name: name if name in delivery.columns else then.name_of(today.origins[name]) for name in today.types}
        return {name: stored for name, stored in names.items() if stored}

    @cached_property
    def _layouts(self) -> tuple[Layouts, Layout]:
        layouts = Layouts(self.store.log(self.name).entries)
        return layouts, layouts.last.then(self.source.columns, self.source.headers)

    def stored(self, history: History) -> str:
        """A query for the stored versions that are not revoked.

        The first call reads the stored files directly. Later calls keep the rows in a table and add only what is new,
        so that a thousand deliveries do not read a thousand files each.
        """
        if not self._asked:
            self._asked = True
            return versions(self.store.blobs, history, self.columns)
        since = History(history.commits[self._loaded.pin if self._loaded else 0 :])
        if self._loaded is None or not all(self._only_adds(commit) for commit in since.changes):
            self.table("stored", versions(self.store.blobs, history, self.columns))
        elif since.changes:
            self.db.execute(f"INSERT INTO stored BY NAME {versions(self.store.blobs, since, self.columns)}")
        self._loaded = history
        return "FROM stored"

    def row_versions(self, query: str, absences: str | None = None) -> RowVersions:
        return RowVersions(query, self.semantics, self.source.snapshot_columns).with_absences(absences)

    def union(self, *queries: str) -> str:
        return " UNION ALL ".join(f"SELECT {duck.names(self.columns)} FROM ({query})" for query in queries)

    def declared_join(self, definition: str, calendar: str) -> DeclaredJoin:
        if (definition, calendar) not in self._joins:
            text = self.store.blobs.read_cached(definition).decode()
            self._joins[definition, calendar] = DeclaredJoin.parse(text, self.config.calendars[calendar])
        return self._joins[definition, calendar]

    def table(self, name: str, query: str) -> int:
        """Create or replace a table, and count its rows."""
        return int(duck.row(self.db, f"CREATE OR REPLACE TABLE {name} AS {query}")[0])

    def earliest(self, query: str) -> datetime | None:
        (time,) = duck.row(self.db, f"SELECT epoch_us(min(_available_at)) FROM ({query})")
        return None if time is None else from_microseconds(time)

    def write(self, query: str, columns: Mapping[str, str]) -> str:
        """Store a query's rows, and return the file's name."""
        rows = f"SELECT {_cast(columns)} FROM ({query})"
        return put_rows(self.store.blobs, self._folder, self.db, rows, _PARQUET)

    def write_each(self, query: str, columns: Mapping[str, str], by: str, numbers: Sequence[int]) -> dict[int, str]:
        """As `write`, with a file for each of the `numbers` that the column `by` has."""
        if len(numbers) < 2:
            return {number: self.write(query, columns) for number in numbers}
        rows = f"SELECT {_cast(columns)}, {by} AS _part FROM ({query})"
        return put_parts(self.store.blobs, self._folder, self.db, rows, _PARQUET, sorted(numbers))

    def _only_adds(self, commit: object) -> bool:
        assert self._loaded is not None
        return (
            isinstance(commit, Delivery)
            and not commit.closes
            and all(each.time not in self._loaded.dumps for each in commit.changes)
        )


def _cast(columns: Mapping[str, str]) -> str:
    return ", ".join(f"{duck.name(name)}::{kind} AS {duck.name(name)}" for name, kind in columns.items())


def equal_rows(columns: list[str], left: str, right: str) -> str:
    """A condition that two rows agree in these columns, NULLs included."""
    pairs = (f"{left}.{duck.name(column)} IS NOT DISTINCT FROM {right}.{duck.name(column)}" for column in columns)
    return f"({' AND '.join(pairs) or 'true'})"
