"""Run dbt on a copy of its project, against databases in a scratch folder, outside of which its SQL reaches nothing.

It runs as a program, so that its pins never meet ours and its Jinja is the real one.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from replay_pipeline import duck
from replay_pipeline.errors import ProjectError
from replay_pipeline.models.dbt import copying, watcher
from replay_pipeline.models.dbt.manifest import Manifest
from replay_pipeline.models.dbt.result import Place, Warehouse
from replay_pipeline.models.dbt.setup import Setup
from replay_pipeline.project import dbt_files
from replay_pipeline.project.loading import PROJECT_FILE

_NAME, _SHORTEST_SECRET = "replay", 6
_INSTALL = (
    f"Install dbt-core and dbt-duckdb into an environment of their own, and set command under [dbt] in {PROJECT_FILE} "
    "to its bin/dbt."
)
# Once DuckDB has been shut in, no SQL can let it out again.
_PLUGIN = """from dbt.adapters.duckdb.plugins import BasePlugin
class Plugin(BasePlugin):
    def configure_connection(self, conn):
        conn.execute({!r})
"""
Event = dict[str, Any]


@dataclass
class Build:
    """By node: how it ended, dbt's error, the statements that its Jinja ran, and those and the text of its hooks."""

    statuses: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    queries: dict[str, list[str]] = field(default_factory=dict)
    hook_queries: dict[str, list[str]] = field(default_factory=dict)
    pre_hooks: dict[str, list[str]] = field(default_factory=dict)
    post_hooks: dict[str, list[str]] = field(default_factory=dict)


@contextmanager
def scratch_dbt(setup: Setup, macros: Mapping[str, str], *, shifted: bool = False) -> Iterator["Dbt"]:
    """With `shifted`, Jinja sees another time."""
    with tempfile.TemporaryDirectory(prefix="replay-") as scratch:
        dbt = Dbt(setup, Path(scratch).resolve(), shifted)
        if not copying.copy_with_packages(setup, dbt.project, macros):
            dbt.install_packages()
        yield dbt


