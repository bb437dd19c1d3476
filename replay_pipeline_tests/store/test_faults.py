"""Storage calls that fail, and power cuts. Each log is then in its old state or its new, and a second run finishes."""

import errno
import os
import random
import shutil
import stat
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count

import pytest

from replay_pipeline import clock
from replay_pipeline.errors import StoreError
from replay_pipeline.runs.audit.status import unfinished_erasure
from replay_pipeline.store import Store
from replay_pipeline.store.bucket import Bucket
from replay_pipeline.store.files import LocalFiles
from replay_pipeline.store.history import Seal
from replay_pipeline.store.s3 import S3Files
from replay_pipeline_tests.maintenance.helpers import ANN, erase, traces
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, edit, from_warehouse, stored, with_balance
from replay_pipeline_tests.store.formats import copy_project, format_of
from replay_pipeline_tests.support import statuses

pytestmark = [pytest.mark.usefixtures("change_files"), pytest.mark.filterwarnings("ignore:Rows that are not kept")]
COMMANDS = {
    "ingest": lambda api: api.ingest(),
    "publish": lambda api: api.backfill(workers=1),
    "restate": lambda api: api.restate(DAYS[0], DAYS[0], reason="late", workers=1),
    "revoke": lambda api: api.revoke("events", api.config.root / "data/late.csv", reason="wrong"),
    "upgrade": lambda api: api.ingest(),
}


def with_close(folder):
    """A second calendar, whose one partition sums the balances of two days."""
    tables = '[calendars.close]\ncadence = "0 0 */2 * *"\n[models.rollup]\ncalendars = ["close"]\n'
    edit(folder, "replay.toml", "[models.b", f"{tables}[models.b")
    folder.write("models/rollup.sql", "SELECT sum(balance) AS balances FROM base.balance")


class Trial:
    """One command, about to run on a small project, with the states before and after an undisturbed run."""

    def __init__(self, folder, command):
        self.folder, self.command, self._recovered, self._sound = folder, COMMANDS[command], set(), []
        self.source = "sales" if command == "upgrade" else "events"
        if command == "upgrade":
            copy_project("format_1", folder)
        else:
            with_close(with_balance(folder, *DAILY[:2], end=DAYS[1]))
        for earlier in [] if command == "upgrade" else list(COMMANDS)[: list(COMMANDS).index(command)]:
            COMMANDS[earlier](folder.api)
            if earlier == "publish":
                folder.deliver("late.csv", f"late,1,{DAYS[0]},100")
                folder.api.ingest()
        self.start, self.old = stored(folder), self.state()
        self.run()
        self.new = self.state()
        assert self.old != self.new
        self.restore(self.start)

    def run(self):
        return self.command(self.folder.api)

    def restore(self, files):
        shutil.rmtree(self.folder.root / ".replay", ignore_errors=True)
        present = set(self.folder.store.names())  # on S3, where no trial changes any other file than store.json
        for name in present - files.keys():
            self.folder.store.remove(name)
        for name in files.keys() - (present - {"store.json"}):
            self.folder.store.write(name, files[name])

    def calls_made(self, owner, methods, chosen, late=False):
        self.restore(self.start)
        finished = False
        with failing(owner, methods, StoreError("gone"), chosen, late=late) as calls, suppress(StoreError):
            self.run()
            finished = True
        assert not finished or self.state() == self.new
        self.check_recovery()
        return calls

    def state(self):
        """What each log says, without the times."""
        store = self.folder.api.store()
        state = {
            day: {name: (each.version, each.digest) for name, each in store.ledger(day).latest().items()}
            for day in (*DAYS, f"close.{DAYS[0]}")
        }
        return state | {
            "history": [(each.kind, each.earliest, each.backdated) for each in store.history(self.source).changes],
            "format": self.source == "sales" and format_of(self.folder),
        }

    def check_recovery(self):
        if (files := stored(self.folder)) in self._sound:  # most reads fail before anything is written
            return
        self._sound.append(files)
        assert self.folder.api.fsck().damage == []
        states = self.state()
        assert all(state in (self.old[log], self.new[log]) for log, state in states.items())
        # Files are named by their checksum or their position, but for those of a delivery, which hold its receipt.
        folders = sorted(name.rpartition("/")[0] for name in files if not name.endswith(".tmp"))
        names = (*folders, states["format"])
        if names not in self._recovered:
            self._recovered.add(names)
            self.run()
            assert (self.state(), self.folder.api.fsck().damage) == (self.new, [])


