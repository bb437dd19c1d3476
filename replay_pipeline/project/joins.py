"""The parts of a point-in-time join's settings, from the project file or from a command."""

from dataclasses import dataclass
from datetime import timedelta

from replay_pipeline.errors import suggest
from replay_pipeline.project.times import parse_duration

_FUNCTIONS = ("count", "sum", "avg", "min", "max", "first", "last", "stddev", "count_distinct")


@dataclass(frozen=True)
class Aggregate:
    """`column` is None for a count of rows, and `window` for all time."""

    function: str
    column: str | None
    window: timedelta | None
    name: str

    @classmethod
    def parse(cls, text: str) -> "Aggregate":
        """
        >>> Aggregate.parse("sum:amount:7d").name, Aggregate.parse("count:*:1h").name
        ('amount_sum_7d', 'count_1h')
        """
        function, _, rest = text.partition(":")
        column, _, window = rest.rpartition(":")
        function = function.strip().lower()
        if not rest or (column in ("", "*") and function != "count"):
            raise ValueError(f"{text!r} is not an aggregate. Write FUNCTION:COLUMN:WINDOW, as in sum:amount:7d.")
        if function not in _FUNCTIONS:
            raise ValueError(f"{function!r} is not an aggregate. {suggest(function, _FUNCTIONS)}")
        span = None if window.strip() == "all" else parse_duration(window)
        if span is not None and span <= timedelta():
            raise ValueError(f"the window of {text!r} is empty. Give a positive duration.")
        named = None if column in ("", "*") else column
        return cls(function, named, span, "_".join(filter(None, (named, function, window.strip()))))


def entity_columns(on: list[str], tenant: str | None) -> dict[str, str]:
    """Each of the source's entity columns, with the decisions' name for it. The tenant is always one of them.

    >>> entity_columns(["customer=account"], "tenant")
    {'tenant': 'tenant', 'account': 'customer'}
    """
    pairs = ((each.partition("=")[2] or each, each.partition("=")[0]) for each in on)
    return ({tenant: tenant} if tenant else {}) | {column.strip(): theirs.strip() for column, theirs in pairs}
