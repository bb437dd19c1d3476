"""A record names what ran, and graphs of any depth are planned, explained and recorded."""

import signal
import subprocess
import sys
import time
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from replay_pipeline.compute.series_finder import _Making
from replay_pipeline.errors import ProjectError
from replay_pipeline.project.calendar import Calendar
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, causes, edit, newest, partition_statuses, shown
from replay_pipeline_tests.support import REPLAY, statuses, tuples

FLOATS = ["a,1,2026-01-01T10:00,3", "b,1,2026-01-01T10:00,1", "c,1,2026-01-01T10:00,2"]
# It is 0 in the order of the ids, and 1 in that of the amounts.
BY_ORDER = "(first(amount) = 1)::INT"


@pytest.mark.slow
def test_a_restated_tie_over_reordered_columns_can_be_reproduced(folder):
    folder.with_events(*FLOATS, end=DAYS[0]).write("models/stg.sql", "SELECT id, amount FROM events")
    folder.write("models/mid.sql", "FROM stg")
    folder.write("models/summed.sql", f"SELECT {BY_ORDER} AS total FROM mid")
    folder.backfill()
    for columns in ("amount, id", "id, amount", "amount, id"):
        folder.write("models/stg.sql", f"SELECT {columns} FROM events")
        outcomes = folder.api.restate(all=True, reason="tidied")
        assert {each.asset: each.causes for each in outcomes if each.status == "restated"} == {
            "summed": ["code_changed"]
        }
        assert set(statuses(folder.api.verify(pinned=True))) == {"match"}
    assert [shown(folder, "summed", "total", DAYS[:1], version=number) for number in (1, 2, 3, 4)] == [
        [0],
        [1],
        [0],
        [1],
    ]
    ledger = folder.api.store().ledger(DAYS[0])
    (stg,) = (
        each.version for each in ledger.lineage("summed", newest(folder, "summed", DAYS[0])) if each.asset == "stg"
    )
    assert folder.store.read(stg.definition) == b"SELECT amount, id FROM events"
    assert folder.api.fsck().damage == []


def test_a_rerun_uses_the_recorded_cutoff_and_window(folder, monkeypatch):
    folder.with_events(*DAILY, "edge,1,2026-01-02T00:30,64", end=DAYS[1])
    folder.write("models/times.sql", "SELECT $as_of AS a, $window_start AS b, $window_end AS c")
    folder.backfill()
    laid_out, hour = Calendar._partition, timedelta(hours=1)

    def under_other_rules(calendar, start, end):
        partition = laid_out(calendar, start, end)
        return replace(partition, end=partition.end + hour, cutoff=partition.cutoff + hour)

    monkeypatch.setattr(Calendar, "_partition", under_other_rules)
    folder.write("models/added.sql", "SELECT count(*) AS n, $as_of AS cutoff FROM events")
    assert {(each.asset == "added", each.status) for each in folder.backfill()} == {
        (False, "match"),
        (True, "published"),
    }
    assert shown(folder, "added", "cutoff", DAYS[:1]) == shown(folder, "times", "a", DAYS[:1])
    assert len(folder.api.asof("events", partition=DAYS[0])) == 1
    assert not folder.api.diff("totals", DAYS[0])


def with_check_downstream(folder, limit):
    check = f'[models.stg]\nchecks = {{ modest = "FROM revenue WHERE total > {limit}" }}'
    folder.with_events(*DAILY, tables=check, end=DAYS[2]).write("models/stg.sql", "SELECT id, amount FROM events")
    folder.write("models/rate.sql", "SELECT 2 AS rate")
    folder.write("models/revenue.sql", "SELECT sum(amount * rate) AS total FROM stg, rate")


@pytest.mark.slow
def test_a_check_may_read_a_model_downstream(folder):
    with_check_downstream(folder, 10)
    assert statuses(folder.backfill(select="stg"), "stg") == ["published", "published", "failed"]
    assert statuses(folder.backfill(), "revenue") == ["published", "published", "skipped"]
    with_check_downstream(folder, 100)
    folder.backfill()
    folder.deliver("late.csv", "late,1,2026-01-03T09:00,100")
    folder.api.ingest()
    assert statuses(folder.api.restate(all=True, reason="late"), "stg") == ["match", "match", "failed"]
    assert shown(folder, "revenue", "total", DAYS[:3]) == [2, 6, 14]


def test_two_models_may_check_each_other_but_not_read_each_other(folder):
    checks = (
        '[models.a]\nchecks = { same = "FROM a EXCEPT FROM b" }\n[models.b]\nchecks = { same = "FROM b EXCEPT FROM a" }'
    )
    folder.with_events(*DAILY, tables=checks, end=DAYS[0]).write("models/a.sql", "FROM totals")
    folder.write("models/b.sql", "FROM totals")
    assert statuses(folder.backfill()) == ["published"] * 4
    folder.write("models/totals.sql", "FROM a")
    with pytest.raises(ProjectError, match="in a circle"):
        folder.api.check()


