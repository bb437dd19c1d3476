"""Which of an asset's columns are figures, whose sum means something."""

import re
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from replay_pipeline.models.graph import Graph
from replay_pipeline.models.model import SqlModel
from replay_pipeline.sql.labels import labels_of

NUMBER = re.compile(r"U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)")
_WHOLE = re.compile(r"\w*INT\w*|DECIMAL\(\d+, ?0\)")
_found = WeakKeyDictionary[Graph, dict[tuple[str, ...], set[str]]]()


def measures(graph: Graph, asset: str, columns: Mapping[str, str]) -> list[str]:
    """The numbers among these columns that do not label the asset's rows.

    Its key labels them. If it has none, the columns that it groups by do, and its inputs' labels that it passes on.
    That is only taken of whole numbers: a query often groups by an amount just to carry it along.
    """
    found = _found.setdefault(graph, {})
    if (shape := (asset, *columns)) not in found:
        found[shape] = _labels(graph, asset, [*columns], _upstream_labels(graph, asset))
    labels = {*graph.key(asset), *(name for name in found[shape] if _WHOLE.fullmatch(columns.get(name, "")))}
    return [name for name, kind in columns.items() if NUMBER.fullmatch(kind) and name not in labels]


def _upstream_labels(graph: Graph, asset: str) -> dict[str, set[str]]:
    """An earlier partition that is read may be of an asset that comes later in the order. That takes a second round."""
    upstream, known = graph.upstream([asset]), dict[str, set[str]]()
    for _ in range(2 if any(map(graph.earlier, upstream)) else 1):
        for name in (name for name in graph.assets if name in upstream):
            known[name] = _labels(graph, name, [*graph.columns.get(name, ())], known)
    return known


def _labels(graph: Graph, asset: str, columns: Sequence[str], known: Mapping[str, set[str]]) -> set[str]:
    model = graph.models.get(asset)
    if (key := graph.key(asset)) or not isinstance(model, SqlModel):
        return set(key)
    inputs = {
        read: {name: name in known.get(read.asset, ()) for name in graph.columns[read.asset] | read.labels}
        for read in model.reads
        if read.asset in graph.columns
    }
    return labels_of(model.select.tree, inputs, columns) | known.get(asset, set())
