"""How a delivery or a revocation would change a history, worked out before anything is stored."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from replay_pipeline.intake.context import IngestContext


@dataclass(frozen=True)
class CommitPlan:
    """`before` and `after` are queries for the versions of the rows that the commit may change. `untouched` is a query
    for the other versions, if those two leave any out.

    `write` stores the commit's files, and returns the commit's fields that name them.
    """

    before: str
    after: str
    earliest: datetime | None
    added: int
    write: Callable[[], dict[str, Any]]
    untouched: str | None = None

    def whole(self, ctx: IngestContext) -> list[str]:
        """All the source's versions, before and after."""
        return [ctx.union(each, self.untouched) if self.untouched else each for each in (self.before, self.after)]
