"""What many tests share: a project folder to write into, and the real command."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest

from replay_pipeline import Project
from replay_pipeline.api import commands, queries
from replay_pipeline.options import RunOptions, Selection
from replay_pipeline.runs.execution import builder, change_steps, change_writer
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store import Store
from replay_pipeline_tests import fork_server

REPOSITORY = Path(__file__).parent.parent
REPLAY = str(Path(sys.executable).with_name("replay"))
DBT = REPOSITORY / ".venv" / "dbt" / "bin" / "dbt"
PUBLIC_DATA = Path(os.environ.get("REPLAY_TEST_DATA", REPOSITORY.parent / "shared" / "data"))
needs_public_data = pytest.mark.skipif(not PUBLIC_DATA.is_dir(), reason="REPLAY_TEST_DATA has no public data")

EVENTS = """
[sources.events]
path = "data/*.csv"
kind = "log"
key = ["id"]
revision = "revision"
available = { column = "available_at" }
%s

[sources.events.columns]
id = "text"
revision = "integer"
available_at = "timestamp"
amount = "integer"
"""


class Directory:
    """A local store's files, with the methods that `s3.Prefix` has for those on S3."""

    url = None

    def __init__(self, root):
        self._root = root

    def names(self):
        return [file.relative_to(self._root).as_posix() for file in self._root.rglob("*") if file.is_file()]

    def read(self, name):
        return (self._root / name).read_bytes()

    def write(self, name, content):
        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        (self._root / name).write_bytes(content)

    def remove(self, name):
        (self._root / name).unlink()


class Api(Project):
    """`Project`, returning the library's own objects in place of DataFrames. It also has what its context has."""

    def _frame(self, result, tabulate=None):
        return result

    _by_calendar = _frame

    def __getattr__(self, name):
        return getattr(self.context, name)

    def backfill(self, start=None, end=None, select=None, calendar=None, **options):
        """From the history as it stands, and without exporting."""
        selection = Selection(start, end, select, calendar=calendar)
        return commands.backfill(
            self.context, selection, RunOptions(**options), with_ingest=False, with_export=False
        ).outcomes

    def launch(self, start=None, end=None, select=None, *, ingest=True, **options):
        """A backfill as a Dagster run in this process. Returns what was ingested, and the outcomes."""
        from replay_pipeline.orchestration import launch

        result = launch.backfill(self.context, Selection(start, end, select), RunOptions(**options), with_ingest=ingest)
        return result.ingested, result.outcomes

    def store(self):
        return Store.of(self.config)

    def refusals(self):
        return queries.refusals(self.context)


class Folder:
    """A project on disk."""

    def __init__(self, root):
        self.root = Path(root)
        self.store = Directory(self.root / ".replay")

    def on(self, s3):
        """Keep the store at this prefix, from the next `configure` on."""
        self.store = s3
        return self

    def copy(self, root):
        """The same project and local store in another folder, for a test that changes what a shared fixture built."""
        return Folder(shutil.copytree(self.root, root, dirs_exist_ok=True))

    def write(self, name, text):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"))
        return file

    def configure(self, tables, **project):
        """Write replay.toml: five days of January 2026 unless told otherwise, then the given tables."""
        settings = {"name": "shop", "start": "2026-01-01", "end": "2026-01-05", "store": self.store.url} | project
        lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items() if value is not None]
        self.write("replay.toml", "\n".join(["[project]", *lines, textwrap.dedent(tables)]))
        return self

    def with_events(self, *rows, source="", tables="", **project):
        """A log of amounts, with `rows` as its first file, and the model `totals` over it."""
        self.configure(EVENTS % source + textwrap.dedent(tables), **project)
        self.write("models/totals.sql", "SELECT count(*) AS n, sum(amount) AS total FROM events")
        if rows:
            self.deliver("first.csv", *rows)
        return self

    def deliver(self, name, *rows):
        """Write a file of events. A row is `id,revision,available_at,amount`."""
        return self.write(f"data/{name}", "\n".join(["id,revision,available_at,amount", *rows, ""]))

    @property
    def api(self):
        """Loaded afresh, as by a new command."""
        return Api.load(self.root)

    @property
    def workspace(self):
        api = self.api
        return Workspace.of(api.graph(), api.store())

    def backfill(self, *args, **kwargs):
        api = self.api
        api.ingest()
        return api.backfill(*args, **kwargs)

    def replay(self, *arguments, status=0, env=None, prefix=(), fresh=False):
        """Run the real command in the project's folder, and demand an exit status and no traceback.

        It runs in a fork that has the imports done, unless it has a `prefix` or is to start `fresh`.
        """
        done = subprocess.run(
            [*prefix, REPLAY if prefix or fresh else fork_server.command(), *map(str, arguments)],
            cwd=self.root,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.replay(*arguments, "--format", "json", **options).stdout)


@contextmanager
def storing_changes():
    """In this process even one row goes into a change file. Only `totals` is stored whole, so that both kinds occur."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(change_writer, "FEWEST_ROWS", 1)
        patch.setattr(change_steps, "_MANY_ROWS", 2)
        patch.setattr(change_writer, "_ROWS_PER_FILE", 0)
        is_large = change_writer.is_large
        patch.setattr(
            builder, "is_large", lambda model, *rows, **how: model.name != "totals" and is_large(model, *rows, **how)
        )
        yield


def statuses(outcomes, asset=None):
    return [outcome.status for outcome in outcomes if asset in (None, outcome.asset)]


def tuples(table, *columns):
    return [tuple(row[column] for column in columns or row) for row in table.to_pylist()]
