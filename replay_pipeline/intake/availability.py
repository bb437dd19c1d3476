"""The availability of a whole delivery, from its file's name or from a manifest."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path, PurePosixPath
from zoneinfo import ZoneInfo

from replay_pipeline import duck
from replay_pipeline.errors import InputError, ProjectError
from replay_pipeline.intake.reading import read_input
from replay_pipeline.intake.s3_objects import download
from replay_pipeline.project import s3
from replay_pipeline.project.listing import stored_path
from replay_pipeline.project.loading import PROJECT_FILE, Config
from replay_pipeline.project.sources import ReadSettings
from replay_pipeline.project.times import ALWAYS, end_of_day, format_time, from_microseconds, literal_offset, localize

TimeFromPath = Callable[[str], datetime | None]
_DIRECTIVES = {
    **dict.fromkeys("ymdHIMS", r"\d\d"),
    **dict.fromkeys("bBaA", r"[A-Za-z]{3,9}"),
    "Y": r"[1-8]\d{3}",
    "j": r"\d{3}",
    "f": r"\d{1,6}",
    "p": r"[AaPp][Mm]",
    "z": r"(?:Z|[+-]\d\d:?\d\d)",
    "%": "%",
}
# A pattern with any of the first directives needs one of the second.
_NEEDS = (("", "Yy"), ("", "mbBj"), ("HI", "dj"), ("I", "p"), ("MS", "HI"))


def time_from_path(config: Config, name: str) -> TimeFromPath:
    """A function that gives a path's availability, or raises InputError.

    It gives None if the source is dated by a column or by receipt.
    """
    source = config.sources[name]
    if source.available.filename is not None:
        pattern = NamePattern(source.available.filename, name)
        return lambda path: pattern.time_in(path, config.settings.zone_of(source), source.ambiguous)
    if source.available.manifest is not None:
        return _from_manifest(config, name)
    return lambda path: ALWAYS if source.available.rule == "always" else None


class NamePattern:
    """A strptime pattern, found anywhere in a path."""

    def __init__(self, pattern: str, source: str) -> None:
        self._pattern = pattern
        used = re.findall("%(.?)", pattern)
        self._used = set(used)
        whole = all(self._used & set(needed) for given, needed in _NEEDS if not given or self._used & set(given))
        if not whole or not self._used <= set(_DIRECTIVES) or len(used) != len(self._used):
            raise ProjectError(
                f"{PROJECT_FILE}: sources.{source}.available: {pattern!r} cannot date a file.",
                "Give at least year and month, a time only with its day, and %I only with %p. "
                f"Use each of %{' %'.join(sorted(_DIRECTIVES)[1:])} at most once.",
            )
        body = re.sub("%.|.", _expression, pattern)
        self._regex = re.compile((r"(?<!\d)" if pattern.startswith("%") else "") + rf"(?=({body})(?!\d))")

    def time_in(self, path: str, zone: ZoneInfo, ambiguous: str | None) -> datetime:
        remedy = "Rename the file, leave it out with exclude, or give its time with --available-at."
        times = {}
        for text in self._regex.findall(s3.below_bucket(path)):
            try:
                times[datetime.strptime(text, self._pattern)] = text
            except ValueError:
                continue
        if not times:
            raise InputError(path, "", f"its path holds no valid time of the form {self._pattern!r}.", remedy)
        if len(times) > 1:
            raise InputError(
                path,
                "",
                f"its path holds several times: {' and '.join(times.values())}.",
                "Extend the filename pattern with the text next to the right one.",
            )
        try:
            return self._instant(times.popitem()[0], zone, ambiguous)
        except ValueError as error:
            if "repeat" in str(error):
                remedy = 'Set ambiguous = "earlier" or "later" for the source, or give its time with --available-at.'
            raise InputError(path, "", f"{error}.", remedy) from None

    def _instant(self, found: datetime, zone: ZoneInfo, ambiguous: str | None) -> datetime:
        if not self._used & set("dj"):
            next_month = (found + timedelta(days=31)).replace(day=1)
            return end_of_day(next_month.date() - timedelta(days=1), zone)
        if not self._used & set("HI"):
            return end_of_day(found.date(), zone)
        if found.tzinfo:
            return found.astimezone(UTC)
        if offset := literal_offset(self._pattern):
            return datetime.fromisoformat(found.isoformat() + offset).astimezone(UTC)
        return localize(found, zone, ambiguous)


def _expression(part: re.Match[str]) -> str:
    """What one directive or character matches. A number that stands apart from others may lack its leading zero."""
    if not part[0].startswith("%"):
        return re.escape(part[0])
    before, after = part.string[: part.start()], part.string[part.end() :]
    apart = not re.search("%.$", before) and not after.startswith("%")
    return r"\d\d?" if apart and part[0][1] in "mdHI" else _DIRECTIVES[part[0][1]]


@contextmanager
def _on_disk(config: Config, manifest: str) -> Iterator[Path]:
    if s3.is_s3(manifest):
        with tempfile.TemporaryDirectory(prefix="replay-") as folder:
            download(manifest, Path(folder, "manifest"))
            yield Path(folder, "manifest")
    elif os.path.isfile(config.root / manifest):
        yield config.root / manifest
    else:
        raise InputError(manifest, "", "there is no such file.", "Correct its path under available.")


def _from_manifest(config: Config, name: str) -> TimeFromPath:
    source = config.sources[name]
    manifest, file, column = source.available.manifest, source.available.file, source.available.column
    assert manifest and file and column  # noqa: PT018

    @cache
    def entries() -> dict[str, set[datetime]] | InputError:
        formats = {column: source.formats[column]} if column in source.formats else {}
        settings = ReadSettings(
            columns={file: "text", column: "timestamp"},
            formats=formats,
            encoding=source.encoding,
            ambiguous=source.ambiguous,
        )
        found: dict[str, set[datetime]] = {}
        try:
            zone = config.settings.zone_of(source)
            with (
                _on_disk(config, manifest) as location,
                duck.connect() as db,
                read_input(db, location, manifest, settings, zone, time_column=column, rounds_up=True),
            ):
                query = f"SELECT {duck.name(file)} AS file, epoch_us(_stated_at) AS time FROM incoming"
                for entry, time in duck.rows(db, f"FROM ({query}) WHERE file IS NOT NULL AND time IS NOT NULL"):
                    text = PurePosixPath(entry.replace("\\", "/")).as_posix()
                    found.setdefault(text, set()).add(from_microseconds(time))
        except InputError as error:
            return error
        return found

    def time_of(path: str) -> datetime:
        listed = entries()
        if isinstance(listed, InputError):
            problem = f"its manifest cannot be read. {listed.location}: {listed.problem}"
            raise InputError(path, "", problem, listed.remedy)
        parts = [part for place, part in enumerate(path.split("/")) if part or not place]  # normalized like entries
        folder = (Path(manifest) if s3.is_s3(manifest) else config.root / manifest).parent
        beside = stored_path(config, folder, name) + "/"
        candidates = [path.removeprefix(beside), *("/".join(parts[n:]) for n in range(len(parts)))]
        times = next((listed[text] for text in candidates if text in listed), set())
        if len(times) == 1:
            return min(times)
        problem = (
            f"gives it several times: {', '.join(map(format_time, sorted(times)))}" if times else "gives it no time"
        )
        raise InputError(path, "", f"{manifest} {problem}.", "List it there once, or leave it out with exclude.")

    return time_of
