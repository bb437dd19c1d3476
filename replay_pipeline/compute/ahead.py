"""Rows that another thread has computed for a partition whose turn had not yet come."""

from replay_pipeline.compute.recipes import Computed, computed_inputs
from replay_pipeline.errors import BuildError, DamageError
from replay_pipeline.sql.sandbox import Rows
from replay_pipeline.traversal import inputs_first

Found = Rows | BuildError | DamageError


class Ahead:
    """Each serves once, and only a recipe that says exactly the same. `seconds` is how long each asset took."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._found: dict[int, Found] = {}
        self._numbers: dict[Computed, int] = {}
        self._distinct: dict[object, int] = {}

    def put(self, recipe: Computed, found: Found) -> None:
        self._found[self._number(recipe)] = found

    def take(self, recipe: Computed) -> Found | None:
        return self._found.pop(self._number(recipe), None) if self._found else None

    def _number(self, recipe: Computed) -> int:
        for each in inputs_first(recipe, computed_inputs, self._numbers):
            inputs = ((read, self._numbers[own] if isinstance(own, Computed) else own) for read, own in each.inputs)
            self._numbers[each] = self._distinct.setdefault((each.model, each.rules, *inputs), len(self._distinct))
        return self._numbers[recipe]
