"""Run one test. Rows that state their availability go through a real ingest, into a store that is thrown away."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Literal

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.analysis.unit_tests.files import UnitTest, reads_of
from replay_pipeline.analysis.unit_tests.rows import Cells
from replay_pipeline.compute.recipes import Computed, Recipe, Snapshot
from replay_pipeline.errors import BuildError, UsageError
from replay_pipeline.intake.ingest import ingest
from replay_pipeline.models.graph import Graph
from replay_pipeline.models.joins import JoinModel
from replay_pipeline.models.model import Model, ModelInputs
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.sources import Availability, Source
from replay_pipeline.runs.audit.differences import compare
from replay_pipeline.runs.planning.evaluators import open_evaluator
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.sandbox import Rows, Sandbox
from replay_pipeline.store import Store
from replay_pipeline.timeline.versions import empty
from replay_pipeline.wording import format_list

_FLOAT_DIGITS = 12
_DESCRIBES_ROWS = {"tenant", "event_time", "revision", "retracted", "valid_to"}


@dataclass(frozen=True)
class TestResult:
    """`rows` lead from those that were expected to the model's, as in `replay diff`."""

    file: str
    name: str
    model: str
    status: Literal["passed", "failed"]
    problem: str | None = None
    rows: pa.Table | None = None


def run(graph: Graph, test: UnitTest) -> TestResult:
    """Raises ProjectError if it is malformed."""
    graph, result = graph.on(test.partition.calendar), TestResult(test.file, test.name, test.model, "failed")
    try:
        actual = computed(graph, test)
    except BuildError as error:
        guessed = [str(each) for each in test.given if each.asset not in graph.columns]
        hint = (
            f"\nOnly the given columns of {format_list(guessed)} exist. Declare them all, or give those that are read."
        )
        return replace(result, problem=f"{error}{hint}" if guessed else str(error))
    with scratchpad(graph) as (db, folder), _blaming(test, "expect"):
        cells = Cells.parse(db, test.expect, folder, None)
        spelled = {name.lower(): name for name in actual.columns}
        if unknown := [name for name in cells.table.column_names if name.lower() not in spelled]:
            Cells.parse(db, test.expect, folder, graph.columns.get(test.model))
            return replace(result, problem=f"The model has no column {format_list(unknown)}.")
        cells = Cells.parse(db, test.expect, folder, actual.columns)
        columns = {name: actual.columns[name] for name in cells.table.column_names}
        expected, got = cells.typed(db, columns, strict=False), Rows(actual.table.select(list(columns)), columns)
        found = compare(db, _rounded(db, expected), _rounded(db, got), graph.key(test.model))
    if not len(found.table):
        return replace(result, status="passed")
    left_out = [str(each) for each in reads_of(graph, test.model, test.given) if _is_empty(graph, test, each)]
    problem = f"From the expected rows to the model's: {replace(found, columns=[]).summary}"
    if left_out:
        problem += f" Not given, and so empty: {format_list(left_out)}."
    return replace(result, problem=problem, rows=found.table)


def computed(graph: Graph, test: UnitTest) -> Rows:
    """The model's rows. Raises BuildError."""
    reads = reads_of(graph, test.model, test.given)
    with scratchpad(graph) as (db, folder):
        store, recipes = Store.at("store", folder), dict[InputRef, Recipe]()
        built = [
            each
            for each in graph.assets
            if each in graph.models and InputRef(each) in reads and InputRef(each) not in test.given
        ]
        joined = {
            read
            for name in [*built, test.model]
            if isinstance(graph.models[name], JoinModel)
            for read in graph.models[name].reads
        }
        for read in (each for each in reads if each.lookback or each.asset not in built):
            with _blaming(test, f"given.{read}"):
                recipes[read] = _given(db, graph, store, folder, test, read, as_history=read in joined)
        for model in map(graph.models.__getitem__, [*built, test.model]):
            model.prepare(graph.settings(model.name).timeout)
            recipes[InputRef(model.name)] = Computed(model, tuple((read, recipes[read]) for read in model.reads))
        with (
            open_evaluator(Workspace.of(graph, store), [test.partition.cutoff]) as evaluator,
            evaluator.partition(test.partition) as evaluation,
        ):
            return evaluation.rows(recipes[InputRef(test.model)])


