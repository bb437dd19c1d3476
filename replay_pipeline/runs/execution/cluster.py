"""Ranges of partitions on Dask distributed. Each worker computes and commits its own, as a local run would.

So no rows pass through the client. The ledger already settles a race, so a task may also run twice.
"""

import logging
import platform
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from importlib import metadata
from itertools import pairwise
from typing import Any

from replay_pipeline import clock
from replay_pipeline.errors import DamageError, StoreError, UsageError, missing_extra
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.execution.cluster_task import Operation, WorkerPayload, compute
from replay_pipeline.runs.execution.engine import builds_in_order
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store import Store

# Each range pays for a pass over the history, so there are only enough of them to even out the workers' loads.
_RANGES_PER_THREAD = 2
_AGAIN = "What was committed so far stands."


def run_distributed(
    operation: Operation,
    workspace: Workspace,
    partitions: Sequence[Partition],
    assets: list[str],
    options: RunOptions,
) -> list[Outcome]:
    """What `operation` returns, computed on the cluster that the options name, or else here."""
    if options.scheduler is None or not partitions:
        return operation(workspace, partitions, assets, options)
    workspace.graph.prepare(assets)
    with _connected(options.scheduler) as client:
        payload = WorkerPayload.of(operation, workspace, assets, options)
        workers = _workers(client)
        payload.require_libraries(_libraries(client, workers, list(payload.libraries)))
        threads = sum(worker["nthreads"] for worker in workers.values())
        count = 1 if builds_in_order(workspace.graph) else min(len(partitions), threads * _RANGES_PER_THREAD)
        ends = [len(partitions) * number // count for number in range(count + 1)]
        ranges = [partitions[start:end] for start, end in pairwise(ends)]
        return _gather(client, payload, ranges, options, workspace.store)


def _gather(
    client: Any, payload: WorkerPayload, ranges: list[Sequence[Partition]], options: RunOptions, store: Store
) -> list[Outcome]:
    # Later snapshots are as a rule larger, so they go first. A pure task could be answered from Dask's memory.
    futures = [client.submit(compute, payload, each, pure=False, priority=place) for place, each in enumerate(ranges)]
    found: dict[Any, list[Outcome]] = {}
    while waiting := [future for future in futures if future not in found]:
        for future in [each for each in waiting if each.done()] or waiting[-1:]:
            with suppress(TimeoutError):  # also where a worker was lost with its result, and Dask runs it again
                found[future] = future.result(timeout=0.5)
            if options.committed and future in found:
                for key in {outcome.partition for outcome in found[future]}:
                    with suppress(DamageError):  # it is raised again for whatever needs this ledger
                        store.ledger(key).refresh()
                options.committed(found[future])
        if options.progress:
            done = sum(len(each) for future, each in zip(futures, ranges, strict=True) if future in found)
            options.progress(done, sum(map(len, ranges)))
        if len(found) < len(futures):
            _workers(client)
    return [outcome for future in futures for outcome in found[future]]


def _workers(client: Any) -> dict[str, Any]:
    """Dask would wait for ever on a cluster without workers. This waits as long as Dask does for a connection."""
    deadline = time.monotonic() + _patience()
    while not (workers := client.sync(client.scheduler.identity, n_workers=-1)["workers"]):
        if time.monotonic() > deadline:
            problem = f"The Dask scheduler at {client.scheduler.address} has no workers."
            raise StoreError(problem, f"{_AGAIN} Start one with `dask worker {client.scheduler.address}`.")
        clock.pause(0.2)
    return dict(workers)


def _libraries(client: Any, workers: dict[str, Any], names: list[str]) -> dict[str, dict[str, str]]:
    """Asked with the standard library alone, which a worker has even if it lacks this package.

    A worker that gives no answer is left out. Each task checks again, also for those that join later.
    """
    found: dict[str, dict[str, str]] = {address: {} for address in workers}
    for name in names:
        call = (platform.python_version,) if name == "python" else (metadata.version, name)
        for address, answer in client.run(*call, workers=list(workers), on_error="return").items():
            if isinstance(answer, str | metadata.PackageNotFoundError):
                found[address][name] = answer if isinstance(answer, str) else "absent"
    return {str(workers[address]["name"]): each for address, each in found.items() if len(each) == len(names)}


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        from distributed import Client, KilledWorker
    except ModuleNotFoundError:
        raise missing_extra("Dask", "dask") from None
    from distributed.versions import VersionMismatchWarning

    if not address.strip():  # Dask would start a cluster of its own
        raise UsageError("The scheduler's address is empty.", "Write it as tcp://HOST:PORT, or leave it out.")
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it logs a traceback for what is told below
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            client: Any = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except ValueError as error:
        raise UsageError(
            f"{address!r} is not a scheduler's address: {error}.", "Write it as tcp://HOST:PORT."
        ) from None
    except OSError:
        remedy = "Check the address, and that `dask scheduler` runs there."
        raise StoreError(f"No Dask scheduler answers at {address}.", remedy) from None
    try:
        yield client
    except KilledWorker as error:
        raise StoreError(
            f"A range of partitions was tried on {error.allowed_failures + 1} workers, and each died on it.",
            f"{_AGAIN} See their logs: they may need more memory, or REPLAY_MEMORY_LIMIT.",
        ) from None
    except (OSError, CancelledError):
        raise StoreError(f"The Dask cluster at {address} was lost.", f"{_AGAIN} Run the command again.") from None
    finally:
        client.close()


def _patience() -> float:
    import dask.config
    from dask.utils import parse_timedelta

    return float(parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))
