"""The commands for Python programs: keyword arguments in, DataFrames out."""

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Self, TypeVar

import pandas as pd
import pyarrow as pa

from replay_pipeline.api import commands, edits, erasing, evidence, explaining, maintenance, queries, tables
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.exports import failures
from replay_pipeline.models.python.frames import to_frame
from replay_pipeline.options import (
    SOURCE_ROWS,
    JoinOptions,
    Location,
    Moment,
    Names,
    ReadOptions,
    RunOptions,
    Selection,
)

R = TypeVar("R")


class Project:
    """A project folder. Its methods are the commands of `replay`, and each returns a DataFrame.

    Findings are rows of the result: a refused file, a mismatch, a failed model. Bad usage, a bad project and an
    unusable store raise a `ReplayError`. A range is `start` to `end`, inclusive, for the assets in `select`.
    Keys are those of the `calendar`, by default the project's own. With neither, a method covers every calendar.
    """

    def __init__(self, context: ProjectContext, *, date_as_object: bool = True) -> None:
        self.context = context
        self._date_as_object = date_as_object

    @classmethod
    def load(cls, path: Location = ".", *, date_as_object: bool = True) -> Self:
        """Read and validate the project file in a folder. Without `date_as_object`, dates come as `datetime64`."""
        return cls(ProjectContext.load(path), date_as_object=date_as_object)

    @property
    def name(self) -> str:
        return self.context.config.name

    @property
    def root(self) -> Path:
        return self.context.config.root

    def __repr__(self) -> str:
        return f"Project.load({str(self.root)!r})"

    def check(self) -> pd.DataFrame:
        """Validate the project file and the models, and list the assets."""
        return self._frame(queries.check(self.context))

    def ingest(
        self,
        source: Names = None,
        files: Location | Sequence[Location] = (),
        *,
        available_at: Moment | None = None,
        dry_run: bool = False,
        reread: bool = False,
        accept: Location | None = None,
    ) -> pd.DataFrame:
        """Commit what is new. A refused delivery has the status `refused`, and does not stop the others.

        With `reread`, the stored deliveries are first read again under today's settings. `accept` is the path or
        commit of one delivery that may retract more than `max_vanish`.
        """
        results = commands.ingest(
            self.context, source, files, available_at=available_at, dry_run=dry_run, reread=reread, accept=accept
        )
        return self._frame(results, tables.of_ingested)

    def revoke(self, source: str, file: Location, *, reason: str, delivery: str | int | None = None) -> pd.DataFrame:
        """Withdraw a path's newest delivery, or the one named. It is not ingested again."""
        revoked = commands.revoke(self.context, source, file, reason=reason, delivery=delivery)
        return self._frame(revoked, tables.of_revoked)

    def deliveries(self, source: str) -> pd.DataFrame:
        """Everything that arrived for a source, and what became of it."""
        return self._frame(queries.deliveries(self.context, source))

    def backfill(
        self,
        start: str | None = None,
        end: str | None = None,
        select: Names = None,
        *,
        ingest: bool = True,
        allow_gaps: bool = False,
        workers: int | None = None,
        scheduler: str | None = None,
        recorded_code: bool = False,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """Ingest, then publish what is missing and rerun what is there, with no Dagster run.

        A refused or backdated delivery is reported as a warning.
        """
        options = RunOptions(allow_gaps, workers, scheduler)
        result = commands.backfill(
            self.context.allowing(recorded_code),
            Selection(start, end, select, calendar=calendar),
            options,
            with_ingest=ingest,
        )
        for warning in filter(None, (each.warning for each in result.ingested)):
            warnings.warn(warning, stacklevel=2)
        return self._by_calendar(result.outcomes, tables.of_outcomes)

    def verify(
        self,
        start: str | None = None,
        end: str | None = None,
        select: Names = None,
        *,
        pinned: bool = False,
        plain: bool = False,
        dbt: bool = False,
        record: bool = True,
        workers: int | None = None,
        scheduler: str | None = None,
        details: bool = False,
        recorded_code: bool = False,
        recorded_env: bool = False,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """Rerun what is published, from today's history and code or, with `pinned`, from the recorded pin and SQL.

        Without `record`, or where the store cannot be written, the verdicts are not added to the ledger. `plain`
        computes each partition alone, with no shortcut. `dbt` compares with `dbt build` instead, by default on the
        newest partition.
        """
        options = RunOptions(workers=workers, scheduler=scheduler, details=details, record=record, plain=plain)
        outcomes = commands.verify(
            self.context.allowing(recorded_code),
            Selection(start, end, select, calendar=calendar),
            options,
            pinned=pinned,
            recorded_env=recorded_env,
            with_dbt=dbt,
        )
        return self._by_calendar(outcomes, tables.of_outcomes)

    def restate(
        self,
        start: str | None = None,
        end: str | None = None,
        select: Names = None,
        *,
        reason: str,
        all: bool = False,
        keep_inputs: bool = False,
        dry_run: bool = False,
        allow_gaps: bool = False,
        workers: int | None = None,
        details: bool = False,
        recorded_code: bool = False,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """Publish a new version of each partition that differs, and of what depends on it."""
        selection, options = (
            Selection(start, end, select, all, calendar),
            RunOptions(allow_gaps, workers, details=details),
        )
        outcomes = commands.restate(
            self.context.allowing(recorded_code),
            selection,
            options,
            reason=reason,
            keep_inputs=keep_inputs,
            dry_run=dry_run,
        )
        return self._by_calendar(outcomes, tables.of_outcomes)

    def export(self, name: Names = None, *, recorded_code: bool = False) -> pd.DataFrame:
        """Bring an export, or else all, up to date. One that fails has the status `failed`, and stops no other."""
        return self._by_calendar(commands.export(self.context.allowing(recorded_code), name), tables.of_exported)

    def acknowledge(
        self,
        start: str | None = None,
        end: str | None = None,
        select: Names = None,
        *,
        reason: str,
        all: bool = False,
        workers: int | None = None,
        details: bool = False,
        recorded_code: bool = False,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """Accept the present mismatches without publishing, and retire removed models."""
        selection, options = Selection(start, end, select, all, calendar), RunOptions(workers=workers, details=details)
        return self._by_calendar(
            commands.acknowledge(self.context.allowing(recorded_code), selection, options, reason=reason),
            tables.of_outcomes,
        )

    def status(
        self, start: str | None = None, end: str | None = None, select: Names = None, *, calendar: str | None = None
    ) -> pd.DataFrame:
        """What is published, missing, backdated, not exported or last seen to mismatch. Computes nothing."""
        return self._by_calendar(queries.status(self.context, Selection(start, end, select, calendar=calendar)))

    def show(
        self,
        asset: str,
        key: str,
        *,
        version: int | None = None,
        tenant: Names = None,
        recorded_code: bool = False,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """A published partition, by default its newest version."""
        return self._frame(queries.show(self.context.allowing(recorded_code), asset, key, version, tenant, calendar))

    def log(self, asset: str, key: str, *, calendar: str | None = None) -> pd.DataFrame:
        """Each version's digest, pin, definition, time, author and reason, and the reruns since."""
        return self._frame(queries.log(self.context, asset, key, calendar))

    def diff(
        self,
        asset: str,
        key: str | None = None,
        *,
        start: str | None = None,
        end: str | None = None,
        versions: tuple[int, int] | None = None,
        tenant: Names = None,
        recorded_code: bool = False,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """The rows added, removed and changed between a published partition and a rerun, or between two versions.

        Without a `key`, it covers a range, and each row has its `_partition`.
        """
        found = queries.diff(
            self.context.allowing(recorded_code),
            asset,
            queries.key_or_range(key, start, end, calendar),
            versions,
            tenant,
        )
        return self._frame(found, lambda found: found.table)

    def explain(
        self,
        asset: str,
        key: str,
        where: Mapping[str, object] | None = None,
        *,
        versions: tuple[int, int] | None = None,
        rows: int = SOURCE_ROWS,
        tenant: Names = None,
        recorded_code: bool = False,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """Each edit and delivery that moved the rows that match `where`, up to a rerun or between two versions."""
        context = self.context.allowing(recorded_code)
        bridge = explaining.explain(
            context, asset, key, where or {}, versions=versions, rows=rows, tenant=tenant, calendar=calendar
        )
        return self._frame(bridge, explaining.as_table)

    def evidence(
        self,
        asset: str,
        key: str,
        output: Location,
        *,
        version: int | None = None,
        tenant: Names = None,
        recorded_code: bool = False,
        calendar: str | None = None,
    ) -> Path:
        """Write a new folder or .zip in which a reviewer can recompute a published version, and return its path."""
        context = self.context.allowing(recorded_code)
        return evidence.evidence(context, asset, key, output, version=version, tenant=tenant, calendar=calendar).path

    def plan(
        self,
        start: str | None = None,
        end: str | None = None,
        select: Names = None,
        *,
        store: Location | None = None,
        preview: Location | None = None,
        workers: int | None = None,
        recorded_code: bool = False,
        hindsight: bool = False,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """What the folder's models would change in published history: one row for each asset. It stores nothing."""
        selection, options = Selection(start, end, select, calendar=calendar), RunOptions(workers=workers)
        found = edits.plan(
            self.context.allowing(recorded_code), selection, options, store=store, preview=preview, hindsight=hindsight
        )
        return self._by_calendar(found, tables.of_plan)

    def test(self, name: str | None = None, *, calendar: str | None = None) -> pd.DataFrame:
        """Run the unit tests in `tests/`, or those of one name, model or file."""
        return self._frame(edits.run_tests(self.context, name, calendar), tables.of_tests)

    def create_test(self, model: str, key: str, *, calendar: str | None = None) -> Path:
        """Draft a unit test from a published partition, and return its file."""
        return edits.create_test(self.context, model, key, calendar)

    def erase(
        self,
        source: str,
        where: erasing.Where,
        *,
        reason: str,
        tenant: Names = None,
        all_tenants: bool = False,
        columns: Names = None,
        dry_run: bool = False,
        drop_unreproducible: bool = False,
        workers: int | None = None,
        recorded_code: bool = False,
    ) -> pd.DataFrame:
        """Take the identities that match `where` out of the history, of all that was published, and of the exports.

        `where` maps each column to a value, or to a list of them. The result has a row for each published version.
        """
        how = erasing.EraseOptions(reason, columns, dry_run, drop_unreproducible, tenant, all_tenants)
        report = erasing.erase(self.context.allowing(recorded_code), source, where, how, RunOptions(workers=workers))
        self.context.warn("\n".join([*failures(report.exported), *report.notes]))
        return self._by_calendar(report, tables.of_erasure)

    def compact(
        self, *, dry_run: bool = False, workers: int | None = None, recorded_code: bool = False
    ) -> pd.DataFrame:
        """Merge small files, apply `keep`, and delete what nothing names. No digest changes."""
        return self._frame(
            maintenance.compact(self.context.allowing(recorded_code), RunOptions(workers=workers), dry_run=dry_run),
            tables.of_compacted,
        )

    def fsck(self, *, repair: bool = False, recorded_code: bool = False) -> pd.DataFrame:
        """Check every stored file and record, and list the damage. `repair` first stores lost or wrong rows anew."""
        inspect = maintenance.repair if repair else queries.fsck
        return self._frame(inspect(self.context.allowing(recorded_code)), tables.of_inspection)

    def asof(
        self,
        source: str,
        at: Moment | None = None,
        *,
        tenant: Names = None,
        all_tenants: bool = False,
        received_by: Moment | None = None,
        partition: str | None = None,
        version: int | None = None,
        of: str | None = None,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """A source's snapshot, sorted by identity: at a cutoff, or as a published partition read it."""
        options = ReadOptions(at, tenant, all_tenants, received_by, partition, version, of, calendar)
        return self._frame(queries.asof(self.context, source, options))

    def query(
        self,
        sql: str,
        at: Moment | None = None,
        *,
        published: bool = False,
        tenant: Names = None,
        all_tenants: bool = False,
        received_by: Moment | None = None,
        partition: str | None = None,
        version: int | None = None,
        of: str | None = None,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """A SELECT over the snapshots at a cutoff or, with `published`, over the warehouse."""
        options = ReadOptions(at, tenant, all_tenants, received_by, partition, version, of, calendar)
        return self._frame(queries.query(self.context, sql, options, published=published))

    def history(
        self,
        source: str,
        where: Mapping[str, object] | None = None,
        *,
        at: Moment | None = None,
        tenant: Names = None,
        all_tenants: bool = False,
        received_by: Moment | None = None,
        partition: str | None = None,
        version: int | None = None,
        of: str | None = None,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """Every version of the rows that match `where`, a mapping from column to value, with its times and file."""
        options = ReadOptions(at, tenant, all_tenants, received_by, partition, version, of, calendar)
        return self._frame(queries.history(self.context, source, where or {}, options))

    def join(
        self,
        source: str,
        decisions: Location | pa.Table,
        *,
        on: Names = None,
        at: str,
        as_: str | None = None,
        columns: Names = None,
        max_age: str | timedelta | None = None,
        agg: Names = None,
        on_retraction: str = "fallback",
        read: Mapping[str, object] | None = None,
        tenant: Names = None,
        all_tenants: bool = False,
        received_by: Moment | None = None,
        partition: str | None = None,
        version: int | None = None,
        of: str | None = None,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """Give each decision the fact that was known at its own time: one row for each, with its index."""
        how = JoinOptions(at, on, as_, columns, max_age, agg, on_retraction, read)
        options = ReadOptions(None, tenant, all_tenants, received_by, partition, version, of, calendar)
        joined = self._frame(queries.join(self.context, source, decisions, how, options))
        if isinstance(decisions, pd.DataFrame):  # pandas refuses to group by a name that a column and the index share
            names = [None if name in joined.columns else name for name in decisions.index.names]
            joined.index = decisions.index.set_names(names)
        return joined

    def leakage(
        self,
        source: str,
        decisions: Location | pa.Table,
        *,
        on: Names = None,
        at: str,
        as_: str | None = None,
        columns: Names = None,
        max_age: str | timedelta | None = None,
        read: Mapping[str, object] | None = None,
        tenant: Names = None,
        all_tenants: bool = False,
    ) -> pd.DataFrame:
        """The decisions that a join on today's data would answer differently, and why."""
        how = JoinOptions(at, on, as_, columns, max_age, read=read)
        options = ReadOptions(tenant=tenant, all_tenants=all_tenants)
        return self._frame(queries.leakage(self.context, source, decisions, how, options), lambda found: found.table)

    def leakage_summary(
        self,
        source: str,
        decisions: Location | pa.Table,
        *,
        on: Names = None,
        at: str,
        as_: str | None = None,
        columns: Names = None,
        max_age: str | timedelta | None = None,
        read: Mapping[str, object] | None = None,
        tenant: Names = None,
        all_tenants: bool = False,
    ) -> pd.DataFrame:
        """The totals of `leakage`."""
        how = JoinOptions(at, on, as_, columns, max_age, read=read)
        options = ReadOptions(tenant=tenant, all_tenants=all_tenants)
        return self._frame(queries.leakage(self.context, source, decisions, how, options), lambda found: found.summary)

    def probe(
        self,
        start: str | None = None,
        end: str | None = None,
        select: Names = None,
        *,
        tenant: Names = None,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """Build models under other clocks, host zones, hash seeds and row orders. It stores nothing."""
        return self._by_calendar(
            queries.probe(self.context, Selection(start, end, select, calendar=calendar), tenant), tables.of_findings
        )

    def revisions(
        self,
        source: str,
        *,
        tenant: Names = None,
        all_tenants: bool = False,
        received_by: Moment | None = None,
        calendar: str | None = None,
    ) -> pd.DataFrame:
        """Arrival lag, revisions, time to settle, and the `cutoff_offset` that would have caught first arrivals."""
        options = ReadOptions(None, tenant, all_tenants, received_by, calendar=calendar)
        return self._frame(queries.revisions(self.context, source, options), lambda found: found.table())

    def report(self, output: Location = "report.html", *, tenant: Names = None, hindsight: bool = False) -> Path:
        """Write one self-contained HTML page on the whole project, and return its path."""
        return queries.report(self.context, output, tenant, hindsight=hindsight)

    def _by_calendar(self, result: R, tabulate: Callable[[R], pa.Table] = lambda table: table) -> pd.DataFrame:
        return self._frame(
            tables.with_calendar(tabulate(result), self.context.config), as_lists=tabulate is tables.of_plan
        )

    def _frame(
        self, result: R, tabulate: Callable[[R], pa.Table] = lambda table: table, *, as_lists: bool = False
    ) -> pd.DataFrame:
        table = tabulate(result)
        frame = to_frame(table, self.context.config.settings.project.timezone)
        for field in table.schema:
            if pa.types.is_date(field.type) and not self._date_as_object:
                frame[field.name] = table[field.name].cast(pa.timestamp("s")).to_pandas()
            if pa.types.is_list(field.type) and (pa.types.is_string(field.type.value_type) or as_lists):
                frame[field.name] = pd.Series(table[field.name].to_pylist(), dtype=object)
            if isinstance(field.type, pa.JsonType):
                frame[field.name] = pd.Series([*map(json.loads, table[field.name].to_pylist())], dtype=object)
        return frame
