"""Every verb, each a few lines over the layers below. Rows come as Arrow tables, so nothing here needs pandas."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from replay_pipeline import clock, duck, warehouse
from replay_pipeline.analysis import questions
from replay_pipeline.analysis.decisions import Decisions, join, lookup_for
from replay_pipeline.analysis.leakage import Leakage, leakage
from replay_pipeline.analysis.viewpoint import Viewpoint
from replay_pipeline.compute.graph import Graph
from replay_pipeline.errors import DamageError, InputError, UsageError
from replay_pipeline.intake.arrivals import listed_paths
from replay_pipeline.intake.dating import dater
from replay_pipeline.intake.ingest import Ingested, ingest
from replay_pipeline.intake.meaning import check_meaning
from replay_pipeline.intake.revoke import Revoked, revoke
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.loading import Config, expand, load
from replay_pipeline.project.times import Moment, parse_moment
from replay_pipeline.runs import audit, reruns, status
from replay_pipeline.runs.backfill import backfill
from replay_pipeline.runs.cluster import spread
from replay_pipeline.runs.differences import Difference
from replay_pipeline.runs.drafts import Options
from replay_pipeline.runs.fsck import Inspection, fsck
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.restate import restate
from replay_pipeline.store import Store
from replay_pipeline.store.history import Refusal
from replay_pipeline.store.terms import check_terms
from replay_pipeline.timeline.gaps import pressing_refusals

if TYPE_CHECKING:
    from replay_pipeline.analysis.probe import Finding
    from replay_pipeline.analysis.revisions import Revisions

Location = str | os.PathLike[str]
Names = str | Sequence[str] | None


class Verbs:
    """A project's settings as they were when it was loaded. Each verb reads the models and the store afresh.

    A range is `start` to `end`, partition keys and inclusive, for the assets in `select`. Left out, it is every
    closed partition of every asset. `progress`, if set, is told a task, how much of it is done, and of how much.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.progress: Callable[[str, int, int], None] | None = None
        self._kept: Store | None = None

    @classmethod
    def load(cls, path: Location = ".") -> Self:
        return cls(load(path))

    def graph(self) -> Graph:
        return Graph(self.config)

    def store(self) -> Store:
        """The store, once it is clear that the project file still means what was stored."""
        store = self._kept or Store.of(self.config)
        check_terms(store.terms, self.config)
        for name in self.config.sources:
            with suppress(DamageError):  # it is raised again for whatever needs this source
                check_meaning(self.config, name, store.history(name))
        return store

    @contextmanager
    def together(self) -> Iterator[None]:
        """Let the verbs inside read each log once, as the steps of one verb do."""
        self._kept = Store.of(self.config)
        try:
            yield
        finally:
            self._kept = None

    def check(self) -> pa.Table:
        """Validate the project file and the models, and list the assets. Builds nothing."""
        graph, rows = self.graph(), []
        graph.prepare()
        self.store()
        for name in graph.order:
            row: dict[str, object] = {
                "asset": name,
                "reads": graph.reads(name),
                "columns": [*graph.columns.get(name, ())],
            }
            if source := self.config.sources.get(name):
                dater(self.config, name)
                expand(source.url or "", f"sources.{name}.url")
                row |= {"kind": source.kind, "files": len(listed_paths(self.config, name)) if source.path else None}
            else:
                row["kind"] = graph.models[name].kind
            rows.append(row)
        kinds = {"asset": "VARCHAR", "kind": "VARCHAR", "files": "BIGINT", "reads": "VARCHAR[]", "columns": "VARCHAR[]"}
        return duck.tabulate(rows, kinds)

    def ingest(
        self,
        source: Names = None,
        files: Location | Sequence[Location] = (),
        *,
        available_at: Moment | None = None,
        dry_run: bool = False,
    ) -> list[Ingested]:
        """Commit what is new. A refused delivery has the status `refused`, and does not stop the others."""
        paths = [Path(files)] if isinstance(files, str | os.PathLike) else [Path(file) for file in files]
        names = list(self.config.sources) if source is None else _names(source)
        if (paths or available_at is not None) and len(names) != 1:
            raise UsageError("Files and --available-at are for one source.", "Name the source.")
        results, real = [], self.store()
        with real.scratch() if dry_run else nullcontext(real) as store:
            for name in names:
                zone = self.config.settings.zone_of(self.config.source(name))
                time = None if available_at is None else parse_moment(available_at, zone)
                try:
                    results += ingest(self.config, store, name, paths, time, self._progress(f"ingest {name}"))
                except InputError as error:
                    results.append(Ingested(name, error.file, "refused", error=str(error)))
        return results

    def revoke(self, source: str, file: Location, *, reason: str, delivery: str | int | None = None) -> Revoked:
        """Withdraw a path's newest delivery, or the one named. It is not ingested again."""
        named = None if delivery is None else str(delivery)
        return revoke(self.config, self.store(), source, Path(file), _reason(reason), named)

    def deliveries(self, source: str) -> pa.Table:
        """Everything that arrived for a source, and what became of it."""
        return duck.tabulate(questions.deliveries(self.config, self.store(), source), questions.DELIVERY_COLUMNS)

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
    ) -> pa.Table:
        """A source's snapshot, sorted by identity: at a cutoff, or as a published partition read it."""
        view = Viewpoint(
            self.config, self.store(), at, received_by, partition, version, of, _names(tenant), all_tenants
        )
        return questions.asof(view, source)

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
    ) -> pa.Table:
        """A SELECT over the snapshots at a cutoff or, with `published`, over the warehouse."""
        view = Viewpoint(
            self.config, self.store(), at, received_by, partition, version, of, _names(tenant), all_tenants
        )
        if not published:
            return questions.query(view, sql)
        if any(each is not None for each in (at, received_by, partition)):
            raise UsageError(
                "--published reads every published partition.", "Leave out --at, --received-by and --partition."
            )
        return questions.query_published(self.graph(), view.store, sql, view.tenants)

    def history(
        self,
        source: str,
        where: Mapping[str, object] | None = None,
        *,
        at: Moment | None = None,
        tenant: Names = None,
        received_by: Moment | None = None,
        partition: str | None = None,
        version: int | None = None,
        of: str | None = None,
    ) -> pa.Table:
        """Every version of the rows that match `where`, a mapping from column to value, with its times and file."""
        view = Viewpoint(self.config, self.store(), at, received_by, partition, version, of, _names(tenant), not tenant)
        return questions.history(view, source, where or {})

    def sources_for(self, start: str | None, end: str | None, select: Names) -> list[str]:
        """The sources that a backfill should ingest first. A bad range or model is refused before any of that."""
        self.config.calendar.between(start, end, clock.now())
        graph = self.graph()
        return graph.sources_of(graph.select(_names(select)))

    def backfill(
        self,
        start: str | None = None,
        end: str | None = None,
        select: Names = None,
        *,
        allow_gaps: bool = False,
        workers: int | None = None,
        scheduler: str | None = None,
        details: bool = False,
    ) -> list[Outcome]:
        """Publish what is missing and rerun what is there, from the history as it stands."""
        partitions = self.config.calendar.between(start, end, clock.now())
        options = Options(allow_gaps, workers, details, self._progress("backfill"), scheduler)
        return self.build(partitions, select, options)

    def build(self, partitions: Sequence[Partition], select: Names, options: Options) -> list[Outcome]:
        graph, store = self.graph(), self.store()
        with self._then_refreshing(graph, store) as outcomes:
            outcomes += spread(backfill, graph, store, partitions, graph.select(_names(select)), options)
        return outcomes

    def verify(
        self,
        start: str | None = None,
        end: str | None = None,
        select: Names = None,
        *,
        pinned: bool = False,
        workers: int | None = None,
        scheduler: str | None = None,
        details: bool = False,
    ) -> list[Outcome]:
        """Rerun what is published, from today's history and code or, with `pinned`, from the recorded pin and SQL."""
        options = Options(False, workers, details, self._progress("verify"), scheduler)
        verify = partial(reruns.verify, pinned=pinned)
        return spread(verify, *self._published(self.store(), start, end, select), options)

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
    ) -> list[Outcome]:
        """Publish a new version of each partition that differs, and of what depends on it."""
        _require_range(start, end, select, all)
        options, real = Options(allow_gaps, workers, details, self._progress("restate")), self.store()
        with real.scratch() if dry_run else nullcontext(real) as store:
            graph, _, partitions, assets = self._published(store, start, end, select)
            with nullcontext(list[Outcome]()) if dry_run else self._then_refreshing(graph, store) as outcomes:
                outcomes += restate(graph, store, partitions, assets, options, _reason(reason), keep_inputs)
        return outcomes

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
    ) -> list[Outcome]:
        """Accept the present mismatches without publishing. Any other digest is a mismatch again."""
        _require_range(start, end, select, all)
        options = Options(False, workers, details, self._progress("acknowledge"))
        return reruns.acknowledge(*self._published(self.store(), start, end, select), options, _reason(reason))

    def status(self, start: str | None = None, end: str | None = None, select: Names = None) -> pa.Table:
        """What is published, missing, touched by backdating or last seen to mismatch. Computes nothing."""
        partitions = self.config.calendar.between(start, end, clock.now())
        rows = status.status(self.store(), partitions, self.graph().select(_names(select)), list(self.config.sources))
        return duck.tabulate(rows, status.COLUMNS)

    def refusals(self) -> list[tuple[str, Refusal]]:
        """The refused deliveries that still leave a gap, each with its source."""
        store, config, now = self.store(), self.config, clock.now()
        found = {name: pressing_refusals(config, name, store.history(name), now) for name in config.sources}
        return [(name, refusal) for name, refusals in found.items() for refusal in refusals]

    def show(self, asset: str, key: str, *, version: int | None = None, tenant: Names = None) -> pa.Table:
        """A published partition, by default its newest version."""
        return audit.show(self.config, self.store(), self._partition(key), asset, version, _names(tenant))

    def log(self, asset: str, key: str) -> pa.Table:
        """Each version's digest, pin, definition, time, author and reason, and the reruns since."""
        return duck.tabulate(audit.log(self.store(), self._partition(key), asset), audit.LOG_COLUMNS)

    def diff(
        self, asset: str, key: str, *, versions: tuple[int, int] | None = None, tenant: Names = None
    ) -> Difference:
        """The rows added, removed and changed between a published partition and a rerun, or between two versions."""
        return audit.diff(self.graph(), self.store(), self._partition(key), asset, versions, _names(tenant))

    def fsck(self) -> Inspection:
        """Check every stored file and record."""
        return fsck(Store.of(self.config))

    def probe(
        self, start: str | None = None, end: str | None = None, select: Names = None, *, tenant: Names = None
    ) -> "list[Finding]":
        """Build models under other clocks, host zones, hash seeds and row orders. Stores nothing.

        Files that were not ingested yet are read too.
        """
        from replay_pipeline.analysis.probe import probe

        graph, partitions = self.graph(), self.config.calendar.between(start, end, clock.now())
        models = [name for name in graph.with_ancestors(graph.select(_names(select))) if name in graph.models]
        with self.store().scratch() as store:
            for name in graph.sources_of(models):
                ingest(self.config, store, name)
            return probe(graph, store, partitions, models, _names(tenant), self._progress("probe"))

    def join(
        self,
        source: str,
        decisions: Location | pa.Table,
        *,
        on: str | Sequence[str],
        at: str,
        max_age: str | None = None,
        agg: Names = None,
        on_retraction: str = "fallback",
        read: Mapping[str, object] | None = None,
        tenant: Names = None,
        all_tenants: bool = False,
        received_by: Moment | None = None,
        partition: str | None = None,
        version: int | None = None,
        of: str | None = None,
    ) -> pa.Table:
        """Give each decision the fact that was known at its own time: one row for each, in order."""
        view = Viewpoint(
            self.config, self.store(), None, received_by, partition, version, of, _names(tenant), all_tenants
        )
        lookup = lookup_for(self.config, source, on, max_age=max_age, agg=_names(agg), on_retraction=on_retraction)
        return join(view, Decisions.of(decisions, at, read), lookup)

    def leakage(
        self,
        source: str,
        decisions: Location | pa.Table,
        *,
        on: str | Sequence[str],
        at: str,
        max_age: str | None = None,
        read: Mapping[str, object] | None = None,
        tenant: Names = None,
        all_tenants: bool = False,
    ) -> Leakage:
        """The decisions that a join on today's data would answer differently, and why."""
        view = Viewpoint(self.config, self.store(), tenants=_names(tenant), all_tenants=all_tenants)
        return leakage(view, Decisions.of(decisions, at, read), lookup_for(self.config, source, on, max_age=max_age))

    def revisions(
        self, source: str, *, tenant: Names = None, all_tenants: bool = False, received_by: Moment | None = None
    ) -> "Revisions":
        """Arrival lag, revisions, time to settle, and the `cutoff_offset` that would have caught first arrivals."""
        from replay_pipeline.analysis.revisions import revisions

        view = Viewpoint(self.config, self.store(), None, received_by, tenants=_names(tenant), all_tenants=all_tenants)
        return revisions(view, source)

    def report(self, output: Location = "report.html", *, tenant: Names = None) -> Path:
        """Write one self-contained HTML page on the whole project, and return its path."""
        from replay_pipeline.analysis.report import write

        write(self.graph(), self.store(), _names(tenant), Path(output))
        return Path(output)

    def _partition(self, key: str) -> Partition:
        return self.config.calendar.partition(str(key))

    def _published(
        self, store: Store, start: str | None, end: str | None, select: Names
    ) -> tuple[Graph, Store, list[Partition], list[str]]:
        graph = self.graph()
        return graph, store, self.config.calendar.among(store.partitions(), start, end), graph.select(_names(select))

    def _progress(self, task: str) -> Callable[[int, int], None] | None:
        return self.progress and partial(self.progress, task)

    @contextmanager
    def _then_refreshing(self, graph: Graph, store: Store) -> Iterator[list[Outcome]]:
        outcomes: list[Outcome] = []
        yield outcomes
        try:
            warehouse.refresh(self.config, store, {name: graph.columns.get(name) for name in graph.models})
        except DamageError:
            if not any("storage_damaged" in outcome.causes for outcome in outcomes):
                raise


def _names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _reason(reason: str) -> str:
    if not reason.strip():
        raise UsageError("The reason is empty.", "Say why with --reason; it is kept in the record.")
    return reason.strip()


def _require_range(start: str | None, end: str | None, select: Names, everything: bool) -> None:
    if bool(start or end or select) == everything:
        raise UsageError("Give either a range (--from, --to, --select) or --all.")
