"""Dagster's private names, in one module for each feature that needs them.

Import such a module only where its feature is used. Then a name that moves in Dagster costs that one feature:

| Module | Without it |
|---|---|
| `event_log` | Events are written by Dagster's own, slower class |
| `event_tables` | Events are stored one by one |
| `daemon` | Under `replay ui`, a backfill waits up to 30 seconds before each of its steps |
| `webserver` | Under `replay ui`, the plots of a project that has ended are empty |
| `code_server` | `replay ui` waits for the code server's socket, and not for its answer |
| `io_manager` | `rerun_checks` needs `read` |
| `load_context` | A run that names a removed asset or check fails with Dagster's own error, until a reload |
| `instance_config` | `replay ui` is refused, and `replay backfill` publishes without a Dagster run |
| `check_records` | Ops are refused before they do anything, and `replay backfill` publishes without a Dagster run |
"""

from importlib import import_module
from typing import Literal

import dagster as dg

from replay_pipeline.errors import ProjectError

Feature = Literal[
    "event_log",
    "event_tables",
    "daemon",
    "webserver",
    "code_server",
    "io_manager",
    "load_context",
    "instance_config",
    "check_records",
]


def unavailable(feature: Feature) -> str | None:
    """Why the feature's module cannot be imported, or None if it can."""
    try:
        import_module(f"{__name__}.{feature}")
    except (ImportError, AttributeError) as error:
        return f"Dagster {dg.__version__} lacks something that replay-pipeline needs: {error}."
    return None


def require(feature: Feature) -> None:
    if problem := unavailable(feature):
        raise ProjectError(
            problem,
            "Upgrade replay-pipeline, or go back to the earlier Dagster. `replay backfill --direct` still works.",
        )
