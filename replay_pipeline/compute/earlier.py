"""The rows of `previous.NAME`, `past.NAME` and `CALENDAR.NAME`. Each partition adds to those of the one before it."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from replay_pipeline.compute.recipes import Earlier, Part, Snapshot, Stored
from replay_pipeline.errors import BuildError
from replay_pipeline.project.keys import unqualified
from replay_pipeline.project.times import microseconds
from replay_pipeline.sql.inputs import PARTITION, WINDOW_START
from replay_pipeline.sql.sandbox import Sandbox
from replay_pipeline.timeline.arrays import repeated, to_arrow


class EarlierTables:
    """It keeps the last `past` of each asset, which holds only published rows."""

    def __init__(self) -> None:
        self._kept: dict[object, tuple[Part | None, pa.Table]] = {}

    def table(self, recipe: Earlier, sandbox: Sandbox, read: Callable[[Snapshot | Stored], pa.Table]) -> pa.Table:
        """Parts that were published with other columns are lined up by name."""
        key, labels = (recipe.read, recipe.columns), recipe.read.labels
        if key not in self._kept:
            self._kept[key] = None, sandbox.empty(dict(recipe.columns) | labels)
        known, start = self._kept[key]
        new = list(recipe.parts(after=known))
        if known and (new[0].before if new else recipe.last) != known:
            start = start.from_batches([], start.schema)
        tables = [start]
        for part in new:
            table = read(part.recipe)
            # An empty frame's types are whatever pandas made up.
            if len(table) or start.num_columns <= len(labels):
                table = table.cast(pa.schema(_plain(field, start.schema) for field in table.schema))
                if PARTITION in labels:
                    table = table.append_column(PARTITION, repeated(unqualified(part.key), len(table)))
                if WINDOW_START in labels:
                    starts = to_arrow(np.full(len(table), microseconds(part.start)))
                    table = table.append_column(WINDOW_START, starts.view(start.schema.field(WINDOW_START).type))
                tables.append(table)
        try:
            whole = pa.concat_tables(tables, promote_options="permissive").combine_chunks()
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            problem = f"the earlier partitions of {recipe.asset} were published with other types: {error}."
            raise BuildError(problem, "Restate them with today's definition.") from None
        if labels and whole.schema == start.schema:
            self._kept[key] = recipe.last, whole
        return whole


def _plain(field: pa.Field, template: pa.Schema) -> pa.Field:
    if pa.types.is_dictionary(field.type):
        return field.with_type(pa.string())
    if pa.types.is_timestamp(field.type) and field.type.tz:
        known = template.field(field.name).type if field.name in template.names else field.type
        return field.with_type(pa.timestamp("us", getattr(known, "tz", None) or "UTC"))
    return field
