"""Publish new versions of what differs: one commit per partition, carried to dependants and to later partitions."""

from collections.abc import Sequence
from contextlib import suppress

from replay_pipeline.compute.graph import Graph
from replay_pipeline.compute.recipes import Recipe
from replay_pipeline.errors import BuildError
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.causes import explain
from replay_pipeline.runs.drafts import Drafter, Options
from replay_pipeline.runs.engine import builds_in_order, execute
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.store import Store
from replay_pipeline.store.ledger import Rerun


def restate(
    graph: Graph,
    store: Store,
    partitions: Sequence[Partition],
    assets: list[str],
    options: Options,
    reason: str,
    keep_inputs: bool,
) -> list[Outcome]:
    asked = {partition.key for partition in partitions}
    reached = list(partitions)
    if partitions and builds_in_order(graph):
        reached = graph.config.calendar.among(store.partitions(), partitions[0].key, None)
    keys = {partition.key for partition in reached}

    def work(drafter: Drafter) -> None:
        seeds = {*(assets if drafter.partition.key in asked else ()), *_outdated(drafter, keys)}
        drafter.draft.kind, drafter.draft.reason = "restate", reason
        _Restatement(drafter, keep_inputs).draft(seeds & set(drafter.planner.latest))

    return execute(graph, store, reached, assets, work, options)


def _outdated(drafter: Drafter, keys: set[str]) -> set[str]:
    """The models that read a version of one of these partitions which is no longer the newest.

    Going by the ledger, and not by what this run restated, lets a second run finish what a crash interrupted.
    """
    found = set()
    for asset, version in drafter.planner.latest.items():
        for read, then in version.earlier.items() if asset in drafter.graph.models else ():
            with suppress(BuildError):
                newest = drafter.planner.earlier(read).restated
                if any(key in keys and then.versions.get(key) != number for key, number in newest):
                    found.add(asset)
    return found


class _Restatement:
    def __init__(self, drafter: Drafter, keep_inputs: bool) -> None:
        self._drafter = drafter
        self._planner = drafter.planner
        self._keep_inputs = keep_inputs

    def draft(self, seeds: set[str]) -> None:
        drafter, graph, latest = self._drafter, self._drafter.graph, self._planner.latest
        # A new version names its inputs' versions, so those must be restated with it; and then so must their readers.
        examined: set[str] = set()
        differing: set[str] = set()
        while seeds := seeds - examined:
            examined |= seeds
            differing |= {asset for asset in graph.order if asset in seeds and self._differs(asset)}
            readers = graph.with_dependants(differing & set(latest))
            seeds = {*graph.with_ancestors(differing), *(asset for asset in readers if asset in latest)}
        for asset in graph.order:
            if asset in differing:
                self._publish(asset)
        if broken := [asset for asset, outcome in drafter.draft.outcomes.items() if not outcome.built]:
            self._abandon(broken[0])
        elif drafter.draft.versions:
            self._record_matches()

    def _today(self, read: str) -> Recipe:
        return self._planner.today(read, self._keep_inputs)

    def _differs(self, asset: str) -> bool:
        version = self._planner.latest.get(asset)
        if version is None:
            return True
        with self._drafter.attempting(asset) as outcome:
            recipe = self._planner.compared(asset, self._keep_inputs)
            self._drafter.measure(outcome, recipe)
            outcome.status = "match" if outcome.digest == version.digest else "mismatch"
            explain(self._drafter, outcome, version, recipe)
        return outcome.status == "mismatch"

    def _publish(self, asset: str) -> None:
        drafter = self._drafter
        compared = drafter.draft.outcomes.get(asset)
        with drafter.attempting(asset) as outcome:
            drafter.require_built(drafter.graph.inputs(asset))
            drafter.publish(outcome, self._today(asset), self._today)
            if compared:
                outcome.causes, outcome.explanation = compared.causes, compared.explanation
                outcome.sample = compared.sample

    def _record_matches(self) -> None:
        """Without this, `status` would go on calling the assets that needed no new version backdated."""
        draft = self._drafter.draft
        for asset, outcome in draft.outcomes.items():
            if outcome.status == "match":
                version = self._planner.latest[asset]
                draft.reruns[asset] = Rerun(
                    version=version.version, status="match", digest=version.digest, pinned=self._keep_inputs
                )

    def _abandon(self, broken: str) -> None:
        """A partition is restated whole or not at all."""
        draft = self._drafter.draft
        for asset in draft.versions:
            outcome, version = draft.outcomes[asset], self._planner.latest.get(asset)
            outcome.status = "skipped"
            outcome.error = f"{broken} could not be built, and a partition is restated whole or not at all."
            outcome.version, outcome.published_digest = (version.version, version.digest) if version else (None, None)
        draft.versions, draft.rebuilds = {}, {}