@contextmanager
def failing(owner, methods, error, chosen, *, late=False):
    """Raise `error` in the calls whose number is chosen: before their effect or, if `late`, after it."""
    calls = []

    def wrap(method):
        def call(*arguments, **options):
            calls.append(method.__name__)
            if not chosen(len(calls) - 1):
                return method(*arguments, **options)
            if late:
                with suppress(FileExistsError):
                    method(*arguments, **options)
            raise error

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in methods:
            patch.setattr(owner, name, wrap(getattr(owner, name)))
        yield calls


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_the_nth_storage_call_fails_once_from_then_on_or_after_it_took_effect(folder, command):
    trial, every = Trial(folder, command), ("read", "list", "create", "confirm", "repair")
    calls_made = partial(trial.calls_made, LocalFiles)
    undisturbed = calls_made(every, lambda _: False)
    assert "create" in undisturbed
    reads = [nth for nth, name in enumerate(undisturbed) if name in ("read", "list")]
    writes = [nth for nth in range(len(undisturbed)) if nth not in reads]
    for nth in writes + sampled(reads, command, most=10):
        calls_made(every, nth.__eq__)
    for nth in sampled(writes, command, most=5) + sampled(reads, command):
        calls_made(every, nth.__le__)
    for nth in range(undisturbed.count("create") + undisturbed.count("repair")):
        calls_made(["create", "repair"], nth.__eq__, late=True)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["ingest", "publish", "upgrade"])
def test_the_nth_write_to_s3_fails(folder, s3, command):
    """By turns before it took effect, and after."""
    calls_made = partial(Trial(folder.on(s3), command).calls_made, S3Files, ["create", "repair"])
    undisturbed = calls_made(lambda _: False)
    assert undisturbed
    for nth in sampled(range(len(undisturbed)), command, most=8):
        for late in (False, True) if command == "upgrade" else (nth % 2 == 1,):
            calls_made(nth.__eq__, late=late)


class Deletion(Trial):
    """An erasure spans many logs. So in place of their old or new states, it is not begun or said to be unfinished."""

    def __init__(self, folder, command):
        self.folder, self.source, self.is_erasure = folder, "events", command == "erase"
        with_balance(folder, DAILY[0], end=DAYS[1]).deliver("more.csv", DAILY[1], f"{ANN},1,{DAYS[0]},100")
        with_close(folder)
        folder.write("models/totals.sql", "FROM events").rename(folder.root / "models/copied.sql")
        edit(
            folder,
            "replay.toml",
            "[models.b",
            '[models.copied]\nkeep = "%s"\n[models.b' % ("9d" if self.is_erasure else "none"),
        )
        folder.backfill(workers=1)
        self.start, self.old = stored(folder), self.state()
        self.run()
        self.new, self._files = self.state(), self._data_files()
        self.restore(self.start)
        assert traces(folder)
        assert self.old != self.new if self.is_erasure else self._files != self._data_files()

    def run(self):
        if self.is_erasure:
            return erase(self.folder, {"id": ANN}, "events", workers=1)
        return self.folder.api.compact(workers=1)

    def check_recovery(self):
        folder = self.folder
        damage = [each.file for each in folder.api.fsck().damage]
        assert damage == ["maintenance"] * bool(unfinished_erasure(folder.api.store()))
        assert damage or self.state() == self.old or (self.state(), traces(folder)) == (self.new, [])
        self.run()
        assert (self.state(), folder.api.fsck().damage, self._data_files()) == (self.new, [], self._files)
        assert bool(traces(folder)) != self.is_erasure
        assert set(statuses(folder.api.verify(pinned=True, workers=1))) == {"match"}

    def _data_files(self):
        return sorted(name.rpartition("/")[0] for name in self.folder.store.names() if name.endswith(".parquet"))


def sampled(points, *seed, most=2):
    """A few. REPLAY_TEST_SEEDS takes that many times more."""
    count = most * int(os.environ.get("REPLAY_TEST_SEEDS", "1"))
    return random.Random(str(seed)).sample(points, min(count, len(points)))


