"""Drop every column that the result can be shown to do without. No such value may leave the store.

The engine begins with enough columns for certain. SQL that meets one that is not held fails, so a run that still gives
the same rows proves that it read none of them.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from replay_pipeline import duck
from replay_pipeline.analysis.evidence import check
from replay_pipeline.analysis.evidence.columns import Column, order_matters, surely_read
from replay_pipeline.analysis.evidence.lineage import Node, Sql
from replay_pipeline.sql import tree as t

_TRIAL = "a trial"


def trim(engine: check.Engine, tables: Mapping[Node, check.Table]) -> None:
    """Leaves the engine's tables as check.py will have them. `tables` has each after its inputs."""
    *_, result = nodes = [*tables]
    wanted, held = {(result, name) for name in result.columns}, {}
    for node in reversed(nodes):
        held[node] = [name for name in tables[node].held if (node, name) in wanted]
        if node.sql:
            trials = _Trials(engine, tables, node)
            held[node], read = trials.least(node.sql, held[node])
            wanted |= read - trials.blank_unnamed(node.sql, held[node], read)
        else:
            wanted.update((each, name) for each in node.inputs.values() for name in each.columns)
    ordered = order_matters(nodes)
    for node, table in tables.items():
        if held[node] != table.held:
            table.held = held[node]
            _project(engine, table, keeps_order=node in ordered)


class _Trials:
    """Runs of one model's SQL on some of its inputs' columns."""

    def __init__(self, engine: check.Engine, tables: Mapping[Node, check.Table], node: Node) -> None:
        self._engine, self._node, self._table = engine, node, tables[node]
        self._inputs = {each: tables[each] for each in node.inputs.values()}
        self._all = [(each, name) for each, table in self._inputs.items() for name in table.held]

    def least(self, sql: Sql, outputs: list[str]) -> tuple[list[str], set[Column]]:
        """The columns to compute, among which are `outputs`, and those that it reads for them."""
        table, read = self._table, {*self._all}
        likely = surely_read(self._node, sql, outputs) & read
        if outputs == table.held and likely == read:
            return outputs, read
        forms = [*filter(None, [table.run])]
        if table.written and table.written != table.run:
            if self._suffices([*forms, table.written], outputs, likely):
                return outputs, likely
            forms += [table.written] if self._suffices([table.written], table.held, read) else []
        if self._suffices(forms, outputs, likely):
            return outputs, likely
        if outputs != table.held and not self._suffices(forms, outputs, read):
            outputs = table.held  # another select list gives another plan
        for column in self._all:
            if column not in likely and self._suffices(forms, outputs, read - {column}):
                read.remove(column)
        return outputs, read

    def blank_unnamed(self, sql: Sql, outputs: list[str], read: set[Column]) -> set[Column]:
        """`arg_max(sales, amount).store` packs every column into a value. Returns those for which NULL does as well."""
        table, tree, found = self._table, sql.model.select.tree, set[Column]()
        if not (table.run and t.reads_whole_rows(tree)):
            return found
        for node, name in self._all:
            if (node, name) in read and not re.search(
                rf"(?<!\w){re.escape(name)}(?!\w)", sql.model.text, re.IGNORECASE
            ):
                before, own = table.blank, self._inputs[node].name
                table.blank = before | {own: [*before.get(own, ()), name]}
                if self._suffices([table.run], outputs, read - found - {(node, name)}):
                    found.add((node, name))
                else:
                    table.blank = before
        return found

    def _suffices(self, forms: list[str], outputs: list[str], read: set[Column]) -> bool:
        """Whether each of these files can be run, and the one that counts gives the same rows."""
        engine, trial = self._engine, replace(self._table, held=outputs)
        expected = engine.digest(f"({check.held_rows(trial)})")
        try:
            with self._holding(read):
                found = {file: engine.compute(trial, file, _TRIAL) for file in forms}
        except (duck.Error, check.Failed) as error:
            if duck.out_of_memory(error):
                raise
            return False
        return all(digest == expected for file, digest in found.items() if file == trial.run)

    @contextmanager
    def _holding(self, read: set[Column]) -> Iterator[None]:
        known = self._engine.tables
        for node, table in self._inputs.items():
            known[table.name] = replace(table, held=[name for name in table.held if (node, name) in read])
        try:
            yield
        finally:
            known.update({each.name: each for each in (*self._inputs.values(), self._table)})


def _project(engine: check.Engine, table: check.Table, *, keeps_order: bool) -> None:
    """Computed rows were sorted by columns that are now gone. Each row's place stands in for those."""
    db, rows = engine.db, check.stored(table.name)
    db.execute(f"CREATE OR REPLACE TABLE {rows} AS {check.held_rows(table)}")
    table.digest, table.rows = engine.digest(rows)
    if not (table.run and table.held):
        return
    if keeps_order:
        places = check.stored(f"order of {table.name}")
        numbered = f'SELECT *, row_number() OVER () AS "the place" FROM {rows}'
        db.execute(f'CREATE TABLE {places} AS SELECT "the place" AS place FROM (FROM ({numbered}) ORDER BY ALL)')
        if engine.row(f"SELECT count(*) FROM {places} WHERE place <> rowid + 1")[0]:
            table.order = f"order/{table.name}.parquet"
    else:
        db.execute(f"CREATE OR REPLACE TABLE {rows} AS FROM {rows} ORDER BY ALL")
