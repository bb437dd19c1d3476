import csv
import io
import json
import re
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from replay_pipeline import Project
from replay_pipeline.project import settings
from replay_pipeline_tests.cli.reference import PAGE, reference
from replay_pipeline_tests.support import REPLAY, REPOSITORY

ROWS = ("a,1,2026-01-01T10:00,5", "=1+1,1,2026-01-02T10:00:00.5,-7")
VALUES = """
    SELECT 9007199254740993 AS big, 0.1::DOUBLE + 0.2 AS float, 'nan'::DOUBLE AS nan, -0.50::DECIMAL(2, 2) AS money,
        $as_of AS moment, DATE '2026-01-01' AS day, NULL AS nothing, '' AS blank, [{'at': $as_of}] AS nested
"""


@pytest.mark.slow
def test_json_is_exact_and_in_utc_whatever_the_zones(folder):
    folder.with_events(timezone="Asia/Tokyo")
    (row,) = folder.json("query", VALUES, "--at", "2026-01-05", env={"TZ": "America/Lima"})
    assert row == {
        "big": 9007199254740993,
        "float": 0.1 + 0.2,
        "nan": "nan",
        "money": "-0.50",
        "moment": "2026-01-05T14:59:59.999999Z",
        "day": "2026-01-01",
        "nothing": None,
        "blank": "",
        "nested": [{"at": "2026-01-05T14:59:59.999999Z"}],
    }


def test_text_cannot_become_a_formula_or_steer_the_terminal(folder):
    texts = ["=1+1", " @cmd", "+a", "-2+3", "\t=1", "-5", "plain", "\x1b[2J"]
    sql = f'SELECT unnest({json.dumps(texts).replace(chr(34), chr(39))}) AS "=name", -1 AS n'
    sql = sql.replace("\\t", "\t").replace("\\u001b", "\x1b")
    arguments = ("query", sql, "--at", "2026-01-05")
    header, *rows = csv.reader(io.StringIO(folder.with_events().replay(*arguments, "--format", "csv").stdout))
    assert header == ["'=name", "n"]
    assert rows == [[f"'{text}" if place < 5 else text, "-1"] for place, text in enumerate(texts)]
    assert [row["=name"] for row in folder.json(*arguments)] == texts
    assert "\x1b" not in folder.replay(*arguments).stdout


@pytest.mark.slow
def test_files_are_relative_to_the_working_folder_and_a_bad_one_is_refused_before_the_work(folder, tmp_path):
    folder.with_events(*ROWS)
    assert "End it in" in folder.replay("backfill", "--direct", "-o", "x.txt", status=2).stderr
    assert not (folder.root / ".replay").exists()
    folder.api.ingest()
    for name in ("rows.parquet", "rows.json"):
        command = [REPLAY, "-C", "project", "asof", "events", "--at", "2026-01-05", "-o", name]
        assert subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout == b""
    assert pq.read_table(tmp_path / "rows.parquet")["id"].to_pylist() == ["=1+1", "a"]
    assert json.loads((tmp_path / "rows.json").read_text())[0]["available_at"] == "2026-01-02T10:00:00.5Z"


def test_a_run_prints_one_object_for_each_asset_and_partition(folder):
    rows = folder.with_events(*ROWS).json("backfill", "--direct", "--from", "2026-01-02", "--to", "2026-01-02")
    assert [
        {name: row[name] for name in ("asset", "partition", "status", "rows", "causes", "error")} for row in rows
    ] == [
        {"asset": asset, "partition": "2026-01-02", "status": "published", "rows": count, "causes": [], "error": None}
        for asset, count in (("events", 2), ("totals", 1))
    ]
    assert re.fullmatch("v1:[0-9a-f]{64}", rows[0]["digest"])


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["asof", "event", "--at", "2026-01-01"], 2, "Did you mean 'events'"),
        (["asof", "events", "--at", "2026-13-01"], 2, "not a valid time"),
        (["-C", "nowhere", "status"], 2, "replay init"),
        (["backfill", "--direct", "--no-ingest"], 1, "--allow-gaps"),
        (["verify", "--memory-limit", "lots"], 2, "500MB or 2GB"),
        (["query", "SELECT nope FROM events", "--at", "2026-01-01"], 2, "nope"),
    ],
)
def test_mistakes_get_a_remedy_and_an_exit_status(folder, arguments, status, words):
    assert words in folder.with_events(*ROWS).replay(*arguments, status=status).stderr


def test_a_store_that_cannot_be_used_exits_with_3(folder):
    folder.with_events(*ROWS, store="replay.toml/store")
    assert "The store at" in folder.replay("ingest", status=3).stderr


@pytest.mark.slow
@pytest.mark.parametrize("command", ["--help", "status"])
def test_quick_commands_import_neither_dagster_nor_pandas(folder, command):
    folder.with_events(*ROWS).write(
        "models/m.py", "import pandas\nfrom replay_pipeline import model\n@model\ndef m(totals):\n    return totals"
    )
    folder.backfill()
    imported = re.findall(
        r"\| +(\w+)$", folder.replay(command, prefix=(sys.executable, "-X", "importtime")).stderr, re.M
    )
    assert "typer" in imported
    assert not {"dagster", "pandas"} & set(imported)


@pytest.mark.slow
def test_python_has_the_same_verbs_and_warns_of_what_the_command_would_tell(folder):
    commands = set(re.findall(r"^## `(\w+)", reference(), re.MULTILINE))
    assert commands - set(dir(Project)) == {"demo", "init", "schema", "ui"}
    project = Project.load(folder.with_events(*ROWS).root)
    project.backfill()
    folder.deliver("late.csv", "c,1,2026-01-05,1")
    with pytest.warns(UserWarning, match="backdated"):
        assert project.backfill("2026-01-04", select="totals").causes.tolist() == [[], ["backdated_input"]]
    assert project.asof("events", "2026-01-05").amount.tolist() == [-7, 5, 1]


def test_the_command_reference_is_current():
    assert PAGE.read_text() == reference(), "run `make reference`"


def test_every_setting_is_documented():
    page = (REPOSITORY / "docs" / "project-file.md").read_text()
    for table in (
        settings.ProjectSettings,
        settings.Source,
        settings.ModelSettings,
        settings.JoinSettings,
        settings.Lookup,
    ):
        assert [name for name, field in table.model_fields.items() if f"`{field.alias or name}`" not in page] == []
