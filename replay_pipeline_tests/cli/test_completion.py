"""What a shell is offered."""

import os
import subprocess
from pathlib import Path

import pytest

from replay_pipeline_tests.support import REPLAY, Folder

PYTHON = 'from replay_pipeline import model\nopen("ran", "w")\n@model\ndef scores(events): ...'


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    tables = '[dbt]\nproject = "dbt"\ncommand = "${UNSET}"\n[exports.finance]\n[calendars.close]'
    folder = Folder(tmp_path_factory.mktemp("broken")).with_events(tables=tables)
    files = {"models/a.py": "def (", "models/b.py": PYTHON, "models/$(touch ran).sql": "", "models/torn.sql": "SELEC"}
    files |= {"dbt/dbt_project.yml": "model-paths: [sql]", "dbt/sql/stg/orders.sql": "", "worse/replay.toml": "["}
    for name, text in (files | {"worse/models/only.sql": ""}).items():
        folder.write(name, text)
    return folder


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("show ", "events orders scores torn totals"),
        ("verify --select +to", "+torn +totals"),
        ("history ", "events"),
        ("export ", "finance"),
        ("status --calendar ", "base close"),
        ("-C worse log ", "only"),
        ("-C nowhere --version diff -o rows.txt ", ""),
    ],
)
def test_names_are_offered_in_a_broken_project_and_nothing_is_run(broken, line, offered):
    before = sorted(broken.root.rglob("*"))
    asked = {"_REPLAY_COMPLETE": "complete_bash", "COMP_WORDS": f"replay {line}"}
    done = broken.replay(env=asked | {"COMP_CWORD": str(len(line.split(" ")))})
    assert (done.stdout.split(), done.stderr) == (offered.split(), "")
    assert sorted(broken.root.rglob("*")) == before


@pytest.mark.slow
def test_bash_completes_without_loading_the_engine(broken):
    script = """
        eval "$(replay --show-completion)"
        COMP_WORDS=(replay show tot) COMP_CWORD=2
        PYTHONPROFILEIMPORTTIME=1 _replay_completion replay
        echo "${COMPREPLY[@]}"
    """
    env = os.environ | {"PATH": f"{Path(REPLAY).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], cwd=broken.root, env=env, capture_output=True, text=True)
    assert done.stdout == "totals\n"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"typer", "duckdb", "pyarrow", "dagster"} == {"typer"}
