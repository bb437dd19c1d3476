"""The Python and the libraries that the store recorded."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.maintenance import compacting
from replay_pipeline.runs.execution import lineage
from replay_pipeline.runs.libraries import libraries
from replay_pipeline.runs.recorded import environments as environments
from replay_pipeline_tests.runs.helpers import DAILY, DAYS, LATE, causes, edit, shown, stored
from replay_pipeline_tests.support import REPOSITORY, statuses

pytestmark = pytest.mark.slow
WHEELS = REPOSITORY / ".venv" / "wheels"
MODEL = """
    import os, pathlib
    from replay_pipeline import model
    from lib.rates import RATE
    from .near import EXTRA
    # ---- notes.py

    with open(os.environ["IMPORTS"], "a") as log:
        print("old", os.getpid(), file=log)

    @model
    def scaled(totals, run, unused=0):
        offset = int((pathlib.Path(__file__).parent / "offset.txt").read_text())
        return totals.assign(total=totals.total * RATE + EXTRA + offset + len(run.past("totals")))
"""


@pytest.fixture
def edited(folder, tmp_path, monkeypatch):
    """Published as 1110, 1131, and then edited in its file and in both helpers. Returns who imported the old text."""
    monkeypatch.setenv("IMPORTS", str(log := tmp_path / "imports"))
    folder.with_events(*DAILY, end=DAYS[1], tables='[models.scaled]\nkeep = "none"')
    folder.write("models/marts/m.py", MODEL), folder.write("models/marts/offset.txt", "1000")
    folder.write("models/marts/near.py", "EXTRA = 100"), folder.write("lib/rates.py", "RATE = 10")
    folder.backfill()
    with monkeypatch.context() as earlier, pytest.warns(UserWarning, match="not kept"):  # noqa: PT031
        earlier.setattr(compacting, "_needs_files", lambda lineage: None)  # a5287b7 dropped such rows too
        earlier.setattr(compacting, "_needs_the_folder", lambda *arguments: None)
        folder.api.compact()
    edit(folder, "models/marts/m.py", '"old"', '"new"')
    edit(folder, "models/marts/m.py", "from lib.rates import RATE", "RATE = 20")
    folder.write("models/marts/near.py", "EXTRA = 200")
    shutil.rmtree(folder.root / "lib")
    log.write_text("")
    return lambda: {int(line[4:]) for line in log.read_text().splitlines() if line.startswith("old")}


def test_without_the_flag_no_command_runs_code_from_the_store(folder, edited):
    api, last = folder.api, {"start": DAYS[1]}
    for outcomes in (api.verify(**last), api.verify(pinned=True, **last), api.backfill(**last)):
        assert causes(outcomes, "scaled") == [["undetermined"]]
        assert "--recorded-code" in outcomes[-1].explanation[0]
    api.restate(reason="try", dry_run=True, **last), api.plan(**last), api.plan(hindsight=True, **last)
    api.diff("scaled", DAYS[1]), api.log("scaled", DAYS[1]), api.status(), api.fsck(), api.compact()
    with pytest.raises(DamageError, match="add --recorded-code"):
        api.show("scaled", DAYS[0])
    with pytest.warns(UserWarning, match="add --recorded-code"):
        assert not api.erase("events", {"id": "e0"}, reason="asked").succeeded
    assert edited() == set()


def test_with_it_an_edit_is_proven_and_the_old_rows_come_back(folder, edited):
    assert shown(folder, "scaled", "total", DAYS[:2], recorded_code=True) == [1110, 1131]
    found = folder.json("backfill", "--recorded-code", "--from", DAYS[1], status=1)
    assert [each["causes"] for each in found if each["asset"] == "scaled"] == [["code_changed"]]
    with pytest.warns(UserWarning, match="cannot reach"):
        assert folder.api.erase("events", {"id": "e0"}, reason="asked", recorded_code=True).succeeded
    assert shown(folder, "scaled", "total", DAYS[1:2]) == [1121]
    assert edited()
    assert os.getpid() not in edited()


def test_an_edit_and_a_late_row_are_both_named_and_a_removed_model_is_rerun(folder):
    code = "from replay_pipeline import model\nfrom rate import RATE\n@model\ndef scaled(totals): return totals * RATE"
    folder.with_events(*DAILY, end=DAYS[2]).write("models/m.py", code), folder.write("rate.py", "RATE = 2")
    folder.backfill()
    folder.write("rate.py", "RATE = 3"), folder.deliver("late.csv", LATE), folder.api.ingest()
    found = causes(folder.api.verify(DAYS[1], recorded_code=True), "scaled")
    assert found == [["code_changed"], ["backdated_input", "code_changed"]]
    (folder.root / "models/m.py").unlink(), (folder.root / "rate.py").unlink()
    outcomes = folder.api.verify(select="scaled", pinned=True, recorded_code=True)
    assert [(each.status, each.explanation) for each in outcomes] == [("match", [])] * 3


def test_old_code_gets_its_own_helpers_however_the_files_have_moved(folder):
    def model(name, imports, value="RATE"):
        return f"from replay_pipeline import model\n{imports}\n@model\ndef {name}(totals): return totals * {value}\n"

    folder.with_events(*DAILY, end=DAYS[0])
    then = {
        "models/a/moved.py": model("moved", "from near import RATE"),
        "models/a/near.py": "RATE = 2",
        "models/a/b/deep.py": model("deep", "from ..far import RATE"),
        "models/a/far.py": "RATE = 3",
        "models/merged.py": model("merged", "import shared\nRATE = 4", "(RATE + shared.RATE)"),
        "models/shared.py": "RATE = 5",
        "models/split.py": model("split", "from lib.rates import RATE"),
        "lib/rates.py": "RATE = 6",
    }
    now = {
        "models/c/moved.py": model("moved", "from near import RATE"),
        "models/c/near.py": "RATE = 7",
        "models/shared.py": model("merged", "RATE = 7"),
        "models/split.py": model("split", "import no_longer_installed"),
        "lib/__init__.py": "from .rates import NEW",
        "lib/rates/__init__.py": "RATE = NEW = 7",
    }
    for name, text in then.items():
        folder.write(name, text)
    folder.backfill()
    for name in then:
        (folder.root / name).unlink()
    for name, text in now.items():
        folder.write(name, text)
    outcomes = folder.api.verify(pinned=True, recorded_code=True)
    assert [(each.status, each.error, each.explanation) for each in outcomes] == [("match", None, [])] * 6


def test_a_library_that_is_gone_is_installed_with_what_it_needs(folder, tmp_path, monkeypatch):
    """Like an extension module, the inner one can be loaded only once in a process."""
    once = "import sys\nassert not hasattr(sys, 'inner')\nsys.inner = RATE = 2"
    for name, code, needs in ("outer", "from inner import RATE", "Requires-Dist: inner\n"), ("inner", once, ""):
        with zipfile.ZipFile(tmp_path / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", code)
            wheel.writestr(
                f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{needs}"
            )
            wheel.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{name}-1.0.dist-info/RECORD", "")
    for name, value in {"NO_INDEX": 1, "OFFLINE": 1, "FIND_LINKS": tmp_path, "NO_CACHE": 1}.items():
        monkeypatch.setenv(f"UV_{name}", str(value))
    folder.with_events(*DAILY, end=DAYS[0])
    models = "".join(f"@model\ndef {name}(totals): return totals * RATE\n" for name in ("one", "two"))
    folder.write("models/m.py", f"from replay_pipeline import model\nfrom outer import RATE\n{models}")
    with monkeypatch.context() as then:
        then.setattr(lineage, "libraries", lambda extra=(): {"outer": "1.0"} if "python" in extra else {})
        (installed := tmp_path / "site-packages").mkdir()
        (installed / "outer.py").write_text("RATE = 2")
        then.syspath_prepend(installed)
        folder.backfill()
    assert statuses(folder.api.verify(pinned=True, recorded_code=True)).count("failed") == 2
    assert statuses(folder.api.verify(pinned=True, recorded_env=True)) == ["match"] * 4


@pytest.fixture
def wheels(monkeypatch):
    """uv may use nothing but the local folder."""
    if not WHEELS.is_dir():
        pytest.skip("the other versions' wheels are missing; `make test` downloads them")
    for name, value in {"NO_INDEX": 1, "OFFLINE": 1, "FIND_LINKS": WHEELS, "PYTHON_DOWNLOADS": "never"}.items():
        monkeypatch.setenv(f"UV_{name}", str(value))
    return dict(file.name.split("-")[:2] for file in WHEELS.iterdir())


def test_real_other_versions_reproduce_what_they_published(folder, wheels):
    """The last digits of fsum differ between the two DuckDBs, and pandas 3 has a type for text."""
    folder.with_events(*DAILY, end=DAYS[0])
    folder.write("models/compensated.sql", "SELECT list_aggregate([sin(i) * 1e6 FOR i IN range(3000)], 'fsum') AS x")
    code = "from replay_pipeline import model\n@model\ndef kinds(events): return events.assign(k=str(events.id.dtype))"
    folder.write("models/kinds.py", code)
    cached = {"PYTHONDONTWRITEBYTECODE": ""}
    old = environments.environment(folder.root, wheels)
    folder.replay("backfill", "--direct", env={"PYTHONPATH": old.path[0], **cached})
    edit(folder, "models/kinds.py", "k=", "renamed=")
    before = stored(folder)
    found = {each["asset"]: each for each in folder.json("verify", "--pinned", "--recorded-env", env=cached)}
    assert {each["status"] for each in found.values()} == {"match"}
    assert {name for name, each in found.items() if "proves engine_changed" in str(each)} == {"compensated", "kinds"}
    assert len(list(Path(old.path[0]).parents[1].iterdir())) == 2
    assert stored(folder) == before
    assert "Add --pinned" in folder.replay("verify", "--recorded-env", status=2).stderr


@pytest.mark.parametrize(
    ("recorded", "words"),
    [
        ({"duckdb": "1.99.0"}, "duckdb 1.99.0 cannot be had"),
        ({"python": "3.11.999"}, "Python 3.11.999 cannot be had"),
        ({"duckdb": "2.0.0 --no-binary"}, "not a package's name and version"),
        ({"--requirement": "1"}, "not a package's name and version"),
        ({"x @ file:///x.whl": "1"}, "not a package's name and version"),
        ({"replay-pipeline": "9.9", "Replay_Pipeline": "9.9"}, None),
    ],
)
def test_what_cannot_be_had_is_a_message_and_no_mismatch(folder, wheels, monkeypatch, recorded, words):
    monkeypatch.setattr(lineage, "libraries", lambda extra=(): libraries(extra) | recorded)
    folder.with_events(*DAILY, end=DAYS[0]).backfill()
    outcomes = folder.api.verify(pinned=True, recorded_env=True)
    assert statuses(outcomes) == ["skipped" if words else "match"] * 2
    assert all(words in each.error for each in outcomes) if words else not (folder.root / ".replay-cache").exists()


def test_the_recorded_python_is_found_where_it_is_installed(folder, wheels, monkeypatch):
    recorded, real = libraries(["python"]), environments.installed
    monkeypatch.setattr(environments, "installed", lambda name: real(name) + "9" * (name == "python"))
    monkeypatch.setenv("PATH", f"{sys.base_prefix}/bin:{os.environ['PATH']}")
    python = environments.environment(folder.root, recorded).python
    assert subprocess.check_output([python, "--version"], text=True).split() == ["Python", recorded["python"]]


def test_without_uv_the_message_names_it(folder, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(BuildError, match="pip install uv"):
        environments.environment(folder.root, {"duckdb": "2.0.0"})
