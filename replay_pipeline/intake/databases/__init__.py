"""A database query's result as a delivery."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from replay_pipeline import duck
from replay_pipeline.digest import Digester
from replay_pipeline.errors import InputError
from replay_pipeline.intake.absences import PRESENT
from replay_pipeline.intake.databases import postgres, sqlite
from replay_pipeline.intake.databases.querying import DatabaseError, Query
from replay_pipeline.intake.databases.watermarks import lower_bound, since_of, watermark_of
from replay_pipeline.intake.pending import PendingDelivery, PendingStatus
from replay_pipeline.intake.reading import ReadResult, read_request
from replay_pipeline.intake.reading.headers import HeaderMatcher
from replay_pipeline.project.loading import Config, expand_env
from replay_pipeline.project.parameters import with_parameter
from replay_pipeline.project.times import ALWAYS
from replay_pipeline.store.blobs import checksum
from replay_pipeline.store.history import Delivery, History, Origin

if TYPE_CHECKING:
    import pyarrow as pa

# Stands for the path in messages, records and `replay revoke`, since any part of a url may be a secret.
LABEL = "database"
_SQLITE = "sqlite:///"


@dataclass
class PendingQuery(PendingDelivery):
    since: datetime | None = None

    @property
    def has_keys(self) -> bool:
        return self.source.keys is not None

    def status(self, history: History) -> PendingStatus:
        if not self.origin.sha256:  # not read yet
            return "new"
        seen = history.by_path.get(LABEL, [])
        # The rows of a revoked read are skipped only until the query returns other rows. After that they may return.
        last_read = next((commit for commit in reversed(seen) if commit.origin.sha256), None)
        if last_read and last_read.position in history.barred and self._is(last_read.origin):
            return "revoked"
        kept = [commit for commit in seen if commit.position not in history.revoked]
        if not kept or not isinstance(last := kept[-1], Delivery):
            return "new"
        source = self.source
        if source.is_incremental or self.has_keys:  # `is_idle` tells, once the rows are compared
            return "new"
        if self.origin.time is None:
            if source.max_silence is not None:
                return "new"
            if source.kind == "dump" and source.available.rule == "receipt":
                last = history.dumps[max(history.dumps)]
        return "unchanged" if self._is(last.origin) else "new"

    def fields(self, db: duck.Connection, received: datetime) -> dict[str, Any]:
        watermark = watermark_of(db, self.source, received) if self.source.is_incremental else None
        if watermark and self._url.startswith(_SQLITE) and not self._compares_as_time(watermark.time):
            column = self.source.available_column
            self.note = (
                f"SQLite compares $since as text, which misses the newest {column}, so $since does not advance. "
                "Convert the column in the WHERE clause, to text such as 2026-01-01 13:00 in the source's timezone."
            )
            return {}
        return {"watermark": watermark}

    def _compares_as_time(self, newest: datetime) -> bool:
        """Whether the query still returns the newest row with `$since` just before it, and so would a later row."""
        source = self.source
        patterns = source.formats.get(source.available_column or "", ())
        if not all(each.startswith(("%Y", "%s", "epoch")) for each in patterns):
            return False
        since = lower_bound(source, self.config.settings.zone_of(source), newest) - timedelta(seconds=1)
        return len(self._fetch(since, self._query)[0]) > 0

    @property
    def _url(self) -> str:
        return expand_env(self.source.url or "", f"sources.{self.name}.url").strip()

    @property
    def _query(self) -> str:
        return expand_env(self.source.query or "", f"sources.{self.name}.query")

    def is_idle(self, history: History, fields: Mapping[str, Any]) -> bool:
        """A poll that finds nothing new is logged only if that ends a gap, moves `$since` or breaks a silence."""
        source, watermark = self.source, fields.get("watermark")
        last = [each for each in history.by_path.get(LABEL, []) if each.position not in history.revoked][-1:]
        if not (source.is_incremental or self.has_keys) or source.max_silence is not None:
            return False
        return bool(last) and isinstance(last[0], Delivery) and not (watermark and self.since is None)

    @contextmanager
    def read(self, db: duck.Connection) -> Iterator[ReadResult]:
        source, query, digests = self.source, self._query, []
        rows, *keys = self._fetch(self.since, query, *filter(None, [source.keys]))
        if source.is_incremental and not (self.since or len(rows)) and len(self._fetch(ALWAYS, query)[0]):
            problem = "the query returns no rows while $since is NULL, as it is on the first read."
            raise InputError(LABEL, "", problem, f"Write WHERE $since IS NULL OR {source.available_column} >= $since.")
        for table in keys:
            self._read_keys(db, table)
            digests.append(Digester(db, f"FROM {PRESENT}").of(db, PRESENT).value)
        with self._read_input(db, rows) as reading:
            digest = Digester(db, f"SELECT {duck.names(source.columns)} FROM incoming").of(db, "incoming").value
            sha256 = checksum(" ".join([digest, *digests]).encode()) if digests else digest.rpartition(":")[2]
            self.origin = self.origin.model_copy(update={"sha256": sha256})
            yield reading

    def _read_keys(self, db: duck.Connection, table: "pa.Table") -> None:
        source = self.source
        settings = source.model_copy(update={"columns": {name: source.columns[name] for name in source.identity}})
        request = self.request(db)
        time_column = request.time_column if request.time_column in source.identity else None
        try:
            with read_request(db, table, replace(request, settings=settings, time_column=time_column), LABEL):
                db.execute(f"CREATE OR REPLACE TABLE {PRESENT} AS SELECT {duck.names(source.identity)} FROM incoming")
        except InputError as error:
            raise InputError(LABEL, f"keys {error.place}".strip(), error.problem, error.remedy) from None

    def _fetch(self, since: datetime | None, *queries: str) -> "list[pa.Table]":
        """The results of queries that run in one transaction."""
        source, zone = self.source, self.config.settings.zone_of(self.source)
        url, matcher = self._url, HeaderMatcher(source)

        def declared(header: str) -> str | None:
            return source.columns.get(matcher.owner(header) or "")

        def bound(value: str) -> list[Query]:
            first, *others = queries
            return [Query(each, declared) for each in (with_parameter(first, "since", value), *others)]

        try:
            if url.startswith(("postgresql://", "postgres://")):
                return postgres.fetch(url, bound(postgres.literal(since)), zone)
            if url.startswith(_SQLITE):
                return sqlite.fetch(self.config.root / url.removeprefix(_SQLITE), bound(sqlite.literal(since, zone)))
            problem = "its url is not that of a PostgreSQL or SQLite database."
            remedy = "Begin it with postgresql:// or sqlite:///."
        except DatabaseError as failure:
            problem, remedy = failure.problem, failure.remedy
        # Raised out here, so that no error of the driver's stays attached as its context.
        raise InputError(LABEL, "", problem, remedy)


def pending_query(
    config: Config, name: str, available_at: datetime | None, history: History | None = None
) -> PendingDelivery:
    source = config.sources[name]
    time = ALWAYS if source.available.rule == "always" else available_at
    origin = Origin(path=LABEL, sha256="", size=0, time=time, time_given=available_at is not None)
    since = since_of(source, config.settings.zone_of(source), history) if history and source.is_incremental else None
    return PendingQuery(config, name, origin, since=since)
