"""The job that accepts a new original."""

import os
from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from replay_pipeline.compute.graph import REPRODUCIBLE
from replay_pipeline.errors import UsageError
from replay_pipeline.orchestration.events import Event, last_evaluation
from replay_pipeline.orchestration.existing.evaluations import evaluation
from replay_pipeline.orchestration.existing.store_location import ACCEPT_JOB, StoreLocation
from replay_pipeline.orchestration.jobs import REASON, single_step_job
from replay_pipeline.runs.accept_baseline import accept
from replay_pipeline.runs.baselines import Comparison


class Accept(dg.Config):
    """Makes the rows that a failed check `reproducible` saw the new original. Earlier versions are kept."""

    asset: str = Field(description="The asset's key, with / between its parts.")
    reason: str = Field(description=REASON)
    partitions: list[str] | None = Field(default=None, description="Their keys. Left out if the asset has none.")
    all: bool = Field(default=False, description="Every partition that mismatches, in place of `partitions`.")
    digest: str | None = Field(default=None, description="Accept only rows whose digest begins with this.")
    author: str | None = Field(default=None, description="Left out, it is REPLAY_AUTHOR or the worker's user.")


def accept_job(store: str | os.PathLike[str], name: str = ACCEPT_JOB) -> dg.JobDefinition:
    """The job that accepts new originals for the `rerun_checks` that use this store."""
    place = StoreLocation(os.fspath(store))
    place.name_accept_job(name)

    def work(context: dg.OpExecutionContext, config: Accept) -> Iterator[Event]:
        check = dg.AssetCheckKey(dg.AssetKey.from_escaped_user_string(config.asset), REPRODUCIBLE)
        with place.opened(context.instance, check) as opened:
            if config.all and config.partitions is not None:
                raise UsageError("Both `all` and `partitions` are given.", "Give one of them.")
            partitions: list[str | None] | None = None if config.all else [*(config.partitions or ())] or [None]
            for new in accept(opened, check.asset_key.path, partitions, config.reason, config.digest, config.author):
                told = f"Version {new.version} was accepted by {new.author}: {new.reason}"
                context.log.info(f"{new.partition or config.asset}: {told}")
                # Only the materialization that was seen to have these rows turns green.
                event = last_evaluation(context.instance, check, new.partition)
                last = event.asset_check_evaluation if event else None
                if last and last.metadata.get("rerun_digest") == dg.MetadataValue.text(new.digest):
                    comparison = Comparison("restated", new.version, new.digest, new.digest, explanation=[told])
                    yield evaluation(check, new.partition, last.target_materialization_data, opened, comparison, name)

    return single_step_job(name, f"{name}__step", work, Accept)