class Dbt:
    """`on_event` is told each line of its log, and `unbuilt` are the models that it is only to compile."""

    def __init__(self, setup: Setup, folder: Path, shifted: bool) -> None:
        self.project = folder / "project"
        self.build = Build()
        self.on_event: Callable[[Event], None] | None = None
        self.unbuilt: Collection[str] = ()
        self._setup = setup
        self._folder = folder
        self._shifted = shifted
        self._databases = [setup.profile.database.lower()]
        (site := folder / "site").mkdir()
        shutil.copyfile(watcher.__file__, site / "sitecustomize.py")
        (site / "replay_plugin.py").write_text(_PLUGIN.format(self._shutting_in))

    def notes(self, kind: str) -> list[list[str]]:
        """What the watcher has seen, in all runs so far."""
        lines = file.read_text().splitlines() if (file := self._folder / "notes").exists() else []
        return [each[1:] for each in map(json.loads, sorted(set(lines))) if each[0] == kind]

    def install_packages(self) -> None:
        """Into the copy. dbt links to a local package, so that is copied afterwards."""
        self._run("deps")
        for package in dbt_files.installed_packages(self.project):
            original = package.resolve()
            if package.is_symlink():
                package.unlink()
            copying.copy_project(self._setup, original, package)

    def make_tables_of(self, files: Collection[str]) -> None:
        """These models are ephemeral, and a stand-in can only be given as a table."""
        for file in files:
            with (self.project / file).open("a") as model:
                model.write("\n{{ config(materialized='table') }}")

    def make_folder_for(self, location: str) -> None:
        if (folder := (self.project / location).resolve().parent).is_relative_to(self._folder):
            folder.mkdir(parents=True, exist_ok=True)

    def parse(self) -> Manifest:
        self._run("parse")
        if not self.notes(watcher.FILE):
            raise ProjectError(
                f"{self._setup.settings.command} is not dbt-core, or ignores PYTHONPATH, so what it reads is unknown.",
                _INSTALL,
            )
        return self.manifest()

    def manifest(self) -> Manifest:
        return Manifest(json.loads((self.project / "target" / "manifest.json").read_bytes()))

    def make(self, selected: Sequence[str], excluded: Sequence[str] = ()) -> None:
        """`dbt build` of these nodes, or else of all. Leaving a node out does not leave out its tests."""
        chosen = [
            *(["--select", *selected] if selected else []),
            "--exclude",
            "resource_type:unit_test",
            "file:*.py",
            *excluded,
        ]
        events = self._run("build", "--full-refresh", "--indirect-selection", "empty", *chosen, may_fail=True)
        results = json.loads((self.project / "target" / "run_results.json").read_bytes())["results"]
        self.build.statuses |= {each["unique_id"]: each["status"] for each in results}
        failed = (each for each in results if each["status"] == "error")
        self.build.errors |= {each["unique_id"]: self._cleaned(str(each["message"])) for each in failed}
        _add_events(self.build, events)

    @contextmanager
    def attached(self, warehouse: Warehouse) -> Iterator[duck.Connection]:
        """A connection to its databases, which are made if need be. It is shut in too, since a view may read a file."""
        self._databases = list(dict.fromkeys([*self._databases, *warehouse.databases]))
        with duck.connect(self._setup.zone, autoload_known_extensions=False) as db:
            db.execute("ATTACH ':memory:' AS _own; USE _own; DETACH memory")
            for name in self._databases:  # in a format that dbt's own DuckDB can open
                db.execute(f"ATTACH {duck.text(self._file(name))} AS {duck.name(name)} (STORAGE_VERSION 'v1.0.0')")
            db.execute(f"USE {duck.name(self._databases[0])}; {self._shutting_in}")
            yield db

    def fill_copies(self, warehouse: Warehouse, assets: Collection[str]) -> None:
        with self.attached(warehouse) as db:
            for place, asset in (each for each in warehouse.copies if each[1] in assets):
                with suppress(duck.Error):  # dbt failed to build it, which is reported
                    create_table(db, place, f"FROM {table(warehouse.built[asset].place)}")

    @property
    def _shutting_in(self) -> str:
        return f"SET allowed_directories = [{duck.text(str(self._folder))}]; SET enable_external_access = false"

    def _file(self, database: str) -> str:
        number = self._databases.index(database)
        return str(self._folder / (f"{_NAME}.{number}.duckdb" if number else f"{self._setup.profile.database}.duckdb"))

    def _run(self, *arguments: str, may_fail: bool = False) -> list[Event]:
        """Returns its events. With `may_fail`, errors in single nodes are left to its results."""
        settings, target = self._setup.settings, self.project / "target"
        (self._folder / "profiles.yml").write_text(yaml.safe_dump(self._profiles(), sort_keys=False))
        (target / "run_results.json").unlink(missing_ok=True)
        options = ["--profiles-dir", str(self._folder), "--profile", _NAME, "--no-version-check"]
        options += ["--vars", yaml.safe_dump(settings.vars), "--log-format", "json", "--log-level", "debug"]
        status, events, rest = self._call([*self._setup.command, *arguments, *options])
        made = {"deps": self.project, "parse": target / "manifest.json"}.get(arguments[0], target / "run_results.json")
        if not 0 <= status <= may_fail or not made.exists():
            said = next((each["info"]["msg"] for each in events if each["info"]["level"] == "error"), rest[-2000:])
            remedy = f"Run `dbt deps` in {settings.project}." if arguments[0] == "deps" else ""
            raise ProjectError(f"{settings.project}: dbt {arguments[0]} failed. {self._cleaned(said)}", remedy)
        return events

    def _cleaned(self, message: str) -> str:
        """An environment variable may hold a secret."""
        text = re.sub(r"\x1b\[[\d;]*m|^Encountered an error:|\n\s*LINE \d+:(?s:.*)", "", message)
        environment = dbt_files.dot_env(self._setup.root) | dict(os.environ)
        for (name,) in self.notes(watcher.VARIABLE):
            if len(value := environment.get(name, "")) >= _SHORTEST_SECRET:
                text = text.replace(value, f"${{{name}}}")
        return "\n  ".join(filter(None, map(str.strip, text.replace(f"{self.project}/", "").splitlines())))

    def _call(self, command: list[str]) -> tuple[int, list[Event], str]:
        """Its exit status, its events, and what else it printed."""
        events, rest = list[Event](), b""
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        try:
            process = subprocess.Popen(command, cwd=self.project, env=self._environment(), **pipes)
        except OSError as error:
            problem = f"dbt cannot be run as {self._setup.settings.command!r}: {error.strerror}."
            raise ProjectError(problem, _INSTALL) from None
        with process:
            try:
                for line in process.stdout or ():
                    if line.startswith(b'{"data"') and line.rstrip().endswith(b"}"):
                        events.append(json.loads(line))
                        if self.on_event:
                            self.on_event(events[-1])
                    else:
                        rest += line
                return process.wait(), events, rest.decode(errors="replace")
            finally:
                process.kill()

    def _profiles(self) -> dict[str, Any]:
        profile, elsewhere = self._setup.profile, str(self._folder / "home")
        output = {
            "type": "duckdb",
            "path": self._file(self._databases[0]),
            "schema": profile.schema,
            "settings": {"timezone": self._setup.zone, "integer_division": self._setup.divides_integers},
            "attach": [{"path": self._file(name), "alias": name} for name in self._databases[1:]],
            "config_options": {"autoinstall_known_extensions": False, "secret_directory": elsewhere},
            "module_paths": [str(self._folder / "site")],
            "plugins": [{"module": "replay_plugin"}],
        }
        return {_NAME: {"target": profile.target, "outputs": {profile.target: output}}}

    def _environment(self) -> dict[str, str]:
        kept = {name: value for name, value in os.environ.items() if not copying.OVERRULED.fullmatch(name)}
        return kept | {
            "PYTHONPATH": str(self._folder / "site"),
            "PYTHONUNBUFFERED": "1",
            "DO_NOT_TRACK": "1",
            "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
            "DBT_USE_COLORS": "false",
            "DBT_LOG_LEVEL_FILE": "none",
            copying.UNBUILT: ";".join(self.unbuilt),
            watcher.NOTES: str(self._folder / "notes"),
            watcher.SHIFTED: "1" * self._shifted,
        }


def table(place: Sequence[str]) -> str:
    return ".".join(map(duck.name, place))


def create_table(db: duck.Connection, place: Place, query: str) -> None:
    db.execute(f"CREATE SCHEMA IF NOT EXISTS {table(place[:2])}; CREATE TABLE IF NOT EXISTS {table(place)} AS {query}")


def _add_events(build: Build, events: list[Event]) -> None:
    stages = {copying.HOOKS: build.pre_hooks, copying.POST_HOOKS: build.post_hooks}
    hooks: dict[str, dict[str, list[str]]] = {}
    for event in events:
        name, data = event["info"]["name"], event["data"]
        if not (node := data.get("node_info", {}).get("unique_id")):
            continue
        if name == "SQLQuery":
            hooks.get(node, build.queries).setdefault(node, []).append(data["sql"])
            build.hook_queries.setdefault(node, []).extend([data["sql"]] * (node in hooks))
        elif name == "JinjaLogDebug" and data["msg"] in stages:
            hooks[node] = stages[data["msg"]]
        elif name == "JinjaLogDebug" and node in hooks:
            hooks[node].setdefault(node, []).append(data["msg"])
