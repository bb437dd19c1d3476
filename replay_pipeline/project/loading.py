"""Read `replay.toml`, and turn whatever is wrong with it into a message with the setting, its line and a remedy."""

import os
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from replay_pipeline.errors import ProjectError, UsageError, suggest
from replay_pipeline.project.calendar import Calendar, Partition
from replay_pipeline.project.keys import BASE, table_of
from replay_pipeline.project.questions import open_questions
from replay_pipeline.project.settings import (
    AlertSettings,
    CalendarSettings,
    DbtSettings,
    ExportSettings,
    JoinSettings,
    Lookup,
    ModelSettings,
    ProjectSettings,
    Settings,
)
from replay_pipeline.project.sources import Source
from replay_pipeline.project.sql_zones import require_same_rules
from replay_pipeline.project.values import StrictSettings
from replay_pipeline.wording import count

PROJECT_FILE = "replay.toml"
# These are expanded when they are used, so that no other command needs, or ever holds, a secret in them.
_SECRETS = (("sources", "url"), ("sources", "query"), ("exports", "to"))
_WRONG_KIND = {
    "string_type": 'this takes text. Put it in quotes, as in "...".',
    "bool_type": "this takes true or false, without quotes.",
    "float_type": "this takes a number, without quotes.",
    "list_type": 'this takes a list. Write it as ["...", "..."].',
    "too_short": "this cannot be empty. Fill it in, or remove it.",
    **dict.fromkeys(("dict_type", "model_type"), "this is a table. Write it as a [heading], or as { name = value }."),
}


@dataclass(frozen=True)
class Config:
    """A project's folder, with its settings validated, and seen from one of its `calendars`."""

    root: Path
    settings: Settings
    calendar: Calendar
    calendars: Mapping[str, Calendar]

    def on(self, calendar: str) -> "Config":
        if calendar not in self.calendars:
            raise UsageError(f"There is no calendar {calendar!r}.", suggest(calendar, self.calendars))
        return replace(self, calendar=self.calendars[calendar])

    def among(self, keys: Collection[str]) -> list[Partition]:
        """Those of the keys that are partitions of any calendar, each calendar's in order."""
        return [each for calendar in self.calendars.values() for each in calendar.among(keys, None, None)]

    @property
    def name(self) -> str:
        return self.settings.project.name

    @property
    def sources(self) -> dict[str, Source]:
        return self.settings.sources

    @property
    def own_dagster_home(self) -> Path:
        return self.root / ".dagster"

    @property
    def run_tags(self) -> dict[str, str]:
        """The tags of a Dagster run that has begun to work on this project's store."""
        return {f"replay/{self.name}": "true"}

    @property
    def renames(self) -> dict[str, str | None]:
        """Each source, with its `renamed_from`."""
        return {name: source.renamed_from or None for name, source in self.sources.items()}

    def source(self, name: str) -> Source:
        if name not in self.sources:
            raise UsageError(f"There is no source {name!r}.", suggest(name, self.sources))
        return self.sources[name]

    def located(self, location: Sequence[str], message: str) -> str:
        """A message about a setting, with its name and line."""
        try:
            text = (self.root / PROJECT_FILE).read_text(encoding="utf-8-sig")
        except (OSError, ValueError):
            text = ""
        return _located(location, message, text)


def root_of(path: str | os.PathLike[str]) -> Path:
    given = Path(path).resolve()
    return given.parent if given.name == PROJECT_FILE else given


def missing_project(root: Path) -> ProjectError:
    return ProjectError(
        f"There is no {PROJECT_FILE} in {root}.",
        "Name the project's folder with `replay -C DIR`, or start one with `replay init DIR`.",
    )


def load(path: str | os.PathLike[str]) -> Config:
    root = root_of(path)
    try:
        text = (root / PROJECT_FILE).read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except (FileNotFoundError, NotADirectoryError):
        raise missing_project(root) from None
    except tomllib.TOMLDecodeError as error:
        raise ProjectError(
            f"{PROJECT_FILE} is not valid TOML: {error}.",
            "Correct that line. Text needs quotes, and a path needs / in place of \\.",
        ) from None
    except (OSError, ValueError) as error:
        raise ProjectError(f"{PROJECT_FILE} cannot be read: {error}.", "Correct it, and save it as UTF-8.") from None
    _require_answers(document, text)
    try:
        settings = Settings.model_validate(_expanded(document, ()))
    except ValidationError as error:
        details = error.errors()
        if any(detail["type"] == "extra_forbidden" for detail in details):  # a misspelled setting is missing, too
            details = [detail for detail in details if detail["type"] != "missing"]
        raise ProjectError("\n".join(_explain(detail, text) for detail in details)) from None
    for name, join in settings.joins.items():
        try:
            join.check(settings.sources)
        except ValueError as error:
            raise ProjectError(_located(("joins", name), str(error), text)) from None
    calendars = {name: _calendar(settings, name, text) for name in (BASE, *settings.calendars)}
    for name, model in settings.models.items():
        for unknown in (each for each in model.calendars if each not in calendars):
            problem = f"there is no calendar {unknown!r}. {suggest(unknown, calendars)}"
            remedy = f"If it is new, declare it as [calendars.{unknown}]."
            raise ProjectError(_located(("models", name, "calendars"), problem, text), remedy)
    require_same_rules(settings, calendars.values())
    return Config(root, settings, calendars[BASE], calendars)


