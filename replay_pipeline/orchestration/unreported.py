"""What the ledger holds and Dagster has not been told."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import dagster as dg

from replay_pipeline.compute.graph import REPRODUCIBLE, Graph
from replay_pipeline.errors import DamageError
from replay_pipeline.orchestration import leftovers, names
from replay_pipeline.orchestration.events import last_evaluation
from replay_pipeline.project.times import format_time
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.store import Store
from replay_pipeline.store.ledger import Ledger, Status


def unreported(instance: dg.DagsterInstance, graph: Graph, store: Store, keys: Sequence[str]) -> Iterator[Outcome]:
    """That includes what it was told, and no longer shows because a later run did not finish."""
    for asset in graph.order:
        check = dg.AssetCheckKey(names.asset_key(graph.config, asset), REPRODUCIBLE)
        shown = instance.get_materialized_partitions(check.asset_key)
        shown = shown - leftovers.failed(instance, graph.config, asset, keys)
        lost = leftovers.without_result(instance, check)
        for key in keys:
            try:
                ledger = store.ledger(key)
            except DamageError as error:
                if key in lost or not _is_known_damaged(instance, check, key):
                    yield _damaged(graph, key, asset, error)
                continue
            if asset in ledger.latest():
                outcome, at = _standing(ledger, key, asset)
                if key not in shown or key in lost or not _is_known(instance, check, outcome, at):
                    yield outcome


def _damaged(graph: Graph, key: str, asset: str, error: DamageError) -> Outcome:
    cutoff = graph.config.calendar.partition(key).cutoff
    return Outcome(asset, key, cutoff, "mismatch", causes=["storage_damaged"], explanation=[str(error)])


def _is_known_damaged(instance: dg.DagsterInstance, check: dg.AssetCheckKey, key: str) -> bool:
    event = last_evaluation(instance, check, key)
    evaluation = event.asset_check_evaluation if event else None
    return bool(evaluation and evaluation.metadata.get("causes") == dg.MetadataValue.text("storage_damaged"))


def _standing(ledger: Ledger, key: str, asset: str) -> tuple[Outcome, datetime]:
    """The last word on an asset's newest version, and its time."""
    version = ledger.latest()[asset]
    status: Status = "published" if version.version == 1 else "restated"
    outcome = Outcome(asset, key, version.cutoff, status, version.digest, version.rows, columns=version.columns)
    outcome.version, outcome.published_digest = version.version, version.digest
    if not (comparisons := ledger.comparisons(asset)):
        return outcome, max(entry.at for entry in ledger.entries if asset in entry.versions)
    entry, rerun = comparisons[-1]
    outcome.status, outcome.digest = rerun.status, rerun.digest
    outcome.causes = list(rerun.causes)
    if not outcome.passed:
        outcome.explanation = [
            f"{entry.author} found this at {format_time(entry.at)}. Materialize the partition to see the rows."
        ]
    return outcome, entry.at


def _is_known(instance: dg.DagsterInstance, check: dg.AssetCheckKey, outcome: Outcome, at: datetime) -> bool:
    """Whether Dagster's last check of this version says the same, or is the later word."""
    event = last_evaluation(instance, check, outcome.partition)
    if not event or not (evaluation := event.asset_check_evaluation):
        return False
    told = {name: value.value for name, value in evaluation.metadata.items()}
    if (told.get("version"), told.get("published_digest")) != (outcome.version, outcome.published_digest):
        return False
    digest = told.get("rerun_digest", outcome.published_digest)
    return event.timestamp >= at.timestamp() or (evaluation.passed, digest) == (outcome.passed, outcome.digest)
