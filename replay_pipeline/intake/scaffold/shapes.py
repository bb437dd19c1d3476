"""Recognize a table that needs a `query`, from its headers and first rows, before its columns are typed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from replay_pipeline.intake.reading import queries
from replay_pipeline.intake.reading.inference import OpenTable, open_table
from replay_pipeline.intake.reading.staging import MISSING
from replay_pipeline.intake.scaffold.matrices import Matrix
from replay_pipeline.intake.scaffold.sample_files import SampleFiles
from replay_pipeline.project.columns import header_key

Rows = Sequence[Sequence[str | None]]
_ROWS = 500
_VALUE = re.compile(r"[-+]?[\d.]*\d[-+\d.,:/ TZeE]*")


@dataclass(frozen=True)
class Shape:
    """`settings` read the file, and `roles` are those that the shape decides. `labels` are columns of the key."""

    settings: dict[str, Any]
    questions: tuple[str, ...] = ()
    roles: dict[str, Any] = field(default_factory=dict)
    labels: tuple[str, ...] = ()

    @property
    def table(self) -> str:
        """What a further query selects from."""
        return f"(\n{self.settings['query']}\n)" if "query" in self.settings else "file"

    def then(self, query: str, question: str, **roles: Any) -> "Shape":
        settings = self.settings | {"query": query}
        return replace(self, settings=settings, questions=(*self.questions, question), roles=self.roles | roles)


def find_shape(files: SampleFiles, settings: dict[str, Any]) -> Shape:
    with open_table(files.sample, settings, files.name_of(files.sample)) as table:
        found = {name: table.settings[name] for name in ("records", "sheet") if name in table.settings}
        chosen = tuple(each for each in table.warnings if "the longest" in each.lower())
        shape = _of_table(Shape(settings | found, chosen), table, is_dated=files.available is not None)
        labels = [each for each in files.labels if header_key(each) not in map(header_key, table.cells.headers)]
    if labels:
        query = queries.select({label: queries.from_path(label) for label in labels}, shape.table, star=True)
        shape = shape.then(
            query, f"Is {' + '.join(labels)} part of each row? The query takes it from the folder's name."
        )
    return replace(shape, labels=files.labels)


def _of_table(shape: Shape, table: OpenTable, *, is_dated: bool) -> Shape:
    headers, paths = table.cells.headers, table.cells.nested()
    if events := queries.ChangeEvents(paths):
        return _change_events(shape, events)
    if any(path[1:] for path in paths):
        # A key that is null in some records and an object in others is only the latter.
        leaves = [path for path in paths if not any(other[: len(path)] == path for other in paths if other != path)]
        query = queries.select({"_".join(path): queries.nested(path) for path in leaves})
        return shape.then(query, "Are these the fields that you need? The query takes each nested one as a column.")
    rows = table.texts(_ROWS)
    if matrix := Matrix.of(headers, rows):
        if matrix.has_vintages and not is_dated:
            question = (
                "Is each dated column the whole table as it was published then? The query makes rows of them, "
                "and takes "
                "the end of each date as its availability. If the dates say when things happened, change available."
            )
            return shape.then(matrix.query("vintage", at_end=True), question, available="vintage", kind="dump")
        question = (
            "Do the columns' dates say when things happened? The query makes a row of each. If they say when the "
        )
        return shape.then(
            matrix.query("date", at_end=False), question + 'values were published, set available = { column = "date" }.'
        )
    if table.cells.padded and _is_data(headers, rows):
        question = "Is the first row data? The draft assumes so. Give the columns better names, but keep their order."
        return replace(shape, settings=shape.settings | {"header": False}, questions=(*shape.questions, question))
    if table.cells.padded and _has_units(rows):
        return shape.then(queries.WITHOUT_UNITS, "Does the row under the header hold units? The query leaves it out.")
    return shape


def _change_events(shape: Shape, events: queries.ChangeEvents) -> Shape:
    own = {"change_time": events.time, "change_position": events.sequence, "change_is_delete": events.deleted}
    query = queries.select(events.values | {name: value for name, value in own.items() if value})
    question = (
        "Are these Debezium's change events? The query takes each row from after, or from before for a delete, and "
        "counts it from ts_ms. Debezium may write dates and decimals as numbers or base64; convert those here."
    )
    revision = {"revision": "change_position"} if events.sequence else {}
    return shape.then(query, question, available="change_time", retracted="change_is_delete", kind="log", **revision)


def _valued(rows: Rows) -> list[int]:
    """The columns that hold only numbers or times."""
    columns = ([cell for cell in column if cell and cell not in MISSING] for column in zip(*rows, strict=True))
    return [index for index, cells in enumerate(columns) if cells and all(map(_VALUE.fullmatch, cells))]


def _is_data(headers: Sequence[str], rows: Rows) -> bool:
    return bool(valued := _valued(rows)) and all(_VALUE.fullmatch(headers[index]) for index in valued)


def _has_units(rows: Rows) -> bool:
    firsts = [rows[0][index] for index in _valued(rows[1:])]
    words = [cell for cell in firsts if cell and cell not in MISSING]
    return bool(words) and not any(_VALUE.fullmatch(cell) for cell in words) and (len(rows) > 2 or len(words) > 1)
