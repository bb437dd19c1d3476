"""A model that hangs or crashes fails one partition, and leaves no process behind."""

import signal
import subprocess
import time

import psutil
import pytest

from replay_pipeline.errors import ProjectError
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, edit, shown
from replay_pipeline_tests.support import REPLAY, statuses

HANGS = """import os, subprocess, threading, replay_pipeline
@replay_pipeline.model
def m(events, run):
    if run.partition_date.day == 2:
        child = subprocess.Popen(["sleep", "600"])
        with open(__file__ + ".ids", "w") as file:
            file.write(f"{os.getpid()} {os.getppid()} {child.pid}")
        threading.Event().wait()
    return events
"""
TOGETHER = """import os, time, replay_pipeline
@replay_pipeline.model
def m(events, run):
    os.mkdir(f"{__file__}.{run.partition}")
    while not all(os.path.exists(f"{__file__}.2026-01-0{day}") for day in (1, 2)):
        time.sleep(0.01)
    return events
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return psutil.Process(int(process)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_python_that_takes_too_long(folder):
    folder.with_events(*DAILY, tables='[models.m]\ntimeout = "3s"\nprobe = false').write("models/m.py", HANGS)
    outcomes = [each for each in folder.backfill(end=DAYS[2]) if each.asset == "m"]
    assert statuses(outcomes) == ["published", "failed", "published"]
    assert "longer than its timeout of 3s" in outcomes[1].error
    own, _, child = (folder.root / "models/m.py.ids").read_text().split()
    eventually(lambda: has_ended(own) and has_ended(child))


def test_sql_that_takes_too_long_until_it_is_made_quicker(folder):
    sql = "SELECT sum(hash(n)) AS x FROM range(if($partition_date = '2026-01-02', 1000000000000, 1)) AS r(n)"
    folder.with_events(*DAILY, tables='[models.m]\ntimeout = "2s"').write("models/m.sql", sql)
    assert statuses(folder.backfill(end=DAYS[2], workers=1), "m") == ["published", "failed", "published"]
    edit(folder, "models/m.sql", "1000000000000", "1")
    assert statuses(folder.backfill(end=DAYS[2]), "m") == ["match", "published", "match"]


def test_an_import_that_takes_too_long(folder):
    folder.with_events(*DAILY, tables='[models.m]\ntimeout = "1s"')
    folder.write("models/m.py", f"{HANGS}threading.Event().wait()")
    with pytest.raises(ProjectError, match="while it was imported, it took longer than its timeout of 1s"):
        folder.backfill()


def test_check_says_that_sql_with_a_timeout_is_computed_for_each_partition(folder):
    folder.with_events(*DAILY, tables='[models.m]\ntimeout = "1s"').write("models/m.sql", "FROM events")
    assert "its timeout" in folder.replay("check").stdout


def test_a_command_leaves_no_import_behind(folder):
    text = HANGS.replace("threading.Event().wait()", "child.kill()")
    folder.with_events(*DAILY).write("models/m.py", text), folder.backfill()
    for process in (folder.root / "models/m.py.ids").read_text().split()[:2]:
        eventually(lambda process=process: not psutil.pid_exists(int(process)))


def test_threads_of_linear_algebra_do_not_make_each_partition_import_again(folder):
    top = "import numpy as np\nnp.ones((999, 999)) @ np.ones((999, 999))\nopen(__file__ + '.imports', 'a').write('x')\n"
    folder.with_events(*DAILY, tables="[models.m]\nprobe = false").write(
        "models/m.py", top + HANGS.replace("== 2", "> 9")
    )
    assert statuses(folder.backfill(), "m") == ["published"] * 5
    assert (folder.root / "models/m.py.imports").read_text() == "x"


def test_a_timeout_of_nothing_is_refused(folder):
    with pytest.raises(ProjectError, match="leave the setting out"):
        folder.with_events(tables='[models.totals]\ntimeout = "0s"').api.check()


def test_partitions_run_at_the_same_time(folder):
    folder.with_events(*DAILY, tables='[models.m]\ntimeout = "1m"\nprobe = false').write("models/m.py", TOGETHER)
    assert statuses(folder.backfill(end=DAYS[1], workers=2), "m") == ["published"] * 2


def test_only_what_reads_earlier_partitions_waits_for_its_turn(folder):
    columns = '{ id = "text", revision = "integer", available_at = "timestamp", amount = "integer" }'
    tables = f'[models.m]\ntimeout = "1m"\nprobe = false\ncolumns = {columns}'
    folder.with_events(*DAILY, tables=tables).write("models/m.py", TOGETHER)
    folder.write("models/seen.sql", "SELECT (SELECT count(*) FROM m) + (SELECT count(*) FROM previous.m) AS n")
    assert statuses(folder.backfill(end=DAYS[2], workers=2), "m") == ["published"] * 3  # a second call would raise
    assert shown(folder, "seen", "n", DAYS[:3]) == [1, 3, 5]


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_workers_end_with_the_command(folder, how):
    folder.with_events(*DAILY, tables="[models.m]\nprobe = false").write("models/m.py", HANGS)
    ids = folder.root / "models/m.py.ids"
    with subprocess.Popen([REPLAY, "backfill", "--direct"], cwd=folder.root, stderr=subprocess.PIPE) as command:
        eventually(lambda: ids.exists() and ids.read_text())
        command.send_signal(how)
        assert b"Traceback" not in command.communicate(timeout=60)[1]
    eventually(lambda: all(map(has_ended, ids.read_text().split())))
