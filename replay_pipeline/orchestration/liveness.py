"""Find the runs whose process has died, and end them. Dagster would leave them STARTED for ever.

Other machines may share the instance, so a run is ended only if it ran under this host name. Its process must be gone
or, where that cannot be seen, as in another container, its heartbeat must have stopped.
"""

from datetime import timedelta

import dagster as dg

from replay_pipeline import clock
from replay_pipeline.orchestration import dagster_tags
from replay_pipeline.orchestration.heartbeat import PROCESS, is_beating, starting_pid, tagged_process
from replay_pipeline.orchestration.partly_built import mark_dead_run
from replay_pipeline.orchestration.processes import Process

UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_LAUNCHED = [dg.DagsterRunStatus[name] for name in ("STARTING", "STARTED", "CANCELING")]
_SILENCE_OF_A_HEARTBEAT, _SILENCE_WITHOUT_ONE = timedelta(minutes=10), timedelta(hours=1)


def end_dead_runs(instance: dg.DagsterInstance, *, starting_up: bool = False) -> None:
    """With `starting_up`, no launch is in progress. So a run that has no process yet is dead if its server is."""
    for record in instance.get_run_records(dg.RunsFilter(statuses=_LAUNCHED)):
        run = record.dagster_run
        process = _process(instance, run) or (_server(run) if starting_up else None)
        if not (process and _is_dead(instance, record, process)):
            continue
        # Its process may have finished it since it was listed.
        if (dead := instance.get_run_by_id(run.run_id)) and not dead.is_finished:
            message = (
                f"The process of this run ({process.pid} on {process.host}) is gone. "
                "What it published is kept, and the sensor will report it. Re-execute the run for the rest."
            )
            mark_dead_run(instance, dead)
            if dead.status == dg.DagsterRunStatus.CANCELING:
                instance.report_run_canceled(dead, message)
            else:
                instance.report_run_failed(dead, message)


def unfinished_runs(instance: dg.DagsterInstance, tags: dict[str, str]) -> list[dg.DagsterRun]:
    """The runs in progress. One whose process cannot be seen from here counts until it has been silent for long."""
    end_dead_runs(instance)
    return [
        record.dagster_run
        for record in instance.get_run_records(dg.RunsFilter(statuses=UNFINISHED, tags=tags))
        if not _is_silent(instance, record) or _can_see_process(instance, record.dagster_run)
    ]


def _is_dead(instance: dg.DagsterInstance, record: dg.RunRecord, process: Process) -> bool:
    if process.is_visible:
        return process.is_gone
    return process.has_our_host_name and is_beating(record.dagster_run) and _is_silent(instance, record)


def _is_silent(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    run = record.dagster_run
    since = clock.now() - (_SILENCE_OF_A_HEARTBEAT if is_beating(run) else _SILENCE_WITHOUT_ONE)
    if record.update_timestamp > since:
        return False
    newest = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    return not any(each.timestamp > since.timestamp() for each in newest)


def _can_see_process(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    process = _process(instance, run)
    return bool(process and process.is_visible and process.started is not None)


def _process(instance: dg.DagsterInstance, run: dg.DagsterRun) -> Process | None:
    """If Dagster resumed the run in another process, the tag may still name the first."""
    if not (pid := starting_pid(instance, run.run_id)):
        return None
    if (tagged := tagged_process(run)) and tagged.pid == pid:
        return tagged
    server = _server(run)
    return server and server._replace(pid=pid, started=None)


def _server(run: dg.DagsterRun) -> Process | None:
    """The `replay ui` that a run was requested from, if Dagster's default launcher then ran it beside that server."""
    origin = run.remote_job_origin and run.remote_job_origin.repository_origin.code_location_origin
    named = (getattr(origin, "additional_metadata", None) or {}).get(PROCESS)
    return Process.parse(named) if named and dagster_tags.GRPC_INFO in run.tags else None
