"""`verify --pinned --recorded-env`: rerun each version whose libraries have moved, in a process that has its own."""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from replay_pipeline.compute.fresh_process import python_command
from replay_pipeline.compute.graph import Graph
from replay_pipeline.errors import BuildError
from replay_pipeline.options import RunOptions
from replay_pipeline.project.loading import load
from replay_pipeline.runs import environments
from replay_pipeline.runs.builder import PartitionBuilder
from replay_pipeline.runs.engine import execute
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.recorded_dbt import graph_without_dbt
from replay_pipeline.runs.reruns import rerun
from replay_pipeline.store import Store

_ANSWERED = ("status", "digest", "rows", "causes", "error", "explanation")


def on_recorded_libraries(graph: Graph, store: Store, today: list[Outcome], options: RunOptions) -> list[Outcome]:
    """`today` are the outcomes of pinned reruns on today's libraries."""
    sets: dict[tuple[tuple[str, str], ...], list[Outcome]] = {}
    for outcome in (each for each in today if each.version):
        ledger = store.ledger(outcome.partition)
        lineage = ledger.lineage(outcome.asset, ledger.latest()[outcome.asset])
        libraries = {name: number for node in lineage for name, number in node.version.libraries.items()}
        if environments.moved(libraries):
            sets.setdefault(tuple(sorted(libraries.items())), []).append(outcome)
    found: dict[tuple[str, str], Outcome] = {}
    for recorded, outcomes in sets.items():
        try:
            again = _elsewhere(graph, dict(recorded), outcomes, options)
        except (BuildError, OSError) as error:
            again = [
                replace(each, status="skipped", error=str(error), digest=None, rows=None, causes=[], explanation=[])
                for each in outcomes
            ]
        found |= {(each.asset, each.partition): each for each in again}
    return [found.get((each.asset, each.partition), each) for each in today]


def _elsewhere(graph: Graph, libraries: dict[str, str], today: list[Outcome], options: RunOptions) -> list[Outcome]:
    environment, wanted = environments.environment(graph.config.root, libraries), dict[str, list[str]]()
    listed = ", ".join(f"{name} {number}" for name, number in environments.moved(libraries).items())
    for outcome in today:
        wanted.setdefault(outcome.partition, []).append(outcome.asset)
    with tempfile.TemporaryDirectory(prefix="replay-") as scratch:
        (file := Path(scratch, "exchange.json")).write_text(
            json.dumps([str(graph.config.root), wanted, options.workers])
        )
        command = [*python_command(__name__, environment.python), str(file)]
        done = subprocess.run(command, env=environment.variables, capture_output=True, text=True, check=False)
        if done.returncode:
            last = done.stderr.strip().rpartition("\n")[2]
            raise BuildError(f"This release does not run with {listed}: {last}", "Use the release that published it.")
        answers = json.loads(file.read_text())
    found = [replace(each, **answers[each.partition][each.asset]) for each in today]
    for before, after in zip(today, found, strict=True):
        if after.status == "match" and before.status != "match" and "nondeterministic" not in before.causes:
            after.explanation = [
                f"It matches with {listed}, and not with today's libraries. That proves engine_changed."
            ]
    return found


def _answer(file: Path) -> None:
    root, wanted, workers = json.loads(file.read_text())
    config = load(root)
    store = Store.of(config)
    partitions = config.calendar.among(list(wanted), None, None)
    graph = graph_without_dbt(config, store, partitions) if config.settings.dbt else Graph(config, lenient=True)
    graph.recorded_code = True

    def work(builder: PartitionBuilder) -> None:
        for asset in wanted[builder.partition.key]:
            rerun(builder, asset, pinned=True)

    answers: dict[str, dict[str, object]] = {}
    assets = sorted({asset for own in wanted.values() for asset in own})
    for each in execute(graph, store, partitions, assets, work, RunOptions(workers=workers, record=False)):
        answers.setdefault(each.partition, {})[each.asset] = {name: getattr(each, name) for name in _ANSWERED}
    file.write_text(json.dumps(answers))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
