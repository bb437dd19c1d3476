"""The seed kind of model: the same rows in every partition, which its definition holds.

So it keeps dbt's types, a plan shows an edit to it, and a pinned rerun needs no file.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from duckdb.sqltypes import DuckDBPyType

from replay_pipeline import duck
from replay_pipeline.models.model import Model, ModelInputs
from replay_pipeline.project.calendar import Partition
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.sandbox import Rows, Sandbox
from replay_pipeline.sql.types import output_columns


def seed_text(db: duck.Connection, table: str) -> str:
    """A line of JSON with the columns' types, and one for each row with its values as text. Raises BuildError."""
    relation = db.sql(f"FROM {table}")
    columns, expressions = output_columns(list(zip(relation.columns, relation.types, strict=True)), {})
    lines = f"SELECT to_json([{', '.join(f'{duck.name(name)}::VARCHAR' for name in columns)}])::VARCHAR AS line"
    rows = f"{lines} FROM (SELECT {', '.join(expressions)} FROM {table})"
    (text,) = duck.row(db, f"SELECT string_agg(chr(10) || line, '' ORDER BY line) FROM ({rows})")
    return f"{json.dumps(columns)}{text or ''}"


@dataclass(eq=False)
class SeedModel(Model):
    kind = "seed"
    suffix = ".jsonl"

    _rows: Rows | None = field(default=None, init=False, repr=False)

    @property
    def is_constant(self) -> bool:
        return True

    def run(self, inputs: ModelInputs) -> Rows:
        if self._rows is None:
            kinds, lines = self._columns, duck.text(self.text.partition("\n")[2])
            values = (
                f"cells[{place}]::{kind} AS {duck.name(name)}" for place, (name, kind) in enumerate(kinds.items(), 1)
            )
            cells = (
                f"SELECT line::JSON::VARCHAR[] AS cells FROM unnest(string_split({lines}, chr(10))) AS lines(line) "
                "WHERE line <> ''"
            )
            table = inputs.sandbox.db.sql(f"SELECT {', '.join(values)} FROM ({cells})").to_arrow_table()
            self._rows = inputs.sandbox.normalize(table, self.declared or kinds)
        return self._rows

    def columns(
        self, sandbox: Sandbox, inputs: Mapping[InputRef, Mapping[str, str]], partition: Partition
    ) -> dict[str, str]:
        return self.declared or self._columns

    @property
    def _columns(self) -> dict[str, str]:
        """A recorded type is put into SQL only once DuckDB has read it as one."""
        kinds = json.loads(self.text.partition("\n")[0])
        return {name: str(DuckDBPyType(kind)) for name, kind in kinds.items()}
