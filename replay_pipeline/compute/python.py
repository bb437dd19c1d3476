"""The Python kind of model: DataFrames in, a DataFrame out."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib.metadata import packages_distributions, version
from typing import Self

import pyarrow as pa

from replay_pipeline.compute.discovery import Function, ModelSource
from replay_pipeline.compute.importing import ONE_AT_A_TIME, ImportedModel
from replay_pipeline.compute.inputs import InputRef
from replay_pipeline.compute.models import Model, ModelInputs
from replay_pipeline.compute.sandbox import Rows, Sandbox
from replay_pipeline.errors import BuildError, ProjectError, suggest
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.decorator import Run

_RUN = "run"
# A model that reads another file for each partition is imported anew after this many, or each record would list all.
_MOST_FILES_KEPT = 20
_distributions = cache(packages_distributions)


@dataclass(eq=False)
class PythonModel(Model):
    kind = "python"
    suffix = ".py"

    source: ModelSource = field(kw_only=True)
    takes_run: bool = field(kw_only=True)
    zone: str = field(kw_only=True)
    _imported: ImportedModel | None = field(default=None, init=False, repr=False)

    @classmethod
    def of(
        cls, source: ModelSource, function: Function, assets: list[str], declared: Mapping[str, str], zone: str
    ) -> Self:
        file = source.file
        wanted = (name for name, optional in function.parameters.items() if not optional or name in assets)
        reads = {InputRef(name): function.line for name in wanted if name != _RUN} | function.earlier
        for read, line in reads.items():
            if read.asset not in assets:
                problem = f"{file.shown}, line {line}: there is no source or model {read.asset!r}."
                raise ProjectError(problem, suggest(read.asset, [*assets, _RUN]))
        return cls(
            function.name,
            file.shown,
            source.text,
            list(reads),
            dict(declared),
            source=source,
            takes_run=_RUN in function.parameters,
            zone=zone,
        )

    @cached_property
    def libraries(self) -> list[str]:
        imported = {name for package in self.source.packages for name in _distributions().get(package, ())}
        if version("pandas").startswith("2."):  # it takes its zone rules from pytz
            imported.add("pytz")
        return sorted({"python", "pandas", "numpy", *imported})

    def prepare(self) -> None:
        self._import()

    def run(self, inputs: ModelInputs) -> Rows:
        try:
            return self.compute(inputs.table, inputs.partition, inputs.sandbox)
        except ProjectError as error:  # a lenient graph has not imported it before
            raise BuildError(error.problem, error.remedy) from None

    def compute(self, table_of: Callable[[InputRef], pa.Table], partition: Partition, sandbox: Sandbox) -> Rows:
        """`table_of` gives the rows for each of its `reads`."""
        import pandas as pd

        from replay_pipeline.compute.frames import as_pandas, from_frame, to_frame

        tables, schemas = {each: table_of(each) for each in self.reads if not each.lookback}, list[pa.Schema]()

        def read(name: str) -> pd.DataFrame:
            if (wanted := InputRef.parse(name)) not in self.reads:
                remedy = f'List it in the decorator: @replay_pipeline.model({wanted.lookback}=["{wanted.asset}"]).'
                raise BuildError(f"{name} is not among what {self.name} is known to read.", remedy)
            with imported.files.paused():
                table = tables[wanted] if wanted in tables else table_of(wanted)
            schemas.append(table.schema)
            return to_frame(table, self.zone)

        # The frames are made in turn too, or they would be made under the pandas options of another model.
        with ONE_AT_A_TIME:
            imported = self._import()
            arguments: dict[str, object] = {name: read(name) for name in self.inputs}
            if self.takes_run:
                times = (partition.cutoff, partition.start, partition.end)
                as_of, start, end = (pd.Timestamp(at).tz_convert(self.zone) for at in times)
                seed = int.from_bytes(hashlib.sha256(partition.key.encode()).digest()[:4]) >> 1
                arguments[_RUN] = Run(partition.key, as_of, start, end, partition.date, seed, read)
            with imported.running():
                frame = as_pandas(result := imported.function(**arguments))
            files = imported.files.checksums()
            if imported.files.added_since_first_run() > _MOST_FILES_KEPT:
                self._imported = None
            with self._named_in_errors():
                if frame is None:
                    raise BuildError(
                        f"it returned {type(result).__name__}.", "Return a pandas DataFrame, or a Polars one."
                    )
                table = from_frame(frame, schemas)
        with self._named_in_errors():
            return replace(sandbox.normalize(table, self.declared), files=files)

    def columns(
        self, sandbox: Sandbox, inputs: Mapping[InputRef, Mapping[str, str]], partition: Partition
    ) -> dict[str, str] | None:
        return self.declared or None

    def _import(self) -> ImportedModel:
        with ONE_AT_A_TIME:
            self._imported = self._imported or ImportedModel(self.source, self.name)
            return self._imported

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except BuildError as error:
            raise BuildError(f"{self.file}: {self.name}: {error.problem}", error.remedy) from None
