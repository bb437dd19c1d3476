"""The Python kind of model: DataFrames in, a DataFrame out."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import packages_distributions
from pathlib import Path

import pyarrow as pa

from replay_pipeline.compute.discovery import Function, ModelFile, imported_packages, with_helpers
from replay_pipeline.compute.importing import Code
from replay_pipeline.compute.models import Inputs, Model, asset_of
from replay_pipeline.compute.sandbox import Rows, Sandbox
from replay_pipeline.errors import BuildError, ProjectError, suggest
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.marker import Run

_RUN = "run"
_distributions = cache(packages_distributions)


@dataclass(eq=False)
class PythonModel(Model):
    kind = "python"
    suffix = ".py"

    source: ModelFile = field(kw_only=True)
    code: Code = field(kw_only=True)
    takes_run: bool = field(kw_only=True)
    zone: str = field(kw_only=True)

    @classmethod
    def of(
        cls,
        root: Path,
        file: ModelFile,
        function: Function,
        assets: list[str],
        declared: Mapping[str, str],
        code: Code,
        zone: str,
    ) -> "PythonModel":
        reads = {
            name: function.line for name, optional in function.parameters.items() if not optional or name in assets
        }
        reads.pop(_RUN, None)
        for read, line in (reads | function.earlier).items():
            if (asset := asset_of(read)) not in assets:
                problem = f"{file.shown}, line {line}: there is no source or model {asset!r}."
                raise ProjectError(problem, suggest(asset, [*assets, _RUN]))
        return cls(
            function.name,
            file.shown,
            with_helpers(root, file),
            [*reads, *function.earlier],
            dict(declared),
            source=file,
            code=code,
            takes_run=_RUN in function.parameters,
            zone=zone,
        )

    @cached_property
    def libraries(self) -> list[str]:
        imported = {name for package in imported_packages(self.source) for name in _distributions().get(package, ())}
        return sorted({"python", "pandas", "numpy", *imported})

    def prepare(self) -> None:
        self.code.function(self.source, self.name)

    def run(self, inputs: Inputs) -> Rows:
        import pandas as pd

        from replay_pipeline.compute.frames import from_frame, to_frame

        function, partition = self.code.function(self.source, self.name), inputs.partition
        schemas: list[pa.Schema] = []

        def read(name: str) -> pd.DataFrame:
            if name not in self.reads:
                kind, _, asset = name.partition(".")
                remedy = f'Name it in the mark: @replay_pipeline.model({kind}=["{asset}"]).'
                raise BuildError(f"{name} is not among what {self.name} is known to read.", remedy)
            table = inputs.table(name)
            schemas.append(table.schema)
            return to_frame(table, self.zone)

        arguments: dict[str, object] = {name: read(name) for name in self.inputs}
        if self.takes_run:
            times = (
                pd.Timestamp(at).tz_convert(self.zone) for at in (partition.cutoff, partition.start, partition.end)
            )
            as_of, start, end = times
            seed = int.from_bytes(hashlib.sha256(partition.key.encode()).digest()[:4]) >> 1
            arguments[_RUN] = Run(partition.key, as_of, start, end, partition.date, seed, read)
        with self.code.running(self.source):
            result = function(**arguments)
        try:
            if not isinstance(result, pd.DataFrame):
                raise BuildError(f"it returned {type(result).__name__}.", "Return a pandas DataFrame.")
            return inputs.sandbox.normalize(from_frame(result, schemas), self.declared)
        except BuildError as error:
            raise BuildError(f"{self.file}: {self.name}: {error.problem}", error.remedy) from None

    def columns(
        self, sandbox: Sandbox, inputs: Mapping[str, Mapping[str, str]], partition: Partition
    ) -> dict[str, str] | None:
        return self.declared or None
