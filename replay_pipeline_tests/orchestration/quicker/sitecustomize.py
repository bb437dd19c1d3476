"""On the PYTHONPATH of the tests' `replay ui`. It shortens a wait for which Dagster has no setting."""

import multiprocessing
import sys

if "grpc" in sys.orig_argv:
    # Each run still gets a process of its own, but is spared the seconds that its imports take.
    multiprocessing.set_forkserver_preload(
        ["dagster._grpc.server", "pandas", "replay_pipeline.orchestration", "replay_pipeline.orchestration.event_log"]
    )
    get_context = multiprocessing.get_context
    multiprocessing.get_context = lambda method=None: get_context("forkserver" if method == "spawn" else method)
