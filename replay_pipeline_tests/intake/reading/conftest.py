import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pytest

from replay_pipeline import duck
from replay_pipeline.errors import InputError
from replay_pipeline.intake.reading import ReadResult, read_input
from replay_pipeline.intake.reading.reshaping import guarded
from replay_pipeline.project.sources import ReadSettings


@dataclass
class Reader:
    """Reads text or bytes as a file, or an Arrow table as it is. Values come back as DuckDB prints them."""

    db: duck.Connection
    folder: Path

    def open(
        self,
        content: Any,
        columns: dict[str, str],
        name: str = "f.csv",
        zone: str = "UTC",
        time_column: str | None = None,
        event_time: str | None = None,
        query: str | None = None,
        **settings: Any,
    ) -> AbstractContextManager[ReadResult]:
        rest = (name, ReadSettings(columns=columns, **settings), ZoneInfo(zone))
        options = {"time_column": time_column, "event_time": event_time, "rounds_up": True}
        options["query"] = query and guarded(self.db, query, "the query")
        if not isinstance(content, str | bytes):
            return read_input(self.db, content, *rest, **options)
        file = self.folder / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_input(self.db, file, *rest, **options)

    def rows(self, *args: Any, **settings: Any) -> list[tuple[str | None, ...]]:
        with self.open(*args, **settings) as reading:
            rows = duck.rows(self.db, "SELECT _record, COLUMNS(* EXCLUDE _record)::VARCHAR FROM incoming")
        assert [row[0] for row in rows] == list(range(1, reading.rows + 1))
        return [row[1:] for row in rows]

    def refusal(self, *args: Any, **settings: Any) -> InputError:
        with pytest.raises(InputError) as raised, self.open(*args, **settings):
            pass
        return raised.value


@pytest.fixture(scope="module")
def db() -> Iterator[duck.Connection]:
    with duck.connect() as connection:
        yield connection


@pytest.fixture
def read(db: duck.Connection, tmp_path: Path) -> Iterator[Reader]:
    yield Reader(db, tmp_path)
    assert duck.rows(db, "SHOW ALL TABLES") == []


@pytest.fixture
def xlsx() -> Callable[..., bytes]:
    from openpyxl import Workbook

    def write(**sheets: list[Any]) -> bytes:
        workbook = Workbook()
        workbook.remove(workbook.active)
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        workbook.save(content := io.BytesIO())
        return content.getvalue()

    return write
