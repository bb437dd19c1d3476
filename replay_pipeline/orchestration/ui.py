"""`replay ui`: Dagster's webserver and daemon for one project."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from replay_pipeline.errors import UsageError
from replay_pipeline.orchestration.instance import home_of, reference
from replay_pipeline.orchestration.internals import serialize_value
from replay_pipeline.orchestration.location import OWN_DEFINITIONS
from replay_pipeline.project.loading import Config

HOST = "127.0.0.1"
_GRACE_SECONDS = 30


def serve(config: Config, port: int) -> int:
    """Run until interrupted. The exit status is 0 then, and 3 if a service stopped by itself."""
    _require_free(port)
    home, own = home_of(config), config.root / OWN_DEFINITIONS
    location = ["--python-file", str(own)] if own.is_file() else ["--module-name", "replay_pipeline.definitions"]
    shared = [*location, "--working-directory", str(config.root), "--instance-ref", serialize_value(reference(home))]
    shared += ["--code-server-log-level", "error"]
    commands = [
        ["dagster_webserver", "--host", HOST, "--port", str(port), "--dagster-log-level", "info"],
        ["dagster._daemon", "run", "--log-level", "warning"],
    ]
    environment = {**os.environ, "DAGSTER_HOME": str(home), "REPLAY_PROJECT": str(config.root)}
    with _interruption() as interrupted, ExitStack() as stack:
        services = [stack.enter_context(_service([*command, *shared], environment)) for command in commands]
        while not interrupted.wait(0.2):
            if any(service.poll() is not None for service in services):
                return 3
    return 0


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "it is not a port number"
        raise UsageError(f"Port {port} cannot be used: {reason}.", "Choose another with --port.") from None


@contextmanager
def _interruption() -> Iterator[threading.Event]:
    """Handlers of our own, since a process that was started in the background inherits an ignored SIGINT."""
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
