"""The JSON Schema takes what a project may say, and refuses what is wrong with a single setting."""

import json
import re
import tomllib

import pytest
from jsonschema import Draft7Validator

from replay_pipeline.errors import ProjectError
from replay_pipeline.intake import scaffold
from replay_pipeline.project.loading import load
from replay_pipeline.project.schema import json_schema
from replay_pipeline_tests.examples import BLOCK
from replay_pipeline_tests.support import EVENTS, REPOSITORY

VALIDATOR = Draft7Validator(json_schema())
SOUND = '[project]\nname = "shop"\nstart = "2026-01-01"\n' + EVENTS % ""
LOG = 'kind = "log"'


def errors(text):
    return [each.message for each in VALIDATOR.iter_errors(tomllib.loads(text))]


def linked(root):
    first = (root / "replay.toml").read_text().partition("\n")[0]
    return json.loads((root / re.fullmatch(r"#:schema (\./\S+)", first)[1]).read_text())


def test_it_is_a_schema():
    assert list(Draft7Validator(Draft7Validator.META_SCHEMA).iter_errors(json_schema())) == []


def test_the_manuals_and_the_repositorys_projects_pass():
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]
    blocks = [each for page in pages for each in BLOCK.finditer(page.read_text())]
    texts = [each[4] for each in blocks if re.search(r'title="(.*/)?replay.toml"', each[3])]
    texts += (each.read_text() for each in REPOSITORY.glob("replay_pipeline*/**/replay.toml"))
    assert len(texts) > 40
    assert [problem for text in texts for problem in errors(text)] == []


@pytest.mark.parametrize("sample", [None, "prices_2026-01-01.csv", "dbt"])
def test_init_links_it_and_its_drafts_pass(folder, sample):
    folder.write("prices_2026-01-01.csv", "sku,price\nbolt,0.10\nnut,0.05\n")
    folder.write("dbt/dbt_project.yml", "name: shop")
    folder.write("dbt/models/sources.yml", "sources: [{name: raw, tables: [{name: orders, columns: [{name: id}]}]}]")
    scaffold.init(new := folder.root / "new", sample and folder.root / sample)
    assert linked(new) == json_schema()
    assert errors((new / "replay.toml").read_text()) == []


@pytest.mark.parametrize(
    ("old", "new", "is_valid"),
    [
        ('"2026-01-01"', '2026-01-01\ncutoff_offset = "3bd"\nholidays = ["US", 2026-01-02]', True),
        ('"2026-01-01"', '"2026-01-01"\ncutoff_offset = "-6h"\ntenants = "acme"', True),
        (LOG, 'kind = "${KIND}"\ndelay = "${DELAY}"\nretracted = false\nsince = false', True),
        ('["id"]', '"id"', True),
        ('amount = "integer"', 'amount = "Decimal(10, 2)"\n[models.m]\nkeep = "none"', True),
        (LOG, 'kind = "lgo"', False),
        (LOG, "", False),
        (LOG, f'{LOG}\nkeyy = "id"', False),
        (LOG, f'{LOG}\ndelay = "soon"', False),
        (LOG, f'{LOG}\ndelay = "-1h"', False),
        (LOG, f"{LOG}\ndelay = 5", False),
        (LOG, f"{LOG}\nretracted = true", False),
        (LOG, f'{LOG}\nstamps = "yes"', False),
        (LOG, f'{LOG}\nurl = "sqlite:///a"', False),
        ("{ column =", "{ colunm =", False),
        ('{ column = "available_at" }', '"recipt"', False),
        ('"integer"', '"int"', False),
        ("sources.events", "sources.my-events", False),
        ('"shop"', '"my shop"', False),
        ('"2026-01-01"', "2026", False),
        ('"2026-01-01"', '"2026-01-01"\ntenants = []', False),
        ("[project]", "[projekt]", False),
        ('amount = "integer"', '[models.m]\nchecks = ["SELECT 1"]', False),
        (EVENTS % "", "", False),
    ],
)
def test_it_agrees_with_loading(folder, monkeypatch, old, new, is_valid):
    monkeypatch.setenv("KIND", "log")
    monkeypatch.setenv("DELAY", "1h")
    text = folder.write("replay.toml", SOUND.replace(old, new)).read_text()
    assert (not errors(text)) == is_valid
    if is_valid:
        load(folder.root)
    else:
        with pytest.raises(ProjectError):
            load(folder.root)


def test_a_broken_project_can_get_it_and_refresh_it(folder):
    folder.root.mkdir(exist_ok=True)
    assert "There is no replay.toml" in folder.replay("schema", status=2).stderr
    folder.write("replay.toml", "[project")
    folder.write("replay.toml", folder.replay("schema").stderr.splitlines()[-1] + "\n[project")
    folder.write(".replay.schema.json", "{}")
    assert folder.replay("schema").stderr == "Wrote .replay.schema.json.\n"
    assert linked(folder.root) == json_schema()
