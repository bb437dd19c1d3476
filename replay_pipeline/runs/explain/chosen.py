"""The rows of an asset that a question is about, and how they differ between two results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from replay_pipeline import duck
from replay_pipeline.compute.results import Result, SeriesResult, TableResult
from replay_pipeline.errors import BuildError
from replay_pipeline.models.graph import Graph
from replay_pipeline.models.measures import measures
from replay_pipeline.runs.audit.differences import compare
from replay_pipeline.runs.steps import Sums, total
from replay_pipeline.sql.conditions import equals
from replay_pipeline.sql.sandbox import Rows
from replay_pipeline.timeline.series import DerivedSeries
from replay_pipeline.timeline.tenants import tenant_filter

_SUMMING = "its figures cannot be added up"


class Effect(NamedTuple):
    """`sums` has the change of each figure's sum. The rows are counted as `diff` counts them."""

    sums: Sums
    added: int
    removed: int
    changed: int


class Level(NamedTuple):
    """Enough of a result to tell whether another is the same, and about how far it is."""

    digest: str
    sums: dict[str, float]

    def distance(self, other: "Level") -> dict[str, float]:
        return {name: abs(each - other.sums.get(name, each)) for name, each in self.sums.items()}


@dataclass(frozen=True)
class Choice:
    """The rows with these values, of these tenants."""

    graph: Graph
    asset: str
    where: Mapping[str, object] = field(default_factory=dict)
    tenants: Sequence[str] = ()
    _conditions: dict[object, str] = field(default_factory=dict, init=False)

    def of(self, result: Result) -> Result:
        db, columns = result.sandbox.db, result.columns
        if (condition := self._condition(db, columns)) == "true":
            return result
        if isinstance(result, SeriesResult):
            rows = f"SELECT {duck.names(columns)}, _known_from, _known_to FROM {result.series.relation}"
            narrowed = partial(DerivedSeries, result.series, f"{rows} WHERE {condition}", columns)
            return replace(result, series=result.series.once(("chosen", condition), narrowed))
        with duck.registered(db, {"_rows": result.rows.table}):
            table = duck.fetch(db, f"FROM _rows WHERE {condition}")
        return TableResult(columns, result.sandbox, result.times, Rows(table, columns))

    def _condition(self, db: duck.Connection, columns: Mapping[str, str]) -> str:
        """No row has a value in a column that it lacks."""
        if (shape := (*columns.items(),)) not in self._conditions:
            own = (equals(db, columns, *each) if each[0] in columns else "false" for each in self.where.items())
            tenants = tenant_filter(self.graph.config, self.asset, list(columns), self.tenants)
            self._conditions[shape] = " AND ".join([tenants, *own])
        return self._conditions[shape]

    @property
    def named_tenants(self) -> Sequence[str]:
        """To choose rows by a tenant column is to name a tenant, but never one beyond those that were given."""
        columns = {each.tenant for each in self.graph.config.sources.values()}
        return self.tenants or [str(value) for column, value in self.where.items() if column in columns]

    def level(self, db: duck.Connection, chosen: Result | BuildError) -> Level:
        """`db` is the database of the run's series."""
        if isinstance(chosen, BuildError):
            return Level("", {})
        names = measures(self.graph, self.asset, chosen.columns)
        sums = (f"coalesce(sum({name}::DOUBLE) FILTER (isfinite({name}::DOUBLE)), 0)" for name in map(duck.name, names))
        with chosen.query(db) as rows:
            _, *found = duck.row(db, f"SELECT {', '.join(['count(*)', *sums])} FROM ({rows})")
        return Level(chosen.digest.value, dict(zip(names, found, strict=True)))

    def totals(self, chosen: Result) -> Sums:
        with chosen.sandbox.contained(_SUMMING):
            return self._sums(chosen.sandbox.db, Rows(chosen.head(0), chosen.columns), chosen.rows)

    def effect(self, before: Result, after: Result) -> Effect:
        old, new = _unshared(before, after)
        with after.sandbox.contained(_SUMMING):
            found = compare(after.sandbox.db, old, new, self.graph.key(self.asset), 0)
            return Effect(self._sums(after.sandbox.db, old, new), found.added, found.removed, found.changed)

    def _sums(self, db: duck.Connection, old: Rows, new: Rows) -> Sums:
        figures: dict[str, dict[str, str]] = {}
        for table, rows in ("_new", new), ("_old", old):
            for name in measures(self.graph, self.asset, rows.columns):
                figures.setdefault(name, {})[table] = rows.columns[name]
        terms = [", ".join(_terms(duck.name(name), kinds)) for name, kinds in figures.items()]
        with duck.registered(db, {"_old": old.table, "_new": new.table}):
            found = duck.row(db, f"SELECT {', '.join(f'row({each})' for each in terms)}") if terms else ()
        return {name: total(each) for name, each in zip(figures, found, strict=True)}


def _terms(column: str, kinds: Mapping[str, str]) -> list[str]:
    """What adds up to the change of a column's sum, given its type in each table that has it.

    Exact sums are taken apart, since a common type might round. Floats that both sides have cancel before any are
    added, so a figure that stays has exactly 0.
    """
    signs = {table: "-" if table == "_old" else "+" for table in kinds}
    if not {"FLOAT", "DOUBLE"} & {*kinds.values()}:
        return [f"(SELECT {sign}coalesce(sum({column}), 0) FROM {table})" for table, sign in signs.items()]
    signed = (f"SELECT {column}::DOUBLE AS _value, {sign}1 AS _nth FROM {table}" for table, sign in signs.items())
    netted = f"SELECT _value, sum(_nth) AS _copies FROM ({' UNION ALL '.join(signed)}) GROUP BY _value"
    ordered = "fsum(_value * _copies ORDER BY abs(_value), _value)"
    return [f"(SELECT coalesce({ordered}, 0) FROM ({netted}) WHERE _copies <> 0)"]


def _unshared(before: Result, after: Result) -> tuple[Rows, Rows]:
    """Without the rows that are known to be in both."""
    if not (isinstance(before, SeriesResult) and isinstance(after, SeriesResult) and before.series is after.series):
        return before.rows, after.rows
    series = before.series
    old, new = (
        Rows(series.fetch(f"{series.at(one.cutoff)} AND NOT {series.holds(other.cutoff)}"), one.columns)
        for one, other in ((before, after), (after, before))
    )
    return old, new
