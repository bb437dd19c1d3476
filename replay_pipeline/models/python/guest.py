"""What runs in a worker: import a model, and call it for one partition."""

import gc
import hashlib
import os
import random
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from replay_pipeline import clock
from replay_pipeline.errors import BuildError
from replay_pipeline.models.python.discovery import ModelSource
from replay_pipeline.models.python.importing import ImportedModel
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.decorator import Run
from replay_pipeline.sql.inputs import InputRef

if TYPE_CHECKING:
    import pandas as pd

RUN = "run"


@dataclass(frozen=True)
class Surroundings:
    """The caller's, or a probe's. A worker may have been started long before, under others."""

    folder: str
    environment: Mapping[str, str]
    path: list[str]
    clock: datetime | None
    is_stopped: bool

    def enter(self) -> None:
        os.chdir(self.folder)
        os.environ.clear()
        os.environ.update(self.environment)
        sys.path[:] = self.path
        time.tzset()
        if self.clock:
            import time_machine

            seconds = self.clock.timestamp()
            os.environ["FAKETIME"] = "+0"
            ahead = (self.clock - clock.now()).total_seconds()
            os.environ["FAKETIME"] = f"{seconds:.0f}" if self.is_stopped else f"{ahead:+.0f}"
            time_machine.travel(seconds, tick=not self.is_stopped).start()
            time.sleep = clock.pause  # type: ignore[assignment]


@dataclass(frozen=True)
class Call:
    """`imported` are the arguments of `import_model`, if this process has yet to do that."""

    tables: Mapping[InputRef, pa.Table]
    partition: Partition
    zone: str
    takes_run: bool
    imported: tuple[ModelSource, str, Surroundings] | None


@dataclass
class _Loaded:
    """`generators` has the states of those that the import has seeded or used."""

    model: ImportedModel
    generators: dict[Any, Any]


_loaded: list[_Loaded] = []


def import_model(source: ModelSource, name: str, surroundings: Surroundings) -> bool:
    """Returns whether a fork of this process is as good as the process. Raises ProjectError."""
    surroundings.enter()
    np.random.seed()
    threads, files, states = _threads(), _open_files(), _generators()
    model = ImportedModel(source, name)
    model.files.checksums()  # a large file's is then known to every fork
    _loaded[:] = [_Loaded(model, {key: each for key, each in _generators().items() if repr(each) != repr(states[key])})]
    if not _threads() <= threads:  # OpenBLAS, which SciPy loads, stops its own for a fork, and starts them when needed
        os.waitpid(os.fork() or os._exit(0), 0)
    is_alone = _threads() <= threads and _open_files() <= files
    gc.freeze()
    return is_alone


def run_model(call: Call) -> tuple[pa.Table, dict[str, str]]:
    """Its rows, and the data files that it has read. Raises BuildError or ProjectError."""
    from replay_pipeline.models.python.frames import as_pandas, from_frame, to_frame

    if call.imported:
        import_model(*call.imported)
    (loaded,), schemas = _loaded, list[pa.Schema]()
    model = loaded.model

    def read(name: str) -> "pd.DataFrame":
        if (wanted := InputRef.parse(name)) not in call.tables:
            listed = f'calendar=["{name}"]' if wanted.calendar else f'{wanted.lookback}=["{wanted.asset}"]'
            remedy = f"List it in the decorator: @replay_pipeline.model({listed})."
            raise BuildError(f"{name} is not among what {model.name} is known to read.", remedy)
        schemas.append(call.tables[wanted].schema)
        return to_frame(call.tables[wanted], call.zone)

    arguments: dict[str, object] = {each.asset: read(each.asset) for each in call.tables if not each.lookback}
    if call.takes_run:
        arguments[RUN] = _run(call, read)
    np.random.seed()  # as Python's own generator does in a fork: unseeded, a model must not look steady
    for restore, state in loaded.generators.items():
        restore(state)
    with model.running():
        frame = as_pandas(result := model.function(**arguments))
    try:
        if frame is None:
            raise BuildError(f"it returned {type(result).__name__}.", "Return a pandas DataFrame, or a Polars one.")
        files = model.files.checksums()
        return from_frame(frame, schemas), files
    except BuildError as error:
        raise BuildError(f"{model.shown}: {model.name}: {error.problem}", error.remedy) from None


def _run(call: Call, read: Any) -> Run:
    import pandas as pd

    partition = call.partition
    times = (pd.Timestamp(at).tz_convert(call.zone) for at in (partition.cutoff, partition.start, partition.end))
    as_of, start, end = times
    seed = int.from_bytes(hashlib.sha256(partition.label.encode()).digest()[:4]) >> 1
    return Run(partition.label, as_of, start, end, partition.date, seed, read)


def _generators() -> dict[Any, Any]:
    return {random.setstate: random.getstate(), np.random.set_state: np.random.get_state()}


def _threads() -> set[str]:
    """Other than those that their libraries start again after a fork."""
    found = set()
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            if (name := (task / "comm").read_text().strip()) != "jemalloc_bg_thd":
                found.add(f"{task.name} {name}")
    return found


def _open_files() -> set[str]:
    found = set()
    for link in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):  # that of this listing
            found.add(os.readlink(link))
    return found
