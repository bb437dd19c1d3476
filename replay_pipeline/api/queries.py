"""The commands that only read. Rows come as Arrow tables, so nothing here needs pandas."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from replay_pipeline import clock, duck
from replay_pipeline.analysis import decisions as joining
from replay_pipeline.analysis import queries
from replay_pipeline.analysis.decisions import Decisions, lookup_for
from replay_pipeline.analysis.leakage import Leakage
from replay_pipeline.analysis.leakage import leakage as find_leakage
from replay_pipeline.analysis.read_scope import ReadScope
from replay_pipeline.api.attempts import attempted
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import DamageError, UsageError
from replay_pipeline.exports import exported_models
from replay_pipeline.exports.backlog import backlog
from replay_pipeline.intake.advice import advice
from replay_pipeline.intake.availability import time_from_path
from replay_pipeline.intake.ingest import ingest
from replay_pipeline.intake.pending import file_query, listed_paths
from replay_pipeline.options import JoinOptions, Location, Names, ReadOptions, Selection, names_of
from replay_pipeline.project.dagster_cadence import require_dagster_keys
from replay_pipeline.project.keys import BASE, chosen_calendar, qualified, unqualified
from replay_pipeline.project.loading import expand_env
from replay_pipeline.runs.audit import removed
from replay_pipeline.runs.audit import versions as audit
from replay_pipeline.runs.audit.differences import Difference, combined
from replay_pipeline.runs.audit.fsck import Inspection
from replay_pipeline.runs.audit.fsck import fsck as inspect_store
from replay_pipeline.runs.audit.status import COLUMNS as STATUS_COLUMNS
from replay_pipeline.runs.audit.status import status as status_rows
from replay_pipeline.runs.audit.status import unfinished_erasure
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store import StoreView
from replay_pipeline.store.refusals import problem_of
from replay_pipeline.timeline.gaps import pressing_refusals

if TYPE_CHECKING:
    from replay_pipeline.analysis.probe.models import Finding
    from replay_pipeline.analysis.revisions import Revisions


class RefusedFile(NamedTuple):
    source: str
    path: str
    problem: str


def check(project: ProjectContext, *, checks_apart: bool = False) -> pa.Table:
    """Validate the project file and the models, and list the assets. Builds nothing.

    With `checks_apart`, what only a model's checks read is in `checks_read`, and not in `reads`.
    """
    config = project.config
    for calendar in config.calendars.values():
        require_dagster_keys(calendar)
    graph, rows = project.graph(), []
    graph.prepare(graph.assets)
    graph.require_sound(graph.assets)
    for export in config.settings.exports:
        exported_models(graph, export)
    store = project.view()
    how = {name: way for each in reversed(graph.on_each()) for name, way in each.ways().items()}
    for name in graph.assets:
        reads = graph.models[name].reads if checks_apart and name in graph.models else graph.reads(name)
        row: dict[str, object] = {
            "asset": name,
            "reads": [*map(str, reads)],
            "checks_read": [str(each) for each in graph.reads(name) if each not in reads],
            "columns": [*graph.columns.get(name, ())],
            "calendars": graph.calendars.of(name),
        }
        if source := config.sources.get(name):
            time_from_path(config, name)
            expand_env(source.url or "", f"sources.{name}.url")
            if source.query and source.path:
                with duck.connect() as db:
                    file_query(db, name, source)
            with suppress(DamageError):  # it is raised again for whatever needs this source
                for warning in advice(config, name, store.history(name)):
                    project.warn(warning)
            has_files = source.path and source.available.rule != "delta"
            row |= {"kind": source.kind, "files": len(listed_paths(config, name)) if has_files else None}
        else:
            row |= {"kind": graph.models[name].kind, **how[name]._asdict()}
            row |= {"stands_in_for": graph.dbt.stand_ins.get(name)}
        rows.append(row)
    kinds = {"asset": "VARCHAR", "kind": "VARCHAR", "files": "BIGINT", "reads": "VARCHAR[]", "columns": "VARCHAR[]"}
    kinds |= {"calendars": "VARCHAR[]"} if config.settings.calendars else {}
    texts = ["computed", "because", *(["stands_in_for"] if graph.dbt.stand_ins else [])]
    apart = {"checks_read": "VARCHAR[]"} if checks_apart else {}
    return duck.tabulate(rows, kinds | dict.fromkeys(texts, "VARCHAR") | apart)


@attempted
def deliveries(project: ProjectContext, workspace: Workspace, source: str) -> pa.Table:
    """Everything that arrived for a source, and what became of it."""
    return duck.tabulate(queries.deliveries(project.config, workspace.store, source), queries.DELIVERY_COLUMNS)


@attempted
def asof(project: ProjectContext, workspace: Workspace, source: str, options: ReadOptions) -> pa.Table:
    """A source's snapshot, sorted by identity: at a cutoff, or as a published partition read it."""
    return queries.asof(_scope(project, workspace, options), source)


