"""What a reviewer needs to reproduce a published result."""

from pathlib import Path

from replay_pipeline.analysis.evidence import Evidence, write_evidence
from replay_pipeline.api.attempts import attempted
from replay_pipeline.api.context import ProjectContext
from replay_pipeline.options import Location, Names, names_of
from replay_pipeline.runs.workspace import Workspace


@attempted
def evidence(
    project: ProjectContext,
    workspace: Workspace,
    asset: str,
    key: str,
    output: Location,
    *,
    version: int | None = None,
    tenant: Names = None,
    calendar: str | None = None,
) -> Evidence:
    """Write a new folder or .zip for a published version, by default the newest. It warns of what is not shown."""
    partition = project.partition(key, asset, calendar)
    written = write_evidence(
        workspace.on(partition.calendar), partition, asset, version, names_of(tenant), Path(output)
    )
    for note in written.notes:
        project.warn(note)
    return written
