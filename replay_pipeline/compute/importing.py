"""Run a project's own Python: from the text that is recorded, one model at a time, and each apart from the rest."""

import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from replay_pipeline.compute.data_files import DataFiles, is_library_file
from replay_pipeline.compute.discovery import ModelFile, ModelSource, functions, is_installed, refuse_shadowed
from replay_pipeline.compute.exits import MODEL_CODE, ExitRefused, exits_refused, is_interruption
from replay_pipeline.errors import BuildError, ProjectError, ReplayError
from replay_pipeline.project.decorator import MODEL_MARKER

# A model has the process's modules, generators and settings to itself while it runs.
ONE_AT_A_TIME = threading.RLock()
# The project's folder as a package, for the relative imports of a model's file.
_PROJECT = "_replay_project"


class Code:
    """The Python of one loading of a project."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._sources: dict[Path, ModelSource] = {}

    def source(self, file: ModelFile) -> ModelSource:
        if file.path not in self._sources:
            self._sources[file.path] = ModelSource.of(self._root, file)
        return self._sources[file.path]


class ImportedModel:
    """One import of a model's file and helpers, which no other model shares. Raises ProjectError."""

    def __init__(self, source: ModelSource, name: str) -> None:
        from replay_pipeline.compute.process_state import ProcessState

        refuse_shadowed(source)
        self._source = source
        self._texts = {str(file.path): file.text for file in source.files}
        self._folders = [str(folder) for folder in source.folders]
        self._names = {_PROJECT} | _importable(source)
        self._path: tuple[list[str], list[str]] = [], self._folders
        self._outer_path: list[str] = []
        self._state = ProcessState()
        self._modules = {_PROJECT: ModuleType(_PROJECT)}
        self._modules[_PROJECT].__path__ = [str(source.root)]
        self.files = DataFiles(source, self._is_own)
        MODEL_CODE.update(self._texts)
        self.function: Callable[..., Any] = getattr(self._load(source.file), name)

    @contextmanager
    def running(self) -> Iterator[None]:
        """What the code prints goes to standard error, and what it raises becomes a BuildError with its line."""
        with ONE_AT_A_TIME, redirect_stdout(sys.stderr), self._own_imports(), self._state.applied():
            try:
                with self.files.watching(), exits_refused():
                    yield
            except BaseException as error:
                if is_interruption(error):
                    raise
                place = self._place(error) or self._source.file.shown
                if isinstance(error, ExitRefused):
                    raise BuildError(f"{place}: {error}", "Return a DataFrame, or raise an exception.") from None
                what = str(error) if isinstance(error, ReplayError) else f"{type(error).__name__}: {error}"
                raise BuildError(f"{place}: {what}") from None

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """As a finder for Python's imports: a helper comes from its recorded text, whatever is on disk by now."""
        if not self.files.in_model_thread() or (path is None and is_installed(name)):
            return None
        folders, stem = self._added() if path is None else list(path), name.rpartition(".")[2]
        stems = [os.path.abspath(os.path.join(folder, stem)) for folder in folders]
        holding = [each for each in stems if any(helper.path.is_relative_to(each) for helper in self._source.helpers)]
        is_recorded = self._source.is_recorded and (holding or any(f"{each}.py" in self._texts for each in stems))
        for folder, each in zip(folders, stems, strict=True):
            for file in (os.path.join(each, "__init__.py"), f"{each}.py"):
                if file in self._texts:
                    return spec_from_file_location(name, file, loader=_TextLoader(name, file, self._texts[file]))
                if not is_recorded and folder not in self._folders and os.path.isfile(file):
                    return None if path else PathFinder.find_spec(name, [folder])
        if holding and (is_recorded or not any(map(os.path.isdir, holding))):  # it had no __init__.py
            (bare := ModuleSpec(name, None)).submodule_search_locations = holding
            return bare
        found = None if path else PathFinder.find_spec(name, folders)
        return found if found and found.origin else None  # a bare folder gives way to a package elsewhere

    def _load(self, file: ModelFile) -> ModuleType:
        parts = Path(file.shown).with_suffix("").parts
        module = self._modules[f"replay_{'_'.join(parts)}"] = ModuleType(f"replay_{'_'.join(parts)}")
        module.__file__, module.__package__ = str(file.path), ".".join((_PROJECT, *parts[:-1]))
        invalidate_caches()
        try:
            with self.running():
                exec(compile(file.text, file.path, "exec", dont_inherit=True), vars(module))
        except BuildError as error:
            raise ProjectError(error.problem, "Correct it, so that the file can be imported.") from None
        expected = {function.name for function in functions(file)}
        for name, value in vars(module).items():
            own = getattr(value, MODEL_MARKER, None) is True and getattr(value, "__module__", None) == module.__name__
            if own and value.__name__ not in expected:
                raise ProjectError(
                    f"{file.shown}: the model {name} is made while the file runs, so it cannot be seen in its text.",
                    "Write it as a top-level def under @replay_pipeline.model.",
                )
        return module

    @contextmanager
    def _own_imports(self) -> Iterator[None]:
        """The model's modules and search path, in place of any of the same names that this program has imported."""
        taken = [name for name in list(sys.modules) if name in self._modules or name.partition(".")[0] in self._names]
        hidden = {name: sys.modules.pop(name) for name in taken}
        before = set(sys.modules)
        sys.modules.update(self._modules)
        writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        self._outer_path = list(sys.path)
        sys.path[:] = [*self._path[0], *sys.path, *self._path[1]]
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            new = set(sys.modules) - before
            own = [name for name in new if name in self._modules or self._is_own(_home(sys.modules[name]))]
            self._modules = {name: sys.modules.pop(name) for name in own}
            sys.modules.update(hidden)
            added = self._added()
            front = next((place for place, each in enumerate(added) if sys.path[place] is not each), len(added))
            self._path = added[:front], added[front:]
            # A library that adds a folder of its own does so only once, for all models.
            sys.path[:] = [*self._outer_path, *(each for each in added if is_library_file(Path(each)))]
            sys.dont_write_bytecode = writes

    def _added(self) -> list[str]:
        """The model's part of `sys.path`. The program around it may have the same folder there, in another place."""
        outer = set(map(id, self._outer_path))
        return [each for each in sys.path if id(each) not in outer]

    def _place(self, error: BaseException) -> str | None:
        """The innermost line of the project's own code that an error passed through."""
        root = self._source.root
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if (file := Path(frame.f_code.co_filename)).is_relative_to(root) and not is_library_file(file):
                return f"{file.relative_to(root).as_posix()}, line {line}"
        return None

    def _is_own(self, file: str | None) -> bool:
        """Whether a file is in the project's folder, or in one that the model has put on `sys.path`."""
        if not file or is_library_file(path := Path(os.path.abspath(file))):
            return False
        return any(path.is_relative_to(os.path.abspath(folder)) for folder in (str(self._source.root), *self._added()))


class _TextLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, text: str) -> None:
        super().__init__(name, path)
        self._text = text

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._text, self.path, "exec", dont_inherit=True)


def _importable(source: ModelSource) -> set[str]:
    """The top-level names under which a model finds the project's modules."""
    modules = [file.path for file in source.helpers]
    modules += [path for folder in source.folders for form in ("*.py", "*/__init__.py") for path in folder.glob(form)]
    names = {
        path.relative_to(folder).parts[0].removesuffix(".py")
        for path in modules
        for folder in source.folders
        if path.is_relative_to(folder)
    }
    return {name for name in names if not is_installed(name)}


def _home(module: ModuleType) -> str | None:
    attributes = getattr(module, "__dict__", {})
    home: str | None = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
    return home
