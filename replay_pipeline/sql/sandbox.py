"""A locked, single-thread connection that holds a query's named inputs and nothing else.

For a query that is not order-free, one thread over inputs in a fixed order is what makes a float sum come out the same
every time. So that never spills: DuckDB would split its hash tables by the memory at hand, and add in another order.
Without a temporary folder it computes one way under any limit, or else runs out of memory.
"""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from replay_pipeline import duck
from replay_pipeline.digest import Digest, Digester
from replay_pipeline.errors import BuildError
from replay_pipeline.project.calendar import Partition
from replay_pipeline.sql.guard import Select
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.timeouts import limited
from replay_pipeline.sql.types import output_columns, refuse_twins
from replay_pipeline.store.outputs import PLAINER
from replay_pipeline.timeline.arrays import by_first_column
from replay_pipeline.timeline.versions import empty

Parameters = Mapping[str, datetime | date]
_OVER_THE_LIMIT = threading.Lock()


@dataclass(frozen=True)
class Rows:
    """`files` are those that a Python model opened to compute them, each with its checksum where it has one."""

    table: pa.Table
    columns: dict[str, str]
    files: Mapping[str, str] = field(default_factory=dict)


def parameters(partition: Partition) -> Parameters:
    return {
        "as_of": partition.cutoff,
        "window_start": partition.start,
        "window_end": partition.end,
        "partition_date": partition.date,
    }


@contextmanager
def open_sandbox(zone: str, share: float = 1) -> Iterator["Sandbox"]:
    """`share` is this sandbox's part of the memory limit."""
    with ExitStack() as held:
        yield (
            held.enter_context(closing(_Limited(held, zone, share))) if duck.memory_limit() else _in_memory(held, zone)
        )


def _in_memory(held: ExitStack, zone: str, share: float | None = None) -> "Sandbox":
    connect = partial(_connect, held, zone, share, temp_directory="")
    return held.enter_context(closing(Sandbox(connect(), connect)))


def _connect(held: ExitStack, zone: str, share: float | None, **settings: str) -> duck.Connection:
    return held.enter_context(duck.connect(zone, share, threads=1, **settings))


