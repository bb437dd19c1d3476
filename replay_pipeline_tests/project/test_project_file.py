import pytest

from replay_pipeline.errors import ProjectError
from replay_pipeline.project.listing import listed_files
from replay_pipeline.project.loading import load

VALID = """\
[project]
name = "shop"
start = 2026-01-01

[sources.events]
path = "data/*.csv"
kind = "log"
key = ["id"]
available = { column = "at" }

[sources.events.columns]
id = "text"
at = "timestamp"
amount = "integer"
"""
PROJECT, SOURCE = "start = 2026-01-01", 'key = ["id"]'
FAULTS = [
    (PROJECT, f'{PROJECT}\ncadense = "daily"', "line 4: project.cadense", "Did you mean 'cadence'?"),
    (PROJECT, f'{PROJECT}\ncadence = "dayly"', "line 4: project: cadence", "hourly, daily"),
    (PROJECT, f'{PROJECT}\ncadence = "0 0 30 2 *"', "line 4: project: cadence", "cron expression"),
    (PROJECT, f'{PROJECT}\ncadence = "30 1 * * *"\ntimezone = "America/New_York"', "line 4", "another time of day"),
    (PROJECT, f'{PROJECT}\ntimezone = "Europe/Olso"', "line 4: project.timezone", "Europe/Oslo"),
    (PROJECT, f'{PROJECT}\ntimezone = "localtime"', "line 4: project.timezone", "not a time zone"),
    (PROJECT, f'{PROJECT}\nsettle = "-1h"', "line 4: project.settle", "Remove the sign"),
    (PROJECT, f"{PROJECT}\ncutoff_offset = 6", "line 4: project.cutoff_offset", '"6h"'),
    (PROJECT, f'{PROJECT}\nend = "2025-01-01"', "line 4: project: end", "Move end later"),
    (PROJECT, f"{PROJECT}\ntenants = []", "line 4: project.tenants", "cannot be empty"),
    (PROJECT, f"{PROJECT}\ntenants = [1]", "line 4: project.tenants", "in quotes"),
    (PROJECT, f'{PROJECT}\nstore = "${{NO_SUCH_VARIABLE}}"', "project.store", "export NO_SUCH_VARIABLE"),
    (PROJECT, 'start = "January"', "line 3: project: start", "Write 2026-01-10"),
    (PROJECT, 'start = "0001-01-01"', "line 3: project: start", "Write 2026-01-10"),
    (PROJECT, 'start = "9999-12-31"', "line 3: project: start", "Write 2026-01-10"),
    (PROJECT, 'start = "2026-01-15"\ncadence = "monthly"', "line 3: project: start", 'start = "2026-01-01"'),
    (PROJECT, "", "line 1: project.start", "Add start under [project]"),
    (PROJECT, "start = 2026-01-01 = 2", "line 3", "TOML"),
    ("[project]", "[projekt]", "line 1: projekt", "Did you mean 'project'?"),
    ("[project]", "[[project]]", "line 1: project", "table"),
    ("[sources.events]", "[source.events]", "line 5: source", "Did you mean 'sources'?"),
    ("sources.events", 'sources."my events"', "line 5: sources.my events", "letters, digits"),
    ('"log"', '"logs"', "line 7: sources.events.kind", "'log' or 'dump'"),
    (SOURCE, 'key = ["idd"]', "line 8: sources.events", "Did you mean 'id'?"),
    (SOURCE, f'{SOURCE}\nrevision = "at"', "line 9: sources.events", "Declare it as integer"),
    (SOURCE, f'{SOURCE}\nrevison = "amount"', "line 9: sources.events.revison", "Did you mean 'revision'?"),
    (SOURCE, f"{SOURCE}\nmax_vanish = 0.2", "line 9: sources.events", "for dumps only"),
    (SOURCE, f"{SOURCE}\nmax_vanish = 50", "line 9: sources.events.max_vanish", "or equal to 1"),
    (SOURCE, f'{SOURCE}\nstamps = "yes"', "line 9: sources.events.stamps", "true or false"),
    ('{ column = "at" }', '"at"', "line 9: sources.events.available", '{ column = "..." }'),
    ('{ column = "at" }', '{ filename = "%Q" }', "sources.events.available", "year and month"),
    ('{ column = "at" }', '{ filename = "%Y-%m %H" }', "sources.events.available", "day"),
    ('"integer"', '"integr"', "line 14: sources.events.columns.amount", "Did you mean 'integer'?"),
    ('"integer"', '"int"', "line 14: sources.events.columns.amount", "Did you mean 'integer'?"),
    ('"integer"', '"varchar"', "line 14: sources.events.columns.amount", "Did you mean 'text'?"),
    ('"integer"', '"decimal(40,2)"', "line 14", "p is 1 to 38"),
    ('"integer"', '"integer"\nrevision = "amount"', "line 15", "above [sources.events.columns]"),
    ('"integer"', '"integer"\nstamps = true', "line 15", "above [sources.events.columns]"),
    ('"integer"', '"integer"\n[models.totals]\nkeys = ["id"]', "line 16: models.totals.keys", "Did you mean 'key'?"),
]


