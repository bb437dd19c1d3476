"""`replay init`: write a starter project, or one whose source is drafted from a sample file or a database."""

import os
import re
import shlex
import textwrap
from contextlib import suppress
from pathlib import Path

from replay_pipeline.errors import InputError, UsageError
from replay_pipeline.intake.commits.delta import LOG_FOLDER
from replay_pipeline.intake.scaffold.catalog import draft_table, sqlite_file
from replay_pipeline.intake.scaffold.dbt import drafted_settings
from replay_pipeline.intake.scaffold.draft import SourceDraft, as_name, draft_source
from replay_pipeline.intake.scaffold.templates import drafted_files, starter_files
from replay_pipeline.project.dbt_files import DBT_PROJECT
from replay_pipeline.project.loading import PROJECT_FILE
from replay_pipeline.project.schema import LINK, SCHEMA_FILE, write_schema
from replay_pipeline.project.sources import ReadSettings
from replay_pipeline.wording import count

_IGNORED = (".dagster/", "warehouse.duckdb", ".warehouse.duckdb.lock")
_CONNECTION = re.compile(r"(?is)\w:/|:.*@|\b(password|pwd) *=")  # it may hold a password, so no message repeats it


def init(folder: str | Path, sample: str | Path | None, encoding: str = "utf-8", table: str | None = None) -> list[str]:
    """Write a project, and return the paragraphs that tell the user about it."""
    for option, value in (("DIR", folder), ("--table", table), ("--encoding", encoding)):
        if _CONNECTION.search(str(value)) and not os.path.exists(str(value)):
            raise UsageError(f"{option} looks like a URL.", "Write `replay init DIR --from URL --table NAME`.")
    folder = Path(folder)
    root = folder.resolve()
    project = as_name(root.name, "project")
    _require_absent(folder, PROJECT_FILE)
    commands = []
    if table is not None:
        if sample is None:
            raise UsageError("--table needs a database.", "Give its URL with --from.")
        url = f"sqlite:///{sample}" if os.path.isfile(sample) else str(sample).strip()
        draft, file = draft_table(url, table), sqlite_file(url)
        commands.append("export DATABASE_URL=" + (shlex.quote(f"sqlite:///{file}") if file else "...  # the URL"))
    elif sample is None:
        written = _write(folder, starter_files(project))
        shown = [f"replay show revenue 2026-01-0{day}" for day in (1, 5)]
        return [written, _next_steps(folder, ["replay check", "replay backfill", *shown])]
    elif _CONNECTION.search(str(sample)) and not os.path.exists(sample):
        raise UsageError(
            "--from has a URL, and --table is missing.",
            "For PostgreSQL or SQLite, add --table NAME. A file must be copied to this machine first.",
        )
    else:
        sample = Path(sample)
        if (dbt := sample.parent if sample.name == DBT_PROJECT else sample).joinpath(DBT_PROJECT).is_file():
            return _init_for_dbt(folder, project, dbt.resolve(), encoding)
        draft = _draft(sample, root, encoding)
    written = _write(folder, drafted_files(project, draft))
    commands += ["replay check", "replay ingest --dry-run", "replay backfill"]
    return [written, *_review(draft), _next_steps(folder, commands)]


def _init_for_dbt(folder: Path, project: str, dbt: Path, encoding: str) -> list[str]:
    if folder.resolve() == dbt:
        raise UsageError(f"{folder} is the dbt project, whose models/ is dbt's.", "Choose a folder beside it.")
    settings, said = drafted_settings(project, folder.resolve(), dbt, encoding)
    written = _write(folder, {PROJECT_FILE: settings})
    return [written, *map(_wrapped, said), _next_steps(folder, ["replay check", "replay backfill"])]


def _draft(sample: Path, root: Path, encoding: str) -> SourceDraft:
    if not (sample.is_file() or (sample / LOG_FOLDER).is_dir()):
        raise UsageError(
            f"There is no file {sample}.", "Give one file of the source, or a Delta table, from the working folder."
        )
    try:
        ReadSettings(columns={"any": "text"}, encoding=encoding)
    except ValueError:
        raise UsageError(f"{encoding!r} is not an encoding.", "Usual ones are utf-8, cp1252 and utf-16.") from None
    with suppress(OSError), sample.open("rb") as file:
        if file.read(16) == b"SQLite format 3\0":
            raise UsageError(f"{sample} is a SQLite database, and --table is missing.", "Add --table NAME.")
    try:
        return draft_source(sample.parent.resolve() / sample.name, root, encoding)
    except InputError as error:
        remedy = error.remedy
        if "encoding" in remedy:
            remedy = "Name the file's encoding with --encoding: cp1252 and utf-16 are usual on Windows."
        elif re.search(r"\bsince\b", remedy):
            remedy = "A draft needs the newest version. Restore its files."
        where = f"{sample}, {error.place}" if error.place else sample
        raise UsageError(f"{where}: {error.problem}", f"No project was written. {remedy}") from None


def _require_absent(folder: Path, name: str) -> None:
    if os.path.lexists(folder / name):
        raise UsageError(f"{folder / name} exists already, and nothing was written.", "Choose another folder.")


def _write(folder: Path, files: dict[str, str]) -> str:
    """The project file comes last, so that the folder is not a project before it is whole."""
    for name in files:
        _require_absent(folder, name)
    ignore = folder / ".gitignore"
    files = files | {PROJECT_FILE: f"{LINK}\n\n{files[PROJECT_FILE]}"}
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
    write_schema(folder)
    return _wrapped(f"Wrote {', '.join([*reversed(contents), SCHEMA_FILE])} in {folder}.")


def _review(draft: SourceDraft) -> list[str]:
    said = [f"The source {draft.name} reads {draft.reads}.", *draft.notes]
    if draft.questions:
        said.append(f"Answer {count(len(draft.questions), 'question')} in {PROJECT_FILE}, which has the candidates:")
    asked = "\n".join(_wrapped(each.text, f"- {each.about}: ") for each in draft.questions)
    return [*map(_wrapped, said), *filter(None, [asked])]


def _next_steps(folder: Path, commands: list[str]) -> str:
    enter = [] if folder == Path() else [f"cd {shlex.quote(str(folder))}"]
    return "\n  ".join(["Next:", *enter, *commands])


def _wrapped(text: str, label: str = "") -> str:
    indent = "  " if label else ""
    return textwrap.fill(label + text, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
