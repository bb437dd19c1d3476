"""Runs the real `replay` command in a fork of a process that has already imported it, which saves 1 to 3 seconds.

This file is both the server and its client. The client stands in for the command: it hands over its arguments, folder,
environment and standard streams, and exits as the fork does. Where a fork would differ from a new process, as with
another PYTHONPATH or TZ, it executes the command itself. Tests of start-up and of signals use `support.REPLAY`.

The client imports as little as it can, so the server's imports are inside its functions.
"""

import marshal
import os
import socket
import sys

COMMAND = os.path.join(os.path.dirname(sys.executable), "replay")
READ_AT_START = ("PYTHON", "TZ", "LANG", "LC_", "LD_", "FAKETIME", "TMPDIR", "HOME", "COLUMNS", "TERM", "DAGSTER_")
NOT_PRELOADED = ("replay_pipeline.definitions", "replay_pipeline.demo.example")  # importing these loads a project
REFUSED = b"refused"
_ENABLED = hasattr(os, "pidfd_open") and not os.environ.get("REPLAY_TEST_NO_REUSE")
_environment = dict(os.environ)
_started = []


def command():
    """The path of the client, a program named `replay`. The first call starts a server that ends with this process."""
    return os.path.join(_start(), "replay") if _ENABLED else COMMAND


def _start():
    import atexit
    import shlex
    import subprocess
    import tempfile
    from pathlib import Path

    if not _started:
        folder = Path(tempfile.mkdtemp(prefix="forks-", dir="/tmp"))  # a socket's path must be short
        client = shlex.join([sys.executable, "-I", "-S", __file__, "client", str(folder)])
        (folder / "replay").write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        (folder / "replay").chmod(0o755)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(str(folder / "socket"))
            listener.listen(64)
            arguments = [sys.executable, "-P", __file__, "server", str(folder), str(listener.fileno())]
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
            server = subprocess.Popen(arguments, env=_environment, pass_fds=[listener.fileno()], **streams)
        atexit.register(server.communicate)
        _started.append(str(folder))
    return _started[0]


def _client(folder, *arguments):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(os.path.join(folder, "socket"))
        socket.send_fds(server, [marshal.dumps((arguments, os.getcwd(), dict(os.environ)))], [0, 1, 2])
        answer = server.recv(16)
    if answer == REFUSED:
        os.execv(COMMAND, [COMMAND, *arguments])
    if (status := int(answer)) < 0:
        os.kill(os.getpid(), -status)
    os._exit(status)


def _read_at_start(environment):
    later = ("DAGSTER_HOME", "PYTHONTZPATH")  # the package sets the second itself
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_START) and name not in later}


def _preload():
    import gc
    import importlib
    import pkgutil

    gc.disable()
    import replay_pipeline

    for module in pkgutil.walk_packages(replay_pipeline.__path__, "replay_pipeline."):
        if not module.name.startswith(NOT_PRELOADED):
            importlib.import_module(module.name)
    gc.freeze()
    gc.enable()


def _serve(folder, listener):
    """Returns only in a fork, with what it was asked to run."""
    import select
    import shutil
    import signal

    _preload()
    forks = {}  # a descriptor that is readable once the fork has ended -> its id and its client
    while True:
        ready = select.select([0, listener, *forks, *(client for _, client in forks.values())], [], [])[0]
        for ended, (pid, client) in list(forks.items()):
            if ended in ready or client in ready or 0 in ready:
                os.kill(pid, signal.SIGKILL)  # if it still runs, nobody is waiting for it
                status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                _answer(client, b"%d" % status)
                os.close(ended)
                del forks[ended]
        if 0 in ready:
            shutil.rmtree(folder)
            os._exit(0)
        if listener in ready:
            client = listener.accept()[0]
            message, streams, *_ = socket.recv_fds(client, 2**20, 3)
            request = marshal.loads(message) if message else None
            if not request or _read_at_start(request[2]) != _read_at_start(_environment):
                _answer(client, REFUSED)
            elif pid := os.fork():
                forks[os.pidfd_open(pid)] = pid, client
            else:
                for number, stream in enumerate(streams):
                    os.dup2(stream, number)
                for descriptor in (*streams, *forks):
                    os.close(descriptor)
                for each in (listener, client, *(other for _, other in forks.values())):
                    each.close()
                return request
            for stream in streams:
                os.close(stream)


def _answer(client, message):
    from contextlib import suppress

    with client, suppress(ConnectionError):
        client.send(message)


def _run(arguments, folder, environment):
    import runpy

    from replay_pipeline.project.zones import use_packaged_rules

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    use_packaged_rules()
    if random := sys.modules.get("numpy.random"):
        random.seed()  # Python's own generator does this by itself in a fork
    sys.argv[:] = [COMMAND, *arguments]
    sys.path.insert(0, os.path.dirname(COMMAND))
    try:
        runpy.run_path(COMMAND, run_name="__main__")
    except SystemExit as leaving:
        if isinstance(leaving.code, int | None):
            _exit(leaving.code or 0)
        raise


def _exit(status):
    """As Python exits, but without taking apart each module, which takes longer than most commands do."""
    import atexit
    import threading

    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    if sys.argv[1] == "client":
        _client(*sys.argv[2:])
    else:
        _run(*_serve(sys.argv[2], socket.socket(fileno=int(sys.argv[3]))))
