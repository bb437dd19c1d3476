"""The store of `rerun_checks`. Each result names it, so that a lost store is not mistaken for a new one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import dagster as dg

from replay_pipeline.errors import StoreError, UsageError
from replay_pipeline.orchestration import internals
from replay_pipeline.orchestration.check_results import last_evaluation_of_any_partition
from replay_pipeline.orchestration.op_environment import as_failure
from replay_pipeline.orchestration.store_id import STORE_ID, describe_location
from replay_pipeline.store import Store

ACCEPT_JOB = "accept_original"
# Every process that runs a check has loaded the definitions, and with them the job.
_accept_jobs: dict[str, str] = {}


@dataclass(frozen=True)
class StoreLocation:
    """`root` is the folder that a relative location is in, if there is one.

    `replaces` is the id of a lost store that the user chose to start again without.
    """

    location: str
    root: Path | None
    replaces: str | None = None
    started_in: Path = field(default_factory=Path.cwd)

    @property
    def accept_job(self) -> str:
        """The name of the job that accepts new originals into this store."""
        return _accept_jobs.get(self._address, ACCEPT_JOB)

    def name_accept_job(self, name: str) -> None:
        _accept_jobs[self._address] = name

    @property
    def _address(self) -> str:
        if "://" in self.location:
            return self.location.rstrip("/")
        return str(((self.root or self.started_in) / Path(self.location).expanduser()).resolve())

    def _store(self) -> Store:
        store = Store.at(self.location, self.root or self.started_in)
        if "://" in self.location or Path(self.location).expanduser().is_absolute():
            return store
        if not self.root:
            raise UsageError(
                f"The store {self.location!r} is a relative path, and the code that names it is an installed package.",
                "Give an absolute path, or an s3:// URL.",
            )
        # The order matters: both may be the same folder, where a parallel run is creating the store.
        if (other := Store.at(self.location, self.started_in)).id and not store.id:
            raise StoreError(
                f"The store {self.location!r} is {store.files.location}, which holds no store. "
                f"But there is one in the working directory, at {other.files.location}.",
                f"Nothing was compared or recorded. Move it to {store.files.location}, or give an absolute path.",
            )
        return store

    @contextmanager
    def opened(self, instance: dg.DagsterInstance, check: dg.AssetCheckKey) -> Iterator[Store]:
        with as_failure():
            internals.require("check_records")
            # Ask Dagster first. Otherwise a parallel run could create the store and report it between the two reads.
            last = last_evaluation_of_any_partition(instance, check)
            named = last and last.metadata.get(STORE_ID)
            store = self._store()
            if named and str(named.value) not in (store.id, self.replaces):
                raise StoreError(
                    f"{check.asset_key.to_user_string()} was last checked against the store {named.value}, "
                    f"but {describe_location(store)}.",
                    "Nothing was compared or recorded. Mount, move or restore that store. If workers have no "
                    "persistent disk, use an s3:// URL. "
                    f'To start again on purpose, give rerun_checks replaces="{named.value}".',
                )
            try:
                yield store
            finally:
                store.end_writing()  # or an erasure would wait for it
