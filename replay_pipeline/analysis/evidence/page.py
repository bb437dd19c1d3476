"""The page that explains an evidence folder to a reviewer. It holds no script, and asks no host for anything."""

from collections.abc import Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined

from replay_pipeline import duck
from replay_pipeline.analysis.evidence import check
from replay_pipeline.analysis.report.text import cleaned
from replay_pipeline.wording import count, format_list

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
    environment = Environment(
        loader=PackageLoader("replay_pipeline.analysis", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=count,
        listing=format_list,
        number="{:,}".format,
        local=lambda moment: f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S}",
        cleaned=cleaned,
    )
    return environment.get_template("evidence/page.html").render(zone=zone.key, check=check, **facts)
