"""Detect backdating: a commit that changes a published snapshot, or the answers of a published join."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.digest import Digester
from replay_pipeline.errors import BuildError, DamageError, UsageError
from replay_pipeline.intake.commit_plan import CommitPlan
from replay_pipeline.intake.context import IngestContext
from replay_pipeline.intake.results import describe_partitions
from replay_pipeline.project.columns import sql_type
from replay_pipeline.project.keys import calendar_of, unqualified
from replay_pipeline.store.history import History, in_reach
from replay_pipeline.store.ledger import ModelVersion
from replay_pipeline.timeline.as_of import RowVersions
from replay_pipeline.timeline.declared_joins import DeclaredJoin
from replay_pipeline.timeline.series import SnapshotSeries
from replay_pipeline.wording import format_list

Cutoffs = dict[str, datetime]
Scope = tuple[str, ...] | None


@dataclass(frozen=True)
class Backdating:
    """The published partitions that a commit changes: all of them, those whose snapshot changes, and by join."""

    partitions: list[str]
    snapshots: list[str]
    joins: dict[str, list[str]]

    @property
    def fields(self) -> dict[str, Any]:
        """The fields that the commit records."""
        apart = {"backdated_snapshots": self.snapshots, "backdated_joins": self.joins} if self.joins else {}
        return {"backdated": self.partitions, **apart}

    def __str__(self) -> str:
        """The changed partitions, and any join whose answers changed although the snapshot did not."""
        joins = [name for name, keys in self.joins.items() if not set(keys) <= set(self.snapshots)]
        return describe_partitions(self.partitions) + (f", in the answers of {format_list(joins)}" if joins else "")


@dataclass(frozen=True)
class _PublishedJoin:
    name: str
    calendar: str
    definition: str
    scopes: tuple[tuple[str, Scope], ...]


def backdating(ctx: IngestContext, history: History, plan: CommitPlan, *others: CommitPlan) -> Backdating:
    """Each partition is compared for the tenants that it was published for. `others` are compared as snapshots too."""
    cutoffs = {key: cutoff for key, cutoff in history.cutoffs.items() if in_reach(plan.earliest, cutoff)}
    snapshots = {key for each in (plan, *others) for key in _changed_snapshots(ctx, history, each, cutoffs)}
    joins: dict[str, set[str]] = {}
    for join, published in _published_joins(ctx, history, cutoffs).items():
        if changed := _changed_answers(ctx, history, plan, join, published):
            joins.setdefault(join.name, set()).update(changed)

    def in_order(keys: set[str]) -> list[str]:
        return sorted(keys, key=lambda key: (cutoffs[key], key))

    by_join = {name: in_order(joins[name]) for name in sorted(joins)}
    return Backdating(in_order(snapshots.union(*joins.values())), in_order(snapshots), by_join)


def _changed_snapshots(ctx: IngestContext, history: History, plan: CommitPlan, cutoffs: Cutoffs) -> Iterator[str]:
    scopes: dict[Scope, Cutoffs] = {}
    for key, cutoff in cutoffs.items():
        scopes.setdefault(_scope(history.sealed[key].tenants), {})[key] = cutoff
    for tenants, own in scopes.items():
        before, after = (
            SnapshotSeries(lambda: ctx.db, each.within(tenants), own.values()) for each in (plan.before, plan.after)
        )
        yield from (key for key, cutoff in own.items() if before.digest(cutoff) != after.digest(cutoff))
        before.close()
        after.close()


def _published_joins(ctx: IngestContext, history: History, cutoffs: Cutoffs) -> dict[_PublishedJoin, Cutoffs]:
    """The published joins that read this source, each with the partitions that have it."""
    found: dict[_PublishedJoin, Cutoffs] = {}
    ctx.store.read_ahead(cutoffs)
    for key, cutoff in cutoffs.items():
        for join in _joins_of(ctx, history, key):
            found.setdefault(join, {})[key] = cutoff
    return found


def _joins_of(ctx: IngestContext, history: History, key: str) -> Iterator[_PublishedJoin]:
    """A partition's joins, from its ledger and from its seals.

    Both are needed: older releases sealed no joins, and a join that is being published is not in the ledger yet.
    """
    entries = []
    with suppress(DamageError):  # a damaged ledger fails its own partition, and must not fail the ingest
        entries = ctx.store.ledger(key).entries
    newest = {asset: entry for entry in entries for asset in entry.versions}
    names, calendar = set(ctx.store.names.all(ctx.name)), calendar_of(key)
    for name, entry in newest.items():
        version = entry.versions[name]
        if isinstance(version, ModelVersion) and version.is_join and names & version.inputs.keys():
            scopes = ((source, _scope(read.pin.tenants)) for source, read in version.inputs.items() if read.pin)
            yield _PublishedJoin(name, calendar, version.definition, tuple(sorted(scopes)))
    for name, seal in history.sealed_joins.get(key, {}).items():
        if name not in newest or newest[name].positions.get(ctx.name, 0) < seal.position:
            sources = ctx.declared_join(seal.joins[name], calendar).sources
            seals = {each: seal if each in names else ctx.store.history(each).sealed.get(key, seal) for each in sources}
            scopes = ((source, _scope(each.tenants)) for source, each in seals.items())
            yield _PublishedJoin(name, calendar, seal.joins[name], tuple(sorted(scopes)))


def _changed_answers(
    ctx: IngestContext, history: History, plan: CommitPlan, published: _PublishedJoin, cutoffs: Cutoffs
) -> list[str]:
    """The partitions where the join's answers change. Its other sources are read with their current history."""
    join, scopes = ctx.declared_join(published.definition, published.calendar), dict(published.scopes)
    name = next(each for each in join.sources if each in ctx.store.names.all(ctx.name))
    others = {source: _current_versions(ctx, source, scopes[source]) for source in join.sources if source != name}
    own = (
        replace(each, sealed=history.cutoffs).within(scopes[name]) for each in plan.whole or (plan.before, plan.after)
    )
    try:
        before, after = (_hashed_answers(ctx.db, join, others | {name: each}, cutoffs) for each in own)
    except (BuildError, UsageError):  # the join no longer fits the project, so assume that all its answers change
        return list(cutoffs)
    with duck.registered(ctx.db, {"_before": before, "_after": after}):
        differing = "(FROM _before EXCEPT ALL FROM _after) UNION ALL (FROM _after EXCEPT ALL FROM _before)"
        changed = {label for (label,) in duck.rows(ctx.db, f"SELECT DISTINCT _partition FROM ({differing})")}
    return [key for key in cutoffs if unqualified(key) in changed]


