"""`replay ui`: Dagster's webserver and daemon for one project."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import dagster as dg

from replay_pipeline.errors import UsageError
from replay_pipeline.orchestration import internals
from replay_pipeline.orchestration.code_location import OWN_DEFINITIONS
from replay_pipeline.orchestration.heartbeat import PROCESS
from replay_pipeline.orchestration.instance import home_of, instance_ref, open_instance
from replay_pipeline.orchestration.liveness import end_dead_runs
from replay_pipeline.orchestration.processes import Process
from replay_pipeline.project.loading import Config

HOST = "127.0.0.1"
_PLAIN_DEFINITIONS = "replay_pipeline.definitions"
_GRACE_SECONDS = 30


def serve(config: Config, port: int) -> int:
    """Run until interrupted. The exit status is 0 then, and 3 if a service stopped by itself.

    The webserver and the daemon share one code server, so that a reload reaches both.
    """
    _require_free(port)
    home = home_of(config)
    with open_instance(home) as instance:
        end_dead_runs(instance, starting_up=True)
        startup = str(instance.code_server_process_startup_timeout)
    environment = {**os.environ, "DAGSTER_HOME": str(home), "REPLAY_PROJECT": str(config.root)}
    shared = ["--instance-ref", dg.serialize_value(instance_ref(home))]
    with _interruption() as interrupted, TemporaryDirectory(prefix="replay-") as folder, ExitStack() as stack:
        services: list[subprocess.Popen[bytes]] = []

        def start(*command: str) -> None:
            services.append(stack.enter_context(_service([*command, *shared], environment)))

        def is_running() -> bool:
            return not interrupted.wait(0.2) and all(service.poll() is None for service in services)

        address, (name, target) = str(Path(folder, "code")), _location(config)
        start(
            *("dagster", "code-server", "start", *target, "--working-directory", str(config.root)),
            *("--socket", address, "--location-name", name, "--startup-timeout", startup, "--log-level", "error"),
        )
        webserver, daemon = _program("webserver", "dagster_webserver"), _program("daemon", "dagster._daemon")
        while (running := is_running()) and not _is_ready(address):
            pass
        if running:
            workspace = _workspace(Path(folder), name, address)
            start(webserver, "--host", HOST, "--port", str(port), "--dagster-log-level", "info", *workspace)
            start(daemon, "run", "--log-level", "warning", *workspace)
        while is_running():
            pass
        return 0 if interrupted.is_set() else 3


def _program(ours: internals.Feature, dagsters: str) -> str:
    return dagsters if internals.unavailable(ours) else f"{internals.__name__}.{ours}"


def _location(config: Config) -> tuple[str, list[str]]:
    """The code location's name and arguments. It has Dagster's default name, under which schedules keep their state."""
    if (own := config.root / OWN_DEFINITIONS).is_file():
        return OWN_DEFINITIONS, ["--python-file", str(own)]
    return _PLAIN_DEFINITIONS, ["--module-name", _PLAIN_DEFINITIONS]


def _is_ready(address: str) -> bool:
    if not os.path.exists(address):
        return False
    if internals.unavailable("code_server"):
        return True
    from replay_pipeline.orchestration.internals.code_server import DagsterGrpcClient, DagsterUserCodeUnreachableError

    try:
        return bool(DagsterGrpcClient(socket=address).ping("ready"))
    except DagsterUserCodeUnreachableError:
        return False


def _workspace(folder: Path, name: str, address: str) -> list[str]:
    """Write workspace.yaml. Dagster copies its metadata to each run, which tells `liveness` the run's server."""
    server = {"location_name": name, "socket": address, "additional_metadata": {PROCESS: str(Process.of(os.getpid()))}}
    file = folder / "workspace.yaml"
    file.write_text(json.dumps({"load_from": [{"grpc_server": server}]}))
    return ["--workspace", str(file)]


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "it is not a port number"
        raise UsageError(f"Port {port} cannot be used: {reason}.", "Choose another with --port.") from None


@contextmanager
def _interruption() -> Iterator[threading.Event]:
    """An event set by SIGINT or SIGTERM. It needs handlers, since a background process inherits an ignored SIGINT."""
    interrupted = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM)
    before = {number: signal.signal(number, lambda *_: interrupted.set()) for number in numbers}
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _service(command: list[str], environment: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    """Standard output is for results, so a service's log goes to standard error."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", *command], env=environment, stdin=subprocess.DEVNULL, stdout=2
    )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
