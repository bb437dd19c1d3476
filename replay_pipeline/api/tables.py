"""Each command's result as an Arrow table."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from replay_pipeline import duck
from replay_pipeline.exports import Exported
from replay_pipeline.intake.ingest import Ingested
from replay_pipeline.intake.revoke import Revoked
from replay_pipeline.project.keys import calendar_of, unqualified
from replay_pipeline.project.loading import Config
from replay_pipeline.runs.audit.fsck import Inspection
from replay_pipeline.runs.outcomes import Outcome

if TYPE_CHECKING:
    from replay_pipeline.analysis.plan import Plan
    from replay_pipeline.analysis.probe.models import Finding
    from replay_pipeline.analysis.unit_tests import TestResult
    from replay_pipeline.api.erasing import EraseReport
    from replay_pipeline.maintenance.compacting import Compacted


def _columns(**kinds: Any) -> dict[str, str]:
    types = {str: "VARCHAR", int: "BIGINT", list: "VARCHAR[]"}
    return {name: types[kind] for name, kind in kinds.items()}


def with_calendar(table: pa.Table, config: Config) -> pa.Table:
    """Where a project has several, a row's calendar is a field of its own, and no part of its key or its name."""
    named = next((name for name in ("partition", "model", "asset") if name in table.column_names), None)
    if not (config.settings.calendars and named):
        return table
    values = table[named].to_pylist()
    table = table.set_column(table.column_names.index(named), named, pa.array(map(unqualified, values), pa.string()))
    return table.append_column("calendar", pa.array(map(calendar_of, values), pa.string()))


def of_outcomes(outcomes: list[Outcome]) -> pa.Table:
    columns = _columns(
        asset=str,
        partition=str,
        status=str,
        digest=str,
        rows=int,
        causes=list,
        error=str,
        version=int,
        explanation=list,
        warnings=list,
    )
    return duck.tabulate((vars(each) | {"warnings": each.warnings} for each in outcomes), columns)


def of_ingested(results: list[Ingested]) -> pa.Table:
    columns = _columns(source=str, file=str, status=str, rows=int, added=int, backdated=list, error=str, note=str)
    return duck.tabulate(map(asdict, results), columns)


def of_exported(results: list[Exported]) -> pa.Table:
    columns = _columns(export=str, model=str, status=str, partitions=int, rows=int, error=str)
    return duck.tabulate((vars(each) | {"status": each.status} for each in results), columns)


def of_revoked(result: Revoked) -> pa.Table:
    return duck.tabulate([asdict(result)], _columns(source=str, file=str, delivery=int, backdated=list))


def of_inspection(inspection: Inspection) -> pa.Table:
    return duck.tabulate(
        map(asdict, inspection.damage), _columns(file=str, problem=str, partitions=list, assets=list, remedy=str)
    )


def of_findings(findings: "list[Finding]") -> pa.Table:
    columns = _columns(asset=str, status=str, depends_on=list, partitions=list, explanation=list, sample=list)
    return duck.tabulate(map(asdict, findings), columns)


def of_plan(plan: "Plan") -> pa.Table:
    span = _columns(first=str, last=str, partitions=int)
    column = _columns(column=str, change=str, type_before=str, type_after=str) | {"before": "DOUBLE", "after": "DOUBLE"}
    columns = _columns(asset=str, change=str, partitions=int, first=str, last=str) | {"spans": _list_of(span)}
    columns |= _columns(rows_added=int, rows_removed=int, rows_changed=int) | {"columns": _list_of(column)}
    rows = (
        each.fields | {"spans": [*map(asdict, each.spans)], "columns": [*map(asdict, each.columns)]}
        for each in plan.assets
    )
    return duck.tabulate(rows, columns | _columns(error=str))


def _list_of(fields: dict[str, str]) -> str:
    return f"STRUCT({', '.join(f'{duck.name(name)} {kind}' for name, kind in fields.items())})[]"


def of_tests(results: "list[TestResult]") -> pa.Table:
    return duck.tabulate(map(vars, results), _columns(file=str, name=str, model=str, status=str, problem=str))


def of_erasure(report: "EraseReport") -> pa.Table:
    versions = sorted(report.result.versions.values(), key=lambda each: (each.asset, each.partition, each.version))
    columns = _columns(asset=str, partition=str, version=int, status=str, rows_before=int, rows=int)
    return duck.tabulate(map(asdict, versions), columns | _columns(digest_before=str, digest=str, error=str))


def of_compacted(results: "list[Compacted]") -> pa.Table:
    return duck.tabulate(map(asdict, results), _columns(action=str, subject=str, count=int, note=str))
