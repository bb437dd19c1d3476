"""One HTML page on a whole project. It holds no script, and asks no host for anything.

A tenant's page is built from the project's names and rules, the partitions' states and the tenant's own rows. The
template is given nothing else, so there is nothing for it to withhold.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from replay_pipeline import clock, wording
from replay_pipeline.analysis.report import charts, sources, states
from replay_pipeline.analysis.report.audit_trail import AuditTrail
from replay_pipeline.analysis.report.bridges import waterfalls
from replay_pipeline.analysis.report.hindsight import Hindsight, measure
from replay_pipeline.analysis.report.own_backdating import OwnBackdating
from replay_pipeline.analysis.report.templates import templates_of
from replay_pipeline.analysis.report.tenants import tenants_of
from replay_pipeline.errors import UsageError
from replay_pipeline.options import require_writable
from replay_pipeline.project.keys import BASE, by_calendar, unqualified
from replay_pipeline.project.settings import format_offset
from replay_pipeline.runs.audit.removed import removed_assets
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.wording import count

_PROJECT_FIELDS = ("name", "start", "timezone")


def write_report(workspace: Workspace, tenants: Sequence[str], file: Path, *, hindsight: bool = False) -> None:
    """Replaces the file whole, so that a page that is being served is never half there."""
    if file.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"-o {file}: the report is an HTML page.", "End its name in .html.")
    require_writable(file)
    if hindsight and tenants:
        raise UsageError("A model's rows are not one tenant's, so its page cannot show them.", "Leave out --hindsight.")
    page = _render(workspace, tenants, measure(workspace) if hindsight else None)
    with tempfile.TemporaryDirectory(prefix=".replay-", dir=file.parent) as scratch:
        draft = Path(scratch, "report.html")
        draft.write_text(page, encoding="utf-8", errors="replace")
        os.replace(draft, file)


def _worded(seconds: float) -> str:
    """On a page of counts, 15m would read as millions.

    >>> _worded(900), _worded(60)
    ('15 minutes', '1 minute')
    """
    text = wording.roughly(seconds)
    number, unit = text[:-1], {"s": "second", "m": "minute", "h": "hour", "d": "day"}[text[-1]]
    return f"{number} {unit}{'' if number == '1' else 's'}"


def _extent(keys: Collection[str]) -> str:
    """
    >>> _extent(["2026-03-09", "close.2026-03-01", "2026-03-10"])
    '2 partitions, 2026-03-09 to 2026-03-10, and 1 partition of close, 2026-03-01'
    """
    return ", and ".join(
        f"{count(len(own), 'partition')}{'' if name == BASE else f' of {name}'}, "
        + " to ".join(dict.fromkeys(map(unqualified, (own[0], own[-1]))))
        for name, own in by_calendar(sorted(keys)).items()
    )


def _render(workspace: Workspace, named: Sequence[str], hindsight: Hindsight | None) -> str:
    config, graph, store, now = workspace.config, workspace.graph, workspace.store, clock.now()
    tenants = tenants_of(config, store, named)
    closed = {name: calendar.between(None, None, now) for name, calendar in config.calendars.items()}
    removed = [] if named else sorted(removed_assets(graph, store, [*chain(*closed.values())]))
    counts = OwnBackdating(workspace, tenants) if tenants else None
    environment = templates_of(__name__)
    environment.filters.update(
        duration=format_offset,
        extent=_extent,
        roughly=_worded,
        figure=wording.figure,
        percent=wording.percent,
        local=lambda moment: f"{moment.astimezone(config.calendar.zone):%Y-%m-%d %H:%M}",
    )
    return environment.get_template("page.html").render(
        project={name: getattr(config.settings.project, name) for name in _PROJECT_FIELDS},
        now=now,
        tenants=tenants,
        states=states.STATES,
        charts=charts,
        calendars=[
            states.partition_states(graph.on(name), store, own, removed, counts)
            for name, own in closed.items()
            if own and graph.on(name).order
        ],
        no_states=Counter(),
        removed=removed,
        hindsight=hindsight,
        records=AuditTrail() if tenants else AuditTrail.read(config, store),
        waterfalls=partial(waterfalls, workspace),
        sources=[sources.profile(workspace, name, tenants) for name in config.sources],
    )
