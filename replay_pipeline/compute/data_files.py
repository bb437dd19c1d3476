"""The data files that a Python model reads: those that it opens, and those that its text names.

Python's audit events tell of each file that is opened, but not of those that a reader in C opens, as DuckDB's does.
"""

import ast
import hashlib
import os
import re
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakSet

from replay_pipeline.compute.discovery import MODELS, SITE_FOLDERS, ModelFile, ModelSource
from replay_pipeline.compute.exits import MODEL_CODE, ExitRefused

_LIBRARIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/usr/share/", "/usr/lib/", "/etc/ssl/")
_CODE = (".py", ".pyc", ".sql")
_LARGE = 1_000_000


class DataFiles:
    """What one import of a model has read. That adds up over its runs, since it may have kept what it read."""

    _watching: ClassVar["DataFiles | None"] = None

    def __init__(self, source: ModelSource, is_own: Callable[[str], bool]) -> None:
        self._opened: dict[str, str] = {}
        self._root = source.root
        self._is_own = is_own
        self._definition = {file.path for file in source.files}
        self._named = sorted({path for file in source.files for path in _named(source.root, file)})
        self._written: set[Path] = set()
        self._threads = WeakSet[threading.Thread]()
        self._runner: tuple[int, int] | None = None
        self._paused = threading.local()
        self._at_first: int | None = None

    def checksums(self) -> dict[str, str]:
        """By name. A file that is hidden, or outside the project's folder, has no checksum."""
        named = (self._entry(path) for path in self._named if path not in self._written)
        return dict(sorted((dict(filter(None, named)) | self._opened).items()))

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen()
        outer, DataFiles._watching = DataFiles._watching, self
        self._runner = os.getpid(), threading.get_ident()
        start = threading.Thread.start

        def start_noted(thread: threading.Thread) -> None:
            """Python 3.11 has no audit event for this."""
            if self.in_model_thread():
                self._threads.add(thread)
            start(thread)

        threading.Thread.start = start_noted  # type: ignore[method-assign,assignment]
        try:
            yield
        finally:
            threading.Thread.start = start  # type: ignore[method-assign]
            DataFiles._watching, self._runner = outer, None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For what this package reads on a model's behalf."""
        self._paused.now = True
        try:
            yield
        finally:
            self._paused.now = False

    def added_since_first_run(self) -> int:
        """Ask after each run."""
        if self._at_first is None:
            self._at_first = len(self._opened)
        return len(self._opened) - self._at_first

    def in_model_thread(self) -> bool:
        """Whether the caller runs the model, or was started by it. Other threads go on with other work meanwhile."""
        runner = self._runner
        return runner is not None and (
            runner[1] == threading.get_ident() or threading.current_thread() in self._threads
        )

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self.in_model_thread() or getattr(self._paused, "now", False):
            return
        if event == "os.exec":
            if self._runner and self._runner[0] == os.getpid():
                raise ExitRefused("it called os.exec, which would end the whole run.")
        elif isinstance(arguments[0], str | bytes | os.PathLike):
            with self.paused():
                self._open(os.fsdecode(arguments[0]), arguments[2] if event == "open" else os.O_RDONLY)

    def _open(self, name: str, flags: int) -> None:
        path = Path(os.path.abspath(name))
        if path.suffix == ".pyc":
            with suppress(ValueError):
                if self._is_own(source_from_cache(str(path))):
                    raise FileNotFoundError(name)  # it may be stale, and Python then reads the source
        elif flags & (os.O_TRUNC | os.O_EXCL):
            self._written.add(path)
        elif flags & os.O_WRONLY or path in self._written or path in self._definition:
            return
        elif (own := self._is_own(str(path))) or not _is_for_a_library(path):
            if own and path.suffix == ".py":
                MODEL_CODE.add(name)
            if entry := self._entry(path):
                self._opened[entry[0]] = entry[1] or self._opened.get(entry[0], "")

    def _entry(self, path: Path) -> tuple[str, str] | None:
        try:
            if not path.is_file():
                return None
            real = path.resolve()
            shown = [each.relative_to(self._root) for each in (path, real) if each.is_relative_to(self._root)]
            if not shown or any(part.startswith(".") for part in (real.name, *(p for e in shown for p in e.parts))):
                return path.name, ""
            return shown[0].as_posix(), _current_checksum(real)
        except (OSError, ValueError):
            return None  # the model cannot read it either


def names_data_files(source: ModelSource) -> bool:
    """Whether a string in the code names one of the project's files as they are now."""
    return any(DataFiles(source, lambda name: False).checksums().values())


def is_library_file(path: Path) -> bool:
    return not SITE_FOLDERS.isdisjoint(path.parts) or any(map(path.is_relative_to, _LIBRARIES))


@cache
def _listen() -> None:
    """An audit hook cannot be removed, so there is one for all models."""
    events = {"open", "sqlite3.connect", "os.exec"}

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events and (files := DataFiles._watching):
            files._hear(event, arguments)

    sys.addaudithook(hook)


def _is_for_a_library(path: Path) -> bool:
    """Whether a file that is not the project's belongs to a library or the system, or is read as a library loads."""
    if is_library_file(path) or path.suffix == ".py" or str(path).startswith(_SYSTEM):
        return True
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_filename in MODEL_CODE:
            break
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
    return False


def _current_checksum(path: Path) -> str:
    found = path.stat()
    is_small = found.st_size < _LARGE
    return _checksum(path) if is_small else _kept_checksum(path, found.st_ino, found.st_size, found.st_ctime_ns)


def _checksum(path: Path) -> str:
    with path.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


@lru_cache(1024)
def _kept_checksum(path: Path, *stamp: int) -> str:
    return _checksum(path)


def _named(root: Path, file: ModelFile) -> Iterator[Path]:
    """The files that a string in the code names: under models/ also by a pattern, or by a folder that holds them."""
    words = {word for text in _strings(ast.parse(file.text)) for word in (text, *re.split(r"""['"]""", text))}
    words = {word for word in words if len(word) < 250 and "\n" not in word and re.search(r"\w", word)}
    ends = {end for word in words if re.search(r"\w", end := word.rstrip("/*").rpartition("/")[2])}
    patterns = [end for end in ends if "*" in end]
    for path in (root / MODELS).rglob("*"):
        parts = path.relative_to(root / MODELS).parts
        named = not ends.isdisjoint(parts) or any(fnmatchcase(path.name, pattern) for pattern in patterns)
        if named and path.suffix.lower() not in _CODE:
            yield path
    names = [word for word in words if re.search(r"\.\w+$", word) and not word.lower().endswith(_CODE)]
    for folder in [root, file.path.parent, *filter(os.path.isdir, (root / word for word in words if word[0] != "/"))]:
        yield from filter(os.path.isfile, (Path(os.path.abspath(folder / name)) for name in names))


def _strings(node: ast.AST) -> Iterable[str]:
    """All but docstrings, with `*` for each part that is filled in."""
    match node:
        case ast.Expr(ast.Constant()):
            return []
        case ast.Constant(str(text)):
            return [re.sub(r"\{\w*\}|%[sd]", "*", text)]
        case ast.JoinedStr(parts):
            whole = "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in parts)
            return [whole, *(text for part in parts if not isinstance(part, ast.Constant) for text in _strings(part))]
    return [text for child in ast.iter_child_nodes(node) for text in _strings(child)]
