"""A source's history: the unpartitioned asset that ingests, and its two checks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import dagster as dg

from replay_pipeline import clock
from replay_pipeline.api import commands
from replay_pipeline.errors import DamageError
from replay_pipeline.intake.ingest import Ingested
from replay_pipeline.intake.refusing import NOT_KEPT
from replay_pipeline.models.graph import Graph
from replay_pipeline.orchestration import dagster_tags, display, interrupted_runs, metadata, names
from replay_pipeline.orchestration.check_results import check_target, last_evaluation_of_any_partition
from replay_pipeline.orchestration.events import Event
from replay_pipeline.orchestration.metadata import Metadata
from replay_pipeline.orchestration.op_environment import OpEnvironment
from replay_pipeline.orchestration.store_id import STORE_ID
from replay_pipeline.project.loading import Config
from replay_pipeline.runs.audit.partition_state import differing_assets, restate_together
from replay_pipeline.store import StoreView
from replay_pipeline.store.history import Commit, Delivery, History, Poll, Revocation, Seal
from replay_pipeline.store.refusals import problem_of
from replay_pipeline.timeline.gaps import pressing_refusals
from replay_pipeline.wording import format_list

NO_BACKDATING = "no_backdating"
NO_REFUSED_FILES = "no_refused_files"
_CHECKS = {
    NO_BACKDATING: "Each backdated change to a published snapshot or join has been restated or acknowledged.",
    NO_REFUSED_FILES: "Every delivery that was refused has been fixed, excluded or revoked.",
}
_DAMAGE = "damage"
_FILES_SHOWN = 20


def history_asset(env: OpEnvironment, source: str, upstream: Sequence[dg.AssetKey]) -> dg.AssetsDefinition:
    key, settings = names.history_key(env.config, source), env.config.sources[source]
    described = f"Every version of {source} that was ever delivered. Materializing it ingests what is new."
    spec = dg.AssetSpec(
        key,
        deps=upstream,
        description=display.escaped(f"{described}\n\n{settings.description or ''}".strip()),
        metadata={"kind": settings.kind, "read_from": settings.path or "a database"},
        group_name=env.config.name,
        kinds={"history", "parquet"},
        skippable=True,
    )

    @dg.multi_asset(
        name=names.op_name(env.config, f"history__{source}"),
        specs=[spec],
        check_specs=[dg.AssetCheckSpec(name, asset=key, description=text) for name, text in _CHECKS.items()],
        can_subset=True,
    )
    def ingest(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult | dg.AssetCheckEvaluation]:  # type: ignore[type-arg]
        with env.open_project(context) as project:
            results = []
            if key in context.selected_asset_keys:
                results = commands.ingest(project, source)
                env.on_ingested(results)
            store = project.view()
            if key in context.selected_asset_keys:
                details = _metadata(context.instance, store, key, source, results)
                version = dg.DataVersion(_data_version(store.history(source)))
                yield dg.MaterializeResult(asset_key=key, metadata=details, data_version=version)
            yield from _checks(context.instance, project.graph(), store, source, results)

    return ingest


def history_events(
    instance: dg.DagsterInstance, graph: Graph, store: StoreView, source: str, results: Sequence[Ingested] = ()
) -> Iterator[Event]:
    """For a run that did not select the history asset: a materialization if there are new commits, then its checks."""
    key = names.history_key(graph.config, source)
    with suppress(DamageError):  # the checks show it
        if _has_news(instance, key, store, source):
            tags = {
                dagster_tags.DATA_VERSION: _data_version(store.history(source)),
                dagster_tags.DATA_VERSION_IS_USER_PROVIDED: "true",
            }
            yield dg.AssetMaterialization(key, metadata=_metadata(instance, store, key, source, results), tags=tags)
    yield from _checks(instance, graph, store, source, results)


def history_needs_sync(instance: dg.DagsterInstance, graph: Graph, store: StoreView, source: str) -> bool:
    """Whether Dagster's view of the history is out of date. The sensor looks for changes to the ledger separately."""
    key = names.history_key(graph.config, source)
    checks = [dg.AssetCheckKey(key, name) for name in _CHECKS]
    last = last_evaluation_of_any_partition(instance, checks[0])
    shown_damaged = bool(last and _DAMAGE in last.metadata)
    try:
        has_news = _has_news(instance, key, store, source)
    except DamageError:
        return not shown_damaged
    return shown_damaged or has_news or any(interrupted_runs.was_skipped(instance, each) for each in checks)


def _checks(
    instance: dg.DagsterInstance, graph: Graph, store: StoreView, source: str, results: Sequence[Ingested]
) -> Iterator[dg.AssetCheckEvaluation]:
    """The checks look at the whole store, not at one ingest. So they fail until the problem is resolved."""
    key = names.history_key(graph.config, source)
    newest = next(iter(instance.fetch_materializations(key, limit=1).records), None)
    evaluation = partial(dg.AssetCheckEvaluation, key, target_materialization_data=check_target(newest), blocking=False)
    try:
        store.history(source)
    except DamageError as error:
        yield from (evaluation(name, False, {_DAMAGE: error.problem, "next_step": error.remedy}) for name in _CHECKS)
        return
    backdating, refusals = _backdating(graph, store, source), _refusals(graph.config, store, source, results)
    yield evaluation(NO_BACKDATING, not backdating, backdating, severity=dg.AssetCheckSeverity.WARN)
    yield evaluation(NO_REFUSED_FILES, not refusals, refusals)


