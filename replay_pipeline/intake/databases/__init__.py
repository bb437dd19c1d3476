"""A database query's result as a delivery."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from replay_pipeline import duck
from replay_pipeline.digest import Digester
from replay_pipeline.errors import InputError
from replay_pipeline.intake.databases import postgres, sqlite
from replay_pipeline.intake.databases.querying import DatabaseError
from replay_pipeline.intake.pending import PendingDelivery, PendingStatus
from replay_pipeline.intake.reading import ReadResult
from replay_pipeline.intake.reading.headers import HeaderMatcher
from replay_pipeline.project.loading import Config, expand_env
from replay_pipeline.store.history import Delivery, History, Origin

if TYPE_CHECKING:
    import pyarrow as pa

# Stands for the path in messages, records and `replay revoke`, since any part of a url may be a secret.
LABEL = "database"


@dataclass
class PendingQuery(PendingDelivery):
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
        source = self.config.sources[self.name]
        if self.origin.time is None:
            if source.max_silence is not None:
                return "new"
            if source.kind == "dump" and source.available.rule == "receipt":
                last = history.dumps[max(history.dumps)]
        return "unchanged" if self._is(last.origin) else "new"

    @contextmanager
    def read(self, db: duck.Connection) -> Iterator[ReadResult]:
        source = self.config.sources[self.name]
        with self._read_input(db, self._fetch(), LABEL) as reading:
            digest = Digester(db, f"SELECT {duck.names(source.columns)} FROM incoming").of(db, "incoming")
            self.origin = self.origin.model_copy(update={"sha256": digest.value.rpartition(":")[2]})
            yield reading

    def _fetch(self) -> "pa.Table":
        source = self.config.sources[self.name]
        assert source.url and source.query is not None  # noqa: PT018
        url, matcher = expand_env(source.url, f"sources.{self.name}.url").strip(), HeaderMatcher(source)

        def declared(header: str) -> str | None:
            return source.columns.get(matcher.owner(header) or "")

        try:
            if url.startswith(("postgresql://", "postgres://")):
                return postgres.fetch(url, source.query, declared)
            if url.startswith("sqlite:///"):
                return sqlite.fetch(self.config.root / url.removeprefix("sqlite:///"), source.query, declared)
            problem = "its url is not that of a PostgreSQL or SQLite database."
            remedy = "Begin it with postgresql:// or sqlite:///."
        except DatabaseError as failure:
            problem, remedy = failure.problem, failure.remedy
        # Raised out here, so that no error of the driver's stays attached as its context.
        raise InputError(LABEL, "", problem, remedy)


def pending_query(config: Config, name: str, available_at: datetime | None) -> PendingDelivery:
    origin = Origin(path=LABEL, sha256="", size=0, time=available_at, time_given=available_at is not None)
    return PendingQuery(config, name, origin)
