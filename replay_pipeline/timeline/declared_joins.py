"""A join that the project file declares: its stored definition, and the answers that each partition holds."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.errors import BuildError
from replay_pipeline.project.calendar import Calendar
from replay_pipeline.project.loading import Config
from replay_pipeline.project.settings import ColumnRoles, JoinSettings
from replay_pipeline.project.times import microseconds
from replay_pipeline.timeline.as_of import RowVersions
from replay_pipeline.timeline.joins import Join, instant


def definition_of(config: Config, name: str) -> str:
    """All that the answers depend on: the join's settings, its sources' time columns, and the first partition."""
    table = config.settings.joins[name]
    sources = [table.decisions, *(lookup.source for lookup in table.lookups)]
    definition = {
        "join": table.model_dump(mode="json", by_alias=True, exclude_defaults=True),
        "sources": {each: config.settings.roles(each).model_dump(exclude_none=True) for each in sources},
        "start": config.calendar.first.label,
    }
    return json.dumps(definition, indent=1) + "\n"


@dataclass(frozen=True)
class DeclaredJoin:
    table: JoinSettings
    roles: dict[str, ColumnRoles]
    start: str
    calendar: Calendar

    @classmethod
    def parse(cls, text: str, calendar: Calendar) -> "DeclaredJoin":
        definition = json.loads(text)
        roles = {source: ColumnRoles(**each) for source, each in definition["sources"].items()}
        return cls(JoinSettings(**definition["join"]), roles, definition["start"], calendar)

    @property
    def sources(self) -> list[str]:
        return list(self.roles)

    def answers(
        self, db: duck.Connection, sources: Mapping[str, RowVersions], cutoffs: Sequence[datetime]
    ) -> list[pa.Table]:
        """The decisions of these cutoffs in order of `_cutoff`, and then, row for row, what each lookup adds.

        `_partition` is the first with that cutoff, since business days can give several one. No answer depends
        on another decision, so all are found at once.
        """
        decisions, last = sources[self.table.decisions], max(cutoffs)
        if self.table.at not in decisions.columns:
            raise BuildError(f"{self.table.decisions} has no column {self.table.at}.", "Declare it again.")
        every = list(labels := self._cutoffs(decisions.sealed, last))
        at = instant(self.table.at, decisions.columns[self.table.at], self.roles[self.table.decisions], end_of_day=True)
        decisions.write_intervals(db, "_due", [*decisions.columns, *decisions.identity], [*every[:1], last])
        wanted = ({"_cutoff": microseconds(each), "_partition": labels[each]} for each in labels.keys() & {*cutoffs})
        db.execute(f"""
            CREATE OR REPLACE TEMP TABLE _decisions AS
            SELECT *, row_number() OVER (ORDER BY _cutoff) - 1 AS _row FROM (
                SELECT {duck.names(decisions.columns)}, _at, _cutoff
                FROM (SELECT *, {at} AS _at FROM _due)
                ASOF JOIN unnest({list(map(microseconds, every))}::BIGINT[]) AS _calendar(_cutoff)
                    ON greatest(_known_from, _at) <= _cutoff
                QUALIFY _cutoff < _known_to AND _cutoff = min(_cutoff) FILTER (_cutoff < _known_to) OVER (
                    PARTITION BY {duck.names(decisions.identity)}))
            JOIN ({duck.values(wanted, {"_cutoff": "BIGINT", "_partition": "VARCHAR"})}) USING (_cutoff)
        """)
        parts = [db.sql("SELECT * EXCLUDE (_at, _row) FROM _decisions ORDER BY _row").to_arrow_table()]
        for lookup in self.table.lookups:
            parts.append(Join(db, "_decisions", sources[lookup.source], self.roles[lookup.source], lookup).answers())
        return parts

    def _cutoffs(self, sealed: Mapping[str, datetime], last: datetime) -> dict[datetime, str]:
        """Every cutoff up to `last`, with its first label. A sealed partition keeps its own, whatever has moved."""
        partitions = self.calendar.following(self.calendar.first_from(self.start))
        found: dict[datetime, str] = {}
        for partition in takewhile(lambda each: sealed.get(each.key, each.cutoff) <= last, partitions):
            found.setdefault(sealed.get(partition.key, partition.cutoff), partition.label)
        return found
