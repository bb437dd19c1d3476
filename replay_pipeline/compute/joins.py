"""The join kind of model: each partition holds the decisions that fell due in it, each answered as of its own time."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile

import numpy as np
import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.compute.models import Inputs, Model
from replay_pipeline.compute.sandbox import Rows, Sandbox
from replay_pipeline.compute.types import refuse_twins
from replay_pipeline.errors import BuildError, ProjectError
from replay_pipeline.project.calendar import Calendar, Partition
from replay_pipeline.project.loading import PROJECT_FILE, Config
from replay_pipeline.project.settings import JoinTable, Roles
from replay_pipeline.project.times import microseconds
from replay_pipeline.timeline.arrays import to_arrow, to_numpy
from replay_pipeline.timeline.joins import Join, instant
from replay_pipeline.timeline.rule import Versions
from replay_pipeline.timeline.versions import empty, stored_columns


@dataclass(eq=False)
class JoinModel(Model):
    """Its text holds all that the result depends on: the join's settings, and its sources' time columns."""

    kind = "join"
    suffix = ".json"

    table: JoinTable = field(kw_only=True)
    roles: dict[str, Roles] = field(kw_only=True)
    start: str = field(kw_only=True)
    calendar: Calendar = field(kw_only=True)

    @classmethod
    def of(cls, config: Config, name: str) -> "JoinModel":
        table = config.settings.joins[name]
        sources = [table.decisions, *(lookup.source for lookup in table.lookups)]
        definition = {
            "join": table.model_dump(mode="json", by_alias=True, exclude_defaults=True),
            "sources": {each: config.settings.roles(each).model_dump(exclude_none=True) for each in sources},
            "start": config.calendar.first.key,
        }
        return cls.parse(name, json.dumps(definition, indent=1) + "\n", config.calendar)

    @classmethod
    def parse(cls, name: str, text: str, calendar: Calendar) -> "JoinModel":
        definition = json.loads(text)
        roles = {source: Roles(**each) for source, each in definition["sources"].items()}
        table = JoinTable(**definition["join"])
        place = f"{PROJECT_FILE}: joins.{name}"
        return cls(
            name, place, text, list(roles), table=table, roles=roles, start=definition["start"], calendar=calendar
        )

    def run(self, inputs: Inputs) -> Rows:
        answered = inputs.for_all_cutoffs(self._answer)
        cutoffs, cutoff = to_numpy(answered["_cutoff"]), microseconds(inputs.partition.cutoff)
        own = np.arange(*np.searchsorted(cutoffs, [cutoff, cutoff + 1]))
        return inputs.sandbox.normalize(answered.drop_columns("_cutoff").take(to_arrow(own)), {})

    def columns(
        self, sandbox: Sandbox, inputs: Mapping[str, Mapping[str, str]], partition: Partition
    ) -> dict[str, str]:
        nothing = {name: Versions(empty(stored_columns(None, each)), None, each) for name, each in inputs.items()}
        try:
            answered = self._answer(sandbox.db, nothing, [partition.cutoff])
            return sandbox.normalize(answered.drop_columns("_cutoff"), {}).columns
        except BuildError as error:
            raise ProjectError(f"{self.file}: {error.problem}", error.remedy) from None

    def _answer(self, db: duck.Connection, sources: Mapping[str, Versions], cutoffs: Sequence[datetime]) -> pa.Table:
        """All the decisions of these cutoffs at once, in order of cutoff. No answer depends on another decision."""
        decisions, last = sources[self.table.decisions], max(cutoffs)
        first = self.calendar.first_from(self.start)
        calendar = takewhile(lambda each: each.cutoff <= last, self.calendar.following(first))
        every = [microseconds(each.cutoff) for each in calendar]
        zone = self.roles[self.table.decisions].timezone
        at = instant(self.table.at, decisions.columns[self.table.at], zone, end_of_day=True)
        decisions.write_intervals(
            db, "_due", [*decisions.columns, *decisions.identity], [min(first.cutoff, last), last]
        )
        db.execute(f"""
            CREATE OR REPLACE TEMP TABLE _decisions AS
            SELECT *, row_number() OVER (ORDER BY _cutoff) - 1 AS _row FROM (
                SELECT {duck.names(decisions.columns)}, _at, _cutoff
                FROM (SELECT *, {at} AS _at FROM _due)
                ASOF JOIN unnest({every}::BIGINT[]) AS _calendar(_cutoff) ON greatest(_known_from, _at) <= _cutoff
                QUALIFY _cutoff < _known_to AND _cutoff = min(_cutoff) FILTER (_cutoff < _known_to) OVER (
                    PARTITION BY {duck.names(decisions.identity)}))
            SEMI JOIN unnest({list(map(microseconds, cutoffs))}) AS _wanted(_cutoff) USING (_cutoff)
        """)
        parts = [db.sql("SELECT * EXCLUDE (_at, _row) FROM _decisions ORDER BY _row").to_arrow_table()]
        for lookup in self.table.lookups:
            parts.append(Join(db, "_decisions", sources[lookup.source], self.roles[lookup.source], lookup).answers())
        return side_by_side(parts).combine_chunks()


def side_by_side(tables: Sequence[pa.Table]) -> pa.Table:
    names = [name for table in tables for name in table.column_names]
    refuse_twins(names)
    return pa.Table.from_arrays([column for table in tables for column in table.columns], names=names)
