"""The versions of the libraries that a result may depend on."""

import platform
from collections.abc import Sequence
from functools import cache
from importlib import metadata

PACKAGE = "replay-pipeline"
ABSENT, PYTHON = "absent", "python"
_ENGINE = (PACKAGE, "duckdb", "pyarrow", "tzdata")


def libraries(extra: Sequence[str] = ()) -> dict[str, str]:
    return {name: installed(name) for name in (*_ENGINE, *extra)}


@cache
def installed(distribution: str) -> str:
    if distribution == PYTHON:
        return platform.python_version()
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return ABSENT
