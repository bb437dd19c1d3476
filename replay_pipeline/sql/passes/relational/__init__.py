"""Turn a SELECT that has one answer into steps of relational algebra, so that one pass can serve all partitions."""

from dataclasses import dataclass

from replay_pipeline.sql.passes.one_answer import OneAnswer
from replay_pipeline.sql.passes.query import Query
from replay_pipeline.sql.passes.relational.queries import Translator
from replay_pipeline.sql.relations import Step, is_row_wise
from replay_pipeline.sql.tree import NotUnderstood


@dataclass(frozen=True)
class Relational:
    """`columns` are those of `step` that make the output, in its order."""

    step: Step
    columns: list[str]

    @property
    def is_row_wise(self) -> bool:
        return is_row_wise(self.step)


def relational(query: Query, answer: OneAnswer) -> Relational:
    if not query.inputs:
        raise NotUnderstood("no input")
    if any(read.lookback for read in query.inputs):
        raise NotUnderstood("a read of other partitions")
    width = len(query.output)
    step, columns = Translator(query).query(answer.tree)
    if len(columns) != width:
        raise NotUnderstood("a value that becomes several columns")
    return Relational(step, [each.stored for each in columns])
