"""Bring an export up to date with the ledger."""

import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from replay_pipeline import duck, warehouse
from replay_pipeline.compute.evaluation import Evaluator
from replay_pipeline.errors import BuildError, DamageError, ReplayError, StoreError
from replay_pipeline.exports.selection import exported_models, table_name
from replay_pipeline.exports.table import ROWS, Destination, Overtaken, Refused, Table, Versions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import calendar_of, qualified, unqualified
from replay_pipeline.runs.audit.versions import checked
from replay_pipeline.runs.planning.evaluators import open_evaluator
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store import StoreView
from replay_pipeline.store.ledger import ModelVersion
from replay_pipeline.store.storage import GivenUp
from replay_pipeline.wording import format_list

_log = logging.getLogger(__name__)
_ATTEMPTS = 5
Progress = Callable[[int, int], None] | None


@dataclass
class Exported:
    """What an export did for one model. `partitions` and `rows` count what it wrote, also where it then failed."""

    export: str
    model: str
    partitions: int = 0
    rows: int = 0
    error: str | None = None
    exit_status: int = 0

    @property
    def status(self) -> str:
        return "failed" if self.error else "exported" if self.partitions else "unchanged"

    def fail(self, error: ReplayError) -> None:
        self.error, self.exit_status = str(error), error.exit_status


def update(workspace: Workspace, export: str, progress: Progress = None, *, former: bool = False) -> list[Exported]:
    """A failure is part of the result, and stops no other model.

    With `former`, the partitions that the destination has of models which are no longer selected are updated too.
    """
    from replay_pipeline.exports.destinations import open_destination  # which other commands need not wait for

    graph, store = workspace.graph, workspace.store
    results = [Exported(export, model) for model in exported_models(graph, export)]
    with ExitStack() as held:
        try:
            destination = held.enter_context(open_destination(graph.config, store, export))
        except ReplayError as error:
            for result in results:
                result.fail(error)
            return results
        evaluator = held.enter_context(open_evaluator(workspace))
        selected = {each.model for each in results}
        taken = {*map(table_name, selected)}
        others = published_models(store) if former else ()
        results += [Exported(export, model) for model in others if table_name(model) not in taken]
        for result in results:
            _log.info("Exporting %s for %s", result.model, export)
            try:
                attempt = partial(_update_model, destination, evaluator, result, progress, result.model in selected)
                if not any(attempt() for _ in range(_ATTEMPTS)):
                    raise StoreError("Its files keep changing while they are written.", "Export again later.")
            except ReplayError as error:
                result.fail(error)
    return [each for each in results if each.model in selected or each.status != "unchanged"]


def exportable(store: StoreView, models: list[str]) -> dict[str, Versions]:
    """Each model's newest versions, as a destination should have them."""
    nothing = {"digest": "given up", "rows": 0}  # so that the rows leave the destination too
    return {
        model: {
            key: each.model_copy(update=nothing) if isinstance(each.storage, GivenUp) else each
            for key, each in versions.items()
        }
        for model, versions in warehouse.published(store, models).items()
    }


def published_models(store: StoreView) -> list[str]:
    """Each that ever was, and so may have been exported."""
    versions = ((key, *each) for key, ledger in store.current_ledgers().items() for each in ledger.latest().items())
    return sorted({qualified(calendar_of(key), name) for key, name, each in versions if isinstance(each, ModelVersion)})


def _update_model(
    destination: Destination, evaluator: Evaluator, result: Exported, progress: Progress, is_selected: bool
) -> bool:
    """False if another export got in between.

    The destination is read before the ledger. So what it holds is never newer than what is about to replace it.
    """
    try:
        table = destination(table_name(result.model))
    except Refused:  # something of that name is another's
        if is_selected:
            raise
        return True
    versions = exportable(evaluator.store, [result.model])[result.model]
    versions = {key: each for key, each in versions.items() if is_selected or table.holds(key)}
    batches = table.plan(versions) if versions else []
    refused, settled = dict[str, ReplayError](), True
    for done, keys in enumerate(batches, 1):
        key = None
        try:
            with table.transaction():
                for key in keys:
                    _write(table, evaluator, result.model, key, versions[key])
        except Overtaken:
            settled = False
        except (Refused, BuildError, DamageError) as error:
            if key is None:
                raise
            refused[key] = error
        else:
            result.partitions += len(keys)
            result.rows += sum(versions[key].rows for key in keys)
        if progress:
            progress(done, len(batches))
    if refused and settled:
        first, *others = refused
        more = f"\nAlso not written: {format_list(others)}." if others else ""
        raise Refused(f"{first}: {refused[first]}{more}")
    return settled


def _write(table: Table, evaluator: Evaluator, model: str, key: str, version: ModelVersion) -> None:
    cutoff = version.cutoff  # stored rows need no window, and the calendar may no longer have this key
    partition = Partition(qualified(calendar_of(model), key), cutoff, cutoff, cutoff, cutoff.date())
    with evaluator.partition(partition) as evaluation:
        sandbox, is_lost = evaluation.sandbox, isinstance(version.storage, GivenUp)
        rows = (
            sandbox.empty(version.columns)
            if is_lost
            else evaluation.rows(checked(evaluation, unqualified(model), version)).table
        )
        with sandbox.contained(), duck.registered(sandbox.db, {ROWS: rows}):
            table.write(sandbox.db, key, version)


def failures(results: Iterable[Exported]) -> list[str]:
    """One message for each export and reason."""
    models: dict[tuple[str, str], list[str]] = {}
    for each in results:
        if each.error:
            models.setdefault((each.export, each.error), []).append(each.model)
    return [
        f"The export {export} failed for {format_list(own)}: {error}\n"
        f"What is published stands, and `replay export {export}` catches up."
        for (export, error), own in models.items()
    ]
