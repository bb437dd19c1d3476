"""Commands that add to a source's history, or look at its deliveries."""

from pathlib import Path
from typing import Annotated

import typer

from replay_pipeline.cli import completion
from replay_pipeline.cli.app import Command, exit_with, open_project
from replay_pipeline.cli.options import DryRun, MemoryLimit, Out, Reason, Source
from replay_pipeline.cli.terminal import print_stderr


def ingest(
    context: typer.Context,
    source: Annotated[
        str | None, typer.Argument(metavar="[SOURCE]", autocompletion=completion.sources, help="Only this source.")
    ] = None,
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...", help="Only these files.")] = None,
    *,
    available_at: Annotated[
        str | None, typer.Option(metavar="T", help="When it became available. Overrides the source's rule.")
    ] = None,
    reread: Annotated[
        bool, typer.Option("--reread", help="First read the stored deliveries again, under today's settings.")
    ] = False,
    accept: Annotated[
        str | None, typer.Option(metavar="ID", help="Let this one file or commit retract more than max_vanish.")
    ] = None,
    dry_run: DryRun = False,
    memory_limit: MemoryLimit = None,
    out: Out,
) -> None:
    """Store new deliveries, each file whole or not at all. A bad file does not stop the others.

    `replay ingest prices drops/late.csv --available-at 2026-01-10T09:00`
    """
    from replay_pipeline.api import commands, tables
    from replay_pipeline.cli.reports import emit_ingested, report_ingested

    with open_project(context) as project:
        results = commands.ingest(
            project, source, files or (), available_at=available_at, dry_run=dry_run, reread=reread, accept=accept
        )
    if not out.is_for_reading:
        out.emit(tables.of_ingested(results))
    else:
        emit_ingested(results)
    status = report_ingested(results, [source] if source else project.config.sources)
    if dry_run:
        print_stderr("This was a dry run: nothing was stored.")
    exit_with(status)


def revoke(
    context: typer.Context,
    source: Source,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The delivery's path. The file need not exist.")],
    reason: Reason,
    delivery: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A number from `deliveries`, or a commit's hash. Default: the newest."),
    ] = None,
) -> None:
    """Withdraw a delivery. It is not ingested again, and earlier pins still read it.

    `replay revoke prices drops/2026-01-10.csv --reason "test data"`
    """
    from replay_pipeline.api import commands
    from replay_pipeline.intake.results import NAMED, describe_partitions

    with open_project(context) as project:
        revoked = commands.revoke(project, source, file, reason=reason, delivery=delivery)
    print_stderr(f"Delivery {revoked.delivery} of {source}, {revoked.file}, is revoked.")
    if revoked.retry:
        print_stderr(
            "It was received later than this machine's clock says it is now, so the next `replay ingest` takes the "
            f"file again.\nIf you know when it really came: `replay ingest {source} FILE --available-at TIME`."
        )
    if revoked.backdated:
        print_stderr(
            f"That changes what was known for {describe_partitions(revoked.backdated, NAMED)}.\n"
            "They stay as published until you run `replay restate`."
        )


def deliveries(context: typer.Context, source: Source, out: Out) -> None:
    """List everything that arrived for a source, with its status.

    For the versions of a source's rows, use `history`. For the versions of a published partition, use `log`.
    """
    from replay_pipeline.api import queries

    with open_project(context) as project:
        table = queries.deliveries(project, source)
    out.emit(table.drop_columns(["sha256", "commit", "backdated"]) if out.is_for_reading else table)


COMMANDS: list[Command] = [ingest, revoke, deliveries]
