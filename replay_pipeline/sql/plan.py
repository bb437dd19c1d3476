"""How a SQL model is computed. Runs and `replay check` ask the same plan.

A user declares none of this, because a wrong declaration would give wrong history in silence. SQL that a pass does
not understand is only slower. A new shortcut is a module in `passes/`, and a field of `Plan`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple, TypeVar

from replay_pipeline import duck
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.passes.one_answer import OneAnswer, one_answer
from replay_pipeline.sql.passes.output import Output, output
from replay_pipeline.sql.passes.query import Query
from replay_pipeline.sql.passes.relational import Relational, relational
from replay_pipeline.sql.passes.used_columns import used_columns
from replay_pipeline.sql.passes.windows import Window, windows
from replay_pipeline.sql.tree import NotUnderstood
from replay_pipeline.wording import format_list

T = TypeVar("T")


class Rules(IntEnum):
    """What decides a float sum or a tie. A version records them, and is always computed again by the same."""

    WHOLE = 0  # DuckDB's plan, on one thread
    PUSHDOWN = 1  # the same, on only the rows and columns that the query can use
    ONE_ANSWER = 2  # the inputs alone, or else as PUSHDOWN


class Way(NamedTuple):
    """For `replay check`: how a model is computed, and what keeps it from a cheaper way."""

    computed: Literal["once", "window", "whole"]
    because: str | None = None


@dataclass(frozen=True)
class Plan:
    """`obstacle` is the first construct that keeps it from one answer, or else from one pass."""

    reads: list[InputRef]
    one_answer: OneAnswer | None
    output: Output | None
    relational: Relational | None
    obstacle: str | None
    windows: Mapping[InputRef, Window]
    used_columns: frozenset[str] | None

    @classmethod
    def of(cls, query: Query) -> "Plan":
        obstacles = []

        def attempt(find: Callable[[], T]) -> T | None:
            try:
                return find()
            except NotUnderstood as construct:
                obstacles.append(str(construct))
            except RecursionError:
                obstacles.append("its depth")
            except (LookupError, duck.Error):  # DuckDB's trees have more forms than the passes know
                obstacles.append("an unusual construct")
            return None

        answer = attempt(lambda: one_answer(query))
        columns = attempt(lambda: output(query)) if answer else None
        steps = attempt(lambda: relational(query, answer)) if answer and columns else None
        obstacle = next(iter(obstacles), None)
        return cls(
            [*query.inputs], answer, columns, steps, obstacle, windows(query), attempt(lambda: used_columns(query))
        )

    def answer_by(self, rules: Rules) -> OneAnswer | None:
        """SQL that had one answer without being rewritten has it by all rules."""
        answer = self.one_answer
        return answer if answer and (rules is Rules.ONE_ANSWER or not answer.is_rewritten) else None

    def uses(self, column: str) -> bool:
        return self.used_columns is None or column.lower() in self.used_columns

    def way(self, outside: str | None) -> Way:
        """`outside` is what keeps it from one pass, other than its SQL."""
        if not (because := self.obstacle or outside):
            return Way("once")
        because += "" if self.one_answer else ", so ties and float sums follow DuckDB's plan on one thread"
        whole = [str(read) for read in self.reads if read not in self.windows]
        if self.windows:
            return Way("window", f"{because}; it gets all of {format_list(whole)}" if whole else because)
        return Way("whole", because)
