"""What Dagster should show about a source's history: a function of its log, and of the ledger."""

from collections.abc import Sequence

import dagster as dg

from replay_pipeline import clock
from replay_pipeline.errors import DamageError
from replay_pipeline.intake.ingest import Ingested
from replay_pipeline.intake.refusing import NOT_KEPT
from replay_pipeline.models.graph import Graph
from replay_pipeline.orchestration import dagster_tags, display, metadata, names
from replay_pipeline.orchestration.metadata import Metadata
from replay_pipeline.orchestration.pages import NEXT_STEP, UNRECORDED, Item, Page
from replay_pipeline.orchestration.partition_pages import HISTORY_VERSION
from replay_pipeline.orchestration.store_id import STORE_ID
from replay_pipeline.project.keys import by_calendar
from replay_pipeline.project.loading import Config
from replay_pipeline.runs.audit.repairs import Repairs
from replay_pipeline.store import StoreView
from replay_pipeline.store.history import Commit, Delivery, History, Poll, Revocation, Seal
from replay_pipeline.store.refusals import problem_of
from replay_pipeline.timeline.gaps import pressing_refusals
from replay_pipeline.wording import format_list

NO_BACKDATING = "no_backdating"
NO_REFUSED_FILES = "no_refused_files"
CHECKS = {
    NO_BACKDATING: "Each backdated change to a published snapshot or join has been restated or acknowledged.",
    NO_REFUSED_FILES: "Every delivery that was refused has been fixed, excluded or revoked.",
}
_FILES_SHOWN = 20


def history_page(
    instance: dg.DagsterInstance, graph: Graph, store: StoreView, source: str, results: Sequence[Ingested] | None = None
) -> Page:
    """`results` are those of this run's ingest. The checks look at the whole store, and fail until it is put right."""
    page, is_new = Page(names.history_key(graph.config, source), None, may_stay_failed=True), results is not None
    try:
        history = store.history(source)
    except DamageError as error:
        damage = {"damage": error.problem, NEXT_STEP: error.remedy}
        page.checks = {name: Item(damage, passed=False, is_new=is_new) for name in CHECKS}
        return page
    last = next((each for each in reversed(history.commits) if not isinstance(each, Seal | Poll)), None)
    if last or is_new:
        facts = {"last_commit": last.position if last else 0, **_last_erasure(store, source)}
        details = _metadata(instance, store, page.asset, source, results or ())
        page.materialization = Item(facts, details, tags={dagster_tags.DATA_VERSION: HISTORY_VERSION})
        page.changed_at = last.at if last else None
        backdating, refusals = _backdating(graph, store, source), _refusals(graph.config, store, source, ())
        refused = _refusals(graph.config, store, source, results) if results else refusals
        if refused.get("files") != refusals.get("files"):
            refused[UNRECORDED] = "This ingest refused more than the log holds against any partition."
        page.checks = {
            NO_BACKDATING: Item(backdating, passed=not backdating, is_warning=True, is_new=is_new),
            NO_REFUSED_FILES: Item({"files": refused.get("files")}, refused, passed=not refused, is_new=is_new),
        }
    return page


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


def _backdating(graph: Graph, store: StoreView, source: str) -> Metadata:
    """Joins are looked at too, since a delivery can change a join's rows without changing the source's snapshot."""
    history = store.history(source)
    joins = [name for name, model in graph.models.items() if model.kind == "join" and source in model.inputs]
    repairs, changed = {name: Repairs(graph.on(name), store) for name in graph.config.calendars}, dict[str, list[str]]()
    for partition in graph.config.among({key for change in history.changes for key in change.backdated}):
        key, differs = partition.key, repairs[partition.calendar].differs
        if own := [each for each in (source, *joins) if differs(each, key) and _is_changed(store, source, key, each)]:
            changed[key] = own
    if not changed:
        return {}
    files = [history.describe(change) for change in history.changes if changed.keys() & set(change.backdated)]
    remedy = " ".join(
        metadata.repair_step(graph.config, repairs[name].of({key: changed[key] for key in keys}))
        for name, keys in by_calendar(changed).items()
    )
    return {
        "partitions": format_list(list(changed), most=40),
        "changed_by": format_list(files),
        NEXT_STEP: f"Materialize these partitions to see what differs. {remedy}",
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
        NEXT_STEP: "Fix each file and materialize this asset again, or withdraw it with the job "
        f"{names.prefixed(config, 'revoke')}. Until then the partitions that it may affect are skipped.",
    }
