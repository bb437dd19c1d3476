"""An erasure, from its plan to its end. Each round works out in a scratch layer all that is left to do, and commits it.

The record of the erasure is all that a round needs, so any command can finish one that was interrupted.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain

from replay_pipeline import duck
from replay_pipeline.errors import BuildError, DamageError, ProjectError
from replay_pipeline.maintenance import amendments, erasing_history, sweeping
from replay_pipeline.maintenance.amendments import VersionId
from replay_pipeline.maintenance.erasing_versions import (
    Erased,
    downstream,
    erased,
    is_damaged,
    readers_of,
    with_stray_rows,
)
from replay_pipeline.maintenance.erasure_request import Request
from replay_pipeline.options import RunOptions
from replay_pipeline.runs.execution.builder import PartitionBuilder
from replay_pipeline.runs.execution.decisions import Amend, Compare, Decision
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.store import Store
from replay_pipeline.store.format import DELETIONS
from replay_pipeline.store.ledger import AssetVersion, LedgerEntry
from replay_pipeline.store.maintenance import Erasure, Finish, Rewrite
from replay_pipeline.store.storage import ChangeRef, files_of


@dataclass
class ErasureResult:
    """`identities`, `rows` and `texts` are what the history held of it."""

    identities: int = 0
    rows: int = 0
    texts: set[str] = field(default_factory=set, repr=False)
    versions: dict[VersionId, Erased] = field(default_factory=dict)

    @property
    def unreproducible(self) -> list[Erased]:
        return [each for each in self.versions.values() if each.status == "unreproducible"]


class Eraser:
    """Use it while the store is `maintaining`."""

    def __init__(self, workspace: Workspace, options: RunOptions, *, may_drop: bool = False) -> None:
        self.result = ErasureResult()
        self._may_drop = may_drop
        self._workspace = workspace
        self._store = workspace.store
        self._options = options
        self._settled: set[VersionId] = set()
        self._accepted: dict[tuple[str, str], LedgerEntry] = {}

    def begin(self, request: Request, approve: Callable[[Store], None], *, dry_run: bool) -> bool:
        """Returns whether it was committed. It is not if nothing matches, or a version stands in the way.

        `approve` gets the store with the history as it would be, and may raise.
        """
        store, rule = self._store, request.erasure
        self._settled.clear()
        store.current_ledgers()  # once, for the scratch layers too
        with store.scratch() as scratch:
            with duck.connect() as db:
                found = erasing_history.erased(db, scratch, rule, request.in_former_types)
            self.result.identities = max(self.result.identities, found.identities)
            self.result.rows += found.rows
            self.result.texts |= found.texts
            if not found.replaced:
                return False
            rule = rule.model_copy(
                update={"matches": found.matches, "replaced": found.replaced, "earliest": found.earliest}
            )
            lost = self._unreproducible(scratch, downstream(scratch, readers_of(scratch, [rule]), rule.earliest))
            rule = rule.model_copy(update={"given_up": sorted(lost)})
            scratch.record_maintenance(rule)
            approve(scratch)
            lengths, assets = self._amend(scratch, [rule], rule.earliest, lost)
            if dry_run or self.result.unreproducible:
                return False
            store.require(DELETIONS)
            amendments.copy_files(scratch, store, set(filter(None, rule.replaced.values())))
            store.record_maintenance(rule.model_copy(update={"at": store.maintenance.stamp()}))
            amendments.commit(scratch, store, lengths, assets)
        return True

    def finish(self) -> None:
        """Go on until nothing is left, a version stands in the way, or a command that is writing must end first."""
        store = self._store
        exports_due = bool(self._workspace.config.settings.exports) or store.files.remote  # only `erase` clears those
        while store.maintenance.unfinished:
            reached = self._catch_up()
            if self.result.unreproducible:
                return
            self._workspace.refresh_warehouse()
            with sweeping.without_writers(store) as is_alone:
                if is_alone and self._progress(store) != reached:
                    continue
                store.reopen()
                sweeping.delete(store, sweeping.leftovers(store) if is_alone else self._replaced_files())
                sweeping.forget_copies(store, downloads=True)
                if not is_alone:
                    return
                store.record_maintenance(Finish(at=store.maintenance.stamp(), exports_due=exports_due))

    def _catch_up(self) -> object:
        """One round, for what was committed without knowing of the erasure. Returns how far the logs had reached."""
        store = self._store
        store.reopen()
        entries, reached = store.maintenance.unfinished, self._progress(store)
        rules = [each for each in entries if isinstance(each, Erasure)]
        times = [each.earliest for each in entries if not isinstance(each, Finish)]
        for rule in rules:
            if all(each.kind in ("seal", "poll") for each in store.log(rule.source).entries[rule.pin :]):
                continue
            with duck.connect() as db:
                found = erasing_history.erased(db, store, rule)
            if found.replaced:
                store.record_maintenance(
                    Rewrite(at=store.maintenance.stamp(), replaced=found.replaced, earliest=found.earliest)
                )
                times.append(found.earliest)
                self._settled.clear()
        lost = {at: "it could not be reproduced before the erasure." for rule in rules for at in rule.given_up}
        with store.scratch() as scratch:
            lengths, assets = self._amend(scratch, rules, min(filter(None, times), default=None), lost)
            if not self.result.unreproducible:
                amendments.commit(scratch, store, lengths, assets)
        return reached

    @staticmethod
    def _progress(store: Store) -> object:
        versions = {
            (key, asset, each.version) for key, asset, each in amendments.versions_in(store, store.partitions())
        }
        return versions, {
            name: sum(each.kind not in ("seal", "poll") for each in store.log(name).entries) for name in store.sources()
        }

    def _replaced_files(self) -> list[str]:
        """Those that were named once, and no longer are. Any other leftover may be a running command's."""
        store, once = self._store, set[str]()
        for entry in store.maintenance.entries:
            once.update(() if isinstance(entry, Finish) else entry.replaced)
            once.update(chain(*entry.merged.values()) if isinstance(entry, Rewrite) else ())
        for key in store.partitions():
            ledger = store.ledger(key)
            for position in (each.position for each in ledger.entries if each.versions or each.amendments):
                written = ledger.read_back(position)
                once.update(file for each in written.versions.values() for file in files_of(each.storage))
                once.update(file for each in written.amendments or () for file in files_of(each.storage))
        return sorted(once.intersection(sweeping.leftovers(store)))

    def _unreproducible(self, store: Store, versions: set[VersionId]) -> dict[VersionId, str]:
        """Before anything is erased. It also notes the acknowledgements that hold, so that they go on holding."""
        lost = {}

        def check(builder: PartitionBuilder, asset: str, version: AssetVersion) -> None:
            key, ledger = builder.partition.key, store.ledger(builder.partition.key)
            if problem := amendments.why_unreproducible(builder, asset, version):
                lost[key, asset, version.version] = problem
            elif (
                version is builder.planner.latest[asset]
                and (entry := ledger.acknowledgement(asset))
                and entry.reruns[asset].digest == _rerun(builder, asset)
            ):
                self._accepted[key, asset] = entry

        amendments.over_versions(self._on(store), versions, check, replace(self._options, record=False))
        return lost

    def _amend(
        self, scratch: Store, rules: Sequence[Erasure], earliest: datetime | None, lost: dict[VersionId, str]
    ) -> tuple[dict[str, int], set[str]]:
        """Returns the ledgers' lengths before, and the assets whose amendments are to be committed.

        A change file holds the rows of many versions. So where one changes, all that are stored as changes move.
        """
        keys = scratch.partitions()
        published = list(amendments.versions_in(scratch, keys))
        lengths = {
            key: len(scratch.ledger(key).entries) for key, _, _ in sorted(published, key=lambda each: each[2].cutoff)
        }
        readers = readers_of(scratch, rules)
        computed, stray = downstream(scratch, readers, earliest) - self._settled, with_stray_rows(scratch, readers)
        names = {asset for _, asset, _ in computed} | stray
        others = {at: each for key, asset, each in published if (at := (key, asset, each.version)) not in computed}
        moved = {at for at, each in others.items() if at[1] in names and isinstance(each.storage, ChangeRef)}
        has_deleted = any(isinstance(each, Rewrite) and not each.replaced for each in scratch.maintenance.unfinished)
        unseen = others.keys() - self._settled if has_deleted else ()
        mended = {at for at in unseen if is_damaged(scratch, at[1], others[at])}
        rule = rules[-1]

        def amend(builder: PartitionBuilder, asset: str, version: AssetVersion) -> Amend | None:
            if (at := (builder.partition.key, asset, version.version)) in moved and at not in mended:
                return amendments.move(builder, asset, version)
            if at in mended:
                with suppress(BuildError):
                    if not amendments.why_unreproducible(builder, asset, version):
                        return amendments.put_anew(
                            builder, asset, version, amendments.as_recorded(builder, asset, version)
                        )
                return None
            may_drop = self._may_drop or any(each.drop_unreproducible for each in rules)
            found, action = erased(builder, asset, version, lost.get(at), readers, may_drop=may_drop)
            if found.status != "unchanged" or at not in self.result.versions:
                self.result.versions[at] = found
            return action

        options, entry = replace(self._options, author=rule.author), Decision(kind="erase", reason=rule.reason)
        amendments.over_versions(self._on(scratch), computed | moved | mended, amend, options, entry)
        self._acknowledge_again(scratch)
        earlier = (
            each
            for key in keys
            for done in scratch.ledger(key).entries[: lengths.get(key, 0)]
            if done.kind == "erase" and done.at >= rules[0].at
            for each in done.amendments or ()
        )
        assets = stray | {asset for _, asset, _ in mended} | {each.asset for each in earlier}
        assets |= {at[1] for at in computed if self.result.versions[at].status != "unchanged"}
        self._settled |= {*computed, *others}
        return lengths, assets

    def _acknowledge_again(self, scratch: Store) -> None:
        accepted, self._accepted = self._accepted, {}

        def acknowledge(builder: PartitionBuilder, asset: str, version: AssetVersion) -> Compare | None:
            rerun, digest = accepted[builder.partition.key, asset].reruns[asset], _rerun(builder, asset)
            return (
                None if digest in (None, rerun.digest) else Compare(asset, rerun.model_copy(update={"digest": digest}))
            )

        by_reason: dict[str | None, set[VersionId]] = {}
        for (key, asset), entry in accepted.items():
            by_reason.setdefault(entry.reason, set()).add((key, asset, entry.reruns[asset].version))
        for reason, versions in by_reason.items():
            decision = Decision(kind="acknowledge", reason=reason)
            amendments.over_versions(self._on(scratch), versions, acknowledge, self._options, decision)

    def _on(self, store: Store) -> Workspace:
        return replace(self._workspace, store=store)


def _rerun(builder: PartitionBuilder, asset: str) -> str | None:
    with suppress(BuildError, DamageError, ProjectError):
        return builder.evaluation.digest(builder.planner.compared(asset)).value if asset in builder.graph else None
    return None
