"""Real processes that are killed, interrupted, out of space or racing end with the digests of an undisturbed run."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from replay_pipeline_tests import fork_server
from replay_pipeline_tests.maintenance.helpers import ANN, traces
from replay_pipeline_tests.runs.helpers import edit, from_warehouse, with_balance
from replay_pipeline_tests.support import REPLAY, Folder, tuples

pytestmark = pytest.mark.slow
PARTITIONS = 24
BACKFILL = ("backfill", "--direct")
RESTATE = ("restate", "--all", "--reason", "late")


def floats(folder):
    """Amounts of all sizes, whose sum depends on the order that they are added in."""
    with_balance(folder, end=f"2026-01-{PARTITIONS}")
    edit(
        folder,
        "replay.toml",
        '"integer"\n[models.balance.columns]\nbalance = "integer"',
        '"float"\n[models.balance.columns]\nbalance = "float"',
    )
    folder.write("models/negated.sql", "SELECT -total AS negated FROM totals")
    chance = random.Random(1)
    for file in range(3):
        days_and_amounts = [
            (chance.randint(1, PARTITIONS), chance.uniform(-1, 1) * 10 ** chance.randrange(9)) for _ in range(400)
        ]
        folder.deliver(
            f"{file}.csv",
            *(f"{file}-{n},1,2026-01-{day:02},{amount!r}" for n, (day, amount) in enumerate(days_and_amounts)),
        )
    return folder


def backdate(folder):
    folder.deliver("late.csv", "late,1,2026-01-02,0.125")
    folder.api.ingest()


def digests(folder):
    assert folder.api.fsck().damage == []
    return tuples(folder.api.status(), "asset", "partition", "version", "digest")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """The digests after the backfill and after the restatement, and how many files each of them stores."""
    folder, found = floats(Folder(tmp_path_factory.mktemp("undisturbed"))), {}
    folder.backfill(workers=1)
    found[BACKFILL] = digests(folder), size(folder)
    backdate(folder)
    folder.api.restate(all=True, reason="late", workers=1)
    return found | {RESTATE: (digests(folder), size(folder))}


def size(folder):
    return sum(1 for _ in (folder.root / ".replay").rglob("[0-9a-f]*.*"))


@contextmanager
def started(folder, *arguments, program=REPLAY):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([program, *arguments], cwd=folder.root, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(("number", "times"), [(signal.SIGKILL, 2), (signal.SIGINT, 1)], ids=["kill", "ctrl-c"])
def test_a_signal_at_seeded_moments(folder, undisturbed, number, times):
    """A moment is a number of stored files, so it lies inside the work however fast the machine is."""
    chance, stopped = random.Random(number), 0
    floats(folder)
    for command in (BACKFILL, RESTATE):
        expected, files = undisturbed[command]
        for moment in sorted(chance.sample(range(size(folder) + 1, files), times)):
            with started(folder, *command) as process:
                while process.poll() is None and size(folder) < moment:
                    time.sleep(0.002)
                process.send_signal(number)
                errors = process.communicate()[1]
            assert process.returncode in (0, -number, 130), errors
            assert "Traceback" not in errors or process.returncode == 0, errors
            assert folder.api.fsck().damage == []
            stopped += process.returncode != 0
        folder.replay(*command)
        assert digests(folder) == expected
        backdate(folder)
    assert stopped


@pytest.mark.skipif(not shutil.which("prlimit"), reason="prlimit is missing")
def test_a_disk_that_fills_up(folder, undisturbed):
    floats(folder)
    for limit in (20, 2_000):
        folder.replay(*BACKFILL, status=3, prefix=("prlimit", f"--fsize={limit}"))
    folder.api.ingest()
    for limit in (2_000, 100_000):
        refused = folder.replay(*BACKFILL, status=3, prefix=("prlimit", f"--fsize={limit}"))
        assert "too large" in refused.stderr
        assert folder.api.fsck().damage == []
    folder.backfill()
    assert digests(folder) == undisturbed[BACKFILL][0]
    assert from_warehouse(folder, "SELECT count(*) FROM totals") == [(PARTITIONS,)]


def race(folder, commands):
    """Run the commands at once while reading the warehouse, and count the statuses that they report."""
    torn = "SELECT count(*) FROM totals FULL JOIN negated USING (_partition) WHERE total IS DISTINCT FROM -negated"
    with ExitStack() as stack:
        start = partial(started, folder, program=fork_server.command())
        processes = [stack.enter_context(start(*each, "-o", f"{n}.json")) for n, each in enumerate(commands)]
        while any(process.poll() is None for process in processes):
            if (folder.root / "warehouse.duckdb").exists():
                assert from_warehouse(folder, torn) == [(0,)]
            time.sleep(0.3)
        assert [process.stderr.read() for process in processes if process.returncode] == []
    reports = (json.loads((folder.root / f"{n}.json").read_text()) for n in range(len(commands)))
    return Counter(row["status"] for rows in reports for row in rows)


@pytest.mark.parametrize(("place", "racers"), [("folder", 8), ("s3", 3)])
def test_processes_race_while_the_warehouse_is_read(folder, undisturbed, request, place, racers):
    """First with partitions side by side, and then, in a folder, with a carried balance, which builds in order."""
    if place == "s3":
        folder.on(request.getfixturevalue("s3"))
    floats(folder).write("models/balance.sql", "SELECT 0.0::DOUBLE AS balance")
    selected = ("--select", "totals", "--select", "negated")
    tally = race(folder, [(*BACKFILL, *selected, "--workers", str(1 + n % 3)) for n in range(racers)])
    assert tally == {"published": 3 * PARTITIONS, "match": (racers - 1) * 2 * PARTITIONS}
    assert len(folder.api.store().history("events").deliveries) == 3
    floats(folder).backfill(select="balance")
    assert digests(folder) == undisturbed[BACKFILL][0]
    if place == "s3":
        return
    backdate(folder)
    tally = race(folder, [RESTATE] * 6 + [("verify", "--pinned"), ("ingest",)])
    assert tally["restated"] == 4 * (PARTITIONS - 1)
    assert digests(folder) == undisturbed[RESTATE][0]
    assert from_warehouse(folder, "SELECT sum(_version) FROM balance") == [(2 * PARTITIONS - 1,)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("REPLAY_TEST_SEEDS", "1"))))
@pytest.mark.parametrize("place", ["folder", "s3"])
def test_an_erasure_and_a_compact_race_with_writers(folder, undisturbed, request, place, seed):
    """In whatever order they get on, the end is as if she had never come."""
    if place == "s3":
        folder.on(request.getfixturevalue("s3"))
    chance = random.Random(seed)
    floats(folder).write("models/copied.sql", "FROM events")
    folder.deliver("hers.csv", f"{ANN},1,2026-01-02,0.5"), folder.backfill(end="2026-01-03")
    folder.deliver("hers again.csv", f"{ANN},2,2026-01-05,0.25")
    erase, backfill = ("erase", "events", f"id={ANN}", "--reason", "request 7"), (*BACKFILL, "--to", "2026-01-08")
    with ExitStack() as stack:
        processes = []
        for command in chance.sample([backfill, erase, ("compact",), ("ingest",), ("verify", "--pinned")], 5):
            processes.append(stack.enter_context(started(folder, *command, program=fork_server.command())))
            time.sleep(chance.random() / 2)
        said = [(each.args[1], each.communicate(timeout=600)[1], each.returncode) for each in processes]
    assert [each for each in said if each[2]] == []
    assert traces(folder) == []
    expected = {each for each in undisturbed[BACKFILL][0] if each[1] <= "2026-01-08"}
    assert expected <= set(digests(folder))
    assert from_warehouse(folder, "SELECT count(DISTINCT _partition) FROM copied") == [(8,)]


def test_ctrl_c_inside_a_query_is_an_interrupt():
    """The process does nothing but query, and DuckDB reports a signal that lands there as its own error."""
    script = """if True:
        import os, signal, threading
        from replay_pipeline import duck
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with duck.connect() as db:
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                db.execute("SELECT sum(i) FROM range(30000000) AS numbers(i)")
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=600)
    assert done.returncode == -signal.SIGINT, done.stderr


def test_ctrl_c_does_not_wait_for_a_model_and_publishes_none_of_it(folder):
    folder.with_events("a,1,2026-01-01,1", end="2026-01-01")
    folder.write("models/endless.sql", "SELECT sum(i % 2) AS odd FROM totals, range(100000000000000) AS numbers(i)")
    with started(folder, *BACKFILL) as process:
        while process.poll() is None and not (folder.root / ".replay/history/events/log").exists():
            time.sleep(0.01)
        time.sleep(1)  # nothing shows that the model has begun
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=600)[1], process.returncode) == ("", 130)
    assert tuples(folder.api.status(select="endless"), "status") == [("missing",)]
