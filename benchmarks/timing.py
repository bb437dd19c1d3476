"""Time whole processes against each other, interleaved, so that a busy moment weighs on all of them."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Contender:
    """`prepare` runs before each round, and is not timed. `status` is the exit status that the command must have."""

    name: str
    folder: Path
    command: Sequence[str]
    prepare: Callable[[], object] = lambda: None
    status: int = 0
    times: list[float] = field(default_factory=list)
    processor_times: list[float] = field(default_factory=list)
    megabytes: float = 0

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    def run(self) -> None:
        self.prepare()
        with tempfile.TemporaryFile() as output:
            started = time.perf_counter()
            process = subprocess.Popen(self.command, cwd=self.folder, stdout=output, stderr=output)
            _, status, usage = os.wait4(process.pid, 0)
            self.times.append(time.perf_counter() - started)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode != self.status:
                output.seek(0)
                sys.exit(f"{self.name} ended with {process.returncode}:\n{output.read().decode()[-3000:]}")
        self.processor_times.append(usage.ru_utime + usage.ru_stime)
        self.megabytes = max(self.megabytes, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def replay(*arguments: str) -> list[str]:
    return [str(Path(sys.executable).with_name("replay")), *arguments]


def do(folder: Path, *arguments: str) -> None:
    Contender(arguments[0], folder, replay(*arguments)).run()


def checkpoint(folder: Path) -> Callable[[], None]:
    """Returns what puts the project's store back to how it is now. Stored files never change, so links will do."""
    store, kept = folder / ".replay", Path(tempfile.mkdtemp(dir=folder, prefix=".kept-"), "store")
    if store.exists():
        shutil.copytree(store, kept, copy_function=os.link)

    def restore() -> None:
        # Moved aside, not deleted: ext4 is slow to create files where it has just deleted some.
        for state in filter(Path.exists, (store, folder / ".dagster")):
            state.rename(Path(tempfile.mkdtemp(dir=kept.parent), "used"))
        if kept.exists():
            shutil.copytree(kept, store, copy_function=os.link)

    return restore


def race(title: str, rounds: int, reference: Contender, *others: Contender) -> None:
    """Print each one's median time and processor time, its peak memory, and its time against the reference's."""
    for _ in range(rounds):
        for contender in (reference, *others):
            contender.run()
    print(f"\n{title}")
    for each in (reference, *others):
        ratio = each.seconds / reference.seconds
        against = "" if each is reference else f"{ratio:.2f} times its time, {1 / ratio:.1f}x its speed"
        spent = f"{each.seconds:7.2f} s {statistics.median(each.processor_times):7.2f} s of CPU"
        print(f"  {each.name:<34} {spent} {each.megabytes:6.0f} MB  {against}", flush=True)
