"""Commit what is new for one source: each delivery whole or not at all, and a bad one does not stop the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from replay_pipeline import duck
from replay_pipeline.errors import InputError, UsageError
from replay_pipeline.intake.arrivals import Arrival, file_arrivals
from replay_pipeline.intake.conflicts import Faults
from replay_pipeline.intake.databases import database_arrival
from replay_pipeline.intake.dumps import Dumps
from replay_pipeline.intake.git import git_arrivals
from replay_pipeline.intake.logs import LogDelivery
from replay_pipeline.intake.meaning import check_meaning
from replay_pipeline.intake.plan import Plan, backdated
from replay_pipeline.intake.reading import Reading
from replay_pipeline.intake.workspace import Workspace
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import MICROSECOND, from_microseconds, shifted, spell
from replay_pipeline.store import Store
from replay_pipeline.store.history import Delivery, History, Refusal
from replay_pipeline.wording import listing


@dataclass(frozen=True)
class Ingested:
    """What became of one delivery. `backdated` holds the published partitions whose snapshot it changed."""

    source: str
    file: str
    status: Literal["stored", "deferred", "unchanged", "revoked", "refused"]
    rows: int | None = None
    added: int = 0
    backdated: list[str] = field(default_factory=list)
    error: str | None = None
    note: str | None = None

    @property
    def warning(self) -> str | None:
        """What must not go unnoticed about it."""
        if not self.backdated:
            return self.error
        return (
            f"{self.file} is backdated: it changes what was known for {_published(self.backdated, most=40)}."
            "\nWhat is published stays as it is. `replay verify` shows what now differs."
        )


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
        for arrival in arrivals:
            results.append(intake.take(arrival))
            if progress:
                progress(len(results), len(arrivals))
        # Dumps that a column dates cannot be sorted beforehand, so one may have been held against the wrong neighbour.
        tried = results if source.kind == "dump" and source.available_column else []
        while any(result.status == "stored" for result in tried):
            again = {n: intake.take(arrivals[n]) for n, result in enumerate(results) if result.status == "refused"}
            results, tried = [again.get(n, result) for n, result in enumerate(results)], list(again.values())
    return results


def _published(keys: Sequence[str], most: int = 6) -> str:
    return f"the published partition{'s' * (len(keys) > 1)} {listing(keys, most)}"


class _Intake:
    def __init__(self, work: Workspace) -> None:
        self._work = work
        self._log = work.store.log(work.name)
        self._dumps = Dumps(work)
        self._noted: set[str] = set()

    @property
    def _history(self) -> History:
        return self._work.store.history(self._work.name)

    def take(self, arrival: Arrival) -> Ingested:
        if (standing := arrival.standing(self._history)) != "new":
            return Ingested(self._work.name, arrival.shown, standing)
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
            return Ingested(self._work.name, arrival.shown, "refused", error=str(error))

    def _commit(self, arrival: Arrival, reading: Reading) -> Ingested:
        work = self._work
        faults = Faults(work, arrival.shown, reading.place)
        by_rows = work.source.available_column if arrival.origin.time is None else None
        faults.check_required(by_rows)
        stated = self._time_of_dump(faults) if by_rows and work.source.kind == "dump" else arrival.origin.time
        # The loser of a race validates again, against what the winner committed.
        while (standing := arrival.standing(self._history)) == "new":
            history, received = self._history, self._log.stamp()
            check_meaning(work.config, work.name, history)
            time = stated or (None if by_rows else received)
            plan = self._plan(arrival, faults, reading, time, received, deferred=False)
            touched = backdated(work, history, plan)
            if touched and work.source.on_backdated == "reject":
                raise faults.error(
                    f"it is backdated: it would change {_published(touched)}.",
                    f'Revoke it, or set on_backdated = "accept" under [sources.{work.name}] and restate them.',
                )
            deferred = bool(touched) and work.source.on_backdated == "defer"
            if deferred:
                plan = self._plan(arrival, faults, reading, time, received, deferred=True)
            delivery = Delivery(
                at=received,
                origin=arrival.origin.model_copy(update={"time": time}),
                meaning=work.meaning,
                columns=work.source.columns,
                rows=reading.rows,
                added=plan.added,
                earliest=plan.earliest,
                backdated=[] if deferred else touched,
                deferred=deferred,
                **plan.write(),
            )
            if self._log.append(delivery):
                self._dumps.committed(self._history.deliveries[-1])
                note = self._note(reading, touched if deferred else [], received)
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
        source = self._work.source
        while True:
            at = self._log.stamp()
            time = arrival.origin.time or (at if source.available.rule == "receipt" else error.earliest)
            earliest = time and shifted(time, source.delay)
            if arrival.was_refused(self._history, earliest):
                return
            origin = arrival.origin.model_copy(update={"time": time} if source.kind == "dump" else {})
            problem = f"{error.place}: {error.problem}" if error.place else error.problem
            if self._log.append(
                Refusal(at=at, origin=origin, problem=problem, listed=arrival.listed, earliest=earliest)
            ):
                return

    def _note(self, reading: Reading, spared: list[str], received: datetime) -> str | None:
        notes = []
        if undeclared := [header for header in reading.undeclared if header not in self._noted]:
            self._noted.update(undeclared)
            notes.append(f"Columns that are not declared are left out: {listing(list(map(repr, undeclared)))}.")
        if spared:
            notes.append(
                f"It is backdated, and counts from {spell(received)} so as not to change {_published(spared)}."
            )
        return " ".join(notes) or None
