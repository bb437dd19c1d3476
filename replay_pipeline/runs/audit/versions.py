"""Look at a published partition: its rows, its record, and how two states of it differ."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import Recipe
from replay_pipeline.errors import DamageError, UsageError, suggest
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import by_calendar, ranges
from replay_pipeline.project.loading import Config
from replay_pipeline.runs.audit.differences import Difference, compare
from replay_pipeline.runs.planning.evaluators import open_evaluator
from replay_pipeline.runs.planning.planner import Planner, published
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.sandbox import Rows
from replay_pipeline.store import StoreView
from replay_pipeline.store.ledger import Amendment, AssetVersion, ModelVersion, SourceVersion
from replay_pipeline.store.storage import Dropped, GivenUp, Pin
from replay_pipeline.timeline.tenants import tenant_filter
from replay_pipeline.timeline.versions import INSTANT

LOG_COLUMNS = {
    "at": INSTANT,
    "status": "VARCHAR",
    "version": "BIGINT",
    "digest": "VARCHAR",
    "rows": "BIGINT",
    "causes": "VARCHAR[]",
    **dict.fromkeys(("author", "reason", "pin", "definition", "libraries"), "VARCHAR"),
    "allowed_gaps": "VARCHAR[]",
}


def version_of(store: StoreView, partition: Partition, asset: str, number: int | None = None) -> AssetVersion:
    ledger = store.ledger(partition.key)
    versions = ledger.versions(asset)
    if not versions:
        publish = f"{suggest(asset, ledger.latest())} If the name is right, publish" if ledger.latest() else "Publish"
        remedy = f"{publish} it with `replay backfill {ranges([partition.key])[0]}`."
        if others := [name for name, keys in by_calendar(store.partitions()).items() if _has(store, keys[-1], asset)]:
            remedy = (
                remedy if partition.calendar in others else f"It is on another calendar: add --calendar {others[0]}."
            )
        raise UsageError(f"{asset} is not published for {partition.key}.", remedy)
    if number is not None and not 1 <= number <= len(versions):
        raise UsageError(f"{asset} has no version {number} for {partition.key}.", f"Its newest is {len(versions)}.")
    return versions[-1 if number is None else number - 1]


def _has(store: StoreView, key: str, asset: str) -> bool:
    with suppress(DamageError):
        return asset in store.ledger(key).latest()
    return False


def checked(evaluation: Evaluation, asset: str, version: AssetVersion, pin: Pin | None = None) -> Recipe:
    """A published version, once its rows are seen to have its digest. A source's may be taken from a later `pin`."""
    if pin and isinstance(version, SourceVersion):
        later = version.pin.model_copy(update={"position": pin.position, "sha256": pin.sha256})
        version = version.model_copy(update={"pin": later})
    recipe = published(asset, version)
    if evaluation.digest(recipe).value != version.digest:
        raise DamageError(
            f"The store no longer gives the rows of {asset} that were published for {evaluation.partition.key} "
            f"as version {version.version}.",
            "Run `replay fsck`, which names the damage and its remedy. `replay verify --pinned` tells more.",
        )
    return recipe


def show(
    workspace: Workspace, partition: Partition, asset: str, number: int | None, tenants: Sequence[str]
) -> pa.Table:
    config, store = workspace.config, workspace.store
    version, partition = version_of(store, partition, asset, number), store.as_recorded(partition)
    with (
        open_evaluator(workspace, [partition.cutoff]) as evaluator,
        evaluator.partition(partition) as evaluation,
    ):
        rows = evaluation.rows(checked(evaluation, asset, version))
        return _scoped(config, evaluation.sandbox.db, asset, rows, tenants).table


def diffs(
    workspace: Workspace,
    partitions: Sequence[Partition],
    asset: str,
    versions: tuple[int, int] | None,
    tenants: Sequence[str] = (),
    limit: int | None = None,
) -> Iterator[Difference]:
    """For each partition: between two versions, or else between the newest and a rerun."""
    config, store = workspace.config, workspace.store
    partitions = [store.as_recorded(partition) for partition in partitions]
    state = RunState(workspace, partitions)
    state.catch_up(partitions)
    cutoffs = [each.cutoff for each in partitions]
    with open_evaluator(workspace, cutoffs) as evaluator:
        for partition in partitions:
            first = version_of(store, partition, asset, versions[0] if versions else None)
            with evaluator.partition(partition) as evaluation:
                old = checked(evaluation, asset, first)
                if versions:
                    new = checked(evaluation, asset, version_of(store, partition, asset, versions[1]))
                else:
                    new = Planner(state, partition).compared(asset)
                db, is_same = evaluation.sandbox.db, evaluation.digest(new).value == first.digest
                sides = (
                    Rows(evaluation.result(each).head(0), evaluation.columns(each))
                    if is_same
                    else evaluation.rows(each)
                    for each in (old, new)
                )
                before, after = (_scoped(config, db, asset, rows, tenants) for rows in sides)
                yield compare(db, before, after, workspace.graph.key(asset), limit)


def log(store: StoreView, partition: Partition, asset: str) -> Iterator[dict[str, Any]]:
    version_of(store, partition, asset)
    ledger = store.ledger(partition.key)
    changes = [each for entry in ledger.entries for each in entry.amendments or () if each.asset == asset]
    for entry in ledger.entries:
        stamp = {"at": entry.at, "author": entry.author, "reason": entry.reason, "causes": [], "allowed_gaps": []}
        if version := entry.versions.get(asset):
            pins = ledger.pins(asset, version)
            yield stamp | {
                **version.model_dump(include={"version", "digest", "rows", "allowed_gaps"}),
                "digest": next((each.was for each in changes if each.version == version.version), version.digest),
                "status": "published" if version.version == 1 else "restated",
                "pin": ", ".join(f"{source}@{pins[source].position}" for source in sorted(pins)),
                "definition": store.blobs.read(version.definition).decode()
                if isinstance(version, ModelVersion)
                else None,
                "libraries": ", ".join(f"{name} {number}" for name, number in version.libraries.items()),
            }
        for each in (each for each in entry.amendments or () if each.asset == asset):
            if status := _amended_to(each, entry.kind):
                yield stamp | each.model_dump(include={"version", "digest", "rows"}) | {"status": status}
        if asset in entry.retired:
            yield stamp | {"status": "retired"}
        if rerun := entry.reruns.get(asset):
            yield stamp | rerun.model_dump() | {"pin": "as recorded" if rerun.pinned else None}


def _amended_to(amendment: Amendment, kind: str) -> str | None:
    if isinstance(amendment.storage, GivenUp):
        return "given up"
    if isinstance(amendment.storage, Dropped) and kind == "compact":
        return "dropped"
    return "erased" if amendment.digest != amendment.was else None


def _scoped(config: Config, db: duck.Connection, asset: str, rows: Rows, tenants: Sequence[str]) -> Rows:
    with duck.registered(db, {"_rows": rows.table}):
        condition = tenant_filter(config, asset, list(rows.columns), tenants)
        return Rows(db.sql(f"FROM _rows WHERE {condition}").to_arrow_table(), rows.columns)
