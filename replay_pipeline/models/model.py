"""What every kind of model has in common, and the SQL kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np
import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.errors import BuildError, ProjectError, suggest
from replay_pipeline.models.conditions import Conditions
from replay_pipeline.project.calendar import Partition
from replay_pipeline.sql.guard import Select
from replay_pipeline.sql.inputs import LOOKBACKS, InputRef
from replay_pipeline.sql.macros import Library
from replay_pipeline.sql.passes.one_answer import OneAnswer
from replay_pipeline.sql.passes.query import TIE, Columns, Query, in_order
from replay_pipeline.sql.plan import Plan
from replay_pipeline.sql.sandbox import Rows, Sandbox, parameters
from replay_pipeline.store.blobs import name_for
from replay_pipeline.store.ledger import ModelBuild, Result
from replay_pipeline.timeline.arrays import to_arrow
from replay_pipeline.timeline.as_of import RowVersions

Bulk = Callable[[duck.Connection, Mapping[str, RowVersions], Sequence[datetime]], pa.Table]


class ModelInputs(Protocol):
    """A model's inputs for one partition, for each of its `reads`."""

    @property
    def partition(self) -> Partition: ...

    @property
    def sandbox(self) -> Sandbox: ...

    @property
    def conditions(self) -> Conditions: ...

    @property
    def timeout(self) -> timedelta | None: ...

    @property
    def one_answer(self) -> OneAnswer | None:
        """The SQL to run in the place of a SQL model's own, if any."""

    def table(self, read: InputRef, wanted: Callable[[str], bool] | None = None) -> pa.Table:
        """The rows, perhaps without the columns that are not wanted."""

    def for_all_cutoffs(self, compute: Bulk) -> pa.Table:
        """Compute from the inputs' whole histories, once for all the run's cutoffs."""


@dataclass(eq=False)
class Model(ABC):
    """`text` is the recorded definition."""

    kind: ClassVar[str]
    suffix: ClassVar[str]

    name: str
    file: str
    text: str
    reads: list[InputRef]
    declared: dict[str, str] = field(default_factory=dict)

    @cached_property
    def definition(self) -> str:
        """The name that the store keeps the text under."""
        return name_for("definitions", self.text.encode(), self.suffix)

    def made(self, version: Result) -> bool:
        """Whether this is the definition that a version records."""
        return isinstance(version, ModelBuild) and (version.definition, version.declared) == (
            self.definition,
            self.declared,
        )

    @property
    def inputs(self) -> list[str]:
        """The assets of the same partition that it reads."""
        return [read.asset for read in self.reads if not read.lookback]

    @property
    def earlier(self) -> list[InputRef]:
        return [read for read in self.reads if read.lookback]

    @property
    def is_constant(self) -> bool:
        """Whether it has the same rows in every partition."""
        return False

    @cached_property
    def libraries(self) -> list[str]:
        """The distributions, beyond the engine's own, that its result may depend on."""
        return []

    def prepare(self, timeout: timedelta | None) -> None:  # noqa: B027
        """Load what running it needs. Raises ProjectError."""

    @abstractmethod
    def run(self, inputs: ModelInputs) -> Rows:
        """Raises BuildError."""

    @abstractmethod
    def columns(
        self, sandbox: Sandbox, inputs: Mapping[InputRef, Mapping[str, str]], partition: Partition
    ) -> dict[str, str] | None:
        """Its output columns, given those of all that it reads, or None where only running it would tell."""


@dataclass(eq=False)
class SqlModel(Model):
    kind = "sql"
    suffix = ".sql"

    select: Select = field(kw_only=True)
    _plans: dict[object, Plan] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def parse(
        cls,
        db: duck.Connection,
        name: str,
        file: str,
        sql: str,
        assets: list[str],
        declared: Mapping[str, str],
        library: Library,
    ) -> "SqlModel":
        select, text = library.parse(db, sql, file)
        return cls(name, file, text, resolve(select, assets), dict(declared), select=select)

    @property
    def is_constant(self) -> bool:
        return not (self.reads or self.select.parameters)

    def plan(
        self, db: duck.Connection, inputs: Mapping[InputRef, Columns | None], *, is_reversed: bool = False
    ) -> Plan:
        """Two threads that race find the same."""
        if (key := (is_reversed, *inputs.items())) not in self._plans:
            self._plans[key] = Plan.of(Query(db, self.select, self.declared, inputs, is_reversed))
        return self._plans[key]

    def run(self, inputs: ModelInputs) -> Rows:
        tables = {read: inputs.table(read, self.select.wanted) for read in self.reads}
        answer = inputs.one_answer
        for read in answer.ordered if answer else ():
            numbers = to_arrow(np.arange(len(tables[read])))
            tables[InputRef(in_order(str(read)))] = tables[read].append_column(TIE, numbers)
        try:
            with inputs.sandbox.limited(inputs.timeout):
                select = answer.select if answer else self.select
                return inputs.sandbox.run(select, tables, parameters(inputs.partition), self.declared)
        except BuildError as error:
            raise BuildError(f"{self.file}: {error.problem}", error.remedy) from None

    def columns(
        self, sandbox: Sandbox, inputs: Mapping[InputRef, Mapping[str, str]], partition: Partition
    ) -> dict[str, str]:
        try:
            return sandbox.columns(self.select, inputs, parameters(partition), self.declared)
        except BuildError as error:
            place = f"{self.file}{', ' if error.problem.startswith('line ') else ': '}"
            raise ProjectError(place + error.problem, error.remedy or "Correct the SQL.") from None


@dataclass(eq=False)
class RefusedModel(Model):
    """It cannot be replayed. It stays in the graph, so that the others can be built and it is never just missing."""

    kind = "refused"
    suffix = ".sql"

    error: ProjectError = field(kw_only=True)

    def run(self, inputs: ModelInputs) -> Rows:
        raise BuildError(self.error.problem, self.error.remedy)

    def columns(self, sandbox: Sandbox, inputs: Mapping[InputRef, Mapping[str, str]], partition: Partition) -> None:
        return None


def resolve(select: Select, assets: list[str]) -> list[InputRef]:
    """The tables that a query reads, under the project's own spelling of each name.

    The `assets` include each CALENDAR.NAME that may be read.
    """
    known, reads = {asset.lower(): asset for asset in assets}, []
    for table, place in select.reads.items():
        if (read := InputRef.parse(table)).calendar and table in known:
            reads.append(InputRef.parse(known[table]))
        elif read.asset in known and not read.calendar:
            reads.append(InputRef(known[read.asset], read.lookback))
        else:
            own = [each for each in assets if "." not in each]
            earlier = (str(InputRef(asset, lookback)) for lookback in LOOKBACKS for asset in own)
            near = suggest(table, [*assets, *earlier] if "." in table else own)
            raise ProjectError(f"{place}: there is no source or model {table!r}.", near)
    return reads
