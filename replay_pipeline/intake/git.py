"""A file's git history as dumps: one for each first-parent commit that changes it, at its committer time."""

import glob
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import IO

from replay_pipeline import duck
from replay_pipeline.errors import InputError
from replay_pipeline.intake.pending import PendingDelivery, PendingStatus, UnreadableFolder
from replay_pipeline.intake.reading import ReadResult
from replay_pipeline.project.listing import is_listed, stored_path
from replay_pipeline.project.loading import Config
from replay_pipeline.store.blobs import checksum
from replay_pipeline.store.history import Delivery, History, Origin

# The user's own git settings must not change what is listed, or how.
_LOG = (
    *("-c", "log.follow=false", "-c", "log.showSignature=false", "-c", "log.showRoot=true", "log", "--reverse"),
    *("--first-parent", "--diff-merges=first-parent", "--raw", "-z", "--no-abbrev", "--no-renames", "--relative"),
    *("--no-color", "--format=%x01%H %ct"),
)


@dataclass
class PendingGitCommit(PendingDelivery):
    folder: Path = field(default_factory=Path)
    blob: str | None = None
    order: Mapping[str | None, int] = field(default_factory=dict)

    @property
    def shown(self) -> str:
        return f"{self.origin.path} at commit {(self.origin.commit or '')[:10]}"

    def status(self, history: History) -> PendingStatus:
        seen = [each for each in history.by_path.get(self.origin.path, []) if each.origin.commit == self.origin.commit]
        if any(commit.position in history.barred for commit in seen):
            return "revoked"
        seen = [commit for commit in seen if commit.position not in history.revoked]
        # A refused commit is not retried once a later commit of the same second is stored: it would replace that one.
        rival = history.dumps.get(self.origin.time) if seen and self.origin.time else None
        superseded = rival is not None and self._is_overruled_by(rival, seen[0].position)
        return "unchanged" if superseded or any(isinstance(commit, Delivery) for commit in seen) else "new"

    def _is_overruled_by(self, rival: Delivery, refused_at: int) -> bool:
        mine = self.order[self.origin.commit]
        return rival.position > refused_at and self.order.get(rival.origin.commit, mine) >= mine

    @contextmanager
    def read(self, db: duck.Connection) -> Iterator[ReadResult]:
        if self.blob is None:
            raise InputError(self.shown, "", "this commit deletes the file.", "If that was a mistake, revoke it.")
        with tempfile.TemporaryDirectory(prefix="replay-") as scratch:
            file = Path(scratch, "blob")
            with file.open("wb") as output:
                _git(self.shown, self.folder, "cat-file", "blob", self.blob, output=output)
            self.origin = self.origin.model_copy(update={"sha256": checksum(file), "size": file.stat().st_size})
            try:
                with self._read_input(db, file, self.origin.path) as reading:
                    yield reading
            except InputError as error:
                raise InputError(self.shown, error.place, error.problem, error.remedy, error.earliest) from None


def pending_git_commits(config: Config, name: str) -> list[PendingDelivery]:
    """A git history that cannot be read is refused like an unreadable folder, since it may hold new dumps."""
    pattern = config.root / Path(config.sources[name].path or "").expanduser()
    inside = len(config.root.parts) if pattern.is_relative_to(config.root) else 0
    fixed = [*pattern.parts[:inside], *takewhile(lambda part: not glob.has_magic(part), pattern.parts[inside:-1])]
    folder, shown = Path(*fixed), stored_path(config, pattern, name)
    origin = Origin(path=stored_path(config, folder, name), sha256="", size=0)
    # The newest commit may have removed the folder.
    folder = next(each for each in (folder, *folder.parents) if os.path.isdir(each))
    try:
        return _commits(config, name, folder, pattern, shown)
    except InputError as error:
        return [UnreadableFolder(config, name, origin, error=error)]


def _commits(config: Config, name: str, folder: Path, pattern: Path, shown: str) -> list[PendingDelivery]:
    if _git(shown, folder, "rev-parse", "--is-shallow-repository").strip() == "true":
        raise InputError(shown, "", "its repository is a shallow clone.", "Run `git fetch --unshallow` there.")
    deliveries: list[PendingDelivery] = []
    order: dict[str | None, int] = {}
    log = _git(shown, folder, *_LOG, "--", f":(glob){pattern.relative_to(folder).as_posix()}")
    for entry in log.split("\x01")[1:]:
        commit, seconds = entry.partition("\0")[0].split()
        order[commit] = len(order)
        changed = re.findall(r":\d+ \d+ \w+ (\w+) (\w)\0([^\0]*)", entry)
        # A deletion beside another matching file is a rename.
        for blob, status, file in [change for change in changed if change[1] != "D"] or changed:
            path = stored_path(config, folder / file, name)
            origin = Origin(path=path, sha256="", size=0, time=datetime.fromtimestamp(int(seconds), UTC), commit=commit)
            if is_listed(config, name, path):
                content = None if status == "D" else blob
                deliveries.append(PendingGitCommit(config, name, origin, folder=folder, blob=content, order=order))
    return deliveries


def _git(shown: str, folder: Path, *arguments: str, output: IO[bytes] | None = None) -> str:
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *arguments], stdout=output or subprocess.PIPE, stderr=subprocess.PIPE, check=True
        )
    except FileNotFoundError:
        raise InputError(shown, "", "git is not installed.", 'Install it: available = "git" runs it.') from None
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip().splitlines()[:1]
        remedy = "Check that path leads to a committed file in a git repository."
        raise InputError(shown, "", f"its git history cannot be read ({''.join(said)}).", remedy) from None
    return (done.stdout or b"").decode(errors="backslashreplace")
