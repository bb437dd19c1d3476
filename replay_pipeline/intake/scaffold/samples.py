"""Find one set of settings that reads a sample and the files beside it, and load their rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from replay_pipeline import duck
from replay_pipeline.errors import InputError
from replay_pipeline.intake.reading import infer_settings, read_input
from replay_pipeline.intake.reading.raw import excerpt
from replay_pipeline.intake.reading.reshaping import guarded
from replay_pipeline.intake.scaffold.sample_files import UTC, SampleFiles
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
    headers: dict[str, str]
    own: int  # the sample's position
    times: Sequence[object]  # files with the same one are parts of a dump
    read: list[int] = field(default_factory=list)
    refused: dict[int, str] = field(default_factory=dict)

    @property
    def columns(self) -> dict[str, str]:
        return dict(self.settings["columns"])


def load_samples(db: duck.Connection, files: SampleFiles, given: dict[str, Any]) -> Samples:
    """Reads the sample, its neighbours in time, and a spread of the others. `given` are settings to read them with."""
    paths, own = files.files, files.files.index(files.sample)
    inferred = infer_settings(files.sample, given=given, shown=files.name_of(files.sample))
    times: Sequence[object] = files.times or range(len(paths))
    spread = {round(step * (len(paths) - 1) / (_MOST_FILES - 1)) for step in range(_MOST_FILES)}
    reach = min(times.count(times[own]), _MOST_FILES) * 2 - 1
    others = sorted((spread | set(range(max(own - reach, 0), min(own + reach + 1, len(paths))))) - {own})
    samples = Samples(inferred.proposal, inferred.warnings, inferred.headers, own, times)
    query = guarded(db, given["query"], "the query") if "query" in given else None
    pending, widened = [own, *others], set()
    while pending:
        file = paths[position := pending.pop(0)]
        try:
            with read_input(db, file, files.name_of(file), ReadSettings(**samples.settings), UTC, query=query):
                into = f"INSERT INTO {TABLE}" if samples.read else f"CREATE OR REPLACE TEMP TABLE {TABLE} AS"
                db.execute(f"{into} SELECT *, {position} AS _file FROM incoming")
            samples.read.append(position)
        except InputError as error:
            if position == own:
                raise
            if position not in widened and _widen(samples, file, given, files.name_of(file)):
                widened.add(position)
                pending, samples.read = [*samples.read, position, *pending], []
            else:
                samples.refused[position] = f"{error.problem} {error.remedy}"
    samples.warnings += _strays(db, samples)
    return samples


def _strays(db: duck.Connection, samples: Samples) -> Iterator[str]:
    """One odd cell makes a whole column text, and then it is not taken for a time, an amount or a revision."""
    names = [name for name, declared in samples.columns.items() if declared == "text"]
    typed = f"regexp_matches(cell, {duck.text(_NUMBER_OR_TIME)})"
    cells = (
        f"SELECT unnest(range({len(names)})) AS place, unnest([{duck.names(names)}]::VARCHAR[]) AS cell FROM {TABLE}"
    )
    query = f"SELECT place, avg({typed}::INTEGER), min(cell) FILTER (NOT {typed}) FROM ({cells}) GROUP BY 1 ORDER BY 1"
    for name, share, stray in ((names[place], *rest) for place, *rest in duck.rows(db, query)):
        if stray is not None and share > 0.5 and not _is_code(name):
            yield (
                f"The column {name!r} is text only because of values like {excerpt(stray)}. Remove any row of totals "
                "or units and draft again, or declare its type and list such values in null."
            )


def _is_code(name: str) -> bool:
    return bool(re.search("(^|_)(id|code|location|zip|no|number)$", name))


def _widen(samples: Samples, file: Path, given: dict[str, Any], shown: str) -> bool:
    """Let the declaration take in another file of the same table. Returns whether that changed it."""
    try:
        proposal = infer_settings(file, given=given, shown=shown).proposal
    except InputError:
        return False
    theirs, before = proposal["columns"], dict(samples.settings)
    columns, optional = samples.columns, samples.settings.get("optional", [])
    absent = [name for name in columns if name not in (*theirs, *optional)]
    if 2 * len([*optional, *absent]) >= len(columns):
        return False
    for name, declared in columns.items():
        types = frozenset((declared, theirs.get(name, declared)))
        # Codes that were all digits in the sample are text. A stray word among amounts or dates is that file's fault.
        codes = types == {"integer", "text"} and _is_code(name)
        columns[name] = "text" if codes else _WIDER.get(types, declared)
    samples.settings |= {"columns": columns} | ({"optional": [*optional, *absent]} if absent else {})
    for setting in ("headers", "formats"):
        lists = [_listed(each.get(setting, {})) for each in (before, proposal)]
        merged = {name: [each for own in lists for each in own.get(name, [])] for name in columns}
        if setting == "formats":  # a file whose years have four digits may have needed no pattern
            merged = {name: [*own, *(each.replace("%y", "%Y") for each in own)] for name, own in merged.items()}
            merged = {name: own for name, own in merged.items() if columns[name] in ("date", "timestamp")}
        if any(merged.values()):
            samples.settings[setting] = {name: list(dict.fromkeys(own)) for name, own in merged.items() if own}
    return samples.settings != before


def _listed(setting: dict[str, Any]) -> dict[str, list[str]]:
    return {name: [each] if isinstance(each, str) else each for name, each in setting.items()}
