"""Which assets each calendar publishes, and what one calendar may read of another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import islice

from replay_pipeline.errors import ProjectError, suggest
from replay_pipeline.models.model import Model, SqlModel
from replay_pipeline.project.business_days import SET_HOLIDAYS
from replay_pipeline.project.calendar import Calendar, Partition
from replay_pipeline.project.keys import BASE, table_of
from replay_pipeline.project.loading import Config
from replay_pipeline.project.settings import ModelSettings
from replay_pipeline.sql.inputs import WINDOW_START, InputRef
from replay_pipeline.sql.macros import Library

# Enough months for their ends to fall on every weekday. Each partition is judged again when it is published.
_SAMPLE = 60
_UNSET = ModelSettings()


class Placement:
    """`members` has each calendar's assets: the models that list it, and all that those need there.

    Every source is on the project's own. In `order`, a calendar comes after those that it reads. Raises ProjectError.
    """

    def __init__(self, config: Config, models: Mapping[str, Model], needs: Mapping[str, Sequence[InputRef]]) -> None:
        self._config, self._models, self._needs = config, models, needs
        self.members = {name: self._members(name) for name in config.calendars}
        self._crossings = [
            (calendar, name, read)
            for calendar, members in self.members.items()
            for name in models
            for read in (needs[name] if name in members else ())
            if read.calendar
        ]
        self.order = self._ordered()

    def read_by(self, calendar: str) -> set[str]:
        """The other calendars that its models read."""
        return {str(read.calendar) for own, _, read in self._crossings if own == calendar}

    def of(self, asset: str) -> list[str]:
        return [name for name, members in self.members.items() if asset in members]

    def last_needed(self, reader: str, read: InputRef, partition: Partition) -> Partition | None:
        """The last partition of another calendar that a read must have, not to be short."""
        if not read.calendar or str(read) in self._settings(reader).partial:
            return None
        return self._config.calendars[read.calendar].last_inside(partition)

    def short(self, reader: str, read: InputRef, partition: Partition, lacking: Partition) -> tuple[str, str]:
        """The problem and its remedy."""
        return (
            f"{read} would be short for {partition.key}: {lacking.label} lies inside that window, "
            "and has a later cutoff.",
            f"Move the cutoff of {partition.calendar} later. Or, if the part that is known by then is meant, set "
            f'partial = ["{read}"] under [models.{reader}].',
        )

    def faults(
        self, reads: Callable[[str], list[InputRef]], columns: Mapping[str, Mapping[str, str]]
    ) -> Iterator[tuple[str, ProjectError]]:
        """Each with the model that is refused for it."""
        for calendar, name, read in self._crossings:
            if fault := self._unreadable(calendar, read, columns) or self._short_in_sample(calendar, name, read):
                yield name, ProjectError(f"{self._place(name, read)}: {fault[0]}", fault[1])
        for name, model in self._models.items():
            for listed in (partial := self._settings(name).partial):
                if listed not in (own := [str(read) for read in reads(name) if read.calendar]):
                    problem = f"{name} reads no {listed} of another calendar."
                    place = self._config.located(("models", name, "partial"), problem)
                    yield name, ProjectError(place, suggest(listed, {*own} - {*partial}) if own else "Remove it.")
            lacking = [each for each in self.of(name) if not self._config.calendars[each].business_days]
            if lacking and isinstance(model, SqlModel) and Library.uses_holidays(model.text):
                problem = f"{model.file}: it counts business days, and the calendar {lacking[0]} has no holidays."
                yield name, ProjectError(problem, SET_HOLIDAYS)

    @property
    def warnings(self) -> list[str]:
        """Of the roll-ups that are short although no partition inside their window is late."""
        return [
            f'{name} reads {read}, and {reason}, or set partial = ["{read}"] under [models.{name}].'
            for calendar, name, read in self._crossings
            if str(read) not in self._settings(name).partial
            for reason in _cut_short(self._config.calendars[calendar], self._config.calendars[str(read.calendar)])
        ]

    def _settings(self, name: str) -> ModelSettings:
        return self._config.settings.models.get(name) or _UNSET

    def _members(self, calendar: str) -> set[str]:
        waiting = [name for name in self._models if calendar in self._settings(name).calendars]
        found = {*waiting, *(self._config.sources if calendar == BASE else ())}
        while waiting:
            new = {read.asset for read in self._needs.get(waiting.pop(), ()) if not read.calendar} - found
            found |= new
            waiting += new
        return found

    def _ordered(self) -> list[str]:
        try:
            return [*TopologicalSorter({name: self.read_by(name) - {name} for name in self.members}).static_order()]
        except CycleError as error:
            circle = error.args[1][::-1]
            _, name, read = next(each for each in self._crossings if [each[0], each[2].calendar] == circle[:2])
            raise ProjectError(
                f"{self._place(name, read)}: calendars read each other in a circle: {' -> '.join(circle)}.",
                "Put one of the readers on a calendar of its own, which may have the same cadence.",
            ) from None

    def _place(self, name: str, read: InputRef) -> str:
        model = self._models[name]
        return model.select.reads.get(str(read).lower(), model.file) if isinstance(model, SqlModel) else model.file

    def _unreadable(
        self, calendar: str, read: InputRef, columns: Mapping[str, Mapping[str, str]]
    ) -> tuple[str, str] | None:
        if read.calendar == calendar:
            return (
                f"it reads {read}, and is itself published on {calendar}.",
                f"Read {read.asset} or past.{read.asset}. Or set calendars, without {calendar}, for this model and for "
                "those that read it.",
            )
        if read.asset not in self.members[str(read.calendar)]:
            remedy = f'Add "{read.calendar}" to calendars under [models.{read.asset}].'
            is_source = read.asset in self._config.sources
            problem = f"{read.asset} is not published on the calendar {read.calendar}."
            return problem, "Read it through a model of that calendar." if is_source else remedy
        if WINDOW_START in map(str.lower, columns.get(read.asset, ())):
            return f"{read.asset} has a column {WINDOW_START}, which {read} adds.", "Rename it with AS."
        return None

    def _short_in_sample(self, calendar: str, name: str, read: InputRef) -> tuple[str, str] | None:
        own = self._config.calendars[calendar]
        for partition in islice(own.following(own.first), _SAMPLE):
            if (last := self.last_needed(name, read, partition)) and last.cutoff > partition.cutoff:
                return self.short(name, read, partition, last)
        return None


def _cut_short(own: Calendar, other: Calendar) -> Iterator[str]:
    """Each reason, and the beginning of its remedy."""
    span, table = other.length(other.first), f"[{'.'.join(table_of(own.name))}]"
    if span > own.length(own.first):
        return
    if own.first.start + span <= other.first.start:
        yield f"{other.name} begins too late for {own.first.key}, which is short. Move start under {table}"
    if (last := other.last) and (not own.last or last.end + span <= own.last.end):
        first = own.containing(last.end + span / 2)
        yield f"{other.name} ends too early for {first.key}, which is short. Move end under {table}"
    for window in islice(own.following(own.first), _SAMPLE if 2 * span <= own.length(own.first) else 0):
        if (begun := other.last_begun(window)) and begun.cutoff > window.cutoff:
            yield f"{begun.key} begins within {window.key}, but has a later cutoff. Move that of {own.name} later"
            return
