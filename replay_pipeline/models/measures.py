"""Which of an asset's columns are figures, whose sum means something."""

import re
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from replay_pipeline.models.graph import Graph
from replay_pipeline.models.model import SqlModel
from replay_pipeline.sql.labels import Role, roles_of

NUMBER = re.compile(r"U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)")
Roles = dict[str, Role]
_WHOLE = re.compile(r"\w*INT\w*|DECIMAL\(\d+, ?0\)")
_found = WeakKeyDictionary[Graph, dict[tuple[str, ...], Roles]]()


def measures(graph: Graph, asset: str, columns: Mapping[str, str]) -> list[str]:
    """The numbers among these columns that do not label the asset's rows.

    Its key labels them. If it has none, the columns that it groups by do, and its inputs' labels that it passes on.
    That is only taken of whole numbers: a query often groups by an amount just to carry it along.
    """
    found = _found.setdefault(graph, {})
    if (shape := (asset, *columns)) not in found:
        found[shape] = _roles(graph, asset, [*columns], _upstream_roles(graph, asset))
    labels = {
        name for name, role in found[shape].items() if role == "label" and _WHOLE.fullmatch(columns.get(name, ""))
    }
    labels.update(graph.key(asset))
    return [name for name, kind in columns.items() if NUMBER.fullmatch(kind) and name not in labels]


def _upstream_roles(graph: Graph, asset: str) -> dict[str, Roles]:
    """An earlier partition that is read may be of an asset that comes later in the order. That takes a second round."""
    upstream, known = graph.upstream([asset]), dict[str, Roles]()
    for _ in range(2 if any(map(graph.earlier, upstream)) else 1):
        for name in (name for name in graph.assets if name in upstream):
            known[name] = _roles(graph, name, [*graph.columns.get(name, ())], known)
    return known


def _roles(graph: Graph, asset: str, columns: Sequence[str], known: Mapping[str, Roles]) -> Roles:
    model = graph.models.get(asset)
    key: Roles = dict.fromkeys(graph.key(asset), "label")
    if not isinstance(model, SqlModel):
        return key
    inputs = {
        read: {name: known.get(read.asset, {}).get(name) for name in graph.columns[read.asset] | read.labels}
        for read in model.reads
        if read.asset in graph.columns
    }
    found = known.get(asset, {}) | roles_of(model.select.tree, inputs, columns)
    return {name: role for name, role in found.items() if role != "label" or not key} | key
