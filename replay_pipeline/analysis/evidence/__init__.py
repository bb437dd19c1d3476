"""A folder in which a reviewer can recompute one published version, with nothing but Python and DuckDB."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from replay_pipeline import clock, duck
from replay_pipeline.analysis.evidence import check, page
from replay_pipeline.analysis.evidence.lineage import Lineage
from replay_pipeline.analysis.evidence.notes import notes_on
from replay_pipeline.analysis.evidence.output import drafted, files_in, is_archive
from replay_pipeline.analysis.evidence.records import Records
from replay_pipeline.analysis.evidence.reserved import Reserved
from replay_pipeline.analysis.evidence.script import standalone_script
from replay_pipeline.analysis.evidence.tables import TableWriter
from replay_pipeline.errors import BuildError, Outdated
from replay_pipeline.project.calendar import Partition
from replay_pipeline.runs.audit.versions import version_of
from replay_pipeline.runs.libraries import installed
from replay_pipeline.runs.planning.evaluators import open_evaluator
from replay_pipeline.runs.planning.state import RunState
from replay_pipeline.runs.workspace import Workspace
from replay_pipeline.sql.sandbox import parameters

_SHARE = 0.35


@dataclass(frozen=True)
class Evidence:
    """`checksum` stands for every file in the folder, and check.py prints it too. `columns` are by Parquet file."""

    path: Path
    is_archive: bool
    title: str
    rows: int
    checksum: str
    notes: list[str]
    columns: dict[str, list[str]]


def write_evidence(
    workspace: Workspace, partition: Partition, asset: str, number: int | None, tenants: Sequence[str], output: Path
) -> Evidence:
    """The output appears only once its own check has passed."""
    store = workspace.store
    if store.maintenance.unfinished:
        problem = "An erasure is unfinished, so the evidence might hold what it is to remove."
        raise BuildError(problem, "Run the same `replay erase` again.")
    version, partition = version_of(store, partition, asset, number), store.as_recorded(partition)
    title = f"{asset} for {partition.key}, version {version.version}"
    with drafted(output, Reserved(workspace.config, Path(store.files.location))) as folder:
        with open_evaluator(workspace, [partition.cutoff]) as evaluator, evaluator.partition(partition) as evaluation:
            lineage = Lineage(RunState(workspace, [partition]), evaluation, asset, version)
            tables, notes = _fill(folder, lineage, title, version.version, tenants)
        _require_passing(folder, title)
        if store.is_outdated(by_erasure=True):
            raise Outdated
        checksum, columns = (
            check.sha256(folder / check.CHECKSUMS),
            {each.file: each.held for each in tables if each.file},
        )
        return Evidence(output, is_archive(output), title, tables[-1].rows, checksum, notes, columns)


def _fill(
    folder: Path, lineage: Lineage, title: str, version: int, tenants: Sequence[str]
) -> tuple[list[check.Table], list[str]]:
    """Returns the tables, and the notes."""
    config, partition = lineage.state.config, lineage.evaluation.partition
    zone, times = config.calendar.zone, {name: each.isoformat() for name, each in parameters(partition).items()}
    with duck.connect(share=_SHARE, threads=1) as db:
        items = TableWriter(check.Engine(db, folder, zone.key, times), lineage, tenants).write()
        blocks = page.preview(db, items[-1].table)
    records = Records.read(lineage, items, tenants)
    notes = [*notes_on(items, records, version, tenants)]
    tables = [asdict(each.table) for each in items]
    texts = {
        check.CONTENTS: _json(
            {"title": title, "notes": notes, "time_zone": zone.key, "parameters": times, "tables": tables}
        ),
        "records.json": _json(asdict(records)),
        "check.py": standalone_script(),
        "index.html": page.render(
            zone,
            project=config.name,
            partition=partition,
            version=version,
            tenants=tenants,
            items=items,
            records=records,
            notes=notes,
            blocks=blocks,
            now=clock.now(),
            duckdb=installed("duckdb"),
        ),
    }
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode(errors="replace"))
    checksums = "".join(f"{check.sha256(file)}  {name}\n" for name, file in files_in(folder).items())
    (folder / check.CHECKSUMS).write_bytes(checksums.encode())
    return [each.table for each in items], notes


def _json(document: object) -> str:
    return json.dumps(document, indent=2, default=lambda moment: moment.isoformat()) + "\n"


def _require_passing(folder: Path, title: str) -> None:
    with duck.connect(share=_SHARE, threads=1) as db:
        try:
            list(check.verify(db, folder))
        except (check.Failed, duck.Error) as error:
            if duck.out_of_memory(error):
                raise
            problem = f"The evidence for {title} does not pass its own check: {duck.reason(error)}"
            raise BuildError(problem, "Nothing was written. `replay verify --pinned` tells more.") from None
