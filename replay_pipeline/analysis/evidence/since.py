"""What has changed, since a version was computed, in the data behind one of its tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from replay_pipeline.analysis.evidence.lineage import Lineage, Node
from replay_pipeline.analysis.evidence.redaction import Redaction
from replay_pipeline.analysis.evidence.tenants import tenant_column
from replay_pipeline.analysis.report.text import cleaned
from replay_pipeline.compute.recipes import Earlier, Snapshot
from replay_pipeline.store.history import Delivery, Reread, Revocation
from replay_pipeline.store.ledger import LineageNode, ModelBuild
from replay_pipeline.store.storage import Pin
from replay_pipeline.traversal import inputs_first


@dataclass(frozen=True)
class LaterChange:
    """A commit that changed what a source has at a cutoff that was read. `files` were delivered or revoked."""

    kind: str
    source: str
    at: datetime
    files: list[str]
    author: str | None
    reason: str | None


def changed_since(lineage: Lineage, node: Node, redaction: Redaction) -> list[LaterChange]:
    """Oldest first. Where only some tenants were read, no file is named: it may be named after another."""
    history, reads = lineage.state.store.history, [*_reads(lineage, node)]
    scoped = {source for source, _, pin, _ in reads if pin.tenants and tenant_column(lineage, source)}
    commits = {
        (source, commit.position): commit
        for source, key, pin, join in reads
        for commit in history(source).backdating(key, pin.position, join)
    }

    def described(source: str, commit: Delivery | Revocation | Reread) -> LaterChange:
        about = (
            [history(source).commits[at - 1] for at in commit.revokes] if isinstance(commit, Revocation) else [commit]
        )
        files = (
            redaction.file(source, each.origin) for each in about if isinstance(each, Delivery) and source not in scoped
        )
        author = None if isinstance(commit, Delivery) else cleaned(commit.author)
        reason = redaction.reason(commit.reason) if isinstance(commit, Revocation) else None
        return LaterChange(commit.kind, source, commit.at, [*filter(None, files)], author, reason)

    return sorted((described(source, commit) for (source, _), commit in commits.items()), key=lambda each: each.at)


def restated_since(lineage: Lineage, earlier: Earlier) -> dict[str, int]:
    """The newest version of each partition of which an older one was read."""
    read, ledger = dict(earlier.restated), lineage.state.store.ledger
    newest = {part.key: len(ledger(part.key).versions(earlier.asset)) for part in earlier.parts()}
    return {key: number for key, number in newest.items() if number > read.get(key, 1)}


def _reads(lineage: Lineage, node: Node) -> Iterator[tuple[str, str, Pin, str | None]]:
    """Each source, partition, pin and join that is behind a table and behind none of its inputs in the folder."""
    key, asset = lineage.evaluation.partition.key, node.read.asset
    if isinstance(node.recipe, Snapshot):
        yield node.recipe.asset, key, node.recipe.pin, None
        return
    if isinstance(earlier := node.recipe, Earlier):
        read, ledger = dict(earlier.restated), lineage.state.store.ledger
        versions = [(part.key, ledger(part.key).versions(asset)[read.get(part.key, 1) - 1]) for part in earlier.parts()]
        behind = [(own, each) for own, version in versions for each in ledger(own).lineage(asset, version)]
    elif node.record and not node.inputs:
        behind = [(key, each) for each in inputs_first(LineageNode(asset, node.record), lineage.ledger.built_from)]
    else:
        return
    for own, each in behind:
        join = each.asset if isinstance(each.version, ModelBuild) and each.version.is_join else None
        yield from ((source, own, pin, join) for source, pin in each.version.own_pins(each.asset).items())
