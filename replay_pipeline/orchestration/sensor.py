"""Notice what the command line, Python or another Dagster instance did to the ledger.

A run does the reporting, since Dagster stores only one check result per partition that belongs to no run.
"""

import json
from datetime import datetime

import dagster as dg

from replay_pipeline import clock
from replay_pipeline.orchestration import names
from replay_pipeline.orchestration.schedules import unfinished_runs
from replay_pipeline.orchestration.steps import Steps
from replay_pipeline.orchestration.store_id import require_same_store
from replay_pipeline.orchestration.unreported import unreported
from replay_pipeline.store.ledger import Ledger

_COMPARED_IN_A_TICK = 2000  # a tick has a minute, so any more are left for the run to compare


def ledger_sensor(steps: Steps) -> dg.SensorDefinition:
    @dg.sensor(
        name=names.prefixed(steps.config, "sensor"),
        description="Reports what was published, restated, acknowledged or seen to mismatch outside Dagster.",
        job_name=names.prefixed(steps.config, "sync"),
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        verbs, instance, now = steps.load(), context.instance, clock.now()
        require_same_store(instance, verbs)
        graph, store = verbs.graph(), verbs.store()
        partitions = verbs.config.calendar.among(store.partitions(), None, None)
        store.read_ahead()
        ledgers = {partition.key: store.ledger(partition.key) for partition in partitions}
        # Asked after the ledger was read: a run that wrote to it has either reported by now, or is found here.
        if unfinished_runs(instance, names.run_tags(verbs.config)):
            return dg.SkipReason("A run is at work on this project, and will report for itself.")
        keys = _changed(ledgers, context.cursor)
        context.update_cursor(json.dumps([now.isoformat(), _entries_until(ledgers, now)]))
        if len(keys) * len(graph.order) > _COMPARED_IN_A_TICK or (
            keys and any(unreported(instance, graph, store, keys))
        ):
            return dg.RunRequest(run_config={"from": keys[0], "to": keys[-1]})
        return dg.SkipReason("Dagster knows all that the ledger holds.")

    return watch


def _changed(ledgers: dict[str, Ledger], cursor: str | None) -> list[str]:
    """The cursor is a time and the number of entries up to it. If that number moved, a writer's clock was behind."""
    if not cursor:
        return list(ledgers)
    spelled, entries = json.loads(cursor)
    since = datetime.fromisoformat(spelled)
    if _entries_until(ledgers, since) != entries:
        return list(ledgers)
    return [key for key, ledger in ledgers.items() if ledger.entries and ledger.entries[-1].at > since]


def _entries_until(ledgers: dict[str, Ledger], time: datetime) -> int:
    return sum(entry.at <= time for ledger in ledgers.values() for entry in ledger.entries)
