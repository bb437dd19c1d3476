"""Read `replay.toml`, and turn whatever is wrong with it into a message with the setting, its line and a remedy."""

import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from replay_pipeline.errors import ProjectError, UsageError, suggest
from replay_pipeline.project.calendar import Calendar
from replay_pipeline.project.settings import ModelTable, ProjectTable, Settings, Source

PROJECT_FILE = "replay.toml"
Location = Sequence[str | int]


@dataclass(frozen=True)
class Config:
    """A project's folder, with its settings validated."""

    root: Path
    settings: Settings
    calendar: Calendar

    @property
    def name(self) -> str:
        return self.settings.project.name

    @property
    def sources(self) -> dict[str, Source]:
        return self.settings.sources

    def source(self, name: str) -> Source:
        if name not in self.sources:
            raise UsageError(f"There is no source {name!r}.", suggest(name, self.sources))
        return self.sources[name]


def load(path: str | os.PathLike[str]) -> Config:
    given = Path(path).resolve()
    root = given.parent if given.name == PROJECT_FILE else given
    try:
        text = (root / PROJECT_FILE).read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except (FileNotFoundError, NotADirectoryError):
        raise ProjectError(
            f"There is no {PROJECT_FILE} in {root}.",
            "Name the project's folder with `replay -C DIR`, or start one with `replay init DIR`.",
        ) from None
    except (OSError, ValueError) as error:
        raise ProjectError(f"{PROJECT_FILE} cannot be read: {error}.", "Correct it, and save it as UTF-8.") from None
    try:
        settings = Settings.model_validate(_expanded(document, ()))
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise ProjectError("\n".join(_explain(fault, text) for fault in faults)) from None
    try:
        return Config(root, settings, Calendar(settings.project))
    except ValueError as error:
        raise ProjectError(f"{_place(('project',), text)}: {error}") from None


def expand(value: str, setting: str) -> str:
    """Replace each `${NAME}` with that environment variable."""

    def lookup(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise ProjectError(
                f"{PROJECT_FILE}: {setting} reads the environment variable {found[1]}, which is not set.",
                f"Set it, as in `export {found[1]}=...`.",
            )
        return os.environ[found[1]]

    return re.sub(r"\$\{(\w+)\}", lookup, value)


def _expanded(value: Any, location: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(each, (*location, key)) for key, each in value.items()}
    if isinstance(value, list):
        return [_expanded(each, location) for each in value]
    # A url is expanded when it is connected to, so that only `ingest` needs, or ever holds, the credentials.
    if isinstance(value, str) and (location[0], *location[2:]) != ("sources", "url"):
        return expand(value, ".".join(location))
    return value


def _explain(fault: ErrorDetails, text: str) -> str:
    location = [part for part in fault["loc"] if isinstance(part, str) and part != "[key]"]
    if fault["type"] == "extra_forbidden":
        tables = {"project": ProjectTable, "sources": Source, "models": ModelTable}
        known = (tables[location[0]] if len(location) > 1 else Settings).model_fields  # type: ignore[attr-defined]
        message = f"there is no such setting. {suggest(location[-1], known)}"
    elif fault["type"] == "missing":
        table = f"under [{'.'.join(location[:-1])}]" if len(location) > 1 else "as a table"
        message = f"this setting is required. Add {location[-1]} {table}."
    elif fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    else:
        message = f"{fault['msg'].replace('Input', 'the value', 1)}. Correct it."
    return f"{_place(location, text)}: {message}"


def _place(location: Location, text: str) -> str:
    """The file, the line of the setting or else of its nearest table, and the setting's dotted name."""
    lines: dict[tuple[str, ...], int] = {}
    table: tuple[str, ...] = ()
    for number, line in enumerate(text.splitlines(), 1):
        if header := re.match(r"\s*\[([\w.\- ]+)\]", line):
            table = tuple(part.strip() for part in header[1].split("."))
            lines.setdefault(table, number)
        elif setting := re.match(r"""\s*["']?([^"'=#]+?)["']?\s*=""", line):
            lines.setdefault((*table, setting[1]), number)
    parts = tuple(map(str, location))
    found = next((lines[parts[:n]] for n in range(len(parts), 0, -1) if parts[:n] in lines), None)
    return f"{PROJECT_FILE}{f', line {found}' if found else ''}: {'.'.join(parts)}"