class Sandbox:
    """With `reconnect`, the database is the sandbox's own: it is locked, and replaced if DuckDB gives it up."""

    def __init__(self, db: duck.Connection, reconnect: Callable[[], duck.Connection] | None = None) -> None:
        self._reconnect = reconnect
        self._stop: Callable[[], None] | None = None
        self._use(db)

    @contextmanager
    def contained(self, doing: str = "", remedy: str = "") -> Iterator[None]:
        """As `duck.contained`, and the sandbox can still be used afterwards."""
        try:
            with duck.contained(doing, remedy):
                yield
        except BuildError:
            if self._reconnect and not duck.usable(self.db):
                self.close()
                self._use(self._reconnect())
            raise

    @contextmanager
    def limited(self, timeout: timedelta | None, stop: Callable[[], None] | None = None) -> Iterator[None]:
        """Interrupt a model that takes longer. `stop` is how to interrupt one that runs elsewhere."""
        self._stop = stop
        try:
            with limited(timeout, self.interrupt):
                yield
        finally:
            self._stop = None

    def _use(self, db: duck.Connection) -> None:
        self.db = db
        self._plans: dict[object, tuple[dict[str, str], list[str]]] = {}
        # A relation is only a bound query, and runs afresh each time that its rows are asked for.
        self._queries: dict[object, tuple[object, duck.Relation]] = {}
        self._undecided: set[object] = set()  # the queries whose first column does not decide the order of rows
        self._streams: dict[InputRef, duck.Stream] = {}
        self._digesters: dict[object, Digester] = {}
        self._statements: dict[object, tuple[str, duck.Stream]] = {}
        self._plain = db.cursor()
        self._plain.execute("PRAGMA disable_optimizer")
        if self._reconnect:
            db.execute("SET enable_external_access = false; SET lock_configuration = true")

    def run(
        self,
        select: Select,
        tables: Mapping[InputRef, pa.Table],
        values: Parameters,
        declared: Mapping[str, str] | None = None,
        *,
        sort: bool = True,
    ) -> Rows:
        """Raises BuildError. The rows come sorted by all columns, so that whatever reads them sees one order."""
        bound = {name: values[name] for name in select.parameters}
        shape = (select.body, str(declared), *((name, table.schema) for name, table in tables.items()))
        with self._holding(tables):
            if shape not in self._plans:
                self._plans[shape] = self._plan(select, bound, declared)
            columns, expressions = self._plans[shape]
            query = f"SELECT {', '.join(expressions)} FROM ({select.body}\n)"
            if sort and shape not in self._undecided and next(iter(columns.values())) in ("BIGINT", "INTEGER"):
                if (table := by_first_column(self._fetch(query, shape, bound))) is not None:
                    return Rows(table, columns)
                self._undecided.add(shape)
            return Rows(self._fetch(f"{query} ORDER BY ALL" if sort else query, shape, bound), columns)

    def _fetch(self, query: str, shape: object, bound: Parameters) -> pa.Table:
        if self._queries.get(shape, (None,))[0] != (query, bound):
            self._queries[shape] = (query, bound), self.db.sql(query, params=bound or None)
        return self._queries[shape][1].to_arrow_table().combine_chunks()

    def normalize(self, table: pa.Table, declared: Mapping[str, str]) -> Rows:
        """Rows that were computed elsewhere, with the types and the order of a query's."""
        refuse_twins(table.column_names)
        return self.run(Select("FROM _result", {}, frozenset(), None), {InputRef("_result"): table}, {}, declared)

    def columns(
        self,
        select: Select,
        inputs: Mapping[InputRef, Mapping[str, str]],
        values: Parameters,
        declared: Mapping[str, str],
    ) -> dict[str, str]:
        """A query's output columns, found without running it."""
        bound = {name: values[name] for name in select.parameters}
        with self._holding({name: self.empty(columns) for name, columns in inputs.items()}):
            try:
                self.db.execute(f"DESCRIBE {select.body}", bound or None).fetchall()
            except duck.Error as error:
                line = None if select.macros else re.search(r"\nLINE (\d+):", str(error))
                raise BuildError(f"{f'line {line[1]}: ' if line else ''}{duck.reason(error)}") from None
            return self._plan(select, bound, declared)[0]

    def empty(self, columns: Mapping[str, str]) -> pa.Table:
        return self.db.sql(empty(columns)).to_arrow_table() if columns else pa.Table.from_arrays([], names=[])

    def digest(self, rows: Rows) -> Digest:
        with self.contained("its rows cannot be digested", PLAINER):
            digester = self._digester(rows)
            with self._prepared(digester.sums, digester, rows.table) as result:
                return digester.from_sums(*result.fetchall()[0])

    def hashes(self, table: pa.Table, columns: Sequence[str]) -> NDArray[np.uint64]:
        """A quick hash of these columns for each row. It differs between DuckDB's versions, so none is stored."""

        def query(name: str) -> str:
            return f"SELECT hash({duck.names(columns)}) FROM {name}"

        with self.contained(), self._prepared(query, tuple(columns), table) as result:
            (hashes,) = result.fetchnumpy().values()
        return np.asarray(hashes, dtype=np.uint64)

    @contextmanager
    def _prepared(self, query: Callable[[str], str], key: object, table: pa.Table) -> Iterator[duck.Connection]:
        """Run a query over a table. Planning costs more than a small table does, so it is done once, unoptimized."""
        if (key, table.schema) not in self._statements:
            name, stream = f"_prepared_{len(self._statements)}", duck.Stream(table)
            self._plain.register(name, stream)
            self._plain.execute(f"PREPARE {name} AS {query(name)}")
            self._statements[key, table.schema] = name, stream
        name, stream = self._statements[key, table.schema]
        stream.table = table
        try:
            yield self._plain.execute(f"EXECUTE {name}")
        finally:
            stream.clear()

    def _digester(self, rows: Rows) -> Digester:
        if (shape := (rows.table.schema, *rows.columns.items())) not in self._digesters:
            with duck.registered(self._plain, {"_digested": rows.table}):
                self._digesters[shape] = Digester(self._plain, "FROM _digested")
        return self._digesters[shape]

    def interrupt(self) -> None:
        """Stop the model or query that another thread is running here."""
        if stop := self._stop:
            stop()
        with suppress(duck.Error):  # it may have been closed since
            self.db.interrupt()

    def close(self) -> None:
        self._plain.close()

    def _plan(
        self, select: Select, bound: Parameters, declared: Mapping[str, str] | None
    ) -> tuple[dict[str, str], list[str]]:
        relation = self.db.sql(select.body, params=bound or None)
        return output_columns(list(zip(relation.columns, relation.types, strict=True)), declared or {})

    @contextmanager
    def _holding(self, tables: Mapping[InputRef, pa.Table]) -> Iterator[None]:
        """Registering costs as much as a small query, so a name stays registered, and is emptied between uses."""
        try:
            with self.contained():
                for name, table in tables.items():
                    if name not in self._streams or self._streams[name].table.schema != table.schema:
                        self._register(name, table)
                    self._streams[name].table = table
                yield
        finally:
            for stream in filter(None, map(self._streams.get, tables)):
                stream.clear()

    def _register(self, read: InputRef, table: pa.Table) -> None:
        self._streams.pop(read, None)
        stream, view = duck.Stream(table), f"{read.lookback} {read.asset}" if read.lookback else read.asset
        self.db.register(view, stream)
        if read.lookback:
            name = f"{duck.name(read.lookback)}.{duck.name(read.asset)}"
            self.db.execute(f"CREATE SCHEMA IF NOT EXISTS {duck.name(read.lookback)}")
            self.db.execute(f"CREATE OR REPLACE VIEW {name} AS FROM temp.{duck.name(view)}")
        self._streams[read] = stream


class _Limited(Sandbox):
    """Under a memory limit. Its own database may spill, and serves what no order of rows can change.

    A query that still does not fit into its share takes what it needs, and only one at a time does that.
    """

    def __init__(self, held: ExitStack, zone: str, share: float) -> None:
        connect = partial(_connect, held, zone, share)
        super().__init__(connect(), connect)
        self._zone = zone
        self._within = self._running = _in_memory(held, zone, share)

    def run(self, select: Select, *query: Any, **options: Any) -> Rows:
        with suppress(duck.OutOfMemory):
            return (super().run if select.is_order_free else self._within.run)(select, *query, **options)
        with _OVER_THE_LIMIT, ExitStack() as held:
            self._running = _in_memory(held, self._zone)
            try:
                return self._running.run(select, *query, **options)
            finally:
                self._running = self._within

    def interrupt(self) -> None:
        super().interrupt()
        self._running.interrupt()
