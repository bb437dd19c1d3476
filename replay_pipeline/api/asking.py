"""The verbs that store nothing."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from replay_pipeline import clock, duck
from replay_pipeline.analysis import questions
from replay_pipeline.analysis.decisions import Decisions, join, lookup_for
from replay_pipeline.analysis.leakage import Leakage, leakage
from replay_pipeline.analysis.viewpoint import Viewpoint
from replay_pipeline.api.opened import Location, Names, Opened, names_of
from replay_pipeline.errors import UsageError
from replay_pipeline.intake.arrivals import listed_paths
from replay_pipeline.intake.dating import dater
from replay_pipeline.intake.ingest import ingest
from replay_pipeline.project.dagster_cadence import require_dagster_keys
from replay_pipeline.project.loading import expand
from replay_pipeline.project.times import Moment
from replay_pipeline.runs import audit, status
from replay_pipeline.runs.differences import Difference
from replay_pipeline.runs.fsck import Inspection, fsck
from replay_pipeline.store import Store
from replay_pipeline.store.history import Refusal
from replay_pipeline.timeline.gaps import pressing_refusals

if TYPE_CHECKING:
    from replay_pipeline.analysis.probe import Finding
    from replay_pipeline.analysis.revisions import Revisions


class Asking(Opened):
    def check(self) -> pa.Table:
        """Validate the project file and the models, and list the assets. Builds nothing."""
        require_dagster_keys(self.config.calendar)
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
            self.config, self.store(), at, received_by, partition, version, of, names_of(tenant), all_tenants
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
            self.config, self.store(), at, received_by, partition, version, of, names_of(tenant), all_tenants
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
        view = Viewpoint(
            self.config, self.store(), at, received_by, partition, version, of, names_of(tenant), not tenant
        )
        return questions.history(view, source, where or {})

    def status(self, start: str | None = None, end: str | None = None, select: Names = None) -> pa.Table:
        """What is published, missing, touched by backdating or last seen to mismatch. Computes nothing."""
        partitions = self.config.calendar.between(start, end, clock.now())
        graph, store = self.graph(), self._audited(self.store())
        assets = self._with_removed(graph, store, partitions, select)
        self._warn_of_unchecked(graph, store, partitions, removed=False)
        removed = {asset for asset in assets if asset not in graph}
        rows = status.status(store, partitions, assets, list(self.config.sources), removed)
        rows = (row for row in rows if select or row["status"] != "retired")
        return duck.tabulate(rows, status.COLUMNS)

    def refusals(self) -> list[tuple[str, Refusal]]:
        """The refused deliveries that still leave a gap, each with its source."""
        store, config, now = self.store(), self.config, clock.now()
        found = {name: pressing_refusals(config, name, store.history(name), now) for name in config.sources}
        return [(name, refusal) for name, refusals in found.items() for refusal in refusals]

    def show(self, asset: str, key: str, *, version: int | None = None, tenant: Names = None) -> pa.Table:
        """A published partition, by default its newest version."""
        return audit.show(self.config, self.store(), self._partition(key), asset, version, names_of(tenant))

    def log(self, asset: str, key: str) -> pa.Table:
        """Each version's digest, pin, definition, time, author and reason, and the reruns since."""
        return duck.tabulate(audit.log(self.store(), self._partition(key), asset), audit.LOG_COLUMNS)

    def diff(
        self, asset: str, key: str, *, versions: tuple[int, int] | None = None, tenant: Names = None
    ) -> Difference:
        """The rows added, removed and changed between a published partition and a rerun, or between two versions."""
        return audit.diff(self.graph(), self.store(), self._partition(key), asset, versions, names_of(tenant))

    def fsck(self) -> Inspection:
        """Check every stored file and record."""
        return fsck(self._audited(Store.of(self.config)))

    def probe(
        self, start: str | None = None, end: str | None = None, select: Names = None, *, tenant: Names = None
    ) -> "list[Finding]":
        """Build models under other clocks, host zones, hash seeds and row orders. Stores nothing.

        Files that were not ingested yet are read too.
        """
        from replay_pipeline.analysis.probe import probe

        graph, partitions = self.graph(), self.config.calendar.between(start, end, clock.now())
        models = [name for name in graph.with_ancestors(graph.select(names_of(select))) if name in graph.models]
        with self.store().scratch() as store:
            for name in graph.sources_of(models):
                ingest(self.config, store, name)
            return probe(graph, store, partitions, models, names_of(tenant), self._progress("probe"))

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
            self.config, self.store(), None, received_by, partition, version, of, names_of(tenant), all_tenants
        )
        lookup = lookup_for(self.config, source, on, max_age=max_age, agg=names_of(agg), on_retraction=on_retraction)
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
        view = Viewpoint(self.config, self.store(), tenants=names_of(tenant), all_tenants=all_tenants)
        return leakage(view, Decisions.of(decisions, at, read), lookup_for(self.config, source, on, max_age=max_age))

    def revisions(
        self, source: str, *, tenant: Names = None, all_tenants: bool = False, received_by: Moment | None = None
    ) -> "Revisions":
        """Arrival lag, revisions, time to settle, and the `cutoff_offset` that would have caught first arrivals."""
        from replay_pipeline.analysis.revisions import revisions

        view = Viewpoint(
            self.config, self.store(), None, received_by, tenants=names_of(tenant), all_tenants=all_tenants
        )
        return revisions(view, source)

    def report(self, output: Location = "report.html", *, tenant: Names = None) -> Path:
        """Write one self-contained HTML page on the whole project, and return its path."""
        from replay_pipeline.analysis.report import write

        write(self.graph(), self.store(), names_of(tenant), Path(output))
        return Path(output)
