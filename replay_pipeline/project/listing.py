"""Which files belong to a source. A stored path uses `/`, and is usually relative to the project, or is a URL."""

import os
from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from replay_pipeline.errors import UsageError
from replay_pipeline.project import s3
from replay_pipeline.project.globbing import GlobResult, glob_files
from replay_pipeline.project.loading import Config
from replay_pipeline.project.sources import Source


def stored_path(config: Config, file: Path, name: str | None = None) -> str:
    """A file's path as the history of the source `name` records it. It must not change when the project moves.

    So it is relative to the project, unless the file lies outside it and the source's own path is absolute. Links in
    the folder's path are followed only where that leads into the project, whose own path has none.
    """
    if file.parts[:1] == ("s3:",):  # a URL, of which Path has dropped one slash
        url = s3.SCHEME + "/".join(file.parts[1:])
        try:
            s3.split(url)
        except ValueError as error:
            raise UsageError(f"FILE: {error}") from None
        return url
    absolute = Path(os.path.abspath(file))
    if not absolute.is_relative_to(config.root):
        resolved = absolute.parent.resolve() / absolute.name
        if resolved.is_relative_to(config.root):
            absolute = resolved
        elif name and os.path.isabs(os.path.expanduser(config.sources[name].path or "")):
            return absolute.as_posix()
    return Path(os.path.relpath(absolute, config.root)).as_posix()


def stored_pattern(config: Config, setting: str, name: str) -> str:
    """A path or a pattern from the project file, in the form that `stored_path` gives."""
    return setting if s3.is_s3(setting) else stored_path(config, config.root / setting, name)


def portable_config(config: Config) -> Config:
    """The project, to send to another machine: without secret URLs, and with `~` and links in paths resolved."""

    def settled(name: str, source: Source) -> Source:
        path, manifest = source.path, source.available.manifest
        return source.model_copy(
            update={
                "url": source.url and "withheld",
                "keys": source.keys and "withheld",
                "path": path and stored_pattern(config, os.path.expanduser(path), name),
                "available": source.available.model_copy(
                    update={"manifest": manifest and stored_pattern(config, manifest, name)}
                ),
            }
        )

    sources = {name: settled(name, source) for name, source in config.sources.items()}
    return replace(
        config, settings=config.settings.model_copy(update={"sources": sources, "alerts": None, "exports": {}})
    )


def matching_urls(config: Config, name: str, urls: Collection[str]) -> list[str]:
    """The URLs that match the source's path, by the same rules as for files."""
    pattern = config.sources[name].path or ""
    found = [url for url in urls if _matches(url.split("/"), pattern.split("/"), hidden=False)]
    return sorted(url for url in ([pattern] if pattern in urls else found) if not _is_excluded(config, name, url))


def listed_files(config: Config, name: str) -> list[str]:
    return list_source(config, name).files


def list_source(config: Config, name: str) -> GlobResult:
    pattern = os.path.expanduser(config.sources[name].path or "")
    found = GlobResult([pattern]) if os.path.isfile(config.root / pattern) else glob_files(config.root, pattern)
    # `stored_path` is much slower than the listing, so it is called once for each folder.
    folder_of = cache(lambda folder: stored_path(config, config.root / folder / "_", name).removesuffix("_"))
    paths = {folder_of(folder) + file for folder, file in map(os.path.split, found.files)}
    folders = {stored_path(config, Path(folder), name): reason for folder, reason in sorted(found.unreadable.items())}
    return GlobResult(
        sorted(path for path in paths if not _is_excluded(config, name, path)),
        {path: reason for path, reason in folders.items() if path not in paths and may_hold_files(config, name, path)},
    )


def may_hold_files(config: Config, name: str, folder: str) -> bool:
    """Whether a file below this folder could match the source's path and not be excluded."""
    pattern = config.sources[name].path
    if pattern is None or s3.is_s3(pattern):
        return False
    patterns = stored_pattern(config, os.path.expanduser(pattern), name).split("/")
    parts = [] if folder == "." else folder.rstrip("/").split("/")
    depths = range(len(patterns) + (patterns[-1] == "**"))
    on_the_way = any(_matches([*parts, ""], [*patterns[:depth], "*"]) for depth in depths)
    # No name holds a NUL, so a pattern that excludes this one excludes every file in the folder.
    any_file = "/".join([*parts, patterns[-1].replace("*", "\0" * 256)])
    return on_the_way and not _is_excluded(config, name, any_file)


def is_listed(config: Config, name: str, path: str) -> bool:
    """Whether this path matches the source's path and is not excluded. The file need not exist."""
    pattern = config.sources[name].path
    if pattern is None:
        return True
    if s3.is_s3(path) != s3.is_s3(pattern):
        return False
    pattern = stored_pattern(config, os.path.expanduser(pattern), name)
    matches = path == pattern or _matches(path.split("/"), pattern.split("/"))
    return matches and not _is_excluded(config, name, path)


def _matches(parts: list[str], patterns: list[str], hidden: bool = True) -> bool:
    """With `hidden` false, a wildcard does not match the dot that begins a name."""
    if not parts or not patterns:
        return not parts and not patterns
    if patterns[0] == "**":
        most = next((n for n, part in enumerate(parts) if not hidden and part.startswith(".")), len(parts))
        return any(_matches(parts[skipped:], patterns[1:], hidden) for skipped in range(most + 1))
    if not hidden and parts[0].startswith(".") and not patterns[0].startswith("."):
        return False
    return fnmatchcase(parts[0], patterns[0]) and _matches(parts[1:], patterns[1:], hidden)


def _is_excluded(config: Config, name: str, path: str) -> bool:
    source = config.sources[name]
    file, manifest = path.rpartition("/")[2], source.available.manifest
    # Excel keeps a lock file named ~$BOOK.xlsx beside an open workbook.
    if file.startswith("~$") or (manifest and path == stored_pattern(config, manifest, name)):
        return True
    forms = (path, file, s3.below_bucket(path))
    return any(fnmatchcase(form, pattern) for pattern in source.exclude for form in forms)
