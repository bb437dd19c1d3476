"""Make "Re-execute > From asset failure" build the rest of an asset.

It skips an asset of which the run materialized any partition, unless the run's log has a failed blocking check for it.
"""

from collections.abc import Sequence

import dagster as dg

from replay_pipeline.orchestration import names
from replay_pipeline.wording import format_list


def partly_built(asset: dg.AssetKey, missing: Sequence[str]) -> dg.AssetCheckEvaluation:
    """It is not one of the asset's checks, and appears only in the run's log."""
    metadata = {"not_built": format_list(missing) if missing else "The run's process died."}
    return dg.AssetCheckEvaluation(asset, "all_partitions_built", False, metadata, blocking=True)


def mark_dead_run(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """For a run that could not do so itself. It concerns each asset of a step `partitions` that has not ended."""
    for step in instance.get_run_step_stats(run.run_id):
        if step.step_key.endswith(f"__{names.PARTITIONS_OP}") and step.end_time is None:
            events = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION)
            own = (each.asset_materialization for each in events if each.step_key == step.step_key)
            for asset in {each.asset_key for each in own if each and each.partition}:
                kind = dg.DagsterEventType.ASSET_CHECK_EVALUATION.value
                event = dg.DagsterEvent(
                    kind, run.job_name, event_specific_data=partly_built(asset, ()), step_key=step.step_key
                )
                instance.report_dagster_event(event, run.run_id)
