"""Compare models with dbt's on one partition.

Each model gets the rows that dbt gave for its inputs. So a tie that dbt broke in its own way does not spread
downstream, and a difference is blamed on the model where it arises.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Literal, NamedTuple

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.compute.evaluation import Evaluation, shuffled
from replay_pipeline.errors import BuildError
from replay_pipeline.models.conditions import AS_IT_IS, Conditions
from replay_pipeline.models.dbt.reference import Reference, Skipped, built_by_dbt
from replay_pipeline.models.dbt.setup import Setup
from replay_pipeline.models.graph import Graph
from replay_pipeline.models.model import Bulk, Model, SqlModel
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.audit.differences import compare
from replay_pipeline.runs.dbt.agreement import agree, steady_columns
from replay_pipeline.runs.planning.planner import Planner
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.one_answer import OneAnswer, one_answer
from replay_pipeline.sql.passes.query import Query
from replay_pipeline.sql.sandbox import Rows, Sandbox
from replay_pipeline.sql.types import described
from replay_pipeline.wording import format_list

_SHUFFLES, _SHOWN = 8, 3
_Way = Literal["with one answer", "with DuckDB's sums", "as written"]
_PRECISION = re.compile(r"(?<=DECIMAL\()\d+")
_INTEGER = re.compile(r"\bU?(TINY|SMALL|BIG)INT\b|\bU?INTEGER\b|\"NULL\"")


class Verdict(NamedTuple):
    """`summary` quotes no row, and `detail` does. A model that is `open` has not been compared, and one that is
    `tied` only as far as the order of its inputs and of its sums leaves its rows alone."""

    status: Literal["equal", "tied", "differs", "failed", "open"]
    summary: str = ""
    detail: str = ""
    rows: int | None = None


@dataclass(frozen=True)
class Comparison:
    graph: Graph
    evaluation: Evaluation
    planner: Planner

    def verdicts(self, wanted: Sequence[str], progress: Callable[[int, int], None] | None) -> dict[str, Verdict]:
        """For these models of dbt's, and those that they read."""
        graph, warehouse = self.graph, self.graph.dbt.warehouse
        found, rows, names = dict[str, Verdict](), dict[str, Rows](), list[str]()
        for name in self._needed(wanted):
            try:
                if name not in warehouse.built:
                    rows[name] = self.evaluation.rows(self.planner.today(InputRef(name)))
                elif all(each in rows or each in names for each in graph.models[name].inputs):
                    names.append(name)
                else:
                    found[name] = Verdict("open", "one of its inputs cannot be computed.")
            except BuildError:
                continue
        for name, source in graph.config.sources.items():  # a hook may name any
            if name not in rows:
                rows[name] = Rows(self.evaluation.sandbox.empty(source.snapshot_columns), source.snapshot_columns)
        cutoff = self.evaluation.partition.cutoff
        with built_by_dbt(Setup.of(graph.config), warehouse, names, rows, cutoff, progress) as reference:
            return found | {name: self._verdict(name, reference, rows) for name in names}

    def _needed(self, wanted: Sequence[str]) -> list[str]:
        """dbt needs what it knows a model to depend on, even if the compiled SQL does not read it."""
        found, declared = set(wanted), {each.name: each.reads for each in self.graph.dbt.models}
        waiting = list(wanted)
        for name in waiting:
            new = {*declared[name], *self.graph.models[name].inputs} - found if name in declared else set[str]()
            found |= new
            waiting += new
        return [name for name in self.graph.order if name in found]

    def _verdict(self, name: str, reference: Reference, rows: dict[str, Rows]) -> Verdict:
        model, sandbox = self.graph.models[name], self.evaluation.sandbox
        if not all(each in rows for each in model.inputs):
            return Verdict("open", "a model that it reads failed.")
        given, own_error = _Given(self.evaluation.partition, sandbox, model, rows), None
        try:
            ours = given.run()
        except BuildError as error:
            own_error = error
        try:
            theirs = reference.rows(name)
            rows[name] = theirs = sandbox.normalize(theirs.table, model.declared)
        except BuildError as error:
            if isinstance(error, Skipped):
                return Verdict("open", error.problem)
            if own_error or self._breaks_contract(name, given, ours):
                return Verdict("open", "it cannot be built for that partition, here or in dbt.")
            return Verdict("failed", "dbt could not build it.", str(error))
        if own_error:
            return Verdict("open", "dbt builds it, and it fails here.", str(own_error))
        with sandbox.contained():
            verdict = self._compared(name, given, ours, theirs)
        if verdict.status == "equal":
            rows[name] = ours
        return verdict

    def _breaks_contract(self, name: str, given: "_Given", ours: Rows) -> bool:
        """Its checks then keep it from being published."""
        inputs = {**given.rows, name: ours}
        own = (each for check, each in self.graph.checks[name].items() if self.graph.is_contract(name, check))
        usable = (each for each in own if inputs.keys() >= {*each.inputs})
        return any(len(replace(given, model=each, rows=inputs).run().table) for each in usable)

    def _compared(self, name: str, given: "_Given", ours: Rows, theirs: Rows) -> Verdict:
        db, names = given.sandbox.db, [*ours.columns]
        if _shape(ours) != _shape(theirs):
            own, other = ([f"{column} {kind}" for column, kind in each.columns.items()] for each in (ours, theirs))
            odd = [[each for each in one if each not in two] or one for one, two in ((own, other), (other, own))]
            return Verdict("differs", f"It has the columns {format_list(odd[0])}, where dbt has {format_list(odd[1])}.")
        theirs = Rows(theirs.table.rename_columns(names), dict(zip(names, theirs.columns.values(), strict=True)))
        if not (len(ours.table) or len(theirs.table)):
            return Verdict("open", "there are no rows.", rows=0)
        steady = names
        is_same = agree(db, ours, theirs, names)
        for variants in () if is_same else given.reorderings():
            first, *others = variants()
            if (kept := steady_columns(db, first, others, steady)) is None:
                return Verdict(
                    "tied", "Ties decide even its number of rows, so nothing was compared.", rows=len(ours.table)
                )
            is_same, steady = kept != steady and agree(db, ours, theirs, kept), kept
            if is_same:
                break
        if is_same:
            tied = [each for each in names if each not in steady]
            rest = "its other columns" if steady else "its size"
            summary = f"Ties decide {format_list(tied)}, so only {rest} could be compared."
            return Verdict("tied" if tied else "equal", summary * bool(tied), rows=len(ours.table))
        if agree(db, replace(given, way="with DuckDB's sums").run(), theirs, steady):
            summary = "A float sum is exact here, and dbt's last digit shows in its rows, as `round` can make it."
            return Verdict("tied", summary, rows=len(ours.table))
        old, new = (
            Rows(each.table.select(steady or names), {key: ours.columns[key] for key in steady or names})
            for each in (theirs, ours)
        )
        found = compare(db, old, new, self.graph.key(name), _SHOWN)
        summary = f"Against dbt's, it has {found.summary}"
        lines = (_line(db, found.table.slice(place, 1)) for place in range(len(found.table)))
        return Verdict("differs", summary, "\n".join(lines), len(ours.table))


