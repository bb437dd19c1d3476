"""What DuckDB's plans say about the columns that a result depends on."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from replay_pipeline import duck
from replay_pipeline.analysis.evidence.lineage import Node, Sql
from replay_pipeline.project.parameters import with_parameters
from replay_pipeline.sql import tree as t
from replay_pipeline.sql.passes.query import PARAMETER_TYPES, TIE, in_order

_PRUNING = ("unused_columns", "cte_inlining")
Column = tuple[Node, str]


def sufficient_columns(nodes: Sequence[Node]) -> dict[Node, list[str]]:
    """They give the result for certain, and may be more than it reads. `nodes` has each table after its inputs."""
    wanted: set[Column] = {(nodes[-1], name) for name in nodes[-1].columns}
    ordered, found = order_matters(nodes), {}
    for node in reversed(nodes):
        names = [name for name in node.columns if (node, name) in wanted]
        if node.sql and not node.sql.answer:
            names = [*node.columns]  # another select list might give another plan
        elif node.sql and node in ordered and names:
            names = [*node.columns][: [*node.columns].index(names[-1]) + 1]  # its rows are sorted by all columns
        found[node] = names
        if sql := node.sql:
            wanted |= _read_by(node, sql, names)
        else:
            wanted.update((each, name) for each in node.inputs.values() for name in each.columns)
    return found


def order_matters(nodes: Sequence[Node]) -> set[Node]:
    """The tables whose order can decide a tie or a float sum."""
    return {
        each
        for node in nodes
        for read, each in node.inputs.items()
        if node.sql and (not node.sql.answer or read in node.sql.answer.ordered)
    }


def surely_read(node: Node, sql: Sql, outputs: Collection[str]) -> set[Column]:
    """The columns that every plan for these outputs scans."""
    with suppress(duck.Error, RecursionError), duck.connect(threads=1) as db:
        return set.intersection(*_scanned(db, node, sql, outputs))
    return set()


def _read_by(node: Node, sql: Sql, outputs: Collection[str]) -> set[Column]:
    with suppress(duck.Error, RecursionError), duck.connect(threads=1) as db:
        return set.union(*_scanned(db, node, sql, outputs))
    return {(each, name) for each in node.inputs.values() for name in each.columns if sql.plan.uses(name)}


def _scanned(db: duck.Connection, node: Node, sql: Sql, outputs: Collection[str]) -> list[set[Column]]:
    """The columns that each plan for these outputs scans. Each is stored under a number, to be recognized."""
    columns: list[Column] = []
    for place, (read, each) in enumerate(node.inputs.items()):
        numbered = {name: f"column{len(columns) + at}" for at, name in enumerate(each.columns)}
        columns += [(each, name) for name in each.columns]
        table, schema = duck.name(f"input {place}"), duck.name(read.lookback or "main")
        db.execute(f"CREATE TABLE {table} ({', '.join(f'{own} {each.columns[n]}' for n, own in numbered.items())})")
        renamed = ", ".join(f"{own} AS {duck.name(name)}" for name, own in numbered.items())
        db.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        db.execute(f"CREATE VIEW {schema}.{duck.name(read.asset)} AS SELECT {renamed} FROM main.{table}")
        db.execute(f"CREATE VIEW {duck.name(in_order(str(read)))} AS SELECT {renamed}, rowid AS {TIE} FROM {table}")
    body = sql.answer.select.body if sql.answer else sql.model.select.body
    with suppress(t.NotUnderstood):  # a CTE that is used twice would be computed whole
        body = t.to_sql(db, sql.answer.tree) if sql.answer else body
    times = {name: f"('2000-01-01'::{kind})" for name, kind in PARAMETER_TYPES.items()}
    query = f"SELECT {duck.names(outputs) or 'true'} FROM ({with_parameters(body, times)[0]}\n)"
    return [{columns[number] for number in numbers} for numbers in _numbers_scanned(db, query)]


def _numbers_scanned(db: duck.Connection, query: str) -> Iterator[set[int]]:
    """The plainest plan has all that the query means. An optimized one may compute more before it drops some."""
    others = [name for (name,) in duck.rows(db, "FROM duckdb_optimizers()") if name not in _PRUNING]
    for disabled in (others, ["statistics_propagation"]):
        db.execute(f"SET disabled_optimizers = {duck.text(','.join(disabled))}")
        steps = t.nodes(json.loads(duck.row(db, f"EXPLAIN (FORMAT json) {query}")[1]))
        scans = json.dumps([step for step in steps if "Table" in step])
        yield {*map(int, re.findall(r"\bcolumn(\d+)", scans))}
