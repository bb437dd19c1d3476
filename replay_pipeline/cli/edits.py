"""Commands that try an edit before it is published."""

# ruff: noqa: PT028 (`test` is a command here)

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from replay_pipeline.cli import completion
from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import Command, exit_with, open_project
from replay_pipeline.cli.terminal import Format, print_stderr, printable, worth_a_line
from replay_pipeline.errors import UsageError
from replay_pipeline.options import RunOptions, require_writable
from replay_pipeline.wording import format_list

if TYPE_CHECKING:
    from replay_pipeline.analysis.plan import Plan

_COLUMNS_SHOWN, _ROWS_SHOWN = 12, 20


class PlanFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    MARKDOWN = "markdown"


def _writable(file: Path | None) -> Path | None:
    if not (file and file.suffix.lower() == ".md"):
        return o.writable(file)
    require_writable(file)
    return file


def test(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]", autocompletion=completion.assets, help="Only the tests of this name, model or file."
        ),
    ] = None,
    *,
    create: Annotated[
        tuple[str, str] | None,
        typer.Option(
            metavar="MODEL KEY", autocompletion=completion.assets, help="Draft a test from a published partition."
        ),
    ] = None,
    calendar: o.Calendar = None,
    out: o.Out,
) -> None:
    """Run the unit tests in `tests/*.toml`, on made-up rows and with no store.

    To validate the project, use `check`. To rerun what is published, use `verify`, and for damage in the store, `fsck`.

    `replay test --create daily_totals latest`
    """
    from replay_pipeline.api import edits, tables
    from replay_pipeline.cli.printing import emit

    if create and name:
        raise UsageError("--create takes a model and a key, and runs no test.", "Leave out the name.")
    with open_project(context) as project:
        if create:
            print(f"Wrote {edits.create_test(project, *create, calendar).relative_to(project.config.root)}.")
            return
        results = edits.run_tests(project, name, calendar)
    failed = [each for each in results if each.status == "failed"]
    if not out.is_for_reading:
        out.emit(tables.of_tests(results))
    elif shown := worth_a_line(results, lambda each: each.status != "failed"):
        out.emit(tables.of_tests(shown).drop_columns("problem"))
    for each in failed if out.is_for_reading else ():
        print(printable(f"\n{each.file}: {each.name}\n{each.problem}"))
        if each.rows:
            emit(each.rows.slice(0, _ROWS_SHOWN), Format.TABLE)
    none = "There is no test in tests/. `replay test --create MODEL KEY` drafts one."
    print_stderr(f"{len(results) - len(failed):,} passed, {len(failed):,} failed." if results else none)
    exit_with(bool(failed))


def plan(
    context: typer.Context,
    *,
    selection: o.Range,
    store: Annotated[
        str | None, typer.Option(metavar="PATH", help="Compare with this store: a folder or an s3:// URL.")
    ] = None,
    preview: Annotated[
        Path | None, typer.Option(metavar="FILE.duckdb", help="Leave a warehouse of what would be published.")
    ] = None,
    hindsight: Annotated[
        bool, typer.Option("--hindsight", help="Show how far each model is from what the final data would give.")
    ] = False,
    workers: o.Workers = None,
    recorded_code: o.RecordedCode = False,
    memory_limit: o.MemoryLimit = None,
    style: Annotated[PlanFormat, typer.Option("--format", help="How to print the plan.")] = PlanFormat.TABLE,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", callback=_writable, help="Write it to a file: .md, or as for rows."
        ),
    ] = None,
) -> None:
    """Show what the folder's models would change in all that is published. It only reads the store.

    The exit status is 1 if an asset is changed, removed or failed, except with --hindsight.

    `replay plan --store s3://bucket/shop --format markdown`
    """
    from replay_pipeline.analysis.plan.markdown import markdown
    from replay_pipeline.api import edits, tables

    for_reading = style in (PlanFormat.TABLE, PlanFormat.MARKDOWN) and not output
    page = output if output and output.suffix.lower() == ".md" else None
    with open_project(context) as project:
        found = edits.plan(
            project,
            selection,
            RunOptions(workers=workers, details=for_reading or bool(page)),
            store=store,
            preview=preview,
            hindsight=hindsight,
        )
    if page:
        page.write_text(markdown(found), encoding="utf-8")
    elif not for_reading:
        o.Destination(Format.TABLE if output else Format(style), output).emit(
            tables.with_calendar(tables.of_plan(found), project.config)
        )
    elif style is PlanFormat.MARKDOWN:
        print(markdown(found), end="")
    else:
        print_plan(found)
    print_stderr(found.summary)
    exit_with(not (hindsight or found.is_harmless))


def print_plan(found: "Plan") -> None:
    from replay_pipeline.analysis.plan import Plan
    from replay_pipeline.api import tables
    from replay_pipeline.cli.printing import emit

    if found.notable:
        emit(tables.of_plan(Plan(found.notable, [])).drop_columns(["spans", "columns", "error"]), Format.TABLE)
    for each, names in found.explained:
        lines = [
            *filter(None, [each.where]),
            *(each.error or "").splitlines(),
            *map(str, each.columns[:_COLUMNS_SHOWN]),
        ]
        lines += [f"... and {len(each.columns) - _COLUMNS_SHOWN:,} more"] if each.columns[_COLUMNS_SHOWN:] else []
        print(printable("\n  ".join([f"\n{format_list(names)}:", *lines])), flush=True)
        if each.sample:
            print(f"\nSome rows of {each.sample_key}:")
            emit(each.sample, Format.TABLE)
    if found.notable:
        print(flush=True)


COMMANDS: list[Command] = [test, plan]
