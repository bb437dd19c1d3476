"""The tests in `tests/*.toml`."""

import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from replay_pipeline.errors import ProjectError, UsageError, suggest
from replay_pipeline.models.graph import Graph
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.code_files import files_in, read
from replay_pipeline.sql.inputs import LOOKBACKS, InputRef

TESTS = "tests"
_SETTINGS = ("name", "model", "calendar", "partition", "given", "expect")
_AS_CSV = 'Write its rows as CSV, with a header, between """ and """.'


@dataclass(frozen=True)
class UnitTest:
    """`given` and `expect` are CSV."""

    file: str
    name: str
    model: str
    partition: Partition
    given: Mapping[InputRef, str]
    expect: str

    def malformed(self, problem: str, remedy: str = "") -> ProjectError:
        return _malformed(self.file, self.name, problem, remedy)


def load(graph: Graph, only: str | None = None) -> list[UnitTest]:
    """Raises ProjectError for the first that is malformed. `only` is a test's, a model's or a file's name."""
    root = graph.config.root
    files = (read(root, path) for path in files_in(root, TESTS, ".toml"))
    tests = [test for file in files for test in parsed(graph, file.shown, file.text)]
    if only is None:
        return tests
    names = [
        (each, (each.name, each.model, each.file, PurePosixPath(each.file).name, PurePosixPath(each.file).stem))
        for each in tests
    ]
    if found := [each for each, own in names if any(name == only or fnmatchcase(name, only) for name in own)]:
        return found
    raise UsageError(
        f"No test has the name, model or file {only!r}.", suggest(only, [name for _, own in names for name in own[:2]])
    )


def parsed(graph: Graph, file: str, text: str) -> Iterator[UnitTest]:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ProjectError(f"{file} is not valid TOML: {error}.", "Correct that line.") from None
    tables = document.pop("test", [])
    if document or not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
        raise ProjectError(
            f"{file}: {next(iter(document), 'test')} is not a list of tests.", "Begin each test with [[test]]."
        )
    for number, table in enumerate(tables, 1):
        name = str(table.get("name", f"number {number}"))
        try:
            yield _test(graph, file, name, table)
        except UsageError as error:
            raise _malformed(file, name, error.problem, error.remedy) from None


def _test(graph: Graph, file: str, name: str, table: dict[str, Any]) -> UnitTest:
    for setting in table.keys() - _SETTINGS:
        raise UsageError(f"there is no setting {setting!r}.", suggest(setting, _SETTINGS))
    for setting in {"model", "partition", "expect"} - table.keys():
        raise UsageError(f"it has no {setting}.", f'Add {setting} = "...".')
    if (model := str(table["model"])) not in graph.models:
        raise UsageError(f"there is no model {model!r}.", suggest(model, graph.models))
    if not isinstance(table["expect"], str):
        raise UsageError("expect is not text.", _AS_CSV)
    key = table["partition"]
    graph = graph.on(str(table.get("calendar", graph.calendars.of(model)[0])))
    partition = graph.config.calendar.partition(key.isoformat() if isinstance(key, date) else str(key))
    given = dict(_given(table.get("given", {}), [*LOOKBACKS, *graph.config.calendars]))
    used = reads_of(graph, model, given)
    for unused in (each for each in given if each not in used):
        problem = f"given.{unused} is not read by {model}, or only through another table that is given."
        raise UsageError(problem, suggest(str(unused), map(str, used)))
    return UnitTest(file, name, model, partition, given, table["expect"])


def reads_of(graph: Graph, model: str, given: Mapping[InputRef, str]) -> list[InputRef]:
    """What a test needs. A model that is not given is computed, so that needs its inputs too."""
    found = list(graph.models[model].reads)
    for each in found:
        if each not in given and not each.lookback and each.asset in graph.models:
            found += [more for more in graph.models[each.asset].reads if more not in found]
    return found


def _given(table: object, schemas: Collection[str], prefix: str = "") -> Iterator[tuple[InputRef, str]]:
    if not isinstance(table, dict):
        raise UsageError("given names no source or model.", 'Write given.NAME = """...""".')
    for name, rows in table.items():
        if name in schemas and isinstance(rows, dict):
            yield from _given(rows, (), f"{name}.")
        elif isinstance(rows, str):
            yield InputRef.parse(prefix + name), rows
        else:
            raise UsageError(f"given.{prefix}{name} is not text.", _AS_CSV)


def _malformed(file: str, name: str, problem: str, remedy: str) -> ProjectError:
    return ProjectError(f"{file}, test {name!r}: {problem}", remedy)
