"""The schema of `replay.toml`. Each validator's message is the problem followed by its remedy."""

import shlex
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf, PlainSerializer, model_validator

from replay_pipeline.errors import suggest
from replay_pipeline.project import s3
from replay_pipeline.project.business_days import BusinessOffset, valid_holiday
from replay_pipeline.project.columns import (
    TIME_TYPES,
    is_number,
)
from replay_pipeline.project.joins import Aggregate, entity_columns
from replay_pipeline.project.keys import BASE, CALENDAR, valid_calendar
from replay_pipeline.project.parameters import TIME_PARAMETERS
from replay_pipeline.project.sources import ReadSettings, Source
from replay_pipeline.project.times import format_duration, parse_duration, parse_time, start_of_day
from replay_pipeline.project.values import (
    TEXT,
    TEXT_OR_DATE,
    Columns,
    Key,
    Name,
    Offset,
    SomeTexts,
    Span,
    StrictSettings,
    Texts,
    Zone,
    duration,
    written_as,
)


def _a_minute_or_more(span: timedelta) -> timedelta:
    if span < timedelta(minutes=1):
        raise ValueError('a schedule ticks at most once a minute. Write "1m" or more.')
    return span


def _variables(values: dict[str, Any]) -> dict[str, Any]:
    taken = set(TIME_PARAMETERS)
    for name in values:
        if name.lower() in taken:
            raise ValueError(f"${name} is already a parameter or a variable, whatever its case. Choose another name.")
        taken.add(name.lower())
    return values


def _cron(text: str) -> str:
    with suppress(CronSimError):
        if len(text.split()) == 5 and CronSim(text, datetime(2000, 1, 1)):
            return text
    raise ValueError(f'{text!r} is not a cron expression of five fields. Write "0 3 * * 0" for each Sunday, say.')


def _command(text: str) -> str:
    with suppress(ValueError):
        if shlex.split(text):
            return text
    raise ValueError('this is no command. Write "dbt", or the path of a bin/dbt.')


def _cutoff_offset(value: Any) -> Any:
    if isinstance(value, timedelta | BusinessOffset):
        return value
    return BusinessOffset.parse(str(value)) if str(value).strip().endswith("bd") else parse_duration(str(value))


def format_offset(offset: timedelta | BusinessOffset) -> str:
    return format_duration(offset) if isinstance(offset, timedelta) else str(offset)


def _holidays(value: Any) -> Any:
    return [valid_holiday(each) for each in (value if isinstance(value, list) else [value])]


_BUSINESS_DAYS = TEXT | {"pattern": r"^\s*\+?\d+\s*bd\s*$"}
_DAYS = written_as(TEXT_OR_DATE, {"type": "array", "items": TEXT_OR_DATE})
_CADENCES = TEXT | {"examples": ["hourly", "daily", "business_daily", "weekly", "monthly"]}
CutoffOffset = Annotated[
    timedelta | InstanceOf[BusinessOffset], BeforeValidator(_cutoff_offset), written_as(duration("+-"), _BUSINESS_DAYS)
]
Holidays = Annotated[list[date | str], BeforeValidator(_holidays), _DAYS]


class CalendarSettings(StrictSettings):
    """`workdays` are business days, whatever `holidays` says. What a calendar leaves out is the project's."""

    start: Key | None = None
    end: Key | None = None
    cadence: Annotated[str, written_as(_CADENCES)] = "daily"
    timezone: Zone = "UTC"
    cutoff_offset: CutoffOffset = timedelta()
    settle: Span = timedelta()
    holidays: Holidays | None = None
    workdays: Annotated[list[date], BeforeValidator(_holidays), _DAYS] = []


class ProjectSettings(CalendarSettings):
    name: Name
    start: Key
    poll: Annotated[Offset, AfterValidator(_a_minute_or_more)] | None = None
    compact: Annotated[str, AfterValidator(_cron)] | None = None
    tenants: SomeTexts | None = None
    store: Annotated[str, AfterValidator(s3.valid_store)] = ".replay"


def _some_time(span: timedelta) -> timedelta:
    if not span:
        raise ValueError("no partition is that quick. For no timeout, leave the setting out.")
    return span


class ModelSettings(StrictSettings):
    description: str | None = None
    descriptions: dict[str, str] = {}
    key: Texts = []
    not_null: Texts = []
    optional: Texts = []
    checks: dict[Name, str] = {}
    warnings: dict[Name, str] = {}
    calendars: SomeTexts = [BASE]
    partial: Texts = []
    applies_from: Key | None = None
    keep: (
        Annotated[
            Span,
            BeforeValidator(lambda value: "0s" if value == "none" else value),
            written_as(duration("+"), {"const": "none"}),
        ]
        | None
    ) = None
    timeout: Annotated[Span, AfterValidator(_some_time)] | None = None
    probe: bool = True
    columns: Columns = {}


class ColumnRoles(StrictSettings):
    """What a join must know of a source's columns."""

    tenant: str | None = None
    event_time: str | None = None
    valid_to: str | None = None
    timezone: str
    ambiguous: Literal["earlier", "later"] | None = None


