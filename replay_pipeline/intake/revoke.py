"""Withdraw a delivery, so that every snapshot is that of a store which never received it."""

from dataclasses import dataclass
from pathlib import Path

from replay_pipeline import clock, duck
from replay_pipeline.errors import UsageError, suggest
from replay_pipeline.intake.backdating import backdating
from replay_pipeline.intake.commit_plan import CommitPlan
from replay_pipeline.intake.context import IngestContext
from replay_pipeline.intake.dumps import DumpPlanner
from replay_pipeline.options import author
from replay_pipeline.project.listing import stored_path
from replay_pipeline.project.loading import Config
from replay_pipeline.project.s3 import is_s3
from replay_pipeline.store import Store
from replay_pipeline.store.history import Delivery, History, Refusal, Revocation, is_ahead
from replay_pipeline.timeline.as_of import RowVersions
from replay_pipeline.timeline.gaps import open_refusals
from replay_pipeline.timeline.versions import availabilities


@dataclass(frozen=True)
class Revoked:
    """`backdated` lists the published partitions that changed. With `retry`, the file will be ingested again."""

    source: str
    file: str
    delivery: int
    backdated: list[str]
    retry: bool = False


def revoke(config: Config, store: Store, name: str, file: Path, reason: str, delivery: str | None = None) -> Revoked:
    """`delivery` is a number from `replay deliveries`, or the start of a git commit's hash or of a checksum."""
    config.source(name)
    log = store.log(name)
    path = _path(config, name, store.history(name), file)
    target = _target(store.history(name), name, path, delivery)
    store.create()
    with duck.connect() as db:
        ctx = IngestContext(db, config, store, name)
        while target.position not in (history := store.history(name)).revoked:
            revokes = [target.position]
            if isinstance(target, Refusal) and delivery is None:
                revokes = [each.position for each in open_refusals(config, name, history) if each.origin.path == path]
            revokes = _with_their_parts(history, revokes or [target.position])
            revocation = Revocation(
                at=log.stamp(),
                columns=ctx.source.columns,
                revokes=revokes,
                reason=reason,
                author=author(),
                retry=(isinstance(target, Delivery) and is_ahead(target, clock.now())) or None,
            )
            if isinstance(target, Delivery):
                plan = _plan(ctx, history, target, revocation)
                effects = {"earliest": plan.earliest, **backdating(ctx, history, plan).fields, **plan.write()[0]}
                revocation = revocation.model_copy(update=effects)
            if log.append(revocation):
                return Revoked(name, path, target.position, revocation.backdated, bool(revocation.retry))
    return Revoked(name, path, target.position, [])


def _with_their_parts(history: History, positions: list[int]) -> list[int]:
    """The files of one commit are withdrawn together, and so are their refusals."""

    def group(entry: Delivery | Refusal) -> object:
        return entry.origin.commit and (
            entry.origin.commit,
            entry.kind,
            isinstance(entry, Refusal) and bool(entry.lost),
        )

    entries: list[Delivery | Refusal] = [*history.live, *history.refusals]
    groups = {group(each) for each in entries if each.position in positions} - {None}
    return sorted({*positions, *(each.position for each in entries if group(each) in groups)})


def _plan(ctx: IngestContext, history: History, target: Delivery, revocation: Revocation) -> CommitPlan:
    if ctx.source.kind == "dump":
        return DumpPlanner(ctx).plan_removal(history, target, revocation)
    blobs = ctx.store.blobs
    columns = ctx.source.snapshot_columns
    before, after = (
        RowVersions.of(blobs, each, columns, None) for each in (history, History([*history.commits, revocation]))
    )
    return CommitPlan(before, after, ctx.earliest(availabilities(blobs, History([target]))))


def _path(config: Config, name: str, history: History, file: Path) -> str:
    """The path as the history has it. It may be given from the working folder or as messages print it.

    The file need not exist any more.
    """
    for path in (stored_path(config, file, name), file.as_posix()):
        if path in history.by_path:
            return path
    nearest = suggest(stored_path(config, file, name), history.by_path)
    remedy = nearest if nearest.startswith("Did") else f"`replay deliveries {name}` lists the deliveries."
    shown = url if is_s3(url := stored_path(config, file, name)) else file
    raise UsageError(f"Nothing was delivered from {shown}.", remedy)


def _target(history: History, name: str, path: str, delivery: str | None) -> Delivery | Refusal:
    found = history.by_path[path]
    if delivery is not None:
        found = [each for each in found if delivery == str(each.position)] or [
            each
            for each in found
            if len(delivery) >= 6
            and any(text.startswith(delivery) for text in (each.origin.sha256, each.origin.commit or ""))
        ]
    if not found:
        raise UsageError(f"{path} has no delivery {delivery}.", f"`replay deliveries {name}` lists them.")
    # The newest one even if it is revoked already: running the command twice must not take two deliveries.
    last = found[-1]
    lost = last.lost if isinstance(last, Refusal) and delivery != str(last.position) else None
    return next((each for each in history.deliveries if each.position == lost), last)
