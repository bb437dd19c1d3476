"""Find the runs whose process has died, and end them. Dagster would leave them STARTED for ever.

Other machines may share the instance, so a run is ended only if it ran on this machine and its process is gone.
"""

import os
import socket
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple, Self

import dagster as dg
import psutil  # type: ignore[import-untyped]

from replay_pipeline import clock
from replay_pipeline.orchestration import dagster_tags

PROCESS = "replay/process"
UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_LAUNCHED = [dg.DagsterRunStatus[name] for name in ("STARTING", "STARTED", "CANCELING")]
_ASSUMED_ALIVE_FOR = timedelta(hours=1)


class Process(NamedTuple):
    """`started` is in seconds since the machine booted, and tells a process from a later one with the same id."""

    host: str
    pid: int
    started: int | None = None

    @classmethod
    def of(cls, pid: int) -> Self:
        return cls(socket.gethostname(), pid, round(psutil.Process(pid).create_time() - psutil.boot_time()))

    @classmethod
    def parse(cls, text: str) -> Self:
        host, pid, started = text.rsplit(":", 2)
        return cls(host, int(pid), int(started))

    def __str__(self) -> str:
        return f"{self.host}:{self.pid}:{self.started}"

    @property
    def is_local(self) -> bool:
        return self.host == socket.gethostname()

    @property
    def is_gone(self) -> bool:
        if not self.is_local:
            return False
        try:
            if psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE:
                return True
            return self.started is not None and abs((self.of(self.pid).started or 0) - self.started) > 1
        except psutil.NoSuchProcess:
            return True
        except psutil.AccessDenied:
            return False


def process_tags(instance: dg.DagsterInstance, run_id: str) -> dict[str, str]:
    """A tag that names the run's process. There is none if an executor sent this step to another machine."""
    with suppress(psutil.Error):
        pid = _pid(instance, run_id)
        if pid and (pid == os.getpid() or pid in [parent.pid for parent in psutil.Process().parents()]):
            return {PROCESS: str(Process.of(pid))}
    return {}


def end_dead_runs(instance: dg.DagsterInstance, *, starting_up: bool = False) -> None:
    """With `starting_up`, no launch is in progress. So a run that has no process yet is dead if its server is."""
    for run in instance.get_runs(dg.RunsFilter(statuses=_LAUNCHED)):
        process = _process(instance, run) or (_server(run) if starting_up else None)
        # Its process may have finished it since it was listed.
        if process and process.is_gone and (dead := instance.get_run_by_id(run.run_id)) and not dead.is_finished:
            message = (
                f"The process of this run ({process.pid} on {process.host}) is gone. "
                "What it published is kept, and the sensor will report it. Re-execute the run for the rest."
            )
            if dead.status == dg.DagsterRunStatus.CANCELING:
                instance.report_run_canceled(dead, message)
            else:
                instance.report_run_failed(dead, message)


def unfinished_runs(instance: dg.DagsterInstance, tags: dict[str, str]) -> list[dg.DagsterRun]:
    """The runs in progress. One whose process cannot be seen from here counts for an hour after its last update."""
    end_dead_runs(instance)
    records = instance.get_run_records(dg.RunsFilter(statuses=UNFINISHED, tags=tags))
    return [
        record.dagster_run
        for record in records
        if record.update_timestamp > clock.now() - _ASSUMED_ALIVE_FOR or _can_see_process(instance, record.dagster_run)
    ]


def _can_see_process(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    process = _process(instance, run)
    return bool(process and process.is_local and process.started is not None)


def _process(instance: dg.DagsterInstance, run: dg.DagsterRun) -> Process | None:
    """A re-execution inherits its parent's tags, so the tag counts only if it names the process that started."""
    if not (pid := _pid(instance, run.run_id)):
        return None
    if PROCESS in run.tags and (tagged := Process.parse(run.tags[PROCESS])).pid == pid:
        return tagged
    server = _server(run)
    return server and Process(server.host, pid)


def _pid(instance: dg.DagsterInstance, run_id: str) -> int | None:
    started = instance.all_logs(run_id, of_type=dg.DagsterEventType.RUN_START)
    return started[-1].get_dagster_event().pid if started else None


def _server(run: dg.DagsterRun) -> Process | None:
    """The `replay ui` that a run was requested from, if Dagster's default launcher then ran it beside that server."""
    origin = run.remote_job_origin and run.remote_job_origin.repository_origin.code_location_origin
    named = (getattr(origin, "additional_metadata", None) or {}).get(PROCESS)
    return Process.parse(named) if named and dagster_tags.GRPC_INFO in run.tags else None
