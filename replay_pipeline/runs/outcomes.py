"""The result of a run for one asset and partition."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from replay_pipeline.project.keys import calendar_of, ranges
from replay_pipeline.store.ledger import Cause, Status
from replay_pipeline.wording import format_list

if TYPE_CHECKING:
    import pyarrow as pa

    from replay_pipeline.compute.checks import CheckResult
    from replay_pipeline.runs.steps import Bridge

CauseFound = tuple[Cause, str]
STOPS_HERE = (
    "it is acknowledged, so the restatement of what it reads stops there. It is backdated until you restate that "
    "partition itself, or acknowledge it again."
)


@dataclass
class Outcome:
    """What happened to one partition of one asset.

    `digest`, `rows`, `columns` and `preview` describe the rows that were just computed.
    `version` and `published_digest` describe the published version.
    `explanation` has a paragraph for each cause, and `sample` has the first rows that differ.
    `preview`, `sample` and the `bridge` to the rerun are filled only if the run was asked for details.
    `unrecorded` says why a rerun could not be written to the ledger, and `caution` what a probe could not try.
    """

    asset: str
    partition: str
    cutoff: datetime
    status: Status
    digest: str | None = None
    rows: int | None = None
    causes: list[Cause] = field(default_factory=list)
    error: str | None = None
    version: int | None = None
    published_digest: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    explanation: list[str] = field(default_factory=list)
    checks: "list[CheckResult]" = field(default_factory=list)
    preview: "pa.Table | None" = None
    sample: "pa.Table | None" = None
    bridge: "Bridge | None" = None
    unrecorded: str | None = None
    caution: str | None = None

    @property
    def built(self) -> bool:
        return self.status not in ("failed", "skipped")

    @property
    def passed(self) -> bool:
        return self.built and self.status != "mismatch"

    @property
    def warnings(self) -> list[str]:
        """What the checks that do not stop publication have found."""
        return [*filter(None, [*(check.problem for check in self.checks if check.is_warning), self.caution])]

    @property
    def next_step(self) -> str | None:
        """What to do about a mismatch."""
        return next(iter(next_steps([self])), None)


def cautions_of(outcomes: Iterable[Outcome]) -> list[str]:
    found: dict[tuple[str, str], list[str]] = {}
    for outcome in (each for each in outcomes if each.caution):
        found.setdefault((outcome.asset, str(outcome.caution)), []).append(outcome.partition)
    return [
        f"{asset} has a warning{f' for {format_list(keys)}' if caution == STOPS_HERE else ''}: {caution}"
        for (asset, caution), keys in found.items()
    ]


def warnings_of(outcomes: Sequence[Outcome]) -> list[str]:
    """A message for each check that found rows and stopped nothing: a warning, or any check in a rerun."""
    found: dict[tuple[str, str, bool], dict[str, str]] = {}
    messages = cautions_of(outcomes)
    for outcome in outcomes:
        for check in (each for each in outcome.checks if each.problem and (each.is_warning or outcome.built)):
            found.setdefault((outcome.asset, check.name, check.is_warning), {})[outcome.partition] = str(check.problem)
    for (asset, _, is_warning), problems in found.items():
        key, problem = list(problems.items())[-1]
        what = "has a warning" if is_warning else "stays published, but fails a check"
        messages.append(f"{asset} {what} for {format_list(list(problems))}:\n  In {key}, {problem}.")
    return messages


def next_steps(outcomes: Iterable[Outcome]) -> list[str]:
    """What to do about the mismatches among a run's outcomes: one step for each calendar and kind of mismatch."""
    own: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        own.setdefault(calendar_of(outcome.partition), []).append(outcome)
    return list(dict.fromkeys(step for each in own.values() for step in _steps(each)))


def _steps(outcomes: list[Outcome]) -> list[str]:
    mismatches = [outcome for outcome in outcomes if outcome.status == "mismatch"]
    intact = [outcome for outcome in mismatches if "storage_damaged" not in outcome.causes]
    steps = []
    if len(intact) < len(mismatches):
        steps.append("Run `replay fsck`, and restore the damaged files from a backup.")
    if unstable := [outcome for outcome in intact if "nondeterministic" in outcome.causes]:
        steps.append(f"Run `replay probe {_range(unstable)}` to find what the model depends on; fix it, then restate.")
    if changed := [outcome for outcome in intact if "nondeterministic" not in outcome.causes]:
        first, keys = changed[0], {outcome.partition for outcome in changed}
        kept = dict.fromkeys(
            each.asset for each in outcomes if each.status == "acknowledged" and each.partition in keys
        )
        also = f" Restating may also publish the acknowledged {format_list(list(kept))}: see with --dry-run." * bool(
            kept
        )
        steps.append(
            f"The published version is unchanged. See the rows with `replay diff {first.asset} {first.partition}`, "
            "and what moved them with `replay explain`. "
            f"To publish them, run `replay restate {_range(changed)} --reason ...`; "
            f"to keep what is published, run `replay acknowledge` with the same options.{also}"
        )
    return steps


def _range(outcomes: list[Outcome]) -> str:
    keys = [outcome.partition for outcome in sorted(outcomes, key=lambda outcome: outcome.cutoff)]
    assets = dict.fromkeys(outcome.asset for outcome in outcomes)
    return " ".join([*ranges(keys), *(f"--select {asset}" for asset in assets)])
