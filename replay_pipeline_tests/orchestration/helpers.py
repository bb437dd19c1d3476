"""A project with a real Dagster instance beside it, and what that instance would show in the UI."""

import json
import os
import re
import time
import uuid
from contextlib import closing
from datetime import timedelta
from urllib.parse import urlsplit

import dagster as dg
import psycopg2
import pytest
from dagster._core.storage.runs.schema import RunsTable

from replay_pipeline import clock
from replay_pipeline.orchestration import build_definitions, dagster_tags
from replay_pipeline.orchestration.check_results import last_evaluation
from replay_pipeline.orchestration.heartbeat import HEARTBEAT, PROCESS
from replay_pipeline.orchestration.partitions import partitions_definition
from replay_pipeline.orchestration.processes import Process

DAYS = [f"2026-01-0{day}" for day in range(1, 6)]
ROWS = ("a,1,2026-01-01T10:00Z,10", "b,1,2026-01-02T10:00Z,20", "c,1,2026-01-04T10:00Z,40")
BACKDATED = "z,1,2026-01-04T09:00Z,1000"
BALANCE = "SELECT total + coalesce((SELECT balance FROM previous.balance), 0) AS balance FROM totals"
BALANCE_COLUMNS = '[models.balance.columns]\nbalance = "integer"\n'
PATIENCE_SECONDS = 300


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return found


def dagster_on_postgres():
    """The settings of an instance in a new database."""
    if not (server := os.environ.get("REPLAY_TEST_POSTGRES")):
        pytest.skip("REPLAY_TEST_POSTGRES names no server")
    name = f"dagster_{uuid.uuid4().hex}"
    with closing(psycopg2.connect(server)) as connection:
        connection.autocommit = True
        connection.cursor().execute(f"CREATE DATABASE {name}")
    return {"storage": {"postgres": {"postgres_url": urlsplit(server)._replace(path=name).geturl()}}}


def proposed(check, reason):
    """The run config in a check's next step, with its reason filled in."""
    return json.loads(re.search(r"\{.*\}", values(check)["next_step"])[0]) | {"reason": reason}


def key(name, project="shop"):
    return dg.AssetKey([project, *name.split("/")])


def span(first, last):
    return {dagster_tags.RANGE_START: first, dagster_tags.RANGE_END: last}


def values(event):
    return {name: value.value for name, value in event.metadata.items()}


def records(table):
    return [dict(record.data) for record in table.records]


