"""The commands that write to the store: ingest, revoke, backfill, verify, restate and acknowledge. And export."""

import logging
import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path

from replay_pipeline.alerts import Alerts
from replay_pipeline.api import dbt
from replay_pipeline.api.attempts import attempted, attempted_as_stored, require_erased
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.errors import DamageError, InputError, Outdated, ProjectError, ReplayError, UsageError
from replay_pipeline.exports import Exported, exported_models, exports_of
from replay_pipeline.exports import update as update_export
from replay_pipeline.intake.advice import advice
from replay_pipeline.intake.ingest import Ingested
from replay_pipeline.intake.ingest import ingest as ingest_source
from replay_pipeline.intake.reread import reread as reread_source
from replay_pipeline.intake.revoke import Revoked
from replay_pipeline.intake.revoke import revoke as revoke_delivery
from replay_pipeline.models.graph import Graph
from replay_pipeline.options import Location, Moment, Names, RunOptions, Selection, names_of
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.times import parse_time
from replay_pipeline.runs import reruns
from replay_pipeline.runs.audit import removed
from replay_pipeline.runs.audit.status import unfinished_erasure
from replay_pipeline.runs.backfill import backfill as backfill_partitions
from replay_pipeline.runs.backfill import in_turn
from replay_pipeline.runs.execution.cluster import run_distributed
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.recorded.without_dbt import graph_without_dbt
from replay_pipeline.runs.restate import restate as restate_partitions
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store import Store, checked_reason

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BackfillPlan:
    """The sources to ingest, the partitions and assets to build, and then the exports to update."""

    sources: list[str]
    partitions: list[Partition]
    assets: list[str]
    exports: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class BackfillResult:
    sources: list[str]
    ingested: list[Ingested]
    outcomes: list[Outcome]
    exported: list[Exported] = field(default_factory=list)


@attempted_as_stored
def ingest(
    project: ProjectContext,
    workspace: Workspace,
    source: Names = None,
    files: Location | Sequence[Location] = (),
    *,
    available_at: Moment | None = None,
    dry_run: bool = False,
    reread: bool = False,
    accept: Location | None = None,
) -> list[Ingested]:
    """Commit what is new. A refused delivery has the status `refused`, and does not stop the others.

    With `reread`, the stored deliveries are first read again under today's settings. `accept` is the path or commit of
    one delivery that may retract more than `max_vanish`.
    """
    config = project.config
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else [Path(file) for file in files]
    names = list(config.sources) if source is None else names_of(source)
    handle = None if accept is None else str(accept)
    if (paths or available_at is not None or handle is not None) and len(names) != 1:
        raise UsageError("Files, --available-at and --accept are for one source.", "Name the source.")
    if reread and available_at is not None:
        raise UsageError("A reread keeps each delivery's time.", "Leave out --available-at.")
    results, real = list[Ingested](), workspace.store
    if not reread:
        project.check_sources(real)
    with real.scratch() if dry_run else nullcontext(real) as store:
        for name in names:
            zone = config.settings.zone_of(config.source(name))
            time = None if available_at is None else parse_time(available_at, zone)
            _log.info("Ingesting %s", name)
            if store.id:
                store.create()
            own, progress = list[Ingested](), project.progress_of(f"ingest {name}")
            try:
                own += (
                    reread_source(config, store, name, paths, project.progress_of(f"reread {name}")) if reread else []
                )
                if not (reread and paths):
                    again = {each.file for each in own}
                    new = ingest_source(config, store, name, paths, time, progress, accept=handle, whole=reread)
                    own += [each for each in new if each.status != "unchanged" or each.file not in again]
            except InputError as error:
                own.append(Ingested(name, error.file, "refused", error=str(error)))
            results += own
            store.record_heads()
            for warning in advice(config, name, store.history(name)):
                project.warn(warning)
    if not dry_run:
        _alerts(project, real).after_ingest(names, results, listed=not paths)
    return results


@attempted
def revoke(
    project: ProjectContext,
    workspace: Workspace,
    source: str,
    file: Location,
    *,
    reason: str,
    delivery: str | int | None = None,
) -> Revoked:
    """Withdraw a path's newest delivery, or the one named. It is not ingested again."""
    store, named = workspace.store, None if delivery is None else str(delivery)
    revoked = revoke_delivery(project.config, store, source, Path(file), checked_reason(reason), named)
    store.record_heads()
    _alerts(project, store).after_ingest([source], [], listed=True)  # it may have ended an event
    return revoked


