"""Exports from the command line, Python and Dagster, and what they say when they fail."""

import pickle
from urllib.parse import urlsplit

import dagster as dg
import pytest

from replay_pipeline import Project, ReplayError, build_definitions
from replay_pipeline.project.listing import portable_config
from replay_pipeline_tests.exports.helpers import EXPORT, RESTATED, TOTALS, published, refusal, written
from replay_pipeline_tests.orchestration.helpers import failure_of, span
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, LATE, edit
from replay_pipeline_tests.support import Directory

pytestmark = pytest.mark.slow
BROKEN = '[exports.broken]\nselect = "totals"\nto = "${BROKEN}"\n'


def test_a_backfill_exports_and_a_failed_export_stops_nothing_else(folder, to_folder, dead_endpoint):
    folder.with_events(*DAILY[:3], tables=BROKEN + EXPORT, end=DAYS[2])
    url = f"postgresql://Zq1user:Zq1word@{urlsplit(dead_endpoint).netloc}/Zq1base"
    done = folder.replay("backfill", "-v", status=3, env={"BROKEN": url})
    assert "The export broken failed for totals: The database cannot be reached" in done.stderr
    assert to_folder.rows("total") == TOTALS
    files = Directory(folder.root)
    assert not [name for name in files.names() if b"Zq1" in files.read(name)]
    assert "Zq1" not in done.stdout + done.stderr
    assert "3 partitions written" in folder.replay("export", "broken", env={"BROKEN": "mended"}).stderr


def test_an_export_can_be_left_for_later(folder, to_folder):
    folder.with_events(*DAILY[:3], tables=EXPORT, end=DAYS[2]).replay("backfill", "--no-export")
    folder.deliver("late.csv", LATE)
    folder.replay("backfill", "--direct", status=1)
    folder.replay("restate", "--all", "--reason", "late", "--no-export")
    assert to_folder.names() == []
    folder.replay("export")
    assert to_folder.rows("total") == RESTATED


def test_a_restatement_exports_and_stands_if_that_fails(folder, to_postgres):
    written(published(folder))
    folder.deliver("late.csv", LATE)
    folder.api.ingest()
    restate = ("restate", "--all", "--reason", "late")
    folder.replay(*restate, "--dry-run")
    assert "What is published stands" in folder.replay(*restate, env={"OUT": "ftp://nowhere"}, status=2).stderr
    assert to_postgres.rows("total") == TOTALS
    assert "Export out: 1 partition written." in folder.replay(*restate).stderr
    assert to_postgres.rows("total") == RESTATED


def test_dagster_exports_what_was_published_even_if_a_model_fails(folder, to_folder, monkeypatch):
    def run(job, config=None, **options):
        job = build_definitions(folder.root).resolve_job_def(f"shop_{job}")
        result = job.execute_in_process(
            config, instance := dg.DagsterInstance.ephemeral(), raise_on_error=False, **options
        )
        events = instance.fetch_materializations(key, 10).records
        return result, [each.asset_materialization.metadata["rows_written"].value for each in events]

    key = dg.AssetKey(["shop", "export", "out"])
    folder.with_events(*DAILY[:3], tables=EXPORT.replace("*", "totals"), end=DAYS[2])
    assert run("publish", partition_key=DAYS[0])[1] == [1]
    bad = folder.write("models/bad.sql", "SELECT id::INT AS id FROM events")
    result, rows = run("publish", tags=span(DAYS[1], DAYS[2]))
    assert (result.success, sum(rows), to_folder.rows("total")) == (False, 2, TOTALS)
    bad.unlink()
    folder.deliver("late.csv", LATE)
    folder.api.ingest()
    assert run("restate", {"all": True, "reason": "late"})[1] == [1]
    assert to_folder.rows("total") == RESTATED
    monkeypatch.delenv("OUT")
    assert "OUT, which is not set" in failure_of(run("restate", {"all": True, "reason": "late"})[0])


def test_only_an_export_needs_its_variable(folder, monkeypatch):
    project = Project.load(published(folder).root)
    assert len(project.check()) == 2
    assert set(project.backfill().status) == {"match"}
    monkeypatch.setenv("OUT", "out")
    assert project.export("out").iloc[0].tolist()[:5] == ["out", "totals", "exported", 3, 3]
    edit(folder, "replay.toml", "${OUT}", "Zq1")
    assert b"Zq1" not in pickle.dumps(portable_config(folder.api.config)) + repr(folder.api.config).encode()


def test_a_bad_destination_is_refused_without_being_quoted(folder, monkeypatch):
    published(folder).write("Zq1file", "")
    for to, problem in {
        "": "not a place",
        "mysql://Zq1": "not a place",
        "postgres:/Zq1": "not a place",
        "dbname=Zq1 password=Zq1": "not a place",
        "s3://Zq1:Zq1@Zq1": "cannot hold credentials",
        ".replay/Zq1": "inside the store",
        "Zq1file/below": "folder cannot be used",
    }.items():
        monkeypatch.setenv("OUT", to)
        assert problem in (error := refusal(folder))
        assert "Zq1" not in error


def test_what_servers_say_holds_no_part_of_the_url(folder, to_postgres, s3, monkeypatch):
    user = urlsplit(to_postgres.url).username
    to_postgres.run(f"REVOKE CREATE ON SCHEMA {user} FROM {user}")
    assert "permission denied for schema ***" in refusal(published(folder))
    to_postgres.run(f"GRANT CREATE ON SCHEMA {user} TO {user}")
    assert written(folder) == 3
    monkeypatch.setenv("OUT", "s3://zq1-bucket/zq1")
    assert "has no bucket ***" in refusal(folder)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('"*"', '"total"', "exports.out.select: There is no source or model 'total'"),
        ('"*"', '"events"', "sources are not exported"),
        ("select", "selects", "Did you mean 'select'"),
    ],
)
def test_check_finds_a_bad_export(folder, old, new, problem):
    folder.with_events(tables=EXPORT.replace(old, new))
    with pytest.raises(ReplayError, match=problem):
        folder.api.check()


def test_an_unknown_export_is_refused(folder):
    assert "Did you mean 'out'?" in folder.with_events(tables=EXPORT).replay("export", "outt", status=2).stderr
