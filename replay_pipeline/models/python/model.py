"""The Python kind of model: DataFrames in, a DataFrame out. Its code never enters this process."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache, cached_property, partial
from importlib.metadata import packages_distributions, version
from typing import Self, TypeVar
from weakref import WeakKeyDictionary

import pyarrow as pa

from replay_pipeline.errors import BuildError, ProjectError, suggest
from replay_pipeline.models.conditions import AS_IT_IS, Conditions
from replay_pipeline.models.model import Model, ModelInputs
from replay_pipeline.models.python.discovery import Function, ModelSource, refuse_shadowed
from replay_pipeline.models.python.guest import RUN, Call, run_model
from replay_pipeline.models.python.hosting import Import, Limit, imports_under
from replay_pipeline.project.calendar import Partition
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.sandbox import Rows, Sandbox
from replay_pipeline.sql.timeouts import limited
from replay_pipeline.worker import Ended, Failed, Fork

T = TypeVar("T")
_distributions = cache(packages_distributions)


@dataclass(eq=False)
class PythonModel(Model):
    kind = "python"
    suffix = ".py"

    source: ModelSource = field(kw_only=True)
    takes_run: bool = field(kw_only=True)
    zone: str = field(kw_only=True)
    _importing: WeakKeyDictionary[Conditions, threading.Lock] = field(default_factory=WeakKeyDictionary, init=False)

    @classmethod
    def of(
        cls, source: ModelSource, function: Function, assets: list[str], declared: Mapping[str, str], zone: str
    ) -> Self:
        file = source.file
        wanted = (name for name, optional in function.parameters.items() if not optional or name in assets)
        reads = {InputRef(name): function.line for name in wanted if name != RUN} | function.earlier
        for read, line in reads.items():
            if (name := str(read) if read.calendar else read.asset) not in assets:
                problem = f"{file.shown}, line {line}: there is no source or model {name!r}."
                raise ProjectError(problem, suggest(name, [*assets, RUN]))
        own = (function.name, file.shown, source.text, list(reads), dict(declared))
        return cls(*own, source=source, takes_run=RUN in function.parameters, zone=zone)

    @cached_property
    def libraries(self) -> list[str]:
        imported = {name for package in self.source.packages for name in _distributions().get(package, ())}
        if version("pandas").startswith("2."):  # it takes its zone rules from pytz
            imported.add("pytz")
        return sorted({"python", "pandas", "numpy", *imported})

    def prepare(self, timeout: timedelta | None) -> None:
        try:
            self._import(AS_IT_IS, lambda fork: limited(timeout, fork.kill))
        except BuildError as error:
            raise ProjectError(f"{self.file}: while it was imported, {error.problem}", error.remedy) from None

    def run(self, inputs: ModelInputs) -> Rows:
        (found,) = self.run_together([inputs])
        if isinstance(found, BuildError):
            raise found
        return found

    def run_together(self, several: Sequence[ModelInputs]) -> list[Rows | BuildError]:
        """Each in a process of its own, all at once. What fails for one is its result."""
        tables = [{read: inputs.table(read) for read in self.reads} for inputs in several]
        with ExitStack() as held:
            forks = [_attempt(partial(self._started, *each, held)) for each in zip(several, tables, strict=True)]
            return [
                _attempt(partial(self._rows, fork, inputs)) if isinstance(fork, Fork) else fork
                for fork, inputs in zip(forks, several, strict=True)
            ]

    def columns(
        self, sandbox: Sandbox, inputs: Mapping[InputRef, Mapping[str, str]], partition: Partition
    ) -> dict[str, str] | None:
        return self.declared or None

    def _started(self, inputs: ModelInputs, tables: Mapping[InputRef, pa.Table], held: ExitStack) -> Fork:
        imported = self._import(inputs.conditions, partial(self._limited, inputs))
        fork = held.enter_context(imported.worker.fork(quiet=imported.is_quiet))
        again = None if imported.is_kept else imported.arguments
        fork.send(run_model, Call(tables, inputs.partition, self.zone, self.takes_run, again))
        return fork

    def _limited(self, inputs: ModelInputs, fork: Fork) -> AbstractContextManager[None]:
        return inputs.sandbox.limited(inputs.timeout, fork.kill)

    def _rows(self, fork: Fork, inputs: ModelInputs) -> Rows:
        try:
            with self._limited(inputs, fork):
                table, files = fork.receive()
        except (Ended, Failed) as error:
            raise BuildError(f"{self.file}: {self.name}: {error}.", _remedy(error)) from None
        try:
            return replace(inputs.sandbox.normalize(table, self.declared), files=files)
        except BuildError as error:
            raise BuildError(f"{self.file}: {self.name}: {error.problem}", error.remedy) from None

    def _import(self, conditions: Conditions, limit: Limit) -> Import:
        with self._importing.setdefault(conditions, threading.Lock()):
            imports = imports_under(conditions)
            if not ((found := imports.get(self)) and found.worker.is_alive):
                source = self.source.moved_to(conditions.folder) if conditions.folder else self.source
                refuse_shadowed(source)
                try:
                    found = imports[self] = Import(source, self.name, conditions, limit)
                except (Ended, Failed) as error:
                    raise ProjectError(f"{self.file}: while it was imported, {error}.", _remedy(error)) from None
            return found


def _attempt(step: Callable[[], T]) -> T | BuildError:
    try:
        return step()
    except BuildError as error:
        return error
    except ProjectError as error:  # a lenient graph has not imported it before
        return BuildError(error.problem, error.remedy)


def _remedy(error: Ended | Failed) -> str:
    if "SIGKILL" in str(error):
        return "It may have run out of memory. --workers 1 runs one partition at a time."
    return "A model must return, or raise an exception." if isinstance(error, Ended) else ""
