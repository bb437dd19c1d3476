"""Notice what the command line, Python or another Dagster instance did to the ledger.

A run does the reporting, since Dagster stores only one check result per partition that belongs to no run.
"""

import json
from datetime import datetime

import dagster as dg

from replay_pipeline import clock
from replay_pipeline.orchestration import leftovers, names
from replay_pipeline.orchestration.history import is_unreported
from replay_pipeline.orchestration.liveness import unfinished_runs
from replay_pipeline.orchestration.standing import readable_ledgers
from replay_pipeline.orchestration.steps import Steps
from replay_pipeline.orchestration.store_id import require_same_store
from replay_pipeline.orchestration.unreported import unreported
from replay_pipeline.store.ledger import Ledger

_COMPARED_IN_A_TICK = 2000  # a tick has a minute, so any more are left for the run to compare


def ledger_sensor(steps: Steps) -> dg.SensorDefinition:
    @dg.sensor(
        name=names.prefixed(steps.config, "sensor"),
        description="Reports what was done outside Dagster, and what a run that broke off left unreported.",
        job_name=names.prefixed(steps.config, "sync"),
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        project, instance, now = steps.load(), context.instance, clock.now()
        require_same_store(instance, project)
        graph, store = project.graph(), project.store()
        found = readable_ledgers(project.config, store)
        ledgers = {key: ledger for key, ledger in found.items() if ledger}
        # Asked after the ledger was read: a run that wrote to it has either reported by now, or is found here.
        if unfinished_runs(instance, names.run_tags(project.config)):
            return dg.SkipReason("A run is at work on this project, and will report for itself.")
        broken = leftovers.last_broken_run(instance, project.config)
        changed = _changed(ledgers, broken, context.cursor)
        keys = [key for key in found if key in changed or key not in ledgers]
        context.update_cursor(json.dumps([now.isoformat(), _entries_until(ledgers, now), broken]))
        if len(changed) * len(graph.order) > _COMPARED_IN_A_TICK or (
            keys and any(unreported(instance, graph, store, keys))
        ):
            return dg.RunRequest(run_config={"from": keys[0], "to": keys[-1]})
        if any(is_unreported(instance, graph, store, source) for source in project.config.sources):
            # Every sync reports the histories, so the shortest will do.
            return dg.RunRequest(run_config={"from": list(found)[-1]} if found else {})
        return dg.SkipReason("Dagster knows all that the ledger holds.")

    return watch


def _changed(ledgers: dict[str, Ledger], broken: str | None, cursor: str | None) -> set[str]:
    """The cursor is a time, the number of entries up to it, and the last run that failed or was cancelled.

    If that number moved, a writer's clock was behind. If another run broke off, it may have left its mark anywhere.
    """
    if not cursor:
        return set(ledgers)
    spelled, entries, *known = json.loads(cursor)
    since = datetime.fromisoformat(spelled)
    if _entries_until(ledgers, since) != entries or known != [broken]:
        return set(ledgers)
    return {key for key, ledger in ledgers.items() if ledger.entries and ledger.entries[-1].at > since}


def _entries_until(ledgers: dict[str, Ledger], time: datetime) -> int:
    return sum(entry.at <= time for ledger in ledgers.values() for entry in ledger.entries)
