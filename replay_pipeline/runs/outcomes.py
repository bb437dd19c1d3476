"""What a run says about one asset and partition."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import pyarrow as pa

    from replay_pipeline.compute.checks import CheckResult

Status = Literal["published", "match", "acknowledged", "mismatch", "restated", "failed", "skipped"]
Cause = Literal[
    "backdated_input", "code_changed", "engine_changed", "nondeterministic", "storage_damaged", "undetermined"
]


@dataclass
class Outcome:
    """`digest`, `rows`, `columns` and `preview` are of the rows just computed; `version` and `published_digest` of
    what stands published. `explanation` has a paragraph for each cause, and `sample` the first rows that differ.
    `preview` and `sample` are filled only where a run is asked for details."""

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

    @property
    def built(self) -> bool:
        return self.status not in ("failed", "skipped")

    @property
    def passed(self) -> bool:
        return self.built and self.status != "mismatch"

    @property
    def next_step(self) -> str | None:
        """What to do about a mismatch."""
        if self.status != "mismatch":
            return None
        where = f"--from {self.partition} --to {self.partition} --select {self.asset}"
        if "storage_damaged" in self.causes:
            return "Run `replay fsck`, and restore the damaged files from a backup."
        if "nondeterministic" in self.causes:
            return f"Run `replay probe {where}` to find what the model depends on; mend it, then restate."
        return (
            f"The published version is unchanged. See the rows with `replay diff {self.asset} {self.partition}`. "
            f"To publish them, run `replay restate {where} --reason ...`; "
            "to keep what is published, run `replay acknowledge` with the same options."
        )