@attempted
def query(
    project: ProjectContext, workspace: Workspace, sql: str, options: ReadOptions, *, published: bool = False
) -> pa.Table:
    """A SELECT over the snapshots at a cutoff or, with `published`, over the warehouse."""
    scope = _scope(project, workspace, options)
    if not published:
        return queries.query(scope, sql)
    if any(each is not None for each in (options.at, options.received_by, options.partition)):
        raise UsageError(
            "--published reads every published partition.", "Leave out --at, --received-by and --partition."
        )
    return queries.query_published(project.graph(), scope.store, sql, scope.tenants)


@attempted
def history(
    project: ProjectContext, workspace: Workspace, source: str, where: Mapping[str, object], options: ReadOptions
) -> pa.Table:
    """Every version of the rows that match `where`, a mapping from column to value, with its times and file."""
    return queries.history(_scope(project, workspace, replace(options, all_tenants=not options.tenant)), source, where)


def status(project: ProjectContext, selection: Selection) -> pa.Table:
    """What is published, missing, backdated, not exported or last seen to mismatch. Computes nothing."""
    partitions = project.closed(selection, clock.now())
    graph = project.graph()
    project.warn_if_missing(store := project.view())
    assets = removed.with_removed(graph, store, partitions, selection)
    exports = backlog(graph, store, assets)
    for note in filter(None, [*removed.notes(graph, store, []), unfinished_erasure(store), *exports.warnings]):
        project.warn(note)
    rows = status_rows(graph, store, partitions, assets, exports.lacking)
    return duck.tabulate((row for row in rows if selection.assets or row["status"] != "retired"), STATUS_COLUMNS)


def refusals(project: ProjectContext) -> list[RefusedFile]:
    """The refused deliveries that still leave a gap."""
    store, config, now = project.view(), project.config, clock.now()
    return [
        RefusedFile(name, refusal.origin.path, problem_of(store.blobs, refusal))
        for name in config.sources
        for refusal in pressing_refusals(config, name, store.history(name), now)
    ]


@attempted
def show(
    project: ProjectContext,
    workspace: Workspace,
    asset: str,
    key: str,
    version: int | None = None,
    tenant: Names = None,
    calendar: str | None = None,
) -> pa.Table:
    """A published partition, by default its newest version."""
    partition = project.partition(key, asset, calendar)
    return audit.show(workspace.on(partition.calendar), partition, asset, version, names_of(tenant))


def log(project: ProjectContext, asset: str, key: str, calendar: str | None = None) -> pa.Table:
    """Each version's digest, pin, definition, time, author and reason, and the reruns since."""
    return duck.tabulate(audit.log(project.view(), project.partition(key, asset, calendar), asset), audit.LOG_COLUMNS)


@attempted
def diff(
    project: ProjectContext,
    workspace: Workspace,
    asset: str,
    key: str | Selection,
    versions: tuple[int, int] | None,
    tenant: Names,
) -> Difference:
    """The rows added, removed and changed between a published partition and a rerun, or between two versions.

    A range covers those of its partitions that have the asset, at those versions.
    """
    workspace, store, tenants = workspace.with_graph(graph := project.graph()), workspace.store, names_of(tenant)
    if not isinstance(key, Selection):
        partition = project.partition(key, asset)
        (found,) = audit.diffs(workspace.on(partition.calendar), [partition], asset, versions, tenants)
        return found
    partitions, needed = project.published(key, store), max(versions or [1])
    store.read_ahead(each.key for each in partitions)
    if not (partitions := [each for each in partitions if len(store.ledger(each.key).versions(asset)) >= needed]):
        graph.select([asset], removed.removed_assets(graph, store, project.published(key, store), retired=True))
        raise UsageError(f"No partition in this range has version {needed} of {asset}.", "`replay status` shows them.")
    by_key, progress = dict[str, Difference](), project.progress_of("diff")
    for each, own in workspace.split(partitions):
        for found, partition in zip(audit.diffs(each, own, asset, versions, tenants), own, strict=True):
            by_key[partition.key] = found
            if progress:
                progress(len(by_key), len(partitions))
    with duck.connect(project.config.settings.project.timezone) as db:
        return combined(db, by_key, with_calendar=bool(project.config.settings.calendars))