@pytest.mark.slow
@pytest.mark.parametrize(("length", "reach"), [(40, 2), (200, 1)])
def test_each_model_of_a_deep_graph_is_computed_a_fixed_number_of_times(folder, monkeypatch, request, length, reach):
    """The stack is too small for two frames a model."""
    request.addfinalizer(partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(400)
    folder.with_events(*DAILY, end=DAYS[0])
    names = ["totals", *(f"m{number}" for number in range(length))]
    for place, name in enumerate(names[1:], 1):
        union = " UNION ALL ".join(f"SELECT total FROM {each}" for each in names[max(0, place - reach) : place])
        folder.write(f"models/{name}.sql", f"SELECT max(total) AS total FROM ({union})")
    api = folder.api
    api.ingest()
    api.backfill()
    folder.deliver("late.csv", "late,1,2026-01-01T09:00,100")
    api.ingest()
    runs, run = [], _Making.plainly
    monkeypatch.setattr(_Making, "plainly", lambda *own: runs.append(own[0].model.name) or run(*own))
    assert causes(api.restate(all=True, reason="late"), names[-1]) == [["backdated_input"]]
    assert len(names) <= len(runs) <= 3 * len(names)
    assert set(statuses(api.verify(pinned=True))) == {"match"}
    assert {status for (status,) in tuples(api.status(), "status")} == {"published"}
    assert shown(folder, names[-1], "total", DAYS[:1]) == [101]


@pytest.mark.slow
@pytest.mark.parametrize("way", [["--direct"], []])
def test_one_sigterm_ends_a_python_model_that_hangs(folder, way):
    folder.with_events(*DAILY).write(
        "models/stuck.py",
        f"""
        import pathlib, time
        import replay_pipeline

        @replay_pipeline.model
        def stuck(totals):
            pathlib.Path({str(folder.root / "began")!r}).touch()
            time.sleep(3600)
        """,
    )
    with subprocess.Popen([REPLAY, "backfill", *way], cwd=folder.root, stderr=subprocess.PIPE, text=True) as process:
        while not (folder.root / "began").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        try:
            assert "Traceback" not in process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    edit(folder, "models/stuck.py", "time.sleep(3600)", "return totals")
    assert statuses(folder.backfill(), "stuck") == ["published"] * 5


JOIN = """
    [sources.decisions]
    path = "decisions.csv"
    kind = "log"
    available = { column = "at" }
    columns = { id = "text", at = "timestamp" }

    [joins.training]
    decisions = "decisions"
    at = "at"
    with = [{ source = "events", on = "id" }]
"""


@pytest.mark.slow
def test_questions_about_a_restated_join_read_the_pin_that_it_read(folder):
    folder.with_events("a,1,2026-01-01T09:00,100", "a,3,2026-01-01T20:00,300", tables=JOIN, end=DAYS[0])
    decisions = folder.write("decisions.csv", "id,at\na,2026-01-01T12:00\n")
    folder.backfill()
    folder.deliver("late.csv", "a,2,2026-01-01T10:00,200")
    folder.api.ingest()
    assert (partition_statuses(folder, "events"), partition_statuses(folder, "training")) == (
        ["published"],
        ["backdated"],
    )
    assert causes(folder.api.restate(all=True, reason="late"), "training") == [["backdated_input"]]

    def answer(**version):
        table = folder.api.join("events", decisions, on="id", at="at", partition=DAYS[0], **version)
        return table["events_amount"][0].as_py()

    assert [answer(of="training", version=1), answer(of="training", version=2), answer()] == [100, 200, 200]
    assert shown(folder, "training", "events_amount", DAYS[:1]) == [200]


@pytest.mark.slow
def test_a_new_join_reads_past_a_late_file_that_was_revoked(folder):
    folder.with_events("a,1,2026-01-01T09:00,100", "a,3,2026-01-01T20:00,300", end=DAYS[0]).backfill()
    wrong = folder.deliver("wrong.csv", "z,1,2026-01-01T08:00,1")
    folder.api.ingest()
    folder.api.revoke("events", wrong, reason="wrong")
    folder.deliver("late.csv", "a,2,2026-01-01T10:00,200")
    folder.with_events(tables=JOIN, end=DAYS[0]).write("decisions.csv", "id,at\na,2026-01-01T12:00\n")
    folder.backfill()
    assert shown(folder, "training", "events_amount", DAYS[:1]) == [200]
    assert partition_statuses(folder, "training") == ["published"]
    assert set(statuses(folder.api.verify())) == {"match"}


def test_a_new_model_sees_its_inputs_columns_in_todays_order(folder):
    folder.with_events(*DAILY, end=DAYS[0]).write("models/stg.sql", "SELECT amount AS a, amount * 100 AS b FROM events")
    folder.backfill()
    folder.write("models/stg.sql", "SELECT amount * 100 AS b, amount AS a FROM events")
    folder.write("models/first.sql", "SELECT x FROM stg AS renamed(x, y)")
    folder.backfill()
    assert shown(folder, "first", "x", DAYS[:1]) == [100]
    assert set(statuses([*folder.api.verify(), *folder.api.verify(pinned=True)])) == {"match"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:stg is published")
@pytest.mark.parametrize("removed", [False, True])
def test_a_restatement_follows_the_inputs_of_the_definition_that_applies(folder, removed):
    stg = folder.with_events(*DAILY, end=DAYS[1]).write("models/stg.sql", "FROM events")
    folder.write("models/summed.sql", "SELECT sum(amount) AS total FROM stg")
    folder.backfill()
    folder.with_events(tables=f'[models.summed]\napplies_from = "{DAYS[1]}"', end=DAYS[1])
    folder.write("models/summed.sql", "SELECT 3 AS total")
    if removed:
        stg.unlink()
    folder.deliver("late.csv", "late,1,2026-01-01T09:00,50")
    folder.api.ingest()
    outcomes = folder.api.restate(DAYS[0], DAYS[0], "summed", reason="late")
    assert {each.asset for each in outcomes if each.status == "restated"} == {"events", "totals", "stg", "summed"}
    assert shown(folder, "summed", "total", DAYS[:1]) == [51]
    assert len(folder.api.query("FROM events", partition=DAYS[0], of="summed")) == 2
    assert set(statuses(folder.api.verify(pinned=True))) == {"match"}
