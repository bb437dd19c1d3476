"""Find one set of settings that reads a sample and the files beside it, and load their rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replay_pipeline import duck
from replay_pipeline.errors import InputError
from replay_pipeline.intake.reading import infer_settings, read_input
from replay_pipeline.intake.reading.raw import excerpt
from replay_pipeline.intake.scaffold.sample_files import UTC
from replay_pipeline.project.settings import ReadSettings

TABLE = "samples"
_MOST_FILES = 8
_NUMBER_OR_TIME = r"^-?\d[-+\d.,:/ TZ]*$"
_WIDER = {frozenset(("integer", "float")): "float", frozenset(("date", "timestamp")): "timestamp"}


@dataclass
class Samples:
    """The rows are in TABLE, where `_file` is their file's position in the series."""

    settings: dict[str, Any]
    warnings: list[str]
    own: int  # the sample's position
    read: list[int]

    @property
    def columns(self) -> dict[str, str]:
        return dict(self.settings["columns"])


def load_samples(db: duck.Connection, sample: Path, files: list[Path], encoding: str) -> Samples:
    """Reads the sample, its neighbours in time, and a spread of the others."""
    inferred, own = infer_settings(sample, encoding), files.index(sample)
    spread = {round(step * (len(files) - 1) / (_MOST_FILES - 1)) for step in range(_MOST_FILES)}
    others = sorted((spread | {max(own - 1, 0), min(own + 1, len(files) - 1)}) - {own})
    samples = Samples(inferred.proposal, inferred.warnings, own, [])
    pending, widened = [own, *others], set()
    while pending:
        position = pending.pop(0)
        try:
            _add(db, samples, files[position], position)
        except InputError as error:
            if position == own:
                raise
            if position not in widened and _widen(samples, files[position], encoding):
                widened.add(position)
                pending, samples.read = [*samples.read, position, *pending], []
            else:
                samples.warnings.append(f"{files[position].name!r} will be refused: {error.problem} {error.remedy}")
    samples.warnings += _strays(db, samples)
    return samples


def _strays(db: duck.Connection, samples: Samples) -> Iterator[str]:
    """One odd cell makes a whole column text, and then it is not taken for a time, an amount or a revision."""
    for name in (name for name, declared in samples.columns.items() if declared == "text"):
        value = duck.name(name)
        typed = f"regexp_matches({value}, {duck.text(_NUMBER_OR_TIME)})"
        query = f"SELECT avg({typed}::INTEGER), min({value}) FILTER (NOT {typed}) FROM {TABLE}"
        share, stray = duck.row(db, query)
        if stray is not None and share > 0.5 and not _is_code(name):
            yield (
                f"The column {name!r} is text only because of values like {excerpt(stray)}. Remove any row of totals "
                "or units and draft again, or declare its type and list such values in null."
            )


def _is_code(name: str) -> bool:
    return bool(re.search("(^|_)(id|code|location|zip|no|number)$", name))


def _add(db: duck.Connection, samples: Samples, file: Path, position: int) -> None:
    with read_input(db, file, file.name, ReadSettings(**samples.settings), UTC):
        into = f"INSERT INTO {TABLE}" if samples.read else f"CREATE OR REPLACE TABLE {TABLE} AS"
        db.execute(f"{into} SELECT *, {position} AS _file FROM incoming")
    samples.read.append(position)


def _widen(samples: Samples, file: Path, encoding: str) -> bool:
    """Let the declaration take in another file of the same table. Returns whether that changed it."""
    try:
        theirs = infer_settings(file, encoding).proposal["columns"]
    except InputError:
        return False
    columns, optional = samples.columns, samples.settings.get("optional", [])
    absent = [name for name in columns if name not in (*theirs, *optional)]
    if 2 * len([*optional, *absent]) >= len(columns):
        return False
    for name, declared in columns.items():
        types = frozenset((declared, theirs.get(name, declared)))
        # Codes that were all digits in the sample are text. A stray word among amounts or dates is that file's fault.
        codes = types == {"integer", "text"} and _is_code(name)
        columns[name] = "text" if codes else _WIDER.get(types, declared)
    changed = bool(absent) or columns != samples.columns
    samples.settings |= {"columns": columns} | ({"optional": [*optional, *absent]} if absent else {})
    return changed
