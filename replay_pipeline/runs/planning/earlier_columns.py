"""Refuse to publish from other partitions where a column would be NULL only because a partition never had it."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from replay_pipeline import duck
from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.recipes import Computed, Earlier, Recipe
from replay_pipeline.errors import BuildError
from replay_pipeline.models.graph import Graph
from replay_pipeline.models.model import SqlModel
from replay_pipeline.project.parameters import with_parameters
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.query import Columns
from replay_pipeline.sql.sandbox import parameters
from replay_pipeline.timeline.versions import empty

_MARK = "replay_lacking_column"


def require_earlier_columns(graph: Graph, evaluation: Evaluation, recipe: Computed) -> None:
    """What Python reads cannot be told, so it fails on the sign of a rename: a column that has gone."""
    for read, earlier in recipe.inputs:
        if not (isinstance(earlier, Earlier) and earlier.last):
            continue
        today = dict(_columns(evaluation, earlier))
        for then, key in earlier.last.shapes.items():
            if isinstance(recipe.model, SqlModel):
                found = (
                    each for each in today if each not in read.labels and _lacks(dict(then).get(each), today[each])
                )
                odd = [each for each in found if _is_read(evaluation, recipe, recipe.model, read, each)]
                what = "was published without the column"
            else:
                odd, what = (
                    [each for each, kind in then if _lacks(today.get(each), kind)],
                    "has a column that is now gone,",
                )
            for column in (each for each in odd if each not in graph.settings(read.asset).optional):
                part = " as it is now" if column in dict(then) and column in today else ""
                raise BuildError(
                    f"it reads {read}, and {key} {what} {column!r}{part}.",
                    f"Restate {read.asset} from its first partition. Or, if NULL is meant, set "
                    f'optional = ["{column}"] under [models.{read.asset}].',
                )


def _lacks(kind: str | None, wanted: str) -> bool:
    """Whether a column of this type, if there is one, has not all that one of another type has.

    >>> _lacks("STRUCT(a INTEGER)[]", "STRUCT(a BIGINT)[]"), _lacks("STRUCT(a INTEGER)", "STRUCT(b INTEGER)")
    (False, True)
    """
    return kind is None or ("STRUCT" in wanted and kind != wanted and not _fields(wanted) <= _fields(kind))


@lru_cache(256)
def _fields(kind: str) -> frozenset[str]:
    """The path of each field of a nested type."""

    def paths(own: Any, path: str) -> Iterator[str]:
        for name, child in own.children if own.id in ("struct", "list", "array", "map") else ():
            yield (inner := f"{path}.{name.lower() if own.id == 'struct' else ''}")
            yield from paths(child, inner) if hasattr(child, "id") else ()

    with duck.connect() as db:
        return frozenset(paths(db.sql(empty({"value": kind})).types[0], ""))


def _columns(evaluation: Evaluation, recipe: Recipe) -> Columns:
    """Where a Python model declares none, they are those of its newest partition."""
    if not isinstance(recipe, Earlier):
        return tuple(evaluation.columns(recipe).items())
    own = recipe.columns or (next(reversed(recipe.last.shapes), ()) if recipe.last else ())
    return (*own, *recipe.read.labels.items())


def _is_read(evaluation: Evaluation, recipe: Computed, model: SqlModel, read: InputRef, column: str) -> bool:
    if not evaluation.plan_of(model, recipe.inputs).uses(column):
        return False
    kinds = {name: "TIMESTAMPTZ" if name != "partition_date" else "DATE" for name in parameters(evaluation.partition)}
    body, _ = with_parameters(model.select.body, {name: f"NULL::{kind}" for name, kind in kinds.items()})
    inputs = tuple((name, _columns(evaluation, each)) for name, each in recipe.inputs)
    return _is_scanned(body, inputs, read, column)


@lru_cache(256)
def _is_scanned(query: str, inputs: tuple[tuple[InputRef, Columns], ...], read: InputRef, column: str) -> bool:
    """By DuckDB's own plan, since the name may also be an alias or another table's column."""
    with duck.connect(threads=1) as db:
        others = (
            "SELECT string_agg(name, ',') FROM duckdb_optimizers() WHERE name NOT IN ('unused_columns', 'cte_inlining')"
        )
        db.execute(f"SET disabled_optimizers = {duck.text(duck.row(db, others)[0])}")
        schemas = {"scanned", *filter(None, (name.lookback for name, _ in inputs))}
        db.execute("; ".join(f"CREATE SCHEMA {duck.name(each)}" for each in schemas))
        for number, (name, columns) in enumerate(inputs):
            stored = {each: _MARK if (name, each) == (read, column) else f"c{n}" for n, (each, _) in enumerate(columns)}
            table = {"unused": "INTEGER"} | {stored[each]: kind for each, kind in columns}
            listed = ", ".join(f"{own} AS {duck.name(each)}" for each, own in stored.items()) or "unused"
            db.execute(f"CREATE TABLE scanned.t{number} AS {empty(table)}")
            view = f"{duck.name(name.lookback or 'main')}.{duck.name(name.asset)}"
            db.execute(f"CREATE VIEW {view} AS SELECT {listed} FROM scanned.t{number}")
        try:
            return _MARK in str(duck.rows(db, f"EXPLAIN (FORMAT json) {query}"))
        except duck.Error:
            return True
