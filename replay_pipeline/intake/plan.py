"""What a commit would do to a history."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from replay_pipeline.intake.workspace import Workspace


@dataclass(frozen=True)
class Plan:
    """`before` and `after` are the versions of the rows that it may touch, and `untouched` any that they leave out.

    `write` stores its files, and returns the fields that name them in the commit.
    """

    before: str
    after: str
    earliest: datetime | None
    added: int
    write: Callable[[], dict[str, Any]]
    untouched: str | None = None

    def whole(self, work: Workspace) -> list[str]:
        """All the source's versions, before and after."""
        return [work.union(each, self.untouched) if self.untouched else each for each in (self.before, self.after)]
