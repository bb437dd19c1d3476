"""A Dagster and DuckDB pipeline whose backfills can be trusted.

Names are imported when first used: Dagster and pandas each take about a second, and most commands need neither.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from replay_pipeline.project.zones import use_packaged_rules

if TYPE_CHECKING:
    from replay_pipeline.api.project import Project
    from replay_pipeline.errors import ReplayError
    from replay_pipeline.orchestration import build_definitions
    from replay_pipeline.orchestration.existing import ReadContext, accept_job, rerun_checks
    from replay_pipeline.project.decorator import Run, model

__all__ = ["Project", "ReadContext", "ReplayError", "Run", "accept_job", "build_definitions", "model", "rerun_checks"]
_HOMES = {
    "Project": "api.project",
    "ReadContext": "orchestration.existing",
    "ReplayError": "errors",
    "Run": "project.decorator",
    "accept_job": "orchestration.existing",
    "build_definitions": "orchestration",
    "model": "project.decorator",
    "rerun_checks": "orchestration.existing",
}

use_packaged_rules()


def _imported(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


if not TYPE_CHECKING:  # a type checker would take any misspelled name for one of these
    __getattr__ = _imported
