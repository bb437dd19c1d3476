"""The names in a project, for a shell to complete. They come from its files' text: nothing is run, built or written.

What cannot be read is passed over, since a project that is being edited is often broken.
"""

import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from replay_pipeline.errors import ReplayError
from replay_pipeline.models.python.discovery import functions
from replay_pipeline.project.code_files import MODELS, files_in, read

_UNREADABLE = (ReplayError, OSError, ValueError, TypeError, LookupError)


def declared(root: Path, table: str) -> list[str]:
    """The names under a table of the project file, such as `sources`."""
    return _valid(_table(root, table))


def assets(root: Path) -> list[str]:
    names = [*declared(root, "sources"), *declared(root, "joins")]
    with suppress(*_UNREADABLE):
        names += (file.stem for file in files_in(root, MODELS, ".sql"))
        for file in files_in(root, MODELS, ".py"):
            with suppress(*_UNREADABLE):
                names += (each.name for each in functions(read(root, file)))
    with suppress(*_UNREADABLE):
        names += _of_dbt(root / _table(root, "dbt")["project"])
    return _valid(names)


def _table(root: Path, name: str) -> dict[str, Any]:
    with suppress(*_UNREADABLE):
        return dict(tomllib.loads((root / "replay.toml").read_text(encoding="utf-8-sig"))[name])
    return {}


def _of_dbt(project: Path) -> list[str]:
    from replay_pipeline.project import dbt_files

    settings = dbt_files.read_yaml(project / dbt_files.DBT_PROJECT)
    return [
        file.stem
        for kind, pattern in (("model", "*.sql"), ("seed", "*.csv"))
        for folder in dbt_files.folders(settings, kind)
        for file in (project / folder).rglob(pattern)
    ]


def _valid(names: Iterable[str]) -> list[str]:
    """No other can be an asset's, and a shell might take it for more than a word."""
    return sorted({name for name in names if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)})
