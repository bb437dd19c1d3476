"""Where the originals are. An empty disk must not pass as a first build, so each evaluation names its store."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import dagster as dg

from replay_pipeline.errors import StoreError
from replay_pipeline.orchestration.events import newest_evaluation
from replay_pipeline.orchestration.steps import as_failure
from replay_pipeline.orchestration.store_id import STORE_ID
from replay_pipeline.store import Store

ACCEPT_JOB = "accept_original"
# Every process that runs a check has loaded the definitions, and with them the job.
_accept_jobs: dict[str, str] = {}


@dataclass(frozen=True)
class StoreLocation:
    """`replaces` is the id of a store that was given up on purpose."""

    location: str
    replaces: str | None = None
    root: Path = field(default_factory=Path.cwd)

    @property
    def accept_job(self) -> str:
        """The name of the job that accepts new originals into this store."""
        return _accept_jobs.get(self._address, ACCEPT_JOB)

    def name_accept_job(self, name: str) -> None:
        _accept_jobs[self._address] = name

    @property
    def _address(self) -> str:
        return self.location.rstrip("/") if "://" in self.location else str((self.root / self.location).resolve())

    @contextmanager
    def opened(self, instance: dg.DagsterInstance, check: dg.AssetCheckKey) -> Iterator[Store]:
        # Dagster is asked first: a store that it has heard of by now was there before.
        last = newest_evaluation(instance, check)
        named = last and last.metadata.get(STORE_ID)
        with as_failure():
            store = Store.at(self.location, self.root)
            if named and str(named.value) not in (store.id, self.replaces):
                found = f"holds the store {store.id}" if store.id else "holds no store"
                raise StoreError(
                    f"{check.asset_key.to_user_string()} was last checked against the store {named.value}, "
                    f"but {store.files.location} {found}.",
                    "Nothing was compared or recorded. Mount or restore that store; where workers have no lasting "
                    f'disk, use an s3:// URL. To start again on purpose, give rerun_checks replaces="{named.value}".',
                )
            yield store
