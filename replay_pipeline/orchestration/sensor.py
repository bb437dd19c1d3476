"""Tell Dagster what the command line, Python or another Dagster instance did to the ledger."""

import json
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import cast

import dagster as dg

from replay_pipeline import clock
from replay_pipeline.api.verbs import Verbs
from replay_pipeline.compute.graph import REPRODUCIBLE
from replay_pipeline.orchestration import names
from replay_pipeline.orchestration.events import Reporter, last_evaluation
from replay_pipeline.orchestration.schedules import unfinished_runs
from replay_pipeline.orchestration.steps import Steps
from replay_pipeline.orchestration.store_id import require_same_store
from replay_pipeline.runs.outcomes import Cause, Outcome, Status
from replay_pipeline.store.ledger import Ledger
from replay_pipeline.wording import count

PER_TICK = 400  # Dagster gives a tick a minute


def ledger_sensor(steps: Steps) -> dg.SensorDefinition:
    @dg.sensor(
        name=names.prefixed(steps.config, "sensor"),
        description="Reports what was published, restated, acknowledged or seen to mismatch outside Dagster.",
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def report(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        verbs, instance, now = steps.load(), context.instance, clock.now()
        require_same_store(instance, verbs)
        store = verbs.store()
        partitions = verbs.config.calendar.among(store.partitions(), None, None)
        ledgers = {partition.key: store.ledger(partition.key) for partition in partitions}
        # Asked after the ledger was read: a run that wrote to it has either reported by now, or is found here.
        if unfinished_runs(instance, names.run_tags(verbs.config)):
            return dg.SkipReason("A run is at work on this project, and will report for itself.")
        news = list(islice(_news(instance, verbs, _changed(ledgers, context.cursor)), PER_TICK))
        for event in Reporter(instance, verbs.config, store.id).news(news):
            instance.report_runless_asset_event(event)
        if len(news) < PER_TICK:
            context.update_cursor(json.dumps([now.isoformat(), _entries_until(ledgers, now)]))
        return dg.SkipReason(f"Reported {count(len(news), 'result')} from the ledger.")

    return report


def _changed(ledgers: dict[str, Ledger], cursor: str | None) -> dict[str, Ledger]:
    """The cursor is a time and the number of entries up to it. If that number moved, a writer's clock was behind."""
    if not cursor:
        return ledgers
    spelled, entries = json.loads(cursor)
    since = datetime.fromisoformat(spelled)
    if _entries_until(ledgers, since) != entries:
        return ledgers
    return {key: ledger for key, ledger in ledgers.items() if ledger.entries and ledger.entries[-1].at > since}


def _entries_until(ledgers: dict[str, Ledger], time: datetime) -> int:
    return sum(entry.at <= time for ledger in ledgers.values() for entry in ledger.entries)


def _news(instance: dg.DagsterInstance, verbs: Verbs, ledgers: dict[str, Ledger]) -> Iterator[Outcome]:
    assets = verbs.graph().order
    for key, ledger in ledgers.items():
        published = ledger.latest()
        for asset in filter(published.__contains__, assets):
            outcome, at = _standing(ledger, key, asset)
            check = dg.AssetCheckKey(names.asset_key(verbs.config, asset), REPRODUCIBLE)
            if not _is_known(instance, check, outcome, at):
                yield outcome


def _standing(ledger: Ledger, key: str, asset: str) -> tuple[Outcome, datetime]:
    """The last word on an asset's newest version, and its time."""
    version = ledger.latest()[asset]
    status: Status = "published" if version.version == 1 else "restated"
    outcome = Outcome(asset, key, version.cutoff, status, version.digest, version.rows, columns=version.columns)
    outcome.version, outcome.published_digest = version.version, version.digest
    if not (comparisons := ledger.comparisons(asset)):
        return outcome, max(entry.at for entry in ledger.entries if asset in entry.versions)
    entry, rerun = comparisons[-1]
    outcome.status, outcome.digest = cast(Status, rerun.status), rerun.digest
    outcome.causes = cast(list[Cause], rerun.causes)
    if not outcome.passed:
        outcome.explanation = [f"{entry.author} found this outside Dagster. Materialize the partition to see the rows."]
    return outcome, entry.at


def _is_known(instance: dg.DagsterInstance, check: dg.AssetCheckKey, outcome: Outcome, at: datetime) -> bool:
    """Whether Dagster's last check of this version says the same, or is the later word."""
    event = last_evaluation(instance, check, outcome.partition)
    if not event or not (evaluation := event.asset_check_evaluation):
        return False
    told = {name: value.value for name, value in evaluation.metadata.items()}
    if (told.get("version"), told.get("published_digest")) != (outcome.version, outcome.published_digest):
        return False
    return event.timestamp >= at.timestamp() or (evaluation.passed, told.get("digest")) == (
        outcome.passed,
        outcome.digest,
    )
