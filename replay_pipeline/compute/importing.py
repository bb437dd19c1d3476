"""Run a project's own Python: always from the text on disk, one function at a time, and apart from other projects'."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from replay_pipeline.compute.discovery import MODELS, ModelFile, functions
from replay_pipeline.errors import BuildError, ProjectError, ReplayError
from replay_pipeline.project.marker import MARK

# Models seed global generators, as in np.random.seed(run.seed), so two at once would draw from each other's.
_ONE_AT_A_TIME = threading.RLock()


class Code:
    """The modules of one loading of a project."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._modules: dict[str, ModuleType] = {}
        self._loaded: dict[Path, ModuleType] = {}

    def function(self, file: ModelFile, name: str) -> Callable[..., Any]:
        """Raises ProjectError where the file cannot be imported."""
        with _ONE_AT_A_TIME:
            if file.path not in self._loaded:
                self._loaded[file.path] = self._load(file)
        found: Callable[..., Any] = getattr(self._loaded[file.path], name)
        return found

    @contextmanager
    def running(self, file: ModelFile) -> Iterator[None]:
        """What the code prints goes to standard error, and what it raises becomes a BuildError with its line."""
        folders = [str(file.path.parent), str(self._root / MODELS), str(self._root)]
        with _ONE_AT_A_TIME, redirect_stdout(sys.stderr):
            writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
            shadowed = {name: sys.modules[name] for name in self._modules if name in sys.modules}
            sys.modules.update(self._modules)
            before = set(sys.modules)
            sys.path += folders
            try:
                yield
            except (Exception, SystemExit) as error:
                what = str(error) if isinstance(error, ReplayError) else f"{type(error).__name__}: {error}"
                raise BuildError(f"{self._place(error) or file.shown}: {what}") from None
            finally:
                for folder in folders:
                    sys.path.remove(folder)
                own = [name for name in set(sys.modules) - before if self._is_own(_home(sys.modules[name]))]
                self._modules = {name: sys.modules.pop(name) for name in {*self._modules, *own} if name in sys.modules}
                sys.modules.update(shadowed)
                sys.dont_write_bytecode = writes

    def _load(self, file: ModelFile) -> ModuleType:
        module = ModuleType(f"replay_{'_'.join(Path(file.shown).with_suffix('').parts)}")
        module.__file__ = str(file.path)
        invalidate_caches()
        try:
            with self.running(file):
                sys.modules[module.__name__] = module
                exec(compile(file.text, file.path, "exec", dont_inherit=True), vars(module))
        except BuildError as error:
            raise ProjectError(error.problem, "Correct it, so that the file can be imported.") from None
        expected = {function.name for function in functions(file)}
        for name, value in vars(module).items():
            own = getattr(value, MARK, None) is True and getattr(value, "__module__", None) == module.__name__
            if own and value.__name__ not in expected:
                raise ProjectError(
                    f"{file.shown}: the model {name} is made while the file runs, so it cannot be seen in its text.",
                    "Write it as a top-level def under @replay_pipeline.model.",
                )
        return module

    def _place(self, error: BaseException) -> str | None:
        """The innermost line of the project's own code that an error passed through."""
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if self._is_own(frame.filename):
                return f"{Path(frame.filename).relative_to(self._root).as_posix()}, line {frame.lineno}"
        return None

    def _is_own(self, file: str | None) -> bool:
        if (
            not file
            or not Path(file).is_relative_to(self._root)
            or Path(file).is_relative_to(Path(__file__).parents[1])
        ):
            return False
        return "site-packages" not in Path(file).relative_to(self._root).parts


def _home(module: ModuleType) -> str | None:
    attributes = getattr(module, "__dict__", {})
    home: str | None = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
    return home
