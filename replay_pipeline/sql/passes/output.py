"""A query's columns, where its rows can be kept as a series."""

from typing import NamedTuple

from replay_pipeline.errors import BuildError
from replay_pipeline.sql.passes.query import Query
from replay_pipeline.sql.tree import NotUnderstood
from replay_pipeline.sql.types import output_columns
from replay_pipeline.store.change_files import can_hold

_OWN_NAMES = {"_known_from", "_known_to", "_hash"}


class Output(NamedTuple):
    """The query gives `types`. The `expressions` turn those into the `columns` that are stored."""

    types: dict[str, str]
    columns: dict[str, str]
    expressions: list[str]


def output(query: Query) -> Output:
    try:
        columns, expressions = output_columns(query.output, query.declared)
    except BuildError:
        raise NotUnderstood("columns that cannot be stored") from None
    if not can_hold(columns) or _OWN_NAMES.intersection(map(str.lower, columns)):
        raise NotUnderstood("the type or name of a column")
    return Output({name: str(kind) for name, kind in query.output}, columns, expressions)