class Lookup(StrictSettings):
    """One source of a join. An entry of `on` is a column's name, or `THEIRS=OURS` where the decisions have another."""

    source: str
    on: Texts = []
    max_age: Annotated[Span, PlainSerializer(format_duration)] | None = None
    agg: Texts = []
    on_retraction: Literal["fallback", "missing"] = "fallback"
    alias: Annotated[Name | None, Field(alias="as")] = None
    columns: Texts | None = None

    @property
    def prefix(self) -> str:
        return self.alias or self.source

    @property
    def aggregates(self) -> list[Aggregate]:
        return [Aggregate.parse(text) for text in self.agg]

    def check(self, source: Source) -> None:
        """Raises ValueError."""
        for column in entity_columns(self.on, source.tenant):
            source.require("on", column)
        for column in self.columns or ():
            source.require("columns", column)
            if column not in source.snapshot_columns:
                raise ValueError(f"{column} only marks retractions. Leave it out of columns.")
        for aggregate in self.aggregates:
            source.require("agg", aggregate.column)
            declared = source.columns.get(aggregate.column or "", "")
            if aggregate.function in ("sum", "avg", "stddev") and not is_number(declared):
                raise ValueError(f"{aggregate.column} is {declared}, which has no {aggregate.function}. Name a number.")


class JoinSettings(StrictSettings):
    decisions: str
    at: str
    lookups: Annotated[list[Lookup], Field(alias="with", min_length=1)]

    def check(self, sources: dict[str, Source]) -> None:
        """Raises ValueError."""
        for name in (self.decisions, *(lookup.source for lookup in self.lookups)):
            if name not in sources:
                raise ValueError(f"there is no source {name!r}. {suggest(name, sources)}")
        decisions = sources[self.decisions]
        decisions.require("at", self.at, TIME_TYPES)
        for lookup in self.lookups:
            if sum(each.prefix.lower() == lookup.prefix.lower() for each in self.lookups) > 1:
                raise ValueError(f'two entries of with give columns named {lookup.prefix}_*. Add as = "NAME" to one.')
            source = sources[lookup.source]
            lookup.check(source)
            for column, theirs in entity_columns(lookup.on, source.tenant).items():
                decisions.require(
                    f"the join of {self.decisions} with {lookup.source}", theirs, (source.columns[column],)
                )


class DbtSettings(StrictSettings):
    project: str
    command: Annotated[str, AfterValidator(_command)] = "dbt"
    vars: dict[str, Any] = {}
    target: str | None = None
    as_duckdb: bool = False
    types: dict[str, dict[str, str]] = {}
    clock: Literal["refuse", "cutoff"] = "refuse"
    exclude: Texts = []


class ExportSettings(StrictSettings):
    select: SomeTexts
    to: str = Field(repr=False)


class AlertSettings(StrictSettings):
    urls: Annotated[SomeTexts, Field(repr=False)]
    overdue_after: Span = timedelta(hours=2)


class Settings(StrictSettings):
    project: ProjectSettings
    calendars: dict[
        Annotated[str, AfterValidator(valid_calendar), written_as(TEXT | {"pattern": f"^{CALENDAR}$"})],
        CalendarSettings,
    ] = {}
    sources: Annotated[dict[Name, Source], Field(min_length=1)] = {}
    dbt: DbtSettings | None = None
    models: dict[Name, ModelSettings] = {}
    joins: dict[Name, JoinSettings] = {}
    exports: dict[Name, ExportSettings] = {}
    alerts: AlertSettings | None = None
    vars: Annotated[dict[Name, Any], AfterValidator(_variables)] = {}

    @model_validator(mode="after")
    def _has_input(self) -> Self:
        if not (self.sources or self.dbt):
            raise ValueError("sources is missing. Declare one as [sources.NAME].")
        for name, source in self.sources.items():
            if source.renamed_from in self.sources:
                raise ValueError(
                    f"sources.{name} is renamed_from {source.renamed_from}, which is still declared. Remove that one."
                )
        return self

    def calendar(self, name: str) -> ProjectSettings:
        """The project's settings, with those of a calendar in their place."""
        own = self.calendars.get(name, CalendarSettings())
        return self.project.model_copy(update={each: getattr(own, each) for each in own.model_fields_set})

    def decision_times(self, name: str) -> set[str]:
        """The columns of a source that joins take as the time of a decision."""
        return {join.at for join in self.joins.values() if join.decisions == name}

    def roles(self, name: str) -> ColumnRoles:
        source = self.sources[name]
        return ColumnRoles(
            tenant=source.tenant,
            event_time=source.event_time,
            valid_to=source.valid_to,
            timezone=self.zone_of(source).key,
            ambiguous=source.ambiguous if "timestamp_ntz" in source.columns.values() else None,
        )

    def since(self, name: str) -> datetime | None:
        """A source's `since`. A date is the start of its day."""
        source = self.sources[name]
        if source.since is None:
            return None
        zone, moment = self.zone_of(source), parse_time(source.since, self.zone_of(source))
        return start_of_day(moment.astimezone(zone).date(), zone) if len(source.since) <= 10 else moment

    def zone_of(self, settings: ReadSettings) -> ZoneInfo:
        """The zone of a source's times that carry no offset."""
        return ZoneInfo(settings.timezone or self.project.timezone)
