"""Ingest one source. Each delivery is committed whole or not at all, and a bad one does not stop the others."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from replay_pipeline import clock, duck
from replay_pipeline.errors import InputError, UsageError
from replay_pipeline.intake.backdating import Backdating, backdating
from replay_pipeline.intake.commit_plan import CommitPlan
from replay_pipeline.intake.context import IngestContext
from replay_pipeline.intake.databases import pending_query
from replay_pipeline.intake.dumps import DumpPlanner
from replay_pipeline.intake.git import pending_git_commits
from replay_pipeline.intake.logs import LogPlanner
from replay_pipeline.intake.pending import PendingDelivery, UnreadableFolder, pending_files
from replay_pipeline.intake.reading import ReadResult
from replay_pipeline.intake.semantics import check_semantics
from replay_pipeline.intake.validation import DeliveryValidator
from replay_pipeline.options import author
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import MICROSECOND, format_time, from_microseconds, shifted
from replay_pipeline.store import Store
from replay_pipeline.store.history import Delivery, History, Refusal, Revocation, is_ahead
from replay_pipeline.store.refusals import put_problem
from replay_pipeline.timeline.gaps import clock_jump, open_refusals
from replay_pipeline.wording import format_list

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ingested:
    """The result of ingesting one delivery.

    `backdated` lists the published partitions that it changed. `clock` is a warning that the history has entries later
    than this machine's clock.
    """

    source: str
    file: str
    status: Literal["stored", "deferred", "unchanged", "revoked", "refused"]
    rows: int | None = None
    added: int = 0
    backdated: list[str] = field(default_factory=list)
    error: str | None = None
    note: str | None = None
    clock: str | None = None

    @property
    def warning(self) -> str | None:
        """The message that the user must see, if there is one."""
        backdated = (
            f"{self.file} is backdated: it changes what was known for {_describe_partitions(self.backdated, most=40)}."
            "\nWhat is published stays as it is. `replay verify` shows what now differs."
        )
        return "\n".join(filter(None, (backdated if self.backdated else self.error, self.clock))) or None


def ingest(
    config: Config,
    store: Store,
    name: str,
    files: Sequence[Path] = (),
    available_at: datetime | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[Ingested]:
    source = config.source(name)
    if files and source.url:
        raise UsageError(f"{name} is read from a database.", "Leave out the files.")
    if source.available.rule == "git" and bool(files) != bool(available_at):
        raise UsageError(f"{name} is dated by git.", "Give both FILE and --available-at, or neither.")
    if source.url:
        deliveries = [pending_query(config, name, available_at)]
    elif source.available.rule == "git" and not files:
        deliveries = pending_git_commits(config, name)
    else:
        deliveries = pending_files(config, name, store.history(name), files, available_at)
    results = []
    with duck.connect() as db:
        ingester = _Ingester(IngestContext(db, config, store, name))
        clock_warning = ingester.entry_from_the_future()
        for pending in deliveries:
            results.append(ingester.ingest_one(pending))
            _log.info("%s: %s is %s", name, pending.shown, results[-1].status)
            if progress:
                progress(len(results), len(deliveries))
        # Dumps dated by a column cannot be sorted before they are read, so one may have been refused after a
        # comparison with the wrong predecessor. Retry the refused ones until no more are stored.
        tried = results if source.kind == "dump" and source.available_column else []
        while any(result.status == "stored" for result in tried):
            again = {
                n: ingester.ingest_one(deliveries[n]) for n, result in enumerate(results) if result.status == "refused"
            }
            results, tried = [again.get(n, result) for n, result in enumerate(results)], list(again.values())
        ingester.reopen_gaps()
        if source.path and not files:
            ingester.close_folders({each.origin.path for each in deliveries if isinstance(each, UnreadableFolder)})
        if results and not ingester.named_jump:
            jump = clock_jump(name, store.history(name), clock.now())
            results[-1] = replace(results[-1], clock=f"{name}: {jump[0]}.\n{jump[1]}." if jump else clock_warning)
    return results


def _describe_partitions(keys: Sequence[str], most: int = 6) -> str:
    return f"the published partition{'s' * (len(keys) > 1)} {format_list(keys, most)}"


def _describe_changed(changed: Backdating) -> str:
    """The changed partitions, and any join whose answers changed although the snapshot did not."""
    joins = [name for name, keys in changed.joins.items() if not set(keys) <= set(changed.snapshots)]
    return _describe_partitions(changed.partitions) + (f", in the answers of {format_list(joins)}" if joins else "")


class _Ingester:
    def __init__(self, ctx: IngestContext) -> None:
        self._ctx = ctx
        self._log = ctx.store.log(ctx.name)
        self._dumps = DumpPlanner(ctx)
        self._noted: set[str] = set()
        self._refused: dict[int, tuple[PendingDelivery, InputError]] = {}
        self._stored = False
        self.named_jump = False

    @property
    def _history(self) -> History:
        return self._ctx.store.history(self._ctx.name)

    def ingest_one(self, pending: PendingDelivery) -> Ingested:
        if (status := pending.status(self._history)) != "new":
            return Ingested(self._ctx.name, pending.shown, status)
        if self._is_dated_by_clock(pending) and (error := self._clock_error(pending)):
            # No refusal is recorded, because its time could not be trusted. The clock jump already leaves a gap.
            return Ingested(self._ctx.name, pending.shown, "refused", error=str(error))
        self._ctx.store.create()
        try:
            with pending.read(self._ctx.db) as reading:
                try:
                    return self._commit(pending, reading)
                except InputError as error:
                    error.earliest = self._earliest_stated()
                    raise
        except InputError as error:
            self._record_refusal(pending, error)
            self._refused[id(pending)] = pending, error
            return Ingested(self._ctx.name, pending.shown, "refused", error=str(error))

    def reopen_gaps(self) -> None:
        """Record the refusal of each file that is still bad again, if a later delivery was taken for its fix."""
        for pending, error in self._refused.values():
            if self._stored and pending.status(self._history) == "new":
                self._record_refusal(pending, error)

    def close_folders(self, unreadable: set[str]) -> None:
        """Close the gap of each folder that is readable again. Call it after the folder's files were ingested."""
        ctx = self._ctx

        def is_readable(refusal: Refusal) -> bool:
            if ctx.source.available.rule == "git":
                return bool(refusal.folder) and not unreadable
            # A broken link may have been refused as a file, so check every unreadable path, not only folders.
            path = refusal.origin.path
            hidden = any(f"{path}/".startswith(f"{other}/".removeprefix("./")) for other in unreadable)
            return not hidden and not refusal.origin.sha256 and os.path.isdir(ctx.config.root / path)

        while ended := [
            refusal.position for refusal in open_refusals(ctx.config, ctx.name, self._history) if is_readable(refusal)
        ]:
            ctx.store.create()
            self._log.append(
                Revocation(
                    at=self._log.stamp(),
                    columns=ctx.source.columns,
                    revokes=ended,
                    reason="The folder can be read again.",
                    author=author(),
                    retry=True,
                )
            )

    def entry_from_the_future(self) -> str | None:
        """A warning if the last entry is later than the clock.

        A seal, a refusal or a revocation dates no row, so it does not stop the ingest.
        """
        last, now = next(reversed(self._history.commits), None), clock.now()
        if last is None or not is_ahead(last, now) or (isinstance(last, Revocation) and last.retry):
            return None
        return (
            f"{self._ctx.name}: the clock has jumped: it says {format_time(now.replace(microsecond=0))}, but the last "
            f"{last.kind} was written at {format_time(last.at.replace(microsecond=0))}.\n"
            "Deliveries are dated by this machine's clock. If that is the wrong one, set it."
        )

    def _is_dated_by_clock(self, pending: PendingDelivery) -> bool:
        return self._ctx.source.available.rule == "receipt" and not pending.origin.time_given

    def _clock_error(self, pending: PendingDelivery) -> InputError | None:
        if not (jump := clock_jump(self._ctx.name, self._history, clock.now())):
            return None
        self.named_jump = True
        return InputError(pending.shown, "", f"it cannot be dated, as {jump[0]}.", f"{jump[1]}.")

    def _commit(self, pending: PendingDelivery, reading: ReadResult) -> Ingested:
        ctx = self._ctx
        validator = DeliveryValidator(ctx, pending.shown, reading.place)
        by_rows = ctx.source.available_column if pending.origin.time is None else None
        validator.check_required(by_rows)
        stated = self._time_of_dump(validator) if by_rows and ctx.source.kind == "dump" else pending.origin.time
        # If another process commits first, validate again against the new history.
        while (status := pending.status(self._history)) == "new":
            history, received = self._history, self._log.stamp()
            check_semantics(ctx.config, ctx.name, history)
            time = stated or (None if by_rows else received)
            plan = self._plan(pending, validator, reading, time, received, deferred=False)
            changed = as_stated = backdating(ctx, history, plan)
            deferred = bool(changed.partitions) and ctx.source.on_backdated == "defer"
            if (deferred or self._is_dated_by_clock(pending)) and (error := self._clock_error(pending)):
                raise error
            if deferred:
                plan = self._plan(pending, validator, reading, time, received, deferred=True)
                changed = backdating(ctx, history, plan)
            if changed.partitions and ctx.source.on_backdated != "accept":
                even = (
                    f"even from now, {format_time(received.replace(microsecond=0))} by this machine's clock, "
                    * deferred
                )
                raise validator.error(
                    f"it is backdated: {even}it would change {_describe_changed(changed)}.",
                    f'Revoke it, or set on_backdated = "accept" under [sources.{ctx.name}] and restate them.',
                )
            delivery = Delivery(
                at=received,
                origin=pending.origin.model_copy(update={"time": time}),
                meaning=ctx.semantics,
                columns=ctx.source.columns,
                rows=reading.rows,
                added=plan.added,
                earliest=plan.earliest,
                deferred=deferred,
                **changed.fields,
                **plan.write(),
            )
            if self._log.append(delivery):
                self._dumps.committed(self._history.deliveries[-1])
                self._stored = True
                note = self._note(reading, as_stated, received if deferred else None)
                outcome: Literal["stored", "deferred"] = "deferred" if deferred else "stored"
                return Ingested(
                    ctx.name, pending.shown, outcome, reading.rows, plan.added, delivery.backdated, None, note
                )
        return Ingested(ctx.name, pending.shown, status)

    def _plan(
        self,
        pending: PendingDelivery,
        validator: DeliveryValidator,
        reading: ReadResult,
        time: datetime | None,
        received: datetime,
        deferred: bool,
    ) -> CommitPlan:
        ctx, source, history = self._ctx, self._ctx.source, self._history
        available = stated = duck.instant(time) if time else "_stated_at"
        if source.delay:
            available = f"make_timestamptz(epoch_us({stated}) + {source.delay // MICROSECOND})"
        if deferred:
            available = f"greatest({available}, {duck.instant(received)})"
        ctx.db.execute(f"""
            CREATE OR REPLACE TEMP VIEW arrived AS SELECT {duck.names(source.columns)}, _record,
                {stated} AS _stated_at, {available} AS _available_at, {duck.instant(received)} AS _received_at,
                {f"coalesce({duck.name(source.retracted)}, false)" if source.retracted else "false"} AS _retracted,
                {history.pin + 1}::BIGINT AS _delivery, {duck.text(pending.origin.path)} AS _path
            FROM incoming
        """)
        if source.kind == "log":
            by_receipt = source.available.rule == "receipt" and not pending.origin.time_given
            return LogPlanner(ctx, history, validator, pending.origin.path, by_receipt).plan(reading.rows)
        assert time is not None
        return self._dumps.plan(history, validator, pending, time, received)

    def _time_of_dump(self, validator: DeliveryValidator) -> datetime:
        column = self._ctx.source.available_column
        first = "(SELECT arg_min(_stated_at, _record) FROM incoming)"
        query = f"SELECT epoch_us({first}), min(_record) FILTER (_stated_at <> {first}) FROM incoming"
        time, other = duck.row(self._ctx.db, query)
        if time is None:
            raise validator.error(
                f"the dump has no rows, so no {column} dates it.", "Give its time with --available-at."
            )
        if other is not None:
            raise validator.error(
                f"{column} differs from the first row's, but a dump is the whole table at one time.",
                'Save one file for each time, or use kind = "log".',
                other,
            )
        return from_microseconds(time)

    def _earliest_stated(self) -> datetime | None:
        if not self._ctx.source.available_column:
            return None
        query = "SELECT CASE WHEN count(_stated_at) = count(*) THEN min(_stated_at) END AS _available_at FROM incoming"
        return self._ctx.earliest(query)

    def _record_refusal(self, pending: PendingDelivery, error: InputError) -> None:
        source, blobs = self._ctx.source, self._ctx.store.blobs
        place = f"{error.place}: " if error.place else ""
        problem, folder = place + error.problem, isinstance(pending, UnreadableFolder)
        while True:
            at = self._log.stamp()
            time = pending.origin.time or (at if source.available.rule == "receipt" else error.earliest)
            earliest = time and shifted(time, source.delay)
            if pending.was_refused(blobs, self._history, earliest, problem):
                return
            origin = pending.origin.model_copy(update={"time": time} if source.kind == "dump" else {})
            refusal = Refusal(
                at=at,
                origin=origin,
                problem=f"{place}it cannot be stored.",
                problem_file=put_problem(blobs, self._ctx.name, problem),
                # Older releases drop the gap of a listed path that does not match the pattern, as a folder does not.
                listed=pending.listed and not folder,
                earliest=earliest,
                folder=folder or None,
            )
            if self._log.append(refusal):
                return

    def _note(self, reading: ReadResult, changed: Backdating, deferred_to: datetime | None) -> str | None:
        notes = []
        if undeclared := [header for header in reading.undeclared if header not in self._noted]:
            self._noted.update(undeclared)
            notes.append(f"Columns that are not declared are left out: {format_list(list(map(repr, undeclared)))}.")
        if deferred_to:
            kept = _describe_changed(changed)
            notes.append(f"It is backdated, and counts from {format_time(deferred_to)} so as not to change {kept}.")
        else:
            notes += [
                f"It changes the answers of {name} for {format_list(keys)}." for name, keys in changed.joins.items()
            ]
        return " ".join(notes) or None
