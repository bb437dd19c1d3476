"""The job that accepts a new original."""

import os
from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from replay_pipeline.errors import UsageError
from replay_pipeline.models.graph import REPRODUCIBLE
from replay_pipeline.orchestration.check_results import last_evaluation
from replay_pipeline.orchestration.existing.anchor import anchor, calling_file
from replay_pipeline.orchestration.existing.evaluations import evaluation
from replay_pipeline.orchestration.existing.store_location import ACCEPT_JOB, StoreLocation
from replay_pipeline.orchestration.jobs import REASON_HELP, single_step_job
from replay_pipeline.runs.baselines.acceptance import accept_baseline
from replay_pipeline.runs.baselines.comparison import baseline_outcome


class AcceptConfig(dg.Config):
    """Accepts the rows of a failed `reproducible` check as the new original. Earlier versions are kept."""

    asset: str = Field(description="The asset's key, with / between its parts.")
    reason: str = Field(description=REASON_HELP)
    partitions: list[str] | None = Field(default=None, description="Partition keys, if the asset has partitions.")
    all: bool = Field(default=False, description="Every partition that mismatches, in place of `partitions`.")
    digest: str | None = Field(default=None, description="Accept only rows whose digest begins with this.")
    author: str | None = Field(default=None, description="The default is REPLAY_AUTHOR or the worker's user.")


def accept_job(store: str | os.PathLike[str], name: str = ACCEPT_JOB) -> dg.JobDefinition:
    """The job that accepts new originals for the `rerun_checks` that use this store."""
    location = StoreLocation(os.fspath(store), anchor(calling_file()))
    location.name_accept_job(name)

    def work(context: dg.OpExecutionContext, config: AcceptConfig) -> Iterator[dg.AssetCheckEvaluation]:
        check = dg.AssetCheckKey(dg.AssetKey.from_escaped_user_string(config.asset), REPRODUCIBLE)
        with location.opened(context.instance, check) as opened:
            if config.all and config.partitions is not None:
                raise UsageError("Both `all` and `partitions` are given.", "Give one of them.")
            partitions: list[str | None] | None = None if config.all else [*(config.partitions or ())] or [None]
            asset = check.asset_key.path
            for new in accept_baseline(opened, asset, partitions, config.reason, config.digest, config.author):
                message = f"Version {new.version} was accepted by {new.author}: {new.reason}"
                context.log.info(f"{new.partition or config.asset}: {message}")
                # The check turns green only if its last result was about these very rows.
                last = last_evaluation(context.instance, check, new.partition)
                if last and last.metadata.get("rerun_digest") == dg.MetadataValue.text(new.digest):
                    outcome = baseline_outcome(asset, new.partition, "restated")
                    outcome.version, outcome.published_digest, outcome.explanation = new.version, new.digest, [message]
                    yield evaluation(check, new.partition, last.target_materialization_data, opened, outcome, name)

    return single_step_job(name, f"{name}__step", work, AcceptConfig)
