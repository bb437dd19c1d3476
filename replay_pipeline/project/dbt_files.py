"""The files that make up a dbt project, with its packages. What dbt or anyone else leaves in its folder is not."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from replay_pipeline.errors import ProjectError

DBT_PROJECT = "dbt_project.yml"
PACKAGE_LISTS = ("packages.yml", "dependencies.yml", "package-lock.yml")
DOT_ENV = ".env"
_FOLDERS = {
    "model": "models",
    "seed": "seeds",
    "macro": "macros",
    "test": "tests",
    "snapshot": "snapshots",
    "analysis": "analyses",
    "docs": "docs",
    "function": "functions",
}
_FORMER = {"model": "source-paths", "seed": "data-paths"}  # dbt still takes these
_SUFFIXES = {".sql", ".yml", ".yaml", ".csv", ".md", ".py", ".jinja", ".jinja2", ".j2"}


def read_yaml(file: Path) -> dict[str, Any]:
    try:
        document = yaml.safe_load(file.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise ProjectError(f"{file} cannot be read: {' '.join(str(error).split())}", "Correct it.") from None
    return document if isinstance(document, dict) else {}


def folders(settings: dict[str, Any], kind: str) -> list[str]:
    """Where a project keeps its models, say."""
    return list(map(str, settings.get(f"{kind}-paths") or settings.get(_FORMER.get(kind, "")) or [_FOLDERS[kind]]))


def own_folders(root: Path) -> list[Path]:
    settings = read_yaml(root / DBT_PROJECT)
    return [root / name for name in dict.fromkeys(each for kind in _FOLDERS for each in folders(settings, kind))]


def own_files(root: Path) -> Iterator[Path]:
    named = (root / name for name in (DBT_PROJECT, *PACKAGE_LISTS, "selectors.yml", "vars.yml", ".dbtignore", DOT_ENV))
    yield from filter(Path.is_file, named)
    for folder in own_folders(root):
        for parent, inside, names in os.walk(folder, followlinks=True):
            inside[:] = sorted(each for each in inside if not Path(parent, each, DBT_PROJECT).exists())
            files = (Path(parent, name) for name in sorted(names))
            yield from (file for file in files if file.suffix.lower() in _SUFFIXES and file.is_file())


def installed_packages(root: Path) -> list[Path]:
    folder = root / str(read_yaml(root / DBT_PROJECT).get("packages-install-path", "dbt_packages"))
    return sorted(file.parent for file in folder.glob(f"*/{DBT_PROJECT}"))


def declared_packages(root: Path) -> list[dict[str, Any]]:
    lists = (read_yaml(file).get("packages") for name in PACKAGE_LISTS[:2] if (file := root / name).is_file())
    return [each for listed in lists for each in listed or () if isinstance(each, dict)]


def packages(root: Path) -> list[Path]:
    """The folders of those that are installed, and of the others that are declared by a local path."""
    found, installed = [root], installed_packages(root)
    for each in found:
        paths = [str(one["local"]) for one in declared_packages(each) if "local" in one]
        local = ((base / path).resolve() for path in paths for base in (each, root))
        found += [folder for folder in local if folder not in found and (folder / DBT_PROJECT).is_file()]
    names = {read_yaml(each / DBT_PROJECT).get("name") for each in installed if found[1:]}
    return [*installed, *(each for each in found[1:] if read_yaml(each / DBT_PROJECT).get("name") not in names)]


def dot_env(root: Path) -> dict[str, str]:
    """dbt reads these from 1.12 on, where the environment lacks them."""
    if not (root / DOT_ENV).is_file():
        return {}
    from dotenv import dotenv_values

    return {name: value for name, value in dotenv_values(root / DOT_ENV).items() if value is not None}
