"""Why the recorded definitions, on the pinned history, steadily give other rows than the published ones.

The blame goes to the first assets in the lineage that differ although their inputs do not.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta

from replay_pipeline.compute.evaluation import Evaluation
from replay_pipeline.compute.python import PythonModel
from replay_pipeline.compute.recipes import Computed, Snapshot
from replay_pipeline.errors import BuildError
from replay_pipeline.project.times import spell
from replay_pipeline.runs.books import PACKAGE, Books
from replay_pipeline.runs.changes import moved_libraries, upgrades
from replay_pipeline.runs.outcomes import Finding
from replay_pipeline.runs.planning import Planner
from replay_pipeline.store.ledger import Build
from replay_pipeline.traversal import inputs_first
from replay_pipeline.wording import listing

# Every field of the date and the time is another one then.
_MUCH_LATER = timedelta(days=437, hours=7, minutes=23, seconds=11)
_NAMES_A_ZONE = re.compile(r"zone|tz", re.IGNORECASE)


class Reproduction:
    """For one partition. What it finds for a model serves all the models that read it."""

    def __init__(self, books: Books, planner: Planner, evaluation: Evaluation) -> None:
        self._books = books
        self._planner = planner
        self._evaluation = evaluation
        self._ledger = books.store.ledger(evaluation.partition.key)
        self._found: dict[Build, list[Finding]] = {}

    def findings(self, build: Build) -> list[Finding]:
        for each in inputs_first(build, self._ledger.built_from, self._found):
            inherited = [finding for read in self._ledger.built_from(each) for finding in self._found[read]]
            self._found[each] = [] if self._reproduces(each) else list(dict.fromkeys(inherited or self._own(each)))
        return self._found[build]

    def _reproduces(self, build: Build) -> bool:
        recipe = self._planner.recorded(build.asset, build.version)
        return self._evaluation.digest(recipe).value == build.version.digest

    def _own(self, build: Build) -> Iterator[Finding]:
        recipe = self._planner.recorded(build.asset, build.version)
        sources = (
            Build(name, self._ledger.input(name, read)) for name, read in build.version.inputs.items() if read.pin
        )
        if differing := [source for source in sources if not self._reproduces(source)]:
            yield from map(self._of_source, differing)
        elif isinstance(recipe, Snapshot):
            yield self._of_source(build)
        elif isinstance(recipe, Computed):
            yield self._of_model(build, recipe)

    def _of_source(self, build: Build) -> Finding:
        """Only a pin with a checksum shows that the history is the one that was read."""
        moved = moved_libraries(build.version)
        moved.pop("tzdata", None)
        problem = f"The pinned history of {build.asset} no longer gives the published snapshot."
        if not moved:
            return "storage_damaged", problem
        certain = build.version.pin and build.version.pin.sha256
        return "engine_changed" if certain else "undetermined", "\n".join([problem, *upgrades(moved.values())])

    def _of_model(self, build: Build, recipe: Computed) -> Finding:
        model, moved = recipe.model, moved_libraries(build.version)
        used, known = set(moved), upgrades(moved.values())
        if self._books.config.calendar.zone.key == "UTC" and not _NAMES_A_ZONE.search(model.text):
            used.discard("tzdata")
        problem = f"The recorded definition of {build.asset} gives other rows on the pinned history."
        if not isinstance(model, PythonModel):
            unknown = "Nothing on record says why."
        elif evidence := self._instability(build, recipe, model):
            return "nondeterministic", evidence
        elif files := self._suspect_files(build, recipe):
            return "undetermined", "\n".join([problem, *files, *known])
        else:
            used.discard(PACKAGE)  # it hands the frames over, and a release keeps them as they were
            unknown = "Nothing on record says why. It may read the environment, a database or a service."
        if used:
            return "engine_changed", "\n".join([problem, *upgrades(moved[name] for name in used)])
        return "undetermined", "\n".join([f"{problem} {unknown}", *known])

    def _instability(self, build: Build, recipe: Computed, model: PythonModel) -> str | None:
        """Two computations in one process share the clock and the hash seed. So compute under others."""
        evaluation, published_at = self._evaluation, self._ledger.time_of(build)
        tables = {read: evaluation.table(each) for read, each in recipe.inputs}
        for seed, at in enumerate((published_at, published_at + _MUCH_LATER), 1):
            with suppress(BuildError):
                digest = self._books.processes.digest(model, tables, evaluation.partition, at, seed)
                if digest != evaluation.digest(recipe).value:
                    when = "to the time of publication" if at == published_at else f"to {spell(at)[:4]}"
                    rows = "the published rows" if digest == build.version.digest else "yet other rows"
                    return f"{build.asset} gives {rows} in another process, with the clock set {when}."
        return None

    def _suspect_files(self, build: Build, recipe: Computed) -> list[str]:
        then, now = build.version.opened or {}, self._evaluation.rows(recipe).files
        changed = [name for name in now if then.get(name) and then[name] != now[name]]
        unknown = [name for name in now if not then.get(name)]
        gone = [name for name in then if name not in now]
        return [
            *([f"It reads {listing(changed)}, which changed. Declare such data as a source."] if changed else []),
            *([f"It reads {listing(unknown)}, of which the record has no checksum."] if unknown else []),
            *([f"It read {listing(gone)} then, and does not now."] if gone else []),
        ]
