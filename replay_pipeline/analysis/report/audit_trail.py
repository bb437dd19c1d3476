"""Restatements, acknowledgements, erasures, and deliveries that were refused, revoked, deferred or backdated.

These cannot be attributed to one tenant, so a tenant's report never reads them.
"""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePosixPath

from replay_pipeline.project.loading import Config
from replay_pipeline.project.s3 import is_s3
from replay_pipeline.store import StoreView
from replay_pipeline.store.history import Commit, Delivery, History, Refusal, Reread, Revocation
from replay_pipeline.store.ledger import AssetVersion
from replay_pipeline.store.maintenance import Erasure
from replay_pipeline.store.refusals import problem_of
from replay_pipeline.timeline.gaps import open_refusals


@dataclass
class Amendment:
    """The ledger's entries of one day that share a kind, an author and a reason: as a rule, one command.

    `versions` has what they published, by partition and asset.
    """

    state: str
    author: str
    reason: str
    at: datetime
    partitions: set[str] = field(default_factory=set)
    assets: set[str] = field(default_factory=set)
    versions: dict[tuple[str, str], AssetVersion] = field(default_factory=dict)


@dataclass(frozen=True)
class Incident:
    """`touched` are the published partitions whose snapshot it changed."""

    kind: str
    source: str
    file: str
    at: datetime
    explanation: str | None
    touched: list[str]


@dataclass(frozen=True)
class AuditTrail:
    """The lists have the newest first. `descriptions` are those of the sources."""

    amendments: list[Amendment] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    descriptions: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def read(cls, config: Config, store: StoreView) -> "AuditTrail":
        descriptions = {name: source.description for name, source in config.sources.items()}
        return cls(_amendments(config, store), _incidents(config, store), descriptions)


def _amendments(config: Config, store: StoreView) -> list[Amendment]:
    found: dict[tuple[object, ...], Amendment] = {}

    def add(state: str, author: str, reason: str | None, at: datetime) -> Amendment:
        what, day = (state, author, reason or ""), at.astimezone(config.calendar.zone).date()
        return found.setdefault((*what, day), Amendment(*what, at))

    for erasure in (each for each in store.maintenance.entries if isinstance(each, Erasure)):
        add("erased", erasure.author, erasure.reason, erasure.at).assets.add(store.names.today(erasure.source))
    store.read_ahead()
    for key in store.partitions():
        for entry in store.ledger(key).entries:
            if entry.kind == "build":
                continue
            accepted = [name for name, each in entry.reruns.items() if each.status == "acknowledged"]
            assets = entry.versions or [*accepted, *entry.retired, *(asset for asset, _ in entry.erased)]
            if assets:
                state = {"restate": "restated", "erase": "erased"}.get(entry.kind, "acknowledged")
                amendment = add(state, entry.author, entry.reason, entry.at)
                amendment.partitions.add(key)
                amendment.assets.update(assets)
                amendment.versions |= {(key, name): each for name, each in entry.versions.items()}
    return sorted(found.values(), key=lambda each: each.at, reverse=True)


def _incidents(config: Config, store: StoreView) -> list[Incident]:
    """Refusals that still leave a gap come before the rest, so that no limit on the list hides them."""
    found = []
    for name, source in config.sources.items():
        history = store.history(name)
        still_open = {refusal.position for refusal in open_refusals(config, name, history)}
        for commit in history.commits:
            if isinstance(commit, Refusal):
                kind = "refused" if commit.position in still_open else "refused, now settled"
                # A driver's message may name the host or the user.
                explanation, touched = None if source.url else problem_of(store.blobs, commit), []
            elif isinstance(commit, Revocation):
                kind, explanation, touched = "revoked", commit.reason, commit.backdated
            elif isinstance(commit, Reread):
                kind, explanation, touched = "reread", None, commit.backdated
            elif isinstance(commit, Delivery) and (commit.backdated or commit.deferred):
                kind, explanation, touched = "deferred" if commit.deferred else "backdated", None, commit.backdated
            else:
                continue
            found.append(Incident(kind, name, _files(history, commit), commit.at, explanation, touched))
    return sorted(found, key=lambda each: (each.kind == "refused", each.at), reverse=True)


def _files(history: History, commit: Commit) -> str:
    if isinstance(commit, Revocation):
        return ", ".join(dict.fromkeys(_files(history, history.commits[at - 1]) for at in commit.revokes))
    if not isinstance(commit, Delivery | Refusal):
        return "all deliveries" if isinstance(commit, Reread) else f"delivery {commit.position}"
    return shown_path(commit.origin.path)


def shown_path(text: str) -> str:
    """A folder outside the project is the machine's business, and may have come from the environment."""
    path = PurePosixPath(text)
    return path.name if is_s3(text) or path.is_absolute() or ".." in path.parts else str(path)
