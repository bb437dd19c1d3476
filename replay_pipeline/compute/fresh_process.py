"""Compute a Python model in another process: under another clock and hash seed, or since it is from the store."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from functools import cache
from queue import SimpleQueue
from typing import IO, Self

import pyarrow as pa

from replay_pipeline.compute.importing import ONE_AT_A_TIME
from replay_pipeline.compute.inputs import InputRef
from replay_pipeline.compute.python import PythonModel
from replay_pipeline.compute.sandbox import Rows, open_sandbox
from replay_pipeline.errors import BuildError, ReplayError
from replay_pipeline.project.calendar import Partition


class FreshProcesses:
    """One process for each hash seed, started when it is first needed and ended on leaving. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._turns: dict[int, threading.Lock] = defaultdict(threading.Lock)
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._closed = False
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._closed = True
        for seed in list(self._processes):
            self._end(seed)
        self._held.close()

    def digest(
        self,
        model: PythonModel,
        tables: Mapping[InputRef, pa.Table],
        partition: Partition,
        at: datetime,
        hash_seed: int,
    ) -> str:
        """The model's digest on `tables`, imported afresh with the clock running from `at`. Raises BuildError."""
        answer = self._ask(model, tables, partition, at.timestamp(), hash_seed)
        assert isinstance(answer, str)
        return answer

    def rows(self, model: PythonModel, tables: Mapping[InputRef, pa.Table], partition: Partition) -> Rows:
        """The model's rows, imported afresh under the real clock. Raises BuildError."""
        answer = self._ask(model, tables, partition, None, 0)
        assert isinstance(answer, Rows)
        return answer

    def _ask(
        self,
        model: PythonModel,
        tables: Mapping[InputRef, pa.Table],
        partition: Partition,
        at: float | None,
        hash_seed: int,
    ) -> str | Rows:
        request = pickle.dumps((replace(model), dict(tables), partition, at), pickle.HIGHEST_PROTOCOL)
        with self._lock:
            turn = self._turns[hash_seed]
        with turn:
            try:
                process = self._process(hash_seed)
                assert process.stdin
                assert process.stdout
                _send(process.stdin, request)
                answer: str | Rows | BuildError = pickle.loads(_receive(process.stdout))
            except (OSError, EOFError, ValueError):
                status = self._end(hash_seed)
                problem = f"{model.file}: the process that was to compute {model.name} again ended (status {status})."
                raise BuildError(problem, asset=model.name) from None
            except BaseException:  # its answer would be taken for that of the next request
                self._end(hash_seed)
                raise
        if isinstance(answer, BuildError):
            raise answer
        return answer

    def _process(self, seed: int) -> subprocess.Popen[bytes]:
        if seed not in self._processes:
            with ONE_AT_A_TIME, self._lock:  # a running model has its own folder, path and environment in place
                if self._closed:
                    raise EOFError
                path = os.pathsep.join(map(os.path.abspath, sys.path))
                # It is killed in the end, and cannot remove its temporary files itself.
                scratch = self._held.enter_context(tempfile.TemporaryDirectory(prefix="replay-"))
                self._processes[seed] = subprocess.Popen(
                    [*python_command(__name__), scratch],
                    env={**os.environ, "PYTHONHASHSEED": str(seed), "PYTHONPATH": path},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )
        with self._lock:
            if self._closed:
                raise EOFError
            return self._processes[seed]

    def _end(self, seed: int) -> int | None:
        with self._lock:
            process = self._processes.pop(seed, None)
        if process is None:
            return None
        process.kill()
        with suppress(OSError, ValueError), process:  # closes its pipes
            pass
        return process.wait()


def python_command(module: str, python: str = sys.executable) -> list[str]:
    """Run one of this package's modules, without the working folder's files in the way of its imports."""
    return [python, "-P", "-m", module]


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8))
    pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    size = int.from_bytes(pipe.read(8))
    if not size or len(message := pipe.read(size)) < size:
        raise EOFError
    return message


def _serve(scratch: str) -> None:
    import time_machine

    import replay_pipeline.compute.frames  # noqa: F401  pandas loads under the real clock

    # A model may print, or read its standard input.
    requests, answers, nothing = open(os.dup(0), "rb"), open(os.dup(1), "wb"), os.open(os.devnull, os.O_RDWR)  # noqa: SIM115
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    tempfile.tempdir = scratch
    waiting = SimpleQueue[bytes]()

    def listen() -> None:
        """Also while a model runs, so that one which hangs does not outlive the process that asked."""
        with suppress(EOFError):
            while True:
                waiting.put(_receive(requests))
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    with ExitStack() as held:
        sandbox_in = cache(lambda zone: held.enter_context(open_sandbox(zone, 0.25)))
        while True:
            model, tables, partition, at = pickle.loads(waiting.get())
            answer: str | Rows | BuildError
            try:
                sandbox = sandbox_in(model.zone)
                with nullcontext() if at is None else time_machine.travel(at):
                    rows = model.compute(tables.__getitem__, partition, sandbox)
                answer = rows if at is None else sandbox.digest(rows).value
            except ReplayError as error:
                answer = BuildError(error.problem, error.remedy)
            _send(answers, pickle.dumps(answer))


if __name__ == "__main__":
    _serve(sys.argv[1])
