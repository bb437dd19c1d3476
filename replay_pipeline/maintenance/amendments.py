"""Give published versions other rows, or another place, in a scratch layer. Only then is the real store touched."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import groupby

from replay_pipeline.compute.recipes import Computed, Recipe, Stored
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.keys import calendar_of
from replay_pipeline.runs.audit.versions import checked
from replay_pipeline.runs.execution.builder import PartitionBuilder
from replay_pipeline.runs.execution.change_writer import is_large
from replay_pipeline.runs.execution.decisions import Action, Amend, Decision
from replay_pipeline.runs.execution.engine import Work, execute
from replay_pipeline.runs.planning.state import recorded_partition
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.store import Store, StoreView
from replay_pipeline.store.format import CHANGE_FILES
from replay_pipeline.store.ledger import AssetVersion, LedgerEntry, LineageNode, ModelVersion
from replay_pipeline.store.storage import ChangeRef, Dropped, GivenUp, files_of

VersionId = tuple[str, str, int]
_ONLY_LOOKING = Decision()


def versions_in(store: StoreView, keys: Sequence[str]) -> Iterator[tuple[str, str, AssetVersion]]:
    """Every published version, with its partition and asset. A partition's are in the order of their commits."""
    store.read_ahead(keys)
    for key in keys:
        for entry in list(store.ledger(key).entries):
            yield from ((key, asset, version) for asset, version in entry.versions.items())


def over_versions(
    workspace: Workspace,
    wanted: Collection[VersionId],
    act: Callable[[PartitionBuilder, str, AssetVersion], Action | None],
    options: RunOptions,
    entry: Decision = _ONLY_LOOKING,
) -> None:
    """Commit what `act` returns for each, with the kind and reason of `entry`. Raises DamageError for a ledger."""
    store, keys = workspace.store, sorted({key for key, _, _ in wanted})
    own = [each for key, asset, each in versions_in(store, keys) if (key, asset, each.version) in wanted]
    partitions = sorted((recorded_partition(workspace, key) for key in keys), key=lambda each: each.cutoff)

    def decide(builder: PartitionBuilder) -> Decision:
        found = versions_in(store, [builder.partition.key])
        actions = (act(builder, asset, each) for key, asset, each in found if (key, asset, each.version) in wanted)
        return replace(entry, actions=[*filter(None, actions)])

    in_order = options.record and any(isinstance(each, ModelVersion) and each.earlier for each in own)
    for calendar, group in groupby(_read_first(store, partitions), lambda each: each.calendar):
        execute(workspace.on(calendar), list(group), Work(decide, in_order=in_order), options)


def _read_first(store: StoreView, partitions: list[Partition]) -> list[Partition]:
    """Each calendar after those that its versions have read. Where that has changed direction, all go by cutoff."""
    reads: dict[str, set[str]] = {each.calendar: set() for each in partitions}
    for key, _, version in versions_in(store, [each.key for each in partitions]):
        earlier = version.earlier if isinstance(version, ModelVersion) else ()
        reads[calendar_of(key)].update(filter(None, (InputRef.parse(name).calendar for name in earlier)))
    try:
        order = list(TopologicalSorter(reads).static_order())
    except CycleError:
        return sorted(partitions, key=lambda each: (each.cutoff, store.ledger(each.key).entries[0].at))
    return sorted(partitions, key=lambda each: order.index(each.calendar))


def as_recorded(builder: PartitionBuilder, asset: str, version: AssetVersion) -> Recipe:
    """The recipe that made it, evaluated. Raises BuildError or DamageError."""
    recipe = builder.planner.recorded(LineageNode(asset, version))
    if isinstance(recipe, Stored):
        raise BuildError("it is no longer in the project, and cannot be run.")
    builder.evaluation.result(recipe)
    return recipe


def why_unreproducible(builder: PartitionBuilder, asset: str, version: AssetVersion) -> str | None:
    try:
        is_same = builder.evaluation.digest(as_recorded(builder, asset, version)).value == version.digest
    except (BuildError, DamageError) as error:
        return error.problem
    return None if is_same else "computing it as it was recorded gives other rows. `replay verify --pinned` says why."


def put_anew(builder: PartitionBuilder, asset: str, version: AssetVersion, recipe: Recipe) -> Amend:
    """Let the version have the recipe's rows, in files that share nothing with its old ones."""
    result = builder.evaluation.result(recipe)
    measured = {"digest": result.digest.value, "rows": result.digest.rows, "hash_sum": f"{result.digest.total:032x}"}
    new = version.model_copy(update=measured | {"columns": builder.evaluation.columns(recipe)})
    if not files_of(version.storage):
        return Amend(asset, new)
    is_chained = isinstance(version.storage, ChangeRef)
    as_changes = is_large(recipe.model, result) if isinstance(recipe, Computed) else is_chained
    storage, rows = builder.store_rows(result, version.version, as_changes=as_changes)
    return Amend(asset, new.model_copy(update={"storage": storage}), rows)


def move(builder: PartitionBuilder, asset: str, version: AssetVersion) -> Amend:
    """Store the same rows anew."""
    evaluation, recipe = builder.evaluation, None
    with suppress(BuildError):
        recorded = builder.planner.recorded(LineageNode(asset, version))
        if evaluation.is_computed_once(recorded) and evaluation.digest(recorded).value == version.digest:
            recipe = recorded
    return put_anew(builder, asset, version, recipe or checked(evaluation, asset, version))


def without_rows(builder: PartitionBuilder, asset: str, version: AssetVersion, kind: type[Dropped | GivenUp]) -> Amend:
    storage = kind(partition=builder.partition.key, version=version.version)
    return Amend(asset, version.model_copy(update={"storage": storage}))


def commit(scratch: Store, store: Store, lengths: dict[str, int], assets: Collection[str]) -> None:
    """Copy the amendments of these assets, oldest partition first. `lengths` are the ledgers' before they were made."""
    entries: list[tuple[str, LedgerEntry]] = []
    for key, length in lengths.items():
        for entry in scratch.ledger(key).entries[length:]:
            own = [each for each in entry.amendments or () if each.asset in assets]
            reruns = {asset: each for asset, each in entry.reruns.items() if entry.kind == "acknowledge"}
            if own or reruns:
                entries.append((key, entry.model_copy(update={"amendments": own or None, "positions": {}})))
    amendments = [each for _, entry in entries for each in entry.amendments or ()]
    if any(isinstance(each.storage, ChangeRef) for each in amendments):
        store.require(CHANGE_FILES)
    copy_files(scratch, store, {file for each in amendments for file in files_of(each.storage)})
    for key, entry in entries:
        store.begin_writing()
        ledger = store.ledger(key)
        while not ledger.append(entry.model_copy(update={"at": ledger.stamp()})):
            pass
    store.record_heads()


def copy_files(scratch: Store, store: Store, names: Collection[str]) -> None:
    store.files.each(lambda name: store.blobs.put(name, scratch.blobs.path(name)), sorted(names))
