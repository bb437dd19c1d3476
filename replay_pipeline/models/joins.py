"""The join kind of model: each partition holds the decisions that fell due in it, each answered as of its own time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.errors import BuildError, ProjectError
from replay_pipeline.models.model import Model, ModelInputs
from replay_pipeline.project.calendar import Calendar, Partition
from replay_pipeline.project.loading import PROJECT_FILE, Config
from replay_pipeline.project.times import microseconds
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.sandbox import Rows, Sandbox
from replay_pipeline.sql.types import refuse_twins
from replay_pipeline.store.ledger import JOIN_SUFFIX
from replay_pipeline.timeline.arrays import to_arrow, to_numpy
from replay_pipeline.timeline.as_of import RowVersions
from replay_pipeline.timeline.declared_joins import DeclaredJoin, definition_of
from replay_pipeline.timeline.versions import empty, stored_columns

_LABELS = ["_cutoff", "_partition"]


@dataclass(eq=False)
class JoinModel(Model):
    """Its text holds all that the result depends on: the join's settings, and its sources' time columns."""

    kind = "join"
    suffix = JOIN_SUFFIX

    join: DeclaredJoin = field(kw_only=True)

    @classmethod
    def of(cls, config: Config, name: str) -> "JoinModel":
        return cls.parse(name, definition_of(config, name), config.calendar)

    @classmethod
    def parse(cls, name: str, text: str, calendar: Calendar) -> "JoinModel":
        join = DeclaredJoin.parse(text, calendar)
        return cls(name, f"{PROJECT_FILE}: joins.{name}", text, [*map(InputRef, join.sources)], join=join)

    def run(self, inputs: ModelInputs) -> Rows:
        answered = inputs.for_all_cutoffs(self._answer)
        cutoffs, cutoff = to_numpy(answered["_cutoff"]), microseconds(inputs.partition.cutoff)
        own = np.arange(*np.searchsorted(cutoffs, [cutoff, cutoff + 1]))
        if len(own) and answered["_partition"][own[0]].as_py() != inputs.partition.label:
            own = own[:0]
        return inputs.sandbox.normalize(answered.drop_columns(_LABELS).take(to_arrow(own)), {})

    def columns(
        self, sandbox: Sandbox, inputs: Mapping[InputRef, Mapping[str, str]], partition: Partition
    ) -> dict[str, str]:
        nothing = {
            read.asset: RowVersions(empty(stored_columns(None, each)), None, each) for read, each in inputs.items()
        }
        try:
            answered = self._answer(sandbox.db, nothing, [partition.cutoff])
            return sandbox.normalize(answered.drop_columns(_LABELS), {}).columns
        except BuildError as error:
            raise ProjectError(f"{self.file}: {error.problem}", error.remedy) from None

    def _answer(self, db: duck.Connection, sources: Mapping[str, RowVersions], cutoffs: Sequence[datetime]) -> pa.Table:
        return side_by_side(self.join.answers(db, sources, cutoffs)).combine_chunks()


def side_by_side(tables: Sequence[pa.Table]) -> pa.Table:
    names = [name for table in tables for name in table.column_names]
    refuse_twins(names)
    return pa.Table.from_arrays([column for table in tables for column in table.columns], names=names)
