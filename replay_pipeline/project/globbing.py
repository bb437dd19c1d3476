"""A glob that reports unreadable folders. The standard library's glob skips them silently."""

import errno
import glob
import os
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


@dataclass
class GlobResult:
    """`unreadable` maps each folder that could not be listed to the reason."""

    files: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)


def glob_files(root: Path, pattern: str) -> GlobResult:
    """As in a recursive glob, a wildcard does not match the dot that begins a name. A file may be found twice."""
    found = GlobResult()
    if pattern and not pattern.endswith("/") and "\0" not in pattern:
        start = "/" if os.path.isabs(pattern) else str(root)
        _search(start, [part for part in pattern.split("/") if part], found)
    return found


def _search(folder: str, parts: list[str], found: GlobResult) -> None:
    part, rest = parts[0], parts[1:]
    if part == "**":
        _search(folder, rest or ["*"], found)
    try:
        matches = _matching(folder, part)
    except OSError as error:
        if error.errno not in _ABSENT:
            found.unreadable[folder] = error.strerror or str(error)
        elif _dangles(folder):
            found.unreadable[folder] = "it is a link to nothing"
        return
    for path, is_folder in matches:
        if part == "**" or rest:
            if is_folder is not False:
                _search(path, parts if part == "**" else rest, found)
        elif not is_folder:
            found.files.append(path)


def _dangles(path: str) -> bool:
    if not os.path.islink(path):
        return False
    try:
        os.path.realpath(path, strict=True)
    except OSError:
        return True
    return False


def _matching(folder: str, part: str) -> list[tuple[str, bool | None]]:
    """Each matching path, and whether it is a folder: None if that is unknown, as for a broken link."""
    if not glob.has_magic(part):
        os.lstat(path := os.path.join(folder, part))
        return [(path, os.path.isdir(path) or None)]
    with os.scandir(folder) as entries:
        visible = (entry for entry in entries if part.startswith(".") or not entry.name.startswith("."))
        return [(entry.path, _is_folder(entry)) for entry in visible if fnmatchcase(entry.name, part)]


def _is_folder(entry: os.DirEntry[str]) -> bool | None:
    try:
        if entry.is_symlink():
            entry.stat()
        return entry.is_dir()
    except OSError:
        return None
