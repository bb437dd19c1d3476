"""Narrow the evidence to some tenants' rows."""

from collections.abc import Sequence

from replay_pipeline.analysis.evidence.lineage import Lineage, Node
from replay_pipeline.errors import UsageError
from replay_pipeline.timeline.tenants import tenant_filter

LEAVE_OUT = "Leave out --tenant, and the folder has the rows of every tenant that the result read."


def tenant_column(lineage: Lineage, node: Node) -> str | None:
    """Of a source, also one that has left the project."""
    deliveries = lineage.state.store.history(node.read.asset).deliveries
    return next((each.meaning.tenant for each in reversed(deliveries) if each.meaning.tenant), None)


def narrowing(lineage: Lineage, node: Node, tenants: Sequence[str]) -> str | None:
    """The condition for the rows of a table that is written to the folder. None if it is written whole."""
    config, asset = lineage.state.config, node.read.asset
    is_source = node.kind == "source" or (node.kind == "earlier" and asset in config.sources)
    if not tenants or (is_source and not tenant_column(lineage, node)):
        return None
    if {source.tenant for source in config.sources.values()}.intersection(node.columns):
        return tenant_filter(config, asset, [*node.columns], tenants)
    if node.kind == "seed" or (node is lineage.root and node.sql):
        return None
    raise UsageError(f"{node.read} has no tenant column, so it may hold other tenants' values.", LEAVE_OUT)
