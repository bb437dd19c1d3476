"""Compare Dagster with what it should show, and launch the sync job where they differ.

It takes a run to report anything, since outside a run Dagster can store only one check result for each partition.
"""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from itertools import chain

import dagster as dg

from replay_pipeline import clock
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.compute.checks import fingerprints
from replay_pipeline.errors import DamageError
from replay_pipeline.models.graph import REPRODUCIBLE, Graph
from replay_pipeline.options import Selection
from replay_pipeline.orchestration import names, sync
from replay_pipeline.orchestration.comparison import Difference, differences
from replay_pipeline.orchestration.liveness import unfinished_runs
from replay_pipeline.orchestration.op_environment import OpEnvironment
from replay_pipeline.orchestration.pages import Page
from replay_pipeline.orchestration.partition_pages import PartitionPages
from replay_pipeline.orchestration.shown import Shown
from replay_pipeline.orchestration.store_id import require_same_store
from replay_pipeline.runs.audit.partition_state import readable_ledgers
from replay_pipeline.store import StoreView
from replay_pipeline.traces.in_dagster import has_quotes

_COMPARING_SECONDS = 20  # a tick has a minute, so the rest is left for the run to compare
_PROMPT_ATTEMPTS, _PAUSE = 5, timedelta(minutes=10)
_STOPPED = [dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]


@dataclass
class _Cursor:
    """`settled` is a state of the store and of Dagster in which the partitions need no comparing, until
    one of the `runs` is deleted.

    The last run was launched at the time `asked_at` for `wanted`, and was attempt number `attempts` at that.
    """

    settled: str = ""
    runs: int = 0
    wanted: str = ""
    attempts: int = 0
    asked_at: float = 0


def ledger_sensor(env: OpEnvironment) -> dg.SensorDefinition:
    @dg.sensor(
        name=names.prefixed(env.config, "sensor"),
        description="Makes Dagster show what the ledger says, and catches up the exports.",
        job_name=names.prefixed(env.config, "sync"),
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        project, instance, cursor = env.load(), context.instance, _Cursor()
        with suppress(TypeError, ValueError):
            cursor = _Cursor(**json.loads(context.cursor or "{}"))
        require_same_store(instance, project)
        graph, store = project.graph(), project.view()
        state = _state(instance, graph, store)
        # Asked after the ledger was read: a run that wrote to it has either reported by now, or is found here.
        if unfinished_runs(instance, project.config.run_tags):
            return dg.SkipReason("A run of this project is in progress, and will report its own work.")
        if cursor.runs > (runs := instance.get_runs_count()):
            cursor.settled = ""
        cursor.runs = runs
        wanted = list(_wanted(instance, project, graph, store, state, cursor))
        request = _request(wanted, cursor)
        if wanted and isinstance(request, dg.SkipReason):
            cursor.settled = ""
        context.update_cursor(json.dumps(asdict(cursor)))
        return request

    return watch


def _wanted(
    instance: dg.DagsterInstance, project: ProjectContext, graph: Graph, store: StoreView, state: str, cursor: _Cursor
) -> Iterator[object]:
    """What a sync would have to do."""
    deadline = time.monotonic() + _COMPARING_SECONDS

    def compared(pages: list[Page]) -> list[Difference]:
        return differences(pages, Shown.of(instance, graph.config, pages, None))

    if has_quotes(instance, graph.config, store):
        yield "quotes"
    for page in sync.history_pages(instance, graph, store):
        yield from ((page.asset, page.changed_at) for _ in compared([page]))
    for page in sync.export_pages(graph, store):
        # A destination that cannot be reached is shown once. The first tick that reaches it finds what it lacks.
        is_reached = not any(each and each.facts.get("status") == "unknown" for each in page.checks.values())
        if compared([page]) or (is_reached and sync.is_behind(page)):
            yield page.asset, [each and each.facts for each in page.checks.values()]
    if state == cursor.settled:
        return
    keys = sync.partition_keys(project, store, Selection())
    for pages in chain.from_iterable(PartitionPages(graph.on(name), store, ()).of_ledger(keys[name]) for name in keys):
        if found := compared(pages):
            yield [(each.page.asset, each.page.partition, each.page.changed_at) for each in found]
            return
        if time.monotonic() > deadline:
            yield "the rest"
            break
    cursor.settled = state


def _request(wanted: list[object], cursor: _Cursor) -> dg.RunRequest | dg.SkipReason:
    """What several runs in a row have not put right, such as an export that is refused, is tried less often."""
    now, digest = clock.now().timestamp(), _digest(wanted)
    if digest != cursor.wanted:
        cursor.wanted, cursor.attempts = digest, 0
    if not wanted:
        return dg.SkipReason("Dagster is up to date with the ledger.")
    if cursor.attempts >= _PROMPT_ATTEMPTS and now < cursor.asked_at + _PAUSE.total_seconds():
        return dg.SkipReason(f"The last {cursor.attempts} syncs left something undone. The next is ten minutes after.")
    cursor.attempts, cursor.asked_at = cursor.attempts + 1, now
    return dg.RunRequest()


def _state(instance: dg.DagsterInstance, graph: Graph, store: StoreView) -> str:
    """It changes with anything that a partition's page is made from, and with whatever can change what is shown."""
    config, storage = graph.config, instance.event_log_storage
    records: list[object] = [store.id, len(store.maintenance.entries)]
    records += [(key, ledger and len(ledger.entries)) for key, ledger in readable_ledgers(config, store).items()]
    for source in config.sources:
        with suppress(DamageError):
            records.append((source, len(store.history(source).changes)))
    for own, asset in graph.placed():
        key = names.asset_key(own.config, asset)
        records.append(fingerprints(own, asset) if asset in graph.models else None)
        for kind in (dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_OBSERVATION):
            records.append(sum(instance.get_latest_storage_id_by_partition(key, kind).values()))
        checks = [dg.AssetCheckKey(key, name) for name in (*graph.check_names(asset), REPRODUCIBLE)]
        last = storage.get_latest_asset_check_execution_by_key(checks)
        records.append(sorted((each.id, each.status.name, each.run_id) for each in last.values()))
    records.append(instance.get_runs_count(dg.RunsFilter(statuses=_STOPPED)))
    return _digest(records)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
