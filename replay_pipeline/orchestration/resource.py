"""The warehouse, for users' own downstream assets."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import dagster as dg
from dagster_duckdb import DuckDBResource

from replay_pipeline import duck, warehouse
from replay_pipeline.api.verbs import Verbs
from replay_pipeline.errors import ReplayError
from replay_pipeline.project.loading import Config
from replay_pipeline.project.s3 import is_s3


class Warehouse(DuckDBResource):
    """A read-only connection to the views over a project's published partitions, in the project's time zone.

    With `rebuild`, each connection first builds the file from the store: another machine may have published.
    """

    timezone: str = "UTC"
    rebuild: bool = False

    @classmethod
    def of(cls, config: Config) -> "Warehouse":
        return cls(
            database=str(config.root / warehouse.WAREHOUSE),
            connection_config={"access_mode": "READ_ONLY"},
            timezone=config.calendar.zone.key,
            rebuild=is_s3(config.settings.project.store),
        )

    @contextmanager
    def get_connection(self) -> Iterator[duck.Connection]:
        if self.rebuild:
            self._rebuild()
        if not Path(self.database).exists():
            raise dg.Failure(f"There is no {self.database} yet.\nMaterialize the project's models first.")
        # dagster-duckdb leaves it open when the body raises, and the process would go on seeing the old file.
        with super().get_connection() as connection, closing(connection):
            connection.execute(f"SET TimeZone = {duck.text(self.timezone)}")
            yield connection

    def _rebuild(self) -> None:
        try:
            verbs = Verbs.load(Path(self.database).parent)
            graph, store = verbs.graph(), verbs.store()
            if not store.partitions():
                raise dg.Failure(
                    f"Nothing is published in {store.files.location}.\n"
                    "Materialize the project's models first, or correct store under [project]."
                )
            warehouse.refresh(verbs.config, store, {name: graph.columns.get(name) for name in graph.models})
        except ReplayError as error:
            raise dg.Failure(str(error)) from None
