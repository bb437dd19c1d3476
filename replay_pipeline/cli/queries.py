"""Commands that ask what was known when."""

from typing import Annotated

import typer

from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import Command, open_project


def asof(context: typer.Context, source: o.Source, options: o.AsOf, out: o.Out) -> None:
    """Print a source's snapshot, sorted by identity.

    `replay asof events --at 2026-01-10T12:03 --tenant T-A`
    """
    from replay_pipeline.api import queries

    with open_project(context) as project:
        table = queries.asof(project, source, options)
    out.emit(table)


def query(
    context: typer.Context,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One DuckDB SELECT.")],
    *,
    published: Annotated[bool, typer.Option("--published", help="Read the warehouse's views instead.")] = False,
    options: o.AsOf,
    out: o.Out,
) -> None:
    """Run a SELECT over the snapshots at a cutoff, or over what is published.

    `replay query "SELECT sum(amount) FROM events" --at 2026-01-10`
    """
    from replay_pipeline.api import queries

    with open_project(context) as project:
        table = queries.query(project, sql, options, published=published)
    out.emit(table)


def history(
    context: typer.Context,
    source: o.Source,
    conditions: o.Conditions = None,
    *,
    options: o.AsOf,
    out: o.Out,
) -> None:
    """Print every version of the matching rows, with its times and file.

    For the files that arrived, use `deliveries`. For the versions of a published partition, use `log`.

    `replay history events event_id=E-01`
    """
    from replay_pipeline.api import queries

    where = o.parse_conditions(conditions)
    with open_project(context) as project:
        table = queries.history(project, source, where, options)
    out.emit(table)


COMMANDS: list[Command] = [asof, query, history]
