"""The files that belong with a sample: those whose name, or whose folder's name, differs only in a date."""

import glob
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from replay_pipeline.errors import InputError
from replay_pipeline.intake.availability import NamePattern

UTC = ZoneInfo("UTC")
_DATED = re.compile(
    r"(?<!\d)(?P<Y>(19|20)\d\d)(?P<mark>[-_.]?)(?P<m>0[1-9]|1[0-2])"
    r"((?P=mark)(?P<d>[0-3]\d)([T_ -]?(?P<H>[0-2]\d)[-_:.]?(?P<M>[0-5]\d)([-_:.]?(?P<S>[0-5]\d))?Z?)?)?(?!\d)"
)


@dataclass(frozen=True)
class SampleFiles:
    path: str  # the source's glob
    files: list[Path]  # oldest first
    pattern: str | None = None  # what dates them, and then their times
    times: tuple[datetime, ...] = ()


def files_like(sample: Path, root: Path) -> SampleFiles:
    relative = Path(os.path.relpath(sample, root))
    path = (sample if relative.parts.count("..") > 2 else relative).as_posix()
    own_part = len(path) - len("/".join(path.split("/")[-2:]))
    for found in reversed(list(_DATED.finditer(path, own_part))):
        before, after = path[: found.start()], path[found.end() :]
        # Where the path has other dates, the text before this one tells it from them.
        for pattern in (_pattern(found), before[-8:].replace("%", "") + _pattern(found)):
            for wildcard in ("*", re.sub(r"\d", "[0-9]", found[0])):
                paths = _escaped(before) + wildcard + _escaped(after)
                with suppress(InputError):
                    return _dated(paths, pattern, root)
    return SampleFiles(_escaped(path), [sample])


def without_dates(name: str) -> str:
    return _DATED.sub("", name)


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


def _dated(paths: str, pattern: str, root: Path) -> SampleFiles:
    """Raises InputError unless the pattern dates every file that the glob matches."""
    name_pattern = NamePattern(pattern, "")
    # The project's folder may not exist yet, so no .. may lead through it.
    files = map(Path, glob.glob(os.path.normpath(Path(glob.escape(str(root)), paths))))
    timed = sorted(
        (name_pattern.time_in(os.path.relpath(file, root), UTC, None), file) for file in files if file.is_file()
    )
    return SampleFiles(paths, [file for _, file in timed], pattern, tuple(time for time, _ in timed))


def _escaped(path: str) -> str:
    """As a glob, in which neither ${NAME} nor ~ is expanded."""
    return re.sub(r"\$(?=\{)|^~", r"[\g<0>]", glob.escape(path))