def plan_backfill(
    project: ProjectContext,
    selection: Selection,
    options: RunOptions,
    *,
    with_ingest: bool = True,
    with_export: bool = False,
) -> BackfillPlan:
    """A bad range or model is refused here, before anything is ingested."""
    partitions = project.closed(selection, options.now)
    graph = _graph_or_alert(project)
    graph.require_sound(assets := project.select(graph, selection))
    if calendar := project.resolved(selection).calendar:
        assets = [name for name in assets if name in graph.on(calendar)]
    exports = exports_of(graph, assets) if with_export else []
    return BackfillPlan(graph.sources_of(assets) if with_ingest else [], partitions, assets, exports)


def backfill(
    project: ProjectContext,
    selection: Selection,
    options: RunOptions,
    *,
    with_ingest: bool = True,
    with_export: bool = False,
) -> BackfillResult:
    """Ingest, then publish what is missing and rerun what is there."""
    plan = plan_backfill(project, selection, options, with_ingest=with_ingest, with_export=with_export)
    with project.sharing_store():
        ingested = ingest(project, plan.sources)
        outcomes = build(project, plan.partitions, plan.assets, options)
        return BackfillResult(plan.sources, ingested, outcomes, export(project, plan.exports))


@attempted
def build(
    project: ProjectContext, workspace: Workspace, partitions: Sequence[Partition], assets: Names, options: RunOptions
) -> list[Outcome]:
    """Publish what is missing and rerun what is there, from the history as it stands."""
    workspace, store = workspace.with_graph(graph := project.graph()), workspace.store
    require_erased(project, workspace)
    options = replace(options, progress=project.progress_of("backfill"))
    done: dict[tuple[str, str], Outcome] = {}
    for each, own, selected in in_turn(workspace, partitions, graph.select(names_of(assets)), options.now, done):
        dbt.compare_first(project, each, own, selected, options, only_missing=True)
        for outcome in run_distributed(backfill_partitions, each, own, selected, options):
            if (place := (outcome.partition, outcome.asset)) not in done or outcome.status != "match":
                done[place] = outcome
    dbt.name_uncompared(project, workspace, outcomes := list(done.values()))
    for note in removed.notes(graph, store, partitions):
        project.warn(note)
    _alerts(project, store).after_run(graph, outcomes, options.now)
    _refresh_warehouse(workspace, outcomes)
    return outcomes


@attempted
def verify(
    project: ProjectContext,
    workspace: Workspace,
    selection: Selection,
    options: RunOptions,
    *,
    pinned: bool = False,
    recorded_env: bool = False,
    with_dbt: bool = False,
) -> list[Outcome]:
    """Rerun what is published, from today's history and code or, with `pinned`, from the recorded pin and SQL.

    With `recorded_env`, that is on the recorded libraries and with the recorded Python, and nothing is recorded.
    """
    if with_dbt and (pinned or recorded_env):
        raise UsageError("--dbt compares today's models, and not the recorded ones.", "Leave out --pinned.")
    if with_dbt:
        return dbt.compare(project, workspace, selection, options)
    if recorded_env and not pinned:
        raise UsageError("--recorded-env reruns a version as it was recorded.", "Add --pinned.")
    options = replace(options, record=options.record and not recorded_env)
    project.warn_if_missing(store := workspace.store)
    if options.record:
        require_erased(project, workspace)
    elif warning := unfinished_erasure(store):
        project.warn(warning)
    partitions = project.published(selection, store)
    recorded_code = project.recorded_code or recorded_env
    if pinned and project.config.settings.dbt:
        graph = graph_without_dbt(project.config, store, partitions)
    else:  # where all that runs is recorded, today's models need not import
        graph = _graph_or_alert(project, record=options.record, lenient=pinned and recorded_code)
    workspace = Workspace.of(graph, store, recorded_code)
    assets, outcomes = removed.with_removed(graph, store, partitions, selection), []
    options = replace(options, progress=project.progress_of("verify"), record_if_possible=True)
    for each, own in workspace.split(partitions):
        selected = [asset for asset in assets if pinned or asset in each.graph]
        outcomes += run_distributed(partial(reruns.verify, pinned=pinned), each, own, selected, options)
    if recorded_env:
        from replay_pipeline.runs.recorded.on_libraries import on_recorded_libraries

        outcomes = on_recorded_libraries(workspace, outcomes, options)
    for note in removed.notes(graph, store, [] if pinned else partitions):
        project.warn(note)
    if problem := next((outcome.unrecorded for outcome in outcomes if outcome.unrecorded), None):
        project.warn(f"{problem} So these verdicts are not recorded, as with --no-record.")
    _alerts(project, store).after_run(graph, outcomes, options.now, pinned=pinned, record=options.record)
    return outcomes


