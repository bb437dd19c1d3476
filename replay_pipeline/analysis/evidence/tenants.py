"""Narrow the evidence to some tenants' rows."""

from collections.abc import Iterator, Sequence

from replay_pipeline.analysis.evidence.lineage import Lineage, Node
from replay_pipeline.compute.recipes import Earlier, Snapshot
from replay_pipeline.errors import UsageError
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.store.ledger import LineageNode, ModelBuild
from replay_pipeline.store.storage import Pin
from replay_pipeline.timeline.tenants import tenant_filter

LEAVE_OUT = "Leave out --tenant, and the folder has the rows of every tenant that the result read."


def tenant_column(lineage: Lineage, source: str) -> str | None:
    """Of a source, also one that has left the project."""
    deliveries = lineage.state.store.history(source).deliveries
    return next((each.meaning.tenant for each in reversed(deliveries) if each.meaning.tenant), None)


def narrowing(lineage: Lineage, node: Node, tenants: Sequence[str]) -> str | None:
    """The condition for the rows of a table that is written to the folder. None if it is written whole."""
    if not tenants:
        return None
    config, asset = lineage.state.config, node.read.asset
    is_source = node.kind == "source" or _is_earlier_source(node)
    if is_source and not tenant_column(lineage, asset):
        return None
    if not (is_source or node.sql) and (source := _source_of_others(lineage, node, tenants)):
        problem = f"{node.read} is taken as given, and its rows may depend on other tenants' rows of {source}."
        raise UsageError(problem, LEAVE_OUT)
    if {source.tenant for source in config.sources.values()}.intersection(node.columns):
        return tenant_filter(config, asset, [*node.columns], tenants)
    if is_source:
        raise UsageError(f"{node.read} has no tenant column, so it may hold other tenants' values.", LEAVE_OUT)
    return None


def _is_earlier_source(node: Node) -> bool:
    parts = node.recipe.parts() if isinstance(node.recipe, Earlier) else []
    return bool(parts) and all(isinstance(part.recipe, Snapshot) for part in parts)


def _source_of_others(lineage: Lineage, node: Node, tenants: Sequence[str]) -> str | None:
    """A source that the table was made from, and that was read for more than these tenants."""
    wider = {name for name, pin in _pins_behind(lineage, node) if not (pin.tenants and {*pin.tenants} <= {*tenants})}
    return min((name for name in wider if tenant_column(lineage, name)), default=None)


def _pins_behind(lineage: Lineage, node: Node) -> Iterator[tuple[str, Pin]]:
    """An asset that is read from other partitions counts with all its versions, in every partition."""
    store, seen = lineage.state.store, set[str | LineageNode]()
    waiting = [(lineage.ledger, LineageNode(node.read.asset, node.record))] if node.record else []
    assets = [node.read.asset] if isinstance(node.recipe, Earlier) and node.recipe.last else []
    while waiting or assets:
        if assets:
            if (asset := assets.pop()) not in seen:
                seen.add(asset)
                ledgers = map(store.ledger, store.partitions())
                waiting += [(each, LineageNode(asset, one)) for each in ledgers for one in each.versions(asset)]
            continue
        ledger, own = waiting.pop()
        if own not in seen:
            seen.add(own)
            yield from own.version.own_pins(own.asset).items()
            waiting += [(ledger, each) for each in ledger.built_from(own)]
            earlier = own.version.earlier if isinstance(own.version, ModelBuild) else {}
            assets += [InputRef.parse(name).asset for name in earlier]
