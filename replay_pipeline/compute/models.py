"""What every kind of model has in common, and the SQL kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import ClassVar, Protocol

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.compute.guard import EARLIER, Select, parse
from replay_pipeline.compute.sandbox import Rows, Sandbox, parameters
from replay_pipeline.errors import BuildError, ProjectError, suggest
from replay_pipeline.project.calendar import Partition
from replay_pipeline.store.blobs import name_for
from replay_pipeline.timeline.rule import Versions

Bulk = Callable[[duck.Connection, Mapping[str, Versions], Sequence[datetime]], pa.Table]


class Inputs(Protocol):
    """A model's inputs for one partition, by the names in its `reads`."""

    partition: Partition
    sandbox: Sandbox

    def table(self, name: str, wanted: Callable[[str], bool] | None = None) -> pa.Table:
        """The rows, perhaps without the columns that are not wanted."""

    def for_all_cutoffs(self, compute: Bulk) -> pa.Table:
        """Compute from the inputs' whole histories, once for all the run's cutoffs."""


@dataclass(eq=False)
class Model(ABC):
    """`text` is the recorded definition. `reads` holds asset names, as `name`, `previous.name` or `past.name`."""

    kind: ClassVar[str]
    suffix: ClassVar[str]

    name: str
    file: str
    text: str
    reads: list[str]
    declared: dict[str, str] = field(default_factory=dict)

    @cached_property
    def definition(self) -> str:
        """The name that the store keeps the text under."""
        return name_for("definitions", self.text.encode(), self.suffix)

    @property
    def inputs(self) -> list[str]:
        """The assets of the same partition that it reads."""
        return [name for name in self.reads if "." not in name]

    @property
    def earlier(self) -> list[str]:
        return [name for name in self.reads if "." in name]

    @cached_property
    def libraries(self) -> list[str]:
        """The distributions, beyond the engine's own, that its result may depend on."""
        return []

    def prepare(self) -> None:  # noqa: B027
        """Load what running it needs. Raises ProjectError."""

    @abstractmethod
    def run(self, inputs: Inputs) -> Rows:
        """Raises BuildError."""

    @abstractmethod
    def columns(
        self, sandbox: Sandbox, inputs: Mapping[str, Mapping[str, str]], partition: Partition
    ) -> dict[str, str] | None:
        """Its output columns, given those of all that it reads, or None where only running it would tell."""


@dataclass(eq=False)
class SqlModel(Model):
    kind = "sql"
    suffix = ".sql"

    select: Select = field(kw_only=True)

    @classmethod
    def parse(
        cls, db: duck.Connection, name: str, file: str, text: str, assets: list[str], declared: Mapping[str, str]
    ) -> "SqlModel":
        select = parse(db, text, file)
        return cls(name, file, text, resolve(select, assets), dict(declared), select=select)

    def run(self, inputs: Inputs) -> Rows:
        tables = {name: inputs.table(name, self.select.wanted) for name in self.reads}
        try:
            return inputs.sandbox.run(self.select, tables, parameters(inputs.partition), self.declared)
        except BuildError as error:
            raise BuildError(f"{self.file}: {error.problem}", error.remedy) from None

    def columns(
        self, sandbox: Sandbox, inputs: Mapping[str, Mapping[str, str]], partition: Partition
    ) -> dict[str, str]:
        try:
            return sandbox.columns(self.select, inputs, parameters(partition), self.declared)
        except BuildError as error:
            place = f"{self.file}{', ' if error.problem.startswith('line ') else ': '}"
            raise ProjectError(place + error.problem, error.remedy or "Correct the SQL.") from None


def resolve(select: Select, assets: list[str]) -> list[str]:
    """The tables that a query reads, under the project's own spelling of each name."""
    known, reads = {asset.lower(): asset for asset in assets}, []
    for table, place in select.reads.items():
        schema, dot, asset = table.rpartition(".")
        if asset not in known or (dot and schema not in EARLIER):
            options = [*assets, *(f"{each}.{asset}" for each in EARLIER for asset in assets if dot)]
            raise ProjectError(f"{place}: there is no source or model {table!r}.", suggest(table, options))
        reads.append(schema + dot + known[asset])
    return reads


def asset_of(read: str) -> str:
    """
    >>> asset_of("previous.balance"), asset_of("orders")
    ('balance', 'orders')
    """
    return read.rpartition(".")[2]
