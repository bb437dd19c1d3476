"""What an ingest tells about each delivery."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from replay_pipeline.project.keys import BASE, by_calendar, in_time_order, unqualified
from replay_pipeline.wording import format_list

NAMED, _APART = 12, 4


@dataclass(frozen=True)
class Ingested:
    """The result of ingesting one delivery.

    `backdated` lists the published partitions that it changed. `clock` is a warning that the history has entries later
    than this machine's clock. An `error` that `may_quote_erased` rows is for the user's eyes, and is kept nowhere.
    """

    source: str
    file: str
    status: Literal["stored", "deferred", "unchanged", "revoked", "refused", "reread"]
    rows: int | None = None
    added: int = 0
    backdated: list[str] = field(default_factory=list)
    error: str | None = None
    note: str | None = None
    clock: str | None = None
    may_quote_erased: bool = False

    @property
    def warning(self) -> str | None:
        """The message that the user must see, if there is one."""
        return "\n".join(filter(None, (backdated([self]) if self.backdated else self.error, self.clock))) or None


def backdated(results: Sequence[Ingested]) -> str:
    """One warning for some backdated deliveries. If there are many, it does not say which changed what."""
    subjects = [f"The reread of {each.source}" if each.status == "reread" else each.file for each in results]
    lines = [
        f"{subject} is backdated: it changes what was known for {describe_partitions(each.backdated, NAMED)}."
        for subject, each in zip(subjects, results, strict=True)
    ]
    if len(lines) > _APART:
        keys = sorted({key for each in results for key in each.backdated}, key=in_time_order)
        lines = [f"{format_list(subjects)} are backdated: they change what was known for {describe_partitions(keys)}."]
    return "\n".join([*lines, "What is published stays as it is. `replay verify` shows what now differs."])


def describe_partitions(keys: Sequence[str], most: int = 6) -> str:
    listed = (
        format_list([*map(unqualified, own)], most) + ("" if calendar == BASE else f" of {calendar}")
        for calendar, own in by_calendar(keys).items()
    )
    return f"the published partition{'s' if len(keys) > 1 else ''} {', and '.join(listed)}"
