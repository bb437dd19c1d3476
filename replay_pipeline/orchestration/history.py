"""A source's history: the unpartitioned asset that ingests, and its two checks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import dagster as dg

from replay_pipeline import clock
from replay_pipeline.api.verbs import Verbs
from replay_pipeline.errors import DamageError
from replay_pipeline.intake.ingest import Ingested
from replay_pipeline.orchestration import display, names
from replay_pipeline.orchestration.events import target
from replay_pipeline.orchestration.internals import AssetCheckEvaluation
from replay_pipeline.orchestration.metadata import Metadata
from replay_pipeline.orchestration.steps import Steps
from replay_pipeline.orchestration.store_id import STORE_ID
from replay_pipeline.runs.status import status
from replay_pipeline.store import Store
from replay_pipeline.timeline.gaps import pressing_refusals
from replay_pipeline.wording import listing

NO_BACKDATING = "no_backdating"
NO_REFUSED_FILES = "no_refused_files"
_CHECKS = {
    NO_BACKDATING: "No published snapshot was changed by a later delivery, unless it was restated or acknowledged.",
    NO_REFUSED_FILES: "Every delivery that was refused has been mended, excluded or revoked.",
}
_FILES_SHOWN = 20


def history_asset(steps: Steps, source: str, upstream: Sequence[dg.AssetKey]) -> dg.AssetsDefinition:
    key, settings = names.history_key(steps.config, source), steps.config.sources[source]
    described = f"Every version of {source} that was ever delivered. Materializing it ingests what is new."
    spec = dg.AssetSpec(
        key,
        deps=upstream,
        description=display.escaped(f"{described}\n\n{settings.description or ''}".strip()),
        metadata={"kind": settings.kind, "read_from": settings.path or "a database"},
        group_name=steps.config.name,
        kinds={"parquet"},
        skippable=True,
    )

    @dg.multi_asset(
        name=names.op_name(steps.config, f"history__{source}"),
        specs=[spec],
        check_specs=[dg.AssetCheckSpec(name, asset=key, description=text) for name, text in _CHECKS.items()],
        can_subset=True,
    )
    def ingest(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult | AssetCheckEvaluation]:  # type: ignore[type-arg]
        with steps.working(context) as verbs:
            results = []
            if key in context.selected_asset_keys:
                results = verbs.ingest(source)
                steps.on_ingested(results)
                yield _materialization(verbs.store(), key, source, results)
            yield from history_checks(context.instance, verbs, source, results)

    return ingest


def history_checks(
    instance: dg.DagsterInstance, verbs: Verbs, source: str, results: Sequence[Ingested] = ()
) -> Iterator[AssetCheckEvaluation]:
    """They judge the store and not one ingest, so a finding stays until it is dealt with, whoever ingested it."""
    key, store = names.history_key(verbs.config, source), verbs.store()
    newest = next(iter(instance.fetch_materializations(key, limit=1).records), None)
    evaluation = partial(AssetCheckEvaluation, key, target_materialization_data=target(newest), blocking=False)
    backdating, refusals = _backdating(verbs, store, source), _refusals(verbs, store, source, results)
    yield evaluation(NO_BACKDATING, not backdating, backdating, severity=dg.AssetCheckSeverity.WARN)
    yield evaluation(NO_REFUSED_FILES, not refusals, refusals)


def _materialization(store: Store, key: dg.AssetKey, source: str, results: list[Ingested]) -> dg.MaterializeResult:  # type: ignore[type-arg]
    history = store.history(source)
    new = [each for each in results if each.status not in ("unchanged", "revoked")]
    metadata: Metadata = {
        "new_deliveries": sum(each.status != "refused" for each in new),
        "versions_added": sum(each.added for each in new),
        "deliveries": len(history.live),
        "pin": history.pin,
    }
    if store.id:
        metadata[STORE_ID] = store.id
    if new:
        columns = ("file", "status", "rows", "added", "note")
        metadata["files"] = display.table(
            [{name: vars(each)[name] for name in columns} for each in new[-_FILES_SHOWN:]]
        )
    # Dagster calls a partition out of date when this moves, and only backdating can make a published one so.
    last_backdating = max((change.position for change in history.changes if change.backdated), default=0)
    return dg.MaterializeResult(asset_key=key, metadata=metadata, data_version=dg.DataVersion(str(last_backdating)))


def _backdating(verbs: Verbs, store: Store, source: str) -> Metadata:
    history = store.history(source)
    touched = verbs.config.calendar.among({key for change in history.changes for key in change.backdated}, None, None)
    keys = []
    for partition in touched:
        with suppress(DamageError):  # that fails the partition, and must not stop the others by failing the ingest
            (row,) = status(store, [partition], [source], [source])
            keys += [partition.key] if row["status"] in ("backdated", "mismatch") else []
    if not keys:
        return {}
    files = [history.describe(change) for change in history.changes if set(change.backdated) & set(keys)]
    restate, acknowledge = (names.prefixed(verbs.config, job) for job in ("restate", "acknowledge"))
    return {
        "partitions": listing(keys, most=40),
        "changed_by": listing(files),
        "next_step": "What is published is unchanged. Materialize these partitions to see what differs; "
        f"then launch the job {restate} or {acknowledge}.",
    }


def _refusals(verbs: Verbs, store: Store, source: str, results: Sequence[Ingested]) -> Metadata:
    refusals = pressing_refusals(verbs.config, source, store.history(source), clock.now())
    problems = {each.origin.path: each.problem for each in refusals}
    # This run's messages have the remedy too, and cover what could not even be recorded.
    problems |= {each.file: each.error or "" for each in results if each.status == "refused"}
    if not problems:
        return {}
    return {
        "files": listing(list(problems)),
        "problems": "\n".join(
            problem if problem.startswith(file) else f"{file}: {problem}"
            for file, problem in list(problems.items())[:_FILES_SHOWN]
        ),
        "next_step": "Mend each file and materialize this asset again, or withdraw it with the job "
        f"{names.prefixed(verbs.config, 'revoke')}. Until then the partitions that it may bear on are skipped.",
    }