def _calendar(settings: Settings, name: str, text: str) -> Calendar:
    has_own_start = name == BASE or settings.calendars[name].start is not None
    try:
        return Calendar(settings.calendar(name), name, has_own_start=has_own_start)
    except ValueError as error:
        raise ProjectError(_located(table_of(name), str(error), text)) from None


def _require_answers(document: dict[str, Any], text: str) -> None:
    if questions := list(open_questions(document, text)):
        asked = [f"sources.{source}: {about}: {wording}" for source, about, wording in questions]
        raise ProjectError(
            "\n\n".join([f"{PROJECT_FILE} has {count(len(asked), 'open question')}.", *asked]) + "\n",
            "To answer one, remove the # before one of its lines there, or write the setting yourself, right under "
            f"[sources.{questions[0][0]}].",
        )


def expand_env(value: str, setting: str) -> str:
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
    if location == ("alerts", "urls"):  # secrets, which are expanded only to send an alert
        return value
    if isinstance(value, dict):
        return {key: _expanded(each, (*location, key)) for key, each in value.items()}
    if isinstance(value, list):
        return [_expanded(each, location) for each in value]
    if isinstance(value, str) and (location[0], *location[2:]) not in _SECRETS:
        return expand_env(value, ".".join(location))
    return value


def first_error(error: ValidationError, table: type[StrictSettings]) -> str:
    """The first error in settings that were passed to a command or a function, and so have no line in the file."""
    detail = error.errors()[0]
    return ": ".join(filter(None, (".".join(_location(detail)), _message(detail, table))))


def _explain(detail: ErrorDetails, text: str) -> str:
    location = _location(detail)
    tables: dict[str, type[StrictSettings]] = {"project": ProjectSettings, "sources": Source, "models": ModelSettings}
    tables |= {"dbt": DbtSettings, "exports": ExportSettings, "alerts": AlertSettings, "calendars": CalendarSettings}
    tables["joins"] = Lookup if "with" in location[:-1] else JoinSettings
    message = _message(detail, tables.get(location[0], Settings) if len(location) > 1 else Settings)
    if location[2:-1] == ["columns"] and location[-1] in Source.model_fields:
        message += f" If the setting is meant, move it above [{'.'.join(location[:-1])}]."
    return _located(location, message, text)


def _location(detail: ErrorDetails) -> list[str]:
    return [part for part in detail["loc"] if isinstance(part, str) and part != "[key]"]


def _message(detail: ErrorDetails, table: type[StrictSettings]) -> str:
    location = _location(detail)
    if detail["type"] == "extra_forbidden":
        known = [each.alias or name for name, each in table.model_fields.items()]
        return f"there is no such setting. {suggest(location[-1], known)}"
    if detail["type"] == "missing":
        where = f"under [{'.'.join(location[:-1])}]" if len(location) > 1 else "as a table"
        return f"this setting is required. Add {location[-1]} {where}."
    if detail["type"] == "value_error":
        return str(detail["ctx"]["error"])
    return _WRONG_KIND.get(detail["type"], f"{detail['msg'].replace('Input', 'the value', 1)}.")


def _located(location: Sequence[str], message: str, text: str) -> str:
    """Prefix a message with the setting's name and line, or its table's line if the setting is not in the file.

    If `location` is a table, the message's first word is taken as the setting.
    """
    lines: dict[tuple[str, ...], int] = {}
    table: tuple[str, ...] = ()
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"""\s*\[+([\w.\- "']+)\]+\s*(#|$)""", line):
            table = tuple(part.strip(" \"'") for part in header[1].split("."))
            lines[table] = number
            for length in range(1, len(table)):
                lines.setdefault(table[:length], number)
        elif setting := re.match(r"""\s*["']?([^"'=#]+?)["']?\s*=""", line):
            lines.setdefault((*table, setting[1]), number)
    parts = (*location, message.partition(" ")[0])
    found = next((lines[parts[:n]] for n in range(len(parts), 0, -1) if parts[:n] in lines), None)
    return f"{PROJECT_FILE}{f', line {found}' if found else ''}: {'.'.join(location)}: {message}"
