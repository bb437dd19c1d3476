"""The application object, and what every command shares: the project, messages and progress bars."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from replay_pipeline.cli.option_groups import with_groups_expanded
from replay_pipeline.cli.options import MemoryLimit, Verbose
from replay_pipeline.cli.terminal import print_stderr

if TYPE_CHECKING:
    from replay_pipeline.api.context import ProjectContext

Command = Callable[..., None]


def build_app(panels: Mapping[str, Sequence[Command]]) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for panel, commands in panels.items():
        for command in commands:
            app.command(rich_help_panel=panel)(with_groups_expanded(command, verbose=Verbose))
    return app


def _print_version(context: typer.Context, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        from importlib.metadata import version

        print(f"replay-pipeline {version('replay-pipeline')}")
        raise typer.Exit


def _root(
    context: typer.Context,
    folder: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")] = Path(),
    memory_limit: MemoryLimit = None,
    verbose: Verbose = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Backfills that can be trusted: each partition sees what was known at its cutoff, and each rerun is checked.

    Exit status: 0 fine; 1 a finding, or a partition that was not built; 2 bad usage, project or input; 3 the store or
    cluster could not be used.
    """
    context.obj = folder


@contextmanager
def open_project(context: typer.Context) -> Iterator["ProjectContext"]:
    """The project, with progress bars where standard error is a terminal."""
    from replay_pipeline.api.context import ProjectContext

    project = ProjectContext.load(context.obj)
    project.warn = project.tell = print_stderr
    project.recorded_code = context.params.get("recorded_code", False)
    if not sys.stderr.isatty():
        yield project
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TaskID

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        tasks: dict[str, TaskID] = {}

        def advance(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task)
            bars.update(tasks[task], completed=done, total=total, visible=done < total)

        project.progress = advance
        yield project


@contextmanager
def open_project_reading(context: typer.Context, source: str, *, pinned: bool = False) -> Iterator["ProjectContext"]:
    """The project, for a query about a source's history.

    Unless an earlier history is `pinned`, its checksums are verified in the background while DuckDB and Arrow load. So
    import those inside the block. Print inside it too, to reuse the connection.
    """
    from replay_pipeline.project.loading import load
    from replay_pipeline.store import Store

    config = load(context.obj)
    store = Store.of(config)
    if source in config.sources and not pinned:
        store.check_in_background(source)
    from replay_pipeline import duck
    from replay_pipeline.api.context import ProjectContext

    with (project := ProjectContext(config)).sharing_store(store), duck.shared():
        yield project


def exit_with(status: int) -> None:
    if status:
        raise typer.Exit(status)
