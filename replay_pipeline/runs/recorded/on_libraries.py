"""`verify --pinned --recorded-env`: rerun each version whose libraries have moved, in a process that has its own."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from replay_pipeline.errors import BuildError
from replay_pipeline.models.graph import Graph
from replay_pipeline.options import RunOptions
from replay_pipeline.project.loading import load
from replay_pipeline.runs.execution.builder import PartitionBuilder
from replay_pipeline.runs.execution.decisions import Decision
from replay_pipeline.runs.execution.engine import Work, execute
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.recorded import environments
from replay_pipeline.runs.recorded.without_dbt import graph_without_dbt
from replay_pipeline.runs.reruns import rerun
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store import Store
from replay_pipeline.worker import Ended, Failed, Worker

_ANSWERED = ("status", "digest", "rows", "causes", "error", "explanation")


def on_recorded_libraries(workspace: Workspace, today: list[Outcome], options: RunOptions) -> list[Outcome]:
    """`today` are the outcomes of pinned reruns on today's libraries."""
    sets: dict[tuple[tuple[str, str], ...], list[Outcome]] = {}
    for outcome in (each for each in today if each.version):
        ledger = workspace.store.ledger(outcome.partition)
        lineage = ledger.lineage(outcome.asset, ledger.latest()[outcome.asset])
        libraries = {name: number for node in lineage for name, number in node.version.libraries.items()}
        if environments.moved(libraries):
            sets.setdefault(tuple(sorted(libraries.items())), []).append(outcome)
    found: dict[tuple[str, str], Outcome] = {}
    for recorded, outcomes in sets.items():
        try:
            again = _elsewhere(workspace.config.root, dict(recorded), outcomes, options)
        except (BuildError, OSError) as error:
            again = [
                replace(each, status="skipped", error=str(error), digest=None, rows=None, causes=[], explanation=[])
                for each in outcomes
            ]
        found |= {(each.asset, each.partition): each for each in again}
    return [found.get((each.asset, each.partition), each) for each in today]


def _elsewhere(root: Path, libraries: dict[str, str], today: list[Outcome], options: RunOptions) -> list[Outcome]:
    environment, wanted = environments.environment(root, libraries), dict[str, list[str]]()
    listed = ", ".join(f"{name} {number}" for name, number in environments.moved(libraries).items())
    for outcome in today:
        wanted.setdefault(outcome.partition, []).append(outcome.asset)
    try:
        with (
            closing(Worker.start(environment.python, environment.variables)) as worker,
            worker.fork(quiet=True) as fork,
        ):
            answers = fork.call(_reruns, str(root), wanted, options.workers)
    except (Ended, Failed) as error:
        raise BuildError(
            f"This release does not run with {listed}: {error}", "Use the release that published it."
        ) from None
    found = [replace(each, **answers[each.partition][each.asset]) for each in today]
    for before, after in zip(today, found, strict=True):
        if after.status == "match" and before.status != "match" and "nondeterministic" not in before.causes:
            after.explanation = [
                f"It matches with {listed}, and not with today's libraries. That proves engine_changed."
            ]
    return found


def _reruns(root: str, wanted: dict[str, list[str]], workers: int | None) -> dict[str, dict[str, dict[str, Any]]]:
    """It takes and gives only plain values, since it may run on another Python."""
    config = load(root)
    store = Store.of(config)
    partitions = config.among(wanted)
    graph = graph_without_dbt(config, store, partitions) if config.settings.dbt else Graph(config, lenient=True)

    def decide(builder: PartitionBuilder) -> Decision:
        return Decision(
            [each for asset in wanted[builder.partition.key] for each in rerun(builder, asset, pinned=True)]
        )

    answers: dict[str, dict[str, dict[str, Any]]] = {}
    work = Work(decide, sorted({asset for own in wanted.values() for asset in own}))
    workspace = Workspace.of(graph, store, recorded_code=True)
    for one, own in workspace.split(partitions):
        for each in execute(one, own, work, RunOptions(workers=workers, record=False)):
            answers.setdefault(each.partition, {})[each.asset] = {name: getattr(each, name) for name in _ANSWERED}
    return answers