class Site:
    def __init__(self, folder, instance, name="shop"):
        self.name = name
        self.folder = folder
        self.instance = instance

    @property
    def definitions(self):
        return build_definitions(self.folder.root)

    def backfill(self, *args, **options):
        return self.folder.api.launch(*args, **options)[1]

    def run(self, job, config=None, *, definitions=None, **options):
        job = (definitions or self.definitions).resolve_job_def(f"{self.name}_{job}")
        return job.execute_in_process(config, self.instance, raise_on_error=False, **options)

    def logs(self, run_id):
        events = self.instance.all_logs(run_id)
        errors = [
            getattr(each.dagster_event and each.dagster_event.event_specific_data, "error", "") for each in events
        ]
        return "\n".join([*(each.message for each in events), *map(str, errors)])

    def run_elsewhere(self, beat="on", **process):
        """The id of a run that began two hours ago, in a process that differs so from this one."""
        job = self.definitions.resolve_job_def(f"{self.name}_verify")
        run = self.instance.create_run_for_job(job, tags=self.folder.api.config.run_tags).run_id
        start = dg.DagsterEvent("PIPELINE_START", job.name, pid=os.getpid())
        self.instance.report_dagster_event(start, run, timestamp=time.time() - 7200)
        named = Process.of(os.getpid())._replace(**process)
        self.instance.add_run_tags(run, {PROCESS: f"{run} {named}", HEARTBEAT: f"{run} {beat}"})
        return run

    def age(self, run_id, minutes):
        """Moves the run's last update into the past. Returns whether something has updated it since."""
        then = clock.now() - timedelta(minutes=minutes)
        with self.instance.run_storage.connect() as connection:
            connection.execute(RunsTable.update().where(RunsTable.c.run_id == run_id).values(update_timestamp=then))
        return lambda: self.instance.get_run_record_by_id(run_id).update_timestamp > then + timedelta(minutes=1)

    def materialized(self, asset):
        return sorted(self.instance.get_materialized_partitions(key(asset, self.name)))

    def materializations(self, asset):
        found = self.instance.fetch_materializations(key(asset, self.name), limit=1000, ascending=True).records
        return [record.asset_materialization for record in found]

    def observations(self, asset):
        found = self.instance.fetch_observations(key(asset, self.name), limit=1000, ascending=True).records
        return [record.asset_observation for record in found]

    def shown(self, asset, days=DAYS):
        """A character for each partition of the asset: + materialized, x failed, . neither."""
        partitions = partitions_definition(self.folder.api.config.calendar)
        found = self.instance.get_status_by_partition(key(asset, self.name), days, partitions) or {}
        return "".join(
            {"MATERIALIZED": "+", "FAILED": "x"}.get(found.get(day) and found[day].value, ".") for day in days
        )

    def totals(self):
        """What is published, by partition."""
        api = self.folder.api
        days = [day for day in api.store().partitions() if "totals" in api.store().ledger(day).latest()]
        return {day: api.show("totals", day)["total"][0].as_py() for day in days}

    def check(self, asset, partition=None, name="reproducible"):
        return last_evaluation(self.instance, dg.AssetCheckKey(key(asset, self.name), name), partition)

    def in_front(self, asset, name="reproducible"):
        """What the graph shows of a check: SUCCEEDED, PLANNED, or the severity of a failure."""
        last = self.instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(key(asset, self.name), name))
        return last.event.asset_check_evaluation.severity.name if last.status.name == "FAILED" else last.status.name

    def interrupt(self, status="failed", days=DAYS):
        """A publishing run that has ended before it did anything."""
        job = self.definitions.resolve_job_def(f"{self.name}_publish")
        run = self.instance.create_run_for_job(job, tags=span(days[0], days[-1]), status=dg.DagsterRunStatus.STARTED)
        getattr(self.instance, f"report_run_{status}")(run)

    def colours(self, asset, name="reproducible", partitions=DAYS):
        """A character for each partition: + passed, x failed, . neither."""
        return re.sub("[^+x]", ".", self.states(asset, name, partitions))

    def states(self, asset, name="reproducible", partitions=DAYS):
        """From the function that colours the UI. Also: s skipped, ! its run failed before it, ~ in progress."""
        check, calendar = dg.AssetCheckKey(key(asset, self.name), name), self.folder.api.config.calendar
        state = self.instance.event_log_storage.get_asset_check_state([(check, partitions_definition(calendar))])[check]
        signs = {"SUCCEEDED": "+", "FAILED": "x", "SKIPPED": "s", "EXECUTION_FAILED": "!", "IN_PROGRESS": "~"}
        found = {
            day: signs[status.value] for status, own in state.subsets.items() for day in own.value.get_partition_keys()
        }
        return "".join(found.get(each, ".") for each in partitions)

    def page(self, asset, partition):
        """The metadata on a partition's page: of its materialization, and over that of the observations since."""
        wanted = dg.AssetRecordsFilter(key(asset, self.name), asset_partitions=[partition])
        last = self.instance.fetch_materializations(wanted, 1).records
        since = wanted._replace(after_storage_id=last[0].storage_id if last else None)
        later = self.instance.fetch_observations(since, 1000, ascending=True).records
        events = [each.asset_materialization or each.asset_observation for each in (*last, *later)]
        return {name: value for event in events for name, value in values(event).items()}


def failure_of(result):
    (event,) = result.get_step_failure_events()
    return event.step_failure_data.user_failure_data.description
