"""Each command in a new process, since most tests run it in a fork where a missing import could go unnoticed."""

import shlex
import shutil

import pytest
from typer.main import get_command

from replay_pipeline.cli import app
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, LATE
from replay_pipeline_tests.support import Folder

# A command line, its exit status, and something that it prints.
RUNS = [
    ("init new", 0, "replay.toml"),
    ("check", 0, "valid"),
    ("schema", 0, "#:schema"),
    ("ingest", 0, "events"),
    ("revoke events data/late.csv --reason wrong", 0, "late.csv"),
    ("deliveries events", 0, "late.csv"),
    ("backfill", 1, "backdated_input"),
    ("verify", 1, "backdated_input"),
    ("export", 0, "3 partitions written"),
    ("status", 0, "backdated"),
    (f"show totals {DAYS[2]}", 0, "7"),
    (f"asof events --at {DAYS[3]}", 0, "late"),
    (f"query 'SELECT sum(amount) FROM events' --at {DAYS[3]}", 0, "107"),
    ("history events id=late", 0, "late.csv"),
    (f"log totals {DAYS[2]}", 0, "version 1"),
    (f"diff totals {DAYS[2]}", 1, "107"),
    (f"explain totals {DAYS[2]}", 0, "+100"),
    (f"evidence totals {DAYS[2]} -o evidence", 0, "check.py"),
    ("restate --all --reason late", 0, "restated"),
    ("acknowledge --all --reason late", 0, "acknowledged"),
    ("plan", 0, "unchanged"),
    ("test --create totals latest", 0, "Wrote"),
    ("erase events id=e1 --reason asked", 0, "1 identity"),
    ("compact", 0, "merged"),
    ("fsck", 0, "damage"),
    ("join events decisions.csv --at at --on id", 0, "100"),
    ("leakage events decisions.csv --at at --on id", 0, "decision"),
    ("probe --output copy.csv -- cp decisions.csv copy.csv", 0, "stable"),
    ("revisions events", 0, "cutoff_offset"),
    ("report", 0, ".html"),
]
STARTED_ELSEWHERE = {"demo", "ui"}  # by the tests in demo/, and by orchestration/server.py


@pytest.fixture(scope="module")
def backdated(tmp_path_factory):
    exports = '[exports.files]\nselect = "totals"\nto = "exported"'
    folder = Folder(tmp_path_factory.mktemp("backdated")).with_events(*DAILY[:3], tables=exports, end=DAYS[2])
    folder.backfill()
    folder.deliver("late.csv", LATE)
    folder.api.ingest()
    folder.write("decisions.csv", f"id,at\nlate,{DAYS[4]}T12:00\n")
    return folder


def test_no_command_is_left_out():
    assert {line.split()[0] for line, *_ in RUNS} | STARTED_ELSEWHERE == set(get_command(app).commands)


@pytest.mark.slow
@pytest.mark.parametrize(("line", "status", "words"), RUNS, ids=[line.split()[0] for line, *_ in RUNS])
def test_a_command_runs_in_a_new_process(backdated, tmp_path, line, status, words):
    if line.startswith("probe") and not shutil.which("faketime"):
        pytest.skip("faketime is missing")
    folder = backdated.copy(tmp_path / "copy")
    done = folder.replay(*shlex.split(line), status=status, fresh=True)
    assert words in done.stdout + done.stderr
