"""The files that belong with a sample: those whose path differs only in a date, a part's number or a folder's value."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from replay_pipeline.errors import InputError
from replay_pipeline.intake.availability import NamePattern

UTC = ZoneInfo("UTC")
_DATED = re.compile(
    r"(?<!\d)(?P<Y>(19|20)\d\d)(?P<mark>[-_./]?)(?P<m>0[1-9]|1[0-2])"
    r"((?P=mark)(?P<d>[0-3]\d)([T_ -]?(?P<H>[0-2]\d)[-_:.]?(?P<M>[0-5]\d)([-_:.]?(?P<S>[0-5]\d))?Z?)?)?(?!\d)"
)
_YEAR_LAST = re.compile(r"(?<!\d)[0-3]\d([-_.])[0-3]\d\1(19|20)\d\d(?!\d)")
_PART = re.compile(r"(?i)(?<=part)[-_]?\d[^/.]*(?=[^/]*$)|\d+(?=-of-\d+[^/]*$)")
_FOLDER_VALUE = re.compile(r"(?<![^/])(\w+)=([^/]*)(?=/)")
_ANY = "\0"


@dataclass(frozen=True)
class SampleFiles:
    """`available` dates them, and gives their `times`. `labels` are the names in folders like `region=eu`.

    `shown` has the path that a file will have in the project, and `settings` any more that the source needs.
    """

    path: str  # the source's glob
    files: list[Path]  # oldest first
    sample: Path
    available: str | dict[str, str] | None = None
    times: tuple[datetime, ...] = ()
    labels: tuple[str, ...] = ()
    shown: dict[Path, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def has_parts(self) -> bool:
        return len(set(self.times)) < len(self.times) and isinstance(self.available, dict)

    def name_of(self, file: Path) -> str:
        return self.shown.get(file, file.as_posix())


def path_in_project(file: Path, root: Path) -> str:
    relative = Path(os.path.relpath(file, root))
    return (file if relative.parts.count("..") > 2 else relative).as_posix()


def files_like(sample: Path, root: Path) -> SampleFiles:
    path = path_in_project(sample, root)
    labels = tuple(label for label, value in _FOLDER_VALUE.findall(path) if not _DATED.fullmatch(value))
    path = _FOLDER_VALUE.sub(lambda found: f"{found[1]}={_ANY}" if found[1] in labels else found[0], path)
    path = _PART.sub(_ANY, path)
    for found, patterns in _dates_in(path):
        before, after = path[: found.start()], path[found.end() :]
        wildcards = (re.sub("[^/]+", "*", found[0]), re.sub(r"\d", "[0-9]", found[0]))
        # Where the path has other dates, the text before this one tells it from them.
        for lead, wildcard in ((lead, each) for lead in ("", re.sub(".*[%\0]", "", before[-8:])) for each in wildcards):
            fitting = list(
                _dated(_escaped(before) + wildcard + _escaped(after), [lead + each for each in patterns], root)
            )
            for paths, pattern, timed in fitting:
                doubt = ("Do the files' names have the month first? The draft assumes so.",) * (len(fitting) > 1)
                times, files = zip(*timed, strict=True)
                return SampleFiles(paths, list(files), sample, {"filename": pattern}, times, labels, warnings=doubt)
    return SampleFiles(_escaped(path), sorted({*_matching(_escaped(path), root), sample}), sample, labels=labels)


def without_dates(name: str) -> str:
    return _YEAR_LAST.sub("", _DATED.sub("", name))


def _dates_in(path: str) -> Iterator[tuple[re.Match[str], list[str]]]:
    """Those near the path's end, the last first, each with the patterns that it may have."""
    own_part = len(path) - len("/".join(path.split("/")[-2 - path.count("=") :]))
    for found in reversed([each for each in _DATED.finditer(path) if each.end() > own_part]):
        yield found, [_pattern(found)]
    for found in _YEAR_LAST.finditer(path, own_part):
        yield found, [found[1].join(order) for order in (("%m", "%d", "%Y"), ("%d", "%m", "%Y"))]


def _pattern(found: re.Match[str]) -> str:
    """
    >>> _pattern(_DATED.search("orders_2026-01-10T0930Z.csv"))
    '%Y-%m-%dT%H%MZ'
    """
    pattern = found[0]
    for directive in "SMHdmY":
        if found[directive]:
            start, end = (offset - found.start() for offset in found.span(directive))
            pattern = f"{pattern[:start]}%{directive}{pattern[end:]}"
    return pattern


def _dated(paths: str, patterns: list[str], root: Path) -> Iterator[tuple[str, str, list[tuple[datetime, Path]]]]:
    """The patterns that date every file that the glob matches."""
    for pattern in patterns:
        with suppress(InputError):
            time_in = NamePattern(pattern, "").time_in
            if timed := sorted(
                (time_in(os.path.relpath(file, root), UTC, None), file) for file in _matching(paths, root)
            ):
                yield paths, pattern, timed


def _matching(paths: str, root: Path) -> list[Path]:
    # The project's folder may not exist yet, so no .. may lead through it.
    return [
        file for file in map(Path, glob.glob(os.path.normpath(Path(glob.escape(str(root)), paths)))) if file.is_file()
    ]


def _escaped(path: str) -> str:
    """As a glob, in which neither ${NAME} nor ~ is expanded."""
    return re.sub(r"\$(?=\{)|^~", r"[\g<0>]", glob.escape(path)).replace(_ANY, "*")
