"""What Dagster shows about one outcome."""

import json
from typing import Any

import dagster as dg

from replay_pipeline.compute.checks import CheckResult
from replay_pipeline.orchestration import display, names
from replay_pipeline.orchestration.store_id import STORE_ID
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import spell
from replay_pipeline.runs.outcomes import Outcome

Metadata = dict[str, Any]
_PREVIEW_ROWS = 5
_VERDICTS = {
    "published": "Published, and read back as it was computed.",
    "restated": "Restated, and read back as it was computed. Earlier versions stay readable.",
    "match": "The rerun equals what was published.",
    "acknowledged": "The rerun differs from what was published, in the way that was acknowledged.",
    "mismatch": "The rerun differs from what was published.",
}


def of_materialization(outcome: Outcome, store_id: str | None) -> Metadata:
    """It describes what stands published, so the rows of a rerun that differs are left to the check."""
    metadata: Metadata = {
        "status": outcome.status,
        "version": outcome.version,
        "digest": outcome.published_digest,
        "cutoff": spell(outcome.cutoff),
        STORE_ID: store_id,
    }
    if outcome.digest == outcome.published_digest:
        metadata["dagster/partition_row_count"] = outcome.rows
        metadata["dagster/column_schema"] = display.schema(outcome.columns)
        if outcome.preview:
            metadata["preview"] = display.sample(outcome.preview.slice(0, _PREVIEW_ROWS))
    return present(metadata)


def verdict(outcome: Outcome) -> str:
    causes = f" Causes: {', '.join(outcome.causes)}." if outcome.causes and not outcome.passed else ""
    return _VERDICTS[outcome.status] + causes


def of_comparison(config: Config, outcome: Outcome) -> Metadata:
    return present(
        {
            "status": outcome.status,
            "causes": ", ".join(outcome.causes) or None,
            "explanation": _explanation(outcome),
            "differing_rows": display.sample(outcome.sample) if outcome.sample else None,
            "next_step": _next_step(config, outcome),
            "version": outcome.version,
            "published_digest": outcome.published_digest,
            "rerun_digest": None if outcome.status in ("published", "restated") else outcome.digest,
        }
    )


def of_check(check: CheckResult) -> Metadata:
    sample = display.sample(check.sample) if check.sample else None
    return present({"problem": check.problem, "rows_found": check.rows, "sample": sample})


def _explanation(outcome: Outcome) -> str | dg.TableMetadataValue | None:
    """Dagster joins the lines of a text, which a model's diff does not survive."""
    lines = [line for paragraph in outcome.explanation for line in paragraph.splitlines()]
    if any(line.startswith("@@") for line in lines):
        return display.table([{"explanation": line} for line in lines])
    return "\n".join(lines) or None


def _next_step(config: Config, outcome: Outcome) -> str | None:
    if outcome.passed or {"storage_damaged", "nondeterministic"} & set(outcome.causes):
        return outcome.next_step
    options = {"from": outcome.partition, "to": outcome.partition, "select": [outcome.asset], "reason": "..."}
    restate, acknowledge = (names.prefixed(config, job) for job in ("restate", "acknowledge"))
    return (
        f"The published version is unchanged. To publish the new rows, launch the job {restate}; "
        f"to keep what is published, launch {acknowledge}. Both take {json.dumps(options)}. "
        f"`replay diff {outcome.asset} {outcome.partition}` prints every row that differs."
    )


def present(metadata: Metadata) -> Metadata:
    return {
        name: dg.MetadataValue.text(each) if isinstance(each, str) else each
        for name, each in metadata.items()
        if each is not None
    }