@pytest.mark.parametrize(("old", "new", "place", "remedy"), FAULTS, ids=[fault[1] for fault in FAULTS])
def test_a_fault_names_its_setting_its_line_and_a_remedy(folder, old, new, place, remedy):
    folder.write("replay.toml", VALID.replace(old, new))
    with pytest.raises(ProjectError) as raised:
        folder.api.check()
    assert place in str(raised.value)
    assert remedy in str(raised.value)


@pytest.mark.parametrize("value", ["1", "1.5", "true", '""', '"\\u0000"', "[]", "[[1]]", "{}", "{ a = 1 }", "12:00:00"])
def test_no_value_of_any_setting_ends_in_a_traceback(folder, value):
    folder.write("replay.toml", VALID)
    settings = load(folder.root).settings
    refused = 0
    for header, table in (("[project]", settings.project), ("[sources.events]", settings.sources["events"])):
        for setting in type(table).model_fields:
            kept = "\n".join(line for line in VALID.splitlines() if not line.startswith(f"{setting} ="))
            folder.write("replay.toml", kept.replace(header, f"{header}\n{setting} = {value}"))
            try:
                listed_files(load(folder.root), "events")
            except ProjectError:
                refused += 1
    assert refused > 20


def test_a_folder_without_a_project_says_how_to_start_one(folder):
    with pytest.raises(ProjectError, match="replay init"):
        load(folder.root)


def test_a_string_reads_the_environment(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("DROP", str(tmp_path / "drop"))
    folder.write("replay.toml", VALID.replace("data/", "${DROP}/"))
    folder.write("../drop/a.csv", "id,at,amount\na,2026-01-01,1\n")
    assert [(each.file, each.status) for each in folder.api.ingest()] == [(str(tmp_path / "drop/a.csv"), "stored")]


@pytest.mark.parametrize("outside", [False, True])
def test_a_project_that_moves_knows_its_files_again(folder, tmp_path, outside):
    data = tmp_path / "drop" if outside else "data"
    folder.write("replay.toml", VALID.replace("data/", f"{data}/"))
    folder.write(f"{data}/a.csv", "id,at,amount\na,2026-01-01,1\n")
    folder.api.ingest()
    (tmp_path / "deeper").mkdir()
    folder.root = folder.root.rename(tmp_path / "deeper" / "project")
    assert [result.status for result in folder.api.ingest()] == ["unchanged"]


def test_the_command_refuses_a_faulty_project_with_status_2(folder):
    folder.write("replay.toml", VALID.replace("kind", "kinds"))
    assert "replay.toml, line 7" in folder.replay("check", status=2).stderr
