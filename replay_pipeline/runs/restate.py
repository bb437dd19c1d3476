"""Publish new versions of what differs: one commit per partition, carried to all that read it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from graphlib import CycleError

from replay_pipeline.compute.recipes import Recipe
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.models.graph import Graph
from replay_pipeline.options import RunOptions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.audit.superseded import Superseded, SupersededRead
from replay_pipeline.runs.execution.builder import PartitionBuilder
from replay_pipeline.runs.execution.decisions import Action, Compare, Decision, Publish
from replay_pipeline.runs.execution.engine import Work, builds_in_order, execute
from replay_pipeline.runs.execution.foresight import Expected
from replay_pipeline.runs.outcomes import STOPS_HERE, Outcome
from replay_pipeline.runs.planning.planner import Planner
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.store import StoreView
from replay_pipeline.store.ledger import ModelVersion, Rerun
from replay_pipeline.store.storage import GivenUp
from replay_pipeline.traversal import inputs_first

Decide = Callable[[PartitionBuilder, set[str]], Decision]
_RACE = "An earlier partition was restated while this one was being published."


def restate(
    workspace: Workspace,
    partitions: Sequence[Partition],
    assets: list[str],
    options: RunOptions,
    reason: str,
    keep_inputs: bool,
) -> list[Outcome]:
    decide = partial(_decide, reason, keep_inputs)
    asked = {partition.key for partition in partitions}

    def expected(planner: Planner, asset: str) -> Recipe | None:
        return (
            planner.compared(asset, keep_inputs) if planner.partition.key in asked and asset in planner.latest else None
        )

    with workspace.sharing(partitions) as sharing:
        outcomes = carrying_forward(sharing, partitions, assets, options, decide, expected=expected)
    return after_races(workspace, outcomes, options, decide)


def _decide(reason: str, keep_inputs: bool, builder: PartitionBuilder, seeds: set[str]) -> Decision:
    return Decision(Restatement(builder, keep_inputs).actions(seeds), "restate", reason)


def after_races(
    workspace: Workspace, outcomes: list[Outcome], options: RunOptions, decide: Decide | None = None
) -> list[Outcome]:
    """A run's outcomes, once it has restated what was built on a version that another process replaced meanwhile.

    The run may be on either side of that race. Each side commits and then looks, so at least one sees the other.
    """
    graph, decide = workspace.graph, decide or partial(_decide, _RACE, True)
    found = {(each.partition, each.asset): each for each in outcomes}
    examined: set[SupersededRead] = set()

    def with_readers(reads: set[SupersededRead], builder: PartitionBuilder, seeds: set[str]) -> Decision:
        return decide(builder, seeds | {each.reader for each in reads if each.key == builder.partition.key})

    while reads := _superseded_by_or_in(graph, workspace.store, found.values()) - examined:
        examined |= reads
        partitions = graph.config.among({each.key for each in reads})
        for each in carrying_forward(workspace, partitions, [], options, partial(with_readers, reads)):
            if each.status != "match":
                found[each.partition, each.asset] = each
    return list(found.values())


def _superseded_by_or_in(graph: Graph, store: StoreView, outcomes: Collection[Outcome]) -> set[SupersededRead]:
    """The superseded reads, by now, in which these outcomes published the reader or what superseded its input."""
    own = {(each.partition, each.asset) for each in outcomes if each.status in ("published", "restated")}
    stopped = {each.partition for each in outcomes if each.status == "acknowledged" and each.caution == STOPS_HERE}
    if not (own and any(map(graph.earlier, graph.assets))):
        return set()
    with suppress(DamageError):  # it is raised again for whatever needs this ledger
        store.current_ledgers()
    superseded, first = Superseded(store), min(each.cutoff for each in outcomes)
    return {
        each
        for partition in graph.config.among(store.partitions())
        if partition.key not in stopped and store.as_recorded(partition).cutoff >= first
        for each in superseded.reads(partition.key)
        if each.reader in graph.on(partition.calendar)
        and not (each.read.calendar and store.ledger(each.key).has_acknowledgement)
        and not own.isdisjoint([(each.key, each.reader), *((key, each.read.asset) for key in each.restated)])
    }


def carrying_forward(
    workspace: Workspace,
    partitions: Sequence[Partition],
    assets: list[str],
    options: RunOptions,
    decide: Decide,
    earlier: Sequence[Partition] = (),
    expected: Expected | None = None,
) -> list[Outcome]:
    """Give `decide` the published assets to examine: those asked for, and the later ones that read a new version.

    It is called for the `earlier` partitions too. Into another calendar, this is carried only as far as an
    acknowledged partition.
    """
    asked, outcomes = {partition.key for partition in partitions}, list[Outcome]()
    reached: dict[str, Partition] = {}

    def with_seeds(is_carried: bool, builder: PartitionBuilder) -> Decision:
        own = {name for name in assets if builder.partition.key in asked and name in builder.graph}
        own, outdated = own & builder.planner.latest.keys(), _outdated(builder, reached.keys())
        if is_carried and not outdated <= own and builder.ledger.has_acknowledgement:
            for name in outdated - own:
                builder.report(name, "acknowledged").caution = STOPS_HERE
            outdated = set()
        return decide(builder, own | outdated)

    for graph in workspace.graph.on_each():
        calendar, store = graph.config.calendar, workspace.store
        read = graph.calendars.read_by(calendar.name)
        since = min(
            (store.as_recorded(each).cutoff for each in reached.values() if each.calendar in read), default=None
        )
        own = {each for each in partitions if each.calendar == calendar.name}
        if since or (own and builds_in_order(graph)):
            first = min((each.start for each in own), default=None)
            own |= {
                each
                for each in calendar.among(store.partitions(), None, None)
                if (first and each.start >= first) or (since and store.as_recorded(each).cutoff >= since)
            }
        reached |= {each.key: each for each in own}
        if own := own | {each for each in earlier if each.calendar == calendar.name}:
            work = Work(partial(with_seeds, bool(since)), [each for each in assets if each in graph], expected=expected)
            outcomes += execute(workspace.on(calendar.name), sorted(own, key=lambda each: each.start), work, options)
    return outcomes


def _outdated(builder: PartitionBuilder, keys: Collection[str]) -> set[str]:
    """The models that read a version of one of these partitions which is no longer the newest.

    Going by the ledger, and not by what this run restated, lets a second run finish what a crash interrupted.
    """
    found = set()
    for asset, version in builder.planner.latest.items():
        for read, then in (
            version.earlier.items() if isinstance(version, ModelVersion) and asset in builder.graph else ()
        ):
            with suppress(BuildError):
                newest = builder.planner.earlier(InputRef.parse(read)).restated
                if any(key in keys and then.versions.get(key) != number for key, number in newest):
                    found.add(asset)
    return found


class Restatement:
    """Of one partition."""

    def __init__(self, builder: PartitionBuilder, keep_inputs: bool) -> None:
        self._builder = builder
        self._planner = builder.planner
        self._keep_inputs = keep_inputs
        self._inputs = cache(self._inputs_in_force)

    def actions(self, seeds: set[str]) -> Sequence[Action]:
        """A partition is restated whole or not at all."""
        published = [each for asset in self._differing(seeds) for each in self._publish(asset)]
        if broken := [asset for asset, outcome in self._builder.outcomes.items() if not outcome.built]:
            self._abandon(published, broken[0])
            return []
        matches = list(self._matches())
        is_news = published or self._reads_new_restatements() or any(map(self._clears, matches))
        return [*published, *matches] if is_news else []

    def _clears(self, match: Compare) -> bool:
        return not match.rerun.pinned and self._builder.standing(match.asset) != "match"

    def _differing(self, seeds: set[str]) -> list[str]:
        differing = self._compared(seeds, set())
        while self._renew(differing):  # their readers are compared again, on the rows that will be published
            differing = self._compared(seeds | {*differing}, {*differing})
        return differing

    def _renew(self, assets: list[str]) -> bool:
        """A version is compared by the rules that it records. Only one that differs is published by today's."""
        return self._planner.renew(assets)

    def _compared(self, seeds: set[str], differing: set[str]) -> list[str]:
        """A new version names its inputs' versions, so those are restated with it; and then so are their readers."""
        latest, order = self._planner.latest, self._order()
        examined: set[str] = set()
        while seeds := seeds - examined:
            examined |= seeds
            differing |= {asset for asset in order if asset in seeds - differing and self._differs(asset)}
            ancestors, readers = set(differing), differing & set(latest)
            for asset in reversed(order):
                ancestors.update(self._inputs(asset) if asset in ancestors else ())
            for asset in order:
                readers.update([asset] if readers.intersection(self._inputs(asset)) else ())
            seeds = ancestors | (readers & set(latest))
        return [asset for asset in order if asset in differing]

    def _inputs_in_force(self, asset: str) -> list[str]:
        """A definition that `applies_from` keeps may read other assets than today's, even removed ones."""
        graph = self._builder.graph
        with suppress(BuildError, DamageError):  # it is raised again when the asset is computed
            if (model := self._planner.model_in_force(asset)) and model is not graph.models.get(asset):
                return [*map(self._builder.ledger.name, model.inputs)]
        return graph.inputs(asset)

    def _order(self) -> list[str]:
        order: dict[str, None] = {}
        try:
            for root in self._builder.graph.order:
                order |= dict.fromkeys(inputs_first(root, self._inputs, order))
        except CycleError:  # the planner names it
            return self._builder.graph.order
        return list(order)

    def _today(self, read: InputRef) -> Recipe:
        return self._planner.today(read, self._keep_inputs)

    def _differs(self, asset: str) -> bool:
        version = self._planner.latest.get(asset)
        if version is None or isinstance(version.storage, GivenUp):
            return True
        with self._builder.attempting(asset) as outcome:
            recipe = self._planner.compared(asset, self._keep_inputs)
            self._builder.measure(outcome, recipe)
            outcome.status = "match" if outcome.digest == version.digest else "mismatch"
            self._builder.explainer.explain(outcome, version, recipe)
        return outcome.status == "mismatch"

    def _publish(self, asset: str) -> Iterator[Publish]:
        builder = self._builder
        compared = builder.outcomes.get(asset)
        with builder.attempting(asset) as outcome:
            builder.require_built(self._inputs(asset))
            yield builder.publish(outcome, self._today(InputRef(asset)), self._today)
            if compared:
                outcome.causes, outcome.explanation = compared.causes, compared.explanation
                outcome.sample = compared.sample

    def _reads_new_restatements(self) -> bool:
        return any(
            self._planner.restatements.get(read, 0) > self._builder.ledger.restatements_seen(asset, read)
            for asset in self._builder.outcomes
            if isinstance(version := self._planner.latest.get(asset), ModelVersion)
            for read in version.earlier
        )

    def _matches(self) -> Iterator[Compare]:
        """Without these, `status` would go on calling the assets that needed no new version backdated."""
        for asset in (name for name, outcome in self._builder.outcomes.items() if outcome.status == "match"):
            version = self._planner.latest[asset]
            yield Compare(
                asset, Rerun(version=version.version, status="match", digest=version.digest, pinned=self._keep_inputs)
            )

    def _abandon(self, published: list[Publish], broken: str) -> None:
        for asset in (each.asset for each in published):
            outcome, version = self._builder.outcomes[asset], self._planner.latest.get(asset)
            outcome.status = "skipped"
            outcome.error = f"{broken} could not be built, and a partition is restated whole or not at all."
            outcome.version, outcome.published_digest = (version.version, version.digest) if version else (None, None)
