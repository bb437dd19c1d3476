"""What Dagster shows about one outcome."""

import json
from collections.abc import Sequence
from typing import Any

import dagster as dg

from replay_pipeline.compute.checks import CheckResult
from replay_pipeline.orchestration import display, names
from replay_pipeline.orchestration.store_id import STORE_ID
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import format_time
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.store.history import Revocation
from replay_pipeline.store.ledger import LedgerEntry
from replay_pipeline.store.maintenance import Erasure

Metadata = dict[str, Any]
DECIDED_AT, ERASED_AT = "decided_at", "erased_at"
_PREVIEW_ROWS = 5
_VERDICTS = {
    "published": "Published, and read back as it was computed.",
    "restated": "Restated, and read back as it was computed. Earlier versions stay readable.",
    "match": "The rerun equals what was published.",
    "acknowledged": "The rerun differs from what was published, in the way that was acknowledged.",
    "mismatch": "The rerun differs from what was published.",
}


def of_materialization(outcome: Outcome, store_id: str | None, decision: LedgerEntry | None) -> Metadata:
    """Describes the published version. If a rerun gave other rows, only the check shows them."""
    metadata: Metadata = {
        "status": outcome.status,
        "version": outcome.version,
        **of_decision(decision),
        "digest": outcome.published_digest,
        "cutoff": format_time(outcome.cutoff),
        STORE_ID: store_id,
    }
    if outcome.digest == outcome.published_digest:
        metadata["dagster/partition_row_count"] = outcome.rows
        metadata["dagster/column_schema"] = display.schema(outcome.columns)
        if outcome.preview:
            metadata["preview"] = display.sample(outcome.preview.slice(0, _PREVIEW_ROWS))
    return without_none(metadata)


def of_decision(entry: LedgerEntry | Revocation | None) -> Metadata:
    """Who restated, acknowledged or revoked, when and why."""
    return (
        without_none({"reason": entry.reason, "author": entry.author, DECIDED_AT: format_time(entry.at)})
        if entry
        else {}
    )


def of_erasure(entry: LedgerEntry | Erasure | None) -> Metadata:
    if not entry:
        return {}
    return without_none({"erasure": entry.reason, "erased_by": entry.author, ERASED_AT: format_time(entry.at)})


def verdict(outcome: Outcome) -> str:
    if outcome.version is None:
        return "The partition's ledger cannot be read."
    return with_causes(_VERDICTS[outcome.status], outcome)


def with_causes(sentence: str, outcome: Outcome) -> str:
    return f"{sentence} Causes: {', '.join(outcome.causes)}." if outcome.causes and not outcome.passed else sentence


def of_comparison(outcome: Outcome, next_step: str | None, context: Metadata) -> Metadata:
    """The metadata of the check `reproducible`, for a project's assets and for `rerun_checks` alike."""
    return without_none(
        {
            "status": outcome.status,
            **context,
            "causes": ", ".join(outcome.causes) or None,
            "explanation": _explanation(outcome),
            "differing_rows": display.sample(outcome.sample) if outcome.sample else None,
            "next_step": next_step,
            "version": outcome.version,
            "published_digest": outcome.published_digest,
            "rerun_digest": None if outcome.status in ("published", "restated") else outcome.digest,
        }
    )


def of_check(check: CheckResult) -> Metadata:
    sample = display.sample(check.sample) if check.sample else None
    return without_none({"problem": check.problem, "rows_found": check.rows, "sample": sample})


def _explanation(outcome: Outcome) -> str | dg.TableMetadataValue | None:
    """Dagster shows a text on one line, which makes a diff unreadable. So a diff becomes a table of lines."""
    lines = [line for paragraph in outcome.explanation for line in paragraph.splitlines()]
    if any(line.startswith("@@") for line in lines):
        return display.table([{"explanation": line} for line in lines])
    return "\n".join(lines) or None


def next_step(config: Config, outcome: Outcome, select: Sequence[str]) -> str | None:
    """`select` has the assets that must be restated or acknowledged together with the outcome's."""
    if outcome.passed or {"storage_damaged", "nondeterministic"} & set(outcome.causes):
        return outcome.next_step
    return (
        f"{restate_or_acknowledge(config, outcome.partition, outcome.partition, select)} "
        f"`replay diff {outcome.asset} {outcome.partition}` prints every row that differs."
    )


def restate_or_acknowledge(config: Config, first: str, last: str, select: Sequence[str]) -> str:
    options = {"from": first, "to": last, "select": [*select], "reason": "..."}
    restate, acknowledge = (names.prefixed(config, job) for job in ("restate", "acknowledge"))
    return (
        f"The published version is unchanged. To publish the new rows, launch the job {restate}; "
        f"to keep what is published, launch {acknowledge}. Both take {json.dumps(options)}."
    )


def without_none(metadata: Metadata) -> Metadata:
    """Drops the fields that are None, and marks strings as plain text."""
    return {
        name: dg.MetadataValue.text(each) if isinstance(each, str) else each
        for name, each in metadata.items()
        if each is not None
    }
