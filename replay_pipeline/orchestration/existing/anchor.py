"""The folder that a relative `store` is in. It follows from the user's file, and not from where Dagster was started."""

import inspect
from pathlib import Path

_PROJECT_FILES = ("pyproject.toml", "setup.py")
_INSTALLED = {"site-packages", "dist-packages"}


def calling_file() -> Path | None:
    """The file that called the caller. A notebook or a prompt has none."""
    frame = inspect.currentframe()
    for _ in range(2):
        frame = frame and frame.f_back
    name = frame and frame.f_globals.get("__file__")
    return Path(name).resolve() if name and Path(name).is_file() else None


def anchor(file: Path | None) -> Path | None:
    """The root of the file's Python project, so that all its modules agree. An installed package has none."""
    if file is None:
        return Path.cwd()
    if _INSTALLED.intersection(file.parts):
        return None
    projects = (folder for folder in file.parents if any((folder / name).is_file() for name in _PROJECT_FILES))
    outside_packages = (folder for folder in file.parents if not (folder / "__init__.py").is_file())
    return next(projects, None) or next(outside_packages, file.parent)