def key_or_range(key: str | None, start: str | None, end: str | None, calendar: str | None) -> str | Selection:
    if key is not None and (start or end):
        raise UsageError("Give either a partition's key or a range (--from, --to).")
    if key is None:
        return Selection(start, end, calendar=calendar)
    return qualified(chosen_calendar(calendar, str(key)) or BASE, unqualified(str(key)))


def fsck(project: ProjectContext) -> Inspection:
    """Check every stored file and record."""
    project.warn_if_missing(store := StoreView.of(project.config))
    return inspect_store(store)


@attempted
def probe(project: ProjectContext, workspace: Workspace, selection: Selection, tenant: Names) -> "list[Finding]":
    """Build models under other clocks, host zones, hash seeds and row orders. New files are read, and not stored."""
    from replay_pipeline.analysis.probe.models import probe

    graph = project.graph()
    partitions = project.closed(selection, clock.now())
    models = [name for name in graph.with_ancestors(project.select(graph, selection)) if name in graph.models]
    with workspace.with_graph(graph).scratch() as scratch:
        for name in graph.sources_of(models):
            ingest(project.config, scratch.store, name)
        return [
            replace(finding, asset=qualified(own[0].calendar, finding.asset))
            for each, own in scratch.split(partitions)
            if (probed := [name for name in models if name in each.graph])
            for finding in probe(each, own, probed, names_of(tenant), project.progress_of("probe"))
        ]


@attempted
def join(
    project: ProjectContext,
    workspace: Workspace,
    source: str,
    decisions: Location | pa.Table,
    how: JoinOptions,
    options: ReadOptions,
) -> pa.Table:
    """Give each decision the fact that was known at its own time: one row for each, in order."""
    scope, lookup = _scope(project, workspace, options), lookup_for(project.config, source, how)
    return joining.join(scope, Decisions.of(decisions, how.at, how.read), lookup)


@attempted
def leakage(
    project: ProjectContext,
    workspace: Workspace,
    source: str,
    decisions: Location | pa.Table,
    how: JoinOptions,
    options: ReadOptions,
) -> Leakage:
    """The decisions that a join on today's data would answer differently, and why."""
    scope, lookup = _scope(project, workspace, options), lookup_for(project.config, source, how)
    return find_leakage(scope, Decisions.of(decisions, how.at, how.read), lookup)


@attempted
def revisions(project: ProjectContext, workspace: Workspace, source: str, options: ReadOptions) -> "Revisions":
    """Arrival lag, revisions, time to settle, and the `cutoff_offset` that would have caught first arrivals."""
    from replay_pipeline.analysis.revisions import revisions

    return revisions(_scope(project, workspace, options), source)


@attempted
def report(
    project: ProjectContext, workspace: Workspace, output: Location, tenant: Names, *, hindsight: bool = False
) -> Path:
    """Write one self-contained HTML page on the whole project, and return its path."""
    from replay_pipeline.analysis.report import write_report

    write_report(workspace.with_graph(project.graph()), names_of(tenant), Path(output), hindsight=hindsight)
    return Path(output)


def _scope(project: ProjectContext, workspace: Workspace, options: ReadOptions) -> ReadScope:
    for moment in (options.at, options.received_by):
        if isinstance(moment, datetime) and moment.tzinfo is None and moment.time() == time():
            day = moment.date()
            project.warn(
                f"{moment} is the start of {day}, while the date alone means its end. For the end, pass '{day}' or a "
                f"date. For the start, and no warning, pass '{day}T00:00'."
            )
    calendar = chosen_calendar(options.calendar, options.partition) or BASE
    options = replace(options, partition=options.partition and project.key(options.partition, options.of, calendar))
    return ReadScope(workspace.on(calendar), options)
