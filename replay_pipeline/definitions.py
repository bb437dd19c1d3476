"""The code location: the project that REPLAY_PROJECT names, or else the example in ./replay-demo."""

import os
from pathlib import Path

import dagster as dg

from replay_pipeline.demo.folder import write_example
from replay_pipeline.orchestration.code_location import load_definitions
from replay_pipeline.project.loading import PROJECT_FILE

_EXAMPLE = Path("replay-demo")


@dg.definitions
def defs() -> dg.Definitions:
    if named := os.environ.get("REPLAY_PROJECT"):
        return load_definitions(Path(named))
    if not (_EXAMPLE / PROJECT_FILE).exists():
        write_example(_EXAMPLE)
    return load_definitions(_EXAMPLE)
