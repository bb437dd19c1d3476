"""Call functions in forks of another process. Python models, probes and recorded libraries all run this way.

A worker is an idle process that forks on request, so each call starts from the same state, and a crash ends only that
call. A fork may also stay, as a worker for what it has loaded. Arguments and results are pickled, and rows travel as
Arrow tables. A process pool would not do: it reuses its processes, or else forks them from the caller.
"""

import atexit
import gc
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, Self, TypeVar

from replay_pipeline.errors import ReplayError

T = TypeVar("T")
_STAYS = b"s"
_ENDING: "list[subprocess.Popen[bytes]]" = []  # nobody waits for these, so their statuses are collected later
_MAIN = f"from {__name__} import main; main()"


class Ended(Exception):
    """The process ended without an answer. The text says how."""


class Failed(Exception):
    """The function raised something other than a ReplayError. The text names it."""


class Worker:
    """It ends with its forks once this object is closed or gone, or its own process is. Threads may share it."""

    def __init__(self, requests: socket.socket, above: "Worker | subprocess.Popen[bytes]") -> None:
        self._requests = requests
        self._process = os.getpid()
        self.close = weakref.finalize(self, _close, requests, above)

    @classmethod
    def start(cls, python: str, environment: Mapping[str, str], preload: str = "") -> Self:
        """It imports the module `preload` meanwhile. In a session of its own, it gets no Ctrl-C but from here."""
        own, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [python, "-P", "-c", _MAIN, preload],
                env=environment,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        return cls(own, process)

    @property
    def is_alive(self) -> bool:
        """It never sends anything, so its socket is readable only at the end."""
        waiting = select.poll()
        waiting.register(self._requests, select.POLLIN)
        return self._process == os.getpid() and not waiting.poll(0)

    def fork(self, *, quiet: bool = False) -> "Fork":
        """What it prints goes to this process's standard error, unless it is `quiet`."""
        (data, their_data), (status, their_status) = socket.socketpair(), socket.socketpair()
        with their_data, their_status, open(os.devnull, "wb") as nothing, suppress(ConnectionError):
            output = nothing.fileno() if quiet else 2
            socket.send_fds(self._requests, [b"f"], [their_data.fileno(), their_status.fileno(), output])
        return Fork(self, Connection(data.detach()), status)


class Fork:
    """A process for one call. Leaving it kills that, with all that it has started."""

    def __init__(self, worker: Worker, data: Connection, status: socket.socket) -> None:
        self._worker = worker
        self._data = data
        self._status = status

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._status.close()
        self._data.close()

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Raises the function's ReplayError, or Failed, or Ended."""
        self.send(function, *arguments)
        result: T = self.receive()
        return result

    def stay(self, function: Callable[..., bool], *arguments: object) -> Worker | None:
        """As `call`. If the function returns True, the process stays as a worker."""
        self.send(function, *arguments, stays=True)
        if not self.receive():
            return None
        with suppress(OSError):  # it has been killed, which its first fork will tell
            self._status.send(_STAYS)
        return Worker(socket.socket(fileno=os.dup(self._data.fileno())), self._worker)

    def send(self, function: Callable[..., object], *arguments: object, stays: bool = False) -> None:
        with suppress(ConnectionError):  # `receive` tells why
            self._data.send_bytes(pickle.dumps((function, arguments, stays), protocol=5))

    def receive(self) -> Any:
        try:
            result, error = pickle.loads(self._data.recv_bytes())
        except (EOFError, OSError):
            raise Ended(self._how_it_ended()) from None
        if error:
            raise error
        return result

    def kill(self) -> None:
        """From any thread."""
        with suppress(OSError):
            self._status.shutdown(socket.SHUT_WR)

    def _how_it_ended(self) -> str:
        self.kill()
        with suppress(OSError, ValueError):
            if (status := int(self._status.recv(16))) >= 0:
                return f"its process exited with status {status}"
            return f"its process was ended by {signal.Signals(-status).name}"
        return "its process was lost"


def _close(requests: socket.socket, above: "Worker | subprocess.Popen[bytes]") -> None:
    requests.close()
    if isinstance(above, subprocess.Popen):
        _ENDING[:] = [each for each in (*_ENDING, above) if each.poll() is None]


def main() -> None:
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr
    first = os.getpid()
    gc.disable()  # what imports make stays alive
    with suppress(Exception):  # the first call that needs it says why
        import_module(sys.argv[1])
    gc.enable()
    while forked := _serve(requests):
        requests = _answer(Connection(forked))
    if os.getpid() != first:  # taking the modules apart would take longer than most calls do
        atexit._run_exitfuncs()
        os._exit(0)


def _serve(requests: socket.socket) -> int | None:
    """Returns in each fork, with the descriptor of its data. In the worker itself, it returns None at the end."""
    forks: dict[int, tuple[int, socket.socket]] = {}  # by the descriptor of its status
    stayed: list[int] = []
    waiting = select.poll()
    waiting.register(requests, select.POLLIN)
    while True:
        for ready, _ in waiting.poll(1000 if stayed else None):  # those that stayed end without a word
            if ready in forks:
                waiting.unregister(ready)
                stayed += _settle(*forks.pop(ready))
                continue
            try:
                data, status, output = socket.recv_fds(requests, 1, 3)[1]
            except (ValueError, ConnectionError):
                for process, _ in forks.values():
                    os.killpg(process, signal.SIGKILL)
                return None
            if not (process := os.fork()):
                os.setpgid(0, 0)
                for each in (requests, socket.socket(fileno=status), *(each for _, each in forks.values())):
                    each.close()
                os.dup2(output, 1)
                os.dup2(output, 2)
                os.close(output)
                return data
            with suppress(OSError):  # it may be killed before it has done so itself
                os.setpgid(process, process)
            os.close(data)
            os.close(output)
            forks[status] = process, socket.socket(fileno=status)
            waiting.register(status, select.POLLIN)
        stayed = [each for each in stayed if not os.waitpid(each, os.WNOHANG)[0]]


def _settle(process: int, status: socket.socket) -> list[int]:
    """The caller is done with a fork. Returns it if it stays."""
    with status, suppress(OSError):
        if status.recv(1) == _STAYS:
            return [process]
        with suppress(ProcessLookupError):
            os.killpg(process, signal.SIGKILL)
        status.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]))
    return []


def _answer(data: Connection) -> socket.socket:
    """Returns only if the fork stays, with the socket for its requests."""
    process, result, error, stays = os.getpid(), None, None, False
    os.set_inheritable(data.fileno(), False)
    os.register_at_fork(after_in_child=data.close)  # or the caller would not notice this process's end
    atexit._clear()
    try:
        function, arguments, stays = pickle.loads(data.recv_bytes())
        result = function(*arguments)
    except BaseException as raised:
        error = raised if isinstance(raised, ReplayError) else Failed(f"{type(raised).__name__}: {raised}")
    if os.getpid() != process:  # the function has forked
        os._exit(bool(error))
    if not (stays := stays and bool(result)):
        atexit._run_exitfuncs()
    sys.stderr.flush()
    with suppress(OSError), data:
        data.send_bytes(pickle.dumps((result, error), protocol=5))
        if stays:
            return socket.socket(fileno=os.dup(data.fileno()))
    os._exit(0)