@dataclass(eq=False)
class _GivenRows(Model):
    kind = "given"
    suffix = ""

    rows: Rows = field(kw_only=True)

    def run(self, inputs: ModelInputs) -> Rows:
        return self.rows

    def columns(
        self, sandbox: Sandbox, inputs: Mapping[InputRef, Mapping[str, str]], partition: Partition
    ) -> dict[str, str]:
        return self.rows.columns


def _given(
    db: duck.Connection, graph: Graph, store: Store, folder: Path, test: UnitTest, read: InputRef, *, as_history: bool
) -> Recipe:
    config, columns = graph.config, graph.columns.get(read.asset)
    source = config.sources.get(read.asset)
    columns = columns and columns | read.labels
    cells = Cells.parse(db, test.given[read], folder, columns) if read in test.given else None
    if source and not read.lookback and (as_history or (cells and source.available_column in cells.table.column_names)):
        return _ingested(db, graph, store, folder, read.asset, cells, test.partition)
    if cells:
        with duck.connect(config.settings.zone_of(source).key if source else config.calendar.zone.key) as local:
            rows = cells.typed(local, columns)
        order = duck.names(source.identity) if source and source.key else "ALL"
        with duck.registered(db, {"_rows": rows.table}):
            rows = replace(rows, table=db.sql(f"FROM _rows ORDER BY {order}").to_arrow_table())
    else:
        rows = Rows(
            db.sql(empty(columns)).to_arrow_table() if columns else pa.Table.from_arrays([], names=[]), columns or {}
        )
    return Computed(_GivenRows(read.asset, test.file, "", [], rows=rows), ())


def _ingested(
    db: duck.Connection, graph: Graph, store: Store, folder: Path, name: str, cells: Cells | None, partition: Partition
) -> Snapshot:
    config, declared = graph.config, graph.config.sources[name]
    if cells and len(cells.table):
        with duck.registered(db, {"_cells": cells.table}):
            db.execute(f"COPY _cells TO {duck.text(str(folder / f'{name}.csv'))} (HEADER true)")
        source = _as_given(declared, f"{name}.csv", cells.table.column_names)
        settings = config.settings.model_copy(update={"sources": {**config.sources, name: source}})
        for each in ingest(replace(config, root=folder, settings=settings), store, name):
            if each.error:
                raise UsageError(each.error.partition("\n")[0].removeprefix(each.file).lstrip(",: "), "Correct it.")
    pin = store.pin(name, store.history(name).pin, declared.snapshot_columns, config.settings.project.tenants)
    return Snapshot.of(name, pin, partition.cutoff)


def _as_given(source: Source, path: str, names: list[str]) -> Source:
    """The source's rules for time and rank, for those of its columns that are given, and none for reading files."""
    kept = {
        name: getattr(source, name) for name in ("timezone", "kind", "available", "delay", "precedence", "on_conflict")
    }
    kept |= {setting: getattr(source, setting) for setting in _DESCRIBES_ROWS if getattr(source, setting) in names}
    if not (source.key and set(source.key) <= set(names)):
        kept |= {"revision": None, "retracted": None, "on_conflict": "reject"}
    else:
        kept["key"] = source.key
    if source.available_column not in names:
        kept |= {"kind": "dump", "available": Availability.model_validate("always"), "delay": timedelta()}
    columns = {name: source.columns[name] for name in names if name in source.columns}
    return Source.model_construct(path=path, columns=columns, max_vanish=1.0, **kept)


def _is_empty(graph: Graph, test: UnitTest, read: InputRef) -> bool:
    return read not in test.given and bool(read.lookback or read.asset not in graph.models)


def _rounded(db: duck.Connection, rows: Rows) -> Rows:
    """0.1 + 0.2 is to equal 0.3."""
    values = (
        f"format('{{:.{_FLOAT_DIGITS}g}}', {duck.name(name)})::DOUBLE AS {duck.name(name)}"
        if kind == "DOUBLE"
        else duck.name(name)
        for name, kind in rows.columns.items()
    )
    with duck.registered(db, {"_rows": rows.table}):
        return Rows(db.sql(f"SELECT {', '.join(values)} FROM _rows").to_arrow_table(), rows.columns)


@contextmanager
def scratchpad(graph: Graph) -> Iterator[tuple[duck.Connection, Path]]:
    with tempfile.TemporaryDirectory(prefix="replay-") as folder, duck.connect(graph.config.calendar.zone.key) as db:
        yield db, Path(folder).resolve()


@contextmanager
def _blaming(test: UnitTest, setting: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise test.malformed(f"{setting}: {error.problem}", error.remedy) from None
