"""Compile only if something that dbt read has changed.

A file's name has three hashes. The first is of the project. The others are of what only that compilation can tell:
the environment variables that it read, with the stand-ins for its models, and the files of dbt itself.
"""

import fnmatch
import hashlib
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from replay_pipeline.models.dbt.result import DbtProject
from replay_pipeline.models.dbt.setup import Setup
from replay_pipeline.project.dbt_files import own_files, packages
from replay_pipeline.project.loading import Config
from replay_pipeline.store.cache import Cache

_KEPT = 8
OwnModels = Mapping[str, Mapping[str, str]]


def compiled(config: Config, own: OwnModels) -> DbtProject:
    """`own` has the project's own models, with any declared columns. Raises ProjectError if dbt cannot parse it."""
    if not config.settings.dbt:
        return DbtProject()
    setup, cache = Setup.of(config), Cache(config.root)
    folder, stem = cache.folder("dbt", make=False), _of_project(setup)

    def name(project: DbtProject) -> str:
        return f"{stem}-{_of_reading(project, own)}"

    is_installed = bool(shutil.which(setup.command[0]))
    for file in sorted(folder.glob(f"{stem}-*.json"), reverse=True):
        with suppress(OSError, ValidationError):
            project = DbtProject.model_validate_json(file.read_bytes())
            if file.stem.startswith(f"{name(project)}-{_of_program(setup, project) if is_installed else ''}"):
                return project
    from replay_pipeline.models.dbt.compiling import compile_project

    project = compile_project(setup, own)
    with suppress(OSError):  # it is then compiled again next time
        cache.write(f"dbt/{name(project)}-{_of_program(setup, project)}.json", project.model_dump_json().encode())
        for old in sorted(folder.glob("*.json"), key=os.path.getmtime)[:-_KEPT]:
            old.unlink()
    return project


def _hashed(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:32]


def _of_project(setup: Setup) -> str:
    """This package's own rules count too, so that an upgrade applies them."""
    sources = {name: source.snapshot_columns for name, source in setup.config.sources.items()}
    digest = hashlib.sha256(
        repr((setup.settings.model_dump(exclude={"command"}), sources, setup.profile, setup.zone)).encode()
    )
    for file in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(file.read_bytes())
    for folder in setup.root, *packages(setup.root):
        for file in own_files(folder):
            content = file.read_bytes()
            digest.update(repr((os.path.relpath(file, folder), len(content))).encode() + content)
    return digest.hexdigest()[:32]


def _of_reading(project: DbtProject, own: OwnModels) -> str:
    values = [
        [(each, os.environ[each]) for each in sorted(fnmatch.filter(os.environ, name))]
        for name in project.reading.variables
    ]
    return _hashed((values, [own.get(name) for name in project.replaceable]))


def _of_program(setup: Setup, project: DbtProject) -> str:
    """Where dbt is not installed, any compilation of the same project serves."""

    def state(file: str) -> object:
        with suppress(OSError):
            return (found := os.stat(file)).st_size, found.st_mtime_ns
        return None

    with open(shutil.which(setup.command[0]) or os.devnull, "rb") as program:
        return _hashed((program.read(1 << 16), setup.command[1:], [*map(state, project.reading.files)]))
