"""For `replay check`: how each model is computed, and what keeps it from a cheaper way."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from replay_pipeline import duck
from replay_pipeline.compute.graph import Graph
from replay_pipeline.compute.models import SqlModel
from replay_pipeline.compute.python import PythonModel
from replay_pipeline.wording import format_list


class Strategy(NamedTuple):
    computed: Literal["once", "window", "whole"]
    because: str | None = None


def strategies(graph: Graph) -> Iterator[tuple[str, Strategy]]:
    series = set(graph.config.sources)
    with duck.connect(graph.config.calendar.zone.key) as db:
        for name in graph.order:
            if isinstance(model := graph.models.get(name), SqlModel):
                strategy = _of_sql(db, graph, model, series)
                series.update([name] if strategy.computed == "once" else ())
                yield name, strategy
            elif model:
                yield name, Strategy("whole", "Python") if isinstance(model, PythonModel) else Strategy("once")


def _of_sql(db: duck.Connection, graph: Graph, model: SqlModel, series: set[str]) -> Strategy:
    known = {read: graph.columns[read.asset] for read in model.reads if read.asset in graph.columns}
    construct: object = "an input whose columns are not declared" if len(known) < len(model.reads) else "no input"
    if known and len(known) == len(model.reads):
        read, columns = next(iter(known.items()))
        construct = model.plan.row_wise(db, read, columns)
        if not isinstance(construct, str) and read.asset in series:
            return Strategy("once")
        if not isinstance(construct, str):
            construct = f"its input {read}, which is computed for each partition"
    whole = [
        str(read)
        for read in model.reads
        if read.lookback or read not in known or not model.plan.window(db, read, known[read])
    ]
    if len(whole) < len(model.reads):
        return Strategy("window", f"but all of {format_list(whole)}" if whole else None)
    return Strategy("whole", f"{construct}, and no WHERE that compares a column with a time parameter")