@pytest.mark.slow
@pytest.mark.parametrize("place", ["folder", "s3"])
@pytest.mark.parametrize("command", ["erase", "compact"])
def test_a_deletion_whose_nth_storage_call_fails_is_finished_by_running_it_again(folder, request, command, place):
    owner, methods = LocalFiles, ["read", "list", "create", "confirm", "repair", "delete"]
    if place == "s3":
        folder, owner, methods = folder.on(request.getfixturevalue("s3")), Bucket, ["put", "delete"]
    trial = Deletion(folder, command)
    with failing(owner, methods, None, lambda _: False) as calls:
        trial.run()
    writes = [nth for nth, name in enumerate(calls) if name not in ("read", "list")]
    points = [(nth, how) for nth in writes for how in ("once", "late", "lasting")]
    reads = [(nth, "once") for nth in range(len(calls)) if nth not in writes]
    for nth, how in sampled(points, command, place) + sampled(reads, command)[1:]:
        trial.calls_made(owner, methods, nth.__le__ if how == "lasting" else nth.__eq__, late=how == "late")


class Disk:
    """What a power cut would leave: only the bytes, and the names in a folder, that were there at their last fsync."""

    def __init__(self, root):
        self._root, self._fsync, self._synced, self.images = root, os.fsync, {}, []
        for path in [root.parent, root, *root.rglob("*")] if root.exists() else ():
            self._remember(path)

    def fsync(self, descriptor):
        self._cut()
        self._fsync(descriptor)
        inode = os.fstat(descriptor).st_ino
        for path in [self._root.parent, self._root, *self._root.rglob("*")]:
            if path.exists() and path.stat().st_ino == inode:
                self._remember(path)
        self._cut()

    def lasting(self):
        return dict(self._walk(self._synced.get(self._root.parent.stat().st_ino, {}).get(self._root.name), ""))

    def _cut(self):
        """Either no name that was not synced survives, or all do, even those of files whose bytes were lost."""
        files = (file for file in self._root.rglob("*") if file.is_file())
        eager = {file.relative_to(self._root).as_posix(): self._synced.get(file.stat().st_ino, b"") for file in files}
        self.images += [image for image in (self.lasting(), eager) if image not in self.images]

    def _remember(self, path):
        is_folder = stat.S_ISDIR((found := path.stat()).st_mode)
        names = {each.name: each.stat().st_ino for each in path.iterdir()} if is_folder else None
        self._synced[found.st_ino] = names if is_folder else path.read_bytes()

    def _walk(self, inode, prefix):
        for name, child in self._synced.get(inode, {}).items():
            if isinstance(content := self._synced.get(child, {}), dict):
                yield from self._walk(child, f"{prefix}{name}/")
            else:
                yield prefix + name, content


@pytest.mark.slow
@pytest.mark.parametrize("command", [*COMMANDS, "erase", "compact"])
def test_a_power_cut_loses_nothing_that_was_reported_and_leaves_nothing_half(folder, command):
    trial = (Trial if command in COMMANDS else Deletion)(folder, command)
    disk = Disk(folder.root / ".replay")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", disk.fsync)
        trial.run()
    trial.restore(disk.lasting())
    assert trial.state() == trial.new
    for image in sampled(disk.images, command, most=16 if command in COMMANDS else 2):
        trial.restore(image)
        trial.check_recovery()


@pytest.mark.parametrize("late", [False, True])
def test_a_commit_whose_system_call_fails_is_there_once_or_not_at_all(tmp_path, late):
    full = OSError(errno.ENOSPC, "No space left on device")
    for nth in count():
        root = tmp_path / str(nth)
        Store(LocalFiles(root)).create()
        log, committed = Store(LocalFiles(root)).log("events"), False
        with (
            failing(os, ("fsync", "link", "mkdir", "unlink"), full, nth.__eq__, late=late) as calls,
            suppress(StoreError),
        ):
            committed = log.append(Seal(at=clock.now(), cutoffs={}))
        assert len(Store(LocalFiles(root)).log("events").entries) == committed
        if len(calls) <= nth:
            break
    assert nth > 4


def test_a_commit_that_succeeds_but_reports_failure_counts_as_published(folder, monkeypatch):
    with_balance(folder, *DAILY)
    create = LocalFiles.create

    def timing_out(files, name, content):
        created = create(files, name, content)
        if name.endswith("01.json"):
            raise StoreError("timed out")
        return created

    monkeypatch.setattr(LocalFiles, "create", timing_out)
    assert statuses(folder.backfill()) == ["published"] * 15
    assert from_warehouse(folder, "SELECT count(*), max(_version) FROM balance") == [(5, 1)]