def _has_news(instance: dg.DagsterInstance, key: dg.AssetKey, store: StoreView, source: str) -> bool:
    event = instance.get_latest_materialization_event(key)
    shown = event.asset_materialization.metadata if event and event.asset_materialization else {}
    is_erased = shown.get(metadata.ERASED_AT) != _last_erasure(store, source).get(metadata.ERASED_AT)
    return bool(_new_commits(instance, key, store.history(source))) or is_erased


def _last_erasure(store: StoreView, source: str) -> Metadata:
    return metadata.of_erasure(next(reversed(store.erasures(source)), None))


def _new_commits(instance: dg.DagsterInstance, key: dg.AssetKey, history: History) -> list[Commit]:
    """The deliveries, refusals and revocations since the newest materialization."""
    event = instance.get_latest_materialization_event(key)
    reported = event.asset_materialization.metadata.get("pin") if event and event.asset_materialization else None
    pin = reported.value if reported and isinstance(reported.value, int) else 0
    return [commit for commit in history.commits[pin:] if not isinstance(commit, Seal | Poll)]


def _metadata(
    instance: dg.DagsterInstance, store: StoreView, key: dg.AssetKey, source: str, results: Sequence[Ingested]
) -> Metadata:
    """Describes the commits that are new to Dagster, whoever made them. `results` add detail on this run's ingest."""
    history = store.history(source)
    commits = _new_commits(instance, key, history)
    deliveries = [commit for commit in commits if isinstance(commit, Delivery)]
    details: Metadata = {
        "new_deliveries": len(deliveries),
        "versions_added": sum(each.added for each in deliveries),
        "deliveries": len(history.live),
        "pin": history.pin,
        **_last_erasure(store, source),
    }
    if store.id:
        details[STORE_ID] = store.id
    new = [each for each in results if each.status not in ("unchanged", "revoked")] or [
        Ingested(source, each.origin.path, "deferred" if each.deferred else "stored", each.rows, each.added)
        for each in deliveries[-_FILES_SHOWN:]
    ]
    if new:
        columns = ("file", "status", "rows", "added", "note")
        details["files"] = display.table([{name: vars(each)[name] for name in columns} for each in new[-_FILES_SHOWN:]])
    if revocations := [commit for commit in commits if isinstance(commit, Revocation)]:
        details |= {"revoked": _revoked(history, revocations[-1]), **metadata.of_decision(revocations[-1])}
    if earlier := revocations[-_FILES_SHOWN:-1]:
        details["also_revoked"] = display.table(
            [{"revoked": _revoked(history, each), "reason": each.reason, "author": each.author} for each in earlier]
        )
    return details


def _revoked(history: History, revocation: Revocation) -> str:
    return history.describe(revocation).removeprefix("the revocation of ")


def _data_version(history: History) -> str:
    """Dagster marks partitions as stale when this changes. So it changes only on a backdated delivery or revocation."""
    return str(max((change.position for change in history.changes if change.backdated), default=0))


def _backdating(graph: Graph, store: StoreView, source: str) -> Metadata:
    """Joins are looked at too, since a delivery can change a join's rows without changing the source's snapshot."""
    history, calendar = store.history(source), graph.config.calendar
    joins = [name for name, model in graph.models.items() if model.kind == "join" and source in model.inputs]
    keys, select = [], set()
    for partition in calendar.among({key for change in history.changes for key in change.backdated}, None, None):
        differing = differing_assets(graph, store, partition.key)
        changed = [
            asset
            for asset in (source, *joins)
            if asset in differing and _is_changed(store, source, partition.key, asset)
        ]
        if changed:
            keys.append(partition.key)
            select.update(restate_together(graph, changed, differing))
    if not keys:
        return {}
    files = [history.describe(change) for change in history.changes if set(change.backdated) & set(keys)]
    remedy = metadata.restate_or_acknowledge(graph.config, keys[0], keys[-1], graph.select(select))
    return {
        "partitions": format_list(keys, most=40),
        "changed_by": format_list(files),
        "next_step": f"Materialize these partitions to see what differs. {remedy}",
    }


def _is_changed(store: StoreView, source: str, key: str, asset: str) -> bool:
    """Whether this source has changed the asset since its newest version. It may differ for another reason."""
    ledger = store.ledger(key)
    pin = ledger.pins(asset, ledger.latest()[asset]).get(source)
    return bool(pin and store.history(source).backdating(key, pin.position, None if asset == source else asset))


def _refusals(config: Config, store: StoreView, source: str, results: Sequence[Ingested]) -> Metadata:
    refusals = pressing_refusals(config, source, store.history(source), clock.now())
    problems = {each.origin.path: problem_of(store.blobs, each) for each in refusals}
    # This run's own errors are better: they have a remedy, and include refusals that could not be recorded.
    refused = (each for each in results if each.status == "refused")
    problems |= {each.file: NOT_KEPT if each.may_quote_erased else each.error or "" for each in refused}
    if not problems:
        return {}
    return {
        "files": format_list(list(problems)),
        "problems": "\n".join(
            problem if problem.startswith(file) else f"{file}: {problem}"
            for file, problem in list(problems.items())[:_FILES_SHOWN]
        ),
        "next_step": "Fix each file and materialize this asset again, or withdraw it with the job "
        f"{names.prefixed(config, 'revoke')}. Until then the partitions that it may affect are skipped.",
    }
