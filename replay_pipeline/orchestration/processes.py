"""Name a process so that another can tell whether it is gone, or that it cannot be seen from there."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import psutil  # type: ignore[import-untyped]

_OUTSIDE_CONTAINERS = 4026531836  # the number that Linux gives its first namespace of process ids


class Process(NamedTuple):
    """`space` is where `pid` has its meaning: containers may share a host name, and have process ids of their own.

    `started` is in seconds since the machine booted, and tells a process from a later one with the same id.
    """

    host: str
    space: str
    pid: int
    started: int | None = None

    @classmethod
    def of(cls, pid: int) -> Self:
        return cls(socket.gethostname(), _space(), pid, round(psutil.Process(pid).create_time() - psutil.boot_time()))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        with suppress(ValueError):
            host, space, pid, started = text.rsplit(":", 3)
            return cls(host, space, int(pid), int(started))
        return None

    def __str__(self) -> str:
        return f"{self.host}:{self.space}:{self.pid}:{self.started}"

    @property
    def has_our_host_name(self) -> bool:
        return self.host == socket.gethostname()

    @property
    def is_visible(self) -> bool:
        return self.has_our_host_name and self.space == _space()

    @property
    def is_gone(self) -> bool:
        if not self.is_visible:
            return False
        try:
            if psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE:
                return True
            return self.started is not None and abs((self.of(self.pid).started or 0) - self.started) > 1
        except psutil.NoSuchProcess:
            return True
        except psutil.AccessDenied:
            return False


def _space() -> str:
    """A machine stays the same when it is rebooted. A container does not, and has the machine id of its image."""
    with suppress(OSError):
        if (namespace := os.stat("/proc/self/ns/pid").st_ino) != _OUTSIDE_CONTAINERS:
            return f"{_digits('/proc/sys/kernel/random/boot_id')}-{namespace}"
        return _digits("/etc/machine-id")
    return ""


def _digits(file: str) -> str:
    return Path(file).read_text().strip()[:8]
