"""The page that explains an evidence folder to a reviewer. It holds no script, and asks no host for anything."""

from collections.abc import Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

from replay_pipeline import duck
from replay_pipeline.analysis.evidence import check
from replay_pipeline.analysis.report.templates import templates_of

_ROWS, _COLUMNS, _CHARACTERS = 20, 6, 120


class Block(NamedTuple):
    """As many columns of the first rows as fit across a printed page."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str | None]]


def preview(db: duck.Connection, table: check.Table) -> list[Block]:
    cut = f"if(length(@) > {_CHARACTERS}, left(@, {_CHARACTERS}) || '…', @)"
    cells = ", ".join(cut.replace("@", f"{duck.name(name)}::VARCHAR") for name in table.held)
    rows = duck.rows(db, f"SELECT {cells} FROM {check.stored(table.name)} LIMIT {_ROWS}")
    spans = (slice(start, start + _COLUMNS) for start in range(0, len(table.held), _COLUMNS))
    return [Block(table.held[span], [row[span] for row in rows]) for span in spans]


def render(zone: ZoneInfo, **facts: object) -> str:
    environment = templates_of("replay_pipeline.analysis")
    environment.filters.update(
        local=lambda moment: f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S}",
    )
    return environment.get_template("evidence/page.html").render(zone=zone.key, check=check, **facts)
