"""Commit what is new for one source: each delivery whole or not at all, and a bad one does not stop the others."""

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
from replay_pipeline.intake.conflicts import Faults
from replay_pipeline.intake.databases import database_arrival
from replay_pipeline.intake.dumps import Dumps
from replay_pipeline.intake.git import git_arrivals
from replay_pipeline.intake.logs import LogDelivery
from replay_pipeline.intake.pending import Arrival, FolderArrival, file_arrivals
from replay_pipeline.intake.plan import Plan
from replay_pipeline.intake.reading import Reading
from replay_pipeline.intake.semantics import check_semantics
from replay_pipeline.intake.workspace import Workspace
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
    """What became of one delivery.

    `backdated` holds the published partitions that it changed. `clock` says that the log is ahead of the clock.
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
        """What must not go unnoticed about it."""
        backdated = (
            f"{self.file} is backdated: it changes what was known for {_published(self.backdated, most=40)}."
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
        arrivals = [database_arrival(config, name, available_at)]
    elif source.available.rule == "git" and not files:
        arrivals = git_arrivals(config, name)
    else:
        arrivals = file_arrivals(config, name, store.history(name), files, available_at)
    results = []
    with duck.connect() as db:
        intake = _Intake(Workspace(db, config, store, name))
        left_behind = intake.entry_from_the_future()
        for arrival in arrivals:
            results.append(intake.take(arrival))
            _log.info("%s: %s is %s", name, arrival.shown, results[-1].status)
            if progress:
                progress(len(results), len(arrivals))
        # Dumps that a column dates cannot be sorted beforehand, so one may have been held against the wrong neighbour.
        tried = results if source.kind == "dump" and source.available_column else []
        while any(result.status == "stored" for result in tried):
            again = {n: intake.take(arrivals[n]) for n, result in enumerate(results) if result.status == "refused"}
            results, tried = [again.get(n, result) for n, result in enumerate(results)], list(again.values())
        intake.reopen_gaps()
        if source.path and not files:
            intake.close_folders({each.origin.path for each in arrivals if isinstance(each, FolderArrival)})
        if results and not intake.named_jump:
            jump = clock_jump(name, store.history(name), clock.now())
            results[-1] = replace(results[-1], clock=f"{name}: {jump[0]}.\n{jump[1]}." if jump else left_behind)
    return results


def _published(keys: Sequence[str], most: int = 6) -> str:
    return f"the published partition{'s' * (len(keys) > 1)} {format_list(keys, most)}"


def _touched(changed: Backdating) -> str:
    """A join is named where no snapshot shows the change."""
    joins = [name for name, keys in changed.joins.items() if not set(keys) <= set(changed.snapshots)]
    return _published(changed.partitions) + (f", in the answers of {format_list(joins)}" if joins else "")


class _Intake:
    def __init__(self, work: Workspace) -> None:
        self._work = work
        self._log = work.store.log(work.name)
        self._dumps = Dumps(work)
        self._noted: set[str] = set()
        self._refused: dict[int, tuple[Arrival, InputError]] = {}
        self._stored = False
        self.named_jump = False

    @property
    def _history(self) -> History:
        return self._work.store.history(self._work.name)

    def take(self, arrival: Arrival) -> Ingested:
        if (standing := arrival.standing(self._history)) != "new":
            return Ingested(self._work.name, arrival.shown, standing)
        if self._is_dated_by_clock(arrival) and (error := self._clock_error(arrival)):
            # Nothing is recorded, as no time can be trusted. The jump itself leaves the gap.
            return Ingested(self._work.name, arrival.shown, "refused", error=str(error))
        self._work.store.create()
        try:
            with arrival.read(self._work.db) as reading:
                try:
                    return self._commit(arrival, reading)
                except InputError as error:
                    error.earliest = self._earliest_stated()
                    raise
        except InputError as error:
            self._record_refusal(arrival, error)
            self._refused[id(arrival)] = arrival, error
            return Ingested(self._work.name, arrival.shown, "refused", error=str(error))

    def reopen_gaps(self) -> None:
        """What is still refused keeps its gap, though a delivery after it looked like its mended form."""
        for arrival, error in self._refused.values():
            if self._stored and arrival.standing(self._history) == "new":
                self._record_refusal(arrival, error)

    def close_folders(self, unreadable: set[str]) -> None:
        """End the gap of each folder that could be read again, now that its files have had their turn."""
        work = self._work

        def is_readable(refusal: Refusal) -> bool:
            if work.source.available.rule == "git":
                return bool(refusal.folder) and not unreadable
            # A link to nothing may have been taken for a file, so this goes for all that could not be read.
            path = refusal.origin.path
            hidden = any(f"{path}/".startswith(f"{other}/".removeprefix("./")) for other in unreadable)
            return not hidden and not refusal.origin.sha256 and os.path.isdir(work.config.root / path)

        while ended := [
            refusal.position for refusal in open_refusals(work.config, work.name, self._history) if is_readable(refusal)
        ]:
            work.store.create()
            self._log.append(
                Revocation(
                    at=self._log.stamp(),
                    columns=work.source.columns,
                    revokes=ended,
                    reason="The folder can be read again.",
                    author=author(),
                    retry=True,
                )
            )

    def entry_from_the_future(self) -> str | None:
        """A seal, a refusal or a revocation dates no row, so it is named and then left behind."""
        last, now = next(reversed(self._history.commits), None), clock.now()
        if last is None or not is_ahead(last, now) or (isinstance(last, Revocation) and last.retry):
            return None
        return (
            f"{self._work.name}: the clock has jumped: it says {format_time(now.replace(microsecond=0))}, but the last "
            f"{last.kind} was written at {format_time(last.at.replace(microsecond=0))}.\n"
            "Deliveries are dated by this machine's clock. If that is the wrong one, set it."
        )

    def _is_dated_by_clock(self, arrival: Arrival) -> bool:
        return self._work.source.available.rule == "receipt" and not arrival.origin.time_given

    def _clock_error(self, arrival: Arrival) -> InputError | None:
        if not (jump := clock_jump(self._work.name, self._history, clock.now())):
            return None
        self.named_jump = True
        return InputError(arrival.shown, "", f"it cannot be dated, as {jump[0]}.", f"{jump[1]}.")

    def _commit(self, arrival: Arrival, reading: Reading) -> Ingested:
        work = self._work
        faults = Faults(work, arrival.shown, reading.place)
        by_rows = work.source.available_column if arrival.origin.time is None else None
        faults.check_required(by_rows)
        stated = self._time_of_dump(faults) if by_rows and work.source.kind == "dump" else arrival.origin.time
        # The loser of a race validates again, against what the winner committed.
        while (standing := arrival.standing(self._history)) == "new":
            history, received = self._history, self._log.stamp()
            check_semantics(work.config, work.name, history)
            time = stated or (None if by_rows else received)
            plan = self._plan(arrival, faults, reading, time, received, deferred=False)
            changed = as_stated = backdating(work, history, plan)
            deferred = bool(changed.partitions) and work.source.on_backdated == "defer"
            if (deferred or self._is_dated_by_clock(arrival)) and (error := self._clock_error(arrival)):
                raise error
            if deferred:
                plan = self._plan(arrival, faults, reading, time, received, deferred=True)
                changed = backdating(work, history, plan)
            if changed.partitions and work.source.on_backdated != "accept":
                even = (
                    f"even from now, {format_time(received.replace(microsecond=0))} by this machine's clock, "
                    * deferred
                )
                raise faults.error(
                    f"it is backdated: {even}it would change {_touched(changed)}.",
                    f'Revoke it, or set on_backdated = "accept" under [sources.{work.name}] and restate them.',
                )
            delivery = Delivery(
                at=received,
                origin=arrival.origin.model_copy(update={"time": time}),
                meaning=work.meaning,
                columns=work.source.columns,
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
                status: Literal["stored", "deferred"] = "deferred" if deferred else "stored"
                return Ingested(
                    work.name, arrival.shown, status, reading.rows, plan.added, delivery.backdated, None, note
                )
        return Ingested(work.name, arrival.shown, standing)

    def _plan(
        self,
        arrival: Arrival,
        faults: Faults,
        reading: Reading,
        time: datetime | None,
        received: datetime,
        deferred: bool,
    ) -> Plan:
        work, source, history = self._work, self._work.source, self._history
        available = stated = duck.instant(time) if time else "_stated_at"
        if source.delay:
            available = f"make_timestamptz(epoch_us({stated}) + {source.delay // MICROSECOND})"
        if deferred:
            available = f"greatest({available}, {duck.instant(received)})"
        work.db.execute(f"""
            CREATE OR REPLACE TEMP VIEW arrived AS SELECT {duck.names(source.columns)}, _record,
                {stated} AS _stated_at, {available} AS _available_at, {duck.instant(received)} AS _received_at,
                {f"coalesce({duck.name(source.retracted)}, false)" if source.retracted else "false"} AS _retracted,
                {history.pin + 1}::BIGINT AS _delivery, {duck.text(arrival.origin.path)} AS _path
            FROM incoming
        """)
        if source.kind == "log":
            by_receipt = source.available.rule == "receipt" and not arrival.origin.time_given
            return LogDelivery(work, history, faults, arrival.origin.path, by_receipt).plan(reading.rows)
        assert time is not None
        return self._dumps.plan(history, faults, arrival, time, received)

    def _time_of_dump(self, faults: Faults) -> datetime:
        column = self._work.source.available_column
        first = "(SELECT arg_min(_stated_at, _record) FROM incoming)"
        query = f"SELECT epoch_us({first}), min(_record) FILTER (_stated_at <> {first}) FROM incoming"
        time, other = duck.row(self._work.db, query)
        if time is None:
            raise faults.error(f"the dump has no rows, so no {column} dates it.", "Give its time with --available-at.")
        if other is not None:
            raise faults.error(
                f"{column} differs from the first row's, but a dump is the whole table at one time.",
                'Save one file for each time, or use kind = "log".',
                other,
            )
        return from_microseconds(time)

    def _earliest_stated(self) -> datetime | None:
        if not self._work.source.available_column:
            return None
        query = "SELECT CASE WHEN count(_stated_at) = count(*) THEN min(_stated_at) END AS _available_at FROM incoming"
        return self._work.earliest(query)

    def _record_refusal(self, arrival: Arrival, error: InputError) -> None:
        source, blobs = self._work.source, self._work.store.blobs
        place = f"{error.place}: " if error.place else ""
        problem, folder = place + error.problem, isinstance(arrival, FolderArrival)
        while True:
            at = self._log.stamp()
            time = arrival.origin.time or (at if source.available.rule == "receipt" else error.earliest)
            earliest = time and shifted(time, source.delay)
            if arrival.was_refused(blobs, self._history, earliest, problem):
                return
            origin = arrival.origin.model_copy(update={"time": time} if source.kind == "dump" else {})
            refusal = Refusal(
                at=at,
                origin=origin,
                problem=f"{place}it cannot be stored.",
                problem_file=put_problem(blobs, self._work.name, problem),
                # A release that knows no folders drops the gap of a listed path that does not match the pattern.
                listed=arrival.listed and not folder,
                earliest=earliest,
                folder=folder or None,
            )
            if self._log.append(refusal):
                return

    def _note(self, reading: Reading, changed: Backdating, deferred_to: datetime | None) -> str | None:
        notes = []
        if undeclared := [header for header in reading.undeclared if header not in self._noted]:
            self._noted.update(undeclared)
            notes.append(f"Columns that are not declared are left out: {format_list(list(map(repr, undeclared)))}.")
        if deferred_to:
            notes.append(
                f"It is backdated, and counts from {format_time(deferred_to)} so as not to change {_touched(changed)}."
            )
        else:
            notes += [
                f"It changes the answers of {name} for {format_list(keys)}." for name, keys in changed.joins.items()
            ]
        return " ".join(notes) or None