@attempted
def try_again(
    project: ProjectContext, workspace: Workspace, partitions: Sequence[Partition], assets: list[str]
) -> list[Outcome]:
    """Reruns that leave no record and send no alert, for the errors that the ledger does not hold."""
    runs = (
        reruns.verify(*each, assets, RunOptions(record=False), pinned=False) for each in workspace.split(partitions)
    )
    return list(chain(*runs))


@attempted
def restate(
    project: ProjectContext,
    workspace: Workspace,
    selection: Selection,
    options: RunOptions,
    *,
    reason: str,
    keep_inputs: bool = False,
    dry_run: bool = False,
) -> list[Outcome]:
    """Publish a new version of each partition that differs, and of what depends on it."""
    _require_range_or_all(selection)
    options = replace(options, progress=project.progress_of("restate"))
    if not dry_run:
        require_erased(project, workspace)
    workspace = workspace.with_graph(graph := project.graph())
    with workspace.scratch() if dry_run else nullcontext(workspace) as own:
        partitions, assets = project.published(selection, own.store), project.select(graph, selection)
        for each, some in own.split(partitions):
            dbt.compare_first(project, each, some, [name for name in assets if name in each.graph], options)
        outcomes = restate_partitions(own, partitions, assets, options, checked_reason(reason), keep_inputs)
        dbt.name_uncompared(project, own, outcomes)
    if not dry_run:
        # On the recorded pins, a match says nothing about today's history.
        telling = [outcome for outcome in outcomes if not (keep_inputs and outcome.status == "match")]
        _alerts(project, workspace.store).after_run(graph, telling, options.now)
        _refresh_warehouse(workspace, outcomes)
    return outcomes


@attempted
def acknowledge(
    project: ProjectContext, workspace: Workspace, selection: Selection, options: RunOptions, *, reason: str
) -> list[Outcome]:
    """Accept the present mismatches without publishing, and retire removed models."""
    _require_range_or_all(selection)
    workspace, store = workspace.with_graph(graph := project.graph()), workspace.store
    require_erased(project, workspace)
    partitions = project.published(selection, store)
    assets, reason = removed.with_removed(graph, store, partitions, selection), checked_reason(reason)
    options = replace(options, progress=project.progress_of("acknowledge"))
    outcomes = [*chain(*(reruns.acknowledge(*each, assets, options, reason) for each in workspace.split(partitions)))]
    _alerts(project, store).after_run(graph, outcomes, options.now)
    return outcomes


def check_alerts(project: ProjectContext, now: datetime) -> None:
    """Alert about overdue partitions, and send the alerts that could not be sent before."""
    graph = None
    with suppress(ProjectError):
        graph = _graph_or_alert(project)
    _alerts(project, Store.of(project.config)).without_run(graph, now)


def _graph_or_alert(project: ProjectContext, *, record: bool = True, lenient: bool = False) -> Graph:
    try:
        return project.graph(lenient=lenient)
    except ProjectError as error:
        if project.config.settings.alerts:
            with suppress(ReplayError):  # of the store, which must not hide this one
                _alerts(project, Store.of(project.config)).after_invalid_models(error, record=record)
        raise


def _alerts(project: ProjectContext, store: Store) -> Alerts:
    return Alerts(project.config, store, project.warn)


def export(project: ProjectContext, name: Names = None) -> list[Exported]:
    """Bring these exports, or else all, up to date. One that fails has the status `failed`, and stops no other."""
    names = list(project.config.settings.exports) if name is None else names_of(name)
    return _export(project, names) if names else []


@attempted_as_stored
def _export(project: ProjectContext, workspace: Workspace, names: list[str]) -> list[Exported]:
    workspace = workspace.with_graph(graph := project.graph())
    project.warn_if_missing(store := workspace.store)
    for each in names:
        exported_models(graph, each)
    results = [done for each in names for done in update_export(workspace, each, project.progress_of(f"export {each}"))]
    if store.is_outdated(by_erasure=not any(each.error for each in results)):  # it may have written erased rows
        raise Outdated
    return results


def export_after(project: ProjectContext, outcomes: Sequence[Outcome]) -> list[Exported]:
    """Update the exports that a run with these outcomes concerns."""
    if not project.config.settings.exports:
        return []
    return export(project, exports_of(project.graph(), {each.asset for each in outcomes}))


def _refresh_warehouse(workspace: Workspace, outcomes: list[Outcome]) -> None:
    _log.info("Updating the warehouse")
    try:
        workspace.refresh_warehouse()
    except DamageError:
        if not any("storage_damaged" in outcome.causes for outcome in outcomes):
            raise


def _require_range_or_all(selection: Selection) -> None:
    if bool(selection.start or selection.end or selection.select) == selection.all:
        raise UsageError("Give either a range (--from, --to, --select) or --all.")
