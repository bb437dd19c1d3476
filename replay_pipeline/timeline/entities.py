"""A small number for each entity that has a decision, so that arrays can be indexed by it."""

from collections.abc import Mapping
from dataclasses import dataclass

from replay_pipeline import duck

_NUMBERS_PER_DECISION = 2


@dataclass(frozen=True)
class Numbering:
    """`number` is an expression over rows that have the entity's columns, with `joined` after their FROM.

    It is below `count`, and NULL for an empty entity. One without a decision may have a number of its own.
    """

    number: str
    count: int
    joined: str = ""

    @classmethod
    def of(cls, db: duck.Connection, decisions: str, columns: Mapping[str, str]) -> "Numbering":
        """`columns` are the entity's, with their types in the source.

        Integers that lie close together number themselves. That spares a hash lookup for every version, which DuckDB
        does for such keys in an inner join, but not in an outer one.
        """
        if not columns:
            return cls("0", 1)
        listed = duck.names(columns)
        if list(columns.values()) == db.sql(f"SELECT {listed} FROM {decisions}").types == ["BIGINT"]:
            low, high, count = duck.row(db, f"SELECT min({listed}), max({listed}), count({listed}) FROM {decisions}")
            if count and high - low < count * _NUMBERS_PER_DECISION:
                number = f"CASE WHEN {listed} BETWEEN {low} AND {high} THEN ({listed} - ({low}))::INT END"
                return cls(number, high - low + 1)
        entities = f"FROM (SELECT DISTINCT {listed} FROM {decisions}) WHERE COLUMNS(*) IS NOT NULL"
        numbered = f"SELECT *, (row_number() OVER () - 1)::INT AS _number {entities}"
        (count,) = duck.row(db, f"CREATE OR REPLACE TEMP TABLE _entities AS {numbered}")
        return cls("_number", count, f"LEFT JOIN _entities USING ({listed})")
