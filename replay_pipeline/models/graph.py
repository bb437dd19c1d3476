"""A project's assets, what each reads, and the order to build them in."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from replay_pipeline import duck
from replay_pipeline.errors import ProjectError, UsageError, suggest
from replay_pipeline.models.dbt import About, DbtModel, DbtProject, DbtTest, compiled, stand_in_remedy
from replay_pipeline.models.faults import alike
from replay_pipeline.models.joins import JoinModel
from replay_pipeline.models.model import Model, RefusedModel, SqlModel
from replay_pipeline.models.placement import Placement
from replay_pipeline.models.python.discovery import Function, ModelSource, functions
from replay_pipeline.models.python.model import PythonModel
from replay_pipeline.models.seeds import SeedModel
from replay_pipeline.models.selectors import selected
from replay_pipeline.project.calendar import Partition
from replay_pipeline.project.code_files import ModelFile, model_files
from replay_pipeline.project.columns import sql_type
from replay_pipeline.project.keys import qualified, refuse_qualified
from replay_pipeline.project.loading import PROJECT_FILE, Config
from replay_pipeline.project.settings import ModelSettings
from replay_pipeline.project.values import valid_name
from replay_pipeline.sql.column_lineage import Origin, column_lineage
from replay_pipeline.sql.inputs import InputRef
from replay_pipeline.sql.macros import Library
from replay_pipeline.sql.plan import Way
from replay_pipeline.sql.sandbox import Sandbox, open_sandbox
from replay_pipeline.sql.types import RESERVED
from replay_pipeline.traversal import inputs_first

KEY_CHECK, NOT_NULL = "key", "not_null"
REPRODUCIBLE = "reproducible"
_UNSET, _UNDOCUMENTED = ModelSettings(), About()


class Graph:
    """Loading it validates every model, and raises ProjectError for the first that is refused.

    `folder` is where the code is, if not in the project's own folder, and `dbt` stands in for compiling dbt's project.
    A dbt model that is refused is put in `faults` instead. With `lenient`, so is any SQL model, and Python is imported
    only when it is needed.

    It is the graph of its config's calendar: `order` and `in` go by what is published on that. All else, such as
    `models` and `select`, covers the whole project.
    """

    def __init__(
        self, config: Config, folder: Path | None = None, *, lenient: bool = False, dbt: DbtProject | None = None
    ) -> None:
        self.config = config
        self.folder = folder or config.root
        queries = model_files(self.folder, ".sql")
        marked = [(file, function) for file in model_files(self.folder, ".py") for function in functions(file)]
        own = [
            *(file.path.stem for file in queries),
            *(function.name for _, function in marked),
            *config.settings.joins,
        ]
        self.dbt = dbt or compiled(config, {name: self._declared(name) for name in own})
        self._from_dbt = {model.name: model for model in self.dbt.models}
        self._dbt_tests: dict[tuple[str, str], DbtTest] = {}
        self.faults: dict[str, ProjectError] = {}
        self.is_lenient = lenient
        self.models: dict[str, Model] = {}
        self.checks: dict[str, dict[str, SqlModel]] = {}
        self.columns = {name: source.snapshot_columns for name, source in config.sources.items()}
        self._by_calendar = {config.calendar.name: self}
        with open_sandbox(config.calendar.zone.key) as sandbox:
            self.library = Library.of(sandbox.db, config, folder)
            self._load(sandbox, queries, marked)
            self._needs = {name: list(model.reads) for name, model in self.models.items()}
            self._ordered()
            self._add_checked()
            self.assets = self._ordered()
            self._read_later = {read.asset for model in self.models for read in self.earlier(model)}
            self._bind(sandbox)
        self.calendars = Placement(config, self.models, self._needs)
        for name, error in self.calendars.faults(self.reads, self.columns):
            with self._judging(name):
                raise error
        self._place()
        if not lenient:
            self._check_descriptions()

    def __contains__(self, name: str) -> bool:
        return name in self.calendars.members[self.config.calendar.name]

    def on(self, calendar: str) -> "Graph":
        """Models are loaded again only where the zone or the holidays differ."""
        if calendar not in self._by_calendar:
            config, own = self.config.on(calendar), self.config.calendar
            if (config.calendar.zone, config.calendar.business_days) == (own.zone, own.business_days):
                other = copy(self)
                other.config = config
                other.models = self.models | {name: JoinModel.of(config, name) for name in config.settings.joins}
                other._place()
            else:
                other = Graph(config, self.folder, lenient=self.is_lenient, dbt=self.dbt)
            other._by_calendar = self._by_calendar
            self._by_calendar[calendar] = other
        return self._by_calendar[calendar]

    def on_each(self) -> list["Graph"]:
        """Each calendar comes after those that it reads."""
        return [*map(self.on, self.calendars.order)]

    def placed(self) -> list[tuple["Graph", str]]:
        """Each asset of each calendar."""
        return [(own, name) for own in self.on_each() for name in own.order]

    def prepare(self, names: Iterable[str] | None = None) -> None:
        """Import these Python models, or else all. Listing and ordering does not need that. Raises ProjectError."""
        for name in () if self.is_lenient else filter(self.models.get, self.order if names is None else names):
            self.models[name].prepare(self.settings(name).timeout)

    def settings(self, name: str) -> ModelSettings:
        return self.config.settings.models.get(name) or _UNSET

    def key(self, name: str) -> list[str]:
        """The columns that pair an asset's rows, if it has any."""
        if source := self.config.sources.get(name):
            return source.identity if source.key else []
        paired = self.about(name).key
        spelled = {column.lower(): column for column in self.columns.get(name, ())}
        is_columns = all(each.lower() in spelled for each in paired)  # dbt also takes expressions
        return self.settings(name).key or [spelled[each.lower()] for each in paired if is_columns]

    def about(self, name: str) -> About:
        """What a dbt project says of an asset."""
        return self.dbt.about.get(name) or _UNDOCUMENTED

    def column_lineage(self, name: str) -> dict[str, list[Origin]]:
        """The columns of its inputs that each of an asset's columns comes from, where its SQL tells."""
        model = self.models.get(name)
        if not isinstance(model, SqlModel) or name in self.faults or name not in self.columns:
            return {}
        inputs = self._known(model.reads) or {}
        found = column_lineage(model.select.tree, inputs, [*self.columns[name]], is_ordered=not model.declared)
        return {  # `past` adds a column that the asset does not have
            column: [each for each in origins if each.column in self.columns[each.read.asset]]
            for column, origins in found.items()
        }

    def is_contract(self, name: str, check: str) -> bool:
        return bool((test := self.dbt_test(name, check)) and test.is_contract)

    def dbt_test(self, name: str, check: str) -> DbtTest | None:
        return self._dbt_tests.get((name, check))

    @property
    def model_columns(self) -> dict[str, dict[str, str] | None]:
        """For each calendar's models, by their qualified names. None where only running the model would tell."""
        return {
            qualified(calendar, name): self.columns.get(name)
            for calendar, members in self.calendars.members.items()
            for name in self.models
            if name in members
        }

    @property
    def warnings(self) -> list[str]:
        """What was passed over while loading, and the roll-ups that a calendar's start or end cuts short."""
        return [*self.library.warnings, *self.dbt.warnings, *self.calendars.warnings]

    def require_sound(self, names: Iterable[str]) -> None:
        """Raises ProjectError if any of these assets, or any that they need, is refused."""
        if not (refused := [name for name in self.with_ancestors(names) if name in self.faults]):
            return
        first = [
            name
            for name in refused
            if self.faults[name].remedy or not any(map(self.faults.get, self.models[name].inputs))
        ]
        lines = [
            f"{name} is refused. {self.faults[name]}"
            + (f"\nThe same holds for {', '.join(self.models[each].file for each in others)}." if others else "")
            for name, *others in alike({name: str(self.faults[name]) for name in first})
        ]
        lines += (
            [f"So are those that read them: {', '.join(rest)}."]
            if (rest := [each for each in refused if each not in first])
            else []
        )
        remedy = (
            f"The other models can still be selected. To leave these out for good, add exclude = {json.dumps(first)} "
            "under [dbt]."
        )
        raise ProjectError("\n\n".join(lines) + "\n", remedy)

    def reads(self, name: str) -> list[InputRef]:
        """All that a model and its checks read."""
        if name not in self.models:
            return []
        checked = (read for check in self.checks[name].values() for read in check.reads if read != InputRef(name))
        return list(dict.fromkeys([*self.models[name].reads, *checked]))

    def inputs(self, name: str) -> list[str]:
        """The assets of the same partition that must be built before it."""
        return [read.asset for read in self._needs.get(name, ()) if not read.lookback]

    def earlier(self, name: str) -> list[InputRef]:
        """What it needs of earlier partitions, and of other calendars."""
        return [read for read in self._needs.get(name, ()) if read.lookback]

    def check_names(self, name: str) -> list[str]:
        return [*([KEY_CHECK] if self.settings(name).key else []), *self.checks.get(name, ())]

    def is_warning(self, name: str, check: str) -> bool:
        """Whether a model is published even if this check finds rows."""
        test = self._dbt_tests.get((name, check))
        return test.is_warning if test else check in self.settings(name).warnings

    def unique_column(self, name: str, check: str) -> str | None:
        """The column in which a check looks for repeats, if that is all it does."""
        test = self._dbt_tests.get((name, check))
        return test.unique if test else None

    def select(
        self, selectors: Iterable[str] | None, removed: Collection[str] = (), calendar: str | None = None
    ) -> list[str]:
        """The selected assets, or else all, in order. Those that were `removed` from the project come last.

        Each selector must reach one that the `calendar` has, if there is one.
        """
        known = list(dict.fromkeys([*self.assets, *removed]))
        needs = {name: [read.asset for read in reads] for name, reads in self._needs.items()}
        wanted = set[str]()
        for selector in selectors or ():
            refuse_qualified(selector.strip("+"))
            wanted |= (own := selected([selector], known, needs, f"{self.config.name}/"))
            if calendar and own.isdisjoint([*self.on(calendar).order, *removed]):
                self.on(calendar).require(min(own))
        return [name for name in known if not wanted or name in wanted]

    def require(self, name: str) -> None:
        """Raises UsageError for an asset that is published only on other calendars."""
        if name not in self and (others := self.calendars.of(name)):
            problem = f"{name} is not on the calendar {self.config.calendar.name}, but on {', '.join(others)}."
            raise UsageError(problem, f"Choose that with --calendar {others[0]}.")

    def with_ancestors(self, names: Iterable[str]) -> list[str]:
        found = set(names)
        for name in reversed(self.assets):
            if name in found:
                found.update(self.inputs(name))
        return [name for name in self.assets if name in found]

    def sources_of(self, names: Iterable[str]) -> list[str]:
        found = self.upstream(names)
        return [name for name in self.config.sources if name in found]

    def upstream(self, names: Iterable[str]) -> set[str]:
        """These assets and all that they go back to, through earlier partitions and other calendars too."""
        found = set[str]()
        waiting = list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += (read.asset for read in self.reads(name))
        return found

    def may_be_read_later(self, name: str) -> bool:
        """By another partition. A definition that `applies_from` keeps may read anything."""
        return bool(self._applies_from) or name in self._read_later

    def is_superseded(self, name: str, partition: Partition) -> bool:
        """Whether today's definition applies only from a later partition on."""
        return name in self._applies_from and partition.start < self._applies_from[name].start

    def ways(self) -> dict[str, Way]:
        """How each model is computed, as far as that can be known without running any."""
        found = {name: Way("once") for name in self.config.sources}
        with duck.connect(self.config.calendar.zone.key) as db:
            for name in self.order:
                if isinstance(model := self.models.get(name), SqlModel):
                    known = {read: (self._known([read]) or {}).get(read) for read in model.reads}
                    plan = model.plan(db, {read: (each and (*each.items(),)) or None for read, each in known.items()})
                    found[name] = plan.way(self._outside_obstacle(model, found))
                elif model:
                    found[name] = Way("whole", "Python") if isinstance(model, PythonModel) else Way("once")
        return found

    def _outside_obstacle(self, model: SqlModel, ways: dict[str, Way]) -> str | None:
        for name in model.inputs:
            read = self.models.get(name)
            if read and not (read.is_constant or (isinstance(read, SqlModel) and ways[name].computed == "once")):
                return f"its input {name}, which is computed for each partition"
        return "its timeout" if self.settings(model.name).timeout else None

    def _load(self, sandbox: Sandbox, queries: list[ModelFile], marked: list[tuple[ModelFile, Function]]) -> None:
        config, folder = self.config, self.folder
        places = [(file.path.stem, file.shown) for file in queries]
        places += [(function.name, f"{file.shown}, line {function.line}") for file, function in marked]
        places += [(name, f"[joins.{name}]") for name in config.settings.joins]
        places += [(model.name, model.file) for model in self.dbt.models]
        self._check_names(places)
        known = [name for name, _ in places]
        of_sources = (name for name, each in config.settings.models.items() if each.model_fields_set == {"optional"})
        for name in config.settings.models.keys() - known - (config.sources.keys() & of_sources):
            raise ProjectError(f"{PROJECT_FILE}: [models.{name}] has no model in models/.", suggest(name, known))
        assets, zone = [*config.sources, *known], config.calendar.zone.key
        assets += [
            f"{calendar}.{name}" for calendar in config.calendars for name in assets if config.settings.calendars
        ]
        sources = {file: ModelSource.of(folder, file) for file in dict.fromkeys(file for file, _ in marked)}
        for file in queries:
            name = file.path.stem
            with self._judging(name):
                self.models[name] = SqlModel.parse(
                    sandbox.db, name, file.shown, file.text, assets, self._declared(name), self.library
                )
            if name in self.faults:
                self.models[name] = RefusedModel(name, file.shown, file.text, [], error=self.faults[name])
        for file, function in marked:
            declared = self._declared(function.name)
            self.models[function.name] = PythonModel.of(sources[file], function, assets, declared, zone)
        self.models |= {name: JoinModel.of(config, name) for name in config.settings.joins}
        self.models |= {each.name: self._dbt_model(sandbox, each, assets) for each in self.dbt.models}
        for name in self.models:
            self._load_settings(sandbox, name, assets)
        for test in self.dbt.tests:
            for name in test.models:
                check = f"dbt_{test.name}" if test.name in (KEY_CHECK, REPRODUCIBLE, *self.checks[name]) else test.name
                self._dbt_tests[name, check] = test
                with self._judging(name):
                    self.checks[name][check] = SqlModel.parse(
                        sandbox.db, check, f"{test.file}: {check}", test.sql, assets, {}, Library()
                    )

    def _dbt_model(self, sandbox: Sandbox, model: DbtModel, assets: list[str]) -> Model:
        name, declared = model.name, self._declared(model.name)
        if model.is_seed and not model.refusal:
            return SeedModel(name, model.file, model.text, [], declared)
        self.faults |= {name: ProjectError(*model.refusal)} if model.refusal else {}
        with self._judging(name):
            if not model.refusal:
                return SqlModel.parse(sandbox.db, name, model.file, model.text, assets, declared, Library())
        return RefusedModel(name, model.file, "", [*map(InputRef, model.reads)], error=self.faults[name])

    def _declared(self, name: str) -> dict[str, str]:
        return {column: sql_type(kind) for column, kind in self.settings(name).columns.items()}

    def _load_settings(self, sandbox: Sandbox, name: str, assets: list[str]) -> None:
        settings, place = self.settings(name), f"{PROJECT_FILE}: models.{name}"
        taken, self.checks[name] = {KEY_CHECK, REPRODUCIBLE}, {}
        nulls = " OR ".join(f"{duck.name(column)} IS NULL" for column in settings.not_null)
        built_in = {NOT_NULL: f"SELECT * FROM {duck.name(name)} WHERE {nulls}"} if nulls else {}
        for setting, checks in (NOT_NULL, built_in), ("checks", settings.checks), ("warnings", settings.warnings):
            for check, sql in checks.items():
                if check in taken:
                    owner = "another check" if check in self.checks[name] else "a built-in check"
                    raise ProjectError(f"{place}.{setting}: the name {check!r} is taken by {owner}.", "Choose another.")
                taken.add(check)
                shown = f"{place}.{setting}" if checks is built_in else f"{place}.{setting}.{check}"
                self.checks[name][check] = SqlModel.parse(sandbox.db, check, shown, sql, assets, {}, self.library)
        if settings.applies_from is not None and isinstance(self.models[name], PythonModel):
            remedy = "Branch on run.partition_date in the function instead."
            raise ProjectError(f"{place}.applies_from: only recorded SQL can be run again.", remedy)

    def _place(self) -> None:
        """What depends on the calendar."""
        self.order = [name for name in self.assets if name in self]
        self._applies_from: dict[str, Partition] = {}
        for name in filter(self.models.get, self.order):
            try:
                if key := self.settings(name).applies_from:
                    self._applies_from[name] = self._first_from(name, key)
            except UsageError as error:
                raise ProjectError(
                    f"{PROJECT_FILE}: models.{name}.applies_from: {error.problem}", error.remedy
                ) from None

    def _first_from(self, name: str, key: str) -> Partition:
        """It may lie beyond this calendar's end, if another of the model's calendars reaches that far."""
        *others, last = (self.config.calendars[each] for each in self.calendars.of(name))
        for calendar in others:
            with suppress(UsageError):
                calendar.first_from(key)
                break
        else:
            last.first_from(key)
        return self.config.calendar.starting_at(key).first

    def _check_names(self, models: list[tuple[str, str]]) -> None:
        owners: dict[str, str] = {}
        for name, place in [*((name, f"[sources.{name}]") for name in self.config.sources), *models]:
            try:
                valid_name(name)
            except ValueError as error:
                raise ProjectError(f"{place}: {error}") from None
            if name.lower() in owners:
                remedy = "Rename one."
                if name in self._from_dbt:
                    remedy += f" A dbt source table with a model's name is declared as SOURCE_{name}."
                raise ProjectError(f"{place} and {owners[name.lower()]} are both named {name!r}.", remedy)
            owners[name.lower()] = place

    def _add_checked(self) -> None:
        """A model also needs what its checks read. Where that is downstream of it, a check computes it from the rows
        that it judges, so the model needs only the other inputs of that. A warning must not hold the model up, so it
        computes all that it reads, and needs only the earlier partitions."""
        for name, checks in self.checks.items():
            for check, query in checks.items():
                waiting, seen, warns = list(query.reads), {InputRef(name)}, self.is_warning(name, check)
                while waiting:
                    if (read := waiting.pop(0)) in seen or read in self._needs[name]:
                        continue
                    seen.add(read)
                    if not read.lookback and (warns or name in inputs_first(read.asset, self.inputs)):
                        waiting += self.models[read.asset].reads if read.asset in self.models else ()
                    else:
                        self._needs[name].append(read)

    def _ordered(self) -> list[str]:
        sorter = TopologicalSorter({name: self.inputs(name) for name in [*self.config.sources, *self.models]})
        try:
            return list(sorter.static_order())
        except CycleError as error:
            circle = error.args[1]
            raise ProjectError(
                f"{self.models[circle[0]].file}: models read each other in a circle: {' -> '.join(circle)}.",
                f"To read the preceding partition, write previous.{circle[0]}.",
            ) from None

    def _bind(self, sandbox: Sandbox) -> None:
        """Find every model's columns that can be known without data, which also finds mistakes in its SQL."""
        self.columns |= {name: model.declared for name, model in self.models.items() if model.declared}
        waiting = [name for name in self.assets if name in self.models]
        while any(self._known(self.models[name].reads) is not None for name in waiting):
            blocked = []
            for name in waiting:
                if (inputs := self._known(self.models[name].reads)) is None:
                    blocked.append(name)
                    continue
                with self._judging(name):
                    if columns := self.models[name].columns(sandbox, inputs, self.config.calendar.first):
                        self.columns[name] = columns
                        self._check_columns(name, columns)
            waiting = blocked
        for name in self.models:
            with self._judging(name):
                self._bind_checks(sandbox, name)

    def _bind_checks(self, sandbox: Sandbox, name: str) -> None:
        for query in [model := self.models[name], *self.checks[name].values()]:
            unknown = [read for read in query.earlier if read.asset not in self.columns]
            if unknown and isinstance(query, SqlModel):
                raise ProjectError(
                    f"{query.file}: it reads {unknown[0]}, whose columns cannot be known at the first partition.",
                    f"Declare them under [models.{unknown[0].asset}.columns] in {PROJECT_FILE}.",
                )
            if query is not model and (inputs := self._known(query.reads)) is not None:
                query.columns(sandbox, inputs, self.config.calendar.first)

    @contextmanager
    def _judging(self, name: str) -> Iterator[None]:
        try:
            yield
        except ProjectError as error:
            if not (self.is_lenient or name in self._from_dbt):
                raise
            if name in self._from_dbt:
                remedy = f"{error.remedy} {stand_in_remedy(name, self._from_dbt[name].reads)}"
                error = ProjectError(error.problem, remedy.strip())
            self.faults.setdefault(name, error)

    def _known(self, reads: list[InputRef]) -> dict[InputRef, dict[str, str]] | None:
        if any(read.asset not in self.columns for read in reads):
            return None
        return {read: self.columns[read.asset] | read.labels for read in reads}

    def _check_descriptions(self) -> None:
        """Only where the columns are known without running the model, so that a description never fails a build."""
        for name, settings in self.config.settings.models.items():
            columns = self.columns.get(name)
            for column in settings.descriptions:
                if columns and column not in columns:
                    setting = ("models", name, "descriptions", column)
                    problem = self.config.located(setting, "the model returns no such column.")
                    raise ProjectError(problem, suggest(column, columns))

    def _check_columns(self, name: str, columns: dict[str, str]) -> None:
        if fault := self.column_fault(name, columns):
            raise ProjectError(*fault)

    def column_fault(self, name: str, columns: dict[str, str]) -> tuple[str, str] | None:
        """What keeps a model with these columns from being published, and the remedy."""
        for column in columns:
            if column.lower() in RESERVED:
                problem = f"{self.models[name].file}: the column name {column} is kept for the warehouse."
                return problem, "Rename it with AS, or leave it out."
        for setting, named in (KEY_CHECK, self.settings(name).key), (NOT_NULL, self.settings(name).not_null):
            for column in (each for each in named if each not in columns):
                problem = f"{PROJECT_FILE}: models.{name}.{setting} names {column!r}, which the model does not return."
                return problem, suggest(column, columns)
        return None
