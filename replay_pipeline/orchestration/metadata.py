"""What Dagster shows about one outcome."""

import json
from typing import Any

import dagster as dg

from replay_pipeline.compute.checks import CheckResult
from replay_pipeline.orchestration import display, names
from replay_pipeline.project.keys import BASE, calendar_of, unqualified
from replay_pipeline.project.loading import Config
from replay_pipeline.project.times import format_time
from replay_pipeline.runs.audit.repairs import Repair
from replay_pipeline.runs.outcomes import Outcome
from replay_pipeline.runs.steps import Bridge, Sums
from replay_pipeline.store.history import Revocation
from replay_pipeline.store.ledger import LedgerEntry
from replay_pipeline.store.maintenance import Erasure
from replay_pipeline.wording import format_list

Metadata = dict[str, Any]
_STEPS = 5


def of_decision(entry: LedgerEntry | Revocation | None) -> Metadata:
    """Who restated, acknowledged or revoked, when and why."""
    return (
        without_none({"reason": entry.reason, "author": entry.author, "decided_at": format_time(entry.at)})
        if entry
        else {}
    )


def of_erasure(entry: LedgerEntry | Erasure | None) -> Metadata:
    return (
        without_none({"erasure": entry.reason, "erased_by": entry.author, "erased_at": format_time(entry.at)})
        if entry
        else {}
    )


def with_causes(sentence: str, outcome: Outcome) -> str:
    return f"{sentence} Causes: {', '.join(outcome.causes)}." if outcome.causes and not outcome.passed else sentence


def of_comparison(outcome: Outcome, next_step: str | None, context: Metadata) -> Metadata:
    """The metadata of `rerun_checks`."""
    return without_none(
        {
            "status": outcome.status,
            **context,
            "causes": ", ".join(outcome.causes) or None,
            **of_difference(outcome),
            "next_step": next_step,
            "version": outcome.version,
            "published_digest": outcome.published_digest,
            "rerun_digest": None if outcome.status in ("published", "restated") else outcome.digest,
        }
    )


def of_difference(outcome: Outcome) -> Metadata:
    """What a rerun has seen, and the ledger does not hold."""
    rows = display.sample(outcome.sample) if outcome.sample else None
    steps = _steps(outcome.bridge) if outcome.bridge and outcome.bridge.steps else None
    found = {"error": outcome.error, "largest_steps": steps, "explanation": _explanation(outcome)}
    return without_none(found | {"differing_rows": rows})


def _steps(bridge: Bridge) -> dg.TableMetadataValue:
    def line(label: str, sums: Sums, rows: str, *, signed: bool = False) -> Metadata:
        figures = {f"sum of {name}": bridge.spelled(name, sums.get(name, 0), signed=signed) for name in bridge.moved}
        return {"step": label, **figures, "rows": rows}

    old, new = bridge.ends
    return display.table(
        [
            line(old, bridge.before, f"{bridge.rows_before:,}"),
            *(line(each.label, each.effects, each.rows, signed=True) for each in bridge.largest(_STEPS)),
            line(new, bridge.after, f"{bridge.rows_after:,}"),
        ]
    )


def of_check(check: CheckResult) -> Metadata:
    sample = display.sample(check.sample) if check.sample else None
    return without_none({"problem": check.problem, "sample": sample})


def _explanation(outcome: Outcome) -> str | dg.TableMetadataValue | None:
    """Dagster shows a text on one line, which makes a diff unreadable. So a diff becomes a table of lines."""
    lines = [line for paragraph in outcome.explanation for line in paragraph.splitlines()]
    if any(line.startswith("@@") for line in lines):
        return display.table([{"explanation": line} for line in lines])
    return "\n".join(lines) or None


def repair_step(config: Config, repair: Repair) -> str:
    options: Metadata = {} if (calendar := calendar_of(repair.first)) == BASE else {"calendar": calendar}
    options |= {
        "from": unqualified(repair.first),
        "to": unqualified(repair.last),
        "select": repair.select,
        "reason": "...",
    }
    restate, acknowledge = (names.prefixed(config, job) for job in ("restate", "acknowledge"))
    beyond = {
        "Restating also publishes the acknowledged {} anew.": repair.acknowledged,
        "It reaches {} too, where their rows then differ.": repair.readers,
        "It carries into the later partitions of {}.": repair.later,
        "It carries into {}, except where that is acknowledged.": repair.elsewhere,
    }
    return " ".join(
        [
            f"The published version is unchanged. To keep it, launch the job {acknowledge}.",
            f"To publish the new rows, launch {restate}.",
            *(sentence.format(format_list(assets, most=40)) for sentence, assets in beyond.items() if assets),
            f"Both jobs take {json.dumps(options)}.",
        ]
    )


def without_none(metadata: Metadata) -> Metadata:
    return {name: each for name, each in metadata.items() if each is not None}
