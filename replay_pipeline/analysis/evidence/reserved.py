"""The places where the project would take the files of an evidence folder for its own."""

import glob
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from replay_pipeline.analysis.unit_tests.files import TESTS
from replay_pipeline.project import dbt_files
from replay_pipeline.project.code_files import MACROS, MODELS
from replay_pipeline.project.loading import Config
from replay_pipeline.project.s3 import is_s3


class Reserved:
    def __init__(self, config: Config, store: Path) -> None:
        self._folders = [(what, Path(os.path.realpath(each))) for what, each in _folders(config, store)]
        paths = {name: each.path for name, each in config.sources.items() if each.path and not is_s3(each.path)}
        self._patterns = {name: _pattern(config.root, path) for name, path in paths.items()}

    def objection(self, file: Path) -> str | None:
        """Why no file may be written at this real path."""
        for what, folder in self._folders:
            if file.is_relative_to(folder):
                return f"that is inside {what}"
        readers = (name for name, pattern in self._patterns.items() if _matches(file.parts, pattern))
        return next((f"the source {name} would read {file.name} there as a delivery" for name in readers), None)


def _folders(config: Config, store: Path) -> Iterator[tuple[str, Path]]:
    yield "the store", store
    yield from ((f"the project's {name}", config.root / name) for name in (MODELS, MACROS, TESTS))
    for name, source in config.sources.items():
        if source.path and source.available.rule == "delta":
            yield f"the table of the source {name}", config.root / source.path
    if (dbt := config.settings.dbt) and ((root := config.root / dbt.project) / dbt_files.DBT_PROJECT).is_file():
        for project in (root, *dbt_files.packages(root)):
            yield from (("a folder that dbt reads", each) for each in dbt_files.own_folders(project))


def _pattern(root: Path, path: str) -> list[str]:
    """A glob's parts, with the links before its first wildcard followed."""
    parts = Path(path).parts
    plain = [*takewhile(lambda part: not glob.has_magic(part), parts)]
    return [*map(glob.escape, Path(os.path.realpath(root.joinpath(*plain))).parts), *parts[len(plain) :]]


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not (parts and pattern):
        return not (parts or pattern)
    if pattern[0] == "**":
        return _matches(parts, pattern[1:] or ["*"]) or (not parts[0].startswith(".") and _matches(parts[1:], pattern))
    is_hidden = parts[0].startswith(".") and not pattern[0].startswith(".")
    return not is_hidden and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
