"""Runs the real `replay` or `dbt` command in a fork of a process that has already imported it, which saves seconds.

This file is both the server and its client. The client stands in for the command: it hands over its arguments, folder,
environment and standard streams, and exits as the fork does. Where a fork would differ from a new process, as with
another PYTHONPATH or TZ, it executes the command itself. Tests of start-up and of signals use `support.REPLAY`.

The client imports as little as it can, so the server's imports are inside its functions.
"""

import marshal
import os
import socket
import sys

COMMANDS = {
    "replay": os.path.join(os.path.dirname(sys.executable), "replay"),
    "dbt": os.path.join(os.path.dirname(os.path.dirname(__file__)), ".venv", "dbt", "bin", "dbt"),
}
READ_AT_START = ("PYTHON", "TZ", "LANG", "LC_", "LD_", "FAKETIME", "TMPDIR", "HOME", "COLUMNS", "TERM", "DAGSTER_")
NOT_PRELOADED = ("replay_pipeline.definitions", "replay_pipeline.demo.example")  # importing these loads a project
# The package sets PYTHONTZPATH itself. A fork of dbt follows PYTHONPATH, by which the product watches it.
READ_LATER = {
    "replay": ("DAGSTER_HOME", "PYTHONTZPATH"),
    "dbt": ("DAGSTER_HOME", "PYTHONTZPATH", "PYTHONPATH", "PYTHONUNBUFFERED"),
}
REFUSED = b"refused"
_ENABLED = hasattr(os, "pidfd_open") and not os.environ.get("REPLAY_TEST_NO_REUSE")
if __name__ != "__main__":
    os.environ.pop("COLUMNS", None)  # readline exports it to the workers of pytest, and tables would fit it
_environment = dict(os.environ)
_started = {}


def command(name="replay"):
    """The path of the client, a program of that name. The first call starts a server that ends with this process."""
    return os.path.join(_start(name), name) if _ENABLED else COMMANDS[name]


def _start(name):
    import atexit
    import shlex
    import subprocess
    import tempfile
    from pathlib import Path

    if name not in _started:
        folder = Path(tempfile.mkdtemp(prefix="forks-", dir="/tmp"))  # a socket's path must be short
        client = shlex.join([sys.executable, "-I", "-S", __file__, "client", name, str(folder)])
        (folder / name).write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        (folder / name).chmod(0o755)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(str(folder / "socket"))
            listener.listen(64)
            python = [str(Path(COMMANDS[name]).with_name("python")), "-u"] if name == "dbt" else [sys.executable]
            arguments = [*python, "-P", __file__, "server", name, str(folder), str(listener.fileno())]
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
            server = subprocess.Popen(arguments, env=_environment, pass_fds=[listener.fileno()], **streams)
        atexit.register(server.communicate)
        _started[name] = str(folder)
    return _started[name]


def _client(name, folder, *arguments):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(os.path.join(folder, "socket"))
        socket.send_fds(server, [marshal.dumps((arguments, os.getcwd(), dict(os.environ)))], [0, 1, 2])
        answer = server.recv(16)
    if answer == REFUSED:
        os.execv(COMMANDS[name], [COMMANDS[name], *arguments])
    if (status := int(answer)) < 0:
        os.kill(os.getpid(), -status)
    os._exit(status)


def _read_at_start(name, environment):
    return {
        key: value
        for key, value in environment.items()
        if key.startswith(READ_AT_START) and key not in READ_LATER[name]
    }


def _preload_replay():
    import importlib
    import pkgutil

    import replay_pipeline

    for module in pkgutil.walk_packages(replay_pipeline.__path__, "replay_pipeline."):
        if not module.name.startswith(NOT_PRELOADED):
            importlib.import_module(module.name)
    sys.path.append(os.path.dirname(__file__))
    importlib.import_module("database_pool")
    sys.path.pop()


def _preload_dbt():
    """dbt generates much of its code on first use, so it parses a small project. Its own tests use these caches too."""
    import tempfile
    from pathlib import Path

    import dbt.task.build  # noqa: F401
    from dbt.cli.main import dbtRunner
    from dbt_common.tests import enable_test_caching

    table = "{name: m, columns: [{name: a, data_tests: [unique]}]}"
    files = {
        "dbt_project.yml": "{name: small, profile: small, on-run-start: select 1}",
        "profiles.yml": "small: {target: a, outputs: {a: {type: duckdb}}}",
        "seeds/s.csv": "a\n1\n",
        "models/m.sql": "{{ config(materialized='table') }} from {{ ref('s') }}, {{ source('raw', 'm') }}",
        "models/m.yml": f"sources: [{{name: raw, tables: [{table}]}}]\nmodels: [{table}]\nseeds: [{{name: s}}]",
        "snapshots/h.sql": "{% snapshot h %}{{ config(unique_key='a', strategy='check', check_cols='all') }}"
        "from {{ ref('m') }}{% endsnapshot %}",
        "tests/t.sql": "from {{ ref('m') }}",
    }
    enable_test_caching()
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text)
        options = ["--project-dir", folder, "--profiles-dir", folder, "--no-send-anonymous-usage-stats"]
        # The static parser starts threads, and a fork would wait for them for ever.
        done = dbtRunner().invoke(["parse", *options, "--log-level-file", "none", "--no-static-parser"])
    assert done.success, done.exception


def _serve(name, folder, listener):
    """Returns only in a fork, with what it was asked to run."""
    import gc
    import select
    import shutil
    import signal

    gc.disable()
    {"replay": _preload_replay, "dbt": _preload_dbt}[name]()
    gc.freeze()
    gc.set_threshold(200_000)
    gc.enable()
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
            _exit(0)
        if listener in ready:
            client = listener.accept()[0]
            message, streams, *_ = socket.recv_fds(client, 2**20, 3)
            request = marshal.loads(message) if message else None
            if not request or _read_at_start(name, request[2]) != _read_at_start(name, _environment):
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


def _run(name, arguments, folder, environment):
    import runpy

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    if name == "dbt":
        _follow_python_path()
    else:
        sys.modules["replay_pipeline.project.zones"].use_packaged_rules()
        sys.modules["database_pool"].DatabasePool().install(setattr)
    if random := sys.modules.get("numpy.random"):
        random.seed()  # Python's own generator does this by itself in a fork
    sys.argv[:] = [COMMANDS[name], *arguments]
    sys.path.insert(0, os.path.dirname(COMMANDS[name]))
    try:
        runpy.run_path(COMMANDS[name], run_name="__main__")
    except SystemExit as leaving:
        if isinstance(leaving.code, int | None):
            _exit(leaving.code or 0)
        raise


def _follow_python_path():
    """As Python does when it starts."""
    import site

    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.modules.pop("sitecustomize", None)
    site.execsitecustomize()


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
        _run(sys.argv[2], *_serve(*sys.argv[2:4], socket.socket(fileno=int(sys.argv[4]))))
