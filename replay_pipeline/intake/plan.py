"""What a commit would do to a history, and which published partitions that would change."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from replay_pipeline.intake.workspace import Workspace
from replay_pipeline.store.history import History
from replay_pipeline.timeline.series import Series


@dataclass(frozen=True)
class Plan:
    """`before` and `after` are the versions of at least the rows that it touches. `write` stores its files, and
    returns the fields that name them in the commit."""

    before: str
    after: str
    earliest: datetime | None
    added: int
    write: Callable[[], dict[str, Any]]


def backdated(work: Workspace, history: History, plan: Plan) -> list[str]:
    """The published partitions whose snapshot the plan changes, each within the scope that it was published for."""
    scopes: dict[tuple[str, ...] | None, dict[str, datetime]] = {}
    for key, seal in history.sealed.items():
        if plan.earliest is not None and seal.cutoffs[key] >= plan.earliest:
            scopes.setdefault(tuple(seal.tenants) if seal.tenants else None, {})[key] = seal.cutoffs[key]
    changed: dict[str, datetime] = {}
    for tenants, cutoffs in scopes.items():
        before, after = (
            Series(work.db, threading.RLock(), work.ranked(query).within(tenants), cutoffs.values())
            for query in (plan.before, plan.after)
        )
        changed |= {key: cutoff for key, cutoff in cutoffs.items() if before.digest(cutoff) != after.digest(cutoff)}
        before.close()
        after.close()
    return sorted(changed, key=changed.__getitem__)
