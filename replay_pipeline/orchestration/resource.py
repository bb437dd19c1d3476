"""The warehouse, for users' own downstream assets."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import dagster as dg
from dagster_duckdb import DuckDBResource

from replay_pipeline import duck
from replay_pipeline.project.loading import Config
from replay_pipeline.warehouse import WAREHOUSE


class Warehouse(DuckDBResource):
    """A read-only connection to the views over a project's published partitions, in the project's time zone."""

    timezone: str = "UTC"

    @classmethod
    def of(cls, config: Config) -> "Warehouse":
        return cls(
            database=str(config.root / WAREHOUSE),
            connection_config={"access_mode": "READ_ONLY"},
            timezone=config.calendar.zone.key,
        )

    @contextmanager
    def get_connection(self) -> Iterator[duck.Connection]:
        if not Path(self.database).exists():
            raise dg.Failure(f"There is no {self.database} yet.\nMaterialize the project's models first.")
        # dagster-duckdb leaves it open when the body raises, and the process would go on seeing the old file.
        with super().get_connection() as connection, closing(connection):
            connection.execute(f"SET TimeZone = {duck.text(self.timezone)}")
            yield connection
