"""The one definition of backdating: a commit changes something published, be it a snapshot or a join's answers."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.digest import Digester
from replay_pipeline.errors import BuildError, DamageError, UsageError
from replay_pipeline.intake.plan import Plan
from replay_pipeline.intake.workspace import Workspace
from replay_pipeline.project.columns import sql_type
from replay_pipeline.project.times import microseconds
from replay_pipeline.store.history import History, in_reach
from replay_pipeline.store.ledger import ModelVersion
from replay_pipeline.timeline.as_of import RowVersions
from replay_pipeline.timeline.declared_joins import DeclaredJoin
from replay_pipeline.timeline.series import SnapshotSeries

Cutoffs = dict[str, datetime]
Scope = tuple[str, ...] | None


@dataclass(frozen=True)
class Backdating:
    """The published partitions that a commit changes: all of them, those by their snapshot, and those by each join."""

    partitions: list[str]
    snapshots: list[str]
    joins: dict[str, list[str]]

    @property
    def fields(self) -> dict[str, Any]:
        """As the commit records it."""
        apart = {"backdated_snapshots": self.snapshots, "backdated_joins": self.joins} if self.joins else {}
        return {"backdated": self.partitions, **apart}


@dataclass(frozen=True)
class _PublishedJoin:
    name: str
    definition: str
    scopes: tuple[tuple[str, Scope], ...]


def backdating(work: Workspace, history: History, plan: Plan) -> Backdating:
    """Each partition is judged within the tenant scope that it was published for."""
    cutoffs = {key: cutoff for key, cutoff in history.cutoffs.items() if in_reach(plan.earliest, cutoff)}
    snapshots = set(_changed_snapshots(work, history, plan, cutoffs))
    joins: dict[str, set[str]] = {}
    for join, published in _published_joins(work, history, cutoffs).items():
        if changed := _changed_answers(work, history, plan, join, published):
            joins.setdefault(join.name, set()).update(changed)

    def in_order(keys: set[str]) -> list[str]:
        return sorted(keys, key=cutoffs.__getitem__)

    by_join = {name: in_order(joins[name]) for name in sorted(joins)}
    return Backdating(in_order(snapshots.union(*joins.values())), in_order(snapshots), by_join)


def _changed_snapshots(work: Workspace, history: History, plan: Plan, cutoffs: Cutoffs) -> Iterator[str]:
    scopes: dict[Scope, Cutoffs] = {}
    for key, cutoff in cutoffs.items():
        scopes.setdefault(_scope(history.sealed[key].tenants), {})[key] = cutoff
    for tenants, own in scopes.items():
        before, after = (
            SnapshotSeries(work.db, threading.RLock(), work.ranked(query).within(tenants), own.values())
            for query in (plan.before, plan.after)
        )
        yield from (key for key, cutoff in own.items() if before.digest(cutoff) != after.digest(cutoff))
        before.close()
        after.close()


def _published_joins(work: Workspace, history: History, cutoffs: Cutoffs) -> dict[_PublishedJoin, Cutoffs]:
    """The joins that read this source, each with those of the partitions that hold it."""
    found: dict[_PublishedJoin, Cutoffs] = {}
    work.store.read_ahead(cutoffs)
    for key, cutoff in cutoffs.items():
        for join in _joins_of(work, history, key):
            found.setdefault(join, {})[key] = cutoff
    return found


def _joins_of(work: Workspace, history: History, key: str) -> Iterator[_PublishedJoin]:
    """The ledger knows what a release that sealed no joins has published, and a seal what is about to be."""
    entries = []
    with suppress(DamageError):  # that fails the partition, and must not stop the others by failing the ingest
        entries = work.store.ledger(key).entries
    newest = {asset: entry for entry in entries for asset in entry.versions}
    for name, entry in newest.items():
        version = entry.versions[name]
        if isinstance(version, ModelVersion) and version.is_join and work.name in version.inputs:
            scopes = ((source, _scope(read.pin.tenants)) for source, read in version.inputs.items() if read.pin)
            yield _PublishedJoin(name, version.definition, tuple(sorted(scopes)))
    for name, seal in history.sealed_joins.get(key, {}).items():
        if name not in newest or newest[name].positions.get(work.name, 0) < seal.position:
            sources = work.declared_join(seal.joins[name]).sources
            seals = {source: work.store.history(source).sealed.get(key, seal) for source in sources} | {work.name: seal}
            scopes = ((source, _scope(each.tenants)) for source, each in seals.items())
            yield _PublishedJoin(name, seal.joins[name], tuple(sorted(scopes)))


def _changed_answers(
    work: Workspace, history: History, plan: Plan, published: _PublishedJoin, cutoffs: Cutoffs
) -> list[str]:
    """The join's other sources are taken as they stand."""
    join, scopes = work.declared_join(published.definition), dict(published.scopes)
    others = {source: _standing(work, source, scopes[source]) for source in join.sources if source != work.name}
    own = (replace(work.ranked(query), sealed=history.cutoffs).within(scopes[work.name]) for query in plan.whole(work))
    try:
        before, after = (_hashed_answers(work.db, join, others | {work.name: each}, cutoffs) for each in own)
    except (BuildError, UsageError):  # the join no longer fits the project, so nothing shows that its answers stand
        return list(cutoffs)
    with duck.registered(work.db, {"_before": before, "_after": after}):
        differing = "(FROM _before EXCEPT ALL FROM _after) UNION ALL (FROM _after EXCEPT ALL FROM _before)"
        changed = {cutoff for (cutoff,) in duck.rows(work.db, f"SELECT DISTINCT _cutoff FROM ({differing})")}
    return [key for key, cutoff in cutoffs.items() if microseconds(cutoff) in changed]


def _standing(work: Workspace, source: str, tenants: Scope) -> RowVersions:
    """A source that has left the project keeps the columns of its last delivery."""
    history = work.store.history(source)
    columns = {name: sql_type(kind) for each in history.deliveries[-1:] for name, kind in each.columns.items()}
    if source in work.config.sources:
        columns = work.config.sources[source].snapshot_columns
    return RowVersions.of(work.store.blobs, history, columns, tenants)


def _hashed_answers(
    db: duck.Connection, join: DeclaredJoin, sources: Mapping[str, RowVersions], cutoffs: Cutoffs
) -> pa.Table:
    """Each row's cutoff and the hash that a digest takes of it, so that a rerun tells rows apart in the same way."""
    parts = join.answers(db, sources, list(cutoffs.values()))
    columns = [parts[0]["_cutoff"], *(column for part in parts for column in part.columns)]
    answers = pa.Table.from_arrays(columns, names=["_cutoff", *(f"c{n}" for n in range(1, len(columns)))])
    with duck.registered(db, {"_answers": answers}):
        row_hash = Digester(db, "FROM _answers").row_hash
        return db.sql(f"SELECT _cutoff, ({row_hash})::VARCHAR AS _hash FROM _answers").to_arrow_table()


def _scope(tenants: list[str] | None) -> Scope:
    return tuple(tenants) if tenants else None
