"""The verbs that write, and with `Asking` all of them. Rows come as Arrow tables, so nothing here needs pandas."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from replay_pipeline import clock, warehouse
from replay_pipeline.api.asking import Asking
from replay_pipeline.api.opened import Location, Names, names_of
from replay_pipeline.compute.graph import Graph
from replay_pipeline.errors import DamageError, InputError, UsageError
from replay_pipeline.intake.ingest import Ingested, ingest
from replay_pipeline.intake.revoke import Revoked, revoke
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.times import Moment, parse_moment
from replay_pipeline.runs import reruns
from replay_pipeline.runs.backfill import backfill
from replay_pipeline.runs.cluster import spread
from replay_pipeline.runs.drafts import Options
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.restate import restate
from replay_pipeline.store import Store, stated


class Verbs(Asking):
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
        names = list(self.config.sources) if source is None else names_of(source)
        if (paths or available_at is not None) and len(names) != 1:
            raise UsageError("Files and --available-at are for one source.", "Name the source.")
        results, real = [], self.store()
        with real.scratch() if dry_run else nullcontext(real) as store:
            if store.id:
                store.create()
            for name in names:
                zone = self.config.settings.zone_of(self.config.source(name))
                time = None if available_at is None else parse_moment(available_at, zone)
                try:
                    results += ingest(self.config, store, name, paths, time, self._progress(f"ingest {name}"))
                except InputError as error:
                    results.append(Ingested(name, error.file, "refused", error=str(error)))
                store.record_heads()
        return results

    def revoke(self, source: str, file: Location, *, reason: str, delivery: str | int | None = None) -> Revoked:
        """Withdraw a path's newest delivery, or the one named. It is not ingested again."""
        named = None if delivery is None else str(delivery)
        store = self.store()
        revoked = revoke(self.config, store, source, Path(file), stated(reason), named)
        store.record_heads()
        return revoked

    def sources_for(self, start: str | None, end: str | None, select: Names) -> list[str]:
        """The sources that a backfill should ingest first. A bad range or model is refused before any of that."""
        self.config.calendar.between(start, end, clock.now())
        graph = self.graph()
        return graph.sources_of(graph.select(names_of(select)))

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
            outcomes += spread(backfill, graph, store, partitions, graph.select(names_of(select)), options)
            self._warn_of_unchecked(graph, store, partitions, removed=True)
        return outcomes

    def verify(
        self,
        start: str | None = None,
        end: str | None = None,
        select: Names = None,
        *,
        pinned: bool = False,
        record: bool = True,
        workers: int | None = None,
        scheduler: str | None = None,
        details: bool = False,
    ) -> list[Outcome]:
        """Rerun what is published, from today's history and code or, with `pinned`, from the recorded pin and SQL.

        Without `record`, or where the store cannot be written, the verdicts are not added to the ledger.
        """
        options = Options(False, workers, details, self._progress("verify"), scheduler, record, record_if_possible=True)
        graph, store, partitions, assets = self._published(self._audited(self.store()), start, end, select)
        assets = [asset for asset in assets if pinned or asset in graph]
        outcomes = spread(partial(reruns.verify, pinned=pinned), graph, store, partitions, assets, options)
        self._warn_of_unchecked(graph, store, partitions, removed=not pinned)
        if problem := next((outcome.unrecorded for outcome in outcomes if outcome.unrecorded), None):
            self.warn(f"{problem} So these verdicts are not recorded, as with --no-record.")
        return outcomes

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
            graph, _, partitions, _ = self._published(store, start, end, select)
            assets = graph.select(names_of(select))
            with nullcontext(list[Outcome]()) if dry_run else self._then_refreshing(graph, store) as outcomes:
                outcomes += restate(graph, store, partitions, assets, options, stated(reason), keep_inputs)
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
        return reruns.acknowledge(*self._published(self.store(), start, end, select), options, stated(reason))

    def _published(
        self, store: Store, start: str | None, end: str | None, select: Names
    ) -> tuple[Graph, Store, list[Partition], list[str]]:
        graph, partitions = self.graph(), self.config.calendar.among(store.partitions(), start, end)
        return graph, store, partitions, self._with_removed(graph, store, partitions, select)

    @contextmanager
    def _then_refreshing(self, graph: Graph, store: Store) -> Iterator[list[Outcome]]:
        outcomes: list[Outcome] = []
        yield outcomes
        try:
            warehouse.refresh(self.config, store, {name: graph.columns.get(name) for name in graph.models})
        except DamageError:
            if not any("storage_damaged" in outcome.causes for outcome in outcomes):
                raise


def _require_range(start: str | None, end: str | None, select: Names, everything: bool) -> None:
    if bool(start or end or select) == everything:
        raise UsageError("Give either a range (--from, --to, --select) or --all.")
