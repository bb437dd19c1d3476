"""A Delta table's commits as dumps, each at its commit time."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replay_pipeline import duck
from replay_pipeline.errors import InputError, ReplayError, missing_extra
from replay_pipeline.intake.commits.commit import CommitClock, PendingCommit
from replay_pipeline.intake.pending import PendingDelivery, UnreadableFolder
from replay_pipeline.intake.reading import ReadResult
from replay_pipeline.project.listing import stored_pattern
from replay_pipeline.project.loading import Config
from replay_pipeline.project.s3 import is_s3
from replay_pipeline.project.times import ALWAYS, MICROSECOND, format_time, from_microseconds
from replay_pipeline.store import aws
from replay_pipeline.store.blobs import checksum
from replay_pipeline.store.history import History, Origin

if TYPE_CHECKING:
    import pyarrow as pa
    from deltalake import DeltaTable

LOG_FOLDER = "_delta_log"
_GONE = re.compile(r"(?i)not found|no such file|NoSuchKey|no files in log segment|invalid table version")


@dataclass
class PendingVersion(PendingCommit):
    location: str = field(default="", repr=False)

    @contextmanager
    def read(self, db: duck.Connection) -> Iterator[ReadResult]:
        if self.error:
            raise self.error
        with self._read_input(db, read_version(self.location, self.origin.version, self.shown)) as reading:
            yield reading


def read_version(location: str, version: int | None, shown: str) -> "pa.Table":
    """Through the library's own query engine, which also applies deletion vectors and column mappings."""
    import pyarrow as pa

    with _reading(location, shown, _vacuumed(shown)):
        from deltalake import QueryBuilder

        return pa.table(
            QueryBuilder().register("rows", _open(location, version)).execute("SELECT * FROM rows").read_all()
        )


def commit_times(location: str, shown: str) -> tuple[str, dict[int, datetime]]:
    """The table's id, and the time of each version that its log still has, oldest first."""
    absent = InputError(shown, "", "there is no Delta table here.", f"Set path to the folder that holds {LOG_FOLDER}.")
    with _reading(location, shown, absent):
        table = _open(location, None)
        commits = {each["version"]: each.get("inCommitTimestamp") or each.get("timestamp") for each in table.history()}
        times = {version: from_microseconds(time * 1000) for version, time in sorted(commits.items()) if time}
        if not times or len(times) != table.version() + 1 - min(times):
            problem = "some of its commits have no commitInfo with a time."
            raise InputError(shown, "", problem, "Export its versions as files, and date those by name or manifest.")
        return str(table.metadata().id), times


def delta_commits(config: Config, name: str, history: History) -> list[PendingDelivery]:
    setting = os.path.expanduser(config.sources[name].path or "")
    path, location = stored_pattern(config, setting, name), setting if is_s3(setting) else str(config.root / setting)
    try:
        table, times = commit_times(location, path)
    except InputError as error:
        return [UnreadableFolder(config, name, Origin(path=path, sha256="", size=0), error=error)]
    names = {version: checksum(f"{table} {version}".encode()) for version in range(max(times) + 1)}
    order: dict[str | None, int] = {commit: version for version, commit in names.items()}
    clock, found = CommitClock(history), list[PendingDelivery]()
    for version, time in _with_expired(times, history, order).items():
        origin = Origin(path=path, sha256=names[version], size=0, time=time, commit=names[version], version=version)
        pending = PendingVersion(config, name, origin, False, order, location=location)
        if version not in times:
            problem = f"the table's log begins at version {min(times)}, so the versions from this one on have expired."
            pending.error = InputError(pending.shown, "", problem, _remedy(times[min(times)]))
        clock.date(pending)
        found.append(pending)
    return found


def enclosing_table(file: Path) -> Path | None:
    return next((folder for folder in file.parents if os.path.isdir(folder / LOG_FOLDER)), None)


def _with_expired(times: dict[int, datetime], history: History, order: dict[str | None, int]) -> dict[int, datetime]:
    """Versions that left the log before they were read stand as one, just after the last that was."""
    read = [each.origin for each in history.deliveries if order.get(each.origin.commit, min(times)) < min(times)]
    last = max(read, key=lambda origin: origin.version or 0, default=None)
    first = (last.version or 0) + 1 if last else 0
    return times if first == min(times) else {first: last.time + MICROSECOND if last and last.time else ALWAYS} | times


def _vacuumed(shown: str) -> InputError:
    return InputError(shown, "", "the files of this version are gone: it was vacuumed.", _remedy(None))


def _remedy(first: datetime | None) -> str:
    since = (
        f'since = "{format_time(first + MICROSECOND)}"'
        if first
        else "since to just after the first version that is whole"
    )
    return f"The cutoffs until the next version are a gap. To read no older versions, set {since}."


def _open(location: str, version: int | None) -> "DeltaTable":
    try:
        from deltalake import DeltaTable
    except ModuleNotFoundError:
        raise missing_extra("The Delta reader", "delta") from None
    options: Any = aws.storage_options() if is_s3(location) else None
    return DeltaTable(location if is_s3(location) else Path(location).absolute(), version, options)


@contextmanager
def _reading(location: str, shown: str, gone: InputError) -> Iterator[None]:
    """The library raises errors of many kinds. A server's own words may quote keys, so they are not passed on."""
    try:
        yield
    except ReplayError:
        raise
    except ModuleNotFoundError:
        raise missing_extra("The Delta reader", "delta") from None
    except Exception as error:
        if type(error).__name__ == "TableNotFoundError" or _GONE.search(str(error)):
            raise gone from None
        said = "" if is_s3(location) else f": {' '.join(re.sub(chr(27) + r'.[0-9;]*m', '', str(error)).split())[:300]}"
        raise InputError(shown, "", f"the Delta table cannot be read{said}.", "Check it and its permissions.") from None
