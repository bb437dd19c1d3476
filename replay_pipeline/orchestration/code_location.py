"""Load the definitions of a project's folder."""

import runpy
import sys
from pathlib import Path

import dagster as dg

from replay_pipeline.errors import ProjectError
from replay_pipeline.orchestration.definitions import build_definitions

OWN_DEFINITIONS = "definitions.py"


def load_definitions(root: Path) -> dg.Definitions:
    """`defs` from the project's own definitions.py if it has one, and otherwise the default definitions."""
    file = root.resolve() / OWN_DEFINITIONS
    if not file.is_file():
        # The UI's backfills use the location's executor. A process for each step would only add start-up time.
        return dg.Definitions.merge(build_definitions(root), dg.Definitions(executor=dg.in_process_executor))
    sys.path.insert(0, str(file.parent))
    try:
        found = runpy.run_path(str(file)).get("defs")
    finally:
        sys.path.remove(str(file.parent))
    found = found() if callable(found) else found
    if not isinstance(found, dg.Definitions):
        raise ProjectError(
            f"{file} has no Definitions named defs.", "Add `defs = replay_pipeline.build_definitions(...)`."
        )
    return found
