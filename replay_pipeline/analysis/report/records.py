"""What people did to published partitions, and the deliveries that did not simply go in. Newest first."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePosixPath

from replay_pipeline.analysis.report.audience import Audience
from replay_pipeline.project.loading import Config
from replay_pipeline.project.s3 import is_s3
from replay_pipeline.store import Store
from replay_pipeline.store.history import Commit, Delivery, History, Refusal, Revocation
from replay_pipeline.timeline.gaps import open_refusals


@dataclass
class Amendment:
    """The ledger's entries of one day that share a kind, an author and a reason: as a rule, one command."""

    state: str
    author: str
    reason: str
    at: datetime
    partitions: set[str] = field(default_factory=set)
    assets: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Incident:
    """`touched` are the published partitions whose snapshot it changed."""

    kind: str
    source: str
    file: str
    at: datetime
    explanation: str | None
    touched: list[str]


def amendments(config: Config, store: Store) -> list[Amendment]:
    found: dict[tuple[object, ...], Amendment] = {}
    store.read_ahead()
    for key in store.partitions():
        for entry in store.ledger(key).entries:
            if entry.kind == "build":
                continue
            restated = entry.kind == "restate"
            assets = entry.versions or [name for name, each in entry.reruns.items() if each.status == "acknowledged"]
            if assets:
                what = ("restated" if restated else "acknowledged", entry.author, entry.reason or "")
                day = entry.at.astimezone(config.calendar.zone).date()
                amendment = found.setdefault((*what, day), Amendment(*what, entry.at))
                amendment.partitions.add(key)
                amendment.assets.update(assets)
    return sorted(found.values(), key=lambda each: each.at, reverse=True)


def incidents(config: Config, store: Store, audience: Audience) -> list[Incident]:
    """Refusals that still leave a gap come before the rest, so that no limit on the list hides them."""
    found = []
    for name, source in config.sources.items():
        history, visible = store.history(name), audience.sees_files_of(source)
        unmended = {refusal.position for refusal in open_refusals(config, name, history)}
        for commit in history.commits:
            if isinstance(commit, Refusal):
                kind = "refused" if commit.position in unmended else "refused, now settled"
                # A driver's message may name the host or the user.
                explanation, touched = commit.problem if visible and not source.url else None, []
            elif isinstance(commit, Revocation):
                kind, explanation, touched = "revoked", commit.reason, commit.backdated
            elif isinstance(commit, Delivery) and (commit.backdated or commit.deferred):
                kind, explanation, touched = "deferred" if commit.deferred else "backdated", None, commit.backdated
            else:
                continue
            found.append(Incident(kind, name, _files(history, commit, visible), commit.at, explanation, touched))
    return sorted(found, key=lambda each: (each.kind == "refused", each.at), reverse=True)


def _files(history: History, commit: Commit, visible: bool) -> str:
    if isinstance(commit, Revocation):
        return ", ".join(dict.fromkeys(_files(history, history.commits[at - 1], visible) for at in commit.revokes))
    if not visible or not isinstance(commit, Delivery | Refusal):
        return f"delivery {commit.position}"
    path = PurePosixPath(commit.origin.path)
    # A folder outside the project is the machine's business, and may have come from the environment.
    return path.name if is_s3(commit.origin.path) or path.is_absolute() or ".." in path.parts else str(path)