def _shape(rows: Rows) -> list[tuple[str, str]]:
    """A table has no type for a column of NULLs, and no digest tells the sizes of integers or decimals apart."""
    return [(name.lower(), _PRECISION.sub("", _INTEGER.sub("INT", kind))) for name, kind in rows.columns.items()]


def _line(db: duck.Connection, row: pa.Table) -> str:
    side = {"added": "Only here", "removed": "Only in dbt", "changed": "Here"}[row[0][0].as_py()]
    shown = row.drop_columns(["_change", "_copies"])
    named = shown.rename_columns([re.sub(r"__was$", " in dbt", each) for each in shown.column_names])
    return f"{side}: {described(db, named)[:400]}"


@dataclass(frozen=True)
class _Given:
    """A model's inputs as tables. SQL that runs `as written` has its ties and float sums left to DuckDB, as in dbt."""

    partition: Partition
    sandbox: Sandbox
    model: Model
    rows: Mapping[str, Rows]
    conditions: Conditions = AS_IT_IS
    way: _Way = "with one answer"
    timeout: timedelta | None = None

    @property
    def one_answer(self) -> OneAnswer | None:
        if self.way == "as written" or not isinstance(self.model, SqlModel):
            return None
        columns = {read: (*self.rows[read.asset].columns.items(),) for read in self.model.reads}
        answer = self.model.plan(self.sandbox.db, columns, is_reversed=self.conditions.shuffle == 0).one_answer
        if answer and self.way == "with DuckDB's sums":
            return one_answer(Query(self.sandbox.db, self.model.select, self.model.declared, columns), only_ties=True)
        return answer

    def run(self) -> Rows:
        return self.model.run(self)

    def table(self, read: InputRef, wanted: Callable[[str], bool] | None = None) -> pa.Table:
        return shuffled(self.rows[read.asset].table, self.conditions.shuffle)

    def for_all_cutoffs(self, compute: Bulk) -> pa.Table:
        raise AssertionError("only a join asks for this")

    def reorderings(self) -> Iterator[Callable[[], list[Rows]]]:
        """Families of results on reordered inputs. To mix the two ways would excuse a wrong rewriting."""
        for seeds in range(2), range(2, _SHUFFLES):
            yield partial(replace(self, way="with one answer")._results, [None, *seeds])
            yield partial(replace(self, way="as written")._results, [None, *seeds])

    def _results(self, seeds: Sequence[int | None]) -> list[Rows]:
        return [replace(self, conditions=Conditions(shuffle=each)).run() for each in seeds]
