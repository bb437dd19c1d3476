"""Find the models in `models/` and what the Python ones read, from their text alone: importing them costs seconds."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from replay_pipeline.compute.guard import EARLIER
from replay_pipeline.errors import ProjectError

MODELS = "models"


@dataclass(frozen=True)
class Function:
    """A marked function. `parameters` says of each whether it has a default; `earlier` gives each read's line."""

    name: str
    line: int
    parameters: dict[str, bool]
    earlier: dict[str, int]


@dataclass(frozen=True)
class ModelFile:
    path: Path
    shown: str
    text: str


def model_files(root: Path, suffix: str) -> list[ModelFile]:
    """Names that begin with `.` or `_` are passed over."""
    files = (file for file in sorted((root / MODELS).rglob("*")) if file.suffix.lower() == suffix and file.is_file())
    hidden = (".", "_")
    return [
        read(root, file) for file in files if not any(part.startswith(hidden) for part in file.relative_to(root).parts)
    ]


def read(root: Path, file: Path) -> ModelFile:
    shown = file.relative_to(root).as_posix()
    try:
        return ModelFile(file, shown, file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ProjectError(f"{shown} cannot be read: {error}.", "Save it as UTF-8.") from None


def functions(file: ModelFile) -> list[Function]:
    tree = _parsed(file)
    marks, defined = _spellings_of_mark(tree), [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    found = []
    for node in (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)):
        for decorator in node.decorator_list:
            if ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator) not in marks:
                continue
            if not isinstance(node, ast.FunctionDef) or node not in defined:
                problem = f"{file.shown}, line {node.lineno}: {node.name} must be a plain, top-level def to be a model."
                raise ProjectError(problem, "Move it out of any block, and take away async.")
            earlier = dict([*_declared(file, decorator), *_called(node, defined)])
            found.append(Function(node.name, node.lineno, _parameters(node.args), earlier))
    return found


def with_helpers(root: Path, file: ModelFile) -> str:
    """A file's text, then that of each module of the project that it imports: an edit to any is an edit to it."""
    return file.text + "".join(f"\n# ---- {each.shown}\n{each.text}" for each in _helpers(root, file))


def code_files(root: Path) -> list[Path]:
    """What it takes to run the models elsewhere: their folder, and the modules of the project that they import."""
    inside = {file for file in (root / MODELS).rglob("*") if file.is_file() and "__pycache__" not in file.parts}
    return sorted(inside | {each.path for file in model_files(root, ".py") for each in _helpers(root, file)})


def _helpers(root: Path, file: ModelFile) -> list[ModelFile]:
    found, waiting = {file.shown: file}, [file]
    while waiting:
        current = waiting.pop()
        for path in _imported(current, [file.path.parent, root / MODELS, root]):
            if path.is_file() and path.is_relative_to(root) and (helper := read(root, path)).shown not in found:
                found[helper.shown] = helper
                waiting.append(helper)
    return [found[shown] for shown in sorted(found) if shown != file.shown]


def imported_packages(file: ModelFile) -> set[str]:
    return {module.partition(".")[0] for level, module in _imports(file) if not level}


def _parsed(file: ModelFile) -> ast.Module:
    try:
        return ast.parse(file.text)
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise ProjectError(f"{file.shown}{line}: {error.args[0]}.", "Correct the Python.") from None


def _spellings_of_mark(tree: ast.Module) -> set[str]:
    marks = {"model", "replay_pipeline.model"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            marks |= {f"{each.asname}.model" for each in node.names if each.name == "replay_pipeline"}
        elif isinstance(node, ast.ImportFrom) and node.module == "replay_pipeline":
            marks |= {each.asname for each in node.names if each.name == "model" and each.asname}
    return marks


def _parameters(arguments: ast.arguments) -> dict[str, bool]:
    required = len(arguments.args) - len(arguments.defaults)
    named = {each.arg: place >= required for place, each in enumerate(arguments.args)}
    pairs = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return named | {each.arg: default is not None for each, default in pairs}


def _declared(file: ModelFile, decorator: ast.expr) -> Iterator[tuple[str, int]]:
    for keyword in decorator.keywords if isinstance(decorator, ast.Call) else ():
        try:
            names = ast.literal_eval(keyword.value)
            for name in [names] if isinstance(names, str) else names:
                yield f"{keyword.arg}.{name}", keyword.lineno
        except (ValueError, TypeError):
            place = f"{file.shown}, line {keyword.lineno}"
            raise ProjectError(
                f"{place}: {keyword.arg} is not a plain list.", "Write the names out as strings."
            ) from None


def _called(function: ast.FunctionDef, defined: list[ast.FunctionDef]) -> Iterator[tuple[str, int]]:
    """The calls of `previous` and `past` in a function, and in those of its file that it calls."""
    others, waiting = {each.name: each for each in defined if each is not function}, [function]
    while waiting:
        for node in ast.walk(waiting.pop()):
            match node:
                case ast.Call(ast.Attribute(attr=kind), [ast.Constant(str(name))]) if kind in EARLIER:
                    yield f"{kind}.{name}", node.lineno
                case ast.Call(ast.Name(id=name)) if name in others:
                    waiting.append(others.pop(name))


def _imports(file: ModelFile) -> Iterator[tuple[int, str]]:
    for node in ast.walk(_parsed(file)):
        if isinstance(node, ast.Import):
            yield from ((0, each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, f"{node.module or ''}.{each.name}".lstrip(".")) for each in node.names)


def _imported(file: ModelFile, folders: list[Path]) -> Iterator[Path]:
    for level, module in _imports(file):
        parts = module.split(".")
        for folder in [file.path.parents[level - 1]] if level else folders:
            for stem in (folder.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)):
                yield from (stem.with_name(f"{stem.name}.py"), stem / "__init__.py")
