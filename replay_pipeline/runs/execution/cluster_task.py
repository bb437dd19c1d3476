"""What a cluster's worker is sent. It needs this package and the store, and nothing from the project's folder."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from pathlib import Path

from replay_pipeline.errors import ProjectError, StoreError
from replay_pipeline.models.dbt import DbtProject
from replay_pipeline.models.graph import Graph
from replay_pipeline.models.python.discovery import code_files
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.listing import portable_config
from replay_pipeline.project.loading import Config
from replay_pipeline.runs.libraries import installed, libraries
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store import Store

Operation = Callable[[Workspace, Sequence[Partition], list[str], RunOptions], list[Outcome]]
_MOST_BYTES = 100_000_000


@dataclass(frozen=True)
class WorkerPayload:
    operation: Operation
    config: Config
    code: dict[str, bytes]
    dbt: DbtProject
    lenient: bool
    recorded_code: bool
    location: str
    store_id: str
    libraries: dict[str, str]
    assets: list[str]
    options: RunOptions

    @classmethod
    def of(cls, operation: Operation, workspace: Workspace, assets: list[str], options: RunOptions) -> "WorkerPayload":
        graph, store = workspace.graph, workspace.store
        root, files = graph.config.root, code_files(graph.config.root)
        if sum(file.stat().st_size for file in files) > _MOST_BYTES:
            raise ProjectError(
                f"models/ holds over {_MOST_BYTES // 10**6} MB, and all of it would be sent to each worker.",
                "Move the large files to a place that the workers can read.",
            )
        return cls(
            operation,
            portable_config(graph.config),
            {file.relative_to(root).as_posix(): file.read_bytes() for file in files},
            graph.dbt,
            graph.is_lenient,
            workspace.recorded_code,
            store.files.location,
            store.id or store.ensure(),
            libraries([name for model in graph.models.values() for name in model.libraries]),
            assets,
            replace(options, workers=options.workers or 1, progress=None, committed=None),
        )

    def require_libraries(self, found: Mapping[str, Mapping[str, str]]) -> None:
        """`found` has each worker's versions. Rows from other libraries would be published as this project's."""
        faults = [
            f"The worker {worker} has {name} {theirs[name]}, where this machine has {own}."
            for worker, theirs in found.items()
            for name, own in self.libraries.items()
            if theirs[name] != own
        ]
        if faults:
            raise StoreError("\n".join(faults), "Install the same versions on every worker, from one lock file.")


def compute(payload: WorkerPayload, partitions: Sequence[Partition]) -> list[Outcome]:
    """One range, on a worker. It may run twice: the ledger lets only one run publish, and makes the other a rerun."""
    from distributed import get_worker

    host = get_worker()
    worker, task = str(host.name), host.state.tasks[host.get_current_task()]

    def still_wanted(done: int, total: int) -> None:
        """Dask cannot stop a running task, and only marks it. A run calls this before each commit."""
        if task.state == "cancelled":
            raise CancelledError

    payload.require_libraries({worker: {name: installed(name) for name in payload.libraries}})
    with tempfile.TemporaryDirectory(prefix="replay-") as scratch:
        folder = Path(scratch).resolve()
        for name, content in payload.code.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        store = Store.at(payload.location, folder, payload.config.renames)
        if store.id != payload.store_id:
            raise StoreError(
                f"The worker {worker} does not find this project's store at {payload.location}.",
                "Keep the store on S3, or on a disk that every worker mounts at the same path.",
            )
        options = replace(payload.options, progress=still_wanted)
        graph = Graph(payload.config, folder, lenient=payload.lenient, dbt=payload.dbt)
        try:
            return payload.operation(
                Workspace.of(graph, store, payload.recorded_code), partitions, payload.assets, options
            )
        finally:
            store.end_writing()
