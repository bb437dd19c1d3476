"""A run's signs of life, which `liveness` reads: a tag that names its process, and one that is set again and again.

Setting a tag moves the run's update time. Each tag begins with the run's id, since a re-execution inherits them.
"""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import dagster as dg
import psutil  # type: ignore[import-untyped]

from replay_pipeline.orchestration.processes import Process

PROCESS, HEARTBEAT = "replay/process", "replay/heartbeat"
BEAT_SECONDS = 60
_beating: set[str] = set()


@contextmanager
def heartbeat(instance: dg.DagsterInstance, run_id: str, tags: Mapping[str, str]) -> Iterator[None]:
    """Give the run these tags, and show that it lives until the block ends.

    Only the run's own process promises to go on beating. A step's may be killed while the run continues.
    """
    if run_id in _beating:
        if tags:
            instance.add_run_tags(run_id, tags)
        yield
        return
    process, stopped = _own_process(instance, run_id), threading.Event()
    named = {PROCESS: f"{run_id} {process}"} if process else {}
    rest = {HEARTBEAT: f"{run_id} off"}
    beat = {HEARTBEAT: f"{run_id} on"} if process and process.pid == os.getpid() else rest

    def keep_beating() -> None:
        while not stopped.wait(BEAT_SECONDS):
            _try_to_tag(instance, run_id, beat)

    instance.add_run_tags(run_id, {**tags, **named, **beat})
    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    _beating.add(run_id)
    try:
        yield
    finally:
        _beating.discard(run_id)
        stopped.set()
        thread.join()
        _try_to_tag(instance, run_id, rest)


def is_beating(run: dg.DagsterRun) -> bool:
    """Whether the run would be updated every minute, if it lived."""
    return run.tags.get(HEARTBEAT) == f"{run.run_id} on"


def tagged_process(run: dg.DagsterRun) -> Process | None:
    run_id, _, process = run.tags.get(PROCESS, "").partition(" ")
    return Process.parse(process) if run_id == run.run_id else None


def starting_pid(instance: dg.DagsterInstance, run_id: str) -> int | None:
    started = instance.all_logs(run_id, of_type=dg.DagsterEventType.RUN_START)
    return started[-1].get_dagster_event().pid if started else None


@dg.executor(name=dg.in_process_executor.name, config_schema=dg.in_process_executor.config_schema.as_field())
def beating_executor(context: dg.InitExecutorContext) -> dg.Executor:
    """Executes all steps in a single process, with a heartbeat that also covers the user's own steps."""
    create: Any = dg.in_process_executor.executor_creation_fn
    return _Beating(create(context))


class _Beating(dg.Executor):
    def __init__(self, inner: dg.Executor) -> None:
        self._inner = inner

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        with heartbeat(plan_context.instance, plan_context.run_id, {}):
            yield from self._inner.execute(plan_context, execution_plan)

    @property
    def retries(self) -> Any:
        return self._inner.retries

    @property
    def step_dependency_config(self) -> Any:
        return self._inner.step_dependency_config


def _own_process(instance: dg.DagsterInstance, run_id: str) -> Process | None:
    """The run's process, unless an executor sent this step to another machine."""
    with suppress(psutil.Error):
        pid = starting_pid(instance, run_id)
        if pid and (pid == os.getpid() or pid in [parent.pid for parent in psutil.Process().parents()]):
            return Process.of(pid)
    return None


def _try_to_tag(instance: dg.DagsterInstance, run_id: str, tags: Mapping[str, str]) -> None:
    with suppress(Exception):  # each storage has errors of its own, and a lost beat must not fail the work
        instance.add_run_tags(run_id, tags)
