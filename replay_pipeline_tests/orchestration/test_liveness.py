"""Which runs hold up the sensor and the schedule, and which are ended."""

import threading

import dagster as dg
import pytest

from replay_pipeline.orchestration import heartbeat
from replay_pipeline.orchestration.heartbeat import HEARTBEAT, PROCESS
from replay_pipeline.orchestration.liveness import unfinished_runs
from replay_pipeline_tests.orchestration.helpers import wait_for

pytestmark = pytest.mark.slow
CONTAINER, HOST = {"space": "another", "started": -9}, {"host": "elsewhere", "started": -9}
CASES = {
    "alive here": ({}, "on", 120, "in progress"),
    "its id was reused": ({"started": -9}, "on", 0, "ended"),
    "beating on another host": (HOST, "on", 2, "in progress"),
    "silent on another host": (HOST, "on", 11, "passed over"),
    "beating in a container of the same name": (CONTAINER, "on", 2, "in progress"),
    "silent in a container of the same name": (CONTAINER, "on", 11, "ended"),
    "in a step without a heartbeat": (CONTAINER, "off", 50, "in progress"),
    "long in a step without a heartbeat": (CONTAINER, "off", 61, "passed over"),
}


def states(site, runs):
    waited_for = {run.run_id for run in unfinished_runs(site.instance, site.folder.api.config.run_tags)}
    ended = {run for run in runs if site.instance.get_run_by_id(run).is_failure}
    return ["in progress" if run in waited_for else "ended" if run in ended else "passed over" for run in runs]


def test_a_run_is_ended_only_on_evidence(site):
    runs = []
    for process, beat, minutes, _ in CASES.values():
        runs.append(site.run_elsewhere(beat, **process))
        site.age(runs[-1], minutes)
    assert dict(zip(CASES, states(site, runs), strict=True)) == {name: case[-1] for name, case in CASES.items()}


def test_a_line_in_its_log_is_a_sign_of_life(site):
    run = site.run_elsewhere("off", **HOST)
    site.instance.report_engine_event("Still exporting.", site.instance.get_run_by_id(run))
    site.age(run, 120)
    assert states(site, [run]) == ["in progress"]


def test_the_tags_that_a_reexecution_inherits_say_nothing_about_it(site):
    parent, child = site.run_elsewhere(started=-9), site.run_elsewhere()
    tags = site.instance.get_run_by_id(parent).tags
    site.instance.add_run_tags(child, {name: tags[name] for name in (PROCESS, HEARTBEAT)})
    site.age(child, 11)
    assert states(site, [parent, child]) == ["ended", "in progress"]


def test_the_heartbeat_goes_on_until_the_outermost_block_ends(site, monkeypatch):
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.05)
    run, threads = site.run_elsewhere("off"), set(threading.enumerate())
    with heartbeat.heartbeat(site.instance, run, {}):
        with heartbeat.heartbeat(site.instance, run, {"step": "ours"}):
            pass
        wait_for(site.age(run, 120))
        assert heartbeat.is_beating(site.instance.get_run_by_id(run))
    (found,) = site.instance.get_runs(dg.RunsFilter(tags={"step": "ours"}))
    assert not heartbeat.is_beating(found)
    assert set(threading.enumerate()) <= threads
