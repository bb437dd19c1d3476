"""Which of an asset's columns are figures, whose sum means something."""

import re
from collections.abc import Mapping

from replay_pipeline.models.graph import Graph

NUMBER = re.compile(r"U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)")


def measures(graph: Graph, asset: str, columns: Mapping[str, str]) -> list[str]:
    """The numbers among these columns that are no key."""
    key = graph.key(asset)
    return [name for name, kind in columns.items() if NUMBER.fullmatch(kind) and name not in key]
