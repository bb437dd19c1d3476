"""What Dagster shows about one comparison."""

import json

import dagster as dg

from replay_pipeline.orchestration import display
from replay_pipeline.orchestration.existing.store_location import ACCEPT_JOB
from replay_pipeline.orchestration.internals import AssetCheckEvaluation, AssetCheckEvaluationTargetMaterializationData
from replay_pipeline.orchestration.metadata import present
from replay_pipeline.orchestration.store_id import STORE_ID
from replay_pipeline.runs.baselines import Comparison
from replay_pipeline.store import Store
from replay_pipeline.wording import short_digest

_VERDICTS = {
    "published": "These rows are now the original.",
    "restated": "These rows were accepted as the new original. Earlier versions are kept.",
    "match": "The rows equal the original.",
    "mismatch": "The rows differ from the original.",
    "failed": "The rows could not be compared.",
}


def evaluation(
    check: dg.AssetCheckKey,
    partition: str | None,
    target: AssetCheckEvaluationTargetMaterializationData | None,
    store: Store,
    comparison: Comparison,
    job: str,
) -> AssetCheckEvaluation:
    causes = ", ".join(comparison.causes)
    verdict = "The original is damaged." if causes == "storage_damaged" else _VERDICTS[comparison.status]
    details = {
        "status": comparison.status,
        "error": comparison.error,
        "causes": causes or None,
        "explanation": "\n".join(comparison.explanation) or None,
        "differing_rows": display.sample(comparison.sample) if comparison.sample else None,
        "next_step": _next_step(check, partition, store, comparison, job),
        "version": comparison.version,
        "published_digest": comparison.published_digest,
        "rerun_digest": comparison.digest if comparison.status in ("match", "mismatch") else None,
        STORE_ID: store.id,
    }
    return AssetCheckEvaluation(
        check.asset_key,
        check.name,
        comparison.passed,
        present(details),
        target_materialization_data=target,
        severity=dg.AssetCheckSeverity.ERROR,
        description=f"{verdict} Causes: {causes}." if causes else verdict,
        blocking=False,
        partition=partition,
    )


def _next_step(
    check: dg.AssetCheckKey, partition: str | None, store: Store, comparison: Comparison, job: str
) -> str | None:
    if comparison.status != "mismatch":
        return None
    restore = f"Restore the store at {store.files.location} from a backup, and run the check again."
    if not comparison.digest:
        return restore
    options = {
        "asset": check.asset_key.to_escaped_user_string(),
        **({} if partition is None else {"partitions": [partition]}),
        "digest": short_digest(comparison.digest),
        "reason": "...",
    }
    named = "" if job == ACCEPT_JOB else f", name={job!r}"
    mend = "The original is unchanged. If the new rows are wrong, mend the asset and materialize it again."
    return (
        f"{restore if 'storage_damaged' in comparison.causes else mend} To make the new rows the original, "
        f"launch the job {job} with the config {json.dumps(options, ensure_ascii=False)}. If there is no such job, "
        f"add replay_pipeline.accept_job(store={store.files.location!r}{named}) to the jobs of your Definitions."
    )
