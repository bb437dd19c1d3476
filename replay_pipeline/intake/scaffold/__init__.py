"""`replay init`: write a starter project, or one whose source is drafted from a sample file."""

import os
import shlex
import textwrap
from pathlib import Path

from replay_pipeline.errors import InputError, UsageError
from replay_pipeline.intake.commits.delta import LOG_FOLDER
from replay_pipeline.intake.scaffold.dbt import drafted_settings
from replay_pipeline.intake.scaffold.draft import SourceDraft, as_name, draft_source
from replay_pipeline.intake.scaffold.templates import drafted_files, starter_files
from replay_pipeline.project.dbt_files import DBT_PROJECT
from replay_pipeline.project.loading import PROJECT_FILE
from replay_pipeline.project.settings import ReadSettings
from replay_pipeline.wording import count

_IGNORED = (".dagster/", "warehouse.duckdb", ".warehouse.duckdb.lock")


def init(folder: Path, sample: Path | None, encoding: str = "utf-8") -> list[str]:
    """Write a project, and return the paragraphs that tell the user about it."""
    root = folder.resolve()
    project = as_name(root.name, "project")
    _require_absent(folder, PROJECT_FILE)
    if sample and (dbt := sample.parent if sample.name == DBT_PROJECT else sample).joinpath(DBT_PROJECT).is_file():
        return _init_for_dbt(folder, project, dbt.resolve(), encoding)
    draft = None if sample is None else _draft(sample, root, encoding)
    files = drafted_files(project, draft) if draft else starter_files(project)
    written = _wrapped(f"Wrote {', '.join(reversed(_write(folder, files)))} in {folder}.")
    if draft:
        return [written, *_review(draft), _next_steps(folder, _first_commands(draft))]
    return [written, _next_steps(folder, ["check", "backfill", "show revenue 2026-01-01", "show revenue 2026-01-05"])]


def _init_for_dbt(folder: Path, project: str, dbt: Path, encoding: str) -> list[str]:
    if folder.resolve() == dbt:
        raise UsageError(f"{folder} is the dbt project, whose models/ is dbt's.", "Choose a folder beside it.")
    settings, said = drafted_settings(project, folder.resolve(), dbt, encoding)
    written = f"Wrote {', '.join(reversed(_write(folder, {PROJECT_FILE: settings})))} in {folder}."
    return [*map(_wrapped, [written, *said]), _next_steps(folder, ["check", "backfill"])]


def _draft(sample: Path, root: Path, encoding: str) -> SourceDraft:
    if not (sample.is_file() or (sample / LOG_FOLDER).is_dir()):
        raise UsageError(
            f"There is no file {sample}.", "Give one file of the source, or a Delta table, from the working folder."
        )
    try:
        ReadSettings(columns={"any": "text"}, encoding=encoding)
    except ValueError:
        raise UsageError(f"{encoding!r} is not an encoding.", "Usual ones are utf-8, cp1252 and utf-16.") from None
    try:
        return draft_source(sample.parent.resolve() / sample.name, root, encoding)
    except InputError as error:
        remedy = error.remedy
        if "encoding" in remedy:
            remedy = "Name the file's encoding with --encoding: cp1252 and utf-16 are usual on Windows."
        where = f"{sample}, {error.place}" if error.place else sample
        raise UsageError(f"{where}: {error.problem}", f"No project was written. {remedy}") from None


def _require_absent(folder: Path, name: str) -> None:
    if os.path.lexists(folder / name):
        raise UsageError(f"{folder / name} exists already, and nothing was written.", "Choose another folder.")


def _write(folder: Path, files: dict[str, str]) -> list[str]:
    """The project file comes last, so that the folder is not a project before it is whole."""
    for name in files:
        _require_absent(folder, name)
    ignore = folder / ".gitignore"
    try:
        present = ignore.read_bytes() if ignore.is_file() else b""
        missing = "".join(f"{line}\n" for line in _IGNORED if line.encode() not in present.split())
        additions = {ignore.name: missing if present[-1:] in (b"", b"\n") else f"\n{missing}"} if missing else {}
        contents = {name: text.encode() for name, text in (additions | files).items()}
        for name, content in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("ab") as file:
                file.write(content)
    except UnicodeEncodeError:
        raise UsageError(f"The file's path is not UTF-8, so {PROJECT_FILE} cannot name it.", "Rename it.") from None
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be written: {error.strerror}.", "Choose another folder.") from None
    return list(contents)


def _review(draft: SourceDraft) -> list[str]:
    points = [*draft.questions.values(), *draft.warnings]
    files = "" if draft.settings["available"] in ("git", "delta") else f" ({count(draft.files, 'file')})"
    return [
        _wrapped(f"The source {draft.name} reads {draft.settings['path']}{files}."),
        _wrapped(
            f"Check these in {PROJECT_FILE} before the first ingest. To correct one after that, change it and run "
            "`replay ingest --reread`."
        ),
        *(_wrapped(point, f"{number}. ") for number, point in enumerate(points, 1)),
    ]


def _first_commands(draft: SourceDraft) -> list[str]:
    if draft.settings["available"] == "receipt":
        scope = " --all-tenants" if draft.settings["tenant"] else ""
        return ["check", "ingest", f"asof {draft.name} --at {draft.start}{scope}", "backfill  # once today has ended"]
    shown = [f"show {draft.name}_summary {draft.end}"] if draft.end else []
    return ["check", "ingest --dry-run", "backfill", *shown]


def _next_steps(folder: Path, commands: list[str]) -> str:
    enter = [] if folder == Path() else [f"cd {shlex.quote(str(folder))}"]
    return "\n  ".join(["Next:", *enter, *(f"replay {command}" for command in commands)])


def _wrapped(text: str, label: str = "") -> str:
    indent = " " * len(label)
    return textwrap.fill(label + text, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
