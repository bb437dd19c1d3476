"""Write each table's rows or SQL into the folder, and compute the SQL as check.py will."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from replay_pipeline import duck
from replay_pipeline.analysis.evidence import check
from replay_pipeline.analysis.evidence.columns import sufficient_columns
from replay_pipeline.analysis.evidence.layout import in_lines
from replay_pipeline.analysis.evidence.lineage import Kind, Lineage, Node, Sql
from replay_pipeline.analysis.evidence.tenants import LEAVE_OUT, narrowing
from replay_pipeline.analysis.evidence.trimming import trim
from replay_pipeline.errors import BuildError, StoreError, UsageError
from replay_pipeline.runs.libraries import moved_libraries, upgrades
from replay_pipeline.store.ledger import ModelBuild, ModelVersion
from replay_pipeline.store.storage import GivenUp
from replay_pipeline.wording import format_list

PUBLISHED = "published.parquet"
_GIVEN: dict[Kind, str] = {
    "source": "the source's rows as they were known at the cutoff",
    "earlier": "rows that were published for other periods",
    "seed": "a fixed table that is kept with the project's code",
    "join": "a point-in-time join, which reads its sources' whole history and is not SQL",
    "python": "the result of Python code, which this check does not run",
    "refused": "the result of SQL that this release no longer accepts",
    "sql": "its ties or last digits followed DuckDB's plan at the time, which cannot be repeated here",
}
_MADE_FROM = "-- Made from the SQL as written, which is beside this file. index.html says how the two differ.\n"


@dataclass
class Item:
    """`finding` is how the SQL as written compares. If it `is_whole`, its digest is the one in the ledger."""

    node: Node
    table: check.Table
    finding: str | None = None
    is_whole: bool = False

    @property
    def is_shown(self) -> bool:
        """Whether the SQL as written accounts for its rows."""
        return self.finding is None or self.finding.startswith(check.SAME)


class TableWriter:
    def __init__(self, engine: check.Engine, lineage: Lineage, tenants: Sequence[str]) -> None:
        self._engine, self._lineage, self._tenants = engine, lineage, tenants
        self._items: dict[Node, Item] = {}
        self._narrowed: list[int] = []

    def write(self) -> list[Item]:
        """Each table comes after its inputs, and the result is the last."""
        needed = sufficient_columns(self._lineage.nodes)
        for node in self._lineage.nodes:
            reads = {str(read): self._items[each].table.name for read, each in node.inputs.items()}
            table = check.Table(self._name(node), node.columns, needed[node], reads=reads)
            item = self._items[node] = Item(node, table)
            with duck.contained(f"The evidence for {node.read} cannot be made"):
                if node is self._lineage.root or not node.sql:
                    self._load_rows(item)
                if node.sql:
                    self._write_sql(item, node.sql)
                else:
                    table.given = _GIVEN[node.kind]
            if isinstance(node.record, ModelBuild) and node.record.is_join:
                settings = self._lineage.state.store.blobs.read(node.record.definition)
                self._path(f"joins/{table.name}.json").write_bytes(settings)
        if self._tenants and not any(self._narrowed):
            problem = f"The result read no row of the tenant {format_list(self._tenants)}."
            raise UsageError(problem, "Correct the name, or leave out --tenant.")
        with duck.contained(f"The evidence for {self._lineage.root.read} cannot be made"):
            trim(self._engine, {node: item.table for node, item in self._items.items()})
            for item in self._items.values():
                self._finish(item)
        return [*self._items.values()]

    def _finish(self, item: Item) -> None:
        """Only now that its columns are final does a value reach the folder."""
        table, record = item.table, item.node.record
        item.is_whole = record is not None and table.digest == record.digest
        if table.written != table.run:
            table.written_digest, item.finding = self._engine.compare_written(table)
        if table.order:
            self._write_parquet(f"FROM {check.stored(f'order of {table.name}')}", table.order)
        if table.file:
            intervals = [duck.name(name) for name in table.held if table.columns[name] == "INTERVAL"]
            as_text = ", ".join(f"{name}::VARCHAR AS {name}" for name in intervals)  # Parquet has no microseconds there
            replaced = f"REPLACE ({as_text})" if intervals else ""
            self._write_parquet(f"SELECT * {replaced} FROM {check.stored(table.name)}", table.file)

    def _name(self, node: Node) -> str:
        """It names files too. An asset comes twice if its readers were published from different versions of it."""
        plain, taken = (
            re.sub(r"[^\w.]", "-", str(node.read)),
            {each.table.name.lower() for each in self._items.values()},
        )
        return next(
            name for n in range(len(taken) + 1) if (name := f"{plain}-{n + 1}" if n else plain).lower() not in taken
        )

    def _load_rows(self, item: Item) -> None:
        node, table, db = item.node, item.table, self._engine.db
        condition = narrowing(self._lineage, node, self._tenants)
        result = self._lineage.evaluation.result(self._lineage.rows_of(node))
        table.file = PUBLISHED if node is self._lineage.root else f"inputs/{table.name}.parquet"
        with duck.registered(db, {"_rows": result.table(None if condition else table.held.__contains__)}):
            rows = f"(FROM _rows WHERE {condition or 'true'})"
            table.digest, table.rows = self._engine.fill(db, table, table.name, rows, "")
        self._narrowed += [table.rows] if condition else []

    def _write_parquet(self, query: str, file: str) -> None:
        path = duck.text(str(self._path(file)))
        try:
            self._engine.db.execute(f"COPY ({query}) TO {path} (FORMAT parquet, COMPRESSION zstd)")
        except duck.IOException as error:
            remedy = "Nothing was written. Free some space, or give -o another place."
            raise StoreError(f"{file} could not be written: {duck.reason(error)}", remedy) from None

    def _write_sql(self, item: Item, sql: Sql) -> None:
        table, expected = item.table, self._expected(item, sql)
        table.is_streamed = sql.answer is None
        table.written = table.run = f"sql/{table.name}.sql"
        self._path(table.written).write_bytes(sql.model.text.encode())
        body = sql.answer.select.body if sql.answer else sql.model.select.body
        if body.replace(";", " ") != sql.model.text.replace(";", " "):
            table.run = f"sql/{table.name}.run.sql"
            self._path(table.run).write_bytes(f"{_MADE_FROM}{in_lines(body)}\n".encode())
        try:
            table.digest, table.rows = self._engine.compute(table, table.run, table.name)
        except duck.Error:  # under another plan, an expression may meet a row that a filter had dropped
            table.is_streamed = True
            table.digest, table.rows = self._engine.compute(table, table.run, table.name)
        if expected and table.digest != expected:
            self._take_as_given(item, sql)
            _, item.finding = self._engine.compare_written(table)
            if not (item.is_shown or self._lineage.is_reproduced(item.node)):
                raise self._not_reproduced(item)

    def _expected(self, item: Item, sql: Sql) -> str | None:
        """The digest that its SQL must give, if the ledger has one for these rows and columns."""
        node, table = item.node, item.table
        if node is self._lineage.root:
            return table.digest
        if self._tenants or len(table.held) < len(table.columns):
            return None
        # An erasure amends only the versions that have rows of their own.
        if isinstance(node.record, ModelVersion):
            return None if isinstance(node.record.storage, GivenUp) else node.record.digest
        return node.record.digest if node.record and not sql.answer else None

    def _take_as_given(self, item: Item, sql: Sql) -> None:
        table = item.table
        if self._tenants:
            problem = f"{item.node.read} cannot be recomputed from the rows of {format_list(self._tenants)} alone."
            raise UsageError(problem, LEAVE_OUT)
        if sql.answer:
            raise self._not_reproduced(item)
        if table.run and table.run != table.written:
            self._path(table.run).unlink()
        table.run, table.given = None, _GIVEN["sql"]
        self._load_rows(item)

    def _not_reproduced(self, item: Item) -> BuildError:
        partition, record = self._lineage.evaluation.partition, item.node.record
        problem = (
            f"The recorded SQL and rows no longer give what was published as {item.node.read} for {partition.key}."
        )
        moves = upgrades(moved_libraries(record).values()) if record else []
        return BuildError(" ".join([problem, *moves]), "Nothing was written. `replay verify --pinned` tells more.")

    def _path(self, file: str) -> Path:
        (path := self._engine.folder / file).parent.mkdir(exist_ok=True)
        return path
