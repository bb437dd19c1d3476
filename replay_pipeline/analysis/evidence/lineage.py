"""The tables that a published version comes from, as the ledger recorded them."""

from dataclasses import dataclass, field
from typing import Literal

from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import Computed, Earlier, Recipe, Snapshot
from replay_pipeline.models.model import SqlModel
from replay_pipeline.models.python.model import PythonModel
from replay_pipeline.models.seeds import SeedModel
from replay_pipeline.runs.audit.versions import checked
from replay_pipeline.runs.planning.planner import Planner
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.one_answer import OneAnswer
from replay_pipeline.sql.plan import Plan, Rules
from replay_pipeline.store.ledger import AssetVersion, LineageNode, ModelBuild, SourceVersion
from replay_pipeline.traversal import inputs_first

Kind = Literal["source", "earlier", "seed", "join", "python", "sql", "refused"]


@dataclass(frozen=True)
class Sql:
    """Without an `answer`, its float sums and ties follow DuckDB's plan."""

    model: SqlModel
    plan: Plan
    answer: OneAnswer | None


@dataclass(eq=False)
class Node:
    """A table, under the name by which it was `read`. A model's `recipe` is set only if it is a seed."""

    read: InputRef
    kind: Kind
    columns: dict[str, str]
    record: SourceVersion | ModelBuild | None = None
    recipe: Recipe | None = None
    sql: Sql | None = None
    inputs: dict[InputRef, "Node"] = field(default_factory=dict)


class Lineage:
    """`nodes` has each table after its inputs, and the version itself last.

    A join has no inputs here: it reads its sources' histories, which no snapshot shows.
    """

    def __init__(self, state: RunState, evaluation: Evaluation, asset: str, version: AssetVersion) -> None:
        self.state, self.evaluation = state, evaluation
        self.ledger = state.store.ledger(evaluation.partition.key)
        self._planner = Planner(state, evaluation.partition)
        self._known: dict[LineageNode | Recipe, Node] = {}
        if isinstance(version, SourceVersion):
            self.root = Node(InputRef(asset), "source", version.columns, version, checked(evaluation, asset, version))
        else:
            for each in self.ledger.lineage(asset, version):
                self.root = self._known[each] = self._model(each)
        self.nodes = list(inputs_first(self.root, lambda node: node.inputs.values()))

    def rows_of(self, node: Node) -> Recipe:
        """What was read or published. No model is run for it, unless its rows were not kept."""
        if node.recipe:
            return node.recipe
        assert node.record
        asset = node.read.asset
        return checked(self.evaluation, asset, self.ledger.versions(asset)[node.record.version - 1])

    def is_reproduced(self, node: Node) -> bool:
        """Whether a pinned rerun gives a model's digest."""
        assert node.record
        recipe = self._planner.recorded(LineageNode(node.read.asset, node.record))
        return self.evaluation.digest(recipe).value == node.record.digest

    def _model(self, own: LineageNode) -> Node:
        build, read = own.version, InputRef(own.asset)
        assert isinstance(build, ModelBuild)
        if build.is_join:
            return Node(read, "join", build.columns, build)
        if build.definition.endswith(PythonModel.suffix):
            inputs = {name: each for name, each in self._inputs(build).items() if each.columns}
            return Node(read, "python", build.columns, build, inputs=inputs)
        model = self.state.recorded_model(own.asset, build)
        if isinstance(model, SeedModel):
            return Node(read, "seed", build.columns, build, Computed(model, ()))
        if not isinstance(model, SqlModel):
            return Node(read, "refused", build.columns, build)
        inputs = self._inputs(build)
        planned = {name: (*(each.columns | name.labels).items(),) for name, each in inputs.items()}
        plan = model.plan(self.evaluation.sandbox.db, planned)
        answer = plan.answer_by(Rules.ONE_ANSWER if build.one_answer else Rules.WHOLE)
        return Node(read, "sql", build.columns, build, sql=Sql(model, plan, answer), inputs=inputs)

    def _inputs(self, build: ModelBuild) -> dict[InputRef, Node]:
        found = {}
        for name, then in build.inputs.items():
            read, record = InputRef(name), self.ledger.input(name, then)
            if then.pin:
                snapshot = Snapshot.of(name, then.pin, build.cutoff)
                found[read] = self._known.setdefault(snapshot, Node(read, "source", then.pin.columns, record, snapshot))
            else:
                found[read] = self._known[LineageNode(name, record)]
        for name, partitions in build.earlier.items():
            earlier = self._planner.earlier(InputRef.parse(name), partitions)
            if earlier not in self._known:
                self._known[earlier] = Node(earlier.read, "earlier", self._lined_up(earlier), recipe=earlier)
            found[earlier.read] = self._known[earlier]
        return found

    def _lined_up(self, earlier: Earlier) -> dict[str, str]:
        """Partitions may have been published with other columns than the record names."""
        table = self.evaluation.rows(earlier).table
        if not table.num_columns:
            return {}
        found = self.evaluation.sandbox.db.from_arrow(table.slice(0, 0))
        return {name: str(kind) for name, kind in zip(found.columns, found.types, strict=True)}
