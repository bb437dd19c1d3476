"""Give published versions other rows, or another place, in a scratch layer. Only then is the real store touched."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress

from replay_pipeline.compute.graph import Graph
from replay_pipeline.compute.recipes import Computed, Recipe, Stored
from replay_pipeline.errors import BuildError, DamageError, ProjectError
from replay_pipeline.options import RunOptions
from replay_pipeline.runs.audit import checked
from replay_pipeline.runs.builder import PartitionBuilder
from replay_pipeline.runs.change_writer import is_large
from replay_pipeline.runs.engine import execute
from replay_pipeline.runs.restoring import recorded_partition
from replay_pipeline.runs.state import RunState
from replay_pipeline.store import Store
from replay_pipeline.store.format import CHANGE_FILES
from replay_pipeline.store.ledger import AssetVersion, Dropped, LedgerEntry, LineageNode, ModelVersion

VersionId = tuple[str, str, int]
_NOWHERE = {"file": None, "changes": None, "dropped": None}


def versions_in(store: Store, keys: Sequence[str]) -> Iterator[tuple[str, str, AssetVersion]]:
    """Every published version, with its partition and asset. A partition's are in the order of their commits."""
    store.read_ahead(keys)
    for key in keys:
        for entry in list(store.ledger(key).entries):
            yield from ((key, asset, version) for asset, version in entry.versions.items())


def over_versions(
    graph: Graph,
    store: Store,
    wanted: Collection[VersionId],
    work: Callable[[PartitionBuilder, str, AssetVersion], None],
    options: RunOptions,
) -> None:
    """Raises DamageError if a ledger cannot be read."""
    state = RunState(graph, store, [])
    keys = sorted({key for key, _, _ in wanted})
    own = [each for key, asset, each in versions_in(store, keys) if (key, asset, each.version) in wanted]
    partitions = sorted((recorded_partition(state, key) for key in keys), key=lambda each: each.cutoff)

    def each_version(builder: PartitionBuilder) -> None:
        for key, asset, version in versions_in(store, [builder.partition.key]):
            if (key, asset, version.version) in wanted:
                work(builder, asset, version)

    in_order = options.record and any(isinstance(each, ModelVersion) and each.earlier for each in own)
    for failed in execute(graph, store, partitions, ["the ledger"], each_version, options, in_order=in_order):
        raise DamageError(f"{failed.partition}: {failed.error}")


def as_recorded(builder: PartitionBuilder, asset: str, version: AssetVersion) -> Recipe:
    """The recipe that made it, evaluated. Raises BuildError or DamageError."""
    recipe = builder.planner.recorded(LineageNode(asset, version))
    if isinstance(recipe, Stored):
        raise BuildError("it is no longer in the project, and cannot be run.")
    try:
        builder.evaluation.digest(recipe)
    except ProjectError as error:  # a Python model cannot be imported
        raise BuildError(error.problem, error.remedy) from None
    return recipe


def why_unreproducible(builder: PartitionBuilder, asset: str, version: AssetVersion) -> str | None:
    try:
        is_same = builder.evaluation.digest(as_recorded(builder, asset, version)).value == version.digest
    except (BuildError, DamageError) as error:
        return error.problem
    return None if is_same else "computing it as it was recorded gives other rows. `replay verify --pinned` says why."


def put_anew(builder: PartitionBuilder, asset: str, version: AssetVersion, recipe: Recipe) -> AssetVersion:
    """Let the version have the recipe's rows, in files that share nothing with its old ones."""
    evaluation, digest = builder.evaluation, builder.evaluation.digest(recipe)
    measured = {"digest": digest.value, "rows": digest.rows, "hash_sum": f"{digest.total:032x}"}
    new = version.model_copy(update=measured | {"columns": evaluation.columns(recipe)})
    builder.pending.amended.append(versions := {asset: new})
    if isinstance(new, ModelVersion) and not new.dropped:
        versions[asset] = new.model_copy(update=_NOWHERE)
        if is_large(evaluation, recipe) if isinstance(recipe, Computed) else new.changes:
            builder.store_as_changes(recipe, versions)
        else:
            versions[asset] = versions[asset].model_copy(update={"file": builder.store_whole(recipe)})
    return new


def move(builder: PartitionBuilder, asset: str, version: AssetVersion) -> None:
    """Store the same rows anew. Where the model is a series, computing them is far cheaper than reading them."""
    recipe = None
    with suppress(BuildError, ProjectError):
        recorded = builder.planner.recorded(LineageNode(asset, version))
        if builder.evaluation.series(recorded) and builder.evaluation.digest(recorded).value == version.digest:
            recipe = recorded
    put_anew(builder, asset, version, recipe or checked(builder.evaluation, asset, version))


def drop(builder: PartitionBuilder, asset: str, version: AssetVersion, *, given_up: bool = False) -> None:
    dropped = Dropped(partition=builder.partition.key, version=version.version, given_up=given_up)
    builder.pending.amended.append({asset: version.model_copy(update=_NOWHERE | {"dropped": dropped})})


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
    if any(each.changes for each in amendments):
        store.require(CHANGE_FILES)
    copy_files(scratch, store, {each.changes.file if each.changes else each.file or "" for each in amendments} - {""})
    for key, entry in entries:
        store.begin_writing()
        ledger = store.ledger(key)
        while not ledger.append(entry.model_copy(update={"at": ledger.stamp()})):
            pass
    store.record_heads()


def copy_files(scratch: Store, store: Store, names: Collection[str]) -> None:
    store.files.each(lambda name: store.blobs.put(name, scratch.blobs.path(name)), sorted(names))
