"""A query as steps of relational algebra. Each can be computed for all partitions in one pass.

Every column has a name of its own in the whole query, so a step only adds columns, and whoever computes it leaves out
those that nothing needs.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from replay_pipeline.project.parameters import TIME_PARAMETERS
from replay_pipeline.sql.inputs import InputRef

Names = frozenset[str]
TIMES = frozenset(f"_{name}" for name in TIME_PARAMETERS)


class Expression(NamedTuple):
    """A time parameter is a column in `TIMES`."""

    sql: str
    columns: Names = frozenset()

    @classmethod
    def of(cls, column: str) -> "Expression":
        return cls(column, frozenset([column]))


class Bound(NamedTuple):
    """A comparison of a row's value with a `limit` that depends on the partition alone."""

    value: Expression
    operator: Literal["<", "<=", ">", ">="]
    limit: str

    @property
    def columns(self) -> Names:
        return self.value.columns


Condition = Expression | Bound


class Call(NamedTuple):
    """An aggregate. `argument` is its first, and `condition` its FILTER."""

    function: str
    whole: Expression
    argument: str
    condition: str
    is_distinct: bool


def columns_of(expressions: Iterable[Condition]) -> Names:
    return frozenset(name for each in expressions for name in each.columns)


@dataclass(frozen=True, eq=False)
class Step:
    @cached_property
    def provides(self) -> Names:
        return self.adds.union(*(each.provides for each in self.passed_on))

    @property
    def adds(self) -> Names:
        return frozenset()

    @property
    def passed_on(self) -> Sequence["Step"]:
        return ()


@dataclass(frozen=True, eq=False)
class Scan(Step):
    """`columns` has the input's own name for each."""

    read: InputRef
    columns: Mapping[str, str]

    @property
    def adds(self) -> Names:
        return frozenset(self.columns)


@dataclass(frozen=True, eq=False)
class Constant(Step):
    """A query that reads no input and no parameter."""

    sql: str
    columns: Sequence[str]

    @property
    def adds(self) -> Names:
        return frozenset(self.columns)


@dataclass(frozen=True, eq=False)
class Unary(Step):
    below: Step

    @property
    def passed_on(self) -> Sequence[Step]:
        return [self.below]


@dataclass(frozen=True, eq=False)
class Filter(Unary):
    conditions: Sequence[Condition]


@dataclass(frozen=True, eq=False)
class Extend(Unary):
    """The columns `unnesting` make several rows of one, so they are computed even if nothing needs them."""

    columns: Mapping[str, Expression]
    unnesting: Names = frozenset()

    @property
    def adds(self) -> Names:
        return frozenset(self.columns)


@dataclass(frozen=True, eq=False)
class Join(Step):
    """An inner join of any number of sides, whose order is left to DuckDB."""

    sides: Sequence[Step]
    conditions: Sequence[Expression] = ()

    @property
    def passed_on(self) -> Sequence[Step]:
        return self.sides


@dataclass(frozen=True, eq=False)
class OuterJoin(Step):
    """A `single` one is a left join that may find only one row. A `mark` only says whether it `found` any."""

    kind: Literal["left", "full", "single", "mark"]
    left: Step
    right: Step
    conditions: Sequence[Expression]
    found: str

    @property
    def adds(self) -> Names:
        return frozenset([self.found])

    @property
    def passed_on(self) -> Sequence[Step]:
        return [self.left] if self.kind == "mark" else [self.left, self.right]


@dataclass(frozen=True, eq=False)
class Aggregate(Step):
    """Without keys it has a row also where its input has none."""

    below: Step
    keys: Sequence[str]
    calls: Mapping[str, Call]

    @property
    def adds(self) -> Names:
        return frozenset([*self.keys, *self.calls])


@dataclass(frozen=True, eq=False)
class Window(Unary):
    """The calls are partitioned by the column `SEGMENT`, which stands for the `keys`.

    All have the same ORDER BY: the columns `order`, and then `ties`. With `only`, just the rows that meet it remain.
    """

    keys: Sequence[str]
    order: Names
    ties: Names
    calls: Mapping[str, Expression]
    only: str | None = None

    @property
    def adds(self) -> Names:
        return frozenset(self.calls)


@dataclass(frozen=True, eq=False)
class Union(Step):
    """UNION ALL. Each column has an expression for each branch."""

    branches: Sequence[Step]
    columns: Mapping[str, Sequence[Expression]]

    @property
    def adds(self) -> Names:
        return frozenset(self.columns)


SEGMENT = "_segment"


def where(step: Step, conditions: Iterable[Condition]) -> Step:
    """Each condition goes as far down as it can, since what is below a join or a group is computed in full."""
    for condition in conditions:
        step = _filtered(step, condition)
    return step


def _filtered(step: Step, condition: Condition) -> Step:
    def has_all(below: Step) -> bool:
        return condition.columns - TIMES <= below.provides

    is_timed = isinstance(condition, Bound) or bool(condition.columns & TIMES)
    is_for_each_partition = is_timed and isinstance(condition, Expression)
    match step:
        case Join() if not is_for_each_partition and any(map(has_all, step.sides)):
            side = next(filter(has_all, step.sides))
            return replace(step, sides=[_filtered(each, condition) if each is side else each for each in step.sides])
        case Join() if isinstance(condition, Expression) and not is_timed:
            return replace(step, conditions=[*step.conditions, condition])
        case OuterJoin() if step.kind != "full" and not is_for_each_partition and has_all(step.left):
            return replace(step, left=_filtered(step.left, condition))
        case Extend() if has_all(step.below):
            return replace(step, below=_filtered(step.below, condition))
        case Filter():
            if isinstance(below := _filtered(step.below, condition), Filter):
                return Filter(below.below, [*step.conditions, *below.conditions])
            return replace(step, below=below)
    return Filter(step, [condition])


def is_row_wise(step: Step) -> bool:
    """Whether each row is made from one row of one input, whatever the partition."""
    while isinstance(step, Filter | Extend):
        own: Iterable[Condition] = step.conditions if isinstance(step, Filter) else step.columns.values()
        if any(isinstance(each, Bound) or each.columns & TIMES for each in own):
            return False
        step = step.below
    return isinstance(step, Scan)
