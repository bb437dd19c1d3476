"""Find the Python models, their helpers and what they read, from their text alone: importing them costs seconds."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.machinery import PathFinder
from pathlib import Path

from replay_pipeline.errors import ProjectError
from replay_pipeline.project.code_files import MODELS, ModelFile, macro_files, model_files, read
from replay_pipeline.sql.inputs import LOOKBACKS, InputRef

HELPER_MARK = "\n# ---- "
SITE_FOLDERS = frozenset({"site-packages", "dist-packages"})


@dataclass(frozen=True)
class Function:
    """A marked function. `parameters` says of each whether it has a default; `earlier` gives each read's line."""

    name: str
    line: int
    parameters: dict[str, bool]
    earlier: dict[InputRef, int]


@dataclass(frozen=True)
class ModelSource:
    """A model's file and the modules of the project that it imports, read once, both to record and to run.

    If it `is_recorded`, its files are from the store, and those on disk may be others.
    """

    root: Path
    file: ModelFile
    helpers: tuple[ModelFile, ...]
    is_recorded: bool = False

    @classmethod
    def of(cls, root: Path, file: ModelFile) -> "ModelSource":
        return cls(root, file, tuple(_helpers(root, file)))

    @property
    def files(self) -> tuple[ModelFile, ...]:
        return self.file, *self.helpers

    @property
    def folders(self) -> list[Path]:
        return _folders(self.root, self.file)

    @property
    def text(self) -> str:
        """The definition: an edit to any of the files is an edit to it."""
        return self.file.text + "".join(f"{HELPER_MARK}{each.shown}\n{each.text}" for each in self.helpers)

    @property
    def packages(self) -> set[str]:
        """The top-level names that any of the files imports."""
        return {module.partition(".")[0] for file in self.files for level, module in _imports(file) if not level}

    def moved_to(self, root: Path) -> "ModelSource":
        """The same text, as if it were in another folder. It is not looked for on disk."""
        file, *helpers = (replace(each, path=root / each.shown) for each in self.files)
        return ModelSource(root, file, tuple(helpers), is_recorded=True)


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


def is_installed(name: str) -> bool:
    """Whether a top-level name is a standard or an installed module's. That one is imported, and not the project's."""
    if name in sys.stdlib_module_names or name in ("__main__", "replay_pipeline"):
        return True
    found = PathFinder.find_spec(name, [each for each in sys.path if Path(each).name in SITE_FOLDERS])
    return bool(found and found.origin)


def refuse_shadowed(source: ModelSource) -> None:
    """Refuse an import that gets an installed module, and uses a name that the project's module of that name has."""
    for file in source.files:
        for module, used in _used_names(file).items():
            paths = (folder / form for folder in source.folders for form in (f"{module}.py", f"{module}/__init__.py"))
            path = next((each for each in paths if each.is_file()), None)
            if path in (None, file.path) or module == "replay_pipeline" or not is_installed(module):
                continue
            assert path
            if used & _defined_names(helper := read(source.root, path)):
                raise ProjectError(
                    f"{file.shown} imports {module}, which is Python's or a library's module, and not {helper.shown}.",
                    f"Rename {helper.shown}, and import it by its new name.",
                )


def code_files(root: Path) -> list[Path]:
    """What it takes to run the models elsewhere: their folder, the macros, and the project's modules that they use."""
    inside = {file for file in (root / MODELS).rglob("*") if file.is_file() and "__pycache__" not in file.parts}
    return sorted(
        inside
        | {*macro_files(root)}
        | {each.path for file in model_files(root, ".py") for each in _helpers(root, file)}
    )


def _folders(root: Path, file: ModelFile) -> list[Path]:
    """Where a model's imports are looked for, in order."""
    return list(dict.fromkeys([file.path.parent, root / MODELS, root]))


def _helpers(root: Path, file: ModelFile) -> list[ModelFile]:
    found, waiting = {file.shown: file}, [file]
    while waiting:
        current = waiting.pop()
        paths = list(_imported(current, _folders(root, file)))
        if current is file and any(level for level, _ in _imports(file)):
            paths += [folder / "__init__.py" for folder in file.path.parents if root in folder.parents]
        for path in paths:
            if path.is_file() and path.is_relative_to(root) and (helper := read(root, path)).shown not in found:
                found[helper.shown] = helper
                waiting.append(helper)
    return [found[shown] for shown in sorted(found) if shown != file.shown]


def _used_names(file: ModelFile) -> dict[str, set[str]]:
    """For each top-level module that a file imports, the names that it takes from it."""
    nodes, used = list(ast.walk(_parsed(file))), dict[str, set[str]]()
    modules = {each.asname or each.name: each.name for n in nodes if isinstance(n, ast.Import) for each in n.names}
    for node in nodes:
        match node:
            case ast.ImportFrom(str(module), names, 0):
                used.setdefault(module, set()).update(each.name for each in names)
            case ast.Attribute(ast.Name(name), attribute) if name in modules:
                used.setdefault(modules[name], set()).add(attribute)
    return {module: names for module, names in used.items() if "." not in module}


def _defined_names(file: ModelFile) -> set[str]:
    """What a module defines at its top level, other than models."""
    body = _parsed(file).body
    names = {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    assigned = (each for node in body if isinstance(node, ast.Assign | ast.AnnAssign) for each in ast.walk(node))
    names |= {each.id for each in assigned if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    names -= {function.name for function in functions(file)}
    return names and names | {"*"}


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


def _declared(file: ModelFile, decorator: ast.expr) -> Iterator[tuple[InputRef, int]]:
    for keyword in decorator.keywords if isinstance(decorator, ast.Call) else ():
        try:
            names = ast.literal_eval(keyword.value)
            for name in [names] if isinstance(names, str) else names:
                yield InputRef.parse(f"{keyword.arg}.{name}".removeprefix("calendar.")), keyword.lineno
        except (ValueError, TypeError):
            place = f"{file.shown}, line {keyword.lineno}"
            raise ProjectError(
                f"{place}: {keyword.arg} is not a plain list.", "Write the names out as strings."
            ) from None


def _called(function: ast.FunctionDef, defined: list[ast.FunctionDef]) -> Iterator[tuple[InputRef, int]]:
    """The calls of `previous`, `past` and `calendar` in a function, and in those of its file that it calls."""
    others, waiting = {each.name: each for each in defined if each is not function}, [function]
    while waiting:
        for node in ast.walk(waiting.pop()):
            match node:
                case ast.Call(ast.Attribute(attr=kind), [ast.Constant(str(name))]) if kind in LOOKBACKS:
                    yield InputRef(name, kind), node.lineno
                case ast.Call(ast.Attribute(attr="calendar"), [ast.Constant(str(calendar)), ast.Constant(str(name))]):
                    yield InputRef(name, calendar), node.lineno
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
        if not level and is_installed(parts[0]):
            continue
        for folder in file.path.parents[level - 1 : level] if level else folders:
            for stem in (folder.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)):
                yield from (stem.with_name(f"{stem.name}.py"), stem / "__init__.py")
