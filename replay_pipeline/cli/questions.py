"""Commands that ask what was known when."""

from typing import Annotated

import typer

from replay_pipeline.cli import options as o
from replay_pipeline.cli.app import Command, project
from replay_pipeline.errors import UsageError


def asof(
    context: typer.Context,
    source: o.Source,
    at: o.At = None,
    tenant: o.Tenant = None,
    all_tenants: o.AllTenants = False,
    received_by: o.ReceivedBy = None,
    partition: o.Partition = None,
    version: o.Version = None,
    of: o.Of = None,
    style: o.Formatted = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Print a source's snapshot, sorted by identity.

    `replay asof events --at 2026-01-10T12:03 --tenant T-A`
    """
    from replay_pipeline.cli.printing import emit

    with project(context) as verbs:
        table = verbs.asof(
            source,
            at,
            tenant=tenant,
            all_tenants=all_tenants,
            received_by=received_by,
            partition=partition,
            version=version,
            of=of,
        )
    emit(table, style, output)


def query(
    context: typer.Context,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One DuckDB SELECT.")],
    at: o.At = None,
    published: Annotated[bool, typer.Option("--published", help="Read the warehouse's views instead.")] = False,
    tenant: o.Tenant = None,
    all_tenants: o.AllTenants = False,
    received_by: o.ReceivedBy = None,
    partition: o.Partition = None,
    version: o.Version = None,
    of: o.Of = None,
    style: o.Formatted = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Run a SELECT over the snapshots at a cutoff, or over what is published.

    `replay query "SELECT sum(amount) FROM events" --at 2026-01-10`
    """
    from replay_pipeline.cli.printing import emit

    with project(context) as verbs:
        table = verbs.query(
            sql,
            at,
            published=published,
            tenant=tenant,
            all_tenants=all_tenants,
            received_by=received_by,
            partition=partition,
            version=version,
            of=of,
        )
    emit(table, style, output)


def history(
    context: typer.Context,
    source: o.Source,
    conditions: Annotated[list[str] | None, typer.Argument(metavar="[COLUMN=VALUE]...", help="Which rows.")] = None,
    at: o.At = None,
    tenant: o.Tenant = None,
    all_tenants: o.AllTenants = False,
    received_by: o.ReceivedBy = None,
    partition: o.Partition = None,
    version: o.Version = None,
    of: o.Of = None,
    style: o.Formatted = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Print every version of the matching rows, with its times and file.

    `replay history events event_id=E-01`
    """
    from replay_pipeline.cli.printing import emit

    where: dict[str, str] = {}
    for condition in conditions or ():
        column, equals, value = condition.partition("=")
        if not equals or where.setdefault(column, value) != value:
            raise UsageError(f"{condition!r} is not a condition of its own.", "Write COLUMN=VALUE, once for a column.")
    with project(context) as verbs:
        table = verbs.history(
            source, where, at=at, tenant=tenant, received_by=received_by, partition=partition, version=version, of=of
        )
    emit(table, style, output)


COMMANDS: list[Command] = [asof, query, history]