def _current_versions(ctx: IngestContext, source: str, tenants: Scope) -> RowVersions:
    """A source that has left the project keeps the columns of its last delivery."""
    history = ctx.store.history(source)
    columns = {name: sql_type(kind) for each in history.deliveries[-1:] for name, kind in each.columns.items()}
    if source in ctx.config.sources:
        columns = ctx.config.sources[source].snapshot_columns
    return RowVersions.of(ctx.store.blobs, history, columns, tenants)


def _hashed_answers(
    db: duck.Connection, join: DeclaredJoin, sources: Mapping[str, RowVersions], cutoffs: Cutoffs
) -> pa.Table:
    """Each row's partition and the hash that a digest takes of it, so that a rerun tells rows apart in the same way."""
    parts = join.answers(db, sources, list(cutoffs.values()))
    columns = [parts[0]["_partition"], *(column for part in parts for column in part.columns)]
    answers = pa.Table.from_arrays(columns, names=["_partition", *(f"c{n}" for n in range(1, len(columns)))])
    with duck.registered(db, {"_answers": answers}):
        row_hash = Digester(db, "FROM _answers").row_hash
        return db.sql(f"SELECT _partition, ({row_hash})::VARCHAR AS _hash FROM _answers").to_arrow_table()


def _scope(tenants: list[str] | None) -> Scope:
    return tuple(tenants) if tenants else None
