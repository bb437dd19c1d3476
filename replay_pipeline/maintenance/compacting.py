"""`replay compact`: merge small files, drop the rows that `keep` lets go, delete what nothing names, checkpoint."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from replay_pipeline import duck
from replay_pipeline.compute.recipes import Computed, computed_inputs
from replay_pipeline.errors import BuildError
from replay_pipeline.maintenance import amendments, checkpointing, merging, sweeping
from replay_pipeline.maintenance.amendments import VersionId
from replay_pipeline.models.conditions import Conditions
from replay_pipeline.models.python.model import PythonModel
from replay_pipeline.options import RunOptions
from replay_pipeline.project.keys import calendar_of
from replay_pipeline.runs.execution.builder import PartitionBuilder
from replay_pipeline.runs.execution.decisions import Amend, Decision
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store import Store
from replay_pipeline.store.format import DELETIONS
from replay_pipeline.store.ledger import AssetVersion, LineageNode, ModelBuild, ModelVersion
from replay_pipeline.store.maintenance import Rewrite
from replay_pipeline.store.storage import ChangeRef, Dropped, files_of
from replay_pipeline.traversal import inputs_first
from replay_pipeline.wording import count, format_list

OUT_OF_REACH = (
    "Rows that are not kept are computed again on demand. A library upgrade, or an edit to a Python model, can put "
    "them out of reach."
)


@dataclass(frozen=True)
class Compacted:
    """`action` is merged (files), dropped or kept (versions), deleted or left (files), or checkpointed (entries)."""

    action: str
    subject: str
    count: int
    note: str | None = None


def compact(workspace: Workspace, options: RunOptions, *, dry_run: bool) -> Iterator[Compacted]:
    """Unless it is a dry run, use it while the store is `maintaining`."""
    store = workspace.store
    yield from _merge(store, dry_run=dry_run)
    yield from _apply_keep(workspace, options, dry_run=dry_run)
    yield from _sweep(workspace, dry_run=dry_run)
    yield from _checkpoint(store, dry_run=dry_run)


def _checkpoint(store: Store, *, dry_run: bool) -> Iterator[Compacted]:
    """It comes last, since every other step may add to the logs."""
    yield from (Compacted("checkpointed", *each) for each in checkpointing.renew(store, dry_run=dry_run))
    if names := checkpointing.leftovers(store):
        if not dry_run:
            store.files.delete(names)
        yield Compacted("deleted", "checkpoints", len(names))


def _sweep(workspace: Workspace, *, dry_run: bool) -> Iterator[Compacted]:
    store = workspace.store
    if dry_run:
        names = sweeping.leftovers(store)
        if names:
            yield Compacted("deleted", "leftovers", len(names))
        return
    workspace.refresh_warehouse()
    with sweeping.without_writers(store) as is_alone:
        names = sweeping.leftovers(store)
        if is_alone:
            sweeping.delete(store, names)
            sweeping.forget_copies(store, downloads=False)
            store.files.clear_locks()
    if names and is_alone:
        yield Compacted("deleted", "leftovers", len(names))
    elif names:
        note = "Another command is writing, and may be about to name them. The next compact deletes them."
        yield Compacted("left", "leftovers", len(names), note)


def _merge(store: Store, *, dry_run: bool) -> Iterator[Compacted]:
    for source in store.sources():
        if not (groups := list(merging.merges(store, source))):
            continue
        if not dry_run:
            with duck.connect() as db:
                merged = {merging.merged(db, store, source, files): files for files in groups}
            store.record_maintenance(Rewrite(at=store.maintenance.stamp(), merged=merged))
        yield Compacted("merged", source, sum(map(len, groups)), f"into {count(len(groups), 'file')}")


def _apply_keep(workspace: Workspace, options: RunOptions, *, dry_run: bool) -> Iterator[Compacted]:
    """The versions that stay are moved, since they may be stored as changes from those that go."""
    graph, store = workspace.graph, workspace.store
    keep = {name: span for name in graph.models if (span := graph.settings(name).keep) is not None}
    if not keep:
        return
    with workspace.scratch() as layer, TemporaryDirectory(prefix="replay-") as nothing:
        scratch, bare = layer.store, Conditions(folder=Path(nothing).resolve())
        published = sorted(amendments.versions_in(scratch, scratch.partitions()), key=lambda each: each[2].cutoff)
        lengths = {key: len(scratch.ledger(key).entries) for key, _, _ in published}
        newest = {(calendar_of(key), asset): version.cutoff for key, asset, version in published}
        stored = {
            (key, asset, each.version): each
            for key, asset, each in published
            if asset in keep and isinstance(each, ModelVersion) and files_of(each.storage)
        }
        old = {at for at, each in stored.items() if each.cutoff < newest[calendar_of(at[0]), at[1]] - keep[at[1]]}
        problems: dict[VersionId, str] = {}

        def reproduce(builder: PartitionBuilder, asset: str, version: AssetVersion) -> None:
            lineage = scratch.ledger(builder.partition.key).lineage(asset, version)
            problem = _needs_files(lineage) or amendments.why_unreproducible(builder, asset, version)
            if problem := problem or _needs_the_folder(builder, asset, version, bare):
                problems[builder.partition.key, asset, version.version] = problem

        amendments.over_versions(layer, old, reproduce, replace(options, record=False))
        going = old - problems.keys()
        assets = {asset for _, asset, _ in going} | _with_dropped_parents(scratch, stored)

        def amend(builder: PartitionBuilder, asset: str, version: AssetVersion) -> Amend:
            if (builder.partition.key, asset, version.version) in going:
                return amendments.without_rows(builder, asset, version, Dropped)
            return amendments.move(builder, asset, version)

        if assets and not dry_run:
            staying = {at for at, each in stored.items() if at[1] in assets and isinstance(each.storage, ChangeRef)}
            amendments.over_versions(layer, going | staying, amend, options, Decision(kind="compact"))
            store.require(DELETIONS)
            amendments.commit(scratch, store, lengths, assets)
    yield from (Compacted("dropped", asset, number) for asset, number in sorted(Counter(at[1] for at in going).items()))
    for asset in sorted({at[1] for at in problems}):
        own = sorted(at for at in problems if at[1] == asset)
        yield Compacted("kept", asset, len(own), f"{format_list([at[0] for at in own])}: {problems[own[0]]}")


def _needs_files(lineage: Iterable[LineageNode]) -> str | None:
    for node in lineage:
        if isinstance(node.version, ModelBuild) and node.version.opened:
            files = format_list(list(node.version.opened))
            return f"{node.asset} read {files}, which the store does not hold. Make that a source, or remove `keep`."
    return None


def _needs_the_folder(builder: PartitionBuilder, asset: str, version: AssetVersion, bare: Conditions) -> str | None:
    """No record names a file that C code opened under a computed name. So Python must do without any."""
    recipe = builder.planner.recorded(LineageNode(asset, version))
    for each in inputs_first(recipe, computed_inputs) if isinstance(recipe, Computed) else ():
        if isinstance(each.model, PythonModel):
            with suppress(BuildError):
                if builder.evaluation.digest_under(each, bare) == builder.evaluation.digest(each).value:
                    continue
            return f"{each.asset} needs a file or a variable. Make that a source, or remove `keep`."
    return None


def _with_dropped_parents(store: Store, stored: dict[VersionId, ModelVersion]) -> set[str]:
    """The assets that an interrupted compact, or a run beside it, left continuing a chain that is no longer needed."""
    found = set()
    for (_, asset, _), version in stored.items():
        if isinstance(ref := version.storage, ChangeRef) and (parent := ref.parent):
            continued = store.ledger(parent[0]).versions(asset)[parent[1] - 1]
            if isinstance(continued, ModelVersion) and len(continued.former) != (ref.parent_edition or 0):
                found.add(asset)
    return found
