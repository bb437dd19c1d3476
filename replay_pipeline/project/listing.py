"""Which files belong to a source. A path is spelled with `/`, and as a rule relative to the project."""

import glob
import os
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from replay_pipeline.project.loading import Config


def spelled(config: Config, file: Path, name: str | None = None) -> str:
    """A file's path as the history of the source `name` records it. It must not change when the project moves.

    So it is relative to the project, unless the file lies outside it and the source's own path is absolute. Links in
    the folder's path are followed only where that leads into the project, whose own path has none.
    """
    absolute = Path(os.path.abspath(file))
    if not absolute.is_relative_to(config.root):
        resolved = absolute.parent.resolve() / absolute.name
        if resolved.is_relative_to(config.root):
            absolute = resolved
        elif name and os.path.isabs(os.path.expanduser(config.sources[name].path or "")):
            return absolute.as_posix()
    return Path(os.path.relpath(absolute, config.root)).as_posix()


def listed_files(config: Config, name: str) -> list[str]:
    pattern = os.path.expanduser(config.sources[name].path or "")
    found = [pattern] if (config.root / pattern).is_file() else glob.glob(pattern, root_dir=config.root, recursive=True)
    # Spelling a path is slow beside listing it, so each folder is spelled once.
    folder_of = cache(lambda folder: spelled(config, config.root / folder / "_", name).removesuffix("_"))
    files = (os.path.split(each) for each in found if not os.path.isdir(os.path.join(config.root, each)))
    paths = {folder_of(folder) + file for folder, file in files}
    return sorted(path for path in paths if not _is_excluded(config, name, path))


def is_listed(config: Config, name: str, path: str) -> bool:
    """Whether the source's settings take in this path, be there a file or not."""
    pattern = config.sources[name].path
    if pattern is None:
        return True
    pattern = spelled(config, config.root / os.path.expanduser(pattern), name)
    matches = path == pattern or _matches(path.split("/"), pattern.split("/"))
    return matches and not _is_excluded(config, name, path)


def _matches(parts: list[str], patterns: list[str]) -> bool:
    if not parts or not patterns:
        return not parts and not patterns
    if patterns[0] == "**":
        return any(_matches(parts[skipped:], patterns[1:]) for skipped in range(len(parts) + 1))
    return fnmatchcase(parts[0], patterns[0]) and _matches(parts[1:], patterns[1:])


def _is_excluded(config: Config, name: str, path: str) -> bool:
    source = config.sources[name]
    file, manifest = path.rpartition("/")[2], source.available.manifest
    # Excel keeps a lock file named ~$BOOK.xlsx beside an open workbook.
    if file.startswith("~$") or (manifest and path == spelled(config, config.root / manifest, name)):
        return True
    return any(fnmatchcase(path, pattern) or fnmatchcase(file, pattern) for pattern in source.exclude)
